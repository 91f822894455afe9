"""The test that a reproducer's script applies to an output: `numpy.isclose`, with a tolerance chosen for it."""

from dataclasses import dataclass

import numpy as np

from ortdiff.evidence import WrongForm, WrongValues
from ortdiff.judge.compare import wrong_form
from ortdiff.judge.observation import where
from ortdiff.judge.scale import scale_of
from ortdiff.judge.wgsl import is_float
from ortdiff.model.graph import Array

LOOSEST_RTOL = 0.01
_MARGIN = 4


@dataclass(frozen=True)
class Check:
    expected: Array
    atol: float
    rtol: float

    def complaint(self, actual: Array) -> WrongForm | WrongValues | None:
        if problem := wrong_form(actual, self.expected):
            return problem
        got, wanted = actual.astype(np.float64), self.expected.astype(np.float64)
        wrong = ~np.isclose(got, wanted, self.rtol, self.atol, equal_nan=True)
        if not wrong.any():
            return None
        first = wrong.argmax()
        return WrongValues(where(wrong), actual.flat[first], self.expected.flat[first], self.atol)


def check_for(actual: Array, expected: Array, *, guilty: bool) -> Check:
    """Well below a guilty output's error and well above an innocent one's, so that a repaired runtime passes."""
    errors = np.zeros(expected.shape)
    if actual.shape == expected.shape:
        errors = np.abs(actual.astype(np.float64) - expected)
    if not is_float(expected):
        largest = float(errors.max(initial=0))
        return Check(expected, largest // _MARGIN if guilty else largest, 0.0)
    typical = scale_of(expected).typical or 1.0
    shares = errors / (np.abs(expected, dtype=np.float64) + typical)
    share = float(np.max(shares, where=np.isfinite(shares), initial=0))
    if not guilty:
        rtol = max(LOOSEST_RTOL, _MARGIN * share)
    elif share and np.array_equal(np.isfinite(actual), np.isfinite(expected)):
        rtol = min(LOOSEST_RTOL, share / _MARGIN)
    else:
        rtol = LOOSEST_RTOL  # the shape or a NaN gives it away
    return Check(expected, _short(rtol * typical), _short(rtol))


def _short(value: float) -> float:
    return float(f"{value:.1e}")
