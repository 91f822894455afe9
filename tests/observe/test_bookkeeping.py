"""What no provider runs on a GPU is not held against a model as unchecked."""

import numpy as np
import pytest

import ortdiff
from tests.models import node
from tests.runtimes import require
from tests.tampering import blamed, case, compare_tampered, kinds

MASK = case(
    node("Resize", "x _ scales", "large", mode="nearest"),
    node("Cast", "large", "y", to=1),
    x=np.arange(16, dtype=np.uint8).reshape(1, 1, 4, 4),
    scales=np.float32([1, 1, 2, 2]),
)


@pytest.mark.parametrize("against", [None, MASK[0]], ids=["alone", "against"])
@pytest.mark.parametrize("target", ["wgpu", "ort-webgpu"])
def test_a_nearest_resize_of_bytes_is_not_unchecked(target, against):
    report = ortdiff.compare(*MASK, target if target == "wgpu" else require(target), against=against)
    assert report.passed
    assert report.nodes[0].ran_on == "host"
    assert "unchecked" not in kinds(report) or target != "wgpu"


def test_its_values_are_still_judged():
    assert blamed(compare_tampered(*MASK, {"large": lambda tensor: tensor + 100})) == ["large"]
