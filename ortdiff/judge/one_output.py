"""One output against its reference, part by part."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ortdiff.evidence import Miss, Spoiled
from ortdiff.judge.compare import as_one_tensor, compare, wrong_form
from ortdiff.judge.measures import DISTRIBUTIONS, measures_of
from ortdiff.judge.metrics import measure
from ortdiff.judge.parts import Part
from ortdiff.judge.ties import Settled, Ties
from ortdiff.judge.tolerance import Tolerance, is_whole
from ortdiff.judge.wgsl import is_float
from ortdiff.model.graph import Array, Value
from ortdiff.requirement import HIGHER_IS_BETTER, Requirement
from ortdiff.results import Measures, OutputReport, PartReport


@dataclass(frozen=True)
class Assessed:
    report: OutputReport
    spoiled: Spoiled | None  # why it fails, if it does
    smallest_rtol: float = 0.0
    error: float = 0.0  # what experiments try to lower: its distance; infinite for a stray NaN or another shape


@dataclass(frozen=True)
class _Judged:
    report: PartReport
    distance: float
    rows: int
    is_required: bool
    spoiled: Spoiled | None


@dataclass(frozen=True)
class Output:
    name: str  # as the file has it
    expected: Value
    tolerance: Tolerance = field(default_factory=Tolerance)
    requirements: Sequence[Requirement] = ()
    ignored: Array | None = None  # padding, and what ONNX leaves open
    ties: Ties | None = None
    followed: int = 0  # the ties that show in it, where the reference took the target's choice
    parts: Sequence[Part] = (Part(),)
    cache_of: Sequence[str] | None = None  # if it is a cache, the outputs that are computed from it
    is_void: bool = False  # it is, or is decided by, values of which none is finite

    def assess(self, actual: Value, settled: Settled | None = None) -> Assessed:
        """`settled` stands in for the reference, where ties have changed that."""
        expected = settled.expected if settled else self.expected
        form, ignored = wrong_form(actual, expected), self._ignored(actual, expected)
        pair = (actual, expected) if ignored is None else _without(ignored, *map(as_one_tensor, (actual, expected)))
        figures, smallest_rtol = compare(self.name, *pair, self.tolerance)
        report = OutputReport(**vars(figures), is_cache=self.cache_of is not None)
        if isinstance(expected, np.ndarray):
            report.shape, report.is_empty = list(expected.shape), not (expected.size or form)
        spoiled = Spoiled((self.name,), int(report.is_cache), report.atol, report.error, report.nonfinite, form)
        if form:
            # No measure may pass over a NaN, though it may over another number of rows.
            report.nonfinite = _strays(as_one_tensor(actual), as_one_tensor(expected))
            return Assessed(report, spoiled, smallest_rtol, math.inf)

        got, wanted = as_one_tensor(actual), as_one_tensor(expected)
        judged = [self._part(part, got, wanted, ignored, report, spoiled) for part in self.parts]
        told = next((each for each in judged if each.spoiled), judged[0])
        kinds = {part.holds for part in self.parts}
        report.holds = kinds.pop() if len(kinds) == 1 else "values"
        report.parts = [each.report for each in judged] * (len(judged) > 1)
        report.measures = _worst([each.report.measures for each in judged])
        if report.nonfinite:  # how alike the rest is says nothing
            report.measures, report.parts, report.within_tolerance = Measures(top1=report.measures.top1), [], False
            return Assessed(report, replace(spoiled, top_matches=_top_matches(told)), smallest_rtol, math.inf)
        report.ties = settled.ties if settled else self.followed
        report.distance = max(each.distance for each in judged)
        report.within_tolerance = not told.spoiled
        if report.within_tolerance:  # so a top entry that has changed was as good as the reference's
            tops = (_top_matches(each) for each in judged if not each.is_required)
            report.ties += sum(rows - same for same, rows in filter(None, tops))
        failure = told.spoiled and replace(told.spoiled, top_matches=_top_matches(told))
        return Assessed(report, failure, smallest_rtol, report.distance)

    def _ignored(self, actual: Value, expected: Value) -> Array | None:
        """A NaN or an infinity counts wherever it is."""
        if self.ignored is None or wrong_form(actual, expected) or wrong_form(expected, self.expected):
            return None
        got, wanted = as_one_tensor(actual), as_one_tensor(expected)
        return np.asarray(self.ignored & (np.isfinite(got) | (got == wanted) | (np.isnan(got) & np.isnan(wanted))))

    def _part(
        self, part: Part, actual: Array, expected: Array, ignored: Array | None, whole: OutputReport, failure: Spoiled
    ) -> _Judged:
        wishes = [wish for wish in self.requirements if part.takes(wish, expected)]
        got, wanted = _laid_out(part, actual), _laid_out(part, expected)
        if ignored is not None:
            got, wanted = _without(_laid_out(part, ignored), got, wanted)
        measures, distance = measures_of(got, wanted, part.holds)
        report = PartReport(part.index(expected.ndim), part.holds, measures, distance)
        if part.spans:
            figures = measure(got, wanted)
            failure = replace(failure, atol=figures.atol, error=figures.error, part=report.index)
            is_within = self.tolerance.holds(got, wanted, figures)
        else:
            is_within = whole.within_tolerance
        if wishes and wanted.size:
            values = {**vars(measures), "distance": distance}
            missed = (w for w in wishes if not w.is_met(values[w.measure]))
            miss = next((Miss(w.measure, values[w.measure], w.at_least, w.bound) for w in missed), None)
            spoiled = replace(failure, miss=miss) if miss else None
        else:
            is_within = is_within and (not failure.atol or self._holds_as_output(part, got, wanted, failure.atol))
            spoiled = None if is_within else failure
        return _Judged(report, distance, math.prod(wanted.shape[:-1]), bool(wishes), spoiled)

    def _holds_as_output(self, part: Part, actual: Array, expected: Array, atol: float) -> bool:
        may_count = self.tolerance.is_default and atol >= 1
        if may_count and (part.holds in ("classes", "whole-numbers") or (is_whole(expected) and is_whole(actual))):
            return False
        return self.tolerance.holds_for_output(actual, expected)


def _laid_out(part: Part, value: Array) -> Array:
    """With its classes last."""
    has_classes = part.holds in (*DISTRIBUTIONS, "scores")
    return np.moveaxis(np.atleast_1d(part.of(value)), part.classes, -1) if has_classes else part.of(value)


def _without(ignored: Array, actual: Array, expected: Array) -> tuple[Array, Array]:
    """Rows stay rows. Where only some of one is ignored, that is masked on both sides."""
    kept = ~ignored.all(-1) if expected.ndim > 1 else ~ignored
    inside, got, wanted = ignored[kept], actual[kept], expected[kept]
    got[inside] = wanted[inside] = -np.inf if is_float(expected) else 0
    return got, wanted


def _strays(actual: Array, expected: Array) -> int:
    if not is_float(actual):
        return 0
    masks = expected[np.isinf(expected)] if is_float(expected) else ()
    return int(np.count_nonzero(~np.isfinite(actual) & ~np.isin(actual, masks)))


def _top_matches(judged: _Judged) -> tuple[int, int] | None:
    top1, is_distribution = judged.report.measures.top1, judged.report.holds in DISTRIBUTIONS
    return (round(top1 * judged.rows), judged.rows) if is_distribution and top1 is not None else None


def _worst(parts: Sequence[Measures]) -> Measures:
    def worst(name: str) -> float | None:
        values = [value for part in parts if (value := getattr(part, name)) is not None]
        return (min if name in HIGHER_IS_BETTER else max)(values, default=None)

    return Measures(**{name: worst(name) for name in vars(parts[0])})
