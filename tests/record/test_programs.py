"""Recording Python programs, and checking what was recorded."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import ortdiff
from ortdiff import OrtdiffError
from tests.decoders import declared
from tests.models import model, node, normal
from tests.record.applications import write_counter

HEAD = "import os, sys, numpy as np, onnxruntime as ort\nones = lambda *shape: np.ones(shape, np.float32)\n"
PIPELINE = """
options = ort.SessionOptions()
options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
options.add_free_dimension_override_by_name("no_such_dimension", 1)
options.add_session_config_entry("session.disable_prepacking", "1")
for step in range(3):  # a new session each time
    root = ort.InferenceSession(open("root.onnx", "rb").read(), options).run(None, {"x": ones(8) * step})[0]
    y, = ort.InferenceSession("counter.onnx").run(["y"], {"state": ones(8), "x": root})
print(y.tolist())
"""


def write_root(folder):
    onnx.save(declared(model([node("Sqrt", "x", "y")], {"x": normal(8)}), x=["n"]), folder / "root.onnx")


def record(code, output="rec", **options):
    Path("app.py").write_text(HEAD + code)
    return ortdiff.record([sys.executable, "app.py"], output, **options)


def tensors(folder, name="input_0.pb"):
    return [numpy_helper.to_array(onnx.load_tensor(path)) for path in sorted(Path(folder).glob(f"*/{name}"))]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_root(tmp_path)
    write_counter(tmp_path)
    return tmp_path


@pytest.fixture
def frozen(folder):
    """A recording of PIPELINE in format 1, which must never be edited."""
    return shutil.copytree(Path(__file__).with_name("format_1"), folder / "rec")


def test_a_pipeline_gives_one_table_and_computes_what_it_did(capfd):
    recording = record(PIPELINE)
    assert capfd.readouterr().out == subprocess.check_output([sys.executable, "app.py"], text=True)
    assert recording.runs == {"model": 3, "counter": 3}
    assert sorted(path.name for path in Path("rec").glob("*/*.*")) == ["counter.data", "model.onnx", "model.onnx"]
    assert [x[0] for x in tensors("rec/model")] == [0, 1, 2]
    first = json.loads(Path("rec/recording.json").read_text())["models"][0]
    assert (first["optimization"], first["session_options"]) == ("basic", {"session.disable_prepacking": "1"})
    table = ortdiff.compare(recording, target="wgpu")
    assert [(each["model"], each["passed"]) for each in table.to_dict()["runs"]] == [("model", True), ("counter", True)]
    assert "recorded outputs of 3 runs are within tolerance" in str(table)


def test_a_long_program_keeps_the_first_run_new_shapes_the_largest_and_a_nan():
    sizes = {300: 3, 400: 5, 500: 6, 800: 50}
    code = f"""session = ort.InferenceSession("root.onnx")
for step in range(1000):
    session.run(None, {{"x": ones({sizes}.get(step, 4)) * (-1 if step in (700, 900) else step)}})"""
    record(code, runs=5)
    assert [(len(x), x[0]) for x in tensors("rec/root")] == [(4, 0), (3, 300), (5, 400), (4, -1), (50, 800)]
    assert np.isnan(tensors("rec/root", "output_0.pb")[3]).all()


def test_bindings_values_and_child_processes_are_recorded(folder, monkeypatch, capfd):
    (folder / "site").mkdir()
    (folder / "site/sitecustomize.py").write_text("print('its own')")
    monkeypatch.setenv("PYTHONPATH", str(folder / "site"))
    record("""
import subprocess
session, x = ort.InferenceSession("root.onnx"), ones(2) * 4
session.run_with_ort_values(["y"], {"x": ort.OrtValue.ortvalue_from_numpy(ones(1))})
binding = session.io_binding()
binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
binding.bind_output("y", "cpu", 0, np.float32, x.shape, x.ctypes.data)  # over its input
session.run_with_iobinding(binding)
session.run(output_names=None, input_feed={"x": [9.0]})
child = "import onnxruntime as ort; ort.InferenceSession('root.onnx').run(None, {'x': [16.0]})"
subprocess.run([sys.executable, "-c", child])""")
    assert [x.tolist() for x in tensors("rec/root")] == [[1], [4, 4], [9], [16]]
    assert [y.tolist() for y in tensors("rec/root", "output_0.pb")] == [[1], [2, 2], [3], [4]]
    assert capfd.readouterr().out.count("its own") == 2


def test_a_run_that_the_runtime_refused_fails_and_hides_no_other():
    record("""
session = ort.InferenceSession("root.onnx")
session.run(None, {"x": ones(2)})
session.run(None, {"x": ones(2, 2)})""")
    report = ortdiff.compare("rec", target="wgpu")
    assert [(finding.rule, "Invalid rank" in finding.message) for finding in report.findings] == [
        ("output/recorded-error", True)
    ]
    assert not report.passed


def test_a_run_that_is_nan_on_the_cpu_too_is_not_the_runtimes_fault():
    record('for x in (1, np.nan): ort.InferenceSession("root.onnx").run(None, {"x": ones(2) * x})')
    report = ortdiff.compare("rec", target="wgpu")
    [finding] = [finding for finding in report.findings if finding.fails]
    assert (finding.input_set, "and so is the CPU's" in finding.message) == (1, True)
    assert "the application fed NaN in x." in " ".join(report.notes)


def test_a_models_configuration_is_kept_and_the_applications_own_is_not():
    code = 'ort.InferenceSession("root.onnx").run(None, {"x": ones(2)})'
    for name, key in (("kept", "model_type"), ("secret", "password")):
        Path("config.json").write_text(json.dumps({key: "bert"}))
        record(code, name)
    assert [path.parts[0] for path in Path().glob("*/root/config.json")] == ["kept"]


def test_float16_outputs_are_judged_as_float16():
    onnx.save(model([node("Tanh", "x", "y")], {"x": np.float16(normal(8))}), "half.onnx")
    record('ort.InferenceSession("half.onnx").run(None, {"x": np.arange(8, dtype=np.float16) / 7})')
    assert "The recorded outputs of 1 run are within tolerance." in ortdiff.compare("rec", target="wgpu").notes


def test_a_crash_keeps_what_was_recorded():
    recording = record('ort.InferenceSession("root.onnx").run(None, {"x": ones(2)})\nos._exit(3)')
    assert (recording.runs, recording.notes) == ({"root": 1}, ["The program ended with status 3."])


@pytest.mark.skipif(sys.platform == "win32", reason="it signals a process group")
def test_ctrl_c_keeps_what_was_recorded():
    code = 'ort.InferenceSession("root.onnx").run(None, {"x": ones(2)}); print(flush=True); sys.stdin.read()'
    command = [sys.executable, "-m", "ortdiff", "record", "-o", "rec", "--", sys.executable, "-c", HEAD + code]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(Path(ortdiff.__file__).parents[1]), *sys.path])}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **pipes, env=environment, start_new_session=True) as process:
        process.stdout.readline()
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait() == 0
    assert len(tensors("rec/root")) == 1


@pytest.mark.parametrize(("code", "reason"), [("", "no model ran"), ("ort.InferenceSession('root.onnx')", "never run")])
def test_recording_nothing_leaves_nothing(code, reason):
    with pytest.raises(OrtdiffError, match=f"(?s)nothing was recorded.*{reason}"):
        record(code, "new/rec")
    assert not Path("new").exists()


def test_a_folder_in_use_is_refused_before_the_program_starts(run, frozen):
    before = {path: path.read_bytes() for path in frozen.rglob("*.*")}
    result = run("record -o rec -- no-such-program")
    assert (result.status, "rec is in use" in result.err) == (2, True)
    assert {path: path.read_bytes() for path in frozen.rglob("*.*")} == before


def test_format_1_opens_and_serves_as_its_own_baseline(run, frozen):
    path = frozen / "counter/test_data_set_1/output_0.pb"
    onnx.save_tensor(numpy_helper.from_array(np.zeros(8, np.float32), "y"), path)
    result = run("rec -t wgpu --json base.json")
    assert result.status == 1
    assert "counter fails on wgpu: no fault here, but the application got wrong outputs" in " ".join(result.out.split())
    runs = json.loads(Path("base.json").read_text())["runs"]
    assert [[(f["rule"], f["input_set"]) for f in each["findings"]] for each in runs] == [[], [("output/recorded", 1)]]
    assert run("rec -t wgpu --baseline base.json").status == 0


def test_any_test_data_folder_has_its_outputs_judged_unless_they_are_another_models(frozen):
    shutil.copytree(frozen / "model", "plain")
    onnx.save_tensor(numpy_helper.from_array(np.full(8, 1.01, np.float32)), "plain/test_data_set_1/output_0.pb")
    assert [f.rule for f in ortdiff.compare("root.onnx", "plain", "wgpu").findings] == ["output/recorded"]
    assert ortdiff.compare("root.onnx", "plain", "wgpu", rtol=0.02).passed
    assert ortdiff.compare(model([node("Neg", "x", "y")], {"x": normal(8)}), "plain", "wgpu").passed


def test_recorded_outputs_of_an_unstable_model_may_be_as_far_off_as_its_floor():
    nodes = [node("Exp", "x", "s0")]
    for step in range(6):
        nodes += [node("Mul", f"s{step} gain", f"m{step}"), node("Sin", f"m{step}", f"s{step + 1}")]
    proto, x = model(nodes, {"x": normal(256)}, constants={"gain": np.float32(9)}), normal(256)
    Path("data").mkdir()
    onnx.save_tensor(numpy_helper.from_array(x), "data/input_0.pb")
    for error, passes in ((1e-7, True), (1e-4, False)):
        y = np.float32(np.exp(np.float64(x)) * (1 + error))
        for _ in range(6):
            y = np.sin(y * 9)
        onnx.save_tensor(numpy_helper.from_array(y), "data/output_0.pb")
        assert ortdiff.compare(proto, "data", "ort:cpu").passed == passes
        assert not ortdiff.compare(proto, "data", "ort:cpu", rtol=1e-3).passed


def test_only_the_outputs_that_no_random_node_touches_are_judged():
    nodes = [node("RandomNormalLike", "x", "noise"), node("Add", "x noise", "noisy"), node("Neg", "x", "y")]
    onnx.save(model(nodes, {"x": normal(8)}, "noisy y"), "random.onnx")
    record('ort.InferenceSession("random.onnx").run(None, {"x": ones(8)})')
    assert ortdiff.compare("rec", target="wgpu", allow="unchecked").passed
    shutil.copy("rec/random/test_data_set_0/input_0.pb", "rec/random/test_data_set_0/output_1.pb")
    assert not ortdiff.compare("rec", target="wgpu", allow="unchecked").passed


def test_inputs_beside_a_recording_are_looked_for_in_the_model_that_takes_them(frozen):
    assert ortdiff.compare("rec", {"state": np.ones(8), "x": np.ones(8)}, "wgpu").passed
    table = ortdiff.compare("rec", {"state": np.full(8, 255), "x": np.ones(8)}, "wgpu")
    assert [[(f.rule, f.tensor) for f in run.findings] for run in table.runs] == [[], [("output/wrong-input", "state")]]
    with pytest.raises(OrtdiffError, match="no recorded model takes"):
        ortdiff.compare("rec", {"other": np.ones(8)})


def test_a_command_for_one_model_names_the_folders(run, frozen):
    assert str(Path("rec/counter")) in run("bisect rec --dim n=1..4").err
    assert not ortdiff.bisect("rec/model", target="wgpu", dims={"n": "1..4"}).found


def edit_manifest(**changes):
    def edit(root):
        manifest = json.loads((root / "recording.json").read_text())
        manifest["models"][1] |= changes
        (root / "recording.json").write_text(json.dumps(manifest))

    return edit


def cut(name):
    return lambda root: (root / name).write_bytes((root / name).read_bytes()[:20])


def link_outside(root):
    (root / "counter/counter.data").unlink()
    (root / "counter/counter.data").symlink_to(root.parent / "counter.data")


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (cut("recording.json"), "damaged"),
        (cut("counter/model.onnx"), "truncated"),
        (cut("counter/counter.data"), "truncated"),
        (cut("counter/test_data_set_1/input_0.pb"), "truncated"),
        (cut("counter/test_data_set_1/output_0.pb"), "truncated"),
        (lambda root: (root / "counter/test_data_set_2/input_1.pb").unlink(), "should hold 3 tensors"),
        (lambda root: (root / "recording.json").write_text('{"format": 2}'), "upgrade ortdiff"),
        (link_outside, "outside"),
        (edit_manifest(model="../root.onnx"), "does not lie in it"),
        (edit_manifest(folder=".."), "does not lie in it"),
        (edit_manifest(runs=7), "damaged"),
        (edit_manifest(runtime={"name": "onnxruntime-web", "version": ".", "provider": "webgpu"}), "no version"),
    ],
)
def test_a_damaged_recording_is_refused(run, frozen, damage, reason):
    damage(frozen)
    result = run("rec")
    assert (result.status, result.out) == (2, "")
    assert reason in result.err


def test_settings_that_touch_files_are_not_replayed(frozen):
    options = {"session.optimized_model_external_initializers_file_name": "written"}
    edit_manifest(session_options=options, provider_options={"dawnProcTable": "1"})(frozen)
    report = ortdiff.compare("rec/counter", target="ort:cpu")
    assert "dawnProcTable, session.optimized_model_external_initializers_file_name, which" in "".join(report.notes)
