"""Weights that are quantised in blocks and packed into bytes, as in 4-bit language models."""

import numpy as np

from ortdiff.webgpu import Tensor, ceil_div, elementwise, is_float, kind, launch, normal_axis, op, require, shader
from ortdiff.webgpu.ops.arithmetic import add
from ortdiff.webgpu.ops.gather import gather
from ortdiff.webgpu.ops.matmul import matmul
from ortdiff.webgpu.ops.movement import concat, narrow
from ortdiff.webgpu.ops.quantization import dequantize_linear

WEIGHTS_AT_ONCE = 2**23  # unpacked, a vocabulary's worth would take gigabytes


@op("MatMulNBits", domain="com.microsoft", half_sums=True)
def matmul_n_bits(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    accuracy_level: int = 0,
    bits: int = 4,
    block_size: int,
    weight_prepacked: int = 0,
) -> Tensor:
    """`accuracy_level` only permits a coarser product: this one does not quantise `a`."""
    require(b.size and not weight_prepacked, "MatMulNBits with omitted or prepacked weights")
    require(bits in (2, 4, 8) and block_size * bits % 32 == 0, f"blocks of {block_size} weights of {bits} bits")
    blocks = ceil_div(K, block_size)
    if b.size * 8 != N * blocks * block_size * bits:
        raise ValueError(f"weights of shape {list(b.shape)} do not hold {N} × {K} codes of {bits} bits")
    inputs = {"packed": b.words(), "scales": scales.reshape([N, blocks])}
    if zeros is not None:
        is_packed = not is_float(zeros.dtype)
        inputs["zeros"] = _unpacked(zeros.reshape([N, -1]), bits, blocks) if is_packed else zeros.reshape([N, blocks])
    if groups is not None:  # each term names its own block
        inputs["groups"] = narrow(groups, 0, 0, K)
    source = shader("unpack_weights", bits=bits, has_zeros=zeros is not None, grouped=groups is not None)

    parts, step, words = [], max(1, WEIGHTS_AT_ONCE // K), blocks * block_size * bits // 32
    for start in range(0, N, step):
        weights = Tensor.empty([min(step, N - start), blocks * block_size], scales.dtype)
        sizes = {"first_word": start * words, "words": words, "blocks": blocks, "block_size": block_size, "terms": K}
        launch(source, weights.shape[0] * words, inputs, {"y": weights}, sizes, quads=["y"], workgroup_size=256)
        parts.append(matmul(a, narrow(weights, 1, 0, K), transpose_b=True))
    y = concat(*parts, axis=-1)
    return y if bias is None else add(y, bias)


@op("GatherBlockQuantized", domain="com.microsoft")
def gather_block_quantized(
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    """Only the gathered rows are unpacked. An index that is out of range gives zeros."""
    gather_axis, quantize_axis = normal_axis(gather_axis, data.ndim), normal_axis(quantize_axis, data.ndim)
    size = data.shape[gather_axis]
    index = elementwise(f"index_{kind(indices.dtype)}(x)", np.int32, x=indices.reshape([indices.size]))
    rows = index
    if gather_axis == quantize_axis:
        rows = elementwise("wrap_index(at, size) / block", at=index, size=size, block=block_size)
        block_size = 1
    codes, scale = gather(data, index, axis=gather_axis), gather(scales, rows, axis=gather_axis)
    zero = zeros and gather(zeros, rows, axis=gather_axis)
    if data.dtype == np.uint8:
        codes = _unpacked(codes, bits, codes.shape[-1] * 8 // bits)
        zero = Tensor.of(2 ** (bits - 1), np.uint8) if zero is None else _unpacked(zero, bits, scale.shape[-1])
    y = dequantize_linear(codes, scale, zero, axis=quantize_axis, block_size=block_size)
    at = index.reshape([index.size] + [1] * (data.ndim - 1 - gather_axis))
    y = elementwise("select(0.0, y, at >= -size && at < size)", y=y, at=at, size=size)
    return y.reshape([*y.shape[:gather_axis], *indices.shape, *y.shape[gather_axis + 1 :]])


def _unpacked(packed: Tensor, bits: int, count: int) -> Tensor:
    """The first `count` codes along the last axis. A byte holds its first code in its lowest bits."""
    require(bits in (2, 4, 8), f"weights of {bits} bits")
    shifts = Tensor.of(np.arange(0, 8, bits), np.uint32)
    code = "(byte >> shift) & u32(mask)"
    codes = elementwise(code, byte=packed.reshape([*packed.shape, 1]), shift=shifts, mask=2**bits - 1)
    return narrow(codes.reshape([*packed.shape[:-1], packed.shape[-1] * shifts.size]), -1, 0, count)
