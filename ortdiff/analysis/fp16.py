"""What float16 cannot hold."""

from collections.abc import Sequence

import numpy as np

from ortdiff.analysis import ops
from ortdiff.analysis.wgsl import FLOAT16
from ortdiff.analysis.wording import how_many
from ortdiff.model.graph import Array, Node, Value
from ortdiff.text import figure

FIX = "keep this node and its readers in float32; --fp16 on the float32 model lists all such nodes"
LARGEST = 65504.0
_HEADROOM = 0.95  # the narrow model's values drift a little
_EXACT_WHOLE_NUMBERS = 2048


def overflow(actual: Array, exact: Array) -> str | None:
    if actual.dtype != np.float16:
        return None
    lost = ~np.isfinite(actual) & np.isfinite(exact) & (np.abs(exact) > LARGEST)
    if not lost.any():
        return None
    peak = figure(float(np.abs(exact[lost]).max()))
    message = f"overflows float16: values reach {peak}, beyond 65,504, in {how_many(lost)}"
    if ((exact[lost] < 0) & (exact[lost] > -1.01 * LARGEST)).all():
        message += "\nthis looks like a score plus a mask of -65,504; a mask of -1e4 leaves room"
    return message


def underflow(actual: Array, exact: Array) -> str | None:
    """Only where the whole tensor is that small: a softmax loses its tail harmlessly."""
    peak = _peak(exact)
    if not 0 < peak < FLOAT16.tiny or np.abs(actual - exact).max() < 0.01 * peak:
        return None
    return f"underflows float16: its largest value is {figure(peak)}, and full precision ends at 6.1e-5"


def why_unfit(node: Node, inputs: Sequence[Value], outputs: Sequence[Value]) -> str | None:
    """Why a float32 node would not survive conversion, judged by its values in this run."""
    if node.op in ops.SHAPE_READERS:
        return None
    floats = [value for value in (*outputs, *inputs) if isinstance(value, np.ndarray) and value.dtype == np.float32]
    for value in floats:
        if (peak := _peak(value)) > _HEADROOM * LARGEST:
            return f"overflows, reaching {figure(peak)}"
        if peak > _EXACT_WHOLE_NUMBERS and value.size > 1 and _holds_exact_counts(value):
            return f"rounds whole numbers up to {figure(peak)}"
        # A tiny addend, such as a norm's epsilon, matters only if the sum is tiny too.
        if 0 < peak < FLOAT16.tiny and (node.op not in ("Add", "Sub") or value is outputs[0]):
            return f"underflows, reaching only {figure(peak)}"
    if node.op in ("Div", "Reciprocal", "Log") and floats:
        magnitudes = np.abs(inputs[-1])
        if (smallest := float(magnitudes.min(where=magnitudes > 0, initial=1))) < 2**-24:
            return f"needs an operand of {figure(smallest)}, which becomes zero"
    return None


def _holds_exact_counts(value: Array) -> bool:
    return np.array_equal(value, np.round(value)) and not np.array_equal(value, value.astype(np.float16))


def _peak(value: Array) -> float:
    magnitudes = np.abs(value)
    peak = float(magnitudes.max(initial=0))
    return peak if np.isfinite(peak) else float(magnitudes.max(where=np.isfinite(magnitudes), initial=0))
