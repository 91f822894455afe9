"""A node that chooses: a rank, a box, a side of a threshold or a level. Its choice is a tie if rounding decides it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from ortdiff.judge import ops, steps
from ortdiff.judge.scale import scale_of
from ortdiff.judge.tolerance import CLOSE_SHARE, Tolerance
from ortdiff.judge.wgsl import FLOAT32, Evaluate
from ortdiff.model.graph import Array, Node

NMS = "NonMaxSuppression"
ORDERING = ops.RANKING | {NMS}
_CHOOSING = ops.RANKING | ops.COMPARING | ops.ROUNDING | ops.CASTING | {"QuantizeLinear"}
# Another run rounds afresh. The largest of 64 errors is 2.4 deviations, so twice that is passed once in a million.
MARGIN = 2
_NEIGHBOURS = 64  # values of about the same size, whose errors are taken to be alike
_MOST_GROUPS = 64  # beyond that many values, larger groups see more of the errors' tail
_FEWEST = 16  # values; in fewer, a bias cannot be told from scatter
_POINTS = 257  # that are kept of the radius; it varies slowly


def deciding_positions(node: Node) -> tuple[int, ...]:
    """The inputs whose rounding can change its choice; none for any other node."""
    if node.op == NMS:
        return 0, 1
    return steps.operand_positions(node) if node.op in _CHOOSING else ()


@dataclass(frozen=True)
class Rounding:
    """How far rounding moves an operand's elements, by their value."""

    values: Array
    radii: Array

    def radius(self, operand: Array) -> Array:
        return np.interp(operand, self.values, self.radii).astype(np.float32)


def rounding_of(actual: Array | None, expected: Array, tolerance: Tolerance, most: int) -> Rounding:
    """From at most so many of the target's errors, less their bias, and never beyond tolerance.

    Where the target's operand cannot be seen, it is taken to be close.
    """
    given = expected if actual is None else actual
    while expected.size > most:
        every_other = (slice(None),) * int(np.argmax(expected.shape)) + (slice(None, None, 2),)
        given, expected = given[every_other], expected[every_other]
    is_finite = np.isfinite(given) & np.isfinite(expected)
    given, exact = (np.atleast_1d(np.where(is_finite, side, 0).astype(np.float64)) for side in (given, expected))
    order = np.argsort(exact, axis=None)
    count = max(1, min(order.size // _NEIGHBOURS, _MOST_GROUPS))
    groups = np.arange(order.size) * count // order.size  # of the elements in that order
    values, precision = exact.reshape(-1)[order], tolerance.precision
    lines = np.unravel_index(order, exact.shape)
    scatter = np.abs(_without_bias(given.reshape(-1)[order] - values, values, groups, lines))
    measured = MARGIN * np.maximum.reduceat(scatter, np.searchsorted(groups, range(count)))[groups]
    # Every element may lean the same way by a rounded constant; in float32 also by the error of a long formula.
    ulps = FLOAT32.base_ulps if precision is FLOAT32 else 1
    cancelling = scale_of(exact).typical if (given != exact).any() else 0.0  # an exact operand has no such terms
    lean = ulps * precision.eps * (np.abs(values) + cancelling)
    if tolerance.is_default:
        limit = tolerance.radius(exact).reshape(-1)[order]
    else:
        limit = (tolerance.atol or 0.0) + (tolerance.rtol or 0.0) * np.abs(values)
    radii = np.minimum(limit, lean + (CLOSE_SHARE * limit if actual is None else measured))
    distinct, starts = np.unique(values, return_index=True)  # a clipped value is as unsure as its neighbours
    points = np.linspace(0, distinct.size - 1, min(distinct.size, _POINTS)).round().astype(int)
    return Rounding(distinct[points], np.maximum.reduceat(radii, starts)[points])


def _without_bias(error: Array, values: Array, groups: Array, lines: Sequence[Array]) -> Array:
    """Less what follows from an element's value, alone or with its class or channel."""
    classes = [line for line in lines if 0 < line.max() < error.size / _FEWEST]
    cells = [groups, *classes, *(line * (groups[-1] + 1) + groups for line in classes)]
    return min((_off_line(error, values, each) for each in cells), key=lambda left: float(np.vdot(left, left)))


def _off_line(error: Array, values: Array, cells: Array) -> Array:
    """What a straight line leaves in each cell that is large enough to tell."""
    counts = np.bincount(cells)

    def mean(figures: Array) -> Array:
        return np.asarray((np.bincount(cells, figures) / np.where(counts < _FEWEST, np.inf, counts))[cells])

    centred = values - mean(values)
    spread = mean(centred**2)
    return np.asarray(error - mean(error) - centred * mean(centred * error) / np.where(spread, spread, 1))


@dataclass(frozen=True)
class Choice:
    """Its methods take the reference's inputs, and give the node's outputs under a choice that rounding permits."""

    node: Node
    roundings: Mapping[int, Rounding]  # by the position of the input
    evaluate: Evaluate

    def like(self, inputs: Sequence[Array], given: Sequence[Array], chosen: Sequence[Array]) -> list[Array] | None:
        """The one that the target made from the `given` inputs, if it is permitted."""
        errors = {at: np.nan_to_num(given[at] - inputs[at]) for at in self.roundings}
        attempts = [errors]
        if self.node.op in ORDERING:  # what all scores share moves no rank
            attempts.append({at: error - np.median(error) for at, error in errors.items()})
        for attempt in attempts:
            radii = {at: self._radius(at, inputs) for at in attempt}
            outputs = self._moved(inputs, {at: np.clip(attempt[at], -radii[at], radii[at]) for at in attempt})
            if not changed_decisions(self.node, outputs, chosen):
                return outputs
        return None

    def is_open(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> bool:
        """Whether any value is near enough to a step."""
        return any(changed_decisions(self.node, outputs, self.leaning(inputs, way)) for way in (1, -1))

    def leaning(self, inputs: Sequence[Array], way: int) -> list[Array]:
        """With every operand as high, or for a `way` of -1 as low, as it may be. That changes no rank."""
        node, shifts = self.node, {at: way * self._radius(at, inputs) for at in self.roundings}
        if node.op in ops.RANKING:
            return self._moved(inputs, {})
        if node.op == NMS and 0 in shifts:  # the boxes grow or shrink
            is_centred = node.attributes.get("center_point_box")
            shifts[0] = shifts[0] * ([0, 0, 1, 1] if is_centred else np.sign(inputs[0] - np.roll(inputs[0], 2, -1)))
        elif node.op in ops.COMPARING | {"Sign", "Floor", "Ceil"} or node.attributes.get("to") == onnx.TensorProto.BOOL:
            # Equal operands are one computation, and an exact zero is made by a Relu or a mask: neither is rounded.
            is_free = inputs[0] != (inputs[1] if node.op in ops.COMPARING else 0)
            shifts = {at: (-1) ** at * shift * is_free for at, shift in shifts.items()}
        return self._moved(inputs, shifts)

    def contrary(self, inputs: Sequence[Array], taken: Array, count: int | None) -> list[Array]:
        """For a ranking: whatever has not been `taken` wins every tie. The first `count` winners are taken now."""
        at = self.scores_at
        shifts = {at: self._sign * np.where(taken, -1, 1) * self._radius(at, inputs)} if at in self.roundings else {}
        outputs = self._moved(inputs, shifts)
        self.take(outputs, taken, count)
        return outputs

    def take(self, outputs: Sequence[Array], taken: Array, count: int | None) -> None:
        if self.node.op == NMS:
            taken[tuple(outputs[0][:count].T)] = True
        else:
            axis = ranking_axis(self.node, taken.ndim)
            indices = outputs[-1] if outputs[-1].ndim == taken.ndim else np.expand_dims(outputs[-1], axis)
            np.put_along_axis(taken, indices[(slice(None),) * axis + (slice(count),)], True, axis)

    @property
    def scores_at(self) -> int:
        return int(self.node.op == NMS)

    @property
    def _sign(self) -> int:
        return -1 if self.node.op == "ArgMin" or not self.node.attributes.get("largest", 1) else 1

    def _radius(self, at: int, inputs: Sequence[Array]) -> Array:
        return self.roundings[at].radius(inputs[at])

    def _moved(self, inputs: Sequence[Array], shifts: Mapping[int, Array]) -> list[Array]:
        node, moved = self.node, list(inputs)
        for at, shift in shifts.items():
            operand = inputs[at] + shift
            if node.op in ops.ROUNDING | ops.CASTING:  # a level past the last, such as 256, would wrap around
                low, high = np.fmin.reduce(inputs[at], None), np.fmax.reduce(inputs[at], None)
                operand = np.clip(operand, np.floor(low), np.ceil(high))
            moved[at] = np.asarray(operand, inputs[at].dtype)
        outputs = self.evaluate(node, moved)
        if node.op == "TopK":
            outputs[0] = np.take_along_axis(inputs[0], outputs[1], ranking_axis(node, inputs[0].ndim))
        return outputs


def ranking_axis(node: Node, rank: int) -> int:
    return int(node.attributes.get("axis", -1 if node.op == "TopK" else 0) % rank)


def changed_decisions(node: Node, first: Sequence[Array], second: Sequence[Array]) -> int:
    """Between two sets of its outputs."""
    if node.op == NMS:
        return changed_rows(*([*map(tuple, outputs[0].tolist())] for outputs in (first, second)))
    one, other = first[-1], second[-1]
    return int(np.count_nonzero((one != other) & ((one == one) | (other == other))))


def changed_rows(first: Sequence[object], second: Sequence[object]) -> int:
    """Those that came or went, and those of the rest that changed places."""
    common = set(first) & set(second)
    kept = ([row for row in rows if row in common] for rows in (first, second))
    return max(len(first), len(second)) - len(common) + sum(a != b for a, b in zip(*kept, strict=True))
