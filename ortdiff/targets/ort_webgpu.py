"""`ort-webgpu`: ONNX Runtime's native WebGPU provider, on the best adapter that it accepts."""

import importlib.metadata
import re
import sys
from collections.abc import Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any

import onnxruntime as ort

from ortdiff.errors import OrtdiffError
from ortdiff.targets.base import TargetSettings
from ortdiff.targets.child import ChildLost
from ortdiff.targets.dawn import Adapter, AdapterSurvey, WebGpuProvider
from ortdiff.targets.isolated import IsolatedTarget
from ortdiff.targets.runtime import NO_F16
from ortdiff.targets.web.browser import swiftshader_manifest
from ortdiff.text import closest

_PACKAGE = "onnxruntime-ep-webgpu"
_ADAPTER_OPTIONS = {"adapterIndex", "powerPreference", "dawnBackendType"}
_LINUX_ADVICE = (
    "install your GPU's Vulkan driver and the Vulkan loader (libvulkan1); without a GPU, install Chromium, "
    "whose SwiftShader is then used, or a newer lavapipe than Debian 12's (conda-forge's mesa-lavapipe)"
)


class OrtWebGpuTarget(IsolatedTarget):
    def __init__(self, settings: TargetSettings) -> None:
        try:
            self._plugin_version = importlib.metadata.version(_PACKAGE)
        except importlib.metadata.PackageNotFoundError:
            raise OrtdiffError(
                f"target 'ort-webgpu' needs `pip install {_PACKAGE}`; where that has no build, use --target web"
            ) from None
        if settings.provider_options:
            _check_options(settings.provider_options)
        super().__init__("ort-webgpu", settings)

    def has_option(self, name: str) -> bool:
        return name in _known_options()

    def recipe(self) -> dict[str, Any]:
        self._ready.result()
        options = self._provider_options() | self._adapter.provider_options
        return {"provider_options": options, "vulkan_driver": self._adapter.environment.get("VK_ICD_FILENAMES")}

    def _connect(self) -> str:
        refusals = []
        for adapter in self._candidates():
            try:
                self._start(partial(WebGpuProvider, adapter), adapter.environment)
            except OrtdiffError as error:
                if not re.search("adapter|device|process", str(error), re.IGNORECASE):  # such as a bad option
                    raise OrtdiffError(f"target 'ort-webgpu' cannot start: {error}") from None
                refusals.append(f"it rejects {adapter.name} ({str(error).rpartition('was false. ')[2]})")
                if not adapter.is_software:
                    self._notes[f"The provider ran on another adapter, since {refusals[-1]}."] = None
                continue
            self._adapter: Adapter = adapter
            versions = f"onnxruntime {ort.__version__}, WebGPU plugin {self._plugin_version}"
            return f"{versions}, {adapter.name}" + ("" if adapter.has_f16 else f", {NO_F16}")
        advice = _LINUX_ADVICE if sys.platform == "linux" else "update the GPU's driver"
        reason = "; ".join(refusals) or "there is none"
        raise OrtdiffError(f"ONNX Runtime's WebGPU provider has no adapter to run on: {reason}; {advice}")

    def _candidates(self) -> list[Adapter]:
        survey = self._spawn()
        try:
            survey.create(AdapterSurvey)
            adapters: list[Adapter] = survey.call("candidates", self.settings.adapter, swiftshader_manifest())
        except ChildLost as error:
            raise OrtdiffError(f"the GPU drivers failed while their adapters were listed: {error}") from None
        return adapters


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
            raise OrtdiffError(f"the WebGPU provider has no option {name!r}{closest(name, known)}")
