"""How alike the tensors of two models are, from a sample of each on the CPU."""

import math
from collections.abc import Container, Hashable
from contextlib import suppress
from functools import cache

import numpy as np

from ortdiff.errors import CannotRun
from ortdiff.model.graph import Array, Value
from ortdiff.observe.skeleton import Skeleton

_SAMPLE = 512  # elements, which give a distance to within a few percent
_MASK = 1e4  # converters clip masks to this


class Samples:
    """Of one model, by origin. Tensors of one shape are sampled at the same places."""

    def __init__(self, skeleton: Skeleton) -> None:
        line, rows = skeleton.line, dict[Hashable, dict[str, Array]]()
        origins = {skeleton.after_quantisation(skeleton.holder(origin)): origin for origin in skeleton.results()}
        values: dict[str, Value] = {**line.model.constants, **line.feeds}
        with suppress(CannotRun):  # the comparison will say so
            for node in line.cpu.each(line.nodes, values):
                for name in filter(origins.__contains__, node.writes):
                    if isinstance(value := values[name], np.ndarray) and value.dtype.kind in "biuf" and value.size:
                        sample = np.nan_to_num(value.flat[_places(value.size)].astype(np.float32)).clip(-_MASK, _MASK)
                        rows.setdefault((value.shape, value.dtype.kind == "f"), {})[origins[name]] = sample
        self._groups = {form: (list(group), np.stack(list(group.values()))) for form, group in rows.items()}
        self._places = {name: (form, row) for form, group in rows.items() for row, name in enumerate(group)}

    def distance(self, name: str, other: "Samples", theirs: str) -> float:
        """Relative, in the L2 norm. Infinite between other shapes or kinds of number."""
        (form, row), (own_form, own_row) = self._places.get(name, (None, 0)), other._places.get(theirs, (None, 0))
        if form is None or form != own_form:
            return math.inf
        return float(_distances(other._groups[form][1][own_row], self._groups[form][1][row]))

    def nearest(self, name: str, other: "Samples", taken: Container[str]) -> tuple[str | None, float]:
        """Among the other model's tensors that are not `taken`. Of equal ones it is the first."""
        form, row = self._places.get(name, (None, 0))
        if form not in other._groups:
            return None, math.inf
        names, samples = other._groups[form]
        distances = _distances(samples, self._groups[form][1][row])
        ranked = (place for place in np.argsort(distances, kind="stable") if names[place] not in taken)
        return next(((names[place], float(distances[place])) for place in ranked), (None, math.inf))


@cache
def _places(size: int) -> Array:
    return np.arange(size) if size <= _SAMPLE else np.sort(np.random.default_rng(0).integers(size, size=_SAMPLE))


def _distances(samples: Array, sample: Array) -> Array:
    def norm(rows: Array) -> Array:
        return np.asarray(np.sqrt(np.einsum("...i,...i->...", rows, rows)))

    return np.asarray(norm(samples - sample) / np.maximum(np.maximum(norm(samples), norm(sample)), 1e-30))
