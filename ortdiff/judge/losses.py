"""Results that float16 permits, and that are far from the exact ones all the same."""

from collections.abc import Sequence

import numpy as np

from ortdiff.evidence import Loss, LossySum, Overflow
from ortdiff.judge import ops
from ortdiff.judge.metrics import differences, largest_finite
from ortdiff.judge.observation import Charge, charge, where
from ortdiff.judge.scale import scale_of
from ortdiff.judge.sums import Checked
from ortdiff.judge.tolerance import DEFAULTS, Tolerance, is_whole
from ortdiff.judge.wgsl import FLOAT16, WHOLE_IN_FLOAT16
from ortdiff.model.graph import Array, Node

_CLAMPED_MASK = -9.9e3
_COUNTING = ops.CASTING | {"Range", "CumSum", "Add", "Sub", "Mul"}


def overflowed(actual: Array, exact: Array) -> Array:
    """Elements at the end of float16's range or beyond, where the target is not finite or saturates."""
    at_the_end = np.abs(exact) > FLOAT16.largest * (1 - FLOAT16.base_ulps * FLOAT16.eps)
    if not at_the_end.any():
        return np.asarray(at_the_end)
    saturated = (actual == np.sign(exact) * FLOAT16.largest) & (np.abs(exact) > FLOAT16.largest * (1 + FLOAT16.eps))
    return np.asarray(at_the_end & np.isfinite(exact) & (saturated | ~np.isfinite(actual)))


def overflow(nodes: Sequence[Node], name: str, exact: Array, lost: Array) -> Charge:
    values = exact[lost]
    is_mask = bool(((values < 0) & (values > -1.01 * FLOAT16.largest)).all())
    evidence = Overflow(where(lost), float(np.abs(values).max()), is_mask)
    return charge("precision/overflow", nodes, evidence, "float32", size=1.0, tensor=name)


def with_clamped_masks(exact: Array, actual: Array) -> Array:
    """For a converted model: its mask constants were clamped to -1e4, or to float16's lowest value."""
    clamped = (exact < -FLOAT16.largest) & (actual < _CLAMPED_MASK) & np.isfinite(actual)
    return np.where(clamped, actual, exact) if clamped.any() else exact


def loss(
    node: Node, name: str, actual: Array, exact: Array, errors: tuple[float, float], found: Checked
) -> Charge | None:
    """For a float16 result that is no fault. `errors` are its largest, and that as a share of the range."""
    largest, share = errors
    rule = "formula"
    if found.overflowing or not np.isfinite(largest):
        rule = "sum-overflow"
    elif largest >= 1 and node.op in _COUNTING and _counts_too_far(exact):
        rule = "whole-numbers"
    elif largest <= DEFAULTS[FLOAT16] * scale_of(exact).typical / 2 or Tolerance(precision=FLOAT16).holds(
        actual, exact
    ):
        return None
    elif largest <= FLOAT16.tiny:
        rule = "underflow"
    elif found.terms:
        rule = "sum-stall"
    worst = int(np.nan_to_num(differences(actual, exact), nan=np.inf).argmax())
    got, expected = actual.flat[worst], exact.flat[worst]
    is_sum = rule.startswith("sum")
    evidence = (
        LossySum(found.terms, got, expected, found.overflowing)
        if is_sum
        else Loss(got, expected, largest_finite(exact))
    )
    size = share if np.isfinite(share) else 1.0
    return charge(f"precision/{rule}", [node], evidence, "float32", size=size, tensor=name)


def _counts_too_far(exact: Array) -> bool:
    return largest_finite(exact) > WHOLE_IN_FLOAT16 and is_whole(exact) and scale_of(exact).mask_from > FLOAT16.largest
