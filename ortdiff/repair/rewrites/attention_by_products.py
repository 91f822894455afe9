"""MultiHeadAttention as products and a Softmax.

Domain: separate queries, keys and values, with a bias, a cache, and a mask of keys or of pairs, on finite values.
"""

import numpy as np
import onnx_ir as ir

from ortdiff.repair.edit import FLOAT32, Edit, dtype_of, rank_of, require
from ortdiff.repair.rewrites import rewrite

_MASKED = -10000.0  # ONNX Runtime's default


@rewrite("attention-by-products", "is spelled out as products and a Softmax", cost=18)
def attention_by_products(edit: Edit) -> None:
    edit.expect("MultiHeadAttention")
    bias, mask, score_bias, *past = (edit.optional(position) for position in range(3, 8))
    require(not any(edit.node.inputs[8:]) and rank_of(edit.input()) == 3)
    dtype, heads, start = dtype_of(edit.input()), edit.setting("num_heads"), edit.value([0])
    parts = []
    for value in map(edit.input, range(3)):
        if rank_of(value) == 3:
            if bias is not None:
                end = edit("Add", start, edit.sizes(value, [2]))
                value, start = edit("Add", value, edit("Slice", bias, starts=start, ends=end)), end
            shape = edit.vector(edit.sizes(value, [0, 1]), [heads], edit("Div", edit.sizes(value, [2]), heads))
            value = edit("Transpose", edit.reshape(value, shape), perm=[0, 2, 1, 3])
        else:
            require(rank_of(value) == 4 and bias is None)
        parts.append(value)
    query = parts[0]
    key, value = (
        new if old is None else edit("Concat", old, new, axis=2) for old, new in zip(past, parts[1:], strict=True)
    )

    scale = edit.setting("scale") or edit.cast(edit("Pow", edit.cast(edit.sizes(query, 3), FLOAT32), -0.5), dtype)
    scores = edit("MatMul", edit("Mul", query, scale), edit("Transpose", key, perm=[0, 1, 3, 2]))
    if score_bias is not None:
        scores = edit("Add", scores, score_bias)
    if mask is not None:
        require(rank_of(mask) in (2, 3))
        seen = edit(
            "Unsqueeze",
            edit.cast(edit("Greater", mask, edit.cast(edit.value(0), dtype_of(mask))), dtype),
            axes=[1, 2] if rank_of(mask) == 2 else [1],
        )
        scores = edit("Add", scores, edit("Mul", edit("Sub", 1.0, seen), edit.setting("mask_filter_value", _MASKED)))
    if edit.setting("unidirectional"):
        scores = edit("Where", _is_ahead(edit, query, key), edit.value(np.finfo(dtype.numpy()).min), scores)
    mixed = edit("MatMul", edit("Softmax", scores, axis=3), value)
    shape = edit.vector(edit.sizes(mixed, [0, 2]), edit.size(mixed, [1, 3]))
    edit.finish(edit.reshape(edit("Transpose", mixed, perm=[0, 2, 1, 3]), shape), key, value)


def _is_ahead(edit: Edit, query: ir.Value, key: ir.Value) -> ir.Value:
    total = edit.sizes(key, 2)
    own = edit("Range", edit("Sub", total, edit.sizes(query, 2)), total, 1)
    return edit("Greater", edit("Range", 0, total, 1), edit("Unsqueeze", own, axes=[1]))
