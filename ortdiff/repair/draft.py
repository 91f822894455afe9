"""A model that can be rewritten, whose nodes and tensors have the names that ortdiff reports."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import onnx
import onnx_ir as ir

from ortdiff.model.functions import instantiate
from ortdiff.model.graph import Array, Graph, Model
from ortdiff.model.load import load_model
from ortdiff.model.mistyped import mend_types
from ortdiff.model.skim import OWN_FILE
from ortdiff.repair.schemas import infer, subgraphs

_COMMON_OPSET = 17  # for a model that uses other domains only
SMALL = 4096  # elements; a larger constant counts as a weight

# Keys of `meta`, which onnx_ir copies with a node or value and never writes.
OWN_NAME, LOCATION, DECLARED, RANK = "own name", "external data file", "declared", "rank"


class Unfit(Exception):
    """This rewrite does not apply to this node. The draft may be half changed, so rewrite a copy."""


@dataclass
class Draft:
    model: ir.Model
    nodes: dict[str, ir.Node] = field(init=False)
    _taken: set[str] = field(init=False)

    def __post_init__(self) -> None:
        self.nodes = {node.name or "": node for node in self.model.graph.all_nodes()}
        self._taken = {*self.nodes, *(value.name or "" for value in self.values())}

    @classmethod
    def of(cls, proto: onnx.ModelProto, loaded: Model) -> Self:
        """`loaded` is the same model as ortdiff reads it. It lends its names and weights; `proto` is used up."""
        mend_types(proto)  # as the loader has
        functions = {(function.domain, function.name, function.overload): function for function in proto.functions}
        _normalise(proto.graph, functions)
        del proto.functions[:]
        model = ir.serde.deserialize_model(onnx.ModelProto.FromString(proto.SerializeToString()))
        model.opset_imports.pop("ai.onnx", None)
        model.opset_imports.update({"": _COMMON_OPSET, **loaded.opsets})
        for graph in model.graphs():
            graph.sort()
        _Pairing(loaded).adopt(model.graph)
        draft = cls(model)
        draft._remove_unpaired()
        _infer_graph(model.graph, draft.opset)
        return draft

    @property
    def opset(self) -> int:
        return self.model.opset_imports[""]

    def copy(self) -> Self:
        """Shares the weights, which no rewrite changes in place."""
        return replace(self, model=self.model.clone())

    def node(self, name: str) -> ir.Node:
        if name not in self.nodes:
            raise Unfit(f"another rewrite has replaced {name!r}")
        return self.nodes[name]

    def values(self) -> Iterator[ir.Value]:
        for graph in self.model.graphs():
            yield from dict.fromkeys((*graph.inputs, *graph.initializers.values()))
            yield from (output for node in graph for output in node.outputs if output.name)

    def fresh_name(self, wish: str) -> str:
        name, number = wish, 1
        while name in self._taken:
            name, number = f"{wish}_{number}", number + 1
        self._taken.add(name)
        return name

    def learn_ranks(self, ranks: Mapping[str, int]) -> None:
        """From a run, for the tensors whose rank the file does not tell, and no input can change."""
        unsure = {value for value in self.model.graph.inputs if value.shape is None}
        for node in self.model.graph.all_nodes():
            is_squeeze = node.op_type == "Squeeze" and "axes" not in node.attributes and not any(node.inputs[1:])
            if is_squeeze or subgraphs(node) or not unsure.isdisjoint(node.inputs):
                is_told = node.op_type != "Shape" and all(value.shape is not None for value in node.outputs)
                unsure.update(() if is_told and not is_squeeze else node.outputs)
        for value in self.values():
            if value.name in ranks and value not in unsure:
                value.meta[RANK] = ranks[value.name or ""]

    def discard(self, values: Iterable[ir.Value | None]) -> None:
        """Remove what computes these values, and so on upstream, where nothing else needs it."""
        pending = list(values)
        while pending:
            value = pending.pop()
            if value is None or _is_needed(value) or value.graph is None:
                continue
            if value.is_initializer():
                value.graph.initializers.pop(value.name or "")
            elif (node := value.producer()) and node.graph and not any(map(_is_needed, node.outputs)):
                pending += node.inputs
                node.graph.remove(node, safe=True)
                self.nodes.pop(node.name or "", None)

    def proto(self, stand_ins: Mapping[ir.Value, ir.TensorProtocol]) -> onnx.ModelProto:
        """With other contents for some initializers. It declares no more types than the original did."""
        own = {value: value.const_value for value in stand_ins}
        try:
            for value, tensor in stand_ins.items():
                value.const_value = tensor
            proto = ir.serde.serialize_model(self.model)
        finally:
            for value, contents in own.items():
                value.const_value = contents
        _keep_declarations(proto.graph, {value.name or "" for value in self.values() if value.meta.get(DECLARED)})
        return proto

    def loaded(self) -> Model:
        """As the rest of ortdiff reads it, without a copy of the weights."""
        weights = {value: value.const_value for value in self.values() if is_weight(value) and value.is_initializer()}
        model = load_model(self.proto({value: ir.tensor([], dtype=value.dtype) for value in weights}))
        model.constants.update({value.name or "": tensor.numpy() for value, tensor in weights.items() if tensor})
        return model

    def _remove_unpaired(self) -> None:
        """No output depends on them, and they have no reported name to go by."""
        for node in reversed(list(self.model.graph.all_nodes())):
            if OWN_NAME not in node.meta and node.graph is not None:
                for position in range(len(node.inputs)):
                    node.replace_input_with(position, None)
                node.graph.remove(node)
        for graph in self.model.graphs():
            self.discard(list(graph.initializers.values()))
        self.__post_init__()


def is_weight(value: ir.Value) -> bool:
    return value.const_value is not None and value.const_value.size > SMALL


def set_constant(value: ir.Value, array: Array) -> None:
    """For an initializer or the output of a Constant node."""
    is_text = array.dtype.kind == "O"
    tensor = ir.serde.deserialize_tensor(onnx.numpy_helper.from_array(array)) if is_text else ir.Tensor(array)
    if (old := value.const_value) is not None:
        tensor.doc_string = old.doc_string
        tensor.metadata_props.update(old.metadata_props)
    value.const_value, value.type = tensor, ir.TensorType(tensor.dtype)
    value.shape = value.shape if value.is_graph_input() else ir.Shape(array.shape)
    if node := value.producer():
        node.attributes.clear()
        node.attributes["value"] = ir.AttrTensor("value", tensor)


def _is_needed(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output() or value.is_graph_input()


def _normalise(graph: onnx.GraphProto, functions: Mapping[tuple[str, str, str], onnx.FunctionProto]) -> None:
    """Inline the functions, as the loader does, and drop the weights, which the loader has."""
    position = calls = 0
    while position < len(graph.node):
        node = graph.node[position]
        if function := functions.get((node.domain, node.op_type, node.overload)):
            calls += 1
            body = instantiate(function, node, f"{next(filter(None, node.output), '')}/{calls}/")
            del graph.node[position]
            for offset, inner in enumerate(body):
                graph.node.insert(position + offset, inner)
            continue
        position += 1
        if node.op_type == "Constant" and node.attribute[0].name == "sparse_value":
            node.attribute[0].CopyFrom(onnx.helper.make_attribute("value_int", 0))
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                _normalise(attribute.g, functions)
    for sparse in graph.sparse_initializer:
        graph.initializer.add(name=sparse.values.name, data_type=sparse.values.data_type, dims=sparse.dims)
    del graph.sparse_initializer[:]
    for tensor in graph.initializer:
        for data in ("raw_data", "float_data", "int32_data", "int64_data", "double_data"):
            tensor.ClearField(data)


class _Pairing:
    """Follows both forms of the model back from their outputs, so that it relies on no name."""

    def __init__(self, loaded: Model) -> None:
        self._loaded = loaded
        self._pending: list[tuple[ir.Value | None, str]] = []
        self._names: dict[ir.Value, str] = {}

    def adopt(self, graph: ir.Graph) -> None:
        self._pending += zip(graph.outputs, self._loaded.graph.outputs, strict=True)
        self._pending += ((value, value.name or "") for value in graph.inputs)
        while self._pending:
            value, name = self._pending.pop()
            if value is not None and name and value not in self._names:
                self._names[value] = name
                self._node(value.producer(), name)
        for value in self._names:
            value.meta.update({OWN_NAME: value.name, DECLARED: value.type is not None and not value.is_initializer()})
        ir.convenience.rename_values(list(self._names), list(self._names.values()))
        for value, name in self._names.items():
            if name in self._loaded.constants:
                self._constant(value, self._loaded.constants[name])

    def _node(self, node: ir.Node | None, output: str) -> None:
        if node is None or OWN_NAME in node.meta:
            return
        paired = self._loaded.producers[output]
        node.meta[OWN_NAME], node.name, node.domain = node.name, paired.name, paired.domain
        self._pending += zip((*node.inputs, *node.outputs), (*paired.inputs, *paired.outputs), strict=True)
        for key, graph in paired.subgraphs.items():
            self._graph(node.attributes[key].as_graph(), graph)

    def _graph(self, graph: ir.Graph, paired: Graph) -> None:
        self._pending += zip((*graph.inputs, *graph.outputs), (*paired.inputs, *paired.outputs), strict=True)

    @staticmethod
    def _constant(value: ir.Value, array: Array) -> None:
        node = value.producer()
        stored = next(iter(node.attributes.values())).value if node else value.const_value
        if isinstance(stored, ir.ExternalTensor) and stored.location != OWN_FILE:
            value.meta[LOCATION] = str(stored.location)
        set_constant(value, array)


def _infer_graph(graph: ir.Graph, opset: int) -> None:
    for node in graph:
        for body in subgraphs(node):
            for inner, outer in zip(reversed(body.inputs), reversed(node.inputs), strict=False):
                inner.type = inner.type or (outer.type if outer else None)
            _infer_graph(body, opset)
        infer(node, opset)


def _keep_declarations(graph: onnx.GraphProto, names: set[str]) -> None:
    kept = [info for info in graph.value_info if info.name in names]
    del graph.value_info[:]
    graph.value_info.extend(kept)
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                _keep_declarations(attribute.g, names)
