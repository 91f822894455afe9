"""The least that it takes for something to show. Every search that narrows a cause down proposes through these."""

from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


def least(low: int, high: int, shows: Callable[[int], bool], guesses: Sequence[int] = ()) -> int:
    """The smallest number above `low` that shows it, given that `high` does and that larger ones do too.

    A right one among the `guesses` takes two tries.
    """
    pivots = [number for guess in guesses for number in (guess - 1, guess)]
    while high - low > 1:
        number = next((pivot for pivot in pivots if low < pivot < high), (low + high) // 2)
        low, high = (low, number) if shows(number) else (number, high)
    return high


def fewest(items: Sequence[T], shows: Callable[[list[T]], bool], tries: int) -> list[T]:
    """Of `items`, which together show it, some from which no single one can go, or the fewest found in so many tries.

    Ever shorter runs are dropped, from the end first. The result is what `shows` last said yes to.
    """
    kept, length = list(items), len(items)
    while kept and tries > 0:
        length, before = max(1, min(length, len(kept)) // 2), len(kept)
        for end in range(before, 0, -length)[:tries]:
            rest, tries = kept[: max(0, end - length)] + kept[end:], tries - 1
            kept = rest if shows(rest) else kept
        if length == 1 and len(kept) == before:
            break
    return kept
