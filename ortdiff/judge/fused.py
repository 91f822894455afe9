"""The largest value inside a fused op, which no tensor of the graph shows, and a float16 kernel must still hold."""

from collections.abc import Sequence

import numpy as np

from ortdiff.judge.metrics import largest_finite
from ortdiff.model.graph import Array, Node

_QUERIES = 64  # of each head; the longest ones make the largest scores


def inner_peak(node: Node, inputs: Sequence[Array], outputs: Sequence[Array]) -> float:
    """0 for an op that hides nothing. An omitted input or output is empty."""
    if not inputs or not inputs[0].size or inputs[0].dtype.kind != "f":
        return 0.0
    data, second = inputs[0], next(iter(inputs[1:]), np.zeros(0))
    if node.op.endswith("Attention"):
        try:
            return _largest_score(node, inputs, outputs)
        except (ValueError, IndexError, KeyError):  # a layout that is not covered
            return 0.0
    if node.op.startswith("Skip") or node.op == "BiasGelu":
        return largest_finite(data + second)
    if node.op == "FastGelu" or node.attributes.get("approximate") == "tanh":
        return largest_finite(data + second if second.size else data) ** 3 * 0.044715
    if node.op in ("Gemm", "FusedGemm", "FusedMatMul") and 0 < abs(alpha := node.attributes.get("alpha", 1.0)) < 1:
        return float(largest_finite(outputs[0]) / abs(alpha))
    if node.op == "LpNormalization" and node.attributes.get("p", 2) == 2:
        return largest_finite(np.square(data, dtype=np.float64).sum(node.attributes.get("axis", -1), keepdims=True))
    return 0.0


def _largest_score(node: Node, inputs: Sequence[Array], outputs: Sequence[Array]) -> float:
    """Before it is scaled, since kernels sum first. Rotary embeddings keep lengths, and are left out."""
    heads = node.attributes.get("num_heads") or node.attributes.get("q_num_heads", 0)
    shared = node.attributes.get("kv_num_heads", heads)
    query, key = inputs[0], inputs[1]
    if node.domain and node.op == "Attention":  # it projects its input itself
        projected = query @ key + (inputs[2] if len(inputs) > 2 and inputs[2].size else 0)
        width = node.attributes.get("qkv_hidden_sizes", [projected.shape[-1] // 3])[0]
        query, key = projected[..., :width], projected[..., width : 2 * width]
    elif query.ndim == 5:  # batch, tokens, heads, the three, size
        query, key = (query[:, :, :, part].swapaxes(1, 2) for part in (0, 1))
    elif not key.size:
        size = query.shape[-1] // (heads + 2 * shared)
        query, key = query[..., : heads * size], query[..., heads * size : (heads + shared) * size]
    elif node.op == "MultiHeadAttention" and len(inputs) > 3 and inputs[3].size and key.ndim == 3:
        width = query.shape[-1]
        query, key = query + inputs[3][:width], key + inputs[3][width : 2 * width]
    key = key[:, :, :, 0].swapaxes(1, 2) if key.ndim == 5 else key
    query, keys = _by_head(query, heads), [_by_head(key, shared)]
    keys += [cache for cache in outputs[1:2] if cache.ndim == 4 and cache.size]  # it holds the earlier keys too
    longest = np.argsort(np.square(query).sum(-1), -1)[..., -_QUERIES:, None]
    rows = np.take_along_axis(query, longest, 2).reshape(len(query), keys[0].shape[1], -1, query.shape[-1])
    peak = max(largest_finite(rows @ each.swapaxes(-1, -2)) for each in keys)
    return peak * max(1.0, node.attributes.get("scale", 0.0))


def _by_head(value: Array, heads: int) -> Array:
    wide = value.astype(np.float32, copy=False)
    return wide if wide.ndim == 4 else wide.reshape(*wide.shape[:2], heads, -1).swapaxes(1, 2)
