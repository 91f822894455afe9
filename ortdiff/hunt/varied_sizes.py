"""A given input set at other sizes of the model's free dimensions. Its values repeat, or are cut short."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ortdiff.model.graph import Array, Model, Value
from ortdiff.model.inputs.declared import MAX_ELEMENTS, check_size, declared_inputs
from ortdiff.model.inputs.decoders import cache_pairs
from ortdiff.model.inputs.generate import Generator
from ortdiff.model.inputs.sizes import AUDIO, BATCH_OF_SMALL_ROWS, IMAGE, VOLUME, Sizes
from ortdiff.model.inputs.stepping import FAR_LENGTH
from ortdiff.model.inputs.usage import LAST_POSITIONS, TOTAL_LENGTH, Usage

# A realistic largest size, by the size that would be generated: half a minute of audio, a megapixel, a scan.
_LARGEST = {AUDIO: 30 * AUDIO, IMAGE: 1024, VOLUME: 128}
_LARGEST_BATCH = 4
_ATTEMPTS = 4

Dims = dict[str, int]


class Resizing:
    def __init__(
        self, model: Model, feeds: Mapping[str, Value], seed: int = 0, outputs: Mapping[str, Value] | None = None
    ) -> None:
        """An empty cache is filled from the `outputs` for these feeds. A random one would unsettle the model."""
        pairs, made = cache_pairs(model).items(), outputs or {}
        self._renewed = {past: value for past, name in pairs if isinstance(value := made.get(name), np.ndarray)}
        self._model, self._feeds, self._seed = model, feeds, seed
        self._declared = {name: each for name, each in declared_inputs(model).items() if name in model.graph.inputs}
        self._usage = usage = Usage(model)
        arrays = {name: feeds[name] for name in self._declared}
        self._arrays = {name: value for name, value in arrays.items() if isinstance(value, np.ndarray)}
        self._axes = [
            (name, axis, dim)
            for name in self._arrays
            for axis, dim in enumerate(self._declared[name].shape or ())
            if isinstance(dim, str)
        ]
        self._stated = {dim: self._arrays[name].shape[axis] for name, axis, dim in self._axes if "+" not in dim}
        self._usual = self._sizes({})
        self._largest: Dims = {}
        self._batches = {dim for name, axis, dim in self._axes if axis == 0 and self._is_batch(name)}
        for name, axis, dim in self._axes:
            if dim in self._stated and self._is_free(name, axis, dim):
                usual = self._usual.shape(self._declared[name])[axis]
                largest = _LARGEST_BATCH if dim in self._batches else _LARGEST.get(usual, FAR_LENGTH)
                self._largest.setdefault(dim, max(largest, 2 * self._stated[dim]))
        self.given: Dims = {dim: self._stated[dim] for dim in self._largest}  # the dimensions that can be set
        self._pasts = [dim for dim, size in self.given.items() if self._sizes({dim: size}).fixed_past is not None]

        whole = {name: value for name, value in self._arrays.items() if value.dtype.kind in "iu" and value.size}
        self.positions = [name for name, value in whole.items() if "position" in name and value.ndim]
        slots = LAST_POSITIONS, TOTAL_LENGTH
        totals = [name for name in whole if any(usage.feeds_attention(name, slot) for slot in slots)]
        self._lengths = {
            name: dim
            for name, value in whole.items()
            for dim, size in self.given.items()
            if value.ndim < 2 and value.max() == size > 1 and dim not in self._batches and not usage.index_limit(name)
        }
        self._generated = {*self.positions, *totals}
        self.derived = {*self._generated, *self._lengths}  # the inputs whose values follow from the sizes

    def realistic(self, dim: str) -> int:
        """The largest size of one of `given` that an application is likely to use."""
        return self._largest[dim]

    def growth(self) -> float:
        """By how much an input can grow from the given set to the realistic largest, the batch aside."""
        cached = max((self.given[dim] for dim in self._pasts), default=0)
        lengths = self.given.keys() - self._batches - {*self._pasts}
        factors = {dim: self._largest[dim] / max(1, self.given[dim] + cached) for dim in lengths}
        shapes = (each.shape or () for each in self._declared.values())
        return max((math.prod(factors.get(str(dim), 1) for dim in shape) for shape in shapes), default=1)

    def feeds(self, dims: Mapping[str, int]) -> dict[str, Value]:
        """Raises `OrtdiffError` if they would be too large."""
        wanted = self.given | dict(dims)
        if wanted == self.given:
            return dict(self._feeds)
        fixed = {dim: self._stated[dim] for name, axis, dim in self._axes if self._is_demanded(name, axis, dim)}
        sizes, feeds = self._sizes(fixed | wanted), dict(self._feeds)
        for name, value in self._arrays.items():
            shape = value.shape if self._declared[name].shape is None else sizes.shape(self._declared[name])
            check_size(f"varied input {name!r}", shape)
            if not value.size and (renewed := self._renewed.get(name, value)).ndim == value.ndim:
                value = renewed.astype(value.dtype)
            if name in self._generated or (0 not in shape and not value.size):
                del feeds[name]
            elif dim := self._lengths.get(name):
                feeds[name] = np.asarray(-(-_repeated(value, shape) * wanted[dim] // self.given[dim]), value.dtype)
            else:
                feeds[name] = _repeated(value, shape)
        return Generator(self._model, declared_inputs(self._model), wanted, self._seed).complete(feeds)[0]

    def smaller(self) -> Iterator[Dims]:
        """From the smallest up. A network that halves its input five times takes nothing below 32."""
        for size in (1, 4, 32):
            least = {dim: 0 if dim in self._pasts else 1 if dim in self._batches else size for dim in self.given}
            yield {dim: min(least[dim], given) for dim, given in self.given.items()}
        yield {dim: -(-given // 2) for dim, given in self.given.items()}

    def quartered(self) -> Dims:
        """About a quarter of the elements."""
        lengths = [dim for dim in self.given if dim not in self._batches]
        return {dim: math.ceil(self.given[dim] / 4 ** (1 / self._together(lengths))) for dim in lengths}

    def larger(self) -> Iterator[Dims]:
        """About twice the elements, with a batch and a cache where there was none, and else with one of them."""
        lengths = [dim for dim in self.given if dim not in self._batches]
        longer = {dim: self.given[dim] + 3 for dim in lengths}
        wider = {dim: self.given[dim] + 1 for dim in self._batches & self.given.keys()}
        yield from (wider | longer, wider, longer)
        yield {dim: 2 * self.given[dim] for dim in lengths}

    def largest(self, growth: float = math.inf) -> Iterator[Dims]:
        """From the realistic largest down, with at most `growth` times the elements.

        They are whole multiples of the given sizes, which suit the model's strides.
        """
        lengths = [dim for dim, size in self.given.items() if size and dim not in self._batches]
        dims = lengths or [dim for dim, size in self.given.items() if size]
        together = self._together(dims)
        elements = sum(value.size for value in self._arrays.values())
        factor = min(growth, MAX_ELEMENTS / 16 / max(1, elements)) ** (1 / together)
        factor = min(factor, max((-(-self._largest[dim] // self.given[dim]) for dim in dims), default=0))
        for _ in range(_ATTEMPTS):
            if factor >= 2:
                yield {
                    dim: self.given[dim] * min(int(factor), -(-self._largest[dim] // self.given[dim])) for dim in dims
                }
            factor /= 4 ** (1 / together)

    def for_branch(self, with_cache: bool) -> Dims:
        """A merged decoder takes a prompt with an empty cache, or else one token with a full one."""
        if not self._pasts:
            return {}
        if not with_cache:
            return dict.fromkeys(self._pasts, 0)
        tokens = {dim: 1 for dim in self.given if self._sizes({dim: 1}).sequence == 1}
        return tokens | {dim: self.given[dim] or self._usual.past for dim in self._pasts}

    def _together(self, dims: Sequence[str]) -> int:
        """The most of these that one input has."""
        return max([1, *(sum(dim in dims for dim in each.shape or ()) for each in self._declared.values())])

    def _sizes(self, dims: Mapping[str, int]) -> Sizes:
        return Sizes(self._declared, self._usage, dims, {})

    def _is_batch(self, name: str) -> bool:
        declared = self._declared[name]
        return len(declared.shape or ()) > 1 and self._usual.shape(declared)[0] <= BATCH_OF_SMALL_ROWS

    def _is_demanded(self, name: str, axis: int, dim: str) -> bool:
        """By the weights that it meets, as the channels of an image are."""
        rank = self._arrays[name].ndim
        return dim in self._stated and bool(self._usage.required_size(name, axis, rank))

    def _is_free(self, name: str, axis: int, dim: str) -> bool:
        """Not what weights demand, nor the length of a mask that covers both the cache and the new tokens."""
        if any(self._is_demanded(*place) for place in self._axes if place[2] == dim):
            return False
        size = self._stated[dim] + 1
        moved = self._sizes(self._stated | {dim: size})
        return bool(moved.shape(self._declared[name])[axis] == size)


def _repeated(value: Array, shape: tuple[int, ...]) -> Array:
    if not math.prod(shape):
        return np.zeros(shape, value.dtype)
    for axis, size in enumerate(shape):
        if size != value.shape[axis]:
            value = value.take(np.arange(size), axis, mode="wrap")
    return value
