"""Look ahead: on the reference's values alone, which steps could a conforming GPU flip?"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ortdiff.evidence import Flip, Number
from ortdiff.findings import Action
from ortdiff.judge import ops, resize, steps
from ortdiff.judge.corrected import without_corrected
from ortdiff.judge.observation import Charge, charge_elements, where
from ortdiff.judge.steps import Edge
from ortdiff.judge.trail import Trail
from ortdiff.judge.wgsl import FLOAT32, averaged_counts, is_float
from ortdiff.model.graph import Array, Node

_SCREENED_FROM = 1 << 16  # elements; following a trail costs several passes over each of its tensors
_SCREEN_ULPS = 16
_TRACED = 4  # elements


def boundary_hazard(trail: Trail) -> Charge | None:
    node, trail = trail.step, without_corrected(trail)
    if ops.is_nearest_resize(node):
        is_on_cpu = trail.result(node).dtype == np.uint8  # no WebGPU provider resizes those
        return None if is_on_cpu else resize.hazard(node, trail.inputs(node), trail.result(node))
    if not (trail.nodes or node.op in steps.DIVIDING) or not steps.is_step(node, inputs := trail.inputs(node)):
        return None
    if inputs[0].size > _SCREENED_FROM and not trail.starts_from_whole_numbers() and _looks_like_noise(node, inputs):
        return None
    edge = steps.edge_of(node, inputs, trail.radii(), trail.precision)
    edge = replace(edge, radius=np.where(edge.alike, 0.0, edge.radius))
    risky = edge.at_risk()
    if not risky.any() or not is_deliberate(trail, edge):
        return None
    index = int(risky.argmax())
    found = trail.source_of(*locate(trail, edge, index)) if edge.radius.flat[index] else None
    if found is None:
        return flip_charge("hazard", node, node, own_arithmetic(node, inputs, edge, risky), risky)
    source, origin = found
    flip = Flip(where(risky), node.op, source.op, (), None, None)
    if origin is not None:
        exact = trail.result(source).flat[origin]
        other = np.nextafter(exact, np.inf if node.op in ("Ceil", "Range", "Greater", "LessOrEqual") else -np.inf)
        flip = replace(flip, operands=operands_at(trail, source, origin), exact=exact, result=other)
    return flip_charge("hazard", source, node, flip, risky)


def flip_charge(kind: str, source: Node, step: Node, flip: Flip, mask: Array) -> Charge:
    """The pattern of a source and a step decides both the rule and the cure."""
    fix: Action
    if step.op in ops.COMPARING or step.op == "Sign":
        name, fix = "comparison", "margin"
    elif step.op in ops.RANKING:
        name, fix = "ranking", "round-scores"
    elif "Quantize" in step.op:
        name, fix = "quantiser", "off-ties"
    elif step.op == "GridSample":
        name, fix = "grid-sample", "pixel-centres"
    elif step.op == "Mod":
        name, fix = "remainder", "integer-remainder"
    elif source.op in ops.AVERAGING | {"Div", "Reciprocal"}:
        name, fix = "div-floor", "exact-quotient"
    else:
        name, fix = "function-floor", "snap"
    return charge_elements(f"{kind}/{name}", [source, step], flip, fix, mask)


def operands_at(trail: Trail, source: Node, index: int) -> tuple[Number, ...]:
    """What gives element `index` of an inexact op's result."""
    inputs, result = trail.inputs(source), trail.result(source)
    if source.op in ops.AVERAGING:
        inputs = [averaged_counts(source, inputs, result, trail.evaluate)]
    elif source.op in ("ReduceL2", "Softmax"):
        inputs = []
    return tuple(element(value, index, result.shape) for value in inputs)


def own_arithmetic(step: Node, inputs: Sequence[Array], edge: Edge, mask: Array) -> Flip:
    """What a step that divides by itself computes for the first of `mask`."""
    index, shape = int(mask.argmax()), edge.value.shape
    given = [] if step.op == "GridSample" else inputs[: 2 if step.op == "Mod" else 1]
    exact = np.float32(edge.value.flat[index])
    return Flip(where(mask), step.op, step.op, tuple(element(value, index, shape) for value in given), exact, None)


def element(tensor: Array, index: int, shape: tuple[int, ...]) -> Number:
    """The element of `tensor` that is broadcast to the flat `index` of `shape`."""
    found: Number = tensor.flat[0] if tensor.size == 1 else np.broadcast_to(tensor, shape).flat[index]
    return found


def is_deliberate(trail: Trail, edge: Edge) -> bool:
    """Whether the values on a boundary belong there, and are not noise that happens to lie there."""
    if trail.starts_from_whole_numbers() or not edge.is_coincidence():
        return True
    for index in np.flatnonzero(edge.at_risk())[:_TRACED]:  # noise over its own maximum is exactly 1
        source, origin = trail.source_of(*locate(trail, edge, int(index))) or (None, None)
        if source and source.op == "Div" and origin is not None and abs(trail.result(source).flat[origin]) == 1:
            return True
    return False


def locate(trail: Trail, edge: Edge, index: int) -> tuple[int, tuple[int, ...]]:
    """The operand's element behind a decision, and the shape that its flat index counts in."""
    if edge.operand_index is None:
        return index, edge.value.shape
    operand = trail.inputs(trail.step)[steps.operand_positions(trail.step)[0]]
    return int(edge.operand_index.flat[index]), operand.shape


def _looks_like_noise(node: Node, inputs: Sequence[Array]) -> bool:
    radii = [_SCREEN_ULPS * FLOAT32.eps * np.abs(value) + FLOAT32.tiny if is_float(value) else 0.0 for value in inputs]
    return steps.edge_of(node, inputs, radii, FLOAT32).is_coincidence()
