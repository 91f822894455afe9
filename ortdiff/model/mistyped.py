"""Where a converter left float16 and float32 at odds, so that no runtime loads the file, and the Casts that mend it."""

from collections import ChainMap
from collections.abc import Iterator
from functools import cache
from itertools import chain, count

import onnx
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto

from ortdiff.evidence import Mistyped
from ortdiff.model.protos import in_execution_order, name_of, subgraphs_of

_HALF, _FLOAT = TensorProto.FLOAT16, TensorProto.FLOAT
_NAMES: dict[int, str] = {_HALF: "float16", _FLOAT: "float32"}

# A type parameter, and those of the two float types that it may be. None where each tensor has a type of its own.
_Parameter = tuple[str, frozenset[int]] | None


def may_be_mistyped(model: ModelProto) -> bool:
    return any(_mentions_half(graph) for graph in _graphs(model.graph))


def mend_types(model: ModelProto) -> tuple[Mistyped, ...]:
    """Changes `model`, but for the types of its inputs and outputs. A valid one stays as it is."""
    if not may_be_mistyped(model):
        return ()
    mender = _Mender(model)
    mender.mend(model.graph, ChainMap())
    return tuple(mender.found.values())


class _Mender:
    def __init__(self, model: ModelProto) -> None:
        self.found: dict[str, Mistyped] = {}  # by tensor
        self._opset = next((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), 0)
        nodes = [node for graph in _graphs(model.graph) for node in graph.node]
        self._producers = {name: node for node in nodes for name in node.output}
        self._taken = {name for node in nodes for name in (node.name, *node.input, *node.output)}

    def mend(self, graph: GraphProto, outer: ChainMap[str, int]) -> None:
        declared = {info.name: info.type.tensor_type.elem_type for info in chain(graph.value_info, graph.output)}
        types = outer.new_child({info.name: info.type.tensor_type.elem_type for info in graph.input})
        types.update((tensor.name, tensor.data_type) for tensor in graph.initializer)
        casts: list[NodeProto] = []
        for node in in_execution_order(list(graph.node)):
            for body in subgraphs_of(node).values():
                self.mend(body, types)
            casts += self._node(node, types, declared)
        for info in graph.output:
            if _is_other_float(got := types.get(info.name), wanted := info.type.tensor_type.elem_type):
                casts += self._output(graph, info.name, got or 0, wanted)
        outputs = {info.name for info in graph.output}
        for info in graph.value_info:
            got = declared[info.name] if info.name in outputs else types.maps[0].get(info.name)
            if got and _is_other_float(got, info.type.tensor_type.elem_type):
                self._note(info.name, None, got, info.type.tensor_type.elem_type)
                info.type.tensor_type.elem_type = got
        if casts:
            ordered = [NodeProto.FromString(n.SerializeToString()) for n in in_execution_order([*graph.node, *casts])]
            del graph.node[:]
            graph.node.extend(ordered)

    def _node(self, node: NodeProto, types: ChainMap[str, int], declared: dict[str, int]) -> Iterator[NodeProto]:
        """The Casts that it needs. Its outputs get their types."""
        inputs, outputs = _parameters(node.op_type, self._opset) if node.domain in ("", "ai.onnx") else ((), ())
        results = list(zip(node.output, _padded(outputs), strict=False))
        operands: dict[_Parameter, list[int]] = {}
        for position, (name, parameter) in enumerate(zip(node.input, _padded(inputs), strict=False)):
            if parameter and parameter[1] and types.get(name) in _NAMES:
                operands.setdefault(parameter, []).append(position)
        bound: dict[_Parameter, int] = {}
        for parameter, positions in operands.items():
            allowed, given = parameter[1] if parameter else (), [types[node.input[place]] for place in positions]
            # The converter's intent shows in what it declared; failing that, it meant to make things float16.
            wishes = [*(declared.get(name) for name, own in results if own == parameter), _HALF]
            bound[parameter] = next((wish for wish in wishes if wish in given and wish in allowed), min(allowed))
            for place, got in zip(positions, given, strict=True):
                if got != bound[parameter]:
                    self._note(name := node.input[place], node, got, bound[parameter])
                    node.input[place] = self._fresh(f"{name}_{_NAMES[bound[parameter]]}")
                    yield self._cast(name, node.input[place], bound[parameter])
        for name, parameter in results:
            types[name] = bound.get(parameter) or (_stated_type(node) if parameter else 0) or declared.get(name, 0)

    def _output(self, graph: GraphProto, name: str, got: int, wanted: int) -> Iterator[NodeProto]:
        if any(name in node.output for node in graph.node):
            self._note(name, None, got, wanted)
            inner = self._fresh(f"{name}_{_NAMES[got]}")
            for node in (node for each in _graphs(graph) for node in each.node):
                for names in (node.input, node.output):
                    names[:] = [inner if each == name else each for each in names]
            yield self._cast(inner, name, wanted)

    def _note(self, name: str, reader: NodeProto | None, got: int, wanted: int) -> None:
        """A node that states its result's type is to blame for it, and so is one that nothing reads."""
        producer = self._producers.get(name)
        culprit = producer if producer and (reader is None or _stated_type(producer)) else reader
        label = name_of(culprit) if culprit else name
        self.found.setdefault(name, Mistyped(label, name, _NAMES[got], _NAMES[wanted]))

    def _cast(self, source: str, result: str, to: int) -> NodeProto:
        return onnx.helper.make_node("Cast", [source], [result], self._fresh(f"{result}/Cast"), to=to)

    def _fresh(self, wish: str) -> str:
        name = next(name for name in chain([wish], (f"{wish}_{n}" for n in count(1))) if name not in self._taken)
        self._taken.add(name)
        return name


def _is_other_float(got: int | None, wanted: int) -> bool:
    return {got, wanted} == {_HALF, _FLOAT}


def _stated_type(node: NodeProto) -> int:
    for attribute in node.attribute:
        if attribute.name in ("to", "dtype", "output_dtype") and attribute.type == AttributeProto.INT:
            return int(attribute.i)
        if attribute.name == "value" and node.op_type in ("Constant", "ConstantOfShape"):
            return int(attribute.t.data_type)
    return _FLOAT if node.op_type == "ConstantOfShape" or any("value_float" in a.name for a in node.attribute) else 0


@cache
def _parameters(op: str, opset: int) -> tuple[tuple[_Parameter, ...], tuple[_Parameter, ...]]:
    """Of the inputs, and of the outputs."""
    if not isinstance(op, str) or not 0 < opset < 2**31 or not onnx.defs.has(op, opset, ""):
        return (), ()
    schema = onnx.defs.get_schema(op, opset, "")
    texts = {_HALF: "tensor(float16)", _FLOAT: "tensor(float)"}

    def parameter(formal: onnx.defs.OpSchema.FormalParameter) -> _Parameter:
        allowed = frozenset(kind for kind, text in texts.items() if text in formal.types)
        return (formal.type_str, allowed) if formal.is_homogeneous else None

    return tuple(map(parameter, schema.inputs)), tuple(map(parameter, schema.outputs))


def _padded(parameters: tuple[_Parameter, ...]) -> Iterator[_Parameter]:
    """A variadic one comes last."""
    yield from parameters
    while True:
        yield parameters[-1] if parameters else None


def _graphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        for body in subgraphs_of(node).values():
            yield from _graphs(body)


def _mentions_half(graph: GraphProto) -> bool:
    infos = chain(graph.input, graph.output, graph.value_info)
    return (
        any(tensor.data_type == _HALF for tensor in graph.initializer)
        or any(info.type.tensor_type.elem_type == _HALF for info in infos)
        or any(node.op_type in ("Cast", "Constant") and _stated_type(node) == _HALF for node in graph.node)
    )
