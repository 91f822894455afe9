import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto

import ortdiff
from ortdiff.errors import OrtdiffError
from ortdiff.model.load import load_model
from ortdiff.targets.reference import Reference
from tests.models import model, node, normal
from tests.tampering import all_off, blamed, compare_tampered, kinds

TARGETS = ["wgpu", "ort:cpu"]
X = {"x": normal(4, 6)}


def test_the_reference_equals_a_plain_run_bit_for_bit():
    inputs = {"x": normal(50, 700)}
    proto = model([node("MatMul", "x w", "y")], inputs, constants={"w": normal(700, 90, seed=1)})
    loaded = load_model(proto)
    (own,) = Reference(loaded.opsets, loaded.constants).run(loaded.graph.nodes[0], [inputs["x"], loaded.constants["w"]])
    assert np.array_equal(own, onnxruntime.InferenceSession(proto.SerializeToString()).run(None, inputs)[0])


def test_slicing_changes_no_figure(monkeypatch):
    nodes = [node("Sin", "x", "t0"), *(node("Pow" if i % 2 else "Add", f"t{i} k", f"t{i + 1}") for i in range(6))]
    graph = model([*nodes, node("Div", "t6 t0", "y")], X, constants={"k": np.float32(1.25)})
    whole = ortdiff.compare(graph, X).to_dict()["nodes"]
    monkeypatch.setattr("ortdiff.observe.schedule.SLICE_BYTES", 1)
    assert ortdiff.compare(graph, X).to_dict()["nodes"] == whole


@pytest.mark.parametrize("target", TARGETS)
def test_random_nodes_are_seeded_inputs(target):
    graph = model([node("RandomNormalLike", "x", "noise"), node("Exp", "noise", "y")], X)
    runs = [compare_tampered(graph, X, {"y": all_off}, target=target, seed=seed) for seed in (0, 0, 1)]
    first, again, other = (report.outputs[0].atol for report in runs)
    assert first == again != other
    assert ortdiff.compare(graph, X, target=target).passed
    assert ortdiff.compare(graph, X, target=target, against=graph).passed


@pytest.mark.parametrize("target", TARGETS)
def test_sequences_and_strings_pass_through(target):
    inputs = X | {"words": np.array(["a", "b"], object)}
    nodes = [
        node("SequenceConstruct", "x x", "pair"),
        node("SequenceAt", "pair one", "second"),
        node("Exp", "second", "y"),
        node("Identity", "words", "same"),
    ]
    report = ortdiff.compare(model(nodes, inputs, "y same pair", {"one": np.int64(1)}), inputs, target=target)
    assert report.passed
    assert [tensor.atol < 1e-5 for tensor in report.outputs] == [True] * 3


@pytest.mark.parametrize("target", TARGETS)
def test_odd_but_valid_graphs(target):
    inputs = X | {"past": np.zeros((0, 6), np.float32)}
    nodes = [
        node("Concat", "past x", "present", name="", axis=0),
        node("Clip", "present _ top", "clipped", name="same"),
        node("LayerNormalization", "clipped gain", "y _ spread", name="same"),
    ]
    graph = model(nodes[::-1], inputs, "y x spread top", {"top": np.float32(1), "gain": normal(6)})
    report = ortdiff.compare(graph, inputs, target=target)
    assert [finding.rule for finding in report.findings] == ["fault/refused-node-names"] * (target == "ort:cpu")
    assert [entry.name for entry in report.nodes] == ["Concat:present", "same", "same#2"]


@pytest.mark.parametrize("target", TARGETS)
def test_an_opset_and_ir_version_from_the_future(target):
    graph = model([node("Exp", "x", "y")], X, opset=onnx.defs.onnx_opset_version() + 3)
    graph.ir_version = 99
    report = ortdiff.compare(graph, X, target=target)
    refusals = {"fault/refused-ir-version", "fault/refused-opset"} if target == "ort:cpu" else set()
    assert {finding.rule for finding in report.findings} == refusals
    assert report.outputs[0].atol < 1e-5  # an adapted copy is compared all the same


def test_a_node_without_a_kernel_is_unchecked():
    nodes = [node("Exp", "x", "e"), node("Cast", "e", "wide", to=TensorProto.DOUBLE), node("Sqrt", "wide", "y")]
    report = ortdiff.compare(model(nodes, X), X)
    assert "y" in blamed(report, "unchecked")
    assert not report.passed


def test_a_run_in_which_nothing_reaches_the_target_is_refused():
    with pytest.raises(OrtdiffError, match="nothing ran on the target"):
        ortdiff.compare(model([node("Flatten", "x", "y")], X), X)


def test_an_output_that_is_nan_on_both_sides_is_refused():
    inputs = {"x": np.float32([-1, -2])}
    with pytest.raises(OrtdiffError, match="could not be compared"):
        ortdiff.compare(model([node("Sqrt", "x", "y")], inputs), inputs)


@pytest.mark.parametrize(
    "grower", [node("ConstantOfShape", "shape", "y"), node("Expand", "x shape", "y"), node("Tile", "x shape", "y")]
)
def test_a_huge_shape_is_refused(grower):
    inputs = {"x": normal(1, 1)}
    with pytest.raises(OrtdiffError, match="beyond the limit"):
        ortdiff.compare(model([grower], inputs, constants={"shape": np.int64([10**6, 10**6])}), inputs)


def test_a_huge_broadcast_is_refused():
    inputs = {"column": normal(10**5, 1), "row": normal(10**5)}
    with pytest.raises(OrtdiffError, match="beyond the limit"):
        ortdiff.compare(model([node("Add", "column row", "y")], inputs), inputs)


def test_a_flip_that_changes_shapes_blames_no_later_node():
    inputs = {"x": np.float32([36])}
    nodes = [
        node("Div", "x d", "div"),
        node("Cast", "div", "count", to=TensorProto.INT64),
        node("Expand", "x count", "copies"),
        node("Add", "copies three", "y"),
    ]
    graph = model(nodes, inputs, constants={"d": np.float32(12), "three": normal(3)})
    report = ortdiff.compare(graph, inputs, arithmetic="low")
    assert blamed(report, "boundary") == ["count", "div"]
    assert "fault" not in kinds(report)
    assert "output" in kinds(report)


def test_the_smallest_tolerances_do_pass():
    graph = model([node("Exp", "x", "e"), node("Sqrt", "e", "y")], X)
    strict = ortdiff.compare(graph, X, arithmetic="low", atol=0, rtol=0)
    words = next(finding for finding in strict.findings if finding.kind == "drift").fix.replace(",", "").split()
    atol, rtol = (float(words[words.index(option) + 1]) for option in ("--atol", "--rtol"))
    assert ortdiff.compare(graph, X, arithmetic="low", atol=atol).passed
    assert ortdiff.compare(graph, X, arithmetic="low", atol=0, rtol=rtol).passed
    assert not ortdiff.compare(graph, X, arithmetic="low", atol=0.98 * atol).passed


def test_dropout_in_training_mode_is_random():
    inputs = X | {"training": np.array(True)}
    nodes = [node("Dropout", "x ratio training", "kept"), node("Exp", "kept", "y")]
    assert ortdiff.compare(model(nodes, inputs, constants={"ratio": np.float32(0.5)}), inputs, target="ort:cpu").passed


def test_a_contrib_op_whose_domain_is_not_imported():
    graph = model([node("FastGelu", "x", "y", domain="com.microsoft")], X)
    del graph.opset_import[1:]
    assert ortdiff.compare(graph, X).passed
