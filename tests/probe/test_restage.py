"""A node of which only the worst elements came home, judged on this machine's slightly different tensors."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from ortdiff.devices.restage import NotJudged, restage
from ortdiff.devices.result import Figures, Kept, Output, Reading
from ortdiff.judge.observation import Observation
from ortdiff.judge.ruling import judge
from ortdiff.model.load import load_model
from ortdiff.observe.cpu import ModelCpu
from tests.models import model, node, normal


def ruled(proto, home, got, wanted):
    loaded = load_model(proto)
    (only,), cpu = loaded.graph.nodes, ModelCpu(loaded)
    at = np.argsort(-np.abs(got.astype(float) - wanted).ravel())[:16].astype(np.uint32)
    figures = Figures(0, 0, 0, 0, 0, float(np.median(np.abs(wanted))), 0)
    output = Output(*(Kept(side.dtype, side.shape, side.ravel()[at], at) for side in (got, wanted)), figures)
    staged = restage(only, list(home), Reading(2.0, [output]), {**loaded.constants, **home}, cpu)
    return judge(Observation([only], only.writes, staged.actual, staged.replayed), cpu)


def sums(length, spread, seed, dtype):
    """The device's terms, and this machine's, which an unstable model has scattered: equal ones round alike."""
    there = (normal(32, 1, seed=seed) + spread * normal(32, length, seed=seed)).astype(dtype)
    drift = 3e-2 if dtype is np.float32 else 2e-3  # in float16, a model that scatters more fails anyway
    here = (there * (1 + drift * normal(32, length, seed=seed + 1))).astype(dtype)
    return model([node("ReduceSum", "x", "y", axes=[1], keepdims=0)], {"x": here}, opset=12), here, there


@given(
    st.integers(8, 6000),
    st.sampled_from([0, 1e-6, 1e-3, 1, 30]),
    st.integers(0, 99),
    st.sampled_from([np.float32, np.float16]),
    st.booleans(),
)
@example(1320, 0, 1, np.float32, True)
def test_no_order_of_summation_on_either_backend_is_a_fault(length, spread, seed, dtype, is_gpu_sequential):
    proto, here, there = sums(length, spread, seed, dtype)
    exact = there.sum(1, np.float64).astype(dtype)
    wasm = exact if is_gpu_sequential else np.cumsum(there, 1, np.float32)[:, -1].astype(dtype)
    assert not ruled(proto, {"x": here}, np.cumsum(there, 1)[:, -1] if is_gpu_sequential else exact, wasm).fault


@given(st.integers(8, 1000), st.integers(0, 99))
def test_a_dropped_term_is_one(length, seed):
    proto, here, there = sums(length, 1, seed, np.float32)
    assert ruled(proto, {"x": here}, there[:, 1:].sum(1), there.sum(1)).fault


def test_a_rank_is_not_judged_without_the_devices_own_input():
    x = normal(32, 8)
    proto = model([node("ArgMax", "x", "y", axis=1, keepdims=0)], {"x": x})
    with pytest.raises(NotJudged):
        ruled(proto, {"x": x}, x.argmin(1), x.argmax(1))
