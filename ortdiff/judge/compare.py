"""Two values side by side: their form, their figures, and whether they are within tolerance."""

import math

import numpy as np

from ortdiff.evidence import WrongForm
from ortdiff.judge.metrics import Figures, identical, local_error, measure, no_difference
from ortdiff.judge.tolerance import CLOSE_SHARE, Tolerance
from ortdiff.judge.wgsl import Precision
from ortdiff.model.graph import Array, Value
from ortdiff.results import TensorReport


def tensors_in(value: Value) -> list[Array]:
    return value if isinstance(value, list) else [] if value is None else [value]


def as_one_tensor(value: Value) -> Array:
    """A sequence is compared as its tensors laid end to end."""
    if isinstance(value, np.ndarray):
        return value
    return np.concatenate([tensor.reshape(-1) for tensor in value]) if value else np.zeros(0, np.float32)


def wrong_form(actual: Value, expected: Value) -> WrongForm | None:
    """What is wrong with a value's shape or type, if anything."""
    if (actual is None) != (expected is None):
        return WrongForm("presence", *("none" if value is None else "one" for value in (actual, expected)))
    got, wanted = tensors_in(actual), tensors_in(expected)
    if isinstance(actual, list) != isinstance(expected, list) or len(got) != len(wanted):
        return WrongForm("length", str(len(got)), str(len(wanted)))
    for first, second in zip(got, wanted, strict=True):
        # A Loop of no iterations has no element to take the rest of its output's shape from.
        if first.shape != second.shape and not first.shape[:1] == second.shape == (0,):
            return WrongForm("shape", str(list(first.shape)), str(list(second.shape)))
        if first.dtype != second.dtype and {first.dtype.char, second.dtype.char} != {"e", "f"}:
            return WrongForm("type", first.dtype.name, second.dtype.name)
    return None


def described(name: str, value: Value, like: Value = None) -> TensorReport:
    """Without figures. `like` has the type in which the target holds it."""
    if not isinstance(value, np.ndarray):
        return TensorReport(name, None, "optional" if value is None else "sequence")
    dtype = like.dtype if isinstance(like, np.ndarray) and like.dtype.char == "e" else value.dtype
    return TensorReport(name, list(value.shape), _TYPE_NAMES.get(dtype.char) or dtype.name)


def compare(
    name: str, actual: Value, expected: Value, tolerance: Tolerance, figures: Figures | None = None
) -> tuple[TensorReport, float]:
    """End to end, with the smallest rtol that would do if the one that was set does not."""
    report = described(name, expected, actual)
    if actual is not expected and wrong_form(actual, expected):
        report.within_tolerance = False
        return report, 0.0
    target, reference = as_one_tensor(actual), as_one_tensor(expected)
    figures = figures or (no_difference(reference) if identical(target, reference) else measure(target, reference))
    report.atol, report.rtol, report.nonfinite = figures.atol, figures.rtol, figures.nonfinite
    report.avg_diff, report.median_diff, report.error = figures.avg_diff, figures.median_diff, figures.error
    report.within_tolerance = tolerance.holds(target, reference, figures)
    needs_more = not report.within_tolerance and tolerance.rtol is not None
    return report, tolerance.smallest_rtol(target, reference, figures) if needs_more else 0.0


def is_same(first: Value, second: Value) -> bool:
    return not wrong_form(first, second) and identical(as_one_tensor(first), as_one_tensor(second))


def is_close(actual: Value, expected: Value, precision: Precision) -> bool:
    """So close that nobody need look for a cause."""
    if wrong_form(actual, expected):
        return False
    got, wanted = as_one_tensor(actual), as_one_tensor(expected)
    wanted = wanted.astype(np.float32) if wanted.dtype == np.float16 else wanted
    return identical(got, wanted) or Tolerance(precision=precision, share=CLOSE_SHARE).holds(got, wanted)


def error_between(actual: Value, expected: Value) -> float:
    """As a share of the range; infinite for a stray NaN or another shape."""
    if wrong_form(actual, expected):
        return math.inf
    first, second = as_one_tensor(actual), as_one_tensor(expected)
    share = 0.0 if identical(first, second) or first.dtype.kind == "O" else local_error(first, second)[1]
    return math.inf if math.isnan(share) else share


_TYPE_NAMES = {"f": "float32", "e": "float16", "O": "string"}  # `dtype.name` is slow
