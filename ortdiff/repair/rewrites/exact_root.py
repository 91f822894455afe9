"""Correct a square root by its exact remainder, so that it is the CPU's although a GPU's may be tens of ULP off.

Domain: Sqrt, Pow by 0.5 and ReduceL2 in float32. Squares between 2⁻⁴⁰ and 2⁴⁰ get the correctly rounded root: on the
CPU always, and on a GPU where the root has up to 18 significant bits, as a whole one has; else it is rarely 1 ULP off,
as the CPU's own Pow is. Other operands give what they gave.
"""

from ortdiff.repair import exact
from ortdiff.repair.edit import Edit, require, single_number
from ortdiff.repair.rewrites import rewrite


@rewrite("exact-root", "corrects its root by the exact remainder")
def exact_root(edit: Edit) -> None:
    edit.expect("Sqrt", "Pow", "ReduceL2")
    node = edit.node
    if node.op_type == "ReduceL2":
        require(not edit.setting("noop_with_empty_axes"))
        edit.finish(exact.root(edit, edit.add("ReduceSumSquare", node.inputs, dict(node.attributes))[0]))
    elif node.op_type == "Pow":  # which differs from Sqrt at −0 and −∞
        require(single_number(edit.input(1)) == 0.5)
        edit.finish(exact.root(edit, edit.input(), edit.again(*node.inputs)))
    else:
        edit.finish(exact.root(edit, edit.input()))
