import json
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

import ortdiff
from ortdiff.lab import targets as engine
from ortdiff.observe import recording
from ortdiff.report import lines, markdown, matrix_screen
from ortdiff.report.matrix import Matrix, NotCompared
from ortdiff.report.names import cells
from ortdiff.targets import share_settings
from ortdiff.targets.base import TargetSettings
from ortdiff.targets.reference import Reference
from tests.models import model, node, normal
from tests.reports import HOSTILE_NAMES, hostile_report
from tests.runtimes import require

X, W = normal(8, 16), normal(16, 16, seed=1)
BOTH = "-t wgpu -t ort:cpu"
WRONG_RELU = """
from ortdiff.webgpu import elementwise, op

@op("Relu")
def relu(x):
    return elementwise("max(x, 0.0) * {factor}", x=x)
"""


def variant(off=0.0, padding=0):
    nodes = [node("MatMul", "x w", "product"), node("Relu", "product", "relu"), node("Neg", "relu", "y")]
    made = model(nodes, {"x": X}, constants={"w": W + np.float32(off) * normal(16, 16, seed=2)})
    made.doc_string = " " * padding
    return made


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {"model": variant(), "same": variant(padding=3000), "near": variant(0.02, 1000), "far": variant(0.5)}
    for name, made in files.items():
        onnx.save(made, f"{name}.onnx")
    np.save("x.npy", X)


def stored(name="r.json"):
    return json.loads(Path(name).read_text())


def test_runs_are_in_the_order_given_and_each_is_the_report_of_its_own_command(run):
    result = run(f"model.onnx -i x.npy {BOTH} --against far.onnx --against same.onnx --json r.json")
    document = stored()
    assert (result.status, document["format"], document["passed"]) == (1, 1, False)
    pairs = [(against, target) for against in ("far.onnx", "same.onnx") for target in ("wgpu", "ort:cpu")]
    for (against, target), report in zip(pairs, document["runs"], strict=True):
        assert report.pop("size") == Path(against).stat().st_size
        assert report == ortdiff.compare("model.onnx", "x.npy", target, against=against).to_dict()


@pytest.mark.parametrize(
    ("options", "answer"),
    [
        ("", "SHIP  same.onnx, the only variant that passes on every target"),
        ("--require cosine>=0.99 --allow fault", "SHIP  near.onnx, the smallest of the 2 that pass on every target"),
    ],
)
def test_the_screen_ranks_by_error_and_recommends_the_smallest_that_passes(run, options, answer):
    out = run(f"model.onnx {BOTH} --against far.onnx --against same.onnx --against near.onnx {options}").out
    assert out.startswith(answer)
    rows = [line.split()[0] for line in out.splitlines()[1:] if line.split(" ")[0].endswith(".onnx")]
    assert rows == ["same.onnx"] * 2 + ["near.onnx"] * 2 + ["far.onnx"] * 2


def test_a_variant_that_fails_on_one_target_is_not_recommended(run):
    Path("k.py").write_text(WRONG_RELU.format(factor=1.1))
    result = run(f"model.onnx {BOTH} --against same.onnx --against near.onnx --kernels k.py")
    assert result.status == 1 and "no variant passes on every target; the nearest is" in result.out


@pytest.mark.parametrize(("against", "status"), [("same.onnx", 2), ("far.onnx", 1)])
def test_a_target_that_cannot_start_spoils_only_its_own_cell(run, against, status):
    reports = "--json r.json --junit r.xml --markdown r.md --html r.html"
    result = run(f"model.onnx -t ort:nonesuch -t ort:cpu --against {against} {reports}")
    first, second = stored()["runs"]
    assert result.status == status and not stored()["passed"]
    assert "no provider" in first["error"] and not first["passed"] and second["passed"] == (status == 2)
    suites = ElementTree.parse("r.xml").getroot()
    assert [suite.get("errors") for suite in suites] == ["1", "0"]
    assert (int(suites.get("failures")) > 0) == (status == 1)
    assert all("no provider" in text for text in (result.out, Path("r.md").read_text(), Path("r.html").read_text()))


def test_nothing_is_recommended_for_a_target_that_was_not_checked(run):
    out = run("model.onnx -t ort:nonesuch -t ort:cpu --against same.onnx --against far.onnx").out
    assert "ship" not in out.splitlines()[0] and "nothing could be compared on ort:nonesuch" in " ".join(out.split())


def test_each_target_starts_once(run, monkeypatch):
    started, real = [], engine.open_target
    monkeypatch.setattr(engine, "open_target", lambda name, settings: started.append(name) or real(name, settings))
    run(f"model.onnx {BOTH} -t ort:nonesuch --against same.onnx --against near.onnx")
    assert started == ["wgpu", "ort:cpu", "ort:nonesuch"]


@pytest.mark.parametrize(
    ("limits", "times"), [({}, 1), ({"IN_MEMORY": 1}, 1), ({"LONGEST": 0}, 3)], ids=["memory", "disk", "no room"]
)
def test_the_reference_runs_once_for_each_input_set(monkeypatch, limits, times):
    computed, real = Counter(), Reference.run
    monkeypatch.setattr(Reference, "run", lambda *given: computed.update([given[1].name]) or real(*given))
    for name, value in limits.items():
        monkeypatch.setattr(recording, name, value)
    sets = [{"x": X}, {"x": -X}]
    matrix = ortdiff.compare("model.onnx", sets, "ort:cpu", against=["same.onnx", variant(), variant()])
    assert matrix.passed and computed == dict.fromkeys(("product", "relu", "y"), times * len(sets))


def test_a_targets_tensors_are_never_taken_for_the_recorded_ones():
    Path("k.py").write_text(WRONG_RELU.format(factor=1.1))
    matrix = ortdiff.compare("model.onnx", X, ["ort:cpu", "wgpu"], kernels="k.py")
    assert matrix.runs[1].to_dict() == ortdiff.compare("model.onnx", X, "wgpu", kernels="k.py").to_dict()
    assert [finding.nodes for finding in matrix.runs[1].findings if finding.kind == "fault"] == [["relu"]]
    assert matrix.answer() == "model.onnx fails on wgpu; passes on ort:cpu"


def test_a_budget_is_searched_again_only_where_the_outputs_differ():
    def quantised():
        nodes = [node("QuantizeLinear", "x step zero", "q"), node("DequantizeLinear", "q step zero", "rounded")]
        nodes += [node("MatMul", "rounded w", "product"), node("Relu", "product", "relu"), node("Neg", "relu", "y")]
        return model(nodes, {"x": X}, constants={"w": W, "step": np.float32(0.05), "zero": np.int8(0)})

    def reused(**options):
        matrix = ortdiff.compare("model.onnx", X, ["ort:cpu", "wgpu"], against=quantised(), **options)
        assert matrix.runs[0].budget[0].nodes == ("product",)
        return ["earlier target" in " ".join(run.notes) for run in matrix.runs], matrix.runs[1]

    was_reused, second = reused()
    alone = ortdiff.compare("model.onnx", X, "wgpu", against=quantised())
    assert was_reused == [False, True] and second.budget[0].share == pytest.approx(alone.budget[0].share, abs=0.02)
    Path("k.py").write_text(WRONG_RELU.format(factor=1.01))
    assert reused(kernels="k.py")[0] == [False, False]


def test_without_a_target_every_variant_gets_both_of_the_default():
    require("ort-webgpu")
    matrix = ortdiff.compare("model.onnx", X, against=["same.onnx", "far.onnx"])
    alone = [ortdiff.compare("model.onnx", X, against=name) for name in ("same.onnx", "far.onnx")]
    assert [run.to_dict() for run in matrix.runs] == [report.to_dict() for report in alone]
    assert [run.passed for run in matrix.runs] == [True, False]


def test_an_option_goes_to_the_targets_that_it_applies_to():
    capture, provider = {"enableGraphCapture": "1"}, {"preferredLayout": "NCHW"}
    given = TargetSettings(arithmetic="low", provider_options=provider, session_options=capture, browser="b", timeout=7)
    assert share_settings(["wgpu", "ort:cpu", "ort-webgpu", "web-wasm"], given) == [
        TargetSettings(arithmetic="low", timeout=7),
        TargetSettings(timeout=7),
        TargetSettings(provider_options=provider, session_options=capture, timeout=7),
        TargetSettings(browser="b", timeout=7),
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (f"model.onnx {BOTH} --browser chromium", "--browser does not apply"),
        ("model.onnx -t wgpu -t ort-webpgu", "the closest is 'ort-webgpu'"),
        ("model.onnx --against same.onnx --against gone.onnx", "gone.onnx"),
        ("model.onnx --against same.onnx --against far.onnx --json far.onnx", "also reads or writes"),
        (f"fix model.onnx -o fixed.onnx {BOTH}", "takes one --target"),
    ],
)
def test_bad_input_is_refused_before_any_run(run, monkeypatch, arguments, message):
    monkeypatch.setattr(engine, "open_target", lambda *_: pytest.fail("a target was started"))
    result = run(arguments)
    assert (result.status, result.out) == (2, "") and message in result.err


def test_files_of_one_name_are_told_apart_and_lists_come_from_the_configuration(run):
    for folder, made in (("fp16", variant()), ("q8", variant(0.5))):
        Path("sub", folder).mkdir(parents=True)
        onnx.save(made, f"sub/{folder}/model.onnx")
    Path("sub/o.toml").write_text('against = ["fp16/model.onnx", "q8/model.onnx"]\ntarget = ["ort:cpu", "wgpu"]')
    run("model.onnx --config sub/o.toml -t ort:cpu --json r.json")
    assert [(r["against"], r["passed"]) for r in stored()["runs"]] == [
        ("fp16/model.onnx", True),
        ("q8/model.onnx", False),
    ]


def test_a_found_configuration_cannot_hide_a_local_build_in_a_list(run):
    Path("build").mkdir()
    Path("ortdiff.toml").write_text('target = ["ort:cpu", "web@build"]')
    assert "target runs code" in run("model.onnx").err


def test_a_list_gives_a_matrix_in_python_and_a_repeated_name_counts_once(run):
    assert [report.target for report in ortdiff.assert_passes("model.onnx", X, ["ort:cpu"]).runs] == ["ort:cpu"]
    with pytest.raises(AssertionError, match=r"far\.onnx +ort:cpu +FAIL"):
        ortdiff.assert_passes("model.onnx", X, "ort:cpu", against=["same.onnx", "far.onnx"])
    with pytest.raises(ortdiff.OrtdiffError, match="empty"):
        ortdiff.compare("model.onnx", X, [])
    assert run("model.onnx -t ort:cpu -t ort:cpu --json r.json").status == 0 and "runs" not in stored()


def test_a_baseline_excuses_cell_by_cell(run):
    command = "model.onnx -t ort:cpu --against far.onnx --against near.onnx"
    assert run(f"{command} --json b.json").status == 1
    assert run(f"{command} --baseline b.json").status == 0
    assert run("model.onnx -t ort:cpu --against near.onnx --baseline b.json").status == 0
    unknown = run(f"{command} -t wgpu --baseline b.json --json r.json")
    assert [report["passed"] for report in stored()["runs"]] == [True, False] * 2
    assert "no run of far.onnx on wgpu" in unknown.out
    onnx.save(variant(0.2), "near.onnx")  # still better than what is accepted of the other
    assert run(f"{command} --baseline b.json --json r.json").status == 1
    assert [report["passed"] for report in stored()["runs"]] == [True, False]
    assert run("model.onnx -t ort:cpu --against near.onnx --baseline b.json").status == 1


def test_a_baseline_neither_rises_nor_loses_runs_by_itself(run):
    command, renew = "model.onnx -t ort:cpu --against far.onnx", "--baseline b.json --json b.json"
    run(f"{command} --against near.onnx --json b.json")
    before = stored("b.json")
    for fewer in (command, f"{command} --against same.onnx"):
        assert "holds other runs too" in run(f"{fewer} {renew}").out and stored("b.json") == before
    onnx.save(variant(0.025), "near.onnx")
    result = run(f"{command} --against near.onnx {renew}")
    assert result.status == 0 and "left as it was" in result.out and stored("b.json") == before
    onnx.save(variant(), "near.onnx")
    run(f"{command} --against near.onnx {renew}")
    assert stored("b.json")["runs"][1]["findings"] == []


def test_each_run_has_its_own_reproducers_and_its_own_report_on_request(run):
    Path("k.py").write_text(WRONG_RELU.format(factor=1.1))
    out = run(f"model.onnx {BOTH} --kernels k.py --repro repro --all").out
    assert [path.name for path in Path("repro").iterdir()] == ["1-wgpu"]
    assert "── model.onnx on wgpu\nFAIL" in out and "── model.onnx on ort:cpu\nPASS" in out


@pytest.mark.parametrize("width", [60, 80, 100, 140])
def test_hostile_names_stay_text_and_fit(width):
    runs = [NotCompared("m", name, name, name) for name in HOSTILE_NAMES] + [hostile_report()]
    matrix = Matrix(runs, notes=list(HOSTILE_NAMES))
    screen = lines.unstyled(matrix_screen.render(matrix, width)).split("\n")
    assert all(line.isprintable() and cells(line) <= width for line in screen)
    assert len(markdown.render(Matrix(runs * 50)).encode("utf-16")) // 2 < 65_536
