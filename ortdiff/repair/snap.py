"""Treat a value within a few ULP of a boundary as on it: after a Log, Pow, Exp, mean or longer formula."""

import onnx_ir as ir

from ortdiff.repair.edit import Edit, require
from ortdiff.repair.retype import float_type
from ortdiff.repair.steps import ULP, raised, scaled, settle, trail, widen_trail

# WGSL bounds a Log near 1 absolutely, and a difference keeps the error of its larger operands.
_ABSOLUTE = ("Log", "Sub", "Add")


def snap(edit: Edit, ulps: float) -> None:
    require(edit.node.inputs and float_type(edit.input()))
    widen_trail(edit)
    value, op = edit.input(), edit.node.op_type
    least = 1.0 if any(node.op_type in _ABSOLUTE for node in trail(edit.node)) else 0.0
    if op in ("GreaterOrEqual", "Less"):
        edit.feed(0, raised(edit, value, ulps, least=least))
    elif op in ("LessOrEqual", "Greater"):
        edit.feed(0, raised(edit, value, -ulps, least=least))
    elif op == "Equal":
        reach = edit("Mul", edit("Add", edit("Abs", value), least), ulps * ULP)
        edit.finish(edit("Not", edit("Greater", edit("Abs", edit("Sub", value, edit.input(1))), reach)))
    else:

        def floor(factor: float) -> ir.Value:
            return edit("Floor", raised(edit, scaled(edit, value, factor), ulps, least=least))

        settle(edit, floor)
