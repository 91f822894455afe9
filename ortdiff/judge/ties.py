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
from ortdiff.judge.evaluation import Evaluation
from ortdiff.judge.metrics import differences
from ortdiff.judge.rows import Table, matched
from ortdiff.judge.wgsl import is_float
from ortdiff.model.graph import Array, Node, Value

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
    rerun: Callable[[Choose], Evaluation | None]  # None if the model cannot run so

    def count(self, name: str) -> int:
        return sum(self.followed.get(node, 0) for node in self.upstream[name])

    @cached_property
    def plain(self) -> Evaluation:
        """With the CPU's own choices."""
        return (self.rerun(lambda choice, inputs, outputs: outputs) if self.followed else None) or self.walked

    def settle(
        self, actual: Mapping[str, Value], failing: Sequence[str], tolerances: Mapping[str, float]
    ) -> dict[str, Settled]:
        """The permitted outputs that are nearest to these, where they are not the walk's."""
        settled: dict[str, Settled] = {}
        for name in (name for name in failing if name not in settled):
            if (table := self._table(name, tolerances)) and (found := matched(table, actual, self._all, tolerances)):
                settled |= {each: Settled(value, found[1]) for each, value in found[0].items()}
            elif isinstance(value := actual[name], np.ndarray) and value.dtype.kind in "biuf":
                ranked = [] if table else self._contraries
                if nearest := self._nearest(name, value, ranked, tolerances[name]):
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

    def _table(self, name: str, among: Collection[str]) -> Table | None:
        """The outputs that share this one's rows. A way that cannot be followed is taken on trust, since the rows are
        then matched as a whole; but a single row has no axis to follow, so every evaluation is tried."""
        for evaluation in self._all if self.walked.scores else ():
            shapes, selected = evaluation.axes.shapes, [*self._selected(evaluation)]
            for seed, seed_axis, selector in selected:
                axes = {each: axis for each, axis, other in reversed(selected) if other is selector}
                axes |= {
                    each: 0
                    for each in self.upstream.keys() - {traced for traced, _, _ in selected}
                    if shapes.get(each, ())[:1] == (shapes[seed][seed_axis],)
                    and self.upstream[each] >= self.upstream[seed]
                }
                axes = {each: axis for each, axis in axes.items() if each in among}
                if name in axes:
                    return Table(selector, axes)
        return None

    def _nearest(self, name: str, actual: Array, ranked: Sequence[Evaluation], tolerance: float) -> Settled | None:
        """Element by element: between what the thresholds give either way, or what another winner gives."""

        def fitting(evaluations: Sequence[Evaluation]) -> list[Array]:
            values = (each.outputs[name] for each in evaluations)
            return [value for value in values if isinstance(value, np.ndarray) and value.shape == actual.shape]

        ends, others = fitting([self.plain, self.walked]), fitting([*self._leanings, *ranked])
        if not others and (self.plain is self.walked or not ends):
            return None
        nearest, *candidates = *ends, *others
        if leaning := fitting(self._leanings):
            low, high = np.minimum.reduce([*ends, *leaning]), np.maximum.reduce([*ends, *leaning])
            candidates.append(np.where(np.isfinite(low) & np.isfinite(high), np.clip(actual, low, high), nearest))
        first = nearest
        for candidate in candidates:
            is_nearer = differences(actual, candidate) < np.nan_to_num(differences(actual, nearest), nan=np.inf)
            nearest = np.where(is_nearer, candidate, nearest).astype(first.dtype)
        moved = ~(differences(nearest, first) <= (tolerance * np.abs(first) if is_float(first) else 0))
        most = max(each.flips for each in (self.walked, *self._leanings, *ranked))
        ties = min(most, int(np.count_nonzero(moved))) if fitting([self.plain]) else 1  # which changed a length
        return Settled(nearest, ties, is_blend=True)
