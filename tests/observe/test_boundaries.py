"""Each case is predicted on any adapter, and observed under simulated arithmetic."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto

import ortdiff
from tests.models import model, node, normal
from tests.tampering import blamed, compare_tampered, kinds, rules

COUNTING = np.arange(1, 601, dtype=np.float32)
DIVIDE = node("Div", "x d", "source")


def case(*nodes, x=COUNTING, opset=17, **constants):
    constants = {"d": 12.0, **constants}
    arrays = {name: np.float32(value) if isinstance(value, float) else value for name, value in constants.items()}
    inputs = {"x": np.asarray(x, np.float32)}
    return model(list(nodes), inputs, constants=arrays, opset=opset), inputs


def resize(length, size, **attributes):
    attributes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"} | attributes
    step = node("Resize", "x _ _ sizes", "step", **attributes)
    return case(step, x=normal(1, 2, length), sizes=np.int64([1, 2, size]))


UNSAFE = {
    "floor": case(DIVIDE, node("Floor", "source", "step")),
    "one value": case(DIVIDE, node("Floor", "source", "step"), x=21600, d=72.0),
    "tenths": case(DIVIDE, node("Floor", "source", "step"), x=[0.3, 0.6, 0.7, 0.25], d=0.1),
    "over its own maximum": case(
        node("ReduceMax", "x", "top"),
        node("Div", "x top", "source"),
        node("Mul", "source k", "scaled"),
        node("Cast", "scaled", "step", to=TensorProto.INT32),
        x=normal(500),
        k=255.0,
    ),
    "ceil": case(DIVIDE, node("Ceil", "source", "step")),
    "round": case(DIVIDE, node("Round", "source", "step")),
    "cast": case(DIVIDE, node("Cast", "source", "step", to=TensorProto.INT64)),
    "compare": case(DIVIDE, node("GreaterOrEqual", "source k", "step"), k=7.0),
    "equal": case(DIVIDE, node("Equal", "source k", "step"), k=7.0),
    "sign": case(DIVIDE, node("Sub", "source k", "offset"), node("Sign", "offset", "step"), k=7.0),
    "mod of a quotient": case(DIVIDE, node("Mod", "source k", "step", fmod=1), k=4.0),
    "range": case(DIVIDE, node("Range", "zero source one", "step"), x=60, zero=0.0, one=1.0),
    "argmax": case(
        DIVIDE, node("Concat", "source k", "both", axis=0), node("ArgMax", "both", "step"), k=np.float32([50])
    ),
    "topk": case(
        DIVIDE,
        node("Concat", "source k", "both", axis=0),
        node("TopK", "both count", "step places"),
        k=np.float32([49]),
        count=np.int64([14]),
    ),
    "through views": case(
        DIVIDE,
        node("Reshape", "source shape", "grid"),
        node("Transpose", "grid", "turned"),
        node("Add", "turned one", "shifted"),
        node("Floor", "shifted", "step"),
        shape=np.int64([20, 30]),
        one=1.0,
    ),
    "reciprocal": case(node("Reciprocal", "d", "source"), node("Mul", "x source", "q"), node("Floor", "q", "step")),
    "mean": case(
        node("ReduceMean", "x", "source", axes=[1]), node("Floor", "source", "step"), x=COUNTING.reshape(-1, 3)
    ),
    "sqrt": case(node("Sqrt", "x", "source"), node("Floor", "source", "step")),
    "pow": case(node("Pow", "x half", "source"), node("Floor", "source", "step"), half=0.5),
    "exp": case(node("Exp", "x", "source"), node("Floor", "source", "step"), x=np.log(COUNTING[:40])),
    "log": case(
        node("Log", "x", "source"),
        node("Mul", "source k", "bits"),
        node("Floor", "bits", "step"),
        k=1 / np.log(2).item(),
    ),
    "mod": case(node("Mod", "x d", "step", fmod=1)),
    "quantiser": case(node("QuantizeLinear", "x d", "step")),
    "resize": resize(72, 21600),
    "resize on a tie": resize(10, 15, coordinate_transformation_mode="half_pixel", nearest_mode="round_prefer_floor"),
    "resize by corners": resize(8, 22, coordinate_transformation_mode="align_corners"),
    "upsample": case(
        node("Upsample", "x scales", "step"), x=normal(1, 1, 4, 5), scales=np.float32([1, 1, 3, 3]), opset=9
    ),
}

SAFE = {
    "power of two": case(DIVIDE, node("Floor", "source", "step"), d=16.0),
    "zero numerator": case(DIVIDE, node("Floor", "source", "step"), x=np.zeros(9)),
    "offset": case(node("Add", "x half", "h"), node("Div", "h d", "q"), node("Floor", "q", "step"), half=0.5),
    "product": case(node("Mul", "x d", "source"), node("Floor", "source", "step")),
    "whole sums": case(node("CumSum", "x axis", "sums"), node("Less", "sums k", "step"), axis=np.int64(0), k=55.0),
    "rounded first": case(DIVIDE, node("Round", "source", "r"), node("Floor", "r", "step"), d=7.0),
    "noise": case(DIVIDE, node("Floor", "source", "step"), x=3000 * normal(50_000), d=7.0),
    "much noise": case(DIVIDE, node("Floor", "source", "step"), x=3000 * normal(500_000), d=7.0),
    "noise compared": case(DIVIDE, node("Greater", "source k", "step"), x=normal(50_000), k=0.01),
    "noise quantised": case(node("DynamicQuantizeLinear", "x", "step scale zero"), x=normal(50_000)),
    "clipped away": case(DIVIDE, node("Clip", "source _ k", "c"), node("Floor", "c", "step"), x=COUNTING + 600, k=3.0),
    "ties that err alike": case(DIVIDE, node("ArgMax", "source", "step"), x=[1, 5, 5, 2]),
    "small angle": case(node("Sin", "x", "step"), x=COUNTING / 10),
    "resize by two": resize(20, 40),
    "resize off ties": resize(5, 15, coordinate_transformation_mode="half_pixel", nearest_mode="round_prefer_floor"),
}


def of_kind(report, kind):
    return [finding for finding in report.findings if finding.kind == kind]


@pytest.mark.parametrize("name", UNSAFE)
def test_a_step_on_a_boundary_is_predicted_and_then_observed(name):
    plain = ortdiff.compare(*UNSAFE[name], fail_on=["hazard"])
    (hazard,) = of_kind(plain, "hazard")
    assert hazard.nodes == [entry.name for entry in plain.nodes if entry.name in ("source", "step")]
    assert not plain.passed

    simulated = [ortdiff.compare(*UNSAFE[name], arithmetic=direction) for direction in ("low", "high")]
    observed = [finding for report in simulated for finding in of_kind(report, "boundary")]
    assert observed
    assert not any(blamed(report) for report in simulated)
    for finding in observed:
        assert finding.nodes == hazard.nodes
        assert set(finding.elements) <= set(hazard.elements)


@pytest.mark.parametrize("name", SAFE)
@pytest.mark.parametrize("arithmetic", [None, "low", "high"])
def test_safe_steps_stay_quiet(name, arithmetic):
    assert not {"hazard", "boundary", "fault"} & set(kinds(ortdiff.compare(*SAFE[name], arithmetic=arithmetic)))


def test_the_message_shows_the_arithmetic():
    (finding,) = of_kind(ortdiff.compare(*UNSAFE["one value"], arithmetic="low"), "boundary")
    assert "21600 / 72 = 299.99997 here, exactly 300; Floor gave 299" in finding.message
    assert finding.fix


def test_the_arithmetic_is_traced_through_views():
    (finding,) = of_kind(ortdiff.compare(*UNSAFE["through views"], arithmetic="low"), "boundary")
    numerator = COUNTING.reshape(20, 30).T.flat[finding.elements[0]]
    assert f"{numerator:.0f} / 12 = " in finding.message


def test_chance_flips_are_an_amplifier():
    noisy = ortdiff.compare(*SAFE["noise"], arithmetic="low")
    assert blamed(noisy, "amplifier") == ["step"]


def test_a_boundary_error_that_dies_out_is_not_blamed_for_the_output():
    nodes = [DIVIDE, node("Floor", "source", "step"), node("Sigmoid", "step", "s"), node("Mul", "s x", "phase")]
    graph, inputs = case(*nodes, node("Sin", "phase", "y"), x=(COUNTING + 600) * 600, d=1200.0)
    report = ortdiff.compare(graph, inputs, arithmetic="low")
    assert blamed(report, "boundary") == ["source", "step"]
    assert blamed(report, "output") == ["y"]


def test_a_large_angle_is_a_hazard():
    assert blamed(ortdiff.compare(*case(node("Cos", "x", "step"), x=COUNTING * 20)), "hazard") == ["step"]


def test_repeated_hazards_are_one_finding():
    nodes = [part for i in range(5) for part in (node("Div", "x d", f"div{i}"), node("Floor", f"div{i}", f"floor{i}"))]
    (finding,) = ortdiff.compare(*case(*nodes)).findings
    assert (finding.kind, finding.count) == ("hazard", 5)


def test_a_sample_that_rounding_cannot_explain_is_a_fault():
    report = compare_tampered(*resize(72, 21600), {"step": lambda tensor: np.roll(tensor, 2, -1)})
    assert "the target read sample" in of_kind(report, "fault")[0].message
    assert "boundary" not in kinds(report)


def test_a_target_that_is_more_exact_than_the_cpu_is_not_blamed():
    graph, inputs = resize(14, 2)
    report = compare_tampered(graph, inputs, {"step": lambda tensor: inputs["x"][..., [0, 7]]})
    assert blamed(report, "reference") == ["step"]
    assert report.passed


def test_grid_sample_between_pixels_is_a_hazard():
    grid = np.float32([[[[-1 + 2 * i / 6, 0.1] for i in range(1, 6)]]])
    step = node("GridSample", "x grid", "step", mode="nearest")
    assert blamed(ortdiff.compare(*case(step, x=normal(1, 1, 5, 6), grid=grid), target="ort:cpu"), "hazard") == ["step"]


@given(
    st.integers(1, 40),
    st.integers(1, 90),
    st.sampled_from(["asymmetric", "half_pixel", "align_corners", "pytorch_half_pixel"]),
    st.sampled_from(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]),
    st.sampled_from(["low", "high"]),
)
def test_every_simulated_misread_was_predicted(length, size, transform, rounding, direction):
    graph, inputs = resize(length, size, coordinate_transformation_mode=transform, nearest_mode=rounding)
    report = ortdiff.compare(graph, inputs, arithmetic=direction)
    predicted = {index for finding in of_kind(report, "hazard") for index in finding.elements}
    assert not blamed(report)
    assert all(set(finding.elements) <= predicted for finding in of_kind(report, "boundary"))


@pytest.mark.parametrize(("dtype", "is_hazard"), [(np.float32, True), (np.float64, False)])
def test_a_division_in_float64_is_no_hazard_since_no_gpu_makes_it(dtype, is_hazard):
    inputs, nodes = {"x": np.arange(5000, dtype=dtype)}, [node("Div", "x d", "q"), node("Floor", "q", "y")]
    quotient = model(nodes, inputs, constants={"d": dtype(41)}), inputs
    assert ("hazard/div-floor" in rules(ortdiff.compare(*quotient, "ort:cpu"))) == is_hazard


@pytest.mark.parametrize(("ulps", "is_boundary"), [(4, True), (40, False)])
def test_a_flip_is_a_boundary_error_only_within_a_few_ulp(ulps, is_boundary):
    whole = case(node("LeakyRelu", "x", "source"), node("Floor", "source", "y"))
    report = compare_tampered(*whole, {"source": lambda tensor: tensor * np.float32(1 - ulps * 2.0**-23)})
    assert not blamed(report)
    assert ("boundary" in kinds(report)) == is_boundary


@pytest.mark.parametrize(("angle", "is_hazard"), [(500, False), (2000, True)])
def test_an_angle_is_large_once_its_last_bit_is_worth_a_ten_thousandth(angle, is_hazard):
    assert (np.spacing(np.float32(angle)) > 1e-4) == is_hazard
    assert (
        "hazard/large-angle" in rules(ortdiff.compare(*case(node("Sin", "x", "y"), x=[angle]), "wgpu"))
    ) == is_hazard


@pytest.mark.parametrize("arithmetic", ["low", "high"])
@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_an_inexact_coordinate_of_an_interpolation_is_no_fault(mode, arithmetic):
    long = case(node("Resize", "x _ _ size", "y", mode=mode), x=normal(3, 5000), size=np.int64([3, 7001]))
    assert not blamed(ortdiff.compare(*long, arithmetic=arithmetic))
    assert blamed(compare_tampered(*long, {"y": lambda tensor: tensor * np.float32(1.01)})) == ["y"]
