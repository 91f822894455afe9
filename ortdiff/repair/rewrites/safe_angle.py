"""Give the Atan of 0/0 the angle that atan2 has there. Exporters spell atan2 as an Atan of a Div.

Domain: an Atan of a Div, in float16 or float32. Where both operands are zero the angle is 0, and not NaN. Subnormal
operands count as zero on a GPU that takes them so. All other operands give what they gave.
"""

from ortdiff.repair.edit import FLOAT32, Edit, dtype_of, require
from ortdiff.repair.retype import float_type
from ortdiff.repair.rewrites import rewrite
from ortdiff.repair.schemas import is_op


@rewrite("safe-angle", "gives an angle of 0 for 0/0, as atan2 does", "safe-angle")
def safe_angle(edit: Edit) -> None:
    edit.expect("Atan")
    division = edit.input().producer()
    require(is_op(division, "Div") and float_type(edit.input()) and edit.draft.opset >= 11)
    assert division is not None
    above, below = (edit.cast(value, FLOAT32) for value in division.inputs if value)
    is_empty = edit("Equal", edit("Add", edit("Abs", above), edit("Abs", below)), 0.0)
    angle = edit.again(edit("Div", above, edit("Where", is_empty, 1.0, below)))
    edit.finish(edit.cast(angle, dtype_of(edit.input())))
