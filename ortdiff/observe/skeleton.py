"""A model as it was before a converter put Casts, quantisers and rescalings between its nodes."""

from collections.abc import Container, Iterable, Iterator

import onnx

from ortdiff.judge import ops
from ortdiff.model.graph import Node
from ortdiff.model.piece import is_constant
from ortdiff.model.quantised import plain_op
from ortdiff.observe.line import Line

FLOATS = onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16, onnx.TensorProto.DOUBLE
_DEQUANTISING = "DequantizeLinear", "Mul"  # among the ops that carry a quantity
_CARRYING = "Identity", "QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"


class Skeleton:
    """A tensor's origin is the input, or the output of a core node, whose quantity it carries."""

    def __init__(self, line: Line) -> None:
        self.line = line
        self.constant = set(line.model.constants)  # with what is computed from constants alone
        self.aside = set(self.constant)  # and from shapes, and a dynamic quantiser's scale and zero point
        self.origin = {name: name for name in line.feeds if name not in self.constant}
        self.carried = {name: [name] for name in self.origin}  # for an origin: all that carry it, itself first
        self.readers: dict[str, list[Node]] = {}  # for an origin: the core nodes that read it
        self.cores: list[Node] = []
        for node in line.nodes:
            if not is_constant(node):
                self._add(node)

    def operands(self, node: Node) -> list[str]:
        """The origins that it reads."""
        return [self.origin[name] for name in node.reads if name in self.origin]

    def sources(self, origin: str, known: Container[str]) -> set[str]:
        """The nearest `known` origins that it is computed from."""
        found, seen, pending = set[str](), set[str](), [origin]
        while pending:
            node = self.line.producers.get(pending.pop())
            for name in {*self.operands(node)} - seen if node else ():
                seen.add(name)
                found.add(name) if name in known else pending.append(name)
        return found

    def followers(self, origin: str) -> list[str]:
        """The kinds of op that read it."""
        return sorted(plain_op(node) for node in self.readers.get(origin, ()))

    def holder(self, origin: str) -> str:
        """The first tensor that has its quantity in the quantity's own units, and not as integer levels."""
        for name in self.carried[origin][1:]:
            if (op := self.line.producers[name].op) in _DEQUANTISING or op.endswith("QuantizeLinear"):
                return name if op in _DEQUANTISING else origin
        return origin

    def after_quantisation(self, name: str) -> str:
        """A quantiser may take over a Relu or Clip: only the dequantised tensor is then the same quantity."""
        readers = self.line.readers.get(name, [])
        if [node.op for node in readers] != ["QuantizeLinear"] or name in self.line.model.graph.outputs:
            return name
        followers = self.line.readers.get(readers[0].outputs[0], ())
        return next((node.outputs[0] for node in followers if node.op == "DequantizeLinear"), name)

    def shared(self, name: str) -> str:
        """On the way from its holder to `name`, the last tensor that all readers of the quantity go through."""
        way = [name]
        while way[-1] not in (self.holder(self.origin[name]), self.origin[name]):
            way.append(next(read for read in self.line.producers[way[-1]].reads if read in self.origin))
        forks = (each for each in reversed(way) if len(self.line.readers.get(each, ())) > 1)
        return next((each for each in forks if each in self.line.producers), name)

    def cores_among(self, nodes: Iterable[Node]) -> list[Node]:
        return [node for node in nodes if self.origin.get(node.writes[0]) == node.writes[0]]

    def results(self) -> Iterator[str]:
        """The origins that are computed, in order."""
        return (name for node in self.cores for name in node.writes)

    def _add(self, node: Node) -> None:
        if node.op in ops.SHAPE_READERS or self.aside.issuperset(node.reads):
            self.aside.update(node.writes)
            self.constant.update(node.writes if self.constant.issuperset(node.reads) else ())
        elif (source := self._carries(node)) is not None:
            self.origin[node.outputs[0]] = self.origin[source]
            self.carried[self.origin[source]].append(node.outputs[0])
            self.aside.update(node.writes[1:])
        else:
            self.cores.append(node)
            for name in dict.fromkeys(self.operands(node)):
                self.readers.setdefault(name, []).append(node)
            self.origin.update((name, name) for name in node.writes)
            self.carried.update((name, [name]) for name in node.writes)

    def _carries(self, node: Node) -> str | None:
        """The input whose quantity its first output has."""
        data = [name for name in node.reads if name in self.origin]
        if len(data) != 1:
            return None
        if node.op == "Mul":  # the scale of an integer product
            origin = self.origin[data[0]]
            is_product = getattr(self.line.producers.get(origin), "op", "") in ("MatMulInteger", "ConvInteger")
            return data[0] if is_product and self.holder(origin) == origin else None
        is_carrier = node.op in _CARRYING or (node.op == "Cast" and node.attributes.get("to") in FLOATS)
        return data[0] if is_carrier and data[0] == node.inputs[0] else None
