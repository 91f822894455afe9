"""`ortdiff probe`: a static site that checks a model on a device that we do not own."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ortdiff import files
from ortdiff.devices.build import Probed, write_site
from ortdiff.devices.site import KINDS
from ortdiff.errors import OrtdiffError
from ortdiff.gate.config import ConfigSource
from ortdiff.gate.options import Options
from ortdiff.model import hub
from ortdiff.model.inputs import InputSource
from ortdiff.model.load import load_model
from ortdiff.report.site import SiteReport
from ortdiff.results import Progress
from ortdiff.targets.web.release import Release, find_release
from ortdiff.text import listed
from ortdiff.workflows import api
from ortdiff.workflows.resolve import resolve_models

# What a site keeps. All else is chosen when its results are judged.
OPTIONS = (
    *("inputs", "text", "text_pair", "image", "audio", "dims", "seed"),
    *("target", "provider_options", "session_options", "optimization", "timeout"),
)


def probe(
    model: str | os.PathLike[str],
    output: str | os.PathLike[str],
    inputs: InputSource = None,
    target: str | None = None,
    *,
    config: ConfigSource = None,
    **options: Any,
) -> SiteReport:
    """Write to the folder `output` a static site that runs `model` on whichever device opens it.

    `model` is a file or a recording, and `target` a release of onnxruntime-web, by default the latest. `options` are
    those of `compare` that choose inputs and set up the session. `compare(output, target="device:FILE")` judges the
    file that a device sends back. Raises `OrtdiffError` if nothing was written.
    """
    if foreign := [name for name in options if name not in OPTIONS]:
        raise OrtdiffError(f"{foreign[0]} does not apply to probe, which takes {', '.join(OPTIONS)}")
    if not isinstance(model, str | os.PathLike):
        raise OrtdiffError(f"probe takes the path of a model, not a {type(model).__name__}; save it first")
    return write_and_report(model, Path(output), {**options, "inputs": inputs, "target": target}, config)


def write_and_report(
    source: str | os.PathLike[str],
    output: Path,
    given: Mapping[str, Any],
    config: ConfigSource,
    progress: Progress | None = None,
) -> SiteReport:
    _check_output(output)
    probed, notes, targets = [], list[str](), dict[str, None]()
    for resolved in resolve_models(source, given, config):
        options = _for_a_browser(resolved.runs, is_given=given.get("target") is not None)
        model = load_model(hub.resolve(resolved.model))
        inputs, name = api.read_inputs(model, options), resolved.stored.name if resolved.stored else api.name_of(model)
        probed.append((Probed(name, model, inputs.sets, options.target_settings(), options.seed), inputs))
        notes += filter(None, [inputs.generated])
        targets[options.target or "web"] = None
    if len(targets) > 1:
        raise OrtdiffError(f"a site holds one release, and {source} used {listed([*targets])}; choose with --target")
    (target,) = targets
    release = find_release(target)
    with _new_folder(output) as folder, np.errstate(all="ignore"), api.naming_generated(probed[0][1]):
        models = [each for each, _ in probed]
        written = write_site(folder, models, _pinned(target, release), release, progress or (lambda *_: None))
    return SiteReport(output, [each.name for each in models], _pinned(target, release), **vars(written), notes=notes)


def _for_a_browser(runs: list[Options], *, is_given: bool) -> Options:
    """A configuration or a recording may name targets that no page can run, and those are passed over."""
    fitting = [run for run in runs if (run.target or "").partition("@")[0] in KINDS]
    if is_given and len(fitting) < len(runs):
        raise OrtdiffError(f"a page runs onnxruntime-web on WebGPU, so --target is {', '.join(KINDS)}, with @VERSION")
    if len({run.target for run in fitting}) > 1:
        raise OrtdiffError("a site holds one release; give the one that you mean with --target")
    return fitting[0] if fitting else replace(runs[0], target=None, provider_options={})


def _pinned(target: str, release: Release) -> str:
    kind = target.partition("@")[0]
    return f"{kind}@{release.library.split()[-1] if release.library else release.version or 'local'}"


def _check_output(output: Path) -> None:
    """Not even an earlier site is replaced: the results that are on their way need it."""
    files.check_folder_writable(output)
    if output == files.STANDARD_OUTPUT or (output.is_dir() and any(output.iterdir())):
        raise OrtdiffError(f"cannot write the site into {output}: it is in use; name a new or an empty folder")


@contextmanager
def _new_folder(output: Path) -> Iterator[Path]:
    """A site is one only with its manifest, which takes its place last."""
    was_there = output.is_dir()
    try:
        output.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".ortdiff-", dir=output) as draft:
            yield Path(draft)
            for path in sorted(Path(draft).iterdir(), key=lambda path: path.suffix == ".json"):
                path.rename(output / path.name)
    except OSError as error:
        raise OrtdiffError(f"cannot write the site into {output}: {error.strerror or error}") from error
    finally:
        if not was_there and output.is_dir() and not any(output.iterdir()):
            output.rmdir()
