"""Dequantise with Cast, Sub and Mul. For weights the runtime then does it once, on the CPU, when the model loads.

Domain: DequantizeLinear by tensor, axis or block, on any levels and scales.
"""

import numpy as np
import onnx_ir as ir

from ortdiff.repair.edit import FLOAT32, Edit, dtype_of, rank_of
from ortdiff.repair.rewrites import rewrite


@rewrite("dequantize-by-arithmetic", "dequantises with Cast, Sub and Mul", cost=12)
def dequantize_by_arithmetic(edit: Edit) -> None:
    edit.expect("DequantizeLinear")
    data, scale, zero = edit.input(0), edit.input(1), edit.optional(2)

    def spread(value: ir.Value) -> ir.Value:
        value = edit.cast(value, FLOAT32)
        if scale.shape in ((), (1,)) and not edit.setting("block_size"):  # one number, whatever the axis
            return edit("Reshape", value, np.zeros(0, np.int64))
        axis = edit.setting("axis", 1) % rank_of(data)
        if block := edit.setting("block_size"):
            return edit("Gather", value, edit("Div", edit("Range", 0, edit.sizes(data, axis), 1), block), axis=axis)
        return edit("Reshape", value, [-1] + [1] * (rank_of(data) - axis - 1))

    levels = edit.cast(data, FLOAT32)
    levels = levels if zero is None else edit("Sub", levels, spread(zero))
    edit.finish(edit.cast(edit("Mul", levels, spread(scale)), dtype_of(edit.node.outputs[0])))
