"""A site as `ortdiff probe` writes it, read back. The page reads the same files.

index.html, page/, runtime/     the page and onnxruntime-web
site.json                       `Site`
NAME/MODEL.onnx, weightsN.bin   an ordinary model with external data, which the page's graphs share
NAME/test_data_set_N/           its inputs
NAME/plan.json, graphs.bin      what the page runs; see plan.py
"""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ortdiff.errors import OrtdiffError
from ortdiff.files import same_file
from ortdiff.model.stored import Stored
from ortdiff.targets.web.versions import EXACT

FORMAT = 1
MANIFEST = "site.json"
KINDS = ("web", "web-jsep", "transformers.js")  # the targets that a page can be
RESULT_BYTES = 9_900_000  # what a mail can carry


@dataclass(frozen=True)
class SiteModel:
    stored: Stored
    number: int  # among the site's models
    seed: int
    was_one_file: bool  # before its weights were moved beside it
    plan: str


@dataclass(frozen=True)
class Site:
    folder: Path
    id: str  # of its models, inputs, plans and runtime
    target: str
    runtime: dict[str, Any]
    models: list[SiteModel]
    digests: dict[str, str]

    def plan_of(self, model: SiteModel) -> dict[str, Any]:
        """A device's result means nothing beside another model, other inputs or another plan."""
        own = model.stored.model.parent.name + "/"
        for path, digest in self.digests.items():
            if path.startswith(own) and not ((file := self.folder / path).is_file() and digest_of(file) == digest):
                raise OrtdiffError(f"{file} is missing, or has changed since `ortdiff probe` wrote it")
        plan: dict[str, Any] = json.loads((self.folder / model.plan).read_bytes())
        return plan


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_site(path: Path) -> list[Stored]:
    """The models that a site, or the folder of one of its models, stands for."""
    if site := site_at(path):
        return [model.stored for model in site.models]
    site = site_at(path.resolve().parent) if path.is_dir() else None
    return [model.stored for model in (site.models if site else ()) if model.stored.model.parent == path.resolve()]


def site_of(path: Path) -> tuple[Site, SiteModel] | None:
    """For the file of one of a site's models."""
    site = site_at(Path(os.path.normpath(path / os.pardir / os.pardir))) if path.is_file() else None
    return next(((site, own) for own in site.models if same_file(own.stored.model, path)), None) if site else None


def site_at(folder: Path) -> Site | None:
    """None if there is no manifest of ours."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes()) if (folder / MANIFEST).is_file() else None
        if not isinstance(manifest, dict) or manifest.get("ortdiff") != "site":
            return None
        if manifest["format"] > FORMAT:
            raise OrtdiffError(f"{folder} was written by a newer ortdiff; upgrade this one")
        models = [_model(folder, manifest, number) for number in range(len(manifest["models"]))]
        return Site(folder, manifest["id"], manifest["target"], manifest["runtime"], models, manifest["digests"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise OrtdiffError(f"{folder / MANIFEST} is damaged ({error}); write the site again") from error


def _model(folder: Path, manifest: dict[str, Any], number: int) -> SiteModel:
    entry = manifest["models"][number]
    path = folder / entry["path"]
    if not all((folder / name).resolve().is_relative_to(folder.resolve()) for name in manifest["digests"]):
        raise ValueError("it names a file outside its folder")
    if not {entry["path"], entry["plan"]} <= manifest["digests"].keys():
        raise ValueError("it names a file that it does not list")
    # A local build of the runtime is code, which a folder may not ask us to run.
    target = manifest["target"] if manifest["runtime"]["version"] else None
    if target and not (target.partition("@")[0] in KINDS and EXACT.fullmatch(target.partition("@")[2])):
        raise ValueError(f"{target!r} is no release of onnxruntime-web")
    stored = Stored(
        entry["name"], path, path.parent, target, entry["optimization"], entry["provider_options"],
        entry["session_options"], files=[folder / name for name in (MANIFEST, "index.html", *manifest["digests"])],
    )  # fmt: skip
    return SiteModel(stored, number, entry["seed"], entry["was_one_file"], entry["plan"])
