"""Every permitted evaluation is no fault, and a wrong one is."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ortdiff.judge.allowance import check
from ortdiff.judge.wgsl import FLOAT16
from tests.judge.calibration import DATA, ORDERS, SUMS, Sum, Trial, add_up, data, one_too_large

TYPES = [np.float32, np.float16]
HALF = np.float16


@st.composite
def sums(draw, op, longest=16, kinds=DATA):
    length = 4 * round(2 ** draw(st.floats(1, longest - 2)))
    rows = 8 if length <= 2048 else 3
    return Sum(
        op, length, draw(st.sampled_from(kinds)), draw(st.sampled_from([*TYPES, HALF])), draw(st.integers(0, 999)), rows
    )


@pytest.mark.parametrize("op", SUMS)
@settings(max_examples=20)
@given(st.data())
def test_a_sum_in_any_order_is_no_fault(op, drawn):
    case, size = drawn.draw(sums(op)), drawn.draw(st.sampled_from([3, 4, 9, 16, 64, 100, 256]))
    for order in ORDERS:
        assert not case.trial.is_fault(case.computed(order, size)), order


@pytest.mark.parametrize("kind", DATA)
@pytest.mark.parametrize("op", ["MatMul", "ReduceMean", "Softmax"])
def test_at_65536_terms_a_stall_is_no_fault_and_zeros_are(op, kind):
    case = Sum(op, 65536, kind, HALF, rows=2)
    assert not case.trial.is_fault(case.computed("sequential"))
    assert not case.trial.is_fault(case.computed("lanes", 64))
    if op == "MatMul":
        assert case.trial.is_fault(case.trial.exact * 0)
    else:
        assert case.trial.rules(case.trial.exact * 0)  # the reciprocal of so large a sum or count may be flushed


@pytest.mark.parametrize("op", SUMS)
@settings(max_examples=8)
@given(st.data())
def test_a_wrong_sum_is_a_fault(op, drawn):
    case = drawn.draw(sums(op, longest=11))
    exact = case.trial.exact
    spiked = exact.copy()
    spiked.flat[drawn.draw(st.integers(0, exact.size - 1))] += 2 * np.abs(exact).max()
    # Where all terms are alike, float16's roundings all lean one way, by up to a quarter of a ULP for each term.
    is_alike = case.dtype is HALF and case.kind in ("offset", "constant") and case.length > 256
    wrong = {"zeros": exact * 0, "spike": spiked, "scaled": exact * (2 if is_alike else 1.1)}
    if not is_alike:
        wrong["tail"] = case.computed(kept=0.75)
    if case.kind in ("zero-mean", "outlier"):
        wrong["shift"] = np.roll(exact, 1)
    assert [name for name, result in wrong.items() if not case.trial.is_fault(result)] == []


@pytest.mark.parametrize("seed", range(0, 20, 2))
@pytest.mark.parametrize("factor", [0.99, 1.01])
def test_one_percent_is_caught_in_float16_at_1024_terms(seed, factor):
    case = Sum("MatMul", 1024, "zero-mean", HALF, seed)
    assert case.trial.is_fault(case.computed("sequential") * factor)


def test_four_dropped_terms_of_2048_are_caught_in_float16():
    case = Sum("MatMul", 2048, "zero-mean", HALF, rows=4)
    assert case.trial.is_fault(case.computed(kept=2044 / 2048))


def test_the_unluckiest_of_many_sums_in_an_order_that_is_not_simulated_is_no_fault():
    x, w = np.maximum(data("zero-mean", (2000, 576), HALF, 0) * 8, 0), data("zero-mean", (576, 100), HALF, 1)
    result = np.zeros((2000, 100), HALF)
    for term in np.random.default_rng(0).permutation(576):
        result = (result + x[:, term, None].astype(np.float32) * w[term].astype(np.float32)).astype(HALF)
    assert not Trial("MatMul", x, w).is_fault(result)


def test_rows_that_err_alike_are_not_taken_for_a_bias():
    for seed in range(10):
        x, w = np.tile(data("one-sided", (1, 1024), HALF, seed), (64, 1)), data("one-sided", (1, 1024), HALF, seed + 99)
        assert not Trial("MatMul", x, w.T.copy()).is_fault(add_up(x * w, "tiles", 7))


def test_a_lossy_sum_is_a_precision_finding_with_its_numbers():
    trial = Trial("MatMul", np.ones((1, 4096), HALF), np.full((4096, 1), 0.05, HALF))
    (charge,) = trial.ruling(128).charges
    evidence = charge.finding.evidence
    assert (charge.finding.rule, evidence.terms, evidence.got, evidence.expected) == (
        "precision/sum-stall",
        4096,
        128,
        204.75,
    )
    assert Trial("ReduceMean", np.full(1024, 100, HALF)).rules(np.inf) == ["precision/sum-overflow"]
    assert Trial("ReduceMean", np.full(512, 100, HALF)).rules(np.inf) == ["fault/not-finite"]


def test_the_sum_inside_a_logarithm_may_overflow():
    assert Trial("ReduceLogSum", np.full(1024, 100, HALF)).rules(np.inf) == ["precision/sum-overflow"]
    assert Trial("ReduceLogSum", np.full(512, 100, HALF)).rules(np.inf) == ["fault/not-finite"]


@given(st.sampled_from(ORDERS), st.sampled_from([HALF, np.float32]), st.integers(2, 300), st.integers(-6, 4))
def test_the_logarithm_of_a_sum_passes_in_any_order_and_fails_without_half_of_its_terms(order, dtype, length, power):
    x = data("offset", (16, length), dtype, length) * dtype(2.0**power)
    trial = Trial("ReduceLogSum", x, np.int64([1]))
    assert not trial.is_fault(np.log(add_up(x, order, 16)))
    assert trial.is_fault(np.log(add_up(x[:, : length // 2], order, 16)))


@pytest.mark.parametrize(("total", "error", "is_fault"), [(1, 1, False), (1, 2, True), (0.5, 1, False), (2.5, 1, True)])
def test_the_logarithm_of_a_sum_has_an_absolute_bound_near_one(total, error, is_fault):
    trial = Trial("ReduceLogSum", HALF([[total, 0]] * 64), np.int64([1]))
    result = HALF(trial.exact + error * FLOAT16.log_error)
    found = check(trial.node, list(trial.inputs.values()), 0, result, trial.exact, FLOAT16, trial.cpu.evaluate)
    assert (found.wrong is not None) == is_fault


@pytest.mark.parametrize(("ulps", "is_fault"), [(3, False), (4, True)])
def test_what_follows_a_float16_sum_may_cost_a_division_and_a_rounding(ulps, is_fault):
    """Every order gives this sum exactly, and a ULP of its mean is eps."""
    trial = Trial("ReduceMean", HALF([[3, 0, 0]] * 64), np.int64([1]))
    inputs, result = list(trial.inputs.values()), HALF(trial.exact * (1 + ulps * FLOAT16.eps))
    found = check(trial.node, inputs, 0, result, trial.exact, FLOAT16, trial.cpu.evaluate)
    assert (found.wrong is not None) == is_fault


@pytest.mark.parametrize("result", [0, np.inf, np.nan, 700])
@pytest.mark.parametrize(
    ("divisor", "rule"),
    [(2**-14 - 2**-24, "precision/divisor"), (2**-14, "fault"), (2**14, "fault"), (2**14 + 16, "precision/divisor")],
)
def test_wgsl_bounds_a_float16_division_only_for_divisors_from_6e_5_to_16384(divisor, rule, result):
    trial = Trial("Div", HALF([2, 3 * divisor]), HALF([1, divisor]))
    assert [found.startswith(rule) for found in trial.rules([2, result])] == [True]
    assert trial.is_fault([2.5, result])  # the other elements are still judged


@pytest.mark.parametrize(("count", "rule"), [(2**14, "fault/wrong-values"), (2**14 + 16, "precision/divisor")])
def test_a_float16_mean_may_be_zero_only_if_its_count_is_such_a_divisor(count, rule):
    trial = Trial("GlobalAveragePool", np.tile(HALF([0.25, 0]), count // 2).reshape(1, 1, -1))
    assert trial.rules(0) == [rule]
    assert trial.is_fault(1)


def _erf(x):
    t = 1 / (1 + x.dtype.type(0.3275911) * abs(x))
    polynomial = ((((1.061405429 * t - 1.453152027) * t + 1.421413741) * t - 0.284496736) * t + 0.254829592) * t
    return np.sign(x) * (1 - polynomial * np.exp(-x * x))


def _tanh(x):
    return np.sign(x) * (1 - np.exp(-2 * abs(x))) / (1 + np.exp(-2 * abs(x)))


FORMULAS = [
    ("Erf", _erf),
    ("Tanh", _tanh),
    ("Tanh", lambda x: (np.exp(x) - np.exp(-x)) / (np.exp(x) + np.exp(-x))),
    ("Sigmoid", lambda x: 1 / (1 + np.exp(-x))),
    ("Sigmoid", lambda x: np.where(x < 0, 1 - 1 / (1 + np.exp(x)), 1 / (1 + np.exp(-x)))),
    ("Sinh", lambda x: (np.exp(x) - np.exp(-x)) / 2),
    ("Asinh", lambda x: np.log(x + np.sqrt(x * x + 1))),
    ("Elu", lambda x: np.where(x > 0, x, np.exp(x) - 1)),
    ("Softplus", lambda x: np.log(1 + np.exp(x))),
    ("Exp", lambda x: np.exp2(x * 1.442695041)),
    ("Gelu", lambda x: x * 0.5 * (1 + _erf(x * 0.707106781))),
    ("Mish", lambda x: x * _tanh(np.log(1 + np.exp(x)))),
]


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(("op", "formula"), FORMULAS)
@settings(max_examples=6)
@given(st.sampled_from([0.003, 0.1, 1, 2]), st.integers(0, 999))
def test_a_formula_in_the_nodes_type_is_no_fault_and_a_wrong_one_is(op, formula, dtype, scale, seed):
    x = (data("zero-mean", 2000, np.float32, seed) * 8 * scale).clip(-8, 8).astype(dtype)
    trial = Trial(op, x, opset=20)
    assert formula(x).dtype == dtype
    assert not trial.is_fault(formula(x))
    if scale >= 1:
        assert trial.is_fault(trial.exact * (1.03 if dtype is HALF else 1.0001))
        assert trial.is_fault(trial.exact * 0)
        assert trial.is_fault(np.roll(trial.exact, 1))
        assert trial.is_fault(one_too_large(trial.exact, 0.5))


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("kind", DATA[:4])
@pytest.mark.parametrize("length", [8, 768, 65536])
def test_a_norm_that_rounds_each_step_is_no_fault_and_a_scaled_one_is(dtype, kind, length):
    x, gain = data(kind, (4, length), dtype, 0), 1 + data("zero-mean", length, dtype, 1)
    mean = x.mean(1, np.float32, keepdims=True).astype(dtype)
    inverse = (1 / np.sqrt(x.var(1, np.float32, keepdims=True) + 1e-5)).astype(dtype)
    trial = Trial("LayerNormalization", x, gain)
    assert not trial.is_fault((x - mean) * inverse * gain)
    assert trial.is_fault(trial.exact * (1.003 if dtype is not HALF else 1.5 if kind == "offset" else 1.03))
