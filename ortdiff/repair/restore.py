"""Make a variant pass by giving it back the fewest bytes of its original."""

import math
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

from ortdiff.errors import TargetFailed
from ortdiff.lab.experiment import Alone, Result
from ortdiff.lab.lab import Lab
from ortdiff.model.graph import Model
from ortdiff.model.slicing import with_overrides, without
from ortdiff.observe.run import Run, Shipment
from ortdiff.repair.restore_graft import Part, grafted, weight_bytes
from ortdiff.repair.restore_parts import Parts
from ortdiff.repair.restore_search import MEASUREMENTS, costs_of, fewest_bytes, heavy_and_light
from ortdiff.targets.base import Target

_AS_GOOD = 1.25  # times the error that is left with everything restored, which is the target's own


class _OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class Point:
    """A choice of parts, as shipped."""

    parts: frozenset[Part]
    growth: int  # in bytes
    worst: Result  # of the input sets


class Restorer:
    def __init__(self, lab: Lab, blamed: Collection[str], deadline: float) -> None:
        """The `blamed` nodes are restored whatever the outputs say."""
        self._lab, self._deadline, self._tell = lab, deadline, lab.runs[0].ledger.requests.progress
        self.parts = Parts(lab.runs, blamed)
        self.needed = frozenset(self.parts.holding(blamed))
        self.as_given = Point(frozenset(), 0, _worst(lab.shipped))
        self.points = {self.as_given.parts: self.as_given}
        self.stopped: Literal["time", "interrupt"] | None = None
        self._labs, self._costs = [lab], dict[Part, float]()
        self._bytes = weight_bytes(self.model(()).constants.values())

    def model(self, parts: Collection[Part]) -> Model:
        return grafted(self.parts.pairing, parts)

    def search(self) -> Point:
        if self.point(self.needed).worst.passes:
            return self.point(self.needed)
        try:
            found = self._fewest(0.0)
            # Then the target is off with the original too, and the most that can be had is to be as near as that.
            if not found.worst.passes and (error := found.worst.error()) < math.inf:
                found = self._fewest(_AS_GOOD * error)
            return found if found.worst.error() < math.inf or found.worst.passes else self.point(self.needed)
        except _OutOfTime:
            self.stopped = "time"
            return self._best_so_far() or self.point(self.parts.all)
        except KeyboardInterrupt:
            if not (best := self._best_so_far()):
                raise
            self.stopped = "interrupt"
            return best

    def _best_so_far(self) -> Point | None:
        passing = (point for point in self.points.values() if point.worst.passes and point.parts >= self.needed)
        return min(passing, key=lambda point: point.growth, default=None)

    def also_on(self, target: Target) -> bool:
        """From now on a point must pass there too. Whether that is new."""
        if any(lab.target is target for lab in self._labs):
            return False
        self._labs.append(Lab(self._lab.runs, target))
        self.points = {parts: point for parts, point in self.points.items() if not point.worst.passes}
        return True

    def point(self, parts: Collection[Part]) -> Point:
        if (chosen := frozenset(parts)) not in self.points:
            self._tell("trying what to restore", 0, 0)
            model, results = self.model(chosen), list[Result]()
            for lab in self._labs:
                results += self._results(model, lab) if all(result.passes for result in results) else []
            growth = weight_bytes(model.constants.values()) - self._bytes
            self.points[chosen] = Point(chosen, growth, _worst(results))
        return self.points[chosen]

    def _results(self, model: Model, lab: Lab) -> list[Result]:
        shipped = lab.ship([_shipment(model, run) for run in lab.runs])
        return [
            Result(None, failure=str(got))
            if isinstance(got, TargetFailed)
            else Result(self._lab.plain_standard(number).assess(got))
            for number, got in enumerate(shipped)
        ]

    def _fewest(self, error: float) -> Point:
        """First of the heavy parts, with every light one restored, and then of the light ones."""

        def is_enough(settled: Collection[Part], parts: Collection[Part]) -> bool:
            if time.monotonic() > self._deadline:
                raise _OutOfTime
            worst = self.point(self.needed.union(settled, parts)).worst
            return worst.passes or worst.error() < error

        def fewest(parts: Sequence[Part], settled: Collection[Part]) -> list[Part]:
            return [] if is_enough(settled, ()) else fewest_bytes(self._costs_of(parts), partial(is_enough, settled))

        heavy, light = heavy_and_light([part for part in self.parts.all if part not in self.needed])
        chosen = fewest(heavy, light)
        return self.point(self.needed.union(chosen, fewest(light, chosen) if is_enough(chosen, light) else light))

    def _costs_of(self, parts: Sequence[Part]) -> dict[Part, float]:
        """On the input set that is furthest off, and on others for the branches that it does not take."""
        halfway = (time.monotonic() + self._deadline) / 2
        for number in sorted(range(len(self._lab.runs)), key=lambda each: -self._lab.shipped[each].error()):
            seen = [part for part in parts if number in self.parts.seen_in[part] and part not in self._costs]
            self._costs |= self._measured_on(number, seen, halfway)
        return {part: self._costs[part] for part in parts}

    def _measured_on(self, number: int, parts: Sequence[Part], deadline: float) -> dict[Part, float]:
        shipped, reports, runs = self._lab.shipped[number], self._lab.runs[number].ledger.nodes, 0
        telling = shipped.assessment.telling if shipped.assessment else None

        def error_alone(group: Sequence[Part]) -> float | None:
            nonlocal runs
            self._tell("ranking what to restore", runs := runs + 1, MEASUREMENTS)
            experiment = Alone(number, frozenset(part.nodes[-1] for part in group), optimised=True)
            return self._lab.run(experiment).error(telling) if time.monotonic() < deadline else None

        def local_error(part: Part) -> float:
            return max(tensor.local_error or 0.0 for tensor in reports[part.nodes[-1].index].outputs)

        return costs_of(parts, error_alone, local_error)


def _shipment(model: Model, run: Run) -> Shipment:
    """With the run's draws in place of its random nodes."""
    feeds = run.shipment.feeds
    drawn = {model.producers[name].index for name in feeds if name in model.producers}
    return Shipment(with_overrides(model, feeds), without(model.graph.nodes, drawn), feeds, run.shipment.names)


def _worst(results: Sequence[Result]) -> Result:
    return max(results, key=lambda result: (not result.passes, result.error()))
