"""A whole piece as the reference computes it: float32 for float16, and no reduced accuracy level."""

from dataclasses import replace

import onnx

from ortdiff.model.graph import Node
from ortdiff.model.piece import Piece
from ortdiff.targets.reference import exact_node, widened


def widened_piece(piece: Piece) -> Piece:
    return replace(
        piece,
        nodes=list(map(_node, piece.nodes)),
        constants={name: widened(array) for name, array in piece.constants.items()},
        declared={name: _declared(info) for name, info in piece.declared.items()},
    )


def _node(node: Node) -> Node:
    graphs = {key: replace(graph, nodes=list(map(_node, graph.nodes))) for key, graph in node.subgraphs.items()}
    return replace(exact_node(node), subgraphs=graphs)


def _declared(info: onnx.ValueInfoProto) -> onnx.ValueInfoProto:
    if info.type.tensor_type.elem_type != onnx.TensorProto.FLOAT16:
        return info
    wide = onnx.ValueInfoProto()
    wide.CopyFrom(info)
    wide.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return wide
