import numpy as np
import pytest
from onnx import AttributeProto, TensorProto, helper

import ortdiff
from ortdiff.errors import OrtdiffError
from tests.models import graph, model, node, normal
from tests.tampering import all_off, blamed, compare_tampered, throws

TARGETS = ["wgpu", "ort:cpu"]
X = normal(3, 4)


def typed(body):
    for output in body.output:
        output.type.tensor_type.elem_type = TensorProto.BOOL if output.name == "again" else TensorProto.FLOAT
    return body


def branching(flag):
    then = graph([node("Mul", "x w", "t", name="then_mul"), node("Exp", "t", "r", name="then_exp")], {}, None, {"w": X})
    otherwise = graph([node("Sub", "x w", "r", name="else_sub")], {}, None, {"w": X / 2})
    inputs = {"x": X, "flag": np.array(flag)}
    branch = node("If", "flag", "chosen", then_branch=typed(then), else_branch=typed(otherwise))
    return model([branch, node("Tanh", "chosen", "y")], inputs), inputs


def looping(trips=4):
    steps = [node("Mul", "state x", "scaled"), node("Sin", "scaled", "next"), node("Identity", "going", "again")]
    body = graph(steps, {"i": np.array(0), "going": np.array(True), "state": X}, "again next scaled")
    inputs = {"x": X}
    loop = node("Loop", "trips yes x", "last every", body=typed(body))
    nodes = [loop, node("Neg", "last", "y")]
    return model(nodes, inputs, "y every", {"trips": np.int64(trips), "yes": np.array(True)}), inputs


def scanning():
    body = graph([node("Add", "total row", "sum"), node("Cos", "sum", "out")], {"total": X[0], "row": X[0]}, "sum out")
    inputs = {"x": X, "start": X[0]}
    scan = node("Scan", "start x", "last every", body=typed(body), num_scan_inputs=1, scan_input_directions=[1])
    return model([scan], inputs), inputs


def calling():
    activation = node("LeakyRelu", "square", "b", name="inner")
    activation.attribute.append(helper.make_attribute_ref("alpha", AttributeProto.FLOAT))
    activation.attribute[0].ref_attr_name = "slope"
    body = [node("Sin", "a", "square", name="first"), activation]
    function = helper.make_function("local", "Block", ["a"], ["b"], body, [helper.make_opsetid("", 17)], ["slope"])
    calls = [
        node("Block", "x", "one", domain="local", slope=0.5),
        node("Block", "one", "two", domain="local", slope=0.25),
    ]
    return model(calls, {"x": X}, functions=[function]), {"x": X}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("build", [lambda: branching(True), lambda: branching(False), looping, scanning, calling])
def test_healthy_subgraphs_pass(build, target):
    report = ortdiff.compare(*build(), target=target)
    assert report.passed
    assert any(entry.scope and entry.ran_on == "target" for entry in report.nodes)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("fault", [all_off, throws])
@pytest.mark.parametrize(
    ("build", "name"),
    [(lambda: branching(True), "then_exp"), (looping, "next"), (scanning, "sum"), (calling, "two/inner")],
)
def test_a_fault_inside_is_blamed_by_name(build, name, fault, target):
    assert blamed(compare_tampered(*build(), {name: fault}, target=target)) == [name]


def test_only_the_taken_branch_is_reported():
    report = ortdiff.compare(*branching(False))
    assert [entry.name for entry in report.nodes] == ["chosen", "else_sub", "y"]
    assert any("not run" in note for note in report.notes)


def test_input_sets_cover_both_branches():
    report = ortdiff.compare(branching(True)[0], [branching(True)[1], branching(False)[1]])
    assert {"then_exp", "else_sub"} <= {entry.name for entry in report.nodes}


def test_the_worst_iteration_is_reported():
    calls = iter(range(100))
    report = compare_tampered(*looping(), {"next": lambda tensor: tensor * 2 if next(calls) == 2 else tensor})
    assert [(entry.name, entry.iteration) for entry in report.nodes if entry.verdict == "fault"] == [("next", 2)]


def test_a_loop_of_no_iterations():
    assert ortdiff.compare(*looping(0)).passed


def test_a_flipped_condition_follows_the_reference():
    body = {
        f"{side}_branch": typed(graph([node(op, "x", side)], {})) for side, op in (("then", "Neg"), ("else", "Exp"))
    }
    nodes = [node("Div", "x d", "div"), node("GreaterOrEqual", "div k", "flag"), node("If", "flag", "y", **body)]
    inputs = {"x": np.float32([36])}
    report = ortdiff.compare(
        model(nodes, inputs, None, {"d": np.float32(12), "k": np.float32(3)}), inputs, arithmetic="low"
    )
    assert blamed(report, "boundary") == ["div", "flag"]
    assert not report.outputs[0].within_tolerance
    assert not blamed(report)


def test_an_endless_loop_is_refused(monkeypatch):
    monkeypatch.setattr("ortdiff.model.control.MAX_ITERATIONS", 5)
    with pytest.raises(OrtdiffError, match="limit of 5 iterations"):
        ortdiff.compare(*looping(2**62))
