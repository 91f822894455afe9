import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

from tests.arrays import shapes, values
from tests.kernels import assert_close, check, run
from tests.models import normal

sides = st.integers(1, 37)
flags = st.integers(0, 1)


@given(mutually_broadcastable_shapes(num_shapes=2, max_dims=3, max_side=3), sides, sides, sides)
def test_matmul(batches, rows, terms, columns):
    a, b = batches.input_shapes
    check("MatMul", values((*a, rows, terms)), values((*b, terms, columns), seed=1))


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((5,), (5,)),
        ((5,), (2, 5, 3)),
        ((2, 3, 5), (5,)),
        ((3, 0), (0, 4)),
        ((0, 3), (3, 4)),
        ((2, 101, 259), (259, 203)),  # large tiles, partly filled
        ((128, 256), (256, 272)),  # large tiles, stored in place
        ((3, 9001), (9001, 5)),  # several passes
    ],
)
def test_matmul_shapes(a, b):
    a, b = values(a), values(b, seed=1)
    assert_close(run("MatMul", a, b), np.asarray(a.astype(float) @ b, np.float32))


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64"])
def test_integer_matmul_is_exact(dtype):
    a, b = values((7, 13), dtype), values((13, 5), dtype, seed=1)
    assert_close(run("MatMul", a, b), a @ b)


def test_an_infinity_stays_in_its_own_row():
    a = values((3, 5))
    a[1, 4] = np.inf
    check("MatMul", a, values((5, 6), seed=1))


@given(sides, sides, sides, flags, flags, st.sampled_from([1.0, 0.5]), st.sampled_from([1.0, 0.0, -2.0]), st.data())
def test_gemm(rows, terms, columns, trans_a, trans_b, alpha, beta, data):
    a = values((terms, rows) if trans_a else (rows, terms))
    b = values((columns, terms) if trans_b else (terms, columns), seed=1)
    c = data.draw(st.sampled_from([None, *map(values, [(), (columns,), (rows, 1), (rows, columns)])]))
    check("Gemm", a, b, c, transA=trans_a, transB=trans_b, alpha=alpha, beta=beta)


@st.composite
def convolutions(draw):
    """The input, the weights' channels and kernel, and the attributes that Conv and ConvTranspose share."""
    rank, group = draw(st.integers(1, 3)), draw(st.integers(1, 3))
    channels, filters = draw(st.sampled_from([1, 2, 3, 4, 9])), draw(st.sampled_from([1, 2, 5]))
    x = values((draw(st.integers(1, 2)), channels * group, *draw(shapes(rank, rank, 7, 12))))
    attributes = {"group": group, "strides": draw(shapes(rank, rank, 1, 3))}
    auto_pad = draw(st.sampled_from(["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]))
    if auto_pad == "NOTSET":
        attributes |= {"pads": draw(shapes(2 * rank, 2 * rank, 0, 3)), "dilations": draw(shapes(rank, rank, 1, 2))}
    bias = draw(st.sampled_from([None, values(filters * group, seed=2)]))
    return x, channels, filters, draw(shapes(rank, rank, 1, 4)), bias, attributes | {"auto_pad": auto_pad}


@settings(max_examples=100)
@given(convolutions())
def test_conv(case):
    x, channels, filters, kernel, bias, attributes = case
    check("Conv", x, values((filters * attributes["group"], channels, *kernel), seed=1), bias, **attributes)


@settings(max_examples=100)
@given(convolutions(), st.data())
def test_conv_transpose(case, data):
    x, _, filters, kernel, bias, attributes = case
    if attributes["auto_pad"] == "NOTSET":
        attributes["output_padding"] = [data.draw(st.integers(0, stride - 1)) for stride in attributes["strides"]]
    check("ConvTranspose", x, values((x.shape[1], filters, *kernel), seed=1), bias, **attributes)


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize(("stride", "kernel"), [(2, 3), (3, 4)])
def test_odd_total_padding(op, auto_pad, stride, kernel):
    check(op, values((1, 3, 12, 6)), values((3, 3, kernel, kernel), seed=1), auto_pad=auto_pad, strides=[stride] * 2)


@pytest.mark.parametrize("auto_pad", ["NOTSET", "SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("output_shape", [[8, 10], [9, 11], [10, 12]])
def test_conv_transpose_to_a_given_shape(auto_pad, output_shape):
    x, w = values((1, 2, 4, 5)), values((2, 3, 3, 3), seed=1)
    check("ConvTranspose", x, w, strides=[2, 2], output_shape=output_shape, auto_pad=auto_pad)


def test_convolutions_in_large_tiles():
    check("Conv", values((2, 34, 23, 19)), values((45, 34, 3, 3), seed=1), pads=[1, 0, 1, 2])
    check("ConvTranspose", values((1, 130, 1001)), values((130, 47, 8), seed=1), strides=[3], pads=[2, 3])


@pytest.mark.parametrize(("kernel", "attributes"), [(1, {"output_padding": [3]}), (7, {"auto_pad": "SAME_LOWER"})])
def test_a_phase_of_one_output_leaves_the_other_phases_alone(kernel, attributes):
    """Its row is padded to four, which is just what the whole output has."""
    check("ConvTranspose", normal(1, 2, 1), normal(2, 3, kernel, seed=1), strides=[4], **attributes)
