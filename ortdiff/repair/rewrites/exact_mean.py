"""Take a mean as a sum and an exact quotient.

Domain: ReduceMean, Mean and the average pools in float32. The result is the CPU's wherever the sum is exact, as it is
for whole numbers below 2²⁴, and the count is below 262,144. Otherwise it differs by the order of summation.
"""

from functools import reduce

import numpy as np
import onnx_ir as ir

from ortdiff.judge import ops
from ortdiff.repair import exact
from ortdiff.repair.edit import FLOAT32, Edit, dtype_of, rank_of, require
from ortdiff.repair.rewrites import rewrite
from ortdiff.repair.windows import Window


@rewrite("exact-mean", "sums, and corrects the quotient by the exact remainder")
def exact_mean(edit: Edit) -> None:
    edit.expect(*ops.AVERAGING)
    node, data = edit.node, edit.input()
    require(dtype_of(data) == FLOAT32)
    if node.op_type == "Mean":  # the CPU multiplies too
        total = reduce(lambda first, second: edit("Add", first, second), filter(None, node.inputs))
        edit.finish(edit("Mul", total, np.asarray(np.float32(1) / np.float32(len(node.inputs)))))
    elif node.op_type == "AveragePool":
        window = Window(edit)
        edit.finish(exact.quotient(edit, *window.pooled(lambda padded: _sums(edit, window, padded))))
    else:
        require(not edit.setting("noop_with_empty_axes"))
        axes = edit.setting("axes") if node.op_type == "ReduceMean" else range(2, rank_of(data))
        total = edit("ReduceSum", data, keepdims=edit.setting("keepdims", 1), **({"axes": list(axes)} if axes else {}))
        count = edit("ReduceProd", edit.sizes(data, axes), keepdims=0) if axes else edit("Size", data)
        # The CPU's mean of nothing is 0.
        edit.finish(exact.quotient(edit, total, edit("Max", edit.cast(count, FLOAT32), 1.0)))


def _sums(edit: Edit, window: Window, padded: ir.Value) -> ir.Value:
    """By a Conv with ones, which takes each channel for an image of its own."""
    images = edit.reshape(padded, edit.vector(edit.size(padded, [0, 1]), [1], edit.sizes(padded, window.axes)))
    ones = np.ones((1, 1, *window.kernel), np.float32)
    sums = edit("Conv", images, ones, strides=window.strides, dilations=window.dilations, kernel_shape=window.kernel)
    return edit.reshape(sums, edit.vector(edit.sizes(padded, [0, 1]), edit.sizes(sums, window.axes)))
