"""Decide which findings fail the run.

Waivers and the baseline work node by node: a finding is excused only when every node that it concerns is.
"""

from ortdiff.report.data import Finding, Kind, NodeReport, Report
from ortdiff.text import closest, listed
from ortdiff.workflows.baseline import Baseline
from ortdiff.workflows.options import Options, Rule, Waiver

ALWAYS: tuple[Kind, ...] = ("fault", "boundary", "output")


def apply_gate(report: Report, options: Options, baseline: Baseline | None = None) -> None:
    """Set `fails` and `excused` on every finding, and note the rules that had no effect."""
    gate = _Gate(report, options, baseline)
    for finding in report.findings:
        gate.judge(finding)
    report.notes[:0] = gate.notes()


class _Gate:
    def __init__(self, report: Report, options: Options, baseline: Baseline | None) -> None:
        self._report, self._options, self._baseline = report, options, baseline
        self._nodes = {node.name: node for node in report.nodes}
        self._used: set[Waiver] = set()

        self._kinds = {*ALWAYS, *options.fail_on}
        if options.has_tolerances:
            self._kinds.add("drift")
        if report.target == "wgpu" or baseline:  # a runtime's fallback is what ships, but a new one is a regression
            self._kinds.add("unchecked")

    def judge(self, finding: Finding) -> None:
        nodes = self._concerned(finding)
        waivers = [waiver for waiver in self._options.waivers if not waiver.kind or finding.kind in waiver.kind]
        covering = [[waiver for waiver in waivers if waiver.matches(node.name, node.op)] for node in nodes]
        applied = [waiver for matches in covering for waiver in matches]
        applied += [waiver for waiver in waivers if not waiver.node and not waiver.op]
        self._used.update(applied)
        remaining = [node for node, matches in zip(nodes, covering, strict=True) if not matches]

        finding.fails, finding.excused = False, None
        if finding.kind not in self._kinds:
            return
        if finding.kind in self._options.allow:
            finding.excused = "allowed"
        elif applied and not remaining:
            reasons = dict.fromkeys(waiver.reason or str(waiver) for waiver in applied)
            finding.excused = f"waived: {'; '.join(reasons)}"
        elif finding.nodes and not nodes:
            finding.excused = "no tolerance is set for these nodes"
        elif self._baseline and not (change := self._baseline.change(finding, remaining, self._report)):
            finding.excused = "in the baseline"
        else:
            finding.fails = True
            if self._baseline and change:
                finding.remarks.insert(0, change)
            if len(nodes) < len(finding.nodes):
                finding.remarks.insert(0, f"beyond a tolerance that is set: {listed([node.name for node in nodes])}")
            if applied:
                finding.remarks.insert(0, f"waived only in part, not at {listed([node.name for node in remaining])}")

    def _concerned(self, finding: Finding) -> list[NodeReport]:
        nodes = [self._nodes.get(name) or NodeReport(name, "", "target", "ok", []) for name in finding.nodes]
        if finding.kind == "drift" and "drift" not in self._options.fail_on:
            # A tolerance for a few nodes must not put all others under the default one.
            return [node for node in nodes if self._options.tolerance_for(node.name, node.op) != (None, None)]
        return nodes

    def notes(self) -> list[str]:
        notes = []
        for waiver in self._options.waivers:
            if waiver not in self._used:
                kinds = f" ({', '.join(waiver.kind)})" if waiver.kind else ""
                notes.append(f"The waiver for {waiver}{kinds} matches {self._no_node(waiver) or 'no finding'}.")
        for tolerance in self._options.tolerances:
            if problem := self._no_node(tolerance):
                notes.append(f"The tolerance for {tolerance} matches {problem}.")
        if self._baseline and self._baseline.target not in (None, self._report.target):
            notes.append(f"The baseline was made on another target, {self._baseline.target}.")
        return notes

    def _no_node(self, rule: Rule) -> str | None:
        if any(rule.matches(node.name, node.op) for node in self._report.nodes):
            return None
        if rule.node:
            return f"no node{closest(rule.node[0].strip('*'), self._nodes)}"
        return f"no node{closest(''.join(rule.op[:1]), sorted({node.op for node in self._report.nodes}))}"
