"""Write a piece as an ONNX model."""

from collections.abc import Iterable, Mapping

import numpy as np
import onnx
from onnx import helper

from ortdiff.model.graph import Array, Graph, Node, Value
from ortdiff.model.piece import Piece, is_constant

INLINE_BYTES = 4096  # shape inference reads small initializers, and cannot when they are external


def to_onnx(piece: Piece, feeds: Mapping[str, Value]) -> onnx.ModelProto:
    """A self-contained model, which protobuf limits to 2 GB."""
    return _model(piece, feeds, {})


def to_onnx_and_weights(
    piece: Piece, feeds: Mapping[str, Value], *, fixed: bool = True
) -> tuple[onnx.ModelProto, dict[str, Array]]:
    """A model whose large initializers are marked external, and those arrays, uncopied.

    Unless `fixed`, an input that the file does not describe takes only its type and rank from the feed.
    """
    weights = {
        name: array
        for name, array in piece.constants.items()
        if array.nbytes > INLINE_BYTES and array.dtype.isbuiltin == 1 and array.dtype.kind in "biuf"
    }
    return _model(piece, feeds, weights, fixed), weights


def node_proto(node: Node, declared: Mapping[str, onnx.ValueInfoProto]) -> onnx.NodeProto:
    proto = onnx.NodeProto(
        name=node.name,
        op_type=node.op,
        domain=node.domain,
        input=node.inputs,
        output=node.outputs,
        attribute=node.attribute_protos,
    )
    for key, graph in node.subgraphs.items():
        proto.attribute.append(helper.make_attribute(key, _subgraph(graph, f"{node.name}.{key}", declared)))
    return proto


def value_info(name: str, value: Value, *, shaped: bool = True) -> onnx.ValueInfoProto:
    if isinstance(value, list):
        dtype = value[0].dtype if value else np.dtype(np.float32)
        return helper.make_tensor_sequence_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), None)
    if value is None:
        return helper.make_value_info(
            name, helper.make_optional_type_proto(value_info(name, np.zeros((), np.float32)).type)
        )
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape if shaped else None
    )


def _model(
    piece: Piece, feeds: Mapping[str, Value], external: Mapping[str, Array], fixed: bool = True
) -> onnx.ModelProto:
    opsets = [helper.make_opsetid(domain, version) for domain, version in piece.opsets.items()]
    # The oldest IR version that can hold these opsets is the one that the most runtimes load.
    ir_version = max(7, helper.find_min_ir_version_for(opsets, ignore_unknown=True))
    model = onnx.ModelProto(ir_version=ir_version, opset_import=opsets)
    graph, declared = model.graph, piece.declared if piece.as_shipped else {}
    graph.name = "piece"
    graph.node.extend(node_proto(node, piece.declared) for node in piece.nodes)
    for name in piece.inputs:
        is_tensor = isinstance(feeds[name], np.ndarray)
        stated = (declared if is_tensor else piece.declared).get(name)
        graph.input.append(stated or value_info(name, feeds[name]))
        if not stated and not fixed:
            for dim in graph.input[-1].type.tensor_type.shape.dim:
                dim.Clear()
    graph.output.extend(_described(piece.wanted, declared))
    inner = {name for node in piece.nodes for name in node.writes}.difference(piece.wanted)
    graph.value_info.extend(info for name, info in declared.items() if name in inner)
    for name, array in piece.constants.items():
        if name in external:
            data_type = helper.np_dtype_to_tensor_dtype(array.dtype)
            tensor = graph.initializer.add(name=name, dims=array.shape, data_type=data_type)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value="weights")
        else:
            graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def _subgraph(graph: Graph, name: str, declared: Mapping[str, onnx.ValueInfoProto]) -> onnx.GraphProto:
    nodes = [node for node in graph.nodes if not is_constant(node)]
    proto = onnx.GraphProto(name=name, input=_described(graph.inputs, declared))
    proto.node.extend(node_proto(node, declared) for node in nodes)
    local = {*graph.inputs, *(tensor for node in nodes for tensor in node.writes)}
    for position, output in enumerate(_described(graph.outputs, declared)):
        proto.output.append(output)
        if output.name not in local:  # a subgraph may not return an outer tensor directly
            proto.output[position].name = f"{name}.output{position}"
            proto.node.append(helper.make_node("Identity", [output.name], [proto.output[position].name]))
    return proto


def _described(names: Iterable[str], declared: Mapping[str, onnx.ValueInfoProto]) -> list[onnx.ValueInfoProto]:
    return [declared.get(name) or onnx.ValueInfoProto(name=name) for name in names]
