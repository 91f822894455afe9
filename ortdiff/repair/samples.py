"""Input sets with what the original gives for them on the CPU, which every draft is held to."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from ortdiff.errors import CannotRun, OrtdiffError, TargetFailed
from ortdiff.hunt.varied import Variations, Varied
from ortdiff.judge.floor import Departure, Floor, are_slight
from ortdiff.judge.observation import OMITTED, Values
from ortdiff.judge.outputs import Output, Standard
from ortdiff.judge.wgsl import FLOAT16, is_float
from ortdiff.lab.experiment import Result
from ortdiff.model.graph import Model, Node, Value
from ortdiff.model.inputs.declared import declared_inputs
from ortdiff.model.inputs.stepping import typed
from ortdiff.model.piece import Piece
from ortdiff.model.slicing import with_overrides, without
from ortdiff.observe.cpu import ModelCpu
from ortdiff.observe.failures import brief
from ortdiff.observe.ledger import Requests
from ortdiff.observe.lockstep import walk
from ortdiff.observe.run import Outputs, Run, Shipment
from ortdiff.repair.ranges import Ranges
from ortdiff.search.floor import measure_floors
from ortdiff.targets.base import Capabilities, Outcome, Target, TargetSettings

# The work of the largest varied input, in elements written. A CPU does that in about a second.
LARGEST_WORK = 1e8
# A search takes what just passes, which the next input then fails. So what float16 adds must fit twice.
_SPARE = 2


@dataclass(eq=False)
class Sample:
    label: str  # empty for a given set
    feeds: Mapping[str, Value]
    run: Run  # of the original
    standard: Standard
    work: float
    breaks_ground: bool  # it ran a node that no earlier set did
    floors: dict[str, Floor] = field(default_factory=dict)  # of the outputs that float32 alone moves beyond tolerance
    beyond_floor: list[Result] = field(default_factory=list)  # those for which none was found
    in_float32: Result | None = None  # of a varied set that noise takes beyond tolerance, on the target
    milder: Varied | None = None

    def feeds_for(self, model: Model) -> dict[str, Value]:
        return typed(self.feeds, declared_inputs(model))

    def shipment(self, model: Model) -> Shipment:
        """With the original's draws in place of its random nodes."""
        feeds = {**self.run.shipment.feeds, **self.feeds_for(model)}
        drawn = {model.producers[name].index for name in feeds if name in model.producers}
        names = {name: name for name in model.graph.outputs}
        return Shipment(with_overrides(model, feeds), without(model.graph.nodes, drawn), feeds, names)

    def result(self, got: Outputs | TargetFailed) -> Result:
        if isinstance(got, TargetFailed):
            return Result(None, failure=brief(str(got)))
        outputs = {name: with_nans_of(output.expected, got[name]) for name, output in self.standard.outputs.items()}
        return Result(self.standard.assess(outputs), outputs)

    def is_finite(self, result: Result) -> bool:
        """Wherever the original is, though its shapes may differ."""
        return bool(result.assessment) and all(self._departure(result, name).is_finite for name in result.outputs)

    def is_unstable(self, original: Result) -> bool:
        """Whether the original fails on the target by no more than rounding noise moves it on the CPU."""
        if original.passes or not original.assessment:
            return False
        floors = measure_floors(self.run, original.outputs)
        return all(name in floors and floors[name].admits for name in original.assessment.failing)

    def within_floor(self, result: Result, wide: Result | None) -> Result:
        """`wide` is the same model with all its arithmetic in float32, and None if this is that one.

        What float16 adds to it is no floor. It must be slight, and leave the outputs about as far off as they were.
        For a varied set either will do, since one such as a single token may be mostly noise in float32 too.
        """
        if result.passes or not result.assessment:
            return result
        if self.in_float32:
            holds = self.is_near(result, self.in_float32) or self._is_about_as_far(result, self.in_float32)
        elif self.label:
            return result
        elif wide:
            has_floors = self.floors.keys() >= set(result.assessment.failing)
            holds = has_floors and self.is_near(result, wide) and self._is_about_as_far(result, wide)
        else:
            holds = self._is_noise(result)
        if not holds:
            return result
        assessed = dict(result.assessment.outputs)
        for name in result.assessment.failing:
            report = replace(assessed[name].report, floor=self.floors[name].distance if name in self.floors else None)
            assessed[name] = replace(assessed[name], report=report, spoiled=None)
        return replace(result, assessment=replace(result.assessment, outputs=assessed))

    def has_room(self, result: Result, wide: Result) -> bool:
        """For other inputs. A result within a floor has been given that room already."""
        return bool(self.in_float32 or self.floors) or self._farther(result, wide).passes

    def is_near(self, result: Result, other: Result) -> bool:
        """To another run on the target, whose shapes may not be the reference's."""
        if not result.assessment or not other.assessment:
            return False
        outputs = self.standard.outputs.items()
        around = Standard({name: Output(each.name, other.outputs[name], each.tolerance) for name, each in outputs})
        return are_slight(around.assess(result.outputs))

    def _is_noise(self, result: Result) -> bool:
        assert result.assessment
        if not self.floors and not any(result is other for other in self.beyond_floor) and result.error() < np.inf:
            self.beyond_floor.append(result)
            self.floors = {name: f for name, f in measure_floors(self.run, result.outputs).items() if f.admits}
        return all(
            name in self.floors and replace(self.floors[name], seen=self._departure(result, name)).admits
            for name in result.assessment.failing
        )

    def _is_about_as_far(self, result: Result, wide: Result) -> bool:
        assert result.assessment
        seen = self._farther(result, wide)
        return bool(wide.assessment) and all(
            Floor(self._departure(seen, name), [self._departure(wide, name)]).admits
            for name in result.assessment.failing
        )

    def _farther(self, result: Result, wide: Result) -> Result:
        return self.result({name: _farther(got, wide.outputs.get(name)) for name, got in result.outputs.items()})

    def _departure(self, result: Result, name: str) -> Departure:
        assert result.assessment
        return Departure.of(result.assessment.outputs[name].report, self.standard, name, result.outputs[name])


class Sampler:
    """Runs the original on the CPU, and notes its `ranges` on the way."""

    def __init__(self, model: Model, requests: Requests, ranges: Ranges, narrow_outputs: set[str]) -> None:
        self._model, self._ranges, self._narrow_outputs = model, ranges, narrow_outputs
        self._cpu = _Noting(model, ranges)
        self._requests = replace(requests, progress=Requests().progress)

    def sample(self, feeds: Mapping[str, Value], label: str = "", most_work: float = np.inf) -> Sample:
        """Raises `OrtdiffError` if the CPU cannot run it."""
        model = with_overrides(self._model, feeds)
        cpu = self._cpu if model is self._model else _Noting(model, self._ranges)
        cpu.most_work, known = most_work, len(self._ranges.ran)
        self._ranges.start(is_given=not label)
        try:
            run = walk(model, _Mirror(cpu.results), feeds, replace(self._requests, cpu=lambda _: cpu))
        finally:
            cpu.results.clear()
            cpu.most_work = None
        outputs = {
            name: replace(output, tolerance=replace(output.tolerance, precision=FLOAT16))
            for name, output in run.standard.outputs.items()
            if name in self._narrow_outputs
        }
        standard = replace(run.standard, outputs={**run.standard.outputs, **outputs})
        return Sample(label, feeds, run, standard, self._ranges.spent, len(self._ranges.ran) > known)

    def of(self, varied: Varied, most_work: float = np.inf) -> Sample:
        return replace(self.sample(varied.feeds, varied.label, most_work), milder=varied.milder)

    def varied(self, given: Sequence[Sample]) -> Iterator[Sample]:
        """Of each variation, the first attempt that the original runs on.

        A set is varied if it was the first to run some node, so each branch gets other sizes and values too.
        """
        pending = [sample for sample in given if sample.breaks_ground]
        for number, base in enumerate(pending):
            variations = Variations(self._model, base.feeds, self._requests.seed, base.run.walked)
            most_work = 4 * max(LARGEST_WORK, 2 * base.work)  # the work of attention grows faster than its input
            lead = base.label or f"set {given.index(base) + 1}"
            for attempts in variations.all(LARGEST_WORK / max(1.0, base.work), with_branches=not base.label):
                for varied in attempts:
                    with suppress(OrtdiffError):
                        sample = self.of(varied.after(lead) if number else varied, most_work)
                        pending += [sample] * sample.breaks_ground
                        yield sample
                        break


class _Noting(ModelCpu):
    def __init__(self, model: Model, ranges: Ranges) -> None:
        super().__init__(model, to_the_bit=False)
        self._ranges = ranges
        self.results: dict[str, Value] = {}  # until the mirror has taken them
        self.most_work: float | None = None  # None outside a walk

    def outputs_of(self, node: Node, values: Values) -> list[Value]:
        outputs = super().outputs_of(node, values)
        if self.most_work is not None:
            self.results.update(zip(node.outputs, outputs, strict=True))
            tensors = (
                [value if isinstance(value, np.ndarray) else OMITTED for value in each]
                for each in ([values.get(name) for name in node.inputs], outputs)
            )
            self._ranges.note(node, *tensors)
            if self._ranges.spent > self.most_work:
                raise CannotRun("it takes too long")
        return outputs


class _Mirror(Target):
    """Gives what the reference gave, so that a walk yields the standard and the hazards for the price of one run."""

    name, description, settings = "reference", "the reference itself", TargetSettings()
    capabilities = Capabilities(is_runtime=False, runs_ahead=False)

    def __init__(self, results: dict[str, Value]) -> None:
        self._results = results

    def run(self, piece: Piece, feeds: Mapping[str, Value]) -> Outcome:
        tensors = {name: self._results.pop(name) for name in piece.wanted}
        return Outcome(tensors, {node.index: "target" for node in piece.nodes})


def with_nans_of(expected: Value, value: Value) -> Value:
    """Where the original has a NaN, any value will do."""
    if is_float(value) and is_float(expected) and value.shape == expected.shape and np.isnan(expected).any():
        return np.where(np.isnan(expected), value.dtype.type(np.nan), value)
    return value


def _farther(value: Value, start: Value) -> Value:
    is_alike = is_float(value) and is_float(start) and value.shape == start.shape
    return start + _SPARE * (value - start) if is_alike else value  # type: ignore[operator]
