"""Where an axis of a tensor comes from: position i along it is position i along an axis of an earlier tensor."""

import math
from collections.abc import Iterator, Mapping
from typing import TypeAlias

import numpy as np

from ortdiff.judge import ops
from ortdiff.model.graph import Array, Model, Node, Value

Axis: TypeAlias = tuple[str, int]  # a tensor, and one of its axes counted from 0
Shape: TypeAlias = tuple[int, ...]

_LONGEST_LIST = 16  # of axes, starts or pads
_POOLING = frozenset({"MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool"})
_IN_PLACE = ops.NORMALISING | ops.RESIZING | _POOLING | {"RotaryEmbedding", "Split", "Tile", "CumSum", "Trilu"}


class Axes:
    """For one evaluation of a model. Nothing is known of an op that is not named here, or of an axis of length 1."""

    def __init__(self, model: Model, feeds: Mapping[str, Value]) -> None:
        self.model = model
        self.shapes: dict[str, Shape] = {}
        self.integers: set[str] = set()  # of 32 or 64 bits: counts and indices, as against levels
        self._lists: dict[str, Array] = {}
        self._keep({**model.constants, **feeds})

    def copy(self) -> "Axes":
        """For another evaluation, which starts as this one did."""
        other = Axes(self.model, {})
        other.shapes, other.integers, other._lists = dict(self.shapes), set(self.integers), dict(self._lists)
        return other

    def note(self, node: Node, values: Mapping[str, Value]) -> None:
        """Once the node has run."""
        self._keep({name: values[name] for name in node.writes})

    def behind(self, start: Axis, *, resized: bool = False) -> Iterator[Axis]:
        """It, and all that it comes from, the nearest first. `resized` goes on where only its end is cut or padded."""
        found = [start]
        known = {start}
        for name, axis in found:
            yield name, axis
            found += (new := [source for source in self.sources(name, axis, resized) if source not in known])
            known.update(new)

    def sources(self, name: str, axis: int, resized: bool = False) -> list[Axis]:
        """Those among the inputs of the node that writes it."""
        node, length = self.model.producers.get(name), self.shapes[name][axis]
        if node is None or length == 1:
            return []
        may_differ = resized and node.op in ("Slice", "Pad")
        return [
            (source, at)
            for source, at in self._candidates(node, name, axis)
            if 0 <= at < len(self.shapes.get(source, ())) and (may_differ or self.shapes[source][at] == length)
        ]

    def branch_result(self, node: Node, name: str) -> str | None:
        """What an output of an If is called in the branch that ran."""
        results = (graph.outputs[node.outputs.index(name)] for graph in node.subgraphs.values())
        ran = [result for result in results if self.shapes.get(result) == self.shapes.get(name)]
        return max(ran, key=lambda result: result not in self.model.constants, default=None)

    def _keep(self, values: Mapping[str, Value]) -> None:
        for name, value in values.items():
            if isinstance(value, np.ndarray):
                self.shapes[name] = value.shape
                if value.dtype.kind in "iu" and value.itemsize > 2:
                    self.integers.add(name)
                    if value.size <= _LONGEST_LIST:
                        self._lists[name] = value

    def _candidates(self, node: Node, name: str, axis: int) -> list[Axis]:
        if node.op == "If":
            return [(self.branch_result(node, name) or "", axis)]
        if not node.inputs or node.inputs[0] not in self.shapes:
            return []
        first, second = (*node.inputs, "")[:2]
        shape, given, other = self.shapes[name], self.shapes[first], self.shapes.get(second, ())
        from_end = axis - len(shape)
        match node.op:
            case op if op in ops.ELEMENTWISE or op == "Expand":
                data = [node.inputs[i] for i in ops.data_positions(node)] if op != "Where" else node.inputs
                return [(each, len(self.shapes.get(each, ())) + from_end) for each in data]
            case op if op in ops.VIEWS:
                before = math.prod(shape[:axis])
                is_in_rows = len(given) == 2 and given[0] != shape[axis] and given[0] % (before * shape[axis] or 1) == 0
                alike = [first, *self._flattened(first)] if is_in_rows else [first]
                return [
                    (each, at)
                    for each in alike
                    for at in range(len(self.shapes[each]))
                    if math.prod(self.shapes[each][:at]) == before
                ]
            case op if op in ops.MATRIX_PRODUCTS or (op == "Gemm" and not node.attributes.get("transA")):
                left = [(first, len(given) + from_end)] * (from_end != -1 and len(shape) >= len(given))
                return left + [(second, len(other) + from_end)] * (from_end != -2 and op == "MatMul" and len(other) > 1)
            case "Transpose":
                return [(first, node.attributes.get("perm", range(len(shape))[::-1])[axis])]
            case "Gather":
                at = node.attributes.get("axis", 0) % len(given)
                if at <= axis < at + len(other):
                    return [(second, axis - at)]
                return [(first, axis if axis < at else len(given) + from_end)]
            case "GatherElements":
                return [(second, axis)] + [(first, axis)] * (axis != node.attributes.get("axis", 0) % len(given))
            case "GatherND":
                return [(second, axis) if axis < len(other) - 1 else (first, len(given) + from_end)]
            case "Concat":
                return [(each, axis) for each in node.inputs if axis != node.attributes["axis"] % len(shape)]
            case "TopK" | "Compress":
                return [(first, axis)] * (axis != node.attributes.get("axis", -1) % len(shape))
            case "Conv" | "ConvTranspose":
                return [(first, axis)] * (axis != 1)
            case "Slice" | "Pad":
                return [(first, axis)] * self._keeps_start(node, axis, len(shape))
            case op if op in ops.ATTENDING or op == "EmbedLayerNormalization":
                return [(first, axis)] * (axis == 0 or (name == node.outputs[0] and from_end != -1))
            case op if op.startswith("Reduce") or op in ("ArgMax", "ArgMin"):
                if len(shape) == len(given):
                    return [(first, axis)]
                gone = self._listed(node, "axes", 1, [node.attributes.get("axis", 0)])
                return [(first, [at for at in range(len(given)) if at not in np.mod(gone, len(given))][axis])]
        return [(first, axis)] * (node.op in _IN_PLACE)

    def _flattened(self, matrix: str) -> list[str]:
        """The tensors whose leading axes were merged into its rows, as for a Gemm."""
        nodes = (self.model.producers.get(name) for name, axis in self.behind((matrix, 0)) if axis == 0)
        return [node.inputs[0] for node in nodes if node and node.op in ops.VIEWS and node.inputs[0] in self.shapes]

    def _keeps_start(self, node: Node, axis: int, rank: int) -> bool:
        starts = self._listed(node, "starts" if node.op == "Slice" else "pads", 1, [])
        axes = self._listed(node, "axes", 3, list(range(len(starts) if node.op == "Slice" else rank)))
        strides = self._listed(node, "steps", 4, [1] * len(axes))
        moves = (at % rank == axis and (start or by != 1) for at, start, by in zip(axes, starts, strides, strict=False))
        return bool(starts) and not any(moves)

    def _listed(self, node: Node, attribute: str, position: int, default: list[int]) -> list[int]:
        """An attribute in old opsets, and an input in new ones."""
        given = self._lists.get(node.inputs[position]) if position < len(node.inputs) else None
        return list(node.attributes.get(attribute, default)) if given is None else given.reshape(-1).tolist()
