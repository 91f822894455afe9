"""A decoder's feeds from one step to the next."""

import re
from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np

from ortdiff.errors import OrtdiffError
from ortdiff.model.graph import Array, Model, Value, tensor
from ortdiff.model.inputs.declared import Declared, declared_inputs
from ortdiff.model.inputs.decoders import cache_pairs, cache_slots
from ortdiff.model.inputs.tokenizer import context_length, shares_cache_buffers
from ortdiff.model.inputs.usage import LAST_POSITIONS, TOTAL_LENGTH, Usage
from ortdiff.text import listed

Feeds = Mapping[str, Value]

# Float16 rounds an odd position beyond 2,048. Much further out, a GPU's float32 sines are inexact too.
FAR_POSITION = 5001
FAR_LENGTH = 2051  # where only a cache of that length gets there
_FAR_CACHE_BYTES = 512 << 20
_COUNTER = re.compile("(past|total)_seq(uence)?_len(gth)?")


class Decoder:
    """Raises `OrtdiffError` for a model that is none."""

    def __init__(self, model: Model, new_tokens: int = 0) -> None:
        self._new_tokens = new_tokens
        self._model, self._usage, self._declared = model, Usage(model), declared_inputs(model)
        self._caches = cache_pairs(model)
        inputs = [self._declared[name] for name in model.graph.inputs if name not in self._caches]
        self._ids, self.logits = _ids_input(inputs), _logits_output(model, set(self._caches.values()))
        if not self._caches and isinstance((self._ids.shape or ("",))[-1], int):
            raise OrtdiffError(
                f"--generate needs a cache, or a free length, and {self._ids.name!r} is {self._ids}; "
                "export the model with its past key values"
            )
        prefix = "decoder_" if self._ids.name.startswith("decoder_") else ""
        self._mask = next((item for item in inputs if re.fullmatch(f"{prefix}(attention|input)_mask", item.name)), None)
        if self._mask and len(self._mask.shape or "..") != 2:
            raise OrtdiffError(f"--generate extends a mask of two dimensions, and {self._mask.name!r} is {self._mask}")
        whole = [item.name for item in inputs if item.dtype.kind in "iu" and item not in (self._ids, self._mask)]
        self._last, self._total = (
            next((name for name in whole if self._usage.feeds_attention(name, slot)), None)
            for slot in (LAST_POSITIONS, TOTAL_LENGTH)
        )
        self._counters = [name for name in whole if name in (self._last, self._total) or _COUNTER.fullmatch(name)]
        self._positions = [name for name in whole if "position" in name and name not in self._counters]
        self._types = [name for name in whole if name == f"{prefix}token_type_ids"]
        self._flags = [item.name for item in inputs if item.dtype == bool and self._usage.picks_branch(item.name)]

    def renewed(self, feeds: Feeds, is_first: bool) -> dict[str, str]:
        """The outputs of this step that the next one reads, and as which inputs.

        An encoder's keys and values are made once. After that, a merged decoder returns placeholders for them.
        """
        makes_all = is_first and not any(tensor(feeds[flag]).any() for flag in self._flags)
        return {out: name for name, out in self._caches.items() if makes_all or not re.search("encoder|cross", name)}

    @cached_property
    def shared(self) -> list[str]:
        """The caches that onnxruntime-genai renews in place, which GroupQueryAttention alone can."""
        attention = [node for node in self._model.graph.nodes if node.op == "GroupQueryAttention"]
        read = {node.inputs[slot] for node in attention for slot in cache_slots(node) if slot < len(node.inputs)}
        return [name for name in self._caches if name in read] if shares_cache_buffers(self._model.path) else []

    def with_room(self, feeds: Feeds) -> dict[str, Value]:
        """With zeros after each of the `shared` caches, for this step's tokens and all that are to be generated."""
        more = tensor(feeds[self._ids.name]).shape[-1] + self._new_tokens
        growing = self._growing().keys() & self.shared & feeds.keys()
        return {**feeds, **{name: np.pad(tensor(feeds[name]), [(0, 0), (0, 0), (0, more), (0, 0)]) for name in growing}}

    def last_rows(self, logits: Array, feeds: Feeds) -> Array:
        """For each text, the logits of its last token that is no padding."""
        if logits.ndim < 3 or logits.shape[1] == 1 or not self._mask:
            return np.array(logits if logits.ndim < 3 else logits[:, -1], ndmin=2)
        mask, length = tensor(feeds[self._mask.name]), logits.shape[1]
        window = mask[:, :length] if self._mask_is_fixed else mask[:, -length:]
        return np.asarray(logits[np.arange(len(logits)), length - 1 - (window[:, ::-1] != 0).argmax(1)])

    def after(self, feeds: Feeds, tokens: Array) -> dict[str, Value]:
        """The next step's feeds, with the caches as they were."""
        ids = tensor(feeds[self._ids.name])
        new = {self._ids.name: tokens.reshape(*ids.shape[:-1], 1)}
        new |= {name: tensor(feeds[name])[..., -1:] for name in self._types}
        new |= {name: tensor(feeds[name]).max(-1, keepdims=True) + 1 for name in self._positions}
        if not self._caches:
            new = {name: np.concatenate([tensor(feeds[name]), value], -1) for name, value in new.items()}
        for name in self._counters:
            new[name] = tensor(feeds[name]) + (ids.shape[-1] if "past" in name else 1)
        if self._last and self._total:  # with a cache of fixed size, the total may be that size throughout
            new[self._total] = np.maximum(tensor(feeds[self._total]), new[self._last].max() + 1)
        new |= {name: np.ones_like(feeds[name]) for name in self._flags}
        if self._mask:
            new[self._mask.name] = self._longer(tensor(feeds[self._mask.name]))
        return {**feeds, **self.typed(new)}

    def room(self, feeds: Feeds) -> int | None:
        """How many steps the model's context holds from these feeds on, where that is known."""
        return None if self._context is None else max(1, self._context - self.position(feeds))

    def position(self, feeds: Feeds) -> int:
        """Of the last token, counted from 0."""
        if self._positions:
            return int(tensor(feeds[self._positions[0]]).max())
        if self._mask:
            return int(np.count_nonzero(tensor(feeds[self._mask.name]), axis=-1).max()) - 1
        if self._last:
            return int(tensor(feeds[self._last]).max())
        cached = [tensor(feeds[name]).shape[axis] for name, axis in self._growing().items()]
        return int(max(cached, default=0) + tensor(feeds[self._ids.name]).shape[-1] - 1)

    def far_steps(self, prompt: Feeds, second: Feeds) -> Iterator[dict[str, Value]]:
        """Ways to a far position, the cheapest first: the text moved there, or its cache repeated up to there."""
        limit = self._context
        feeds = prompt if tensor(prompt[self._ids.name]).shape[-1] > 1 else second
        shift = min(FAR_POSITION, limit - 1 if limit else FAR_POSITION) - self.position(feeds)
        if self._positions and shift > 0:
            yield {**feeds, **self.typed({name: tensor(feeds[name]) + shift for name in self._positions})}
        growing, shift = self._growing(), FAR_LENGTH - self.position(second)
        caches = {name: tensor(second[name]) for name in growing}
        size = sum(cache.nbytes // max(1, cache.shape[growing[name]]) for name, cache in caches.items()) * FAR_LENGTH
        # Only a model that promises the length, or computes angles for any, is held to so long a cache.
        reaches = limit > FAR_LENGTH if limit else not self._usage.ops.isdisjoint(("Sin", "Cos"))
        if caches and reaches and shift > 0 and size <= _FAR_CACHE_BYTES:
            new = {name: _repeated(cache, growing[name], shift) for name, cache in caches.items()}
            new |= {name: tensor(second[name]) + shift for name in (*self._positions, *self._counters)}
            if self._mask:
                new[self._mask.name] = np.pad(tensor(second[self._mask.name]), [(0, 0), (shift, 0)], constant_values=1)
            yield {**second, **self.typed(new)}

    def typed(self, feeds: Feeds) -> dict[str, Value]:
        return typed(feeds, self._declared)

    @property
    def _mask_is_fixed(self) -> bool:
        return bool(self._mask and self._mask.shape and isinstance(self._mask.shape[-1], int))

    def _longer(self, mask: Array) -> Array:
        if not self._mask_is_fixed:
            return np.pad(mask, [(0, 0), (0, 1)], constant_values=1)
        return np.asarray((mask != 0) | (np.arange(mask.shape[1]) == (mask == 0).argmax(1)[:, None]))

    @cached_property
    def _context(self) -> int | None:
        """The most tokens that its configuration promises, and its tables and fixed caches hold."""
        fixed = self._mask.shape[-1] if self._mask and self._mask.shape else None
        limits = [fixed, context_length(self._model.path), self._usage.attention_capacity]
        limits += map(self._usage.position_limit, self._positions)
        return min((limit for limit in limits if isinstance(limit, int)), default=None)

    def _growing(self) -> dict[str, int]:
        """The caches that gain a token at each step, and along which axis."""
        shapes = {name: self._declared[name].shape or () for name in self.renewed({}, is_first=False).values()}
        return {name: -2 for name, shape in shapes.items() if len(shape) > 2 and isinstance(shape[-2], str)}


def typed(feeds: Feeds, declared: Mapping[str, Declared]) -> dict[str, Value]:
    """Those that the model takes, in its own types."""
    return {
        name: np.asarray(value, declared[name].dtype, order="C")
        if isinstance(value, np.ndarray | np.generic)
        else value
        for name, value in feeds.items()
        if name in declared
    }


def _repeated(cache: Array, axis: int, more: int) -> Array:
    return cache.take(np.arange(-more, cache.shape[axis]), axis, mode="wrap")


def _ids_input(inputs: list[Declared]) -> Declared:
    named = [item for name in ("decoder_input_ids", "input_ids") for item in inputs if item.name == name]
    likely = [
        item
        for item in inputs
        if item.dtype.kind in "iu" and len(item.shape or ()) == 2 and not re.search("mask|position|type|len", item.name)
    ]
    if not named and len(likely) != 1:
        takes = listed([f"{item.name!r} ({item})" for item in inputs]) or "no inputs"
        raise OrtdiffError(f"--generate needs a decoder that takes tokens as 'input_ids', and the model takes {takes}")
    return (named or likely)[0]


def _logits_output(model: Model, caches: set[str]) -> str:
    names = {model.own_names.get(name, name): name for name in model.graph.outputs if name not in caches}
    found = [name for own, name in names.items() if "logit" in own.lower()] or (list(names.values()) if caches else [])
    if not found:
        raise OrtdiffError(
            f"--generate needs a decoder that gives 'logits', and the model gives {listed([*map(repr, names)])}; "
            "of an encoder and its decoder, name the decoder, such as decoder_model_merged.onnx"
        )
    return found[0]
