"""Which parts to restore: rank them by the error that each makes for its bytes, and find how few will do."""

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import cast

from ortdiff.minimise import least
from ortdiff.repair.restore_graft import Part
from ortdiff.text import role

MEASUREMENTS = 64  # runs of the model
_NODE_BYTES = 256  # that even a part without weights takes, with its Casts
_ROUNDS = 3
_LIGHT = 0.01  # of all the bytes that could be restored

Group = Sequence[Part]


def heavy_and_light(parts: Group) -> tuple[list[Part], list[Part]]:
    """The light ones together hardly add to the file. Often there are many, and they only help all together."""
    ordered = sorted(parts, key=lambda part: part.bytes)
    totals = list(accumulate(max(part.bytes, 0) for part in ordered))
    light = set(ordered[: bisect_right(totals, _LIGHT * max(totals, default=0))])
    return [part for part in parts if part not in light], [part for part in parts if part in light]


def costs_of(
    parts: Group, error_alone: Callable[[Group], float | None], local: Callable[[Part], float]
) -> dict[Part, float]:
    """Each part's share of the outputs' squared error, since independent errors add in squares.

    Where there are too many to measure one by one, the costliest group is halved again and again: between ops, then
    between roles, then between layers. Within a group that is left, as when time is up and `error_alone` gives None,
    the `local` errors decide.
    """
    if len(parts) < 2:
        return dict.fromkeys(parts, 1.0)
    ordered = sorted(parts, key=_kind)
    measured: list[tuple[float, Group]] = []
    divided, groups, runs = (1.0, cast(Group, ordered)), _first_groups(ordered), 0
    while (runs := runs + len(groups)) <= MEASUREMENTS:
        errors = [error for error in map(error_alone, groups) if error is not None]
        if len(errors) < len(groups):
            break
        measured += [(error**2, group) for error, group in zip(errors, groups, strict=True)]
        measured.remove(divided := max(measured, key=lambda each: (len(each[1]) > 1, each[0])))
        if len(divided[1]) == 1:
            break
        groups = _halves(divided[1])
    costs: dict[Part, float] = {}
    for cost, group in (*measured, divided):
        squares = [min(local(part), 1.0) ** 2 + 1e-30 for part in group]
        weights = [square + sum(squares) / len(group) for square in squares]  # a NaN upstream hides a local error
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
    def awkwardness(at: int) -> tuple[bool, bool, int]:
        before, after = _kind(group[at - 1]), _kind(group[at])
        return before[0] == after[0], before == after, abs(2 * at - len(group))

    middle = min(range(1, len(group)), key=awkwardness)
    return [group[:middle], group[middle:]]
