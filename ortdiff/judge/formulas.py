"""How far an elementwise op may be off when a shader computes its usual formula in the node's own type.

Each formula runs on `Bounded` values, which carry the worst error that WGSL permits so far. A formula that subtracts
from 1, as most for Erf and Tanh do, so keeps an absolute error of a few ULP of 1 however small its result is.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ortdiff.judge.wgsl import DIVISION_ULPS, FLOAT32, Precision, pow_error
from ortdiff.model.graph import Array, Node

Operand: TypeAlias = "Bounded | float"


@dataclass(frozen=True)
class Bounded:
    value: Array
    error: Array | float
    precision: Precision

    def __add__(self, other: Operand) -> "Bounded":
        other = self.like(other)
        return self._rounded(self.value + other.value, self.error + other.error)

    def __mul__(self, other: Operand) -> "Bounded":
        other = self.like(other)
        passed_on = np.abs(self.value) * other.error + np.abs(other.value) * self.error
        return self._rounded(self.value * other.value, passed_on)

    def __truediv__(self, other: Operand) -> "Bounded":
        other = self.like(other)
        quotient = self.value / other.value
        passed_on = (self.error + np.abs(quotient) * other.error) / np.abs(other.value)
        return self._rounded(quotient, passed_on, DIVISION_ULPS)

    def __neg__(self) -> "Bounded":
        return Bounded(-self.value, self.error, self.precision)

    def __abs__(self) -> "Bounded":
        return Bounded(np.abs(self.value), self.error, self.precision)

    def __sub__(self, other: Operand) -> "Bounded":
        return self + -self.like(other)

    def exp(self) -> "Bounded":
        result = np.exp(np.minimum(self.value, 200))
        ulps = (3 if self.precision is FLOAT32 else 1) + 2 * np.abs(self.value)
        return self._rounded(result, result * self.error, ulps)

    def log(self) -> "Bounded":
        result, near_one = np.log(self.value), (self.value >= 0.5) & (self.value <= 2)
        own = np.where(near_one, self.precision.log_error, 0.0)
        return self._rounded(result, self.error / self.value + own, np.where(near_one, 0, 3))

    def sqrt(self) -> "Bounded":
        result = np.sqrt(np.maximum(self.value, 0))
        passed_on = np.fmin(np.sqrt(self.error), self.error / (2 * result))
        return self._rounded(result, passed_on, 2 + DIVISION_ULPS)

    def like(self, other: Operand) -> "Bounded":
        """A constant is rounded to the type, unless it has few bits."""
        if isinstance(other, Bounded):
            return other
        error = 0.0 if (other * 64) % 1 == 0 else self.precision.eps / 2 * abs(other)
        return Bounded(np.array(other, np.float64), error, self.precision)

    def _rounded(self, value: Array, passed_on: Array | float, ulps: Array | float = 1) -> "Bounded":
        return Bounded(value, passed_on + ulps * self.precision.eps * np.abs(value), self.precision)


def formula_error(node: Node, inputs: Sequence[Array], result: Array, precision: Precision) -> Array:
    """For an op of `FORMULAS`, on inputs that have the result's shape."""
    wide = [Bounded(value.astype(np.float64), 0.0, precision) for value in inputs]
    with np.errstate(all="ignore"):
        error = FORMULAS[node.op](node, wide, result.astype(np.float64))
    return np.asarray(np.nan_to_num(np.broadcast_to(error, result.shape), posinf=0.0))


def _sigmoid(x: Bounded) -> Bounded:
    """ONNX Runtime takes 1 / (1 + exp(-|x|)), and for a negative x subtracts that from 1."""
    upper = x.like(1) / ((-abs(x)).exp() + 1)
    return Bounded(np.where(x.value < 0, 1 - upper.value, upper.value), upper.error, x.precision)


def _tanh(x: Bounded) -> Bounded:
    """WGSL takes the worse of an absolute 1e-5 and sinh / cosh; past 5 that is no worse than at 5."""
    clipped = Bounded(np.clip(x.value, -5, 5), x.error * (np.abs(x.value) < 5), x.precision)
    small = (abs(clipped) * -2).exp()
    quotient = (-small + 1) / (small + 1)
    return Bounded(np.tanh(x.value), np.maximum(quotient.error, 1e-5), x.precision)


def _erf(x: Bounded) -> Bounded:
    """Abramowitz and Stegun's 7.1.26, which is itself 1.5e-7 off."""
    t = x.like(1) / (abs(x) * 0.3275911 + 1)
    polynomial = t * 1.061405429
    for coefficient in (-1.453152027, 1.421413741, -0.284496736, 0.254829592):
        polynomial = (polynomial + coefficient) * t
    result = -(polynomial * (-(x * x)).exp()) + 1
    return Bounded(np.sign(x.value) * result.value, result.error + 1.5e-7, x.precision)


def _softplus(x: Bounded) -> Bounded:
    tail = ((-abs(x)).exp() + 1).log()
    naive = (x.exp() + 1).log()
    return Bounded(np.maximum(x.value, 0) + tail.value, np.fmax(tail.error, naive.error), x.precision)


def _gelu(x: Bounded) -> Bounded:
    """By Erf or by Tanh: a runtime may use either under one name."""
    by_tanh = _tanh((x * x * 0.044715 + 1) * x * math.sqrt(2 / math.pi))
    by_erf = _erf(x * math.sqrt(0.5))
    return (Bounded(by_erf.value, np.fmax(by_erf.error, by_tanh.error), x.precision) + 1) * x * 0.5


def _exponential_unit(node: Node, x: Bounded) -> Array:
    alpha = node.attributes.get("alpha", 1.6733 if node.op == "Selu" else 1.0)
    negative = ((x / alpha if node.op == "Celu" else x).exp() - 1) * alpha
    gamma = node.attributes.get("gamma", 1.0507 if node.op == "Selu" else 1.0)
    return np.asarray(np.where(x.value > 0, (x * gamma).error, (negative * gamma).error))


def _sine(x: Bounded) -> Array:
    """WGSL promises nothing beyond ±π. GPUs reduce the angle in its own type, which costs a few of its ULP."""
    on_one_period = 2**-11 if x.precision is FLOAT32 else 2**-7
    reduction = (8 if x.precision is FLOAT32 else 2) * x.precision.eps * np.abs(x.value)
    return np.asarray(on_one_period + np.where(np.abs(x.value) > math.pi, reduction, 0))


def _arc_tangent(x: Bounded, result: Array) -> Array:
    return np.asarray((4096 if x.precision is FLOAT32 else 5) * x.precision.eps * np.abs(result))


def _arc_sine(x: Bounded, result: Array) -> Array:
    """The worse of an absolute bound and atan2(x, sqrt(1 - x·x))."""
    side = (-(x * x) + 1).sqrt()
    by_tangent = _arc_tangent(x, result) + np.abs(x.value) * side.error
    return np.asarray(np.maximum(6.81e-5 if x.precision is FLOAT32 else 3.91e-3, by_tangent))


def _remainder(x: Bounded, divisor: Bounded) -> Array | float:
    return (x - divisor * Bounded(np.trunc(x.value / divisor.value), 0.0, x.precision)).error


def _of_first(formula: Callable[[Bounded], Bounded]) -> "Formula":
    return lambda node, inputs, result: formula(inputs[0]).error


def _with_bias(node: Node, inputs: Sequence[Bounded], result: Array) -> Array | float:
    return _gelu(inputs[0] + inputs[1] if len(inputs) > 1 else inputs[0]).error


def _swish(node: Node, inputs: Sequence[Bounded], result: Array) -> Array | float:
    alpha = node.attributes.get("alpha", 1.702 if node.op == "QuickGelu" else 1.0)
    return (inputs[0] * _sigmoid(inputs[0] * alpha)).error


def _hard_sigmoid(node: Node, inputs: Sequence[Bounded], result: Array) -> Array | float:
    x, is_swish = inputs[0], node.op == "HardSwish"
    line = x * node.attributes.get("alpha", 1 / 6 if is_swish else 0.2) + node.attributes.get("beta", 0.5)
    gate = Bounded(np.clip(line.value, 0, 1), np.minimum(line.error, 4 * x.precision.eps), x.precision)
    return (gate * x if is_swish else gate).error


Formula: TypeAlias = Callable[[Node, Sequence[Bounded], Array], Array | float]

FORMULAS: dict[str, Formula] = {
    "Exp": _of_first(Bounded.exp),
    "Log": _of_first(Bounded.log),
    "Sigmoid": _of_first(_sigmoid),
    "Tanh": _of_first(_tanh),
    "Erf": _of_first(_erf),
    "Softplus": _of_first(_softplus),
    "Softsign": _of_first(lambda x: x / (abs(x) + 1)),
    "Mish": _of_first(lambda x: x * _tanh(_softplus(x))),
    "Sinh": _of_first(lambda x: (x.exp() - (-x).exp()) * 0.5),
    "Cosh": _of_first(lambda x: (x.exp() + (-x).exp()) * 0.5),
    "Asinh": _of_first(lambda x: (x + (x * x + 1).sqrt()).log()),
    "Acosh": _of_first(lambda x: (x + (x * x - 1).sqrt()).log()),
    "Atanh": _of_first(lambda x: ((x + 1) / (-x + 1)).log() * 0.5),
    **dict.fromkeys(("Gelu", "FastGelu", "BiasGelu"), _with_bias),
    **dict.fromkeys(("QuickGelu", "Swish"), _swish),
    **dict.fromkeys(("HardSigmoid", "HardSwish"), _hard_sigmoid),
    **dict.fromkeys(("Elu", "Selu", "Celu"), lambda node, inputs, result: _exponential_unit(node, inputs[0])),
    **dict.fromkeys(("Sin", "Cos"), lambda node, inputs, result: _sine(inputs[0])),
    "Tan": lambda node, inputs, result: _sine(inputs[0]) * (1 + np.abs(result)) * np.hypot(1, result),
    "Atan": lambda node, inputs, result: _arc_tangent(inputs[0], result),
    **dict.fromkeys(("Asin", "Acos"), lambda node, inputs, result: _arc_sine(inputs[0], result)),
    "Pow": lambda node, inputs, result: pow_error(inputs[1].value, result, inputs[0].precision),
    "Mod": lambda node, inputs, result: _remainder(inputs[0], inputs[1]),
}
