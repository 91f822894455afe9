"""The standard that a model's outputs are held to, for one input set."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ortdiff.judge.compare import as_one_tensor, is_close, wrong_form
from ortdiff.judge.one_output import Assessed as Assessed
from ortdiff.judge.one_output import Output as Output
from ortdiff.judge.ties import Settled
from ortdiff.judge.wgsl import is_float
from ortdiff.judge.yardsticks import Measured, Yardstick, held_to, over_sets
from ortdiff.model.graph import Value
from ortdiff.results import OutputReport, severity


@dataclass(frozen=True)
class Assessment:
    """By the model's own names for its outputs."""

    outputs: Mapping[str, Assessed]
    measured: Sequence[Measured] = ()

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
    measures: Sequence[Yardstick] = ()

    def assess(self, actual: Mapping[str, Value]) -> Assessment:
        assessed = {name: output.assess(actual[name]) for name, output in self.outputs.items()}
        for name, settled in self._settled(actual, [name for name, each in assessed.items() if each.spoiled]).items():
            assessed[name] = self.outputs[name].assess(actual[name], settled)
        is_broken = any(each.error == math.inf for each in assessed.values())
        measured = [measure.of(actual, is_broken=is_broken) for measure in self.measures]
        assessed = {name: held_to(measured, name, each) for name, each in assessed.items()}
        held = {name for name, output in self.outputs.items() if output.requirements}
        held.update(*(each.replaced for each in measured))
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
        settled = tied[failing[0]].settle(actual, failing) if failing else {}
        # A blend of evaluations comes nearer to anything, so it counts only where it leaves nothing to explain.
        return {
            name: each
            for name, each in settled.items()
            if not (each.is_blend and replace(self.outputs[name], requirements=()).assess(actual[name], each).spoiled)
        }


def _has_nan(value: Value) -> bool:
    return is_float(value) and bool(np.isnan(value).any())


def worst_outputs(by_target: Sequence[Sequence[Assessment]]) -> list[OutputReport]:
    """Each output as it was on its worst input set and target. A user's measure is told for its worst target."""
    every = [assessment for sets in by_target for assessment in sets]
    told = over_sets([[each.measured for each in sets] for sets in by_target])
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
