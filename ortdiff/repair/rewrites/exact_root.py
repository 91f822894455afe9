"""Correct a square root by its exact remainder, so that it is the CPU's although a GPU's may be tens of ULP off.

Domain: Sqrt, Pow by 0.5 and ReduceL2 in float32. On the CPU the result is the correctly rounded root, for any operand.
A GPU gives that too for squares between 2⁻⁴⁰ and 2⁴⁰: always where the root has up to 12 significant bits or is whole,
and else within 1 ULP. Other operands give what they gave.
"""

from ortdiff.repair import exact
from ortdiff.repair.edit import Edit, require, single_number
from ortdiff.repair.rewrites import rewrite


@rewrite("exact-root", "corrects its root by the exact remainder")
def exact_root(edit: Edit) -> None:
    edit.expect("Sqrt", "Pow", "ReduceL2")
    node, square = edit.node, edit.input()
    if node.op_type == "ReduceL2":
        require(not edit.setting("noop_with_empty_axes"))
        square = edit.add("ReduceSumSquare", node.inputs, dict(node.attributes))[0]
        guess = edit("Sqrt", square)
    else:
        require(node.op_type == "Sqrt" or single_number(edit.input(1)) == 0.5)
        guess = edit.again(*node.inputs)
    edit.finish(exact.root(edit, square, guess))
