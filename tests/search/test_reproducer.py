import json
import os

import numpy as np
import onnx
import pytest

import ortdiff
from ortdiff.targets.base import Target
from ortdiff.targets.cpu import CpuTarget
from ortdiff.targets.web.hosts import installed
from ortdiff.targets.web.release import find_release
from ortdiff.targets.web.target import WebTarget
from tests.adapters import unavailable
from tests.decoders import declared
from tests.models import graph, model, node, normal
from tests.reproducers import node_names, open_page, run_script, spec_of
from tests.runtimes import (
    FIXED_JSEP,
    OLD_JSEP,
    RECENT_WEB,
    defects,
    fused_activation,
    large_mean,
    require,
    stale_shader,
)
from tests.tampering import compare_tampered

ODD_NAME = '../up"\n</script>{{ 1 }}\n# heading'


def reproduce(proto, feeds, target, root, **options):
    report = ortdiff.compare(proto, feeds, target, config=False, repro=root, workaround=False, **options)
    return [finding.remarks[-1] for finding in defects(report)]


@pytest.fixture
def few_trials(monkeypatch):
    """Each one loads a page."""
    monkeypatch.setattr("ortdiff.search.reduce.MAX_RUNS", 0)


@pytest.mark.usefixtures("few_trials")
@pytest.mark.parametrize(
    ("case", "needed"), [(fused_activation, ["conv", "leaky"]), (stale_shader, ["first", "second"])]
)
def test_the_page_fails_on_the_broken_release_and_passes_on_the_fixed_one(case, needed, tmp_path):
    reproduce(*case(), require(OLD_JSEP), tmp_path)
    folder = tmp_path / "fault-1"
    assert node_names(folder) == needed
    assert json.loads((folder / "package.json").read_text())["dependencies"] == {"onnxruntime-web": "1.17.1"}
    assert (open_page(folder, OLD_JSEP)[:4], open_page(folder, FIXED_JSEP)[:4]) == ("FAIL", "PASS")


def test_the_script_fails_on_the_provider_and_passes_once_the_node_is_off_it(tmp_path):
    (tmp_path / "fault-1").write_text("the user's")
    (remark,) = reproduce(*large_mean(ODD_NAME.replace("\n", " ")), require("ort-webgpu"), tmp_path)
    folder = tmp_path / "fault-2"
    assert str(folder) in remark
    assert (tmp_path / "fault-1").read_text() == "the user's"
    (name,) = node_names(folder)
    assert "WebGPU plugin" in (folder / "report.md").read_text()
    failing = run_script(folder)
    assert (failing.returncode, failing.stdout.split()[0]) == (1, "FAIL")

    case = json.loads((folder / "case.json").read_text())
    case["provider_options"]["forceCpuNodeNames"] = name
    (folder / "case.json").write_text(json.dumps(case))
    passing = run_script(folder)
    assert (passing.returncode, passing.stdout.split()[0]) == (0, "PASS")


@pytest.fixture
def spoil(monkeypatch):
    """Makes `ort:cpu` add one to a tensor, in the pieces for which `when` says so."""

    def install(tensor, when):
        real = CpuTarget.run

        def run(self, piece, feeds):
            outcome = real(self, piece, feeds)
            if tensor in outcome.tensors and when({entry.name for entry in piece.nodes}):
                outcome.tensors[tensor] = outcome.tensors[tensor] + 1
            return outcome

        monkeypatch.setattr(CpuTarget, "run", run)
        monkeypatch.setattr(CpuTarget, "open", Target.open)

    return install


def chain(length, names=()):
    feeds, ops = {"t0": normal(8)}, ("Neg", "Sin", "Abs")
    nodes = [node(ops[k % 3], f"t{k}", f"t{k + 1}", dict(names).get(k, f"n{k}")) for k in range(length)]
    return model(nodes, feeds), feeds


def test_the_context_shrinks_to_the_nodes_that_the_defect_needs(spoil, tmp_path):
    spoil("t91", lambda names: {"n7", "n95"} <= names)
    reproduce(*chain(120), "ort:cpu", tmp_path)
    assert node_names(tmp_path / "fault-1") == ["n7", "n90", "n95"]
    assert run_script(tmp_path / "fault-1").returncode == 0  # the real CPU is the repaired runtime


def test_each_defect_gets_its_own_and_names_stay_out_of_paths_and_code(spoil, tmp_path):
    spoil("t2", lambda names: True)
    spoil("t4", lambda names: True)
    reproduce(*chain(6, {1: ODD_NAME}), "ort:cpu", tmp_path / "new" / "folder")
    first, second = sorted((tmp_path / "new" / "folder").iterdir())
    assert (node_names(first), node_names(second)) == ([ODD_NAME], ["n3"])
    assert (first / "repro.py").read_text() == (second / "repro.py").read_text()
    assert "\n# heading" not in (first / "report.md").read_text()
    assert sorted(os.listdir(first / "test_data_set_0")) == ["input_0.pb", "output_0.pb"]
    given, expected = (onnx.load_tensor(path) for path in sorted((first / "test_data_set_0").iterdir()))
    np.testing.assert_allclose(onnx.numpy_helper.to_array(expected), np.sin(onnx.numpy_helper.to_array(given)), 1e-6)


def test_a_node_in_a_loop_is_lifted_out_with_that_iterations_tensors(spoil, tmp_path):
    feeds = {"count": np.array(3), "x": normal(8)}
    carried = {"i": np.array(0), "go": np.array(True), "value": normal(8)}
    body = graph([node("Identity", "go", "still"), node("Sin", "value", "next")], carried, "still next")
    spoil("next", lambda names: True)
    reproduce(model([node("Loop", "count _ x", "y", body=body)], feeds), feeds, "ort:cpu", tmp_path)
    assert node_names(tmp_path / "fault-1") == ["next"]


def test_what_does_not_fail_again_is_not_called_a_reproducer(spoil, tmp_path):
    once = iter([True])
    spoil("t2", lambda names: next(once, False))
    (remark,) = reproduce(*chain(4), "ort:cpu", tmp_path / "out")
    assert remark.startswith("no reproducer")
    assert not (tmp_path / "out").exists()


def test_a_boundary_error_of_the_own_kernels_is_shown_by_ortdiff_itself(tmp_path):
    feeds = {"x": np.arange(600, dtype=np.float32)}
    nodes = [
        node("Abs", "x", "a"),
        node("Div", "a step", "div"),
        node("Floor", "div", "floor"),
        node("Neg", "floor", "y"),
    ]
    reproduce(model(nodes, feeds, constants={"step": np.float32(30)}), feeds, "wgpu", tmp_path, arithmetic="low")
    folder = tmp_path / "boundary-1"
    assert node_names(folder) == ["div", "floor"]
    again = ortdiff.compare(folder / "model.onnx", folder / "test_data_set_0", "wgpu", config=False, arithmetic="low")
    assert [finding.kind for finding in defects(again)] == ["boundary"]


def tensors_of(folder):
    """The inputs of its first run and its weights, by name."""
    inputs = map(onnx.load_tensor, sorted((folder / "test_data_set_0").glob("input_*")))
    return {
        t.name: onnx.numpy_helper.to_array(t) for t in (*inputs, *onnx.load(folder / "model.onnx").graph.initializer)
    }


def product():
    feeds, weights = {"x": normal(2, 40, 96)}, {"w": normal(96, 200, seed=1), "shape": np.array([2, 40, 200])}
    return model([node("MatMul", "x w", "product"), node("Reshape", "product shape", "y")], feeds, None, weights), feeds


def test_sizes_shrink_as_far_as_the_defect_allows_and_none_of_the_users_values_stay(tmp_path):
    def tail_dropped(result):
        result[..., 32:] = 0
        return result

    proto, feeds = product()
    report = compare_tampered(proto, feeds, {"product": tail_dropped}, target="ort:cpu", repro=tmp_path)
    tensors = tensors_of(tmp_path / "fault-1")
    assert (tensors["x"].shape, tensors["w"].shape) == ((1, 1, 1), (1, 64))
    assert not np.isin(tensors["w"], normal(96, 200, seed=1)).any()
    assert not np.isin(tensors["x"], feeds["x"]).any()
    assert "its values are random" in defects(report)[0].remarks[-1]


def test_a_tensor_whose_values_the_defect_needs_stays_and_is_named(tmp_path):
    feeds = {"x": normal(50), "y": np.abs(normal(50, seed=1))}
    feeds["x"][7] = 0
    faults = {"z": lambda z: np.where(z == 0, np.float32(5), z)}
    report = compare_tampered(model([node("Mul", "x y", "z")], feeds), feeds, faults, target="ort:cpu", repro=tmp_path)
    tensors = tensors_of(tmp_path / "fault-1")
    assert tensors["x"].tolist() == feeds["x"][:10].tolist()
    assert defects(report)[0].remarks[-1].endswith("it holds your values of x")
    assert "y: float32 [10], input, random" in (tmp_path / "fault-1" / "report.md").read_text()


def test_packed_weights_lose_columns(tmp_path):
    feeds, bits = {"x": normal(3, 64)}, np.random.default_rng(0).integers(0, 256, (500, 2, 16), np.uint8)
    packed = node("MatMulNBits", "x w scales", "y", domain="com.microsoft", K=64, N=500, bits=4, block_size=32)
    proto = model([packed], feeds, constants={"w": bits, "scales": normal(1000)})
    compare_tampered(proto, feeds, {"y": np.negative}, target="ort:cpu", repro=tmp_path)
    shapes = {name: value.shape for name, value in tensors_of(tmp_path / "fault-1").items()}
    assert shapes == {"x": (1, 64), "w": (1, 2, 16), "scales": (2,)}


def stalling_sum():
    feeds = {"x": np.ones((6, 4096), np.float16)}
    return model([node("MatMul", "x w", "y")], feeds, constants={"w": np.full((4096, 4), 0.05, np.float16)}), feeds


def norm(dtype):
    feeds = {"x": (normal(4, 64) * 200).astype(dtype)}
    nodes = [
        node("Mul", "x x", "square"),
        node("ReduceMean", "square", "mean", axes=[-1]),
        node("Sqrt", "mean", "root"),
        node("Div", "x root", "scaled"),
        node("Neg", "scaled", "y"),
    ]
    return model(nodes, feeds), feeds


def test_a_stalled_sum_gets_a_script_that_fails_and_keeps_the_terms_that_it_needs(tmp_path):
    reproduce(*stalling_sum(), require("ort-webgpu"), tmp_path)
    rows, terms = tensors_of(tmp_path / "precision-1")["x"].shape
    assert rows < 6
    assert terms > 1000
    assert run_script(tmp_path / "precision-1").stdout.startswith("FAIL")


@pytest.mark.parametrize("is_against", [False, True])
def test_an_overflow_is_followed_to_where_the_exact_result_fits_again(is_against, tmp_path):
    half, feeds = norm(np.float16)
    case, options = (norm(np.float32), {"against": half}) if is_against else ((half, feeds), {})
    reproduce(*case, require("ort-webgpu"), tmp_path, **options)
    folder = tmp_path / "precision-1"
    assert node_names(folder)[:2] == ["square", "mean"]
    assert np.isfinite(onnx.numpy_helper.to_array(onnx.load_tensor(folder / "test_data_set_0" / "output_0.pb"))).all()
    assert run_script(folder).stdout.startswith("FAIL")


def test_rounding_that_no_rule_names_gets_one_too(tmp_path):
    feeds = {"x": normal(16, 2048).astype(np.float16)}
    proto = model([node("MatMul", "x w", "y")], feeds, constants={"w": normal(2048, 8, seed=1).astype(np.float16)})
    report = ortdiff.compare(proto, feeds, require("ort-webgpu"), config=False, repro=tmp_path, rtol=1e-3, atol=0.1)
    assert "precision/rounding" in [finding.rule for finding in report.findings]
    assert run_script(tmp_path / "precision-1").stdout.startswith("FAIL")


def test_a_wrong_conversion_is_held_to_the_originals_nodes(tmp_path):
    feeds = {"x": normal(5, 7)}
    first, second = (
        model([node("Neg", "x", "a"), node("Softmax", "a", "b", axis=axis), node("Neg", "b", "y")], feeds)
        for axis in (1, 0)
    )
    reproduce(first, feeds, "ort:cpu", tmp_path, against=second)
    folder = tmp_path / "fault-1"
    assert node_names(folder) == ["b"]
    assert run_script(folder).returncode == 1
    (folder / "original.onnx").replace(folder / "model.onnx")
    assert run_script(folder).returncode == 0


def test_a_runtimes_fault_in_the_second_model_is_held_to_that_model(spoil, tmp_path):
    spoil("t2", lambda names: True)
    proto, feeds = chain(4)
    reproduce(proto, feeds, "ort:cpu", tmp_path, against=chain(4)[0])
    assert node_names(tmp_path / "fault-1") == ["n1"]
    assert not (tmp_path / "fault-1" / "original.onnx").exists()


SESSION = {"freeDimensionOverrides.rows": 4, "session.disable_prepacking": 1, "enableGraphCapture": 1}


@pytest.mark.parametrize("target", ["ort-webgpu", RECENT_WEB])
@pytest.mark.usefixtures("few_trials")
def test_it_carries_the_sessions_options(target, tmp_path):
    proto, feeds = large_mean()
    reproduce(declared(proto, x=["rows", 16]), feeds, require(target), tmp_path, session_options=SESSION)
    folder, spec = tmp_path / "fault-1", spec_of(tmp_path / "fault-1")
    assert (spec["free_dimensions"], spec["capture"]) == ({"rows": 4}, True)
    assert spec["session_entries"] == {"session.disable_prepacking": "1"}

    def verdict():
        return open_page(folder, target) if "web@" in target else run_script(folder).stdout

    assert "elements are wrong" in verdict()
    spec["runs"][0]["outputs"][0] |= {"atol": 0.1, "rtol": 0.3}  # the replay did compute a norm
    (folder / "case.json").write_text(json.dumps(spec))
    assert verdict().startswith("PASS")


@pytest.mark.usefixtures("few_trials")
def test_the_page_shows_a_float16_loss_in_firefox(tmp_path):
    firefox = installed("Firefox") or unavailable("Firefox is not installed")
    reproduce(*stalling_sum(), require(RECENT_WEB), tmp_path, browser=firefox)
    assert "elements are wrong" in open_page(tmp_path / "precision-1", RECENT_WEB, firefox)
    assert "dom.webgpu.enabled" in (tmp_path / "precision-1" / "report.md").read_text()


@pytest.mark.parametrize("target", ["web-wasm@1.31.1", "transformers.js@3.8.1"])
@pytest.mark.usefixtures("few_trials")
def test_the_page_loads_the_build_that_the_target_did(target, tmp_path, monkeypatch):
    real = WebTarget.outcome

    def outcome(self, *arguments):
        result = real(self, *arguments)
        result.tensors.update((name, value + 1) for name, value in result.tensors.items() if name == "t2")
        return result

    monkeypatch.setattr(WebTarget, "outcome", outcome)
    require(RECENT_WEB)
    reproduce(*chain(3), target, tmp_path)
    release = find_release(target)
    assert open_page(tmp_path / "fault-1", target) == f"PASS\non onnxruntime-web {release.version}, {release.bundle}"
