"""The file that a device sends back: gzipped JSON, as page/result.js writes it. It comes from a stranger.

Every field is checked against its type here, text is made harmless, and sizes are bounded before anything is allocated.
"""

import base64
import dataclasses
import json
import math
import types
import zlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

from ortdiff.devices.site import RESULT_BYTES
from ortdiff.errors import OrtdiffError
from ortdiff.model.graph import Array
from ortdiff.text import plain

FORMAT = 1
_TEXT_BYTES = 48 << 20
_LONGEST_TEXT = 2000
_MOST_ELEMENTS = 1 << 31
_TYPES = {"bool", "float16", "float32", "float64", *(f"{s}int{bits}" for s in ("", "u") for bits in (8, 16, 32, 64))}


@dataclass(frozen=True)
class Kept:
    """A tensor's form, and as much of it as came home: nothing, the elements `at` some flat indices, or all."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    values: Array | None
    at: Array | None

    @property
    def whole(self) -> Array | None:
        return None if self.values is None or self.at is not None else self.values.reshape(self.shape)

    def has_form_of(self, other: "Array | Kept") -> bool:
        return (self.dtype, self.shape) == (other.dtype, other.shape)


@dataclass(frozen=True)
class Figures:
    """Of WebGPU's tensor against WebAssembly's."""

    atol: float
    rtol: float
    average: float
    median: float
    peak: float
    typical: float
    stray: int  # pairs that disagree and are not both finite


@dataclass(frozen=True)
class Output:
    got: Kept  # WebGPU's
    wanted: Kept  # WebAssembly's
    figures: Figures | None = None  # None where their forms differ


@dataclass(frozen=True)
class Reading:
    """One node, run from the same inputs on both backends."""

    score: float  # up to 1, it differs by plain rounding at most
    outputs: list[Output]
    inputs: list[Kept] | None = None  # all but the weights
    error: str | None = None
    check: int = 0  # its place in the chunk


@dataclass(frozen=True)
class Session:
    log: list[str]  # the runtime's lines on where it put the nodes
    nodes: list[Reading]


@dataclass(frozen=True)
class Witness:
    step: str  # "model/set/chunk"
    node: str
    record: Reading  # with more of its tensors


@dataclass(frozen=True)
class SetResult:
    chunks: list[list[Session]]
    outputs: list[Kept] | None  # as shipped
    stopped: str | None  # why WebAssembly could not go on


@dataclass(frozen=True)
class ModelResult:
    error: str | None  # of the run as shipped, if it failed twice
    sets: list[SetResult]


@dataclass(frozen=True)
class Adapter:
    vendor: str
    architecture: str
    description: str
    software: bool
    features: list[str]
    limits: dict[str, int]


@dataclass(frozen=True)
class Device:
    agent: str
    secure: bool
    adapter: Adapter | None


@dataclass(frozen=True)
class Failure:
    about: str
    error: str


@dataclass(frozen=True)
class Result:
    site: str
    device: Device
    arithmetic: dict[str, str] | None
    stopped: str | None  # why the runtime could not go on at all
    failures: list[Failure]
    models: list[ModelResult]
    witnesses: list[Witness]


def read_result(path: Path) -> Result:
    try:
        if path.is_dir():  # Windows would say "Permission denied"
            raise OrtdiffError(f"{path} is a folder; device: takes the file that the page offered at its end")
        with path.open("rb") as file:
            data = file.read(RESULT_BYTES + 1)
    except OSError as error:
        raise OrtdiffError(f"cannot read {path}: {error.strerror}") from error
    if len(data) > RESULT_BYTES:
        raise OrtdiffError(f"{path} is over {RESULT_BYTES / 1e6:.0f} MB, which no device's result is")
    if not data.startswith(b"\x1f\x8b"):
        raise OrtdiffError(f"{path} is not a device's result; ask for the file as the page saved it, not in an archive")
    try:
        unzip = zlib.decompressobj(16 + zlib.MAX_WBITS)
        text = unzip.decompress(data, _TEXT_BYTES)
        if not unzip.eof:
            raise ValueError("it unpacks to more than any result does" if len(text) == _TEXT_BYTES else "it is cut off")
        document = json.loads(text)
        if not isinstance(document, dict) or document.get("ortdiff") != "device result":
            raise OrtdiffError(f"{path} is not a device's result")
        if _typed(int, document["format"]) != FORMAT:
            raise OrtdiffError(f"{path} has format {document['format']}, which needs a newer ortdiff")
        result: Result = _typed(Result, document)
    except (zlib.error, ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        raise damaged(path, str(error)) from error
    return result


def damaged(path: Path, why: str) -> OrtdiffError:
    return OrtdiffError(f"{path} is damaged ({why[:200]}); ask for it again")


def _typed(kind: Any, value: Any) -> Any:
    """`value` as a `kind`, or an error. Fields that a later release adds are passed over."""
    if kind is Kept:
        return _kept(value)
    if isinstance(kind, types.UnionType):
        return None if value is None else _typed(get_args(kind)[0], value)
    if kind is float and type(value) is int:
        value = float(value)
    if type(value) is not (dict if dataclasses.is_dataclass(kind) else get_origin(kind) or kind):
        raise TypeError(f"it has a {type(value).__name__} in place of a {kind.__name__}")
    if isinstance(value, list):
        return [_typed(get_args(kind)[0], item) for item in value]
    if get_origin(kind) is dict:
        return {_typed(str, key): _typed(get_args(kind)[1], item) for key, item in value.items()}
    if isinstance(value, dict):
        return kind(**{name: _typed(own, value[name]) for name, own in _fields(kind).items() if name in value})
    if isinstance(value, str):
        return plain(" ".join(value[:_LONGEST_TEXT].split()))
    if not 0 <= value < (math.inf if kind is float else 2**63):
        raise ValueError("it has a figure out of range")
    return value


@cache
def _fields(kind: type) -> dict[str, Any]:
    return get_type_hints(kind)


def _kept(entry: Any) -> Kept:
    shape = tuple(_typed(list[int], entry["dims"]))
    if len(shape) > 32 or math.prod(filter(None, shape)) > _MOST_ELEMENTS:
        raise ValueError("a tensor is too large")
    values = at = None
    if entry["type"] == "string":
        if not all(isinstance(text, str) for text in entry["strings"]):
            raise TypeError("a tensor of strings holds something else")
        dtype, values = np.dtype(object), np.array(list(entry["strings"]), object)
    elif entry["type"] not in _TYPES:
        raise ValueError("a tensor is of an unknown type")
    else:
        dtype = np.dtype(entry["type"])
        values = _decoded(entry["data"], dtype) if "data" in entry else None
        at = _decoded(entry["at"], np.dtype(np.uint32)) if "at" in entry else None
    count = math.prod(shape) if at is None else at.size
    if (at is not None and (values is None or (at >= math.prod(shape)).any())) or (
        values is not None and values.size != count
    ):
        raise ValueError("a tensor's data does not fit its shape")
    return Kept(dtype, shape, values, at)


def _decoded(text: str, dtype: np.dtype[Any]) -> Array:
    data = base64.b64decode(text, validate=True)
    return np.frombuffer(data, np.uint8) != 0 if dtype.kind == "b" else np.frombuffer(data, dtype)
