"""What one evaluation of the reference leaves behind for judging outputs: shapes, and the order of ranked rows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ortdiff.judge.axes import Axes, Axis
from ortdiff.judge.choices import NMS, Choice, ranking_axis
from ortdiff.judge.observation import operands
from ortdiff.model.graph import Array, Node, Value

MAX_ROWS = 4096  # that are matched, each against each


@dataclass
class Evaluation:
    axes: Axes
    outputs: dict[str, Value] = field(default_factory=dict)
    # For a node that selects rows, by batch and row: the least and the most that its score may be. Higher comes first.
    scores: dict[Node, Array] = field(default_factory=dict)
    flips: int = 0  # the decisions that were made otherwise than the CPU makes them

    def note(self, node: Node, values: Mapping[str, Value], choice: Choice | None) -> None:
        """Once the node has run."""
        self.axes.note(node, values)
        if node.op in ("TopK", NMS, "NonZero", "Compress"):
            self.scores.pop(node, None)
            if (bounds := self._bounds(node, values, choice)) is not None:
                self.scores[node] = bounds

    def selector_of(self, start: Axis) -> Node | None:
        """The node that selected the rows along this axis."""
        for name, axis in self.axes.behind(start, resized=True):
            node = self.axes.model.producers.get(name)
            if node in self.scores and axis == _row_axis(node, len(self.axes.shapes[name])):
                return node
        return None

    def _bounds(self, node: Node, values: Mapping[str, Value], choice: Choice | None) -> Array | None:
        inputs, result = operands(node.inputs, values), operands(node.outputs, values)[0]
        axis = _row_axis(node, result.ndim)
        if result.shape[axis] > MAX_ROWS:
            return None
        if node.op in ("NonZero", "Compress"):  # they keep the order that the rows had
            at = int(node.op == "Compress")
            picked, lengths = np.flatnonzero(inputs[at]), inputs[at].shape
            is_list = inputs[at].size in lengths
            earlier = self.selector_of((node.inputs[at], lengths.index(inputs[at].size))) if is_list else None
            if earlier and self.scores[earlier].shape[1] >= inputs[at].size:
                return self.scores[earlier][:1, picked]
            return np.repeat(-picked[None, :, None], 2, -1).astype(np.float64)
        if node.op == "TopK" and math.prod(result.shape[axis + 1 :]) != 1:
            return None
        rows = math.prod(result.shape[:axis]), result.shape[axis]
        scores = (result if node.op == "TopK" else inputs[1][tuple(result.T)]).reshape(rows).astype(np.float64)
        rounding = choice and choice.roundings.get(choice.scores_at)
        radius = rounding.radius(scores) if rounding else np.zeros(rows)
        if node.op == NMS:  # by batch and class first
            finite = scores[np.isfinite(scores)]
            scores = scores - (4 * np.abs(finite).max(initial=0) + 1) * (
                result[:, 0] * inputs[1].shape[1] + result[:, 1]
            )
        elif not node.attributes.get("sorted", 1):
            radius = np.full(rows, np.inf)
        scores = scores if node.attributes.get("largest", 1) else -scores
        return np.stack([scores - radius, scores + radius], -1)


def _row_axis(node: Node, rank: int) -> int:
    if node.op == "TopK":
        return ranking_axis(node, rank)
    return 1 if node.op == "NonZero" else int(node.attributes.get("axis", 0) % rank)
