"""`ortdiff SITE --target device:FILE`: the comparison that a device's result allows. No experiment can follow it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from ortdiff.devices.result import Adapter
from ortdiff.devices.shares import with_shares
from ortdiff.devices.visit import Visit
from ortdiff.devices.walk import Shown, Walked, walk_device
from ortdiff.errors import OrtdiffError
from ortdiff.evidence import Spoiled
from ortdiff.files import check_writable
from ortdiff.findings import CAUSES, DEFECTS, Reproducer
from ortdiff.gate.options import REPORTS, Options
from ortdiff.lab.experiment import Result
from ortdiff.model.graph import Node, Value
from ortdiff.observe.cases import Case, names_of, with_hazards_come_true
from ortdiff.observe.failures import brief
from ortdiff.observe.nothing_compared import require_evidence
from ortdiff.report import device as words
from ortdiff.results import Comparison, TargetReport
from ortdiff.search.facts import Explained
from ortdiff.search.gather import gather_on_cpu
from ortdiff.search.trial import Specimen, Trials, plain
from ortdiff.targets import DEVICE
from ortdiff.targets.device import DeviceTarget
from ortdiff.text import listed
from ortdiff.verdict.merge import Checked, across_sets
from ortdiff.verdict.weigh import weigh
from ortdiff.workflows.compare import Job, concluded
from ortdiff.workflows.reproducer import write_reproduction

# They need a target that can be run again, or were settled when the site was written.
_FOREIGN = ("against", "generate", "budget", "adapter", "arithmetic", "kernels", "browser", "serve")


@dataclass
class _Findings:
    sets: list[Explained] = field(default_factory=list)
    shown: list[dict[Node, Shown]] = field(default_factory=list)  # for each set
    gaps: list[str] = field(default_factory=list)  # what could not be measured, which forbids a pass
    notes: list[str] = field(default_factory=list)


def judge_device(job: Job) -> Comparison:
    name = job.options.target or ""
    visit = Visit.open(Path(name.removeprefix(DEVICE)).expanduser(), job.model)
    _refuse_foreign(job.options, visit)
    for report_file in filter(None, (getattr(job.options, key) for key in REPORTS)):
        check_writable(report_file, [visit.path])
    visit.require_own_inputs(job.model, job.input_sets)
    if (adapter := visit.result.device.adapter) is None:
        raise OrtdiffError(words.no_adapter(visit.result.device))
    found = _Findings()
    with np.errstate(all="ignore"):
        for number, feeds in enumerate(job.input_sets):
            _judge_set(job, visit, adapter, number, feeds, found)
        cases = across_sets([each.cases for each in found.sets], name)
        if not any(case.is_harmful for case in cases):
            if found.gaps:
                raise _unfinished(visit, f"nothing was found wrong, but the test is not whole. {found.gaps[0]}")
            require_evidence([each.run for each in found.sets])
        report = TargetReport(
            name, words.description(visit.site.runtime["name"], visit.result.device, adapter), "nodes"
        )
        if job.options.repro:
            cases = [_with_reproducer(case, found, visit, report, job.options.repro) for case in cases]
    notes = [*found.gaps, *found.notes, *words.notes_on_failures(visit.result)]
    stored, options = visit.model.stored, job.options
    asked = {**options.provider_options, **options.session_options}.items()
    if others := dict(asked - {**stored.provider_options, **stored.session_options}.items()):
        notes.append(f"The device ran with the site's own options, and so without {listed(sorted(others))}.")
    notes += words.notes_on_device(visit.result, adapter)
    return concluded(job, [Checked(report, found.sets, cases, notes)])


def _refuse_foreign(options: Options, visit: Visit) -> None:
    defaults, stored = Options(), visit.model.stored
    if given := [name for name in _FOREIGN if getattr(options, name) != getattr(defaults, name)]:
        raise OrtdiffError(f"--{given[0]} does not apply to a device's result")
    if options.optimization != stored.optimization:
        raise OrtdiffError(f"the device ran with --optimization {stored.optimization}; for another, write another site")


def _judge_set(
    job: Job, visit: Visit, adapter: Adapter, number: int, feeds: Mapping[str, Value], found: _Findings
) -> None:
    halves = set(visit.plan["sets"][number]["halves"])
    walked = walk_device(
        visit.shipment(number, job.model, feeds), halves, visit.checks(number, job.model), job.requests
    )
    run, gaps, cut = walked.run, _gaps(visit, adapter, number, walked), list[str]()
    if outputs := visit.outputs(number, run):
        shipped, cut = Result(run.standard.assess(outputs[0]), outputs[0]), outputs[1]
        found.notes += [words.cut_down(cut)] if cut else []
        if cut and job.options.require:
            gaps.append(f"--require needs whole outputs, and {cut[0]} was too large to come home.")
    elif visit.own.error is not None:
        shipped = Result(None, failure=brief(visit.own.error))
    else:
        raise _unfinished(visit, f"the device did not get as far as the model's outputs: {visit.result.stopped}")
    charges = with_hazards_come_true(run.ledger.cases)
    # The floor is held against the outputs' whole error, and measured around what the CPU really gives.
    is_complete = not (gaps or cut or run.is_corrected)
    facts = gather_on_cpu(run, shipped, charges, is_complete=is_complete)
    # The device's figures are each node's own error, so they cannot tell where the outputs' error grows.
    facts = replace(facts, origins={name: replace(origin, growth=()) for name, origin in facts.origins.items()})
    facts = with_shares(facts, run, charges, walked.shown)
    weighed = weigh(charges, facts)
    found.sets.append(Explained(run, facts, list(map(_out_of_reach, weighed.cases)), weighed.assessment, None))
    if not gaps and {case.finding.kind for case in weighed.cases if case.is_harmful} == {"output"}:
        found.notes.append(words.only_as_shipped(visit.site.folder, has_halves=bool(halves)))
    for node in walked.unmeasured:  # they ran nowhere, so they have no row
        del run.ledger.nodes[node.index]
    found.shown.append(walked.shown)
    found.gaps += gaps
    blamed = {node for case in weighed.cases if case.is_harmful for node in case.accused}
    if in_part := [node for node in walked.in_part if node in blamed]:
        found.notes.append(words.judged_in_part(names_of(in_part)))


def _unfinished(visit: Visit, why: str) -> OrtdiffError:
    return OrtdiffError("\n".join([why, *words.notes_on_failures(visit.result)]))


def _out_of_reach(case: Case) -> Case:
    seen = case.finding.evidence
    return case.changed(evidence=replace(seen, out_of_reach=True)) if isinstance(seen, Spoiled) else case


def _gaps(visit: Visit, adapter: Adapter, number: int, walked: Walked) -> list[str]:
    why = visit.own.sets[number].stopped or visit.result.stopped
    why = why or ("the result lacks them" if "shader-f16" in adapter.features else "the device has no shader-f16")
    return [
        *([words.not_measured(names_of(walked.unmeasured), why)] if walked.unmeasured else []),
        *([words.not_judged(names_of(walked.unjudged))] if walked.unjudged else []),
    ]


def _with_reproducer(case: Case, found: _Findings, visit: Visit, report: TargetReport, root: Path) -> Case:
    """Of the node as it ran there. Nothing can be shrunk without the device."""
    finding, number = case.finding, case.finding.input_set or 0
    if finding.kind not in DEFECTS and (finding.kind not in CAUSES or finding.harmless):
        return case
    shown = next((found.shown[number][node] for node in case.accused if node in found.shown[number]), None)
    if not shown:
        remark = Reproducer(None, problem="its tensors were too large to come home")
        return case.changed(remarks=(*finding.remarks, remark))
    runtime, written = visit.site.runtime, shown.nodes[-1].writes
    how = {
        "provider_options": visit.plan["provider_options"],
        "free_dimensions": {},
        "session_entries": {},
        "capture": False,
        "execution_provider": "webgpu",
        "bundle": Path(runtime["bundle"]).name,
        "version": runtime["version"],
        "system": words.system_of(visit.result.device),
    }
    target = DeviceTarget(report.name, report.description, how, shown.outcome)
    own = finding if finding.tensor in written else replace(finding, tensor=written[0], elements=())
    model = found.sets[number].run.shipment.model
    specimen = Specimen(model, shown.nodes, [plain(shown.feeds)], written, "disabled")
    remark = write_reproduction(partial(Trials(own, target).attempt, specimen), own, target, root)
    return case.changed(remarks=(*finding.remarks, replace(remark, was_rerun=False)))
