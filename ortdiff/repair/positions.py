"""Find the nodes that compute with positions and sizes, which float16 rounds from 2,049 on.

This reads the graph alone, so it holds for lengths that were never tried.
"""

import onnx_ir as ir

from ortdiff.repair.draft import Draft, is_weight
from ortdiff.repair.float32 import MOVING
from ortdiff.repair.retype import float_type, uses_type
from ortdiff.repair.schemas import is_op, op_set

_COUNTING = ("Shape", "Size", "Range", "NonZero", "ArgMax", "ArgMin")
_ARITHMETIC = MOVING | op_set(
    "Abs Add Ceil Clip CumSum Div Einsum Exp Floor Log MatMul Max Min Mod Mul Neg Pow Reciprocal ReduceMax ReduceMin "
    "ReduceProd ReduceSum Round Sqrt Sub"
)
# Here an error of one in the position changes the result altogether.
_DECIDING = op_set("Sin Cos Tan Floor Ceil Round Mod Range Equal Less LessOrEqual Greater GreaterOrEqual Resize")
_INTEGERS = (ir.DataType.INT32, ir.DataType.INT64)


def position_nodes(draft: Draft, dtype: ir.DataType, *, only_deciding: bool = False) -> list[str]:
    """Those that use `dtype`. With `only_deciding`, not a size that merely scales something."""
    order = list(draft.model.graph.all_nodes())
    counts = {value for graph in draft.model.graphs() for value in graph.inputs if _may_count(value)}
    fixed = {value for value in draft.values() if value.const_value is not None and not is_weight(value)}
    found: set[ir.Node] = set()
    for node in order:
        if is_op(node, "Log") and dtype == ir.DataType.FLOAT16:
            # It shrinks the rounding. Its constants are already rounded, and suit float16 better than float32.
            continue
        data = _data(node)
        is_plain = all(value in counts or value in fixed or not float_type(value) for value in data)
        counted = not counts.isdisjoint(data)
        if is_op(node, *_COUNTING) or (node.op_type in _ARITHMETIC and is_plain and (counted or is_op(node, "CumSum"))):
            counts.update(node.outputs)
        elif node.op_type in _ARITHMETIC and is_plain and not node.op_type.startswith("Gather"):
            fixed.update(node.outputs)
        if not is_op(node, "Shape", "Size", "ArgMax", "ArgMin", "NonZero") and (
            not counts.isdisjoint(node.outputs) or (counted and is_plain and node.op_type in _DECIDING)
        ):
            found.add(node)

    pending = [node for node in found if not only_deciding or _decides(node)]
    pending += [
        maker
        for node in order
        if is_op(node, "Resize", "Upsample")
        for value in node.inputs[1:]
        if value in counts and value and (maker := value.producer())
    ]
    chosen = set(pending)
    while pending:
        for value in _data(pending.pop()):
            maker = value.producer()
            if maker and maker not in chosen and float_type(value) and (value in counts or value in fixed):
                chosen.add(maker)
                pending.append(maker)
    return [
        node.name or "" for node in order if node in chosen and uses_type(node, dtype) and not is_op(node, "Constant")
    ]


def _may_count(value: ir.Value) -> bool:
    return (
        isinstance(value.type, ir.TensorType) and value.dtype in _INTEGERS and "mask" not in (value.name or "").lower()
    )


def _data(node: ir.Node) -> list[ir.Value]:
    """Without the shapes, indices and conditions that only say where the data goes."""
    inputs = [value for value in node.inputs if value is not None]
    if is_op(node, "Where"):
        return inputs[1:]
    takes_one = (node.op_type in MOVING and node.op_type != "Concat") or node.op_type.startswith(("Reduce", "CumSum"))
    return inputs[:1] if takes_one else inputs


def _decides(node: ir.Node) -> bool:
    to_integer = is_op(node, "Cast") and node.outputs[0].dtype in _INTEGERS
    return to_integer or node.op_type in _DECIDING
