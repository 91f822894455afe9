import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from ortdiff.judge.metrics import BLOCK, measure
from ortdiff.judge.tolerance import Tolerance


def plain_figures(actual, reference):
    """Element by element, with Python's exact integers."""
    differences, ratios, nonfinite = [], [], 0
    for t, r in zip(actual.ravel().tolist(), reference.ravel().tolist(), strict=True):
        if math.isfinite(t) and math.isfinite(r):
            differences.append(float(abs(t - r)))
            ratios += [abs(t - r) / abs(r)] if r else []
        elif t == r or (math.isnan(t) and math.isnan(r)):
            differences.append(0.0)
        else:
            nonfinite += 1
    if not differences:
        return None, None, None, None, nonfinite
    rtol = max(ratios) if ratios else None if any(differences) else 0.0
    return max(differences), rtol, np.mean(differences), np.median(differences), nonfinite


def assert_agrees(actual, reference):
    got = measure(actual, reference)
    figures = got.atol, got.rtol, got.avg_diff, got.median_diff, got.nonfinite
    for figure, plain in zip(figures, plain_figures(actual, reference), strict=True):
        assert figure == (None if plain is None else pytest.approx(plain, rel=1e-6, abs=1e-45))


@st.composite
def pairs(draw):
    dtype = draw(st.sampled_from(["float32", "float32", "float16", "bool", "int64", "uint64", "int8", "uint8"]))
    shape = draw(arrays.array_shapes(min_dims=0, min_side=0, max_side=5))
    reference, other = (draw(arrays.arrays(dtype, shape)) for _ in range(2))
    return np.where(draw(arrays.arrays(bool, shape)), reference, other), reference


@settings(max_examples=500)
@given(pairs())
def test_figures_agree_with_a_plain_computation(pair):
    assert_agrees(*pair)


@given(st.integers(2**53, 2**63 - 100), st.integers(1, 99), st.sampled_from([1, -1]))
def test_large_integers_differ_exactly(base, step, sign):
    assert measure(np.array([sign * (base + step)]), np.array([sign * base])).atol == step


@pytest.mark.parametrize("size", [BLOCK - 1, BLOCK, 2 * BLOCK + 1])
@pytest.mark.parametrize("special", [0.0, np.inf, np.nan])
def test_figures_hold_across_blocks(size, special):
    random = np.random.default_rng(size)
    reference = random.standard_normal(size).astype(np.float32)
    actual = reference + (1e-3 * random.standard_normal(size)).astype(np.float32)
    reference[-1] = special
    assert_agrees(actual, reference)


def test_measuring_leaves_the_tensors_alone():
    actual, reference = np.float32([3, 1, 2]), np.float32([0, 0, 1])
    measure(actual, reference)
    assert actual.tolist() == [3, 1, 2]


FINITE = arrays.arrays(np.float32, 6, elements=st.integers(-64, 64).map(lambda n: n / 8))


@settings(max_examples=200)
@given(FINITE, FINITE, st.sampled_from([0, 0.25, 1, 4]), st.sampled_from([None, 0, 0.125, 2]))
def test_tolerances_mean_what_they_do_in_isclose(actual, reference, atol, rtol):
    holds = Tolerance(atol, rtol).holds(actual, reference, measure(actual, reference))
    assert holds == np.allclose(actual, reference, atol=atol, rtol=rtol or 0)


@pytest.mark.parametrize(
    ("actual", "reference", "holds"),
    [
        ([1e-6, 2.0001e-6], [1e-6, 2e-6], True),
        ([1e-6, 2.1e-6], [1e-6, 2e-6], False),
        ([-1e9, -1e9, -1e9, 0.6], [-1e9, -1e9, -1e9, 0.5], False),
        ([0.9, 2e-9, 2e-9, 2e-9], [0.9, 6e-8, 0, 1e-9], True),
        ([4000, 3998], [4000, 3999], False),
        ([1.5, np.nan], [1.5, 1], False),
        ([1.5, np.nan], [1.5, np.nan], True),
    ],
)
def test_default_tolerance_follows_the_scale(actual, reference, holds):
    actual, reference = np.float32(actual), np.float32(reference)
    assert Tolerance().holds(actual, reference, measure(actual, reference)) == holds
