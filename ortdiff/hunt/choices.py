"""The named choices that make up a random graph.

Every choice has a plain value. A graph is known by those that depart from it, so it shrinks by dropping them, and what
is left is what a defect needs.
"""

import random
from collections.abc import Mapping, Sequence
from typing import TypeVar, cast

from ortdiff.hunts import Chosen

T = TypeVar("T", bound=Chosen)

SMALL = tuple(range(1, 13))
# Kernels change their vectors, tiles and workgroups at powers of two. Float16 counts to 2,048, a dispatch to 65,535.
AWKWARD = tuple(edge + step for edge in (16, 32, 64, 128, 256) for step in (-1, 0, 1, 2, 4))
LONG = (*(edge + step for edge in (1024, 2048, 4096, 16_384, 65_536) for step in (-1, 0, 1, 4)), 70_001, 100_003)
SIZES = (0, *SMALL, *AWKWARD, *LONG)
_EXTREMES = LONG, LONG[-6:], (0,), ()  # of which a graph has one size at most


class Choices:
    """What is not `given` is drawn from `chance`, or is plain if there is none."""

    def __init__(self, given: Mapping[str, Chosen], chance: random.Random | None = None) -> None:
        self._given, self._chance = given, chance
        self.offered: dict[str, Sequence[Chosen]] = {}  # the plain value first
        self.made: dict[str, Chosen] = {}
        self.sizes: set[str] = set()  # the names of those that are quantities
        # Tame graphs get past what a runtime refuses, and wild ones reach its corners.
        self._boldness = chance.uniform(0.4, 1.5) if chance else 0.0
        self._extreme = chance.choices(_EXTREMES, [10, 10, 4, 76])[0] if chance else ()
        self._is_spent = False

    @property
    def departures(self) -> dict[str, Chosen]:
        return {name: value for name, value in self.made.items() if value != self.offered[name][0]}

    def pick(self, name: str, options: Sequence[T], odds: float = 0.5) -> T:
        """The first option is the plain one. One that is listed twice comes twice as often."""
        if name not in self.made:
            value: Chosen = options[0]
            if self._given.get(name) in options:
                value = options[options.index(self._given[name])]
            elif self._chance and options[1:] and self._chance.random() < odds * self._boldness:
                value = self._chance.choice(options[1:])
            self.offered[name], self.made[name] = tuple(dict.fromkeys(options)), value
        return cast(T, self.made[name])

    def flag(self, name: str, odds: float = 0.4) -> bool:
        return self.pick(name, (False, True), odds)

    def amount(self, name: str, options: Sequence[int], odds: float = 0.5) -> int:
        self.sizes.add(name)
        return self.pick(name, options, odds)

    def size(self, name: str, plain: int = 3, low: int = 1, high: int = LONG[-1], odds: float = 0.8) -> int:
        if name not in self.made:
            value, given = plain, self._given.get(name)
            if type(given) is int and low <= given <= high:
                value = given
            elif self._chance:
                value = self._random_size(self._chance, range(low, high + 1), odds, plain)
            self.offered[name] = (plain, *(size for size in SIZES if low <= size <= high and size != plain))
            self.made[name] = value
            self.sizes.add(name)
        return int(self.made[name])

    def _random_size(self, chance: random.Random, allowed: range, odds: float, plain: int) -> int:
        if chance.random() < 0.4 and (extremes := [size for size in self._extreme if size in allowed]):
            self._extreme, self._is_spent = (), extremes != [0]
            return chance.choice(extremes)
        if self._is_spent:  # or the graph would be too large
            return chance.choice([plain, max(1, allowed[0])])
        sizes = chance.choices([SMALL, (1, 4, 8, 16), AWKWARD], [5, 3, 2])[0]
        size = chance.choice(sizes)
        return size if size in allowed and chance.random() < odds else plain


def subject(name: str) -> str:
    """What the choices for several axes or operands have in common: `strides` for `strides[1]`."""
    return name.partition("[")[0]
