"""Read an ONNX file into a `Model`."""

import copy
import os
from collections import ChainMap, Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypeAlias

import onnx
from google.protobuf.message import DecodeError

from ortdiff.errors import OrtdiffError
from ortdiff.model.functions import instantiate
from ortdiff.model.graph import Array, Graph, Model, Node, Stated
from ortdiff.model.mapping import map_file
from ortdiff.model.mistyped import may_be_mistyped, mend_types
from ortdiff.model.protos import in_execution_order, name_of, subgraphs_of
from ortdiff.model.skim import skimmed
from ortdiff.model.weights import WeightReader, refuse_lfs_pointer
from ortdiff.text import listed

ModelSource: TypeAlias = str | os.PathLike[str] | bytes | onnx.ModelProto | Model

MAX_DEPTH = 24  # of subgraphs and function calls
MAX_NODES = 1_000_000
_ORT_FORMAT = b"ORTM"  # the identifier of its flatbuffer


def load_model(source: ModelSource) -> Model:
    if isinstance(source, Model):
        return source
    if isinstance(source, onnx.ModelProto):
        return _Loader(copy.deepcopy(source) if may_be_mistyped(source) else source, None).model
    if isinstance(source, bytes):
        return _Loader(_parse(source, "the model"), None).model
    path = Path(source)
    try:
        if path.is_dir():  # Windows would say "Permission denied"
            raise OrtdiffError(f"{path} is a folder; give the path of an .onnx file{_models_in(path)}")
        refuse_lfs_pointer(path)
        if path.stat().st_size > onnx.checker.MAXIMUM_PROTOBUF:
            raise OrtdiffError(f"{path} is over 2 GB, which no ONNX file can be; larger models use external data")
        file = map_file(path)
        return _Loader(_parse(skimmed(file.data), str(path)), path, file).model
    except OSError as error:
        raise OrtdiffError(f"cannot read {error.filename or path}: {error.strerror}") from error


def _models_in(folder: Path) -> str:
    found = sorted([*folder.glob("*.onnx"), *folder.glob("onnx/*.onnx")])
    return f", such as {listed([str(path) for path in found], 3)}" if found else ""


def _parse(data: bytes | memoryview, label: str) -> onnx.ModelProto:
    if not data:
        raise OrtdiffError(f"{label} is empty")
    if data[4:8] == _ORT_FORMAT:
        raise OrtdiffError(
            f"{label} is in ONNX Runtime's own .ort format, which cannot be turned back into ONNX; "
            "give the .onnx file that it was converted from"
        )
    try:
        proto = onnx.ModelProto.FromString(data)  # type: ignore[arg-type]
    except DecodeError as error:
        raise OrtdiffError(f"{label} is not an ONNX model, is truncated or is nested too deeply ({error})") from error
    if not proto.HasField("graph") or not proto.opset_import:
        raise OrtdiffError(f"{label} is not an ONNX model, or is truncated: it has no graph or no opset")
    return proto


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


class _UniqueNames:
    def __init__(self) -> None:
        self._uses: Counter[str] = Counter()

    def claim(self, *choices: str) -> str:
        """The first free choice, or else the last one with a number."""
        name = next((choice for choice in choices if choice not in self._uses), choices[-1])
        self._uses[name] += 1
        return name if self._uses[name] == 1 else self.claim(f"{name}#{self._uses[name]}")


class _Loader:
    """Copies all that it keeps, since one reference into the parsed file would hold its weights in memory."""

    def __init__(self, proto: onnx.ModelProto, path: Path | None, file: Array | None = None) -> None:
        self._functions = {
            (function.domain, function.name, function.overload): function for function in proto.functions
        }
        self._weights = WeightReader(path.parent if path else None, file)
        self._tensor_names, self._node_names = _UniqueNames(), _UniqueNames()
        self._node_count = 0
        self._repeated_names: list[str] = []
        self._sizes: dict[tuple[str, str, str], int] = {}
        imports = [opset for function in proto.functions for opset in function.opset_import] + [*proto.opset_import]
        opsets = {_domain(opset.domain): opset.version for opset in imports}

        if self._inlined_size(proto.graph.node, 0) > MAX_NODES:
            raise OrtdiffError(f"with its functions inlined the model is beyond the limit of {MAX_NODES:,} nodes")
        mistyped = mend_types(proto)
        self.model = model = Model(Graph([], (), ()), {}, opsets, {}, path=path)
        graph = self._graph(proto.graph, ChainMap(), "")
        if not graph.outputs:
            raise OrtdiffError("the model has no outputs")
        model.overridable = tuple(name for name in graph.inputs if name in model.constants)
        required = tuple(name for name in graph.inputs if name not in model.constants)
        model.graph = Graph(graph.nodes, required, graph.outputs)
        used = {node.domain for node in graph.all_nodes()} | {""}
        model.opsets = {domain: version for domain, version in opsets.items() if domain in used}
        stated_opsets = {_domain(opset.domain): opset.version for opset in proto.opset_import}
        model.stated = Stated(proto.ir_version, stated_opsets, tuple(self._repeated_names), mistyped)

    def _inlined_size(self, nodes: Iterable[onnx.NodeProto], depth: int) -> int:
        if depth > MAX_DEPTH:
            raise OrtdiffError(f"subgraphs and functions are nested beyond the limit of {MAX_DEPTH} levels")
        size = 0
        for node in nodes:
            key = node.domain, node.op_type, node.overload
            if key in self._functions and key not in self._sizes:
                self._sizes[key] = self._inlined_size(self._functions[key].node, depth + 1)
            size += self._sizes.get(key, 1) + sum(
                self._inlined_size(g.node, depth + 1) for g in subgraphs_of(node).values()
            )
        return size

    def _graph(self, proto: onnx.GraphProto, outer: ChainMap[str, str], scope: str) -> Graph:
        names = outer.new_child()
        inputs = tuple(self._define(value.name, names) for value in proto.input)
        weights = {tensor.name: self._weights.read(tensor) for tensor in proto.initializer}
        weights |= {sparse.values.name: self._weights.read_sparse(sparse) for sparse in proto.sparse_initializer}
        for name, array in weights.items():
            self.model.constants[names.maps[0].get(name) or self._define(name, names)] = array
        nodes = self._nodes(proto.node, names, scope)
        # A runtime turns Constant nodes into initializers before it looks at names.
        uses = Counter(node.name for node in proto.node if node.name and node.op_type != "Constant")
        self._repeated_names += [name for name, count in uses.items() if count > 1]
        for value in (*proto.value_info, *proto.output, *proto.input):
            if value.name in names.maps[0]:
                self.model.declared[names[value.name]] = onnx.ValueInfoProto(name=names[value.name], type=value.type)
        return Graph(nodes, inputs, tuple(_resolve(value.name, names, "a graph output") for value in proto.output))

    def _nodes(self, protos: Iterable[onnx.NodeProto], names: ChainMap[str, str], scope: str) -> list[Node]:
        nodes = []
        for proto in in_execution_order(list(protos)):
            name = name_of(proto)
            if not isinstance(name, str) or not isinstance(proto.op_type, str):  # protobuf gives bytes for bad UTF-8
                raise OrtdiffError(f"the model is damaged: the name or op of node {name!r} is not text")
            name = self._node_names.claim(name, _within(scope, name))
            if function := self._functions.get((proto.domain, proto.op_type, proto.overload)):
                nodes += self._nodes(instantiate(function, proto, f"{name}/"), names, _within(scope, name))
            else:
                nodes.append(self._node(proto, name, names, scope))
        return nodes

    def _node(self, proto: onnx.NodeProto, name: str, names: ChainMap[str, str], scope: str) -> Node:
        domain, index = _domain(proto.domain), self._node_count
        self._node_count += 1
        if domain:
            self.model.opsets.setdefault(domain, 1)  # optimisers leave out the import, and ONNX Runtime lets them
        elif domain not in self.model.opsets:
            raise OrtdiffError(f"the model is invalid: node {name!r} needs an ai.onnx opset, and none is imported")
        inputs = tuple(tensor and _resolve(tensor, names, f"node {name!r}") for tensor in proto.input)
        subgraphs = {
            key: self._graph(graph, names, _within(scope, f"{name}.{key}"))
            for key, graph in subgraphs_of(proto).items()
        }
        outputs = tuple(tensor and self._define(tensor, names) for tensor in proto.output)
        if proto.op_type == "Constant" and not domain:
            self.model.constants[outputs[0]] = self._weights.read_constant(proto)
            attributes: tuple[onnx.AttributeProto, ...] = ()
        else:
            kept = (attribute for attribute in proto.attribute if attribute.name not in subgraphs)
            attributes = tuple(onnx.AttributeProto.FromString(attribute.SerializeToString()) for attribute in kept)
        return Node(
            index, name, proto.op_type, domain, self.model.opsets[domain], inputs, outputs, attributes, subgraphs, scope
        )

    def _define(self, name: str, names: ChainMap[str, str]) -> str:
        if name in names.maps[0]:
            raise OrtdiffError(f"the model is invalid: tensor {name!r} is defined twice")
        names[name] = unique = self._tensor_names.claim(name)
        if unique != name:
            self.model.own_names[unique] = name
        return unique


def _within(scope: str, name: str) -> str:
    return f"{scope}/{name}" if scope else name


def _resolve(name: str, names: Mapping[str, str], reader: str) -> str:
    try:
        return names[name]
    except KeyError:
        raise OrtdiffError(f"the model is invalid: {reader} reads {name!r}, which nothing produces") from None
