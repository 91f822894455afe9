"""A correct node that makes a small error large."""

import math
from collections.abc import Sequence

import numpy as np

from ortdiff.analysis import ops, steps
from ortdiff.analysis.wgsl import FLOAT32, Precision
from ortdiff.model.graph import Node, Value
from ortdiff.report.data import Finding
from ortdiff.text import figure

LARGE_ERROR = 2.5e-4
_GAIN = 30


def amplification(
    node: Node, inputs: Sequence[Value], error_in: float, error_out: float, precision: Precision
) -> Finding | None:
    """Errors are shares of a tensor's range; infinite for a stray NaN or another shape."""
    large = LARGE_ERROR if precision is FLOAT32 else 30 * precision.eps
    if node.op in ops.ROUNDING | ops.CASTING and steps.is_step(node, inputs):
        large = 1e-9  # a whole step is large, whatever the range
    if error_in == math.inf or error_out < max(large, _GAIN * error_in):
        return None
    cause = f"error {figure(error_in)}" if error_in else "no error"
    effect = "a NaN, an infinity or another shape" if error_out == math.inf else figure(error_out)
    message = f"{cause} in, {effect} out"
    if reason := _reason(node, inputs):
        message += f"\n{reason}"
    return Finding("amplifier", [node.name], message, size=min(error_out, 1e9), tensor=node.writes[0])


def _reason(node: Node, inputs: Sequence[Value]) -> str | None:
    if steps.is_step(node, inputs):
        return "noise crossed a boundary by chance"
    if node.op in ("Sin", "Cos", "Tan"):
        return (
            f"its argument reaches {figure(float(np.nanmax(np.abs(inputs[0]))))}, so a last-bit error shifts the phase"
        )
    if node.op in ("Div", "Reciprocal"):
        return f"its divisor comes as near to zero as {figure(float(np.nanmin(np.abs(inputs[-1]))))}"
    if node.op in ("Add", "Sub"):
        return "nearly equal values cancel"
    return None
