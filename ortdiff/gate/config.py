"""Read ortdiff.toml or [tool.ortdiff], and lay the caller's options over it."""

import itertools
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, TypeAlias

from ortdiff.errors import OrtdiffError
from ortdiff.files import STANDARD_OUTPUT
from ortdiff.gate.options import REPORTS, Options
from ortdiff.gate.values import SINGULARS, convert
from ortdiff.model.inputs.sources import split_source
from ortdiff.targets import DEVICE
from ortdiff.user_measures import load_measures

ConfigSource: TypeAlias = str | os.PathLike[str] | Literal[False] | None  # None: search; False: read none

FILE_NAMES = ("ortdiff.toml", "pyproject.toml")
_TABLES = ("dims", "provider_options", "session_options")
# Options of ONNX Runtime that name a library to load, a place to write to, or a raw pointer.
_REACHES_OUT = re.compile(
    r"path|file|dir|folder|lib|prefix|dump|profil|proctable|instance|device$|stream", re.IGNORECASE
)


def resolve_options(given: Mapping[str, Any], config: ConfigSource = None) -> Options:
    """For a command that makes one run."""
    first, *others = resolve_runs(given, config)
    if others:
        key = "target" if any(other.target != first.target for other in others) else "against"
        origin = f", and {first.config} lists several" if given.get(key) is None else ""
        raise OrtdiffError(f"this command takes one --{key}{origin}; give the one that you mean")
    return first


def resolve_runs(given: Mapping[str, Any], config: ConfigSource = None) -> list[Options]:
    """One for each model of `against` on each target, in the order given."""
    path, table = _find(config)
    try:
        stored = _anchored(_checked(table), path.parent) if path else {}
        if path and config is None:
            replaced = {SINGULARS.get(key, key) for key, value in given.items() if value is not None} - set(_TABLES)
            _require_harmless({key: value for key, value in stored.items() if key not in replaced}, path)
    except OrtdiffError as error:
        raise OrtdiffError(f"{path}: {error}") from None
    merged = _merged(stored, _checked(given))
    merged["measure"] = load_measures(merged.get("measure", ()), merged.get("require", ()))
    pairs = itertools.product(merged.pop("against", [None]), merged.pop("target", [None]))
    return [Options(**merged, against=against, target=target, config=path) for against, target in pairs]


def _require_harmless(stored: Mapping[str, Any], path: Path) -> None:
    """A file that was merely found may have come with a downloaded model."""
    trust = f"which a configuration that was merely found may not; pass --config {path} if you trust it"
    releases = [target.partition("@")[2] for target in stored.get("target", ())]
    is_local = any(os.path.isabs(release) or os.path.isdir(release) for release in releases)
    for key in ("kernels", "measure", "browser", *(["target"] if is_local else [])):
        if stored.get(key):
            raise OrtdiffError(f"{key} runs code, {trust}, give --{key} on the command line, or pass --no-config")
    for key in (*REPORTS, "repro", "save_inputs"):
        written = stored.get(key, STANDARD_OUTPUT)
        if written != STANDARD_OUTPUT and not written.resolve().is_relative_to(path.parent.resolve()):
            raise OrtdiffError(f"{key} writes outside the configuration's folder, {trust}")
    for name in (*stored.get("provider_options", ()), *stored.get("session_options", ())):
        if _REACHES_OUT.search(name) and not name.startswith("freeDimensionOverrides"):
            raise OrtdiffError(f"the option {name!r} can load code or write files, {trust}")


def _checked(values: Mapping[str, Any]) -> dict[str, Any]:
    converted = convert(values)
    if both := [kind for kind in converted.get("fail_on", ()) if kind in converted.get("allow", ())]:
        raise OrtdiffError(f"{both[0]!r} is in both fail-on and allow; keep one")
    return converted


def _merged(stored: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Kinds, rules and tables add up, with the caller's winning; any other option is replaced."""
    merged = stored | given
    for key, opposite in (("fail_on", "allow"), ("allow", "fail_on")):
        kept = (kind for kind in stored.get(key, ()) if kind not in given.get(opposite, ()))
        merged[key] = (*kept, *given.get(key, ()))
    for key in ("tolerances", "waivers"):
        merged[key] = stored.get(key, ()) + given.get(key, ())
    for key in _TABLES:
        merged[key] = stored.get(key, {}) | given.get(key, {})
    return merged


def _find(config: ConfigSource) -> tuple[Path | None, Mapping[str, Any]]:
    if config is False:
        return None, {}
    if config is not None:
        table = _read(Path(config))
        if table is None:
            raise OrtdiffError(f"{config} has no [tool.ortdiff] table")
        return Path(config), table
    for folder in _project_folders():
        for name in FILE_NAMES:
            path = Path(os.path.relpath(folder / name))
            if path.is_file() and (table := _read(path)) is not None:
                return path, table
    return None, {}


def _project_folders() -> list[Path]:
    """From here up to the project's root and no further."""
    folders = [Path.cwd(), *Path.cwd().parents]
    for marker in (".git", "pyproject.toml"):
        for depth, folder in enumerate(folders):
            if (folder / marker).exists():
                return folders[: depth + 1]
    return folders[:1]


def _read(path: Path) -> Mapping[str, Any] | None:
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise OrtdiffError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise OrtdiffError(f"{path} is not UTF-8 text, which TOML requires; save it as UTF-8") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise OrtdiffError(f"{path} is not valid TOML: {error}") from error
    tools = document.get("tool")
    table = tools.get("ortdiff") if isinstance(tools, dict) else None
    if table is not None and not isinstance(table, dict):
        raise OrtdiffError(f"{path}: write [tool.ortdiff] as a table, with single brackets")
    if path.name == "pyproject.toml" or "project" in document:
        return table
    # A file of our own may have the heading too. Keys outside it are then reported as unknown, not dropped.
    return table if table is not None and len(document) == 1 else document


def _anchored(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Paths in a file are relative to that file."""
    values = {
        key: folder / value if isinstance(value, Path) and value != STANDARD_OUTPUT else value
        for key, value in values.items()
    }
    for key in values.keys() & {"kernels", "measure", "image", "audio"}:
        values[key] = tuple(folder / path for path in values[key])
    if "against" in values:
        sources = map(str, values["against"])
        values["against"] = tuple(source if source.startswith("hf://") else folder / source for source in sources)
    if "inputs" in values:
        values["inputs"] = _anchored_inputs(values["inputs"], folder)
    if "target" in values:
        values["target"] = tuple(_anchored_target(target, folder) for target in values["target"])
    return values


def _anchored_target(target: str, folder: Path) -> str:
    if target.startswith(DEVICE):
        return DEVICE + str(folder / Path(target.removeprefix(DEVICE)).expanduser())
    runtime, _, release = target.partition("@")
    return f"{runtime}@{(folder / release).resolve()}" if release and (folder / release).is_dir() else target


def _anchored_inputs(value: Any, folder: Path) -> Any:
    if isinstance(value, list):
        return [_anchored_inputs(item, folder) for item in value]
    if isinstance(value, dict):
        return {name: folder / item if isinstance(item, str) else item for name, item in value.items()}
    if isinstance(value, str):
        name, path = split_source(value, folder)
        return path if name is None else f"{name}={path}"
    return value
