import json

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from ortdiff.model.graph import Node
from ortdiff.observe.detail import describe
from tests.models import normal
from tests.reports import report, row


def look(reference, actual, replayed=None, op="Relu"):
    node = Node(0, "n", op, "", 17, ("x",), ("y",))
    return describe(node, [reference], reference, replayed, actual, "y")


def flat(selection):
    return lambda x: x.reshape(-1)[selection]


@pytest.mark.parametrize("noise", [0, 2e-7, 1e-4])
@pytest.mark.parametrize(
    ("shape", "select", "words"),
    [
        ((6, 40, 33), lambda x: x[..., -1], "only the last column"),
        ((3, 5), lambda x: x[:, -1], "only the last column"),
        ((1, 1, 21600), flat(np.s_[300::300]), "every 300th element, from 300"),
        ((4, 64, 100), flat(np.s_[::300]), "every 300th element"),
        ((10, 900), flat(np.s_[299::300]), "every 300th element"),
        ((7, 1001), flat(np.s_[::300]), "every 300th element"),
        ((64, 300), flat(np.s_[299::300]), "only the last column (axis 1), which is every 300th element"),
        ((2, 8, 9, 9), lambda x: x[:, 5], "only channel 5 (axis 1)"),
        ((1, 8, 90), lambda x: x[:, 5], "channel 5 (axis 1)"),
        ((2, 8, 9, 9), lambda x: x[:, :, -2:], "only the last 2 rows"),
        ((2, 8, 9, 9), lambda x: x[1, :, :, 0], "only the last batch item (axis 0) and only the first column"),
        ((50, 50), lambda x: x[:, ::49], "only the edges"),
        ((50, 50), flat(np.s_[-70:]), "only the last 70 elements"),
        ((50, 50), lambda x: x[7:8, 9], "only the element at [7, 9]"),
    ],
)
def test_where_the_errors_lie(shape, select, words, noise):
    reference = normal(*shape)
    actual = reference * (1 + noise * normal(*shape, seed=1))
    select(actual)[...] += 0.05 + np.abs(normal(*select(actual).shape, seed=2))
    assert words in look(reference, actual).where


@given(seed=st.integers(0, 10_000), count=st.integers(5, 400))
def test_random_errors_get_no_pattern(seed, count):
    reference = normal(4, 30, 50)
    actual = reference.copy()
    actual.flat[np.random.default_rng(seed).choice(reference.size, count, replace=False)] += normal(count) + 9
    assert look(reference, actual).where.startswith(f"scattered; {count} of 6,000")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda x: np.roll(x, 1, axis=1), "shifted by one along axis 1"),
        (lambda x: np.roll(x, -1, axis=0), "shifted by one along axis 0: each holds the value that belongs one later"),
        (lambda x: x * np.float32(1.001), "each is 1.001 times the reference"),
        (lambda x: x + 2, "each is off by +2"),
        (lambda x: np.where(x > 1, np.nan, x), "the target is NaN there"),
        (lambda x: np.nextafter(x, np.inf), "only rounding noise"),
        (lambda x: x.astype(np.float16), "only rounding noise"),
        (lambda x: x, "every element is equal"),
        (lambda x: x.T, "the target gave shape 30×20, the CPU shape 20×30"),
    ],
)
def test_what_the_wrong_values_share(change, words):
    reference = normal(20, 30)
    assert words in look(reference, change(reference)).where


def test_a_small_local_error_is_described_under_a_large_inherited_one():
    reference = normal(20, 30)
    replayed = reference + normal(20, 30, seed=1)
    actual = replayed.copy()
    actual[:, -1] += 0.01
    detail = look(reference, actual, replayed)
    assert detail.basis == "local" and "only the last column" in detail.where
    assert detail.local_error == pytest.approx(0.01, rel=1e-3) and detail.inherited_error > 1
    assert all(set(line[:-1]) == {"0"} and line[-1] == "9" for line in detail.heat_map.rows)
    assert look(reference, np.nextafter(replayed, np.inf), replayed).basis == "end to end"


@pytest.mark.parametrize("shape, index", [((100, 1000), (57, 333)), ((1, 1, 20_400), (0, 0, 15_000))])
def test_a_heat_map_says_which_indices_each_cell_covers(shape, index):
    reference = np.ones(shape, np.float32)
    actual = reference.copy()
    actual[index] = 3
    heat = look(reference, actual).heat_map
    [(row, column)] = [(number, line.index("9")) for number, line in enumerate(heat.rows) if "9" in line]
    down, across = index if len(shape) == 2 else (index[-1], index[-1] - heat.row_starts[row])
    assert heat.row_starts[row] <= down < heat.row_starts[row + 1]
    assert heat.column_starts[column] <= across < heat.column_starts[column + 1]
    assert heat.largest == 2


def test_worst_elements_and_their_distance():
    tiny = np.finfo(np.float32).smallest_subnormal
    detail = look(np.array([1, 300, -tiny], np.float32), np.array([1, 299.99997, tiny], np.float32))
    assert [(item.index, item.target, item.ulps) for item in detail.worst] == [([1], "299.99997", 1), ([2], "1e-45", 2)]
    assert look(np.ones(1, np.float32), np.array([1 + 2**-9], np.float16)).worst[0].ulps == 2
    large = look(np.array([2**62, -(2**63)]), np.array([2**62 + 1, 2**63 - 1]))
    assert large.total_error == 2.0**64 and large.worst[1].target == str(2**62 + 1)


DTYPES = st.sampled_from(["f2", "f4", "f8", "i1", "u8", "i8", "?", "c8", "U2"])


@given(data=st.data(), dtype=DTYPES, shape=arrays.array_shapes(min_dims=0, max_dims=4, min_side=0))
def test_any_tensors_can_be_described(data, dtype, shape):
    reference, replayed, actual = (data.draw(arrays.arrays(dtype, shape)) for _ in range(3))
    detail = look(reference, actual, replayed)
    assert detail.where
    assert not detail.worst or sum(item.count for item in detail.histogram) == actual.size
    node = row("n")
    node.detail = detail
    json.dumps(report([node]).to_dict(), allow_nan=False)


def test_bfloat16_sequences_and_omitted_inputs():
    reference = normal(8, 8)
    actual = reference.astype(ml_dtypes.bfloat16)
    actual[:, 0] = 0
    node = Node(0, "n", "Op", "", 17, ("list", "", "x"), ("y",))
    detail = describe(node, [[reference], None, actual], reference, None, actual, "y")
    assert "only the first column" in detail.where and "zero" in detail.where
    assert [span.dtype for span in detail.inputs] == ["sequence of 1", "bfloat16"]
