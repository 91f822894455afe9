"""Have a node read copies, so that the optimiser fuses nothing into it and it shares no buffer.

Domain: any node with a computed float input, on any values.
"""

from ortdiff.repair.edit import Edit, require
from ortdiff.repair.retype import float_type
from ortdiff.repair.rewrites import rewrite
from ortdiff.repair.schemas import constant


@rewrite("copy-inputs", "reads copies of its inputs", cost=14)
def copy_inputs(edit: Edit) -> None:
    computed = [place for place, value in enumerate(edit.node.inputs) if float_type(value) and not constant(value)]
    require(computed)
    for place in computed:
        edit.feed(place, edit.copy(edit.input(place)))
