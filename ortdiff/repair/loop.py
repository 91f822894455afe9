"""Apply what the findings call for, lower the precision as far as it holds, verify on varied inputs, and compare."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ortdiff.evidence import Refused
from ortdiff.findings import DEFECTS, Finding
from ortdiff.repair.bench import Bench, OutOfTime, Repaired, Trial
from ortdiff.repair.changes import LOADING, ON_STEPS, REPAIRED, WIDEN, Change, Precaution
from ortdiff.repair.draft import Unfit
from ortdiff.repair.excerpt import Excerpt
from ortdiff.repair.node_search import NodeSearch
from ortdiff.repair.plan import origin
from ortdiff.repair.precision import Precision, lowered
from ortdiff.repair.samples import Sample
from ortdiff.repair.verification import verify
from ortdiff.text import counted
from ortdiff.verdict.refused import refused

MAX_ROUNDS = 8  # of whole comparisons
_TRIED = (*REPAIRED, "smaller-tensors")  # only a weight can be made smaller, so a comparison promises nothing


class Loop:
    def __init__(self, bench: Bench) -> None:
        self._bench, self._assignment, self._original = bench, bench.assignment, bench.assignment.draft
        self._precision = Precision(bench)
        self._changes: list[Change] = []  # what the file, the findings and the precautions call for
        self._searched: list[Change] = []  # what else stays in float32, as trials have shown
        self._wide: Trial | None = None  # with all arithmetic in float32, once there is a draft with less
        self._lowered: list[set[str]] = []  # ever more nodes that have passed in float16
        self._best: Repaired | None = None
        self._is_careful = self._ran_out = False
        self._refuted: set[tuple[str, str]] = set()  # a rewrite and a node
        self._hopeless: set[tuple[str, tuple[str, ...]]] = set()  # a rule and its nodes
        self._answered: set[Sample] = set()  # the varied inputs that the search has gone on with

    def run(self) -> Repaired:
        """An interrupt is passed on only if no draft has passed yet."""
        try:
            return self._rounds()
        except (OutOfTime, KeyboardInterrupt) as stop:
            if self._best is None:
                raise
            return replace(self._best, stopped="time" if isinstance(stop, OutOfTime) else "interrupt")

    def _rounds(self) -> Repaired:
        bench, to = self._bench, self._assignment.to
        self._learn_ranks()
        self._changes = self._loadable() + ([Change(to)] if to else [])
        if not to and not self._changes and bench.before.passes:
            self._changes += self._precision.positions(only_deciding=True)
        else:
            self._is_careful = bool(self._precision.candidates)
        self._mend([*self._assignment.given, *bench.foreseen()], [])
        for rounds_left in reversed(range(MAX_ROUNDS)):
            repaired = self._verified()
            known = list(self._changes)
            comparison = bench.compare(repaired.changes, may_stop=self._best is not None)
            repaired = replace(repaired, comparison=comparison, stopped="time" if self._ran_out else None)
            if self._assignment.passes(comparison) and (not repaired.trial or repaired.trial.passes):
                self._best = repaired
            if rounds_left and self._has_time():
                self._mend(self._assignment.wanted(comparison), repaired.changes)
            if self._changes == known:
                break
        return repaired if self._best is repaired else self._no_worse(repaired)

    def _has_time(self) -> bool:
        """For one more trial."""
        self._ran_out |= self._bench.left < self._bench.slowest
        return not self._ran_out

    def _verified(self) -> Repaired:
        """A varied input that fails joins the given ones, and the search goes on with it."""
        bench = self._bench
        while True:
            changes, trial = self._settled()
            if not changes:
                return Repaired([], None)
            if not trial.passes:
                return Repaired(changes, trial)
            found = verify(bench, changes, self._all_wide() if self._wide else None, self._answered)
            failed = [each for each in found if found[each] == "wrong" and each not in self._answered]
            varied = [(each.label, found.get(each, "not-run")) for each in bench.varied]
            if not failed:
                return self._keep(Repaired(changes, trial.of(bench.given), varied=varied))
            self._best = self._best if self._best and self._best.comparison else None  # however little time is left
            if not self._refute_on_cpu(failed):
                bench.further += failed
                self._answered.update(failed)

    def _settled(self) -> tuple[list[Change], Trial]:
        """The changes that get every sample right with the least in float32, or else those that are called for."""
        bench, precision = self._bench, self._precision
        self._searched, self._wide = [], None
        if not self._is_careful:
            trial = self._without_lost(self._working([], "the repairs"))
            if not self._is_careful:  # a finding may have called for float32
                return list(self._changes), trial
        wide = self._widest()
        if wide.passes and not self._has_time():
            return self._all_wide(), wide
        self._wide = wide
        for change in precision.precautions:
            assert change.cause
            self._changes += precision.widened(change.nodes, change.cause, self._changes)
        trial = self._tried([], "float16 but for the precautions")
        if wide.passes and trial.error == math.inf and self._has_time():
            self._mend(bench.causes([*self._changes, *self._searched], trial.worst_sample), list(self._changes))
            trial = self._tried([], "float16 but for what was found")
        if trial.passes or not wide.passes:
            return [*self._changes, *self._searched], trial

        def passes(narrow: set[str]) -> bool:
            trial = self._tried(self._all_but(narrow), f"float16 in {counted(len(narrow), 'more node')}")
            return trial.passes and all(each.has_room(got, wide.results[each]) for each, got in trial.results.items())

        if self._lowered:  # a varied input has failed, or a node was mended: go back along the way that was found
            while self._lowered[-1] and not (self._has_time() and passes(self._lowered[-1])):
                self._lowered.pop()
        else:
            self._lowered = lowered(precision.arithmetic([*self._changes, *self._searched]), passes, self._has_time)
        if not (narrow := self._lowered[-1]):
            return [*self._changes, *self._searched, *self._all_but(set(), "budget")], wide
        rest = self._all_but(narrow, "unfinished" if self._ran_out else "budget")
        return [*self._changes, *self._searched, *rest], self._tried(rest, "the result")

    def _widest(self) -> Trial:
        """With all arithmetic in float32. If rounding the weights is what fails, as few as will do stay float32."""
        what, groups = "all arithmetic in float32", self._precision.weights()
        rounded = self._tried(self._all_but(set()), what)
        if rounded.passes or self._assignment.to != "float16":
            return self._without_lost(self._working(self._all_but(set()), what))

        def tried(narrow: set[str]) -> Trial:
            exact = tuple(name for group in groups for name in group.nodes if name not in narrow)
            self._searched = [Change(WIDEN, exact, "weights")] * bool(exact)
            return self._tried(self._all_but(set()), f"float16 weights in {counted(len(narrow), 'node')}")

        tried(set())
        exact = self._without_lost(self._working(self._all_but(set()), "float32 weights"))
        everything = {name for group in groups for name in group.nodes}
        if (rounded := tried(everything)).passes or not exact.passes:
            return rounded
        return tried(lowered(groups, lambda narrow: tried(narrow).passes, self._has_time)[-1])

    def _working(self, more: Sequence[Change], what: str) -> Trial:
        """With the defects mended that keep it from passing."""
        for sample in self._tried(more, what).failing:
            if (self._best is None or self._has_time()) and sample in self._tried(more, what).failing:
                known = list(self._changes)
                causes = self._bench.causes([*known, *self._searched, *more], sample)
                self._mend([each for each in causes if each.kind in DEFECTS or not self._is_careful], [*known, *more])
        return self._tried(more, what)

    def _without_lost(self, trial: Trial) -> Trial:
        """A varied input that the best which can be done fails on is given up, if the original fails on it too."""
        if failing := [sample for sample in trial.failing if sample.label]:
            lost = self._bench.trial([], "trying the original", samples=failing).failing
            self._bench.further = [sample for sample in self._bench.further if sample not in lost]
        return trial.of(self._bench.samples)

    def _tried(self, more: Sequence[Change], what: str) -> Trial:
        changes = [*self._changes, *self._searched, *more]
        try:
            trial = self._bench.trial(changes, f"trying {what}", self._wide, is_brief=self._wide is not None)
        except Unfit:  # other types have taken a rewrite's pattern away. If its cause is still there, it is found again
            if not (rewrites := [change for change in self._changes if change.rewrites_nodes]):
                raise
            self._changes = [change for change in self._changes if change is not rewrites[-1]]
            return self._tried(more, what)
        if trial.passes and changes and self._wide is None:  # float16 arithmetic must meet the varied inputs first
            self._keep(Repaired(changes, trial.of(self._bench.given)))
        return trial

    def _keep(self, passing: Repaired) -> Repaired:
        """For when the search is stopped. One that has passed a whole comparison is better."""
        if not (self._best and self._best.comparison):
            self._best = passing
        return passing

    def _all_but(self, narrow: set[str], why: Precaution = "unfinished") -> list[Change]:
        names = [name for name in self._precision.candidates if name not in narrow]
        return self._precision.widened(names, why, [*self._changes, *self._searched])

    def _all_wide(self) -> list[Change]:
        return [*self._changes, *self._searched, *self._all_but(set())]

    def _mend(self, findings: Sequence[Finding], compared: Sequence[Change]) -> None:
        for finding in findings:
            if not finding.fix or finding.fix.action not in _TRIED or not finding.nodes:
                continue
            is_urgent = finding.kind in DEFECTS and not self._best
            may_widen = finding.fix.action == WIDEN or (finding.kind == "fault" and self._is_careful)
            if may_widen and (widened := self._precision.for_finding(finding, [*self._changes, *compared])):
                self._changes += widened
                self._is_careful = True
            elif (finding.fix.action != WIDEN or finding.kind == "fault") and (self._has_time() or is_urgent):
                self._rewrite(finding, compared)

    def _rewrite(self, finding: Finding, compared: Sequence[Change]) -> None:
        """A node that is still to blame after a rewrite gets another in its place."""
        blamed = tuple(dict.fromkeys(origin(name, self._original) for name in finding.nodes))
        if (finding.rule, blamed) in self._hopeless:
            return
        kept, refuted = [], {(WIDEN, name) for change in self._changes if change.widens for name in change.nodes}
        for change in self._changes:
            if not change.rewrites_nodes or set(blamed).isdisjoint(change.nodes):
                kept.append(change)
            elif change not in compared:
                return  # another finding of this round has seen to it
            else:
                refuted |= {(change.rewrite, name) for name in blamed}
                rest = tuple(name for name in change.nodes if name not in blamed)
                kept += [replace(change, nodes=rest)] * bool(rest)
        self._refuted |= refuted
        # The search sees float32 where a conversion is made, and what it rewrites stays so.
        converts = self._assignment.to == "float16"
        seen = [change for change in kept if not converts or change.rewrites_nodes or change.rewrite in LOADING]
        if found := NodeSearch(self._bench, finding, seen, self._refuted).changes():
            self._changes = [*kept, *found]
        else:
            self._hopeless.add((finding.rule, blamed))

    def _refute_on_cpu(self, samples: Sequence[Sample]) -> bool:
        """Takes back the rewrites that change what their nodes compute for these. Whether there were any."""
        bench, known = self._bench, self._changes
        causes = {id(change.cause): change.cause for change in known if change.rewrites_nodes}
        for cause in causes.values():
            own = [change for change in known if change.cause is cause]
            names = [name for change in own for name in change.nodes]
            shipments = (sample.shipment(self._assignment.model) for sample in samples)
            excerpts = (Excerpt.around(names, self._original, each, with_trail=True) for each in shipments)
            # At an extreme the CPU's own last bits may count, which only a step makes a whole one of.
            roughly = isinstance(cause, Finding) and cause.fix is not None and cause.fix.action not in ON_STEPS
            if not all(each.is_same(bench.built([]), bench.built(own), roughly=roughly) for each in excerpts):
                self._refuted |= {(change.rewrite, name) for change in own for name in change.nodes}
                self._changes = [change for change in self._changes if change not in own]
        return self._changes is not known

    def _no_worse(self, failing: Repaired) -> Repaired:
        """What passed before, with fewer changes if need be, and with none at last."""
        if self._best and self._best.comparison:
            return self._best
        self._best = None
        if not failing.changes or self._assignment.to in ("float16-weights", "float32"):
            return failing
        unchanged = self._bench.compare([], may_stop=False)
        if not self._assignment.passes(unchanged):
            return failing
        for changes in self._retreats():
            if changes and changes != failing.changes and self._has_time():
                trial = self._bench.trial(changes, "trying fewer changes")
                if trial.passes and self._assignment.passes(comparison := self._bench.compare(changes, may_stop=False)):
                    return Repaired(changes, trial.of(self._bench.given), comparison)
        return Repaired([], None, unchanged)

    def _retreats(self) -> Iterator[list[Change]]:
        yield self._all_wide()
        yield [change for change in self._all_wide() if not change.rewrites_nodes]

    def _learn_ranks(self) -> None:
        run = self._bench.given[0].run
        tensors = (tensor for node in run.ledger.nodes.values() for tensor in node.outputs)
        ranks = {tensor.name: len(tensor.shape) for tensor in tensors if tensor.shape is not None}
        ranks |= {name: value.ndim for name, value in run.shipment.feeds.items() if isinstance(value, np.ndarray)}
        self._original.learn_ranks(ranks)

    def _loadable(self) -> list[Change]:
        bench, model, target = self._bench, self._assignment.model, self._assignment.main
        changes: list[Change] = []
        for case in refused(model.stated.mistyped, target.refusals(model), target.name):
            seen = case.finding.evidence
            if not isinstance(seen, Refused):  # the draft has the missing Casts already
                changes.append(Change("types", (), case.finding))
            elif seen.cause in ("ir-version", "node-names") and (seen.highest or not seen.stated):
                changes.append(Change(seen.cause, (), case.finding, seen.highest))
            elif seen.cause == "opset" and seen.highest and not seen.subject:
                change, whole = Change("opset", (), case.finding, seen.highest), bench.given[0].shipment(model)
                with suppress(Unfit):
                    changes += [change] * Excerpt.whole(whole).is_same(bench.built([]), bench.built([change]))
        return changes
