"""From what each target showed to one comparison."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ortdiff.evidence import Drift, OnCpu
from ortdiff.findings import KINDS, Finding, gravest
from ortdiff.judge.outputs import worst_outputs
from ortdiff.observe.cases import Case
from ortdiff.observe.ledger import worse_run
from ortdiff.results import BudgetEntry, Comparison, NodeReport, OutputReport, severity
from ortdiff.search.facts import Explained
from ortdiff.verdict.merge import Checked, across_targets, is_own_loss
from ortdiff.verdict.weigh import LARGEST_SIZE


def conclude(parts: Sequence[Checked], *, report_drift: bool) -> Comparison:
    """The table of nodes is the first target's; a runtime beside it adds what it finds."""
    main, *beside = parts
    cases, counted = across_targets(main, beside), beside if is_own_loss(main, beside) else parts
    nodes, sets = _nodes(main, beside, cases), [each for part in counted for each in part.sets]
    outputs = worst_outputs([[each.assessment for each in part.sets if each.assessment] for part in counted])
    findings = [case.finding for case in cases] + _unchecked(nodes, main.target.name)
    findings += _drift(nodes, outputs, [each for part in parts for each in part.sets], main.target.name) * report_drift
    findings.sort(key=lambda finding: (KINDS.index(finding.kind), -(finding.effect or 0)))
    return Comparison([part.target for part in parts], nodes, findings, outputs, _budget(sets[::-1]))


def smallest_atol(nodes: Sequence[NodeReport], outputs: Sequence[OutputReport]) -> float | None:
    """With which every tensor passes. None if they all do already, or if one holds a stray NaN."""
    tensors = [*(tensor for node in nodes for tensor in node.outputs), *outputs]
    errors = [severity(tensor) for tensor in tensors if not tensor.within_tolerance]
    return _rounded_up(max(tensor.atol or 0 for tensor in tensors)) if 0 < max(errors, default=0) < math.inf else None


def _nodes(main: Checked, beside: Sequence[Checked], cases: Sequence[Case]) -> list[NodeReport]:
    nodes: dict[int, NodeReport] = {}
    for each in main.sets:
        for index, report in each.run.ledger.nodes.items():
            nodes[index] = worse_run(nodes[index], report) if index in nodes else report
    for ledger in (each.run.ledger for part in beside for each in part.sets):
        for index, report in ledger.nodes.items():  # a runtime's fallback to the CPU is what ships, and no gap
            if index in nodes and report.ran_on == "target":
                nodes[index] = replace(worse_run(nodes[index], report), ran_on=nodes[index].ran_on)
    for case in cases:
        for index in {node.index for node in case.accused} & nodes.keys():
            nodes[index] = replace(nodes[index], verdict=gravest([nodes[index].verdict, case.finding.kind]))
    return [nodes[index] for index in sorted(nodes)]


def _budget(sets: Sequence[Explained]) -> list[BudgetEntry] | None:
    """Of the set with the largest error."""
    searched = [each for each in sets if each.budget is not None]
    worst = max(searched, key=lambda each: (bool(each.budget), each.facts.shipped.error()), default=None)
    return [costed.entry() for costed in worst.budget or ()] if worst else None


def _unchecked(nodes: Sequence[NodeReport], target: str) -> list[Finding]:
    if not (on_cpu := [node for node in nodes if node.ran_on == "cpu"]):
        return []
    evidence, names = OnCpu(tuple(Counter(node.op for node in on_cpu).most_common())), tuple(n.name for n in on_cpu)
    return [Finding("unchecked/on-cpu", names, evidence, size=len(names), count=len(names), target=target)]


def _drift(
    nodes: Sequence[NodeReport], outputs: Sequence[OutputReport], sets: Sequence[Explained], target: str
) -> list[Finding]:
    beyond = {node.name: off for node in nodes if (off := [t for t in node.outputs if not t.within_tolerance])}
    if not beyond:
        return []
    off = [tensor for tensors in (*beyond.values(), outputs) for tensor in tensors if not tensor.within_tolerance]
    of_outputs = (out.smallest_rtol for each in sets if each.assessment for out in each.assessment.outputs.values())
    atol, rtol = smallest_atol(nodes, outputs), max([*of_outputs, *(each.run.ledger.smallest_rtol for each in sets)])
    evidence = Drift(len(nodes), off[0].atol, atol, _rounded_up(rtol) if atol and 0 < rtol < math.inf else None)
    size = min(max(map(severity, off)), LARGEST_SIZE)
    return [Finding("drift/beyond-tolerance", tuple(beyond), evidence, size=size, count=len(beyond), target=target)]


def _rounded_up(value: float) -> float:
    """To three digits, with room for the float32 rounding of a comparison."""
    unit = 10.0 ** (math.floor(math.log10(value)) - 2)
    return float(f"{math.ceil(value * (1 + 1e-6) / unit) * unit:.3g}")
