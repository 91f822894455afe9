"""`ortdiff fix MODEL --against VARIANT`: the variant, with as little of the model restored as makes it pass."""

import math
import os
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from ortdiff.errors import OrtdiffError
from ortdiff.findings import DEFECTS, Finding, Fix
from ortdiff.gate.decide import apply_gate
from ortdiff.gate.options import Options
from ortdiff.lab.early import observed_lab
from ortdiff.lab.lab import Lab
from ortdiff.lab.targets import OWN, RUNTIME, OpenTargets
from ortdiff.model.load import load_model
from ortdiff.model.quantised import is_quantised_op
from ortdiff.repair.changes import Change
from ortdiff.repair.restore import Point, Restorer
from ortdiff.repair.restore_graft import Part
from ortdiff.repair.restore_store import Variant
from ortdiff.report import sentences
from ortdiff.report.fix import ChangeReport, FixReport, Repair, Side
from ortdiff.report.restoration import PointReport, Restoration
from ortdiff.results import Comparison, OutputReport, Progress, TargetReport
from ortdiff.targets.base import NoAdapter, Target
from ortdiff.workflows import api
from ortdiff.workflows.compare import Job, run_comparison
from ortdiff.workflows.matrix import size_of

_ROUNDS = 4  # what is restored can bring the next cause to light, as when several nodes share a scale


def restore_and_report(
    source: str | os.PathLike[str], output: Path, options: Options, progress: Progress | None, seconds: float | None
) -> FixReport:
    deadline = time.monotonic() + (math.inf if seconds is None else seconds)
    if not isinstance(options.against, str | os.PathLike):
        raise OrtdiffError(f"fix takes the path of a variant, not a {type(options.against).__name__}; save it first")
    (model, second), inputs = api.prepare([source, options.against], options)
    assert second.path
    variant, own = Variant(second.path, second), [*inputs.files, *api.files_of(model)]
    variant.check_output(output, [*own, *options.own_files])
    api.check_destinations(options, [*own, *variant.files, *variant.files_for(output)])

    with OpenTargets([second]) as targets, np.errstate(all="ignore"), api.naming_generated(inputs):
        job = Job(model, inputs.sets, options, second, progress, targets)
        lab = observed_lab(job.subject, _target_that_ships(targets, options))
        causes = _causes(_charged(lab), options)
        restorer = Restorer(lab, _blamed(causes, lab), deadline)
        for _ in range(_ROUNDS):
            point = restorer.search()
            job.requests.progress(f"writing {output.name}", 0, 0)
            if point.parts or second.stated.mistyped:
                variant.save_graft(restorer.model(point.parts), output)
            else:
                variant.copy_to(output)
            written = load_model(output)
            if restorer.stopped == "interrupt":
                checked = TargetReport(lab.target.name, lab.target.description, "outputs")
                comparison = Comparison([checked], [], [], _outputs(point))
                break
            comparison = run_comparison(replace(job, second=written))
            causes += (later := _causes(comparison, options))
            restorer.needed |= {*restorer.parts.holding(_blamed(later, lab))}
            # A point at the very edge of the gate may fall on its other side with other kernels.
            is_off_beside = point.worst.passes and any(
                f.kind == "output" and f.target == OWN for f in comparison.findings
            )
            is_stricter = is_off_beside and restorer.also_on(targets.named(OWN, options.target_settings()))
            if point.parts >= restorer.needed and not is_stricter:
                break

    report = api.build_report([model, written], inputs, options, comparison, apply_gate(comparison, options))
    names = _Names(lab)
    before = Side(size_of(second) or 0, None, _outputs(restorer.as_given))
    after = Side(size_of(written) or 0, None, comparison.outputs)
    rest = after.bytes - before.bytes - point.growth  # what a rewritten graph takes more, or less
    points = [
        PointReport(
            before.bytes + each.growth + rest * bool(each.parts),
            names.of(each.parts),
            each.worst.passes and each.parts >= restorer.needed,
            max(_outputs(each), key=_badness, default=None),
            each is point,
        )
        for each in sorted(
            {**restorer.points, point.parts: point}.values(), key=lambda each: (each.growth, len(each.parts))
        )
    ]
    changes = [ChangeReport.of(Change("types"))] * bool(second.stated.mistyped)
    changes += _changes(point, restorer, causes, names, api.name_of(model))
    repair = Repair(second.path.name, output.name, changes, before, after)
    repair.stopped = restorer.stopped
    is_quantised = any(map(is_quantised_op, second.graph.all_nodes()))
    repair.restoration = Restoration(
        api.name_of(model),
        size_of(model) or 1,
        names.of(point.parts),
        "nodes_to_exclude" if is_quantised else "node_block_list",
        points,
    )
    fixed = replace(FixReport.of(report, repair), model=report.model)
    api.write_reports(fixed, api.destinations(options))
    return fixed


def _target_that_ships(targets: OpenTargets, options: Options) -> Target:
    with suppress(NoAdapter):  # the comparison says why
        if options.checks_both and (runtime := targets.named(RUNTIME, options.target_settings())).description:
            return runtime
    return targets.named(options.target or OWN, options.target_settings())


def _charged(lab: Lab) -> Comparison:
    """What the nodes alone show, without the many runs that weigh each finding."""
    findings = [case.finding for run in lab.runs for case in run.ledger.cases]
    nodes = [node for run in lab.runs for node in run.ledger.nodes.values()]
    return Comparison([TargetReport(lab.target.name, lab.target.description, "nodes")], nodes, findings)


def _causes(comparison: Comparison, options: Options) -> list[Finding]:
    """Those that the outputs of a few inputs cannot clear, unless the user has excused them."""
    changed = options if "hazard" in options.allow else replace(options, fail_on=(*options.fail_on, "hazard"))
    decisions = (apply_gate(comparison, gate).decisions for gate in (options, changed))
    return [
        finding
        for finding, given, strict in zip(comparison.findings, *decisions, strict=True)
        if (strict.fails and finding.rule == "hazard/changed-constant")
        or (given.fails and (finding.kind in (*DEFECTS, "hazard") or getattr(finding.evidence, "is_output", False)))
    ]


def _blamed(findings: Sequence[Finding], lab: Lab) -> set[str]:
    """What float16 cannot hold must not be cast to it for its readers either."""
    wide = {name for finding in findings if finding.fix == Fix("float32") for name in finding.nodes}
    lines = (run.reference.line for run in lab.runs)
    readers = (r for line in lines for n in line.nodes if n.name in wide for r in line.readers.get(n.writes[0], ()))
    return {*(name for finding in findings for name in finding.nodes), *(node.name for node in readers)}


class _Names:
    """Of the original's nodes that give floats, in their order."""

    def __init__(self, lab: Lab) -> None:
        reports = (report for run in lab.runs for report in run.ledger.nodes.values())
        self._giving_floats = {report.name for report in reports if "float" in report.outputs[0].dtype}

    def of(self, parts: Collection[Part]) -> list[str]:
        nodes = {n for part in parts for n in part.nodes if n.name in self._giving_floats or n is part.nodes[-1]}
        return [node.name for node in sorted(nodes, key=lambda node: node.index)]


def _changes(
    point: Point, restorer: Restorer, causes: Sequence[Finding], names: _Names, source: str
) -> Iterator[ChangeReport]:
    left, what = set(point.parts), f"restored from {source}"
    for finding in causes:
        if parts := left.intersection(restorer.parts.holding(finding.nodes)):
            yield ChangeReport("restored", names.of(parts), what, finding.rule, sentences.message(finding))
            left -= parts
    if left:
        yield ChangeReport("restored", names.of(left), what, "budget", "for their bytes, they cost the outputs most")


def _outputs(point: Point) -> list[OutputReport]:
    assessment = point.worst.assessment
    return [output.report for output in assessment.outputs.values()] if assessment else []


def _badness(output: OutputReport) -> tuple[bool, bool, float]:
    return not output.is_cache, not output.within_tolerance, math.inf if output.distance is None else output.distance
