"""Move data with one plain Gather. The node itself moves int64 positions instead, which keeps it on the CPU.

Domain: the ops of `_OPS` without a reduction, of any type but int64, on any values.
"""

from ortdiff.repair.edit import INT64, Edit, dtype_of, require
from ortdiff.repair.rewrites import rewrite
from ortdiff.repair.schemas import Signature, has_cpu_kernel, op_set

_OPS = op_set(
    "Concat Expand Gather GatherElements GatherND Pad ScatterElements ScatterND Slice Split Tile Transpose Trilu Where"
)


@rewrite("lookup", "moves its data with one Gather", cost=23)
def lookup(edit: Edit) -> None:
    node = edit.node
    require(node.op_type in _OPS and edit.setting("reduction", "none") == "none")
    require(has_cpu_kernel(node, edit.draft.opset, INT64) and "value" not in node.attributes)
    signature, dtype = Signature(node, edit.draft.opset), dtype_of(node.outputs[0])
    require(dtype != INT64)
    table, start, inputs = [edit.cast(edit.value([0]), dtype)], edit.value(1), list(node.inputs)  # 0 is for padding
    for position, value in enumerate(node.inputs):
        if value is not None and signature.inputs[position] == signature.outputs[0]:
            end = edit("Add", start, edit("Size", value))
            inputs[position] = edit.reshape(edit("Range", start, end, 1), edit("Shape", value))
            table.append(edit("Reshape", value, [-1]))
            start = end
    flat = edit("Concat", *table, axis=0)
    places = edit.add(node.op_type, inputs, dict(node.attributes), len(node.outputs))
    edit.finish(*(edit("Gather", flat, place) for place in places))
