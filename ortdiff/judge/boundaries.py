"""Flips that happened: a boundary error if the operands belonged on the boundary, otherwise chance."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ortdiff.evidence import Flip
from ortdiff.judge import ops, steps
from ortdiff.judge.hazards import element, flip_charge, is_deliberate, locate, operands_at, own_arithmetic
from ortdiff.judge.metrics import largest_finite
from ortdiff.judge.observation import Charge, History, charge_elements, operands, where
from ortdiff.judge.tolerance import is_whole
from ortdiff.judge.trail import Trail
from ortdiff.judge.wgsl import FLOAT16, is_float
from ortdiff.model.graph import Array, Node, Value

_FEW_ULPS = 8  # a handful of roundings between the source and the step


def inherited_flips(
    trail: Trail, actual: Mapping[str, Value], replayed: Sequence[Array], history: History
) -> Charge | None:
    """A finding, if the step is right and most of its flips come from operands a few ULP off a boundary."""
    step, precision = trail.step, trail.precision
    read = [name for node in (*trail.nodes, step) for name in node.reads]
    if any(a.shape != b.shape for a, b in zip(operands(read, actual), operands(read, trail.values), strict=True)):
        return None  # a second model is not healed, and may have parted ways
    expected_inputs, expected = trail.inputs(step), operands(step.outputs, trail.values)
    positions, given = steps.operand_positions(step), operands(step.inputs, actual)
    inputs = [given[i] if i in positions else value for i, value in enumerate(expected_inputs)]
    if step.op in ("GridSample", "TopK"):  # only the deciding operand may differ
        replayed = trail.evaluate(step, inputs)
    flipped = steps.flips(step, expected_inputs, replayed, expected)
    if not flipped.any():
        return None
    if precision is FLOAT16 and not (flipped & steps.flips(step, inputs, replayed, _in_own_types(trail, actual))).any():
        flip = _with_outcome(Flip(where(flipped), step.op, "", (), None, None), step, replayed, expected, flipped)
        return charge_elements("reference/float16-tie", [step], flip, None, flipped)

    offsets = [np.abs(inputs[i] - value) if i in positions else 0.0 for i, value in enumerate(expected_inputs)]
    ulps = [_FEW_ULPS * precision.eps * np.abs(value) if is_float(value) else 0.0 for value in expected_inputs]
    reach = [np.maximum(2 * radius, few) for radius, few in zip(trail.radii(), ulps, strict=True)]
    edge = steps.edge_of(step, expected_inputs, reach, precision)
    moved = steps.edge_of(step, expected_inputs, offsets, precision).radius
    on_boundary = flipped & edge.at_risk() & (moved <= edge.radius)
    if 2 * np.count_nonzero(on_boundary) <= np.count_nonzero(flipped) or not is_deliberate(trail, edge):
        return None

    operand_index, shape = locate(trail, edge, int(on_boundary.argmax()))
    source, origin = trail.source_of(operand_index, shape, history.inexact) or (history.suspect or step, None)
    if origin is None:
        position = max(positions, key=lambda position: float(np.max(offsets[position])))
        here, there = (element(side[position], operand_index, shape) for side in (inputs, expected_inputs))
        flip = Flip(where(flipped), step.op, "", (), there, here)
    else:
        here, there = (operands(source.outputs, side)[0].flat[origin] for side in (actual, trail.values))
        flip = Flip(where(flipped), step.op, source.op, operands_at(trail, source, origin), there, here)
    return flip_charge("boundary", source, step, _with_outcome(flip, step, replayed, expected, on_boundary), flipped)


def own_flips(
    trail: Trail, inputs: Sequence[Array], actual: Sequence[Array], replayed: Sequence[Array]
) -> Charge | None:
    """For a step that divides by itself: its flips on the same inputs, if the division explains every one."""
    step = trail.step
    flipped = steps.flips(step, inputs, actual, replayed)
    edge = steps.edge_of(step, inputs, [0.0] * len(inputs), trail.precision)
    if not flipped.any() or (flipped & ~edge.at_risk()).any() or not _one_step_apart(step, inputs, actual, replayed):
        return None
    flip = _with_outcome(own_arithmetic(step, inputs, edge, flipped), step, actual, replayed, flipped)
    if is_deliberate(trail, edge):
        return flip_charge("boundary", step, step, flip, flipped)
    return charge_elements("amplifier/chance-flip", [step], flip, None, flipped)


def outgrows_float16(trail: Trail) -> bool:
    """Then rounding to float16 loses whole steps, which is no tie: the CPU is the side that is right."""
    step = trail.step
    deciding = operands([step.inputs[position] for position in steps.operand_positions(step)], trail.values)
    if step.op in ops.ROUNDING | ops.CASTING and any(largest_finite(each) >= 1 / FLOAT16.eps for each in deciding):
        return True  # from here on it has no fractions
    on_the_way = operands([name for node in trail.nodes for name in node.reads], trail.values)
    return any(
        is_whole(value) and (value != value.astype(np.float16)).any()
        for value in (*deciding, *on_the_way)
        if value.size
    )


def _in_own_types(trail: Trail, actual: Mapping[str, Value]) -> list[Array]:
    """The step as ONNX defines it: each node of its trail is exact, and its result is then rounded to its type."""
    nodes, values = [*trail.nodes, trail.step], dict[str, Value]()

    def rounded(name: str, value: Array) -> Array:
        return value.astype(own.dtype) if is_float(own := actual.get(name)) else value

    for node in nodes:
        unknown = [name for name in node.reads if name not in values]
        values |= {
            name: rounded(name, value) for name, value in zip(unknown, operands(unknown, trail.values), strict=True)
        }
        results = trail.evaluate(node, operands(node.inputs, values))
        values |= {name: rounded(name, value) for name, value in zip(node.outputs, results, strict=True)}
    return operands(trail.step.outputs, values)


def _one_step_apart(step: Node, inputs: Sequence[Array], actual: Sequence[Array], replayed: Sequence[Array]) -> bool:
    if step.op == "GridSample":
        return bool(np.isin(actual[0][actual[0] != replayed[0]], np.append(inputs[0], 0)).all())
    first, second = (steps.decisions(step, outputs).astype(np.float64) for outputs in (actual, replayed))
    distance = np.abs(first - second)
    if step.op == "Mod":
        slack = 4 * np.spacing(np.abs(inputs[0]))
        return bool((np.minimum(distance, np.abs(distance - np.abs(inputs[1]))) <= slack).all())
    scales_agree = step.op == "QuantizeLinear" or np.isclose(actual[1], replayed[1], rtol=1e-6, atol=0)
    return bool((distance <= 1).all() and scales_agree)


def _with_outcome(flip: Flip, step: Node, actual: Sequence[Array], expected: Sequence[Array], mask: Array) -> Flip:
    got, wanted = (steps.decisions(step, outputs).flat[int(mask.argmax())] for outputs in (actual, expected))
    return replace(flip, got=got, expected=wanted)
