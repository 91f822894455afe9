"""Spell a normalisation out in float32, taking the variance from the deviations: one pass loses it to a large mean.

Domain: the norms below in float16 or float32, where no node reads their statistics, on values whose squares fit.
"""

import onnx_ir as ir

from ortdiff.repair.draft import Unfit
from ortdiff.repair.edit import FLOAT32, Edit, dtype_of, rank_of, require
from ortdiff.repair.retype import float_type
from ortdiff.repair.rewrites import rewrite


@rewrite("two-pass", "subtracts the mean before it takes the variance", "two-pass", cost=6)
def two_pass(edit: Edit) -> None:
    op = edit.node.op_type
    require("Norm" in op and float_type(edit.input()))
    data, first, second, third, fourth = (value and edit.cast(value, FLOAT32) for value in map(edit.optional, range(5)))
    assert data is not None
    extras = []

    def channels(value: ir.Value | None) -> ir.Value:
        return edit("Reshape", value, [-1] + [1] * (rank_of(edit.input()) - 2))

    if op in ("LayerNormalization", "SimplifiedLayerNormalization", "RMSNormalization"):
        axes = edit.axes_from(edit.setting("axis", -1))
        result = _affine(edit, _normalised(edit, data, axes, centred=op == "LayerNormalization"), first, second)
    elif op in ("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"):
        centred = op == "SkipLayerNormalization"
        shift, bias = (third, fourth) if centred else (None, third)
        total = _affine(edit, edit("Add", data, first), None, bias)
        result = _affine(edit, _normalised(edit, total, [-1], centred=centred), second, shift)
        require(not any(output.uses() or output.is_graph_output() for output in edit.node.outputs[1:3]))
        extras = [total] * (len(edit.node.outputs) - 1)
    elif op == "InstanceNormalization":
        result = _affine(edit, _normalised(edit, data, edit.axes_from(2)), channels(first), channels(second))
    elif op == "GroupNormalization" and edit.draft.opset >= 21:
        count, rest = edit.setting("num_groups"), edit.size(data, edit.axes_from(1))
        groups = edit.reshape(data, edit.vector(edit.sizes(data, [0]), [count], edit("Div", rest, count)))
        normal = edit.reshape(_normalised(edit, groups, [2]), edit("Shape", data))
        result = _affine(edit, normal, channels(first), channels(second))
    elif op == "BatchNormalization" and not edit.setting("training_mode"):
        gain = edit("Div", first, edit("Sqrt", edit("Add", fourth, edit.setting("epsilon", 1e-5))))
        result = _affine(edit, edit("Sub", data, channels(third)), channels(gain), channels(second))
    else:
        raise Unfit
    edit.finish(*(edit.cast(value, dtype_of(edit.node.outputs[0])) for value in (result, *extras)))


def _normalised(edit: Edit, data: ir.Value, axes: list[int], *, centred: bool = True) -> ir.Value:
    """The optimiser would fuse the usual spelling, with Pow and Div, back into the op that this replaces."""
    epsilon = edit.setting("epsilon", 1e-12 if edit.node.op_type.startswith("Skip") else 1e-5)
    deviations = data
    for _ in range(2 * centred):  # the second takes off what rounding left of a large mean
        deviations = edit("Sub", deviations, edit("ReduceMean", deviations, axes=axes))
    variance = edit("ReduceMean", edit("Mul", deviations, deviations), axes=axes)
    return edit("Mul", deviations, edit("Reciprocal", edit("Sqrt", edit("Add", variance, epsilon))))


def _affine(edit: Edit, data: ir.Value, gain: ir.Value | None, shift: ir.Value | None) -> ir.Value:
    data = data if gain is None else edit("Mul", data, gain)
    return data if shift is None else edit("Add", data, shift)
