"""Take a float remainder from an exact quotient, where WGSL takes it from one that may be off by one.

Domain: Mod in float32. The result is the CPU's for operands between 2⁻⁴⁰ and 2⁴⁰ whose quotient is below 2²³. Other
operands give what they gave.
"""

from ortdiff.repair import exact
from ortdiff.repair.edit import Edit
from ortdiff.repair.rewrites import rewrite

_WHOLE = 2.0**23


@rewrite("exact-remainder", "takes its remainder from an exact quotient")
def exact_remainder(edit: Edit) -> None:
    edit.expect("Mod")
    dividend, divisor = edit.input(), edit.input(1)
    above, below = edit("Abs", dividend), edit("Abs", divisor)
    rest = exact.residual(edit, above, edit("Floor", exact.quotient(edit, above, below)), below)
    rest = edit("Where", edit("Less", rest, 0.0), edit("Add", rest, below), rest)  # the quotient was rounded up
    signed = edit("Where", edit("Less", dividend, 0.0), edit("Neg", rest), rest)
    has_fraction = edit("Less", above, edit("Mul", below, _WHOLE))
    is_covered = exact.is_moderate(edit, edit("Where", has_fraction, above, 0.0), below)
    # Where it is not needed, the Mod gets a zero, which no GPU divides wrongly.
    edit.finish(edit("Where", is_covered, signed, edit.again(edit("Where", is_covered, 0.0, dividend), divisor)))
