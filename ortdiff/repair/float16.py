"""Convert a float32 model to float16, but for some nodes. Its inputs and outputs keep their types."""

from collections.abc import Iterable

import numpy as np
import onnx_ir as ir

from ortdiff.model.graph import Array
from ortdiff.repair.draft import Draft, is_weight, set_constant
from ortdiff.repair.edit import FLOAT16, FLOAT32, Edit, contents
from ortdiff.repair.float32 import MOVING, is_float_cast, joined
from ortdiff.repair.retype import Retyping, can_retype, float_type, read_types, stored_as, uses_type
from ortdiff.repair.schemas import is_op

MASKING = 1e9  # a constant this large stands for infinity, and float16's largest number does as well
_HALF = np.finfo(np.float16)
_STAYING = ("Bernoulli", "MelWeightMatrix", "Multinomial", "QuantizeLinear", "DequantizeLinear", "Range")


def narrow(draft: Draft, keep: Iterable[str]) -> list[str]:
    """Returns the nodes that still compute in float32. Weights become float16 even where such a node reads them."""
    floats = [node for node in draft.nodes.values() if uses_type(node, FLOAT32) and not is_op(node, "Constant")]
    unfit = {value for value in draft.values() if not _fits(value)}
    kept = {draft.nodes[name] for name in keep if name in draft.nodes}
    kept |= {node for node in floats if _must_stay(node, draft.opset) or not unfit.isdisjoint(node.inputs)}
    kept = {node for node in joined(draft, kept) if not _only_moves_weights(node, unfit)}
    nodes = {node for node in floats if node not in kept}
    before = read_types(draft)
    for value, dtype in before.items():
        array = contents(value)
        if array is None or dtype == FLOAT16 or value in unfit or value.is_graph_output():
            continue
        if is_weight(value) or all(_reads_narrow(use.node, use.idx, nodes) for use in value.uses()):
            set_constant(value, stored_as(array, FLOAT16))
    staying = [node.name or "" for node in floats if node in kept and not is_op(node, "Cast", "Shape", "If", "Loop")]
    for node in nodes:
        for position, array in enumerate(map(contents, node.inputs)):
            if array is not None and array.dtype == np.float32 and _reads_narrow(node, position, nodes):
                copy = Edit(draft, node).value(stored_as(array, FLOAT16))  # a Cast would make a mask infinite
                node.replace_input_with(position, copy)
    Retyping(draft, {node for node in nodes if not is_float_cast(node)}, FLOAT16, before).run()
    return staying


def computes_in_float16(draft: Draft) -> bool:
    return any(uses_type(node, FLOAT16) and node.op_type not in {*MOVING, "Constant"} for node in draft.nodes.values())


def _must_stay(node: ir.Node, opset: int) -> bool:
    if is_op(node, "If", "Shape", "Size"):
        return False
    return is_op(node, *_STAYING) or node.op_type.startswith("Random") or not can_retype(node, FLOAT16, opset)


def _reads_narrow(node: ir.Node, position: int, nodes: set[ir.Node]) -> bool:
    return node in nodes and not (is_op(node, "Resize", "Upsample") and position > 0)


def _only_moves_weights(node: ir.Node, unfit: set[ir.Value]) -> bool:
    """To look up an embedding in float32 would double the table in memory, for the same result."""
    data = [value for value in node.inputs if value and float_type(value)]
    return node.op_type in MOVING and bool(data) and all(is_weight(value) and value not in unfit for value in data)


def _fits(value: ir.Value) -> bool:
    """False for a constant that float16 would turn into another number altogether."""
    array = contents(value)
    if array is None or array.dtype != np.float32 or not array.size:
        return True
    peak = _peak(array)
    return bool(peak == 0 or _HALF.smallest_normal <= peak <= _HALF.max)


def _peak(array: Array) -> float:
    peak = max(float(array.max()), -float(array.min()))
    return peak if peak < MASKING else float(np.abs(array).max(initial=0, where=np.abs(array) < MASKING))
