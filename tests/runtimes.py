"""Helpers for tests on real runtimes, and models that meet known defects of their releases."""

import os
import time
from functools import cache

import numpy as np
import psutil
import pytest

from ortdiff.model.load import load_model
from ortdiff.model.piece import cut
from ortdiff.targets import open_target
from ortdiff.targets.availability import runtime_availability
from ortdiff.targets.base import TargetSettings
from tests.models import graph, model, node, normal

OLD_JSEP, FIXED_JSEP, RECENT_WEB = "web-jsep@1.17.1", "web-jsep@1.17.3", "web@1.31.1"


@cache
def _availability():
    return {entry.name.split(",")[0]: entry for entry in runtime_availability()}


def require(name):
    entry = _availability()["web" if name.startswith("web") else name]
    if not entry.usable:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(entry.detail)
    return name


def start(name, **settings):
    return open_target(require(name), TargetSettings(**settings))


def piece_of(proto, as_shipped=False):
    loaded = load_model(proto)
    return cut(loaded, loaded.graph.nodes, loaded.graph.outputs if as_shipped else None, as_shipped=as_shipped)


def run(target, nodes, feeds, constants=None, as_shipped=False, opset=17):
    return target.run(piece_of(model(nodes, feeds, None, constants, opset), as_shipped), feeds)


def assert_works(target):
    outcome = run(target, [node("Neg", "x", "y")], {"x": np.float32([1, -2])})
    assert outcome.error is None
    assert outcome.tensors["y"].tolist() == [-1, 2]
    assert outcome.placement == {0: "target"}


def endless_loop():
    """A piece that never ends, and its feeds."""
    feeds = {"go": np.array(True), "x": normal(2)}
    carried = {"i": np.array(0), "again": np.array(True), "value": normal(2)}
    body = graph([node("Identity", "again", "still"), node("Neg", "value", "next")], carried, "still next")
    return piece_of(model([node("Loop", "_ go x", "y", body=body)], feeds), as_shipped=True), feeds


def descendants(process=None):
    return (process or psutil.Process()).children(recursive=True)


def survivors(processes, seconds=15):
    def alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + seconds
    while any(map(alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return list(filter(alive, processes))


def defects(report):
    return [finding for finding in report.findings if finding.kind in ("fault", "boundary")]


def fused_activation():
    """JSEP 1.17.1 drops a LeakyRelu that the optimiser has folded into a Conv."""
    feeds = {"x": normal(1, 4, 6, 6)}
    window = {"kernel_shape": [3, 3], "strides": [1, 1], "dilations": [1, 1], "pads": [1] * 4}
    nodes = [node("Neg", "x", "a"), node("Conv", "a w", "conv", **window), node("LeakyRelu", "conv", "leaky")]
    return model([*nodes, node("Neg", "leaky", "y")], feeds, constants={"w": normal(4, 4, 3, 3, seed=1)}), feeds


def stale_shader():
    """JSEP 1.17.1 runs the second Split with the first one's shader."""
    feeds = {"x": normal(4, 6)}
    nodes = [
        node("Neg", "x", "a"),
        node("Split", "a halves", "b c", "first"),
        node("Concat", "c b", "d", axis=0),
        node("Concat", "d a", "e", axis=1),
        node("Split", "e halves", "f g", "second"),
        node("Sub", "g f", "y"),
    ]
    return model(nodes, feeds, constants={"halves": np.array([2, 2])}), feeds


def large_mean(name="norm"):
    """The WebGPU provider's LayerNormalization loses the variance to cancellation."""
    feeds = {"x": normal(4, 16)}
    nodes = [node("Add", "x offset", "a"), node("LayerNormalization", "a gain", "b", name), node("Neg", "b", "y")]
    return model(nodes, feeds, constants={"offset": np.float32(1000), "gain": np.ones(16, np.float32)}), feeds


def half_conv_transpose():
    """ONNX Runtime computes its indices in float16, which has no odd numbers beyond 2,048."""
    feeds = {"x": normal(1, 4, 900).astype(np.float16)}
    nodes = [node("Neg", "x", "a"), node("ConvTranspose", "a w", "y", "upsample", strides=[6], pads=[3, 3])]
    made = model(nodes, feeds, constants={"w": (normal(4, 4, 12, seed=1) / 4).astype(np.float16)})
    made.graph.input[0].type.tensor_type.shape.dim[2].dim_param = "frames"
    return made, feeds
