import inspect
import json
import random
from pathlib import Path

import numpy as np
import onnx
import pytest

import ortdiff
from ortdiff import OrtdiffError, cli
from ortdiff.hunt.draw import Unsuitable
from ortdiff.hunt.examine import examine
from ortdiff.hunt.sketch import Scope, Sketch, build, subjects
from ortdiff.model.export import to_onnx
from ortdiff.model.piece import cut
from tests.hunt.planted import healthy, hunt
from tests.kernels import target
from tests.reproducers import run_script

SCOPE = Scope(23, has_float16=True)


def draws(count):
    for recipe, op in subjects((), SCOPE):
        chance, left = random.Random(op), count
        for seed in range(40):
            try:
                yield build(Sketch(recipe.name, op, {}, seed), SCOPE, chance)
            except Unsuitable:
                continue
            if not (left := left - 1):
                break
        assert not left, f"the recipe for {op} hardly ever gives a graph"


def exported(drawn):
    return to_onnx(cut(drawn.model, drawn.model.graph.nodes, drawn.model.graph.outputs), drawn.feeds)


def test_every_op_gives_valid_graphs_that_their_choices_make_again():
    for drawn in draws(3):
        again = build(drawn.sketch, SCOPE)
        assert exported(again) == exported(drawn)
        assert all(np.array_equal(again.feeds[name], value) for name, value in drawn.feeds.items())
        if all(not node.domain and onnx.defs.has(node.op) for node in drawn.model.graph.nodes):
            onnx.shape_inference.infer_shapes(exported(drawn), check_type=True, strict_mode=True)


def test_our_own_kernels_are_right_on_a_graph_of_each_op():
    with np.errstate(all="ignore"):
        failures = [examine(drawn, target(fallback=True)).failure for drawn in draws(1)]
    assert [str(each.drawn) for each in failures if each and each.finding.kind == "fault"] == []


def shifted_windows(node, inputs, runtime):
    is_strided = max(node.attributes.get("strides", [1])) > 1
    return node.op == "Conv" and is_strided and node.attributes.get("auto_pad") == "SAME_UPPER"


def needs(report):
    return [{need.name.partition("[")[0]: need.values for need in each.needs} for each in report.hunt.defects]


def test_a_defect_is_one_finding_with_what_it_needs_and_a_reproducer(tmp_path):
    report = hunt(shifted_windows, op="conv", seconds=400, repro=tmp_path)
    (finding,) = report.findings
    assert (finding.rule, finding.ops, finding.fails) == ("fault/wrong-values", ["Conv"], True)
    assert needs(report) == [{"strides": (2, 3), "auto_pad": ("SAME_UPPER",)}]
    assert "auto_pad=SAME_UPPER" in finding.remarks[0]
    assert finding.remarks[-1].endswith("seen to fail again); its values are random")
    assert [node.op_type for node in onnx.load(tmp_path / "fault-1/model.onnx").graph.node] == ["Conv"]
    assert run_script(tmp_path / "fault-1").returncode == 0  # the real CPU provider does not have it
    assert report.to_dict()["hunt"]["tried"] >= report.to_dict()["hunt"]["ops"]["Conv"] > 100


def test_two_defects_of_one_op_are_told_apart_and_a_size_shrinks_to_its_limit():
    def defects(node, inputs, runtime):
        return node.op == "CumSum" and (node.attributes.get("exclusive") or inputs[0].shape[-1] > 40)

    assert sorted(needs(hunt(defects, op="CumSum", seconds=350)), key=str) == [{"exclusive": (1,)}, {"size": (41,)}]


def test_ops_that_share_a_defect_share_its_finding():
    def defect(node, inputs, runtime):
        return node.op in ("ReduceMax", "ReduceMin") and node.attributes.get("keepdims") == 0

    (finding,) = hunt(defect, op="ReduceMax,ReduceMin,ReduceSum", seconds=150).findings
    assert sorted(finding.ops) == ["ReduceMax", "ReduceMin"]


def test_a_crash_an_error_and_what_is_unsupported_or_unknown_are_told_apart():
    errors = {
        "Neg": "the runtime's process crashed (Aborted)",
        "Tan": "index 7 is out of range",
        "Cos": "Cos is not yet supported",
        "Sin": "Could not find an implementation for Sin(22)",
    }

    def throws(node, inputs, runtime):
        if node.op in errors:
            raise RuntimeError(errors[node.op])

    report = hunt(throws, op=[*errors, "Exp", "Log"], on_cpu=lambda node: node.op == "Log", seconds=150)
    rules = {finding.ops[0]: finding.rule for finding in report.findings}
    assert rules == {"Neg": "fault/crash", "Tan": "fault/target-error", "Cos": "fault/unsupported"}
    assert report.hunt.refused["Sin"] and report.hunt.ops["Exp"]
    assert list(report.hunt.on_cpu) == ["Log"]
    assert "Never ran on the target: Log, Sin." in str(report)


def test_a_shader_cache_with_a_wrong_key_is_found_with_a_near_copy():
    def stale(node, inputs, runtime):
        alpha = node.attributes.get("alpha")
        return node.op == "Elu" and runtime.cache.setdefault("Elu", alpha) != alpha

    report = hunt(stale, op="Elu", seconds=80)
    assert ["near-copy's alpha" in each for each in needs(report)] == [True]


def test_a_wrong_fusion_is_found_as_shipped():
    def fused(node, inputs, runtime):
        return runtime.piece.as_shipped and node.op == "Sigmoid" and runtime.piece.nodes[0].op == "Gemm"

    report = hunt(fused, op="Gemm", seconds=300)
    assert report.findings[0].message.startswith("only as shipped")
    assert needs(report) == [{"after": ("Sigmoid", "SiLU")}]


def test_a_neighbours_defect_and_a_failure_that_does_not_repeat_are_no_findings():
    mishaps = ["the runtime's process crashed (Killed)"]

    def unlucky(node, inputs, runtime):
        if mishaps and len(runtime.piece.nodes) == 1:
            raise RuntimeError(mishaps.pop())
        return node.op in ("Relu", "Mul", "Add")

    report = hunt(unlucky, op="Exp", seconds=80)
    assert report.passed
    assert "1 graph failed once and not again alone: Exp." in report.notes


def test_ctrl_c_ends_it_with_what_it_has_found():
    def interrupting(node, inputs, runtime):
        if type(runtime).runs > 40:
            raise KeyboardInterrupt
        return node.op == "Neg"

    report = hunt(interrupting, op="Neg", seconds=1000)
    assert report.hunt.interrupted
    assert [finding.ops for finding in report.findings] == [["Neg"]]


def test_a_failure_as_time_runs_out_is_still_a_finding():
    (finding,) = hunt(lambda node, inputs, runtime: node.op == "Neg", op="Neg", seconds=1).findings
    assert finding.remarks[0].startswith("time ran out before it was shrunk")


def test_the_seed_decides_the_graphs():
    first, again, other = (hunt(healthy, seconds=25, seed=seed).hunt.ops for seed in (1, 1, 2))
    assert first == again != other


def test_a_baseline_excuses_its_defects_under_any_seed_and_no_other(tmp_path):
    def old(node, inputs, runtime):
        return node.op == "CumSum" and node.attributes.get("exclusive")

    def new(node, inputs, runtime):
        return old(node, inputs, runtime) or node.attributes.get("reverse")

    def throwing(node, inputs, runtime):
        if old(node, inputs, runtime):
            raise RuntimeError("no")

    options = {"op": "CumSum", "seconds": 90, "baseline": tmp_path / "base.json", "seed": 1}
    assert not hunt(old, op="CumSum", seconds=90, json=tmp_path / "base.json").passed
    assert [finding.excused for finding in hunt(old, **options).findings] == ["in the baseline"]
    assert sorted(finding.fails for finding in hunt(new, **options).findings) == [False, True]
    assert [finding.fails for finding in hunt(throwing, **options).findings] == [True]
    assert any(note.startswith("Gone since the baseline: CumSum#") for note in hunt(healthy, **options).notes)


def test_the_stored_report_of_a_hunt_still_serves_as_a_baseline():
    baseline = Path(__file__).with_name("format_1.json")
    (finding,) = hunt(shifted_windows, op="Conv", seconds=10, baseline=baseline).findings
    assert finding.excused
    assert finding.nodes == json.loads(baseline.read_text())["findings"][0]["nodes"]


def test_a_hunt_that_checked_nothing_does_not_pass():
    with pytest.raises(OrtdiffError, match=r"ran none of .* graphs itself: it has no kernel for Neg"):
        hunt(healthy, op="Neg", on_cpu=lambda node: True, seconds=5)


def test_every_report_is_written_on_the_real_runtime(tmp_path, capsys):
    files = " ".join(f"--{key} {tmp_path / key}.txt" for key in ("json", "html", "junit", "markdown"))
    assert cli.run(f"hunt --op Neg --seconds 0.001 {files}".split()) == 0
    assert "random graphs · tried " in capsys.readouterr().out
    assert len(list(tmp_path.iterdir())) == 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--op Rezise", "no graphs for 'Rezise'; the closest is 'Resize'"),
        ("--seconds 0", "seconds: expected a number"),
        ("--dim length=1..9", "--dim applies only to a hunt with a MODEL"),
        ("examples/hop.onnx --op Conv", "--op narrows a hunt without a MODEL"),
        ("examples/hop.onnx --dim length=5..5", "the range length=5..5 is empty"),
        ("examples/hop.onnx --dim nothing=1..5", "no free dimension 'nothing'"),
        ("--baseline tests/gate/format_1/report.json", "is the report of a model"),
    ],
)
def test_bad_input_is_named(arguments, message, capsys, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[2])
    assert cli.run(["hunt", *arguments.split()]) == 2
    assert message in capsys.readouterr().err


def test_the_package_is_the_function_too():
    from ortdiff import hunt as imported

    assert imported is ortdiff.hunt
    assert list(inspect.signature(imported).parameters)[:3] == ["model", "inputs", "target"]
