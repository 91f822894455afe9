import errno
import io
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import ortdiff
from ortdiff import files
from ortdiff.text import closest
from ortdiff.workflows import compare as engine
from tests.models import model, node, normal

X = normal(40, 30)
X[:, -1] += 20  # lets a kernel, which sees only values, pick out the last column
MODEL = model(
    [node("Mul", "x w", "scale"), node("Relu", "scale", "relu"), node("Neg", "relu", "y")],
    {"x": X},
    constants={"w": np.ones(30, np.float32)},
)
WRONG_RELU = """
from ortdiff.webgpu import elementwise, op

@op("Relu")
def relu(x):
    return elementwise("select(max(x, 0.0), x * {factor}, x > 10.0)", x=x)
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(MODEL, "model.onnx")
    np.save("x.npy", X)
    Path("wrong.py").write_text(WRONG_RELU.format(factor=1.01))
    Path("worse.py").write_text(WRONG_RELU.format(factor=1.5))


@pytest.fixture
def refused(run, monkeypatch):
    """The message of a run that must stop before the comparison."""

    def refused(arguments):
        monkeypatch.setattr(engine, "run_comparison", lambda *_: pytest.fail("the long run began"))
        result = run(arguments)
        assert (result.status, result.out) == (2, "") and not re.search("Traceback|unexpected", result.err)
        return result.err

    return refused


def test_a_healthy_model_passes_and_every_report_is_written(run):
    result = run("model.onnx --inputs x.npy --json r.json --html r.html --junit r.xml --markdown r.md")
    assert (result.status, result.err) == (0, "") and result.out.startswith("PASS")
    assert json.loads(Path("r.json").read_text()) == ortdiff.compare("model.onnx", X).to_dict()
    assert all("PASS" in Path(name).read_text() for name in ("r.html", "r.xml", "r.md"))


def test_a_wrong_kernel_fails_and_its_error_is_described(run):
    result = run("model.onnx -i x.npy --kernels wrong.py --node rel*")
    assert result.status == 1 and re.search(r"^fault +relu$", result.out, re.MULTILINE)
    assert "only the last column" in result.out and "1.01 times the reference" in " ".join(result.out.split())
    assert run("model.onnx -i x.npy --kernels wrong.py --allow fault,output").status == 0


def test_a_baseline_may_be_the_report_being_written(run):
    assert run("model.onnx -i x.npy --kernels wrong.py --json r.json").status == 1
    known = run("model.onnx -i x.npy --kernels wrong.py --json r.json --baseline r.json")
    assert known.status == 0 and "in the baseline" in known.out
    worse = run("model.onnx -i x.npy --kernels worse.py --json r.json --baseline r.json")
    assert worse.status == 1 and "clearly worse" in worse.out
    assert run("model.onnx -i x.npy --kernels worse.py --json r.json --baseline r.json").status == 1


def test_the_suggested_tolerance_passes(run):
    arguments = "model.onnx -i x.npy --kernels wrong.py --allow fault,output --atol "
    tight = run(arguments + "1e-9")
    suggestion = re.search(r"--atol\s+([\d.e-]+)", tight.out)[1]
    assert (tight.status, run(arguments + suggestion).status) == (1, 0)


def test_the_configuration_applies_unless_switched_off(run):
    Path("ortdiff.toml").write_text('inputs = "x.npy"\n[[waivers]]\nop = "Relu"\nreason = "known"')
    result = run("model.onnx --kernels wrong.py")
    assert result.status == 0 and "waived: known" in result.out and "ortdiff.toml" in result.out
    assert run("model.onnx -i x.npy --kernels wrong.py --no-config").status == 1


def test_json_on_standard_output_and_saved_inputs(run):
    generated = run("model.onnx --seed 3 --save-inputs saved.npz --json -")
    assert generated.err.startswith("PASS") and "generated (seed 3)" in generated.err
    assert json.loads(run("model.onnx -i saved.npz --json -").out)["nodes"] == json.loads(generated.out)["nodes"]


def test_the_python_api():
    assert ortdiff.assert_passes(MODEL, {"x": X}).passed
    harmless = normal(40, 30)
    assert ortdiff.compare(MODEL, harmless, kernels="wrong.py").passed
    with pytest.raises(AssertionError, match=r"FAIL  1 fault"):
        ortdiff.assert_passes(MODEL.SerializeToString(), [harmless, X, harmless], kernels="wrong.py")
    with pytest.raises(ortdiff.OrtdiffError, match="closest is 'atol'"):
        ortdiff.compare(MODEL, a_tol=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Usage"),
        ("missing.onnx", "missing.onnx"),
        (". ", "is a folder"),
        ("x.npy", "not an ONNX model"),
        ("model.onnx --atoll 1", "--atol"),
        ("model.onnx --atol much", "expected a number"),
        ("model.onnx --fail-on hazrd", "closest is 'hazard'"),
        ("model.onnx --node reul", "closest is 'relu'"),
        ("model.onnx --dim batch", "NAME=VALUE"),
        ("model.onnx --against missing.onnx", "missing.onnx"),
        ("model.onnx --baseline missing.json", "baseline"),
        ("model.onnx --json nowhere/r.json", "no folder nowhere"),
        ("model.onnx --html .", "is a folder"),
        ("model.onnx --junit x.npy/r.xml", "cannot write"),
        ("model.onnx --repro x.npy/inner", "is a file"),
        ("model.onnx --json r --markdown r", "also reads or writes"),
        ("model.onnx --json - --markdown -", "only one report"),
        ("model.onnx --json ./model.onnx", "also reads or writes"),
        ("model.onnx -i x.npy --html x.npy", "also reads or writes"),
        ("model.onnx --kernels wrong.py --junit wrong.py", "also reads or writes"),
        ("--json other.onnx model.onnx", "that of a model"),
        ("model.onnx --save-inputs saved.json", ".npz"),
    ],
)
def test_bad_arguments(refused, arguments, message):
    assert message in refused(arguments)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (MODEL.SerializeToString()[:100], "truncated"),
        (b"<!doctype html><title>404</title>", "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "git lfs pull"),
        (model([node("Relu", "\x1b[2J", "y")], {}).SerializeToString(), r"\x1b[2J"),
    ],
    ids=["empty", "truncated", "html", "lfs", "escape"],
)
def test_bad_model_files(refused, content, message):
    Path("bad.onnx").write_bytes(content)
    complaint = refused("bad.onnx")
    assert message in complaint and complaint.count("\n") == 1 and "\x1b" not in complaint


def test_external_data_is_protected_and_must_be_whole_and_near(refused):
    copy = onnx.ModelProto.FromString(MODEL.SerializeToString())
    onnx.save(copy, "split.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    assert "also reads or writes" in refused("split.onnx --json weights")
    copy.graph.initializer[0].external_data[0].value = "../weights"
    Path("inner").mkdir()
    Path("inner/split.onnx").write_bytes(copy.SerializeToString())
    assert "outside the model's folder" in refused("inner/split.onnx")
    for content in (b"1234", b""):
        Path("weights").write_bytes(content)
        assert re.search("truncated|empty", refused("split.onnx"))
    Path("weights").unlink()
    assert "missing" in refused("split.onnx")


@pytest.mark.parametrize("error", [ZeroDivisionError("oops"), SystemExit(1), SystemExit(0), MemoryError()])
def test_whatever_stops_the_comparison_exits_with_2_and_keeps_the_old_report(run, monkeypatch, error):
    def fail(*_):
        raise error

    monkeypatch.setattr(engine, "run_comparison", fail)
    Path("r.json").write_text("old")
    result = run("model.onnx --json r.json")
    assert (result.status, result.err.count("\n"), Path("r.json").read_text()) == (2, 1, "old")


def test_an_interrupted_write_leaves_the_old_file_and_a_finished_one_follows_links():
    Path("old").write_text("old")
    Path("link").symlink_to("old")
    before = set(Path().iterdir())
    with pytest.raises(KeyboardInterrupt), files.replacing(Path("link")) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert Path("old").read_text() == "old" and set(Path().iterdir()) == before
    with files.replacing(Path("link")) as file:
        file.write(b"new")
    assert Path("old").read_text() == "new"


def start(arguments, *flags, **streams):
    command = [sys.executable, *flags, "-m", "ortdiff", *arguments.split()]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **streams)


def test_help_imports_nothing_heavy():
    text, imports = start("--help", "-X", "importtime").communicate(timeout=60)
    assert "--baseline" in text and not re.search(
        r"\| +(numpy|onnx|onnxruntime|rich|wgpu|jinja2)$", imports, re.MULTILINE
    )


@pytest.mark.skipif(sys.platform == "win32", reason="Windows ends a process without a signal")
def test_sigterm_unwinds():
    Path("slow.py").write_text("import time\ntry:\n print(flush=True)\n time.sleep(60)\nfinally:\n print('unwound')")
    process = start("model.onnx --kernels slow.py")
    process.stdout.readline()
    process.terminate()
    assert process.communicate(timeout=60) == ("unwound\n", "ortdiff: interrupted\n")
    assert process.returncode == 128 + signal.SIGTERM


def test_a_closed_pipe_and_an_ascii_terminal_do_not_change_the_status():
    process = start("model.onnx --all --target ort:cpu", env=os.environ | {"PYTHONIOENCODING": "ascii"})
    process.stdout.close()
    assert (process.stderr.read(), process.wait(timeout=60)) == ("", 0)


@pytest.mark.parametrize("report", ["", "--json -"])
@pytest.mark.parametrize(("number", "status"), [(errno.EINVAL, 0), (errno.ENOSPC, 2)])
def test_a_pipe_that_is_closed_as_on_windows_does_not_change_the_status(run, monkeypatch, report, number, status):
    class Failing(io.FileIO):
        def write(self, data):
            if os.path.samestat(os.fstat(self.fileno()), os.stat("out")):
                raise OSError(number, os.strerror(number))
            return len(data)

    with Failing("out", "w") as raw, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", io.TextIOWrapper(raw, write_through=True))
        assert run(f"model.onnx --target ort:cpu {report}").status == status


def test_piped_output_is_utf_8_whatever_the_locale():
    legacy = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    process = start("model.onnx --target ort:cpu", env=os.environ | legacy, encoding="utf-8")
    assert "40×30" in process.communicate(timeout=60)[0]


@pytest.mark.parametrize(
    ("word", "suggestion"),
    [("foo", None), ("e", None), ("forceCpuNodes", 0), ("layout", 1), ("MatMull", 2), ("enableint46", 3)],
)
def test_only_a_name_that_is_like_the_word_is_suggested(word, suggestion):
    names = ["forceCpuNodeNames", "preferredLayout", "/encoder/layer.0/output/dense/MatMul", "enableInt64"]
    assert closest(word, names) == ("" if suggestion is None else f"; the closest is {names[suggestion]!r}")


def test_doctor_measures_the_adapter(run):
    result = run("doctor")
    assert result.status == 0 and re.search(r"ort:cpu +onnxruntime", result.out)
    assert "262,144 whole quotients" in result.out
    for builtin in ("sin", "pow", "tanh"):
        assert 0 < float(re.search(rf"{builtin} +\w+ error (\S+)", result.out)[1]) < 1e-2
    assert run("doctor --adapter nonesuch").status == 2
