import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from onnx import helper

from tests.arrays import SPECIAL, ints, values
from tests.kernels import assert_close, check, run

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
EVERY_HALF = np.arange(2**16, dtype=np.uint16).view(np.float16)


@given(mutually_broadcastable_shapes(num_shapes=3, max_dims=5, min_side=0, max_side=9))
def test_broadcasting(shapes):
    first, second, third = shapes.input_shapes
    a, b, condition = values(first), values(second, seed=1), values(third, bool)
    assert_close(run("Sub", a, b), np.asarray(a - b), ulps=0)
    assert_close(run("Where", condition, a, b), np.where(condition, a, b), ulps=0)


@given(mutually_broadcastable_shapes(num_shapes=2, max_dims=4, max_side=6))
def test_broadcasting_two_words(shapes):
    check("Sub", *(values(shape, np.int64, seed) for seed, shape in enumerate(shapes.input_shapes)))


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint32", "int64", "uint64"])
def test_integer_arithmetic_is_exact_and_wraps(dtype):
    a, b = values(501, dtype), values(501, dtype, seed=1)
    b[(b == 0) | (b + 1 == 0)] = 7
    expected = {
        "Add": a + b,
        "Mul": a * b,
        "Div": (a - np.fmod(a, b)) // b,
        "Mod": a % b,
        "Max": np.maximum(a, b),
        "LessOrEqual": a <= b,
        "BitwiseXor": a ^ b,
    }
    for op, result in expected.items():
        assert_close(run(op, a, b), result)
    assert_close(run("Mod", a, b, fmod=1), np.fmod(a, b))
    assert_close(run("Sign", a), np.sign(a))


@pytest.mark.parametrize("dtype", ["uint8", "uint32", "uint64"])
@pytest.mark.parametrize("direction", ["LEFT", "RIGHT"])
def test_shifts(dtype, direction):
    counts = np.arange(np.dtype(dtype).itemsize * 8, dtype=dtype)
    check("BitShift", values((9, 1), dtype), counts, direction=direction)


def test_integer_powers_are_exact():
    assert run("Pow", ints(3, -3, 2, -1, 5), ints(39, 21, 62, -3, -1)).tolist() == [3**39, -(3**21), 2**62, -1, 0]
    assert run("Pow", ints(3, 10, 9), np.float32([5, 3, 1.7])).tolist() == [243, 1000, 41]


@pytest.mark.parametrize("op", ["Add", "Mul", "Div", "Max", "Min", "Less", "GreaterOrEqual", "Equal", "PRelu"])
def test_special_values_in_pairs(op):
    a, b = np.meshgrid(SPECIAL, SPECIAL)
    check(op, a, b, ulps=3)


def test_pow_where_wgsl_defines_nothing():
    a, b = np.meshgrid(SPECIAL, SPECIAL[np.abs(SPECIAL) != 89])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(run("Pow", a, b), a**b, rtol=1e-4, atol=1e-37)


def test_float_remainder_is_exact():
    a, b = values(999) * 10 ** (5 * values(999, seed=2)), values(999, seed=1)
    check("Mod", a, b, fmod=1, ulps=0)


# The absolute errors are those that WGSL permits the builtin.
@pytest.mark.parametrize(
    ("op", "atol"),
    [
        *(
            (op, 0)
            for op in [
                "Abs",
                "Neg",
                "Ceil",
                "Floor",
                "Round",
                "Sqrt",
                "Reciprocal",
                "Exp",
                "Erf",
                "Relu",
                "LeakyRelu",
                "Elu",
                "Selu",
                "Celu",
            ]
        ),
        *(
            (op, 0)
            for op in ["Sigmoid", "HardSigmoid", "Softplus", "ThresholdedRelu", "Shrink", "Cosh", "IsNaN", "IsInf"]
        ),
        *((op, 2**-21) for op in ["Log", "Sinh", "Asinh", "Acosh", "Atanh"]),
        *(("Tanh", 1e-5), ("Asin", 2**-11), ("Acos", 2**-11), ("Atan", 2**-11)),
    ],
)
def test_functions_of_one_float(op, atol):
    check(op, np.concatenate([SPECIAL, 3 * values(1001)]), atol=atol)


@pytest.mark.parametrize("op", ["Gelu", "Mish", "HardSwish", "Softsign"])
def test_composite_activations(op):
    check(op, np.concatenate([SPECIAL[np.isfinite(SPECIAL)], 3 * values(1001)]))


@pytest.mark.parametrize("op", ["Sin", "Cos"])
def test_sine_and_cosine(op):
    check(op, np.float32([*np.linspace(-np.pi, np.pi, 101), np.inf, np.nan]), atol=2**-11)


def test_clip_in_every_form():
    check("Clip", SPECIAL, np.float32(-1), np.float32(2), ulps=0)
    check("Clip", SPECIAL, None, np.float32(2), ulps=0)
    check("Clip", values(9), min=0.1, opset=10, ulps=0)
    check("Clip", values(99, np.int64), np.int64(-(2**40)), np.int64(2**50))


@pytest.mark.parametrize("source", ["bool", "int8", "int32", "uint32", "int64", "uint64"])
def test_casts_of_integers(source):
    x = values(777, source)
    for target in ["bool", "uint8", "int16", "int32", "int64", "float32"]:
        assert_close(run("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(target))), x.astype(target), ulps=0)


@pytest.mark.parametrize("target", INTEGERS)
def test_casts_of_floats_truncate(target):
    x = (values(777, target) * 0.9).astype(np.float32)
    assert_close(run("CastLike", x, np.zeros(1, target)), x.astype(target))


def test_rounding_to_float16_at_every_tie():
    ordered = np.sort(EVERY_HALF[np.isfinite(EVERY_HALF)]).astype(np.float32)
    ties = (ordered[1:] + ordered[:-1]) / 2
    x = np.concatenate(
        [ties, np.nextafter(ties, 9e9), np.nextafter(ties, -9e9), SPECIAL, np.float32([65519.99, 65520])]
    )
    with np.errstate(over="ignore"):
        expected = x.astype(np.float16)
    assert_close(run("Cast", x, to=10), expected, ulps=0)


def test_bit_casts_of_every_float16():
    numbers = EVERY_HALF[~np.isnan(EVERY_HALF)]
    assert_close(run("BitCast", numbers, to=5, opset=26), numbers.view(np.int16))
    assert_close(run("BitCast", numbers.view(np.uint16), to=10, opset=26), numbers, ulps=0)


@pytest.mark.parametrize(("op", "function"), [("Add", np.add), ("Mul", np.multiply), ("Div", np.divide)])
def test_float16_arithmetic_overflows_and_underflows_as_ieee_does(op, function):
    a, b = EVERY_HALF, np.random.default_rng(0).permutation(EVERY_HALF)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(
            run(op, a, b).astype(float), function(a, b).astype(float), rtol=2.5 * 2**-10, atol=2**-24
        )


def test_asin_keeps_its_relative_precision_near_zero():
    x = np.geomspace(1e-30, 0.4999, 500, dtype=np.float32) * np.float32([[1], [-1]])
    np.testing.assert_allclose(run("Asin", x), np.arcsin(x.astype(float)), rtol=3e-7)


def test_tanh_gelu_does_not_cancel_in_its_negative_tail():
    x = np.linspace(-8, -1, 200, dtype=np.float32)
    inner = np.sqrt(2 / np.pi) * (x + 0.044715 * x.astype(float) ** 3)
    np.testing.assert_allclose(run("Gelu", x, approximate="tanh"), x / (1 + np.exp(-2 * inner)), rtol=1e-4)
