import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

from ortdiff import OrtdiffError, cli
from ortdiff.model.load import load_model
from ortdiff.model.piece import cut
from tests import kernels
from tests.kernels import one_node, run, target
from tests.models import model, node, normal

TANH = '@op("Tanh"{})\ndef tanh(x): return elementwise("(exp(k * x) - 1.0) / (exp(k * x) + 1.0)", x=x, k=2.0)\n'
PAGE = (Path(__file__).parents[2] / "docs" / "kernels.md").read_text("utf-8")
SNIPPETS = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


def write(folder, *texts):
    paths = [folder / f"mine{number}.py" for number in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(f"from ortdiff.webgpu import *\n{text}")
    return tuple(paths)


def after_a_run(paths, dtype=np.float32):
    feeds = {"x": normal(3).astype(dtype)}
    nodes = [node("Shape", "x", "size"), node("Add", "size size", "twice"), node("Tanh", "x", "y")]
    loaded, wgpu = load_model(model(nodes, feeds, "twice y")), target(fallback=True, kernels=paths)
    wgpu.run(cut(loaded, loaded.graph.nodes), feeds)
    return wgpu


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('op("Tan")(abs)', "no node that ran has this op; the closest is 'Tanh'"),
        (TANH.format(', domain="mine"'), "for the domain mine, and the model's is ai.onnx"),
        (TANH.format(", since=18"), "serves opset 18 and later, and the model has opset 17"),
        ('op("Add")(lambda a, b: a)', "folded on the host"),
        ('op("Tanh")(lambda x: require(x.ndim == 2, "this rank"))', r"refused .*\(no kernel for this rank\)"),
    ],
)
def test_a_file_whose_kernels_never_ran_says_why(tmp_path, text, reason):
    wgpu = after_a_run(write(tmp_path, text))
    with pytest.raises(OrtdiffError, match=rf"mine0\.py.*{reason}"):
        wgpu.require_exercised()
    assert not any("kernels ran" in note for note in wgpu.notes())


def test_each_file_needs_a_kernel_that_ran(tmp_path):
    wgpu = after_a_run(write(tmp_path, TANH.format("") + 'op("Tan")(abs)'))
    wgpu.require_exercised()
    assert wgpu.notes()[0] == "Your own kernels ran for Tanh." and "Tan did not run" in wgpu.notes()[1]
    with pytest.raises(OrtdiffError, match=r"mine0\.py.*another of your kernels"):
        after_a_run(write(tmp_path, TANH.format(""), TANH.format(""))).require_exercised()


def test_a_kernel_that_fails_has_run(tmp_path):
    assert "Your own kernels ran for Tanh." in after_a_run(write(tmp_path, 'op("Tanh")(lambda x: 1 / 0)')).notes()


def test_the_report_says_when_float16_was_computed_in_float32(tmp_path):
    assert any("hides overflow" in note for note in after_a_run(write(tmp_path, TANH.format("")), np.float16).notes())


@pytest.mark.parametrize("arithmetic", [None, "low"])
def test_native_half_runs_as_written(tmp_path, arithmetic):
    if not target().adapter.has_f16:
        pytest.skip("no shader-f16")
    paths = write(tmp_path, TANH.format(", native_half=True"))
    settings = {"kernels": paths, "arithmetic": arithmetic}
    small, large = run("Tanh", np.float16([0.5, 6]), settings=settings)  # exp(12) is beyond float16
    assert small == pytest.approx(np.tanh(0.5), rel=0.01) and large != pytest.approx(1, rel=0.01)
    assert run("Tanh", np.float32([6]), settings=settings) == pytest.approx(1, rel=1e-4)
    assert not any("hides overflow" in note for note in after_a_run(paths, np.float16).notes())


def test_native_half_is_refused_on_an_adapter_without_it(tmp_path, monkeypatch):
    device = target()._context.device
    monkeypatch.setattr(device, "adapter", replace(device.adapter, has_f16=False))
    with pytest.raises(OrtdiffError, match="lacks shader-f16"):
        after_a_run(write(tmp_path, TANH.format(", native_half=True")), np.float16).require_exercised()


@pytest.mark.parametrize("snippet", [text for text in SNIPPETS if "@op" in text])
def test_the_manuals_kernels_pass(snippet, tmp_path, capsys):
    op = re.search(r'@op\("(\w+)"', snippet)[1]
    inputs = {"Tanh": [normal(4, 9)], "Trilu": [normal(2, 4, 9), np.int64(1)]}[op]
    proto, feeds = one_node(op, *inputs)
    onnx.save(proto, tmp_path / "model.onnx")
    np.savez(tmp_path / "inputs.npz", **feeds)
    (tmp_path / "my_kernels.py").write_text(snippet)
    command = re.search(r"^    ortdiff (.*)", PAGE, re.MULTILINE)[1].split()
    assert cli.run([str(tmp_path / word) if "." in word else word for word in command]) == 0
    assert f"Your own kernels ran for {op}" in capsys.readouterr().out


def test_the_manuals_test_passes():
    [snippet] = [text for text in SNIPPETS if "@op" not in text]
    exec(snippet, {"check": kernels.check, "normal": normal})


def test_the_manuals_f16_statement_runs_in_a_whole_shader(tmp_path):
    if not target().adapter.has_f16:
        pytest.skip("no shader-f16")
    source = "fn main(i: i32) { " + re.search(r"`(set_y\(i, f32.*?)`", PAGE)[1] + "; }"
    body = f'y = Tensor.empty(x.shape, x.dtype); launch("{source}", y.size, dict(x=x), dict(y=y)); return y'
    paths = write(tmp_path, f'@op("Tanh")\ndef twice(x): {body}')
    assert run("Tanh", np.float16([3]), settings={"kernels": paths}) == 6
    assert after_a_run(paths, np.float16).notes()[1:] == ["Your own kernels ran for Tanh."]
