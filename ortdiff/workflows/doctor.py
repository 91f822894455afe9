"""`ortdiff doctor`: what this machine can run, and how its adapter computes."""

import importlib
import platform

import numpy as np

from ortdiff import __version__
from ortdiff.errors import OrtdiffError
from ortdiff.model.graph import Array
from ortdiff.report.checkup import Check, Checkup
from ortdiff.targets.availability import runtime_availability
from ortdiff.text import figure
from ortdiff.webgpu import Tensor, elementwise
from ortdiff.webgpu.adapters import Adapter, choose_adapter, list_adapters
from ortdiff.webgpu.context import Context
from ortdiff.webgpu.device import open_device

SAMPLES = 100_001
LARGEST_FACTOR = 512
FINE = 1e-5  # an error above this is worth a user's attention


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
        return [_division(), _sine(), _power(), _tanh()]


def _sine() -> Check:
    angles = (np.linspace(-limit, limit, SAMPLES, dtype=np.float32) for limit in (np.pi, 1e5))
    near, far = (np.abs(_evaluate("sin(x)", x=x) - np.sin(x, dtype=np.float64)).max() for x in angles)
    return Check("sin", f"absolute error {figure(near)} on ±π, {figure(far)} on ±100,000", near < FINE and far < FINE)


def _power() -> Check:
    x, y = np.random.default_rng(0).uniform((0.01, -4), (100, 4), (SAMPLES, 2)).astype(np.float32).T.copy()
    error = np.abs(_evaluate("pow(x, y)", x=x, y=y) / np.power(x, y, dtype=np.float64) - 1).max()
    square = _evaluate("pow(x, y)", x=np.array([-3], np.float32), y=np.array([2], np.float32))[0]
    text = f"relative error {figure(error)} for bases to 100 and exponents to ±4; pow(-3, 2) = {square:g}"
    return Check("pow", text, error < FINE and abs(square / 9 - 1) < FINE)


def _tanh() -> Check:
    x = np.linspace(-10, 10, SAMPLES, dtype=np.float32)
    error = np.abs(_evaluate("tanh(x)", x=x) - np.tanh(x, dtype=np.float64)).max()
    large = _evaluate("tanh(x)", x=np.array([100], np.float32))[0]
    text = f"absolute error {figure(error)} on ±10; tanh(100) = {large:g}"
    return Check("tanh", text, error < FINE and abs(large - 1) < FINE)


def _division() -> Check:
    """Whole quotients are the ones that matter: a Floor turns their last bit into an error of one."""
    whole = np.arange(1, LARGEST_FACTOR + 1, dtype=np.float32)
    quotients, divisors = (grid.ravel() for grid in np.meshgrid(whole, whole, indexing="ij"))
    results = _evaluate("x / y", x=quotients * divisors, y=divisors)
    low, high = results < quotients, results > quotients
    if not (low | high).any():
        text = f"exact on all {results.size:,} whole quotients tried; many GPUs are not, which --arithmetic simulates"
        return Check("division", text)
    first = (low if low.any() else high).argmax()
    example = f"{quotients[first] * divisors[first]:g} / {divisors[first]:g} = {results[first]!s}"
    text = f"of {results.size:,} whole quotients, {low.sum():,} are too low and {high.sum():,} too high: {example}"
    return Check("division", text, False)


def _evaluate(expression: str, **operands: Array) -> Array:
    """The bare WGSL, without the guards that the kernels put around it."""
    return elementwise(expression, **{name: Tensor.of(array) for name, array in operands.items()}).numpy()
