"""Divisions for which WGSL has no bound: in float16, those by less than 2⁻¹⁴ or by more than 2¹⁴.

A GPU multiplies by the divisor's reciprocal, which then overflows, or is subnormal and may be flushed.
"""

from collections.abc import Sequence

import numpy as np

from ortdiff.evidence import Loss
from ortdiff.judge import ops
from ortdiff.judge.metrics import differences
from ortdiff.judge.observation import Charge, charge, charge_elements
from ortdiff.judge.tolerance import Tolerance
from ortdiff.judge.wgsl import FLOAT16, Evaluate, averaged_counts, is_float
from ortdiff.model.graph import Array, Node


def unbounded(node: Node, inputs: Sequence[Array], actual: Array, exact: Array, run: Evaluate) -> Array | None:
    """The elements of a float16 result that are off, and may be because of their divisor. None if there are none."""
    if node.op in ops.AVERAGING and actual.all():
        return None
    if (divisors := _divisors(node, inputs, exact, run)) is None or not (beyond := _is_beyond(divisors)).any():
        return None
    if node.op in ops.AVERAGING:  # a count is never small, and its sum is still to be judged
        beyond = beyond & (actual == 0)
    off = np.asarray(beyond & (differences(actual, exact) != 0))
    return off if off.any() else None


def lost_quotient(
    node: Node, inputs: Sequence[Array], actual: Array, exact: Array, off: Array, run: Evaluate
) -> Charge | None:
    """If the `unbounded` elements are far off."""
    got = np.where(off, actual, exact)
    if Tolerance(precision=FLOAT16).holds(got, exact):
        return None
    worst = int(np.nan_to_num(differences(got, exact), nan=np.inf).argmax())
    divisors = _divisors(node, inputs, exact, run)
    assert divisors is not None
    evidence = Loss(actual.flat[worst], exact.flat[worst], float(np.broadcast_to(divisors, exact.shape).flat[worst]))
    return charge("precision/divisor", [node], evidence, "float32", size=1.0)


def divisor_hazard(node: Node, inputs: Sequence[Array], exact: Array) -> Charge | None:
    """For a float16 node, on the reference's values."""
    if node.op not in ("Div", "Reciprocal") or not is_float(exact):
        return None
    divisors = np.abs(inputs[-1], dtype=np.float32)
    if not (beyond := _is_beyond(divisors) & (divisors > 0) & (divisors <= FLOAT16.largest)).any():
        return None
    at_risk = np.asarray(beyond & (np.abs(exact) <= FLOAT16.largest))  # an overflow is a finding of its own
    worst_case = np.where(at_risk, np.where(divisors < 1, np.float32(np.inf), 0), exact)
    if Tolerance(precision=FLOAT16).holds(worst_case, exact):
        return None
    worst = int(np.where(at_risk, np.nan_to_num(differences(worst_case, exact), nan=np.inf), -1).argmax())
    divisor = float(np.broadcast_to(divisors, exact.shape).flat[worst])
    evidence = Loss(worst_case.flat[worst], exact.flat[worst], divisor)
    return charge_elements("hazard/divisor", [node], evidence, "float32", at_risk)


def _divisors(node: Node, inputs: Sequence[Array], result: Array, run: Evaluate) -> Array | None:
    """Their magnitudes, which broadcast to the result."""
    if node.op in ("Div", "Reciprocal", "Mod", "Softsign"):
        return np.asarray(np.abs(inputs[-1], dtype=np.float32) + (node.op == "Softsign"))
    if node.op in ops.AVERAGING and inputs[0].size > 1 / FLOAT16.tiny:
        return averaged_counts(node, inputs, result, run)
    return None


def _is_beyond(divisors: Array) -> Array:
    return np.asarray((divisors < FLOAT16.tiny) | (divisors > 1 / FLOAT16.tiny))
