from importlib import import_module

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator

from ortdiff.webgpu import wgsl
from ortdiff.webgpu.adapters import choose_adapter
from ortdiff.webgpu.device import open_device
from tests.kernels import ADAPTER, assert_close, check, on_cpu, on_gpu, one_node, run, target
from tests.models import normal

launch = import_module("ortdiff.webgpu.launch")  # the package exports a function of this name
TRANSFORMS = st.sampled_from(
    ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_half_pixel_for_nn"]
)
ROUNDINGS = st.sampled_from(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
SIZES = st.integers(1, 23)


def floats(*values):
    return np.array(values, np.float32)


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def permitted_reads(length, size, scale=None, transform="half_pixel", rounding="round_prefer_floor"):
    """The lowest and the highest source of each output sample that WGSL permits.

    The scale and the coordinate are a division each, of 2.5 ULP, and up to three other operations round.
    """
    i, scale = np.arange(size), size / length if scale is None else float(np.float32(scale))
    if scale == 1:  # a copy
        return i, i
    centred = (i + 0.5) / scale - 0.5
    coordinate = {
        "half_pixel": centred,
        "half_pixel_symmetric": centred + length / 2 * (1 - size / (scale * length)),
        "pytorch_half_pixel": centred * (size > 1),
        "align_corners": i * (length - 1) / max(size - 1, 1),
        "asymmetric": i / scale,
        "tf_half_pixel_for_nn": centred + 0.5,
    }[transform]
    error = 8 * 2.0**-23 * (np.abs(coordinate) + (length if transform == "half_pixel_symmetric" else 0.5))
    whole = {
        "round_prefer_floor": lambda c: np.ceil(c - 0.5),
        "round_prefer_ceil": lambda c: np.floor(c + 0.5),
        "floor": np.floor,
        "ceil": np.ceil,
    }[rounding]
    return [whole(coordinate + way * error).clip(0, length - 1) for way in (-1, 1)]


def check_nearest(x, *arguments, scales=None, reads=(), op="Resize", **attributes):
    """`x` is a ramp. Software divides exactly, and reads what the CPU reads; a GPU may read any permitted sample."""
    y = run(op, x, *arguments, **attributes)
    for axis, read in enumerate(np.unravel_index(y.astype(int), x.shape)):
        lowest, highest = permitted_reads(x.shape[axis], y.shape[axis], scales and scales[axis], *reads)
        read = np.moveaxis(read, axis, -1)
        assert np.all((lowest <= read) & (read <= highest))
    if choose_adapter(ADAPTER).is_software:
        check(op, x, *arguments, ulps=0, **attributes)
    else:
        assert y.shape == on_cpu(*one_node(op, x, *arguments, **attributes))[0].shape


def check_interpolation(x, *arguments, **attributes):
    """On a GPU each coordinate may be as far off as for `permitted_reads`, which counts times the steepest slope.

    That is the data's range a sample, and half as much again for a cubic.
    """
    drift = 0.0 if choose_adapter(ADAPTER).is_software else 8 * 2.0**-23 * sum(x.shape[-3:])
    check("Resize", x, *arguments, atol=drift * 1.5 * float(np.ptp(x)), **attributes)


@settings(max_examples=300)
@given(st.integers(1, 130), st.integers(1, 130), TRANSFORMS, ROUNDINGS)
def test_nearest_reads_the_index_that_the_cpu_reads(length, size, transform, rounding):
    # There the CPU works in float64, so the two may part where a coordinate is a multiple of one half.
    assume(transform != "half_pixel_symmetric" or all((2 * i + 1) * length % size for i in range(size)))
    attributes = {"coordinate_transformation_mode": transform, "nearest_mode": rounding}
    check_nearest(ramp(1, length), None, None, np.array([1, size]), reads=(transform, rounding), **attributes)


@pytest.fixture
def inexact_adapter(monkeypatch):
    """An adapter whose own divisions are one ULP low, with no --arithmetic to tell the kernels so."""
    monkeypatch.setattr(launch, "with_library", lambda text, _: wgsl.with_library(text, "low"))
    launch._assemble.cache_clear()
    yield
    launch._assemble.cache_clear()


@pytest.mark.parametrize(
    ("transform", "length", "size", "misread"),
    [("asymmetric", 14, 46, [23]), ("asymmetric", 72, 21_600, []), ("align_corners", 8, 22, [])],
)
def test_an_inexact_adapter_misreads_only_where_onnx_runtime_divides_floats(
    inexact_adapter, transform, length, size, misread
):
    attributes = {"coordinate_transformation_mode": transform, "nearest_mode": "floor"}
    y = run("Resize", ramp(length), None, None, np.array([size]), **attributes)
    corners = transform == "align_corners"
    exact, remainder = divmod(np.arange(size) * (length - corners), size - corners)
    wrong = np.flatnonzero(y != exact)
    if misread and not choose_adapter(ADAPTER).is_software:  # its own error adds to this one, or undoes it
        assert not remainder[wrong].any()
        assert np.array_equal(y[wrong], exact[wrong] - 1)
    else:
        assert wrong.tolist() == misread


def test_the_integer_path_does_not_overflow():
    attributes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    assert_close(run("Resize", ramp(70_001), None, floats(3), **attributes), ramp(70_001).repeat(3), ulps=0)


@given(st.lists(st.tuples(st.integers(3, 7), st.sampled_from([0.4, 0.75, 1, 1.5, 2, 3.3])), min_size=1, max_size=5))
def test_nearest_at_any_rank(axes):
    shape, scales = zip(*axes, strict=True)
    check_nearest(ramp(*shape).astype(np.int32), None, floats(*scales), scales=scales)


@settings(max_examples=80)
@given(
    st.tuples(SIZES, SIZES), st.tuples(SIZES, SIZES), TRANSFORMS, st.sampled_from(["linear", "cubic"]), st.booleans()
)
def test_interpolation(shape, sizes, transform, mode, exclude):
    attributes = {"coordinate_transformation_mode": transform, "mode": mode, "cubic_coeff_a": -0.6}
    attributes["exclude_outside"] = int(exclude and mode == "cubic" and transform != "tf_half_pixel_for_nn")
    check_interpolation(normal(2, 3, *shape), None, None, np.array([2, 3, *sizes]), **attributes)


@given(st.tuples(SIZES, SIZES, SIZES), st.tuples(SIZES, SIZES, SIZES), st.sampled_from([(), (2, 3)]), TRANSFORMS)
def test_trilinear(shape, sizes, leading, transform):
    attributes = {"mode": "linear", "coordinate_transformation_mode": transform}
    check_interpolation(normal(*leading, *shape), None, None, np.array([*leading, *sizes]), **attributes)


@given(
    st.tuples(st.integers(8, 23), st.integers(8, 23)),
    st.tuples(st.integers(4, 30), st.integers(4, 30)),
    st.sampled_from(["linear", "cubic"]),
    st.sampled_from(["stretch", "not_larger", "not_smaller"]),
    st.integers(0, 1),
)
def test_antialias_and_aspect_ratio(shape, sizes, mode, policy, exclude):
    attributes = {"mode": mode, "keep_aspect_ratio_policy": policy, "exclude_outside": exclude, "axes": [3, 2]}
    x, resized = normal(2, 3, *shape), np.array(sizes)
    # The CPU only copies an axis that keeps its length, whatever its scale.
    assume(np.not_equal(run("Resize", x, None, None, resized, **attributes).shape, x.shape)[2:].all())
    check_interpolation(x, None, None, resized, antialias=1, **attributes)


@given(st.tuples(SIZES, SIZES), st.sampled_from(["nearest", "linear", "cubic"]), st.integers(0, 99))
def test_crop_and_extrapolate(sizes, mode, seed):
    starts, ends = np.random.default_rng(seed).uniform([[-0.3], [0.6]], [[0.4], [1.3]], (2, 2))
    attributes = {"coordinate_transformation_mode": "tf_crop_and_resize", "mode": mode, "extrapolation_value": 7.0}
    roi = floats(0, 0, *starts, 1, 1, *ends)
    check_interpolation(normal(1, 2, 29, 31), roi, None, np.array([1, 2, *sizes]), **attributes)


def test_old_opsets_read_the_nearest_sample_before_or_when_shrinking_after():
    x, before, after = ramp(1, 2, 7, 9), ("asymmetric", "floor"), ("asymmetric", "ceil")
    check_nearest(ramp(7), floats(0.6), scales=[0.6], reads=after, opset=10)
    check_nearest(x, floats(1, 1, 1, 1.7), scales=[1, 1, 1, 1.7], reads=before, opset=10)
    check_nearest(x, floats(1, 1, 2.5, 3), scales=[1, 1, 2.5, 3], reads=before, op="Upsample", opset=9)


def test_old_opsets_interpolate():
    x, mode = normal(1, 2, 7, 9), "linear"
    check("Resize", x, floats(1, 1, 0.6, 1.7), mode=mode, opset=10)
    check("Upsample", x, floats(1, 1, 2.5, 3), mode=mode, opset=9)
    check("Upsample", x, scales=[1.0, 1.0, 2.0, 1.5], mode=mode, opset=7)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_no_scaling_is_a_copy(mode):
    x = floats(1, np.inf, np.nan, -0.0, 5, 6).reshape(1, 2, 3)
    assert run("Resize", x, None, floats(1, 1, 1), mode=mode).tobytes() == x.tobytes()


def test_interpolated_integers_are_rounded_and_saturated():
    x = np.array([[0, 255, 0, 254, 3]], np.uint8)
    exact = run("Resize", x.astype(np.float32), None, floats(1, 2), mode="cubic")
    assert exact.min() < -1
    assert_close(run("Resize", x, None, floats(1, 2), mode="cubic"), exact.round().clip(0, 255).astype(np.uint8))


def test_empty_and_long_axes():
    assert run("Resize", normal(0, 3, 4), None, floats(1, 2, 2), mode="linear").shape == (0, 6, 8)
    attributes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    check_nearest(ramp(1, 70_001), None, None, np.array([1, 210_007]), reads=("asymmetric", "floor"), **attributes)


def test_a_new_size_compiles_no_shader():
    def resize(length, size):
        for mode in ("nearest", "linear", "cubic"):
            run("Resize", normal(2, length), None, None, np.array([2, size]), mode=mode)
        return len(open_device(choose_adapter(ADAPTER)).pipelines)

    assert resize(5, 9) == resize(37, 11)


@pytest.mark.parametrize(
    ("arithmetic", "scale", "misread"),
    [("low", 300, range(300, 21_600, 300)), ("high", 300, []), (None, 300, []), ("low", 256, [])],
)
def test_simulated_division_reads_the_previous_sample(arithmetic, scale, misread):
    if arithmetic and not target().adapter.is_software:
        pytest.skip("a GPU's own error adds to the simulated one")
    attributes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    y = run("Resize", ramp(72), None, floats(scale), settings={"arithmetic": arithmetic}, **attributes)
    expected = ramp(72).repeat(scale)
    expected[list(misread)] -= 1
    np.testing.assert_array_equal(y, expected)


@given(st.lists(st.tuples(*[st.integers(1, 3)] * 3, st.integers(0, 2), st.integers(7, 8)), min_size=1, max_size=3))
def test_col2im(axes):
    block, strides, dilations, pads, image = map(np.array, zip(*axes, strict=True))
    count = np.prod((image + pads + 1 - dilations * (block - 1) - 1) // strides + 1)
    attributes = {
        "strides": strides.tolist(),
        "dilations": dilations.tolist(),
        "pads": [*pads.tolist(), *[1] * len(axes)],
    }
    proto, feeds = one_node("Col2Im", normal(2, 2 * block.prod(), count), image, block, **attributes)
    # The CPU mixes channels up unless the image has two dimensions.
    expected = on_cpu(proto, feeds) if len(axes) == 2 else ReferenceEvaluator(proto).run(None, feeds)
    assert_close(on_gpu(proto, feeds)[0], expected[0])
