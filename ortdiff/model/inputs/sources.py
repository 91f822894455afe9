"""Read input files. Which input each value belongs to is settled later."""

import json
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import onnx
from google.protobuf.message import DecodeError
from numpy.lib import format as npy

from ortdiff.errors import OrtdiffError
from ortdiff.model.graph import Array, Value, tensor
from ortdiff.model.inputs.declared import Declared, check_size
from ortdiff.model.weights import refuse_lfs_pointer
from ortdiff.text import closest

FORMS = "x.npy, NAME=x.npy, .npz, .json, .pb or a test-data folder"


@dataclass(frozen=True)
class Entry:
    """One value, and what its source says about the input that it is for."""

    value: Any  # an array, nested lists, a JavaScript tensor, or an unparsed `Message`
    origin: str
    name: str | None = None  # must be an input's
    hint: str | None = None  # used if it is an input's name
    position: int | None = None  # among the required inputs


@dataclass
class InputSet:
    """The values that the user gave for one run."""

    feeds: dict[str, Value]
    label: str | None = None  # the name of the file that they came from


@dataclass(frozen=True)
class Message:
    """A .pb file, which does not say whether it holds a tensor, a sequence or an optional."""

    data: bytes

    def parse(self, declared: Declared | None = None) -> Value:
        if declared and declared.optional:
            return onnx.numpy_helper.to_optional(onnx.OptionalProto.FromString(self.data))
        if declared and declared.sequence:
            return onnx.numpy_helper.to_list(onnx.SequenceProto.FromString(self.data))
        tensor = onnx.TensorProto.FromString(self.data)
        check_size("it", list(tensor.dims))
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            raise OrtdiffError("it refers to external data; save the values in the file itself")
        return onnx.numpy_helper.to_array(tensor)


def split_source(text: str, folder: Path = Path()) -> tuple[str | None, Path]:
    """NAME=PATH or PATH. Either part may hold an equals sign."""
    splits = [(text[: match.start()], text[match.end() :]) for match in re.finditer("=", text)]
    readings = [(name, folder / os.path.expanduser(path)) for name, path in [(None, text), *splits]]
    return next((reading for reading in readings if os.path.exists(reading[1])), readings[1 if splits else 0])


def read_source(path: Path, opened: list[Path]) -> list[list[Entry]]:
    """The input sets in a file or folder. Every file that is read is added to `opened`."""
    try:
        if path.is_dir():
            return _folder(path, opened)
        if not path.exists():
            neighbours = [str(other) for other in path.parent.glob("*") if other.suffix in READERS]
            raise OrtdiffError(f"input file {path} does not exist{closest(str(path), neighbours)}")
        opened.append(path)
        refuse_lfs_pointer(path)
        if path.suffix.lower() not in READERS:
            raise OrtdiffError(f"cannot tell what {path} holds; inputs are {FORMS}")
        if not path.stat().st_size:
            raise OrtdiffError(f"{path} is empty")
        return READERS[path.suffix.lower()](path)
    except OSError as error:
        raise OrtdiffError(f"cannot read {path}: {error.strerror or error}") from error


def _folder(folder: Path, opened: list[Path]) -> list[list[Entry]]:
    if sets := sorted(folder.glob("test_data_set_*"), key=lambda path: (len(path.name), path.name)):
        return [entries for path in sets for entries in read_source(path, opened)]
    paths = sorted(folder.glob("input_*.pb")) or sorted(folder.glob("[!.]*.npy"))
    if not paths and not any(folder.glob("output_*.pb")):  # a model may have no inputs
        raise OrtdiffError(f"{folder} holds no input_N.pb, test_data_set_N or .npy; to use other files, name each")
    return [[entry for path in paths for entry in read_source(path, opened)[0]]]


def _numpy(path: Path) -> list[list[Entry]]:
    try:
        with path.open("rb") as file:
            is_archive = file.read(2) == b"PK"
            file.seek(0)
            if not is_archive:
                return [[Entry(_array(file, str(path)), str(path), hint=path.stem)]]
            with zipfile.ZipFile(file) as archive:
                return [[_member(archive, member, path) for member in archive.namelist()]]
    except (ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise OrtdiffError(f"{path} is not a numpy file, or is truncated ({error})") from error


def _member(archive: zipfile.ZipFile, member: str, path: Path) -> Entry:
    name = member.removesuffix(".npy")
    with archive.open(member) as file:
        array = _array(file, f"{name!r} in {path}")
    if re.fullmatch(r"arr_\d+", name):  # saved without a name
        return Entry(array, f"{name} of {path}", hint=name)
    return Entry(array, str(path), name=name)


def _array(file: IO[bytes], label: str) -> Array:
    pickled = OrtdiffError(
        f"{label} is pickled, and loading it could run code; save plain arrays with np.savez(path, name=array)"
    )
    if file.read(1) == b"\x80":
        raise pickled
    file.seek(0)
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise pickled
    check_size(label, shape)
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


def _protobuf(path: Path) -> list[list[Entry]]:
    data = path.read_bytes()
    try:
        name = onnx.TensorProto.FromString(data).name
    except DecodeError:
        name = ""  # perhaps a sequence; if not, parsing it for its input will say so
    numbered = re.fullmatch(r"input_(\d+)", path.stem)
    return [[Entry(Message(data), str(path), hint=name or None, position=int(numbered[1]) if numbered else None)]]


def _json(path: Path) -> list[list[Entry]]:
    document = read_json(path)
    sets = document if isinstance(document, list) and document and isinstance(document[0], dict) else [document]
    if all(isinstance(item, dict) and not _is_javascript_tensor(item) for item in sets):
        return [[Entry(value, str(path), name=name) for name, value in item.items()] for item in sets]
    return [[Entry(document, str(path), hint=path.stem)]]


def _is_javascript_tensor(value: dict[str, Any]) -> bool:
    return "ort_tensor" in value or ("dims" in value and ("data" in value or "cpuData" in value))


def read_json(path: Path) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members: dict[str, Any] = {}
        for key, value in pairs:
            if key in members:
                raise OrtdiffError(f"{path} has the key {key!r} twice")
            members[key] = value
        return members

    try:
        return json.loads(path.read_bytes(), object_pairs_hook=without_repeats)
    except RecursionError:
        raise OrtdiffError(f"{path} is nested too deeply; a tensor has at most 64 dimensions") from None
    except ValueError as error:
        raise OrtdiffError(f"{path} is not valid JSON: {error}") from error


READERS: dict[str, Callable[[Path], list[list[Entry]]]] = {
    ".npy": _numpy,
    ".npz": _numpy,
    ".pb": _protobuf,
    ".json": _json,
}


def read_outputs(folder: Path, names: Sequence[str]) -> dict[str, Array]:
    """A test-data folder's output_N.pb. `names` are the model's outputs; empty for no tensor."""
    outputs = {}
    for path in sorted(folder.glob("output_*.pb")):
        place = path.stem.removeprefix("output_")
        if not place.isdecimal() or int(place) >= len(names) or not names[int(place)]:
            continue
        try:
            [[entry]] = read_source(path, [])
            outputs[entry.hint if entry.hint and entry.hint in names else names[int(place)]] = tensor(
                entry.value.parse()
            )
        except (OrtdiffError, DecodeError, ValueError, TypeError, KeyError) as error:
            raise OrtdiffError(f"{path} holds no tensor, or is truncated ({error})") from error
    return outputs
