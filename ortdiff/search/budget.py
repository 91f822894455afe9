"""What the outputs' error is made of: make a group of nodes exact, and see how much of it goes.

All nodes of an op are tried together first. The costliest of those groups are then split by role, such as the same
product of every layer, until no group that is left could hold a costlier role than the best one found.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ortdiff.judge import ops
from ortdiff.model.graph import Node
from ortdiff.observe.run import Run
from ortdiff.results import BudgetEntry
from ortdiff.text import role

MAX_RUNS = 24
SMALLEST_SHARE = 0.02  # rounding moves a share by about this much
_SMALLEST_SOUGHT = 0.05
_ROUNDED_ONCE = ops.CASTING | {"Add", "Sub", "Mul"}  # the exact result, rounded to its type, is what they give anyway

Unit = tuple[Node, ...]  # a node, or the nodes that a runtime fuses into one kernel


@dataclass(frozen=True)
class Costed:
    nodes: tuple[Node, ...]
    share: float

    def entry(self) -> BudgetEntry:
        names, kinds = (tuple(dict.fromkeys(getattr(node, key) for node in self.nodes)) for key in ("name", "op"))
        return BudgetEntry(names, kinds, self.share)


def search_budget(
    run: Run, share_of: Callable[[Sequence[Node]], float | None], known: Sequence[Costed]
) -> list[Costed]:
    """The largest first. The `known` groups are those of findings, which have been measured already."""
    taken, runs = {node for group in known for node in group.nodes}, 0

    def measured(groups: list[list[Unit]], whole: float) -> list[tuple[Costed, list[Unit]]]:
        """Until what is left of the `whole` variance could make no share worth telling."""
        nonlocal runs
        found: list[tuple[Costed, list[Unit]]] = []
        for group in groups:
            if whole < _variance(_SMALLEST_SOUGHT) and found:
                break
            run.ledger.requests.progress("ranking the causes", runs := runs + 1, MAX_RUNS)
            nodes = tuple(node for unit in group for node in unit)
            found.append((Costed(nodes, share_of(nodes) or 0.0), group))
            whole -= _variance(found[-1][0].share)
        return sorted(found, key=lambda pair: -pair[0].share)

    units = [unit for unit in _units(run) if taken.isdisjoint(unit)]
    by_op = _grouped(units, lambda unit: tuple(node.op for node in unit), run)[: MAX_RUNS // 2]
    found = list(known)
    for whole, group in measured(by_op, 1 - sum(_variance(costed.share) for costed in known)):
        roles, room = _grouped(group, lambda unit: role(unit[0].name), run), MAX_RUNS - runs
        if len(roles) == 1 or room < 2 or whole.share <= max([SMALLEST_SHARE, *(costed.share for costed in found)]):
            found.append(whole)
            continue
        if len(roles) > room:  # the slightest roles go together
            roles[room - 1 :] = [[unit for rest in roles[room - 1 :] for unit in rest]]
        parts = [part for part, _ in measured(roles, _variance(whole.share))]
        # Where the error is spread evenly over many roles, the op as a whole says more.
        found += parts if _variance(parts[0].share) >= _variance(whole.share) / 4 else [whole]
    return sorted((costed for costed in found if costed.share >= SMALLEST_SHARE), key=lambda costed: -costed.share)


def _variance(share: float) -> float:
    """Independent errors add in squares: this is the group's part of the squared error."""
    return 1 - (1 - share) ** 2


def _units(run: Run) -> list[Unit]:
    """Those that could have an error of their own to lose."""
    line, reports = run.reference.line, run.ledger.nodes
    if run.counterparts is not None:
        ends = [node for node in run.counterparts if _local_error(run, node)]
        lossy = [node for node in ends if len(run.counterparts[node].nodes) > 1 or node.op not in _ROUNDED_ONCE]
        return [(node,) for node in lossy or ends]
    units: list[Unit] = []
    for node in line.nodes:
        report = reports.get(node.index)
        if (
            not report
            or (report.ran_on == "host" and not node.subgraphs)
            or ops.is_exact(node)
            or node.op in _ROUNDED_ONCE
        ):
            continue
        readers = line.readers.get(node.writes[0], [])
        if (
            node.op == "Sigmoid"
            and [reader.op for reader in readers] == ["Mul"]
            and node.inputs[0] in readers[0].inputs
        ):
            units.append((node, readers[0]))
        elif report.outputs[0].dtype.startswith("float") or _local_error(run, node):
            units.append((node,))
    return units


def _grouped(units: Sequence[Unit], key: Callable[[Unit], object], run: Run) -> list[list[Unit]]:
    """The groups with the largest local errors first, in case not all can be tried."""
    groups: dict[object, list[Unit]] = {}
    for unit in units:
        groups.setdefault(key(unit), []).append(unit)
    return sorted(groups.values(), key=lambda group: -sum(min(_local_error(run, unit[0]), 1) ** 2 for unit in group))


def _local_error(run: Run, node: Node) -> float:
    report = run.ledger.nodes.get(node.index)
    return max((tensor.local_error or 0.0 for tensor in report.outputs), default=0.0) if report else 0.0
