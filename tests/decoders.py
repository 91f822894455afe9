"""Toy decoders, and the loop that an application would write for them with plain ONNX Runtime."""

import json

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto, helper

from tests.models import graph, model, node, normal

VOCABULARY, WIDTH = 32, 8
PAST, PRESENT = "past_key_values.0.key", "present.0.key"
PROMPT = np.array([[3, 14, 15, 9]])


def declared(proto, **shapes):
    """With these shapes for its inputs; a dot in a name is written as two underscores."""
    for value in proto.graph.input:
        if shape := shapes.get(value.name.replace(".", "__")):
            value.CopyFrom(helper.make_tensor_value_info(value.name, value.type.tensor_type.elem_type, shape))
    return proto


def weights(dtype=np.float32):
    tables = {"E": normal(VOCABULARY, WIDTH, seed=1), "W": normal(WIDTH, VOCABULARY, seed=4), "half": np.float32(0.5)}
    return {name: value.astype(dtype) for name, value in tables.items()} | {"one": np.array([1])}


def _mixing(embedded, past=PAST, present=PRESENT, tag=""):
    """The next token depends on the last one and on every earlier one."""
    return [
        node("Concat", f"{past} {embedded}", present, f"append{tag}", axis=1),
        node("ReduceSum", f"{present} one", f"sum{tag}"),
        node("Softsign", f"sum{tag}", f"memory{tag}"),
        node("Add", f"{embedded} memory{tag}", f"mixed{tag}"),
    ]


def decoder(dtype=np.float32, before=(), after=(), constants=None, positions=False):
    """`before` leads from `looked_up` to `embedded`, and `after` from `mixed` to `hidden`."""
    nodes = [
        node("Gather", "E input_ids", "looked_up"),
        *(before or [node("Mul", "looked_up half", "embedded")]),
        *_mixing("embedded"),
        *(after or [node("Tanh", "mixed", "hidden")]),
        node("MatMul", "hidden W", "logits"),
    ]
    inputs = {"input_ids": PROMPT, "attention_mask": PROMPT, PAST: np.zeros((1, 0, WIDTH), dtype)}
    inputs |= {"position_ids": PROMPT} if positions else {}
    proto = model(nodes, inputs, f"logits {PRESENT}", weights(dtype) | (constants or {}))
    tokens = ["batch", "sequence"]
    return declared(
        proto, input_ids=tokens, position_ids=tokens, attention_mask=["batch", "total"],
        past_key_values__0__key=["batch", "past", WIDTH],
    )  # fmt: skip


def overflowing():
    """Its float16 sum of 3,000 for each token overflows at 22 tokens, the 19th step after `PROMPT`."""
    after = [
        node("Add", f"{PRESENT} level", "raised"),
        node("ReduceSum", "raised one", "total"),
        node("Div", "level total", "share"),
        node("Mul", "embedded share", "hidden"),
    ]
    return decoder(np.float16, after=after, constants={"level": np.float16(3000)})


def rotary(dtype):
    """Its angles come from positions in `dtype`."""
    before = [
        node("Cast", "position_ids", "position", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype))),
        node("Unsqueeze", "position two", "angle"),
        node("Cos", "angle", "turn"),
        node("Mul", "looked_up turn", "embedded"),
    ]
    return decoder(dtype, before, constants={"two": np.array([2])}, positions=True)


def quantised():
    """Its cache holds rounded values, one of which lies on a boundary only by chance."""
    before = [
        node("Tanh", "looked_up", "squashed"),
        node("QuantizeLinear", "squashed step zero", "whole"),
        node("DequantizeLinear", "whole step zero", "embedded"),
    ]
    return decoder(before=before, constants={"step": np.float32(1 / 64), "zero": np.uint8(128)})


def merged(folder):
    """An encoder and a merged decoder, whose second branch returns a placeholder for the encoder's keys."""
    cross, made = "past_key_values.0.encoder.key", "present.0.encoder.key"

    def branch(tag, keys, produce):
        nodes = [
            node("Gather", "E input_ids", f"embedded{tag}"),
            produce,
            *_mixing(f"embedded{tag}", present=f"present{tag}", tag=tag),
            node("ReduceSum", f"{keys} one", f"source{tag}"),
            node("Add", f"mixed{tag} source{tag}", f"hidden{tag}"),
            node("MatMul", f"hidden{tag} W", f"logits{tag}"),
        ]
        return graph(nodes, {}, f"logits{tag} present{tag} {produce.output[0]}")

    first = branch("_first", "keys", node("Tanh", "encoder_hidden_states", "keys"))
    later = branch("_later", cross, node("Neg", "nothing", "placeholder"))
    empty = np.zeros((1, 0, WIDTH), np.float32)
    inputs = {"input_ids": PROMPT, "encoder_hidden_states": empty, PAST: empty, cross: empty}
    choice = node("If", "use_cache_branch", f"logits {PRESENT} {made}", "if", then_branch=later, else_branch=first)
    proto = model([choice], inputs | {"use_cache_branch": np.array([True])}, None, weights() | {"nothing": empty})
    states = [1, "encoder_length", WIDTH]
    declared(
        proto, input_ids=[1, "sequence"], encoder_hidden_states=states,
        past_key_values__0__key=[1, "past", WIDTH], past_key_values__0__encoder__key=[1, "cached", WIDTH],
    )  # fmt: skip
    onnx.save(proto, folder / "decoder_model_merged.onnx")
    nodes = [node("Gather", "E input_ids", "words"), node("Cos", "words", "last_hidden_state", "encode")]
    encoder = declared(model(nodes, {"input_ids": PROMPT}, None, {"E": weights()["E"]}), input_ids=[1, "length"])
    onnx.save(encoder, folder / "encoder_model.onnx")
    write_tokenizer(folder, decoder_start_token_id=2)
    return folder / "decoder_model_merged.onnx"


def static_cache(slots=16):
    """GroupQueryAttention with a cache of fixed size, and its lengths as inputs."""
    cache = np.zeros((1, 1, slots, 16), np.float32)
    inputs = {"input_ids": PROMPT, "past_key": cache, "past_value": cache}
    inputs |= {"seqlens_k": np.int32([3]), "total": np.array(4, np.int32)}
    attention = node(
        "GroupQueryAttention", "x x x past_key past_value seqlens_k total", "attended present_key present_value",
        domain="com.microsoft", num_heads=1, kv_num_heads=1, scale=0.01,
    )  # fmt: skip
    nodes = [node("Gather", "E input_ids", "x"), attention, node("MatMul", "attended W", "logits")]
    constants = {"E": normal(VOCABULARY, 16, seed=1), "W": normal(16, VOCABULARY, seed=2)}
    proto = declared(model(nodes, inputs, "logits present_key present_value", constants), input_ids=[1, "sequence"])
    for output in proto.graph.output:
        output.type.tensor_type.elem_type = TensorProto.FLOAT
    return proto, inputs


def write_tokenizer(folder, **config):
    """Token n is the word `wn`."""
    words = {"type": "WordLevel", "vocab": {f"w{n}": n for n in range(VOCABULARY)}, "unk_token": "w0"}
    description = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "WhitespaceSplit"}, "model": words}
    (folder / "tokenizer.json").write_text(json.dumps(description))
    (folder / "config.json").write_text(json.dumps(config))


def plain_loop(proto, count, prompt=PROMPT):
    session = ort.InferenceSession(proto.SerializeToString())
    dtype = helper.tensor_dtype_to_np_dtype(proto.graph.input[2].type.tensor_type.elem_type)
    past, ids, tokens = np.zeros((1, 0, WIDTH), dtype), prompt, []
    for _ in range(count):
        total = past.shape[1] + ids.shape[1]
        feeds = {"input_ids": ids, "attention_mask": np.ones((1, total), np.int64), PAST: past}
        feeds["position_ids"] = np.arange(past.shape[1], total)[None]
        logits, past = session.run(None, {value.name: feeds[value.name] for value in session.get_inputs()})
        tokens.append(int(logits[0, -1].argmax()))
        ids = np.array([tokens[-1:]])
    return tokens
