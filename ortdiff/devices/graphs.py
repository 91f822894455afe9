"""The page's graphs, in parts. Protobuf merges messages that are laid end to end, so the page can join any nodes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx

from ortdiff.devices.shelf import Shelf, described, pointing_at
from ortdiff.model.export import to_onnx_and_weights
from ortdiff.model.graph import Array, Model, Node, Value, tensor
from ortdiff.model.piece import Piece
from ortdiff.targets.placement import alias
from ortdiff.targets.web.weights import field

SHAPE_LENGTH = 16  # two for each axis, as pads have; a longer vector is data


class Graphs:
    """Each method returns the numbers of the parts that make a model."""

    def __init__(self, shelf: Shelf, *, inline: bool) -> None:
        """For a release without external data, weights go `inline`: such a part ends with a range of their file."""
        self.data = bytearray()
        self.parts: list[list[int | str]] = []  # start and end in `data`, and the file of a weight
        self._shelf, self._inline = shelf, inline
        self._numbers: dict[tuple[object, ...], int] = {}
        self._weights: dict[tuple[str, int], tuple[Array, int]] = {}

    def whole(self, piece: Piece, forms: Mapping[str, Value]) -> list[int]:
        return [self._add(_without_weights(piece, forms).SerializeToString()), *self._weights_of(piece)]

    def shipped(self, piece: Piece, feeds: Mapping[str, Value], model: Model) -> list[int]:
        """With the versions that the file states, so that a release which refuses the file refuses this."""
        proto = _without_weights(piece, feeds)
        proto.ir_version = max(model.stated.ir_version or 0, 7)
        unused = (item for item in model.stated.opsets.items() if item[0] not in piece.opsets)
        proto.opset_import.extend(onnx.helper.make_opsetid(*item) for item in unused)
        return [self._add(proto.SerializeToString()), *self._weights_of(piece)]

    def alone(self, piece: Piece, forms: Mapping[str, Value]) -> list[int]:
        """One node, under `aliases`. What it has in common with other nodes is in parts that they share."""
        (node,) = piece.nodes
        outputs = aliases(node)
        renamed = replace(node, name=alias(node), outputs=tuple(outputs.get(name, "") for name in node.outputs))
        proto = _without_weights(replace(piece, nodes=[renamed], wanted=list(outputs.values())), forms)
        graphs = [onnx.GraphProto(input=[declared]) for declared in proto.graph.input]
        graphs.append(onnx.GraphProto(node=proto.graph.node, output=proto.graph.output))
        proto.graph.CopyFrom(onnx.GraphProto(name=proto.graph.name))
        protos = [proto, *(onnx.ModelProto(graph=graph) for graph in graphs)]
        return [*(self._add(each.SerializeToString()) for each in protos), *self._weights_of(piece)]

    def _weights_of(self, piece: Piece) -> Iterable[int]:
        for name, array in piece.constants.items():
            if (name, id(array)) not in self._weights:
                self._weights[name, id(array)] = array, self._weight(name, array)
            yield self._weights[name, id(array)][1]

    def _weight(self, name: str, array: Array) -> int:
        place = self._shelf.place(array)
        if place and self._inline:
            data = field(onnx.TensorProto.RAW_DATA_FIELD_NUMBER, [memoryview(bytes(place.length))])
            tensor = field(
                onnx.GraphProto.INITIALIZER_FIELD_NUMBER, [described(name, array).SerializeToString(), *data]
            )
            head = b"".join(field(onnx.ModelProto.GRAPH_FIELD_NUMBER, tensor)[:-1])
            return self._add(head, [place.location, place.offset, place.offset + place.length])
        proto = pointing_at(place, name, array) if place else onnx.numpy_helper.from_array(array, name)
        part = onnx.ModelProto(graph=onnx.GraphProto(initializer=[proto]))
        return self._add(part.SerializeToString(), [place.location] if place else [])

    def _add(self, data: bytes, file: Sequence[int | str] = ()) -> int:
        if (key := (data, *file)) not in self._numbers:
            self._numbers[key] = len(self.parts)
            self.parts.append([len(self.data), len(self.data) + len(data), *file])
            self.data += data
        return self._numbers[key]


def aliases(node: Node) -> dict[str, str]:
    """For its outputs, so that the next node reads the tensor that it is fed and not this one's result."""
    return {name: f"{alias(node)}{position}" for position, name in enumerate(node.writes)}


def _without_weights(piece: Piece, forms: Mapping[str, Value]) -> onnx.ModelProto:
    """Sizes are left open: they may depend on values, which differ a little on the device. Not so the length of a
    shape, for which the runtime's shape inference would take zero."""
    proto = to_onnx_and_weights(replace(piece, constants={}), forms, fixed=False)[0]
    for declared in () if piece.as_shipped else proto.graph.input:
        form = tensor(forms[declared.name])
        if form.ndim == 1 and form.dtype == np.int64 and form.size <= SHAPE_LENGTH:
            declared.type.tensor_type.shape.dim[0].dim_value = form.size
    return proto
