"""The WebGPU plugin of ONNX Runtime. This runs in a child process."""

import os
from collections.abc import Mapping
from pathlib import Path

import onnxruntime as ort

from ortdiff.errors import OrtdiffError
from ortdiff.targets.jobs import Job
from ortdiff.targets.provider import Provider
from ortdiff.targets.runners import BoundRunner, CapturedRunner, Runner
from ortdiff.targets.survey import Adapter


class WebGpuProvider(Provider):
    def __init__(self, library: Path, adapter: Adapter) -> None:
        super().__init__("WebGpuExecutionProvider")
        self._adapter_options = adapter.provider_options
        os.environ.update(adapter.environment, ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER="1")
        try:
            ort.register_execution_provider_library("webgpu", str(library))
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise OrtdiffError(str(error)) from None
        self._devices = [device for device in ort.get_ep_devices() if device.ep_name == self._name][:1]
        if not self._devices:
            raise OrtdiffError("the plugin offers no device")

    def _select(self, options: ort.SessionOptions, provider_options: Mapping[str, str]) -> None:
        options.add_provider_for_devices(self._devices, {**provider_options, **self._adapter_options})

    def _runner(self, session: ort.InferenceSession, job: Job) -> Runner:
        if job.options.capture:
            return CapturedRunner(session)
        types = [value.type for value in (*session.get_inputs(), *session.get_outputs())]
        can_bind = all(kind.startswith("tensor(") and kind != "tensor(string)" for kind in types)
        return BoundRunner(session, job.shared) if job.on_device and can_bind else Runner(session)
