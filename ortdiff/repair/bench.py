"""Where a repair is tried: the targets, the input sets that every draft is held to, and the time that is left."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, islice, repeat, takewhile, tee
from typing import Literal

from ortdiff.errors import OrtdiffError, TargetFailed
from ortdiff.findings import CAUSES, Finding
from ortdiff.hunt.varied import Variations
from ortdiff.lab.experiment import Result
from ortdiff.lab.lab import Lab
from ortdiff.lab.subject import Subject
from ortdiff.lab.targets import OWN
from ortdiff.model.graph import Model, Value
from ortdiff.model.slicing import ancestors
from ortdiff.observe.ledger import Requests
from ortdiff.observe.run import Outputs, Run, ship_each
from ortdiff.repair.changes import Change, Conversion, Outcome
from ortdiff.repair.draft import Draft
from ortdiff.repair.edit import FLOAT16
from ortdiff.repair.masks import masked
from ortdiff.repair.plan import applied
from ortdiff.repair.ranges import Ranges
from ortdiff.repair.retype import float_type
from ortdiff.repair.samples import Sample, Sampler
from ortdiff.results import Comparison, NodeReport, TargetReport
from ortdiff.search.discarding import is_discarded
from ortdiff.search.localise import Localiser
from ortdiff.targets import open_target
from ortdiff.targets.base import Target, TargetSettings

_COMPARISON = 6  # trials that the last comparison is expected to take, with the run of the written file
_TIMED_RUNS = 3
_TIMED_SECONDS = 1.0  # after which no further run is begun
_SLOW_SECONDS = 5.0  # beside a run this long, compiling shaders hardly counts


class OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class Assignment:
    """What is to be repaired, and what the layers above lend for it."""

    model: Model
    draft: Draft  # the same
    input_sets: Sequence[Mapping[str, Value]]
    requests: Requests
    main: Target  # on which drafts are tried
    target: Callable[[str], Target]  # another one, by its name
    compare: Callable[[Model, Sequence[Mapping[str, Value]], Requests], Comparison]  # as `ortdiff MODEL` would
    passes: Callable[[Comparison], bool]
    wanted: Callable[[Comparison], list[Finding]]  # what fails, and hazards too unless they are allowed or waived
    to: Conversion | None = None
    deadline: float = math.inf  # of `time.monotonic`
    given: Sequence[Finding] = ()  # from a device that is out of reach


@dataclass(frozen=True)
class Trial:
    """A model's outputs as shipped, for each sample."""

    results: Mapping[Sample, Result]
    seconds: float | None = None  # of a run of the first one, where that was timed

    @property
    def passes(self) -> bool:
        return not self.failing

    @property
    def error(self) -> float:
        return max(result.error() for result in self.results.values())

    @property
    def failing(self) -> list[Sample]:
        return [sample for sample, result in self.results.items() if not result.passes]

    def of(self, samples: Sequence[Sample]) -> "Trial":
        return Trial({sample: self.results[sample] for sample in samples})

    @property
    def worst_sample(self) -> Sample:
        return max(self.results, key=lambda sample: (not self.results[sample].passes, self.results[sample].error()))

    @property
    def worst(self) -> Result:
        return self.results[self.worst_sample]


@dataclass(frozen=True)
class Repaired:
    changes: Sequence[Change]
    trial: Trial | None  # on the given inputs; None for a model that needs no change
    comparison: Comparison | None = None  # None if there was no time for it
    varied: Sequence[tuple[str, Outcome]] = ()
    stopped: Literal["time", "interrupt"] | None = None


@dataclass
class Bench:
    assignment: Assignment
    stack: ExitStack
    further: list[Sample] = field(default_factory=list)  # varied sets that a draft has failed on
    slowest: float = 0.0  # seconds, of a trial
    _results: dict[object, dict[Sample, Result]] = field(default_factory=dict)
    _last: tuple[object, Draft, Model] | None = None

    @cached_property
    def ranges(self) -> Ranges:
        return Ranges({value.name or "" for value in masked(self.assignment.draft)})

    @cached_property
    def given(self) -> list[Sample]:
        self.tell("running the original")
        return [self._sampler.sample(feeds) for feeds in self.assignment.input_sets]

    @cached_property
    def varied(self) -> list[Sample]:
        """They may take a quarter of the time that is left."""
        until, found = time.monotonic() + self.left / 4, list[Sample]()
        self.tell("running the original on varied inputs")
        for sample in self._sampler.varied(self.given):
            found.append(sample)
            if time.monotonic() > until:
                break
        return found

    def add_milder(self, failing: Sequence[Sample]) -> None:
        """Varied sets that go less far, in case these are beyond the original too."""
        for sample in failing:
            with suppress(OrtdiffError):
                self.varied.extend([self._sampler.of(sample.milder)] if sample.milder else [])
            sample.milder = None

    @cached_property
    def variations(self) -> Variations:
        return Variations(self.assignment.model, self.given[0].feeds, self.assignment.requests.seed)

    @cached_property
    def simulated(self) -> list[Target]:
        """GPUs whose inexact operations err as far as WGSL allows; none where our own kernels have no adapter."""
        with suppress(OrtdiffError):
            settings = TargetSettings(arithmetic="low"), TargetSettings(arithmetic="high")
            return [self.stack.enter_context(open_target(OWN, each)) for each in settings]
        return []

    @property
    def samples(self) -> list[Sample]:
        return [*self.given, *self.further]

    @property
    def left(self) -> float:
        """The seconds that a search may still take, which leave enough to compare its result."""
        return self.assignment.deadline - time.monotonic() - _COMPARISON * self.slowest

    def tell(self, task: str) -> None:
        self.assignment.requests.progress(task, 0, 0)

    def built(self, changes: Sequence[Change]) -> tuple[Draft, Model]:
        """Raises `Unfit` if a change does not apply."""
        if not changes:
            return self.assignment.draft, self.assignment.model
        if not self._last or self._last[0] != _key(changes):
            draft = applied(self.assignment.draft, changes)
            self._last = _key(changes), draft, draft.loaded()
        return self._last[1:]

    def trial(
        self,
        changes: Sequence[Change],
        task: str,
        wide: Trial | None = None,
        samples: Sequence[Sample] | None = None,
        *,
        is_brief: bool = False,
    ) -> Trial:
        """`wide` is the trial with all arithmetic in float32, if this one has some in float16. Raises `Unfit`.

        A brief one runs the cheapest samples first, and none after one that fails.
        """
        samples, known = self.samples if samples is None else samples, self._results.setdefault(_key(changes), {})

        def so_far() -> Trial:
            ran = (sample for sample in samples if sample in known)
            return Trial({each: each.within_floor(known[each], wide.results[each] if wide else None) for each in ran})

        missing = sorted((each for each in samples if each not in known), key=lambda each: each.work * is_brief)
        if missing and (not is_brief or so_far().passes):
            self.tell(task)
            started = time.monotonic()
            ran = self.run_each(changes, takewhile(lambda _: not is_brief or so_far().passes, missing))
            share = sum(each.work for each in self.given) / max(1.0, sum(each.work for each in ran))
            self.slowest = max(self.slowest, (time.monotonic() - started) * min(1.0, share))
        return so_far()

    def has_run(self, changes: Sequence[Change], sample: Sample) -> bool:
        return sample in self._results.get(_key(changes), ())

    def run(self, model: Model, samples: Sequence[Sample], target: Target) -> dict[Sample, Result]:
        shipped = Lab([], target).ship([sample.shipment(model) for sample in samples])
        return {sample: sample.result(got) for sample, got in zip(samples, shipped, strict=True)}

    def run_each(self, changes: Sequence[Change], samples: Iterator[Sample]) -> list[Sample]:
        """On one session, for later trials to know. The next sample is asked for only when the last has run."""
        model, known = self.built(changes)[1], self._results.setdefault(_key(changes), {})
        samples, taken = tee(samples)
        main, ran = self.assignment.main, list[Sample]()
        with closing(ship_each((sample.shipment(model) for sample in samples), main)) as results:
            for got, sample in zip(results, taken, strict=True):
                ran.append(sample)
                known[sample] = sample.result(got)
        if failed := [sample for sample in ran if known[sample].failure]:  # a failure counts only if it repeats
            known |= self.run(model, failed, main)
        return ran

    def timed(self, model: Model) -> Trial:
        """On the given sets, with the first one's best time. Our own kernels are not what ships, and are not timed."""
        main, started = self.assignment.main, time.monotonic()
        shipments, times = [sample.shipment(model) for sample in self.given], list[float]()
        with closing(ship_each(chain(shipments, repeat(shipments[0])), main)) as results:

            def timed() -> Outputs | TargetFailed:
                started = time.perf_counter()
                result = next(results)
                times.append(math.inf if isinstance(result, TargetFailed) else time.perf_counter() - started)
                return result

            shipped = [timed(), *islice(results, len(shipments) - 1)]
            self.slowest = max(self.slowest, time.monotonic() - started)
            is_timed = main.capabilities.is_runtime and times[0] < math.inf
            while is_timed and times[0] <= _SLOW_SECONDS and len(times) <= _TIMED_RUNS:
                if sum(times[1:]) < _TIMED_SECONDS and time.monotonic() < self.assignment.deadline:
                    timed()
                else:
                    break
        results_of = {sample: sample.result(got) for sample, got in zip(self.given, shipped, strict=True)}
        return Trial(results_of, min(times) if is_timed else None)

    @cached_property
    def before(self) -> Trial:
        """The original's."""
        self.tell("running the original on the target")
        trial = self.timed(self.assignment.model)
        self._results.setdefault(_key([]), {}).update(trial.results)
        return trial

    def finished(self, repaired: Repaired, written: Model) -> tuple[Repaired, Trial | None]:
        """With the written file's own time, and the original's trial, as far as there is time and they are known."""
        assert repaired.trial
        model, original = self.assignment.model, vars(self).get("before")
        try:
            if repaired.stopped != "interrupt" and self.assignment.deadline - time.monotonic() > 2 * self.slowest:
                self.tell("running the written file")
                again = self.timed(written)
                known = repaired.trial.results
                is_alike = all(each.is_near(again.results[each], known[each]) for each in self.given if each in known)
                results = known if is_alike else again.results
                repaired = replace(repaired, trial=Trial(results, again.seconds))
                is_refused = model.stated.mistyped or self.assignment.main.refusals(model)
                original = Trial({self.given[0]: Result(None)}) if is_refused else self.before
        except KeyboardInterrupt:
            repaired = replace(repaired, stopped="interrupt")
        return repaired, original

    def compare(self, changes: Sequence[Change], *, may_stop: bool) -> Comparison:
        """With `may_stop` it raises `OutOfTime` at the deadline."""
        assignment, model = self.assignment, self.built(changes)[1]

        def progress(task: str, done: int, total: int) -> None:
            if may_stop and time.monotonic() > assignment.deadline:
                raise OutOfTime
            assignment.requests.progress(task, done, total)

        feeds = [sample.feeds_for(model) for sample in self.given]
        return assignment.compare(model, feeds, replace(assignment.requests, progress=progress))

    def foreseen(self) -> list[Finding]:
        """The hazards that the reference's values show."""
        return self._wanted([sample.run for sample in self.given], ("hazard",), None)

    def causes(self, changes: Sequence[Change], sample: Sample) -> list[Finding]:
        """What the nodes alone show, without the many runs that weigh each finding.

        No comparison follows for a varied set, so for one the defects that show only as shipped are looked for here.
        """
        model, main = self.built(changes)[1], self.assignment.main
        self.tell("looking for the cause, node by node")
        runs = Subject(model, model, [sample.feeds_for(model)], self.assignment.requests).observe(main)
        found = self._wanted(runs, CAUSES, main)
        if sample.label and not found and main.capabilities.is_runtime:
            found = [case.finding for case in Localiser(Lab(runs, main), 0).defects(is_strict=False)]
        return [replace(each, input_set=self.samples.index(sample)) for each in found]

    def _wanted(self, runs: Sequence[Run], kinds: Sequence[str], target: Target | None) -> list[Finding]:
        findings = [
            replace(case.finding, input_set=number)
            for number, run in enumerate(runs)
            for case in run.ledger.cases
            if case.finding.kind in kinds and not is_discarded(case, run, target)
        ]
        nodes: list[NodeReport] = [node for run in runs for node in run.ledger.nodes.values()]
        main = self.assignment.main
        return self.assignment.wanted(Comparison([TargetReport(main.name, main.description, "nodes")], nodes, findings))

    @cached_property
    def _sampler(self) -> Sampler:
        assignment, model = self.assignment, self.assignment.model
        narrow = set(model.graph.outputs)
        if assignment.to not in ("float16", "float16-weights"):
            halves = {value.name or "" for value in assignment.draft.values() if float_type(value) == FLOAT16}
            computed = {
                model.producers[name] for name in halves & model.producers.keys() if name not in model.constants
            }
            narrow = {name for name in narrow if not computed.isdisjoint(ancestors([name], model.producers))}
        return Sampler(model, assignment.requests, self.ranges, narrow)


def _key(changes: Sequence[Change]) -> object:
    """The same for all that give one model, whatever the reasons."""
    wide = frozenset(name for change in changes if change.widens for name in change.nodes)
    exact = frozenset(name for change in changes if change.keeps_weights for name in change.nodes)
    return wide, exact, tuple((change.rewrite, change.nodes) for change in changes if not change.widens)
