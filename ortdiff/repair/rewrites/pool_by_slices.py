"""A pool as the maximum or the sum of one Slice for each place in its window.

Domain: MaxPool without its indices and AveragePool, of floats, with up to 64 places. The maximum of a window that holds
a NaN is open, as it is in ONNX.
"""

import math
from functools import reduce

import onnx_ir as ir

from ortdiff.repair.edit import Edit, require
from ortdiff.repair.rewrites import rewrite
from ortdiff.repair.windows import MAX_TAPS, POOLS, Window


@rewrite("pool-by-slices", "is spelled out in slices", cost=19)
def pool_by_slices(edit: Edit) -> None:
    edit.expect(*POOLS)
    window = Window(edit)
    count = math.prod(window.kernel)
    require(count <= MAX_TAPS)

    def pooled(data: ir.Value) -> ir.Value:
        taps = [tap for _, tap in window.taps(data)]
        if edit.node.op_type == "MaxPool":
            return reduce(lambda first, second: edit("Max", first, second), taps)
        return reduce(lambda first, second: edit("Add", first, second), (edit("Mul", tap, 1 / count) for tap in taps))

    results = window.pooled(pooled)
    edit.finish(edit("Div", *results) if len(results) > 1 else results[0])
