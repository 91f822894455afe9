"""A rewrite for a boundary changes nothing on the CPU, on any values, and gives the CPU's result on a GPU that errs."""

import numpy as np
import onnx
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from ortdiff.observe.run import Shipment, ship
from ortdiff.repair.catalogue import rewritten
from ortdiff.targets import open_target
from ortdiff.targets.base import TargetSettings
from tests.models import model, node, normal
from tests.repair.support import any_floats, assert_same, draft_of, dynamic, on_cpu, ops

STEPS = {"Floor": {}, "Ceil": {}, "Round": {}, "Cast": {"to": onnx.TensorProto.INT32}}
ULPS = {"Div": 2.5, "Reciprocal": 2.5, "Sqrt": 4.5, "Pow": 50, "Log": 3, "Exp": 20, "ReduceMean": 2.5}


def floats(*arguments):
    return np.arange(*arguments, dtype=np.float32)


def erring(proto, sign):
    """As a GPU would compute it whose every inexact op is as far off as WGSL allows."""
    proto = onnx.ModelProto.FromString(proto.SerializeToString())
    for place, maker in reversed(list(enumerate(proto.graph.node))):
        if maker.op_type in ULPS:
            name, maker.output[0] = maker.output[0], f"exact{place}"
            error = np.float32(1 + sign * ULPS[maker.op_type] * 2.0**-23)
            proto.graph.node.insert(place + 1, node("Mul", f"exact{place} error{place}", name, f"err{place}"))
            proto.graph.initializer.append(onnx.numpy_helper.from_array(error, f"error{place}"))
    return proto


@pytest.fixture(scope="module")
def gpus():
    with (
        open_target("wgpu", TargetSettings(arithmetic="low")) as low,
        open_target("wgpu", TargetSettings(arithmetic="high")) as high,
    ):
        yield low, high


@pytest.fixture
def assert_exact(gpus):
    def check(nodes, constants, rewrite, domain, *anything, name="y"):
        """Bit for bit: on the CPU for `anything` and for nothing at all, and on erring GPUs for `domain`."""
        proto = dynamic(model(nodes, domain, None, {k: np.float32(v) for k, v in constants.items()}))
        empty = {key: value[:0] for key, value in domain.items()}
        draft = assert_same(proto, rewrite, domain, empty, *anything, name=name, atol=0)
        (expected,) = on_cpu(proto, domain)
        assert any((on_cpu(erring(proto, sign), domain)[0] != expected).any() for sign in (-1, 1))
        for sign in (-1, 1):
            np.testing.assert_array_equal(on_cpu(erring(draft.proto({}), sign), domain)[0], expected)
        loaded, every = draft.loaded(), 1 + len(expected) // 20_000
        some = {key: np.ascontiguousarray(value[::every]) for key, value in domain.items()}
        for gpu in gpus:
            (got,) = ship([Shipment(loaded, loaded.graph.nodes, some, {"y": "y"})], gpu)
            np.testing.assert_array_equal(got["y"], expected[::every])

    return check


@pytest.mark.parametrize("divisor", [3, -300, 262_143])
def test_the_quotient_of_every_whole_number_in_a_stretch_of_each_size(divisor, assert_exact):
    x = np.concatenate([floats(-50_000, 50_000), floats(2**24 - 100_000, 2**24), floats(1, 2**38, 2**22 + 12345)])
    assert_exact([node("Div", "x d", "y")], {"d": divisor}, "exact-quotient", {"x": x}, {"x": any_floats(20_000)})


def test_quotients_of_two_tensors(assert_exact):
    k, d = (each.ravel() for each in np.meshgrid(floats(513), floats(1, 513)))
    domain = {"x": np.concatenate([k * d, k * d - 1, 1e3 * normal(k.size)]), "d": np.tile(d, 3)}
    specials = dict(zip("xd", (each.ravel() for each in np.meshgrid(*[any_floats(0)] * 2)), strict=True))
    anything = {"x": any_floats(100_000), "d": any_floats(100_000, 1)}
    assert_exact([node("Div", "x d", "y")], {}, "exact-quotient", domain, specials, anything)
    assert_exact([node("Reciprocal", "x", "y")], {}, "exact-quotient", {"x": floats(1, 2**18)}, {"x": anything["x"]})


def test_a_long_divisor_is_rarely_one_ulp_off():
    feeds = {"x": normal(500_000), "d": normal(500_000, seed=1)}
    repaired = rewritten(draft_of(model([node("Div", "x d", "y")], feeds)), "exact-quotient", ["y"]).proto({})
    for sign in (-1, 1):
        off = on_cpu(erring(repaired, sign), feeds)[0].view(np.int32) - (feeds["x"] / feeds["d"]).view(np.int32)
        assert np.abs(off).max() <= 1
        assert np.count_nonzero(off) < 5


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("root", [node("Sqrt", "x", "r"), node("Pow", "x half", "r")], ids=["Sqrt", "Pow"])
def test_roots_at_and_beside_every_square(root, step, assert_exact):
    squares = (floats(1, 8192) / 2) ** 2
    x = np.concatenate([squares, floats(4096) ** 2 + 1, np.floor(squares) - 1, floats(4096, 2**19, 97) ** 2]).clip(0)
    anything = [] if step == "Cast" or root.op_type == "Pow" else [{"x": any_floats(20_000)}]
    nodes = [root, node(step, "r", "y", **STEPS[step])]
    assert_exact(nodes, {"half": 0.5}, "exact-root", {"x": x}, *anything, name="r")


def test_a_root_keeps_its_special_values():
    feeds = {"x": any_floats(1000)}
    assert_same(model([node("Pow", "x e", "y")], feeds, None, {"e": np.float32(0.5)}), "exact-root", feeds, atol=2e-7)


@pytest.mark.parametrize("count", [3, 9, 49])
def test_means_of_whole_numbers(count, assert_exact):
    x = np.random.default_rng(0).integers(0, 256, (2000, count)).astype(np.float32)
    assert_exact([node("ReduceMean", "x", "y", axes=[-1])], {}, "exact-mean", {"x": x}, {"x": x[:, :0]})
    assert_same(dynamic(model([node("Mean", "x x x", "y")], {"x": x})), "exact-mean", {"x": x}, atol=0)
    feeds = {"x": x.reshape(40, 50, 1, count)}
    assert_same(dynamic(model([node("GlobalAveragePool", "x", "y")], feeds)), "exact-mean", feeds, atol=0)


def test_remainders(gpus):
    x, d = (each.ravel() for each in np.meshgrid(floats(-600, 600), np.float32([3, -7, 0.1, 33, 6.2831855])))
    anything = {"x": any_floats(50_000), "d": any_floats(50_000, 1)[::-1].copy()}
    large = {"x": 1e6 * normal(50_000), "d": normal(50_000, seed=1)}
    proto = dynamic(model([node("Mod", "x d", "y", fmod=1)], anything))
    loaded = assert_same(proto, "exact-remainder", anything, large, {"x": x, "d": d}, atol=0).loaded()
    for gpu in gpus:
        (got,) = ship([Shipment(loaded, loaded.graph.nodes, {"x": x, "d": d}, {"y": "y"})], gpu)
        np.testing.assert_array_equal(got["y"], np.fmod(x, d))


def test_whole_powers(assert_exact):
    anything = {"x": any_floats(5000)}
    for base in (2, 10, -3):
        assert_exact([node("Pow", "b x", "y")], {"b": base}, "whole-power", {"x": floats(-30, 31)}, anything)
    for power in (2, 5):
        x = floats(-27, 28)
        assert_exact([node("Pow", "x e", "y")], {"e": power}, "whole-power", {"x": x}, anything)
    x, e = (each.ravel() for each in np.meshgrid(floats(-300, 300), floats(24)))
    fits = np.abs(x.astype(float)) ** e < 2**24
    anything |= {"e": np.resize(np.float32([0, 1, 2, 0.5, -1, 31, 32, np.inf, np.nan]), anything["x"].size)}
    assert_exact([node("Pow", "x e", "y")], {}, "whole-power", {"x": x[fits], "e": e[fits]}, anything)


@pytest.mark.parametrize("step", [*STEPS, "Equal", "Less"])
@pytest.mark.parametrize("base", [2, 0.5])
def test_thresholds_of_a_logarithm(step, base, assert_exact):
    domain = np.concatenate([floats(1, 65537), np.exp(10 * normal(2048)), 10 * np.float32(2) ** (floats(64) / 2)])
    last = node(step, "q", "y", **STEPS[step]) if step in STEPS else node(step, "q three", "y")
    nodes = [node("Div", "x ten", "s"), node("Log", "s", "l"), node("Div", "l unit", "q"), last]
    constants = {"ten": 10, "unit": np.log(np.float32(base)), "three": 3 if base > 1 else -3}
    assert_exact(nodes, constants, "thresholds", {"x": domain}, {"x": any_floats(20_000 - 17)})


def test_thresholds_of_the_buckets_of_t5_where_the_cpu_goes_back_and_forth(assert_exact):
    nodes = [node("Div", "x n", "s"), node("Log", "s", "l"), node("Div", "l unit", "r"), node("Mul", "r n", "q")]
    edges = (8 * 2 ** (floats(-240, 240) / 2)).view(np.int32)
    x = (edges[:, None] + np.arange(-96, 96, dtype=np.int32)).view(np.float32).ravel()
    assert_exact(
        [*nodes, node("Cast", "q", "y", **STEPS["Cast"])], {"n": 8, "unit": np.log(16)}, "thresholds", {"x": x}
    )


@pytest.mark.parametrize(
    ("source", "x"), [(node("Exp", "x", "q"), np.log(floats(1, 1025))), (node("Pow", "x e", "q"), floats(256) ** 3)]
)
def test_thresholds_of_other_functions(source, x, assert_exact):
    nodes = [source, node("Floor", "q", "y")]
    assert_exact(nodes, {"e": 1 / 3}, "thresholds", {"x": x}, {"x": any_floats(20_000 - 17)})


def test_a_constant_reciprocal_is_stored():
    feeds = {"x": any_floats(100)}
    proto = model([node("Reciprocal", "d", "r"), node("Mul", "x r", "y")], feeds, None, {"d": np.float32(41)})
    assert ops(assert_same(proto, "constants", feeds, name="r", atol=0)) == ["Mul"]


def test_an_angle_changes_only_for_zero_over_zero():
    feeds = dict(zip("ab", (each.ravel() for each in np.meshgrid(*[any_floats(50)] * 2)), strict=True))
    proto = model([node("Div", "a b", "q"), node("Atan", "q", "y")], feeds)
    expected = np.where((feeds["a"] == 0) & (feeds["b"] == 0), 0, on_cpu(proto, feeds)[0])
    np.testing.assert_array_equal(on_cpu(rewritten(draft_of(proto), "safe-angle", ["q"]), feeds)[0], expected)


@pytest.mark.parametrize("op", ["Sin", "Cos"])
def test_range_reduction(op):
    x = np.random.default_rng(0).uniform(-1, 1, 40_000) * np.logspace(0, 7.3, 40_000)
    feeds = {"x": np.concatenate([x.astype(np.float32), any_floats(2000)])}
    proto = assert_same(model([node(op, "x", "y")], feeds), "range-reduction", feeds, atol=2e-6).proto({})
    proto.graph.output.add(name=proto.graph.node[-1].input[0])
    assert np.abs(on_cpu(proto, feeds)[1][np.abs(feeds["x"]) < 1e5]).max() < np.pi + 0.02


TRANSFORMS = ["asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners", "half_pixel_symmetric"]
SCALES = st.sampled_from([0.6, 0.7, 1 / 3, 0.5, 1, 1.1, 1.5, 2, 2.3, 30])


@given(
    st.sampled_from(TRANSFORMS),
    st.sampled_from(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil", "linear", "cubic"]),
    st.one_of(st.tuples(SCALES, SCALES).map(np.float32), st.tuples(*[st.integers(1, 46)] * 2).map(np.array)),
    st.booleans(),
)
def test_resize_follows_the_cpu_at_every_size(transform, mode, target, is_fed):
    is_nearest, has_sizes = mode not in ("linear", "cubic"), target.dtype == np.int64
    assume(is_nearest or ((has_sizes or not is_fed) and list(target) != [1, 1]))
    settings = {"nearest_mode": mode} if is_nearest else {"mode": mode}
    resize = node(
        "Resize", "x _ _ t" if has_sizes else "x _ t", "y", coordinate_transformation_mode=transform, **settings
    )
    fed = {"t": target} if is_fed else {}
    feeds = [{"x": normal(*shape), **fed} for shape in ((14, 100), (1, 5), (5, 7), (9, 35), (4, 1))]
    proto = model([resize], feeds[0], None, {} if is_fed else {"t": target}, opset=19)
    for dim in proto.graph.input[0].type.tensor_type.shape.dim:
        dim.dim_param = f"n{dim.dim_value}"
    rewrite, atol = ("indices-on-cpu", 0) if is_nearest else ("integer-indices", 2e-4)
    assert_same(proto, rewrite, *feeds, atol=atol)


def test_resize_leaves_the_axes_that_an_exporter_copies():
    nodes = [
        node("Shape", "x", "shape"),
        node("Slice", "shape zero two zero", "outer"),
        node("Concat", "outer size", "sizes", axis=0),
        node("Resize", "x _ _ sizes", "y", coordinate_transformation_mode="asymmetric", nearest_mode="floor"),
    ]
    feeds = {"x": normal(2, 3, 5)}
    proto = dynamic(model(nodes, feeds, None, {"zero": [0], "two": [2], "size": [12]}))
    assert ops(assert_same(proto, "indices-on-cpu", feeds, {"x": normal(1, 2, 7)})).count("Range") == 1
