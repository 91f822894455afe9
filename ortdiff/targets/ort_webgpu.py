"""`ort-webgpu`: ONNX Runtime's native WebGPU provider, on the best adapter that it accepts."""

import importlib.metadata
import os
import re
import sys
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import onnxruntime as ort

from ortdiff.errors import OrtdiffError
from ortdiff.targets.base import Adapter, NoAdapter, TargetSettings
from ortdiff.targets.child import Child, ChildLost
from ortdiff.targets.dawn import WebGpuProvider
from ortdiff.targets.isolated import IsolatedTarget, Rejected
from ortdiff.targets.jobs import Job
from ortdiff.targets.messages import tells_of_exhaustion
from ortdiff.targets.retry import twice
from ortdiff.targets.runtime import NO_F16
from ortdiff.targets.sessions import Package
from ortdiff.targets.survey import BACKEND, Survey
from ortdiff.targets.survey import Adapter as Candidate
from ortdiff.targets.trials import idle_model
from ortdiff.targets.web.browser import swiftshader_manifest
from ortdiff.text import closest

_PACKAGE = "onnxruntime-ep-webgpu"
_LIBRARIES = (
    "libonnxruntime_providers_webgpu.so",
    "libonnxruntime_providers_webgpu.dylib",
    "onnxruntime_providers_webgpu.dll",
)
_ADAPTER_OPTIONS = {"adapterIndex", "powerPreference", "dawnBackendType"}
_LINUX_ADVICE = (
    "install your GPU's Vulkan driver and the Vulkan loader (libvulkan1); without a GPU, install Chromium, "
    "whose SwiftShader is then used, or a newer lavapipe than Debian 12's (conda-forge's mesa-lavapipe)"
)
_CHANGING = ("PYTEST_CURRENT_TEST", "WAYLAND_DISPLAY")  # while a program runs, and to no effect on drivers


@dataclass
class _Known:
    """What earlier targets of this process have found out."""

    candidates: dict[tuple[str | None, Path | None], list[Candidate]] = field(default_factory=dict)
    rejections: dict[str, str] = field(default_factory=dict)  # by the adapter and the provider's options
    has_f16: dict[str, bool] = field(default_factory=dict)


@cache
def _known(library: Path, environment: frozenset[tuple[str, str]]) -> _Known:
    return _Known()


class OrtWebGpuTarget(IsolatedTarget):
    can_share_buffers = True

    def __init__(self, settings: TargetSettings, name: str = "ort-webgpu", *, beside: Self | None = None) -> None:
        """`ort-webgpu@PATH` is a local build of the plugin. With `beside`, it runs on that target's adapter."""
        _, self._is_local, path = name.partition("@")
        self._library, self._plugin = (_local_build(path), "(local build)") if self._is_local else _installed_plugin()
        for option in settings.provider_options:
            _check_option(option, _known_options(self._library))
        environment = frozenset(item for item in os.environ.copy().items() if item[0] not in _CHANGING)
        self._known = _known(self._library, environment)
        self._beside = beside
        super().__init__(name, settings)

    @property
    def adapter(self) -> Adapter:
        self._ready.result()
        return self._identity()

    def twin(self) -> "OrtWebGpuTarget":
        return OrtWebGpuTarget(self.settings, self.name, beside=self)

    def has_option(self, name: str) -> bool:
        return name in _known_options(self._library)

    def recipe(self) -> dict[str, Any]:
        self._ready.result()
        return super().recipe() | {
            "provider_options": self._provider_options() | self._candidate.provider_options,
            "vulkan_driver": self._candidate.environment.get("VK_ICD_FILENAMES"),
            "library": str(self._library) if self._is_local else None,
        }

    def _identity(self) -> Adapter:
        chosen = self._candidate
        return Adapter(chosen.name.removesuffix(f", {BACKEND}"), self._known.has_f16[repr(chosen)], chosen.is_software)

    def _connect(self) -> str:
        is_first = not (self._known.rejections or self._known.has_f16)
        blank = self._spawn(WebGpuProvider.__module__) if is_first else None  # it loads while adapters are listed
        rejected = []
        for candidate in self._candidates():
            rejection, blank = self._try(candidate, blank), None
            if not rejection:
                versions = f"onnxruntime {ort.__version__}, WebGPU plugin {self._plugin}"
                return f"{versions}, {candidate.name}" + ("" if self._identity().has_f16 else f", {NO_F16}")
            rejected.append(f"it rejects {candidate.name}: {rejection}")
            if not candidate.is_software:
                self._notes[f"The provider ran on another adapter, since {rejected[-1]}."] = None
        cure = _LINUX_ADVICE if sys.platform == "linux" else "update the GPU's driver"
        if self.settings.adapter is not None:
            cure = f"leave out --adapter, or {cure}"
        raise NoAdapter("the WebGPU provider has no adapter to run on", cure, "; ".join(rejected))

    def _try(self, candidate: Candidate, blank: Child | None) -> str | None:
        """Why the provider rejects the adapter, if it does."""
        self._candidate: Candidate = candidate
        if (key := repr((candidate, self._provider_options()))) not in self._known.rejections:
            try:
                self._start(partial(WebGpuProvider, self._library, candidate), blank)
            except Rejected as error:
                self._known.rejections[key] = re.split(r"was false\. |Warning: ", str(error))[-1].rstrip(".")
        return self._known.rejections.get(key)

    def _examine(self, child: Child) -> None:
        """wgpu's no is not Dawn's: on Windows it compiles with FXC, which has no float16, and Dawn with DXC."""
        if (key := repr(self._candidate)) not in self._known.has_f16:
            self._known.has_f16[key] = self._candidate.has_f16 or self._computes_float16(child)

    def _computes_float16(self, child: Child) -> bool:
        job = Job(None, feeds={"x": np.ones(1, np.float16)}, wanted=["y"], provider_options=self._provider_options())
        reply = child.call("execute", job, Package(idle_model(dtype=np.float16).SerializeToString(), {}))
        if reply.error and tells_of_exhaustion(reply.error):
            raise OrtdiffError(reply.error)
        if not reply.error:
            child.call("forget")
        return not reply.error and not any(node.op == "Neg" and not node.on_target for node in reply.assignments)

    def _candidates(self) -> list[Candidate]:
        if self._beside:
            self._beside._ready.result()
            return [self._beside._candidate]
        key = self.settings.adapter, swiftshader_manifest()
        if key not in self._known.candidates:
            try:
                self._known.candidates[key] = twice(partial(self._survey, *key), ChildLost)
            except ChildLost as error:
                raise OrtdiffError(f"the GPU drivers failed while their adapters were listed: {error}") from None
        return self._known.candidates[key]

    def _survey(self, wanted: str | None, swiftshader: Path | None) -> list[Candidate]:
        survey = self._spawn(Survey.__module__)
        survey.create(Survey)
        candidates: list[Candidate] = survey.call("candidates", wanted, swiftshader)
        survey.process.kill()
        return candidates


def _installed_plugin() -> tuple[Path, str]:
    """Its library and its version."""
    try:
        import onnxruntime_ep_webgpu as plugin
    except ModuleNotFoundError:
        cure = f"run `pip install {_PACKAGE}`; where that has no build, use --target web"
        raise NoAdapter("the WebGPU provider is not installed", cure) from None
    return Path(plugin.get_library_path()), importlib.metadata.version(_PACKAGE)


def _local_build(stated: str) -> Path:
    path = Path(stated).expanduser().resolve()
    for library in (path, *(path / name for name in _LIBRARIES)):
        if library.is_file():
            return library
    raise OrtdiffError(
        f"ort-webgpu@{stated} names neither a build of the plugin nor a folder that holds {' or '.join(_LIBRARIES)}; "
        f"for another release, run `pip install {_PACKAGE}==VERSION`"
    )


@cache
def _known_options(library: Path) -> list[str]:
    """The plugin ignores an option that it does not know, and lists those that it does only in its binary."""
    found = re.findall(rb"ep\.webgpuexecutionprovider\.(\w+)", library.read_bytes())
    return sorted({name.decode() for name in found})


def _check_option(name: str, known: list[str]) -> None:
    if name in _ADAPTER_OPTIONS:
        raise OrtdiffError(f"provider option {name!r} would change the adapter unseen; choose it with --adapter")
    if known and name not in known:
        hint = closest(name, known) or f"; it has {', '.join(sorted(set(known) - _ADAPTER_OPTIONS))}"
        raise OrtdiffError(f"the WebGPU provider has no option {name!r}{hint}")
