"""Choose the free dimensions of generated inputs: large enough for real work, and consistent with each other."""

import math
import re
from collections.abc import Mapping

import numpy as np

from ortdiff.errors import OrtdiffError
from ortdiff.model.graph import Value, tensor
from ortdiff.model.inputs.declared import Declared
from ortdiff.model.inputs.usage import LAST_POSITIONS, TOTAL_LENGTH, Usage

SEQUENCE, PAST, IMAGE, VOLUME, AUDIO = 24, 12, 224, 32, 16_000
BATCH, BATCH_OF_SMALL_ROWS, SMALL_ROW = 2, 8, 4096


class Sizes:
    """The shapes of one input set. What the given inputs fix comes first, then `dims`, then the defaults."""

    def __init__(
        self, declared: Mapping[str, Declared], usage: Usage, dims: Mapping[str, int], given: Mapping[str, Value]
    ) -> None:
        self._declared, self._usage = declared, usage
        self._sizes = dict(dims)
        for name, value in given.items():
            if isinstance(value, np.ndarray):
                pairs = zip(declared[name].shape or (), value.shape, strict=False)
                self._sizes |= {dim: size for dim, size in pairs if isinstance(dim, str)}
        self._past_dim = next(filter(None, map(_past_dim, declared.values())), None)
        self._tokens = next(filter(_is_sequence, declared.values()), None)
        self._tokens_dim = self._tokens.shape[1] if self._tokens and self._tokens.shape else None
        room = usage.attention_capacity or SEQUENCE + PAST
        self._usual_past = min(PAST, room // 3)
        self._usual_sequence = min(SEQUENCE, room - self._usual_past)
        self._given_total = next(filter(None, (_stated_total(usage, *item) for item in given.items())), None)
        if self._given_total and isinstance(self._tokens_dim, str):
            self._sizes.setdefault(self._tokens_dim, min(self._usual_sequence, self._given_total))
        if self._given_total and self._past_dim:
            self._share_out(self._given_total, self._past_dim)
        mask = next(filter(_is_attention_mask, declared.values()), None)
        if self._past_dim and mask and mask.shape:
            total = mask.shape[-1]
            if mask.name in given:
                self._share_out(tensor(given[mask.name]).shape[-1], self._past_dim)
            elif isinstance(total, str) and total in dims and total != self._tokens_dim:
                self._share_out(dims[total], self._past_dim)

    def _share_out(self, total: int, past_dim: str) -> None:
        """The cache and the new tokens together are as long as the attention mask."""
        if isinstance(self._tokens_dim, str):
            self._sizes.setdefault(self._tokens_dim, max(total - self._sizes.get(past_dim, 0), 1))
        self._sizes.setdefault(past_dim, max(total - self.sequence, 0))

    @property
    def fixed_past(self) -> int | None:
        """The length of the key-value cache, where the user has settled it."""
        return self._sizes.get(self._past_dim) if self._past_dim else None

    @property
    def past(self) -> int:
        return self._sizes.get(self._past_dim, self._usual_past) if self._past_dim else 0

    @property
    def sequence(self) -> int:
        return self.shape(self._tokens)[1] if self._tokens else SEQUENCE

    @property
    def total(self) -> int:
        """The tokens that attention sees: the cached and the new. A cache of a fixed length starts empty."""
        return self._given_total or self.past + self.sequence

    def follow_branch(self, with_cache: bool) -> None:
        """A merged decoder takes a prompt with an empty cache, or else one token with a full one."""
        if self._past_dim and not with_cache:
            self._sizes.setdefault(self._past_dim, 0)
        elif self._past_dim and isinstance(self._tokens_dim, str):
            self._sizes.setdefault(self._tokens_dim, 1)

    def shape(self, declared: Declared) -> tuple[int, ...]:
        if declared.shape is None:
            if declared.sequence:
                return (SEQUENCE,)
            raise OrtdiffError(f"input {declared.name!r} has no declared shape to generate; give it with --inputs")
        shape = [self._size(declared, axis, dim) for axis, dim in enumerate(declared.shape)]
        if self._past_dim and _is_attention_mask(declared) and isinstance(declared.shape[-1], str):
            shape[-1] = self.past + self.sequence  # whatever the export calls this dimension
        return tuple(shape)

    def _size(self, declared: Declared, axis: int, dim: int | str) -> int:
        if isinstance(dim, int):
            return dim
        if dim not in self._sizes:
            terms = [term.strip() for term in dim.split("+")]
            if len(terms) > 1:
                return sum(self._size(declared, axis, int(term) if term.isdecimal() else term) for term in terms)
            self._sizes[dim] = self._default(declared, axis, dim)
        return self._sizes[dim]

    def _default(self, declared: Declared, axis: int, dim: str) -> int:
        shape = declared.shape or ()
        for other in self._declared.values():  # any input with this dimension may meet a weight
            dims = other.shape or ()
            if dim in dims and (size := self._usage.required_size(other.name, dims.index(dim), len(dims))):
                return size
        words = dim.removeprefix(f"{declared.name}:").lower()
        if dim == self._past_dim:
            return self._usual_past
        if "batch" in words or (axis == 0 and len(shape) > 1 and not re.search("seq|len|time", words)):
            return self._batch(declared, dim)
        if "channel" in words or (len(shape) == 4 and axis == 1 and all(isinstance(size, str) for size in shape)):
            return 3
        if re.search("height|width", words) or (len(shape) == 4 and self._is_spatial(declared)):
            return IMAGE
        if len(shape) == 5 and self._is_spatial(declared):
            return VOLUME
        if re.search("sample|audio|wave|input_values", f"{declared.name.lower()} {words}") and len(shape) <= 2:
            return AUDIO if declared.dtype.kind == "f" else SEQUENCE
        return self._usual_sequence

    def _is_spatial(self, declared: Declared) -> bool:
        sizes = [size for size in declared.shape or () if isinstance(size, int)]
        return "Conv" in self._usage.ops and not _past_dim(declared) and math.prod(sizes) <= 4

    def _batch(self, declared: Declared, dim: str) -> int:
        if "GroupQueryAttention" in self._usage.ops:
            return 1  # ONNX Runtime refuses a batch of prompts on top of a cache
        for other in (declared, *self._declared.values()):
            if other.shape and dim in other.shape:
                rest = [size for size in other.shape if size != dim]
                if math.prod(size if isinstance(size, int) else math.inf for size in rest) > SMALL_ROW:
                    return BATCH
        return BATCH_OF_SMALL_ROWS


def free_dimensions(declared: Mapping[str, Declared]) -> list[str]:
    """The names that `dims` can set."""
    dims = [dim for item in declared.values() for dim in item.shape or () if isinstance(dim, str)]
    terms = [term.strip() for dim in dims for term in (dim, *dim.split("+"))]
    return [term for term in dict.fromkeys(terms) if not term.isdecimal()]


def _stated_total(usage: Usage, name: str, value: Value) -> int | None:
    if not isinstance(value, np.ndarray) or not value.size or value.dtype.kind not in "iu":
        return None
    if usage.feeds_attention(name, TOTAL_LENGTH):
        return int(value.max())
    return int(value.max()) + 1 if usage.feeds_attention(name, LAST_POSITIONS) else None


def _past_dim(declared: Declared) -> str | None:
    """The dimension along which a decoder's own key-value cache grows."""
    if re.search("past|cache", declared.name) and "encoder" not in declared.name and len(declared.shape or ()) >= 3:
        free = [
            dim
            for dim in (declared.shape or ())[1:]
            if isinstance(dim, str) and not re.search("batch|head|cache_dim", dim)
        ]
        return next((dim for dim in free if re.search("past|seq", dim)), free[-1] if free else None)
    return None


def _is_attention_mask(declared: Declared) -> bool:
    return "attention_mask" in declared.name and "encoder" not in declared.name and len(declared.shape or ()) >= 2


def _is_sequence(declared: Declared) -> bool:
    return len(declared.shape or ()) >= 2 and not re.search("mask|past|cache|encoder", declared.name)
