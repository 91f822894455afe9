"""Turn the recorders' messages into a recording, which is whole after each of them.

The messages may come from any page, so nothing in them is taken for a path unless the recorder is our own program's.
"""

import hashlib
import json
import posixpath
import re
import shutil
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from google.protobuf.message import Message as Proto

from ortdiff import files
from ortdiff.errors import OrtdiffError
from ortdiff.model import companions
from ortdiff.model.graph import Array, Value
from ortdiff.model.inputs.save import serialized
from ortdiff.model.mapping import map_file
from ortdiff.model.skim import OWN_FILE, skimmed
from ortdiff.recorder.choice import Candidate, has_nan, least_telling
from ortdiff.recorder.folder import FORMAT, MANIFEST, MODEL, SET
from ortdiff.recorder.messages import MALFORMED, Message, read_messages
from ortdiff.targets.admission import FORCE_CPU
from ortdiff.targets.session_options import DIMENSIONS

MOST_MODELS = 100
MOST_PROBLEMS = 20
_RUNTIMES_OWN = "session.use_ort_model_bytes_directly"  # onnxruntime-web writes it into the caller's options


@dataclass
class _Run:
    candidate: Candidate
    digest: bytes
    facts: dict[str, Any]  # for the manifest


@dataclass
class _Entry:
    """The sessions of one model with the same settings."""

    facts: dict[str, Any]
    inputs: list[str]  # the model's, in the order that numbers their files
    outputs: list[str]
    runs: list[_Run] = field(default_factory=list)


class Writer:
    def __init__(self, folder: Path, most_runs: int, tell: Callable[[str], object] = str) -> None:
        """Claims the folder. `tell` hears of each model."""
        self.folder, self._most_runs, self._tell = folder, most_runs, tell
        self.problems: list[str] = []
        self._entries: dict[str, _Entry] = {}  # by their files and settings
        self._sessions: dict[str, _Entry] = {}
        self._models: dict[bytes, str] = {}  # the folder that holds the files with this digest
        self._lock = threading.Lock()
        self._is_closed = False
        files.check_folder_writable(folder)
        self._made = [each for each in (folder, *folder.parents) if not each.exists()]
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if any(folder.iterdir()):
                raise FileExistsError
            (folder / MANIFEST).touch(exist_ok=False)
        except FileExistsError:
            raise OrtdiffError(f"{folder} is in use: it is not empty. Name another folder, or remove it") from None
        self._publish()

    def receive(self, data: Array, *, may_name_files: bool = False) -> None:
        """Raises one of `MALFORMED` if these are no messages."""
        with self._lock:
            for message in [] if self._is_closed else list(read_messages(data)):
                try:
                    self._take(message, may_name_files)
                except (OrtdiffError, OSError, *MALFORMED) as error:
                    self._note(f"A {message.header.get('kind')} was not recorded: {error}")
                self._publish()

    def close(self) -> list[dict[str, Any]]:
        """The manifest's models. If none has run or failed, the folder is left as it was found."""
        with self._lock:
            self._is_closed = True
            if any(entry.runs or entry.facts["error"] for entry in self._entries.values()):
                return self._manifest()
            for entry in self._entries.values():
                shutil.rmtree(self.folder / entry.facts["folder"])
            if self._entries:
                self._note("A session was created, but never run")
            (self.folder / MANIFEST).unlink()
            for folder in self._made:
                if not any(folder.iterdir()):
                    folder.rmdir()
            return []

    def _take(self, message: Message, may_name_files: bool) -> None:
        match message.header["kind"]:
            case "session":
                self._add_session(message, may_name_files)
            case "run" if entry := self._sessions.get(message.header["session"]):
                self._add_run(entry, message)
                self._add_companions(entry, message.files("companion"))
            case "problem":
                self._note(str(message.header["text"]))

    def _note(self, problem: str) -> None:
        if (text := f"{problem[:300].rstrip('.')}.") not in self.problems and len(self.problems) < MOST_PROBLEMS:
            self.problems.append(text)

    def _add_session(self, message: Message, may_name_files: bool) -> None:
        header = message.header
        path = Path(header["path"]) if may_name_files and header["path"] else None
        model = map_file(path) if path else message.files("model")[""]
        proto = _parsed(model, header["name"] or "a model")
        given = {posixpath.normpath(name): data for name, data in message.files("data").items()}
        own = {MODEL: model}
        for location in _locations(proto):
            if not may_name_files and location not in given:
                raise OrtdiffError(f"the application gave no external data {location!r}")
            own[location] = map_file(Path(header["folder"], location)) if may_name_files else given[location]
        digest, settings = _digest(own), _settings(header, proto)
        key = json.dumps([digest.hex(), settings], sort_keys=True)
        if key not in self._entries:
            if len(self._entries) == MOST_MODELS:
                raise OrtdiffError(f"a recording holds at most {MOST_MODELS} models")
            name = self._free_name(header["name"], path)
            (self.folder / name).mkdir()
            if digest not in self._models:
                self._store(name, own)
                self._models[digest] = name
            facts = {"folder": name, "model": f"{self._models[digest]}/{MODEL}", **settings, "error": _error(header)}
            weights = {tensor.name for tensor in proto.graph.initializer}
            inputs = sorted((value.name for value in proto.graph.input), key=weights.__contains__)
            self._entries[key] = _Entry(facts, inputs, [value.name for value in proto.graph.output])
            self._tell(name)
        self._sessions[header["session"]] = entry = self._entries[key]
        entry.facts["error"] = entry.facts["error"] and _error(header)  # a second try may have worked
        found = ((name, companions.find(path, name)) for name in companions.SETTINGS_FILES)
        self._add_companions(entry, message.files("companion") | {name: map_file(file) for name, file in found if file})

    def _add_companions(self, entry: _Entry, offered: Mapping[str, Array]) -> None:
        for name in offered.keys() & companions.SETTINGS_FILES:
            path = (self.folder / entry.facts["model"]).with_name(name)
            with suppress(ValueError):  # a server may answer every address with its page
                # Any other config.json is the application's own, and may hold its secrets.
                if not path.exists() and ("model_type" in json.loads(offered[name].tobytes()) or name != "config.json"):
                    path.write_bytes(offered[name].data)

    def _free_name(self, file_name: str, path: Path | None) -> str:
        stem = file_name.removesuffix(".onnx")
        stem = path.parent.name if path and stem == "model" and path.parent.name != "onnx" else stem
        stem = re.sub(r"[^\w-]+", "_", stem, flags=re.ASCII).strip("_-")[:60] or "model"
        taken = {each.name.lower() for each in self.folder.iterdir()}
        names = (f"{stem}-{number}" if number > 1 else stem for number in range(1, len(taken) + 2))
        return next(name for name in names if name.lower() not in taken)

    def _store(self, name: str, contents: Mapping[str, Array]) -> None:
        try:
            for location, data in contents.items():
                (path := self.folder / name / location).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data.data)
        except OSError:  # as on a full disk
            shutil.rmtree(self.folder / name)
            raise

    def _add_run(self, entry: _Entry, message: Message) -> None:
        inputs, outputs, error = message.tensors("input"), message.tensors("output"), _error(message.header)
        if unknown := inputs.keys() - set(entry.inputs):
            raise OrtdiffError(f"{entry.facts['folder']} has no input {min(unknown)!r}")
        shapes = tuple(np.shape(item) for name in sorted(inputs) for item in _items(inputs[name]))
        digest = _digest({json.dumps(part): data for part, data in message.parts if part["role"] != "companion"})
        if any(run.digest == digest for run in entry.runs):
            return
        facts = {"number": int(message.header["number"]), "files": len(inputs) + len(outputs), "error": error}
        runs = [*entry.runs, _Run(Candidate(shapes, any(map(has_nan, outputs.values())), bool(error)), digest, facts)]
        dropped = least_telling([run.candidate for run in runs]) if len(runs) > self._most_runs else None
        if dropped == len(entry.runs):
            return
        folder = self.folder / entry.facts["folder"]
        draft = folder / ".incoming"
        try:
            draft.mkdir()
            for role, names, values in (("input", entry.inputs, inputs), ("output", entry.outputs, outputs)):
                for name, value in values.items():
                    (draft / f"{role}_{names.index(name)}.pb").write_bytes(serialized(name, value))
            draft.rename(folder / f"{SET}{len(entry.runs)}")
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        if dropped is not None:
            shutil.rmtree(folder / f"{SET}{dropped}")
            for place in range(dropped + 1, len(runs)):
                (folder / f"{SET}{place}").rename(folder / f"{SET}{place - 1}")
            del runs[dropped]
        entry.runs = runs

    def _manifest(self) -> list[dict[str, Any]]:
        return [entry.facts | {"runs": [run.facts for run in entry.runs]} for entry in self._entries.values()]

    def _publish(self) -> None:
        manifest = {"format": FORMAT, "models": self._manifest(), "problems": self.problems}
        with files.replacing(self.folder / MANIFEST) as file:
            file.write(json.dumps(manifest, indent=1).encode())


def _parsed(model: Array, name: str) -> onnx.ModelProto:
    try:
        proto = onnx.ModelProto.FromString(skimmed(model.data))  # type: ignore[arg-type]
    except DecodeError:
        proto = onnx.ModelProto()
    if not proto.HasField("graph"):
        is_ort = model[4:8].tobytes() == b"ORTM"
        raise OrtdiffError(f"{name} is {'in the ORT format; run its .onnx file' if is_ort else 'no ONNX model'}")
    return proto


def _within(proto: Proto) -> Iterator[Proto]:
    yield proto
    if not isinstance(proto, onnx.TensorProto | onnx.ValueInfoProto):
        for described, value in proto.ListFields():
            for inner in () if not described.message_type else [value] if isinstance(value, Proto) else value:
                yield from _within(inner)


def _locations(proto: onnx.ModelProto) -> list[str]:
    """Of its external data."""
    tensors = (each for each in _within(proto) if isinstance(each, onnx.TensorProto))
    stated = {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}
    locations = sorted(set(map(posixpath.normpath, stated - {OWN_FILE})))
    for location in locations:
        path = PureWindowsPath(location)  # which knows both kinds of slash
        if path.anchor or ".." in path.parts or location.lower().startswith((SET, ".incoming")) or location == MODEL:
            raise OrtdiffError(f"its external data {location!r} cannot lie beside it in a recording")
    return locations


def _settings(header: Mapping[str, Any], proto: onnx.ModelProto) -> dict[str, Any]:
    """As the command line spells them. The runtime ignores a dimension or a node that the model lacks, and so do we."""
    dimensions = {dim.dim_param for value in proto.graph.input for dim in value.type.tensor_type.shape.dim}
    sizes = {f"{DIMENSIONS}.{k}": size for k, size in (header.get("free_dimensions") or {}).items() if k in dimensions}
    provider = dict(header["provider_options"])
    if forced := provider.pop(FORCE_CPU, None):
        nodes = {each.name for each in _within(proto) if isinstance(each, onnx.NodeProto)}
        names = forced if isinstance(forced, list) else forced.split("\n")
        provider[FORCE_CPU] = "\n".join(name for name in names if name in nodes)
    return {
        "runtime": {key: value for key, value in header["runtime"].items() if value is not None},
        "optimization": header.get("optimization") or "all",
        "provider_options": _texts(provider),
        "session_options": _texts(sizes | {key: v for key, v in header["entries"].items() if key != _RUNTIMES_OWN}),
    }


def _texts(options: Mapping[str, Any]) -> dict[str, str]:
    texts = {key: str(int(value) if isinstance(value, bool) else value) for key, value in options.items()}
    return {key: text for key, text in texts.items() if options[key] is not None and text}


def _error(header: Mapping[str, Any]) -> str | None:
    return str(header["error"])[:2000] if header.get("error") else None


def _digest(contents: Mapping[str, Array]) -> bytes:
    return hashlib.sha256(
        b"".join(n.encode() + hashlib.sha256(data.data).digest() for n, data in contents.items())
    ).digest()


def _items(value: Value) -> list[Any]:
    return value if isinstance(value, list) else [value]
