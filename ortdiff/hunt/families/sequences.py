"""Ops that carry a state along a sequence, and the Fourier transform."""

import numpy as np

from ortdiff.hunt import values
from ortdiff.hunt.draw import FLOATS, MICROSOFT, Draw, Inputs, recipe
from ortdiff.model.graph import Array


@recipe("LSTM GRU", weight=3)
def recurrent(d: Draw) -> Inputs:
    d.styles, is_lstm = values.TAME, d.op == "LSTM"
    steps, batch = d.size("steps", high=17), d.size("batch", 2, high=5)
    inner, hidden = d.size("input size", high=66), d.size("hidden_size", 4, high=66)
    ways = 2 if d.attribute("direction", ("forward", "reverse", "bidirectional")) == "bidirectional" else 1
    gates = hidden * (4 if is_lstm else 3)
    d.attributes["hidden_size"] = hidden
    d.attribute("clip", (0.0, 0.5), 0.15)
    d.switch("input_forget", 0.15)
    d.switch("linear_before_reset")
    if (activation := d.pick("activations", ("Tanh", "Relu", "Sigmoid"), 0.15)) != "Tanh":
        d.attributes["activations"] = ["Sigmoid", activation, "Tanh"][: 2 + is_lstm] * ways
    d.outputs = [not d.flag("no Y", 0.15), True, *[d.flag("Y_c")] * is_lstm]
    lengths = d.chance("lengths").integers(1, steps, batch, np.int32, endpoint=True)
    return [
        d.data("X", [steps, batch, inner]),
        d.weight("W", [ways, gates, inner], lambda weights: weights / inner**0.5),
        d.weight("R", [ways, gates, hidden], lambda weights: weights / 2 / hidden**0.5),
        d.optional("B", [ways, 2 * gates]),
        d.given("sequence_lens", lengths) if d.flag("sequence_lens", 0.25) else None,
        d.optional("initial_h", [ways, batch, hidden]),
        *([d.optional("initial_c", [ways, batch, hidden]), d.optional("P", [ways, 3 * hidden])] if is_lstm else []),
    ]


@recipe("CausalConvWithState VarlenCausalConvWithState", domain=MICROSOFT)
def causal_conv(d: Draw) -> Inputs:
    batch, channels, length = d.size("batch", 2, high=4), d.size("channels"), d.size("length", 5)
    kernel = d.amount("kernel", (4, 2, 3, 7))
    state = [batch, channels, (kernel - 1) * d.attribute("dilation", (1, 2), 0.2)]
    d.attribute("activation", ("none", "silu"))
    d.outputs = [True, True]
    is_packed = d.op.startswith("Varlen")
    x = d.data("input", [batch * length, channels] if is_packed else [batch, channels, length])
    weight, bias = d.weight("weight", [channels, 1, kernel]), d.optional("bias", [channels])
    if is_packed:
        starts = d.given("starts", np.arange(batch + 1, dtype=np.int32) * length, is_constant=False)
        return [x, weight, starts, bias, d.data("initial_state", state)]
    return [x, weight, bias, d.data("past_state", state) if d.flag("past_state") else None]


@recipe("LinearAttention GatedDeltaNet", weight=2, domain=MICROSOFT)
def linear_attention(d: Draw) -> Inputs:
    d.styles, is_packed = values.TAME, d.op == "GatedDeltaNet"
    batch, length, heads = d.size("batch", 1, high=3), d.size("sequence", high=66), d.size("heads", 2, high=4)
    keys, width = d.amount("key size", (8, 4, 16, 64, 6)), d.amount("value size", (8, 4, 16, 64, 6))
    rule = d.attribute("update_rule", ("gated_delta", "linear", "gated", "delta"), 0.6)
    d.attribute("scale", (0.0, 0.3), 0.3)
    d.outputs = [True, True]

    def short(numbers: Array) -> Array:  # the delta rule is stable only for keys of at most unit length
        return np.asarray(np.tanh(numbers) / keys**0.5)

    def by_head(size: int) -> list[int]:
        return [batch, length, heads, size] if is_packed else [batch, length, heads * size]

    operands = [d.data("query", by_head(keys)), d.data("key", by_head(keys), short), d.data("value", by_head(width))]
    gates, dtype = [batch, length, heads], np.dtype(np.float32) if is_packed else None
    decay = d.weight("decay", gates, lambda numbers: -np.abs(numbers), dtype) if "gated" in rule else None
    beta = d.weight("beta", gates, lambda numbers: np.abs(np.tanh(numbers)), dtype) if "delta" in rule else None
    if is_packed:
        return [*operands, None, decay, beta, d.optional("initial_state", [batch, heads, width, keys], dtype=dtype)]
    d.attributes |= {"q_num_heads": heads, "kv_num_heads": heads}
    return [*operands, d.optional("past_state", [batch, heads, keys, width]), decay, beta]


@recipe("LinearAttentionGate", domain=MICROSOFT)
def attention_gate(d: Draw) -> Inputs:
    shape, wide = d.shape(3, 3, may_be_empty=False), np.dtype(np.float32)
    d.outputs = [True, d.flag("beta")]
    first, weights = d.data("a", shape), (d.weight(name, shape[-1:], dtype=wide) for name in ("dt_bias", "decay_scale"))
    return [first, *weights, d.data("b", shape) if d.outputs[1] else None]


@recipe("DFT", weight=2)
def fourier(d: Draw) -> Inputs:
    d.type(among=FLOATS)
    # The CPU's own transform of a long signal is off, unless the length is a power of two.
    shape = [
        d.size("batch", 1, high=5),
        d.size("length", 8, 2, 260),
        *[d.size("columns", high=5)] * d.flag("two axes", 0.3),
    ]
    is_real = not d.flag("complex input")
    if not d.switch("inverse") and is_real:
        d.switch("onesided")
    x = d.data("X", [*shape, 1 if is_real else 2], values.within_one)
    length = d.argument("dft_length", d.size("other length", 4, 2, 260)) if d.flag("dft_length", 0.3) else None
    return [x, length, d.argument("axis", 1 if len(shape) < 3 or not d.flag("the last axis") else 2)]
