"""Whether a tensor is close enough, end to end."""

from dataclasses import dataclass

import numpy as np

from ortdiff.judge.metrics import Figures, blocks, differences, identical, measure, no_difference, peak_of
from ortdiff.judge.scale import scale_of
from ortdiff.judge.wgsl import BFLOAT16, FLOAT16, FLOAT32, Precision, is_float, precision_of
from ortdiff.model.graph import Array
from ortdiff.model.halves import from_half

# Both rtol and, times the tensor's scale, atol. In float16 it is what a cosine of 0.999 leaves.
DEFAULTS = {FLOAT32: 1e-3, FLOAT16: 5e-2, BFLOAT16: 2e-1}
OUTLIER = 32  # times the typical magnitude; larger values hardly widen the tolerance of the rest
NORMAL_HALF_PEAK = 4  # half the largest of a million normal values is 3.7 times their median magnitude
OFFSET_SHARE = 0.1  # of the default, for what all of a row has in common: five ULP of float16
CLOSE_SHARE = 1 / 8  # of the default: so close that nobody need look for a cause
_SHORTEST_ROW = 8  # elements; fewer do not tell an offset from a value


@dataclass(frozen=True, slots=True)
class Tolerance:
    """As in `numpy.isclose`. `atol` alone bounds the atol figure; `rtol` alone keeps the default absolute floor."""

    atol: float | None = None
    rtol: float | None = None
    precision: Precision = FLOAT32  # the narrowest type that the tensor was computed from
    share: float = 1.0  # of the default

    @property
    def is_default(self) -> bool:
        return self.atol is None and self.rtol is None

    def holds(self, actual: Array, reference: Array, figures: Figures | None = None) -> bool:
        figures = figures or (no_difference(reference) if identical(actual, reference) else measure(actual, reference))
        if figures.nonfinite:
            return False
        if not figures.atol:
            return True
        is_plain = self == Tolerance() and precision_of(actual) is FLOAT32
        if is_plain and figures.atol >= 1 and is_whole(actual) and is_whole(reference):
            return False  # counts and indices that travel as floats
        atol, rtol = self._bounds(actual, figures)
        if figures.atol <= atol or not rtol:
            return figures.atol <= atol
        return all(within(first, second, atol, rtol) for first, second in blocks(actual, reference))

    def holds_for_output(self, actual: Array, reference: Array) -> bool:
        """What an output must pass as well: neither an outlier nor an offset widens its default tolerance."""
        if not self.is_default or not is_float(reference):
            return True
        reference = reference.astype(np.promote_types(reference.dtype, np.float32), copy=False)
        least, typical = self._default(actual) * OFFSET_SHARE, scale_of(reference).typical
        if not any(
            (np.abs(from_half(first) - second) > least * np.maximum(np.abs(second), typical)).any()
            for first, second in blocks(actual, reference)
        ):
            return True
        difference = np.abs(from_half(actual) - reference)
        return any(not (difference > self.radius(reference, actual, by_line)).any() for by_line in (False, True))

    def radius(self, reference: Array, like: Array | None = None, by_line: bool = True) -> Array:
        """How far each element of an output may be off by default. Without `by_line`, a quick lower bound."""
        default = self._default(reference if like is None else like)
        magnitude = np.abs(reference, dtype=np.promote_types(reference.dtype, np.float32))
        size = magnitude + _output_scale(magnitude, default, by_line)
        if reference.shape[-1:] >= (_SHORTEST_ROW,):  # logits near -100 mean the same as logits near 0
            centres = np.median(reference[..., :: reference.shape[-1] // 255 or 1], -1, keepdims=True)
            centred = np.abs(reference - np.nan_to_num(centres, posinf=0, neginf=0))
            common = OFFSET_SHARE * np.maximum(magnitude, scale_of(reference).typical)
            size = np.minimum(size, centred + _output_scale(centred, default, by_line) + common)
        return np.asarray(default * size)

    def smallest_rtol(self, actual: Array, reference: Array, figures: Figures) -> float:
        """With which it would hold, its absolute part unchanged. Infinite if none would do."""
        excess = differences(actual, reference) - self._bounds(actual, figures)[0]
        with np.errstate(all="ignore"):
            ratios = np.asarray(excess / np.abs(reference.astype(np.float64)))
        return np.inf if figures.nonfinite else float(ratios.max(where=excess > 0, initial=0))

    def _default(self, actual: Array) -> float:
        return self.share * max(DEFAULTS[self.precision], DEFAULTS[precision_of(actual)]) if is_float(actual) else 0.0

    def _bounds(self, actual: Array, figures: Figures) -> tuple[float, float]:
        if self.atol is not None:
            return self.atol, self.rtol or 0.0
        default = self._default(actual)
        peak = figures.atol / figures.error if figures.atol and figures.error else 0.0
        scale = min(peak / 2, max(peak / 100, OUTLIER * figures.scale.typical)) if figures.scale else 0.0
        return default * (scale or 1e-3), default if self.rtol is None else self.rtol


def _output_scale(magnitudes: Array, default: float, by_line: bool) -> Array:
    """Half the largest magnitude, but no more than it would be for normal values like an element's row or channel."""
    peak = peak_of(magnitudes)
    typical: Array = np.asarray(scale_of(magnitudes).typical)
    for axis in (axis for axis, length in enumerate(magnitudes.shape) if by_line and 1 < length <= magnitudes.size / 3):
        lines = np.moveaxis(magnitudes, axis, 0).reshape(magnitudes.shape[axis], -1)
        medians = np.median(lines[:, :: lines.shape[1] // 61 or 1], 1)
        typical = np.maximum(typical, medians.reshape(-1, *[1] * (magnitudes.ndim - 1 - axis)))
    # Scores and samples within ±1 are often nearly all tiny, and their largest is no outlier. Nor may the tolerance
    # sink below a few float32 roundings of the largest value.
    least = peak / 100 if peak <= 1 + FLOAT16.eps else peak * 8 * FLOAT32.eps / default
    return np.asarray(np.minimum(peak / 2, np.maximum(least, NORMAL_HALF_PEAK * typical)) if peak else 1e-3)


def within(actual: Array, reference: Array, atol: float, rtol: float) -> bool:
    with np.errstate(all="ignore"):
        if reference.dtype == np.float32:
            excess = (np.abs(from_half(actual) - reference) - rtol * np.abs(reference)).max()
            if np.isfinite(excess):
                return bool(excess <= atol)
        difference = differences(actual, reference)
        return bool(((difference == 0) | (difference <= atol + rtol * np.abs(reference.astype(np.float64)))).all())


def is_whole(tensor: Array) -> bool:
    """Large floats are whole for lack of bits, and do not count."""
    return tensor.dtype.kind == "f" and all(
        np.array_equal(block, np.round(block)) and float(np.abs(block).max()) < 2**20 for (block,) in blocks(tensor)
    )
