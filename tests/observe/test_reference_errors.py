"""Where ONNX Runtime's CPU departs from the specification, the kernel is not blamed; a wrong kernel still is."""

import numpy as np
import pytest
from onnx import TensorProto

import ortdiff
from tests.models import model, node, normal
from tests.tampering import all_off, blamed, compare_tampered, kinds, rules


def case(step, x, **constants):
    return model([step, node("Neg", "step", "y")], {"x": x}, constants=constants, opset=19), {"x": x}


CASES = {
    "dilated SAME pooling": case(
        node("AveragePool", "x", "step", kernel_shape=[3], dilations=[2], auto_pad="SAME_UPPER"), normal(1, 2, 11)
    ),
    "Resize that keeps the shape": case(
        node("Resize", "x _ scales", "step", mode="linear"), normal(1, 1, 4, 4), scales=np.float32([1, 1, 1.2, 1.2])
    ),
    "long DFT": case(node("DFT", "x", "step"), normal(1, 3001, 1)),
}


@pytest.mark.parametrize("name", CASES)
def test_the_cpu_is_named_as_the_one_that_is_off(name):
    report = ortdiff.compare(*CASES[name])
    assert kinds(report) == ["reference"]
    assert report.passed


@pytest.mark.parametrize("name", CASES)
def test_a_kernel_that_agrees_with_neither_is_a_fault(name):
    assert blamed(compare_tampered(*CASES[name], {"step": lambda tensor: all_off(tensor) * np.float32(1.05)})) == [
        "step"
    ]


def test_integer_resize_may_round_either_way():
    inputs = {"x": np.random.default_rng(0).integers(0, 255, (1, 1, 9, 8), np.uint8)}
    graph = model([node("Resize", "x _ s", "y", mode="linear")], inputs, constants={"s": np.float32([1, 1, 3, 1.5])})
    assert not blamed(ortdiff.compare(graph, inputs))
    assert blamed(compare_tampered(graph, inputs, {"y": lambda tensor: tensor // 2})) == ["y"]


def test_a_slice_that_onnx_leaves_empty_is_no_fault():
    """With a negative step the CPU takes the largest end for "as far as it goes"."""
    ends = {"s": np.int64([-4]), "e": np.int64([2**63 - 1]), "a": np.int64([0]), "k": np.int64([-1])}
    graph, inputs = case(node("Slice", "x s e a k", "step"), normal(9, 4), **ends)
    report = ortdiff.compare(graph, inputs, "wgpu")
    assert (report.passed, rules(report)) == (True, {"reference/cpu-kernel"})
    graph, inputs = case(node("Slice", "x s e a k", "step"), normal(9, 4), **ends | {"e": np.int64([0])})
    assert blamed(compare_tampered(graph, inputs, {"step": lambda tensor: tensor[:0]})) == ["step"]


SCORES = {
    "all are small": case(node("Sigmoid", "x", "step"), np.float32([-12.6, -13.3, -14.1])),
    "the logarithm of one that is small": (
        model([node("Sigmoid", "x", "step"), node("Log", "step", "y")], {"x": np.float32([0, 1, -15.5])}),
        {"x": np.float32([0, 1, -15.5])},
    ),
}


@pytest.mark.parametrize("name", SCORES)
def test_the_cpus_inexact_sigmoid_does_not_fail_an_exact_one(name):
    report = ortdiff.compare(*SCORES[name], "wgpu")
    assert (report.passed, rules(report)) == (True, {"reference/inexact"})


@pytest.mark.parametrize("offset", [-9e-9, 9e-9, 1e-7])
def test_the_cpus_error_excuses_none_of_the_targets(offset):
    """WGSL permits these, and the first two are nearer to the exact result than the CPU is."""
    graph, inputs = case(node("Sigmoid", "x", "step"), np.float32([-12.6]))
    report = compare_tampered(graph, inputs, {"step": lambda tensor: tensor + np.float32(offset)})
    assert not report.passed
    assert not blamed(report)


@pytest.mark.parametrize("shape", [(1, 1600), (1, 1600, 1)])
def test_an_exact_stft_is_not_said_to_have_inexact_sines(shape):
    x = np.sin(np.arange(1600) * 0.3).astype(np.float32).reshape(shape)
    window = np.hanning(400).astype(np.float32)
    graph, inputs = case(node("STFT", "x hop window", "step"), x, hop=np.int64(160), window=window)
    frames = np.lib.stride_tricks.sliding_window_view(x.reshape(-1).astype(np.float64), 400)[::160]
    spectrum = np.fft.rfft(frames * window)
    exact = np.stack([spectrum.real, spectrum.imag], -1)[None].astype(np.float32)
    report = compare_tampered(graph, inputs, {"step": lambda tensor: exact})
    assert (report.passed, kinds(report)) == (True, ["reference"])
    leaky = exact + normal(*exact.shape) * np.float32(5e-3)
    assert "amplifier/inexact-sines" in rules(compare_tampered(graph, inputs, {"step": lambda tensor: leaky}))


@pytest.mark.parametrize(
    ("values", "tail"),
    [
        (np.int64([37017, 40145, 2049]), [node("Cast", "half", "y", to=TensorProto.INT64)]),
        (np.int64([50255, 50257, 7]), [node("Equal", "half end", "y")]),
        (
            np.int64([50255, 37119, 7]),
            [node("Div", "half width", "q"), node("Floor", "q", "f"), node("Cast", "f", "y", to=7)],
        ),
        (np.float32([1500.7, 1200.8, 1.5]), [node("Cast", "half", "y", to=TensorProto.INT64)]),
    ],
)
def test_where_float16_loses_whole_numbers_the_cpu_is_not_the_side_that_is_off(values, tail):
    nodes = [node("Cast", "x", "half", to=TensorProto.FLOAT16), *tail]
    constants = {"end": np.float16(50240), "width": np.float16(64)}
    report = ortdiff.compare(model(nodes, {"x": values}, constants=constants), {"x": values}, "wgpu")
    assert not report.passed or values.dtype.kind == "f"  # a fraction that rounds up is a tie
    assert "reference" not in kinds(report)
