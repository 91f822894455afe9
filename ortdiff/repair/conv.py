"""Other forms of a Conv, which take other paths through a runtime. Its weights are rearranged when the model loads."""

import math

import onnx_ir as ir

from ortdiff.repair.edit import Edit, fixed_shape, require
from ortdiff.repair.pads import MAX_TAPS
from ortdiff.repair.windows import Window

_VECTOR = 4  # channels that a shader reads at once


def padded_channels(edit: Edit) -> None:
    edit.expect("Conv")
    outputs, inputs, *kernel = fixed_shape(edit.input(1))
    more_outputs, more_inputs, none = -outputs % _VECTOR, -inputs % _VECTOR, [0] * len(kernel)
    require(edit.setting("group", 1) == 1 and (more_outputs or more_inputs))
    data = edit("Pad", edit.input(), pads=[0, 0, *none, 0, more_inputs, *none]) if more_inputs else edit.input()
    weights = edit("Pad", edit.input(1), pads=[0, 0, *none, more_outputs, more_inputs, *none])
    bias = [edit("Pad", value, pads=[0, more_outputs]) for value in edit.node.inputs[2:] if value]
    result = edit.again(data, weights, *bias)
    edit.finish(edit("Slice", result, starts=[0], ends=[outputs], axes=[1]) if more_outputs else result)


def by_products(edit: Edit) -> None:
    """One MatMul for each place in the kernel."""
    edit.expect("Conv")
    window, groups = Window(edit), edit.setting("group", 1)
    outputs, inputs, *kernel = fixed_shape(edit.input(1))
    require(math.prod(kernel) <= MAX_TAPS)
    before, after, _ = window.padding()
    weights = edit("Reshape", edit.input(1), [1, groups, outputs // groups, inputs, -1])
    taps = [tap for _, tap in window.taps(window.pad(edit.input(), before, after))]
    total = None
    for number, tap in enumerate(taps):
        term = edit("MatMul", edit("Gather", weights, number, axis=4), edit("Reshape", tap, [0, groups, inputs, -1]))
        total = term if total is None else edit("Add", total, term)
    shape = edit.vector([0, outputs], edit.sizes(taps[0], window.axes))
    edit.finish(with_bias(edit, edit("Reshape", total, shape), window))


def with_bias(edit: Edit, result: ir.Value, window: Window) -> ir.Value:
    bias = edit.optional(2)
    return result if bias is None else edit("Add", result, edit("Reshape", bias, [-1] + [1] * window.rank))
