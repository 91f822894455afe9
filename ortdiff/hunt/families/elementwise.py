"""Ops that work on one element at a time, with broadcasting."""

from functools import partial

import numpy as np
import onnx

from ortdiff.hunt import values
from ortdiff.hunt.draw import MICROSOFT, TYPES, Draw, Inputs, Operand, recipe

_DOMAINS: dict[str, values.Domain] = {
    **dict.fromkeys(("Log", "Sqrt"), values.positive),
    **dict.fromkeys(("Acos", "Asin", "Atanh"), values.within_one),
    "Acosh": values.from_one,
    "Reciprocal": values.nonzero,
}


@recipe(
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish LeakyRelu Log Neg "
    "Not Reciprocal Relu Sigmoid Sin Sinh Softplus Sqrt Tan Tanh ThresholdedRelu "
    "BitwiseNot Celu IsInf IsNaN Mish Round Selu Shrink Sign Softsign",
    weight=8,
)
def unary(d: Draw) -> Inputs:
    assert d.schema
    for name, attribute in sorted(d.schema.attributes.items()):
        if attribute.type == onnx.defs.OpSchema.AttrType.FLOAT:
            d.attribute(name, (attribute.default_value.f, 0.0, 0.3, 2.0, -0.75, 1e-7), 0.7)
    d.require(d.op not in ("Celu", "Shrink") or min(d.attributes.values(), default=1) > 0.1)
    d.attribute("approximate", ("none", "tanh"))
    return [d.data("X", d.shape(), _DOMAINS.get(d.op))]


@recipe(
    "Add Sub Mul Div Equal Greater GreaterOrEqual Less LessOrEqual And Or Xor Mod BitwiseAnd BitwiseOr BitwiseXor",
    weight=6,
)
def binary(d: Draw) -> Inputs:
    shape = d.shape(highest=6)
    if d.op == "Mod" and (d.type().kind == "f" or d.flag("fmod")):
        d.attributes["fmod"] = 1
    first = d.data("A", d.broadcast("A", shape, 0.35))
    return [first, d.data("B", d.broadcast("B", shape), values.nonzero if d.op in ("Div", "Mod") else None)]


@recipe("Pow", weight=2)
def power(d: Draw) -> Inputs:
    """A negative base has only whole powers, and an integer only small ones that are not negative."""
    shape, dtype = d.shape(), d.type()
    exponent_type = d.type("type of Y", (dtype.name, *TYPES[:3]), 1) if d.opset >= 12 else dtype
    is_whole = dtype.kind != "f" or exponent_type.kind != "f"
    exponents: tuple[float | str, ...] = (2, "a tensor", 3, 1, 0, *(() if is_whole else (0.5, 0.5, -0.5, -1, -2, 1.5)))
    exponent = d.pick("exponent", exponents, 0.9)
    is_signed = exponent != "a tensor" and exponent == int(exponent) and d.flag("negative base")
    domain = values.nonzero if is_signed else values.positive
    base = d.data("X", d.broadcast("X", shape, 0.2), domain if dtype.kind == "f" else lambda x: np.fmod(domain(x), 10))
    if exponent == "a tensor":
        limit = (lambda y: np.round(y) % 4) if is_whole else partial(np.clip, min=-3, max=3)
        return [base, d.weight("Y", d.broadcast("Y", shape), limit, exponent_type)]
    return [base, d.given("Y", np.full([1] * d.amount("rank of Y", (0, 1)), exponent, exponent_type))]


@recipe("Max Min Sum Mean", weight=2)
def variadic(d: Draw) -> Inputs:
    shape, count = d.shape(), d.amount("inputs", (2, 1, 3, 4, 9))
    return [d.data(f"X[{n}]", d.broadcast(f"X[{n}]", shape) if d.opset >= 8 else shape) for n in range(count)]


@recipe("PRelu")
def leaky(d: Draw) -> Inputs:
    shape = d.shape()
    return [d.data("X", shape), d.weight("slope", d.broadcast("slope", shape, 0.9))]


@recipe("Where", weight=2)
def select(d: Draw) -> Inputs:
    shape, dtype = d.shape(), d.type(position=1)
    condition = d.data("condition", d.broadcast("condition", shape), dtype=np.dtype(bool))
    return [condition, *(d.data(name, d.broadcast(name, shape), dtype=dtype) for name in "XY")]


@recipe("Clip", weight=2)
def clip(d: Draw) -> Inputs:
    x = d.data("X", d.shape())

    def bound(name: str, options: tuple[float, ...]) -> Operand | None:
        choices: tuple[float | str, ...] = ("none", *options)
        value = d.pick(name, choices, 0.9)
        d.require(value == "none" or x.value.dtype.kind != "u" or float(value) >= 0)
        return None if value == "none" else d.argument(name, float(value), x.value.dtype)

    return [x, bound("min", (0, -1, 0.5, 3)), bound("max", (6, 1, 0.25, -1))]


@recipe("Cast", weight=3)
def cast(d: Draw) -> Inputs:
    """ONNX leaves open what becomes of a float that the integer type cannot hold."""
    source, target = d.type(), d.type("to", ("int32", *TYPES))
    d.attributes["to"] = onnx.helper.np_dtype_to_tensor_dtype(target)
    fitting = None
    if source.kind == "f" and target.kind in "iu":
        fitting = partial(np.clip, min=max(np.iinfo(target).min, -2048), max=min(np.iinfo(target).max, 2048))
    return [d.data("X", d.shape(), fitting)]


@recipe("Gelu FastGelu BiasGelu QuickGelu ScaledSiLU", weight=2, domain=MICROSOFT)
def fused_activation(d: Draw) -> Inputs:
    shape = d.shape(1, may_be_empty=False)
    if d.op in ("QuickGelu", "ScaledSiLU"):
        d.attribute("alpha", (1.702 if d.op == "QuickGelu" else 1.0, 1.0, 0.5, -2.0))
    has_bias = d.op == "BiasGelu" or (d.op == "FastGelu" and d.flag("bias"))
    return [d.data("X", shape), d.weight("bias", shape[-1:]) if has_bias else None]


@recipe("BiasAdd BiasSplitGelu", domain=MICROSOFT)
def diffusion_bias(d: Draw) -> Inputs:
    """They are defined only for the widths of Stable Diffusion."""
    width = d.amount("width", (320, 640, 1280)) * (8 if d.op == "BiasSplitGelu" else 1)
    shape = [d.size("batch", 1, high=3), d.size("pixels", high=66), width]
    return [d.data("X", shape), d.weight("bias", [width]), d.data("skip", shape) if d.op == "BiasAdd" else None]


@recipe("GatedAdd", domain=MICROSOFT)
def gated_add(d: Draw) -> Inputs:
    shape = d.shape(1, may_be_empty=False)
    return [d.data("X", shape), d.data("Y", shape), d.data("gate", [*shape[:-1], 1])]


@recipe("Range")
def count(d: Draw) -> Inputs:
    dtype, length = d.type(), d.size("length", low=0, high=2048)
    start, delta = d.pick("start", (0, 5, -3)), d.pick("delta", (1, 3, -2, *([0.25] if dtype.kind == "f" else [])))
    ends = {
        "start": start,
        "limit": start + delta * length - (delta / 2 if d.flag("part of a step") else 0),
        "delta": delta,
    }
    return [d.given(name, np.array(value, dtype), is_constant=False) for name, value in ends.items()]
