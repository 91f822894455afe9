"""Could any order of summation, in the node's type, give the target's sums?

The elements that are furthest off and a seeded sample of the rest are summed again in each order. Three tests follow.
No element may lie outside what the orders give, by more than their roundings scatter. The sample as a whole may not
scatter more than they do. And it may not be off by a common factor: rounding scatters, a wrong kernel is biased.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ortdiff.judge.metrics import differences
from ortdiff.judge.orders import Summed, in_each_order
from ortdiff.judge.terms import Terms
from ortdiff.judge.wgsl import FLOAT16, FLOAT32, Precision
from ortdiff.model.graph import Array
from ortdiff.model.halves import cast

# A bounded error exceeds this many deviations less often than a normal one does: under once in 5e8 elements.
DEVIATIONS = 6.0
ROUNDING_DEVIATION = 0.21  # of a rounding to nearest, in units of eps·|x|: √(1/12), averaged over the mantissas
# For what follows the sum in float16: a scale or a division (2.5 ULP), and the result's own rounding.
FINISHING_ULPS = 3.0

_WORST = 16  # elements, by each of two rankings
_SAMPLE = 64  # with these, the deviation of a common factor is an eighth of one element's
_LONG_SUM, _MOST_THINNING = 4096, 8  # for longer sums, fewer elements are taken
_COMPARED_ROUNDINGS = 256  # tell how alike two sums err, to a sixteenth


@dataclass(frozen=True)
class Checked:
    """Whether a permitted evaluation gives a tensor."""

    wrong: Array | None = None  # a mask, if none does
    worst: int = 0  # a flat index
    allowed: float = 0.0  # there
    factor: float | None = None  # by which all are off
    terms: int = 0  # of each sum, if the op adds
    overflowing: float | None = None  # what a running sum can reach, where that explains a result that is not finite


def checked(wrong: Array, actual: Array, cpu: Array, allowed: Array | float) -> Checked:
    if not wrong.any():
        return Checked()
    worst = int(np.where(wrong, np.nan_to_num(differences(actual, cpu), nan=np.inf), -1).argmax())
    return Checked(wrong, worst, float(np.broadcast_to(allowed, wrong.shape).flat[worst]))


def check_sums(
    pick: Callable[[Array], Terms],
    actual: Array,
    cpu: Array,
    slack: Array,
    precision: Precision,
    channel_axis: int = -1,
) -> Checked | None:
    """`slack` is each element's allowance apart from its sum's. None if the terms are not what the CPU added."""
    got, replayed = cast(actual, np.float32).reshape(-1), cpu.reshape(-1)
    error = np.abs(got - replayed)
    if not np.isfinite(error.max()):
        error[~np.isfinite(got)] = np.inf
        error[~np.isfinite(replayed)] = 0
    error *= ~(error <= slack.reshape(-1))
    score = error / _local_scale(cpu, channel_axis).reshape(-1)
    try:
        thinning = max(1, min(_MOST_THINNING, pick(np.zeros(1, np.int64)).values.size // _LONG_SUM))
        sample = np.random.default_rng(0).choice(got.size, min(got.size, _SAMPLE // thinning), replace=False)
        rankings = score, np.where(np.isfinite(got), score, 0) if np.isinf(error.max()) else error
        chosen = np.unique(np.concatenate([sample, *(_largest(each, _WORST // thinning) for each in rankings)]))
        chosen = chosen[np.isfinite(replayed[chosen])]
        terms = pick(chosen)
    except (ValueError, IndexError):  # a variant of the op that the terms do not cover
        return None
    envelope = _Envelope(terms, got[chosen], replayed[chosen], slack.reshape(-1)[chosen], precision)
    if not envelope.is_what_the_cpu_added:
        return None
    length, in_sample = terms.values.shape[1], np.isin(chosen, sample) & envelope.counts
    for summed in in_each_order(terms, precision):
        envelope.widen(summed)
        outside, factor = envelope.outside(), envelope.common_factor(in_sample)
        if not (outside.any() or factor or envelope.scatters(in_sample)):
            return Checked(terms=length, overflowing=envelope.overflowing)
    if outside.any() and not factor:
        right = score[chosen][~outside]
        wrong = score > right.max(where=right < score[chosen][outside].min(), initial=0)
    else:
        wrong = error > 0
    worst = int(np.argmax(np.where(outside | ~outside.any(), np.nan_to_num(error[chosen], posinf=1e38), -1)))
    wrong[chosen[worst]] = True
    return Checked(wrong.reshape(cpu.shape), int(chosen[worst]), envelope.allowed(worst), factor, length)


class _Envelope:
    """What the orders seen so far give, as sums: before the op's scale and finish."""

    def __init__(self, terms: Terms, got: Array, cpu: Array, slack: Array, precision: Precision) -> None:
        values = terms.values
        self._got, self._exact, on_cpu = terms.as_sums(got), values.sum(1), terms.as_sums(cpu)
        self._slack = np.abs(terms.as_sums(cpu + slack) - on_cpu)
        self._to_result = slack / np.maximum(self._slack, 1e-300)
        absolute = np.abs(values).sum(1)
        cpu_error = (values.shape[1] + FLOAT32.base_ulps) * FLOAT32.eps * absolute + FLOAT32.tiny
        self.is_what_the_cpu_added = bool(values.size and (np.abs(on_cpu - self._exact) <= cpu_error).all())
        flushed = self._exact - values.sum(1, where=terms.subnormal) if precision is FLOAT16 else self._exact
        self._results = [self._exact, on_cpu, flushed]
        self._biased = list(self._results)  # the results that differ by more than scatter
        self._flushing = np.abs(flushed - self._exact)
        self._variance, self._lean = np.zeros(len(values)), np.zeros(len(values))
        self._unlucky = _unlucky_deviation(values, precision)
        self._one_sided = np.abs(self._exact) > absolute / 2
        self._likeness: Array | None = None

        reach = (absolute + np.abs(self._exact)) / 2  # the terms of one sign, added first
        overflowed = ~(np.abs(got) < precision.largest) & (reach > precision.largest * (1 - precision.eps * 64))
        self.counts = ~overflowed
        self.overflowing = float(reach[overflowed].max()) if overflowed.any() else None

    def widen(self, summed: Summed) -> None:
        self._results.append(summed.total)
        if np.mean(np.square(summed.total - self._exact) / (summed.variance + 1e-300)) > 1:
            self._biased.append(summed.total)
        self._variance, self._lean = np.maximum(self._variance, summed.variance), np.maximum(self._lean, summed.lean)
        self._low, self._high = np.min(self._results, 0), np.max(self._results, 0)
        self._deviation = np.sqrt(self._variance) + 1e-300
        if self._likeness is None:
            rows = summed.roundings[:, :: summed.roundings.shape[1] // _COMPARED_ROUNDINGS or 1]
            rows = np.nan_to_num(rows.astype(np.float64))
            rows /= np.linalg.norm(rows, axis=1, keepdims=True) + 1e-300
            self._likeness = np.einsum("ik,jk->ij", rows, rows)  # a product this small is slow on BLAS's threads
            np.fill_diagonal(self._likeness, 1)

    def outside(self) -> Array:
        # However a sum of one sign stalls, it keeps half of what the worst order here keeps: so it is never zero.
        kept = np.minimum(np.abs(self._low), np.abs(self._high)) / 2 - self._slack - self._flushing
        vanished = self._one_sided & (self._got * np.sign(self._exact) < kept) & (self._low * self._high > 0)
        return np.asarray(self.counts & (~(self._excess(self._results) <= self._scatter()) | vanished))

    def scatters(self, among: Array) -> bool:
        """By Laurent and Massart's bound on a sum of squares, as rarely as one element lies outside."""
        if not among.any() or self._likeness is None:
            return False
        independent = among.sum() ** 2 / np.square(self._likeness[np.ix_(among, among)]).sum()
        rarity = DEVIATIONS**2 / 2 / independent
        return bool(
            np.square(self._excess(self._biased) / self._deviation)[among].mean() > 1 + 2 * np.sqrt(rarity) + 2 * rarity
        )

    def common_factor(self, among: Array) -> float | None:
        """The least-squares factor between the target's sums and the exact ones, if no order explains it."""
        weights = np.where(among, self._exact / (self._variance + np.square(self._slack) / 12 + 1e-300), 0)
        if (
            not (norm := float(weights @ self._exact))
            or self._likeness is None
            or not np.isfinite(self._got[among]).all()
        ):
            return None
        weights /= norm
        noise = weights * self._deviation
        deviation = np.sqrt(max(noise @ self._likeness @ noise, noise @ noise))
        margin = DEVIATIONS * deviation + np.abs(weights) @ (self._slack + self._lean)
        factor, permitted = float(weights[among] @ self._got[among]), np.array(self._results) @ weights
        return None if permitted.min() - margin <= factor <= permitted.max() + margin else factor or 1e-300

    def allowed(self, row: int) -> float:
        reach = np.where(self._got > self._exact, self._high - self._exact, self._exact - self._low)
        return float(((reach + self._lean + self._slack + self._scatter()) * self._to_result)[row])

    def _scatter(self) -> Array:
        return np.asarray(DEVIATIONS * np.hypot(self._deviation, self._unlucky))

    def _excess(self, results: Sequence[Array]) -> Array:
        beyond = np.maximum(np.min(results, 0) - self._got, self._got - np.max(results, 0))
        return np.asarray(np.maximum(beyond - self._slack - self._lean, 0))


def _unlucky_deviation(values: Array, precision: Precision) -> Array:
    """For an order that was not tried. Among millions of sums, some pass through far larger partial sums than most.

    In a random order the partial sums are a Brownian bridge. The error that they cause has the tail exp(-πt), for t in
    units of √(terms · Σ term²) roundings, and is allowed to be as rare as DEVIATIONS make a normal one.
    """
    spread = np.square(values - values.mean(1, keepdims=True)).sum(1)
    per_addition = min(1.0, precision.eps * ROUNDING_DEVIATION * np.sqrt(np.count_nonzero(values, 1).max()))
    return np.asarray(DEVIATIONS / (2 * np.pi) * per_addition * np.sqrt(spread))


def _largest(scores: Array, count: int) -> Array:
    """The largest of each of a few stretches: nearly the overall largest, for a fraction of the cost."""
    length = -(-scores.size // count)
    return np.array([start + scores[start : start + length].argmax() for start in range(0, scores.size, length)])


def _local_scale(result: Array, channel_axis: int) -> Array:
    """The size of an element's channel times that of its position, so that quiet ones are looked at too."""
    magnitudes = np.abs(result, dtype=np.float32).reshape(result.shape or (1,))
    if not np.isfinite(overall := magnitudes.mean()):
        magnitudes = np.nan_to_num(magnitudes, posinf=0)
        overall = magnitudes.mean()
    others = tuple(axis for axis in range(magnitudes.ndim) if axis != channel_axis % magnitudes.ndim)
    of_channel = magnitudes.mean(others, keepdims=True) / (overall or 1)
    return np.asarray(magnitudes.mean(channel_axis, keepdims=True) * of_channel + magnitudes + FLOAT32.tiny)
