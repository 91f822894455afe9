"""Matrix products."""

from functools import partial

import numpy as np

from ortdiff.webgpu import Tensor, cast, elementwise, is_float, op, require
from ortdiff.webgpu.ops.arithmetic import add
from ortdiff.webgpu.ops.movement import concat, narrow, spans
from ortdiff.webgpu.product import Axis, product
from ortdiff.webgpu.shapes import broadcast_strides, strides_of


@op("MatMul", half_sums=True)
def matmul(a: Tensor, b: Tensor, *, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    """As numpy's, for floats and integers. Transposing the last two axes of an operand costs no copy."""
    left = a.reshape([1, a.size]) if a.ndim == 1 else a
    right = b.reshape([b.size, 1]) if b.ndim == 1 else b
    (rows, row_stride), (terms, a_stride) = _matrix(left, transpose_a and a.ndim > 1)
    (b_terms, b_stride), (columns, column_stride) = _matrix(right, transpose_b and b.ndim > 1)
    if terms != b_terms:
        raise ValueError(f"cannot multiply {list(a.shape)} by {list(b.shape)}")

    # An operand beyond one binding is cut into parts that fit one, which the product reads fastest.
    multiply = partial(matmul, transpose_a=transpose_a, transpose_b=transpose_b)
    if b.page_count > 1 and columns > 1:
        parts = (narrow(b, -2 if transpose_b else -1, *span) for span in spans(columns, b.page_count))
        return concat(*(multiply(a, part) for part in parts), axis=-1)
    if a.page_count > 1 and rows > 1:
        parts = (narrow(a, -1 if transpose_a else -2, *span) for span in spans(rows, a.page_count))
        return concat(*(multiply(part, b) for part in parts), axis=-2 if b.ndim > 1 else -1)

    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    y = Tensor.empty([*batch, rows, columns], a.dtype)
    strides = [broadcast_strides(x.shape, (*batch, *x.shape[-2:]))[:-2] for x in (left, right)]
    product(
        y,
        left,
        right,
        rows=Axis(rows, a=row_stride, y=columns),
        columns=Axis(columns, b=column_stride, y=1),
        terms=Axis(terms, a=a_stride, b=b_stride),
        batches=[Axis(*axis) for axis in zip(batch, *strides, strides_of(y.shape)[:-2], strict=True)],
    )
    return y.reshape([*batch, *[rows] * (a.ndim > 1), *[columns] * (b.ndim > 1)])


@op("Gemm", since=7, half_sums=True)
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    require(is_float(a.dtype) or alpha == beta == 1, "an integer Gemm with alpha or beta")
    y = matmul(a, b, transpose_a=bool(transA), transpose_b=bool(transB))
    if c is None or beta == 0:
        return y if alpha == 1 else elementwise("y * alpha", y=y, alpha=float(alpha))
    if alpha == beta == 1:
        return add(y, c)
    return elementwise("y * alpha + c * beta", y=y, c=cast(c, y.dtype), alpha=float(alpha), beta=float(beta))


def _matrix(x: Tensor, transposed: bool) -> list[tuple[int, int]]:
    """The size and stride of the last two axes."""
    axes = [(x.shape[-2], x.shape[-1]), (x.shape[-1], 1)]
    return axes[::-1] if transposed else axes
