"""What the rewrites of a boundary share: the steps that round, and the arithmetic that leads to one."""

from collections.abc import Callable

import onnx_ir as ir

from ortdiff.repair.edit import Edit, dtype_of, require
from ortdiff.repair.float32 import MOVING, widen
from ortdiff.repair.retype import float_type
from ortdiff.repair.schemas import is_op, op_set

ULP = 2.0**-23  # of float32, at most, relative to the number
TRAIL_LENGTH = 8  # nodes

_ARITHMETIC = op_set(
    "Abs Add AveragePool Clip Div Exp GlobalAveragePool Log Max Mean Min Mul Neg Pow Reciprocal ReduceMean ReduceSum "
    "Relu Softmax Sqrt Sub"
)


def trail(step: ir.Node) -> list[ir.Node]:
    """The step and the arithmetic just before it, nearest first."""
    nodes, edge = {step: None}, [step]
    for _ in range(TRAIL_LENGTH):
        makers = (value.producer() for node in edge for value in node.inputs if value and float_type(value))
        edge = [maker for maker in makers if maker and maker.op_type in _ARITHMETIC | MOVING and maker not in nodes]
        nodes.update(dict.fromkeys(edge))
    return list(nodes)


def widen_trail(edit: Edit) -> None:
    """Float16 is too coarse to tell a value on a boundary from its neighbour."""
    nodes = trail(edit.node)
    if any(float_type(value) == ir.DataType.FLOAT16 for node in nodes for value in node.inputs):
        widen(edit.draft, [node.name or "" for node in nodes])


def is_rounding(node: ir.Node) -> bool:
    to_integer = is_op(node, "Cast", "CastLike") and dtype_of(node.outputs[0]).is_integer()
    return (to_integer or is_op(node, "Floor", "Ceil", "Round")) and float_type(node.inputs[0]) is not None


def settle(edit: Edit, floor: Callable[[float], ir.Value]) -> None:
    """Feed the step a multiple of 1/4 that it rounds as it should its operand. `floor(k)` is that of k × the operand.

    The mean of a floor and a ceiling is the number itself if it is whole, and else lies well inside the same interval.
    """
    require(is_rounding(edit.node))
    if edit.node.op_type == "Floor":
        edit.finish(floor(1.0))
    elif edit.node.op_type == "Ceil":
        edit.finish(edit("Neg", floor(-1.0)))
    else:
        factor = 2.0 if edit.node.op_type == "Round" else 1.0
        edit.feed(0, edit("Mul", edit("Sub", floor(factor), floor(-factor)), 0.5 / factor))


def scaled(edit: Edit, value: ir.Value, factor: float) -> ir.Value:
    return value if factor == 1 else edit("Mul", value, factor)


def raised(edit: Edit, value: ir.Value, ulps: float, *, least: float = 0.0) -> ir.Value:
    """Higher by some ULP of the value, or of `least` where the value is smaller."""
    size = edit("Abs", value)
    return edit("Add", value, edit("Mul", edit("Add", size, least) if least else size, ulps * ULP))
