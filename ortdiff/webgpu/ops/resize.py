"""Resize and Upsample of any rank, one axis at a time, and Col2Im, which is another weighted sum along each axis.

Coordinates are computed in a shader, with the operations of ONNX Runtime's WebGPU provider, so that an adapter's
inexact division misreads the same samples in both. Like that provider, it divides integers for `align_corners` and for
`asymmetric` with a whole scale, and takes a fraction within 1e-6 of one half for a tie. Under --arithmetic it does
neither, like older runtimes.
"""

import math
from collections.abc import Sequence

import numpy as np

from ortdiff.model.graph import Array
from ortdiff.webgpu import Tensor, cast, elementwise, is_float, kind, launch, normal_axis, op, require, shader
from ortdiff.webgpu.ops.gather import gather
from ortdiff.webgpu.ops.movement import transpose
from ortdiff.webgpu.resampling import ROUNDINGS, interpolation_taps, nearest_sources, source_coordinates


@op("Resize", since=11, host=["roi", "scales", "sizes"])
def resize(
    x: Tensor,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    require(x.dtype != np.uint8 or mode != "nearest", "a nearest Resize of uint8, which providers leave to the CPU")
    require(mode in ("nearest", "linear", "cubic"), f"Resize in mode {mode!r}")
    require(mode != "nearest" or nearest_mode in ROUNDINGS, f"Resize with nearest_mode {nearest_mode!r}")
    axes = [normal_axis(axis, x.ndim) for axis in axes or range(x.ndim)]
    scales, sizes = _scales_and_sizes([x.shape[axis] for axis in axes], scales, sizes, keep_aspect_ratio_policy)
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    regions = roi.reshape(2, -1).T if crops and roi is not None and roi.size else np.array([[0, 1]] * len(axes))
    plans = zip(scales, axes, sizes.tolist(), regions.astype(np.float32), strict=True)

    y, cropped = x, []
    for scale, axis, size, region in sorted(plans, key=lambda plan: plan[0]):  # shrinking first saves work
        length = x.shape[axis]
        if size == length and (not size or (scale == 1 and region.tolist() == [0, 1])):
            continue
        at = source_coordinates(coordinate_transformation_mode, length, size, float(scale), region)
        if mode == "nearest":
            y = gather(y, nearest_sources(at, nearest_mode, length), axis=axis)
        else:
            stretch = max(1.0, 1 / float(scale)) if antialias and size else 1.0
            cubic = cubic_coeff_a if mode == "cubic" else None
            y = y if is_float(y.dtype) else cast(y, np.float32)
            y = weighted_taps(y, axis, *interpolation_taps(at, length, cubic, stretch, bool(exclude_outside)))
        if crops:
            cropped.append((at.reshape([size] + [1] * (x.ndim - 1 - axis)), length))
    for at, length in cropped:
        code = f"select(y, {kind(y.dtype)}_from_f32(value), at < 0.0 || at > last)"
        y = elementwise(code, y=y, at=at, last=float(length - 1), value=float(extrapolation_value))
    return y if y.dtype == x.dtype else _saturated(y, x)


@op("Upsample", since=7, host=["scales"])
@op("Resize", since=10, host=["scales"])
def upsample(x: Tensor, scales: Array, *, mode: str = "nearest") -> Tensor:
    """Before opset 11, the CPU rounds a coordinate up where it shrinks an axis, and down where it enlarges one."""
    for factors, rounding in ((np.minimum(scales, 1), "ceil"), (np.maximum(scales, 1), "floor")):
        x = resize(x, None, factors, coordinate_transformation_mode="asymmetric", mode=mode, nearest_mode=rounding)
    return x


@op("Col2Im", host=["image_shape", "block_shape"])
def col2im(
    x: Tensor,
    image_shape: Array,
    block_shape: Array,
    *,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    require(is_float(x.dtype), f"Col2Im of {x.dtype}")
    rank, block = image_shape.size, block_shape.tolist()
    dilations, pads, strides = dilations or [1] * rank, pads or [0] * 2 * rank, strides or [1] * rank
    counts = [
        (size + pads[axis] + pads[rank + axis] - dilations[axis] * (block[axis] - 1) - 1) // strides[axis] + 1
        for axis, size in enumerate(image_shape.tolist())
    ]
    leading = [x.shape[0], x.shape[1] // math.prod(block)]
    paired = [position for axis in range(2, 2 + rank) for position in (axis, rank + axis)]
    y = transpose(x.reshape([*leading, *block, *counts]), perm=[0, 1, *paired])
    y = y.reshape([*leading, *np.multiply(block, counts)])
    for axis, count in enumerate(counts):
        taps = np.arange(block[axis])
        padded = np.arange(image_shape[axis])[:, None] + pads[axis]
        window, rest = np.divmod(padded - taps * dilations[axis], strides[axis])
        lands = (rest == 0) & (window >= 0) & (window < count)
        y = weighted_taps(y, 2 + axis, np.where(lands, taps * count + window, 0), lands)
    return y


def weighted_taps(x: Tensor, axis: int, sources: Array | Tensor, weights: Array | Tensor) -> Tensor:
    """Along `axis`, y[k] is the sum of weights[k, tap] * x[sources[k, tap]]."""
    size, taps = sources.shape
    y = Tensor.empty([*x.shape[:axis], size, *x.shape[axis + 1 :]], x.dtype)
    inputs = {
        "x": x,
        "sources": sources if isinstance(sources, Tensor) else Tensor.of(sources, np.int32),
        "weights": weights if isinstance(weights, Tensor) else Tensor.of(weights, np.float32),
    }
    parameters = {"length": x.shape[axis], "size": size, "taps": taps, "inner": math.prod(x.shape[axis + 1 :])}
    launch(shader("weighted_taps"), y.size, inputs, {"y": y}, parameters, loops=taps)
    return y


def _scales_and_sizes(shape: list[int], scales: Array | None, sizes: Array | None, policy: str) -> tuple[Array, Array]:
    lengths = np.array(shape, np.float32)
    if sizes is None or not sizes.size:
        scales = np.asarray(scales, np.float32)
        return scales, np.where(scales == 1, shape, (scales * lengths).astype(np.int64))
    scales = np.divide(sizes.astype(np.float32), lengths, out=np.ones_like(lengths), where=lengths > 0)
    if policy == "stretch":
        return scales, sizes
    require(policy in ("not_larger", "not_smaller"), f"Resize with keep_aspect_ratio_policy {policy!r}")
    scales[:] = scales.min() if policy == "not_larger" else scales.max()
    return scales, ((scales * lengths).astype(np.float64) + 0.5).astype(np.int64)


def _saturated(y: Tensor, like: Tensor) -> Tensor:
    require(like.dtype.kind in "iu", f"interpolating {like.dtype}")
    limits = np.iinfo(like.dtype)
    code = f"{kind(like.dtype)}_from_f32(clamp(round(y), low, high))"
    return elementwise(code, like.dtype, y=y, low=float(limits.min), high=float(limits.max))
