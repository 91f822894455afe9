"""Ops that route each token: to its experts, or to the rows of a hashed table."""

import numpy as np

from ortdiff.hunt import values
from ortdiff.hunt.draw import MICROSOFT, Draw, Inputs, Operand, recipe


@recipe("MoE QMoE", weight=2, domain=MICROSOFT)
def mixture(d: Draw) -> Inputs:
    d.styles = values.TAME
    tokens, experts = d.size("tokens", high=66), d.amount("experts", (4, 2, 3, 8))
    hidden, inner = d.amount("hidden size", (32, 16, 64, 96)), d.amount("inner size", (32, 16, 64))
    d.attributes["k"] = min(experts, d.amount("k", (1, 2, 4)))
    d.attributes["activation_type"] = activation = d.pick("activation_type", ("swiglu", "relu", "gelu", "silu"))
    d.switch("normalize_routing_weights")
    if activation == "swiglu":
        d.attributes["swiglu_fusion"] = 1
    bits = d.attribute("expert_weight_bits", (4, 8)) if d.op == "QMoE" else 0

    def layer(name: str, writes: int, reads: int) -> list[Operand | None]:
        if not bits:
            weights = [d.weight(name, [experts, writes, reads], lambda numbers: numbers / reads**0.5)]
        else:
            packed = d.weight(name, [experts, writes, reads * bits // 8], dtype=np.dtype(np.uint8))
            weights = [
                packed,
                d.weight(f"{name}_scales", [experts, writes], lambda x: values.from_one(x) / 2**bits / 4),
            ]
        return [*weights, d.optional(f"{name}_bias", [experts, writes])]

    x = d.data("input", [tokens, hidden])
    ranks = d.chance("router").random((tokens, experts)).argsort() / 2  # no ties
    router = d.given("router_probs", ranks.astype(d.type()), is_constant=False)
    return [x, router, *layer("fc1", inner * (1 + (activation == "swiglu")), hidden), *layer("fc2", hidden, inner)]


@recipe("NGramHashMapping VarlenNGramHashMapping", domain=MICROSOFT)
def hashed(d: Draw) -> Inputs:
    batch, length = d.size("batch", 2, high=4), d.size("sequence", 5)
    order, heads = d.amount("max_ngram_size", (2, 3, 4)), d.amount("n_head_per_ngram", (1, 2, 3))
    d.attributes |= {"max_ngram_size": order, "n_head_per_ngram": heads, "pad_id": d.pick("pad_id", (0, 7))}
    d.outputs = [True, True]

    def whole(name: str, shape: list[int], highest: int) -> Operand:
        return d.given(name, d.chance(name).integers(1, highest, shape, np.int32))

    is_packed = d.op.startswith("Varlen")
    inputs = [whole("input_ids", [batch * length] if is_packed else [batch, length], 30_000)]
    inputs += [whole("multipliers", [order], 2**31 - 1 if d.flag("products that wrap") else 1000)]
    inputs += [whole("vocab_sizes", [(order - 1) * heads], 5000)]
    inputs += [d.given("starts", np.arange(batch + 1, dtype=np.int32) * length)] if is_packed else []
    return [*inputs, whole("past_ids", [batch, order - 1], 30_000) if d.flag("past_ids") else None]
