"""Softmax and its kin, and LayerNormalization: a statistic of each row, applied to that row."""

from collections.abc import Callable

import numpy as np

from ortdiff.webgpu import Tensor, cast, elementwise, normal_axis, op
from ortdiff.webgpu.ops.reduction import arg_max, reduce, reduce_mean
from ortdiff.webgpu.ops.views import flatten


@op("Softmax", since=13, half_sums=True)
def softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    powers = elementwise("gpu_exp(x - peak)", x=x, peak=reduce(x, [axis], "max"))
    return elementwise("gpu_div(a, b)", a=powers, b=reduce(powers, [axis]))


@op("LogSoftmax", since=13, half_sums=True)
def log_softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    shifted = elementwise("a - b", a=x, b=reduce(x, [axis], "max"))
    # The peak's own 1 is kept out of the sum, where it would swallow small terms: log1p adds it back.
    others = reduce(shifted, [axis], before="select(gpu_exp(v), 0.0, is_zero(v))")
    ties = reduce(shifted, [axis], before="f32(is_zero(v))", after="v - 1.0")
    return elementwise("a - b", a=shifted, b=elementwise("log1p(others + ties)", others=others, ties=ties))


@op("Hardmax", since=13)
def hardmax(x: Tensor, *, axis: int = -1) -> Tensor:
    if not x.size:
        return x
    axis = normal_axis(axis, x.ndim)
    positions = Tensor.of(np.arange(x.shape[axis]).reshape([-1] + [1] * (x.ndim - 1 - axis)), np.int64)
    return elementwise("f32(equal_i64(a, b))", x.dtype, a=positions, b=arg_max(x, axis=axis))


def _register_flattening(name: str, function: Callable[..., Tensor]) -> None:
    @op(name, half_sums=True)
    def before_opset_13(x: Tensor, *, axis: int = 1) -> Tensor:
        return function(flatten(x, axis=axis)).reshape(x.shape)


_register_flattening("Softmax", softmax)
_register_flattening("LogSoftmax", log_softmax)
_register_flattening("Hardmax", hardmax)


@op("LayerNormalization")
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: int = 3,
) -> tuple[Tensor, ...]:
    """Y, the mean and the inverse standard deviation. Centring first keeps the variance from cancelling."""
    axes = range(normal_axis(axis, x.ndim), x.ndim)
    mean = reduce_mean(x, axes)
    centred = elementwise("a - b", a=x, b=mean)
    variance = reduce_mean(centred, axes, before="v * v")
    inverse = elementwise("gpu_div(1.0, gpu_sqrt(v + epsilon))", np.float32, v=variance, epsilon=float(epsilon))
    if bias is None:
        y = elementwise("x * inverse * scale", x=centred, inverse=inverse, scale=scale)
    else:
        y = elementwise("x * inverse * scale + bias", x=centred, inverse=inverse, scale=scale, bias=bias)
    return (y,) if outputs == 1 else (y, cast(mean, np.float32), inverse)
