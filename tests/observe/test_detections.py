"""Whole comparisons of models that select: healthy ones pass, biased ones fail, and none ends in an error."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto

import ortdiff
from ortdiff.report.verdict import verdict_text
from tests.adapters import require_f16_runtime
from tests.models import graph, model, node, normal
from tests.standards import plain
from tests.tampering import blamed, case, compare_tampered, failing

HEADS = {
    "queries": [
        node("ReduceMax", "l", "best", axes=[1], keepdims=0),
        node("TopK", "best k", "v i"),
        node("Gather", "f i", "y"),
    ],
    "flattened": [node("Reshape", "l flat", "r"), node("Sigmoid", "r", "p"), node("TopK", "p k", "v y")],
    "classes": [node("ArgMax", "l", "y", axis=1)],
    "mask": [node("Sigmoid", "l", "p"), node("Greater", "p half", "y")],
    "pixels": [node("Sigmoid", "l", "p"), node("Mul", "p white", "m"), node("Cast", "m", "y", to=TensorProto.UINT8)],
}


def network(head, dtype, bias=0.0):
    nodes = node("MatMul", "x w", "h"), node("Tanh", "h", "f"), node("MatMul", "f u", "g"), node("Add", "g bias", "l")
    weights = {"w": normal(32, 32, seed=1) / 6, "u": normal(32, 8, seed=2) / 6, "half": 0.5, "white": 255}
    weights["bias"] = bias * (np.arange(8) == 3)
    constants = {name: np.asarray(value, np.float16).astype(dtype) for name, value in weights.items()}
    return case(
        *nodes, *HEADS[head], x=normal(3000, 32).astype(dtype), k=np.int64([200]), flat=np.int64([-1]), **constants
    )


@pytest.mark.parametrize("head", HEADS)
def test_a_healthy_float16_head_passes_and_the_verdict_counts_its_ties(head):
    report = ortdiff.compare(*network(head, np.float16), require_f16_runtime())
    assert report.passed
    assert f"near-ties changed {report.outputs[0].ties:,} decision" in verdict_text(report)


@pytest.mark.parametrize("head", ["flattened", "classes", "mask", "pixels"])
@pytest.mark.parametrize(("bias", "passes"), [(0, True), (0.05, False)])
def test_a_bias_within_tolerance_is_no_tie(head, bias, passes):
    report = ortdiff.compare(*network(head, np.float32), "ort:cpu", against=network(head, np.float16, bias)[0])
    assert report.outputs[-1].within_tolerance == passes


def test_a_second_model_whose_operand_cannot_be_seen_may_tie_too():
    first, feeds = network("classes", np.float32)
    second = network("classes", np.float16)[0]
    del second.graph.node[3]
    second.graph.node[3].input[0] = second.graph.node[2].output[0] = "other"
    assert ortdiff.compare(first, feeds, "ort:cpu", against=second).passed


def test_the_verdict_says_that_an_output_was_empty():
    nodes = node("Sigmoid", "x", "p"), node("Greater", "p limit", "g"), node("Compress", "p g", "scores")
    report = ortdiff.compare(*case(*nodes, x=normal(9), limit=np.float32(0.99)), "ort:cpu")
    assert report.passed
    assert "scores was empty" in verdict_text(report)


def test_a_large_branch_whose_if_is_wrong_only_as_shipped_is_blamed():
    """ONNX Runtime's WebGPU provider gives zeros for the If around the suppression in torchvision's detectors."""
    chain = [node("Neg", f"n{k - 1}" if k else "t", f"n{k}") for k in range(10)]
    branches = {"then_branch": graph(chain, {}), "else_branch": graph([node("Abs", "t", "e")], {})}
    nodes = node("Tanh", "x", "t"), node("If", "yes", "kept", **branches), node("Exp", "kept", "y")
    report = compare_tampered(
        *case(*nodes, x=normal(12), yes=np.array(True)), {"kept": np.zeros_like}, target="ort:cpu"
    )
    assert (blamed(report), report.findings[0].effect) == (["kept"], 1)


def test_the_reference_follows_a_tie_also_where_it_has_run_ahead(monkeypatch):
    monkeypatch.setattr("ortdiff.observe.schedule.SLICE_NODES", 2)
    tail = [node("Neg", f"n{k - 1}" if k else "y", f"n{k}") for k in range(9)]
    proto, feeds = network("queries", np.float16)
    proto.graph.node.extend(tail)
    proto.graph.output[0].name = "n8"
    report = ortdiff.compare(proto, feeds, "wgpu")
    assert report.outputs[0].ties
    assert {each.verdict for each in report.nodes[-9:]} == {"ok"}


SELECTIONS = {
    "NonZero": [node("Greater", "s limit", "g"), node("NonZero", "g", "nz"), node("Squeeze", "nz zero", "at")],
    "Compress": [node("Greater", "s limit", "g"), node("Compress", "order g", "at", axis=0)],
    "Unique": [node("Mul", "s four", "m"), node("Floor", "m", "l"), node("Unique", "l", "u at")],
    "TopK": [node("Shape", "s", "n"), node("Min", "n most", "k"), node("TopK", "s k", "v at")],
    "NonMaxSuppression": [
        node("Unsqueeze", "s lead", "s3"),
        node("Unsqueeze", "b zero", "b3"),
        node("NonMaxSuppression", "b3 s3 most overlap limit", "chosen"),
        node("Gather", "chosen two", "at", axis=1),
    ],
}


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from(sorted(SELECTIONS)), min_size=1, max_size=3),
    st.sampled_from([0.0, 0.5, 0.5000001, 0.8, 2.0]),
    st.sampled_from([1, 3, 2**32 + 1, 2**63 - 1]),
    st.sampled_from(
        [None, np.zeros_like, np.flip, lambda s: s * np.nan, lambda s: s[1:], lambda s: np.nextafter(s, 2)]
    ),
    st.booleans(),
    st.sampled_from([None, "cosine>=0.9"]),
    st.integers(1, 12),
)
def test_shapes_that_depend_on_the_data_end_in_a_verdict(stages, limit, most, fault, only_as_shipped, require, size):
    nodes = [node("Sigmoid", "x", "s0"), node("Abs", "boxes", "b0")]
    constants = {
        "limit": np.float32([limit]),
        "most": np.int64([most]),
        "overlap": np.float32([0.3]),
        "four": np.float32(4),
    }
    constants |= {"zero": np.int64([0]), "two": np.int64(2), "lead": np.int64([0, 1]), "order": np.arange(size)}
    for number, stage in enumerate(stages):
        for each in [*SELECTIONS[stage], node("Gather", "s at", "next_s"), node("Gather", "b at", "next_b")]:
            names = [
                " ".join(
                    name if name in constants else f"{name[5:]}{number + 1}" if "next" in name else f"{name}{number}"
                    for name in side
                )
                for side in (each.input, each.output)
            ]
            nodes.append(node(each.op_type, *names))
            nodes[-1].attribute.extend(each.attribute)
    nodes.append(node("Concat", f"b{len(stages)} b{len(stages)}", "y", axis=1))
    feeds = {"x": normal(size, seed=size).round(0), "boxes": normal(size, 4)}
    proto = model(nodes, feeds, f"y s{len(stages)} at{len(stages) - 1}", constants)
    faults = {"s0": fault} if fault else {}
    report = compare_tampered(
        proto, feeds, faults, lambda piece: piece.as_shipped or not only_as_shipped, target="ort:cpu", require=require
    )
    assert [output.shape for output in report.outputs] in (
        [],
        [list(each.shape) for each in plain(proto, feeds).values()],
    ) or fault
    assert fault or not failing(report)
