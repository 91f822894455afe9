"""What a converter or a quantiser changed, with ONNX Runtime's own tools and with every tensor renamed."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import TensorProto

import ortdiff
from ortdiff.errors import OrtdiffError
from ortdiff.model.load import load_model
from tests import converters
from tests.converters import renamed, typed
from tests.models import graph, model, node, normal
from tests.tampering import blamed

X = {"x": normal(12, 64)}


def block(replacing=(), **constants):
    """Three siblings that only their weights tell apart, a residual, and biases far below a quantiser's noise."""
    nodes = [
        *(each for n in "qkv" for each in (node("MatMul", f"x w{n}", f"{n}0"), node("Add", f"{n}0 b{n}", n))),
        node("Transpose", "k", "kt"),
        node("MatMul", "q kt", "scores"),
        node("Div", "scores eight", "scaled"),
        node("Softmax", "scaled", "attention"),
        node("MatMul", "attention v", "mixed"),
        node("Add", "mixed x", "residual"),
        node("MatMul", "residual w1", "up0"),
        node("Add", "up0 b1", "up"),
        node("Relu", "up", "active"),
        node("MatMul", "active w2", "down"),
        node("Tanh", "down", "y"),
    ]
    weights = {f"w{n}": normal(64, 64, seed=seed) / 8 for seed, n in enumerate("qkv12", 1)}
    weights |= {f"b{n}": normal(64, seed=seed) / 200 for seed, n in enumerate("qkv1", 9)}
    nodes = [new for old in nodes for new in dict(replacing).get(old.name, [old])]
    return model(nodes, X, constants=weights | {"eight": np.float32(8)} | constants)


def against(first, second, inputs=X, **options):
    return ortdiff.compare(first, inputs, against=second, **{"target": "ort:cpu", "require": "cosine>=0.5"} | options)


def only(report, rule):
    (finding,) = [finding for finding in report.findings if finding.rule == rule]
    return finding


def unmatched(report):
    return [entry.name for entry in report.nodes if entry.outputs[0].atol is None]


CONVERTERS = {
    "copy": lambda first: first,
    "float16": converters.float16,
    "dynamic": converters.dynamic,
    "four bits": converters.four_bits,
    "qdq": lambda first: converters.static(first, X, op_types_to_quantize=["MatMul"]),
}


@pytest.mark.parametrize("kind", CONVERTERS)
def test_a_renamed_variant_is_judged_as_a_copy_is(kind):
    second = CONVERTERS[kind](block())
    copy, other = against(block(), second), against(block(), renamed(second, inputs=True))
    assert copy.passed
    assert not unmatched(other)
    assert [entry.outputs[0].local_error for entry in other.nodes] == [e.outputs[0].local_error for e in copy.nodes]
    broken = against(block(), renamed(CONVERTERS[kind](block(b1=np.zeros(64, np.float32)))))
    (finding,) = [finding for finding in broken.findings if finding.rule.endswith("/changed-constant")]
    assert (finding.nodes, finding.evidence.how) == (["up"], "zeroed")
    assert finding.fails or kind in ("qdq", "float16")  # whose rounding is larger than this bias


def test_names_that_mean_other_tensors_are_not_believed():
    for seed in range(5):
        report = against(renamed(block(), seed), _with_shuffled_names(renamed(block(), seed), seed))
        assert not report.findings
        assert not unmatched(report)


def _with_shuffled_names(second, seed):
    names = [each.output[0] for each in second.graph.node[:-1]] + [each.name for each in second.graph.initializer]
    swapped = dict(zip(names, np.random.default_rng(seed).permutation(names).tolist(), strict=True))
    for each in second.graph.node:
        each.input[:], each.output[:] = ([swapped.get(n, n) for n in names] for names in (each.input, each.output))
    for each in second.graph.initializer:
        each.name = swapped[each.name]
    return second


REARRANGED = {
    "fused": block({"up0": [], "up": [node("Gemm", "residual w1 b1", "up")]}),
    "queries scaled": block(
        {"scores": [node("Div", "q eight", "small"), node("MatMul", "small kt", "scaled")], "scaled": []}
    ),
    "folded": block({"scores": [node("MatMul", "q kt", "scaled")], "scaled": []},
                    wq=normal(64, 64, seed=1) / 64, bq=normal(64, seed=9) / 1600),
    "spelled out": block({"active": [node("Max", "up zero", "active")]}, zero=np.float32(0)),
}  # fmt: skip


@pytest.mark.parametrize("kind", REARRANGED)
@pytest.mark.parametrize("convert", ["copy", "dynamic"])
def test_another_way_to_the_same_result_is_no_fault(kind, convert):
    assert not against(block(), renamed(CONVERTERS[convert](REARRANGED[kind]))).findings
    assert not against(REARRANGED[kind], renamed(CONVERTERS[convert](block()))).findings


@pytest.mark.parametrize("rename", [False, True])
@pytest.mark.parametrize(
    ("second", "culprits", "rule", "words"),
    [
        (block(eight=np.float32(4)), ["scaled"], "changed-constant", "8 became 4"),
        (block(wk=normal(64, 64, seed=2).T / 8), ["k0"], "changed", "on any CPU too"),
        (block(wv=normal(64, 64, seed=30) / 8), ["v0"], "changed-constant", "wv is different"),
        (block({"attention": [node("Softmax", "scaled", "attention", axis=0)]}), ["attention"], "changed-attribute",
         "axis is not set in the first model, and 0 in the second"),
        (block({"active": [node("Erf", "up", "active")]}), ["active"], "changed-op", "Erf in place of Relu"),
        (block({"active": [], "down": [node("MatMul", "up w2", "down")]}), ["active", "down"], "changed-op",
         "MatMul in place of Relu, MatMul"),
    ],
)  # fmt: skip
def test_a_change_is_named(second, culprits, rule, words, rename):
    report = against(block(), renamed(second) if rename else second)
    assert blamed(report) == culprits
    assert words in only(report, f"fault/{rule}").message


PCM = {"x": normal(4, 50) * 8000}


def scaling(divisor, *more):
    nodes = [node("Div", "x divisor", "scaled"), node("Tanh", "scaled", "active"), *more]
    return model(nodes, PCM, constants={"divisor": np.float32(divisor), "most": np.float32(20_000)})


@pytest.mark.parametrize("target", ["ort:cpu", "wgpu"])
def test_a_constant_that_the_converter_clipped_is_the_files_fault(target):
    report = against(scaling(32768), converters.float16(scaling(32768), max_finite_val=1e4), PCM, target=target)
    finding = only(report, "fault/changed-constant")
    assert (finding.nodes, finding.evidence.how, finding.fails) == (["scaled"], "clipped", True)
    assert "32768 became 10000" in finding.message


def test_a_clipped_constant_that_these_inputs_do_not_reach_is_a_hazard():
    first = scaling(8000, node("Clip", "active _ most", "y"))
    report = against(first, converters.float16(first, max_finite_val=1e4), PCM)
    assert report.passed
    assert only(report, "hazard/changed-constant").nodes == ["y"]


@pytest.mark.parametrize("kind", ["float16", "qdq"])
@pytest.mark.parametrize("scale", [1e-7, 1e-4, 1.0, 1e3])
def test_weights_that_are_only_rounded_have_not_changed(kind, scale):
    weights = {"w": normal(64, 64, seed=1) * np.float32(scale), "b": normal(64, seed=2) * np.float32(scale)}
    first = model([node("Gemm", "x w b", "y")], X, constants=weights)
    second = converters.float16(first) if kind == "float16" else converters.static(first, X, per_channel=True)
    assert "hazard/changed-constant" not in [finding.rule for finding in against(first, second).findings]


def test_a_flushed_weight_is_named():
    first = model([node("Mul", "x tiny", "y")], PCM, constants={"tiny": np.float32([1e-9] * 49 + [1e-4])})
    report = against(first, converters.float16(first, min_positive_val=1e-5), PCM)
    assert only(report, "fault/changed-constant").evidence.how == "flushed"


def test_a_wrong_kernel_is_not_laid_on_the_file():
    kernel = Path(__file__).parents[2] / "examples" / "kernels" / "naive_tanh.py"
    report = against(scaling(100), scaling(100), PCM, target="wgpu", kernels=[kernel])
    assert only(report, "fault/not-finite").nodes == ["active"]


def mistyped(nodes, declared=(), outputs=None):
    half = {"x": normal(2, 4).astype(np.float16)}
    constants = {"half": np.float16(0.5), "wide": np.float32(0.5), "scales": np.float16([1, 2]), "yes": np.array(True)}
    built = model(nodes, half, constants=constants)
    built.graph.value_info.extend(onnx.helper.make_tensor_value_info(n, TensorProto.FLOAT16, None) for n in declared)
    built.graph.output[0].type.tensor_type.elem_type = TensorProto.FLOAT16
    return built, half


MASKING = [
    node("Greater", "x half", "on"),
    node("Cast", "on", "mask", to=TensorProto.FLOAT),
    node("Mul", "x mask", "y"),
]
BRANCH = graph([node("Add", "x wide", "inner"), node("Neg", "inner", "result")], {})


@pytest.mark.parametrize(
    ("nodes", "declared", "culprit"),
    [
        (MASKING, ["mask"], "mask"),
        (MASKING, [], "mask"),
        (MASKING[::-1][1:] + MASKING[2:], [], "mask"),
        ([node("Add", "x wide", "y")], [], "y"),
        ([node("Resize", "x _ scales", "y")], [], "y"),
        ([node("Cast", "x", "y", to=TensorProto.FLOAT)], [], "y"),
        ([node("Shape", "x", "s"), node("ConstantOfShape", "s", "zeros"), node("Add", "x zeros", "y")], [], "zeros"),
        ([node("If", "yes", "y", then_branch=BRANCH, else_branch=graph([node("Neg", "x", "other")], {}))], [], "inner"),
    ],
)
def test_invalid_types_are_named_and_mended(nodes, declared, culprit, tmp_path):
    invalid, inputs = mistyped(nodes, declared)
    onnx.save(invalid, path := tmp_path / "invalid.onnx")
    with pytest.raises(Exception, match=r"[Tt]ype"):
        ort.InferenceSession(path)
    report = ortdiff.compare(invalid, inputs, "ort:cpu")
    assert [(finding.rule, finding.nodes) for finding in report.findings] == [("fault/invalid-types", [culprit])]
    assert invalid == onnx.load(path)
    assert ortdiff.fix(path, tmp_path / "fixed.onnx", inputs, "ort:cpu").passed
    assert ort.InferenceSession(tmp_path / "fixed.onnx").run(None, inputs)[0].dtype == np.float16


def test_a_valid_model_is_not_mended():
    blocked = converters.float16(block(), op_block_list=["Softmax", "Div"])
    assert not load_model(blocked).stated.mistyped


def test_a_file_in_onnx_runtimes_own_format_is_recognised(tmp_path):
    options = ort.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "model.ort"), 4
    ort.InferenceSession(typed(block()).SerializeToString(), options)
    with pytest.raises(OrtdiffError, match=r"own \.ort format.*give the \.onnx file"):
        ortdiff.compare(tmp_path / "model.ort")
