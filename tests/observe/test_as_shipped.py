"""Defects that exposing every tensor would hide."""

import numpy as np
import pytest

from tests.models import model, node, normal
from tests.tampering import all_off, blamed, compare_tampered, kinds, one_nan, throws


def chain(length):
    ops = ["Sin", "Neg", "Tanh", "Exp"]
    nodes = [node(ops[i % 4], f"t{i - 1}" if i else "x", f"t{i}") for i in range(length)]
    nodes += [node("Add", "t0 " + nodes[-1].name, "y")]
    inputs = {"x": normal(6, 7)}
    return model(nodes, inputs), inputs


def residual(length):
    nodes = [node("Sin", "x", "t0")]
    for i in range(1, length, 2):
        nodes += [node("Cos", f"t{i - 1}", f"t{i}"), node("Sum", f"t{i - 1} t{i} x", f"t{i + 1}")]
    inputs = {"x": normal(6, 7)}
    return model(nodes, inputs), inputs


def fused_with(inner):
    return lambda piece: piece.as_shipped and inner not in piece.wanted


@pytest.mark.parametrize("fault", [lambda tensor: tensor * np.float32(1.05), one_nan, throws])
@pytest.mark.parametrize(("length", "at"), [(8, 3), (8, 6), (200, 197)])
def test_a_fused_pair_is_blamed(length, at, fault):
    report = compare_tampered(*chain(length), {f"t{at}": fault}, fused_with(f"t{at - 1}"), target="ort:cpu")
    assert blamed(report) == sorted([f"t{at - 1}", f"t{at}"])
    assert "output" in kinds(report)


def test_a_fused_pair_is_found_in_a_densely_connected_graph():
    nodes = [node("Sin", "x", "t0"), node("Cos", "x", "t1")]
    nodes += [node("Mean", f"t{i - 1} t{i - 2} x", f"t{i}") for i in range(2, 300)]
    nodes += [node("Exp", "t299", "inner"), node("Sum", "inner t298 t150", "y")]
    inputs = {"x": normal(6, 7)}
    report = compare_tampered(model(nodes, inputs), inputs, {"y": all_off}, fused_with("inner"), target="ort:cpu")
    assert blamed(report) == ["inner", "y"]


def test_a_fusion_fault_within_tolerance_still_fails():
    report = compare_tampered(*chain(8), {"t7": all_off}, fused_with("t6"), target="ort:cpu", atol=100)
    assert blamed(report) == ["t6", "t7"]


def test_a_defect_that_needs_few_outputs_is_pinned_to_one_node():
    def reuses_buffers(piece):
        return piece.as_shipped and len(piece.wanted) <= 2

    report = compare_tampered(*residual(160), {"t160": lambda t: t + 1}, reuses_buffers, target="ort:cpu")
    assert blamed(report) == ["t160"]


def test_amplified_rounding_in_the_optimised_model_is_no_fault():
    inputs = {"x": 100 * normal(500)}
    nodes = [node("Mul", "x big", "phase"), node("Sin", "phase", "wave"), node("Neg", "wave", "y")]
    rounding = {"phase": lambda tensor: np.nextafter(tensor, np.inf)}
    graph = model(nodes, inputs, constants={"big": np.float32(977.7)})
    report = compare_tampered(graph, inputs, rounding, lambda piece: piece.as_shipped, target="ort:cpu")
    assert not blamed(report)
    assert report.passed
    assert [finding.nodes for finding in report.findings if finding.rule == "amplifier/unstable-model"] == [["wave"]]
    strict = compare_tampered(graph, inputs, rounding, lambda piece: piece.as_shipped, target="ort:cpu", atol=1e-3)
    assert blamed(strict, "output") == ["wave"]


def test_a_step_on_a_boundary_does_not_excuse_a_fault_beside_it():
    inputs = {"x": np.arange(1, 100, dtype=np.float32)}
    nodes = [node("Div", "x d", "q"), node("Floor", "q", "f"), node("Sin", "f", "s"), node("Exp", "s", "e")]
    graph = model([*nodes, node("Neg", "e", "y")], inputs, constants={"d": np.float32(7)})
    report = compare_tampered(graph, inputs, {"e": lambda tensor: tensor + 1}, fused_with("s"), target="ort:cpu")
    assert blamed(report) == ["e", "s"]


def test_error_that_the_walk_accepted_is_no_fault_in_a_stretch():
    inputs = {"x": 0.3 * normal(500)}
    nodes = [node("Atan", "x", "angle"), node("Mul", "angle k", "scaled"), node("Exp", "scaled", "y")]
    graph = model(nodes, inputs, constants={"k": np.float32(9)})
    signs = iter([1, -1, -1, -1])  # as much as WGSL permits atan, and another way once optimised
    report = compare_tampered(
        graph, inputs, {"angle": lambda t: t * np.float32(1 + 4e-4 * next(signs))}, target="ort:cpu"
    )
    assert not blamed(report)
    assert "output" in kinds(report)
