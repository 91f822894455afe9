"""Correct a quotient by its exact remainder, so that it is the CPU's although a GPU may divide 2.5 ULP off.

Domain: Div and Reciprocal in float32. On the CPU nothing changes, for any operands. A GPU gives the CPU's result, bit
for bit, for operands between 2⁻⁴⁰ and 2⁴⁰ and a divisor of up to 18 significant bits, such as any whole number below
262,144. With a longer divisor it is 1 ULP off in under one case of 100,000. Other operands give what they gave.
"""

from ortdiff.repair import exact
from ortdiff.repair.edit import Edit
from ortdiff.repair.rewrites import rewrite


@rewrite("exact-quotient", "corrects its quotient by the exact remainder")
def exact_quotient(edit: Edit) -> None:
    edit.expect("Div", "Reciprocal")
    is_div = edit.node.op_type == "Div"
    above, below = (edit.input(), edit.input(1)) if is_div else (edit.value(1.0, edit.input()), edit.input())
    edit.finish(exact.quotient(edit, above, below))
