"""A run that names no target checks what ships, and none passes on nothing."""

import json

import numpy as np
import pytest

import ortdiff
from ortdiff import OrtdiffError
from ortdiff.report import junit
from ortdiff.targets.base import NoAdapter
from ortdiff.targets.ort_webgpu import OrtWebGpuTarget
from tests.adapters import require_f16_runtime
from tests.models import model, node, normal
from tests.runtimes import large_mean
from tests.tampering import case, compare_tampered, failing, rules

HEALTHY = case(node("Tanh", "x", "t"), node("Neg", "t", "y"), x=normal(4, 8))


def test_the_runtime_is_checked_beside_our_kernels():
    require_f16_runtime()
    assert ortdiff.compare(*large_mean(), "wgpu").passed
    report = ortdiff.compare(*large_mean(), workaround=False)
    assert [(f.kind, f.nodes, f.target) for f in report.findings if f.fails] == [
        (kind, ["norm"], "ort-webgpu") for kind in ("fault", "output")
    ]
    assert [(target.name, target.checked) for target in report.targets] == [("wgpu", "nodes"), ("ort-webgpu", "nodes")]
    assert not report.outputs[0].within_tolerance


def test_the_runtimes_nodes_are_compared_however_right_its_outputs_are():
    require_f16_runtime()
    assert ortdiff.compare(*HEALTHY).targets[1].checked == "nodes"
    assert len(ortdiff.compare(*HEALTHY, arithmetic="low").targets) == 1


@pytest.fixture(params=["as it starts", "at its first run"])
def no_adapter(request, monkeypatch):
    def refuse(*_):
        raise NoAdapter("it rejects this adapter", "get another")

    monkeypatch.setattr(OrtWebGpuTarget, "__init__" if request.param == "as it starts" else "_execute", refuse)
    monkeypatch.delenv("CI", raising=False)


def test_every_format_says_when_the_runtime_could_not_be_checked(no_adapter):
    report = ortdiff.compare(*HEALTHY)
    text = " ".join(str(report).split())
    assert text.startswith("PASS no fault, outputs within tolerance; ONNX Runtime's kernels were not checked: it rej")
    assert "get another" in text
    assert [(f["rule"], f["fails"]) for f in report.to_dict()["findings"]] == [("unchecked/runtime", False)]
    assert 'skipped="1"' in junit.render(report)
    with pytest.raises(OrtdiffError, match="rejects"):
        ortdiff.compare(*HEALTHY, optimization="basic")


def test_no_gate_passes_without_the_runtime(no_adapter, monkeypatch, tmp_path):
    assert ortdiff.compare(*HEALTHY, json=tmp_path / "b.json").status == 0
    assert ortdiff.compare(*HEALTHY, fail_on="unchecked").status == 1
    monkeypatch.setenv("CI", "true")
    report = ortdiff.compare(*HEALTHY, baseline=tmp_path / "b.json", allow="unchecked")
    assert (report.passed, report.status) == (False, 2)
    assert str(report).startswith("FAIL  ONNX Runtime's kernels were not checked")
    assert ortdiff.compare(*HEALTHY, "wgpu").status == 0
    assert ortdiff.compare(*HEALTHY, atol=1e-12).status == 1
    monkeypatch.setenv("CI", "false")
    assert ortdiff.compare(*HEALTHY).status == 0


def test_a_runtime_that_crashes_is_no_missing_adapter(monkeypatch):
    def crash(*_):
        raise OrtdiffError("it died")

    monkeypatch.setattr(OrtWebGpuTarget, "_execute", crash)
    with pytest.raises(OrtdiffError, match="died"):
        ortdiff.compare(*HEALTHY)


def test_a_file_that_the_runtime_refuses_fails_with_the_cure():
    twins = case(node("Tanh", "x", "t", "same"), node("Neg", "t", "y", "same"), x=normal(4))
    report = ortdiff.compare(*twins, require_f16_runtime())
    assert list(failing(report)) == ["fault/refused-node-names"]
    assert "'same'" in report.findings[0].fix
    assert len(report.nodes) == 2


@pytest.mark.parametrize(
    ("nothing", "message"),
    [
        (case(node("Sqrt", "x", "s"), node("ArgMax", "s", "y"), x=-1 - abs(normal(4, 8))), "NaN"),
        (case(node("Neg", "x", "n"), node("Sqrt", "n", "s"), node("ArgMax", "s", "y"), x=1 + abs(normal(4, 8))), "NaN"),
        (case(node("Sqrt", "x", "s"), node("IsNaN", "s", "y"), x=-1 - abs(normal(4, 8))), "NaN"),
        (case(node("Tanh", "x", "y"), x=np.zeros((0, 4), np.float32)), "empty"),
    ],
)
def test_a_run_that_compared_nothing_is_refused(nothing, message):
    with pytest.raises(OrtdiffError, match=message):
        ortdiff.compare(*nothing, "wgpu")


def test_settings_that_reach_nothing_are_refused(tmp_path):
    (tmp_path / "k.py").write_text('from ortdiff.webgpu import op\n@op("Tanh", since=21)\ndef wrong(x): return x')
    with pytest.raises(OrtdiffError, match="Tanh"):
        ortdiff.compare(*HEALTHY, kernels=tmp_path / "k.py")
    with pytest.raises(OrtdiffError, match="/norm1"):
        ortdiff.compare(*HEALTHY, require_f16_runtime(), provider_options={"forceCpuNodeNames": "/norm1"})


def test_the_accepted_level_never_rises_by_itself(tmp_path):
    stored = tmp_path / "b.json"

    def run(error, **options):
        return compare_tampered(*HEALTHY, {"t": lambda tensor: tensor * np.float32(1 + error)}, json=stored, **options)

    run(0.01)
    assert [run(error, baseline=stored).passed for error in (0.015, 0.025)] == [True, False]
    assert run(0.004, baseline=stored).passed
    assert json.loads(stored.read_text())["findings"][0]["size"] == pytest.approx(0.004, rel=0.01)
    assert not run(0.01, baseline=stored).passed


def test_a_waiver_excuses_only_the_drift_that_comes_from_its_node():
    inputs = {"x": normal(4, 8)}
    both = model([node("Tanh", "x", "a"), node("Sin", "x", "b"), node("Add", "a b", "y")], inputs)
    waivers = [{"node": "a"}, {"node": "b", "kind": "fault"}]
    spoil = {"a": lambda tensor: tensor * 9, "b": lambda tensor: tensor * np.float32(1.05)}
    assert compare_tampered(both, inputs, {"a": spoil["a"]}, waivers=waivers).passed
    report = compare_tampered(both, inputs, spoil, waivers=waivers)
    assert list(failing(report)) == ["output/beyond-tolerance"]
    assert "fault/wrong-values" in rules(report)
