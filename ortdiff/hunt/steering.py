"""Which inputs a hunt with a model tries, and in which order: the most telling first."""

import itertools
import random
from collections.abc import Iterator, Mapping

import numpy as np

from ortdiff.errors import OrtdiffError
from ortdiff.hunt.choices import SIZES
from ortdiff.hunt.varied import Variations, Varied
from ortdiff.model.graph import Array, Value
from ortdiff.text import closest, listed

# Each is just past a vector, a tile, the whole numbers of float16 or a dispatch, and at most four times the last.
MILESTONES = (1, 2, 5, 17, 33, 129, 513, 2049, 4097, 16_385, 65_537)
_BATCH = 8  # a dimension that is realistically no larger is one


def ranges_of(variations: Variations, asked: Mapping[str, range], fixed: Mapping[str, int]) -> dict[str, range]:
    """For each dimension that is to vary."""
    sizes = variations.sizes
    if unknown := [dim for dim in asked if dim not in sizes.given]:
        hint = closest(unknown[0], sizes.given) or f"; it has {listed(list(sizes.given)) or 'none'}"
        raise OrtdiffError(f"--dim: the model has no free dimension {unknown[0]!r} that can be varied{hint}")

    def default(dim: str) -> range:
        usual = sizes.realistic(dim)
        return range(min(1, sizes.given[dim]), 1 + (4 * usual + 1 if usual <= _BATCH else max(usual, MILESTONES[-1])))

    return {dim: asked.get(dim) or default(dim) for dim in sizes.given if dim not in fixed}


def milestones(ranges: Mapping[str, range]) -> Iterator[tuple[str, int]]:
    """Upwards, so that each size tells what the next will cost, and one dimension after another at each step."""
    ladders = [
        [(dim, size) for size in sorted({span[0], span[-1], *MILESTONES}) if size in span]
        for dim, span in ranges.items()
    ]
    return (step for steps in itertools.zip_longest(*ladders) for step in steps if step)


def edges(ranges: Mapping[str, range], chance: random.Random) -> list[tuple[str, int]]:
    """The sizes on either side of those at which kernels change their ways."""
    found = [(dim, size) for dim, span in ranges.items() for size in SIZES if size in span]
    return chance.sample(found, len(found))


def anywhere(spans: Mapping[str, tuple[int, int]], chance: random.Random) -> dict[str, int]:
    """Sizes for some of the dimensions at once. Every magnitude is as likely."""
    dims = chance.sample(list(spans), chance.randint(1, min(2, len(spans))))
    return {
        dim: round((spans[dim][0] + 1) * ((spans[dim][1] + 1) / (spans[dim][0] + 1)) ** chance.random()) - 1
        for dim in dims
    }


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
            level = float(chance.choice(value.ravel()))
            new[name] = level + contrast * (chance.permutation(value.ravel()).reshape(value.shape) - level)
        yield varied(f"as noise no. {number}, at {contrast:.0%} of the contrast", new)
