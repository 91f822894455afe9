"""Say in words where in a tensor the errors lie, and what the wrong values have in common."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from ortdiff.model.graph import Array

SAMPLE = 20_000  # elements, for medians and for comparing values
MAX_POSITIONS = 1_000_000  # of wrong elements, when looking for a period
ROUNDING = {"float64": 2.0**-46, "float32": 2.0**-17, "float16": 2.0**-9, "bfloat16": 2.0**-6}
MASK_RATIO = 1e4  # a value this many times the typical one is a mask, not part of the range
STANDS_OUT = 20  # times the background error
BY_CHANCE = 1e-3  # a pattern that random positions form more often than this is not reported
CHANNEL_OPS = ("Conv", "Pool", "BatchNorm", "InstanceNorm", "GroupNorm", "Resize")


class Errors:
    """The elementwise differences of two tensors of one shape, flat. A non-finite mismatch is infinite."""

    def __init__(self, expected: Array, actual: Array) -> None:
        self.shape = expected.shape
        self.expected, self.actual = expected.ravel(), actual.ravel()
        self.is_numeric = not {expected.dtype.kind, actual.dtype.kind} & set("OUSc")
        self.sizes = self._sizes()
        self.largest = float(self.sizes.max(initial=0))

    def _sizes(self) -> Array:
        expected, actual = self.expected, self.actual
        if not self.is_numeric or expected.dtype == actual.dtype == bool:
            return np.asarray(expected != actual, np.float32)
        if expected.dtype == actual.dtype and expected.dtype.kind in "iu":
            gap = np.maximum(expected, actual) - np.minimum(expected, actual)  # wraps to the right unsigned value
            return np.asarray(gap.view(f"u{gap.itemsize}"), np.float32)
        wide = np.float64 if max(expected.itemsize, actual.itemsize) > 4 else np.float32
        expected, actual = expected.astype(wide, copy=False), actual.astype(wide, copy=False)
        sizes: Array = expected - actual
        np.abs(sizes, out=sizes)
        if np.isnan(sizes.max(initial=0)):
            agree = (expected == actual) | (np.isnan(expected) & np.isnan(actual))
            sizes[np.isnan(sizes)] = np.inf
            sizes[agree] = 0
        return sizes

    @cached_property
    def _magnitudes(self) -> Array:
        if not self.is_numeric:
            return np.ones(1)
        values = np.abs(sampled(self.expected).astype(np.float64))
        values = values[(values > 0) & (values < 1e30)]
        return values if values.size else np.ones(1)

    @cached_property
    def typical(self) -> float:
        return float(np.median(self._magnitudes))

    @cached_property
    def scale(self) -> float:
        return float(self._magnitudes[self._magnitudes <= MASK_RATIO * self.typical].max())

    @cached_property
    def relative(self) -> Array:
        """Each error against its element's size, on which scale noise is about even."""
        if self.actual.dtype.name not in ROUNDING or not self.is_numeric:
            return self.sizes
        sizes: Array = np.abs(self.expected.astype(self.sizes.dtype, copy=False))
        sizes += self.typical
        np.divide(self.sizes, sizes, out=sizes)
        return np.where(np.isnan(sizes), self.sizes, sizes) if np.isnan(sizes.max(initial=0)) else sizes

    @cached_property
    def beyond_rounding(self) -> Array:
        return self.relative > ROUNDING.get(self.actual.dtype.name, 0)


def sampled(values: Array) -> Array:
    """At random, since a stride would fall in step with the tensor's rows."""
    return values if values.size <= SAMPLE else values[np.random.default_rng(0).integers(0, values.size, SAMPLE)]


def locate(errors: Errors, op: str) -> str:
    """The clearest description of the elements that stand out from the background."""
    candidates = [(wrong, remark) for wrong, remark in _selections(errors) if wrong.any()]
    if not candidates:
        return f"only rounding noise, in {_share(errors.sizes > 0)}"
    for wrong, remark in candidates:
        if pattern := _pattern(wrong, errors.shape, op):
            return "; ".join(filter(None, (pattern, _share(wrong) + remark, _likeness(errors, wrong))))
    wrong, remark = candidates[0]
    spread = "everywhere" if 2 * np.count_nonzero(wrong) > wrong.size else "scattered"
    first = "" if spread == "everywhere" else f", first at {_index(int(wrong.argmax()), errors.shape)}"
    return "; ".join(filter(None, (spread, _share(wrong) + remark + first, _likeness(errors, wrong))))


def _selections(errors: Errors) -> Iterator[tuple[Array, str]]:
    """Ways to part the wrong elements from the rest, the most inclusive first."""
    yield errors.beyond_rounding, ""
    background, peak = float(np.median(sampled(errors.relative))), float(errors.relative.max())
    if 0 < STANDS_OUT * background < peak:
        for limit in (STANDS_OUT * background, math.sqrt(STANDS_OUT * background * peak)):
            yield errors.beyond_rounding & (errors.relative > limit), ", over smaller errors elsewhere"
    if errors.largest == math.inf:
        yield np.isinf(errors.sizes), ", besides finite errors"


def _share(wrong: Array) -> str:
    return f"{np.count_nonzero(wrong):,} of {wrong.size:,} elements"


def _positions(wrong: Array) -> Array:
    """Of the wrong elements; of the first ones only, where there are very many."""
    start = int(wrong.argmax())
    length = wrong.size * MAX_POSITIONS // int(np.count_nonzero(wrong))
    return start + np.flatnonzero(wrong[start : start + length])


def _index(position: int, shape: tuple[int, ...]) -> list[int]:
    return [int(part) for part in np.unravel_index(position, shape)]


def _pattern(wrong: Array, shape: tuple[int, ...], op: str) -> str | None:
    count = int(np.count_nonzero(wrong))
    if count == 1:
        return f"only the element at {_index(int(wrong.argmax()), shape)}"
    if count == wrong.size:
        return None
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    confined = []
    for axis in axes:
        blocks = wrong.reshape(math.prod(shape[:axis]), shape[axis], -1)
        hit = np.flatnonzero(blocks.any(axis=(0, 2)))
        noun = "element" if len(axes) == 1 else _axis_noun(axis, len(shape), op)
        words = _indices(hit, shape[axis], noun)
        is_full = count == hit.size * wrong.size // shape[axis]
        choices = shape[axis] ** min(hit.size, 4)
        if words and (is_full or (hit.size / shape[axis]) ** count * choices < BY_CHANCE):
            confined.append(words if len(axes) == 1 else f"{words} (axis {axis})")
    positions = _positions(wrong)
    periodic = _periodic(positions, wrong.size, "element") if len(axes) > 1 else None
    if periodic and int(np.gcd.reduce(np.diff(positions))) not in [math.prod(shape[axis:]) for axis in axes]:
        return periodic  # the period is no row or plane of the tensor, so its axes are beside the point
    first, last = int(positions[0]), int(positions[-1])
    if len(axes) > 1 and last - first + 1 == count and count % shape[axes[-1]]:  # a run that is no whole rows
        return f"{_run(first, last, wrong.size, 'element')} in memory order"
    if confined:
        return " and ".join(confined) + (f", which is {periodic}" if periodic and len(confined) == 1 else "")
    if count <= 3:
        return "only the elements at " + ", ".join(str(_index(int(position), shape)) for position in positions)
    return None


def _axis_noun(axis: int, rank: int, op: str) -> str:
    if axis == rank - 1:
        return "column"
    if axis == 1 and (rank > 3 or any(word in op for word in CHANNEL_OPS)):
        return "channel"
    if axis == rank - 2:
        return "row or channel" if axis == 1 else "row"
    return "batch item" if axis == 0 else "slice"


def _indices(hit: Array, size: int, noun: str) -> str | None:
    """The indices in words, if they are few or regular."""
    first, last = int(hit[0]), int(hit[-1])
    if hit.size == size:
        return None
    if hit.size == last - first + 1:
        return _run(first, last, size, noun)
    gaps = np.flatnonzero(np.diff(hit) > 1)
    if first == 0 and last == size - 1 and gaps.size == 1 and 2 * hit.size <= size:
        return f"only the edges, the first {gaps[0] + 1:,} and the last {hit.size - gaps[0] - 1:,} {_plural(noun)}"
    if periodic := _periodic(hit, size, noun):
        return periodic
    if hit.size <= 4 and 2 * hit.size <= size:
        return f"only {_plural(noun)} {', '.join(map(str, hit))}"
    return None


def _run(first: int, last: int, size: int, noun: str) -> str:
    length = last - first + 1
    if length == size - 1 and size > 3:
        return f"all but the {'first' if first else 'last'} {noun}"
    if first == 0 or last == size - 1:
        end = "first" if first == 0 else "last"
        return f"only the {end} {noun}" if length == 1 else f"only the {end} {length:,} {_plural(noun)}"
    return f"only {noun} {first}" if length == 1 else f"only {_plural(noun)} {first} to {last}"


def _plural(noun: str) -> str:
    return " or ".join(f"{word}s" for word in noun.split(" or "))


def _periodic(positions: Array, size: int, noun: str) -> str | None:
    if positions.size < 3:
        return None
    period = int(np.gcd.reduce(np.diff(positions)))
    is_regular = positions.size >= 0.9 * ((positions[-1] - positions[0]) // period + 1)
    if period == 1 or (not is_regular and (positions.size - 1) * math.log(period) < -math.log(BY_CHANCE)):
        return None
    ordinal = f"{period}{'th' if 10 < period % 100 < 14 else {1: 'st', 2: 'nd', 3: 'rd'}.get(period % 10, 'th')}"
    stops_early = positions[-1] + period < size and positions.size < MAX_POSITIONS // 2
    end = f" to {positions[-1]}" if stops_early else ""
    return f"{'' if is_regular else 'some of '}every {ordinal} {noun}, from {positions[0]}{end}"


def _likeness(errors: Errors, wrong: Array) -> str | None:
    """What the wrong values have in common."""
    if not errors.is_numeric:
        return None
    positions = sampled(_positions(wrong))
    expected, actual = (values[positions].astype(np.float64) for values in (errors.expected, errors.actual))
    for words, test in (("NaN", np.isnan(actual)), ("infinite", np.isinf(actual)), ("zero", actual == 0)):
        if test.all():
            return f"the target is {words} there"
    if positions.size < 4 or errors.actual.dtype == bool:
        return None
    if shift := _shift(errors, positions, expected, actual):
        return shift
    for wording, values, neutral in (
        ("{:.6g} times the reference", actual / expected, 1),
        ("off by {:+.4g}", actual - expected, 0),
    ):
        middle = np.median(values)
        if np.isfinite(middle) and np.mean(np.abs(values - middle) <= 0.05 * abs(middle - neutral)) > 0.95:
            return "each is " + wording.format(middle)
    return None


def _shift(errors: Errors, positions: Array, expected: Array, actual: Array) -> str | None:
    for distance, word in ((1, "one"), (2, "two"), (3, "three")):
        for axis in reversed(range(len(errors.shape))):
            stride, size = math.prod(errors.shape[axis + 1 :]), errors.shape[axis]
            for step, side in ((-distance, "earlier"), (distance, "later")):
                coordinate = positions // stride % size + step
                inside = (coordinate >= 0) & (coordinate < size)
                if np.count_nonzero(inside) < max(4, positions.size // 2):
                    continue
                neighbours = errors.expected[positions[inside] + step * stride].astype(np.float64)
                if np.mean(np.abs(actual[inside] - neighbours) <= 0.01 * np.abs(actual - expected)[inside]) > 0.95:
                    return f"shifted by {word} along axis {axis}: each holds the value that belongs {word} {side}"
    return None
