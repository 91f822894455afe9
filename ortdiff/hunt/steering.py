"""Which inputs a hunt with a model tries, and in which order: the most telling first."""

import itertools
import math
import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from ortdiff.errors import OrtdiffError
from ortdiff.hunt.choices import SIZES
from ortdiff.hunt.varied import Variations, Varied
from ortdiff.model.graph import Array, Value
from ortdiff.text import closest, listed

# Each is just past a vector, a tile, the whole numbers of float16 or a dispatch, and at most four times the last.
_MILESTONES = (2, 5, 17, 33, 129, 513, 2049, 4097, 16_385, 65_537)
_BATCH = 8  # a dimension that is realistically no larger is one


@dataclass(frozen=True)
class Span:
    """The sizes to try for one dimension."""

    sizes: range
    realistic: int  # beyond this, only what is cheap


def spans_of(variations: Variations, asked: Mapping[str, range], fixed: Mapping[str, int]) -> dict[str, Span]:
    sizes = variations.sizes
    if unknown := [dim for dim in asked if dim not in sizes.given]:
        hint = closest(unknown[0], sizes.given) or f"; it has {listed(list(sizes.given)) or 'none'}"
        raise OrtdiffError(f"--dim: the model has no free dimension {unknown[0]!r} that can be varied{hint}")

    def span(dim: str) -> Span:
        if dim in asked:
            return Span(asked[dim], asked[dim][-1])
        usual = sizes.realistic(dim)
        highest = 4 * usual + 1 if usual <= _BATCH else max(usual, _MILESTONES[-1])
        return Span(range(min(1, sizes.given[dim]), highest + 1), usual)

    return {dim: span(dim) for dim in sizes.given if dim not in fixed}


def milestones(spans: Mapping[str, Span], given: Mapping[str, int]) -> Iterator[tuple[str, int]]:
    """One dimension after another at each step: the smallest size, and then upwards from the given one, so that each
    size tells what the next will cost."""

    def ladder(dim: str, sizes: range) -> list[tuple[str, int]]:
        above = (size for size in _MILESTONES if 2 * given[dim] <= size < sizes[-1])
        return [(dim, size) for size in (sizes[0], *above, sizes[-1])]

    ladders = (ladder(dim, span.sizes) for dim, span in spans.items())
    return (step for steps in itertools.zip_longest(*ladders) for step in steps if step)


def edges(spans: Mapping[str, Span], chance: random.Random) -> list[tuple[str, int]]:
    """The sizes on either side of those at which kernels change their ways."""
    found = [(dim, size) for dim, span in spans.items() for size in SIZES if size in span.sizes]
    return chance.sample(found, len(found))


def anywhere(bounds: Mapping[str, tuple[int, int]], chance: random.Random) -> dict[str, int]:
    """Sizes for one dimension, or for two at once. Every magnitude is as likely."""

    def between(low: int, high: int) -> int:
        return round(math.expm1(chance.uniform(math.log1p(low), math.log1p(high))))

    return {dim: between(*bounds[dim]) for dim in chance.sample(list(bounds), chance.randint(1, min(2, len(bounds))))}


def other_values(feeds: Mapping[str, Value], variations: Variations, seed: int) -> Iterator[Varied]:
    """Blank, inverted and noisy signals within the given range, which make a detector find nothing or too much, and
    other settings."""
    floats = {
        name: value
        for name, value in feeds.items()
        if isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.size and np.isfinite(value).all()
    }
    silenced = next(variations.values(), Varied("", dict(feeds))).feeds  # which tells signals from masks and caches
    varying = {name for name, value in floats.items() if silenced[name] is not value}
    signals = {name: value for name, value in floats.items() if name in varying}
    chance = np.random.default_rng(seed)

    def varied(words: str, new: Mapping[str, Array]) -> Varied:
        return Varied(
            f"{listed(list(new))} {words}", {**feeds, **{k: np.array(v, floats[k].dtype) for k, v in new.items()}}
        )

    for name, value in floats.items():
        if name not in varying and value.size == 1:  # a threshold or a speed
            for number in dict.fromkeys((value.item() / 2, value.item() * 2, 1.0)):
                yield from [varied(f"= {number:g}", {name: np.full_like(value, number)})] * (number != value.item())
    if not signals:
        return
    for words, level in (("all at the lowest value", np.min), ("all at the highest value", np.max)):
        yield varied(words, {name: np.full_like(value, level(value)) for name, value in signals.items()})
    yield varied("inverted", {name: value.max() - (value - value.min()) for name, value in signals.items()})
    for number in itertools.count(1):
        contrast, new = 2 ** chance.uniform(-5, 0), {}
        for name, value in signals.items():
            mean = float(chance.choice(value.ravel()))
            new[name] = mean + contrast * (chance.permutation(value.ravel()).reshape(value.shape) - mean)
        yield varied(f"as noise no. {number}, at {contrast:.0%} of the contrast", new)
