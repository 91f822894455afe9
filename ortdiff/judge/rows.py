"""Rows that a ranking or a threshold selected, such as detections: which of the reference's is each of the target's?

Every row must be one that the reference gives under some permitted choice. It may change places only with rows whose
scores tie with its own, and may be missing only if such a choice drops it, or if it loses a tie at the cut.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ortdiff.judge.choices import changed_rows
from ortdiff.judge.evaluation import MAX_ROWS, Evaluation
from ortdiff.judge.observation import operands
from ortdiff.judge.wgsl import is_float
from ortdiff.model.graph import Array, Node, Value

_FEATURES = 1024


@dataclass(frozen=True)
class Table:
    """The outputs that hold one selection's rows."""

    selector: Node
    axes: Mapping[str, int]  # along which each does

    def rows(self, outputs: Mapping[str, Value], batches: int) -> list[Array] | None:
        """Each as batch × row × the rest. None if they disagree on the number of rows."""
        tensors = list(zip(operands(list(self.axes), outputs), self.axes.values(), strict=True))
        if any(value.ndim <= axis or math.prod(value.shape[:axis]) % batches for value, axis in tensors):
            return None
        if len({value.shape[axis] for value, axis in tensors}) > 1:
            return None
        return [_by_row(value, axis, batches) for value, axis in tensors]


def matched(
    table: Table, actual: Mapping[str, Value], evaluations: Sequence[Evaluation], tolerances: Mapping[str, float]
) -> tuple[dict[str, Value], int] | None:
    """The reference's rows as the target has them, and how many differ from the first evaluation's."""
    usable = [each for each in evaluations if table.selector in each.scores]
    batches = len(usable[0].scores[table.selector])
    got = table.rows(actual, batches) if batches else None
    if got is None:
        return None
    sides = [
        (rows, each.scores[table.selector])
        for each in usable
        if (rows := table.rows(each.outputs, batches)) and [r.shape[::2] for r in rows] == [g.shape[::2] for g in got]
    ]
    counts = [rows[0].shape[1] for rows, _ in sides]
    if not counts or not min(counts) <= got[0].shape[1] <= max(counts):
        return None
    results, changes = [], 0
    for batch in range(batches):
        pool = _Pool(
            [([each[batch] for each in rows], scores[batch]) for rows, scores in sides],
            [*map(tolerances.__getitem__, table.axes)],
        )
        if (chosen := pool.choose([each[batch] for each in got])) is None:
            return None
        results.append([column[chosen] for column in pool.columns])
        changes += changed_rows(chosen.tolist(), range(counts[0]))
    shapes = [value.shape for value in operands(list(table.axes), actual)]
    stacked = zip(table.axes.items(), map(np.stack, zip(*results, strict=True)), shapes, strict=True)
    return {name: _as_tensor(rows, shape, axis) for (name, axis), rows, shape in stacked}, changes


class _Pool:
    """Every row that some evaluation gives, once. `columns` has one array of rows for each output."""

    def __init__(self, sides: Sequence[tuple[Sequence[Array], Array]], tolerances: Sequence[float]) -> None:
        every = [np.concatenate([*map(_sampled, each)]) for each in zip(*(rows for rows, _ in sides), strict=True)]
        # One unit of each column: its tolerance, or half a step of a whole number.
        self._units = [
            tolerance * np.abs(each).sum(0) / (len(each) or 1) + 1e-30 if is_float(first) else 0.5
            for each, first, tolerance in zip(every, sides[0][0], tolerances, strict=True)
        ]
        self.columns, self._bounds = [each[:0] for each in sides[0][0]], np.zeros((0, 2))
        self._times = np.zeros(0, int)  # that each row was given
        self._evaluations = len(sides)
        for rows, bounds in sides:
            self._add(rows, bounds)

    def choose(self, rows: Sequence[Array]) -> Array | None:
        """The nearest for each of these, if that is a permitted choice."""
        chosen = _pairs(self._features(rows), self._features(self.columns))
        low, high = self._bounds[chosen].T
        is_sure = self._times == self._evaluations
        missing = np.delete(self._bounds, [*chosen, *np.flatnonzero(~is_sure)], 0)
        rivals = self._bounds[chosen[~is_sure[chosen]]]
        is_in_order = (low <= np.minimum.accumulate(high)).all()
        is_at_cut = missing[:, 0] <= high.min(initial=np.inf)
        is_outranked = (missing[:, :1] <= rivals[:, 1]) & (rivals[:, 0] <= missing[:, 1:])
        return chosen if is_in_order and (is_at_cut & is_outranked.any(1)).all() else None

    def _add(self, rows: Sequence[Array], bounds: Array) -> None:
        own, known = self._features(rows), self._features(self.columns)
        nearest = _pairs(own, known)
        is_known = nearest >= 0
        is_known[is_known] = (np.abs(own[is_known] - known[nearest[is_known]]) <= 1).all(1)
        self._times[nearest[is_known]] += 1
        padded = np.concatenate([bounds, np.full((len(own), 2), -np.inf)])[: len(own)]  # the rows that fill a table up
        self.columns = [np.concatenate([old, new[~is_known]]) for old, new in zip(self.columns, rows, strict=True)]
        self._bounds = np.concatenate([self._bounds, padded[~is_known]])
        self._times = np.concatenate([self._times, np.ones(np.count_nonzero(~is_known), int)])

    def _features(self, rows: Sequence[Array]) -> Array:
        return np.concatenate([_sampled(each) / unit for each, unit in zip(rows, self._units, strict=True)], 1)


def _pairs(rows: Array, others: Array) -> Array:
    """For each row the index of the nearest of `others`, each used once; -1 for those that are left over."""
    costs = np.square(rows).sum(1)[:, None] + np.square(others).sum(1) - 2 * rows @ others.T
    # Of equal rows, such as labels, the one in the same place is meant.
    costs += np.abs(np.arange(len(rows))[:, None] - np.arange(len(others))) / (1000 * MAX_ROWS)
    found, used = np.full(len(rows), -1), np.zeros(len(others))
    for row in np.argsort(costs.min(1, initial=np.inf))[: len(others)]:
        found[row] = np.argmin(costs[row] + used)
        used[found[row]] = np.inf
    return found


def _sampled(rows: Array) -> Array:
    """Enough of each to know it by, also where it holds a whole mask."""
    return np.nan_to_num(rows[:, :: rows.shape[1] // _FEATURES + 1].astype(np.float64), posinf=0, neginf=0)


def _by_row(value: Array, axis: int, batches: int) -> Array:
    before, after = math.prod(value.shape[:axis]) // batches, math.prod(value.shape[axis + 1 :])
    length = value.shape[axis]
    return value.reshape(batches, before, length, after).swapaxes(1, 2).reshape(batches, length, before * after)


def _as_tensor(rows: Array, shape: tuple[int, ...], axis: int) -> Array:
    before, after = math.prod(shape[:axis]) // len(rows), math.prod(shape[axis + 1 :])
    return rows.reshape(*rows.shape[:2], before, after).swapaxes(1, 2).reshape(shape)
