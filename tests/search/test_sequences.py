"""Defects that need an earlier run or an earlier node, on the releases that have them."""

import numpy as np
import pytest

import ortdiff
from tests import decoders
from tests.decoders import declared
from tests.models import model, node, normal
from tests.reproducers import node_names, open_page, run_script, spec_of
from tests.runtimes import RECENT_WEB, defects, require
from tests.tampering import Tampered, blamed, compare_tampered

STALE_WHERE, EARLY_PROVIDER = "web-jsep@1.31.1", "web@1.24.3"


def masked():
    """JSEP keeps the shader of a Where whose operands had one shape, and runs it where they must be broadcast."""
    sets = [{"m": normal(1, 8), "x": normal(rows, 8, seed=rows)} for rows in (1, 1, 5)]
    nodes = [
        node("Greater", "m zero", "c"),
        node("Tanh", "x", "a"),
        node("Neg", "x", "b"),
        node("Where", "c a b", "where"),
        node("Add", "where x", "y"),
    ]
    return declared(model(nodes, sets[0], constants={"zero": np.float32(0)}), x=["rows", 8]), sets


def test_a_result_that_depends_on_an_earlier_run_names_both_sets_and_its_reproducer_holds_them(tmp_path):
    proto, sets = masked()
    files = [tmp_path / f"{name}.npz" for name in ("first", "second", "third")]
    for file, feeds in zip(files, sets, strict=True):
        np.savez(file, **feeds)
    report = ortdiff.compare(proto, files, require(STALE_WHERE), config=False, repro=tmp_path, workaround=False)
    (fault,) = defects(report)
    assert (fault.nodes, fault.input_set, fault.after_sets) == (["where"], 2, [1])
    assert "with third.npz after second.npz" in " ".join(str(report).split())
    assert not report.outputs[0].within_tolerance
    folder = tmp_path / "fault-1"
    assert node_names(folder) == ["where"]
    assert sorted(path.name for path in folder.glob("test_data_set_*")) == ["test_data_set_0", "test_data_set_1"]
    verdict = open_page(folder, STALE_WHERE)
    assert verdict.startswith("FAIL")
    assert ("test_data_set_0" in verdict, "test_data_set_1" in verdict) == (False, True)
    assert ortdiff.compare(proto, sets[2], STALE_WHERE, config=False).passed


def test_the_script_runs_the_sequence_in_order(tmp_path, monkeypatch):
    sizes = []

    def stale(tensor):
        sizes.append(tensor.size)
        return tensor if tensor.size == sizes[0] else -tensor

    monkeypatch.setattr(Tampered, "reset", lambda self: sizes.clear())
    monkeypatch.setattr(Tampered, "recipe", lambda self: self.real.recipe())
    proto, sets = masked()
    report = compare_tampered(proto, sets, {"a": stale}, target="ort:cpu", repro=tmp_path)
    assert blamed(report) == ["a"]
    folder = tmp_path / "fault-1"
    assert len(spec_of(folder)["runs"]) == 2
    assert run_script(folder).returncode == 0  # the real CPU is the repaired runtime
    second = folder / "test_data_set_1"
    (second / "output_0.pb").write_bytes((second / "input_0.pb").read_bytes())
    assert "test_data_set_1, output 0" in run_script(folder).stdout


def test_of_two_fused_convolutions_that_share_a_shader_the_second_is_blamed(tmp_path):
    """The key of that release's shader for small products lacks the activation."""
    feeds = {"x": normal(1, 4, 3, 3)}
    nodes = [
        node("Conv", "x w1", "first", kernel_shape=[1, 1]),
        node("Relu", "first", "relu"),
        node("Conv", "relu w2", "second", kernel_shape=[1, 1]),
        node("Sigmoid", "second", "sigmoid"),
        node("Neg", "sigmoid", "y"),
    ]
    proto = model(nodes, feeds, constants={"w1": normal(4, 4, 1, 1, seed=1), "w2": normal(4, 4, 1, 1, seed=2)})
    report = ortdiff.compare(proto, feeds, require(EARLY_PROVIDER), config=False, workaround=False)
    assert blamed(report) in (["second"], ["second", "sigmoid"])


@pytest.mark.parametrize("target", ["ort-webgpu", RECENT_WEB])
def test_a_healthy_model_passes_under_graph_capture(target):
    sets = [{"a": normal(4, 16, seed=seed), "b": normal(4, 16, seed=seed + 9)} for seed in range(3)]
    proto = model([node("Tanh", "a", "t"), node("Sub", "t b", "d"), node("Relu", "d", "y")], sets[0])
    report = ortdiff.compare(proto, sets, require(target), config=False, provider_options={"enableGraphCapture": 1})
    assert (report.passed, report.findings) == (True, [])


def test_attention_with_a_cache_of_fixed_size_is_blamed_on_the_release_that_ignores_its_length():
    proto, prompt = decoders.static_cache(slots=32)
    prompt["total"] = np.array(32, np.int32)
    caches = {name: normal(1, 1, 32, 16, seed=seed) for seed, name in enumerate(("past_key", "past_value"))}
    step = caches | {"input_ids": np.array([[7]]), "seqlens_k": np.int32([4]), "total": prompt["total"]}
    report = ortdiff.compare(proto, [prompt, step], require(EARLY_PROVIDER), config=False, workaround=False)
    assert blamed(report) == ["attended"]
    assert ortdiff.compare(proto, None, "wgpu", config=False).passed
