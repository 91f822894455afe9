import numpy as np
import pytest
from onnx.numpy_helper import from_array

import ortdiff
from ortdiff import OrtdiffError
from tests.hunt.planted import Planted, healthy, hunt
from tests.models import graph, model, node, normal


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def free(proto, *dims):
    for dim, name in zip(proto.graph.input[0].type.tensor_type.shape.dim, dims, strict=True):
        if name:
            dim.dim_param = name
    return proto


def vocoder():
    x = normal(1, 4, 20)
    nodes = [node("Tanh", "x", "squash"), node("ConvTranspose", "squash w", "up", strides=[5]), node("Neg", "up", "y")]
    return free(model(nodes, {"x": x}, constants={"w": normal(4, 2, 5)}), None, None, "frames"), {"x": x}


def wrong_past(frames):
    return lambda node, inputs, runtime: node.op == "ConvTranspose" and inputs[0].shape[-1] > frames


def test_a_defect_at_length_is_found_at_its_smallest_size_whose_inputs_are_saved(tmp_path):
    (tmp_path / "hunt-inputs").mkdir()
    (tmp_path / "hunt-inputs/frames-410.npz").write_text("mine")
    report = hunt(wrong_past(409), *vocoder(), seconds=400, dims="frames=1..600", repro="bugs")
    finding = report.findings[0]
    assert (finding.nodes, finding.ops, finding.fails) == (["up"], ["ConvTranspose"], True)
    assert finding.remarks[0].startswith("appears at frames=410 and not at 409, and at every larger size tried")
    assert (tmp_path / "hunt-inputs/frames-410.npz").read_text() == "mine"
    assert np.load("hunt-inputs/frames-410-2.npz")["x"].shape == (1, 4, 410)
    assert [path.name for path in (tmp_path / "bugs").iterdir()] == ["fault-1"]
    assert report.hunt.sizes == {"frames": (1, 600)}


def test_a_range_or_a_fixed_size_keeps_the_hunt_off_other_sizes():
    assert hunt(wrong_past(15), *vocoder(), seconds=40, dims={"frames": "2..15"}).hunt.sizes == {"frames": (2, 15)}
    assert hunt(wrong_past(20), *vocoder(), seconds=20, dims={"frames": 20}).passed


def slow(node, inputs, runtime):
    Planted.runs += inputs[0].shape[-1] // 4 * (len(runtime.piece.nodes) > 1 and node.op == "Tanh")
    return wrong_past(999)(node, inputs, runtime)


def test_a_node_alone_is_no_finding_at_a_size_that_the_model_cannot_take():
    proto, feeds = vocoder()
    places = [
        node("Shape", "x", "length", start=2),
        node("Slice", "table zero length", "at"),
        node("Add", "x at", "sum"),
    ]
    proto.graph.node.extend(places)
    proto.graph.output.add(name="sum")
    proto.graph.initializer.extend([from_array(normal(900), "table"), from_array(np.array([0]), "zero")])
    report = hunt(slow, proto, feeds, seconds=700)
    assert report.passed
    assert "At frames=2,051, each kind of node ran alone." in report.notes


def test_a_large_model_has_its_nodes_tried_alone():
    report = hunt(slow, *vocoder(), seconds=700)
    assert report.hunt.sizes["frames"][1] < 999
    assert report.findings[0].nodes == ["up"]
    assert "frames=1,000 and not at 999" in report.findings[0].remarks[0]
    assert "the node ran alone" in report.findings[0].remarks[0]


def test_an_error_on_an_empty_selection_is_found():
    def throws(node, inputs, runtime):
        if node.op == "Pad" and not inputs[0].size:
            raise RuntimeError("zero-sized tensor")

    nodes = [node("Greater", "x half", "found"), node("Compress", "x found", "kept"), node("Pad", "kept pads", "y")]
    feeds = {"x": normal(32)}
    proto = model(nodes, feeds, constants={"half": np.float32(0.5), "pads": np.array([0, 2])})
    report = hunt(throws, proto, feeds, seconds=40)
    assert (report.findings[0].rule, report.findings[0].nodes) == ("fault/target-error", ["y"])
    assert report.findings[0].remarks[0].startswith("appears with x all zero")


def test_a_defect_in_the_other_branch_is_found():
    branches = {f"{name}_branch": graph([node(op, "x", name)], {}) for name, op in (("then", "Exp"), ("else", "Sin"))}
    feeds = {"x": normal(4, 4), "flag": np.array(True)}
    proto = model([node("If", "flag", "y", **branches)], feeds)

    def defect(node, inputs, runtime):
        return node.op == "Sin" or (node.op == "If" and not inputs[0])

    report = hunt(defect, proto, feeds, seconds=30)
    assert (report.findings[0].ops, report.findings[0].remarks[0].split("\n")[0]) == (
        ["Sin"],
        "appears with flag=False",
    )


def test_what_the_cpu_refuses_too_is_no_finding():
    ids = np.arange(7)[None]
    nodes = [
        node("Gather", "table ids", "words"),
        node("Shape", "ids", "length", start=1),
        node("Slice", "places zero length", "where"),
        node("Add", "words where", "y"),
    ]
    constants = {"table": normal(50, 8), "places": normal(64, 8), "zero": np.array([0])}
    proto = free(model(nodes, {"ids": ids}, constants=constants), "batch", "length")
    report = hunt(healthy, proto, {"ids": ids}, seconds=150)
    assert report.passed
    assert 33 <= report.hunt.sizes["length"][1] <= 64
    assert any("could not run on the CPU either" in note for note in report.notes)
    assert f"tried {report.hunt.tried} input sets" in str(report)


def test_sizes_keep_to_the_multiple_that_the_model_needs():
    x = normal(1, 2, 16)
    nodes = [
        node("MaxPool", "x", "down", kernel_shape=[8], strides=[8]),
        node("ConvTranspose", "down w", "up", strides=[8]),
        node("Add", "up x", "y"),
    ]
    proto = free(model(nodes, {"x": x}, constants={"w": normal(2, 2, 8)}), None, None, "width")
    report = hunt(wrong_past(10), proto, {"x": x}, seconds=150)
    assert report.findings[0].remarks[0].startswith("appears at width=88 and not at 80")


def test_a_model_with_nothing_to_vary_is_refused():
    feeds = {"x": np.array([1, 2])}
    with pytest.raises(OrtdiffError, match="there is nothing to vary"):
        ortdiff.hunt(model([node("Neg", "x", "y")], feeds), feeds)


def test_a_hunt_that_got_no_further_than_the_given_inputs_does_not_pass():
    with pytest.raises(OrtdiffError, match="give it more --seconds"):
        hunt(healthy, *vocoder(), seconds=1)
