"""Leave an ONNX file's large weights where they are.

Protobuf copies all that it parses. So the file's bytes are first skimmed: each large tensor loses its data, and points
back into the file as if that were external data.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import onnx
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto

OWN_FILE = "\0"  # a location that no file can have
SKIMMED_FROM_BYTES = 8 << 20  # a smaller file is copied, which is quick, and leaves it free to be written again
MAPPED_FROM_BYTES = 16 << 10

# The ways from a model to the tensors that are read as weights.
_HOLDS: dict[type, dict[int, type]] = {
    ModelProto: {ModelProto.GRAPH_FIELD_NUMBER: GraphProto},
    GraphProto: {GraphProto.INITIALIZER_FIELD_NUMBER: TensorProto, GraphProto.NODE_FIELD_NUMBER: NodeProto},
    NodeProto: {NodeProto.ATTRIBUTE_FIELD_NUMBER: AttributeProto},
    AttributeProto: {AttributeProto.G_FIELD_NUMBER: GraphProto, AttributeProto.T_FIELD_NUMBER: TensorProto},
}
_VARINT, _SIZED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


class _Field(NamedTuple):
    number: int
    start: int  # of its tag
    content: int
    end: int


def skimmed(data: memoryview) -> bytes | memoryview:
    if len(data) >= SKIMMED_FROM_BYTES:
        with suppress(IndexError, KeyError, RecursionError):  # it is damaged, and the parser will say so
            return _message(data, _Field(0, 0, 0, len(data)), ModelProto, is_weight=True)
    return data


def _message(data: memoryview, whole: _Field, kind: type, is_weight: bool) -> bytes:
    fields = list(_fields(data, whole))
    if kind is TensorProto:
        return _tensor(data, whole, fields) if is_weight else bytes(data[whole.content : whole.end])
    if kind is NodeProto:
        names = NodeProto.OP_TYPE_FIELD_NUMBER, NodeProto.DOMAIN_FIELD_NUMBER
        is_weight = b"".join(data[f.content : f.end] for f in fields if f.number in names) == b"Constant"
    parts: list[bytes | memoryview] = []
    copied = whole.content
    for field in fields:
        if field.end - field.content >= MAPPED_FROM_BYTES and field.number in _HOLDS[kind]:
            inner = _message(data, field, _HOLDS[kind][field.number], is_weight or kind is GraphProto)
            parts += [data[copied : field.start], _varint(field.number << 3 | _SIZED), _varint(len(inner)), inner]
            copied = field.end
    return b"".join([*parts, data[copied : whole.end]])


def _tensor(data: memoryview, whole: _Field, fields: list[_Field]) -> bytes:
    raw = [field for field in fields if field.number == TensorProto.RAW_DATA_FIELD_NUMBER]
    if len(raw) != 1 or any(field.number == TensorProto.EXTERNAL_DATA_FIELD_NUMBER for field in fields):
        return bytes(data[whole.content : whole.end])
    place = {"location": OWN_FILE, "offset": raw[0].content, "length": raw[0].end - raw[0].content}
    entries = [onnx.StringStringEntryProto(key=key, value=str(value)) for key, value in place.items()]
    pointer = TensorProto(data_location=TensorProto.EXTERNAL, external_data=entries).SerializeToString()
    return b"".join([data[whole.content : raw[0].start], data[raw[0].end : whole.end], pointer])


def _fields(data: memoryview, whole: _Field) -> Iterator[_Field]:
    start = whole.content
    while start < whole.end:
        tag, content = _read_varint(data, start)
        if tag & 7 == _SIZED:
            size, content = _read_varint(data, content)
            end = content + size
        else:
            end = _read_varint(data, content)[1] if tag & 7 == _VARINT else content + _FIXED_BYTES[tag & 7]
        if end > whole.end or not tag >> 3:
            raise IndexError(start)
        yield _Field(tag >> 3, start, content, end)
        start = end


def _read_varint(data: memoryview, start: int) -> tuple[int, int]:
    value = 0
    for count in range(10):
        value |= (data[start + count] & 0x7F) << 7 * count
        if data[start + count] < 0x80:
            return value, start + count + 1
    raise IndexError(start)


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
