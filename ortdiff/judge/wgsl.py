"""The float types, and the errors that the WGSL specification permits the ops in front of a boundary."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias, TypeGuard

import numpy as np
import onnx

from ortdiff.judge.ops import AVERAGING
from ortdiff.model.graph import Array, Node

Evaluate: TypeAlias = Callable[[Node, Sequence[Array]], list[Array]]


@dataclass(frozen=True)
class Precision:
    name: str
    eps: float  # one ULP of 1.0; one ULP of x is between half of eps·|x| and all of it
    tiny: float  # anything smaller may be flushed to zero
    largest: float
    # The rest is derived in docs/method.md, and pinned from both sides in tests/judge/test_thresholds.py.
    arithmetic_ulps: float  # one operation: WGSL's widest bound is sqrt's 4.5, and in float32 the CPU rounds as well
    base_ulps: float  # a composite op: four roundings in float16; in float32, long formulas on both sides
    jitter_ulps: float  # moves each input of a composite op, to show how it passes rounding on
    spread_factor: float  # a few draws show about one deviation of that; the worst of a million elements needs more

    @property
    def log_error(self) -> float:
        """From 0.5 to 2, WGSL bounds a logarithm's absolute error."""
        return 2**-21 if self is FLOAT32 else 2**-7


FLOAT32 = Precision("float32", 2**-23, 2**-126, float(np.finfo(np.float32).max), 8, 64, 4, 16)
FLOAT16 = Precision("float16", 2**-10, 2**-14, 65504.0, 5, 4, 1, 8)
BFLOAT16 = replace(FLOAT16, name="bfloat16", eps=2**-7, tiny=FLOAT32.tiny, largest=FLOAT32.largest)

WHOLE_IN_FLOAT16 = 2048  # up to here it holds every whole number
DIVISION_ULPS = 2.5
INEXACT = AVERAGING | {"Div", "Reciprocal", "Sqrt", "ReduceL2", "Exp", "Log", "Pow", "Softmax"}


def is_float(value: object) -> TypeGuard[Array]:
    return isinstance(value, np.ndarray) and (value.dtype.kind == "f" or value.dtype.char == "E")


def integer_range(dtype: np.dtype[np.generic]) -> tuple[int, int]:
    """Also of the 2- and 4-bit types, which numpy does not know."""
    prefix, _, bits = dtype.name.partition("int")
    return (0, 2 ** int(bits) - 1) if prefix == "u" else (-(2 ** (int(bits) - 1)), 2 ** (int(bits) - 1) - 1)


def precision_of(*values: object) -> Precision:
    names = {value.dtype.char for value in values if isinstance(value, np.ndarray)}
    return BFLOAT16 if "E" in names else FLOAT16 if "e" in names else FLOAT32


def permitted_error(node: Node, inputs: Sequence[Array], result: Array, precision: Precision, run: Evaluate) -> Array:
    """How far each element of an INEXACT op may be off; zero where every GPU is exact in practice."""
    first, ulp = inputs[0].astype(np.float64), precision.eps * np.abs(result.astype(np.float64))
    match node.op:
        case "Div":
            error = division_error(result, inputs[1], precision)
        case "Reciprocal":
            error = division_error(result, first, precision)
        case "Sqrt" | "ReduceL2":
            error = (2 + DIVISION_ULPS) * ulp
        case "Exp":
            error = np.where(first == 0, 0, (3 + 2 * np.abs(first)) * ulp)
        case "Log":
            error = np.where(first == 1, 0, np.where((first >= 0.5) & (first <= 2), precision.log_error, 3 * ulp))
        case "Pow":
            error = np.where((first == 1) | (inputs[1] == 0), 0, pow_error(inputs[1], result, precision))
        case "Softmax":  # the largest element is exp(0) over the sum, and so the sum's reciprocal
            top = result.max(softmax_axes(node, result.ndim), keepdims=True)
            exponential = np.where(result == top, 0, (3 + 2 * np.abs(np.log(result / top))) * ulp)
            error = exponential + division_error(result, top, precision)
        case _:
            error = division_error(result, averaged_counts(node, inputs, result, run), precision)
    return np.nan_to_num(error, posinf=0.0)


def division_error(quotient: Array, divisor: Array, precision: Precision) -> Array:
    """A division is a product with the reciprocal, which is exact for a power of two."""
    exact = np.abs(np.frexp(divisor.astype(np.float64))[0]) == 0.5
    return np.where(exact, 0.0, DIVISION_ULPS * precision.eps * np.abs(quotient.astype(np.float64)))


def pow_error(exponent: Array, result: Array, precision: Precision) -> Array:
    """pow(x, y) is exp2(y * log2(x))."""
    magnitude = np.abs(result.astype(np.float64))
    logarithm = np.abs(np.log2(np.where(magnitude > 0, magnitude, 1)))
    near_one = 4 if precision is FLOAT32 else 8  # log2's absolute error on [0.5, 2], in ULP of 1
    return np.asarray((3 + 5 * logarithm + math.log(2) * near_one * np.abs(exponent)) * precision.eps * magnitude)


def averaged_counts(node: Node, inputs: Sequence[Array], result: Array, run: Evaluate) -> Array:
    """What each element of a mean is divided by."""
    if node.op == "Mean":
        return np.array(len(inputs))
    if node.op != "AveragePool":
        return np.array(inputs[0].size // max(1, result.size))
    window = math.prod(node.attributes["kernel_shape"])
    if node.attributes.get("count_include_pad"):
        return np.array(window)
    others = [proto for proto in node.attribute_protos if proto.name != "count_include_pad"]
    counting = replace(node, attribute_protos=(*others, onnx.helper.make_attribute("count_include_pad", 1)))
    return np.asarray(np.round(run(counting, [np.ones((1, 1, *inputs[0].shape[2:]), np.float32)])[0] * window))


def softmax_axes(node: Node, rank: int) -> tuple[int, ...]:
    if node.opset >= 13:
        return (node.attributes.get("axis", -1) % rank,)
    return tuple(range(node.attributes.get("axis", 1) % rank, rank))
