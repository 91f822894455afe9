"""What quantisers lose, each from both sides of its threshold."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx.reference import ReferenceEvaluator

import ortdiff
from ortdiff.judge.saturation import saturation_error
from ortdiff.model.load import load_model
from ortdiff.model.quantised import without_saturation
from ortdiff.targets.reference import Reference
from tests import converters
from tests.models import model, node, normal

X = {"x": normal(40, 64)}
W = normal(64, 64, seed=1) / 8


def found(first, second, inputs=X):
    """With the original, and alone."""
    reports = (
        ortdiff.compare(first, inputs, "ort:cpu", against=second, require="cosine>=0.5"),
        ortdiff.compare(second, inputs, "ort:cpu"),
    )
    return [
        {f.rule: f for f in report.findings if f.kind != "amplifier" and "quantiser" not in f.rule}
        for report in reports
    ]


def detector(size, *after):
    nodes = [
        node("MatMul", "x w", "features"),
        node("Sigmoid", "features", "scores"),
        node("Tanh", "features", "places"),
        node("Mul", "places size", "boxes"),
        node("Concat", "boxes scores", "head", axis=1),
    ]
    return model([*nodes, *after], X, constants={"w": W, "size": np.float32(size)})


@pytest.mark.parametrize("after", [(), (node("Transpose", "head", "y"),)])
def test_a_scale_that_erases_the_scores_fails_whatever_the_cosine(after):
    first = detector(320, *after)
    beside, alone = found(first, converters.static(first, X))
    assert beside["precision/erased"].nodes == alone["hazard/erased"].nodes == ["head"]
    assert beside["precision/erased"].evidence.is_output
    assert beside["precision/erased"].fails


def test_scores_that_keep_their_levels_are_not_erased():
    assert found(detector(10), converters.static(detector(10), X)) == [{}, {}]


def test_scores_that_are_all_low_are_not_erased():
    nodes = [node("Sub", "x far", "low"), node("Sigmoid", "low", "a"), node("Sigmoid", "x", "b")]
    first = model([*nodes, node("Concat", "a b", "y", axis=1)], X, constants={"far": np.float32([9] * 63 + [0])})
    quiet = {"x": X["x"] - np.float32([0] * 63 + [3])}
    assert not [
        rule for rules in found(first, converters.static(first, X), quiet) for rule in rules if "erased" in rule
    ]


def layer(w=W, activation="Tanh"):
    nodes = [node("Gemm", "x w", "product"), node(activation, "product", "active"), node("MatMul", "active v", "y")]
    return model(nodes, X, constants={"w": w, "v": W})


def test_calibration_that_clips_these_inputs_is_no_fault():
    beside, alone = found(layer(), converters.static(layer(), {"x": X["x"] / 4}))
    assert set(beside) == {"precision/clipped"}
    assert "calibration covers only" in alone["hazard/clipped"].message


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize("scale", [1 / 300, 1 / 20, 1 / 3, 3, 20])
def test_inputs_unlike_those_of_the_calibration_are_no_fault(form, scale):
    first = layer(activation="Relu")
    beside, _ = found(first, converters.static(first, X, form=form), {"x": X["x"] * np.float32(scale)})
    assert not [rule for rule in beside if rule.startswith("fault")]
    assert ("precision/clipped" in beside) == (scale > 1)


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_another_weight_behind_quantisers_is_a_fault(form):
    beside, _ = found(layer(W[::-1].copy()), converters.static(layer(), X, form=form))
    assert [rule for rule in beside if rule.startswith("fault/changed")]


def test_one_clipped_element_is_no_fault_and_hides_none():
    inputs, second = {"x": X["x"].copy()}, converters.static(layer(), X)
    inputs["x"][0, 0] = 5
    beside, alone = found(layer(), second, inputs)
    assert set(beside) <= {"precision/clipped"}
    assert not alone
    assert "fault/changed-constant" in found(layer(W * 2), second, inputs)[0]


def test_a_model_that_ends_in_levels_means_to_clip():
    to_pixels = model([node("QuantizeLinear", "x step", "pixels")], X, constants={"step": np.float32(1 / 255)})
    assert not ortdiff.compare(to_pixels, X, "ort:cpu").findings


def test_a_relu_that_the_quantiser_took_over_is_no_clipping():
    first = layer(activation="Relu")
    second = converters.static(first, X)
    assert "Relu" not in [each.op_type for each in second.graph.node]
    assert found(first, second) == [{}, {}]


@pytest.mark.parametrize(("outlier", "rules"), [(100, []), (2000, ["precision/outlier", "hazard/outlier"])])
def test_an_outlier_that_takes_the_range(outlier, rules):
    inputs, first = {"x": X["x"].copy()}, model([node("MatMul", "x w", "y")], X, constants={"w": W})
    inputs["x"][3, 5] = outlier
    assert [rule for each in found(first, converters.dynamic(first), inputs) for rule in each] == rules


def test_a_mask_that_takes_the_range():
    mask = np.float32([0] * 40 + [-1e4] * 24)
    first = model([node("Add", "x mask", "masked"), node("Softmax", "masked", "y")], X, constants={"mask": mask})
    beside, alone = found(first, converters.static(first, X, op_types_to_quantize=["Add"]))
    assert beside["precision/outlier"].nodes == ["masked"]
    assert "hazard/outlier" in alone


def test_one_scale_for_all_channels_of_a_weight():
    first = layer(W * np.float32([1] * 63 + [2000]))
    beside, _ = found(first, converters.static(first, X, op_types_to_quantize=["Gemm"]))
    assert "per-channel" in [finding.action for finding in beside.values()]


IMAGE = {"x": normal(1, 16, 6, 6)}


def saturating(kind):
    """Weights that are all large, as one scale for each channel makes them."""
    if kind in ("conv", "depthwise"):
        w = np.sign(normal(16, 16 if kind == "conv" else 1, 3, 3, seed=2))
        return model([node("Conv", "x w", "y", group=1 if kind == "conv" else 16)], IMAGE, constants={"w": w}), IMAGE
    return model([node("MatMul", "x w", "y")], X, constants={"w": np.sign(W)}), X


# Whether each saturates was seen under `qemu-x86_64 -cpu Haswell`.
@pytest.mark.parametrize(
    ("kind", "options", "saturates"),
    [
        ("dynamic", {"weights": "QInt8"}, True),
        ("dynamic", {"weights": "QInt8", "reduce_range": True}, False),
        ("dynamic", {"weights": "QUInt8"}, False),
        ("product", {"weights": "QInt8", "activations": "QInt8"}, True),
        ("product", {"weights": "QInt8", "form": "QOperator"}, True),
        ("conv", {"weights": "QInt8"}, True),
        ("conv", {"weights": "QInt8", "form": "QOperator"}, True),
        ("depthwise", {"weights": "QInt8"}, False),
    ],
)
def test_saturation_is_foreseen(kind, options, saturates):
    first, inputs = saturating(kind)
    second = converters.dynamic(first, **options) if kind == "dynamic" else converters.static(first, inputs, **options)
    for report in (ortdiff.compare(second, inputs, "wgpu"), ortdiff.compare(first, inputs, "wgpu", against=second)):
        assert ("hazard/saturation" in [finding.rule for finding in report.findings]) == saturates


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("dynamic", {}),
        ("product", {"activations": "QInt8"}),
        ("conv", {"form": "QOperator"}),
        ("conv", {"per_channel": True}),
    ],
)
def test_fix_makes_the_weights_unsigned_and_changes_no_result(kind, options, tmp_path):
    first, inputs = saturating(kind)
    second = (
        converters.dynamic(first, "QInt8")
        if kind == "dynamic"
        else converters.static(first, inputs, "QInt8", **options)
    )
    onnx.save(second, tmp_path / "signed.onnx")
    report = ortdiff.fix(tmp_path / "signed.onnx", tmp_path / "fixed.onnx", inputs, "wgpu")
    assert [change.rewrite for change in report.repair.changes] == ["unsigned-weights"]
    assert "hazard/saturation" not in [finding.rule for finding in report.findings]
    other, plain = {"x": inputs["x"][..., ::-1].copy()}, ort.SessionOptions()
    plain.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    (got,) = ort.InferenceSession(tmp_path / "fixed.onnx", plain).run(None, other)
    (wanted,) = ReferenceEvaluator(onnx.version_converter.convert_version(second, 19)).run(None, other)
    assert np.abs(got - wanted).mean() < 1e-4 * np.abs(wanted).max()


def test_the_foreseen_error_is_that_of_the_instruction():
    random = np.random.default_rng(0)
    levels, weights = random.integers(0, 256, (8, 34)), random.integers(-128, 128, (34, 20))
    pairs = (levels[:, :, None] * weights).reshape(8, 17, 2, 20).sum(2)
    error = np.linalg.norm((pairs - pairs.clip(-32768, 32767)).sum(1)) / np.linalg.norm((levels - 7) @ weights)
    product = load_model(model([node("MatMulInteger", "x x", "y")], X)).graph.nodes[0]
    assert saturation_error(product, levels, 7, weights) == pytest.approx(error, rel=1e-4)


@pytest.mark.parametrize("inputs", ["a b", "a b za", "a b _ zb", "a b za zb"])
@pytest.mark.parametrize("types", [(np.uint8, np.int8), (np.int8, np.uint8)])
def test_the_reference_never_multiplies_mixed_signs(inputs, types):
    random = np.random.default_rng(1)
    shapes = {"a": (5, 32), "za": (), "b": (32, 7), "zb": (7,)}
    values = {n: np.asarray(random.integers(0, 256, s)).astype(types["b" in n]) for n, s in shapes.items()}
    values = {name: value for name, value in values.items() if name in inputs.split()}
    (product,) = load_model(model([node("MatMulInteger", inputs, "y")], values)).graph.nodes
    given = [values.get(name) for name in product.inputs]
    assert {value.dtype for value in without_saturation(product, given)[1] if value is not None} == {np.dtype("u1")}
    a, b = (values[name].astype(int) - values.get(f"z{name}", 0) for name in "ab")
    assert np.array_equal(Reference({"": 17}).run(product, given)[0], a @ b)


def test_the_reference_of_a_fused_product_is_that_of_small_weights():
    """Those cannot saturate, so plain ONNX Runtime is right on any CPU."""
    constants = {"w": (W * 100).astype(np.int8), "s": np.float32(0.01)}
    fused = model([node("DynamicQuantizeMatMul", "x w s", "y", domain="com.microsoft")], X, constants=constants)
    (product,) = load_model(fused).graph.nodes
    (plain,) = ort.InferenceSession(fused.SerializeToString()).run(None, X)
    (ours,) = Reference({"": 17, "com.microsoft": 1}).run(product, [X["x"], *map(np.asarray, constants.values())])
    assert np.array_equal(ours, plain)
