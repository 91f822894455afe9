"""The target's side of the walk: a slice of nodes at a time, with every output exposed."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ortdiff.errors import CannotRun
from ortdiff.minimise import least
from ortdiff.model.graph import Model, Node, Value
from ortdiff.model.piece import cut
from ortdiff.observe.cpu import ModelCpu
from ortdiff.observe.failures import brief, suspects
from ortdiff.observe.previews import Preview
from ortdiff.targets.base import Outcome, Target
from ortdiff.targets.reference import is_exotic


@dataclass
class Slice:
    """What the target made of some nodes, up to the first that it failed on."""

    nodes: set[Node] = field(default_factory=set)
    outcome: Outcome = field(default_factory=Outcome)
    culprit: Node | None = None
    made_on_cpu: set[str] = field(default_factory=set)  # float16 tensors, which the CPU hands on in float32
    previews: dict[Node, Future[Preview]] = field(default_factory=dict)

    def abandon(self) -> None:
        for preview in self.previews.values():
            preview.cancel()


class Slicer:
    def __init__(self, model: Model, target: Target) -> None:
        self._model, self._target = model, target
        self._failed_signatures: set[object] = set()
        self._mishaps: list[str] = []  # errors that did not repeat

    @cached_property
    def own_types(self) -> ModelCpu:
        return ModelCpu(self._model, widen=False)

    def stays_on_cpu(self, node: Node, values: Mapping[str, Value]) -> bool:
        """A runtime's GPU side holds tensors of plain numbers only."""
        return self._target.capabilities.is_runtime and not all(
            isinstance(value := values[name], np.ndarray)
            and ((value.dtype.kind in "biuf" and not is_exotic(value)) or name in self._model.constants)
            for name in (*node.reads, *node.writes)
        )

    def notes(self) -> list[str]:
        if not self._mishaps:
            return []
        times = "once" if len(self._mishaps) == 1 else f"{len(self._mishaps):,} times"
        return [f"The target failed {times}, and not again after a restart, so no node is blamed: {self._mishaps[0]}"]

    def run(self, nodes: Sequence[Node], values: Mapping[str, Value], on_cpu: bool = False) -> Slice:
        """Raises `OrtdiffError` if the target fails whatever the node."""
        if on_cpu:
            try:
                return Slice(set(nodes), Outcome(self.own_types.compute(nodes, values, nodes[0].writes)))
            except CannotRun as error:
                return Slice(set(nodes), Outcome(error=str(error)), nodes[0])
        done, count = Outcome(), 0
        while count < len(nodes) and done.error is None:
            length, outcome = self._run_some(nodes[count:], {**values, **done.tensors})
            done, count = _joined(done, outcome), count + length
        return Slice(set(nodes[:count]), done, None if done.error is None else nodes[count - 1])

    def _run_some(self, nodes: Sequence[Node], values: Mapping[str, Value]) -> tuple[int, Outcome]:
        """The outcome of the first so many nodes. If it has an error, the last of them has failed twice."""
        if (whole := self.attempt(nodes, values)).error is None:
            return len(nodes), whole
        attempts = {0: Outcome(), len(nodes): whole}

        def fails(length: int) -> bool:
            attempts[length] = self.attempt(nodes[:length], values)
            return attempts[length].error is not None

        known = [position for position, node in enumerate(nodes) if node.index == whole.failed_node]
        guesses = known or suspects(nodes, whole.error, self._failed_signatures)
        position = least(0, len(nodes), fails, [guess + 1 for guess in guesses]) - 1
        before, suspect = attempts[position], nodes[position]
        self._target.reset()
        again = _joined(before, self.attempt([suspect], {**values, **before.tensors}))
        if again.error is None and position:  # some defects need an earlier node, such as one that fills a cache
            self._target.reset()
            together = self.attempt(nodes[: position + 1], values)
            if together.error is not None and not together.is_exhausted:  # else it is too much at once, and no more
                again = replace(before, error=together.error)
        if again.error is None:
            self._mishaps.append(brief(whole.error))
        else:
            self._target.require_working()
            self._failed_signatures.add(suspect.signature)
        return position + 1, again

    def attempt(self, nodes: Sequence[Node], values: Mapping[str, Value]) -> Outcome:
        piece = cut(self._model, nodes)
        outcome = self._target.run(piece, {name: values[name] for name in piece.inputs})
        if outcome.error is not None:
            self._target.reset()
        return outcome


def _joined(first: Outcome, second: Outcome) -> Outcome:
    return Outcome(first.tensors | second.tensors, first.placement | second.placement, second.error)
