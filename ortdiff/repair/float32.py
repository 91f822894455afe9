"""Compute some nodes of a float16 model in float32. Their weights stay float16, and are cast when the model loads."""

from collections.abc import Iterable

import numpy as np
import onnx_ir as ir

from ortdiff.judge import ops
from ortdiff.repair.draft import Draft, set_constant
from ortdiff.repair.edit import FLOAT16, FLOAT32
from ortdiff.repair.retype import Retyping, can_retype, float_type, read_types, uses_type
from ortdiff.repair.schemas import is_op

MOVING = ops.MOVING | {"Cast"}
PRODUCTS = ops.PRODUCTS | {"GRU", "LSTM", "RNN"}


def widen(draft: Draft, names: Iterable[str]) -> list[str]:
    """Returns the nodes that changed: these, and those that would otherwise round a result between two of them."""
    chosen = {draft.nodes[name] for name in names if name in draft.nodes}
    nodes = {
        node for node in joined(draft, chosen) if uses_type(node, FLOAT16) and can_retype(node, FLOAT32, draft.opset)
    }
    changed = [name for name, node in draft.nodes.items() if node in nodes and not is_op(node, "Cast")]
    Retyping(draft, {node for node in nodes if not is_float_cast(node)}, FLOAT32, read_types(draft)).run()
    return changed


def widen_all(draft: Draft) -> None:
    """Inputs and outputs too, or a device would still need float16 for them."""
    before = read_types(draft)
    for value in (*draft.model.graph.inputs, *draft.model.graph.outputs):
        if before.get(value) == FLOAT16:
            before[value] = FLOAT32
    for value in draft.model.graph.inputs:
        if float_type(value) == FLOAT16:
            if value.const_value is not None:
                set_constant(value, value.const_value.numpy().astype(np.float32))
            value.type = ir.TensorType(FLOAT32)
    nodes = [
        node for node in draft.nodes.values() if uses_type(node, FLOAT16) and can_retype(node, FLOAT32, draft.opset)
    ]
    Retyping(draft, set(nodes), FLOAT32, before).run()


def is_float_cast(node: ir.Node) -> bool:
    return is_op(node, "Cast") and bool(float_type(node.inputs[0]) and float_type(node.outputs[0]))


def joined(draft: Draft, chosen: set[ir.Node]) -> set[ir.Node]:
    """With the gaps between them closed: any number of nodes that only move data, and one that is no product."""
    order = list(draft.model.graph.all_nodes())
    after = _reached(order, chosen, forwards=True)
    before = _reached(order[::-1], chosen, forwards=False)
    # A decision gains nothing from float16, and rounding its operand first can only flip it.
    chosen = chosen | {
        node
        for node in order
        if node.op_type in ops.COMPARING | ops.RANKING and not after.isdisjoint(_neighbours(node, forwards=False))
    }
    gaps = {
        node
        for node in order
        if node.op_type not in PRODUCTS
        and not after.isdisjoint(_neighbours(node, forwards=False))
        and not before.isdisjoint(_neighbours(node, forwards=True))
    }
    if not any(node.op_type not in MOVING for node in gaps - chosen):
        return chosen | gaps
    chosen = chosen | gaps
    return chosen | (_reached(order, chosen, forwards=True) & _reached(order[::-1], chosen, forwards=False))


def _reached(order: list[ir.Node], chosen: set[ir.Node], *, forwards: bool) -> set[ir.Node]:
    reached = set(chosen)
    for node in order:
        if node.op_type in MOVING and not reached.isdisjoint(_neighbours(node, forwards=not forwards)):
            reached.add(node)
    return reached


def _neighbours(node: ir.Node, *, forwards: bool) -> list[ir.Node | None]:
    """Along float tensors."""
    if forwards:
        return [reader for value in node.outputs if float_type(value) for reader in value.consumers()]
    return [value.producer() for value in node.inputs if value and float_type(value)]
