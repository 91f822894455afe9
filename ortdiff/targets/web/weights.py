"""Send a model's weights to the page from where they lie, without a copy."""

from collections.abc import Mapping

import onnx

from ortdiff.model.graph import Array
from ortdiff.targets.web.versions import numbers
from ortdiff.targets.web.wire import Chunks, raw_bytes

# The runtime holds inline weights three times while it loads them, in memory that it never gives back.
EXTERNAL_FROM_BYTES = 16 << 20
_EXTERNAL_FROM_BYTES_IF_OLD = 1 << 30
_OPTIMIZES_EXTERNAL_DATA = (1, 21)


def serialized(
    model: onnx.ModelProto, weights: Mapping[str, Array], version: str
) -> tuple[Chunks, dict[str, memoryview]]:
    """The model's bytes, and the files of external data that it names. Changes `model`."""
    least = EXTERNAL_FROM_BYTES if numbers(version) >= _OPTIMIZES_EXTERNAL_DATA else _EXTERNAL_FROM_BYTES_IF_OLD
    initializers = model.graph.initializer
    if sum(array.nbytes for array in weights.values()) >= least:
        files = {}
        for position, tensor in enumerate(initializers):
            if tensor.name in weights:
                tensor.external_data[0].value = path = f"weights{position}"
                files[path] = raw_bytes(weights[tensor.name])
        return [model.SerializeToString()], files

    # Protobuf merges a message that comes in parts, so the initializers can follow the rest, each with its own bytes.
    inline: Chunks = []
    for tensor in initializers:
        data: Chunks = []
        if tensor.name in weights:
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
            data = _field(onnx.TensorProto.RAW_DATA_FIELD_NUMBER, [raw_bytes(weights[tensor.name])])
        inline += _field(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, [tensor.SerializeToString(), *data])
    del initializers[:]
    return [model.SerializeToString(), *_field(onnx.ModelProto.GRAPH_FIELD_NUMBER, inline)], {}


def _field(number: int, content: Chunks) -> Chunks:
    """A length-delimited field."""
    return [_varint(number << 3 | 2) + _varint(sum(map(len, content))), *content]


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
