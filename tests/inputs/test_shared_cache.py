"""onnxruntime-genai gives a cache one buffer as both its past and its present."""

import json

import numpy as np
import onnx
import pytest

import ortdiff
from ortdiff.targets.runners import BoundRunner
from ortdiff.targets.runtime_session import RuntimeSession
from tests import decoders
from tests.models import model, node, normal
from tests.runtimes import require


def saved(folder, shares):
    empty = np.zeros((1, 1, 0, 16), np.float32)
    inputs = {"input_ids": decoders.PROMPT, "attention_mask": decoders.PROMPT, "past_key": empty, "past_value": empty}
    attention = node(
        "GroupQueryAttention", "x x x past_key past_value last total", "attended present_key present_value",
        domain="com.microsoft", num_heads=1, kv_num_heads=1, scale=0.01,
    )  # fmt: skip
    nodes = [
        node("ReduceSum", "attention_mask second", "count", keepdims=0),
        node("Cast", "count", "total", to=onnx.TensorProto.INT32),
        node("Sub", "total one", "last"),
        node("Gather", "E input_ids", "x"),
        attention,
        node("MatMul", "attended W", "logits"),
    ]
    constants = {"E": normal(32, 16, seed=1), "W": normal(16, 32, seed=2), "second": np.int64([1]), "one": np.int32(1)}
    proto, cache = model(nodes, inputs, "logits present_key present_value", constants), [1, 1, "past", 16]
    decoders.declared(proto, input_ids=[1, "sequence"], attention_mask=[1, "total"], past_key=cache, past_value=cache)
    onnx.save(proto, folder / "model.onnx")
    (folder / "genai_config.json").write_text(json.dumps({"search": {"past_present_share_buffer": shares}}))
    return folder / "model.onnx", {"input_ids": decoders.PROMPT}


@pytest.mark.parametrize("target", ["ort:cpu", "ort-webgpu"])
def test_the_text_is_the_same_in_a_shared_buffer(tmp_path, target, monkeypatch):
    lengths, run = [], RuntimeSession.run

    def reading_the_cache(self, feeds, wanted, *, carry=None):
        outcome = run(self, feeds, [*wanted, *(carry or ())], carry=carry)
        lengths.extend([outcome.tensors.pop(name).shape[2] for name in carry or ()][:1])
        return outcome

    monkeypatch.setattr(
        RuntimeSession, "run", lambda *given, **more: (reading_the_cache if more else run)(*given, **more)
    )
    for shares, expected in ((True, [9] * 5), (False, [4, 5, 6, 7, 8])):
        lengths.clear()
        report = ortdiff.compare(*saved(tmp_path, shares), require(target), generate=5)
        assert report.passed and report.generation.target == report.generation.reference
        assert lengths == expected


def test_a_kernel_that_is_wrong_only_in_place_is_found(tmp_path, monkeypatch):
    run = BoundRunner.run

    def spoiling(self, job):
        outputs = run(self, job)
        self._bound["past_value"].update_inplace(np.zeros(self._bound["past_value"].shape(), np.float32))
        return outputs

    monkeypatch.setattr(BoundRunner, "run", spoiling)
    report = ortdiff.compare(*saved(tmp_path, True), "ort:cpu", generate=4)
    assert [finding.rule for finding in report.findings if finding.fails] == ["fault/carried-cache"]
