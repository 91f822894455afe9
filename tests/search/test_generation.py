import json
import tracemalloc
from xml.etree import ElementTree

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import ortdiff
from ortdiff.errors import OrtdiffError
from ortdiff.model.inputs.stepping import Decoder
from ortdiff.model.load import load_model
from ortdiff.targets.base import Session, Target
from ortdiff.targets.runtime_session import RuntimeSession
from tests import decoders
from tests.decoders import PAST, PRESENT, PROMPT, WIDTH, decoder, plain_loop
from tests.models import model, node, normal
from tests.runtimes import RECENT_WEB, require
from tests.tampering import Tampered, blamed, compare_tampered, throws


def generate(proto, count, target="ort:cpu", inputs=None, **options):
    inputs = {"input_ids": PROMPT} if inputs is None and "text" not in options else inputs
    return ortdiff.compare(proto, inputs, target, config=False, generate=count, workaround=False, **options)


def tampered(proto, count, faults, inputs=None, **options):
    inputs = {"input_ids": PROMPT} if inputs is None and "text" not in options else inputs
    return compare_tampered(proto, inputs, faults, generate=count, config=False, **{"target": "ort:cpu"} | options)


def from_length(length, change):
    """A fault of the node that appends to the cache, once that is so long."""
    return lambda cache: change(cache) if cache.shape[1] >= length else cache


def failing(report):
    return {finding.rule: finding for finding in report.findings if finding.fails}


@pytest.mark.parametrize("target", ["ort:cpu", "wgpu", "ort-webgpu", RECENT_WEB, None])
def test_a_healthy_decoder_gives_the_tokens_of_a_plain_loop_on_every_target(target):
    report = generate(decoder(), 12, require(target) if target in ("ort-webgpu", RECENT_WEB) else target)
    generation, tokens = report.to_dict()["generation"], plain_loop(decoder(), 12)
    assert len(set(tokens)) > 3
    assert report.passed
    assert (generation["reference"], generation["target"], generation["first_difference"]) == (tokens, tokens, None)
    assert len(generation["errors"]) == 12
    assert generation["on"] == (target or "ort-webgpu")
    assert report.input_sets == ()  # nothing but the prompt was compared node by node


@pytest.mark.parametrize("target", ["ort-webgpu", "wgpu"])
def test_an_overflow_at_a_late_token_is_found_there_and_not_before(target, tmp_path):
    target = require(target) if target != "wgpu" else target
    assert generate(decoders.overflowing(), 18, target).passed
    files = {"junit": tmp_path / "r.xml", "markdown": tmp_path / "r.md"}
    report = generate(decoders.overflowing(), 30, target, **files)
    assert (report.passed, report.generation.first_wrong) == (False, 18)
    assert blamed(report, "precision") == ["total"]
    assert report.input_sets[failing(report)["precision/overflow"].input_set] == "generated token 19"
    for text in (str(report), files["markdown"].read_text(), files["junit"].read_text()):
        assert "wrong from token 19" in text
    assert ElementTree.parse(files["junit"]).getroot().get("failures") == "2"


def test_the_saved_steps_let_fix_repair_a_late_token(tmp_path):
    onnx.save(decoders.overflowing(), tmp_path / "model.onnx")
    assert not generate(tmp_path / "model.onnx", 30, "wgpu", save_inputs=tmp_path / "steps").passed
    fixed = tmp_path / "fixed.onnx"
    ortdiff.fix(tmp_path / "model.onnx", output=fixed, inputs=tmp_path / "steps", target="wgpu", config=False)
    assert generate(fixed, 30, "wgpu").passed


def test_after_the_first_wrong_step_the_target_goes_its_own_way():
    flipped = decoder(after=[node("Tanh", "mixed", "squashed"), node("Neg", "squashed", "hidden")])
    report = tampered(decoder(), 8, {"hidden": np.negative})
    assert blamed(report) == ["hidden"]
    assert (report.generation.reference, report.generation.target) == (plain_loop(decoder(), 8), plain_loop(flipped, 8))
    assert report.generation.first_difference == report.generation.first_wrong == 0


def twins():
    """Token 31 scores a hair less than the token that is chosen third."""
    table, third = decoders.weights()["W"], plain_loop(decoder(), 3)[-1]
    table[:, 31] = table[:, third] * np.float32(1 - 2e-7)
    return decoder(constants={"W": table}), third


def nudge(logits):
    logits[..., 31] *= np.float32(1 + 5e-7)
    return logits


def test_a_near_tie_is_no_failure_and_the_target_goes_on_with_the_references_token():
    proto, third = twins()
    report, tokens = tampered(proto, 10, {"logits": nudge}), plain_loop(proto, 10)
    assert report.passed
    assert report.generation.target == [31 if token == third else token for token in tokens]
    assert [tie.step for tie in report.generation.near_ties] == [n for n, token in enumerate(tokens) if token == third]
    assert (report.generation.first_difference, report.generation.first_wrong) == (tokens.index(third), None)
    assert "near-ties at token" in str(report)


def test_a_bound_on_top1_is_one_on_all_the_tokens():
    proto, third = twins()
    share = 1 - plain_loop(proto, 10).count(third) / 10
    assert tampered(proto, 10, {"logits": nudge}, require=f"top1>={share - 0.05}").passed
    assert not tampered(proto, 10, {"logits": nudge}, require=f"top1>={share + 0.05}").passed


def test_a_chance_flip_that_stays_in_the_cache_is_within_the_floor():
    table, second = decoders.weights()["E"], plain_loop(decoders.quantised(), 1)[0]
    assert second not in PROMPT
    table[second, 0] = np.arctanh(np.float64(20.5 - 2e-6) / 64)
    proto = decoders.quantised()
    next(t for t in proto.graph.initializer if t.name == "E").raw_data = table.tobytes()
    faults = {"squashed": lambda values: values * np.float32(1 + 3e-7)}
    report = tampered(proto, 8, faults)
    assert min(report.generation.errors[1:3]) > 2e-3 > report.generation.errors[0]
    assert (report.passed, report.generation.first_wrong) == (True, None)
    assert not tampered(proto, 8, faults, atol=1e-3).passed  # an explicit tolerance has no floor
    assert blamed(tampered(proto, 8, {"append": from_length(7, lambda cache: cache * 1.5)})) == ["append"]


def test_a_kernel_of_later_steps_is_named_though_the_logits_stay_within_tolerance():
    report = tampered(decoder(), 6, {"logits": lambda x: x * np.float32(1.0005 if x.shape[1] == 1 else 1)})
    assert (blamed(report), report.generation.first_wrong) == (["logits"], None)


def test_a_cache_that_is_written_wrong_is_traced_to_the_step_that_wrote_it():
    proto = decoder()
    proto.graph.node.append(node("Neg", PRESENT, "negated"))
    proto.graph.node.append(node("Neg", "negated", "present.1.key", "store"))
    proto.graph.output[1].name = "present.1.key"
    for names in (*(n.input for n in proto.graph.node),):
        names[:] = [name.replace(PAST, "past_key_values.1.key") for name in names]
    proto.graph.input[2].name = "past_key_values.1.key"
    report = tampered(proto, 8, {"store": lambda cache: cache * (1.5 if cache.shape[1] == 6 else 1)})
    assert (blamed(report), report.generation.first_wrong) == (["store"], 3)
    assert report.input_sets[failing(report)["fault/wrong-values"].input_set] == "generated token 3"


def test_a_step_at_which_the_target_throws_ends_its_text():
    report = tampered(decoder(), 8, {"append": from_length(7, throws)})
    generation = report.generation
    assert blamed(report) == ["append"]
    assert (generation.target, generation.first_difference) == (generation.reference[:3], 3)
    assert generation.errors == [0, 0, 0, None]


def test_a_cache_that_spoils_only_on_the_device_is_a_fault(monkeypatch):
    class Leaky(Session):
        def _run(self, feeds, wanted, moves):
            self._held = {name: value * 0 if value.shape[1] == 6 else value for name, value in self._held.items()}
            return super()._run(feeds, wanted, moves)

    monkeypatch.setattr(Tampered, "open", lambda self, piece, carried=None: Leaky(self, piece, carried))
    report = tampered(decoder(), 8, {})
    assert list(failing(report)) == ["fault/carried-cache"]
    assert "at generated token 4" in str(report)


def test_an_error_that_only_builds_up_fails_too():
    report = tampered(decoder(np.float16), 60, {"append": lambda cache: cache * np.float16(1.004)})
    assert report.generation.first_wrong > 5
    assert "builds up" in failing(report)["output/generation"].message


def test_the_cache_stays_with_the_runtime(monkeypatch):
    crossing, real = [], RuntimeSession._run

    def run(self, feeds, wanted, moves):
        crossing.extend({*feeds, *wanted} & {PAST, PRESENT} if moves else ())
        return real(self, feeds, wanted, moves)

    monkeypatch.setattr(RuntimeSession, "_run", run)
    generate(decoder(), 5)
    assert crossing == [PAST]  # the empty one, at the first step


def test_memory_does_not_grow_with_the_logits_of_every_step():
    table = np.pad(decoders.weights()["W"], [(0, 0), (0, 50_000)])
    proto, peaks = decoder(constants={"W": table}), []
    for count in (2, 5, 100):
        tracemalloc.start()
        generate(proto, count)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 10 * table[0].nbytes


@pytest.mark.parametrize(("dtype", "is_wrong"), [(np.float16, True), (np.float32, False)])
def test_the_far_position_breaks_float16_angles_only(dtype, is_wrong):
    report = generate(decoders.rotary(dtype), 4, "wgpu")
    assert report.generation.reference == plain_loop(decoders.rotary(dtype), 4)
    assert (report.generation.first_wrong, report.generation.far.position) == (None, 5001)
    assert (report.generation.far.is_wrong, report.passed) == (is_wrong, not is_wrong)
    assert blamed(report, "precision") == ["position"] * is_wrong


def test_the_far_position_stays_within_the_models_context(tmp_path):
    onnx.save(decoders.rotary(np.float16), tmp_path / "model.onnx")
    (tmp_path / "config.json").write_text('{"max_position_embeddings": 512}')
    report = generate(tmp_path / "model.onnx", 2, "wgpu")
    assert (report.passed, report.generation.far.position) == (True, 511)


def test_without_positions_the_cache_is_repeated_up_to_the_far_position(tmp_path):
    onnx.save(decoder(), tmp_path / "model.onnx")
    (tmp_path / "config.json").write_text('{"max_position_embeddings": 4096}')
    report = tampered(tmp_path / "model.onnx", 2, {"append": from_length(2052, np.negative)})
    assert (blamed(report), report.generation.far.position) == (["append"], 2051)
    assert "with position 2,051" in str(report)


def test_angles_that_come_from_the_caches_length_are_probed_without_any_configuration():
    before = [
        node("Shape", "attention_mask", "length", start=1),
        node("Sub", "length one", "last"),
        node("Cast", "last", "position", to=onnx.TensorProto.FLOAT16),
        node("Sin", "position", "turn"),
        node("Mul", "looked_up turn", "embedded"),
    ]
    report = generate(decoder(np.float16, before), 2, "wgpu")
    assert (report.generation.far.is_wrong, report.passed) == (True, False)
    assert generate(decoders.overflowing(), 2, "wgpu").generation.far is None


def test_text_ends_at_the_end_token_and_is_shown_as_text(tmp_path):
    tokens = plain_loop(decoder(), 12)
    end = next(token for token in tokens[3:] if token not in tokens[:3])
    onnx.save(decoder(), tmp_path / "model.onnx")
    decoders.write_tokenizer(tmp_path, eos_token_id=end)
    (tmp_path / "ortdiff.toml").write_text("generate = 12")
    report = ortdiff.compare(
        tmp_path / "model.onnx", None, "ort:cpu", config=tmp_path / "ortdiff.toml", text="w3 w14 w15 w9"
    )
    words = " ".join(f"w{token}" for token in tokens[: tokens.index(end) + 1])
    assert report.generation.reference_text == report.generation.target_text == words
    assert words in str(report)


def plain_translation(path, source, count):
    states = ort.InferenceSession(path.with_name("encoder_model.onnx")).run(None, {"input_ids": source})[0]
    session, tokens = ort.InferenceSession(path), [2]
    past = keys = np.zeros((1, 0, WIDTH), np.float32)
    for step in range(count):
        values = np.array([tokens[-1:]]), states, past, keys, np.array([step > 0])
        logits, past, made = session.run(None, dict(zip((i.name for i in session.get_inputs()), values, strict=True)))
        keys = keys if step else made
        tokens.append(int(logits.argmax()))
    return tokens[1:]


@pytest.mark.parametrize("target", ["ort-webgpu", "wgpu"])
def test_a_merged_decoder_keeps_the_encoders_keys_of_its_first_step(target, tmp_path):
    path = decoders.merged(tmp_path)
    report = generate(path, 8, require(target) if target != "wgpu" else target, text="w3 w14 w15 w9")
    assert report.passed
    assert report.generation.target == report.generation.reference == plain_translation(path, PROMPT, 8)


def test_a_wrong_encoder_is_named(tmp_path):
    report = tampered(decoders.merged(tmp_path), 4, {"encode": np.negative}, text="w3 w14", html=tmp_path / "r.html")
    assert (blamed(report), report.generation.first_wrong) == (["encode"], 0)
    assert "with encoder_model.onnx" in " ".join(str(report).split())


def test_a_fault_in_the_branch_with_a_cache_is_named(tmp_path):
    report = tampered(decoders.merged(tmp_path), 4, {"memory_later": np.negative}, text="w3 w14", target="wgpu")
    assert (blamed(report), report.generation.first_wrong) == (["memory_later"], 1)


@pytest.mark.parametrize("first_total", [4, 16])
def test_a_cache_of_fixed_size_is_filled_and_no_more(first_total):
    proto, feeds = decoders.static_cache(slots=16)
    feeds["total"] = np.array(first_total, np.int32)
    report = generate(proto, 50, require("ort-webgpu"), feeds)
    session, tokens = ort.InferenceSession(proto.SerializeToString()), []
    for total in range(4, 17):
        feeds |= {"seqlens_k": np.int32([total - 1]), "total": np.array(max(total, first_total), np.int32)}
        logits, feeds["past_key"], feeds["past_value"] = session.run(None, feeds)
        tokens.append(int(logits[0, -1].argmax()))
        feeds["input_ids"] = np.array([tokens[-1:]])
    assert (report.passed, report.generation.target) == (True, tokens)
    assert "The model's context is full after 13 new tokens." in report.notes


def test_a_second_model_decodes_against_the_first():
    assert generate(decoder(), 6, "wgpu", against=decoder(np.float16)).passed
    wide = onnx.ModelProto.FromString(decoders.overflowing().SerializeToString())
    for tensor in wide.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT16:
            tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor).astype("f"), tensor.name))
    wide.graph.input[2].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    report = generate(wide, 30, "wgpu", against=decoders.overflowing())
    assert (blamed(report, "precision"), report.generation.first_wrong) == (["total"], 18)


def test_a_decoder_without_a_cache_reads_the_whole_text_at_each_step():
    nodes = [node("Gather", "E input_ids", "e"), node("CumSum", "e axis", "sum"), node("MatMul", "sum W", "logits")]
    table = decoders.weights()
    proto = model(nodes, {"input_ids": PROMPT}, None, {"E": table["E"], "W": table["W"], "axis": np.array(1)})
    text = PROMPT[0].tolist()
    for _ in range(6):
        text.append(int((table["E"][text].sum(0) @ table["W"]).argmax()))
    assert generate(decoders.declared(proto, input_ids=[1, "length"]), 6).generation.target == text[4:]


def test_each_text_of_a_padded_batch_goes_on_from_its_own_last_token():
    stepper = Decoder(load_model(decoders.rotary(np.float32)))
    mask = np.array([[1, 1, 1], [1, 1, 0], [0, 1, 1]])
    feeds = {"input_ids": mask, "attention_mask": mask, "position_ids": (mask.cumsum(1) - 1) * mask}
    logits = normal(3, 3, 5)
    np.testing.assert_array_equal(stepper.last_rows(logits, feeds), [logits[0, 2], logits[1, 1], logits[2, 2]])
    after = stepper.after(feeds, np.array([7, 8, 9]))
    assert (after["input_ids"].tolist(), after["position_ids"].tolist()) == ([[7], [8], [9]], [[3], [2], [2]])
    assert after["attention_mask"].tolist() == [[1, 1, 1, 1], [1, 1, 0, 1], [0, 1, 1, 1]]


def test_it_needs_no_inputs():
    report = ortdiff.compare(decoder(), None, "ort:cpu", config=False, generate=3)
    assert (report.passed, len(json.loads(json.dumps(report.to_dict()))["generation"]["target"])) == (True, 3)


@pytest.mark.parametrize(
    ("proto", "count", "message"),
    [
        (model([node("Neg", "x", "logits")], {"x": normal(2)}), 4, "takes tokens as 'input_ids'"),
        (model([node("Neg", "input_ids", "states")], {"input_ids": PROMPT}), 4, "name the decoder"),
        (model([node("Neg", "input_ids", "logits")], {"input_ids": PROMPT}), 4, "needs a cache, or a free length"),
        (decoder(), 0, "from 1 to"),
    ],
)
def test_what_cannot_generate_is_refused_before_any_target_starts(proto, count, message, monkeypatch):
    monkeypatch.setattr(Target, "__enter__", lambda self: pytest.fail("a target was started"))
    with pytest.raises(OrtdiffError, match=message):
        ortdiff.compare(proto, None, "ort:cpu", config=False, generate=count)


def test_every_position_of_the_prompt_counts_for_the_first_step():
    def spoil_first_position(logits):
        logits[:, :-1] *= -1
        return logits

    assert tampered(decoder(), 3, {"logits": spoil_first_position}).generation.first_wrong == 0


def test_a_near_tie_with_the_end_token_ends_nothing(tmp_path):
    proto, _ = twins()
    onnx.save(proto, tmp_path / "model.onnx")
    decoders.write_tokenizer(tmp_path, eos_token_id=31)
    report = tampered(tmp_path / "model.onnx", 10, {"logits": nudge})
    assert len(report.generation.target) == 10
