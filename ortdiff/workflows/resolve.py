"""What MODEL stands for, in every command: a model, or a folder that keeps models with their inputs and runtime.

What the caller gives wins over what the folder keeps, and that over the configuration.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from ortdiff.devices.site import read_site
from ortdiff.errors import OrtdiffError
from ortdiff.gate.config import ConfigSource, resolve_options, resolve_runs
from ortdiff.gate.options import Options
from ortdiff.model.load import ModelSource
from ortdiff.model.stored import Stored
from ortdiff.recorder.folder import read_recording
from ortdiff.targets.session_options import CAPTURE
from ortdiff.text import listed

Source = TypeVar("Source", bound=ModelSource)

# Each gives the models that a path stands for, and none if it is not its kind of path.
READERS: tuple[Callable[[Path], list[Stored]], ...] = (read_site, read_recording)

INPUT_OPTIONS = ("inputs", "text", "text_pair", "image", "audio")


@dataclass(frozen=True)
class Resolved:
    model: ModelSource
    runs: list[Options]  # one for each model of `against` on each target
    stored: Stored | None = None
    has_own_inputs: bool = False  # the caller gave some beside the folder


def stored_in(source: ModelSource) -> list[Stored]:
    if not isinstance(source, str | os.PathLike):
        return []
    return next(filter(None, (read(Path(source)) for read in READERS)), [])


def resolve_models(source: ModelSource, given: Mapping[str, Any], config: ConfigSource) -> list[Resolved]:
    """Every model that `source` stands for."""
    has_inputs = any(given.get(key) is not None for key in INPUT_OPTIONS)

    def resolved(stored: Stored) -> Resolved:
        runs = [_under(run, stored, given) for run in resolve_runs(_filled(given, stored), config)]
        return Resolved(stored.model, runs, stored, has_inputs)

    return list(map(resolved, stored_in(source))) or [Resolved(source, resolve_runs(given, config))]


def resolve_model(source: Source, given: Mapping[str, Any], config: ConfigSource) -> tuple[Source | Path, Options]:
    """For a command that makes one run of one model."""
    if not (stored := stored_in(source)):
        return source, resolve_options(given, config)
    if len(stored) > 1:
        raise too_many(source, stored, "this command")
    return stored[0].model, _under(resolve_options(_filled(given, stored[0]), config), stored[0], given)


def too_many(source: ModelSource, stored: Sequence[Stored], taker: str) -> OrtdiffError:
    folders = [os.path.join(str(source), each.name) for each in stored]
    return OrtdiffError(f"{source!s} holds {len(stored)} models, and {taker} takes one: {listed(folders, 8)}")


def _filled(given: Mapping[str, Any], stored: Stored) -> dict[str, Any]:
    filled = dict(given)
    inputs = {key: given[key] for key in INPUT_OPTIONS if given.get(key) is not None} or {"inputs": stored.inputs}
    if all(given.get(key) is None for key in ("target", "kernels", "arithmetic")):  # the last two mean our kernels
        filled["target"] = stored.target
    return filled | dict.fromkeys(INPUT_OPTIONS, ()) | inputs


def _under(options: Options, stored: Stored, given: Mapping[str, Any]) -> Options:
    """With those of the folder's settings that the target takes."""
    if given.get("against") is None:  # the configuration's is a variant of some other model
        options = replace(options, against=None)
    if options.target == "wgpu" or options.kernels or options.arithmetic:
        return options
    is_same_provider = _provider(options.target) == _provider(stored.target)
    session_options = {key: text for key, text in stored.session_options.items() if is_same_provider or key != CAPTURE}
    return replace(
        options,
        optimization=options.optimization if given.get("optimization") else stored.optimization,
        provider_options={**(stored.provider_options if is_same_provider else {}), **options.provider_options},
        session_options=session_options | options.session_options,
    )


def _provider(target: str | None) -> str:
    """The web targets with WebGPU spell their options alike."""
    kind = (target or "ort-webgpu").partition("@")[0]
    return "web" if kind in ("web-jsep", "transformers.js") else kind
