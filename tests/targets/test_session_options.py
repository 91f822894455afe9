"""The application's settings: session options, graph capture, and names that must be in the model."""

from dataclasses import replace

import numpy as np
import pytest

from ortdiff.errors import OrtdiffError
from ortdiff.model.load import load_model
from ortdiff.targets import open_target, provider
from ortdiff.targets.base import TargetSettings
from ortdiff.targets.jobs import SessionOptions
from ortdiff.targets.session_options import parse_session_options
from tests.models import graph, model, node, normal
from tests.runtimes import piece_of, run, start

CAPTURE = {"enableGraphCapture": "1"}


def with_free_length(nodes, constants=None):
    proto = model(nodes, {"x": normal(4)}, constants=constants)
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "length"
    return proto


@pytest.mark.parametrize(
    "options",
    [
        {"freeDimensionOverrides.batch": "1", "freeDimensionOverrides.past + 1": "8"},
        {"freeDimensionOverrides": '{"batch": 1, "past + 1": 8}'},
        {"freeDimensionOverrides": "{'batch': 1, 'past + 1': 8}"},  # a table in the configuration
        {"freeDimensionOverrides": "{batch: 1, 'past + 1': 8,}"},
        {"freeDimensionOverrides": "batch:1,past + 1:8"},
        {"freeDimensionOverrides": "batch=1\npast + 1=8"},
    ],
)
def test_free_dimensions_are_read_in_every_spelling(options):
    assert parse_session_options(options, {}) == SessionOptions({"batch": 1, "past + 1": 8})


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("freeDimensionOverride", "n:1", "closest is 'freeDimensionOverrides'"),
        ("freeDimensionOverrides", "8", "NAME:SIZE"),
        ("freeDimensionOverrides", '{"n": 1.5}', "whole number"),
        ("freeDimensionOverrides.n", "-1", "whole number"),
        ("session.disable_prepaking", "1", "closest is 'session.disable_prepacking'"),
        ("session.debug_layout_transformation", "1", "files"),
        ("ep.context_enable", "1", "files"),
        ("graphOptimizationLevel", "all", "--optimization"),
        ("ep.webgpuexecutionprovider.adapterIndex", "1", "--provider-option adapterIndex"),
        ("enableGraphCapture", "yes", "1 or 0"),
        ("enableGraphCapture", "true", "only to the WebGPU provider"),
    ],
)
def test_an_option_that_would_not_do_what_it_says_is_refused(key, value, message):
    with pytest.raises(OrtdiffError, match=message):
        open_target("ort:cpu", TargetSettings(session_options={key: value}))


def test_options_reach_the_runtime_as_shipped_and_not_in_the_walk(monkeypatch):
    opened, real = [], provider.open_session
    monkeypatch.setattr(provider, "open_session", lambda *arguments: opened.append(real(*arguments)) or opened[-1])
    options = {"freeDimensionOverrides.length": "4", "session.disable_prepacking": "true"}
    target = open_target("ort:cpu", TargetSettings(session_options=options, optimization="layout"))
    proto = with_free_length([node("Neg", "x", "y")])
    assert target.run(piece_of(proto, as_shipped=True), {"x": normal(4)}).error is None
    assert target.run(piece_of(proto), {"x": normal(5)}).error is None
    shipped, walked = (session.get_session_options() for session in opened)
    assert opened[0].get_inputs()[0].shape == [4]
    assert shipped.graph_optimization_level.name == "ORT_ENABLE_LAYOUT"
    assert shipped.get_session_config_entry("session.disable_prepacking") == "1"
    with pytest.raises(RuntimeError):
        walked.get_session_config_entry("session.disable_prepacking")
    with pytest.raises(OrtdiffError, match="fixes 'length' at 4, but in input 'x' it is 5"):
        target.run(piece_of(proto, as_shipped=True), {"x": normal(5)})


def test_a_dimension_that_the_model_lacks_is_refused():
    loaded = load_model(with_free_length([node("Neg", "x", "y")]))
    open_target("ort:cpu", TargetSettings(session_options={"freeDimensionOverrides": "length:4"})).admit(loaded)
    with pytest.raises(OrtdiffError, match=r"no input .* 'lenght'; the closest is 'length'"):
        open_target("ort:cpu", TargetSettings(session_options={"freeDimensionOverrides": "lenght:4"})).admit(loaded)


def test_a_forced_node_that_the_model_lacks_is_refused():
    loaded = load_model(model([node("Neg", "x", "a", "/first"), node("Abs", "a", "y", "a, b")], {"x": normal(4)}))
    with start("ort-webgpu") as target:
        for names in ("/first", "a, b", "/first\na, b", "/first, /first,"):
            with target.configured(replace(target.settings, provider_options={"forceCpuNodeNames": names})):
                target.admit(loaded)
        misspelt = replace(target.settings, provider_options={"forceCpuNodeNames": "/first,frist"})
        with target.configured(misspelt), pytest.raises(OrtdiffError, match="no node 'frist'; the closest is '/first'"):
            target.admit(loaded)


@pytest.fixture
def capturing():
    with start("ort-webgpu", provider_options=CAPTURE) as target:
        yield target


def test_under_capture_each_run_replays_on_its_own_feeds(capturing):
    piece = piece_of(with_free_length([node("Neg", "x", "a"), node("Mul", "a a", "y")]), as_shipped=True)
    assert capturing.run(piece, {"x": np.float32([3])}).tensors["y"].tolist() == [9]
    with capturing.open(piece) as session:
        for seed in range(3):
            x = normal(4, seed=seed)
            np.testing.assert_array_equal(session.run({"x": x}).tensors["y"], x * x)
        with pytest.raises(OrtdiffError, match="input 'x' is 4 in one run and 5 in another"):
            session.run({"x": normal(5)})
    with capturing.open(piece, {"y": "x"}) as session:
        session.run({"x": np.float32([2])})
        assert session.run({}, ["y"]).tensors["y"].tolist() == [16]


def test_under_capture_the_first_run_is_executed_twice_and_the_walk_never_captures(capturing, monkeypatch):
    jobs, real = [], capturing._execute
    monkeypatch.setattr(capturing, "_execute", lambda job: jobs.append(job) or real(job))
    assert run(capturing, [node("Selu", "x", "y")], {"x": normal(4)}).placement == {0: "cpu"}
    run(capturing, [node("Neg", "x", "y")], {"x": normal(4)}, as_shipped=True)
    runs = [(job.model is not None, job.options.capture) for job in jobs if job.wanted]
    assert runs == [(True, False), (True, True), (False, False)]


def test_a_model_that_cannot_be_captured_gets_the_node_that_prevents_it(capturing):
    shapes = [node("Shape", "x", "s"), node("Abs", "s", "t"), node("Reshape", "x t", "a")]
    with pytest.raises(OrtdiffError, match=r"node 'odd one' \(Hardmax\) runs on the CPU"):
        nodes = [*shapes, node("Hardmax", "a", "b", "odd one"), node("Neg", "b", "y")]
        capturing.run(piece_of(with_free_length(nodes), as_shipped=True), {"x": normal(4)})
    branches = {key: graph([node(op, "x", op)], {}) for key, op in {"then_branch": "Neg", "else_branch": "Abs"}.items()}
    with pytest.raises(OrtdiffError, match=r"node 'y' \(If\) is control flow"):
        run(capturing, [node("If", "c", "y", **branches)], {"x": normal(4), "c": np.array(True)}, as_shipped=True)


def test_shapes_that_prevent_capture_are_cured_as_the_error_says(capturing):
    nodes = [node("Shape", "x", "s"), node("Abs", "s", "t"), node("Cast", "t", "n", to=1), node("Div", "x n", "y")]
    piece, feeds = piece_of(with_free_length(nodes), as_shipped=True), {"x": np.float32([4, 8, 0, 2])}
    with pytest.raises(OrtdiffError, match=r"computes with shapes on the CPU.*freeDimensionOverrides\.NAME=SIZE"):
        capturing.run(piece, feeds)
    with capturing.configured(replace(capturing.settings, session_options={"freeDimensionOverrides.length": "4"})):
        assert capturing.run(piece, feeds).tensors["y"].tolist() == [1, 2, 0, 0.5]
    assert not capturing.notes()


def test_a_part_of_a_captured_model_runs_even_if_it_cannot_be_captured_alone(capturing):
    assert run(capturing, [node("Neg", "x", "y")], {"x": normal(4)}, as_shipped=True).error is None
    outcome = run(capturing, [node("Hardmax", "x", "a"), node("Neg", "a", "y")], {"x": np.float32([1, 2])}, None, True)
    assert outcome.tensors["y"].tolist() == [0, -1]
    assert "without graph capture" in capturing.notes()[0]
