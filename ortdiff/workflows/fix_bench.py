"""Where a repair is tried: the targets, opened once, and the original's outputs that every draft is held to."""

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice, repeat

from ortdiff.errors import OrtdiffError, TargetFailed
from ortdiff.findings import DEFECTS
from ortdiff.judge.outputs import Assessment, Standard
from ortdiff.judge.wgsl import FLOAT16
from ortdiff.model.graph import Model, Value
from ortdiff.model.slicing import with_overrides, without
from ortdiff.observe.lockstep import walk
from ortdiff.observe.run import Outputs, Run, Shipment, ship, ship_each
from ortdiff.results import Comparison, TargetReport
from ortdiff.search.harm import is_discarded
from ortdiff.search.summary import conclude
from ortdiff.targets import open_target
from ortdiff.targets.base import Target, TargetSettings
from ortdiff.workflows.compare import OWN, RUNTIME, Job, check, observe_sets, run_comparison

_TIMED_RUNS = 3
_TIMED_SECONDS = 2.0  # after which no further run is begun
_SLOW_SECONDS = 20.0  # beside a run this long, compiling shaders hardly counts


@dataclass(frozen=True)
class Trial:
    """A model's outputs as shipped, for each input set; None where it gave none."""

    assessments: Sequence[Assessment | None]

    @property
    def passes(self) -> bool:
        return all(each and not each.failing for each in self.assessments)

    @property
    def error(self) -> float:
        return max(each.error(each.telling) if each else math.inf for each in self.assessments)

    def halves(self, other: "Trial") -> bool:
        return self.passes or self.error < other.error / 2


class Bench:
    def __init__(self, job: Job, stack: ExitStack, *, converts: bool) -> None:
        self.job, self._stack, self._converts = job, stack, converts
        self._targets: dict[str, Target] = {}
        options = job.options
        self._is_single = bool(options.target or options.kernels or options.arithmetic)
        self.main = self.target(options.target or OWN) if self._is_single else self._runtime_or_own()
        self.main.admit(job.model)

    def target(self, name: str) -> Target:
        if name not in self._targets:
            settings = self.job.options.target_settings()
            if name == OWN and not self._is_single:
                settings = TargetSettings(adapter=settings.adapter, timeout=settings.timeout)
            self._targets[name] = self._stack.enter_context(open_target(name, settings))
        return self._targets[name]

    @cached_property
    def simulated(self) -> list[Target]:
        """GPUs whose inexact operations err as far as WGSL allows; none where our own kernels have no adapter."""
        with suppress(OrtdiffError):
            settings = TargetSettings(arithmetic="low"), TargetSettings(arithmetic="high")
            return [self._stack.enter_context(open_target(OWN, each)) for each in settings]
        return []

    @cached_property
    def originals(self) -> list[Run]:
        self.tell("running the original")
        job = replace(self.job, progress=None)
        with open_target("ort:cpu", TargetSettings()) as cpu:
            return [walk(with_overrides(job.model, feeds), cpu, feeds, job.requests) for feeds in job.input_sets]

    def tell(self, task: str) -> None:
        if self.job.progress:
            self.job.progress(task, 0, 0)

    def compare(self, model: Model) -> Comparison:
        """Just as `ortdiff MODEL` would."""
        job = replace(self.job, model=model)
        if not self._is_single:
            return run_comparison(job)
        reports_drift = job.options.has_tolerances or "drift" in job.options.fail_on
        return conclude([check(job, self.main)], report_drift=reports_drift)

    def defects(self, model: Model) -> Comparison:
        """What the nodes alone show, without the many runs that weigh each finding."""
        runs = observe_sets(replace(self.job, model=model), self.main)
        findings = [
            replace(case.finding, input_set=number)
            for number, run in enumerate(runs)
            for case in run.ledger.cases
            if case.finding.kind in DEFECTS and not is_discarded(case, run)
        ]
        nodes = [node for run in runs for node in run.ledger.nodes.values()]
        return Comparison([TargetReport(self.main.name, self.main.description, "nodes")], nodes, findings)

    def trial(self, model: Model, target: Target | None = None) -> Trial:
        self.tell("trying a repair")
        return self._assessed(ship(self._shipments(model), target or self.main))

    def timed_trial(self, model: Model) -> tuple[Trial, float | None]:
        """With the first set's best time on that session. Our own kernels are not what ships, and are not timed."""
        if not self.main.capabilities.is_runtime:
            return self.trial(model), None
        self.tell("timing")
        shipments, times = self._shipments(model), list[float]()
        with closing(ship_each(chain(shipments, repeat(shipments[0])), self.main)) as results:

            def timed() -> Outputs | TargetFailed:
                started = time.perf_counter()
                result = next(results)
                times.append(math.inf if isinstance(result, TargetFailed) else time.perf_counter() - started)
                return result

            shipped = [timed(), *islice(results, len(shipments) - 1)]
            while times[0] <= _SLOW_SECONDS and len(times) <= _TIMED_RUNS and sum(times[1:]) < _TIMED_SECONDS:
                timed()
        return self._assessed(shipped), min(times) if times[0] < math.inf else None

    def shipment(self, model: Model, input_set: int) -> Shipment:
        """With the original's draws in place of its random nodes."""
        feeds: Mapping[str, Value] = self.originals[input_set].shipment.feeds
        drawn = {model.producers[name].index for name in feeds if name in model.producers}
        names = {name: name for name in model.graph.outputs}
        return Shipment(with_overrides(model, feeds), without(model.graph.nodes, drawn), feeds, names)

    def _shipments(self, model: Model) -> list[Shipment]:
        return [self.shipment(model, number) for number in range(len(self.originals))]

    def _assessed(self, shipped: Sequence[Outputs | TargetFailed]) -> Trial:
        pairs = zip(self._standards, shipped, strict=True)
        return Trial([None if isinstance(got, TargetFailed) else standard.assess(got) for standard, got in pairs])

    @cached_property
    def _standards(self) -> list[Standard]:
        standards = [run.standard for run in self.originals]
        return list(map(_for_float16, standards)) if self._converts else standards

    def _runtime_or_own(self) -> Target:
        from ortdiff.targets.ort_webgpu import OrtWebGpuTarget

        with suppress(OrtdiffError):  # the comparison says why
            runtime = self._stack.enter_context(OrtWebGpuTarget(self.job.options.target_settings(), same_adapter=True))
            if runtime.description:
                return self._targets.setdefault(RUNTIME, runtime)
        return self.target(OWN)


def _for_float16(standard: Standard) -> Standard:
    outputs = standard.outputs.items()
    return Standard({name: replace(o, tolerance=replace(o.tolerance, precision=FLOAT16)) for name, o in outputs})
