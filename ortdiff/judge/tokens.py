"""The standard that the logits are held to at each step of a generation: that of the prompt's logits."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ortdiff.judge.outputs import Assessed, Standard, is_within_floor
from ortdiff.model.graph import Array
from ortdiff.results import OutputReport


class StepStandard:
    """Its floor rises with every measurement of noise that is added."""

    def __init__(self, prompt: Standard, logits: str) -> None:
        self._prompt, self._name = prompt, logits
        # Only the first miss is told, and one of top1 may yet be excused.
        wishes = sorted(prompt.outputs[logits].requirements, key=lambda wish: wish.measure == "top1")
        self._output = replace(prompt.outputs[logits], requirements=wishes, ignored=None, ties=None)
        self._floors = list(prompt.floors.get(logits, ()))

    @property
    def has_floor(self) -> bool:
        return self._prompt.has_floor(self._name)

    def assess(self, actual: Array, expected: Array) -> Assessed:
        return self._around(expected).assess({self._name: actual}).outputs[self._name]

    def assess_prompt(self, logits: Array) -> Assessed:
        """At every position of the prompt, as a run without generation does."""
        only = Standard({self._name: self._prompt.outputs[self._name]})
        return only.assess({self._name: logits}).outputs[self._name]

    def is_close(self, actual: Array, expected: Array) -> bool:
        return self._around(expected).is_close({self._name: actual})

    def add_floors(self, draws: Sequence[OutputReport]) -> None:
        self._floors += draws

    def floor(self) -> float:
        return max((draw.distance or 0.0 for draw in self._floors), default=0.0)

    def is_within_floor(self, step: Assessed) -> bool:
        return bool(self.has_floor and self._floors) and is_within_floor(step.report, self._floors)

    def fails(self, step: Assessed, agreeing: float = -math.inf) -> bool:
        """`agreeing` is the share of all the tokens that are the reference's: a bound on top1 is one on that."""
        if step.spoiled is None or self.is_within_floor(step):
            return False
        miss = step.spoiled.miss
        return not (miss and miss.measure == "top1" and agreeing >= miss.bound)

    def _around(self, expected: Array) -> Standard:
        return Standard({self._name: replace(self._output, expected=expected)})
