"""Every rewrite of a single node, by the name that reports give it, and the order in which they are tried."""

from collections.abc import Iterable
from functools import partial

from ortdiff.repair import attention, conv, conv_transpose, dequantize, formulas, pads, resize, unfuse
from ortdiff.repair.broadcasts import explicit_broadcasts
from ortdiff.repair.columns import in_columns
from ortdiff.repair.draft import Draft
from ortdiff.repair.edit import Edit, Rewrite
from ortdiff.repair.exact_rounding import exact_quotient, exact_root
from ortdiff.repair.float32 import in_float32
from ortdiff.repair.float64 import on_cpu, trail_on_cpu
from ortdiff.repair.function_body import function_body
from ortdiff.repair.lookup import by_lookup
from ortdiff.repair.norms import two_pass_norm
from ortdiff.repair.range_reduction import reduce_range
from ortdiff.repair.rank import other_rank
from ortdiff.repair.snap import snap
from ortdiff.repair.stages import in_stages
from ortdiff.repair.thresholds import by_thresholds, fold_constants

# These take the step: the node that rounds or compares. The narrowest snap that is enough changes the fewest values.
FOR_BOUNDARIES: dict[str, Rewrite] = {
    "exact-quotient": exact_quotient,
    "exact-root": exact_root,
    "snap": partial(snap, ulps=8),
    "wide-snap": partial(snap, ulps=64),
    "constants": fold_constants,
    "thresholds": by_thresholds,
    "arithmetic-on-cpu": trail_on_cpu,
}

# Those that cost the least when the model runs come first.
FOR_DEFECTS: dict[str, Rewrite] = {
    "float32": in_float32,
    "stages": in_stages,
    "columns": in_columns,
    "integer-indices": resize.by_integer_indices,
    "range-reduction": reduce_range,
    "two-pass": two_pass_norm,
    "clamp": formulas.saturated,
    "explicit-pads": pads.explicit_pads,
    "other-rank": other_rank,
    "padded-channels": conv.padded_channels,
    "conv-for-transpose": conv_transpose.as_conv,
    "dequantize-by-arithmetic": dequantize.by_arithmetic,
    "unfuse": unfuse.apart_from_readers,
    "copy-inputs": unfuse.apart_from_inputs,
    "explicit-broadcasts": explicit_broadcasts,
    "formula": formulas.by_formula,
    "function-body": function_body,
    "attention-by-products": attention.by_products,
    "pool-by-slices": pads.pool_by_slices,
    "conv-by-products": conv.by_products,
    "unpacked-weights": dequantize.unpacked_product,
    "indices-on-cpu": resize.by_cpu_indices,
    "lookup": by_lookup,
    "cpu": on_cpu,
}

REWRITES = FOR_BOUNDARIES | FOR_DEFECTS


def rewritten(draft: Draft, rewrite: str, nodes: Iterable[str]) -> Draft:
    """A copy with the rewrite applied to each node. Raises `Unfit` if it does not apply to one of them."""
    draft = draft.copy()
    for name in nodes:
        REWRITES[rewrite](Edit(draft, draft.node(name)))
    return draft
