"""A correct node that makes a small error large."""

import math
from collections.abc import Sequence

import numpy as np

from ortdiff.evidence import Gain
from ortdiff.judge import ops, steps
from ortdiff.judge.observation import Charge, charge
from ortdiff.judge.wgsl import FLOAT32, Precision
from ortdiff.model.graph import Array, Node

LARGE_ERROR = 2.5e-4  # a quarter of the default tolerance
GAIN = 30  # a sum of a thousand terms that cancel has as much, and is ordinary


def amplification(
    node: Node,
    inputs: Sequence[Array],
    error_in: float,
    error_out: float,
    precision: Precision,
    simulated: bool = False,
) -> Charge | None:
    """Errors are shares of a tensor's range; infinite for a stray NaN or another shape."""
    large = LARGE_ERROR if precision is FLOAT32 else GAIN * precision.eps
    if node.op in ops.ROUNDING | ops.CASTING and steps.is_step(node, inputs):
        large = 1e-9  # a whole step is large, whatever the range
    if error_in == math.inf or error_out < max(large, GAIN * error_in):
        return None
    gain = Gain(error_in, error_out, simulated=simulated)
    if steps.is_step(node, inputs):
        gain = Gain(error_in, error_out, "step", None, simulated)
    elif node.op in ops.PERIODIC:
        gain = Gain(error_in, error_out, "angle", float(np.nanmax(np.abs(inputs[0]))), simulated)
    elif node.op in ("Add", "Sub"):
        gain = Gain(error_in, error_out, "cancellation", None, simulated)
    elif node.op in ("Div", "Reciprocal"):
        magnitudes = np.abs(inputs[-1], dtype=np.float32)
        if GAIN * (smallest := float(np.nanmin(magnitudes))) < np.nanmax(magnitudes):
            gain = Gain(error_in, error_out, "divisor", smallest, simulated)
    return charge("amplifier/gain", [node], gain, size=min(error_out, 1e9))
