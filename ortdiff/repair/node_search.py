"""Find the rewrite that rids some nodes of a fault, a boundary error or a hazard, by trying each on the target."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from ortdiff.errors import OrtdiffError, TargetFailed
from ortdiff.findings import DEFECTS, Finding
from ortdiff.judge.steps import operand_positions
from ortdiff.judge.wgsl import INEXACT
from ortdiff.lab.lab import Lab
from ortdiff.model.graph import Model
from ortdiff.observe.ledger import Requests
from ortdiff.observe.lockstep import walk
from ortdiff.repair.bench import Bench
from ortdiff.repair.catalogue import FOR_FAULTS, REWRITES, made_for
from ortdiff.repair.changes import ON_STEPS, WIDEN, Change
from ortdiff.repair.draft import Draft, Unfit
from ortdiff.repair.edit import FLOAT16, Edit
from ortdiff.repair.excerpt import Excerpt
from ortdiff.repair.plan import origin
from ortdiff.repair.retype import uses_type
from ortdiff.repair.steps import trail

# These make one inexact node before a step exact.
_EXACT = ("constants", "exact-quotient", "exact-mean", "exact-root", "whole-power", "exact-remainder")


@dataclass(frozen=True)
class _Seen:
    troubles: frozenset[tuple[str, str, str]]  # kind, rule and node
    passes: bool = False
    error: float = math.inf

    def halves(self, other: "_Seen") -> bool:
        return self.passes or self.error < other.error / 2


class NodeSearch:
    """`changes` are those so far. `refuted` are the rewrites, each with a node, that have been shown not to help."""

    def __init__(
        self, bench: Bench, finding: Finding, changes: Sequence[Change], refuted: Collection[tuple[str, str]]
    ) -> None:
        assert finding.fix
        self._bench, self._finding, self._action, self._refuted = bench, finding, finding.fix.action, refuted
        self._changes, self._original = list(changes), bench.assignment.draft
        self._sample = bench.samples[finding.input_set or 0]
        self._is_foreign = any(finding is each for each in bench.assignment.given)
        is_elsewhere = finding.target and not self._is_foreign
        self._target = bench.assignment.target(finding.target or "") if is_elsewhere else bench.assignment.main
        self._is_on_steps = self._action in ON_STEPS
        self._blamed = frozenset(origin(name, self._original) for name in finding.nodes)
        # With no neighbour to fuse with, the node meets what others left in a buffer or in the shader cache.
        self._is_of_leftovers = finding.only_as_shipped and len(self._blamed) == 1

    def changes(self) -> list[Change]:
        """Those to add. None if nothing helps."""
        known, model = len(self._changes), self._bench.built(self._changes)[1]
        blamed = self._blamed.union(self._twins_of(*self._blamed) if self._is_of_leftovers else ())
        groups: dict[str, list[str]] = {}
        for node in model.graph.all_nodes():
            if node.name in blamed and (operand_positions(node) or not self._is_on_steps):
                groups.setdefault(node.op, []).append(node.name)
        for names in groups.values():
            while names and (cured := self._search(names)):
                names = [name for name in names if name not in cured]
            if self._changes[known:] and not self._is_on_steps:  # the other ops are their company, in a fusion
                break
        return self._changes[known:]

    def _twins_of(self, name: str) -> set[str]:
        """The nodes that run the same kernel at the same sizes. Only the first to go wrong as shipped is found."""
        run = self._sample.run
        shapes = {tensor.name: tensor.shape for report in run.ledger.nodes.values() for tensor in report.outputs}
        given = {**run.reference.model.constants, **run.reference.feeds}
        shapes |= {tensor: list(getattr(value, "shape", ())) for tensor, value in given.items()}
        nodes = run.reference.model.graph.all_nodes()
        kernels = {node.name: (node.signature, [*map(shapes.get, (*node.inputs, *node.outputs))]) for node in nodes}
        return {other for other, kernel in kernels.items() if kernel == kernels.get(name)}

    def _search(self, names: Sequence[str]) -> list[str]:
        """A remedy is tried on all the nodes that it fits, and kept for those that it cures, if the first is one."""
        built = self._bench.built(self._changes)
        remedies = (each for each in self._remedies(names[0], built[0]) if self._fitting(each, names[:1], built[0]))
        if not (first := next(remedies, None)):
            return []
        self._bench.tell(task := f"repairing {built[0].nodes[names[0]].op_type} ({self._finding.rule})")
        around, excerpt, before = self._where_it_shows(names, built)
        fallback = None
        for remedy in chain([first], remedies):
            self._bench.tell(task)
            for chosen in dict.fromkeys((tuple(self._fitting(remedy, names, built[0])), tuple(names[:1]))):
                plan = self._plan(remedy, chosen, built[0]) if names[0] in chosen else []
                try:
                    rewritten = plan and self._bench.built([*self._changes, *plan])
                except Unfit:
                    continue
                if not rewritten or not around.is_same(built, rewritten):
                    continue
                if not (after := self._observed(excerpt, *rewritten)) or not self._helps(before, after, excerpt, names):
                    break
                cured = [name for name in chosen if not self._ails(name, after)]
                plan = plan if len(cured) == len(chosen) else self._plan(remedy, cured, built[0])
                if after.troubles <= before.troubles:
                    self._changes += plan
                    return cured
                fallback = fallback or (plan, cured)  # it brings a hazard of its own
                break
        if not fallback or self._finding.kind not in DEFECTS:
            return []
        self._changes += fallback[0]
        return fallback[1]

    def _remedies(self, name: str, draft: Draft) -> Iterator[tuple[str, ...]]:
        """Before a step, each node takes the first of several rewrites that fits it."""
        if self._is_on_steps:
            yield from (_EXACT, ("constants", "thresholds"))
        made = ["unfuse"] * self._finding.only_as_shipped + made_for(self._action)  # most often it is a fusion
        others = FOR_FAULTS if self._finding.kind == "fault" else []
        rewrites = list(dict.fromkeys([*made, *others]))
        if self._is_of_leftovers:  # any change moves the buffers about, and so may hide it on these inputs alone
            rewrites.sort(key=lambda rewrite: not _removes_op(rewrite, name, draft))
        yield from ((rewrite,) for rewrite in rewrites)

    def _fitting(self, remedy: tuple[str, ...], names: Sequence[str], draft: Draft) -> list[str]:
        allowed = [name for name in names if not any((rewrite, name) in self._refuted for rewrite in remedy)]
        if len(remedy) > 1:
            return allowed
        scratch = draft.copy()
        return [name for name in allowed if _applies(remedy[0], name, scratch)]

    def _plan(self, remedy: tuple[str, ...], names: Sequence[str], draft: Draft) -> list[Change]:
        """None if it does not fit."""
        if any((rewrite, names[0]) in self._refuted for rewrite in remedy):
            return []
        if len(remedy) == 1:
            return [Change(remedy[0], tuple(names), self._finding)]
        near = {node.name or "": node for name in names for node in trail(draft.nodes[name])}
        order = [name for name in self._original.nodes if name in near]
        halves = [name for name in order if uses_type(near[name], FLOAT16)]  # too coarse to tell a boundary
        plan = [Change(WIDEN, tuple(order), self._finding)] if halves else []
        scratch, chosen = self._bench.built([*self._changes, *plan])[0].copy(), dict[str, list[str]]()
        for name in order:
            is_inexact = near[name].op_type in INEXACT or name in names
            fitting = (rewrite for rewrite in remedy if is_inexact and (rewrite, name) not in self._refuted)
            if rewrite := next((each for each in fitting if _applies(each, name, scratch)), None):
                chosen.setdefault(rewrite, []).append(name)
        if remedy[-1] == "thresholds" and "thresholds" not in chosen:
            return []
        return plan + [Change(each, tuple(chosen[each]), self._finding) for each in remedy if each in chosen]

    def _where_it_shows(self, names: Sequence[str], built: tuple[Draft, Model]) -> tuple[Excerpt, Excerpt, _Seen]:
        """The nodes alone; and where the finding shows, which may take an earlier node or a neighbour to fuse with."""
        shipment = self._sample.shipment(built[1])
        around = Excerpt.around(names, built[0], shipment, with_trail=self._is_on_steps)
        if not self._finding.only_as_shipped and not self._finding.after_sets:
            seen = self._observed(around, *built)
            if seen and (self._is_foreign or any(node == names[0] for _, _, node in seen.troubles)):
                return around, around, seen
        whole = Excerpt.whole(shipment)
        return around, whole, self._observed(whole, *built) or _Seen(frozenset())

    def _observed(self, excerpt: Excerpt, draft: Draft, model: Model) -> _Seen | None:
        """None if the target cannot take it at all."""
        finding = self._finding
        if finding.only_as_shipped or finding.after_sets:
            results = self._bench.run(model, self._bench.samples, self._target).values()
            return _Seen(frozenset(), all(each.passes for each in results), max(each.error() for each in results))
        is_predicted = (self._is_on_steps or self._action == "integer-indices") and not excerpt.is_whole
        part, feeds = excerpt.of(draft, model)
        troubles, passes, error = set[tuple[str, str, str]](), True, 0.0
        for target in [self._target, *(self._bench.simulated if is_predicted else ())]:
            target.reset()
            try:
                run = walk(part, target, feeds, Requests())
            except OrtdiffError:
                return None
            for case in run.ledger.cases:
                if case.finding.kind in (*DEFECTS, "hazard"):
                    nodes = (origin(node.name, self._original) for node in case.accused)
                    troubles.update((case.finding.kind, case.finding.rule, node) for node in nodes)
            (shipped,) = Lab([], target).ship([run.shipment])
            assessed = None if isinstance(shipped, TargetFailed) else run.standard.assess(shipped)
            passes &= bool(assessed and not assessed.failing)
            error = max(error, assessed.error(assessed.telling) if assessed else math.inf)
        return _Seen(frozenset(troubles), passes, error)

    def _ails(self, name: str, seen: _Seen) -> bool:
        return any(
            node == name and (kind in DEFECTS or rule == self._finding.rule) for kind, rule, node in seen.troubles
        )

    def _helps(self, before: _Seen, after: _Seen, excerpt: Excerpt, names: Sequence[str]) -> bool:
        is_worse = not excerpt.is_whole and any(kind in DEFECTS for kind, _, _ in after.troubles - before.troubles)
        if is_worse or self._ails(names[0], after):
            return False
        if not self._is_foreign and not any(node in names for _, _, node in before.troubles):  # only as shipped
            return after.halves(before)
        # Other nodes may still spoil the outputs.
        others_remain = excerpt.is_whole or any(self._ails(name, after) for name in names)
        return after.passes or (others_remain and not before.halves(after))


def _applies(rewrite: str, name: str, scratch: Draft) -> bool:
    """It is applied to `scratch`, where a failed attempt leaves at most nodes that nothing reads."""
    try:
        REWRITES[rewrite].apply(Edit(scratch, scratch.node(name)))
    except Unfit:
        return False
    return True


def _removes_op(rewrite: str, name: str, draft: Draft) -> bool:
    op, scratch = draft.nodes[name].op_type, draft.copy()
    return _applies(rewrite, name, scratch) and _count(op, scratch) < _count(op, draft)


def _count(op: str, draft: Draft) -> int:
    return sum(node.op_type == op for node in draft.model.graph.all_nodes())
