"""Whole comparisons that meet the defects which people report from browsers."""

import numpy as np
import pytest

import ortdiff
from ortdiff.targets.web import hosts
from tests.adapters import unavailable
from tests.models import model, node
from tests.runtimes import RECENT_WEB, half_conv_transpose, require


@pytest.fixture
def firefox():
    return hosts.installed("Firefox") or unavailable("Firefox is not installed")


def causes(report):
    return [finding.nodes for finding in report.findings if finding.fails and finding.kind != "output"]


def test_float16_indices_of_a_conv_transpose_end_at_2048(firefox):
    report = ortdiff.compare(*half_conv_transpose(), require("web@1.26.0"), config=False, workaround=False)
    assert causes(report) == [["upsample"]]


def test_a_float16_sum_stalls_in_both_kernel_sets(firefox):
    nodes = [node("Cast", "x", "half", to=10), node("MatMul", "half w", "sum"), node("Cast", "sum", "y", to=1)]
    feeds = {"x": np.ones((8, 4096), np.float32)}
    made = model(nodes, feeds, constants={"w": np.full((4096, 4), 0.05, np.float16)})
    targets = [require(RECENT_WEB), RECENT_WEB.replace("web", "web-jsep")]
    for report in ortdiff.compare(made, feeds, targets, config=False, workaround=False).runs:
        assert causes(report) == [["sum"]]
        # In one sequence the sum stalls at 128. On a GPU the kernel adds in another order, and loses less.
        least = 10 if hosts.may_have_gpu() else 204.75 - 128 - 0.1
        assert least < report.outputs[0].atol < 204.75 - 128 + 0.1


def test_transformers_js_3_dequantises_uint8_wrongly_and_4_does_not():
    require(RECENT_WEB)
    feeds = {"x": np.arange(224, dtype=np.uint8).reshape(7, 32)}
    nodes = [node("DequantizeLinear", "x scale zero", "a", "dequantise"), node("Neg", "a", "y")]
    made = model(nodes, feeds, constants={"scale": np.float32(0.02), "zero": np.uint8(128)})
    targets = ["transformers.js@3.8.1", "transformers.js@4.3.2"]
    broken, fixed = ortdiff.compare(made, feeds, targets, config=False, workaround=False).runs
    assert causes(broken) == [["dequantise"]] and fixed.passed
