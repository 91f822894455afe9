"""`judge`: the one entry for the walk, a second model, localisation and reproducers."""

from collections.abc import Iterator
from dataclasses import replace

from ortdiff.evidence import TargetError
from ortdiff.judge import boundaries, ops, steps
from ortdiff.judge.amplifiers import amplification
from ortdiff.judge.division import divisor_hazard
from ortdiff.judge.hazards import boundary_hazard
from ortdiff.judge.kernel import judge_kernel
from ortdiff.judge.observation import Charge, Cpu, Observation, Ruling, charge, operands
from ortdiff.judge.predictions import Sight, predict, unfit_for_float16
from ortdiff.judge.stretch import judge_stretch
from ortdiff.judge.trail import Trail
from ortdiff.judge.wgsl import FLOAT16, FLOAT32, is_float, precision_of


def judge(observation: Observation, cpu: Cpu) -> Ruling:
    """Was an error made here, or made large here, and could one be on another GPU?"""
    node, actual, expected = observation.nodes[-1], observation.actual, observation.expected
    on_trail = [
        actual.get(earlier.outputs[0]) for earlier in observation.history.trail if earlier.op not in ops.CASTING
    ]
    deciding = [actual.get(node.inputs[position]) for position in steps.operand_positions(node)]
    values = actual if expected is None else expected
    trail = Trail(node, observation.history.trail, values, precision_of(*on_trail, *deciding), cpu.evaluate)
    ruling = _made_here(observation, trail, cpu)
    if expected is None:
        return ruling
    if observation.replayed is not None and observation.error is None:
        ruling = _made_large_here(observation, trail, ruling)
    hazards = [*_foreseen(observation, trail, cpu)]
    return replace(ruling, charges=[*ruling.charges, *hazards]) if hazards else ruling


def _made_here(observation: Observation, trail: Trail, cpu: Cpu) -> Ruling:
    nodes, replayed, coarseness = observation.nodes, observation.replayed, observation.coarseness
    if replayed is None:  # an inherited error, such as an index out of range, stops the CPU too
        return Ruling()
    if observation.error is not None:
        return Ruling([charge("fault/target-error", nodes, TargetError(observation.error), "avoid-kernel", size=1.0)])
    if all(observation.actual.get(name) is replayed[name] for name in observation.seen):
        return Ruling()
    if len(nodes) > 1 or nodes[0].subgraphs or coarseness.levels:
        return judge_stretch(observation, cpu)
    ruling = judge_kernel(observation, trail, cpu)
    if ruling.fault and coarseness.other_weights and coarseness.precision is not FLOAT32:
        return judge_stretch(observation, cpu)  # rounded weights may yet explain it
    return ruling


def _made_large_here(observation: Observation, trail: Trail, ruling: Ruling) -> Ruling:
    node, actual, history = trail.step, observation.actual, observation.history
    if not history.error_out or any(found.finding.kind != "amplifier" for found in ruling.charges):
        return ruling
    inputs, replayed = operands(node.inputs, actual), operands(node.outputs, observation.replayed or {})
    is_flippable = history.error_in and steps.is_step(node, inputs)
    if is_flippable and (flip := boundaries.inherited_flips(trail, actual, replayed, history)):
        if flip.finding.kind != "reference" or flip.wrong is None:
            return replace(ruling, charges=[flip])
        if not boundaries.outgrows_float16(trail):
            return replace(ruling, charges=[flip], free={**ruling.free, **dict.fromkeys(node.writes, flip.wrong)})
    # A wrong index is no small error.
    has_cause = is_float(actual[history.worst_input]) if history.error_in else any(ruling.local_errors.values())
    if ruling.charges or ruling.free or not has_cause or observation.coarseness.levels:  # that error is made here
        return ruling
    precision = precision_of(*inputs, *operands(node.outputs, actual))
    precision = observation.coarseness.precision if precision is FLOAT32 else precision
    found = amplification(node, inputs, history.error_in, history.error_out, precision)
    return replace(ruling, charges=[found]) if found else ruling


def _foreseen(observation: Observation, trail: Trail, cpu: Cpu) -> Iterator[Charge]:
    node, actual = trail.step, observation.actual
    if hazard := boundary_hazard(trail):
        yield hazard
    if node.op in ops.SHAPE_READERS or node.subgraphs:
        return
    precision = precision_of(*(actual.get(name) for name in (*node.inputs[:1], *node.writes)))
    outputs = operands(node.outputs, trail.values)
    gives_half = precision_of(actual.get(node.writes[0])) is FLOAT16
    feeds_divisor, feeds_atan = observation.history.feeds_divisor, observation.history.feeds_atan
    sight = Sight(node, trail.inputs(node), outputs, precision, gives_half, feeds_divisor, cpu, feeds_atan)
    if not observation.history.is_bookkeeping:
        yield from predict(sight)
    if precision is FLOAT16 and (hazard := divisor_hazard(node, sight.inputs, outputs[0])):
        yield hazard
    if observation.lists_unfit and (unfit := unfit_for_float16(sight)):
        yield unfit
