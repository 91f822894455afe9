"""Judge a stretch of nodes of which only the ends can be seen: a fused kernel, or another model's way to a tensor.

The reference has replayed the stretch from the target's tensors at its start. It replays it a few more times with
rounding noise after every node. What that noise cannot explain is a fault, unless float16 overflows on the way.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ortdiff.errors import CannotRun
from ortdiff.judge import losses, ops, steps
from ortdiff.judge.allowance import DRAWS, beyond, spread
from ortdiff.judge.amplifiers import amplification
from ortdiff.judge.compare import as_one_tensor, error_between, is_close, wrong_form
from ortdiff.judge.kernel import misshapen, wrong_values
from ortdiff.judge.metrics import differences
from ortdiff.judge.noise import TargetNoise
from ortdiff.judge.observation import Charge, Coarseness, Cpu, Observation, Ruling, operands
from ortdiff.judge.scale import scale_of
from ortdiff.judge.wgsl import FLOAT16, is_float
from ortdiff.model.graph import Array, Node, Value, free_names

_STEP_FACTOR = 4  # where whole steps flip, a draw shows their full size, and only their number varies


def judge_stretch(observation: Observation, cpu: Cpu) -> Ruling:
    charges, errors = [], {}
    for name in observation.seen:
        actual, replayed = observation.actual[name], (observation.replayed or {})[name]
        is_converted = observation.coarseness.other_weights and observation.coarseness.precision is FLOAT16
        if is_converted and is_float(actual) and is_float(replayed) and actual.shape == replayed.shape:
            replayed = losses.with_clamped_masks(replayed, actual)
        errors[name] = error_between(actual, replayed)
        charges.append(_end(observation, name, replayed, cpu))
    return Ruling([*filter(None, charges)][:1], errors)


def amplifier_in(nodes: Sequence[Node], start: Mapping[str, Value], coarseness: Coarseness, cpu: Cpu) -> Charge | None:
    """The first node that blows up rounding noise in a stretch."""
    noise, errors = TargetNoise(cpu, coarseness, 0), dict[str, float]()
    clean, noisy = dict(start), noise.start(nodes, start)
    with suppress(CannotRun):  # the noise sent an index out of range
        for node, _ in zip(cpu.each(nodes, clean), cpu.each(nodes, noisy, compute=noise), strict=True):
            error_in, error_out = track_error(node, noisy, clean, errors)
            inputs = operands(node.inputs, clean)
            if found := amplification(node, inputs, error_in, error_out, coarseness.precision, simulated=True):
                return found
    return None


def track_error(
    node: Node, actual: Mapping[str, Value], expected: Mapping[str, Value], errors: dict[str, float]
) -> tuple[float, float]:
    """Adds the node's outputs to `errors`, and returns the largest error that goes in and that comes out."""
    errors.update((name, error_between(actual[name], expected[name])) for name in node.writes)
    error_in = max((errors.get(name, 0.0) for name in node.reads), default=0.0)
    return error_in, max((errors[name] for name in node.writes), default=0.0)


def _end(observation: Observation, name: str, replay: Value, cpu: Cpu) -> Charge | None:
    nodes, coarseness = observation.nodes, observation.coarseness
    if not coarseness.levels and any(map(ops.quantises_inside, nodes)):
        coarseness = replace(coarseness, levels=127)
    draws = _draws(observation, name, coarseness, cpu)
    if form := wrong_form(observation.actual[name], replay):
        return (
            None
            if any(wrong_form(draw, replay) for draw in draws)
            else misshapen(observation.named or nodes, name, form)
        )
    actual, replayed, precision = as_one_tensor(observation.actual[name]), as_one_tensor(replay), coarseness.precision
    if is_close(actual, replayed, precision):
        return None
    allowed: Array = np.zeros(())
    if is_float(replayed):
        magnitude = np.nan_to_num(np.abs(replayed.astype(np.float64)), posinf=0) + scale_of(replayed).typical
        allowed = precision.base_ulps * precision.eps * magnitude + precision.tiny
    has_steps = coarseness.levels or any(steps.operand_positions(node) for node in nodes)
    factor = _STEP_FACTOR if has_steps or not is_float(replayed) else precision.spread_factor
    found, change = beyond(actual, replayed, allowed), np.zeros(())
    while found.wrong is not None and (drawn := next(draws, None)) is not None:
        draw = as_one_tensor(drawn)
        change = np.maximum(change, spread(replayed, [draw]))
        if draw.shape == replayed.shape:  # what noise turns into NaN is too ill-conditioned to judge
            change = np.where(np.isnan(differences(draw, replayed)), np.inf, change)
        found = beyond(actual, replayed, allowed + factor * (change.max() if has_steps else change))  # others may flip
    if found.wrong is None:
        return None
    overflow = _overflow_inside(observation, cpu) if precision is FLOAT16 else None
    return overflow or wrong_values(observation.named or nodes, name, actual, replayed, found)


def _draws(observation: Observation, name: str, coarseness: Coarseness, cpu: Cpu) -> Iterator[Value]:
    for draw in range(DRAWS):
        noise = TargetNoise(cpu, coarseness, draw)
        values = noise.start(observation.nodes, observation.actual)
        with suppress(CannotRun):  # the noise sent an index out of range
            for _ in cpu.each(observation.nodes, values, [name], noise):
                pass
            yield values[name]


def _overflow_inside(observation: Observation, cpu: Cpu) -> Charge | None:
    halves = observation.coarseness.halves
    values = {name: observation.actual[name] for name in free_names(observation.nodes)}
    for node in cpu.each(observation.nodes, values):
        for name, exact in zip(node.writes, operands(node.writes, values), strict=True):
            if is_float(exact) and (halves is None or name in halves) and not ops.is_exact(node):
                lost = np.isfinite(exact) & (np.abs(exact) > FLOAT16.largest)
                if lost.any() and exact[lost].max() > 0:  # a mask that overflows does no harm
                    return losses.overflow([node], name, exact, lost)
    return None
