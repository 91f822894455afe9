"""What the orders of summation that kernels use make of given terms, in a given type.

A sum's error comes from the partial sums that it passes through: each addition rounds by up to half of its ULP.
Where the terms are spread wider than that ULP the roundings scatter; where they are not, they all lean one way.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ortdiff.judge.terms import Terms
from ortdiff.judge.wgsl import FLOAT16, Precision
from ortdiff.model.graph import Array
from ortdiff.model.halves import from_half

_LANES = (4, 32, 256)  # a vec4, a subgroup, a workgroup
_TILES = (4, 32)
_ROUNDINGS_OF_A_TERM = 3  # the product, and each factor where it was unpacked or converted
_SPREAD_SAMPLE = 32


@dataclass(frozen=True)
class Summed:
    """One order's result, for each row of terms."""

    total: Array
    variance: Array  # of the roundings that scatter
    lean: Array  # the most that the others can add up to, in either direction
    peak: Array  # the largest partial sum
    roundings: Array  # each addition's own, to tell which rows err alike


def in_each_order(terms: Terms, precision: Precision) -> Iterator[Summed]:
    """The sequential order comes first: it is the commonest, and mostly the worst."""
    values = terms.values
    rows, length = values.shape
    # A power of two changes no rounding, and keeps the simulation from overflowing.
    room = np.abs(values).sum(1, keepdims=True) / (precision.largest / 4)
    unit = np.exp2(np.ceil(np.log2(np.maximum(np.nan_to_num(room, posinf=1), 1))))
    narrow = (values / unit).astype(np.float16 if precision is FLOAT16 else np.float32)

    def summed(groups: Array) -> Summed:
        return _two_levels(groups, unit[:, 0], precision)

    yield summed(narrow[:, None])
    yield summed(narrow[:, None, ::-1])
    if terms.taps > 1:
        order = np.argsort(np.arange(length) % terms.taps, kind="stable")
        yield summed(narrow[:, None, order])
    for size in sorted({*_LANES, *_TILES}):
        if size < length:
            tiles = np.pad(narrow, ((0, 0), (0, -length % size))).reshape(rows, -1, size)
            yield summed(tiles.swapaxes(1, 2))
            if size in _TILES:
                yield summed(tiles)


def _two_levels(groups: Array, unit: Array, precision: Precision) -> Summed:
    """Each group is summed in sequence, and then their totals are."""
    totals, variance, lean, peak, roundings = _in_sequence(groups, precision)
    of_terms = np.square(_ulp(from_half(groups), precision), dtype=np.float64).sum((1, 2)) / 12
    variance = variance.sum(1) + _ROUNDINGS_OF_A_TERM * of_terms
    lean, peak = np.abs(lean.sum(1)), peak.max(1)
    if groups.shape[1] > 1:
        totals, more_variance, more_lean, outer_peak, _ = _in_sequence(totals[:, None], precision)
        variance, lean = variance + more_variance[:, 0], lean + np.abs(more_lean[:, 0])
        peak = np.maximum(peak, outer_peak[:, 0])
    return Summed(totals[:, 0] * unit, variance * unit**2, lean * unit, peak * unit, roundings.reshape(len(unit), -1))


def _in_sequence(groups: Array, precision: Precision) -> tuple[Array, Array, Array, Array, Array]:
    narrow_sums = np.cumsum(groups, -1, groups.dtype)
    sums, terms = from_half(narrow_sums), from_half(groups)
    ulp, magnitudes = _ulp(sums, precision), np.abs(terms)
    # An error that is uniform over one ULP has a variance of a twelfth of its square, and none exceeds the term.
    variance = np.square(np.minimum(ulp / np.sqrt(np.float32(12)), magnitudes), dtype=np.float64).sum(-1)
    variance += precision.tiny**2 * np.count_nonzero((np.abs(sums) < precision.tiny) & (terms != 0), -1)
    # Terms that are spread normally keep this much of their common place between two neighbouring floats.
    alike = np.exp(-2 * np.square(np.pi * _spread(terms)[:, None, None] / ulp))
    lean = (alike * np.copysign(np.minimum(ulp / 2, magnitudes), terms)).sum(-1, np.float64)
    roundings = np.diff(sums, prepend=np.float32(0)) - terms
    return narrow_sums[..., -1], variance, lean, np.abs(sums).max(-1), roundings


def _ulp(values: Array, precision: Precision) -> Array:
    power = (values.view(np.uint32) & np.uint32(0x7F800000)).view(np.float32)
    return np.asarray(np.maximum(power, np.float32(precision.tiny)) * np.float32(precision.eps))


def _spread(terms: Array) -> Array:
    """The deviation of each row's non-zero terms, by their quartiles, so that outliers do not count."""
    flat = terms.reshape(len(terms), -1)
    sample = flat[:, np.linspace(0, flat.shape[1] - 1, min(_SPREAD_SAMPLE, flat.shape[1])).astype(int)]
    ordered, counts = np.sort(np.where(sample == 0, np.inf, sample)), np.count_nonzero(sample, 1)
    low, high = (ordered[np.arange(len(flat)), counts * quarter // 4] for quarter in (1, 3))
    return np.asarray(np.nan_to_num(high - low, nan=np.inf) / 1.35, np.float32)
