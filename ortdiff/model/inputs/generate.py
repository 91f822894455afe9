"""Generate the inputs that were not given, with values that make a model do real work."""

import math
import re
import zlib
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from ortdiff.errors import OrtdiffError
from ortdiff.model.graph import Array, Model, Value, tensor
from ortdiff.model.inputs.declared import Declared, check_size
from ortdiff.model.inputs.decoders import cache_pairs
from ortdiff.model.inputs.sizes import Sizes, free_dimensions
from ortdiff.model.inputs.usage import LAST_POSITIONS, TOTAL_LENGTH, Usage
from ortdiff.text import closest, listed, shape_text

SEQUENCE_LENGTH = 3  # of an input that is a sequence of tensors
PADDED_PART = 4  # a quarter of a row
SAMPLE_RATE = 16_000
WORDS = np.array(["the", "quick", "brown", "fox", "jumps", "over", "lazy", "dogs"], object)


class Generator:
    def __init__(
        self,
        model: Model,
        declared: Mapping[str, Declared],
        dims: Mapping[str, int],
        seed: int,
        is_prompt: bool = False,
    ) -> None:
        """With `is_prompt`, what is given is the start of a text, so a decoder's cache is empty."""
        self._model, self._dims, self._seed, self._is_prompt = model, dims, seed, is_prompt
        self._declared = declared
        self._described: dict[str, str] = {}
        free = free_dimensions(declared)
        for name in dims:
            if name not in free:
                known = f"its free dimensions are {listed(free, 8)}" if free else "it has none"
                raise OrtdiffError(f"the model has no free dimension {name!r}: {known}{closest(name, free)}")

    @cached_property
    def _usage(self) -> Usage:
        return Usage(self._model)

    def complete(self, given: dict[str, Value]) -> list[dict[str, Value]]:
        """One full set, or two where a missing flag picks the branch of an If."""
        if all(name in given for name in self._model.graph.inputs):
            return [self._ordered(given)]
        flags = [name for name in self._model.graph.inputs if self._is_flag(self._declared[name])]
        past = self._sizes(given).fixed_past
        if not flags:
            branches: list[bool | None] = [None]
        elif flags[0] in given:
            branches = [bool(tensor(given[flags[0]]).any())]
        else:
            branches = [False, True] if past is None else [past > 0]
        return [self._filled(given, flags, branch) for branch in branches]

    def note(self) -> str | None:
        if not self._described:
            return None
        return f"Inputs were generated (seed {self._seed}): {listed([*self._described.values()], 5)}."

    def _sizes(self, given: Mapping[str, Value]) -> Sizes:
        relevant = {name: self._declared[name] for name in (*self._model.graph.inputs, *given)}
        sizes = Sizes(relevant, self._usage, self._dims, given)
        if self._is_prompt:
            sizes.follow_branch(with_cache=False)
        return sizes

    def _ordered(self, feeds: Mapping[str, Value]) -> dict[str, Value]:
        return {name: feeds[name] for name in self._declared if name in feeds}

    def _is_flag(self, declared: Declared) -> bool:
        return declared.dtype == bool and self._usage.picks_branch(declared.name)

    def _filled(self, given: dict[str, Value], flags: list[str], branch: bool | None) -> dict[str, Value]:
        sizes = self._sizes(given)
        if branch is not None:
            sizes.follow_branch(branch)
        missing = [self._declared[name] for name in self._model.graph.inputs if name not in given]
        shapes = [sizes.shape(declared) for declared in missing]
        if self._is_prompt and branch is False:
            shapes = [_without_encoder_cache(*pair) for pair in zip(missing, shapes, strict=True)]
        for declared, shape in zip(missing, shapes, strict=True):
            check_size(f"generated input {declared.name!r}", shape)
        check_size("the generated data as a whole", [sum(map(math.prod, shapes))])

        feeds = dict(given)
        starts_a_text = not sizes.past and (self._is_prompt or sizes.fixed_past == 0)
        blank = cache_pairs(self._model) if starts_a_text else {}
        for declared, shape in zip(missing, shapes, strict=True):
            # Seeded by name, so that giving one input leaves the others as they were.
            random = np.random.default_rng([self._seed, zlib.crc32(declared.name.encode())])
            tensors = []
            for _ in range(SEQUENCE_LENGTH if declared.sequence else 1):
                if declared.name in flags:
                    values, words = np.asarray(branch), "picking the branch"
                elif declared.name in blank:  # a convolution's or an SSM's state, or a cache of fixed size
                    values, words = np.zeros(()), "zeros"
                elif self._takes_padding(declared, shape, given):
                    values, words = _padding_mask(declared, shape, sizes), "with padding"
                else:
                    values, words = self._values(declared, shape, sizes, random)
                tensors.append(np.broadcast_to(values, shape).astype(declared.dtype, order="C"))
            feeds[declared.name] = tensors if declared.sequence else tensors[0]
            follows_from_prompt = self._is_prompt and (declared.name in flags or "position" in declared.name)
            if math.prod(shape) and not follows_from_prompt:
                self._described.setdefault(declared.name, f"{declared.name} {shape_text(shape)} {words}")
        return self._ordered(feeds)

    def _takes_padding(self, declared: Declared, shape: tuple[int, ...], given: Mapping[str, Value]) -> bool:
        """Not where the tokens are the user's, nor for GroupQueryAttention, which leaves padded rows undefined."""
        is_mask = "mask" in declared.name.lower() and len(shape) == 2 and shape[1] >= PADDED_PART
        has_tokens = any(isinstance(value, np.ndarray) and value.ndim > 1 for value in given.values())
        return is_mask and not has_tokens and "GroupQueryAttention" not in self._usage.ops

    def _values(
        self, declared: Declared, shape: tuple[int, ...], sizes: Sizes, random: np.random.Generator
    ) -> tuple[Array, str]:
        """Values that broadcast to the shape, and what they are in words."""
        name = declared.name.lower()
        if declared.dtype == object:
            return np.asarray(random.choice(WORDS, shape), object), "words"
        if "mask" in name:
            return np.ones(()), "ones"
        if declared.dtype == bool:
            return np.asarray(random.random(shape) < 0.5), "random"
        if "int" in declared.dtype.name:
            return self._integers(declared, shape, sizes, random)
        if re.search("speed|scale|temperature|penalty", name) and math.prod(shape) <= 8:
            return np.ones(()), "ones"
        if self._usage.must_be_positive(declared.name):
            return np.asarray(random.uniform(0.5, 1.5, shape)), "in [0.5, 1.5]"
        normal = random.standard_normal(shape, np.float32)
        if re.search("style|speaker", name):  # such embeddings are of about unit length
            return np.asarray(normal * 0.1), "normal × 0.1"
        return np.asarray(normal), "normal"

    def _integers(
        self, declared: Declared, shape: tuple[int, ...], sizes: Sizes, random: np.random.Generator
    ) -> tuple[Array, str]:
        name = declared.name.lower()
        if self._usage.feeds_attention(declared.name, LAST_POSITIONS):
            return np.asarray(sizes.total - 1), f"of {sizes.total - 1}"
        if self._usage.feeds_attention(declared.name, TOTAL_LENGTH):
            return np.asarray(sizes.total), f"of {sizes.total}"
        if name.endswith("logits_to_keep"):  # an application that decodes asks for the last token's
            return np.ones(()), "of 1"
        rows = self._usage.index_limit(declared.name)
        if "position" in name and shape:
            positions = np.arange(sizes.past, sizes.past + shape[-1])
            return positions % rows if rows and rows > 2 else positions, "counting up"
        if rows:
            high = min(rows, np.iinfo(declared.dtype).max)
            return np.asarray(random.integers(0, high, shape)), f"ids below {high:,}"
        if re.search(r"len(gth)?s?($|_)", name):
            return np.asarray(sizes.sequence), f"of {sizes.sequence}"
        if re.fullmatch("sr|sampl(e|ing)_rate", name):
            return np.asarray(SAMPLE_RATE), f"of {SAMPLE_RATE}"
        limits = np.iinfo(declared.dtype) if declared.dtype.name in ("int8", "uint8") else None
        low, high = (limits.min, limits.max) if limits else (1, 7)
        if self._usage.must_be_positive(declared.name):
            low = 1
        return np.asarray(random.integers(low, high, shape, endpoint=True)), f"in [{low}, {high}]"


def _without_encoder_cache(declared: Declared, shape: tuple[int, ...]) -> tuple[int, ...]:
    """A merged decoder's first step makes the encoder's keys and values, so applications feed it none."""
    is_cache = re.search("past.*(encoder|cross)", declared.name) and declared.shape and len(shape) == 4
    return (*shape[:2], 0, shape[3]) if is_cache and declared.fits((*shape[:2], 0, shape[3])) else shape


def _padding_mask(declared: Declared, shape: tuple[int, ...], sizes: Sizes) -> Array:
    """Every second row is padded, counting from the last: at its end, or where there is a cache, at its start."""
    mask = np.ones(shape, bool)
    if sizes.past and shape[1] == sizes.total:
        mask[::-2, : sizes.past // PADDED_PART] = False
    else:
        mask[::-2, -(shape[1] // PADDED_PART) :] = False
    marks_padding = declared.dtype == bool and "padding_mask" in declared.name  # as in PyTorch
    return ~mask if marks_padding else mask
