"""Messages to and from the page: a length, a JSON header, the bytes of each tensor, aligned to 8, and any model."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from ortdiff.model.graph import Array, Value

Header: TypeAlias = dict[str, Any]
Chunks: TypeAlias = list[bytes | memoryview]

_ALIGNMENT = 8
_CARRIED = {"bool", "float16", "float32", "float64", *(f"{s}int{bits}" for s in ("", "u") for bits in (8, 16, 32, 64))}


def can_carry(value: Value) -> bool:
    """onnxruntime-web takes and returns tensors of these types only, and no sequence or optional."""
    return isinstance(value, np.ndarray) and (value.dtype.name in _CARRIED or value.dtype.kind in "OU")


def raw_bytes(array: Array) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def pack(header: Header, tensors: Mapping[str, Array], model: Sequence[bytes | memoryview] = ()) -> Chunks:
    described = []
    chunks: Chunks = []
    for name, array in tensors.items():
        entry: Header = {"name": name, "type": array.dtype.name, "dims": array.shape, "bytes": 0}
        if array.dtype.kind in "OU":
            entry |= {"type": "string", "strings": [str(item) for item in array.flat]}
        else:
            entry["bytes"] = array.nbytes
            chunks += [raw_bytes(array), bytes(-array.nbytes % _ALIGNMENT)]
        described.append(entry)
    text = json.dumps({**header, "tensors": described}).encode()
    return [len(text).to_bytes(_ALIGNMENT, "little"), text, bytes(-len(text) % _ALIGNMENT), *chunks, *model]


def unpack(message: memoryview) -> tuple[Header, dict[str, Array]]:
    """Raises ValueError where a tensor's bytes do not fit its shape."""
    length = int.from_bytes(message[:_ALIGNMENT], "little")
    header = json.loads(bytes(message[_ALIGNMENT : _ALIGNMENT + length]))
    offset = _ALIGNMENT + _padded(length)
    tensors = {}
    for entry in header["tensors"]:
        if entry["type"] == "string":
            values = np.array(entry["strings"], object)
        else:  # copied, so that one tensor that lives long does not hold the whole message
            values = np.frombuffer(message[offset : offset + entry["bytes"]], entry["type"]).copy()
        tensors[entry["name"]] = values.reshape(entry["dims"])
        offset += _padded(entry["bytes"])
    return header, tensors


def _padded(size: int) -> int:
    return math.ceil(size / _ALIGNMENT) * _ALIGNMENT
