"""Which node made a piece fail?"""

import re
from collections.abc import Callable, Container, Sequence

from ortdiff.model.graph import Node


def first_failing(count: int, fails: Callable[[int], bool], guesses: Sequence[int] = ()) -> int:
    """The position of the node with which a prefix of `count` nodes starts to fail. `fails` takes a prefix length."""
    passing, failing = 0, count
    pivots = [length for guess in guesses for length in (guess, guess + 1)]
    while failing - passing > 1:
        length = next((pivot for pivot in pivots if passing < pivot < failing), (passing + failing) // 2)
        passing, failing = (passing, length) if fails(length) else (length, failing)
    return passing


def suspects(nodes: Sequence[Node], error: str, failed_before: Container[object]) -> list[int]:
    """Positions worth trying first, since each try on a runtime may cost a restart."""
    words = set(re.split(r"""[\s"'\[\]]+""", error))
    named = [position for position, node in enumerate(nodes) if node.name in words]
    alike = [position for position, node in enumerate(nodes) if node.signature in failed_before]
    return named[:1] + alike[:1]


def brief(error: str) -> str:
    """A runtime's message can hold a whole shader."""
    text = " ".join(error.split())
    return text if len(text) <= 600 else f"{text[:400]} … {text[-200:]}"
