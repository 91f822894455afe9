"""The tensors that hide scores from a Softmax by a huge negative number. Any such number does that as well."""

import numpy as np
import onnx_ir as ir

from ortdiff.judge import ops
from ortdiff.judge.wgsl import FLOAT16
from ortdiff.repair.draft import Draft
from ortdiff.repair.edit import contents
from ortdiff.repair.retype import float_type
from ortdiff.repair.schemas import is_op

# In float16 a mask is this, which leaves room to add a score, or a second mask, and stay finite.
MASK = FLOAT16.largest / 2
_CARRYING = ops.MOVING | ops.CASTING | {"Add", "Sub", "Mul", "Div", "Neg", "Min", "Max", "Clip", "ScatterND", "Sum"}
_ENDS = ops.SHAPE_READERS | {"Softmax", "Equal"}  # exports find the rows that are all masked by Equal


def masked(draft: Draft) -> set[ir.Value]:
    """The huge constants that lead only into a Softmax or the bias of an attention op, and all on their way there."""
    order = list(draft.model.graph.all_nodes())
    ending: set[ir.Value] = set()

    def ends(value: ir.Value) -> bool:
        return not value.is_graph_output() and all(_ends_at(use.node, use.idx, ending) for use in value.uses())

    for node in reversed(order):
        ending.update(filter(ends, node.outputs))
    found = {value for value in draft.values() if float_type(value) and ends(value) and _is_huge(value)}
    for node in order:
        if node.op_type in _CARRYING and not found.isdisjoint(node.inputs):
            found.update(filter(float_type, node.outputs))
    return found


def _ends_at(node: ir.Node, position: int, ending: set[ir.Value]) -> bool:
    if node.op_type in _ENDS or (node.op_type in ops.ATTENDING and position > 2):
        return True
    return node.op_type in _CARRYING and all(value in ending or not float_type(value) for value in node.outputs)


def _is_huge(value: ir.Value) -> bool:
    maker = value.producer()
    is_filled = maker is not None and is_op(maker, "ConstantOfShape") and "value" in maker.attributes
    array = maker.attributes["value"].value.numpy() if maker and is_filled else contents(value)
    return array is not None and bool(array.size) and bool(np.minimum(array.min(), -array.max()) <= -MASK)
