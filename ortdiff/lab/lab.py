"""The one way to run a variant of a model."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property

from ortdiff.errors import CannotRun, TargetFailed
from ortdiff.judge.outputs import Standard
from ortdiff.lab.experiment import Alone, Exact, Experiment, Given, Result, Whole
from ortdiff.lab.hybrid import run_hybrid
from ortdiff.model.piece import is_constant
from ortdiff.observe.failures import brief
from ortdiff.observe.run import Outputs, Run, Shipment, refuse_exotic_outputs, ship
from ortdiff.targets.base import Target, TargetSettings


class Lab:
    """Experiments on one target, with the input sets that `runs` observed. A failure counts only if it repeats."""

    def __init__(self, runs: Sequence[Run], target: Target, early: Sequence[Outputs] | None = None) -> None:
        """`early` are the outputs as shipped, where they are known already."""
        self.runs, self.target, self._early = runs, target, early
        self.flukes: list[str] = []  # the failures that did not repeat
        self._remembered: dict[Experiment, Result] = {}
        self._plain: dict[int, Standard] = {}

    @cached_property
    def shipped(self) -> list[Result]:
        """For each input set: what users get."""
        refuse_exotic_outputs(self.runs[0].standard, self.target)
        if self._early is None:
            return self.in_order()
        return [Result(run.standard.assess(got), got) for run, got in zip(self.runs, self._early, strict=True)]

    def in_order(self, settings: TargetSettings | None = None) -> list[Result]:
        """Every input set, on one session."""
        *earlier, last = range(len(self.runs))
        return self._whole(Whole(last, tuple(earlier), settings=settings))

    def run(self, experiment: Experiment) -> Result:
        """What holds no tensors is remembered."""
        if experiment in self._remembered:
            return self._remembered[experiment]
        result = self._whole(experiment)[-1] if isinstance(experiment, Whole) else self._hybrid(experiment)
        if not result.outputs:
            self._remembered[experiment] = result
        return result

    def plain_standard(self, input_set: int) -> Standard:
        """Around what the CPU gives, which a reference that took over something of the target's is not."""
        run = self.runs[input_set]
        if run.is_corrected and input_set not in self._plain:
            self._plain[input_set] = run.standard.around(run.reference.line.compute(list(run.standard.outputs)))
        return self._plain.get(input_set, run.standard)

    def _whole(self, experiment: Whole) -> list[Result]:
        runs = [self.runs[number] for number in (*experiment.after, experiment.input_set)]
        shipments = [_part(run.shipment, runs[-1].shipment, experiment) for run in runs]
        with self.target.configured(experiment.settings) if experiment.settings else nullcontext():
            got = self.ship(shipments, experiment.exposed or ())
        return [
            Result(None, failure=brief(str(outputs)))
            if isinstance(outputs, TargetFailed)
            else Result(run.standard.assess(outputs) if experiment.exposed is None else None, outputs)
            for run, outputs in zip(runs, got, strict=True)
        ]

    def ship(self, shipments: Sequence[Shipment], exposed: Sequence[str] = ()) -> list[Outputs | TargetFailed]:
        """For models that were not observed, such as the drafts of a repair."""
        results = ship(shipments, self.target, exposed)
        if any(isinstance(result, TargetFailed) for result in results):
            for place, again in enumerate(ship(shipments, self.target, exposed)):
                if isinstance(first := results[place], TargetFailed):
                    results[place] = again
                    self.flukes += [] if isinstance(again, TargetFailed) else [brief(str(first))]
        if any(isinstance(result, TargetFailed) for result in results):
            self.target.require_working()
        return results

    def _hybrid(self, experiment: Exact | Alone | Given) -> Result:
        run = self.runs[experiment.input_set]
        try:
            try:
                outputs = run_hybrid(experiment, run, self.target)
            except TargetFailed:
                outputs = run_hybrid(replace(experiment, afresh=True), run, self.target)
        except (TargetFailed, CannotRun) as failure:
            return Result(None, failure=brief(str(failure)))
        standard = run.standard if isinstance(experiment, Exact) else self.plain_standard(experiment.input_set)
        return Result(standard.assess(outputs))


def _part(shipment: Shipment, last: Shipment, experiment: Whole) -> Shipment:
    """Earlier sets run the last one's nodes, or they would not share its session."""
    if experiment.exposed is None:
        return shipment
    if experiment.length is None:
        return replace(shipment, nodes=last.line.nodes)
    nodes = [node for node in last.line.nodes if not is_constant(node)][: experiment.length]
    inner = {name for node in nodes for name in node.reads}.difference(last.names.values())
    ends = {name: name for node in nodes for name in node.writes if name not in inner}
    return replace(shipment, nodes=nodes, names=ends)
