"""`ort-webgpu`: ONNX Runtime's native WebGPU provider, on the best adapter that it accepts."""

import importlib.metadata
import re
import sys
from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import onnxruntime as ort

from ortdiff.errors import OrtdiffError
from ortdiff.targets.base import TargetSettings
from ortdiff.targets.child import Child, ChildLost
from ortdiff.targets.dawn import WebGpuProvider
from ortdiff.targets.isolated import IsolatedTarget, Unfit
from ortdiff.targets.jobs import Job
from ortdiff.targets.runtime import NO_F16
from ortdiff.targets.sessions import Package
from ortdiff.targets.spare import surroundings
from ortdiff.targets.survey import BACKEND, Adapter, Survey, in_dawn
from ortdiff.targets.trials import idle_model
from ortdiff.targets.web.browser import swiftshader_manifest
from ortdiff.text import closest

_PACKAGE = "onnxruntime-ep-webgpu"
_ADAPTER_OPTIONS = {"adapterIndex", "powerPreference", "dawnBackendType"}
_LINUX_ADVICE = (
    "install your GPU's Vulkan driver and the Vulkan loader (libvulkan1); without a GPU, install Chromium, "
    "whose SwiftShader is then used, or a newer lavapipe than Debian 12's (conda-forge's mesa-lavapipe)"
)
_OTHER_ADAPTER = "run --target ort-webgpu, which takes another adapter"
_WITHOUT_A_GPU = (
    "install a recent lavapipe (conda-forge's mesa-lavapipe), or install Chromium and run --target ort-webgpu, "
    "which then uses its SwiftShader"
)


@dataclass
class _Known:
    """What earlier targets of this process have found out under one environment."""

    candidates: dict[tuple[str | None, Path | None], list[Adapter]] = field(default_factory=dict)
    rejections: dict[str, str] = field(default_factory=dict)  # by the adapter and the provider's options
    has_f16: dict[str, bool] = field(default_factory=dict)


@cache
def _known(environment: frozenset[tuple[str, str]]) -> _Known:
    return _Known()


class OrtWebGpuTarget(IsolatedTarget):
    def __init__(self, settings: TargetSettings, *, same_adapter: bool = False, beside: Self | None = None) -> None:
        """With `same_adapter` it runs on the one that target `wgpu` takes with these settings, or not at all.

        With `beside`, it runs on that target's.
        """
        try:
            self._plugin_version = importlib.metadata.version(_PACKAGE)
        except importlib.metadata.PackageNotFoundError:
            raise OrtdiffError(
                f"target 'ort-webgpu' needs `pip install {_PACKAGE}`; where that has no build, use --target web"
            ) from None
        if settings.provider_options:
            _check_options(settings.provider_options)
        self._known = _known(surroundings())
        self._only: Future[Adapter] | None = Future() if same_adapter else None
        self._beside = beside
        super().__init__("ort-webgpu", settings)
        if self._only:
            _choose(settings.adapter, self._only)

    def twin(self) -> "OrtWebGpuTarget":
        return OrtWebGpuTarget(self.settings, beside=self)

    def has_option(self, name: str) -> bool:
        return name in _known_options()

    def recipe(self) -> dict[str, Any]:
        self._ready.result()
        options = self._provider_options() | self._adapter.provider_options
        driver = self._adapter.environment.get("VK_ICD_FILENAMES")
        return {**super().recipe(), "provider_options": options, "vulkan_driver": driver}

    def _connect(self) -> str:
        is_first = not (self._known.rejections or self._known.has_f16)
        blank = self._spawn(WebGpuProvider.__module__) if is_first else None  # it loads while adapters are listed
        reasons = []
        for adapter in self._candidates():
            rejection, blank = self._try(adapter, blank), None
            if not rejection:
                self._adapter: Adapter = adapter
                versions = f"onnxruntime {ort.__version__}, WebGPU plugin {self._plugin_version}"
                return f"{versions}, {adapter.name}" + ("" if self._has_f16(adapter) else f", {NO_F16}")
            reasons.append(f"rejects {adapter.name} ({rejection})")
            if self._only:
                is_lavapipe = adapter.is_software and sys.platform == "linux"
                advice = _WITHOUT_A_GPU if is_lavapipe else f"update the GPU's driver, or {_OTHER_ADAPTER}"
                raise OrtdiffError(f"ONNX Runtime's WebGPU provider {reasons[0]}; to check its kernels, {advice}")
            if not adapter.is_software:
                self._notes[f"The provider ran on another adapter, since it {reasons[-1]}."] = None
        advice = _LINUX_ADVICE if sys.platform == "linux" else "update the GPU's driver"
        reason = "; ".join(f"it {reason}" for reason in reasons) or "there is none"
        raise OrtdiffError(f"ONNX Runtime's WebGPU provider has no adapter to run on: {reason}; {advice}")

    def _try(self, adapter: Adapter, blank: Child | None) -> str | None:
        """Why the provider rejects the adapter, if it does."""
        key = repr((adapter, self._provider_options()))
        if key in self._known.rejections:
            return self._known.rejections[key]
        try:
            self._start(partial(WebGpuProvider, adapter), blank)
        except OrtdiffError as error:
            if not re.search("adapter|device|process", str(error), re.IGNORECASE):  # such as a bad option
                raise OrtdiffError(f"target 'ort-webgpu' cannot start: {error}") from None
            rejection = str(error).rpartition("was false. ")[2].rpartition("Warning: ")[2].rstrip(".")
            if isinstance(error, Unfit):
                self._known.rejections[key] = rejection
            return rejection
        return None

    def _has_f16(self, adapter: Adapter) -> bool:
        """wgpu's no is not Dawn's: on Windows it compiles with FXC, which has no float16, and Dawn with DXC."""
        key = repr(adapter)
        if key not in self._known.has_f16:
            self._known.has_f16[key] = adapter.has_f16 or self._computes_float16()
        return self._known.has_f16[key]

    def _computes_float16(self) -> bool:
        assert self._child
        job = Job(None, feeds={"x": np.ones(1, np.float16)}, wanted=["y"], provider_options=self._provider_options())
        try:
            reply = self._child.call("execute", job, Package(idle_model(dtype=np.float16).SerializeToString(), {}))
            if not reply.error:
                self._child.call("forget")
        except ChildLost:
            self._discard()
            return False
        self._child.take_log()
        return not reply.error and not any(node.op == "Neg" and not node.on_target for node in reply.assignments)

    def _candidates(self) -> list[Adapter]:
        if self._beside:
            self._beside._ready.result()
            return [self._beside._adapter]
        if self._only:
            return [self._only.result()]
        key = self.settings.adapter, swiftshader_manifest()
        if key not in self._known.candidates:
            survey = self._spawn(Survey.__module__)
            try:
                survey.create(Survey)
                self._known.candidates[key] = survey.call("candidates", *key)
            except ChildLost as error:
                raise OrtdiffError(f"the GPU drivers failed while their adapters were listed: {error}") from None
            survey.process.kill()
        return self._known.candidates[key]


def _choose(wanted: str | None, choice: Future[Adapter]) -> None:
    """In the caller's thread, since target `wgpu` shares the list of adapters and would wait for it anyway."""
    try:
        from ortdiff.webgpu.adapters import choose_adapter

        chosen = choose_adapter(wanted)
        try:
            choice.set_result(in_dawn(chosen))
        except OrtdiffError as error:
            advice = f"install the GPU's {BACKEND} driver, or {_OTHER_ADAPTER}"
            advice = _WITHOUT_A_GPU if chosen.is_software and sys.platform == "linux" else advice
            raise OrtdiffError(f"{error}; to check its kernels, {advice}") from None
    except OrtdiffError as error:
        choice.set_exception(error)
    finally:
        choice.cancel()  # after an interruption, so that nothing waits for it


@cache
def _known_options() -> list[str]:
    """The plugin ignores an option that it does not know, and lists those that it does only in its binary."""
    import onnxruntime_ep_webgpu as plugin

    found = re.findall(rb"ep\.webgpuexecutionprovider\.(\w+)", Path(plugin.get_library_path()).read_bytes())
    return sorted({name.decode() for name in found})


def _check_options(names: Iterable[str]) -> None:
    known = _known_options()
    for name in names:
        if name in _ADAPTER_OPTIONS:
            raise OrtdiffError(f"provider option {name!r} would change the adapter unseen; choose it with --adapter")
        if known and name not in known:
            hint = closest(name, known) or f"; it has {', '.join(sorted(set(known) - _ADAPTER_OPTIONS))}"
            raise OrtdiffError(f"the WebGPU provider has no option {name!r}{hint}")
