"""Ways to run an inference session of this process."""

from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np
import onnxruntime as ort

from ortdiff.targets.jobs import Job

if TYPE_CHECKING:
    from ortdiff.model.graph import Array, Value

_GPU = "webgpu"


class Runner:
    """Feeds and outputs are on the host."""

    def __init__(self, session: ort.InferenceSession) -> None:
        self.session = session
        self._held: dict[str, Value] = {}

    def run(self, job: Job) -> "dict[str, Value]":
        names = list(dict.fromkeys([*job.wanted, *job.carry]))
        outputs = dict(zip(names, self.session.run(names, {**self._held, **job.feeds}), strict=True))
        self._held |= {input: outputs[output] for output, input in job.carry.items()}
        return {name: outputs[name] for name in job.wanted}


class BoundRunner(Runner):
    """Carried outputs stay on the device, through IO binding. Those for a `shared` input are written over it."""

    def __init__(self, session: ort.InferenceSession, shared: Collection[str], device: str = _GPU) -> None:
        super().__init__(session)
        self._shared, self._device = shared, device
        self._bound: dict[str, ort.OrtValue] = {}

    def run(self, job: Job) -> "dict[str, Value]":
        binding = self.session.io_binding()
        self._bound |= {name: self._uploaded(np.asarray(job.feeds[name])) for name in self._shared if name in job.feeds}
        for name, value in job.feeds.items():
            if name not in self._shared:
                binding.bind_cpu_input(name, value)
        for name, buffer in self._bound.items():
            if name in self._shared or name not in job.feeds:
                binding.bind_ortvalue_input(name, buffer)
        names = list(dict.fromkeys([*job.wanted, *job.carry]))
        for name in names:
            if job.carry.get(name) in self._shared:
                binding.bind_ortvalue_output(name, self._bound[job.carry[name]])
            else:
                binding.bind_output(name, self._device if name in job.carry else "cpu")
        self.session.run_with_iobinding(binding)
        outputs = dict(zip(names, binding.get_outputs(), strict=True))
        self._bound |= {input: outputs[output] for output, input in job.carry.items() if input not in self._shared}
        on_gpu = job.carry if self._device == _GPU else ()
        return {name: _download(outputs[name]) if name in on_gpu else outputs[name].numpy() for name in job.wanted}

    def _uploaded(self, array: "Array") -> ort.OrtValue:
        if self._device != _GPU:
            return ort.OrtValue.ortvalue_from_numpy(array.copy())
        buffer = self.session.create_ortvalue_from_shape_and_type(array.shape, array.dtype, _GPU)
        _copy(ort.OrtValue.ortvalue_from_numpy(array), buffer)
        return buffer


class CapturedRunner(Runner):
    """Each feed and output has one buffer on the GPU for good, as a replay needs."""

    def __init__(self, session: ort.InferenceSession) -> None:
        super().__init__(session)
        self._binding = session.io_binding()
        self._inputs: dict[str, ort.OrtValue] = {}
        self._outputs: dict[str, ort.OrtValue] = {}

    def run(self, job: Job) -> "dict[str, Value]":
        if not self._outputs:
            self._bind(job)
        for name, buffer in self._inputs.items():
            _copy(ort.OrtValue.ortvalue_from_numpy(job.feeds[name]), buffer)
        self.session.run_with_iobinding(self._binding)
        return {name: _download(self._outputs[name]) for name in job.wanted}

    def _bind(self, job: Job) -> None:
        uncaptured = ort.RunOptions()
        uncaptured.add_run_config_entry("gpu_graph_id", "-1")
        samples = self.session.run(list(job.wanted), job.feeds, uncaptured)  # only a run tells the outputs' shapes
        self._inputs = {name: self._buffer_like(np.asarray(value)) for name, value in job.feeds.items()}
        self._outputs = {name: self._buffer_like(value) for name, value in zip(job.wanted, samples, strict=True)}
        for name, buffer in self._inputs.items():
            self._binding.bind_ortvalue_input(name, buffer)
        for name, buffer in self._outputs.items():
            self._binding.bind_ortvalue_output(name, buffer)

    def _buffer_like(self, array: "Array") -> ort.OrtValue:
        return self.session.create_ortvalue_from_shape_and_type(array.shape, array.dtype, _GPU)


def _download(value: ort.OrtValue) -> "Array":
    host = ort.OrtValue.ortvalue_from_shape_and_type(value.shape(), value.element_type())
    _copy(value, host)
    array: Array = host.numpy()
    return array


def _copy(source: ort.OrtValue, destination: ort.OrtValue) -> None:
    if source.tensor_size_in_bytes():
        ort.copy_tensors([source], [destination])
