"""Why a step of a generation is wrong, though it is right alone: from the reference's cache, on a fresh session."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from ortdiff.errors import CannotRun, TargetFailed
from ortdiff.judge.floor import Departure
from ortdiff.judge.noise import is_quantiser
from ortdiff.judge.outputs import Standard
from ortdiff.judge.tokens import Logits, StepStandard
from ortdiff.model.graph import Array
from ortdiff.model.inputs.stepping import Feeds
from ortdiff.observe.decoding import NoisySide, ReferenceSide, Step, TargetSide
from ortdiff.search.facts import Explained
from ortdiff.search.floor import noises
from ortdiff.targets.base import Target

_LONGEST_SEQUENCE = 8  # earlier steps; each is compared node by node, and holds a copy of the cache


@dataclass(frozen=True)
class History:
    """Every experiment takes the steps again with the reference's tokens, so no cache is kept."""

    prompt: Explained
    reference: ReferenceSide
    target_side: Callable[[bool], TargetSide]  # by whether it holds the cache
    standard: StepStandard
    tokens: Sequence[Array]
    live: Sequence[Array]
    target: Target

    def feeds(self, step: int) -> Feeds:
        return self._steps([step])[step].feeds

    def measure_floor(self, step: int, seen: Logits) -> None:
        """Noise stays in the cache, so what it does to a step shows only if the earlier steps have it too."""
        for noisy in self._draws(seen) if self.standard.has_floor else ():
            sides = zip(
                self.live[: step + 1], self.reference.steps(self.tokens), noisy.steps(self.tokens), strict=False
            )
            with suppress(CannotRun):  # the noise sent an index out of range
                for live, own, moved in sides:
                    self.standard.add_draws([self.standard.assess(moved.rows[live], own.rows[live]).departure])
                    if self.standard.floor(seen).admits:
                        return

    def _draws(self, seen: Logits) -> Iterator[NoisySide]:
        """Until the step is within the floor, or clearly beyond."""
        standard, shipment = self.standard, self.reference.shipment
        quantises = any(map(is_quantiser, shipment.model.graph.all_nodes()))
        for noise in noises(self.prompt.run, shipment.line.cpu, quantises, lambda: [standard.floor(seen)]):
            yield NoisySide(shipment, self.reference.decoder, noise)

    def first_wrong_sequence(self, last: int) -> dict[int, Feeds]:
        """The first step that spoils its logits or its cache on one session, after the fewest steps that it needs."""
        with self.target_side(False) as side:
            steps = enumerate(islice(self.reference.steps(self.tokens), last + 1))
            wrong = next((number for number, step in steps if self._is_off(side, step, number)), None)
        if wrong is None:
            return {}
        before = range(wrong)
        choices = [(), before[-1:], before[:1], before[:2], before[-_LONGEST_SEQUENCE:]]
        for earlier in dict.fromkeys(map(tuple, choices)):
            sequence = self._steps([*earlier, wrong])
            with self.target_side(False) as side:
                if [self._is_off(side, step, number) for number, step in sequence.items()][-1]:
                    return {number: step.feeds for number, step in sequence.items()}
        return {}

    def is_right_from_host(self, step: int) -> bool:
        """Whether the step is right if the target's own cache goes through the host's memory in between."""
        if not self.target.capabilities.is_runtime:
            return False
        with self.target_side(False) as side, suppress(TargetFailed):
            actual, expected = next(islice(side.steps(self.tokens), step, None)), self._steps([step])[step]
            if len(actual.rows) == len(expected.rows):
                return self.standard.is_close(actual.rows[self.live[step]], expected.rows[self.live[step]])
        return False

    def _steps(self, numbers: Collection[int]) -> dict[int, Step]:
        steps = enumerate(islice(self.reference.steps(self.tokens), max(numbers) + 1))
        return {number: step for number, step in steps if number in numbers}

    def _is_off(self, side: TargetSide, step: Step, number: int) -> bool:
        run, outputs = self.prompt.run, self.prompt.run.standard.outputs
        try:
            actual = side.step_like(step.feeds, is_first=number == 0).outputs
        except TargetFailed:
            return True
        names = {name: own for name, own in run.shipment.names.items() if own in actual}
        held = {name: replace(outputs[name], expected=step.outputs[name], ignored=None, ties=None) for name in names}
        standard, got = Standard(held), {name: actual[own] for name, own in names.items()}
        assessment, floors = standard.assess(got), self.prompt.facts.floors
        for name in assessment.failing:
            seen = Departure.of(assessment.outputs[name].report, standard, name, got[name])
            if name not in floors or not replace(floors[name], seen=seen).admits:
                return True
        return False
