"""Spell out, in other ops, those for which ONNX has no function body or only a late one."""

import math
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
import onnx_ir as ir

from ortdiff.repair.edit import END, Edit, contents, dtype_of, rank_of, require
from ortdiff.repair.stages import split_sizes

_SATURATED = {"Tanh": 10.0, "Erf": 4.0, "Sigmoid": 80.0}  # beyond this, float32 cannot tell the result from its limit
_MAX_FACTORS = 8


def saturated(edit: Edit) -> None:
    """Formulas built on `exp` overflow long after the function itself has stopped changing."""
    edit.expect(*_SATURATED)
    limit = _SATURATED[edit.node.op_type]
    edit.feed(0, edit("Clip", edit.input(), min=-limit, max=limit))


def by_formula(edit: Edit) -> None:
    edit.expect(*_FORMULAS)
    result = _FORMULAS[edit.node.op_type](edit, edit.input())
    edit.finish(*([result] if isinstance(result, ir.Value) else result))


def _tanh(edit: Edit, x: ir.Value) -> ir.Value:
    return edit("Sub", edit("Mul", edit("Sigmoid", edit("Mul", x, 2.0)), 2.0), 1.0)


def _sigmoid(edit: Edit, x: ir.Value) -> ir.Value:
    return edit("Reciprocal", edit("Add", edit("Exp", edit("Neg", x)), 1.0))


def _gelu(edit: Edit, x: ir.Value) -> ir.Value:
    """With the fused forms of ONNX Runtime, and in shapes that it does not fuse again."""
    op = edit.node.op_type
    x = x if edit.optional(1) is None else edit("Add", x, edit.input(1))
    if op == "QuickGelu":
        return edit("Mul", x, _sigmoid(edit, edit("Mul", x, edit.setting("alpha", 1.702))))
    if op == "FastGelu" or edit.setting("approximate") == "tanh":
        inner = edit("Mul", x, edit("Add", edit("Mul", edit("Mul", x, x), 0.044715), 1.0))
        return edit("Mul", x, _sigmoid(edit, edit("Mul", inner, 2 * math.sqrt(2 / math.pi))))
    return edit("Mul", x, edit("Add", edit("Mul", edit("Erf", edit("Mul", x, math.sqrt(0.5))), 0.5), 0.5))


def _leaky_relu(edit: Edit, x: ir.Value) -> ir.Value:
    slope = edit.optional(1) or edit.setting("alpha", 0.01)
    return edit("Sub", edit("Relu", x), edit("Mul", edit("Relu", edit("Neg", x)), slope))


def _hard_sigmoid(edit: Edit, x: ir.Value) -> ir.Value:
    line = edit("Add", edit("Mul", x, edit.setting("alpha", 0.2)), edit.setting("beta", 0.5))
    return edit("Clip", line, min=0.0, max=1.0)


def _softplus(edit: Edit, x: ir.Value) -> ir.Value:
    return edit("Add", edit("Relu", x), edit("Log", edit("Add", edit("Exp", edit("Neg", edit("Abs", x))), 1.0)))


def _power(edit: Edit, x: ir.Value) -> ir.Value:
    exponent = contents(edit.input(1))
    require(exponent is not None and exponent.size == 1 and exponent.ndim <= rank_of(x))
    power = float(np.asarray(exponent).item())
    if abs(power) == 0.5:
        result = edit("Sqrt", x)
    else:
        require(power.is_integer() and 1 <= abs(power) <= _MAX_FACTORS)
        result = reduce(lambda product, factor: edit("Mul", product, factor), [x] * int(abs(power)))
    return result if power > 0 else edit("Reciprocal", result)


def _softmax(edit: Edit, x: ir.Value) -> ir.Value:
    is_old, rank = edit.draft.opset < 13, rank_of(x)
    axis = edit.setting("axis", 1 if is_old else -1) % rank
    axes = list(range(axis, rank)) if is_old else [axis]
    lowered = edit("Sub", x, edit("ReduceMax", x, axes=axes))
    powers = edit("Exp", lowered)
    total = edit("ReduceSum", powers, axes=axes)
    return edit("Div", powers, total) if edit.node.op_type == "Softmax" else edit("Sub", lowered, edit("Log", total))


def _gemm(edit: Edit, x: ir.Value) -> ir.Value:
    """At rank 3, or the optimiser would make a Gemm of it again."""
    pairs = (x, "transA"), (edit.input(1), "transB")
    left, right = (edit("Transpose", value) if edit.setting(flag) else value for value, flag in pairs)
    product = edit("Squeeze", edit("MatMul", edit("Unsqueeze", left, axes=[0]), right), axes=[0])
    product = edit("Mul", product, edit.setting("alpha", 1.0))
    bias = edit.optional(2)
    return product if bias is None else edit("Add", product, edit("Mul", bias, edit.setting("beta", 1.0)))


def _global_pool(edit: Edit, x: ir.Value) -> ir.Value:
    return edit("ReduceMax" if "Max" in edit.node.op_type else "ReduceMean", x, axes=list(range(2, rank_of(x))))


def _split(edit: Edit, x: ir.Value) -> Sequence[ir.Value]:
    sizes, start, parts = edit.value(split_sizes(edit)), edit.value([0]), []
    for place in range(len(edit.node.outputs)):
        end = edit("Add", start, edit("Gather", sizes, [place]))
        parts.append(edit("Slice", x, starts=start, ends=end, axes=[edit.setting("axis", 0)]))
        start = end
    return parts


def _depth_to_space(edit: Edit, x: ir.Value) -> ir.Value:
    block, image = edit.setting("blocksize"), edit.sizes(x, [2, 3])
    is_depth_first = edit.setting("mode", "DCR") == "DCR"
    apart = edit("Reshape", x, edit.vector([0, block, block, -1] if is_depth_first else [0, -1, block, block], image))
    mixed = edit("Transpose", apart, perm=[0, 3, 4, 1, 5, 2] if is_depth_first else [0, 1, 4, 2, 5, 3])
    return edit("Reshape", mixed, edit.vector([0, -1], edit("Mul", image, block)))


def _rotary(edit: Edit, x: ir.Value) -> ir.Value:
    """ONNX Runtime's own op; that of ONNX has a function body."""
    require(edit.node.domain and dtype_of(x).is_floating_point())
    positions, cosines, sines = map(edit.input, (1, 2, 3))
    half, is_flat = edit.sizes(cosines, [1]), rank_of(x) == 3
    width = edit("Mul", half, 2)
    if is_flat:
        heads = edit.setting("num_heads")
        x = edit("Reshape", x, [0, 0, heads, -1] if heads else edit.vector([0, 0, -1], width))
    if rank_of(positions) < 2:  # an offset
        positions = edit(
            "Unsqueeze", edit("Add", edit("Range", 0, edit.sizes(x, 1 if is_flat else 2), 1), positions), axes=[0]
        )
    cosine, sine = (
        edit("Unsqueeze", edit("Gather", table, positions), axes=[2 if is_flat else 1]) for table in (cosines, sines)
    )
    is_woven = edit.setting("interleaved")
    pairs = edit("Slice", x, starts=[0], ends=width, axes=[3])
    pairs = edit("Reshape", pairs, [0, 0, 0, -1, 2] if is_woven else [0, 0, 0, 2, -1])
    axis = 4 if is_woven else 3
    first, second = (edit("Gather", pairs, place, axis=axis) for place in (0, 1))
    turned = (
        edit("Sub", edit("Mul", first, cosine), edit("Mul", second, sine)),
        edit("Add", edit("Mul", second, cosine), edit("Mul", first, sine)),
    )
    joined = edit("Concat", *(edit("Unsqueeze", part, axes=[axis]) for part in turned), axis=axis)
    rest = edit("Slice", x, starts=width, ends=[END], axes=[3])
    whole = edit("Concat", edit("Reshape", joined, [0, 0, 0, -1]), rest, axis=3)
    return edit("Reshape", whole, edit("Shape", edit.input()))


_FORMULAS: dict[str, Callable[[Edit, ir.Value], ir.Value | Sequence[ir.Value]]] = {
    "Tanh": _tanh,
    "Sigmoid": _sigmoid,
    **dict.fromkeys(("Gelu", "BiasGelu", "FastGelu", "QuickGelu"), _gelu),
    **dict.fromkeys(("LeakyRelu", "PRelu"), _leaky_relu),
    "HardSigmoid": _hard_sigmoid,
    "Softplus": _softplus,
    "Pow": _power,
    **dict.fromkeys(("Softmax", "LogSoftmax"), _softmax),
    "Gemm": _gemm,
    **dict.fromkeys(("GlobalAveragePool", "GlobalMaxPool"), _global_pool),
    "Split": _split,
    "DepthToSpace": _depth_to_space,
    "RotaryEmbedding": _rotary,
}
