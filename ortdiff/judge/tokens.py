"""The standard that the logits are held to at each step of a generation: that of the prompt's logits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ortdiff.evidence import Spoiled
from ortdiff.judge.floor import Departure, Floor, has_floor
from ortdiff.judge.outputs import Standard
from ortdiff.model.graph import Array


@dataclass(frozen=True)
class Logits:
    """Those of one step, assessed."""

    departure: Departure
    spoiled: Spoiled | None


class StepStandard:
    """Its floor rises with every draw of noise that is added."""

    def __init__(self, prompt: Standard, logits: str, is_lossy: bool) -> None:
        """A model that `is_lossy` has narrow types or changed weights, whose cost is no floor."""
        self._prompt, self._name = prompt, logits
        # Only the first miss is told, and one of top1 may yet be excused.
        wishes = sorted(prompt.outputs[logits].requirements, key=lambda wish: wish.measure == "top1")
        self._output = replace(prompt.outputs[logits], requirements=wishes, ignored=None, ties=None)
        self._draws: list[Departure] = []
        self.has_floor = has_floor(self._output) and not is_lossy

    def assess(self, actual: Array, expected: Array) -> Logits:
        return self._assessed(self._around(expected), actual)

    def assess_prompt(self, logits: Array) -> Logits:
        """At every position of the prompt, as a run without generation does."""
        return self._assessed(Standard({self._name: self._prompt.outputs[self._name]}), logits)

    def is_close(self, actual: Array, expected: Array) -> bool:
        return self._around(expected).is_close({self._name: actual})

    def add_draws(self, draws: Sequence[Departure]) -> None:
        self._draws += draws if self.has_floor else ()

    def floor(self, step: Logits) -> Floor:
        return Floor(step.departure, self._draws)

    def fails(self, step: Logits, agreeing: float = -math.inf) -> bool:
        """`agreeing` is the share of all the tokens that are the reference's: a bound on top1 is one on that."""
        if step.spoiled is None or self.floor(step).admits:
            return False
        miss = step.spoiled.miss
        return not (miss and miss.measure == "top1" and agreeing >= miss.bound)

    def _around(self, expected: Array) -> Standard:
        return Standard({self._name: replace(self._output, expected=expected)})

    def _assessed(self, standard: Standard, actual: Array) -> Logits:
        output = standard.assess({self._name: actual}).outputs[self._name]
        return Logits(Departure.of(output.report, standard, self._name, actual), output.spoiled)
