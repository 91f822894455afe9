"""Reductions over axes."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from ortdiff.model.graph import Array
from ortdiff.webgpu import Tensor, cast, ceil_div, elementwise, is_float, kind, launch, normal_axis, op, require, shader
from ortdiff.webgpu.accumulation import accumulator, sums_in_sequence
from ortdiff.webgpu.device import MAX_BINDINGS
from ortdiff.webgpu.ops.movement import concat, narrow, spans, transpose
from ortdiff.webgpu.ops.scan import scan

CHUNK = 1024  # elements for one thread. Longer reductions take more passes, which also keeps their error small.
BLOCK = 32  # elements that are combined before they join the thread's total


def reduce(x: Tensor, axes: Iterable[int], combine: str = "add", *, before: str = "v", after: str = "v") -> Tensor:
    """Combine the elements along `axes` with add, mul, max or min. Those axes keep the size 1.

    `before` and `after` are WGSL expressions in `v`, for each element and for each result. `after` may use `count`,
    the number of elements as an f32.
    """
    reduced = sorted({normal_axis(axis, x.ndim) for axis in axes})
    shape = [1 if axis in reduced else size for axis, size in enumerate(x.shape)]
    x = _grouped(x, reduced)
    count = x.shape[1]
    if count and combine in ("add", "mul") and sums_in_sequence(x.dtype):
        totals = narrow(scan(elementwise(before, v=x), 1, combine), 1, count - 1, 1)
        return elementwise(after, v=totals, count=float(count)).reshape(shape)
    while True:
        x = _reduce_chunks(x, combine, before, after, count)
        if x.shape[1] == 1:
            return x.reshape(shape)
        before = "v"


def _reduce_chunks(x: Tensor, combine: str, before: str, after: str, count: int) -> Tensor:
    """[outer, size, inner] to [outer, chunks, inner]. `after` applies only if there is one chunk."""
    if x.page_count >= MAX_BINDINGS:
        axis = int(np.argmax(x.shape))
        parts = (narrow(x, axis, *span) for span in spans(x.shape[axis], x.page_count))
        after = "v" if axis == 1 else after
        return concat(*(_reduce_chunks(part, combine, before, after, count) for part in parts), axis=axis)
    outer, size, inner = x.shape
    chunks = max(1, ceil_div(size, CHUNK))
    y = Tensor.empty([outer, chunks, inner], x.dtype)
    source = shader(
        "reduce",
        combine=accumulator(combine, x.dtype),
        start=_neutral(combine, x),
        before=before,
        after=after if chunks == 1 else "v",
        chunk=CHUNK,
        block=BLOCK,
    )
    launch(source, y.size, {"x": x}, {"y": y}, {"size": size, "inner": inner, "chunks": chunks, "count": float(count)})
    return y


def reduce_mean(x: Tensor, axes: Iterable[int], *, before: str = "v") -> Tensor:
    k = kind(x.dtype)
    return reduce(x, axes, before=before, after=f"div_{k}(v, {k}_from_f32(count))")


def log_sum_exp(x: Tensor, axes: list[int]) -> Tensor:
    wide = x if is_float(x.dtype) else cast(x, np.float32)
    peak = reduce(wide, axes, "max", after="select(0.0, v, is_finite(v))")
    total = reduce(elementwise("gpu_exp(x - peak)", x=wide, peak=peak), axes)
    return cast(elementwise("gpu_log(total) + peak", total=total, peak=peak), x.dtype)


def _grouped(x: Tensor, reduced: list[int]) -> Tensor:
    """As [outer, reduced, inner], which takes a copy only if a kept axis lies between two reduced ones."""
    size = math.prod(x.shape[axis] for axis in reduced)
    last = max(reduced, default=-1)
    outer = [axis for axis in range(last) if axis not in reduced]
    moved = transpose(x, perm=[*outer, *reduced, *range(last + 1, x.ndim)])
    return moved.reshape([math.prod(x.shape[axis] for axis in outer), size, math.prod(x.shape[last + 1 :])])


def _neutral(combine: str, x: Tensor) -> str:
    k = kind(x.dtype)
    if combine in ("add", "mul"):
        return f"{k}_from_i32({int(combine == 'mul')})"
    if x.dtype == bool:
        return f"{int(combine == 'min')}u"
    if x.dtype.kind in "iu" and x.dtype.itemsize < 4:
        limits = np.iinfo(x.dtype)
        return f"{k}({limits.min if combine == 'max' else limits.max})"
    return f"{'lowest' if combine == 'max' else 'highest'}_{k}()"


def _of_floats(function: str, x: Tensor) -> str:
    k = kind(x.dtype)
    return f"{k}_from_f32({function}(f32_from_{k}(v)))"


def _squared(x: Tensor) -> str:
    return f"mul_{kind(x.dtype)}(v, v)"


def _chosen(rank: int, axes: Array | None, noop_with_empty_axes: int) -> list[int]:
    if axes is not None and axes.size:
        return [normal_axis(axis, rank) for axis in axes.reshape(-1).tolist()]
    return [] if noop_with_empty_axes else list(range(rank))


def _register(name: str, compute: Callable[[Tensor, list[int]], Tensor], ufunc: np.ufunc | None = None) -> None:
    def fold(x: Array, axes: Array | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Array | None:
        if ufunc is None or not x.size:
            return None
        chosen = tuple(_chosen(x.ndim, axes, noop_with_empty_axes))
        return np.asarray(ufunc.reduce(x, chosen, x.dtype.type, keepdims=bool(keepdims)))

    @op(name, host=["axes"], fold=fold, half_sums=True)
    def kernel(x: Tensor, axes: Array | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        chosen = _chosen(x.ndim, axes, noop_with_empty_axes)
        y = compute(x, chosen)
        return y if keepdims else y.reshape(size for axis, size in enumerate(y.shape) if axis not in chosen)


_register("ReduceSum", reduce, np.add)
_register("ReduceProd", lambda x, axes: reduce(x, axes, "mul"), np.multiply)
_register("ReduceMax", lambda x, axes: reduce(x, axes, "max"), np.maximum)
_register("ReduceMin", lambda x, axes: reduce(x, axes, "min"), np.minimum)
_register("ReduceMean", reduce_mean)
_register("ReduceL1", lambda x, axes: reduce(x, axes, before=f"abs_{kind(x.dtype)}(v)"))
_register("ReduceL2", lambda x, axes: reduce(x, axes, before=_squared(x), after=_of_floats("gpu_sqrt", x)))
_register("ReduceSumSquare", lambda x, axes: reduce(x, axes, before=_squared(x)))
_register("ReduceLogSum", lambda x, axes: reduce(x, axes, after=_of_floats("gpu_log", x)))
_register("ReduceLogSumExp", log_sum_exp)


@op("ArgMax")
def arg_max(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    return _position_of("max", x, axis, keepdims, select_last_index)


@op("ArgMin")
def arg_min(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    return _position_of("min", x, axis, keepdims, select_last_index)


def _position_of(extreme: str, x: Tensor, axis: int, keepdims: int, last: int) -> Tensor:
    """The first or last position that holds the extreme. As on the CPU, a NaN wins only from the first position."""
    axis, k = normal_axis(axis, x.ndim), kind(x.dtype)
    require(x.shape[axis], "the position of the extreme of no elements")
    ignoring_nan = f"select(v, {_neutral(extreme, x)}, is_nan(v))" if k == "f32" else "v"
    best = reduce(x, [axis], extreme, before=ignoring_nan)
    positions = Tensor.of(np.arange(x.shape[axis], dtype=np.int32).reshape([-1] + [1] * (x.ndim - 1 - axis)))
    elsewhere = -1 if last else x.shape[axis]
    code = f"select(elsewhere, position, equal_{k}(x, best))"
    if k == "f32":
        code = f"select({code}, {'highest_i32()' if last else '0'}, position == 0 && is_nan(x))"
    marked = elementwise(code, np.int32, x=x, best=best, position=positions, elsewhere=elsewhere)
    y = cast(reduce(marked, [axis], "max" if last else "min", after="select(v, 0, v == highest_i32())"), np.int64)
    return y if keepdims else y.reshape([*x.shape[:axis], *x.shape[axis + 1 :]])
