"""A close look at one node: its ranges, its own error against the inherited one, and where that error lies."""

import itertools
import math
from typing import Any

import numpy as np

from ortdiff.model.graph import Array, Node, Value
from ortdiff.observe.detail_where import Errors, locate
from ortdiff.results import Bin, Element, HeatMap, NodeDetail, TensorRange
from ortdiff.text import shape_text

WORST_ELEMENTS = 5
MAX_INPUTS = 12
HEAT_ROWS, HEAT_COLUMNS, HEAT_DECADES = 24, 64, 3
DECADES = range(-7, 0)  # the histogram's edges
_LARGEST_RANGED = 1 << 26  # elements; the range of an embedding table takes longer than comparing the model


def describe(
    node: Node, inputs: list[Value], reference: Array, replayed: Array | None, actual: Array, tensor: str
) -> NodeDetail:
    """`inputs` are the target's, `reference` is end to end, and `replayed` is the CPU on the target's inputs."""
    named = [(name, value) for name, value in zip(node.inputs, inputs, strict=False) if name and value is not None]
    detail = NodeDetail(
        tensor=tensor,
        attributes={key: _attribute(value) for key, value in node.attributes.items()},
        inputs=[_range(name, value) for name, value in named[:MAX_INPUTS]],
        reference=_range(tensor, reference),
        target=_range(tensor, actual),
    )
    with np.errstate(all="ignore"):
        total, local = _errors(reference, actual), _errors(replayed, actual)
        detail.total_error = total.largest if total else None
        if local:
            inherited = _errors(reference, replayed)
            detail.local_error, detail.inherited_error = local.largest, inherited.largest if inherited else None
            if total is None or local.beyond_rounding.any() or 0 < total.largest <= 2 * local.largest:
                detail.basis = "local"
        errors = local if detail.basis == "local" else total
        if errors is None:
            detail.where = (
                f"the target gave {_kind(actual)}, the CPU {_kind(reference if replayed is None else replayed)}"
            )
        elif not errors.largest:
            detail.where = "nowhere, every element is equal"
        else:
            detail.where = locate(errors, node.op)
            detail.worst = _worst(errors)
            detail.histogram = _histogram(errors)
            detail.heat_map = _heat_map(errors)
    return detail


def _errors(expected: Value, actual: Value) -> Errors | None:
    if isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray) and expected.shape == actual.shape:
        return Errors(expected, actual)
    return None


def _kind(value: Value) -> str:
    return f"shape {shape_text(value.shape)}" if isinstance(value, np.ndarray) else "no tensor"


def _attribute(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return str(value.tolist()) if value.size <= 8 else f"{value.dtype.name} {shape_text(value.shape)}"
    text = f"{value:.7g}" if isinstance(value, float) else str(value)
    return text if len(text) <= 80 else text[:79] + "…"


def _range(name: str, value: Value) -> TensorRange:
    if not isinstance(value, np.ndarray):
        return TensorRange(name, None, f"sequence of {len(value)}" if isinstance(value, list) else "no value")
    span = TensorRange(name, list(value.shape), "string" if value.dtype.kind in "OUS" else value.dtype.name)
    if not value.size or value.dtype.kind in "OUSc" or value.size > _LARGEST_RANGED:
        return span
    if value.dtype.kind not in "iub" and value.itemsize < 4:
        value = value.astype(np.float32)
    low, high = float(value.min()), float(value.max())
    if not (math.isfinite(low) and math.isfinite(high)):
        finite = value[np.isfinite(value)]
        span.nonfinite = value.size - finite.size
        if not finite.size:
            return span
        low, high = float(finite.min()), float(finite.max())
    span.low, span.high = low, high
    return span


def _worst(errors: Errors) -> list[Element]:
    sizes = errors.sizes.copy()
    elements = []
    for _ in range(WORST_ELEMENTS):
        position = int(sizes.argmax())
        if not sizes[position]:
            break
        sizes[position] = 0
        expected, actual = errors.expected[position], errors.actual[position]
        index = [int(part) for part in np.unravel_index(position, errors.shape)]
        elements.append(Element(index, str(expected)[:40], str(actual)[:40], _ulps(expected, actual)))
    return elements


def _ulps(expected: Any, actual: Any) -> int | None:
    """How many values of the target's type lie between the two."""
    dtype = np.asarray(actual).dtype
    if dtype.name not in ("float16", "bfloat16", "float32", "float64"):
        return None
    pair = np.array([expected, actual]).astype(dtype)
    if not np.isfinite(pair).all():
        return None
    sign = 1 << (8 * dtype.itemsize - 1)
    first, second = (bits if bits < sign else sign - bits for bits in pair.view(f"u{dtype.itemsize}").tolist())
    return int(abs(first - second))


def _histogram(errors: Errors) -> list[Bin]:
    edges = [0.0, *(errors.scale * 10.0**decade for decade in DECADES), np.finfo(errors.sizes.dtype).max]
    above = [errors.sizes.size, *(int(np.count_nonzero(errors.sizes > edge)) for edge in edges), 0]
    shares = [f"{10.0**decade:.{max(-2 - decade, 0)}%}" for decade in DECADES]
    labels = ["equal", *(f"≤ {share}" for share in shares), f"> {shares[-1]}", "NaN/inf"]
    bins = [Bin(label, more - fewer) for label, (more, fewer) in zip(labels, itertools.pairwise(above), strict=True)]
    last = max(position for position, item in enumerate(bins) if item.count)
    return bins[: last + 1]


def _heat_map(errors: Errors) -> HeatMap:
    axes = [axis for axis, size in enumerate(errors.shape) if size > 1]
    row_step = 1
    if len(axes) > 1:
        grid = errors.sizes.reshape(-1, errors.shape[axes[-1]])
        outer = f"axis {axes[0]}" if len(axes) == 2 else f"axes {axes[0]} to {axes[-2]}"
        vertical, horizontal = f"{outer} ({grid.shape[0]:,})", f"axis {axes[-1]} ({grid.shape[1]:,})"
    else:
        length = errors.sizes.size
        columns = max(math.ceil(length / HEAT_ROWS), min(length, HEAT_COLUMNS))
        grid = np.pad(errors.sizes, (0, -length % columns)).reshape(-1, columns)
        vertical, horizontal = f"{length:,} elements in reading order", f"{columns:,} elements a row"
        row_step = columns
    row_starts, column_starts = _cell_starts(grid.shape[0], HEAT_ROWS), _cell_starts(grid.shape[1], HEAT_COLUMNS)
    grid = np.maximum.reduceat(np.maximum.reduceat(grid, column_starts, 1), row_starts, 0)
    finite = np.isfinite(grid)
    largest = float(grid.max(where=finite, initial=0))
    shares = grid / (largest or 1)
    levels = np.clip(np.ceil(9 + np.log10(shares) * 8 / HEAT_DECADES), 1, 9)
    symbols = np.array(list("0123456789!"))[np.where(finite, np.where(grid > 0, levels, 0), 10).astype(int)]
    rows = ["".join(row) for row in symbols]
    return HeatMap(rows, vertical, horizontal, [start * row_step for start in row_starts], column_starts, largest)


def _cell_starts(length: int, limit: int) -> list[int]:
    cells = min(length, limit)
    return [cell * length // cells for cell in range(cells)]
