"""One comparison, from loaded model and inputs to what the gate then rules on: observe, judge, explain."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ortdiff.errors import CannotRun, OrtdiffError, TargetFailed
from ortdiff.evidence import Refused
from ortdiff.findings import CAUSES, DEFECTS, Finding, Fix
from ortdiff.gate.options import Options
from ortdiff.model.graph import Model, Value
from ortdiff.model.slicing import with_overrides
from ortdiff.observe.against import compare_models
from ortdiff.observe.cases import Case
from ortdiff.observe.cpu import ModelCpu
from ortdiff.observe.early import EarlyShipping, repays_a_twin
from ortdiff.observe.ledger import Requests
from ortdiff.observe.lockstep import walk
from ortdiff.observe.run import Outputs, Run, refuse_exotic_outputs, ship
from ortdiff.results import Comparison, Progress, TargetReport
from ortdiff.search.effects import Explained, explain
from ortdiff.search.known_budgets import KnownBudgets
from ortdiff.search.second_opinion import second_opinion
from ortdiff.search.summary import Checked, across_sets, conclude, require_evidence
from ortdiff.search.workaround import find_workaround
from ortdiff.targets import open_target
from ortdiff.targets.background import in_background
from ortdiff.targets.base import Target, TargetSettings

OWN, RUNTIME = "wgpu", "ort-webgpu"  # the targets of a run that names none

Shipped = Sequence[Outputs | TargetFailed]


class OpenTargets(ExitStack[None]):
    """Starts each target once, for as many comparisons as ask for it. One that cannot start is not tried again."""

    def __init__(self, variants: Sequence[Model] = ()) -> None:
        """A target meets all the `variants` first, so that a browser that suits one of them runs them all."""
        super().__init__()
        self._variants = variants
        self._started: dict[str, Target | OrtdiffError] = {}

    def named(self, name: str, settings: TargetSettings) -> Target:
        return self._once(name, partial(open_target, name, settings))

    def beside(self, settings: TargetSettings) -> Target:
        """ONNX Runtime's provider, on the adapter of our own kernels."""
        from ortdiff.targets.ort_webgpu import OrtWebGpuTarget

        return self._once(RUNTIME, partial(OrtWebGpuTarget, settings, same_adapter=True))

    def _once(self, name: str, start: Callable[[], Target]) -> Target:
        if name not in self._started:
            try:
                self._started[name] = target = self.enter_context(start())
            except OrtdiffError as error:
                self._started[name] = error
                raise
            for variant in self._variants:
                with suppress(OrtdiffError):  # its own comparison will say so
                    target.admit(variant)
        if isinstance(started := self._started[name], OrtdiffError):
            raise started
        return started


@dataclass(frozen=True)
class Job:
    """What is to be compared."""

    model: Model
    input_sets: Sequence[Mapping[str, Value]]
    options: Options
    second: Model | None = None  # of --against
    progress: Progress | None = None
    targets: OpenTargets | None = None  # those that it shares with other jobs
    cpu: Callable[[Model], ModelCpu] = ModelCpu
    budgets: KnownBudgets | None = None  # of its shipped model, on other targets

    @property
    def shipped_model(self) -> Model:
        return self.second or self.model

    @property
    def requests(self) -> Requests:
        options = self.options
        requests = Requests(
            options.tolerance_for, options.require, options.wants_detail, options.waives_outputs,
            options.seed, options.fp16, options.budget, cpu=self.cpu,
        )  # fmt: skip
        return replace(requests, progress=self.progress) if self.progress else requests


def run_comparison(job: Job) -> Comparison:
    with checking(job) as (parts, _):
        return concluded(job, parts)


@contextmanager
def checking(job: Job) -> Iterator[tuple[list[Checked], list[Target]]]:
    """Each target's part, and those of the targets that could start, still open."""
    options, settings = job.options, job.options.target_settings()
    job.requests.progress("starting the target", 0, 0)
    with nullcontext(job.targets) if job.targets else OpenTargets() as targets, np.errstate(all="ignore"):
        if options.checks_both:
            yield _check_both(job, settings, targets)
        else:
            target = targets.named(options.target or OWN, settings)
            yield [check(job, target)], [target]


def concluded(job: Job, parts: Sequence[Checked]) -> Comparison:
    return conclude(parts, report_drift=job.options.has_tolerances or "drift" in job.options.fail_on)


def observe_sets(job: Job, target: Target) -> list[Run]:
    """Node by node."""
    target.admit(job.shipped_model)
    runs = []
    for feeds in job.input_sets:
        target.reset()  # what an earlier set leaves behind is for the run as shipped to show
        model = with_overrides(job.model, feeds)
        observe = partial(compare_models, model, job.second) if job.second else partial(walk, model)
        runs.append(observe(target, feeds, job.requests))
    job.requests.progress("running the whole model", 0, 0)
    return runs


def check(job: Job, target: Target) -> Checked:
    """Node by node, and as shipped: at the same time, on a twin of the target, where that pays."""
    twin = target.twin() if not job.second and repays_a_twin(job.model) else None
    with twin or nullcontext():
        early = twin and EarlyShipping(job.model, job.input_sets, job.options.seed, twin)
        runs = observe_sets(job, target)
        if twin and early and (shipped := _if_sound(early, runs, twin)):
            checked = _explained(job, runs, shipped, twin)
            return replace(checked, notes=[*target.notes(), *checked.notes])
    return _explained(job, runs, _ship(runs, target), target)


def _if_sound(early: EarlyShipping, runs: Sequence[Run], twin: Target) -> Shipped | None:
    """A twin may fail for want of room beside the target, so only a failure of the target alone counts."""
    with suppress(OrtdiffError):
        shipped = early.results([run.shipment for run in runs])
        refuse_exotic_outputs(runs[0].standard, twin)
        return None if any(isinstance(outputs, TargetFailed) for outputs in shipped or ()) else shipped
    return None


def _explained(job: Job, runs: Sequence[Run], shipped: Shipped, target: Target) -> Checked:
    keeps_state = target.capabilities.is_runtime
    sets = [
        explain(
            run,
            outputs,
            target,
            [earlier.shipment for earlier in runs[:number] if keeps_state],
            partial(job.budgets.find, number) if job.budgets else None,
        )
        for number, (run, outputs) in enumerate(zip(runs, shipped, strict=True))
    ]
    target.require_exercised()
    if not (refusals := _refusals(job, target)):
        require_evidence(sets)
    notes, cases = target.notes(), _with_remedies(job, across_sets(sets, target.name), sets, target)
    report = TargetReport(target.name, target.description, "nodes")
    return Checked(report, sets, [*refusals, *cases], [each.assessment for each in sets], notes)


def _ship(runs: Sequence[Run], target: Target) -> Shipped:
    if target.capabilities.is_runtime:
        refuse_exotic_outputs(runs[0].standard, target)
        return ship([run.shipment for run in runs], target)
    return [run.walked if run.walked and not run.is_healed else ship([run.shipment], target)[0] for run in runs]


def _check_both(job: Job, settings: TargetSettings, targets: OpenTargets) -> tuple[list[Checked], list[Target]]:
    """Our own kernels, and beside them the untouched model on ONNX Runtime's provider, on the same adapter."""
    own_settings = TargetSettings(adapter=settings.adapter, timeout=settings.timeout)
    is_for_runtime = replace(settings, browser=None, serve=None) != own_settings
    runtime, early, problem = None, None, ""
    try:
        runtime = targets.beside(settings)
        runtime.admit(job.model)
        early = None if job.second else EarlyShipping(job.model, job.input_sets, job.options.seed, runtime)
    except OrtdiffError as error:
        if is_for_runtime:
            raise
        problem = str(error)
    own_target = targets.named(OWN, replace(own_settings, browser=settings.browser, serve=settings.serve))
    runtime_is_working = threading.Event()  # one bar cannot show both
    tell = job.requests.progress
    own_job = replace(job, progress=lambda *news: runtime_is_working.is_set() or tell(*news))
    runs = observe_sets(own_job, own_target)
    runtime_is_working.set()
    own = in_background(lambda: _explained(own_job, runs, _ship(runs, own_target), own_target), is_native=True)
    try:
        beside = runtime and _check_beside(job, runtime, runs, early)
    except OrtdiffError as error:  # such as an adapter that it rejects, or one without float16
        if is_for_runtime or isinstance(error, CannotRun):
            own.result()
            raise
        beside, problem = None, str(error)
    runtime_is_working.clear()
    if runtime and beside:
        return [own.result(), beside], [own_target, runtime]
    return [own.result(), Checked(TargetReport(RUNTIME, problem, None))], [own_target]


def _check_beside(job: Job, runtime: Target, own: Sequence[Run], early: EarlyShipping | None) -> Checked:
    refuse_exotic_outputs(own[0].standard, runtime)
    shipments = [run.shipment for run in own]
    shipped = (early and early.results(shipments)) or ship(shipments, runtime)
    settled = [
        run.standard.assess(outputs)
        for run, outputs in zip(own, shipped, strict=True)
        if not isinstance(outputs, TargetFailed) and run.standard.is_settled_by(outputs)
    ]
    if len(settled) < len(own) or any(assessment.failing for assessment in settled):
        return _explained(job, observe_sets(job, runtime), shipped, runtime)
    report = TargetReport(runtime.name, runtime.description, "outputs")
    return Checked(report, (), _refusals(job, runtime), settled, runtime.notes())


def _refusals(job: Job, target: Target) -> list[Case]:
    """We run a copy that the target does load; users get no further than this."""
    cases = []
    if mistyped := job.shipped_model.stated.mistyped:
        names = tuple(dict.fromkeys(each.node for each in mistyped))
        finding = Finding("fault/invalid-types", names, mistyped[0], Fix("loadable"), size=1.0, count=len(mistyped))
        cases.append(Case(finding, (), ()))
    for refusal in target.refusals(job.shipped_model):
        evidence = Refused(
            refusal.cause, refusal.reason, refusal.stated, refusal.highest, refusal.name or refusal.domain
        )
        finding = Finding(f"fault/refused-{refusal.cause}", (), evidence, Fix("loadable"), size=1.0, target=target.name)
        cases.append(Case(finding, (), ()))
    return cases


def _with_remedies(job: Job, cases: Sequence[Case], sets: Sequence[Explained], target: Target) -> list[Case]:
    """Second opinions, a workaround and reproducers, as remarks."""
    causes = [case for case in cases if case.finding.kind in CAUSES and not case.finding.harmless]
    defects = [case for case in cases if case.finding.kind in DEFECTS or any(case is cause for cause in causes)]
    remarked = {id(case): case for case in cases}

    def remark(case: Case, *remarks: object) -> None:
        known = remarked[id(case)]
        remarked[id(case)] = known.changed(remarks=(*known.finding.remarks, *remarks))

    if target.capabilities.is_runtime:
        for case in defects:
            if case.finding.kind == "fault" and case.witness and not job.second:
                remark(case, second_opinion(job.model, case.witness, target))
        is_spoiled = any(case.finding.kind == "output" for case in cases)
        searches = job.options.workaround and causes and is_spoiled and not job.second
        if searches and (workaround := find_workaround(causes, sets, target)):
            remark(max(causes, key=lambda case: case.finding.effect or 0.0), workaround)
    if job.options.repro:
        from ortdiff.workflows.reproducer import write_reproducer

        for number, case in enumerate(defects):
            job.requests.progress("writing reproducers", number, len(defects))
            others = {name for other in defects if other is not case for name in other.finding.nodes}
            runs = [each.run for each in sets]
            remark(case, write_reproducer(remarked[id(case)], runs, target, others, job.options.repro))
    return list(remarked.values())
