"""What `ortdiff fix` writes holds on inputs that it was not given, and a search that is stopped leaves a good model."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import ortdiff
from ortdiff import cli
from ortdiff.judge.floor import Departure, Floor
from ortdiff.judge.outputs import Output, Standard
from ortdiff.judge.tolerance import Tolerance
from ortdiff.repair.bench import Bench
from ortdiff.repair.precision import Group, lowered
from ortdiff.repair.samples import Sample
from ortdiff.targets import open_target
from ortdiff.targets.base import NoAdapter
from ortdiff.targets.ort_webgpu import OrtWebGpuTarget
from tests.adapters import require_f16_runtime
from tests.models import graph, model, node, normal
from tests.repair.support import dynamic, on_cpu
from tests.repair.test_fix import BUCKETS, HEALTHY, WHOLE, changes, fixed, folder, layers, shipped, widened  # noqa: F401
from tests.tampering import Tampered


def causes(report):
    return {name: change.cause for change in report.repair.changes for name in change.nodes}


def assert_holds(proto, feeds, within):
    (expected,), got = on_cpu(proto, feeds), shipped(require_f16_runtime(), feeds)
    np.testing.assert_allclose(got, expected, 0, within * np.abs(expected[np.isfinite(expected)]).max(initial=0))
    assert "DOUBLE" not in {TensorProto.DataType.Name(kind) for kind in stored_types()}


def stored_types():
    body = onnx.load("fixed.onnx").graph
    stated = (attribute for each in body.node for attribute in each.attribute)
    return {tensor.data_type for tensor in body.initializer} | {
        a.i if a.name == "to" else a.t.data_type for a in stated
    }


def free(proto, *dims):
    for dim, name in zip(proto.graph.input[0].type.tensor_type.shape.dim, dims, strict=False):
        if name:
            dim.dim_param = name
    return proto


def test_a_frame_count_of_a_long_clip():
    nodes = [
        node("Cast", "n", "f", to=1),
        node("Div", "f hop", "q"),
        node("Add", "q one", "a"),
        node("Floor", "a", "y"),
    ]
    feeds = {"n": np.array([16000, 160000])}
    proto = dynamic(model(nodes, feeds, None, {"hop": np.float32(5), "one": np.float32(1)}))
    assert changes(fixed(proto, feeds)) == [("exact-quotient", ["q"])]
    assert_holds(proto, {"n": np.arange(2**24 - 1000, 2**24)}, 0)
    assert ortdiff.compare("fixed.onnx", feeds, arithmetic="low", fail_on="hazard").passed


def test_an_exact_quotient_does_not_hide_the_logarithm_before_it():
    nodes = [node("Log", "x", "l"), node("Div", "l unit", "q"), node("Floor", "q", "y")]
    feeds = {"x": np.arange(1, 65, dtype=np.float32)}
    proto = dynamic(model(nodes, feeds, None, {"unit": np.log(np.float32(2))}))
    assert changes(fixed(proto, feeds, "ort:cpu", fail_on="hazard")) == [("thresholds", ["y"])]
    assert on_cpu("fixed.onnx", {"x": np.float32([0, 8])})[0].tolist() == [-np.inf, 3]


def test_a_whole_power_into_a_cast():
    feeds = {"x": np.arange(20, dtype=np.float32)}
    proto = model([node("Pow", "b x", "p"), node("Cast", "p", "y", to=6)], feeds, None, {"b": np.float32(2)})
    assert changes(fixed(proto, feeds, fail_on="hazard")) == [("whole-power", ["p"])]


def test_a_mean_that_is_compared_passes_as_it_did():
    nodes = [node("ReduceMean", "x", "m", axes=[1]), node("Sub", "x m", "d"), node("Greater", "d zero", "y")]
    feeds = {"x": np.arange(36, dtype=np.float32).reshape(4, 9)}
    assert changes(fixed(model(nodes, feeds, None, {"zero": np.float32(0)}), feeds)) == [("exact-mean", ["m"])]
    assert ortdiff.compare("fixed.onnx", feeds, "wgpu", arithmetic="high", fail_on="hazard").passed


@pytest.mark.parametrize(("axis", "rewrites"), [(-1, [("two-pass", ["y"])]), (1, [])])
def test_no_rank_is_assumed_after_a_squeeze(axis, rewrites):
    feeds = {"x": normal(1, 1, 16, 64) + 3000}
    nodes = [node("Squeeze", "x", "s"), node("LayerNormalization", "s g", "y", axis=axis)]
    proto = free(model(nodes, feeds, None, {"g": normal(64)}), "batch")
    assert changes(fixed(proto, feeds, "ort:cpu")) == rewrites
    other = {"x": normal(2, 1, 16, 64)}
    np.testing.assert_allclose(on_cpu("fixed.onnx", other)[0], on_cpu(proto, other)[0], atol=1e-4)


def test_a_resize_reads_the_samples_of_the_cpu_and_stays_off_the_gpu():
    target, feeds = require_f16_runtime(), {"x": normal(1, 16)}
    resize = node("Resize", "x _ s", "y", coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    proto = free(model([resize], feeds, None, {"s": np.float32([1, 0.6])}), "", "t")
    report = fixed(proto, feeds, target, fail_on=["hazard", "unchecked"])
    assert changes(report) == [("indices-on-cpu", ["y"])]
    assert {each.ran_on for each in report.nodes if each.op == "Resize"} == {"host"}
    assert_holds(proto, {"x": normal(1, 100)}, 0)


def test_an_exported_atan2_of_an_empty_bin():
    feeds = {"im": normal(40), "re": normal(40, seed=1)}
    feeds["im"][3] = feeds["re"][3] = 1e-9
    report = fixed(model([node("Div", "im re", "q"), node("Atan", "q", "y")], feeds), feeds)
    assert causes(report) == {"q": "hazard/empty-angle"}
    assert on_cpu("fixed.onnx", dict.fromkeys(feeds, np.zeros(40, np.float32)))[0].tolist() == [0] * 40


@pytest.mark.parametrize(
    "guarded",
    [
        [node("ReduceL2", "v", "n", axes=[1]), node("Clip", "n eps", "c"), node("Div", "v c", "y")],
        [node("Mul", "v v", "n"), node("Add", "n eps", "c"), node("Log", "c", "y")],
        [node("Mul", "v v", "n"), node("MatMul", "n bank", "m"), node("Max", "m eps", "c"), node("Log", "c", "y")],
        [node("Abs", "v", "n"), node("Max", "n eps", "c"), node("Reciprocal", "c", "r"), node("Mul", "v r", "y")],
    ],
)
def test_an_epsilon_keeps_float32_through_what_it_guards(guarded, monkeypatch):
    monkeypatch.setattr(Bench, "varied", [])  # the graph alone tells
    feeds = {"x": normal(8, 32)}
    constants = {"w": normal(32, 4), "bank": abs(normal(4, 2)), "eps": np.float32(1e-12)}
    proto = model([node("MatMul", "x w", "v"), *guarded], feeds, None, constants)
    assert widened(fixed(proto, feeds, to="float16")) == {each.name for each in guarded}
    assert_holds(proto, {"x": feeds["x"] * np.float32([0, 1] * 4)[:, None]}, 0.05)


@pytest.mark.parametrize(
    "tail", [[node("ReduceMean", "a", "y", axes=[2])], [node("ReduceL1", "a", "s"), node("Div", "a s", "y")]]
)
def test_a_sum_over_a_free_dimension_is_sized_for_a_large_one(tail):
    target, feeds = require_f16_runtime(), {"x": normal(1, 3, 16)}
    proto = model([node("Conv", "x w", "c"), node("Abs", "c", "a"), *tail], feeds, None, {"w": normal(2, 3, 1)})
    report = fixed(free(proto, "", "", "t"), feeds, target, to="float16")
    assert widened(report) == {each.name for each in tail}
    assert_holds(proto, {"x": normal(1, 3, 200_000)}, 0.02)


def test_a_loop_adds_in_float32_however_few_rounds_it_was_given():
    feeds = {"x": normal(12), "count": np.array(3)}
    carried = {"i": np.array(0), "go": np.array(True), "v": feeds["x"]}
    body = graph([node("Identity", "go", "again"), node("Add", "v x", "sum")], carried, "again sum")
    proto = model([node("Loop", "count _ x", "y", body=body)], feeds)
    assert causes(fixed(proto, feeds, to="float16")) == {"sum": "long-sum"}


@pytest.mark.parametrize("is_reachable", [True, False])
def test_a_branch_is_converted_only_if_it_was_run(is_reachable):
    loud = [node("Mul", "x big", "t"), node("Mul", "t t", "u"), node("Sqrt", "u", "v"), node("Neg", "x", "w")]
    branches = {"then_branch": graph([node("Tanh", "x", "a")], {})}
    branches["else_branch"] = graph([*loud, node("Add", "v w", "b")], {})
    feeds = {"x": normal(2, 32), "c": np.array(True)}
    nodes = [node("Or", "c always", "d"), node("If", "d", "y", **branches)]
    report = fixed(model(nodes, feeds, None, {"big": np.float32(300), "always": not is_reachable}), feeds, to="float16")
    assert (causes(report)["u"], causes(report).get("w")) == (("headroom", None) if is_reachable else ("not-run",) * 2)
    assert "a" not in causes(report)


@pytest.mark.parametrize("op", ["MultiHeadAttention", "Attention"])
def test_scores_inside_a_fused_attention(op):
    feeds, projection = {"x": 100 * normal(1, 6, 16)}, np.tile(np.eye(16, dtype=np.float32), 3)
    attention = node(op, "x w b" if op == "Attention" else "x x x", "y", domain="com.microsoft", num_heads=1)
    proto = model([attention], feeds, None, {"w": projection, "b": np.zeros(48, np.float32)})
    for scale, listed in ((1, [["y"]]), (0.1, [])):
        report = ortdiff.compare(proto, {"x": scale * feeds["x"]}, "ort:cpu", fp16=True)
        assert [list(each.nodes) for each in report.findings if each.rule == "hazard/float16-unfit"] == listed
    assert causes(fixed(proto, feeds, "ort:cpu", to="float16")) == {"y": "headroom"}


def test_a_huge_constant_that_reaches_no_softmax_is_no_mask():
    feeds = {"x": 1e-4 * normal(40)}
    proto = model(
        [node("Mul", "x giga", "big"), node("Div", "big half", "y")],
        feeds,
        None,
        {"giga": np.float32(1e9), "half": np.float32(5e8)},
    )
    assert fixed(proto, feeds, to="float16").passed
    assert_holds(proto, feeds, 0.01)


def test_a_huge_factor_before_a_softmax_is_no_mask():
    feeds = {"x": 1e-3 * normal(4, 20)}
    proto = model([node("Mul", "x giga", "s"), node("Softmax", "s", "y")], feeds, None, {"giga": np.float32(1e9)})
    assert causes(fixed(proto, feeds, to="float16")) == {"s": "headroom", "y": "headroom"}


def test_a_row_that_is_all_masked_stays_finite():
    feeds = {"x": normal(4, 20) - 40, "hidden": (normal(4, 20, seed=1) > 0).astype(np.float32)}
    nodes = [node("Mul", "hidden lowest", "mask"), node("Add", "x mask", "scores"), node("Softmax", "scores", "y")]
    fixed(model(nodes, feeds, None, {"lowest": np.finfo(np.float32).min}), feeds, to="float16")
    assert np.isfinite(shipped(require_f16_runtime(), feeds | {"hidden": np.ones((4, 20), np.float32)})).all()


def test_all_that_decides_a_length_stays_float32():
    feeds = {"x": normal(4, 8)}
    nodes = [node("MatMul", "x w", "p"), node("ReduceL1", "p", "s", keepdims=0), node("Cast", "s", "n", to=7)]
    nodes += [node("Range", "zero n one", "r"), node("Size", "r", "y"), node("MatMul", "x w", "z")]
    report = fixed(model(nodes, feeds, "y z", {"w": normal(8, 2), "zero": 0, "one": 1}), feeds, to="float16")
    assert (causes(report)["p"], "z" in causes(report)) == ("amplified", False)


def test_a_varied_input_that_fails_makes_the_search_go_on():
    """Float16 rounds the difference away only where the input is quiet."""
    feeds = {"x": normal(40)}
    proto = model([node("Add", "x one", "a"), node("Sub", "a one", "y")], feeds, None, {"one": np.float32(4)})
    report = fixed(proto, feeds, to="float16")
    assert causes(report) == {"a": "budget", "y": "budget"}
    assert {each.outcome for each in report.repair.varied} == {"right"}


def test_weights_stay_float32_for_a_varied_input_that_needs_them():
    """The two products cancel but for a bias, which a louder input drowns in their rounding."""
    feeds, weights = {"x": normal(4, 80) / 2}, normal(80, 80, seed=1)
    nodes = [node("MatMul", "x a", "p"), node("MatMul", "x b", "q"), node("Sub", "p q", "d"), node("Add", "d c", "y")]
    proto = model(nodes, feeds, None, {"a": weights, "b": weights * 1.001, "c": normal(80, seed=2) / 8})
    assert not fixed(proto, feeds, to="float16-weights").passed
    report = fixed(proto, feeds, to="float16")
    assert (report.passed, causes(report)["q"]) == (True, "weights")
    assert_holds(proto, {"x": 4 * feeds["x"]}, 0.02)


def test_only_weights_in_float16_and_back_to_float32():
    feeds, exact = {"x": normal(4, 80, seed=5)}, layers(np.float32, [300, 1])
    assert changes(fixed(exact, feeds, to="float16-weights")) == [("float16-weights", [])]
    assert Path("fixed.onnx").stat().st_size < 0.52 * Path("model.onnx").stat().st_size
    assert_holds(exact, feeds, 1e-3)
    half = {"x": 300 * feeds["x"].astype(np.float16)}
    proto = model([node("MatMul", "x w", "p"), node("Mul", "p p", "y")], half, None, {"w": normal(80, 80).astype("f2")})
    assert fixed(proto, half, to="float32").passed
    (result,) = on_cpu("fixed.onnx", {"x": half["x"].astype(np.float32)})
    assert (result.dtype, result.max() > 1e6) == (np.float32, True)


def test_the_search_lowers_all_but_the_risky_group_in_one_trial_and_finds_a_hidden_one():
    groups = [Group((name,), 1, 100 if name == "a" else 1) for name in "abcdefgh"]
    for culprit, most in (("a", 1), ("f", 8)):
        tried = []
        kept = lowered(groups, lambda names: tried.append(names) or culprit not in names, lambda: True)[-1]  # noqa: B023
        assert (set("abcdefgh") - kept, len(tried) <= most) == ({culprit}, True)


@pytest.mark.parametrize("stop", ["time", "interrupt"])
def test_a_search_that_is_stopped_leaves_a_model_that_works(stop, monkeypatch, capsys):
    def tell(_, task):
        if task == "trying float16 but for the precautions":
            raise KeyboardInterrupt

    if stop == "interrupt":
        monkeypatch.setattr(Bench, "tell", tell)
    exact, feeds = layers(np.float32, [300, 1]), {"x": normal(4, 80, seed=5)}
    onnx.save(exact, "model.onnx")
    np.savez("x.npz", **feeds)
    command = "fix model.onnx -i x.npz -t wgpu --to float16 -o fixed.onnx --json fix.json --seconds"
    assert cli.run([*command.split(), "1e-9" if stop == "time" else "1e9"]) == (0 if stop == "time" else 130)
    assert json.loads(Path("fix.json").read_text())["repair"]["stopped"] == stop
    text, log = capsys.readouterr()
    assert "only the outputs were compared" in " ".join(text.split())
    assert "s  starting the target\n" in log
    assert TensorProto.FLOAT16 in stored_types()
    assert_holds(exact, feeds, 1e-3)


def test_a_change_that_fails_a_gate_which_the_original_passed_is_taken_back():
    feeds = {"x": normal(4, 80, seed=5)}
    report = fixed(layers(np.float32, [1]), feeds, to="float16", atol=1e-5)
    assert report.passed
    assert_holds(layers(np.float32, [1]), feeds, 1e-5)


@pytest.mark.parametrize("proto", [HEALTHY, BUCKETS])
def test_without_the_runtime_nothing_is_called_healthy_or_fixed(proto, monkeypatch):
    def refuse(*_, **__):
        raise NoAdapter("no adapter suits it", "install one")

    monkeypatch.setattr(OrtWebGpuTarget, "__init__", refuse)
    monkeypatch.delenv("CI", raising=False)
    text = " ".join(str(fixed(proto, WHOLE, None)).split())
    assert not text.startswith("FIXED")
    assert "healthy" not in text
    assert "ONNX Runtime's kernels were not checked" in text.partition("CPU (")[0]
    assert "install one" in text


def test_the_users_own_measure_decides_what_stays_float32():
    Path("own.py").write_text(
        "def gap(target, reference):\n    return float(abs(target['y'] - reference['y']).max())\n"
    )
    feeds = {"x": normal(40)}
    proto = model([node("Tanh", "x", "y")], feeds)
    assert widened(fixed(proto, feeds, to="float16", measure="own.py", require="gap<=0.01")) == set()
    assert widened(fixed(proto, feeds, to="float16", measure="own.py", require="gap<=1e-5")) == {"y"}


@pytest.mark.parametrize(("cost", "passes"), [(0.045, True), (0.055, False)])
def test_in_an_unstable_model_the_cost_of_float16_must_be_slight(cost, passes):
    expected = normal(4000)
    wide = expected + 0.2 * normal(4000, seed=1)
    floor = Floor(Departure(0.2), [Departure(0.2)])
    sample = Sample("", {}, None, Standard({"y": Output("y", expected)}), 1, True, {"y": floor})
    narrow = sample.result({"y": wide * np.float32(1 + cost)})
    assert sample.within_floor(narrow, sample.result({"y": wide})).passes == passes


@pytest.mark.parametrize(("cost", "has_room"), [(4e-4, True), (6e-4, False)])
def test_what_the_search_adds_must_fit_the_tolerance_twice(cost, has_room):
    expected = np.ones(40, np.float32) / 3
    sample = Sample("", {}, None, Standard({"y": Output("y", expected, Tolerance(atol=1e-3))}), 1, True)
    narrow, wide = (sample.result({"y": expected + np.float32(error)}) for error in (cost, 0))
    assert (narrow.passes, sample.has_room(narrow, wide)) == (True, has_room)


@pytest.mark.parametrize(
    ("float32", "added", "passes"), [(0.003, 0.04, True), (0.003, 0.6, False), (0.2, 0.2, True), (0.2, 0.4, False)]
)
def test_a_varied_set_that_float32_fails_on_does_not_excuse_any_error(float32, added, passes):
    expected = normal(4000)
    sample = Sample("louder", {}, None, Standard({"y": Output("y", expected)}), 1, True)
    wide = expected + float32 * normal(4000, seed=1)
    sample.in_float32 = sample.result({"y": wide})
    assert sample.within_floor(sample.result({"y": wide + added * normal(4000, seed=2)}), None).passes == passes


def test_where_a_loud_input_makes_float32_unstable_a_milder_one_is_tried():
    """The angle is 1 for the given input, 3,000 for twice that, and 3e10 for four times."""
    feeds = {"x": np.linspace(0.95, 1, 400, dtype=np.float32).reshape(5, 80)}
    nodes = [node("MatMul", "x w", "p"), node("Sub", "p eight", "d"), node("Exp", "d", "a"), node("Sin", "a", "y")]
    proto = model(nodes, feeds, None, {"w": (1 + normal(80, 80) / 20) / 10, "eight": np.float32(8)})
    report = fixed(proto, feeds, require_f16_runtime(), to="float16")
    outcomes = {each.inputs: each.outcome for each in report.repair.varied}
    assert (outcomes["x × 4"] != "right", outcomes["x × 2"], causes(report)["p"]) == (True, "right", "weights")
    assert_holds(proto, {"x": 1.9 * feeds["x"]}, 0.02)


def test_a_defect_of_the_optimised_model_at_another_size_is_repaired_in_each_node_that_has_it(monkeypatch):
    faults = dict.fromkeys("ab", lambda tensor: tensor * np.float32(np.nan if tensor.size == 19 else 1))

    def applies(piece):
        return piece.as_shipped and any(each.op == "Softsign" for each in piece.nodes)

    def tampered(name, settings):
        return Tampered(open_target(name, settings), faults, applies)

    monkeypatch.setattr("ortdiff.lab.targets.open_target", tampered)
    feeds = {"x": np.arange(16, dtype=np.float32)}
    nodes = [node("Div", "x d", "q"), node("Floor", "q", "f"), node("Softsign", "f", "a"), node("Softsign", "x", "b")]
    proto = dynamic(model(nodes, feeds, "a b", {"d": np.float32(3)}, opset=18))
    report = fixed(proto, feeds, "ort:cpu")
    assert [nodes for _, nodes in changes(report)] == [["q"], ["a", "b"]]
    assert {each.outcome for each in report.repair.varied} == {"right"}


def test_a_kernel_that_reads_what_others_left_behind_is_taken_out_though_any_change_hides_it(monkeypatch):
    """As the Conv of onnxruntime-web 1.20.1, which reads past its weights, into a buffer that was used before."""

    def is_unmoved(piece):
        return piece.as_shipped and any(each.op == "Softsign" and "y" in each.writes for each in piece.nodes)

    def tampered(name, settings):
        return Tampered(open_target(name, settings), {"y": lambda tensor: tensor * np.float32(np.nan)}, is_unmoved)

    monkeypatch.setattr("ortdiff.lab.targets.open_target", tampered)
    feeds = {"x": normal(16)}
    proto = model([node("Softsign", "x", "y")], feeds, opset=18)
    assert fixed(proto, feeds, "ort:cpu").passed
    assert "Softsign" not in {each.op_type for each in onnx.load("fixed.onnx").graph.node}
    np.testing.assert_allclose(on_cpu(onnx.load("fixed.onnx"), feeds)[0], on_cpu(proto, feeds)[0], rtol=1e-6)


@pytest.mark.parametrize(("culprits", "kept", "trials"), [("ab", "", 3), ("cdefgh", "ab", 3)])
def test_lesser_groups_get_two_trials_and_none_without_a_main_one(culprits, kept, trials):
    groups, tried = [Group((name,), 1, 3 * (name in "ab") + 1, name in "ab") for name in "abcdefgh"], []
    found = lowered(groups, lambda names: tried.append(names) or names.isdisjoint(culprits), lambda: True)
    assert (found[-1], len(tried)) == (set(kept), trials)
