"""Choose the nodes of a float16 model that compute in float32."""

from collections.abc import Callable, Collection, Iterator, Sequence

from ortdiff.findings import Finding
from ortdiff.judge.ops import PRODUCTS
from ortdiff.repair.changes import WIDEN, Change, Precaution
from ortdiff.repair.draft import Draft
from ortdiff.repair.edit import FLOAT16, FLOAT32
from ortdiff.repair.float32 import MOVING
from ortdiff.repair.headroom import without_headroom
from ortdiff.repair.plan import origin
from ortdiff.repair.positions import position_nodes
from ortdiff.repair.retype import uses_type
from ortdiff.repair.steps import is_rounding, trail
from ortdiff.repair.twins import families, with_twins
from ortdiff.results import BudgetEntry
from ortdiff.workflows.fix_bench import Bench, Trial

_STEPS_OF_PRODUCTS = 8  # the last resort takes them in this many lots


class Widening:
    def __init__(self, bench: Bench, original: Draft, *, converts: bool) -> None:
        self._bench, self._original, self._converts = bench, original, converts
        self._dtype = FLOAT32 if converts else FLOAT16
        self._candidates = {
            name
            for name, node in original.nodes.items()
            if uses_type(node, self._dtype) and node.op_type not in ("Constant", "Shape", "Size")
        }

    @property
    def applies(self) -> bool:
        return bool(self._candidates)

    def positions(self, changes: Sequence[Change], *, only_deciding: bool) -> list[Change]:
        names = position_nodes(self._original, self._dtype, only_deciding=only_deciding)
        if self._converts:  # their constants would be rounded, and no repair could undo that
            steps = filter(is_rounding, self._original.nodes.values())
            names += [node.name or "" for step in steps for node in trail(step)]
        return self._change(names, "positions", changes)

    def precautions(self, changes: Sequence[Change]) -> list[Change]:
        """What other inputs and other lengths need, whether or not these do."""
        self._bench.tell("measuring ranges")
        near = {name for run in self._bench.originals for name in without_headroom(run.reference.line)}
        found = self.positions(changes, only_deciding=False)
        return found + self._change(with_twins(self._original, near), "headroom", [*changes, *found])

    def for_finding(self, finding: Finding, changes: Sequence[Change]) -> list[Change]:
        return self._change(self._with_twins(finding.nodes), finding, changes)

    def by_budget(
        self, budget: Sequence[BudgetEntry], changes: Sequence[Change], tried: Callable[[Sequence[Change]], Trial]
    ) -> list[Change]:
        """The costliest groups, until the outputs pass; nothing if float32 is not what they lack."""
        added: list[Change] = []
        start = last = tried(changes)
        for names, why in self._ladder(budget):
            if more := self._change(names, why, [*changes, *added]):
                added += more
                if (last := tried([*changes, *added])).passes:
                    break
        return added if last.halves(start) else []

    def _ladder(self, budget: Sequence[BudgetEntry]) -> Iterator[tuple[Collection[str], Precaution]]:
        for entry in budget:
            yield self._with_twins(entry.nodes), "budget"
        nodes = self._original.nodes
        yield [name for name, node in nodes.items() if node.op_type not in PRODUCTS | MOVING], "last-resort"
        products = [names for names in families(self._original) if nodes[names[0]].op_type in PRODUCTS][::-1]
        size = -(-len(products) // _STEPS_OF_PRODUCTS) or 1
        for start in range(0, len(products), size):
            yield [name for names in products[start : start + size] for name in names], "last-resort"

    def _with_twins(self, names: Collection[str]) -> tuple[str, ...]:
        return with_twins(self._original, {origin(name, self._original) for name in names})

    def _change(self, names: Collection[str], why: Finding | Precaution, changes: Sequence[Change]) -> list[Change]:
        wide = {name for change in changes if change.rewrite == WIDEN for name in change.nodes}
        new = tuple(name for name in dict.fromkeys(names) if name in self._candidates and name not in wide)
        is_needed = why in ("positions", "headroom") or (isinstance(why, Finding) and why.kind == "hazard")
        return [Change(WIDEN, new, why, is_needed=is_needed)] if new else []
