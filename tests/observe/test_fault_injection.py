import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ortdiff
from tests.models import model, node, normal
from tests.tampering import FAULTS, all_off, blamed, compare_tampered, kinds, one_element_off


def masked_block(mask_value):
    """Attention under a mask that covers most scores, then a convolution, a norm and assorted activations."""
    nodes = [
        node("MatMul", "x wq", "q"),
        node("Transpose", "x", "kt", perm=[0, 2, 1]),
        node("MatMul", "q kt", "raw"),
        node("Div", "raw root", "scores"),
        node("Add", "scores mask", "masked"),
        node("Mul", "masked half", "tempered"),
        node("LogSoftmax", "tempered", "logits"),
        node("Softmax", "masked", "weights"),
        node("MatMul", "weights x", "mixed"),
        node("LayerNormalization", "mixed gain bias", "normed"),
        node("Conv", "normed kernel", "conv", pads=[1, 1]),
        node("Erf", "conv", "erf"),
        node("ReduceMean", "erf", "mean", axes=[-1]),
        node("Sub", "erf mean", "centred"),
        node("Pow", "centred two", "squared"),
        node("Sqrt", "squared", "magnitude"),
        node("Tanh", "magnitude", "tanh"),
        node("CumSum", "tanh axis", "running"),
        node("Sin", "running", "sin"),
        node("ConvTranspose", "sin kernel", "wider", strides=[2]),
        node("Resize", "wider _ scales", "resized", mode="linear"),
        node("Sigmoid", "resized", "y"),
    ]
    keep = np.arange(12) < 3
    constants = {
        "wq": normal(16, 16, seed=1) / 4,
        "root": np.float32(3),
        "half": np.float32(0.4),
        "two": np.float32(2),
        "mask": np.where(keep, 0, mask_value).astype(np.float32),
        "gain": 1 + normal(16, seed=2) / 8,
        "bias": normal(16, seed=3) / 8,
        "kernel": normal(12, 12, 3, seed=4) / 6,
        "axis": np.int64(2),
        "scales": np.float32([1, 1, 1.5]),
    }
    inputs = {"x": normal(2, 12, 16)}
    return model(nodes, inputs, "y logits", constants), inputs


NAMES = [proto.name for proto in masked_block(0)[0].graph.node]
MASKS = [-1e4, -1e9, -3e38]


@pytest.mark.parametrize("mask_value", MASKS)
def test_the_healthy_model_passes(mask_value):
    report = ortdiff.compare(*masked_block(mask_value))
    assert report.passed
    assert {entry.verdict for entry in report.nodes} == {"ok"}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("name", NAMES)
def test_exactly_the_wrong_node_is_blamed(name, fault):
    mask_value = MASKS[(NAMES.index(name) + FAULTS.index(fault)) % len(MASKS)]
    report = compare_tampered(*masked_block(mask_value), {name: fault})
    assert blamed(report) == [name]
    is_masked_out = mask_value == -3e38 and fault is one_element_off and report.findings[0].harmless == "discarded"
    assert report.passed == (is_masked_out and name in ("raw", "scores"))


@settings(max_examples=25)
@given(st.dictionaries(st.sampled_from(NAMES), st.sampled_from(FAULTS), min_size=2, max_size=2), st.sampled_from(MASKS))
def test_two_faults_are_both_blamed(faults, mask_value):
    assert blamed(compare_tampered(*masked_block(mask_value), faults)) == sorted(faults)


def test_loose_tolerances_do_not_hide_a_fault():
    assert blamed(compare_tampered(*masked_block(-1e4), {"conv": all_off}, atol=1e9, rtol=1e9)) == ["conv"]


def test_outputs_are_judged_without_healing():
    report = compare_tampered(*masked_block(-1e4), {"conv": lambda tensor: 2 * tensor}, allow=["fault"])
    assert [entry.name for entry in report.nodes if entry.healed] == ["conv"]
    assert report.nodes[-1].outputs[0].within_tolerance
    assert blamed(report, "output") == ["conv"]
    assert not report.passed


def test_a_fault_behind_inherited_error_is_found():
    inputs = {"x": 100 * normal(500)}
    nodes = [node("Mul", "x big", "phase"), node("Sin", "phase", "wave"), node("Exp", "wave", "y")]
    noise = {"phase": lambda tensor: np.nextafter(tensor, np.inf), "y": one_element_off}
    report = compare_tampered(model(nodes, inputs, constants={"big": np.float32(977.7)}), inputs, noise)
    assert blamed(report) == ["y"]
    assert blamed(report, "amplifier") == ["wave"]


def kernel_file(folder, op, parameters, code):
    path = folder / "kernels.py"
    operands = ", ".join(f"{name}={name}" for name in parameters.split(", "))
    path.write_text(
        f"from ortdiff.webgpu import elementwise, op\n@op({op!r})\ndef wrong({parameters}):\n"
        f"    return elementwise({code!r}, {operands})\n"
    )
    return [path]


def test_a_round_that_breaks_ties_the_wrong_way_is_a_fault(tmp_path):
    inputs = {"x": np.arange(40, dtype=np.float32)}
    nodes = [node("Div", "x two", "halves"), node("Round", "halves", "y")]
    kernels = kernel_file(tmp_path, "Round", "x", "floor(x + 0.5)")
    report = ortdiff.compare(model(nodes, inputs, constants={"two": np.float32(2)}), inputs, kernels=kernels)
    assert blamed(report) == ["y"]
    assert "boundary" not in kinds(report)


def test_a_div_one_ulp_low_before_a_floor_is_a_boundary_error(tmp_path):
    inputs = {"x": np.arange(1, 2000, dtype=np.float32)}
    nodes = [node("Div", "x d", "div"), node("Floor", "div", "floor"), node("Neg", "floor", "y")]
    kernels = kernel_file(tmp_path, "Div", "a, b", "bitcast<f32>(bitcast<u32>(a / b) - 1u)")
    report = ortdiff.compare(model(nodes, inputs, constants={"d": np.float32(72)}), inputs, kernels=kernels)
    assert [finding.nodes for finding in report.findings if finding.kind == "boundary"] == [["div", "floor"]]
    assert "fault" not in kinds(report)
    assert [entry.verdict for entry in report.nodes] == ["ok", "boundary", "inherited"]
