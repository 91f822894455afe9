"""Send a model's weights to the page from where they lie, without a copy."""

import itertools
import weakref
from collections.abc import Iterable, Mapping

import onnx

from ortdiff.model.graph import Array
from ortdiff.targets.web.versions import numbers
from ortdiff.targets.web.wire import Chunks, raw_bytes

# The runtime holds inline weights three times while it loads them, in memory that it never gives back.
EXTERNAL_FROM_BYTES = 4 << 20
KEPT_BYTES = 384 << 20
FIRST_WITH_EXTERNAL_DATA = (1, 17)


class Weights:
    """Decides how weights travel, and which ones the page keeps for the sessions to come."""

    def __init__(self) -> None:
        self._kept: dict[int, tuple[weakref.ref[Array], str]] = {}  # by the array's id, with its path
        self._paths = (f"weights{number}" for number in itertools.count())

    def kept(self) -> list[str]:
        return [path for _, path in self._kept.values()]

    def serialized(
        self, model: onnx.ModelProto, weights: Mapping[str, Array], version: str
    ) -> tuple[Chunks, dict[str, memoryview]]:
        """The model's bytes, and the files of external data that it names. Changes `model`."""
        is_small = sum(array.nbytes for array in weights.values()) < EXTERNAL_FROM_BYTES
        if is_small or numbers(version) < FIRST_WITH_EXTERNAL_DATA:
            return _inline(model, weights), {}
        self._keep(weights.values())
        files = {}
        for tensor in model.graph.initializer:
            if (array := weights.get(tensor.name)) is not None:
                path = self._kept[id(array)][1] if id(array) in self._kept else next(self._paths)
                tensor.external_data[0].value, files[path] = path, raw_bytes(array)
        return [model.SerializeToString()], files

    def _keep(self, arrays: Iterable[Array]) -> None:
        """The first to come stay while they live: experiments read a model in order, which would flush an LRU cache."""
        living = {key: array for key, (reference, _) in self._kept.items() if (array := reference()) is not None}
        self._kept = {key: self._kept[key] for key in living}
        room = KEPT_BYTES - sum(array.nbytes for array in living.values())
        for array in arrays:
            if id(array) not in self._kept and not array.flags.writeable and array.nbytes <= room:
                self._kept[id(array)] = weakref.ref(array), next(self._paths)
                room -= array.nbytes


def _inline(model: onnx.ModelProto, weights: Mapping[str, Array]) -> Chunks:
    """Protobuf merges a message that comes in parts, so the initializers can follow the rest, uncopied."""
    inline: Chunks = []
    for tensor in model.graph.initializer:
        data: Chunks = []
        if tensor.name in weights:
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
            data = field(onnx.TensorProto.RAW_DATA_FIELD_NUMBER, [raw_bytes(weights[tensor.name])])
        inline += field(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, [tensor.SerializeToString(), *data])
    del model.graph.initializer[:]
    return [model.SerializeToString(), *field(onnx.ModelProto.GRAPH_FIELD_NUMBER, inline)]


def field(number: int, content: Chunks) -> Chunks:
    """A length-delimited field."""
    return [_varint(number << 3 | 2) + _varint(sum(map(len, content))), *content]


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
