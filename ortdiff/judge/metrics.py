"""The figures of one tensor: atol, rtol, and the average and median difference.

Equal infinities, and NaN on both sides, differ by zero. Any other pair that is not finite is counted apart.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ortdiff.judge.scale import Scale, scale_of
from ortdiff.model.graph import Array
from ortdiff.model.halves import cast, from_half

BLOCK = 1 << 18  # elements: a few such blocks stay in the cache, and with smaller ones threads queue for Python
_INFINITY_BITS = np.float32(np.inf).view(np.int32)


@dataclass(frozen=True, slots=True)
class Figures:
    atol: float | None = None
    rtol: float | None = None
    avg_diff: float | None = None
    median_diff: float | None = None
    nonfinite: int = 0
    error: float | None = None  # atol as a share of the reference's range
    scale: Scale | None = None  # of the reference, where the two differ


def identical(first: Array, second: Array) -> bool:
    """Bit for bit, so that one can stand in for the other."""
    if first is second:
        return True
    if first.shape != second.shape or first.dtype != second.dtype:
        return False
    if first.dtype.kind == "O" or first.itemsize > 8:
        return bool(np.array_equal(first, second))
    if first.size <= 4096:
        return first.tobytes() == second.tobytes()
    first, second, step = first.reshape(-1), second.reshape(-1), first.size // 251
    if first[::step].tobytes() != second[::step].tobytes():  # most that differ do so all over
        return False
    bits = f"u{first.itemsize}"
    return all(np.array_equal(a.view(bits), b.view(bits)) for a, b in blocks(first, second))


def blocks(*tensors: Array) -> Iterator[list[Array]]:
    flat = [tensor.reshape(-1) for tensor in tensors]
    for start in range(0, flat[0].size, BLOCK):
        yield [tensor[start : start + BLOCK] for tensor in flat]


def no_difference(reference: Array) -> Figures:
    return _ZERO if reference.size else Figures()


def measure(actual: Array, reference: Array) -> Figures:
    """Both have the same shape."""
    if not reference.size:
        return Figures()
    if reference.dtype.kind in "OSU":
        return _measure_any((actual != reference).reshape(-1), np.zeros(reference.size, bool))
    with np.errstate(all="ignore"):
        if reference.dtype == np.float32 and actual.dtype in (np.float32, np.float16):
            return _measure_finite_float32(actual, reference) or _measure_any(actual, reference)
        return _measure_any(actual, reference)


def differences(actual: Array, reference: Array) -> Array:
    """|actual − reference| in float64: exact for integers before rounding, NaN where a non-finite pair disagrees."""
    if actual.dtype.kind in "iu" and actual.dtype == reference.dtype:
        larger, smaller = np.maximum(actual, reference), np.minimum(actual, reference)
        return np.asarray(np.subtract(larger.astype(np.uint64), smaller.astype(np.uint64)), np.float64)
    with np.errstate(all="ignore"):
        first, second = from_half(actual).astype(np.float64), from_half(reference).astype(np.float64)
        result = np.asarray(np.abs(first - second))
    if not np.isfinite(result).all():
        agree = (first == second) | (np.isnan(first) & np.isnan(second))
        result = np.where(agree, 0.0, np.where(np.isfinite(first) & np.isfinite(second), result, np.nan))
    return result


def local_error(actual: Array, replayed: Array) -> tuple[float, float]:
    """The largest difference and its share of the range, without the cost of a median. NaN where either is."""
    largest = peak = 0.0
    with np.errstate(all="ignore"):
        for first, second in blocks(actual, replayed):
            here = _largest_magnitude(from_half(first) - second) if second.dtype == np.float32 else np.nan
            largest = np.maximum(largest, here if np.isfinite(here) else differences(first, second).max())
            peak = max(peak, _largest_below(second, 1e9))
    return float(largest), _share(float(largest), peak)


def peak_of(tensor: Array) -> float:
    """The largest finite magnitude, mask values aside."""
    return _largest_below(tensor, scale_of(tensor).mask_from)


def largest_finite(tensor: Array) -> float:
    return _largest_below(tensor, np.inf)


def _largest_below(tensor: Array, limit: float) -> float:
    values = cast(tensor, np.promote_types(tensor.dtype, np.float32))
    if (peak := _largest_magnitude(values)) < limit:
        return peak
    magnitudes = np.abs(values)
    return float(magnitudes.max(where=magnitudes < limit, initial=0))


def _largest_magnitude(values: Array) -> float:
    """NaN if any is."""
    return abs(float(np.maximum(values.max(initial=0), -values.min(initial=0))))


def _measure_finite_float32(actual: Array, reference: Array) -> Figures | None:
    """The common case, in cache-sized blocks. None if anything is or becomes non-finite."""
    all_differences = np.empty(reference.size, np.float32)
    scratch = np.empty(min(BLOCK, reference.size), np.float32)
    atol = rtol = total = peak = 0.0
    for first, second, difference in blocks(actual, reference, all_differences):
        np.abs(np.subtract(from_half(first), second, out=difference), out=difference)
        total += float(difference.sum())
        atol = max(atol, float(difference.max()))
        ratio = np.abs(second, out=scratch[: second.size])
        peak = max(peak, float(ratio.max()))
        if not ratio.min():  # zeros count for nothing; a mask would take ten times as long as their bits do
            ratio.view(np.int32)[:] |= (ratio == 0) * _INFINITY_BITS
        rtol = max(rtol, float(np.divide(difference, ratio, out=ratio).max()))
    if not np.isfinite(total + rtol):
        return None
    scale = scale_of(reference)
    error = _share(atol, peak) if peak < scale.mask_from else _masked_error(all_differences, reference, scale)
    # Non-negative floats sort like their bits, and integers partition several times faster.
    median = _median(all_differences, all_differences.view(np.int32)) if atol else 0.0
    return Figures(atol, rtol if peak or not atol else None, total / reference.size, median, 0, error, scale)


def _measure_any(actual: Array, reference: Array) -> Figures:
    difference, magnitude = differences(actual, reference).reshape(-1), np.abs(reference.astype(np.float64)).reshape(-1)
    comparable = ~np.isnan(difference)
    nonfinite = difference.size - int(np.count_nonzero(comparable))
    if nonfinite:
        difference, magnitude = difference[comparable], magnitude[comparable]
    if not difference.size:
        return Figures(nonfinite=nonfinite)
    atol, scale = float(difference.max()), scale_of(magnitude)
    divisible = (magnitude > 0) & np.isfinite(magnitude)
    rtol = float((difference[divisible] / magnitude[divisible]).max(initial=0))
    average, error = float(difference.mean()), _masked_error(difference, magnitude, scale)
    median = _median(difference, difference)
    return Figures(atol, rtol if divisible.any() or not atol else None, average, median, nonfinite, error, scale)


def _masked_error(difference: Array, reference: Array, scale: Scale) -> float:
    magnitude = np.abs(reference.reshape(-1))
    ordinary = magnitude < scale.mask_from
    among_masks = np.fmax.reduce(difference[~ordinary] / magnitude[~ordinary], initial=0)
    among_rest = _share(
        float(difference.max(where=ordinary, initial=0)), float(magnitude.max(where=ordinary, initial=0))
    )
    return max(among_rest, float(among_masks))


def _share(difference: float, peak: float) -> float:
    return difference / peak if peak else min(difference, 1.0)


def _median(values: Array, sortable: Array) -> float:
    """Reorders `values`, of which `sortable` is a view."""
    middle = values.size // 2
    sortable.partition(middle)
    return float(values[middle]) if values.size % 2 else float(values[middle]) / 2 + float(values[:middle].max()) / 2


_ZERO = Figures(0.0, 0.0, 0.0, 0.0, 0, 0.0)
