"""The values that a quantiser can give."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ortdiff.judge.wgsl import integer_range
from ortdiff.model.graph import Array, Node


@dataclass(frozen=True)
class Levels:
    step: float
    below: int  # how many lie below zero: the zero point of the unsigned type
    count: int

    @classmethod
    def spanning(cls, value: Array) -> "Levels":
        """As a dynamic quantiser chooses them."""
        low, high = min(float(value.min()), 0.0), max(float(value.max()), 0.0)
        step = (high - low) / 255 or 1.0
        return cls(step, round(-low / step), 256)

    @property
    def low(self) -> float:
        return -self.below * self.step

    @property
    def high(self) -> float:
        return (self.count - 1 - self.below) * self.step

    def numbered(self, value: Array) -> Array:
        """Each element's level, counted from the lowest."""
        return np.asarray((np.rint(value.astype(np.float32) / self.step) + self.below).clip(0, self.count - 1))

    def rounded(self, value: Array) -> Array:
        return np.asarray((self.numbered(value) - self.below) * self.step)


def levels_of(node: Node, constants: Mapping[str, Array]) -> Levels | None:
    """Of a QuantizeLinear or DequantizeLinear with one constant scale and an integer type."""
    scale, zero = (constants.get(name) for name in (*node.inputs, "")[1:3])
    if node.op == "QuantizeLinear" and not any(node.inputs[2:]) and "output_dtype" not in node.attributes:
        zero = np.zeros((), np.uint8)
    if scale is None or zero is None or scale.size != 1 or "int" not in zero.dtype.name or not scale.item() > 0:
        return None
    lowest, highest = integer_range(zero.dtype)
    return Levels(float(scale.item()), int(zero.item()) - lowest, highest - lowest + 1)
