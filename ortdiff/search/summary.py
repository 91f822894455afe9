"""From what each input set showed on each target to one comparison."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ortdiff.errors import OrtdiffError
from ortdiff.evidence import Drift, OnCpu, Spoiled
from ortdiff.findings import CAUSES, KINDS, Finding, gravest
from ortdiff.judge.observation import operands
from ortdiff.judge.outputs import Assessment
from ortdiff.judge.wgsl import FLOAT16, is_float
from ortdiff.observe.cases import Case, has_come_true
from ortdiff.observe.ledger import tensor_badness, worse_run
from ortdiff.results import Comparison, NodeReport, OutputReport, TargetReport, severity
from ortdiff.search.effects import Explained
from ortdiff.text import figure, listed


@dataclass(frozen=True)
class Checked:
    """One target's part."""

    target: TargetReport
    sets: Sequence[Explained] = ()  # empty if its nodes were not compared
    cases: Sequence[Case] = ()  # of all the sets
    assessments: Sequence[Assessment | None] = ()  # of each set's outputs
    notes: Sequence[str] = ()


def across_sets(sets: Sequence[Explained], target: str) -> list[Case]:
    cases = [case.changed(target=target, input_set=number) for number, each in enumerate(sets) for case in each.cases]
    return _merged(cases)


def require_evidence(sets: Sequence[Explained]) -> None:
    """Raises if a run that found nothing compared nothing."""
    if any(
        case.finding.kind in (*CAUSES, "output") and not case.finding.harmless for each in sets for case in each.cases
    ):
        return
    for run in (each.run for each in sets):
        for output in run.standard.outputs.values():
            decided_by = operands(output.ties.tail[0].inputs, output.ties.values)[0] if output.ties else None
            is_void = any(is_float(v) and v.size and not np.isfinite(v).any() for v in (output.expected, decided_by))
            if is_void or run.ledger.has_finite_floats is False:
                raise OrtdiffError(
                    f"output {output.name!r} is, or comes from, values that are NaN or infinite everywhere on both "
                    "sides, so it could not be compared; check the inputs"
                )
    nodes = [node for each in sets for node in each.run.ledger.nodes.values()]
    on_target = [tensor for node in nodes if node.ran_on == "target" for tensor in node.outputs]
    if not on_target:
        fallen_back = sorted({node.op for node in nodes if node.ran_on == "cpu"})
        cause = (
            f"{listed(fallen_back)} fell back to the CPU" if fallen_back else "the model only has constants and views"
        )
        raise OrtdiffError(f"nothing ran on the target: {cause}")
    if all(0 in (tensor.shape or ()) for tensor in on_target):
        raise OrtdiffError("every tensor that the target computed is empty, so nothing was compared; check the inputs")


def conclude(parts: Sequence[Checked], *, report_drift: bool) -> Comparison:
    """The first part is the target whose nodes are always compared; a runtime beside it adds what it finds."""
    main, beside = _as_shipped(parts[0], parts[1:]), parts[1:]
    nodes = _nodes(main, beside)
    cases = _merged([case for part in (*beside, main) for case in part.cases])
    cases = [case for case in cases if not has_come_true(case, cases)]
    for case in cases:
        for node in case.accused:
            if report := nodes.get(node.index):
                nodes[node.index] = replace(report, verdict=gravest([report.verdict, case.finding.kind]))
    ordered = [nodes[index] for index in sorted(nodes)]
    outputs = _outputs([assessment for part in (main, *beside) for assessment in part.assessments if assessment])
    sets = [each for part in (*beside, main) for each in part.sets]
    findings = [case.finding for case in cases] + _unchecked(ordered, main.target.name)
    notes = [note for part in (main, *beside) for note in (*(n for s in part.sets for n in s.run.notes), *part.notes)]
    if report_drift:
        findings += _drift(ordered, outputs, sets, main.target.name, notes)
    budgets = [each for each in sets if each.budget is not None]
    worst = max(budgets, key=lambda each: (bool(each.budget), _error(each.assessment)), default=None)
    return Comparison(
        [part.target for part in parts],
        ordered,
        sorted(findings, key=lambda finding: (KINDS.index(finding.kind), -(finding.effect or 0))),
        outputs,
        [costed.entry() for costed in worst.budget or ()] if worst else None,
        list(dict.fromkeys([*notes, *_notes(main, ordered, cases)])),
    )


def _as_shipped(own: Checked, beside: Sequence[Checked]) -> Checked:
    """Our kernels round after every node. What float16 loses there and not in the runtime, users do not get."""
    shipped = [assessment for part in beside for assessment in part.assessments]
    if not shipped or not all(assessment and not assessment.failing for assessment in shipped):
        return own
    spoiled = [case for case in own.cases if case.finding.kind == "output"]
    if not spoiled or any(getattr(case.finding.evidence, "follows_from", ()) != ("precision",) for case in spoiled):
        return own
    cases = [
        case.changed(harmless=case.finding.harmless or "not-shipped", effect=None)
        if case.finding.kind == "precision"
        else case
        for case in own.cases
        if case.finding.kind != "output"
    ]
    return replace(own, cases=cases, assessments=(), sets=[replace(each, budget=None) for each in own.sets])


def _merged(cases: Sequence[Case]) -> list[Case]:
    """One for each cause, told by the input set or target on which it does most."""
    groups: dict[object, list[Case]] = {}
    for case in cases:
        groups.setdefault(case.cause, []).append(case)
    merged = []
    for group in groups.values():
        alike = [case for case in group if not case.finding.harmless] or group
        told = max(alike, key=lambda case: (round(case.finding.effect or 0.0, 1), case.finding.size or 0.0))
        alike = [told, *alike]
        nodes, accused = ([n for case in alike for n in getattr(case, key)] for key in ("nodes", "accused"))
        names = tuple(dict.fromkeys(name for case in alike for name in case.finding.nodes))
        count = max(len({case.finding.tensor for case in alike}), *(case.finding.count for case in alike))
        size = max(case.finding.size or 0.0 for case in alike) or None
        told = replace(told, nodes=tuple(dict.fromkeys(nodes)), accused=tuple(dict.fromkeys(accused)))
        if isinstance(evidence := told.finding.evidence, Spoiled):
            spoiled = [case.finding.evidence for case in alike if isinstance(case.finding.evidence, Spoiled)]
            outputs = tuple(dict.fromkeys(name for each in spoiled for name in each.outputs))
            evidence = replace(
                evidence, outputs=outputs, bypasses_waivers=any(each.bypasses_waivers for each in spoiled)
            )
            evidence, count = replace(evidence, caches=max(each.caches for each in spoiled)), 1
        merged.append(told.changed(nodes=names, count=count, size=size, evidence=evidence))
    return merged


def _nodes(main: Checked, beside: Sequence[Checked]) -> dict[int, NodeReport]:
    nodes: dict[int, NodeReport] = {}
    for each in main.sets:
        for index, report in each.run.ledger.nodes.items():
            nodes[index] = worse_run(nodes[index], report) if index in nodes else report
    for ledger in (each.run.ledger for part in beside for each in part.sets):
        for index, report in ledger.nodes.items():  # a runtime's fallback to the CPU is what ships, and no gap
            if index in nodes and report.ran_on == "target":
                nodes[index] = replace(worse_run(nodes[index], report), ran_on=nodes[index].ran_on)
    return nodes


def _outputs(assessments: Sequence[Assessment]) -> list[OutputReport]:
    names = assessments[0].outputs if assessments else ()
    worst = (
        max(
            (each.outputs[name] for each in assessments),
            key=lambda out: (bool(out.spoiled), tensor_badness(out.report)),
        )
        for name in names
    )
    return [output.report for output in worst]


def _error(assessment: Assessment | None) -> float:
    return assessment.error(assessment.telling) if assessment else math.inf


def _unchecked(nodes: Sequence[NodeReport], target: str) -> list[Finding]:
    on_cpu = [node for node in nodes if node.ran_on == "cpu"]
    evidence, names = OnCpu(tuple(Counter(node.op for node in on_cpu).most_common())), tuple(n.name for n in on_cpu)
    return (
        [Finding("unchecked/on-cpu", names, evidence, size=len(names), count=len(names), target=target)]
        if names
        else []
    )


def _drift(
    nodes: Sequence[NodeReport],
    outputs: Sequence[OutputReport],
    sets: Sequence[Explained],
    target: str,
    notes: list[str],
) -> list[Finding]:
    beyond = [node for node in nodes if not all(tensor.within_tolerance for tensor in node.outputs)]
    tensors = [*(tensor for node in nodes for tensor in node.outputs), *outputs]
    worst = max((severity(tensor) for tensor in tensors if not tensor.within_tolerance), default=None)
    if worst is None:
        return []
    of_outputs = (out.smallest_rtol for each in sets if each.assessment for out in each.assessment.outputs.values())
    rtol = max(*of_outputs, *(each.run.ledger.smallest_rtol for each in sets), 0.0)
    atol = None if worst == math.inf else _rounded_up(max(tensor.atol or 0 for tensor in tensors))
    if not beyond:  # only the optimised model's outputs are
        notes += [f"The smallest tolerance that passes is --atol {atol:.3g}."] if atol else []
        return []
    first = next(tensor for tensor in beyond[0].outputs if not tensor.within_tolerance)
    evidence = Drift(len(nodes), first.atol, atol, _rounded_up(rtol) if atol and 0 < rtol < math.inf else None)
    names = tuple(node.name for node in beyond)
    return [Finding("drift/beyond-tolerance", names, evidence, size=min(worst, 1e9), count=len(names), target=target)]


def _notes(main: Checked, nodes: Sequence[NodeReport], cases: Sequence[Case]) -> list[str]:
    notes, run = [], main.sets[0].run
    if run.ledger.requests.fp16 and all(case.finding.rule != "hazard/float16-unfit" for case in cases):
        notes.append(f"With these inputs, every node stays within float16's range of {figure(FLOAT16.largest)}.")
    if vague := [node.name for node in nodes if node.verdict == "inconclusive"]:
        notes.append(f"Too ill-conditioned to judge, so a small fault could hide there: {listed(vague)}.")
    ran = {node.name for node in nodes}
    if skipped := sum(1 for node in run.ledger.model.graph.all_nodes() if node.scope and node.name not in ran):
        notes.append(f"{skipped:,} nodes in branches that these inputs do not take were not run.")
    return notes


def _rounded_up(value: float) -> float:
    """To three digits, with room for the float32 rounding of a comparison."""
    unit = 10.0 ** (math.floor(math.log10(value)) - 2)
    return float(f"{math.ceil(value * (1 + 1e-6) / unit) * unit:.3g}")
