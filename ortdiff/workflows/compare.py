"""One comparison, from loaded model and inputs to what the gate then rules on: observe, search, weigh."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ortdiff.errors import OrtdiffError
from ortdiff.evidence import NotChecked, TargetError
from ortdiff.findings import CAUSES, DEFECTS, OF_THE_FILE, Finding, Remark
from ortdiff.gate.options import Options
from ortdiff.lab.early import observed_lab, repays_a_core
from ortdiff.lab.elsewhere import Elsewhere
from ortdiff.lab.lab import Lab
from ortdiff.lab.subject import Subject
from ortdiff.lab.targets import OWN, RUNTIME, OpenTargets
from ortdiff.model.graph import Model, Value
from ortdiff.observe.cases import Case, with_hazards_come_true
from ortdiff.observe.cpu import ModelCpu
from ortdiff.observe.ledger import Requests
from ortdiff.observe.nothing_compared import require_evidence
from ortdiff.report.notes import fluke, notes_on
from ortdiff.results import Comparison, Progress, TargetReport
from ortdiff.search.facts import Explained
from ortdiff.search.gather import gather
from ortdiff.search.known_budgets import KnownBudgets
from ortdiff.search.second_opinion import second_opinion
from ortdiff.search.workaround import find_workaround
from ortdiff.targets.base import NoAdapter, Target, TargetSettings
from ortdiff.verdict.conclude import conclude
from ortdiff.verdict.merge import Checked, across_sets
from ortdiff.verdict.refused import refused
from ortdiff.verdict.weigh import weigh


@dataclass(frozen=True)
class Job:
    """What is to be compared."""

    model: Model
    input_sets: Sequence[Mapping[str, Value]]
    options: Options
    second: Model | None = None  # of --against
    progress: Progress | None = None
    targets: OpenTargets | None = None  # those that it shares with other jobs
    may_split: bool = False  # with those, our own kernels may yet run in a process of their own
    cpu: Callable[[Model], ModelCpu] = ModelCpu
    budgets: KnownBudgets | None = None  # of its shipped model, on other targets
    also: tuple[str, ...] = ()  # further runtimes for a run that names no target, if they can start

    @property
    def shipped_model(self) -> Model:
        return self.second or self.model

    @property
    def subject(self) -> Subject:
        return Subject(self.model, self.shipped_model, self.input_sets, self.requests)

    @property
    def requests(self) -> Requests:
        options = self.options
        requests = Requests(
            options.tolerance_for, options.require, options.wants_detail, options.waives_outputs,
            options.seed, options.fp16, options.budget, cpu=self.cpu, measures=options.measure,
        )  # fmt: skip
        return replace(requests, progress=self.progress) if self.progress else requests


def run_comparison(job: Job) -> Comparison:
    needs_both_here = job.options.repro or (job.targets and not job.may_split)
    if needs_both_here or not (job.options.checks_both and repays_a_core(job.shipped_model)):
        with checking(job) as (parts, _):
            return concluded(job, parts)
    alone, models = replace(job, progress=None, targets=None), [job.model, job.shipped_model]
    with closing(Elsewhere(_check_own, alone, models, job.requests)) as elsewhere:
        with _targets_of(job) as targets:
            others, _ = _check_runtimes(job, targets)
        own = elsewhere.result()
    # A kernel that threw may have wanted the room that the runtime took, so that counts only alone.
    if own is None or any(isinstance(case.finding.evidence, TargetError) for case in own.cases):
        own = _check_own(job)
    return concluded(job, [own, *others])


@contextmanager
def _targets_of(job: Job) -> Iterator[OpenTargets]:
    job.requests.progress("starting the target", 0, 0)
    with nullcontext(job.targets) if job.targets else OpenTargets() as targets, np.errstate(all="ignore"):
        yield targets


@contextmanager
def checking(job: Job) -> Iterator[tuple[list[Checked], list[Target]]]:
    """Each target's part, and those of the targets that could start, still open."""
    with _targets_of(job) as targets:
        if job.options.checks_both:
            yield _check_by_default(job, targets)
        else:
            target = targets.named(job.options.target or OWN, job.options.target_settings())
            yield [check(job, target)], [target]


def concluded(job: Job, parts: Sequence[Checked]) -> Comparison:
    if not any(case.is_harmful for part in parts for case in part.cases):
        require_evidence([each.run for each in parts[0].sets])
    report_drift = job.options.has_tolerances or "drift" in job.options.fail_on
    comparison = conclude(parts, report_drift=report_drift)
    return replace(comparison, notes=notes_on(comparison, parts, report_drift=report_drift))


def check(job: Job, target: Target) -> Checked:
    """Node by node, and as shipped."""
    lab, sets = observed_lab(job.subject, target), []
    for number, run in enumerate(lab.runs):
        charges = with_hazards_come_true(run.ledger.cases)
        facts = gather(lab, number, charges, partial(job.budgets.find, number) if job.budgets else None)
        sets.append(Explained(run, facts, *weigh(charges, facts)))
    target.require_exercised()
    refusals = refused(job.shipped_model.stated.mistyped, target.refusals(job.shipped_model), target.name)
    cases = across_sets([each.cases for each in sets], target.name)
    notes = [*target.notes(), *(fluke(target.name, failure) for failure in lab.flukes)]
    report = TargetReport(target.name, target.description, "nodes")
    return Checked(report, sets, [*refusals, *_with_remedies(job, cases, lab, sets)], notes)


def _check_by_default(job: Job, targets: OpenTargets) -> tuple[list[Checked], list[Target]]:
    """Our own kernels and ONNX Runtime's provider, and what the project ships."""
    with suppress(NoAdapter):  # it starts meanwhile
        targets.named(RUNTIME, _for_runtime(job)).admit(job.shipped_model)
    own = targets.named(OWN, _general(job))
    first = check(job, own)
    parts, checked = _check_runtimes(job, targets)
    return [first, *parts], [own, *checked]


def _check_own(job: Job) -> Checked:
    with _targets_of(job) as targets:
        return check(job, targets.named(OWN, _general(job)))


def _general(job: Job) -> TargetSettings:
    settings = job.options.target_settings()
    return TargetSettings(adapter=settings.adapter, timeout=settings.timeout)


def _for_runtime(job: Job) -> TargetSettings:
    settings = job.options.target_settings()
    return replace(settings, browser=None, serve=None) if job.also else settings


def _check_runtimes(job: Job, targets: OpenTargets) -> tuple[list[Checked], list[Target]]:
    parts, checked = [], []
    try:
        parts.append(check(job, runtime := targets.named(RUNTIME, _for_runtime(job))))
        checked.append(runtime)
    except NoAdapter as missing:
        if _for_runtime(job) != _general(job):  # options that only it takes
            raise
        parts.append(_unchecked(RUNTIME, missing.reason, missing.cure))
    for name in job.also:
        try:
            parts.append(check(job, targets.named(name, job.options.target_settings())))
        except OrtdiffError as error:
            parts.append(_unchecked(name, str(error), f"mend that for {name}, or leave it out by naming a --target"))
    return parts, checked


def _unchecked(target: str, reason: str, cure: str) -> Checked:
    finding = Finding("unchecked/runtime", (), NotChecked(reason, cure), target=target)
    return Checked(TargetReport(target, reason, None), cases=[Case(finding, (), ())])


def _with_remedies(job: Job, cases: Sequence[Case], lab: Lab, sets: Sequence[Explained]) -> list[Case]:
    """Second opinions, a workaround and reproducers, as remarks."""
    causes = [case for case in cases if case.finding.kind in CAUSES and not case.finding.harmless]
    defects = [case for case in cases if case.finding.kind in DEFECTS or case in causes]
    unshown = tuple(rule for rule in OF_THE_FILE if rule != "fault/changed")  # that one is held to the original's nodes
    defects = [case for case in defects if not case.finding.rule.startswith(unshown)]
    remarks: dict[Case, list[Remark]] = {case: [*case.finding.remarks] for case in cases}
    if lab.target.capabilities.is_runtime and not job.second:
        for case in defects:
            if case.finding.kind == "fault" and case.witness:
                remarks[case].append(second_opinion(job.model, case.witness, lab.target))
        left = [each.facts.least_left for each in sets if not each.assessment or each.assessment.failing]
        if job.options.workaround and causes and left and (workaround := find_workaround(causes, lab, max(left))):
            remarks[max(causes, key=lambda case: case.finding.effect or 0.0)].append(workaround)
    if job.options.repro:
        from ortdiff.workflows.reproducer import write_reproducer

        for number, case in enumerate(defects):
            job.requests.progress("writing reproducers", number, len(defects))
            others = {name for other in defects if other is not case for name in other.finding.nodes}
            remarked = case.changed(remarks=tuple(remarks[case]))
            remarks[case].append(write_reproducer(remarked, lab.runs, lab.target, others, job.options.repro))
    return [case.changed(remarks=tuple(remarks[case])) for case in cases]
