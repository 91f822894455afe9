"""Store the CPU's result for a node that reads only constants, such as the Reciprocal of a number.

Domain: any such node of float32 with one output and no weight. The result is the CPU's, bit for bit.
"""

from ortdiff.repair.draft import is_weight
from ortdiff.repair.edit import FLOAT32, Edit, contents, dtype_of, require
from ortdiff.repair.rewrites import rewrite
from ortdiff.repair.steps import on_cpu


@rewrite("constants", "is replaced by the CPU's result, which is constant")
def constants(edit: Edit) -> None:
    node = edit.node
    require(len(node.outputs) == 1 and dtype_of(node.outputs[0]) == FLOAT32)
    require(node.inputs and all(contents(value) is not None and not is_weight(value) for value in node.inputs if value))
    edit.finish(edit.value(on_cpu(edit, [node], {})))
