"""Pooling of any rank. A box's sum or maximum is taken one axis at a time."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ortdiff.model.graph import Array
from ortdiff.webgpu import Tensor, cast, elementwise, full, is_float, kind, launch, op, require, shader
from ortdiff.webgpu.accumulation import accumulator, sums_in_sequence
from ortdiff.webgpu.ops.conv import conv, explicit_pads
from ortdiff.webgpu.ops.generators import iota
from ortdiff.webgpu.ops.movement import transpose
from ortdiff.webgpu.ops.padding import pad_with
from ortdiff.webgpu.ops.reduction import reduce, reduce_mean
from ortdiff.webgpu.ops.scatter import scatter_blocks


class Windows(NamedTuple):
    """Those along one axis."""

    axis: int
    size: int  # how many there are
    taps: int
    before: int  # the padding
    after: int
    stride: int = 1
    dilation: int = 1

    def taps_within(self, start: int, end: int) -> Array:
        firsts = np.arange(self.size) * self.stride - self.before
        below_start, below_end = (np.clip(-((firsts - edge) // self.dilation), 0, self.taps) for edge in (start, end))
        return np.asarray(below_end - below_start)


def pool(x: Tensor, windows: Sequence[Windows], combine: str) -> Tensor:
    """`combine` is add, or max, which passes over NaN as the CPU does."""
    if combine == "add" and len(windows) > 1 and x.size and sums_in_sequence(x.dtype):
        return _sum_whole_windows(x, windows)
    before = "select(v, lowest_f32(), is_nan(v))" if combine == "max" and is_float(x.dtype) else "v"
    for along in windows:
        if along.taps == x.shape[along.axis] and (along.size, along.before, along.dilation) == (1, 0, 1):
            x = reduce(x, [along.axis], combine, before=before)
        else:
            x, _ = _pool_axis(x, along, combine)
    return x


@op("MaxPool")
def max_pool(x: Tensor, *, storage_order: int = 0, outputs: int = 1, **attributes: Any) -> tuple[Tensor, ...]:
    windows = _windows(x, **attributes)
    if outputs == 1:
        return (pool(x, windows, "max"),)
    origins = iota(x.size)
    if storage_order:
        column_major = origins.reshape([*x.shape[:2], *x.shape[:1:-1]])
        origins = transpose(column_major, perm=[0, 1, *range(x.ndim - 1, 1, -1)])
    for along in reversed(windows):  # in this order the first of equal maxima wins
        x, origins = _pool_axis(x, along, "max", origins)
    return x, cast(origins, np.int64)


@op("AveragePool", half_sums=True)
def average_pool(x: Tensor, *, count_include_pad: int = 0, **attributes: Any) -> Tensor:
    windows = _windows(x, **attributes)
    counts = np.ones((), np.int64)
    for along in windows:
        length = x.shape[along.axis]
        span = (-along.before, length + along.after) if count_include_pad else (0, length)
        counted = along.taps_within(*span)
        # PyTorch and the CPU never count what ceil_mode adds beyond the padding, and neither does this kernel.
        # With dilations, which PyTorch lacks, and no `pads`, ONNX's own tests do count it: there is no right answer.
        disputed = count_include_pad and along.dilation > 1 and "pads" not in attributes
        require(not disputed or (counted == along.taps).all(), "count_include_pad where a dilated window overhangs")
        counts = np.multiply.outer(counts, counted)
    divisors = Tensor.of(np.maximum(counts, 1), np.float32)
    return elementwise("gpu_div(total, count)", total=pool(x, windows, "add"), count=divisors)


@op("LpPool", since=2, half_sums=True)
def lp_pool(x: Tensor, *, p: int = 2, **attributes: Any) -> Tensor:
    return _root(pool(_powers(x, p), _windows(x, **attributes), "add"), p)


@op("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return reduce(x, range(2, x.ndim), "max")


@op("GlobalAveragePool", half_sums=True)
def global_average_pool(x: Tensor) -> Tensor:
    return reduce_mean(x, range(2, x.ndim))


@op("GlobalLpPool", since=2, half_sums=True)
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return _root(reduce(_powers(x, p), range(2, x.ndim)), p)


@op("MaxUnpool", host=["output_shape"])
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Array | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    if output_shape is None:
        padding = np.reshape(pads, (2, -1)).sum(axis=0) if pads else 0
        sizes = np.subtract(x.shape[2:], 1) * (strides or 1) + kernel_shape - padding
        output_shape = np.array([*x.shape[:2], *sizes])
    zeros = full(output_shape.tolist(), 0, x.dtype)
    offsets = elementwise("clamp(index_i64(at), 0, last)", np.int32, at=indices, last=zeros.size - 1)
    return scatter_blocks(zeros, offsets, x, 1)


def _windows(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    **unknown: object,
) -> list[Windows]:
    require(not unknown, f"pooling with the attributes {sorted(unknown)}")
    strides, dilations = strides or [1] * (x.ndim - 2), dilations or [1] * (x.ndim - 2)
    padding = explicit_pads(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    windows = []
    for axis, (taps, widths, stride, dilation) in enumerate(
        zip(kernel_shape, padding, strides, dilations, strict=True), 2
    ):
        room = x.shape[axis] + sum(widths) - (taps - 1) * dilation - 1
        size = room // stride + 1
        if ceil_mode:
            size += room % stride > 0
            size -= (size - 1) * stride >= x.shape[axis] + widths[0]  # no window starts in the padding at the end
        require(size > 0 or not x.size, "a pooling window that is larger than its input")
        before, after = widths
        if auto_pad.startswith("SAME"):  # with a stride beyond the kernel, ONNX's formula pads by less than nothing
            before -= (room % stride - (auto_pad == "SAME_LOWER")) // 2 if room % stride else 0
        windows.append(Windows(axis, max(size, 0), taps, before, after, stride, dilation))
    return windows


def _sum_whole_windows(x: Tensor, windows: Sequence[Windows]) -> Tensor:
    """In one sequence, not axis by axis: a convolution of each channel with ones."""
    _, sizes, taps, _, _, strides, dilations = zip(*windows, strict=True)
    widths = []
    for along in windows:
        reach = (along.size - 1) * along.stride + (along.taps - 1) * along.dilation + 1
        widths.append((along.before, reach - along.before - x.shape[along.axis]))
    channels = pad_with(x.reshape([-1, 1, *x.shape[2:]]), [(0, 0), (0, 0), *widths])
    sums = conv(channels, full([1, 1, *taps], 1, x.dtype), strides=strides, dilations=dilations)
    return sums.reshape([*x.shape[:2], *sizes])


def _pool_axis(x: Tensor, along: Windows, combine: str, origins: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The result and, given an int32 for each element, that of each maximum."""
    before, length, after = x.shape[: along.axis], x.shape[along.axis], x.shape[along.axis + 1 :]
    y, winners = (Tensor.empty([*before, along.size, *after], dtype) for dtype in (x.dtype, np.int32))
    inputs, outputs = {"x": x}, {"y": y}
    if origins is not None:
        inputs["origins"], outputs["winners"] = origins, winners
    source = shader(
        "pool", kind=kind(x.dtype), combine=combine, add=accumulator("add", x.dtype), indexed=origins is not None
    )
    parameters = {**along._asdict(), "length": length, "inner": math.prod(after)}
    launch(source, y.size, inputs, outputs, parameters, loops=along.taps)
    return y, winners


def _powers(x: Tensor, p: int) -> Tensor:
    return elementwise({1: "abs(x)", 2: "x * x"}.get(p, "gpu_pow(abs(x), exponent)"), x=x, exponent=float(p))


def _root(x: Tensor, p: int) -> Tensor:
    return elementwise({1: "x", 2: "gpu_sqrt(x)"}.get(p, "gpu_pow(x, exponent)"), x=x, exponent=1 / p)
