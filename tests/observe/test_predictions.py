"""What users' GPUs would do is foreseen on any adapter, and only where the result would change."""

import numpy as np
import pytest
from onnx import TensorProto

import ortdiff
from tests.adapters import require_f16_runtime
from tests.arrays import ints
from tests.models import node, normal
from tests.runtimes import large_mean, require
from tests.tampering import blamed, case, rules

HALF = np.float16


def full(shape, value, dtype=HALF):
    return np.full(shape, value, dtype)


def norm(x, epsilon):
    nodes = [node("Mul", "x x", "q"), node("ReduceMean", "q", "m", axes=[-1]), node("Add", "m epsilon", "at")]
    return case(*nodes, node("Sqrt", "at", "s"), node("Div", "x s", "y"), x=x, epsilon=x.dtype.type(epsilon))


def split(parts):
    return case(
        node("Split", "x", " ".join(["at", *(f"p{k}" for k in range(1, parts))]), axis=1), x=normal(2, 2 * parts)
    )


def pool(**attributes):
    pooling = node("AveragePool", "x", "mean", kernel_shape=[4, 4], pads=[1] * 4, **attributes)
    return case(pooling, node("Floor", "mean", "at"), x=full((1, 1, 8, 8), 7, np.float32))


def share(x):
    return case(node("Softmax", "x", "p"), node("Mul", "p k", "n"), node("Floor", "n", "at"), x=x, k=np.float32(x.size))


def quantiser(start):
    return case(
        node("QuantizeLinear", "x step", "at"), x=np.float32(start + 1.5 + 3 * np.arange(9)), step=np.float32(3)
    )


def upsampling(length):
    return case(
        node("ConvTranspose", "x w", "at", strides=[6]), x=normal(1, 1, length).astype(HALF), w=full((1, 1, 6), 1)
    )


def layer_norm(mean):
    return case(node("LayerNormalization", "x gain", "at"), x=mean + normal(4, 64), gain=full(64, 1, np.float32))


ROWS = np.concatenate([normal(3, 8), np.zeros((1, 8))]).astype(HALF)
# The rule: a model that has the hazard at node "at", and a twin that has none.
PAIRS = {
    "sum-stall": [case(node("MatMul", "x w", "at"), x=full((2, k), 1), w=full((k, 2), 0.05)) for k in (4096, 256)],
    "sum-stall, scan": [case(node("CumSum", "x axis", "at"), x=full(k, 0.05), axis=np.int64(0)) for k in (4096, 256)],
    "sum-stall, logarithm": [case(node("ReduceLogSum", "x", "at"), x=full(k, 1 / k)) for k in (5000, 30)],
    "sum-overflow": [case(node("ReduceMean", "x", "at"), x=100 + normal(k).astype(HALF) * 30) for k in (1024, 64)],
    "sum-overflow, logarithm": [case(node("ReduceLogSum", "x", "at"), x=full(k, 100)) for k in (1024, 64)],
    "sum-overflow, softmax": [case(node("Softmax", "x", "at"), x=full(k, 0)) for k in (70000, 1500)],
    "overflow": [case(node("Mul", "x x", "at"), x=full(2, value)) for value in (253.5, 240.5)],
    "flushed": [norm(ROWS, 1e-5), norm(ROWS[:3], 1e-5)],
    "one-pass-variance": [layer_norm(1000), layer_norm(10)],
    "int64": [case(node("Add", "x x", "at"), x=ints(5, value)) for value in (2**30, 2**29)],
    "float16-index": [upsampling(400), upsampling(300)],
    "buffer-count": [split(8), split(7)],
    "large-angle": [case(node("Sin", "x", "at"), x=np.float32([1, angle])) for angle in (2000, 500)],
    "div-floor, padded pool": [pool(), pool(count_include_pad=1)],
    "function-floor, softmax": [share(full(3, 1, np.float32)), share(full(4, 1, np.float32))],
    "quantiser": [quantiser(0), quantiser(900)],
}


@pytest.mark.parametrize("name", PAIRS)
def test_a_hazard_and_its_safe_counterpart(name):
    unsafe, safe = (ortdiff.compare(*each, "wgpu") for each in PAIRS[name])
    (hazard,) = [finding for finding in unsafe.findings if finding.kind == "hazard"]
    assert (hazard.rule, hazard.nodes[-1]) == (f"hazard/{name.partition(',')[0]}", "at")
    assert hazard.message
    assert hazard.fix
    assert [each.rule for each in safe.findings if each.kind == "hazard"] == []


@pytest.mark.parametrize(
    ("limit", "rule"), [("BINDING_BYTES", "hazard/binding-size"), ("WORKGROUPS", "hazard/dispatch-size")]
)
def test_webgpus_default_limits(limit, rule, monkeypatch):
    product = case(node("MatMul", "x x", "y"), x=normal(300, 4, 4))
    assert not rules(ortdiff.compare(*product, "wgpu"))
    monkeypatch.setattr(f"ortdiff.judge.predictions.{limit}", 299)
    assert rules(ortdiff.compare(*product, "wgpu")) == {rule}


def test_a_slice_to_the_end_is_no_wide_integer():
    slicing = case(node("Slice", "x start end", "y"), x=np.arange(5), start=ints(1), end=ints(2**63 - 1))
    assert not rules(ortdiff.compare(*slicing, "wgpu"))


def test_the_block_list_has_a_sum_that_would_overflow_though_its_mean_fits():
    assert blamed(ortdiff.compare(*norm(normal(4, 512) * 15, 1e-4), "wgpu", fp16=True), "hazard") == ["m"]


def test_simulated_arithmetic_makes_a_foreseen_stall_happen():
    report = ortdiff.compare(*PAIRS["sum-stall"][0], arithmetic="low")
    assert rules(report) == {"precision/sum-stall", "output/beyond-tolerance"}


def test_a_fault_that_fits_a_hazard_names_it_as_the_cause():
    fault = ortdiff.compare(*large_mean(), require("ort-webgpu"), workaround=False).findings[0]
    assert (fault.kind, fault.action) == ("fault", "two-pass")
    assert fault.remarks[0].startswith("likely cause: the mean")

    nodes = node("Sub", "x then", "d"), node("Cast", "d", "y", to=TensorProto.FLOAT)
    timing = case(*nodes, x=ints(17 * 10**11, 1), then=ints(5, 0))
    report = ortdiff.compare(*timing, require_f16_runtime(), provider_options={"enableInt64": 1}, workaround=False)
    assert "d" in blamed(report)
    assert "32-bit" in str(report)
