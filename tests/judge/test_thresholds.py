"""Each threshold from both sides: ten times larger or smaller, and one of these fails."""

import numpy as np
import pytest

from ortdiff.judge.allowance import scatter_of_sum
from ortdiff.judge.amplifiers import amplification
from ortdiff.judge.compare import is_close
from ortdiff.judge.observation import Coarseness, Observation
from ortdiff.judge.outputs import Output
from ortdiff.judge.ruling import judge
from ortdiff.judge.steps import Edge
from ortdiff.judge.tolerance import Tolerance
from ortdiff.judge.wgsl import FLOAT16, FLOAT32, division_error
from ortdiff.model.load import load_model
from ortdiff.observe.cpu import ModelCpu
from tests.judge.calibration import Sum, Trial
from tests.models import model, node, normal

HALF = np.float16
EPS = {np.float32: 2.0**-23, HALF: 2.0**-10}


def off_by(trial, ulps):
    return trial.exact * (1 + ulps * EPS[trial.inputs["in0"].dtype.type])


@pytest.mark.parametrize(("dtype", "permitted", "wrong"), [(np.float32, 5, 16), (HALF, 4, 10)])
def test_one_operation_gets_wgsls_widest_bound(dtype, permitted, wrong):
    trial = Trial("Sqrt", np.linspace(1, 900, 500).astype(dtype))
    assert not trial.is_fault(off_by(trial, permitted))
    assert trial.is_fault(off_by(trial, wrong))


@pytest.mark.parametrize(("dtype", "permitted", "wrong"), [(np.float32, 100, 400), (HALF, 6, 30)])
def test_a_composite_op_gets_a_few_roundings(dtype, permitted, wrong):
    """This one has no formula of its own, and with a zero input no conditioning."""
    trial = Trial("Shrink", np.full(500, 2.0**-12, dtype), lambd=0.0, bias=-1.0)
    assert not trial.is_fault(off_by(trial, permitted))
    assert trial.is_fault(off_by(trial, wrong))


@pytest.mark.parametrize(("dtype", "permitted", "wrong"), [(np.float32, 15, 200), (HALF, 2, 25)])
def test_an_ill_conditioned_op_gets_what_a_rounded_input_would_do(dtype, permitted, wrong):
    """It takes 100 from values near 100, so that one ULP of the input is a hundred of the result."""
    trial = Trial("Shrink", (101 + normal(500) / 100).astype(dtype), lambd=0.0, bias=100.0)
    assert not trial.is_fault(trial.exact + permitted * 100 * EPS[dtype])
    assert trial.is_fault(trial.exact + wrong * 100 * EPS[dtype])


def test_an_excused_error_is_inconclusive_from_half_the_tolerance_on():
    trial = Trial("Shrink", 3001 + normal(500) / 100, lambd=0.0, bias=3000.0)
    rulings = [trial.ruling(trial.exact + error) for error in (3e-4, 3e-3)]
    assert [(ruling.fault, ruling.inconclusive) for ruling in rulings] == [(None, False), (None, True)]


def test_a_float16_sum_may_be_scaled_as_inexactly_as_wgsl_divides():
    trial = Trial(
        "ReduceMean", np.tile(HALF([1, 0, 0]), (64, 1)) * np.linspace(1, 2, 64, dtype=HALF)[:, None], np.int64([1])
    )
    assert not trial.is_fault(off_by(trial, 2.5))
    assert trial.is_fault(off_by(trial, 12))


def test_a_float16_softmax_may_divide_as_inexactly_as_wgsl_permits():
    trial = Trial("Softmax", np.zeros((4, 2), HALF))
    assert not trial.is_fault(off_by(trial, 4))
    assert trial.is_fault(off_by(trial, 16))


def test_the_deviation_of_a_sum_whose_terms_are_not_at_hand_is_that_of_real_sums():
    terms = normal(2000, 1024).astype(HALF)
    exact = terms.sum(1, np.float64)
    real = np.std(np.cumsum(terms, 1)[:, -1] - exact)
    modelled = np.sqrt(np.mean(scatter_of_sum(1024, np.abs(exact), np.median(np.abs(exact)), FLOAT16) ** 2))
    assert modelled == pytest.approx(real, rel=0.25)


def test_one_sum_may_be_off_by_as_much_as_its_roundings_scatter():
    case = Sum("MatMul", 1024, "zero-mean", HALF)
    errors = np.abs(case.computed("sequential") - case.trial.exact)
    deviation = np.sqrt(np.mean(errors**2))
    for deviations, is_fault in [(10, False), (60, True)]:
        result = case.trial.exact.copy()
        result.flat[np.abs(result).argmin()] += deviations * deviation
        assert case.trial.is_fault(result) == is_fault


def test_a_division_may_be_off_by_what_wgsl_says():
    assert division_error(np.float32([1]), np.float32([3]), FLOAT32).item() == 2.5 * 2**-23


def passes(actual, expected, precision=FLOAT32):
    with np.errstate(all="ignore"):
        return not Output("y", np.float32(expected), Tolerance(precision=precision)).assess(np.float32(actual)).spoiled


@pytest.mark.parametrize(("precision", "default"), [(FLOAT32, 1e-3), (FLOAT16, 5e-2)])
def test_the_default_tolerance_and_what_counts_as_close(precision, default):
    x = normal(1000)
    assert passes(x * (1 + default), x, precision)
    assert not passes(x * (1 + 3 * default), x, precision)
    assert is_close(np.float32(x * (1 + default / 10)), x, precision)
    assert not is_close(np.float32(x * (1 + default / 2)), x, precision)


def test_an_outlier_widens_no_outputs_tolerance_and_a_loud_channel_only_its_own():
    x = normal(20, 50)
    x[0, 0] = 3000
    assert passes(x + 0.1, x, FLOAT16)
    assert not passes(x + 0.4, x, FLOAT16)
    x[:, 7] *= 30
    assert passes(x + 1.5 * (np.arange(50) == 7), x, FLOAT16)
    assert not passes(x + 1.5 * (np.arange(50) == 8), x, FLOAT16)


def test_an_outlier_hardly_widens_the_tolerance_of_an_inner_tensor():
    x = normal(1000)
    x[0] = 200
    assert Tolerance().holds(x + np.float32(0.01), x)
    assert not Tolerance().holds(x + np.float32(0.05), x)


def test_an_offset_widens_the_tolerance_only_by_its_own_rounding():
    x, signs = normal(16, 128) / 10 - 100, np.sign(normal(16, 128, seed=1))
    assert passes(x + 0.25 * signs, x, FLOAT16)
    assert not passes(x + 1.5 * signs, x, FLOAT16)


def test_an_amplifier_makes_an_error_both_much_larger_and_large():
    trial = Trial("Exp", normal(4))

    def amplifies(error_in, error_out):
        return amplification(trial.node, [normal(4)], error_in, error_out, FLOAT32) is not None

    assert amplifies(1e-5, 1e-3)
    assert not amplifies(1e-4, 1e-3)
    assert not amplifies(1e-8, 1e-4)


@pytest.mark.parametrize(("values", "is_chance"), [(30, True), (3, False)])
def test_one_value_on_a_boundary_is_chance_if_noise_does_that_once_in_ten_thousand(values, is_chance):
    value = 1 + np.arange(values) / (values + 1)
    gap, reach = np.minimum(value - 1, 2 - value), np.full(values, 3.5e-6)
    assert Edge(value, gap, reach, np.zeros(values), periodic=True).is_coincidence() == is_chance


@pytest.mark.parametrize(("step", "permitted", "wrong"), [("Tanh", 1e-4, 1e-3), ("Floor", 2, 10)])
def test_a_stretch_gets_what_noise_does_to_its_end(step, permitted, wrong):
    """With a step, that is a whole step at any element, a few times over."""
    inputs = {"x": normal(20000) * np.float32(30 if step == "Floor" else 1)}
    loaded = load_model(
        model([node("Mul", "x k", "a"), node(step, "a", "y")], inputs, constants={"k": np.float32(1.1)})
    )
    cpu, nodes = ModelCpu(loaded), loaded.graph.nodes
    replayed = cpu.compute(nodes, inputs, ["y"])

    def is_fault(error):
        actual = {**loaded.constants, **inputs, "y": replayed["y"] + np.float32(error) * (np.arange(20000) == 5)}
        return (
            judge(
                Observation(nodes, ["y"], {**actual, "y": np.float32(actual["y"])}, replayed, Coarseness()), cpu
            ).fault
            is not None
        )

    assert not is_fault(permitted)
    assert is_fault(wrong)
