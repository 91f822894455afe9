"""Give 0/0 before an Atan the angle that atan2 has there. Exporters spell atan2 as an Atan of a Div.

Domain: a Div in float16 or float32 that only Atans read. Where both operands are zero the angle is 0, and not NaN.
Subnormal operands count as zero on a GPU that takes them so. All other operands give what they gave.
"""

from ortdiff.repair.edit import Edit, require
from ortdiff.repair.retype import float_type
from ortdiff.repair.rewrites import rewrite
from ortdiff.repair.schemas import is_op


@rewrite("safe-angle", "gives an angle of 0 for 0/0, as atan2 does", "safe-angle")
def safe_angle(edit: Edit) -> None:
    edit.expect("Div")
    above, below, quotient = edit.input(), edit.input(1), edit.node.outputs[0]
    require(float_type(above) and edit.draft.opset >= 11 and not quotient.is_graph_output())
    require(all(is_op(reader, "Atan") for reader in quotient.consumers()))
    is_empty = edit("Equal", edit("Add", edit("Abs", above), edit("Abs", below)), 0.0)
    edit.feed(1, edit("Where", is_empty, 1.0, below))
