"""Choose the nodes that compute in float32: first by what the graph and its values show, then by trial.

The trials start from the model with all its arithmetic in float32, and each one that passes lowers more of it.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import onnx_ir as ir

from ortdiff.findings import Finding
from ortdiff.judge import ops
from ortdiff.judge.wgsl import FLOAT16 as HALF
from ortdiff.repair import protection
from ortdiff.repair.bench import Bench
from ortdiff.repair.changes import WIDEN, Change, Precaution
from ortdiff.repair.draft import is_weight
from ortdiff.repair.edit import FLOAT16, FLOAT32
from ortdiff.repair.float32 import MOVING, PRODUCTS
from ortdiff.repair.layers import families, in_every_layer
from ortdiff.repair.plan import origin
from ortdiff.repair.positions import position_nodes
from ortdiff.repair.ranges import HEADROOM
from ortdiff.repair.retype import uses_type
from ortdiff.repair.schemas import is_op
from ortdiff.repair.steps import is_rounding, trail

MAX_TRIALS = 10
_LESSER_TRIALS = 2  # once the main groups are settled
NEGLIGIBLE = 0.05  # of the work, or of the weights: no trial is spent to lower less, once some have been
_JOINING = PRODUCTS | MOVING | ops.SELECTING | ops.COMPARING | {"Add", "Sub", "Mul", "LeakyRelu", "PRelu", "Resize"}


@dataclass(frozen=True)
class Group:
    """Nodes that are lowered together."""

    nodes: tuple[str, ...]
    gain: float
    risk: float  # its errors' sum of squares
    is_main: bool = True  # it is what float16 is for


class Precision:
    def __init__(self, bench: Bench) -> None:
        self._bench, self._draft = bench, bench.assignment.draft
        self._converts = bench.assignment.to == "float16"
        self._dtype = FLOAT32 if self._converts else FLOAT16
        self.candidates = [  # the nodes that may compute in float16
            name
            for name, node in self._draft.nodes.items()
            if bench.assignment.to in (None, "float16")
            and uses_type(node, self._dtype)
            and not is_op(node, "Constant", "Shape", "Size", "If", "Loop", "Scan")
        ]

    def positions(self, *, only_deciding: bool) -> list[Change]:
        names = position_nodes(self._draft, self._dtype, only_deciding=only_deciding)
        if not only_deciding:  # float16 is too coarse to tell a value on a boundary from its neighbour
            steps = filter(is_rounding, self._draft.nodes.values())
            names += _names(node for step in steps for node in trail(step))
        return self.widened(names, "positions", [])

    @cached_property
    def precautions(self) -> list[Change]:
        """What other inputs and other sizes need, whether or not the given ones do."""
        draft, ranges = self._draft, self._bench.ranges
        _ = self._bench.varied
        angles = protection.ancestors([draft.nodes[name] for name in ranges.large_angles & draft.nodes.keys()])
        sums = [*self._free_sums(), *protection.accumulators(draft)]
        reasons: dict[Precaution, Collection[str]] = {
            "not-run": [name for name in self.candidates if name not in ranges.ran] if self._converts else [],
            "amplified": _names(protection.before_sizes(draft) | protection.before_angles(draft) | angles),
            "headroom": in_every_layer(draft, ranges.extreme),
            "epsilon": _names(protection.around_epsilons(draft)),
            "long-sum": [*_names(protection.after_sums(sums)), *in_every_layer(draft, ranges.stalling)],
        }
        found = self.positions(only_deciding=False)
        for why, names in reasons.items():
            found += self.widened(names, why, found)
        return found

    def for_finding(self, finding: Finding, changes: Sequence[Change]) -> list[Change]:
        names = in_every_layer(self._draft, {origin(name, self._draft) for name in finding.nodes})
        return self.widened(names, finding, changes)

    def widened(self, names: Collection[str], why: Finding | Precaution, changes: Sequence[Change]) -> list[Change]:
        """Those that are candidates, and that `changes` leave in float16."""
        wanted = set(names).difference(name for change in changes if change.widens for name in change.nodes)
        new = tuple(name for name in self.candidates if name in wanted)
        return [Change(WIDEN, new, why)] if new else []

    def arithmetic(self, changes: Sequence[Change]) -> list[Group]:
        """A product in every layer, with what follows it and rounds only once; and each function."""
        nodes, ranges = self._draft.nodes, self._bench.ranges
        free = {name for change in self.widened(self.candidates, "budget", changes) for name in change.nodes}
        numbers = {name: number for number, family in enumerate(families(self._draft)) for name in family}
        follows: dict[ir.Node | None, int] = {}  # the family of the last product on the way of its largest input
        groups: dict[int | str, list[str]] = {}
        for name, node in nodes.items():
            maker = max(node.predecessors(), key=lambda maker: ranges.size.get(maker.name or "", 0), default=None)
            follows[node] = numbers[name] if node.op_type in PRODUCTS else follows.get(maker, -1)
            if name in free:
                groups.setdefault(follows[node] if node.op_type in _JOINING else node.op_type, []).append(name)
        works = {key: sum(ranges.work[name] for name in names) for key, names in groups.items()}
        least = NEGLIGIBLE * sum(works.values())
        return [
            Group(
                tuple(names),
                works[key],
                sum(ranges.risk[name] ** 2 for name in names),
                isinstance(key, int) and works[key] >= least,
            )
            for key, names in groups.items()
        ]

    def weights(self) -> list[Group]:
        """The nodes that read them, in every layer."""
        sizes = {
            name: sum(
                value.const_value.size for value in node.inputs if value and value.const_value and is_weight(value)
            )
            for name, node in self._draft.nodes.items()
        }
        groups = ([name for name in family if sizes[name]] for family in families(self._draft))
        return [Group(tuple(names), sum(map(sizes.__getitem__, names)), len(names)) for names in groups if names]

    def _free_sums(self) -> Iterator[ir.Node]:
        """Those whose length changed with the inputs' sizes, and so may be far larger yet."""
        growth = self._bench.variations.sizes.growth()
        for name, terms in self._bench.ranges.terms.items():
            if (node := self._draft.nodes.get(name)) is None:  # no output needs it
                continue
            # The weights of a Softmax add up to 1, so a product with them does not grow, and its own sum slowly.
            makers = (_before_moves(value) for value in node.inputs if value)
            is_bounded = any(is_op(each, "Softmax") for each in (node, *makers))
            if len(set(terms)) > 1 and (not is_bounded or terms[0] * growth * HEADROOM > HALF.largest):
                yield node


def lowered(
    groups: Sequence[Group], passes: Callable[[set[str]], bool], has_time: Callable[[], bool]
) -> list[set[str]]:
    """Ever more nodes that pass together, from none on, given that all the groups do not.

    The main ones with the most to gain for their risk go first, and the slightest last. A lot that fails is split after
    the main ones, or where half of its risk lies. Without a main one, the others would gain only Casts.
    """
    total, kept, trials = sum(group.gain for group in groups), [set[str]()], 0
    order = sorted(groups, key=lambda each: (not each.is_main, each.gain < total / 100, each.risk / (each.gain or 1)))
    pending, most = [(order, True)] * bool(order), MAX_TRIALS
    while pending:
        lot, must_fail = pending.pop()
        if not lot[0].is_main and order[0].is_main:
            most = min(most, trials + _LESSER_TRIALS * bool(kept[-1]))
        if trials >= most or not has_time():
            break
        if trials > 1 and sum(group.gain for group in lot) < NEGLIGIBLE * total:
            continue
        if not must_fail:
            trials, names = trials + 1, kept[-1].union(*(group.nodes for group in lot))
            if passes(names):
                kept.append(names)
                continue
            pending[-1:] = [(rest, False) for rest, _ in pending[-1:]]
        if len(lot) > 1:
            risks = list(accumulate(group.risk for group in lot))
            mains = sum(group.is_main for group in lot) % len(lot)
            middle = mains or max(1, sum(risk <= risks[-1] / 2 for risk in risks[:-1]))
            pending += [(lot[middle:], True), (lot[:middle], False)]  # if the first part passes, the rest cannot
    return kept


def _before_moves(value: ir.Value) -> ir.Node | None:
    while (node := value.producer()) and node.op_type in MOVING - {"Where"} and node.inputs[0]:
        value = node.inputs[0]
    return node


def _names(nodes: Iterable[ir.Node]) -> list[str]:
    return [node.name or "" for node in nodes]
