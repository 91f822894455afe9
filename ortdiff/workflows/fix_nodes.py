"""Find the rewrite that rids some nodes of a fault, a boundary error or a hazard, by trying each on the target."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from ortdiff.errors import OrtdiffError, TargetFailed
from ortdiff.findings import DEFECTS, Action, Finding
from ortdiff.judge.steps import operand_positions
from ortdiff.model.graph import Model
from ortdiff.observe.ledger import Requests
from ortdiff.observe.lockstep import walk
from ortdiff.observe.run import ship
from ortdiff.repair.catalogue import FOR_BOUNDARIES, FOR_DEFECTS, rewritten
from ortdiff.repair.changes import ON_STEPS, Change
from ortdiff.repair.draft import Draft, Unfit
from ortdiff.repair.plan import origin
from ortdiff.targets.base import Target
from ortdiff.workflows.fix_bench import Bench, Trial
from ortdiff.workflows.fix_excerpt import Excerpt, SameOnCpu

_MADE_FOR: dict[Action, tuple[str, ...]] = {
    "integer-indices": ("integer-indices", "indices-on-cpu"),
    "reduce-range": ("range-reduction", "cpu"),
    "stages": ("stages", "formula"),
    "smaller-tensors": ("columns",),
    "two-pass": ("two-pass",),
    "float32": (),
}


@dataclass(frozen=True)
class _Seen:
    troubles: frozenset[tuple[str, str, str]]  # kind, rule and node
    trial: Trial


class NodeSearch:
    """`draft` has the changes so far, and `model` is the same as loaded."""

    def __init__(self, bench: Bench, finding: Finding, draft: Draft, model: Model) -> None:
        assert finding.fix
        self._bench, self._finding, self._action = bench, finding, finding.fix.action
        self._draft, self._model = draft, model
        self._shipment = bench.shipment(model, finding.input_set or 0)
        self._target = bench.target(finding.target) if finding.target else bench.main
        self._is_on_steps = self._action in ON_STEPS
        self._excerpts: dict[tuple[str, ...], Excerpt] = {}

    def changes(self, refuted: Collection[tuple[str, str]]) -> list[Change]:
        """`refuted` are the rewrites, each with a node, that a whole comparison has shown not to help."""
        nodes = [node for node in self._model.graph.all_nodes() if node.name in self._finding.nodes]
        groups: dict[str, list[str]] = {}
        for node in nodes:
            if operand_positions(node) or not self._is_on_steps:
                groups.setdefault(node.op, []).append(node.name)
        found: list[Change] = []
        for names in groups.values():
            while names and (change := self._search(names, refuted)):
                found.append(change)
                names = [name for name in names if name not in change.nodes]
            if found and not self._is_on_steps:  # the other ops are their company, in a fusion or a failure
                break
        return found

    def _search(self, names: Sequence[str], refuted: Collection[tuple[str, str]]) -> Change | None:
        """It is tried on the first node, and given to all that it fits."""
        self._bench.tell(f"repairing {self._draft.nodes[names[0]].op_type}")
        excerpt, before = self._where_it_shows(names[0])
        fallback = None
        for rewrite in self._rewrites():
            fitting = self._fitting(rewrite, [name for name in names if (rewrite, name) not in refuted])
            if names[0] not in fitting:
                continue
            draft = rewritten(self._draft, rewrite, fitting)
            model = draft.loaded()
            if not (same := self._equal(rewrite, fitting, draft, model)):
                continue
            if same != fitting:
                draft = rewritten(self._draft, rewrite, same)
                model = draft.loaded()
            after = self._observed(excerpt, draft, model)
            if after and self._is_cured(same, before, after, excerpt.is_whole):
                if len(same) > 1 and not excerpt.is_whole:
                    together = self._observed(self._around(same), draft, model)
                    same = [name for name in same if name == names[0] or (together and not self._ails(name, together))]
                change = Change(rewrite, tuple(same), self._finding, is_needed=not self._is_only_shipped(before))
                if after.troubles <= before.troubles:
                    return change
                fallback = fallback or change  # it brings a hazard of its own
        return fallback if self._finding.kind in DEFECTS else None

    def _rewrites(self) -> Iterator[str]:
        made_for = tuple(FOR_BOUNDARIES) if self._is_on_steps else _MADE_FOR.get(self._action, ())
        if self._finding.only_as_shipped:  # most often a fusion
            made_for = ("unfuse", *made_for)
        yield from made_for
        if self._finding.kind == "fault":
            yield from (name for name in FOR_DEFECTS if name not in made_for)

    def _fitting(self, rewrite: str, names: Sequence[str]) -> list[str]:
        try:
            rewritten(self._draft, rewrite, names)
        except Unfit:
            if len(names) < 2 or not (first := self._fitting(rewrite, names[:1])):
                return []
            return first
        return list(names)

    def _equal(self, rewrite: str, names: list[str], draft: Draft, model: Model) -> list[str]:
        """All of them, or else the first alone, or none."""
        excerpt = self._around(names)
        if SameOnCpu(excerpt, self._draft, self._model, self._bench.job.options.seed).holds_for(draft, model):
            return names
        if len(names) == 1:
            return []
        alone = rewritten(self._draft, rewrite, names[:1])
        return self._equal(rewrite, names[:1], alone, alone.loaded())

    def _around(self, names: Sequence[str]) -> Excerpt:
        key = tuple(names)
        if key not in self._excerpts:
            self._excerpts[key] = Excerpt.around(names, self._draft, self._shipment, with_trail=self._is_on_steps)
        return self._excerpts[key]

    def _where_it_shows(self, name: str) -> tuple[Excerpt, _Seen]:
        """Some defects need company: an earlier node whose shader is reused, or a neighbour to fuse with."""
        if not self._finding.only_as_shipped and not self._finding.after_sets:
            excerpt = self._around([name])
            seen = self._observed(excerpt, self._draft, self._model)
            if seen and any(node == name for _, _, node in seen.troubles):
                return excerpt, seen
        excerpt = Excerpt.whole(self._shipment)
        return excerpt, self._observed(excerpt, self._draft, self._model) or _Seen(frozenset(), Trial([None]))

    def _observed(self, excerpt: Excerpt, draft: Draft, model: Model) -> _Seen | None:
        """None if the target cannot take it at all."""
        finding = self._finding
        if finding.only_as_shipped or finding.after_sets:
            return _Seen(frozenset(), self._bench.trial(model, self._target))
        is_predicted = finding.kind != "fault" and not excerpt.is_whole
        targets: list[Target] = [self._target, *(self._bench.simulated if is_predicted else ())]
        part, feeds = excerpt.of(draft, model)
        troubles, assessments = set[tuple[str, str, str]](), []
        for target in targets:
            target.reset()
            try:
                run = walk(part, target, feeds, Requests())
            except OrtdiffError:
                return None
            for case in run.ledger.cases:
                if case.finding.kind in (*DEFECTS, "hazard"):
                    nodes = (origin(node.name, self._draft) for node in case.accused)
                    troubles.update((case.finding.kind, case.finding.rule, node) for node in nodes)
            (shipped,) = ship([run.shipment], target)
            assessments.append(None if isinstance(shipped, TargetFailed) else run.standard.assess(shipped))
        return _Seen(frozenset(troubles), Trial(assessments))

    def _is_only_shipped(self, before: _Seen) -> bool:
        return not any(node in self._finding.nodes for _, _, node in before.troubles)

    def _ails(self, name: str, seen: _Seen) -> bool:
        return any(
            node == name and (kind in DEFECTS or rule == self._finding.rule) for kind, rule, node in seen.troubles
        )

    def _is_cured(self, names: Sequence[str], before: _Seen, after: _Seen, is_whole: bool) -> bool:
        is_worse = not is_whole and any(kind in DEFECTS for kind, _, _ in after.troubles - before.troubles)
        if is_worse or any(self._ails(name, after) for name in names):
            return False
        if self._is_only_shipped(before):
            return after.trial.halves(before.trial)
        # Other nodes may still spoil the whole model's outputs.
        return after.trial.passes or (is_whole and not before.trial.halves(after.trial))
