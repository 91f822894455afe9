"""Other inputs for a model, made from a given set: other sizes, silence, magnitudes, masks and branches.

Nothing here runs the model. A set on which the original fails on the CPU is not valid, so each variation comes as a
few attempts, the most telling first, of which the caller takes the first that runs.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ortdiff.hunt.varied_sizes import Resizing
from ortdiff.model.graph import Array, Model, Value
from ortdiff.model.inputs.declared import declared_inputs
from ortdiff.model.inputs.decoders import cache_pairs
from ortdiff.model.inputs.stepping import FAR_POSITION
from ortdiff.model.inputs.usage import Usage
from ortdiff.model.slicing import ancestors
from ortdiff.text import listed

LOUD, QUIET = 4.0, 1 / 64  # a signal 12 dB up, and 36 dB down
_SETTING = 8  # elements; an input of a fixed size up to this is a speed, a scale or a shape
_HOLES = 0.25  # of a mask

Feeds = dict[str, Value]


@dataclass(frozen=True)
class Varied:
    label: str  # how it differs from the given set, such as "height=512, width=512" or "x all zero"
    feeds: Feeds
    milder: "Varied | None" = None  # for a model that these unsettle in float32 too

    def after(self, words: str) -> "Varied":
        return Varied(f"{words}, {self.label}", self.feeds, self.milder and self.milder.after(words))


class Variations:
    def __init__(
        self, model: Model, feeds: Mapping[str, Value], seed: int = 0, outputs: Mapping[str, Value] | None = None
    ) -> None:
        self._model, self._feeds, self._seed = model, dict(feeds), seed
        self._declared, self._usage = declared_inputs(model), Usage(model)
        self.sizes = Resizing(model, self._feeds, seed, outputs)

    def all(self, growth: float = math.inf, *, with_branches: bool = True) -> Iterator[Iterable[Varied]]:
        """The attempts at each variation. The largest set has at most `growth` times the given elements.

        Where that leaves no room to grow, the other values are tried at smaller sizes first.
        """
        yield from ([varied] for varied in self.branches() if with_branches)
        yield self._at_sizes(self.sizes.smaller())
        shorter = self.sized(self.sizes.quartered()) if growth < 2 else Varied("", {})
        cheap = {each.label: each for each in self._of(shorter.feeds).values()} if shorter.label else {}
        for varied in self.values():
            first = cheap.get(varied.label)
            yield [first.after(shorter.label), varied] if first else [varied]
        yield self._at_sizes(self.sizes.larger())
        yield self._at_sizes(self.sizes.largest(growth))

    def sized(self, dims: Mapping[str, int]) -> Varied:
        """With these of `sizes.given` changed. Raises `OrtdiffError` if that is too large to make."""
        changed = [f"{dim}={size}" for dim, size in dims.items() if size != self.sizes.given[dim]]
        return Varied(", ".join(changed), self.sizes.feeds(dims))

    def values(self) -> Iterator[Varied]:
        """At the given sizes."""
        random = np.random.default_rng(self._seed)
        signals = self._named(lambda name, value: value.dtype.kind == "f" and not self._is_mask(name, value))
        counts = self._named(self._is_count)
        tokens = self._named(lambda name, value: self._rows(name, value) > 2 and name not in self.sizes.derived)

        def other_tokens(name: str, value: Array) -> Array:
            return random.integers(0, min(self._rows(name, value), np.iinfo(value.dtype).max), value.shape)

        def holed(_: str, value: Array) -> Array:
            hidden = random.random(value.shape) < _HOLES
            hidden[..., 0] = True  # under a causal mask, the first position then sees nothing at all
            hidden[..., -1] = False
            return np.where(hidden, value.mean() < 0.5, value)  # which of 0 and 1 hides is the rarer one

        def changed(names: list[str], words: str, change: Callable[[str, Array], Array]) -> Varied | None:
            new = {name: np.array(change(name, old), old.dtype) for name, old in self._arrays.items() if name in names}
            others = [name for name in new if not np.array_equal(new[name], self._arrays[name])]
            return Varied(f"{listed(others)} {words}", self._feeds | new) if others else None

        def louder(factor: float) -> Varied | None:
            return changed(signals + counts, f"× {factor:g}", lambda _, value: _scaled(value, factor))

        loud = louder(LOUD)
        variations = (
            changed(signals + counts, "all zero", lambda _, value: np.zeros_like(value)),
            loud and replace(loud, milder=louder(LOUD / 2)),
            changed(signals, f"÷ {1 / QUIET:g}", lambda _, value: _scaled(value, QUIET)),
            changed(signals, "half silent", lambda _, value: _half_silent(value)),
            changed(tokens, "drawn anew", other_tokens),
            changed(self._named(self._is_mask), "with holes", holed),
            changed(self._named(lambda name, _: name in self.sizes.positions), "far on", self._far),
        )
        return filter(None, variations)

    def branches(self) -> Iterator[Varied]:
        """For each single number that a condition of an If reads: the other truth value, or what it is compared to."""
        model = self._model
        conditions = [node.inputs[0] for node in model.graph.all_nodes() if node.op == "If"]
        deciding = ancestors(conditions, model.producers)
        read = {*conditions, *(name for node in deciding for name in node.inputs)}
        compared = (node for node in deciding if node.op.startswith(("Equal", "Less", "Greater")))
        bounds = [model.constants[name] for node in compared for name in node.inputs if name in model.constants]
        for name, value in self._arrays.items():
            if name not in read or value.size != 1:
                continue
            if value.dtype == bool:
                other = ~value
                feeds = self.sizes.feeds(self.sizes.for_branch(bool(other.item()))) | {name: np.asarray(other)}
                yield Varied(f"{name}={other.item()}", feeds)
            elif value.dtype.kind in "iuf":
                near = {bound.item() + step for bound in bounds if bound.size == 1 for step in (-1, 0, 1)}
                for number in sorted(near - {value.item()})[:_SETTING]:
                    other = np.full(value.shape, number).astype(value.dtype)
                    yield Varied(f"{name}={other.item():g}", self._feeds | {name: other})

    @cached_property
    def _arrays(self) -> dict[str, Array]:
        """A cache holds what the model made, and has no other magnitudes."""
        fixed = {*cache_pairs(self._model), *self._model.overridable}
        feeds = self._feeds.items()
        return {name: value for name, value in feeds if isinstance(value, np.ndarray) and name not in fixed}

    def _of(self, feeds: Feeds) -> "Variations":
        return Variations(self._model, feeds, self._seed)

    def _at_sizes(self, attempts: Iterable[Mapping[str, int]]) -> Iterator[Varied]:
        return (varied for varied in map(self.sized, attempts) if varied.label)

    def _named(self, is_kind: Callable[[str, Array], bool]) -> list[str]:
        def is_data(name: str, value: Array) -> bool:
            is_free = any(isinstance(size, str) for size in self._declared[name].shape or ())
            return value.size > (0 if is_free else _SETTING)

        return [name for name, value in self._arrays.items() if is_data(name, value) and is_kind(name, value)]

    def _rows(self, name: str, value: Array) -> int:
        """Of the table that it indexes."""
        return (self._usage.index_limit(name) or 0) if value.dtype.kind in "iu" else 0

    def _is_mask(self, name: str, value: Array) -> bool:
        if value.dtype.kind not in "biuf" or value.ndim < 2 or self._rows(name, value):
            return False
        return bool(((value == 0) | (value == 1)).all() and (value.dtype == bool or value.any()))

    def _is_count(self, name: str, value: Array) -> bool:
        is_plain = not (self._rows(name, value) or self._is_mask(name, value) or name in self.sizes.derived)
        return value.dtype.kind in "iu" and is_plain

    def _far(self, name: str, value: Array) -> Array:
        end = min(FAR_POSITION + 1, self._usage.position_limit(name) or math.inf)
        return value + max(0, int(end) - 1 - int(value.max()))


def _scaled(value: Array, factor: float) -> Array:
    limits = np.finfo(value.dtype) if value.dtype.kind == "f" else np.iinfo(value.dtype)
    return np.asarray(np.clip(value * np.float64(factor), limits.min, limits.max))


def _half_silent(value: Array) -> Array:
    """The later half of the first axis that has one: some rows of a batch, or the end of a clip."""
    silent = value.copy()
    lines = silent.reshape(next((size for size in value.shape if size > 1), 1), -1)
    lines[-(-len(lines) // 2) :] = 0
    return silent
