"""Keep a node apart from its readers, so that the optimiser fuses nothing with it and it shares no buffer.

Domain: any node with a float result and no subgraph, on any values.
"""

from ortdiff.repair.edit import Edit, require
from ortdiff.repair.retype import float_type
from ortdiff.repair.rewrites import rewrite
from ortdiff.repair.schemas import subgraphs


@rewrite("unfuse", "is kept apart from the nodes that read it", cost=13)
def unfuse(edit: Edit) -> None:
    node = edit.node
    require(not subgraphs(node) and any(map(float_type, node.outputs)))
    results = edit.add(node.op_type, node.inputs, dict(node.attributes), len(node.outputs), node.domain)
    pairs = zip(results, node.outputs, strict=True)
    edit.finish(*(edit.copy(result) if float_type(old) else result for result, old in pairs))
