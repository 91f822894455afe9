"""One opened piece, many runs."""

import weakref

import numpy as np
import pytest

from ortdiff.model.export import to_onnx_and_weights
from ortdiff.model.load import load_model
from ortdiff.model.piece import cut
from ortdiff.targets import open_target, provider
from ortdiff.targets.base import TargetSettings
from ortdiff.targets.child import Child
from ortdiff.targets.dawn import WebGpuProvider
from ortdiff.targets.jobs import Job
from ortdiff.targets.packaging import package
from ortdiff.targets.runtime import KEPT_SESSIONS
from tests.models import model, node, normal
from tests.runtimes import assert_works, piece_of, require

CARRIED = {"present": "past", "encoded": "memory"}


@pytest.fixture(scope="module", params=["wgpu", "ort:cpu", "ort-webgpu"])
def target(request):
    name = require(request.param) if request.param == "ort-webgpu" else request.param
    with open_target(name, TargetSettings()) as started:
        yield started


def decoder():
    """Like a merged decoder, whose cached runs return an empty `encoded`."""
    nodes = [
        node("Concat", "past x", "present", axis=0),
        node("Neg", "source", "encoded"),
        node("Concat", "memory present", "all", axis=0),
        node("Mul", "all all", "y"),
    ]
    proto = model(nodes, dict.fromkeys(("x", "past", "source", "memory"), normal(1)), "y present encoded")
    for value in proto.graph.input:
        value.type.tensor_type.shape.dim[0].dim_param = f"{value.name}_length"
    return piece_of(proto, as_shipped=True)


def floats(**lists):
    return {name: np.float32(values) for name, values in lists.items()}


def lists(outcome):
    assert outcome.error is None
    return {name: value.tolist() for name, value in outcome.tensors.items()}


def test_carried_outputs_feed_later_runs(target):
    with target.open(decoder(), CARRIED) as session:
        assert lists(session.run(floats(x=[1, 2], past=[], source=[7], memory=[]))) == {"y": [1, 4]}
        assert lists(session.run(floats(x=[3], source=[]), carry=["present"])) == {"y": [49, 1, 4, 9]}
        asked = session.run(floats(x=[4], source=[]), ["present", "y"], carry=["present"])
        assert lists(asked) == {"present": [1, 2, 3, 4], "y": [49, 1, 4, 9, 16]}
        assert lists(session.run(floats(x=[5], past=[6], source=[]), carry=[])) == {"y": [49, 36, 25]}
        assert lists(session.run(floats(x=[5], source=[]), [])) == {}
        assert lists(session.run(floats(x=[6], source=[]), ["y", "encoded"])) == {
            "y": [1, 4, 9, 16, 25, 36],
            "encoded": [],
        }


def test_sessions_do_not_share_what_they_carry(target):
    with target.open(decoder(), CARRIED) as first, target.open(decoder(), CARRIED) as second:
        first.run(floats(x=[2], past=[], source=[], memory=[]))
        second.run(floats(x=[3], past=[], source=[], memory=[]))
        assert_works(target)
        assert lists(first.run(floats(x=[1], source=[]))) == {"y": [4, 1]}
        assert lists(second.run(floats(x=[1], source=[]))) == {"y": [9, 1]}


def test_a_piece_of_the_walk_takes_changing_shapes_and_says_where_it_ran(target):
    loaded = load_model(model([node("Neg", "x", "a"), node("Abs", "a", "y")], {"x": normal(2)}))
    with target.open(cut(loaded, loaded.graph.nodes[1:])) as session:
        for values in ([-1], [-2, 3, -4]):
            outcome = session.run(floats(a=values))
            assert lists(outcome) == {"y": np.abs(values).tolist()}
            assert outcome.placement == {1: "target"}


def test_after_a_reset_a_session_opens_again_but_never_runs_without_its_cache(target):
    if not target.capabilities.is_runtime:
        pytest.skip("its sessions carry through the host")
    with target.open(decoder(), CARRIED) as session:
        session.run(floats(x=[2], past=[], source=[], memory=[]))
        target.reset()
        with target.open(decoder(), CARRIED) as successor:  # it takes the same number
            successor.run(floats(x=[9], past=[], source=[], memory=[]))
            assert "lost the carried input" in session.run(floats(x=[1], source=[])).error
            assert lists(session.run(floats(x=[1], past=[3], source=[], memory=[]))) == {"y": [9, 1]}


def test_what_the_webgpu_provider_carries_stays_on_the_gpu():
    with open_target(require("ort-webgpu"), TargetSettings()) as target:
        assert_works(target)
        library, adapter = target._library, target._candidate
    feeds = floats(x=[1], past=[2], source=[3], memory=[4])
    packaged = package(*to_onnx_and_weights(decoder(), feeds))
    child = Child(60, __name__)
    try:
        child.create(Inspected, library, adapter)
        job = Job(None, feeds=feeds, as_shipped=True, session=0, on_device=list(CARRIED), carry=CARRIED)
        assert child.call("execute", job, packaged).error is None
        assert child.call("devices") == {"past": "webgpu", "memory": "webgpu"}
    finally:
        child.close()


class Inspected(WebGpuProvider):
    def devices(self):
        return {name: value.device_name() for name, value in self._sessions[0]._bound.items()}


def test_a_runtime_opens_one_inference_session_and_releases_it(monkeypatch):
    opened, real = [], provider.open_session
    monkeypatch.setattr(provider, "open_session", lambda *arguments: opened.append(real(*arguments)) or opened[-1])
    target = open_target("ort:cpu", TargetSettings())
    with target.open(decoder(), CARRIED) as session:
        session.run(floats(x=[1], past=[], source=[], memory=[]))
        for _ in range(5):
            session.run(floats(x=[1], source=[]))
        assert len(opened) == 1
        held = weakref.ref(opened.pop())
        for _ in range(KEPT_SESSIONS + 1):  # recurring pieces do not push it out
            piece = piece_of(model([node("Neg", "x", "y")], {"x": normal(1)}))
            for _ in range(2):
                target.run(piece, floats(x=[1]))
        assert lists(session.run(floats(x=[1], source=[]))) == {"y": [1] * 7}
    assert held() is None
