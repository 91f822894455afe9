"""ONNX Runtime's attention ops. That of ai.onnx is a function, and is expanded.

Inside, queries, keys and values are [batch, heads, steps, size], and scores are [batch, heads, queries, keys].
"""

from collections.abc import Sequence

import numpy as np

from ortdiff.model.graph import Array
from ortdiff.webgpu import Tensor, broadcast_to, elementwise, full, op, require
from ortdiff.webgpu.accumulation import half_sums
from ortdiff.webgpu.ops.arithmetic import add
from ortdiff.webgpu.ops.gather import gather
from ortdiff.webgpu.ops.generators import iota
from ortdiff.webgpu.ops.matmul import matmul
from ortdiff.webgpu.ops.movement import concat, narrow, split, transpose
from ortdiff.webgpu.ops.normalization import rms_normalization
from ortdiff.webgpu.ops.rotary import counted_from, rotary_embedding
from ortdiff.webgpu.ops.softmax import softmax

LOWEST = float(np.finfo(np.float32).min)


@op("MultiHeadAttention", domain="com.microsoft")
def multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *,
    mask_filter_value: float = -10000.0,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Tensor, ...]:
    if key is None:
        query, key, value = _unpacked(query)
    elif value is None:
        key, value = _unpacked(key)
    if bias is not None:
        width = query.shape[-1]
        biases = split(bias, np.array([width, width, bias.size - 2 * width]))
        query, key, value = (add(x, b) if x.ndim == 3 else x for x, b in zip((query, key, value), biases, strict=True))
    query, key, value = (_by_head(x, num_heads) if x.ndim == 3 else x for x in (query, key, value))
    past = 0
    if past_key is not None and past_value is not None:
        key, value, past = concat(past_key, key, axis=2), concat(past_value, value, axis=2), past_key.shape[2]

    scores = _scores(query, key, scale)
    if attention_bias is not None:
        scores = add(scores, attention_bias)
    if mask is not None:
        scores = add(scores, _penalty(mask, key.shape[0], key.shape[2], mask_filter_value))
    if unidirectional:  # the last query sees every key, however many there are
        scores = elementwise(
            "select(x, hidden, key > query + past && query < last)",
            x=scores,
            query=iota(query.shape[2], 1),
            key=iota(key.shape[2]),
            past=past,
            last=query.shape[2] - 1,
            hidden=LOWEST,
        )
    return _mixed(softmax(scores), value), key, value, scores


@op("Attention", domain="com.microsoft")
def attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    *,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    num_heads: int,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Sequence[int] = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
    outputs: int,
) -> tuple[Tensor, ...]:
    require(not do_rotary and not past_present_share_buffer, "Attention with rotary embeddings or a shared buffer")
    query, key, value = split(matmul(x, weights), np.array(qkv_hidden_sizes), axis=2, num_outputs=3)
    caches = [] if past is None else [part.reshape(past.shape[1:]) for part in split(past, num_outputs=2)]
    y, key, value, _ = multi_head_attention(
        query,
        *(key, value, bias, mask, attention_bias, *caches),
        mask_filter_value=mask_filter_value,
        num_heads=num_heads,
        scale=scale,
        unidirectional=unidirectional,
    )
    return (y,) if outputs == 1 else (y, concat(key, value, axis=0).reshape([2, *key.shape]))


@op("GroupQueryAttention", domain="com.microsoft", host=["total_length"])
def group_query_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last_positions: Tensor,
    total_length: Array,
    cosines: Tensor | None = None,
    sines: Tensor | None = None,
    position_ids: Tensor | None = None,
    attention_bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    key_scale: Tensor | None = None,
    value_scale: Tensor | None = None,
    query_norm: Tensor | None = None,
    key_norm: Tensor | None = None,
    *,
    causal: int = 1,
    do_rotary: int = 0,
    kv_num_heads: int,
    local_window_size: int = -1,
    num_heads: int,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
) -> tuple[Tensor, ...]:
    require(key_scale is None and value_scale is None, "GroupQueryAttention with a quantised cache")
    require(not qk_output, "GroupQueryAttention with qk_output")
    if key is None or value is None:
        counts = np.array([num_heads, kv_num_heads, kv_num_heads])
        query, key, value = split(_by_head(query, counts.sum()), counts, axis=1)
    else:
        query, key, value = _by_head(query, num_heads), _by_head(key, kv_num_heads), _by_head(value, kv_num_heads)
    batch, _, steps, _ = query.shape
    require(key.shape[2] == steps, "GroupQueryAttention with fewer or more new keys than queries")
    if query_norm is not None and key_norm is not None:
        query = rms_normalization(query, query_norm, epsilon=qk_norm_epsilon)[0]
        key = rms_normalization(key, key_norm, epsilon=qk_norm_epsilon)[0]

    last, is_prompt = last_positions.reshape([batch, 1]), total_length.item() == steps
    cached = elementwise("select(last + 1 - steps, 0, prompt != 0)", last=last, steps=steps, prompt=int(is_prompt))
    positions = elementwise("a + b", a=cached, b=iota(steps))
    if do_rotary and cosines is not None and sines is not None:
        rotation = {"interleaved": rotary_interleaved, "rotary_embedding_dim": 2 * cosines.shape[-1]}
        if position_ids is not None and is_prompt:
            position_ids = counted_from(narrow(position_ids.reshape([position_ids.size]), 0, 0, 1), steps)
        query, key = (rotary_embedding(x, cosines, sines, position_ids or positions, **rotation) for x in (query, key))
    capacity = max(total_length.item(), past_key.shape[2] if past_key else 0)
    key, value = _appended(past_key, key, cached, capacity), _appended(past_value, value, cached, capacity)

    used = total_length.item()
    scores = _scores(query, narrow(key, 2, 0, used), scale)
    if softcap:
        scores = elementwise("cap * gpu_tanh(gpu_div(x, cap))", x=scores, cap=float(softcap))
    if attention_bias is not None:
        scores = add(scores, narrow(attention_bias, 3, 0, used))
    visible = elementwise(
        "key <= last && (key <= query || causal == 0) && query - key < window",
        bool,
        query=positions.reshape([batch, 1, steps, 1]),
        key=iota(used),
        last=last.reshape([batch, 1, 1, 1]),
        causal=causal,
        window=local_window_size if local_window_size >= 0 else capacity + steps,
    )
    scores = elementwise("select(minus_infinity(), x, visible != 0u)", x=scores, visible=visible)
    if head_sink is not None or smooth_softmax > 0:  # one more score, which takes weight and has no value
        sink = Tensor.of(0, scores.dtype) if head_sink is None else head_sink.reshape([num_heads, 1, 1])
        scores = concat(scores, broadcast_to(sink, [*scores.shape[:3], 1]), axis=3)
    # Padding that lies beyond the window sees no key at all.
    weights = elementwise("select(0.0, x, visible != 0u)", x=narrow(softmax(scores), 3, 0, used), visible=visible)
    return _mixed(weights, narrow(value, 2, 0, used)), key, value


def _by_head(x: Tensor, heads: int) -> Tensor:
    return transpose(x.reshape([*x.shape[:2], heads, x.shape[2] // heads]), perm=[0, 2, 1, 3])


def _unpacked(x: Tensor) -> list[Tensor]:
    """[batch, steps, heads, parts, size] as one [batch, steps, heads * size] for each part."""
    batch, steps, heads, parts, size = x.shape
    return [narrow(x, 3, part, 1).reshape([batch, steps, heads * size]) for part in range(parts)]


def _scores(query: Tensor, key: Tensor, scale: float) -> Tensor:
    """Query heads that share a key head become more rows of one product."""
    batch, heads, steps, size = query.shape
    grouped = query.reshape([batch, key.shape[1], heads // key.shape[1] * steps, size])
    products = matmul(grouped, key, transpose_b=True).reshape([batch, heads, steps, key.shape[2]])
    return elementwise("x * scale", x=products, scale=float(scale or size**-0.5))


def _mixed(weights: Tensor, value: Tensor) -> Tensor:
    """The weighted values, as [batch, steps, heads * size]."""
    batch, heads, steps, keys = weights.shape
    _, value_heads, _, size = value.shape
    with half_sums():
        y = matmul(weights.reshape([batch, value_heads, heads // value_heads * steps, keys]), value)
    return transpose(y.reshape([batch, heads, steps, size]), perm=[0, 2, 1, 3]).reshape([batch, steps, heads * size])


def _penalty(mask: Tensor, batch: int, keys: int, value: float) -> Tensor:
    """What a mask adds to the scores. It holds a flag for each key, or the sequences' ends and perhaps starts."""
    require(mask.ndim in (2, 3) or mask.shape in ((batch,), (2 * batch,)), f"a mask of shape {list(mask.shape)}")
    if mask.ndim > 1:
        flags = mask.reshape([mask.shape[0], 1, mask.shape[1] if mask.ndim == 3 else 1, mask.shape[-1]])
        return elementwise("select(value, 0.0, flag > 0)", np.float32, flag=flags, value=float(value))
    starts = narrow(mask, 0, batch, batch) if mask.size > batch else full([batch], 0, np.int32)
    return elementwise(
        "select(value, 0.0, key >= start && key < end)",
        np.float32,
        key=iota(keys),
        start=starts.reshape([batch, 1, 1, 1]),
        end=narrow(mask, 0, 0, batch).reshape([batch, 1, 1, 1]),
        value=float(value),
    )


def _appended(past: Tensor | None, new: Tensor, cached: Tensor, capacity: int) -> Tensor:
    """Each sequence's first `cached` steps of the past, then the new ones, then zeros."""
    batch, heads, steps, size = new.shape
    joined = concat(*filter(None, [past]), new, full([batch, heads, 1, size], 0, new.dtype), axis=2)
    rows = elementwise(
        "head * length + select(min(at - cached, steps) + length - 1 - steps, at, at < cached)",
        head=iota(batch * heads).reshape([batch, heads, 1]),
        at=iota(capacity),
        cached=cached.reshape([batch, 1, 1]),
        steps=steps,
        length=joined.shape[2],
    )
    return gather(joined.reshape([-1, size]), rows)
