"""Under --arithmetic, float16 is accumulated in float16."""

import numpy as np
import pytest

from tests.kernels import assert_close, run
from tests.models import normal

LOW, HIGH = {"arithmetic": "low"}, {"arithmetic": "high"}


def half(*shape, seed=0):
    return normal(*shape, seed=seed).astype(np.float16)


def filled(value, *shape):
    return np.full(shape, value, np.float16)


def in_sequence(terms, axis=-1):
    """numpy's accumulate rounds to the type after every addition."""
    return np.add.accumulate(terms, axis).take(-1, axis)


def n_bits(value, terms):
    codes = np.full((1, terms // 32, 16), 0x99, np.uint8)  # each weight is 1
    attributes = {"domain": "com.microsoft", "K": terms, "N": 1, "block_size": 32}
    return "MatMulNBits", [filled(value, 1, terms), codes, filled(1, terms // 32)], attributes


def sums_of(value, side):
    """Nodes whose last result adds `value` side² times, each with what it then divides by."""
    terms, image = side * side, filled(value, 1, 1, side, side)
    row = image.reshape(1, terms)
    return [
        ("MatMul", [row, filled(1, terms, 1)], {}, 1),
        ("Gemm", [row, filled(1, terms, 1)], {}, 1),
        ("Conv", [image, np.ones_like(image)], {}, 1),
        (*n_bits(value, terms), 1),
        ("ReduceSum", [row], {}, 1),
        ("ReduceMean", [row], {}, terms),
        ("GlobalAveragePool", [image], {}, terms),
        ("AveragePool", [image], {"kernel_shape": [side, side]}, terms),
        ("CumSum", [row, np.int64(1)], {}, 1),
    ]


@pytest.mark.parametrize(("op", "inputs", "attributes", "divisor"), sums_of(0.05, 64))
def test_a_long_sum_stalls_under_low_only(op, inputs, attributes, divisor):
    assert run(op, *inputs, settings=LOW, **attributes).flat[-1] * divisor == pytest.approx(128, rel=1e-3)
    assert run(op, *inputs, **attributes).flat[-1] * divisor == 204.75


@pytest.mark.parametrize(("op", "inputs", "attributes", "divisor"), sums_of(10, 96)[:-1])
def test_tiles_overflow_where_a_sequence_stalls(op, inputs, attributes, divisor):
    assert np.isinf(run(op, *inputs, settings=HIGH, **attributes).flat[-1])
    assert float(run(op, *inputs, settings=LOW, **attributes).flat[-1]) * divisor == pytest.approx(32768, rel=2e-3)


@pytest.mark.parametrize("terms", [1, 37, 5001])
def test_a_product_rounds_after_every_term(terms):
    a, b = half(2, 5, terms), half(terms, 7, seed=1)
    assert_close(run("MatMul", a, b, settings=LOW), in_sequence(a[..., None] * b, -2), ulps=0)


@pytest.mark.parametrize("terms", [3, 20_000])
def test_reductions_and_scans_round_after_every_term(terms):
    x = half(2, terms, 3)
    assert_close(run("ReduceSumSquare", x, np.int64([1]), keepdims=0, settings=LOW), in_sequence(x * x, 1), ulps=0)
    backwards = np.add.accumulate(x[:, ::-1], 1)[:, ::-1]
    assert_close(run("CumSum", x, np.int64(1), reverse=1, settings=LOW), backwards, ulps=0)


@pytest.mark.parametrize("settings", [LOW, HIGH])
def test_short_sums_stay_close(settings):
    x = half(2, 3, 9, 8)
    window = {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 0, 0, 1], "ceil_mode": 1}
    for op, inputs, attributes in [
        ("AveragePool", [x], window),
        ("Conv", [x, half(4, 3, 3, 3), half(4)], {}),
        ("MatMul", [half(3, 300), half(300, 5)], {}),
        ("LogSoftmax", [x], {}),
    ]:
        assert_close(run(op, *inputs, settings=settings, **attributes), run(op, *inputs, **attributes), ulps=16)


def test_softmax_of_many_equal_logits():
    assert not run("Softmax", filled(0, 70_000), settings=HIGH).any()
    assert run("Softmax", filled(0, 60_000), settings=HIGH).sum(dtype=float) == pytest.approx(1, abs=0.01)
    assert run("Softmax", filled(0, 4096), settings=LOW).sum(dtype=float) == 2


@pytest.mark.parametrize("settings", [LOW, HIGH])
def test_norms_attention_scores_and_float32_keep_their_sums(settings):
    x, scale = half(1, 4096) + np.float16(100), filled(1, 4096)
    assert_close(run("LayerNormalization", x, scale, settings=settings), run("LayerNormalization", x, scale), ulps=1)
    q = filled(40, 1, 2, 64)  # each score is 102,400 before it is scaled
    assert (run("MultiHeadAttention", q, q, q, domain="com.microsoft", num_heads=1, settings=settings) == 40).all()
    assert run("ReduceSum", np.ones(5000, np.float32), settings=settings) == 5000
