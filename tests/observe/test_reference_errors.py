"""Where ONNX Runtime's CPU departs from the specification, the kernel is not blamed; a wrong kernel still is."""

import numpy as np
import pytest

import ortdiff
from tests.models import model, node, normal
from tests.tampering import all_off, blamed, compare_tampered, kinds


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
