"""Pieces with float32 in place of float16."""

from dataclasses import replace

import numpy as np
import onnx

from ortdiff.model.graph import Node
from ortdiff.model.piece import Piece
from ortdiff.targets.reference import exact_node, widened


def widened_piece(piece: Piece) -> Piece:
    """As the reference computes it, and so with no reduced accuracy level either."""
    return replace(
        piece,
        nodes=list(map(_node, piece.nodes)),
        constants={name: widened(array) for name, array in piece.constants.items()},
        declared={name: _declared(info) for name, info in piece.declared.items()},
    )


def with_stored_halves_widened(piece: Piece) -> Piece:
    """A weight that is only stored in float16 is cast when a session loads, so it needs no shader-f16."""
    stored = {name for name, array in piece.constants.items() if array.dtype == np.float16} - set(piece.wanted)
    for node in piece.nodes:
        if node.op != "Cast" or node.attributes["to"] != onnx.TensorProto.FLOAT:
            stored.difference_update(node.reads)
    if not stored:
        return piece
    constants = {name: widened(array) if name in stored else array for name, array in piece.constants.items()}
    return replace(piece, constants=constants)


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
