"""A result that no permitted evaluation gives is a fault; a permitted but lossy one is `precision`."""

import numpy as np
import pytest
from onnx import TensorProto

import ortdiff
from tests.adapters import require_f16_runtime
from tests.arrays import ints
from tests.models import model, node, normal
from tests.tampering import blamed, case, compare_tampered, failing, rules

HALF = np.float16


def half(*shape, seed=0):
    return normal(*shape, seed=seed).astype(HALF)


def test_a_pool_of_zeros_is_a_fault_that_no_allowance_for_outputs_hides():
    pooling = case(node("GlobalAveragePool", "x", "pool"), x=abs(half(1, 4, 64, 64)))
    report = compare_tampered(*pooling, {"pool": lambda tensor: tensor * 0}, allow="output")
    assert failing(report) == {"fault/wrong-values": ["pool"]}
    assert "--allow" not in str(report)


def test_a_product_that_drops_four_of_2048_terms_is_a_fault():
    x, w = half(1, 2048), half(2048, 10, seed=1) / 40
    x[:, -4:] = 1
    short = (x[:, :-4].astype(np.float32) @ w[:-4].astype(np.float32)).astype(HALF)
    assert blamed(compare_tampered(*case(node("MatMul", "x w", "head"), x=x, w=w), {"head": lambda _: short})) == [
        "head"
    ]


@pytest.mark.parametrize(("op", "scale"), [("Erf", 0.03), ("Tanh", 0.002), ("Sigmoid", 5)])
def test_the_runtimes_formulas_are_no_fault(op, scale):
    nodes = node(op, "x", "e"), node("Add", "e one", "a"), node("Mul", "a x", "y")
    report = ortdiff.compare(*case(*nodes, x=half(4096) * HALF(scale), one=HALF(1)), require_f16_runtime())
    assert report.passed
    assert not blamed(report)


def test_a_float16_branch_loosens_no_other():
    nodes = node("Cast", "x", "c", to=TensorProto.FLOAT16), node("Mul", "c c", "z"), node("Tanh", "x", "y")
    nodes += (node("Cast", "z", "wide", to=TensorProto.FLOAT),)
    spoil = dict.fromkeys(("y", "wide"), lambda tensor: tensor * np.float32(1.02))
    report = compare_tampered(*case(*nodes, x=normal(64), outputs="y wide"), spoil, allow="fault")
    assert [output.within_tolerance for output in report.outputs] == [False, True]


def test_rounded_positions_are_blamed_on_their_cast():
    nodes = node("Cast", "x", "p", to=TensorProto.FLOAT16), node("MatMul", "p rates", "a"), node("Cos", "a", "y")
    rates = np.geomspace(1, 1e-4, 32)[None].astype(HALF)
    far, near = (
        ortdiff.compare(*case(*nodes, x=np.arange(12)[:, None] + start, rates=rates), "wgpu", allow="output")
        for start in (5000, 0)
    )
    assert failing(far)["precision/whole-numbers"] == ["p"]
    assert not near.findings


def test_a_softmax_whose_sum_overflows_in_the_runtime():
    nodes = node("Softmax", "x", "p"), node("Mul", "p k", "y")
    report = ortdiff.compare(
        *case(*nodes, x=half(1, 70000) / 100, k=HALF(60000)), require_f16_runtime(), allow="output"
    )
    assert failing(report) == {"precision/sum-overflow": ["p"]}
    assert "a bug in the runtime" not in str(report)


def test_wider_sums_are_tried_before_the_cpu():
    packed = np.repeat(np.uint8([0xFF, 0x11]), 32 * 16).reshape(1, 64, 16).repeat(8, 0)  # +7s, then as many -7s
    product = node("MatMulNBits", "x w scales", "y", domain="com.microsoft", K=2048, N=8, bits=4, block_size=32)
    x = 60 + half(1, 8, 2048) * 5
    report = ortdiff.compare(*case(product, x=x, w=packed, scales=np.full(512, 0.25, HALF)), require_f16_runtime())
    assert failing(report)["precision/sum-overflow"] == ["y"]
    assert report.findings[0].remarks[0].startswith("workaround: enableMatmulFp32Accumulation=1 repairs")


def test_a_near_tie_on_which_rounding_after_each_node_sides_with_the_target():
    nodes = [
        node("Div", "x eight", "a"),
        node("Log", "a", "l"),
        node("Div", "l log16", "q"),
        node("Mul", "q eight", "p"),
    ]
    buckets = case(
        *nodes,
        node("Cast", "p", "y", to=TensorProto.INT64),
        x=HALF([10, 16, 32, 64]),
        eight=HALF(8),
        log16=HALF(np.log(16)),
    )
    logarithms = HALF(np.log(np.float32([10, 16, 32, 64]) / 8))  # correctly rounded, which not every GPU's are
    quotients = HALF(np.float32(logarithms) / np.float32(HALF(np.log(16))))
    report = compare_tampered(*buckets, {"l": lambda tensor: logarithms, "q": lambda tensor: quotients})
    assert report.passed
    assert "reference/float16-tie" in rules(report)
    assert not compare_tampered(*buckets, {"y": lambda tensor: tensor + 1}).passed


def test_a_second_model_with_a_weight_of_zeros():
    x, w = normal(1, 11008), normal(11008, 3, seed=1) / 300

    def product(weight):
        return model([node("MatMul", "x w", "down")], {"x": x.astype(weight.dtype)}, constants={"w": weight})

    reports = [
        ortdiff.compare(product(w), {"x": x}, "ort:cpu", against=product(second))
        for second in (w.astype(HALF), HALF(0) * w.astype(HALF))
    ]
    assert [blamed(report) for report in reports] == [[], ["down"]]


def test_a_second_model_that_draws_from_another_distribution():
    def noisy(op, **attributes):
        return case(node(op, "x", "noise", **attributes), node("Add", "noise x", "y"), x=normal(8))

    first, inputs = noisy("RandomNormalLike")
    same, other = noisy("RandomNormalLike", scale=1.0, seed=3.0)[0], noisy("RandomUniformLike", high=9.0)[0]
    assert ortdiff.compare(first, inputs, "ort:cpu", against=same).passed
    assert failing(ortdiff.compare(first, inputs, "ort:cpu", against=other)) == {"fault/changed-random": ["noise"]}


def test_an_unsorted_top_k_may_have_any_order_but_keeps_its_pairs():
    ranking = case(node("TopK", "x k", "values places", sorted=0), x=normal(2, 50), k=ints(6))
    assert ortdiff.compare(*ranking, "wgpu").passed
    mispaired = compare_tampered(*ranking, {"values": lambda tensor: tensor[:, ::-1]})
    assert failing(mispaired)["fault/mispaired"] == ["values"]


def test_a_cast_beyond_the_integers_is_a_hazard_and_the_rest_of_it_is_checked():
    casting = case(node("Cast", "x", "y", to=TensorProto.INT32), x=np.float32([3e9, -5e9, 1.5, np.inf]))
    report = ortdiff.compare(*casting)
    assert report.passed
    assert rules(report) == {"hazard/cast-range"}
    assert blamed(compare_tampered(*casting, {"y": lambda tensor: np.int32([0, 0, 2, 0])})) == ["y"]


@pytest.mark.parametrize(("slot", "is_padding"), [(3, True), (1, False)])
def test_the_cache_slots_of_padding_may_hold_anything(slot, is_padding, monkeypatch):
    from ortdiff.targets.wgpu import WgpuTarget

    def run(self, piece, feeds, real=WgpuTarget.run):
        outcome = real(self, piece, feeds)
        outcome.tensors["keys"] = outcome.tensors["keys"].copy()
        outcome.tensors["keys"][1, 0, slot] += 5
        return outcome

    monkeypatch.setattr(WgpuTarget, "run", run)
    attention = node(
        "GroupQueryAttention",
        "x k v _ _ lengths total",
        "y keys values",
        domain="com.microsoft",
        num_heads=2,
        kv_num_heads=1,
    )
    constants = {
        "k": normal(2, 4, 16, seed=1),
        "v": normal(2, 4, 16, seed=2),
        "lengths": np.int32([3, 1]),
        "total": np.int32(4),
    }
    assert ortdiff.compare(*case(attention, x=normal(2, 4, 32), **constants), "wgpu").passed == is_padding


@pytest.mark.parametrize(("divisor", "is_hazard"), [(3e-5, True), (7e-5, False), (16000, False), (20000, True)])
def test_a_divisor_for_which_wgsl_has_no_bound_is_a_hazard(divisor, is_hazard):
    quotient = case(node("Div", "x d", "y"), x=HALF([1, divisor]), d=HALF([1, divisor]))
    report = compare_tampered(*quotient, {"y": np.ones_like})
    assert report.passed
    assert rules(report) == ({"hazard/divisor"} if is_hazard else set())
