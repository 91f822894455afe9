"""The files in examples/. What the manual shows of them is checked in test_docs.py."""

import re
import runpy
import shlex
import shutil

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from ortdiff import cli
from tests.manual import ROOT, steps

EXAMPLES = ROOT / "examples"


def test_the_readme_shows_its_examples():
    assert sum(bool(step.shown) for step in steps("README.md")) == 6


def test_the_script_makes_the_examples(tmp_path):
    runpy.run_path(shutil.copy(EXAMPLES / "make_examples.py", tmp_path), run_name="__main__")
    assert {path.name for path in tmp_path.glob("*.onnx")} == {path.name for path in EXAMPLES.glob("*.onnx")}
    for path in tmp_path.glob("*.onnx"):
        assert onnx.load(path) == onnx.load(EXAMPLES / path.name)
    for path in tmp_path.glob("*.npy"):
        np.testing.assert_allclose(np.load(path), np.load(EXAMPLES / path.name), rtol=1e-6, strict=True)


def test_the_encoder_has_squares_that_float16_cannot_hold():
    proto = onnx.load(EXAMPLES / "encoder.onnx")
    proto.graph.output.add(name="squares")
    (squares,) = ort.InferenceSession(proto.SerializeToString()).run(
        ["squares"], {"x": np.load(EXAMPLES / "encoder.npy")}
    )
    assert (np.count_nonzero(squares > 65_504), squares.max()) == (6, pytest.approx(2.8e6, rel=0.02))


def test_the_workflows_command(tmp_path, monkeypatch):
    script = (EXAMPLES / "github-workflow.yml").read_text().replace("\\\n", " ")
    values = {"MODEL": "classifier.onnx", "INPUTS": "classifier.npy", "TARGET": "wgpu", "GITHUB_STEP_SUMMARY": "job.md"}
    command = re.sub(r"\$(\w+)", lambda name: values[name[1]], re.search(r'ortdiff ("\$MODEL.*)', script)[1])
    monkeypatch.chdir(shutil.copytree(EXAMPLES, tmp_path / "project"))
    (tmp_path / "project/reports").mkdir()
    assert cli.run(shlex.split(command)) == 0
    assert len(list(tmp_path.glob("project/reports/*"))) == 3 and "PASS" in (tmp_path / "project/job.md").read_text(
        "utf-8"
    )
