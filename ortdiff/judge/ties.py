"""What a model's outputs may be, given the choices that rounding leaves open.

The walk follows the target's choices. The model as shipped rounds otherwise and may choose otherwise, and of it only
the outputs can be seen. So where those fail, the reference runs again with the other choices that are permitted.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np

from ortdiff.judge.choices import ORDERING, Choice
from ortdiff.judge.compare import as_one_tensor, wrong_form
from ortdiff.judge.evaluation import Evaluation
from ortdiff.judge.metrics import differences
from ortdiff.judge.rows import Table, matched
from ortdiff.judge.scale import scale_of
from ortdiff.judge.tolerance import CLOSE_SHARE
from ortdiff.judge.wgsl import is_float
from ortdiff.model.graph import Array, Node, Value, tensor

# From a node's inputs and the CPU's outputs, those to go on with.
Choose: TypeAlias = Callable[[Choice, Sequence[Array], Sequence[Array]], Sequence[Array]]

MOST_TURNS = 4  # of runners-up: for one class, the five best


@dataclass(frozen=True)
class Settled:
    expected: Value
    ties: int
    is_blend: bool = False  # its elements come from several evaluations


@dataclass(frozen=True, eq=False)
class Ties:
    walked: Evaluation
    choices: Mapping[Node, Choice]
    followed: Mapping[Node, int]  # the decisions that the reference took over from the target
    upstream: Mapping[str, set[Node]]  # of the `choices`, those on the way to each output
    tolerances: Mapping[str, float]  # relative, of each output
    rerun: Callable[[Choose], Evaluation | None]  # None if the model cannot run so

    def count(self, name: str, last_nodes: Collection[Node]) -> int:
        """Of the ties that were followed, those that show in this output. Most inside a detector do not."""
        nodes = self.upstream[name] & self.followed.keys()
        followed = sum(self.followed[node] for node in nodes)
        shapes = self.walked.axes.shapes
        if all(node in last_nodes and shapes[node.outputs[-1]] == shapes[name] for node in nodes):  # it saves a run
            return followed
        both = [self.plain, self.walked]
        if (table := self._table(name, both)) and (found := matched(table, self.walked.outputs, both, self.tolerances)):
            return found[1]
        return min(followed, self._differing(name, self.walked.outputs[name]))

    @cached_property
    def plain(self) -> Evaluation:
        """With the CPU's own choices."""
        return (self.rerun(lambda choice, inputs, outputs: outputs) if self.followed else None) or self.walked

    def settle(self, actual: Mapping[str, Value], failing: Sequence[str]) -> dict[str, Settled]:
        """The permitted outputs that are nearest to these, where they are not the walk's."""
        settled: dict[str, Settled] = {}
        for name in (name for name in failing if name not in settled):
            table = self._table(name, self._all)
            if table and (found := matched(table, actual, self._all, self.tolerances)):
                settled |= {each: Settled(value, found[1]) for each, value in found[0].items()}
            elif nearest := self._nearest(name, actual[name], [] if table else self._contraries):
                settled[name] = nearest
        return settled

    @property
    def _all(self) -> list[Evaluation]:
        return [self.plain, *[self.walked] * (self.plain is not self.walked), *self._leanings, *self._contraries]

    @cached_property
    def _leanings(self) -> list[Evaluation]:
        def lean(way: int, choice: Choice, inputs: Sequence[Array], outputs: Sequence[Array]) -> Sequence[Array]:
            return choice.leaning(inputs, way)

        has_threshold = any(node.op not in ("ArgMax", "ArgMin", "TopK") for node in self.choices)
        return [each for way in (1, -1) if has_threshold and (each := self.rerun(partial(lean, way))) and each.flips]

    @cached_property
    def _contraries(self) -> list[Evaluation]:
        """Each turn, the ties of every ranking go to what has not won yet."""
        taken: dict[Node, Array] = {}
        counts = {node: self.walked.axes.shapes[name][axis] for name, axis, node in self._selected(self.walked)}

        def oppose(choice: Choice, inputs: Sequence[Array], outputs: Sequence[Array]) -> Sequence[Array]:
            node, shape = choice.node, inputs[choice.scores_at].shape
            if node.op not in ORDERING:
                return outputs
            if node not in taken or taken[node].shape != shape:
                taken[node] = np.zeros(shape, bool)
                choice.take(outputs, taken[node], counts.get(node))
            return choice.contrary(inputs, taken[node], counts.get(node))

        found: list[Evaluation] = []
        while len(found) < MOST_TURNS and any(node.op in ORDERING for node in self.choices):
            before = sum(map(np.count_nonzero, taken.values()))
            turn = self.rerun(oppose)
            if not turn or not turn.flips or sum(map(np.count_nonzero, taken.values())) == before:
                break
            found.append(turn)
        return found

    def _selected(self, evaluation: Evaluation) -> Iterator[tuple[str, int, Node]]:
        for name in evaluation.outputs:
            for axis in range(len(evaluation.axes.shapes.get(name, ()))):
                if selector := evaluation.selector_of((name, axis)):
                    yield name, axis, selector

    def _table(self, name: str, evaluations: Sequence[Evaluation]) -> Table | None:
        """The outputs that share this one's rows. Every evaluation is tried, since a single row has no axis to follow.

        An output that cannot be traced joins by its length, which excuses nothing: rows are matched as a whole.
        """
        for evaluation in evaluations:
            shapes, selected = evaluation.axes.shapes, [*self._selected(evaluation)]
            for seed, seed_axis, selector in selected:
                axes = {each: axis for each, axis, other in reversed(selected) if other is selector}
                axes |= {
                    each: 0
                    for each in self.upstream.keys() - {traced for traced, _, _ in selected}
                    if shapes.get(each, ())[:1] == (shapes[seed][seed_axis],)
                    and self.upstream[each] >= self.upstream[seed]
                }
                if name in axes:
                    return Table(selector, axes)
        return None

    def _nearest(self, name: str, actual: Value, ranked: Sequence[Evaluation]) -> Settled | None:
        """Element by element: between what the thresholds give either way, or what another winner gives."""
        if not isinstance(actual, np.ndarray) or actual.dtype.kind not in "biuf":
            return None

        def fitting(*evaluations: Evaluation) -> list[Array]:
            return [tensor(each.outputs[name]) for each in evaluations if not wrong_form(actual, each.outputs[name])]

        ends, leaning = fitting(self.plain, self.walked), fitting(*self._leanings)
        if not (candidates := [*ends, *leaning, *fitting(*ranked)]):
            return None
        nearest = candidates[0]
        if leaning:
            low, high = np.minimum.reduce([*ends, *leaning]), np.maximum.reduce([*ends, *leaning])
            candidates.append(np.where(np.isfinite(low) & np.isfinite(high), np.clip(actual, low, high), nearest))
        for candidate in candidates:
            is_nearer = differences(actual, candidate) < np.nan_to_num(differences(actual, nearest), nan=np.inf)
            nearest = np.where(is_nearer, candidate, nearest).astype(nearest.dtype)
        flips = max(each.flips for each in (self.walked, *self._leanings, *ranked))
        return Settled(nearest, min(flips, self._differing(name, nearest)), is_blend=True)

    def _differing(self, name: str, value: Value) -> int:
        """The elements that are not the CPU's. Another length counts as one."""
        if wrong_form(value, self.plain.outputs[name]):
            return 1
        got, own = as_one_tensor(value), as_one_tensor(self.plain.outputs[name])
        if not is_float(own):
            return int(np.count_nonzero(got != own))
        allowed = self.tolerances[name] * CLOSE_SHARE * (np.abs(own) + scale_of(own).typical)
        return int(np.count_nonzero(~(differences(got, own) <= allowed)))
