"""`ortdiff doctor`: what this machine can run, and how its adapter computes."""

import importlib
import platform

import numpy as np

from ortdiff import __version__
from ortdiff.devices.arithmetic import LARGEST_FACTOR, SAMPLES, Arithmetic
from ortdiff.errors import OrtdiffError
from ortdiff.model.graph import Array
from ortdiff.report.arithmetic import checks_of
from ortdiff.report.checkup import Check, Checkup
from ortdiff.targets.availability import runtime_availability
from ortdiff.webgpu import Tensor, elementwise
from ortdiff.webgpu.adapters import Adapter, choose_adapter, list_adapters
from ortdiff.webgpu.context import Context
from ortdiff.webgpu.device import open_device


def examine(adapter: str | None = None) -> Checkup:
    packages = [f"ortdiff {__version__}"]
    # By module, since onnxruntime also comes from packages of other names, such as onnxruntime-gpu.
    packages += [f"{name} {importlib.import_module(name).__version__}" for name in ("onnxruntime", "onnx", "wgpu")]
    adapters = list_adapters()
    checkup = Checkup(", ".join((*packages, f"Python {platform.python_version()}")), [*map(_described, adapters)])
    try:
        chosen = choose_adapter(adapter)
    except OrtdiffError as error:
        if adapters:
            raise
        checkup.targets.append(Check("wgpu", f"unusable: {error}", False))
    else:
        checkup.measured, checkup.arithmetic = str(chosen), measure_arithmetic(chosen)
        checkup.targets.append(Check("wgpu", f"ortdiff's kernels, {chosen}"))
    for runtime in runtime_availability():
        text = runtime.detail if runtime.usable else f"unusable: {runtime.detail}"
        checkup.targets.append(Check(runtime.name, text, runtime.usable))
    return checkup


def _described(adapter: Adapter) -> Check:
    kind = "software" if adapter.is_software else "hardware"
    traits = str(adapter), adapter.driver, kind, "shader-f16" if adapter.has_f16 else "no shader-f16"
    return Check(f"{adapter.index}{'' if adapter.index else ' (default)'}", ", ".join(filter(None, traits)))


def measure_arithmetic(adapter: Adapter) -> list[Check]:
    with Context(open_device(adapter), None).active():
        figures = [*_division(), *_sine(), *_power(), *_tanh()]
    return checks_of(Arithmetic(*figures))


def _sine() -> list[float]:
    angles = (np.linspace(-limit, limit, SAMPLES, dtype=np.float32) for limit in (np.pi, 1e5))
    return [np.abs(_evaluate("sin(x)", x=x) - np.sin(x, dtype=np.float64)).max() for x in angles]


def _power() -> tuple[float, float]:
    x, y = np.random.default_rng(0).uniform((0.01, -4), (100, 4), (SAMPLES, 2)).astype(np.float32).T.copy()
    error = np.abs(_evaluate("pow(x, y)", x=x, y=y) / np.power(x, y, dtype=np.float64) - 1).max()
    return error, _evaluate("pow(x, y)", x=np.array([-3], np.float32), y=np.array([2], np.float32))[0]


def _tanh() -> tuple[float, float]:
    x = np.linspace(-10, 10, SAMPLES, dtype=np.float32)
    error = np.abs(_evaluate("tanh(x)", x=x) - np.tanh(x, dtype=np.float64)).max()
    return error, _evaluate("tanh(x)", x=np.array([100], np.float32))[0]


def _division() -> tuple[float, float, float, float, float]:
    """Whole quotients are the ones that matter: a Floor turns their last bit into an error of one."""
    whole = np.arange(1, LARGEST_FACTOR + 1, dtype=np.float32)
    quotients, divisors = (grid.ravel() for grid in np.meshgrid(whole, whole, indexing="ij"))
    results = _evaluate("x / y", x=quotients * divisors, y=divisors)
    low, high = results < quotients, results > quotients
    first = (low if low.any() else high).argmax()
    return low.sum(), high.sum(), quotients[first] * divisors[first], divisors[first], results[first]


def _evaluate(expression: str, **operands: Array) -> Array:
    """The bare WGSL, without the guards that the kernels put around it."""
    return elementwise(expression, **{name: Tensor.of(array) for name, array in operands.items()}).numpy()
