"""Sessions that run many times in the browser, and the settings of an application."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

from ortdiff.errors import OrtdiffError
from ortdiff.targets.web import weights
from ortdiff.targets.web.server import PageServer
from tests.models import model, node, normal
from tests.runtimes import OLD_JSEP, RECENT_WEB, assert_works, piece_of, run, start


@pytest.fixture(scope="module", params=[RECENT_WEB, "web-jsep@1.31.1", OLD_JSEP, "web-wasm@1.31.1"])
def target(request):
    with start(request.param) as target:
        yield target


def shipped(nodes, feeds, outputs="y", constants=None):
    """Each input's first dimension is free, under the input's name."""
    proto = model(nodes, feeds, outputs, constants)
    for stated in proto.graph.input:
        stated.type.tensor_type.shape.dim[0].dim_param = stated.name
    return piece_of(proto, as_shipped=True)


def configured(target, **settings):
    return target.configured(replace(target.settings, **settings))


def test_a_carried_output_is_the_next_input_whether_or_not_it_was_read(target):
    nodes = [node("Concat", "past x", "present", axis=0), node("Neg", "present", "y")]
    piece = shipped(nodes, {"past": normal(1), "x": normal(1)}, "y present")
    with target.open(piece, {"present": "past"}) as session:
        past = [1] if target.name == OLD_JSEP else []  # that release fails on an empty input
        assert session.run({"past": np.float32(past), "x": np.float32([1])}).error is None
        assert session.run({"past": np.float32([0]), "x": np.float32([1])}).tensors["y"].tolist() == [0, -1]
        assert session.run({"x": np.float32([2])}, ["present"]).tensors["present"].tolist() == [0, 1, 2]
        assert_works(target)
        assert session.run({"x": np.float32([9])}, carry=()).tensors["y"].tolist() == [0, -1, -2, -9]
        assert session.run({"x": np.float32([3])}, []).tensors == {}
        assert session.run({"x": np.float32([4, 5])}).tensors["y"].tolist() == [0, -1, -2, -3, -4, -5]
        target.reset()
        assert "lost the carried input" in session.run({"x": np.float32([6])}).error


def test_a_type_that_the_gpu_cannot_hold_is_carried_all_the_same(target):
    proto = model([node("Concat", "past x", "present", axis=0)], {"past": np.int16([1]), "x": np.int16([1])})
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"
    proto.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.INT16
    with target.open(piece_of(proto, as_shipped=True), {"present": "past"}) as session:
        assert session.run({"past": np.int16([1]), "x": np.int16([2])}).error is None
        assert session.run({"x": np.int16([3])}, ["present"]).tensors["present"].tolist() == [1, 2, 3]


@pytest.mark.parametrize("name", [RECENT_WEB, "web-jsep@1.31.1"])
def test_graph_capture_replays_on_new_values_and_names_a_node_that_prevents_it(name):
    w = normal(3, 3, seed=9)
    piece = shipped([node("MatMul", "x w", "a"), node("Relu", "a", "y")], {"x": normal(3, 3)}, constants={"w": w})
    with start(name, provider_options={"enableGraphCapture": "1"}) as target:
        partly_on_cpu = [node("Neg", "x", "a"), node("Hardmax", "a", "b", "odd"), node("Neg", "b", "y")]
        with pytest.raises(OrtdiffError, match=r"'odd' \(Hardmax\) runs on the CPU"):
            run(target, partly_on_cpu, {"x": normal(3)}, as_shipped=True)
        with target.open(piece) as session:
            for seed in range(3):
                x = normal(3, 3, seed=seed)
                np.testing.assert_allclose(session.run({"x": x}).tensors["y"], np.maximum(x @ w, 0), atol=1e-5)


def test_a_release_without_graph_capture_says_so():
    capture = {"enableGraphCapture": "1"}
    with start(OLD_JSEP, provider_options=capture) as old, pytest.raises(OrtdiffError, match="no session option"):
        run(old, [node("Neg", "x", "y")], {"x": normal(2)}, as_shipped=True)


def test_a_fixed_dimension_and_an_entry_reach_the_runtime(target):
    """An Add that cannot work is refused at loading, rather than when it runs, once its input's size is known."""
    piece = shipped([node("Add", "x w", "y")], {"x": normal(3)}, constants={"w": normal(4)})
    assert "Can't create a session" not in target.run(piece, {"x": normal(3)}).error
    with configured(target, session_options={"freeDimensionOverrides": "x:3"}):
        assert "Incompatible dimensions" in target.run(piece, {"x": normal(3)}).error
    with configured(target, session_options={"session.disable_cpu_ep_fallback": "1"}):
        on_cpu = shipped([node("Hardmax", "x", "y")], {"x": normal(3)})
        assert "CPU EP" in target.run(on_cpu, {"x": normal(3)}).error


@pytest.mark.parametrize("level", ["layout", "all"])
def test_external_weights_can_be_fused(target, level, monkeypatch):
    monkeypatch.setattr(weights, "EXTERNAL_FROM_BYTES", 0)
    x, w, gain = normal(1, 64, 2, 2), normal(64, 64, 1, 1, seed=1), normal(64, 1, 1, seed=2)
    nodes = [node("Conv", "x w", "a", kernel_shape=[1, 1]), node("Mul", "a gain", "y")]
    with configured(target, optimization=level):
        outcome = run(target, nodes, {"x": x}, {"w": w, "gain": gain}, as_shipped=True)
    np.testing.assert_allclose(outcome.tensors["y"], np.einsum("oc,nchw->nohw", w[..., 0, 0], x) * gain, atol=1e-4)


def test_weights_are_sent_once_and_outlive_a_reset(target, monkeypatch):
    def ask_without_weights(server, command, parts, timeout):
        return ask(server, command, {"request": parts["request"]}, timeout)

    monkeypatch.setattr(weights, "EXTERNAL_FROM_BYTES", 0)
    x, w, ask = normal(2000), normal(2000, seed=1), PageServer.ask
    piece = shipped([node("Add", "x w", "y")], {"x": x}, constants={"w": w})
    np.testing.assert_array_equal(target.run(piece, {"x": x}).tensors["y"], x + w)
    target.reset()
    monkeypatch.setattr(PageServer, "ask", ask_without_weights)
    np.testing.assert_array_equal(target.run(piece, {"x": x}).tensors["y"], x + w)
    assert target.run(shipped([node("Add", "x w", "y")], {"x": x}, constants={"w": -w}), {"x": x}).error


def test_weights_that_are_not_kept_pass_through_one_buffer_intact(target, monkeypatch):
    monkeypatch.setattr(weights, "EXTERNAL_FROM_BYTES", 0)
    monkeypatch.setattr(weights, "KEPT_BYTES", 0)
    constants = {name: normal(size, seed=size) for name, size in {"a": 3000, "b": 2000, "c": 5000}.items()}
    nodes = [node("Concat", "x a b c", "joined", axis=0), node("Neg", "joined", "y")]
    outcome = run(target, nodes, {"x": normal(2)}, constants, as_shipped=True)
    np.testing.assert_array_equal(outcome.tensors["y"], -np.concatenate([normal(2), *constants.values()]))
