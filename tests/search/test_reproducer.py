import json
import os
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import sync_playwright

import ortdiff
from ortdiff.search.check import check_for
from ortdiff.targets.base import Target
from ortdiff.targets.cpu import CpuTarget
from ortdiff.targets.web.hosts import SOFTWARE, find_browser
from ortdiff.targets.web.release import find_release
from tests.models import graph, model, node, normal
from tests.runtimes import FIXED_JSEP, OLD_JSEP, defects, fused_activation, large_mean, require, stale_shader

ODD_NAME = '../up"\n</script>{{ 1 }}\n# heading'


def reproduce(proto, feeds, target, root, **options):
    report = ortdiff.compare(proto, feeds, target, config=False, repro=root, workaround=False, **options)
    return [finding.remarks[-1] for finding in defects(report)]


def node_names(folder):
    proto = onnx.load(folder / "model.onnx")
    onnx.checker.check_model(proto, full_check=True)
    return [entry.name for entry in proto.graph.node]


def run_script(folder):
    """Without onnx or ortdiff, which the reader of a bug report may not have."""
    blocked = "import runpy, sys; sys.modules.update(onnx=None, ortdiff=None); runpy.run_path(sys.argv[1])"
    return subprocess.run([sys.executable, "-c", blocked, folder / "repro.py"], capture_output=True, text=True)


def open_page(folder, target):
    dist = folder / "node_modules" / "onnxruntime-web" / "dist"
    dist.parent.mkdir(parents=True, exist_ok=True)
    dist.unlink(missing_ok=True)
    dist.symlink_to(find_release(target).folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=find_browser(), args=SOFTWARE).new_page()
            page.goto(f"http://127.0.0.1:{server.server_port}/")
            page.wait_for_function("document.title !== 'Running'", timeout=90_000)
            verdict = page.title()
        server.shutdown()
    return verdict


@pytest.mark.parametrize(
    ("case", "needed"), [(fused_activation, ["conv", "leaky"]), (stale_shader, ["first", "second"])]
)
def test_the_page_fails_on_the_broken_release_and_passes_on_the_fixed_one(case, needed, tmp_path):
    reproduce(*case(), require(OLD_JSEP), tmp_path)
    folder = tmp_path / "fault-1"
    assert node_names(folder) == needed
    assert json.loads((folder / "package.json").read_text())["dependencies"] == {"onnxruntime-web": "1.17.1"}
    assert (open_page(folder, OLD_JSEP), open_page(folder, FIXED_JSEP)) == ("FAIL", "PASS")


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


@given(st.floats(1e-5, 10), st.floats(1e-6, 1e6), st.integers(0, 99))
def test_the_tolerance_catches_the_defect_and_not_an_error_ten_times_smaller(error, scale, index):
    expected = normal(100) * np.float32(scale)
    direction = np.where(np.arange(100) == index, np.abs(expected) + scale, 0).astype(np.float32)
    check = check_for(expected + np.float32(error) * direction, expected, guilty=True)
    assert check.complaint(expected + np.float32(error) * direction)
    assert check.complaint(expected + np.float32(min(error, 0.01) / 10) * direction) is None
