"""What the nodes that read an input need of it."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from ortdiff.model.graph import Model, Node
from ortdiff.model.inputs.decoders import cache_slots

# Ops whose output holds the values of their first input.
CARRIERS = {"Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Slice", "Transpose", "Expand", "Tile"}
CARRIERS |= {"Gather", "Split", "DequantizeLinear"}
LOOKUPS = {"Gather", "GatherElements", "GatherBlockQuantized"}
EMBEDDING_TABLES = {0: 2, 1: 4}  # of EmbedLayerNormalization: each index input and its table
POSITIVE_OPERANDS = {("Div", 1), ("Mod", 1), ("Sqrt", 0), ("Log", 0), ("Reciprocal", 0), ("Pow", 0)}

# Of GroupQueryAttention.
PAST_KEY, LAST_POSITIONS, TOTAL_LENGTH, COSINES = 3, 5, 6, 7
KEEP_WIDTH = {"Identity", "Cast", "Add", "Mul", "RotaryEmbedding"}


class Usage:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._readers: dict[str, list[tuple[Node, int]]] = defaultdict(list)
        for node in model.graph.all_nodes():
            for slot, name in enumerate(node.inputs):
                self._readers[name].append((node, slot))
        self.ops = {node.op for node in model.graph.all_nodes()}

    def index_limit(self, name: str) -> int | None:
        """The rows of the smallest table that the input indexes; 2 where a table's size is unknown."""
        limits = []
        for node, slot in self._uses(name):
            if node.op in LOOKUPS and slot == 1:
                limits.append(self._extent(node.inputs[0], node.attributes.get("axis", 0)))
            elif node.op == "EmbedLayerNormalization" and slot in EMBEDDING_TABLES:
                limits.append(self._extent(node.inputs[EMBEDDING_TABLES[slot]], 0))
        return min(filter(None, limits), default=2) if limits else None

    def position_limit(self, name: str) -> int | None:
        """The rows of the smallest table of known size that the input picks positions from."""
        limits = [self.index_limit(name)]
        for node, slot in self._uses(name):
            if node.op == "RotaryEmbedding" and slot:
                limits.append(self._extent(node.inputs[2], 0))
        return min((limit for limit in limits if limit and limit > 2), default=None)

    def must_be_positive(self, name: str) -> bool:
        return any((node.op, slot) in POSITIVE_OPERANDS for node, slot in self._uses(name))

    def picks_branch(self, name: str) -> bool:
        return any(node.op == "If" for node, _ in self._uses(name))

    def required_size(self, name: str, axis: int, rank: int) -> int | None:
        """The size that the weights of a first layer demand of an axis, or the attention op that reads a cache."""
        for node, slot in self._uses(name, through={"Identity", "Cast"}):
            if slot == 0 and node.op == "Conv" and axis == 1 and (channels := self._extent(node.inputs[1], 1)):
                return channels * int(node.attributes.get("group", 1))
            if slot == 0 and axis == rank - 1 and (features := self._features(node)[0]):
                return features
            if slot in cache_slots(node) and rank == 4 and axis in (1, 3):
                return _heads(node)[1] if axis == 1 else self._head_size(node, slot == cache_slots(node)[1])
        return None

    def feeds_attention(self, name: str, slot: int) -> bool:
        """Whether the input's values reach this input of a GroupQueryAttention."""
        return any((node.op, at) == ("GroupQueryAttention", slot) for node, at in self._uses(name))

    @cached_property
    def attention_capacity(self) -> int | None:
        """The most tokens that GroupQueryAttention's rotary tables, and its caches of a fixed length, hold."""
        limits = [
            self._extent(node.inputs[slot], axis)
            for node in self._model.graph.all_nodes()
            if node.op == "GroupQueryAttention"
            for slot, axis in ((PAST_KEY, 2), (COSINES, 0))
            if slot < len(node.inputs)
        ]
        return min(filter(None, limits), default=None)

    def _head_size(self, node: Node, of_values: bool) -> int | None:
        """From the width of what goes into the attention node, or else of what comes out."""
        heads, shared_heads = _heads(node)
        own = node.inputs[2 if of_values else 1]
        if size := self._extent(own, 3):  # it is split into heads already
            return size
        width, parts = (
            (self._width(own), shared_heads) if own else (self._width(node.inputs[0]), heads + 2 * shared_heads)
        )
        if not width:
            readers = self._uses(node.outputs[0], through=KEEP_WIDTH)
            width, parts = next(filter(None, (self._features(reader)[0] for reader, _ in readers)), None), heads
        return width // parts if width and parts else None

    def _width(self, name: str) -> int | None:
        while not (width := self._extent(name, -1)) and (node := self._model.producers.get(name)):
            if node.op not in KEEP_WIDTH:
                return self._features(node)[1]
            name = node.inputs[0]
        return width

    def _features(self, node: Node) -> tuple[int | None, int | None]:
        """How many a product with weights takes, and gives."""
        if node.op == "MatMulNBits":
            return node.attributes.get("K"), node.attributes.get("N")
        if node.op not in ("MatMul", "Gemm"):
            return None, None
        rows, columns = self._extent(node.inputs[1], -2), self._extent(node.inputs[1], -1)
        return (columns, rows) if node.attributes.get("transB") else (rows, columns)

    def _uses(self, name: str, through: set[str] = CARRIERS) -> Iterator[tuple[Node, int]]:
        pending = [name]
        while pending:
            for node, slot in self._readers.get(pending.pop(), ()):
                yield node, slot
                if slot == 0 and node.op in through:
                    pending += node.writes

    def _extent(self, name: str, axis: int) -> int | None:
        while (node := self._model.producers.get(name)) and node.op in ("Identity", "Cast", "DequantizeLinear"):
            name = node.inputs[0]
        if name in self._model.constants:
            shape = list(self._model.constants[name].shape)
        elif name in self._model.declared:
            shape = [dim.dim_value for dim in self._model.declared[name].type.tensor_type.shape.dim]
        else:
            return None
        return shape[axis] if -len(shape) <= axis < len(shape) and shape[axis] > 0 else None


def _heads(attention: Node) -> tuple[int, int]:
    """Of the queries, and of the keys and values; 0 where the node does not say."""
    heads = attention.attributes.get("num_heads", attention.attributes.get("q_num_heads", 0))
    return heads, attention.attributes.get("kv_num_heads", heads)
