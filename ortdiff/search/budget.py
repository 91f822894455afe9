"""What the outputs' error is made of: make a group of nodes exact, and see how much of it goes.

All nodes of an op are tried together first. The costliest of those groups are then split by role, such as the same
product of every layer, until no group that is left could hold a costlier role than the best one found.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ortdiff.evidence import Rounding
from ortdiff.judge import ops
from ortdiff.judge.allowance import longest_sum
from ortdiff.judge.observation import charge, operands
from ortdiff.model.graph import Node
from ortdiff.observe.cases import Case
from ortdiff.observe.run import Run
from ortdiff.search.drift import local_error
from ortdiff.search.facts import SMALLEST_SHARE, Costed
from ortdiff.text import role

MAX_RUNS = 24
_SMALLEST_SOUGHT = 0.05
_MAX_ROUNDING = 2  # entries of the budget

Unit = tuple[Node, ...]  # a node, or the nodes that a runtime fuses into one kernel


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
        roles[room - 1 :] = filter(
            None, [[unit for slight in roles[room - 1 :] for unit in slight]]
        )  # they go together
        parts = [part for part, _ in measured(roles, _variance(whole.share))]
        # Where the error is spread evenly over many roles, the op as a whole says more.
        found += parts if _variance(parts[0].share) >= _variance(whole.share) / 4 else [whole]
    return sorted((costed for costed in found if costed.share >= SMALLEST_SHARE), key=lambda costed: -costed.share)


def costly_rounding(run: Run, budget: Sequence[Costed], named: Sequence[Case]) -> dict[Case, float]:
    """The budget's first entries that compute in float16 and are not `named` yet, with their shares."""
    taken = {node for case in named for node in case.nodes}
    entries = [costed for costed in budget[:_MAX_ROUNDING] if taken.isdisjoint(costed.nodes)]
    return {case: costed.share for costed in entries if (case := rounding_case(run, costed.nodes))}


def rounding_case(run: Run, nodes: Sequence[Node]) -> Case | None:
    """None unless they compute in float16."""
    first, counterpart = nodes[0], (run.counterparts or {}).get(nodes[-1])
    if not any(name in run.halves for name in (counterpart.ends.values() if counterpart else nodes[-1].writes)):
        return None
    values = run.reference.line.compute([*first.reads, first.writes[0]])
    terms = longest_sum(first, operands(first.inputs, values), operands(first.writes, values)[0])
    error, kinds = max(local_error(run, node) for node in nodes), tuple(dict.fromkeys(node.op for node in nodes))
    found = charge("precision/rounding", nodes, Rounding(kinds, error, terms or None), "float32", size=error)
    return Case(replace(found.finding, count=len(nodes)), tuple(nodes), tuple(nodes))


def _variance(share: float) -> float:
    """Independent errors add in squares: this is the group's part of the squared error."""
    return 1 - (1 - share) ** 2


def _units(run: Run) -> list[Unit]:
    """Those that could have an error of their own to lose."""
    line, reports = run.reference.line, run.ledger.nodes
    if run.counterparts is not None:
        ends = [node for node in run.counterparts if local_error(run, node)]
        lossy = [node for node in ends if len(run.counterparts[node].nodes) > 1 or node.op not in ops.ROUNDED_ONCE]
        return [(node,) for node in lossy or ends]
    units: list[Unit] = []
    for node in line.nodes:
        report = reports.get(node.index)
        if (
            not report
            or (report.ran_on == "host" and not node.subgraphs)
            or ops.is_exact(node)
            or node.op in ops.ROUNDED_ONCE
        ):
            continue
        readers = line.readers.get(node.writes[0], [])
        if (
            node.op == "Sigmoid"
            and [reader.op for reader in readers] == ["Mul"]
            and node.inputs[0] in readers[0].inputs
        ):
            units.append((node, readers[0]))
        elif report.outputs[0].dtype.startswith("float") or local_error(run, node):
            units.append((node,))
    return units


def _grouped(units: Sequence[Unit], key: Callable[[Unit], object], run: Run) -> list[list[Unit]]:
    """The groups with the largest local errors first, in case not all can be tried."""
    groups: dict[object, list[Unit]] = {}
    for unit in units:
        groups.setdefault(key(unit), []).append(unit)
    return sorted(groups.values(), key=lambda group: -sum(min(local_error(run, unit[0]), 1) ** 2 for unit in group))
