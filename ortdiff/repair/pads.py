"""Pad with a Pad node, so that a convolution or pool has no `pads`, `auto_pad` or `ceil_mode` left to get wrong."""

from collections.abc import Callable
from functools import reduce

import numpy as np
import onnx_ir as ir

from ortdiff.repair.edit import Edit, dtype_of, require
from ortdiff.repair.windows import POOLS, Window

MAX_TAPS = 64


def explicit_pads(edit: Edit) -> None:
    edit.expect("Conv", *POOLS)
    window = Window(edit)
    require(any(window.pads) or window.auto_pad != "NOTSET" or edit.setting("ceil_mode"))

    def unpadded(data: ir.Value) -> ir.Value:
        return edit.again(data, *edit.node.inputs[1:], pads=[0] * 2 * window.rank, auto_pad=None, ceil_mode=None)

    _padded(edit, window, unpadded)


def pool_by_slices(edit: Edit) -> None:
    edit.expect(*POOLS)
    window = Window(edit)
    count = int(np.prod(window.kernel))
    require(count <= MAX_TAPS)

    def pooled(data: ir.Value) -> ir.Value:
        taps = [tap for _, tap in window.taps(data)]
        if edit.node.op_type == "MaxPool":
            return reduce(lambda first, second: edit("Max", first, second), taps)
        return reduce(lambda first, second: edit("Add", first, second), (edit("Mul", tap, 1 / count) for tap in taps))

    _padded(edit, window, pooled)


def _padded(edit: Edit, window: Window, compute: Callable[[ir.Value], ir.Value]) -> None:
    data, op = edit.input(), edit.node.op_type
    require(dtype_of(data).is_floating_point())
    before, after, extra = window.padding()
    filler = float(np.finfo(dtype_of(data).numpy()).min) if op == "MaxPool" else 0.0
    result = compute(window.pad(data, before, edit("Add", after, extra), filler))
    if op == "AveragePool":  # divide by the share of each window that counts
        ones = edit("Expand", edit.value(1.0, data), edit.vector([1, 1], edit.sizes(data, window.axes)))
        counted = window.pad(ones, before, after, float(edit.setting("count_include_pad", 0)))
        result = edit("Div", result, compute(window.pad(counted, edit.value([0] * window.rank), extra)))
    edit.finish(result)
