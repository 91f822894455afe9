"""Split and Concat in stages, so that no shader binds more storage buffers than every device has.

Domain: Split, Concat, Sum, Max and Min of more than seven tensors, on any values. The order of a Sum changes.
"""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from ortdiff.repair.edit import Edit, require
from ortdiff.repair.rewrites import rewrite

WIDTH = 7  # WebGPU promises 8 storage buffers, and one is for the whole


@rewrite("stages", "works in stages of at most seven tensors", "stages", cost=2)
def stages(edit: Edit) -> None:
    edit.expect("Split", "Concat", "Sum", "Max", "Min")
    if edit.node.op_type == "Split":
        require(len(edit.node.outputs) > WIDTH)
        edit.finish(*_split(edit, edit.input(), split_sizes(edit), len(edit.node.outputs)))
        return
    parts = [value for value in edit.node.inputs if value is not None]
    require(len(parts) > WIDTH)
    while len(parts) > 1:
        groups = [parts[start : start + WIDTH] for start in range(0, len(parts), WIDTH)]
        parts = [edit.again(*group) if len(group) > 1 else group[0] for group in groups]
    edit.finish(parts[0])


def split_sizes(edit: Edit) -> ir.Value | Sequence[int]:
    """Equal parts are rounded up, and the last takes what is left."""
    if stated := edit.optional(1) or edit.setting("split"):
        return stated
    count, data, axis = len(edit.node.outputs), edit.input(), edit.setting("axis", 0)
    if edit.draft.opset < 13 and data.shape is not None and isinstance(size := data.shape[axis], int):
        return [size // count] * count  # sizes are an attribute there
    length = edit.sizes(data, [axis])
    each = edit("Div", edit("Add", length, count - 1), count)
    return edit.vector(edit("Tile", each, [count - 1]), edit("Sub", length, edit("Mul", each, count - 1)))


def _split(edit: Edit, data: ir.Value, sizes: ir.Value | Sequence[int], count: int) -> list[ir.Value]:
    def split(parts: ir.Value | Sequence[int], outputs: int) -> list[ir.Value]:
        return list(edit.add("Split", [data], {"axis": edit.setting("axis", 0), "split": parts}, outputs))

    if count <= WIDTH:
        return split(sizes, count) if count > 1 else [data]
    groups = [group.tolist() for group in np.array_split(np.arange(count), min(WIDTH, math.ceil(count / WIDTH)))]
    inner: Sequence[ir.Value | Sequence[int]]
    totals: ir.Value | Sequence[int]
    if isinstance(sizes, ir.Value):
        inner = [edit("Gather", sizes, group) for group in groups]
        totals = edit.vector(*(edit("ReduceSum", part) for part in inner))
    else:
        inner = [[sizes[index] for index in group] for group in groups]
        totals = [sum(sizes[index] for index in group) for group in groups]
    parts = enumerate(split(totals, len(groups)))
    return [result for place, part in parts for result in _split(edit, part, inner[place], len(groups[place]))]
