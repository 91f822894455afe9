"""The target's side of the walk: a slice of nodes at a time, with every output exposed."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ortdiff.errors import CannotRun
from ortdiff.model.graph import Model, Node, Value
from ortdiff.model.piece import cut
from ortdiff.observe.cpu import ModelCpu
from ortdiff.observe.failures import first_failing, suspects
from ortdiff.observe.previews import Preview
from ortdiff.targets.base import Outcome, Target
from ortdiff.targets.reference import is_exotic


@dataclass
class Slice:
    """What the target made of some nodes, up to the first that it failed on."""

    nodes: set[Node] = field(default_factory=set)
    outcome: Outcome = field(default_factory=Outcome)
    culprit: Node | None = None
    passing_error: str | None = None  # it failed with this, and not again after a restart
    made_on_cpu: set[str] = field(default_factory=set)  # float16 tensors, which the CPU hands on in float32
    previews: dict[Node, Future[Preview]] = field(default_factory=dict)

    def abandon(self) -> None:
        for preview in self.previews.values():
            preview.cancel()


class Slicer:
    def __init__(self, model: Model, target: Target) -> None:
        self._model, self._target = model, target
        self._failed_signatures: set[object] = set()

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

    def run(self, nodes: Sequence[Node], values: Mapping[str, Value], on_cpu: bool = False) -> Slice:
        outcome = self.attempt(nodes, values, on_cpu)
        if outcome.error is None:
            return Slice(set(nodes), outcome)
        passed, errors = Outcome(), {len(nodes): outcome.error}

        def fails(length: int) -> bool:
            nonlocal passed
            attempt = self.attempt(nodes[:length], values, on_cpu)
            if attempt.error is None:
                passed = attempt
            else:
                errors[length] = attempt.error
            return attempt.error is not None

        known = [position for position, node in enumerate(nodes) if node.index == outcome.failed_node]
        position = first_failing(len(nodes), fails, known or suspects(nodes, outcome.error, self._failed_signatures))
        if not known and position == len(nodes) - 1 > 0 and not fails(len(nodes)):
            return Slice(set(nodes), passed, passing_error=outcome.error)
        self._failed_signatures.add(nodes[position].signature)
        return Slice(set(nodes[: position + 1]), replace(passed, error=errors[position + 1]), nodes[position])

    def attempt(self, nodes: Sequence[Node], values: Mapping[str, Value], on_cpu: bool = False) -> Outcome:
        if on_cpu:
            try:
                return Outcome(self.own_types.compute(nodes, values, nodes[0].writes))
            except CannotRun as error:
                return Outcome(error=str(error))
        piece = cut(self._model, nodes)
        outcome = self._target.run(piece, {name: values[name] for name in piece.inputs})
        if outcome.error is not None:
            self._target.reset()
        return outcome
