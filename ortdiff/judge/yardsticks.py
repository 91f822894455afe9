"""The user's own measures, and the bounds on them, for one input set."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from ortdiff.errors import OrtdiffError
from ortdiff.evidence import Miss, Spoiled
from ortdiff.judge.one_output import Assessed, Output
from ortdiff.model.graph import Value
from ortdiff.requirement import Requirement
from ortdiff.results import UserMeasureReport
from ortdiff.text import name_matches
from ortdiff.user_measures import UserMeasure

_TIE_BREAKER = 1e-3  # the weight of an output's distance beside a measure, which a small change may not move at all


@dataclass(frozen=True)
class Measured:
    name: str
    value: float  # NaN if it could not be computed
    badness: float  # orders the values of several input sets
    shortfall: float  # how far it is from what the reference's own outputs score; 0 if that is not known
    read: Sequence[str]  # the outputs that it is told with
    replaced: Sequence[str]  # those for whose tolerance its bounds stand in
    miss: Miss | None


@dataclass(frozen=True)
class Yardstick:
    measure: UserMeasure
    bounds: Sequence[Requirement]
    outputs: Mapping[str, Output]

    def of(self, actual: Mapping[str, Value], *, is_broken: bool) -> Measured:
        """If an output `is_broken`, by a NaN or another shape, an error is the model's and not the measure's."""
        ideal, read = self._ideal
        try:
            value, read = self.measure({o.name: actual[name] for name, o in self.outputs.items()}, self._reference)
        except OrtdiffError:
            if not is_broken:
                raise
            value = math.nan
        names = [name for name, output in self.outputs.items() if output.name in read]
        replaced = [name for name in names if any(name_matches(self.outputs[name].name, b.output) for b in self.bounds)]
        misses = (Miss(b.measure, value, b.at_least, b.bound) for b in self.bounds if not b.is_met(value))
        shortfall = abs(value - ideal) if math.isfinite(ideal) else 0.0
        if self.bounds or not math.isfinite(ideal):  # such as a signal-to-noise ratio
            badness = -value if all(bound.at_least for bound in self.bounds) else value
        else:
            badness = shortfall
        if math.isnan(value):
            badness = shortfall = math.inf
        told = names or list(self.outputs)
        return Measured(self.measure.name, value, badness, shortfall, told, replaced, next(misses, None))

    @cached_property
    def _reference(self) -> dict[str, Value]:
        """With the CPU's own choices, so that the measure tells what the ties have changed."""
        return {o.name: o.ties.plain.outputs[name] if o.ties else o.expected for name, o in self.outputs.items()}

    @cached_property
    def _ideal(self) -> tuple[float, set[str]]:
        with suppress(OrtdiffError):  # it may divide by the error
            return self.measure(self._reference, self._reference)
        return math.nan, set()


def held_to(measured: Sequence[Measured], name: str, assessed: Assessed) -> Assessed:
    """Bounds stand in for an output's tolerance and its shape, but not for other bounds, and they admit no NaN."""
    own = [each for each in measured if name in each.read]
    report = replace(assessed.report, user_measures=[UserMeasureReport(m.name, m.value, m.value) for m in own])
    deciding = [each for each in own if name in each.replaced or each.miss]
    if not deciding or report.nonfinite or (assessed.spoiled and assessed.spoiled.miss):
        return replace(assessed, report=report)
    miss = next((each.miss for each in deciding if each.miss), None)
    spoiled = Spoiled((report.name,), int(report.is_cache), report.atol, report.error, miss=miss) if miss else None
    error = max(each.shortfall for each in deciding) + _TIE_BREAKER * min(assessed.error, 1.0)
    return replace(assessed, report=replace(report, within_tolerance=not miss), spoiled=spoiled, error=error)


def over_sets(by_target: Sequence[Sequence[Sequence[Measured]]]) -> dict[str, UserMeasureReport]:
    """Each measure's worst value, and its mean on the target that gave that."""
    found: dict[str, list[Sequence[Measured]]] = {}
    for values in (values for sets in by_target for values in zip(*sets, strict=True)):
        found.setdefault(values[0].name, []).append(values)
    told = {}
    for name, targets in found.items():
        worst, own = max(((each, values) for values in targets for each in values), key=lambda pair: pair[0].badness)
        told[name] = UserMeasureReport(name, worst.value, sum(each.value for each in own) / len(own), len(own))
    return told
