"""The release of onnxruntime-web that the project around the working folder ships.

Only a version is taken from there, and that release comes from npm: a project that was merely downloaded runs no code.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ortdiff.targets.web.versions import EXACT, RUNTIME, TRANSFORMERS, Package, numbers

_NPM_LOCKS = ("npm-shrinkwrap.json", "package-lock.json")
# What precedes a version in each of the other lock files, and what follows it.
_TEXT_LOCKS = {
    "pnpm-lock.yaml": (r"^  '?/?{name}[@/]", r"['(:]"),
    "yarn.lock": (r'^"?{name}@.*:\s+version:? "?', r'"?$'),
    "bun.lock": (r'^\s*"{name}": \["{name}@', '"'),
    "deno.lock": (r'^\s*"{name}@', r'["_]'),
}


@dataclass(frozen=True)
class ProjectRelease:
    target: str
    origin: Path  # the file that names it


def project_releases(start: Path) -> list[ProjectRelease]:
    """Of the nearest folder that names any. A project may use the runtime both itself and through transformers.js."""
    for folder in (start, *start.parents):
        library, runtime = (next(_versions(folder, package), None) for package in (TRANSFORMERS, RUNTIME))
        found = [ProjectRelease(f"{TRANSFORMERS.label}@{library[0]}", library[1])] if library else []
        # A plain import has the TypeScript kernels.
        if runtime and (not library or _is_own_dependency(start, folder)):
            found.append(ProjectRelease(f"web-jsep@{runtime[0]}", runtime[1]))
        if found:
            return found
    return []


def _versions(folder: Path, package: Package) -> Iterator[tuple[str, Path]]:
    """What is installed comes first, since that is what a build takes."""
    for file in (f"node_modules/{package.name}/package.json", *_NPM_LOCKS, *_TEXT_LOCKS):
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            named = _named(file, _text(folder / file), package.name)
            usable = [version for version in named if EXACT.fullmatch(version) and numbers(version) >= package.oldest]
            yield from ((version, folder / file) for version in sorted(usable, key=numbers, reverse=True))


def _named(file: str, text: str, name: str) -> list[str]:
    if file in _TEXT_LOCKS:
        before, after = _TEXT_LOCKS[file]
        pattern = f"{before.format(name=re.escape(name))}(?P<version>{EXACT.pattern}){after}"
        return [match["version"] for match in re.finditer(pattern, text, re.MULTILINE)]
    document = json.loads(text)
    if file not in _NPM_LOCKS:
        return [document["version"]]
    if "packages" not in document:
        return [document["dependencies"][name]["version"]]
    packages, place = document["packages"], f"node_modules/{name}"
    return [packages[key]["version"] for key in ([place] if place in packages else packages) if key.endswith(place)]


def _is_own_dependency(start: Path, root: Path) -> bool:
    for folder in (start, *start.parents)[: len(start.parts) - len(root.parts) + 1]:
        with suppress(OSError, ValueError, TypeError, AttributeError, RecursionError):
            manifest = json.loads(_text(folder / "package.json"))
            if any(RUNTIME.name in manifest.get(key, ()) for key in ("dependencies", "devDependencies")):
                return True
    return False


def _text(path: Path) -> str:
    return path.read_text("utf-8-sig") if path.is_file() else ""
