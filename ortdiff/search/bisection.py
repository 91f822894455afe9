"""Find two neighbours with different verdicts among ordered candidates, some of which give none."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from ortdiff.errors import OrtdiffError
from ortdiff.lab.lab import Lab
from ortdiff.observe.run import Run
from ortdiff.search.floor import lossy_nodes, measure_floors
from ortdiff.targets.base import Target

MAX_SKIPS = 130  # in a row: enough to reach a multiple of 128 from anywhere
_LACKS_OP = re.compile("is not a registered function/op|No Op registered for|Could not find an implementation for")


@dataclass(frozen=True)
class Skipped:
    """The candidate cannot run the model."""

    reason: str


Answer: TypeAlias = bool | Skipped  # whether it passes
Ask: TypeAlias = Callable[[int], Answer]  # by a candidate's position; it is asked again, and should remember


def outputs_hold(runs: Sequence[Run], target: Target) -> Answer:
    """One run as shipped for each input set. It is a quick look: only a comparison of the nodes earns the floor."""
    for run, result in zip(runs, Lab(runs, target).shipped, strict=True):
        if not result.assessment:
            return Skipped(result.failure or "") if _LACKS_OP.search(result.failure or "") else False
        floors = {} if lossy_nodes(run) else measure_floors(run, result.outputs)
        if not all(name in floors and floors[name].admits for name in result.assessment.failing):
            return False
    return True


def outermost(count: int, ask: Ask) -> tuple[int, int] | None:
    """The first and the last candidate that give a verdict, if those are two."""
    if (low := _first_verdict(range(count), ask)) is None:
        return None
    return (low, high) if (high := _first_verdict(range(count - 1, low, -1), ask)) else None


def narrow(low: int, high: int, ask: Ask) -> tuple[int, int]:
    """From two candidates whose verdicts differ to two that have only skipped ones between them."""
    while (middle := _first_verdict(_from_the_middle(low, high), ask)) is not None:
        low, high = (middle, high) if ask(middle) == ask(low) else (low, middle)
    return low, high


def _first_verdict(positions: Iterable[int], ask: Ask) -> int | None:
    for tried, position in enumerate(positions, 1):
        if not isinstance(answer := ask(position), Skipped):
            return position
        if tried == MAX_SKIPS:
            raise OrtdiffError(f"{MAX_SKIPS} candidates in a row cannot run the model; the last: {answer.reason}")
    return None


def _from_the_middle(low: int, high: int) -> Iterator[int]:
    middle = (low + high) // 2
    for distance in range(high - middle):
        yield from (position for position in (middle - distance, middle + distance + 1) if low < position < high)
