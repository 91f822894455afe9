"""A repaired boundary gives the CPU's result, also when the arithmetic before it is as far off as WGSL allows."""

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ortdiff.repair.catalogue import rewritten
from tests.models import model, node, normal
from tests.repair.support import assert_same, draft_of, dynamic, on_cpu, ops

STEPS = {"Floor": {}, "Ceil": {}, "Round": {}, "Cast": {"to": onnx.TensorProto.INT32}}
WHOLE = np.arange(-3000, 3000, dtype=np.float32)


def off_by(proto, ulps):
    """As a GPU would compute it whose tensor `q` is this far off."""
    proto = onnx.ModelProto.FromString(proto.SerializeToString())
    place = next(place for place, maker in enumerate(proto.graph.node) if "q" in maker.output)
    proto.graph.node[place].output[0] = "exact"
    proto.graph.node.insert(place + 1, node("Mul", "exact error", "q", "error"))
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(1 + ulps * 2.0**-23), "error"))
    return proto


def assert_robust(proto, rewrite, feeds, ulps):
    (expected,) = on_cpu(proto, feeds)
    repaired = assert_same(proto, rewrite, feeds, atol=0).proto({})
    assert any((on_cpu(off_by(proto, error), feeds)[0] != expected).any() for error in (-ulps, ulps))
    for error in (-ulps, ulps):
        np.testing.assert_array_equal(on_cpu(off_by(repaired, error), feeds)[0], expected)


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("divisor", [300, -14, 2.5 * 4])
@pytest.mark.parametrize("rewrite", ["exact-quotient", "snap"])
def test_quotients(step, divisor, rewrite):
    nodes = [node("Div", "x d", "q"), node(step, "q", "y", **STEPS[step])]
    assert_robust(model(nodes, {"x": WHOLE}, None, {"d": np.float32(divisor)}), rewrite, {"x": WHOLE}, 3)


@pytest.mark.parametrize("step", ["Floor", "Ceil", "Cast"])
def test_the_exact_forms_tell_a_boundary_from_its_neighbours(step):
    def around(values):
        return np.concatenate([values * np.float32(1 + ulps * 2.0**-23) for ulps in (-3, 0, 3)])

    whole = np.arange(1, 2000, dtype=np.float32)
    last = node(step, "q", "y", **STEPS[step])
    feeds = {"x": around(whole * 37), "d": np.float32([37])}
    assert_robust(model([node("Div", "x d", "q"), last], feeds), "exact-quotient", feeds, 3)
    feeds = {"x": around(whole**2)}
    assert_robust(model([node("Sqrt", "x", "q"), last], feeds), "exact-root", feeds, 5)
    power = model([node("Pow", "x e", "q"), last], feeds, None, {"e": np.float32(0.5)})
    assert_robust(power, "exact-root", feeds, 50)


@pytest.mark.parametrize("op", ["Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal"])
def test_comparisons(op):
    nodes = [node("Div", "x d", "q"), node(op, "q t", "y")]
    assert_robust(model(nodes, {"x": WHOLE}, None, {"d": np.float32(7), "t": np.float32(-3)}), "snap", {"x": WHOLE}, 3)


def test_a_ratio_of_logarithms_snaps_to_its_buckets():
    feeds = {"x": np.arange(1, 200, dtype=np.float32)}
    nodes = [node("Log", "x", "l"), node("Div", "l b", "q"), node("Floor", "q", "y")]
    assert_robust(model(nodes, feeds, None, {"b": np.log(np.float32(2))}), "wide-snap", feeds, 20)


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("base", [2, 10, 0.5])
def test_thresholds_give_the_steps_of_the_cpu(step, base):
    noise = np.exp(20 * normal(5000))
    feeds = {"x": np.concatenate([np.arange(1, 70000, dtype=np.float32), noise, np.float32([0] * (step != "Cast"))])}
    nodes = [node("Div", "x ten", "s"), node("Log", "s", "l"), node("Log", "b", "unit"), node("Div", "l unit", "q")]
    constants = {"ten": np.float32(10), "b": np.float32(base)}
    proto = model([*nodes, node(step, "q", "y", **STEPS[step])], feeds, None, constants)
    assert "Div" not in ops(assert_same(proto, "thresholds", feeds, atol=0))


def test_a_constant_reciprocal_is_stored():
    nodes = [node("Reciprocal", "d", "r"), node("Mul", "x r", "q"), node("Floor", "q", "y")]
    draft = assert_same(model(nodes, {"x": WHOLE}, None, {"d": np.float32(41)}), "constants", {"x": WHOLE}, atol=0)
    assert ops(draft) == ["Mul", "Floor"]


def test_arithmetic_on_the_cpu_keeps_its_rounding():
    feeds = {"x": np.arange(5000, dtype=np.float32) / np.float32(10), "d": np.float32([0.1])}
    nodes = [node("Reciprocal", "d", "r"), node("Mul", "x r", "q"), node("Floor", "q", "y")]
    assert_same(model(nodes, feeds), "arithmetic-on-cpu", feeds, atol=0)


def test_a_float16_quotient_is_rounded_in_float32():
    feeds = {"x": np.arange(2000, dtype=np.float16)}
    proto = model([node("Div", "x d", "q"), node("Floor", "q", "y")], feeds, None, {"d": np.float16(37)})
    draft = assert_same(proto, "exact-quotient", feeds, atol=0)
    assert draft.nodes["q"].outputs[0].dtype.numpy() == np.float32


@pytest.mark.parametrize("op", ["Sin", "Cos"])
def test_range_reduction(op):
    x = np.random.default_rng(0).uniform(-1, 1, 4000).astype(np.float32) * np.logspace(0, 7, 4000, dtype=np.float32)
    proto = rewritten(draft_of(model([node(op, "x", "y")], {"x": x})), "range-reduction", ["y"]).proto({})
    proto.graph.output.add(name=proto.graph.node[-1].input[0])
    result, angle = on_cpu(proto, {"x": x})
    np.testing.assert_allclose(result, getattr(np, op.lower())(x.astype(np.float64)), atol=2e-6)
    assert np.abs(angle[np.abs(x) < 1e5]).max() < np.pi + 0.02


TRANSFORMS = ["asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners", "half_pixel_symmetric"]
ROUNDINGS = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
}


def resize(inputs, feeds, constants, transform, **settings):
    nodes = [node("Resize", inputs, "y", coordinate_transformation_mode=transform, **settings)]
    proto = model(nodes, feeds, None, constants, opset=19)
    proto.graph.input[0].type.tensor_type.shape.dim[-1].dim_param = "length"
    return proto


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_nearest_resize_reads_the_samples_of_exact_arithmetic(transform, rounding):
    feeds = {"x": normal(14), "sizes": np.array([46])}
    proto = resize("x _ _ sizes", feeds, {}, transform, nearest_mode=rounding)
    draft = rewritten(draft_of(proto), "integer-indices", ["y"])
    assert "Resize" not in ops(draft)
    for length, size in [(14, 46), (14, 2), (9, 1), (1, 5), (72, 21600), (10, 15)]:
        index = np.arange(size)
        place = (2 * index + 1) * length / (2 * size) - 0.5
        if transform == "asymmetric" or (transform == "pytorch_half_pixel" and size == 1):
            place = index * length / size
        elif transform == "align_corners":
            place = index * (length - 1) / max(1, size - 1)
        feeds = {"x": np.arange(length, dtype=np.float32), "sizes": np.array([size])}
        assert on_cpu(draft, feeds)[0].tolist() == np.clip(ROUNDINGS[rounding](place), 0, length - 1).tolist()


@given(st.sampled_from(TRANSFORMS), st.sampled_from([0.7, 1 / 3, 0.5, 1.5, 2, 2.3, 300]), st.integers(3, 60))
def test_resize_by_scales_follows_the_cpu(transform, scale, length):
    feeds = [{"x": normal(2, size)} for size in (length, 10)]
    constants = {"scales": np.float32([1, scale])}
    assert_same(
        resize("x _ scales", feeds[0], constants, transform, mode="linear"), "integer-indices", *feeds, atol=1e-4
    )
    assert_same(resize("x _ scales", feeds[0], constants, transform), "indices-on-cpu", *feeds, atol=0)


def test_resize_leaves_the_axes_that_an_exporter_copies():
    nodes = [
        node("Shape", "x", "shape"),
        node("Slice", "shape zero two zero", "outer"),
        node("Concat", "outer size", "sizes", axis=0),
        node("Resize", "x _ _ sizes", "y", coordinate_transformation_mode="asymmetric", nearest_mode="floor"),
    ]
    feeds = {"x": normal(2, 3, 5)}
    proto = dynamic(model(nodes, feeds, None, {"zero": [0], "two": [2], "size": [12]}))
    assert ops(assert_same(proto, "integer-indices", feeds, {"x": normal(1, 2, 7)})).count("Range") == 1


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_cubic_resize(transform):
    feeds = {"x": normal(5, 9)}
    proto = resize("x _ _ sizes", feeds, {"sizes": [12, 4]}, transform, mode="cubic")
    assert_same(proto, "integer-indices", feeds, {"x": normal(5, 3)})
