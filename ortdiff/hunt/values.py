"""The numbers in a random graph's tensors. All are finite, since WGSL promises nothing for the others."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ortdiff.model.graph import Array

Domain: TypeAlias = Callable[[Array], Array]  # moves any numbers to where an op is defined

STYLES = ("normal", "large", "small", "far from zero", "negative", "small whole numbers", "counting", "half zero")
TAME = ("normal", "small", "negative", "half zero")  # for an op that would blow up the rounding of larger values
WHOLE_STYLES = ("normal", "large", "half zero")


def numbers(style: str, shape: tuple[int, ...], dtype: np.dtype[Any], chance: np.random.Generator) -> Array:
    if dtype.kind == "b":
        return np.asarray(chance.random(shape) < 0.5)
    if dtype.kind in "iu":
        # Past 2²⁴, a detour through float32 shows.
        limits, reach = np.iinfo(dtype), 2**26 if style == "large" else 127 if dtype.itemsize == 1 else 9
        whole = chance.integers(max(limits.min, -reach), min(limits.max, 2 * reach + 1), shape, endpoint=True)
        return np.asarray(whole * (chance.random(shape) < 0.5) if style == "half zero" else whole)
    normal, is_half = np.asarray(chance.standard_normal(shape, np.float32)), dtype == np.float16
    match style:
        case "large":
            return normal * (20 if is_half else 100)
        case "small":
            return normal / 100
        case "far from zero":
            return normal + (30 if is_half else 1000)
        case "negative":
            return -0.1 - np.abs(normal)
        case "small whole numbers":
            return np.round(2 * normal)
        case "counting":
            return (1 + np.arange(normal.size) % 1024).reshape(shape)
        case "half zero":
            return normal * (chance.random(shape) < 0.5)
    return normal


def positive(values: Array) -> Array:
    return np.where(values == 0, 1, np.abs(values))


def nonzero(values: Array) -> Array:
    return np.where(np.abs(values) < 1e-3, 1, values)


def from_one(values: Array) -> Array:
    return np.asarray(1 + np.abs(values))


def within_one(values: Array) -> Array:
    return np.asarray(0.99 * np.tanh(values))


def near_one(values: Array) -> Array:
    """For a product that is to stay in range."""
    return np.asarray(1 + np.tanh(values) / 8 if values.dtype.kind == "f" else np.where(values % 5, 1, 2))
