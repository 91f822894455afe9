"""Expand a node's inputs to their full shape first, so that its kernel has nothing to broadcast.

Domain: elementwise ops, MatMul of batches, the bias of a Gemm and that of an attention op, on any values.
"""

from functools import reduce

import onnx_ir as ir

from ortdiff.repair.draft import Unfit
from ortdiff.repair.edit import Edit, rank_of, require
from ortdiff.repair.rewrites import rewrite
from ortdiff.repair.schemas import op_set

_ELEMENTWISE = op_set(
    "Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mod Mul Or Pow PRelu Sub Sum Where Xor"
)
_BIAS_POSITIONS = {"MultiHeadAttention": 5, "Attention": 5, "GroupQueryAttention": 10}


@rewrite("explicit-broadcasts", "gets its inputs at their full shape", cost=15)
def explicit_broadcasts(edit: Edit) -> None:
    node = edit.node
    if node.op_type in _ELEMENTWISE:
        inputs = [edit.input(position) for position in range(len(node.inputs))]
        shape = edit("Shape", reduce(lambda wide, value: edit("Expand", wide, edit("Shape", value)), inputs))
        for position, value in enumerate(inputs):
            edit.feed(position, edit("Expand", value, shape))
    elif node.op_type == "MatMul":
        left, right = edit.input(0), edit.input(1)
        require(min(rank_of(left), rank_of(right)) >= 2 and max(rank_of(left), rank_of(right)) > 2)
        edit.feed(0, edit("Expand", left, _batch_of(edit, right)))
        edit.feed(1, edit("Expand", right, _batch_of(edit, left)))
    elif node.op_type == "Gemm":
        rows, columns = edit.setting("transA", 0), 1 - edit.setting("transB", 0)
        shape = edit.vector(edit.sizes(edit.input(0), [rows]), edit.sizes(edit.input(1), [columns]))
        edit.feed(2, edit("Expand", edit.input(2), shape))
    elif node.domain and node.op_type in _BIAS_POSITIONS:
        position = _BIAS_POSITIONS[node.op_type]
        shape = edit.vector(edit.sizes(edit.input(), [0]), [edit.setting("num_heads"), 1, 1])
        edit.feed(position, edit("Expand", edit.input(position), shape))
    else:
        raise Unfit


def _batch_of(edit: Edit, value: ir.Value) -> ir.Value:
    return edit.vector(edit.sizes(value, range(rank_of(value) - 2)), [1, 1])
