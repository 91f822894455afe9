"""Look ahead: on the reference's values alone, what could a conforming GPU get wrong?"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ortdiff.analysis import explain, ops, resize, steps
from ortdiff.analysis.allowance import is_float
from ortdiff.analysis.steps import Edge
from ortdiff.analysis.trail import Trail
from ortdiff.analysis.wgsl import FLOAT32
from ortdiff.analysis.wording import about_elements, how_many, number
from ortdiff.model.graph import Array, Node, Value
from ortdiff.report.data import Finding
from ortdiff.text import figure

LARGE_ANGLE = 1024.0  # from here, reducing it in float32 costs over 1e-4 of the result
_SCREENED_FROM = 1 << 16  # elements; following a trail costs several passes over each of its tensors
_SCREEN_ULPS = 16
_TRACED = 4  # elements
_PERIODIC = ("Sin", "Cos", "Tan")


def may_be_hazard(node: Node, trail: Sequence[Node]) -> bool:
    return bool(trail) or node.op in steps.DIVIDING or node.op in _PERIODIC or ops.is_nearest_resize(node)


def find_hazard(trail: Trail) -> Finding | None:
    node, inputs = trail.step, trail.inputs(trail.step)
    if node.op in _PERIODIC:
        return _large_angle(node, inputs[0])
    if ops.is_nearest_resize(node):
        return resize.hazard(node, inputs, trail.values[node.outputs[0]])
    if not steps.is_step(node, inputs):
        return None
    if inputs[0].size > _SCREENED_FROM and not trail.starts_from_whole_numbers() and _looks_like_noise(node, inputs):
        return None
    edge = steps.edge_of(node, inputs, trail.radii(), trail.precision)
    edge = replace(edge, radius=np.where(edge.twins, 0.0, edge.radius))
    risky = edge.at_risk()
    if not risky.any() or not is_deliberate(trail, edge):
        return None
    source, reason = _reason(trail, edge, int(risky.argmax()))
    message = f"{node.op} is on a boundary in {how_many(risky)}\n{reason}"
    return about_elements("hazard", [source, node], message, risky, explain.fix_for(source, node))


def is_deliberate(trail: Trail, edge: Edge) -> bool:
    """Whether the values on a boundary belong there, and are not noise that happens to lie there."""
    if trail.starts_from_whole_numbers() or not edge.is_coincidence():
        return True
    for index in np.flatnonzero(edge.at_risk())[:_TRACED]:  # noise over its own maximum is exactly 1
        source, origin = trail.source_of(*locate(trail, edge, int(index))) or (None, None)
        if (
            source
            and source.op == "Div"
            and origin is not None
            and abs(trail.values[source.outputs[0]].flat[origin]) == 1
        ):
            return True
    return False


def locate(trail: Trail, edge: Edge, index: int) -> tuple[int, tuple[int, ...]]:
    """The operand's element behind a decision, and the shape that its flat index counts in."""
    if edge.operand_index is None:
        return index, edge.value.shape
    operand = trail.inputs(trail.step)[steps.operand_positions(trail.step)[0]]
    return int(edge.operand_index.flat[index]), operand.shape


def _looks_like_noise(node: Node, inputs: list[Value]) -> bool:
    radii = [_SCREEN_ULPS * FLOAT32.eps * np.abs(value) + FLOAT32.tiny if is_float(value) else 0.0 for value in inputs]
    return steps.edge_of(node, inputs, radii, FLOAT32).is_coincidence()


def _reason(trail: Trail, edge: Edge, index: int) -> tuple[Node, str]:
    step = trail.step
    found = trail.source_of(*locate(trail, edge, index)) if edge.radius.flat[index] else None
    if found is None:
        own = explain.own_arithmetic(step, trail.inputs(step), edge.value, index)
        return step, f"{own}; a GPU that is one ULP off lands on the other side"
    source, origin = found
    if origin is None:
        return source, f"WGSL lets {source.op} be a few ULP off, which is enough to change the result"
    result = trail.values[source.outputs[0]]
    exact = result.flat[origin]
    other = np.nextafter(exact, np.inf if step.op in ("Ceil", "Range", "Greater", "LessOrEqual") else -np.inf)
    expression = explain.arithmetic(source, trail.inputs(source), result, origin)
    return (
        source,
        f"{expression} = {number(exact)} on the CPU; WGSL allows {number(other)}, and {step.op} may then flip",
    )


def _large_angle(node: Node, angles: Array) -> Finding | None:
    magnitudes = np.abs(angles)
    large = (magnitudes > LARGE_ANGLE) & np.isfinite(magnitudes)
    if not large.any():
        return None
    message = (
        f"its argument reaches {figure(float(magnitudes[large].max()))}; "
        f"WGSL promises {node.op.lower()} only on [-π, π]"
    )
    return about_elements("hazard", [node], message, large, "keep the phase within one period before it grows large")
