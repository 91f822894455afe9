"""The terms that an op adds up for chosen elements of its output."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from ortdiff.judge.wgsl import FLOAT16
from ortdiff.model.graph import Array, Node
from ortdiff.model.halves import cast

Position: TypeAlias = tuple[Array, ...]  # for each axis of the output, the chosen elements' indices
Finish: TypeAlias = Literal["root", "log"] | None

_FINISHES: dict[str, Finish] = {"ReduceL2": "root", "ReduceLogSum": "log"}


@dataclass(frozen=True)
class Terms:
    """One row for each chosen element. Its output is `finish` of the row's sum, times `scale`."""

    values: Array
    subnormal: Array  # the terms with a factor that float16 may flush
    scale: Array | float = 1.0
    finish: Finish = None
    taps: int = 1  # a convolution's terms lie channel by channel; a kernel may go tap by tap instead

    def as_results(self, sums: Array) -> Array:
        finished = np.log(sums) if self.finish == "log" else np.sqrt(sums) if self.finish == "root" else sums
        return np.asarray(finished * self.scale)

    def as_sums(self, results: Array) -> Array:
        scaled = results.astype(np.float64) / self.scale
        return np.asarray(
            np.exp(scaled) if self.finish == "log" else scaled * np.abs(scaled) if self.finish == "root" else scaled
        )


def terms_of(node: Node, inputs: Sequence[Array], shape: tuple[int, ...], chosen: Array) -> Terms:
    """`chosen` are flat indices into an output of `shape`, for an op of `SUMS`."""
    return SUMS[node.op](node, inputs, shape, np.unravel_index(chosen, shape or (1,)))


def plain_terms(values: Array, scale: Array | float = 1.0, finish: Finish = None) -> Terms:
    wide = values.astype(np.float64)
    return Terms(wide, np.abs(wide) < FLOAT16.tiny, scale, finish)


def reduced_axes(node: Node, inputs: Sequence[Array]) -> tuple[int, ...]:
    rank = inputs[0].ndim
    if node.op.startswith("Global"):
        return tuple(range(2, rank))
    axes = inputs[1].reshape(-1).tolist() if len(inputs) > 1 else node.attributes.get("axes", [])
    return tuple(axis % rank for axis in axes) or (
        () if node.attributes.get("noop_with_empty_axes") else (*range(rank),)
    )


def rows_along(data: Array, axes: Sequence[int], rows: Array) -> Array:
    """The values along `axes`, at these flat indices into the other axes."""
    kept = [axis for axis in range(data.ndim) if axis not in axes]
    moved = data.transpose(*kept, *sorted(axes))
    index = np.unravel_index(rows, moved.shape[: len(kept)]) if kept else ()
    picked = moved[index] if kept else np.broadcast_to(moved, (rows.size, *moved.shape))
    return np.asarray(picked.reshape(rows.size, -1))


def _products(left: Array, right: Array, bias: Array | None = None, scale: float = 1.0, taps: int = 1) -> Terms:
    left, right = cast(left, np.float32), cast(right, np.float32)
    values = np.multiply(left, right, dtype=np.float64)
    subnormal = np.minimum(np.minimum(np.abs(left), np.abs(right)), np.abs(values)) < FLOAT16.tiny
    if bias is not None:  # it comes last here, and so first in the reversed order
        values = np.column_stack([values, bias])
        subnormal = np.column_stack([subnormal, np.abs(bias) < FLOAT16.tiny])
    return Terms(values, subnormal, scale, taps=taps)


def _matmul(node: Node, inputs: Sequence[Array], shape: tuple[int, ...], at: Position) -> Terms:
    a, b = (
        x.swapaxes(-1, -2) if node.attributes.get(flag) and x.ndim > 1 else x
        for x, flag in zip(inputs, ("transA", "transB"), strict=False)
    )
    if node.attributes.get("transBatchA") or node.attributes.get("transBatchB"):
        raise ValueError("transposed batches")
    a, b = a if a.ndim > 1 else a[None], b if b.ndim > 1 else b[:, None]
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    *outer, row, column = np.unravel_index(np.ravel_multi_index(at, shape or (1,)), (*batch, a.shape[-2], b.shape[-1]))
    left = np.broadcast_to(a, (*batch, *a.shape[-2:]))[(*outer, row)]
    right = np.broadcast_to(b, (*batch, *b.shape[-2:])).swapaxes(-1, -2)[(*outer, column)]
    alpha, bias = node.attributes.get("alpha", 1.0) or 1.0, None
    if len(inputs) > 2 and inputs[2].size:
        bias = np.broadcast_to(inputs[2], shape)[at].astype(np.float64) * node.attributes.get("beta", 1.0) / alpha
    return _products(left, right, bias, alpha)


def _packed_matmul(node: Node, inputs: Sequence[Array], shape: tuple[int, ...], at: Position) -> Terms:
    length, width, block = (node.attributes[key] for key in ("K", "N", "block_size"))
    bits, columns = node.attributes.get("bits", 4), at[-1]
    zero_points, _, bias = [*inputs[3:], *[np.zeros(0)] * 3][:3]

    def unpacked(packed: Array) -> Array:
        rows = packed.reshape(width, -1)[columns]
        if rows.dtype != np.uint8:
            return np.asarray(rows, np.float32)
        fields = np.stack([rows >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)], -1, dtype=np.float32)
        return fields.reshape(columns.size, -1)

    def by_term(of_blocks: Array) -> Array:
        return unpacked(of_blocks).repeat(block, 1)[:, :length]

    zero = by_term(zero_points) if zero_points.size else 1 << bits - 1
    weights = (unpacked(inputs[1])[:, :length] - zero) * by_term(inputs[2])
    rows = inputs[0][at[:-1]] if inputs[0].ndim > 1 else inputs[0][None]
    return _products(rows, weights, bias[columns] if bias.size else None)


def _window(
    node: Node, data: Array, kernel: Sequence[int], shape: tuple[int, ...], at: Position
) -> tuple[Array, Array]:
    """For each chosen element and each tap: the flat spatial index that it reads, and whether there is one."""
    rank, attributes, transposed = len(kernel), node.attributes, node.op == "ConvTranspose"
    padding = attributes.get("auto_pad", "NOTSET")
    flat, inside = np.zeros((at[0].size, 1), np.int64), np.ones((at[0].size, 1), bool)
    for axis, size in enumerate(kernel):
        stride, dilation = (attributes.get(key, [1] * rank)[axis] for key in ("strides", "dilations"))
        length, before = data.shape[2 + axis], attributes.get("pads", [0] * rank)[axis]
        if padding.startswith("SAME") or "output_shape" in attributes:
            short, long = (length, shape[2 + axis]) if transposed else (shape[2 + axis], length)
            extra = attributes.get("output_padding", [0] * rank)[axis]
            total = max(0, (short - 1) * stride + (size - 1) * dilation + 1 + extra - long)
            before = total // 2 if padding == "SAME_UPPER" else total - total // 2
        taps, position = np.arange(size) * dilation, at[2 + axis][:, None]
        index, rest = (
            np.divmod(position + before - taps, stride) if transposed else (position * stride - before + taps, 0)
        )
        valid = (index >= 0) & (index < length) & (rest == 0)
        flat = (flat[:, :, None] * length + (index * valid)[:, None]).reshape(at[0].size, -1)
        inside = (inside[:, :, None] & valid[:, None]).reshape(at[0].size, -1)
    return flat, inside


def _convolution(node: Node, inputs: Sequence[Array], shape: tuple[int, ...], at: Position) -> Terms:
    data, weights = inputs[:2]
    groups = node.attributes.get("group", 1)
    depth, per_group = data.shape[1] // groups, shape[1] // groups
    flat, inside = _window(node, data, weights.shape[2:], shape, at)
    channels = (at[1] // per_group * depth)[:, None] + np.arange(depth)
    read = data.reshape(*data.shape[:2], -1)[at[0][:, None, None], channels[:, :, None], flat[:, None]]
    kernel = weights[channels, (at[1] % per_group)[:, None]] if node.op == "ConvTranspose" else weights[at[1]]
    bias = inputs[2][at[1]] if len(inputs) > 2 and inputs[2].size else None
    read = np.where(inside[:, None], read, 0).reshape(at[0].size, -1)
    return _products(read, kernel.reshape(read.shape), bias, taps=flat.shape[1])


def _pool(node: Node, inputs: Sequence[Array], shape: tuple[int, ...], at: Position) -> Terms:
    data = inputs[0]
    flat, inside = _window(node, data, node.attributes["kernel_shape"], shape, at)
    read = data.reshape(*data.shape[:2], -1)[at[0][:, None], at[1][:, None], flat]
    count = flat.shape[1] if node.attributes.get("count_include_pad") else np.maximum(1, inside.sum(1))
    return plain_terms(np.where(inside, read, 0), 1 / count)


def _reduction(node: Node, inputs: Sequence[Array], shape: tuple[int, ...], at: Position) -> Terms:
    rows = rows_along(inputs[0], reduced_axes(node, inputs), np.ravel_multi_index(at, shape or (1,)))
    if node.op in ("ReduceSumSquare", "ReduceL2"):
        rows = np.square(rows, dtype=np.float64)
    is_mean = node.op in ("ReduceMean", "GlobalAveragePool")
    scale = 1 / max(1, rows.shape[1]) if is_mean else 1.0
    return plain_terms(np.abs(rows) if node.op == "ReduceL1" else rows, scale, _FINISHES.get(node.op))


def _running_sum(node: Node, inputs: Sequence[Array], shape: tuple[int, ...], at: Position) -> Terms:
    axis = inputs[1].item() % len(shape)
    others = at[:axis] + at[axis + 1 :]
    rows = np.moveaxis(inputs[0], axis, -1)[others] if others else inputs[0][None]
    ahead = (np.arange(shape[axis]) - at[axis][:, None]) * (-1 if node.attributes.get("reverse") else 1)
    return plain_terms(np.where(ahead < (0 if node.attributes.get("exclusive") else 1), rows, 0))


def _across_inputs(node: Node, inputs: Sequence[Array], shape: tuple[int, ...], at: Position) -> Terms:
    columns = [np.broadcast_to(value, shape or (1,))[at] for value in inputs]
    return plain_terms(np.column_stack(columns), 1 / len(inputs) if node.op == "Mean" else 1.0)


def _einsum(node: Node, inputs: Sequence[Array], shape: tuple[int, ...], at: Position) -> Terms:
    left, arrow, right = re.sub(r"\s", "", node.attributes["equation"]).partition("->")
    once = "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))

    def spelled(labels: str, rank: int) -> str:
        """Digits stand for the axes of an ellipsis, counted from its end."""
        return labels.replace("...", "9876543210"[10 - (rank - len(labels) + 3) :])

    output = spelled(right if arrow else "..." + once, len(shape))
    labels = [spelled(part, value.ndim) for part, value in zip(left.split(","), inputs, strict=True)]
    sizes = {a: n for part, value in zip(labels, inputs, strict=True) for a, n in zip(part, value.shape, strict=True)}
    summed = [letter for letter in sizes if letter not in output]
    grid = np.indices([sizes[letter] for letter in summed]).reshape(
        len(summed), math.prod(map(sizes.__getitem__, summed))
    )
    index = dict(zip(summed, grid, strict=True)) | {a: i[:, None] for a, i in zip(output, at, strict=False)}
    factors = [
        np.broadcast_to(
            value[tuple(index[letter] % size for letter, size in zip(part, value.shape, strict=True))],
            (at[0].size, grid.shape[1]),
        )
        for part, value in zip(labels, inputs, strict=True)
    ]
    return _products(factors[0], math.prod(factors[1:], start=np.ones(factors[0].shape, np.float32)))


SUMS: dict[str, Callable[[Node, Sequence[Array], tuple[int, ...], Position], Terms]] = {
    **dict.fromkeys(("MatMul", "FusedMatMul", "Gemm"), _matmul),
    "MatMulNBits": _packed_matmul,
    **dict.fromkeys(("Conv", "ConvTranspose"), _convolution),
    "Einsum": _einsum,
    "AveragePool": _pool,
    **dict.fromkeys(("ReduceSum", "ReduceMean", "ReduceSumSquare", "ReduceL1", "ReduceL2"), _reduction),
    **dict.fromkeys(("ReduceLogSum", "GlobalAveragePool"), _reduction),
    "CumSum": _running_sum,
    **dict.fromkeys(("Sum", "Mean"), _across_inputs),
}
