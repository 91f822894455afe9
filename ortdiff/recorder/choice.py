"""Which of a model's runs a recording keeps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ortdiff.model.graph import Value

MOST_RUNS = 8


@dataclass(frozen=True)
class Candidate:
    shapes: tuple[tuple[int, ...], ...]  # of its inputs
    has_nan: bool = False  # in an output
    has_failed: bool = False

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes))


def has_nan(value: Value) -> bool:
    if isinstance(value, list):
        return any(map(has_nan, value))
    return isinstance(value, np.ndarray) and value.dtype.kind == "f" and bool(np.isnan(value).any())


def least_telling(runs: Sequence[Candidate]) -> int:
    """The place of the run to drop, among runs in the order in which they ran.

    The most telling is the first, and then the first with a NaN, the first that failed, the largest, the first of each
    shape, and whichever is earlier.
    """
    places = range(len(runs))
    ranked = [
        0,
        *[place for place in places if runs[place].has_nan][:1],
        *[place for place in places if runs[place].has_failed][:1],
        max(places, key=lambda place: runs[place].size),
        *(place for place in places if all(run.shapes != runs[place].shapes for run in runs[:place])),
        *places,
    ]
    return list(dict.fromkeys(ranked))[-1]
