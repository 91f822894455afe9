"""The terms of a sum add up to what ONNX Runtime computes. Else the judge would fall back on a looser rule, unseen."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ortdiff.judge.terms import terms_of
from ortdiff.model.load import load_model
from ortdiff.observe.cpu import ModelCpu
from tests.arrays import ints, values
from tests.models import model, node, normal


def assert_adds_up(op, *inputs, **attributes):
    names = {f"in{position}": value for position, value in enumerate(inputs)}
    loaded = load_model(model([node(op, " ".join(names), "y", **attributes)], names, opset=19))
    (only,) = loaded.graph.nodes
    (result,) = ModelCpu(loaded).evaluate(only, inputs)
    terms = terms_of(only, inputs, result.shape, np.arange(result.size))
    np.testing.assert_allclose(terms.as_results(terms.values.sum(1)), result.ravel(), 1e-4, 1e-4)
    np.testing.assert_allclose(terms.as_sums(result.ravel()), terms.values.sum(1), 1e-4, 1e-4)


def test_products():
    for a, b in [((3, 5), (5, 2)), ((2, 1, 3, 5), (4, 5, 2)), ((5,), (2, 5, 3)), ((3, 5), (5,)), ((5,), (5,))]:
        assert_adds_up("MatMul", normal(*a), normal(*b, seed=1))
    assert_adds_up("Gemm", normal(5, 3), normal(2, 5, seed=1), normal(2), transA=1, transB=1, alpha=0.5, beta=3.0)
    assert_adds_up("FusedMatMul", normal(2, 3, 5), normal(2, 4, 5), domain="com.microsoft", transB=1, alpha=0.25)
    for equation, shapes in {
        "bhid,bhjd->bhij": [(2, 2, 3, 4)] * 2,
        "...ij,jk": [(2, 3, 4), (4, 2)],
        "ii->": [(3, 3)],
    }.items():
        assert_adds_up("Einsum", *(normal(*shape, seed=k) for k, shape in enumerate(shapes)), equation=equation)


@given(st.sampled_from([4, 8]), st.booleans(), st.sampled_from([40, 48]))
def test_packed_weights(bits, has_zero_points, length):
    inputs = [normal(2, length), values((5, 3, 2 * bits), np.uint8), normal(15) / 50]
    inputs += [values((5 * -(-3 * bits // 8),), np.uint8, 1)] * has_zero_points
    assert_adds_up("MatMulNBits", *inputs, domain="com.microsoft", K=length, N=5, bits=bits, block_size=16)


@given(
    st.integers(1, 2),
    st.integers(1, 3),
    st.integers(1, 2),
    st.integers(1, 2),
    st.sampled_from([0, 1, "SAME_UPPER", "SAME_LOWER"]),
)
def test_windows(rank, stride, dilation, group, padding):
    x, window = normal(2, 4, *[7, 6][:rank]), {"strides": [stride] * rank}
    window |= {"auto_pad": padding} if isinstance(padding, str) else {"pads": [padding] * rank + [0] * rank}
    kernel, spread = [3, 2][:rank], {"dilations": [1 if "auto_pad" in window else dilation] * rank, "group": group}
    if stride <= min(kernel) or "pads" in window:  # beyond that, ONNX Runtime's SAME pads by a negative amount
        assert_adds_up("Conv", x, normal(6, 4 // group, *kernel, seed=1), normal(6), **window, **spread)
        assert_adds_up("ConvTranspose", x, normal(4, 3, *kernel, seed=1), normal(3 * group), **window, **spread)
        assert_adds_up("AveragePool", x, kernel_shape=kernel, count_include_pad=group - 1, **window)


def test_reductions_and_scans():
    x = normal(2, 3, 4)
    for op in ("ReduceSum", "ReduceMean", "ReduceL1", "ReduceL2", "ReduceSumSquare"):
        assert_adds_up(op, x, ints(0, -1), keepdims=0)
        assert_adds_up(op, x)
    assert_adds_up("ReduceLogSum", np.abs(x), ints(1))
    assert_adds_up("GlobalAveragePool", x)
    assert_adds_up("Mean", x, normal(4), normal(3, 1))
    for flags in ({}, {"reverse": 1}, {"exclusive": 1}, {"reverse": 1, "exclusive": 1}):
        assert_adds_up("CumSum", x, np.array(1), **flags)
