"""The standard that a model's outputs are held to, for one input set."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

import numpy as np

from ortdiff.errors import OrtdiffError
from ortdiff.evidence import Miss, Spoiled
from ortdiff.judge.compare import as_one_tensor, is_close, wrong_form
from ortdiff.judge.one_output import Assessed as Assessed
from ortdiff.judge.one_output import Output as Output
from ortdiff.judge.ties import Settled
from ortdiff.judge.tolerance import DEFAULTS
from ortdiff.judge.wgsl import is_float
from ortdiff.model.graph import Value
from ortdiff.requirement import Requirement
from ortdiff.results import OutputReport, UserMeasureReport, severity
from ortdiff.text import name_matches
from ortdiff.user_measures import UserMeasure

_TIE_BREAKER = 1e-3  # the weight of an output's distance beside a user's measure, which may not move at all


@dataclass(frozen=True)
class Measured:
    """A user's measure on one input set."""

    value: float  # NaN if it could not be computed
    shortfall: float  # how far it is from what the reference's own outputs score


@dataclass(frozen=True)
class Assessment:
    """By the model's own names for its outputs."""

    outputs: Mapping[str, Assessed]
    measured: Mapping[str, Measured] = field(default_factory=dict)  # by the measure's name

    @property
    def failing(self) -> list[str]:
        """The model's real outputs come before its cache tensors."""
        names = [name for name, output in self.outputs.items() if output.spoiled]
        return sorted(names, key=lambda name: self.outputs[name].report.is_cache)

    def error(self, names: Sequence[str]) -> float:
        """The root mean square of these outputs' errors: relative, or by the user's measure that they are held to."""
        return math.sqrt(sum(self.outputs[name].error ** 2 for name in names) / max(1, len(names)))

    @property
    def telling(self) -> list[str]:
        """The outputs by whose error a cause is measured: those that fail, and caches only for want of others."""
        names = self.failing or list(self.outputs)
        return [name for name in names if not self.outputs[name].report.is_cache] or names


@dataclass(frozen=True)
class Standard:
    outputs: Mapping[str, Output]
    measures: Sequence[UserMeasure] = ()
    required: Sequence[Requirement] = ()  # of those measures

    def assess(self, actual: Mapping[str, Value]) -> Assessment:
        assessed = {name: output.assess(actual[name]) for name, output in self.outputs.items()}
        for name, settled in self._settled(actual, [name for name, each in assessed.items() if each.spoiled]).items():
            assessed[name] = self.outputs[name].assess(actual[name], settled)
        measured, bounds = {}, dict[str, list[tuple[Requirement, Measured]]]()
        for measure in self.measures:
            result, read = self._measured(measure, actual, assessed)
            measured[measure.name] = result
            for name in read:
                assessed[name].report.user_measures.append(UserMeasureReport(measure.name, result.value, result.value))
            for wish in (wish for wish in self.required if wish.measure == measure.name):
                for name in [name for name in read if name_matches(self.outputs[name].name, wish.output)] or read:
                    bounds.setdefault(name, []).append((wish, result))
        assessed |= {name: _held_to(own, assessed[name]) for name, own in bounds.items()}
        held = {name for name, output in self.outputs.items() if output.requirements or name in bounds}
        for name, output in self.outputs.items():
            # A cache is judged by what is computed from it, where that has been given a bound of its own.
            if name not in held and held.intersection(output.cache_of or ()) and assessed[name].error < math.inf:
                assessed[name] = replace(assessed[name], spoiled=None)
        return Assessment(assessed, measured)

    def around(self, expected: Mapping[str, Value]) -> "Standard":
        return replace(self, outputs={name: replace(o, expected=expected[name]) for name, o in self.outputs.items()})

    def counted(self, name: str, actual: Value, instead: Value = None) -> Value:
        """With the reference's values, or those `instead`, in the elements that do not count."""
        output = self.outputs[name]
        other = output.expected if instead is None else instead
        if output.ignored is None or wrong_form(actual, output.expected) or wrong_form(actual, other):
            return actual
        got = as_one_tensor(actual)
        return np.where(output.ignored & np.isfinite(got), as_one_tensor(other), got)

    def is_close(self, actual: Mapping[str, Value], other: Mapping[str, Value] | None = None) -> bool:
        """To the reference's outputs, ties aside, or to `other`."""

        def is_off(name: str, expected: Value) -> bool:
            return not is_close(self.counted(name, actual[name]), expected, self.outputs[name].tolerance.precision)

        if other is not None:
            return not any(is_off(name, self.counted(name, other[name])) for name in self.outputs)
        off = [name for name, output in self.outputs.items() if is_off(name, output.expected)]
        settled = self._settled(actual, off)
        return not any(name not in settled or is_off(name, settled[name].expected) for name in off)

    def _settled(self, actual: Mapping[str, Value], failing: Sequence[str]) -> dict[str, Settled]:
        """No tie makes a NaN, so there the reference need not run again."""
        tied = {name: output.ties for name, output in self.outputs.items() if output.ties}
        failing = [name for name in failing if name in tied and not _has_nan(actual[name])]
        tolerances = {name: DEFAULTS[self.outputs[name].tolerance.precision] for name in tied}
        return tied[failing[0]].settle(actual, failing, tolerances) if failing else {}

    def _measured(
        self, measure: UserMeasure, actual: Mapping[str, Value], assessed: Mapping[str, Assessed]
    ) -> tuple[Measured, list[str]]:
        """With the outputs that it reads. It sees the CPU's own choices, so that it tells what the ties changed."""
        reference = {o.name: o.ties.plain.outputs[name] if o.ties else o.expected for name, o in self.outputs.items()}
        ideal, read = measure(reference, reference)
        try:
            value, also_read = measure({o.name: actual[name] for name, o in self.outputs.items()}, reference)
        except OrtdiffError:
            if all(each.report.distance is not None for each in assessed.values()):
                raise
            value, also_read = math.nan, set()  # a NaN or another shape is the model's failure, not the measure's
        names = [name for name, output in self.outputs.items() if output.name in read | also_read]
        shortfall = 0.0 if value == ideal else abs(value - ideal) if math.isfinite(value - ideal) else math.inf
        return Measured(value, shortfall), names or list(self.outputs)


def _held_to(bounds: Sequence[tuple[Requirement, Measured]], assessed: Assessed) -> Assessed:
    """They stand in for its tolerance and its shape, but not for another requirement, and they admit no NaN."""
    report, before = assessed.report, assessed.spoiled
    if report.nonfinite or (before and before.miss):
        return assessed
    misses = [Miss(w.measure, m.value, w.at_least, w.bound) for w, m in bounds if not w.is_met(m.value)]
    error = max(each.shortfall for _, each in bounds) + _TIE_BREAKER * (
        1 if report.distance is None else report.distance
    )
    report.within_tolerance = not misses
    spoiled = (
        Spoiled((report.name,), int(report.is_cache), report.atol, report.error, miss=misses[0]) if misses else None
    )
    return replace(assessed, spoiled=spoiled, error=error)


def _has_nan(value: Value) -> bool:
    return is_float(value) and bool(np.isnan(value).any())


def worst_outputs(by_target: Sequence[Sequence[Assessment]]) -> list[OutputReport]:
    """Each output as it was on its worst input set and target. A user's measure is told for its worst target."""
    every = [assessment for sets in by_target for assessment in sets]
    told = {}
    for name in every[0].measured if every else ():
        sets = max(filter(None, by_target), key=lambda sets: max(each.measured[name].shortfall for each in sets))
        values = [each.measured[name] for each in sets]
        worst = max(values, key=lambda each: each.shortfall)
        told[name] = UserMeasureReport(name, worst.value, fmean(each.value for each in values), len(values))
    reports = []
    for name in every[0].outputs if every else ():
        runs = [each.outputs[name] for each in every]
        report = max(runs, key=_badness).report
        reports.append(
            replace(
                report,
                ties=max(run.report.ties for run in runs),
                is_empty=all(run.report.is_empty for run in runs),
                user_measures=[told[each.name] for each in report.user_measures],
            )
        )
    return reports


def _badness(run: Assessed) -> tuple[bool, bool, bool, float]:
    report = run.report
    return bool(run.spoiled), not report.within_tolerance, severity(report) == math.inf, report.atol or 0.0
