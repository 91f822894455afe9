"""Which runtime targets can be used on this machine."""

import shutil
from dataclasses import dataclass
from functools import partial

from ortdiff.errors import OrtdiffError
from ortdiff.targets import open_target
from ortdiff.targets.background import in_background
from ortdiff.targets.base import TargetSettings
from ortdiff.targets.isolated import installed_providers
from ortdiff.targets.web.hosts import find_browser, how_to_install, installed
from ortdiff.targets.web.versions import RUNTIME

_RELATIVES = "web-jsep, web-wasm and transformers.js"
_NO_TARGETS = {"ort:azure"}  # part of every build; it calls a service and runs no node of a model


@dataclass(frozen=True)
class Availability:
    name: str
    usable: bool
    detail: str  # what it would run on, or else what is missing


def runtime_availability() -> list[Availability]:
    """The native targets are really started. Nothing is downloaded, so for the web it is only seen what is there."""
    names = ["ort-webgpu", *(name for name in installed_providers() if name not in _NO_TARGETS)]
    trials = [in_background(partial(_try, name)) for name in names]
    return [*(trial.result() for trial in trials), _web()]


def _try(name: str) -> Availability:
    try:
        with open_target(name, TargetSettings()) as target:
            return Availability(name, True, target.description)
    except OrtdiffError as error:
        return Availability(name, False, str(error))


def _web() -> Availability:
    name = "web"
    try:
        browser = find_browser()
    except OrtdiffError as error:
        return Availability(name, False, str(error))
    if (firefox := installed("Firefox")) != browser:
        fallback = firefox or f"Firefox, which is not installed{how_to_install('Firefox')}"
        browser += f", and for float16 where that has no shader-f16, {fallback}"
    cached = RUNTIME.cached()
    if shutil.which("npm"):
        return Availability(name, True, f"{browser}; any release, through npm; so too {_RELATIVES}")
    if cached:
        return Availability(name, True, f"{browser}; without npm only web@FOLDER and {', '.join(cached)}")
    return Availability(name, False, "npm is needed to fetch onnxruntime-web; install Node.js, or use web@FOLDER")
