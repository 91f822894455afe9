"""Keep a node apart from its neighbours, so that the optimiser fuses nothing with it and it shares no buffer."""

import onnx_ir as ir

from ortdiff.repair.edit import Edit, require
from ortdiff.repair.retype import float_type
from ortdiff.repair.schemas import constant, subgraphs


def apart_from_readers(edit: Edit) -> None:
    node = edit.node
    require(not subgraphs(node) and any(map(float_type, node.outputs)))
    results = edit.add(node.op_type, node.inputs, dict(node.attributes), len(node.outputs), node.domain)
    pairs = zip(results, node.outputs, strict=True)
    edit.finish(*(_copied(edit, result) if float_type(old) else result for result, old in pairs))


def apart_from_inputs(edit: Edit) -> None:
    computed = [
        position for position, value in enumerate(edit.node.inputs) if float_type(value) and not constant(value)
    ]
    require(computed)
    for position in computed:
        edit.feed(position, _copied(edit, edit.input(position)))


def _copied(edit: Edit, value: ir.Value) -> ir.Value:
    """The optimiser removes an Identity, and a Mul by one."""
    return edit("Neg", edit("Neg", value))
