"""Compare, apply what the findings call for, verify on the target, and drop what proves unnecessary."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ortdiff.evidence import Refused
from ortdiff.findings import Finding, Fix
from ortdiff.gate.decide import apply_gate
from ortdiff.model.graph import Model
from ortdiff.repair.changes import CONVERT, LOADING, REPAIRED, WIDEN, Change
from ortdiff.repair.draft import Draft, Unfit
from ortdiff.repair.plan import applied, origin
from ortdiff.results import Comparison
from ortdiff.workflows.fix_bench import Bench, Trial
from ortdiff.workflows.fix_excerpt import Excerpt, SameOnCpu
from ortdiff.workflows.fix_nodes import NodeSearch
from ortdiff.workflows.fix_precision import Widening

MAX_ROUNDS = 8  # of whole comparisons
_TRIED = (*REPAIRED, "smaller-tensors")  # only a weight can be made smaller, so a comparison promises nothing


@dataclass(frozen=True)
class Repaired:
    changes: Sequence[Change]
    draft: Draft
    comparison: Comparison  # of the draft


class Loop:
    def __init__(self, bench: Bench, original: Draft, *, converts: bool) -> None:
        self._bench, self._original, self._converts = bench, original, converts
        self._widening = Widening(bench, original, converts=converts)
        self._changes: list[Change] = []
        self._refuted: set[tuple[str, str]] = set()  # a rewrite and a node
        self._hopeless: set[tuple[str, tuple[str, ...]]] = set()  # a rule and its nodes
        self._trials: dict[tuple[tuple[str, tuple[str, ...]], ...], Trial] = {}
        self._dropped: set[tuple[str, ...]] = set()
        self._is_careful = False

    def run(self) -> Repaired:
        self._learn_ranks()
        self._changes = self._loadable()
        if self._converts:
            self._changes.append(Change(CONVERT, is_needed=True))
        if self._converts or (self._widening.applies and not self.tried([]).passes):
            self._take_precautions()
        else:
            self._changes += self._widening.positions(self._changes, only_deciding=True)
        if not self.tried(self._changes).passes:  # weighing the findings of a spoiled model takes tens of runs
            known = list(self._changes)
            for finding in self._wanted(self._bench.defects(self._built(known)[1])):
                self._rewrite(finding, known)
        for rounds_left in reversed(range(MAX_ROUNDS)):
            draft, model = self._built(self._changes)
            comparison, known = self._bench.compare(model), list(self._changes)
            if rounds_left:
                self._respond(comparison)
            if self._changes == known:
                break
            self._drop_unnecessary()
        return Repaired(self._changes, draft, comparison)

    def tried(self, changes: Sequence[Change]) -> Trial:
        key = tuple((change.rewrite, change.nodes) for change in changes)
        if key not in self._trials:
            try:
                self._trials[key] = self._bench.trial(self._built(changes)[1])
            except Unfit:
                self._trials[key] = Trial([None])
        return self._trials[key]

    def _built(self, changes: Sequence[Change]) -> tuple[Draft, Model]:
        if not changes:
            return self._original, self._bench.job.model
        draft = applied(self._original, changes)
        return draft, draft.loaded()

    def _learn_ranks(self) -> None:
        run = self._bench.originals[0]
        tensors = (tensor for node in run.ledger.nodes.values() for tensor in node.outputs)
        ranks = {tensor.name: len(tensor.shape) for tensor in tensors if tensor.shape is not None}
        ranks |= {name: value.ndim for name, value in run.shipment.feeds.items() if isinstance(value, np.ndarray)}
        self._original.learn_ranks(ranks)

    def _loadable(self) -> list[Change]:
        changes: list[Change] = []
        model, target = self._bench.job.model, self._bench.main
        for refusal in target.refusals(model):
            if refusal.cause not in LOADING or refusal.domain or (refusal.stated and not refusal.highest):
                continue
            evidence = Refused(refusal.cause, refusal.reason, refusal.stated, refusal.highest, refusal.name or "")
            finding = Finding(f"fault/refused-{refusal.cause}", (), evidence, Fix("loadable"), target=target.name)
            change = Change(refusal.cause, (), finding, refusal.highest, is_needed=True)
            if refusal.cause != "opset" or self._keeps_meaning(change):
                changes.append(change)
        return changes

    def _keeps_meaning(self, change: Change) -> bool:
        model = self._bench.job.model
        same = SameOnCpu(
            Excerpt.whole(self._bench.shipment(model, 0)), self._original, model, self._bench.job.options.seed
        )
        try:
            return same.holds_for(*self._built([change]))
        except Unfit:
            return False

    def _take_precautions(self) -> None:
        if not self._is_careful:
            self._is_careful = True
            self._changes += self._widening.precautions(self._changes)

    def _respond(self, comparison: Comparison) -> None:
        known, wanted = list(self._changes), self._wanted(comparison)
        actionable = [finding for finding in wanted if finding.fix and finding.fix.action in _TRIED and finding.nodes]
        for finding in actionable:
            assert finding.fix
            widened = self._widening.for_finding(finding, self._changes) if finding.fix.action == WIDEN else []
            if widened:
                self._changes += widened
                self._take_precautions()
                self._drop_unfit()
            elif finding.fix.action != WIDEN or finding.kind == "fault":
                self._rewrite(finding, known)
        is_spoiled = any(finding.kind in ("output", "precision") for finding in wanted)
        is_stuck = self._changes == known and self._widening.applies
        if is_stuck and (is_spoiled or (self._converts and not self.tried(known).passes)):
            self._changes += self._widening.by_budget(comparison.budget or (), known, self.tried)
            self._drop_unfit()

    def _drop_unfit(self) -> None:
        """Other types can take a rewrite's pattern away. If its cause is still there, the next round finds it."""
        for change in [change for change in self._changes if change.nodes and change.rewrite != WIDEN]:
            others = [other for other in self._changes if other.rewrite == WIDEN or not other.nodes]
            try:
                applied(self._original, [*others, change])
            except Unfit:
                self._changes = [other for other in self._changes if other is not change]

    def _wanted(self, comparison: Comparison) -> list[Finding]:
        """What fails, and hazards too unless they are allowed or waived."""
        options = self._bench.job.options
        strict = options if "hazard" in options.allow else replace(options, fail_on=(*options.fail_on, "hazard"))
        decisions = apply_gate(comparison, strict).decisions
        return [finding for finding, decision in zip(comparison.findings, decisions, strict=True) if decision.fails]

    def _rewrite(self, finding: Finding, compared: Sequence[Change]) -> None:
        """A node that is still to blame after a rewrite gets another in its place."""
        if not finding.fix or finding.fix.action not in _TRIED:
            return
        finding = replace(finding, nodes=tuple(dict.fromkeys(origin(name, self._original) for name in finding.nodes)))
        if (finding.rule, finding.nodes) in self._hopeless:
            return
        blamed, kept, refuted = set(finding.nodes), [], set()
        for change in self._changes:
            if change.rewrite == WIDEN or blamed.isdisjoint(change.nodes):
                kept.append(change)
            elif change not in compared:
                return  # another finding of this round has seen to it
            else:
                refuted |= {(change.rewrite, name) for name in blamed}
                rest = tuple(name for name in change.nodes if name not in blamed)
                kept += [replace(change, nodes=rest)] * bool(rest)
        self._refuted |= refuted | {(WIDEN, name) for c in self._changes if c.rewrite == WIDEN for name in c.nodes}
        if found := NodeSearch(self._bench, finding, *self._built(kept)).changes(self._refuted):
            self._changes = [*kept, *found]
        else:
            self._hopeless.add((finding.rule, finding.nodes))

    def _drop_unnecessary(self) -> None:
        """A later change may do what an earlier one was for. The last one was needed when it was made."""
        doubtful = [change for change in self._changes if not change.is_needed]
        if len(doubtful) < 2 or not self.tried(self._changes).passes:
            return
        for change in doubtful[:-1]:
            others = [other for other in self._changes if other is not change]
            if change.nodes not in self._dropped and self.tried(others).passes:
                self._dropped.add(change.nodes)  # if the comparison calls for it again, it stays
                self._changes = others
