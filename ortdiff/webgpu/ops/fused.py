"""ONNX Runtime's fusions of a product or a bias with what surrounds it."""

from collections.abc import Callable, Sequence
from typing import Any

from ortdiff.webgpu import Tensor, elementwise, op, require
from ortdiff.webgpu.ops import activations
from ortdiff.webgpu.ops.arithmetic import add, clip_by_attributes
from ortdiff.webgpu.ops.conv import conv
from ortdiff.webgpu.ops.matmul import gemm, matmul
from ortdiff.webgpu.ops.movement import narrow, transpose

# Each kernel, and the names of its attributes in the order of `activation_params`.
ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[str, ...]]] = {
    "": (lambda x: x, ()),
    "Relu": (activations.relu, ()),
    "Sigmoid": (activations.sigmoid, ()),
    "Tanh": (lambda x: elementwise("gpu_tanh(x)", x=x), ()),
    "HardSwish": (activations.hard_swish, ()),
    "LeakyRelu": (activations.leaky_relu, ("alpha",)),
    "HardSigmoid": (activations.hard_sigmoid, ("alpha", "beta")),
    "Clip": (clip_by_attributes, ("min", "max")),
}


@op("FusedConv", domain="com.microsoft", half_sums=True)
def fused_conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    z: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **attributes: Any,
) -> Tensor:
    y = conv(x, w, bias, **attributes)
    return _activated(y if z is None else add(y, z), activation, activation_params)


@op("FusedGemm", domain="com.microsoft", half_sums=True)
def fused_gemm(*operands: Tensor, activation: str = "", **attributes: Any) -> Tensor:
    values = [attributes.pop(name) for name in ("activation_alpha", "activation_beta") if name in attributes]
    return _activated(gemm(*operands, **attributes), activation, values)


def _activated(x: Tensor, name: str, values: Sequence[float]) -> Tensor:
    require(name in ACTIVATIONS, f"the fused activation {name!r}")
    function, names = ACTIVATIONS[name]
    return function(x, **dict(zip(names, values, strict=False)))


@op("TransposeMatMul", domain="com.microsoft", half_sums=True)
@op("FusedMatMul", domain="com.microsoft", half_sums=True)
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    a, b = (
        transpose(x, perm=[*range(1, x.ndim - 1), 0, x.ndim - 1]) if rows_first else x
        for x, rows_first in ((a, transBatchA), (b, transBatchB))
    )
    y = matmul(a, b, transpose_a=bool(transA), transpose_b=bool(transB))
    return y if alpha == 1 else elementwise("y * alpha", y=y, alpha=float(alpha))


@op("Gelu", domain="com.microsoft")
@op("BiasGelu", domain="com.microsoft")
def bias_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return activations.gelu(x if bias is None else add(x, bias))


@op("FastGelu", domain="com.microsoft")
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return activations.gelu(x if bias is None else add(x, bias), approximate="tanh")


@op("QuickGelu", domain="com.microsoft")
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return activations.swish(x, alpha=alpha)


@op("BiasSplitGelu", domain="com.microsoft")
def bias_split_gelu(x: Tensor, bias: Tensor) -> Tensor:
    x, half = add(x, bias), x.shape[-1] // 2
    return elementwise("a * gelu(b)", a=narrow(x, -1, 0, half), b=narrow(x, -1, half, half))


@op("BiasAdd", domain="com.microsoft")
def bias_add(x: Tensor, bias: Tensor, skip: Tensor) -> Tensor:
    return add(add(x, bias), skip)
