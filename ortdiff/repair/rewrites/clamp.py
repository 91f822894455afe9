"""Clamp the input of a function where its result has stopped changing. Formulas built on `exp` overflow much later.

Domain: Tanh, Erf and Sigmoid, on any number. A Sigmoid's result below 2e-35 becomes that; a NaN stays one on the CPU.
"""

from ortdiff.repair.edit import Edit
from ortdiff.repair.rewrites import rewrite

_SATURATED = {"Tanh": 10.0, "Erf": 4.0, "Sigmoid": 80.0}  # beyond this, float32 cannot tell the result from its limit


@rewrite("clamp", "clamps its input where the result has stopped changing", cost=7)
def clamp(edit: Edit) -> None:
    edit.expect(*_SATURATED)
    limit = _SATURATED[edit.node.op_type]
    edit.feed(0, edit("Clip", edit.input(), min=-limit, max=limit))
