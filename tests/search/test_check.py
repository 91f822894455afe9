"""The tolerance that a reproducer's script is given."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ortdiff.evidence import WrongForm
from ortdiff.search.check import check_for
from tests.models import normal

TWOS = np.float32([2, 2, 2])


@given(st.floats(1e-5, 10), st.floats(1e-6, 1e6), st.integers(0, 99))
def test_it_catches_the_defect_and_not_an_error_ten_times_smaller(error, scale, index):
    expected = normal(100) * np.float32(scale)
    direction = np.where(np.arange(100) == index, np.abs(expected) + scale, 0).astype(np.float32)
    check = check_for(expected + np.float32(error) * direction, expected, guilty=True)
    assert check.complaint(expected + np.float32(error) * direction)
    assert check.complaint(expected + np.float32(min(error, 0.01) / 10) * direction) is None


@pytest.mark.parametrize(
    ("actual", "guilty", "rtol"),
    [
        ([2, 2, 2.016], True, 0.001),
        ([2, 2, 6], True, 0.01),
        ([np.nan, 2, 2.016], True, 0.01),
        ([2, 2], True, 0.01),
        ([2, 2, 2.004], False, 0.01),
        ([2, 2, 2.4], False, 0.4),
    ],
)
def test_it_is_four_times_from_the_error_and_at_most_a_hundredth_for_a_defect(actual, guilty, rtol):
    check = check_for(np.float32(actual), TWOS, guilty=guilty)
    assert (check.rtol, check.atol) == (rtol, 2 * rtol)
    assert bool(check.complaint(np.float32(actual))) == guilty


@pytest.mark.parametrize(("guilty", "atol"), [(True, 2), (False, 9)])
def test_whole_numbers_have_no_relative_tolerance(guilty, atol):
    check = check_for(np.array([1009, 5]), np.array([1000, 5]), guilty=guilty)
    assert (check.atol, check.rtol) == (atol, 0)


def test_another_shape_is_told_as_such():
    assert isinstance(check_for(TWOS, TWOS, guilty=False).complaint(TWOS[:1]), WrongForm)


@np.errstate(all="ignore")
def test_a_nan_for_an_infinity_leaves_the_other_elements_their_tolerance():
    assert check_for(np.float32([np.nan, 2]), np.float32([np.inf, 2]), guilty=True).rtol == 0.01
