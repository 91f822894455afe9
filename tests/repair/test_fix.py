"""`ortdiff fix` from end to end. What it writes is checked with plain ONNX Runtime, and on the target anew."""

import json
import shlex
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import ortdiff
from ortdiff import cli
from ortdiff.judge import predictions
from ortdiff.repair import catalogue
from ortdiff.repair.changes import CONVERSIONS, LOADING
from ortdiff.repair.layers import in_every_layer
from ortdiff.repair.rewrites import columns
from ortdiff.report.fix import OF_THE_MODEL
from tests import runtimes
from tests.adapters import require_f16_runtime
from tests.models import graph, model, node, normal
from tests.repair.support import assert_same, draft_of, dynamic, on_cpu

WHOLE = {"x": np.arange(3000, dtype=np.float32)}
BUCKETS = model([node("Div", "x d", "q"), node("Floor", "q", "y")], WHOLE, None, {"d": np.float32(300)})
HEALTHY = model([node("Tanh", "x", "y")], WHOLE)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fixed(proto, feeds, target="wgpu", **options):
    onnx.save(proto, "model.onnx")
    return ortdiff.fix("model.onnx", "fixed.onnx", feeds, target, **options)


def changes(report):
    return [(change.rewrite, change.nodes) for change in report.repair.changes]


def widened(report):
    return {name for rewrite, names in changes(report) if rewrite == "float32" for name in names}


def shipped(target, feeds):
    with runtimes.start(target) as opened:
        outcome = opened.run(runtimes.piece_of("fixed.onnx", as_shipped=True), feeds)
    assert outcome.error is None
    return outcome.tensors["y"]


def test_a_healthy_model_is_copied():
    report = fixed(HEALTHY, WHOLE)
    assert Path("fixed.onnx").read_bytes() == Path("model.onnx").read_bytes()
    assert report.passed
    assert "model.onnx is healthy: fixed.onnx is an unchanged copy" in str(report)


def test_the_command_that_a_comparison_ends_with_repairs_the_hazard(capsys):
    onnx.save(dynamic(onnx.ModelProto.FromString(BUCKETS.SerializeToString())), "my model.onnx")
    np.savez("x.npz", **WHOLE)
    arguments = ["-i", "x.npz", "--arithmetic", "low", "--fail-on", "hazard"]
    assert cli.run(["my model.onnx", *arguments, "--markdown", "report.md"]) == 1
    command = capsys.readouterr().out.splitlines()[-1]
    assert command in Path("report.md").read_text()
    assert cli.run([*shlex.split(command)[1:], "--json", "fix.json"]) == 0
    assert capsys.readouterr().out.startswith("FIXED")
    repair = json.loads(Path("fix.json").read_text())["repair"]
    assert [(change["rewrite"], change["cause"]) for change in repair["changes"]] == [
        ("exact-quotient", "hazard/div-floor")
    ]
    assert (repair["before"]["outputs"][0]["atol"], repair["after"]["outputs"][0]["atol"]) == (1, 0)
    assert cli.run(["my model_fixed.onnx", *arguments]) == 0
    assert "ortdiff fix" not in capsys.readouterr().out
    fresh = {"x": 1000 * normal(77)}
    np.testing.assert_array_equal(on_cpu("my model_fixed.onnx", fresh)[0], np.floor(fresh["x"] / np.float32(300)))


def test_a_hazard_that_is_allowed_stays():
    assert changes(fixed(BUCKETS, WHOLE, "ort:cpu", allow="hazard")) == []


@pytest.mark.parametrize(
    "wrong",
    [
        lambda edit: edit.finish(edit("Add", edit.again(*edit.node.inputs), 1.001)),
        lambda edit: edit.finish(edit.value(WHOLE["x"] // 300)),  # right only for these inputs
    ],
)
def test_a_rewrite_that_changes_a_result_is_not_taken_and_the_hazard_stays(wrong, monkeypatch):
    monkeypatch.setitem(
        catalogue.REWRITES, "exact-quotient", replace(catalogue.REWRITES["exact-quotient"], apply=wrong)
    )
    report = fixed(BUCKETS, WHOLE, "ort:cpu")
    assert changes(report) == []
    assert "no change was made: fixed.onnx is an unchanged copy; 1 hazard" in str(report)


def test_a_hazard_in_a_loop():
    carried = {"i": np.array(0), "go": np.array(True), "v": WHOLE["x"]}
    nodes = [node("Identity", "go", "again"), node("Div", "v d", "q"), node("Floor", "q", "next")]
    loop = node("Loop", "count _ x", "y", body=graph(nodes, carried, "again next"))
    proto = model([loop], WHOLE, None, {"d": np.float32(7), "count": np.array(2)})
    assert changes(fixed(proto, WHOLE)) == [("exact-quotient", ["q"])]
    np.testing.assert_array_equal(on_cpu("fixed.onnx", WHOLE)[0], WHOLE["x"] // 49)


WRONG = """
from ortdiff.webgpu import elementwise, op

@op("{op}")
def wrong(x):
    return elementwise("x * 0.5", x=x)
"""


def test_a_faulty_kernel_is_avoided():
    Path("wrong.py").write_text(WRONG.format(op="Softsign"))
    feeds = {"x": normal(40)}
    report = fixed(
        model([node("Softsign", "x", "a"), node("Softsign", "a", "y")], feeds, opset=18), feeds, kernels=["wrong.py"]
    )
    assert changes(report) == [("function-body", ["a", "y"])]


def test_what_remains_is_reported_with_status_1(capsys):
    Path("wrong.py").write_text(WRONG.format(op="Asinh"))
    onnx.save(model([*BUCKETS.graph.node, node("Asinh", "y", "z")], WHOLE, None, {"d": np.float32(300)}), "model.onnx")
    np.savez("x.npz", **WHOLE)
    assert cli.run(["fix", "model.onnx", "-i", "x.npz", "--kernels", "wrong.py", "-o", "fixed.onnx"]) == 1
    text = capsys.readouterr().out
    assert "fixed.onnx still fails after 1 change" in text
    assert "fault     z" in text.partition("What remains")[2]


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ("", "--output"),
        ("-o model.onnx", "also reads"),
        ("-o x.npz", "also reads"),
        ("-o -", "standard output"),
        ("-o out --json out", "also reads or writes"),
        ("-o missing/fixed.onnx", "no folder"),
        ("-o fixed.onnx --to int8", "float16"),
        ("-o fixed.onnx --to float32", "no float16 in it"),
        ("-o fixed.onnx --to float16-weights", "no float32 weights"),
        ("-o fixed.onnx --seconds 0", "above 0"),
        ("-o fixed.onnx --seconds soon", "not a valid float"),
    ],
)
def test_bad_input_writes_nothing(arguments, says, capsys):
    onnx.save(BUCKETS, "model.onnx")
    np.savez("x.npz", **WHOLE)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert cli.run(["fix", "model.onnx", "-i", "x.npz", *arguments.split()]) == 2
    assert says in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_every_rewrite_has_a_file_that_states_its_domain():
    assert set(OF_THE_MODEL) == {*LOADING, *CONVERSIONS}
    modules = [sys.modules[rewrite.apply.__module__] for rewrite in catalogue.REWRITES.values()]
    assert len(set(modules)) == len(modules)
    assert [module.__name__ for module in modules if "Domain: " not in module.__doc__] == []


def layers(dtype, sizes):
    """RMS norms, each after a product. The first product's results are the largest."""
    nodes, constants = [node("Cast", "x", "in0", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))], {}
    for number, size in enumerate(sizes):
        constants[f"w{number}"] = (normal(80, 80, seed=number) * size / 9).astype(dtype)
        p, square, mean, root = (f"/layers.{number}/{name}" for name in ("MatMul", "Mul", "ReduceMean", "Sqrt"))
        nodes += [
            node("MatMul", f"in{number} w{number}", p),
            node("Mul", f"{p} {p}", square),
            node("ReduceMean", square, mean, axes=[-1]),
            node("Sqrt", mean, root),
            node("Div", f"{p} {root}", f"in{number + 1}", f"/layers.{number}/Div"),
        ]
    nodes.append(node("Cast", f"in{len(sizes)}", "y", to=TensorProto.FLOAT))
    return model(nodes, {"x": normal(4, 80)}, None, constants)


@pytest.mark.parametrize("converts", [False, True])
def test_an_overflow_is_repaired_in_every_layer_and_the_products_stay_float16(converts):
    target, feeds = require_f16_runtime(), {"x": normal(4, 80, seed=5)}
    exact = layers(np.float32, [300, 1])
    report = fixed(
        exact if converts else layers(np.float16, [300, 1]), feeds, target, to="float16" if converts else None
    )
    assert report.passed
    assert {"/layers.0/Mul", "/layers.1/Mul", "/layers.1/ReduceMean"} <= widened(report)
    assert not any("MatMul" in name for name in widened(report))
    assert {tensor.data_type for tensor in onnx.load("fixed.onnx").graph.initializer} == {TensorProto.FLOAT16}
    louder = {"x": 10 * feeds["x"]}
    np.testing.assert_allclose(shipped(target, louder), on_cpu(exact, louder)[0], atol=0.03)


@pytest.mark.parametrize(("peak", "is_widened"), [(65504 / 16, True), (65504 / 20, False)])
def test_a_square_has_room_for_an_input_four_times_as_large(peak, is_widened):
    feeds = {"x": np.linspace(0, np.sqrt(peak), 20, dtype=np.float32)}
    report = fixed(model([node("Mul", "x x", "square"), node("Sqrt", "square", "y")], feeds), feeds, to="float16")
    assert widened(report) == ({"square", "y"} if is_widened else set())


def test_a_mask_needs_no_headroom():
    feeds = {"x": normal(4, 20), "hidden": (normal(4, 20, seed=1) > 0).astype(np.float32)}
    nodes = [node("Mul", "hidden lowest", "mask"), node("Add", "x mask", "scores"), node("Softmax", "scores", "y")]
    report = fixed(model(nodes, feeds, None, {"lowest": np.finfo(np.float32).min}), feeds, to="float16")
    assert (report.passed, widened(report)) == (True, set())


def test_only_the_product_whose_sum_stalls_is_widened():
    target, feeds = require_f16_runtime(), {"x": np.full((8, 4096), 0.05, np.float16)}
    nodes = [node("MatMul", "x long", "sum"), node("MatMul", "sum short", "y")]
    constants = {"long": np.ones((4096, 4), np.float16), "short": np.eye(4, dtype=np.float16)}
    assert widened(fixed(model(nodes, feeds, None, constants), feeds, target)) == {"sum"}
    np.testing.assert_allclose(shipped(target, feeds), 204.75, rtol=1e-3)


def test_positions_leave_float16_although_these_are_small():
    target, feeds = require_f16_runtime(), {"positions": np.arange(12)}
    nodes = [node("Cast", "positions", "place", to=TensorProto.FLOAT16), node("Cos", "place", "y")]
    assert widened(fixed(model(nodes, feeds), feeds, target)) == {"place", "y"}
    late = feeds["positions"] + 5000
    np.testing.assert_allclose(shipped(target, {"positions": late}), np.cos(late), atol=2e-2)


def test_a_conversion_is_held_to_the_float32_model():
    feeds = {"x": normal(4, 80)}
    nodes = [node("MatMul", "x a", "p"), node("MatMul", "x b", "q"), node("Sub", "p q", "y")]
    weights = normal(80, 80, seed=1)
    proto = model(nodes, feeds, None, {"a": weights, "b": weights * (1 + 1e-4 * normal(80, 80, seed=2))})
    report = fixed(proto, feeds, to="float16")
    assert report.passed
    np.testing.assert_allclose(on_cpu("fixed.onnx", feeds)[0], on_cpu(proto, feeds)[0], atol=1e-4)
    report = fixed(proto, feeds, to="float16-weights")
    assert "output" in [finding.kind for finding in report.findings if finding.fails]


def test_a_float16_model_is_not_converted_again():
    with pytest.raises(ortdiff.OrtdiffError, match="already computes in float16"):
        fixed(layers(np.float16, [1]), None, to="float16")


def test_layers_without_telling_names_are_known_by_their_surroundings():
    ops = ["Exp", "Neg", "Abs"] * 4 + ["Exp", "Sin"]
    nodes = [node(op, f"t{number}", f"t{number + 1}") for number, op in enumerate(ops)]
    assert in_every_layer(draft_of(model(nodes, {"t0": normal(2)})), ["t4"]) == ("t4", "t7", "t10")


@pytest.mark.parametrize("op", ["MatMul", "Gather"])
def test_a_weight_beyond_one_binding(op, monkeypatch):
    monkeypatch.setattr(columns, "BINDING_BYTES", 20_000)
    feeds = {"x": normal(2, 100) if op == "MatMul" else np.array([[3, 99]])}
    proto = model([node(op, "x w" if op == "MatMul" else "w x", "y")], feeds, None, {"w": normal(100, 140)})
    sizes = [
        value.const_value.nbytes for value in assert_same(proto, "columns", feeds).model.graph.initializers.values()
    ]
    assert sorted(sizes) == [18_400, 18_800, 18_800]


def test_a_weight_that_outgrows_a_binding_in_float32(monkeypatch):
    for module in (columns, predictions):
        monkeypatch.setattr(module, "BINDING_BYTES", 40_000)
    feeds = {"x": normal(2, 100)}
    nodes = [node("Cast", "w", "wide", to=TensorProto.FLOAT), node("MatMul", "x wide", "y")]
    report = fixed(model(nodes, feeds, None, {"w": normal(100, 140).astype(np.float16)}), feeds, fail_on="hazard")
    assert (report.passed, changes(report)) == (True, [("columns", ["y"])])


def test_repeated_names_are_made_unique():
    feeds = {"x": normal(8)}
    proto = model([node("Tanh", "x", "a", "same"), node("Neg", "a", "y", "same")], feeds)
    report = fixed(proto, feeds, "ort:cpu")
    assert changes(report) == [("node-names", [])]
    assert "before    the model does not run" in str(report)
    np.testing.assert_allclose(on_cpu("fixed.onnx", feeds)[0], -np.tanh(feeds["x"]), atol=1e-6)


def test_an_old_release_gets_a_file_that_it_loads_and_no_fusion_that_it_gets_wrong():
    proto, feeds = runtimes.fused_activation()
    proto.opset_import[0].version = 21
    report = fixed(proto, feeds, runtimes.require(runtimes.OLD_JSEP))
    assert changes(report) == [("opset", []), ("unfuse", ["conv"])]
    assert onnx.load("fixed.onnx").ir_version <= 9
    np.testing.assert_allclose(shipped(runtimes.OLD_JSEP, feeds), on_cpu(proto, feeds)[0], atol=1e-4)
