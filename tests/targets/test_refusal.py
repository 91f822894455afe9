"""Would the runtime load the file as it is? Plain ONNX Runtime is the judge."""

import onnx
import onnxruntime as ort
import pytest

from ortdiff.model.load import load_model
from ortdiff.targets import open_target
from ortdiff.targets.base import TargetSettings
from ortdiff.targets.jobs import Reply
from ortdiff.targets.trials import Trials
from tests.models import graph, model, node, normal
from tests.runtimes import piece_of, start

FEEDS = {"x": normal(2)}


def variant(ir_version=9, opset=17, imports=(), names=("a", "b"), first=None):
    proto = model([first or node("Neg", "x", "a"), node("Abs", "a", "y")], FEEDS, opset=opset)
    proto.ir_version = ir_version
    proto.opset_import.extend(onnx.helper.make_opsetid(*pair) for pair in imports)
    for step, name in zip(proto.graph.node, names, strict=True):
        step.name = name
    return proto


def branching(then_names, else_names):
    branches = {
        key: graph([node("Neg", "x", f"{key}1", names[0]), node("Abs", f"{key}1", f"{key}2", names[1])], {})
        for key, names in {"then_branch": then_names, "else_branch": else_names}.items()
    }
    return model([node("If", "c", "y", "a", **branches)], FEEDS, constants={"c": True})


def without_ir_version():
    proto = variant()
    proto.ClearField("ir_version")
    return proto


def loads(proto):
    try:
        ort.InferenceSession(proto.SerializeToString())
    except Exception:
        return False
    return True


@pytest.mark.parametrize(
    ("proto", "cause"),
    [
        (variant(), None),
        (variant(ir_version=10, opset=21), None),
        (variant(ir_version=99), "ir-version"),
        (without_ir_version(), "ir-version"),
        (variant(opset=99), "opset"),
        (variant(imports=[("ai.onnx.ml", 99)]), "opset"),
        (variant(imports=[("my.domain", 7)]), None),
        (variant(names=("same", "same")), "node-names"),
        (variant(names=("", "")), None),
        (variant(names=("same", "same"), first=node("Constant", "", "a", value_float=1.0)), None),
        (branching("ab", "ab"), None),
        (branching("ab", "bb"), "node-names"),
    ],
)
def test_it_refuses_what_plain_onnxruntime_refuses(proto, cause):
    refusal = open_target("ort:cpu", TargetSettings()).refusal(load_model(proto))
    assert (refusal and refusal.cause) == cause
    assert loads(proto) == (cause is None)


def test_every_refusal_has_the_runtimes_words_and_its_limit():
    with start("ort-webgpu") as target:
        ir, opset, names = target.refusals(load_model(variant(ir_version=99, opset=99, names=("same", "same"))))
        assert target.run(piece_of(variant(opset=99)), FEEDS).error is None  # the adapted copy still runs
    assert "IR version: 99" in ir.reason and ".cc:" not in ir.reason + opset.reason
    assert loads(variant(ir_version=ir.highest)) and not loads(variant(ir_version=ir.highest + 1))
    assert loads(variant(opset=opset.highest)) and not loads(variant(opset=opset.highest + 1))
    assert (ir.stated, opset.stated, names.name) == (99, 99, "same") and "same" in names.reason


def test_a_runtime_that_gives_no_reason_is_asked_version_by_version_and_only_when_in_doubt():
    asked = []

    def old_release(job):
        asked.append(job.model)
        takes = job.model.ir_version <= 10 and job.model.opset_import[0].version <= 21
        return Reply() if takes else Reply(error="8351024", loaded=False)

    trials = Trials(old_release)
    assert trials.refusals(load_model(variant())) == [] and not asked
    for _ in range(2):
        found = trials.refusals(load_model(variant(ir_version=14, opset=24)))
        assert [(refusal.stated, refusal.highest) for refusal in found] == [(14, 10), (24, 21)]
    assert len(asked) == 7
