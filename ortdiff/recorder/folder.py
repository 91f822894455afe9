"""Read a recording. It may be a stranger's: nothing in it names code to run, or a file outside it."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ortdiff.errors import OrtdiffError
from ortdiff.model.inputs.sources import read_json
from ortdiff.model.stored import Stored
from ortdiff.recorder.messages import MALFORMED
from ortdiff.targets.session_options import parse_session_options
from ortdiff.targets.web.versions import EXACT, RUNTIME, numbers
from ortdiff.text import listed

FORMAT = 1  # of the manifest: fields may be added, never renamed or removed
MANIFEST, MODEL, SET = "recording.json", "model.onnx", "test_data_set_"

_LEVELS = ("disabled", "basic", "extended", "layout", "all")
# Other options of the WebGPU provider name files, raw pointers or one machine's adapter.
_REPLAYED = re.compile(r"preferredLayout|forceCpuNodeNames|validationMode|\w+BufferCacheMode|max\w+|enable(?!PIX)\w+")
_BROWSERS = {
    "Edge": r"Edg\w*/(\d+)",
    "Firefox": r"Firefox/(\d+)",
    "Chromium": r"Chrome/(\d+)",
    "Safari": r"Version/(\d+)",
}


@dataclass(frozen=True)
class RecordedRun:
    folder: Path
    number: int  # among the runs of its session, from 1
    error: str | None = None  # that it ended with


@dataclass(frozen=True)
class Recorded(Stored):
    runs: Sequence[RecordedRun] = ()
    error: str | None = None  # that creating its session ended with
    runtime: str = ""  # as a reader is told of it


def read_recording(path: Path) -> list[Stored]:
    """All the models of a recording, or the one whose folder or file this is. None for any other path."""
    path = Path(os.path.abspath(path)) if path.name in ("", "..") else path
    if path.is_dir() and (path / MANIFEST).exists():
        return list(_read(path))
    folder = path.parent if path.name == MODEL else path
    root = folder.parent if folder.name not in ("", "..") else folder / ".."
    if not path.exists() or not folder.is_dir() or not (root / MANIFEST).exists():
        return []
    return list(_read(root, folder.resolve().name))


def _read(root: Path, only: str | None = None) -> list[Recorded]:
    try:
        _require_plain(root)
        manifest = read_json(root / MANIFEST)
        if (stated := int(manifest["format"])) <= FORMAT:
            entries = [entry for entry in manifest["models"] if only in (None, entry["folder"])]
            if not entries and not only:
                raise ValueError("it lists no model")
            return [_recorded(root, entry, [str(text) for text in manifest.get("problems", ())]) for entry in entries]
    except (OrtdiffError, OSError, OverflowError, *MALFORMED) as error:
        problem = f"{MANIFEST} lacks {error}" if isinstance(error, KeyError) else error
        raise OrtdiffError(f"the recording {root} is damaged: {problem}") from error
    raise OrtdiffError(f"the recording {root} has format {stated}; upgrade ortdiff to read it")


def _require_plain(root: Path) -> None:
    inside = root.resolve()
    for path in root.rglob("*"):
        if not Path(os.path.realpath(path)).is_relative_to(inside):
            raise ValueError(f"{path} is a link to something outside it")
        if not (path.is_file() or path.is_dir()):
            raise ValueError(f"{path} is no plain file")


def _recorded(root: Path, entry: Mapping[str, Any], problems: Sequence[str]) -> Recorded:
    name, holder = entry["folder"], entry["model"].removesuffix(f"/{MODEL}")
    if not all(re.fullmatch(r"[\w-]+", each) for each in (name, holder)):
        raise ValueError(f"{name!r} or {entry['model']!r} does not lie in it")
    if not (model := root / holder / MODEL).is_file():
        raise ValueError(f"{model} is missing")
    if entry["optimization"] not in _LEVELS:
        raise ValueError(f"{entry['optimization']!r} is no level of optimisation")
    runs = [_run(root / name / f"{SET}{place}", run) for place, run in enumerate(entry["runs"])]
    provider = {key: str(text) for key, text in entry["provider_options"].items() if _REPLAYED.fullmatch(key)}
    session = {key: str(text) for key, text in entry["session_options"].items() if _is_replayed(key, str(text))}
    notes = list(problems)
    if left_out := sorted({*entry["provider_options"], *entry["session_options"]} - {*provider, *session}):
        notes.append(f"The application also set {listed(left_out)}, which ortdiff does not replay.")
    runtime = entry["runtime"]
    if runtime["name"] == RUNTIME.name and runtime["provider"] not in ("webgpu", "wasm", "cpu"):
        notes.append(f"The application ran on {runtime['provider']}, which is no target, so WebGPU was checked.")
    inputs = [run.folder for run in runs]
    settings = entry["optimization"], provider, session
    error = entry.get("error") and str(entry["error"])
    return Recorded(
        name, model, inputs, _target(runtime), *settings, notes, [root / MANIFEST], runs, error, _described(runtime)
    )


def _run(folder: Path, facts: Mapping[str, Any]) -> RecordedRun:
    if (found := len(list(folder.glob("*put_*.pb")))) != facts["files"]:
        raise ValueError(f"{folder} should hold {facts['files']} tensors, and holds {found}")
    return RecordedRun(folder, int(facts["number"]), facts.get("error") and str(facts["error"]))


def _is_replayed(key: str, text: str) -> bool:
    try:
        parse_session_options({key: text}, {})
    except OrtdiffError:
        return False
    return True


def _target(runtime: Mapping[str, Any]) -> str | None:
    """A Python program that does not run on WebGPU is recorded for its inputs, and gets the usual targets."""
    if runtime["name"] != RUNTIME.name:
        return "ort-webgpu" if runtime["provider"] == "WebGpuExecutionProvider" else None
    if not EXACT.fullmatch(version := runtime["version"]):  # anything else would be taken for a folder of code
        raise ValueError(f"{version!r} is no version of {RUNTIME.name}")
    if runtime["provider"] in ("wasm", "cpu"):
        return f"web-wasm@{version}"
    is_jsep = runtime.get("jsep") or runtime["provider"] != "webgpu" or numbers(version) < (1, 22)
    return f"{'web-jsep' if is_jsep else 'web'}@{version}"


def _described(runtime: Mapping[str, Any]) -> str:
    found = ((name, re.search(pattern, runtime.get("browser", ""))) for name, pattern in _BROWSERS.items())
    browser = next((f"{name} {match[1]}" for name, match in found if match), None)
    adapter = runtime.get("adapter") if runtime["provider"] == "webgpu" else None
    return ", ".join(filter(None, [f"{runtime['name']} {runtime['version']}", runtime["provider"], browser, adapter]))
