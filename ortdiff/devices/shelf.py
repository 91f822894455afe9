"""A model's weights, stored once: for the page's graphs, and for the copy of the model that ortdiff reads back."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import onnx
from onnx.external_data_helper import uses_external_data

from ortdiff.model.export import INLINE_BYTES
from ortdiff.model.graph import Array
from ortdiff.model.mapping import map_file
from ortdiff.model.skim import OWN_FILE, skimmed
from ortdiff.model.weights import WeightReader
from ortdiff.targets.web.wire import raw_bytes

FILE_BYTES = 8 << 20  # the page holds whole files, so a chunk of nodes should find little else in its own
_ALIGNMENT = 64


class Place(NamedTuple):
    location: str
    offset: int
    length: int


class Shelf:
    """Weights lie in the order in which they are first asked for, and equal ones share a place."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._files, self._filled = folder, 0, 0
        self._places: dict[bytes, Place] = {}

    def place(self, array: Array) -> Place | None:
        """None for one that stays in its graph."""
        if array.nbytes <= INLINE_BYTES or array.dtype.kind in "OSU":
            return None
        is_plain = array.dtype.isbuiltin == 1  # ONNX packs its 4-bit types
        data = raw_bytes(array) if is_plain else memoryview(onnx.numpy_helper.from_array(array).raw_data)
        if (digest := hashlib.sha256(data).digest()) not in self._places:
            if self._filled and self._filled + len(data) > FILE_BYTES:
                self._files, self._filled = self._files + 1, 0
            self._places[digest] = place = Place(f"weights{self._files}.bin", self._filled, len(data))
            with (self._folder / place.location).open("ab") as file:
                self._filled += file.write(data) + file.write(bytes(-len(data) % _ALIGNMENT))
        return self._places[digest]

    def copy_model(self, source: Path, name: str) -> bool:
        """The file as it is, but with its weights here. Whether it had held them all itself."""
        file = map_file(source)
        proto, reader = onnx.ModelProto.FromString(bytes(skimmed(file.data))), WeightReader(source.parent, file)
        was_one_file = True
        for tensor in weights_of(proto):
            was_one_file &= all(entry.value == OWN_FILE for entry in tensor.external_data if entry.key == "location")
            array = reader.read(tensor)
            if place := self.place(array):
                tensor.CopyFrom(pointing_at(place, tensor.name, array))
            elif uses_external_data(tensor):
                tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
        (self._folder / name).write_bytes(proto.SerializeToString())
        return was_one_file


def described(name: str, array: Array) -> onnx.TensorProto:
    return onnx.TensorProto(name=name, dims=array.shape, data_type=onnx.helper.np_dtype_to_tensor_dtype(array.dtype))


def pointing_at(place: Place, name: str, array: Array) -> onnx.TensorProto:
    tensor = described(name, array)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in place._asdict().items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def weights_of(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    def within(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.TensorProto]:
        for node in nodes:
            for attribute in node.attribute:
                if node.op_type == "Constant" and attribute.HasField("t"):
                    yield attribute.t
                yield from attribute.g.initializer
                yield from within(attribute.g.node)

    yield from model.graph.initializer
    yield from within([*model.graph.node, *(node for function in model.functions for node in function.node)])
