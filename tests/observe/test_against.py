from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto

import ortdiff
from tests.models import graph, model, node, normal
from tests.tampering import blamed

INPUTS = {"x": normal(8, 32)}
WEIGHTS = {
    "w1": normal(32, 32, seed=1) / 5,
    "b1": normal(32, seed=2) / 20,
    "w2": normal(32, 8, seed=3),
    "two": 2,
    "eps": 1e-5,
}


def network(replacing=(), dtype=np.float32, **weights):
    nodes = [
        node("MatMul", "x w1", "product"),
        node("Add", "product b1", "hidden"),
        node("Pow", "hidden two", "square"),
        node("ReduceMean", "square", "variance", axes=[-1]),
        node("Add", "variance eps", "safe"),
        node("Sqrt", "safe", "deviation"),
        node("Div", "hidden deviation", "normed"),
        node("Tanh", "normed", "active"),
        node("MatMul", "active w2", "logits"),
        node("Softmax", "logits", "y"),
    ]
    changes = dict(replacing)
    nodes = [new for old in nodes for new in changes.get(old.name, [old])]
    constants = {
        name: np.asarray(value, getattr(value, "dtype", dtype) if name == "q" else dtype)
        for name, value in (WEIGHTS | weights).items()
    }
    return model(nodes, {"x": INPUTS["x"].astype(dtype)}, constants=constants)


def against(second, first=None, **options):
    return ortdiff.compare(first or network(), INPUTS, against=second, **{"target": "ort:cpu"} | options)


@pytest.mark.parametrize("target", ["wgpu", "ort:cpu"])
@pytest.mark.parametrize(
    ("second", "culprit"),
    [
        (network(w1=WEIGHTS["w1"] * 1.002), "product"),
        (network(b1=WEIGHTS["b1"] * 1.002), "hidden"),
        (network({"y": [node("Softmax", "logits", "y", axis=0)]}), "y"),
        (network({"active": [node("Sigmoid", "normed", "active")]}), "active"),
    ],
)
def test_the_changed_node_alone_is_blamed(second, culprit, target):
    assert blamed(against(second, target=target)) == [culprit]


def fused(**attributes):
    return network({"product": [], "hidden": [node("Gemm", "x w1 b1", "hidden", **attributes)]})


def test_a_fused_stretch_is_compared_at_its_end():
    report = against(fused())
    assert report.passed
    assert [entry.outputs[0].atol is None for entry in report.nodes[:2]] == [True, False]
    assert blamed(against(fused(beta=0.9))) == ["hidden", "product"]


@pytest.mark.parametrize("target", ["wgpu", "ort:cpu"])
def test_float16_rounding_is_no_fault(target):
    report = against(network(dtype=np.float16), target=target)
    assert report.passed
    assert max(entry.outputs[0].local_error for entry in report.nodes) > 1e-4


def test_tensors_match_through_casts():
    halved = [
        node("Cast", "normed", "normed16", to=TensorProto.FLOAT16),
        node("Tanh", "normed16", "active16"),
        node("Cast", "active16", "active", to=TensorProto.FLOAT),
    ]
    report = against(network({"active": halved}), target="wgpu")
    assert report.passed
    assert next(entry for entry in report.nodes if entry.name == "active").outputs[0].local_error > 1e-5


def test_quantised_weights_are_no_fault():
    step = np.abs(WEIGHTS["w2"]).max() / 127
    nodes = [node("DequantizeLinear", "q step", "rounded"), node("MatMul", "active rounded", "logits")]
    assert not blamed(against(network({"logits": nodes}, q=np.round(WEIGHTS["w2"] / step).astype(np.int8), step=step)))


LOUD = {"w1": WEIGHTS["w1"] * 400}


@pytest.mark.parametrize("target", ["wgpu", "ort:cpu"])
def test_a_hidden_overflow_is_pinned_to_its_first_node(target):
    second = network(dtype=np.float16, **LOUD)
    for report in (against(second, network(**LOUD), target=target), ortdiff.compare(second, INPUTS, target=target)):
        assert not blamed(report)
        (overflow,) = [finding for finding in report.findings if finding.rule == "precision/overflow"]
        assert overflow.nodes[0] == "square"
        assert overflow.fails == (not report.outputs[0].within_tolerance)
        assert overflow.fails or target == "ort:cpu"  # which carries float32 between the nodes


def test_an_underflow_is_named():
    quiet = {"w1": WEIGHTS["w1"] / 5000, "b1": 0, "eps": 0}
    report = against(network(dtype=np.float16, **quiet), network(**quiet), target="wgpu")
    assert ["square"] in [finding.nodes for finding in report.findings if finding.rule == "precision/underflow"]


def test_the_block_list_comes_from_the_float32_model_alone():
    assert not ortdiff.compare(network(), INPUTS, fp16=True).findings
    assert blamed(ortdiff.compare(network(**LOUD), INPUTS, fp16=True), "hazard") == [
        "deviation",
        "safe",
        "square",
        "variance",
    ]


def test_nodes_are_still_judged_after_the_shapes_have_parted():
    def counting(limit, last):
        nodes = [node("Mul", "x limit", "end"), node("Range", "zero end one", "steps"), node("Floor", "steps", "whole")]
        constants = {"limit": np.float32(limit), "zero": np.float32(0), "one": np.float32(0.7)}
        return model([*nodes, node(last, "whole", "y")], inputs, constants=constants)

    inputs = {"x": np.array(3, np.float32)}
    report = ortdiff.compare(counting(2, "Sin"), inputs, target="ort:cpu", against=counting(3, "Cos"))
    assert blamed(report) == ["end", "y"]


def test_arithmetic_on_shapes_in_the_second_model_is_not_unchecked(tmp_path):
    first, inputs = (Path(__file__).parents[2] / "examples" / f"pitch.{ending}" for ending in ("onnx", "npy"))
    ortdiff.fix(first, tmp_path / "by_indices.onnx", inputs, "wgpu")
    assert not ortdiff.compare(first, inputs, "wgpu", against=tmp_path / "by_indices.onnx").findings


def test_a_hazard_of_an_op_that_the_second_model_has_replaced_is_not_told():
    inputs, nearest = {"x": normal(1, 72)}, {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    first = model([node("Resize", "x _ scales", "y", **nearest)], inputs, constants={"scales": np.float32([1, 300])})
    second = model([node("Gather", "x at", "y", axis=1)], inputs, constants={"at": np.arange(21_600) // 300})
    assert blamed(ortdiff.compare(first, inputs, "ort:cpu", against=first), "hazard") == ["y"]
    assert not ortdiff.compare(first, inputs, "ort:cpu", against=second).findings


def test_a_large_branch_is_compared_node_by_node():
    def branching(inner):
        inner.graph.output[0].type.tensor_type.elem_type = TensorProto.FLOAT
        del inner.graph.input[:]
        otherwise = graph([node("Neg", "x", "negated")], {})
        return model([node("If", "flag", "chosen", then_branch=inner.graph, else_branch=otherwise)], inputs)

    inputs = INPUTS | {"flag": np.array(True)}
    second = branching(network({"active": [node("Sigmoid", "normed", "active")]}))
    assert blamed(ortdiff.compare(branching(network()), inputs, target="ort:cpu", against=second)) == ["active"]
