"""A Conv as one MatMul for each place in its kernel. Its weights are rearranged when the model loads.

Domain: weights of a fixed shape with up to 64 places, on any values. The order of summation changes.
"""

import math

from ortdiff.repair.edit import Edit, fixed_shape, require
from ortdiff.repair.rewrites import rewrite
from ortdiff.repair.windows import MAX_TAPS, Window


@rewrite("conv-by-products", "is spelled out as matrix products", cost=20)
def conv_by_products(edit: Edit) -> None:
    edit.expect("Conv")
    window, groups = Window(edit), edit.setting("group", 1)
    outputs, inputs, *kernel = fixed_shape(edit.input(1))
    require(math.prod(kernel) <= MAX_TAPS)
    before, after, _ = window.padding()
    weights = edit("Reshape", edit.input(1), [1, groups, outputs // groups, inputs, -1])
    taps = [tap for _, tap in window.taps(window.pad(edit.input(), before, after))]
    rows = edit.vector(edit.sizes(taps[0], [0]), [groups, inputs], edit.size(taps[0], window.axes))
    total = None
    for number, tap in enumerate(taps):
        term = edit("MatMul", edit("Gather", weights, number, axis=4), edit.reshape(tap, rows))
        total = term if total is None else edit("Add", total, term)
    assert total is not None
    shape = edit.vector(edit.sizes(taps[0], [0]), [outputs], edit.sizes(taps[0], window.axes))
    edit.finish(window.with_bias(edit.reshape(total, shape)))
