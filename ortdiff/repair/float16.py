"""Convert a float32 model to float16: all but some nodes, or only its weights. Inputs and outputs keep their types."""

from collections.abc import Collection, Iterable

import numpy as np
import onnx_ir as ir

from ortdiff.judge import ops
from ortdiff.judge.metrics import largest_finite
from ortdiff.judge.tolerance import is_whole
from ortdiff.judge.wgsl import WHOLE_IN_FLOAT16
from ortdiff.model.graph import Array
from ortdiff.model.halves import cast
from ortdiff.repair.draft import Draft, is_weight, set_constant
from ortdiff.repair.edit import FLOAT16, FLOAT32, Edit, contents
from ortdiff.repair.float32 import MOVING, PRODUCTS, is_float_cast, joined
from ortdiff.repair.masks import MASK, masked
from ortdiff.repair.retype import Retyping, can_retype, float_type, read_types, uses_type
from ortdiff.repair.schemas import is_op
from ortdiff.repair.steps import is_rounding, trail

_HALF = np.finfo(np.float16)
_STAYING = ("MelWeightMatrix", "QuantizeLinear", "DequantizeLinear", "Range", *ops.RANDOM)
_BIASED = ("Conv", "ConvTranspose", "Gemm", "LayerNormalization", "BatchNormalization", "InstanceNormalization")
_SMALL_WEIGHT = 64  # elements; a smaller factor of a product may hold frequencies or a colour space
_STORED = "in float16"  # of a constant's `meta`, which the copies of a draft share: None if it does not fit


def prepare(draft: Draft) -> None:
    """Converts each constant once, for all the copies of this draft."""
    masks = masked(draft)
    for value in draft.values():
        if (array := _floats_of(value)) is not None and _STORED not in value.meta:
            value.meta[_STORED] = _in_float16(array, value in masks, _is_bias(value))


def narrow(draft: Draft, keep: Iterable[str], exact: Collection[str] = ()) -> list[str]:
    """Returns the nodes that still compute in float32. Their weights become float16 too, but for the `exact` ones'."""
    prepare(draft)
    floats = [node for node in draft.nodes.values() if uses_type(node, FLOAT32) and not is_op(node, "Constant")]
    unfit = {value for value in draft.values() if value.meta.get(_STORED, True) is None}
    precise = {draft.nodes[name] for name in exact} | _deciding(draft)
    unfit |= {value for node in precise for value in node.inputs if value and is_weight(value)}
    kept = {draft.nodes[name] for name in keep if name in draft.nodes}
    kept |= {
        node for node in floats if _must_stay(node, draft.opset) or not unfit.isdisjoint((*node.inputs, *node.outputs))
    }
    kept = {node for node in joined(draft, kept) if not _only_moves_weights(node, unfit)}
    nodes = {node for node in floats if node not in kept}
    before = read_types(draft)
    for value in before:
        if (stored := value.meta.get(_STORED)) is None or value in unfit or value.is_graph_output():
            continue
        readers = [use for use in value.uses() if _reads_narrow(use.node, use.idx, nodes)]
        if (maker := value.producer()) and is_op(maker, "ConstantOfShape"):
            if maker in nodes:
                maker.attributes["value"] = ir.AttrTensor("value", ir.tensor(stored))
        elif is_weight(value) or len(readers) == len(value.uses()):
            set_constant(value, stored)
        else:
            for use in readers:  # a Cast would make a mask infinite
                use.node.replace_input_with(use.idx, Edit(draft, use.node).value(stored))
    staying = [node.name or "" for node in floats if node in kept and not is_op(node, "Cast", "Shape", "If", "Loop")]
    Retyping(draft, {node for node in nodes if not is_float_cast(node)}, FLOAT16, before).run()
    return staying


def narrow_weights(draft: Draft) -> None:
    """They are cast back when the model loads, so no device needs float16."""
    before = read_types(draft)
    for value in weights(draft):
        set_constant(value, value.meta[_STORED])
    Retyping(draft, (), FLOAT16, before).run()


def weights(draft: Draft) -> list[ir.Value]:
    """Those that float16 can hold, and that decide no rounding directly."""
    prepare(draft)
    deciding = _deciding(draft)

    def is_learned(value: ir.Value) -> bool:
        is_factor = any(node.op_type in PRODUCTS | {"Gather"} for node in value.consumers())
        size = value.const_value.size if value.const_value is not None else 0
        return (is_weight(value) or (is_factor and size > _SMALL_WEIGHT)) and deciding.isdisjoint(value.consumers())

    fitting = (value for value in draft.values() if value.meta.get(_STORED) is not None)
    return [value for value in fitting if is_learned(value) and not value.is_graph_output()]


def computes_in_float16(draft: Draft) -> bool:
    return any(uses_type(node, FLOAT16) and node.op_type not in {*MOVING, "Constant"} for node in draft.nodes.values())


def holds(draft: Draft, dtype: ir.DataType) -> bool:
    return any(float_type(value) == dtype for value in draft.values())


def _deciding(draft: Draft) -> set[ir.Node]:
    return {node for step in draft.nodes.values() if is_rounding(step) for node in trail(step)}


def _must_stay(node: ir.Node, opset: int) -> bool:
    if is_op(node, "If", "Shape", "Size"):
        return False
    return is_op(node, *_STAYING) or not can_retype(node, FLOAT16, opset)


def _reads_narrow(node: ir.Node, position: int, nodes: set[ir.Node]) -> bool:
    return node in nodes and not (is_op(node, "Resize", "Upsample") and position > 0)


def _only_moves_weights(node: ir.Node, unfit: set[ir.Value]) -> bool:
    """To look up an embedding in float32 would double the table in memory, for the same result."""
    data = [value for value in node.inputs if value and float_type(value)]
    return node.op_type in MOVING and bool(data) and all(is_weight(value) and value not in unfit for value in data)


def _floats_of(value: ir.Value) -> Array | None:
    """What a float32 constant holds, or what a ConstantOfShape fills it with."""
    maker = value.producer()
    if value.dtype != FLOAT32 or (maker and not is_op(maker, "Constant", "ConstantOfShape")):
        return None
    is_filled = maker is not None and maker.op_type == "ConstantOfShape" and "value" in maker.attributes
    return maker.attributes["value"].value.numpy() if maker and is_filled else contents(value)


def _is_bias(value: ir.Value) -> bool:
    """It is only added to a product or a norm, so that nothing is lost with it, however small it is."""
    return all(use.idx == 2 and (use.node.op_type in _BIASED) for use in value.uses())


def _in_float16(array: Array, is_mask: bool, is_bias: bool) -> Array | None:
    """None for a constant that float16 would turn into other numbers altogether."""
    if is_mask:
        array = np.asarray(np.where(np.isfinite(array), np.clip(array, -MASK, MASK), array))
    peak = largest_finite(array) if array.size else 0.0
    if peak > _HALF.max or (0 < peak < _HALF.smallest_normal and not is_bias):
        return None
    half = cast(array, np.float16)
    are_counts = peak > WHOLE_IN_FLOAT16 and not is_mask and array.size > 1 and is_whole(array)
    return None if are_counts and (half != array).any() else half
