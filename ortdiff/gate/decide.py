"""Decide which findings fail the run.

Waivers and the baseline work node by node: a finding is excused only when every node that it concerns is.
"""

import os
from dataclasses import dataclass

from ortdiff.evidence import NotChecked
from ortdiff.findings import Finding, Kind
from ortdiff.gate.baseline import Baseline, kinds_of
from ortdiff.gate.decision import Decision, Excuse, Objection
from ortdiff.gate.options import Options, Rule, Waiver
from ortdiff.results import Comparison, NodeReport
from ortdiff.text import closest

ALWAYS: tuple[Kind, ...] = ("fault", "boundary", "precision", "output")


@dataclass(frozen=True)
class Gated:
    decisions: list[Decision]  # one for each finding
    notes: list[str]  # on the rules that had no effect
    has_risen: bool  # an error that the baseline excuses is larger than it was there


def apply_gate(comparison: Comparison, options: Options, baseline: Baseline | None = None) -> Gated:
    if baseline:
        baseline.require_same_model(comparison)
    gate = _Gate(comparison, options, baseline)
    return Gated([gate.decide(finding) for finding in comparison.findings], gate.notes(), gate.has_risen)


class _Gate:
    def __init__(self, comparison: Comparison, options: Options, baseline: Baseline | None) -> None:
        self._comparison, self._options, self._baseline = comparison, options, baseline
        self._nodes = {node.name: node for node in comparison.nodes}
        self._used: set[Waiver] = set()
        self.has_risen = False

        self._target, self._kinds = comparison.targets[0].name, {*ALWAYS, *options.fail_on}
        if options.has_tolerances:
            self._kinds.add("drift")
        if self._target == "wgpu" or baseline:  # a runtime's fallback is what ships, but a new one is a regression
            self._kinds.add("unchecked")

    def decide(self, finding: Finding) -> Decision:
        if isinstance(finding.evidence, NotChecked):
            return self._without_runtime()
        nodes, kinds = self._concerned(finding), kinds_of(finding)
        waivers = [waiver for waiver in self._options.waivers if not waiver.kind or kinds & set(waiver.kind)]
        covering = [[waiver for waiver in waivers if waiver.matches(node.name, node.op)] for node in nodes]
        general = [waiver for waiver in waivers if not waiver.node and not waiver.op]
        applied = [*(waiver for matches in covering for waiver in matches), *general]
        self._used.update(applied)
        remaining = [node for node, matches in zip(nodes, covering, strict=True) if not matches]
        bypasses = getattr(finding.evidence, "bypasses_waivers", False) and not general

        if finding.kind not in self._kinds or (finding.harmless and finding.kind not in self._options.fail_on):
            return Decision(False)
        if kinds & set(self._options.allow) and finding.kind not in self._options.fail_on:
            return Decision(False, Excuse("allowed"))
        if applied and not remaining and not bypasses:
            return Decision(False, Excuse("waived", tuple(dict.fromkeys(w.reason or str(w) for w in applied))))
        if finding.nodes and not nodes:
            return Decision(False, Excuse("no-tolerance"))
        objections = []
        if applied:
            objections.append(Objection("bypasses-waiver" if not remaining else "partly-waived", _names(remaining)))
        if len(nodes) < len(finding.nodes):
            objections.append(Objection("has-tolerance", _names(nodes)))
        if self._baseline:
            if not (change := self._baseline.change(finding, remaining, self._comparison)):
                self.has_risen |= bool(self._baseline.change(finding, remaining, self._comparison, factor=1.0))
                return Decision(False, Excuse("baseline"))
            objections.append(change)
        return Decision(True, None, tuple(objections))

    def _without_runtime(self) -> Decision:
        """A person reads that in the verdict, and a pipeline does not. No baseline or waiver covers it."""
        if "unchecked" in self._options.fail_on:
            return Decision(True)
        return Decision(os.environ.get("CI", "").lower() not in ("", "0", "false"), is_incomplete=True)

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
        if self._baseline and self._baseline.target not in (None, self._target):
            notes.append(f"The baseline was made on another target, {self._baseline.target}.")
        return notes

    def _no_node(self, rule: Rule) -> str | None:
        nodes = self._comparison.nodes
        if any(rule.matches(node.name, node.op) for node in nodes):
            return None
        if rule.node:
            return f"no node{closest(rule.node[0].strip('*'), self._nodes)}"
        return f"no node{closest(''.join(rule.op[:1]), sorted({node.op for node in nodes}))}"


def _names(nodes: list[NodeReport]) -> tuple[str, ...]:
    return tuple(node.name for node in nodes)
