"""Spell out, in other ops, those for which ONNX has no function body, a late one, or one that overflows.

Domain: the ops of `_FORMULAS`, on any values. Functions are computed in float32, to a few ULP of their result or of 1.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce

import onnx_ir as ir

from ortdiff.repair.edit import END, FLOAT32, Edit, dtype_of, rank_of, require, single_number
from ortdiff.repair.retype import float_type
from ortdiff.repair.rewrites import rewrite
from ortdiff.repair.rewrites.stages import split_sizes

_MAX_FACTORS = 8


@rewrite("formula", "is spelled out in other ops", "stages", cost=16)
def formula(edit: Edit) -> None:
    edit.expect(*_FORMULAS, *_MOVES)
    op, x = edit.node.op_type, edit.input()
    if op in _MOVES:
        edit.finish(*_MOVES[op](edit, x))
        return
    require(float_type(x))
    edit.finish(edit.cast(_FORMULAS[op](edit, edit.cast(x, FLOAT32)), dtype_of(x)))


def _wide(edit: Edit, position: int) -> ir.Value:
    return edit.cast(edit.input(position), FLOAT32)


def _tanh(edit: Edit, x: ir.Value) -> ir.Value:
    return edit("Sub", edit("Mul", edit("Sigmoid", edit("Mul", x, 2.0)), 2.0), 1.0)


def _sigmoid(edit: Edit, x: ir.Value) -> ir.Value:
    return edit("Reciprocal", edit("Add", edit("Exp", edit("Neg", x)), 1.0))


def _gelu(edit: Edit, x: ir.Value) -> ir.Value:
    """With the fused forms of ONNX Runtime, and in shapes that it does not fuse again."""
    op = edit.node.op_type
    x = x if edit.optional(1) is None else edit("Add", x, _wide(edit, 1))
    if op == "QuickGelu":
        return edit("Mul", x, _sigmoid(edit, edit("Mul", x, edit.setting("alpha", 1.702))))
    if op == "FastGelu" or edit.setting("approximate") == "tanh":
        inner = edit("Mul", x, edit("Add", edit("Mul", edit("Mul", x, x), 0.044715), 1.0))
        return edit("Mul", x, _sigmoid(edit, edit("Mul", inner, 2 * math.sqrt(2 / math.pi))))
    return edit("Mul", x, edit("Add", edit("Mul", edit("Erf", edit("Mul", x, math.sqrt(0.5))), 0.5), 0.5))


def _leaky_relu(edit: Edit, x: ir.Value) -> ir.Value:
    slope = _wide(edit, 1) if edit.optional(1) else edit.setting("alpha", 0.01)
    return edit("Where", edit("Less", x, 0.0), edit("Mul", x, slope), x)


def _hard_sigmoid(edit: Edit, x: ir.Value) -> ir.Value:
    line = edit("Add", edit("Mul", x, edit.setting("alpha", 0.2)), edit.setting("beta", 0.5))
    return edit("Clip", line, min=0.0, max=1.0)


def _softplus(edit: Edit, x: ir.Value) -> ir.Value:
    return edit("Add", edit("Relu", x), edit("Log", edit("Add", edit("Exp", edit("Neg", edit("Abs", x))), 1.0)))


def _power(edit: Edit, x: ir.Value) -> ir.Value:
    power = single_number(edit.input(1)) or 0.0
    require(not rank_of(edit.input(1)) or rank_of(edit.input(1)) <= rank_of(edit.input()))
    if abs(power) == 0.5:  # Pow, unlike Sqrt, takes −0 and −∞ for positive
        size = edit("Abs", x)
        is_signless = edit("Equal", edit("Mul", size, 0.5), size)
        root = edit("Sqrt", edit("Where", is_signless, size, x))
        return root if power > 0 else edit("Reciprocal", root)
    require(power.is_integer() and 1 <= abs(power) <= _MAX_FACTORS)
    factor = x if power > 0 else edit("Reciprocal", x)
    return reduce(lambda product, _: edit("Mul", product, factor), range(1, int(abs(power))), factor)


def _softmax(edit: Edit, x: ir.Value) -> ir.Value:
    axes = edit.axes_from(edit.setting("axis", 1)) if edit.draft.opset < 13 else [edit.setting("axis", -1)]
    axes = [axis % rank_of(edit.input()) for axis in axes]
    lowered = edit("Sub", x, edit("ReduceMax", x, axes=axes))
    powers = edit("Exp", lowered)
    total = edit("ReduceSum", powers, axes=axes)
    return edit("Div", powers, total) if edit.node.op_type == "Softmax" else edit("Sub", lowered, edit("Log", total))


def _gemm(edit: Edit, x: ir.Value) -> ir.Value:
    """At rank 3, or the optimiser would make a Gemm of it again."""
    pairs = (x, "transA"), (_wide(edit, 1), "transB")
    left, right = (edit("Transpose", value) if edit.setting(flag) else value for value, flag in pairs)
    product = edit("Squeeze", edit("MatMul", edit("Unsqueeze", left, axes=[0]), right), axes=[0])
    product = edit("Mul", product, edit.setting("alpha", 1.0))
    beta = edit.setting("beta", 1.0)
    return edit("Add", product, edit("Mul", _wide(edit, 2), beta)) if edit.optional(2) and beta else product


def _global_pool(edit: Edit, x: ir.Value) -> ir.Value:
    return edit("ReduceMax" if "Max" in edit.node.op_type else "ReduceMean", x, axes=edit.axes_from(2))


def _split(edit: Edit, x: ir.Value) -> Sequence[ir.Value]:
    sizes, start, parts = edit.value(split_sizes(edit)), edit.value([0]), []
    for place in range(len(edit.node.outputs)):
        end = edit("Add", start, edit("Gather", sizes, [place]))
        parts.append(edit("Slice", x, starts=start, ends=end, axes=[edit.setting("axis", 0)]))
        start = end
    return parts


def _depth_to_space(edit: Edit, x: ir.Value) -> Sequence[ir.Value]:
    block, batch, image = edit.setting("blocksize"), edit.sizes(x, [0]), edit.sizes(x, [2, 3])
    depth, is_depth_first = edit("Div", edit.sizes(x, [1]), block**2), edit.setting("mode", "DCR") == "DCR"
    middle = ([block, block], depth) if is_depth_first else (depth, [block, block])
    apart = edit.reshape(x, edit.vector(batch, *middle, image))
    mixed = edit("Transpose", apart, perm=[0, 3, 4, 1, 5, 2] if is_depth_first else [0, 1, 4, 2, 5, 3])
    return [edit.reshape(mixed, edit.vector(batch, depth, edit("Mul", image, block)))]


def _rotary(edit: Edit, x: ir.Value) -> ir.Value:
    """ONNX Runtime's own op; that of ONNX has a function body."""
    require(edit.node.domain and edit.setting("scale", 1.0) == 1 and not edit.setting("is_packed_batching"))
    positions, cosines, sines = edit.input(1), _wide(edit, 2), _wide(edit, 3)
    half, is_flat = edit.sizes(cosines, [1]), rank_of(edit.input()) == 3
    width = edit("Mul", half, 2)
    if is_flat:
        hidden, heads = edit.sizes(x, [2]), edit.setting("num_heads")
        split = ([heads], edit("Div", hidden, heads)) if heads else (edit("Div", hidden, width), width)
        x = edit.reshape(x, edit.vector(edit.sizes(x, [0, 1]), *split))
    if rank_of(positions) < 2:  # an offset
        positions = edit(
            "Unsqueeze", edit("Add", edit("Range", 0, edit.sizes(x, 1 if is_flat else 2), 1), positions), axes=[0]
        )
    cosine, sine = (
        edit("Unsqueeze", edit("Gather", table, positions), axes=[2 if is_flat else 1]) for table in (cosines, sines)
    )
    is_woven = edit.setting("interleaved")
    pairs = edit("Slice", x, starts=[0], ends=width, axes=[3])
    outer = edit.sizes(x, [0, 1, 2])
    pairs = edit.reshape(pairs, edit.vector(outer, half, [2]) if is_woven else edit.vector(outer, [2], half))
    axis = 4 if is_woven else 3
    first, second = (edit("Gather", pairs, place, axis=axis) for place in (0, 1))
    turned = (
        edit("Sub", edit("Mul", first, cosine), edit("Mul", second, sine)),
        edit("Add", edit("Mul", second, cosine), edit("Mul", first, sine)),
    )
    joined = edit("Concat", *(edit("Unsqueeze", part, axes=[axis]) for part in turned), axis=axis)
    rest = edit("Slice", x, starts=width, ends=[END], axes=[3])
    whole = edit("Concat", edit.reshape(joined, edit.vector(outer, width)), rest, axis=3)
    return edit.reshape(whole, edit("Shape", edit.input()))


_MOVES: dict[str, Callable[[Edit, ir.Value], Sequence[ir.Value]]] = {"Split": _split, "DepthToSpace": _depth_to_space}
_FORMULAS: dict[str, Callable[[Edit, ir.Value], ir.Value]] = {
    "Tanh": _tanh,
    "Sigmoid": _sigmoid,
    **dict.fromkeys(("Gelu", "BiasGelu", "FastGelu", "QuickGelu"), _gelu),
    **dict.fromkeys(("LeakyRelu", "PRelu"), _leaky_relu),
    "HardSigmoid": _hard_sigmoid,
    "Softplus": _softplus,
    "Mish": lambda edit, x: edit("Mul", x, edit("Tanh", _softplus(edit, x))),
    "Pow": _power,
    **dict.fromkeys(("Softmax", "LogSoftmax"), _softmax),
    "Gemm": _gemm,
    **dict.fromkeys(("GlobalAveragePool", "GlobalMaxPool"), _global_pool),
    "RotaryEmbedding": _rotary,
}
