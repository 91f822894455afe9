"""Which parts to restore: rank them by the error that each makes for its bytes, and find how few will do."""

import math
from collections.abc import Callable, Mapping, Sequence

from ortdiff.minimise import least
from ortdiff.repair.restore_graft import Part
from ortdiff.text import role

MEASUREMENTS = 64  # runs of the model
_NODE_BYTES = 256  # that even a part without weights takes, with its Casts
_ROUNDS = 3

Group = Sequence[Part]


def costs_of(
    parts: Group, error_alone: Callable[[Group], float], local: Callable[[Part], float], goes_on: Callable[[], bool]
) -> dict[Part, float]:
    """Each part's share of the outputs' squared error, since independent errors add in squares.

    Where there are too many to measure one by one, the costliest group is halved again and again: between ops, then
    between roles, then between layers. Within a group that is left, the `local` errors decide.
    """
    ordered = sorted(parts, key=_kind)
    pending = _first_groups(ordered)
    measured: list[tuple[float, Group]] = []
    runs = 0
    while pending:
        runs += len(pending)
        measured += [(error_alone(group) ** 2, group) for group in pending]
        divisible = [each for each in measured if len(each[1]) > 1]
        if not divisible or runs + 2 > MEASUREMENTS or not goes_on():
            break
        measured.remove(costliest := max(divisible, key=lambda each: each[0]))
        pending = _halves(costliest[1])
    costs = {}
    for cost, group in measured:
        weights = [min(local(part), 1.0) ** 2 + 1e-30 for part in group]
        costs |= {part: cost * weight / sum(weights) for part, weight in zip(group, weights, strict=True)}
    return costs


def fewest_bytes(costs: Mapping[Part, float], is_enough: Callable[[Group], bool]) -> list[Part]:
    """All of them, if no fewer are enough.

    It takes the best value first, and tries few other choices: each try is a chance to pass on these inputs by luck.
    """
    order = sorted(costs, key=lambda part: (-costs[part] / _size([part]), _size([part])))
    best = _shortest(order, is_enough)
    for _ in range(_ROUNDS):  # several small parts may do what the last, large one did
        order = [part for part in order if best and part is not best[-1]]
        others = _within(order, _size(best))
        if len(others) < len(best) or not is_enough(others):
            break
        best = _shortest(others, is_enough)
    pinned: list[Part] = []
    while best and len(pinned) < _ROUNDS:  # or it may have made those before it needless
        pinned.append(best.pop())
        before, best = len(best), _shortest(best, lambda group: is_enough([*pinned, *group]), [len(best)])
        if len(best) == before:
            break
    return [*best, *pinned]


def _shortest(order: Group, is_enough: Callable[[Group], bool], guesses: Sequence[int] = ()) -> list[Part]:
    return list(order[: least(-1, len(order), lambda count: is_enough(order[:count]), guesses)])


def _within(order: Group, size: int) -> list[Part]:
    """The first that together are smaller."""
    taken, total = [], 0
    for part in order:
        if total + _size([part]) < size:
            taken.append(part)
            total += _size([part])
    return taken


def _size(parts: Group) -> int:
    return sum(max(part.bytes, 0) + _NODE_BYTES for part in parts)


def _kind(part: Part) -> tuple[str, str]:
    return part.nodes[-1].op, role(part.nodes[-1].name)


def _first_groups(ordered: Group) -> list[Group]:
    """The finest that leave measurements to divide them."""
    if len(ordered) <= MEASUREMENTS:
        return [[part] for part in ordered]
    for depth in (2, 1):
        groups: dict[object, list[Part]] = {}
        for part in ordered:
            groups.setdefault(_kind(part)[:depth], []).append(part)
        if len(groups) <= MEASUREMENTS // 3:
            return list(groups.values())
    return [ordered]


def _halves(group: Group) -> list[Group]:
    def awkwardness(at: int) -> tuple[bool, bool, float]:
        before, after = _kind(group[at - 1]), _kind(group[at])
        return before[0] == after[0], before == after, math.fabs(2 * at - len(group))

    middle = min(range(1, len(group)), key=awkwardness)
    return [group[:middle], group[middle:]]
