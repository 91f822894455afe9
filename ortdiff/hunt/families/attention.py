"""Attention, and the rotary embeddings that go with it."""

import numpy as np

from ortdiff.hunt import values
from ortdiff.hunt.draw import MICROSOFT, Draw, Inputs, Operand, recipe
from ortdiff.model.graph import Array

_HEAD_SIZES = (8, 4, 16, 32, 64, 80, 128)


def _sizes(d: Draw) -> tuple[int, int, int]:
    """The batch, the heads and the new tokens."""
    d.styles = values.TAME
    return d.size("batch", 2, high=3), d.size("heads", 2, high=6), d.size("sequence", high=260)


def _past(d: Draw) -> int:
    return d.size("past length", high=1028) if d.flag("past") else 0


def _bias(d: Draw, batch: int, heads: int, queries: int, keys: int) -> Operand | None:
    d.afford(batch * heads * queries * keys)
    d.attribute("scale", (0.0, 0.3, 0.05), 0.3)
    if not d.flag("attention_bias"):
        return None
    over = d.pick("attention_bias broadcast over", ("nothing", "batches", "heads", "batches and heads"), 0.7)
    return d.data("attention_bias", [1 if "batches" in over else batch, 1 if "heads" in over else heads, queries, keys])


def _mask(d: Draw, batch: int, keys: int) -> Operand | None:
    """Some keys at the end are padding."""
    if not d.flag("a padding mask", 0.15):
        return None
    lengths = d.chance("mask").integers(1, keys, (batch, 1), endpoint=True)
    return d.given("mask", (np.arange(keys) < lengths).astype(np.int32), is_constant=False)


def _tables(d: Draw, positions: int, width: int) -> list[Operand]:
    d.afford(positions * width)
    angles: Array = np.outer(np.arange(positions), 100.0 ** -np.linspace(0, 1, width))
    return [d.given(f"{turn.__name__}_cache", turn(angles).astype(d.type())) for turn in (np.cos, np.sin)]


@recipe("MultiHeadAttention", weight=4, domain=MICROSOFT)
def multi_head(d: Draw) -> Inputs:
    batch, heads, queries = _sizes(d)
    width, past = d.amount("head size", (*_HEAD_SIZES, 1, 3, 6)), _past(d)
    is_cross = not past and d.flag("other keys than queries")
    keys = d.size("keys", 5, high=1028) if is_cross else queries
    value_width = d.amount("head size of value", (width, 4, 12), 0.15)
    d.attributes["num_heads"] = heads
    if not is_cross:
        d.switch("unidirectional", 0.3)
    has_heads = is_cross and d.flag("keys by head", 0.3)
    operands = [d.data("query", [batch, queries, heads * width])]
    for name, own in (("key", width), ("value", value_width)):
        operands.append(d.data(name, [batch, heads, keys, own] if has_heads else [batch, keys, heads * own]))
    d.require(value_width == width or not past)
    d.afford(0, batch * heads * queries * (past + keys) * width)
    d.outputs = [True] * (3 if past else 1)
    return [
        *operands,
        None if has_heads else d.optional("bias", [heads * (2 * width + value_width)]),
        _mask(d, batch, past + keys),
        _bias(d, batch, heads, queries, past + keys),
        *(d.data(name, [batch, heads, past, width]) if past else None for name in ("past_key", "past_value")),
    ]


@recipe("Attention", weight=2, domain=MICROSOFT)
def projecting(d: Draw) -> Inputs:
    batch, heads, length = _sizes(d)
    hidden, widths = d.size("input size", 8, high=130), [heads * d.amount("head size", (*_HEAD_SIZES[:5], 3, 6))] * 3
    d.attributes["num_heads"] = heads
    d.switch("unidirectional", 0.3)
    if d.flag("qkv_hidden_sizes", 0.2):
        d.attributes["qkv_hidden_sizes"] = widths = [*widths[:2], heads * 12]
    d.afford(0, batch * length * (hidden + length) * sum(widths))
    return [
        d.data("input", [batch, length, hidden]),
        d.weight("weights", [hidden, sum(widths)], lambda weights: weights / hidden**0.5),
        d.weight("bias", [sum(widths)]),
        _mask(d, batch, length),
        None,
        _bias(d, batch, heads, length, length),
    ]


@recipe("GroupQueryAttention", weight=3, domain=MICROSOFT)
def grouped(d: Draw) -> Inputs:
    batch, shared, length = _sizes(d)
    heads, width, past = (
        shared * d.amount("queries a key", (2, 1, 3, 4)),
        d.amount("head size", (16, 8, 32, 64, 128)),
        _past(d),
    )
    total = past + length
    batch = 1 if past and length > 1 else batch  # the op continues a prompt only for one sequence
    d.attributes |= {"num_heads": heads, "kv_num_heads": shared}
    d.attribute("local_window_size", (-1, 1, 2, 16), 0.2)
    d.attribute("softcap", (0.0, 2.0), 0.15)
    d.attribute("smooth_softmax", (-1, 1), 0.1)
    d.afford(0, batch * heads * length * total * width)
    d.outputs = [True] * 3
    if d.flag("packed QKV", 0.3):
        operands = [d.data("query", [batch, length, (heads + 2 * shared) * width]), None, None]
    else:
        counts = {"query": heads, "key": shared, "value": shared}
        operands = [d.data(name, [batch, length, count * width]) for name, count in counts.items()]
    rotates = width > 8 and d.switch("do_rotary")
    if rotates:
        d.switch("rotary_interleaved")
    return [
        *operands,
        *(d.data(name, [batch, shared, past, width]) if past else None for name in ("past_key", "past_value")),
        d.given("seqlens_k", np.full(batch, total - 1, np.int32), is_constant=False),
        d.given("total_sequence_length", np.array([total], np.int32), is_constant=False),
        *(_tables(d, total + 2, width // 2) if rotates else (None, None)),
        None,
        _bias(d, batch, heads, length, total),
        d.weight("head_sink", [heads]) if d.flag("head_sink", 0.15) else None,
    ]


def _rotated(d: Draw) -> tuple[Operand, Operand, list[Operand], int]:
    """The input, its positions, the tables, and how many pairs of a head are turned."""
    batch, heads, length = _sizes(d)
    width = d.amount("head size", (*_HEAD_SIZES, 6))
    turned = width // 4 * 2 if d.flag("rotary_embedding_dim") else width
    d.attributes |= {"num_heads": heads} | ({"rotary_embedding_dim": turned} if turned < width else {})
    d.switch("interleaved")
    x = d.data("X", [batch, heads, length, width] if d.flag("X by head") else [batch, length, heads * width])
    streams = [3] if d.op == "MRotaryEmbedding" else []
    positions = d.chance("positions").integers(length + 9, size=(*streams, batch, length))
    if d.op == "RotaryEmbedding" and not d.schema and d.flag("an offset for position_ids"):
        positions = np.array([4])
    return x, d.given("position_ids", positions, is_constant=False), _tables(d, length + 9, turned // 2), turned // 2


@recipe("RotaryEmbedding MRotaryEmbedding", weight=2, domain=MICROSOFT)
def fused_rotary(d: Draw) -> Inputs:
    x, positions, tables, pairs = _rotated(d)
    if d.op == "MRotaryEmbedding":
        d.attributes["mrope_section"] = [pairs - 2 * (pairs // 3), pairs // 3, pairs // 3]
        d.switch("mrope_layout")
    return [x, positions, *tables]


@recipe("RotaryEmbedding")
def rotary(d: Draw) -> Inputs:
    x, positions, tables, _ = _rotated(d)
    if d.flag("no position_ids"):
        return [x, *(d.given(table.name, table.value[positions.value]) for table in tables)]
    return [x, *tables, positions]
