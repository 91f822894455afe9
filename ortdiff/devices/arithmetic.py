"""How an adapter computes, as `ortdiff doctor` measures it here and the page on a device."""

from dataclasses import dataclass

SAMPLES = 100_001
LARGEST_FACTOR = 512


@dataclass(frozen=True)
class Arithmetic:
    # Of the whole quotients k·d / d, for k and d up to LARGEST_FACTOR; with the first that is off, a low one if any.
    too_low: float
    too_high: float
    dividend: float
    divisor: float
    quotient: float
    sine_near: float  # the absolute error on ±π
    sine_far: float  # on ±100,000
    power: float  # the relative error for bases to 100 and exponents to ±4
    negative_square: float  # pow(-3, 2)
    tanh: float  # the absolute error on ±10
    large_tanh: float  # tanh(100)
