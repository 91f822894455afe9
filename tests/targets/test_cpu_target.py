import numpy as np
import onnxruntime as ort
import pytest

from ortdiff.errors import OrtdiffError
from ortdiff.targets import open_target, provider
from ortdiff.targets.base import TargetSettings
from ortdiff.targets.provider import Provider
from ortdiff.targets.runtime import KEPT_SESSIONS
from ortdiff.targets.trials import idle_model
from tests.models import model, node, normal
from tests.runtimes import piece_of, run


@pytest.fixture
def target():
    return open_target("ort:cpu", TargetSettings())


def test_it_equals_plain_onnxruntime_bit_for_bit(target):
    feeds = {"x": normal(64, 300)}
    nodes = [node("MatMul", "x w", "a"), node("Add", "a b", "c"), node("Softmax", "c", "y")]
    proto = model(nodes, feeds, "a c y", {"w": normal(300, 200, seed=1), "b": normal(200, seed=2)})
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    expected = ort.InferenceSession(proto.SerializeToString(), options).run(None, feeds)
    outcome = target.run(piece_of(proto), feeds)
    assert [value.tobytes() for value in outcome.tensors.values()] == [value.tobytes() for value in expected]
    assert set(outcome.placement.values()) == {"target"}


def test_an_error_is_an_outcome_in_the_runtimes_words(target):
    outcome = run(target, [node("Reshape", "x shape", "y", "my (odd) name")], {"x": normal(3), "shape": np.array([7])})
    assert "my (odd) name" in outcome.error
    assert "cannot be reshaped" in outcome.error
    assert ".cc:" not in outcome.error and ".h:" not in outcome.error


def test_pieces_that_come_again_keep_their_sessions_and_are_never_mixed_up(target, monkeypatch):
    opened, real = [], provider.open_session
    monkeypatch.setattr(provider, "open_session", lambda *arguments: opened.append(1) or real(*arguments))
    feeds = {"x": np.float32([1])}
    adders = [
        piece_of(model([node("Add", "x k", "y")], feeds, constants={"k": np.float32(k)}))
        for k in range(KEPT_SESSIONS + 3)
    ]
    for step in range(10):
        assert target.run(adders[1], {"x": np.float32([step])}).tensors["y"] == step + 1
    assert len(opened) == 2
    for k in np.random.default_rng(0).integers(len(adders), size=200):
        assert target.run(adders[k], feeds).tensors["y"] == k + 1


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_provider_that_does_not_load_is_an_error_and_not_a_run_on_the_cpu():
    with pytest.raises(OrtdiffError, match="did not load"):
        Provider("QNNExecutionProvider").start(idle_model().SerializeToString(), {})
