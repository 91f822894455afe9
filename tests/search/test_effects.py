"""Findings are weighed by what they do to the outputs."""

import json
from unittest import mock

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto

import ortdiff
from ortdiff.lab.lab import Lab
from ortdiff.report import junit, markdown
from ortdiff.targets import open_target
from tests.adapters import require_f16_runtime
from tests.models import model, node, normal
from tests.runtimes import OLD_JSEP, fused_activation, require
from tests.tampering import Tampered, blamed, case, compare_tampered, failing, rules

HALF = np.float16


def scaled(factor):
    return lambda tensor: tensor * tensor.dtype.type(factor)


def test_each_finding_gets_its_share_and_the_largest_comes_first():
    two = case(node("Tanh", "x", "a"), node("Cos", "x", "b"), node("Add", "a b", "y"), x=normal(4000))
    report = compare_tampered(*two, {"a": scaled(1.01), "b": scaled(1.04)})
    x = two[1]["x"]
    errors = {"a": 0.01 * np.tanh(x), "b": 0.04 * np.cos(x)}
    whole = np.linalg.norm(errors["a"] + errors["b"])
    shares = {name: 1 - np.linalg.norm(errors[other]) / whole for name, other in ("ab", "ba")}
    assert [(f.nodes, f.effect) for f in report.findings[:2]] == [
        ([name], pytest.approx(shares[name], abs=0.01)) for name in "ba"
    ]
    assert report.findings[2].evidence.follows_from == ("fault",)
    for text in (str(report), markdown.render(report), junit.render(report)):
        assert f"{shares['b']:.0%} of the error" in text
    assert json.loads(json.dumps(report.to_dict()))["budget"][0]["ops"] == ["Cos"]


def test_an_output_is_said_to_follow_only_from_what_was_measured_to_cause_it():
    nodes = node("Tanh", "x", "a"), node("Mul", "x k", "phase"), node("Sin", "phase", "b"), node("Add", "a b", "y")
    spoil = {"a": scaled(1.003), "phase": lambda tensor: np.nextafter(tensor, np.inf)}
    report = compare_tampered(*case(*nodes, x=normal(500), k=np.float32(4e4)), spoil, atol=1e-3, allow="drift")
    (output,) = [finding for finding in report.findings if finding.kind == "output"]
    assert 0 < report.findings[0].effect < 0.3
    assert (output.evidence.follows_from, output.nodes) == ((), ["b"])


def test_a_run_that_passes_pays_for_no_experiment(monkeypatch):
    experiments = []
    run = Lab.run
    monkeypatch.setattr(Lab, "run", lambda lab, experiment: experiments.append(experiment) or run(lab, experiment))
    monkeypatch.setattr("ortdiff.search.gather.measure_floors", lambda *_: experiments.append("floor") or {})
    mask = np.where(np.arange(16) < 9, 0, -65504).astype(HALF)
    masked = case(
        node("Add", "x mask", "a"), node("Softmax", "a", "y"), x=(normal(16, 16) * 20).astype(HALF), mask=mask
    )
    report = ortdiff.compare(*masked)
    assert report.passed
    assert [(finding.rule, finding.harmless) for finding in report.findings] == [("precision/overflow", "tolerated")]
    assert (report.budget, experiments) == (None, [])
    assert not ortdiff.compare(*masked, "wgpu", atol=1e-9).passed
    assert experiments


def buckets(longest):
    nodes = [
        node("Cast", "x", "c", to=TensorProto.FLOAT),
        node("Div", "c eight", "a"),
        node("Log", "a", "l"),
        node("Div", "l log16", "q"),
        node("Mul", "q eight", "p"),
        node("Cast", "p", "far", to=TensorProto.INT64),
        node("Less", "x near", "is_near"),
        node("Where", "is_near x far", "y"),
    ]
    return case(
        *nodes, x=np.arange(1, longest + 1), eight=np.float32(8), log16=np.float32(np.log(16)), near=np.int64(8)
    )


@pytest.mark.parametrize("arithmetic", ["low", "high"])
def test_flips_that_a_where_discards_are_harmless(arithmetic):
    report = ortdiff.compare(*buckets(11), arithmetic=arithmetic)
    assert report.passed
    assert all((finding.kind, finding.harmless) == ("boundary", "discarded") for finding in report.findings)


def test_flips_that_count_fail():
    report = ortdiff.compare(*buckets(100), arithmetic="low")
    assert failing(report)["boundary/div-floor"] == ["q", "far"]
    assert report.findings[0].effect == 1


def test_an_output_of_nan_has_no_cosine():
    report = compare_tampered(*case(node("Tanh", "x", "y"), x=normal(8)), {"y": lambda tensor: tensor * np.nan})
    assert report.outputs[0].measures.cosine is None


@pytest.mark.parametrize("last", [node("ArgMax", "t", "y", axis=1), node("Sign", "t", "y")])
def test_a_fault_that_only_this_input_hides_fails(last):
    report = compare_tampered(*case(node("Tanh", "x", "t"), last, x=normal(4, 16)), {"t": scaled(0.5)})
    assert report.outputs[0].atol == 0
    assert failing(report) == {"fault/wrong-values": ["t"]}


def test_a_wrong_integer_too_small_for_a_float_to_show_is_not_discarded():
    nodes = node("Neg", "x", "n"), node("Cast", "n", "y", to=TensorProto.FLOAT)
    assert failing(compare_tampered(*case(*nodes, x=np.int64([10**12])), {"n": lambda n: n + 1})) == {
        "fault/wrong-values": ["n"]
    }


@pytest.mark.parametrize(("as_shipped", "harmless"), [(1.0, "not-shipped"), (1.0001, "not-shipped"), (1.1, None)])
def test_a_fault_that_the_shipped_model_does_not_make_is_harmless(as_shipped, harmless):
    pieces = []
    spoil = {"t": lambda tensor: tensor * np.float32(as_shipped if pieces[-1].as_shipped else 1.1)}
    chain = case(node("Tanh", "x", "t"), node("Neg", "t", "y"), x=normal(64))
    report = compare_tampered(*chain, spoil, lambda piece: not pieces.append(piece), target="ort:cpu")
    assert (blamed(report), report.findings[0].harmless, report.passed) == (["t"], harmless, bool(harmless))


def test_a_nan_that_only_the_targets_next_node_loses_is_shipped_all_the_same():
    nodes = node("Tanh", "x", "t"), node("Max", "t limit", "y")
    spoil = {"t": lambda tensor: tensor * np.nan, "y": lambda tensor: np.nan_to_num(tensor, nan=1.5)}
    report = compare_tampered(*case(*nodes, x=normal(8), limit=np.float32(1.5)), spoil, target="ort:cpu")
    assert report.outputs[0].atol == 0
    assert failing(report) == {"fault/not-finite": ["t"]}


@pytest.mark.parametrize("hiding", [["Mul", "keep"], ["Add", "sure"]])
def test_the_bare_command_finds_a_fault_of_the_runtime_that_leaves_these_outputs_right(hiding):
    nodes = node("Tanh", "x", "t"), node(hiding[0], f"t {hiding[1]}", "h"), node("Softmax", "h", "y")
    inputs = {"x": normal(4), "keep": np.zeros(4, np.float32), "sure": np.float32([0, 0, 0, 500])}
    require_f16_runtime()

    def tampered(name, settings):
        return Tampered(open_target(name, settings), {"t": scaled(0.5)} if name != "wgpu" else {}, lambda piece: True)

    with mock.patch("ortdiff.lab.targets.open_target", tampered):
        report = ortdiff.compare(model(nodes, inputs), inputs)
    assert report.outputs[0].atol < 1e-6
    assert [(f.nodes, f.target) for f in report.findings if f.fails] == [(["t"], "ort-webgpu")]


def layer_norms(layers):
    nodes, last = [], "x"
    for layer in (f"/layers.{number}" for number in range(layers)):
        steps = [
            ("Mul", f"{last} loud", "r"), ("ReduceMean", "r", "m"), ("Sub", "r m", "d"), ("Pow", "d two", "p"),
            ("ReduceMean", "p", "v"), ("Add", "v eps", "e"), ("Sqrt", "e", "s"), ("Div", "d s", "n"),
            ("Mul", "n gain", "o"), ("Add", "o bias", "l"),
        ]  # fmt: skip
        for op, reads, writes in steps:
            reads = " ".join(f"{layer}/{name}" if len(name) == 1 and name != "x" else name for name in reads.split())
            nodes.append(node(op, reads, f"{layer}/{writes}", **({"axes": [-1]} if op == "ReduceMean" else {})))
        last = f"{layer}/l"
    constants = {
        "loud": HALF(200),
        "two": HALF(2),
        "eps": HALF(1e-3),
        "gain": np.ones(64, HALF),
        "bias": normal(64).astype(HALF) / 8,
    }
    return case(*nodes, x=normal(1, 12, 64).astype(HALF), **constants)


def test_one_cause_in_many_layers_is_one_finding():
    report = ortdiff.compare(*layer_norms(6), "wgpu")
    assert set(failing(report)) == {"precision/overflow", "output/beyond-tolerance"}
    assert {f"/layers.{number}/p" for number in range(6)} <= set(report.findings[0].nodes)
    assert report.findings[0].effect > 0.9
    assert "/layers.*/p" in str(report)


def test_an_overflow_that_the_runtime_fuses_away_fails_only_without_the_fusion():
    runtime = require_f16_runtime()
    for target in (runtime, None):
        report = ortdiff.compare(*layer_norms(1), target)
        assert report.passed
        assert "/layers.0/p" in blamed(report, "precision")
    assert (
        "/layers.0/p"
        in failing(ortdiff.compare(*layer_norms(1), runtime, optimization="disabled"))["precision/overflow"]
    )


def test_the_budget_names_a_fused_kernel_that_no_local_error_shows():
    nodes, weights = [], {"shift": HALF(-5)}
    for k in range(3):
        nodes += [
            node("MatMul", f"{'x' if not k else f'y{k - 1}'} up{k}", f"a{k}"),
            node("Add", f"a{k} shift", f"b{k}"),
        ]
        nodes += [
            node("Sigmoid", f"b{k}", f"s{k}"),
            node("Mul", f"b{k} s{k}", f"m{k}"),
            node("MatMul", f"m{k} down{k}", f"y{k}"),
        ]
        weights |= {
            f"up{k}": normal(32, 96, seed=k).astype(HALF) / 6,
            f"down{k}": normal(96, 32, seed=9 + k).astype(HALF),
        }
    report = ortdiff.compare(
        *case(*nodes, x=normal(64, 32).astype(HALF), **weights), require_f16_runtime(), budget=True
    )
    assert report.budget[0].ops == ("Sigmoid", "Mul")
    assert report.budget[0].share > 0.5


def test_the_budget_of_a_second_model_is_by_role_and_by_cost_not_by_local_error():
    """The `gate` weights are rounded more coarsely, but little of their product reaches the output."""

    def network(rounded):
        nodes, weights, last = [], {"little": np.float32(0.01)}, "x"
        for layer in (f"/layer.{number}" for number in range(3)):
            for role, levels in (("dense", 127), ("gate", 7)):
                weight = normal(32, 32, seed=int(layer[-1]) + levels) / 6
                weights[f"{layer}/{role}.w"] = weight
                if rounded:
                    weights[f"{layer}/{role}.q"], weights[f"{layer}/{role}.s"] = (
                        np.int8(np.round(weight * levels)),
                        np.float32(1 / levels),
                    )
                    del weights[f"{layer}/{role}.w"]
                    nodes.append(node("DequantizeLinear", f"{layer}/{role}.q {layer}/{role}.s", f"{layer}/{role}.w"))
                nodes.append(node("MatMul", f"{last} {layer}/{role}.w", f"{layer}/{role}"))
            nodes += [
                node("Mul", f"{layer}/gate little", f"{layer}/g"),
                node("Add", f"{layer}/dense {layer}/g", f"{layer}/y"),
            ]
            last = f"{layer}/y"
        return case(*nodes, x=normal(16, 32), **weights)

    report = ortdiff.compare(*network(False), "ort:cpu", against=network(True)[0], optimization="disabled")
    assert report.budget[0].nodes == tuple(f"/layer.{number}/dense" for number in range(3))


def quantised():
    nodes, last = [], "x"
    for k in range(6):
        nodes += [node("Erf", last, f"e{k}"), node("DynamicQuantizeLinear", f"e{k}", f"q{k} s{k} z{k}")]
        nodes += [node("DequantizeLinear", f"q{k} s{k} z{k}", f"d{k}"), node("MatMul", f"d{k} w", last := f"y{k}")]
    return case(*nodes, x=normal(128, 128), w=normal(128, 128, seed=1) / 8)


def test_a_quantiser_that_flips_by_chance_passes_unless_a_tolerance_is_set():
    noise = {"e0": lambda tensor: tensor + np.float32(3e-6) * normal(128, 128, seed=2).clip(-1, 1)}
    report = compare_tampered(*quantised(), noise)
    assert report.passed
    assert not report.outputs[0].within_tolerance
    assert report.outputs[0].distance < 3 * report.outputs[0].floor
    assert "amplifier/unstable-model" in rules(report)
    assert not compare_tampered(*quantised(), noise, atol=1e-4, allow="drift").passed


@pytest.mark.parametrize(("ulps", "passes"), [(2, True), (25, False)])
def test_the_floor_is_that_of_a_few_ulp(ulps, passes):
    nodes = node("Tanh", "x", "t"), node("Mul", "t k", "phase"), node("Sin", "phase", "y")
    report = compare_tampered(*case(*nodes, x=normal(2000), k=np.float32(2e4)), {"t": scaled(1 + ulps * 2.0**-23)})
    assert not blamed(report)
    assert not report.outputs[0].within_tolerance
    assert report.passed == passes


def test_the_floor_hides_no_flip_on_a_deliberate_boundary():
    steps = case(
        node("Div", "x d", "q"), node("Floor", "q", "y"), x=np.arange(1, 600, dtype=np.float32), d=np.float32(12)
    )
    low = {"q": lambda tensor: np.nextafter(tensor, 0)}
    assert not compare_tampered(
        *steps, low, lambda piece: piece.as_shipped and "q" not in piece.wanted, target="ort:cpu"
    ).passed


def test_the_floor_hides_no_defect_that_needs_fusion():
    proto, inputs = fused_activation()
    nodes = [*proto.graph.node, node("Mul", "y k", "phase"), node("Sin", "phase", "wave")]
    chaotic = model(nodes, inputs, constants={"w": normal(4, 4, 3, 3, seed=1), "k": np.float32(3e6)})
    assert blamed(ortdiff.compare(chaotic, inputs, require(OLD_JSEP), workaround=False)) == ["conv", "leaky"]


def test_logits_near_minus_100_hide_no_error_and_their_sum_is_blamed():
    x, w = normal(16, 768) / 2, normal(768, 128, seed=1) / 10
    x[:, :4], w[:4] = 50, -0.5
    product = case(node("MatMul", "x w", "logits"), x=x.astype(HALF), w=w.astype(HALF))
    assert ortdiff.compare(*product, "wgpu").passed
    assert failing(ortdiff.compare(*product, arithmetic="low"))["precision/rounding"] == ["logits"]


def test_a_stalled_sum_beside_an_outlier_fails():
    bias = np.zeros((2, 4), HALF)
    bias[0, 0] = 3000
    nodes = node("MatMul", "x w", "proj"), node("Add", "proj r", "y")
    product = case(
        *nodes, x=abs(normal(2, 16384)).astype(HALF), w=abs(normal(16384, 4, seed=1) / 5000).astype(HALF), r=bias
    )
    assert failing(ortdiff.compare(*product, arithmetic="low"))["precision/sum-stall"] == ["proj"]


def test_the_floor_of_a_spectrum_covers_the_sign_of_a_bin_that_should_be_zero():
    nodes = node("STFT", "x hop _ length", "bins"), node("Mul", "bins k", "loud"), node("Tanh", "loud", "y")
    tone = np.float32(1 + np.sin(np.arange(2000) / 9))[None, :, None]
    spectrum = case(*nodes, x=tone, hop=np.int64(5), length=np.int64(20), k=np.float32(1e5))
    report = ortdiff.compare(*spectrum, "wgpu")
    assert not report.outputs[0].within_tolerance
    assert report.passed


@pytest.mark.parametrize("way", [1, -1])
@pytest.mark.parametrize("tail", [[], [node("Neg", "d", "y")]], ids=["near-tie", "floor"])
def test_a_single_flip_by_chance_passes(way, tail):
    x = normal(256)
    x[7] = np.arctanh((20.5 - way * 2e-6) / 64)
    nodes = node("Tanh", "x", "t"), node("QuantizeLinear", "t s z", "q"), node("DequantizeLinear", "q s z", "d"), *tail
    quantiser = case(*nodes, x=x, s=np.float32(1 / 64), z=np.int8(0))
    report = compare_tampered(*quantiser, {"t": lambda values: values * np.float32(1 + way * 3e-7)})
    assert (report.outputs[0].atol, report.outputs[0].ties) == ((1 / 64, 0) if tail else (0, 1))
    assert report.passed


@pytest.mark.parametrize(("level", "passes"), [(4, True), (0, False)])
def test_a_product_that_asks_for_8_bit_activations_may_be_as_far_off_as_they_make_it(level, passes):
    def product(accuracy_level):
        sizes = {"K": 256, "N": 64, "bits": 4, "block_size": 32, "accuracy_level": accuracy_level}
        weights = np.random.default_rng(0).integers(0, 256, (64, 8, 16), np.uint8)
        nodes = node("MatMulNBits", "x w s", "y", domain="com.microsoft", **sizes)
        return case(nodes, x=normal(8, 256), w=weights, s=np.full(512, 0.01, np.float32))

    proto, feeds = product(4)
    coarse = onnxruntime.InferenceSession(proto.SerializeToString()).run(None, feeds)[0]
    assert compare_tampered(*product(level), {"y": lambda tensor: coarse}).passed == passes
