"""Running sums and products, and the ops that count with them: NonZero and Compress."""

import math

import numpy as np

from ortdiff.model.graph import Array
from ortdiff.webgpu import Tensor, ceil_div, elementwise, full, kind, launch, normal_axis, op, shader, strides_of
from ortdiff.webgpu.accumulation import accumulator, sums_in_sequence
from ortdiff.webgpu.ops.gather import gather
from ortdiff.webgpu.ops.movement import narrow

CHUNK = 8192  # elements for one thread, which takes them in the CPU's order
NEUTRAL = {"add": 0, "mul": 1, "log_add": -math.inf}


def scan(x: Tensor, axis: int, combine: str = "add", *, exclusive: bool = False, reverse: bool = False) -> Tensor:
    """A long axis is cut into chunks: their totals are scanned first, and each chunk then starts from its own."""
    axis = normal_axis(axis, x.ndim)
    outer, size, inner = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    chunks = ceil_div(size, CHUNK)
    y = Tensor.empty(x.shape, x.dtype)
    source = shader("scan", combine=accumulator(combine, x.dtype), chunk=CHUNK)

    def run_from(starts: Tensor, skipped: int = 0) -> Tensor:
        totals = Tensor.empty(starts.shape, x.dtype)
        sizes = {"size": size, "inner": inner, "chunks": starts.shape[1], "skipped": skipped}
        parameters = {**sizes, "exclusive": exclusive, "reverse": reverse}
        launch(source, totals.size, {"x": x, "starts": starts}, {"y": y, "totals": totals}, parameters)
        return totals

    if sums_in_sequence(x.dtype):  # each chunk waits for the one before it
        totals = full([outer, 1, inner], NEUTRAL[combine], x.dtype)
        for skipped in range(0, size, CHUNK):
            totals = run_from(totals, skipped)
        return y
    totals = run_from(full([outer, chunks, inner], NEUTRAL[combine], x.dtype))
    if chunks > 1:
        run_from(scan(totals, 1, combine, exclusive=True))
    return y


@op("CumSum", host=["axis"], half_sums=True)
def cumulative_sum(x: Tensor, axis: Array, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    return scan(x, axis.item(), exclusive=bool(exclusive), reverse=bool(reverse))


@op("CumProd", host=["axis"], half_sums=True)
def cumulative_product(x: Tensor, axis: Array, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    return scan(x, axis.item(), "mul", exclusive=bool(exclusive), reverse=bool(reverse))


@op("LogCumSumExp")
def log_cumulative_sum_exp(x: Tensor, *, axis: int = 0) -> Tensor:
    return scan(x, axis, "log_add")


def true_positions(mask: Tensor) -> Tensor:
    """Where the flat mask is not zero, as int32. Their number is read back, since it is the result's shape."""
    flags = elementwise(f"i32(!equal_{kind(mask.dtype)}(x, in_x_t()))", np.int32, x=mask.reshape([mask.size]))
    ranks = scan(flags, 0)
    count = narrow(ranks, 0, ranks.size - 1, 1).numpy().item() if ranks.size else 0
    y = Tensor.empty([count], np.int32)
    source = "fn main(i: i32) { if flags(i) != 0 { set_y(ranks(i) - 1, i); } }"
    launch(source, flags.size, {"flags": flags, "ranks": ranks}, {"y": y})
    return y


@op("NonZero")
def non_zero(x: Tensor) -> Tensor:
    shape = x.shape or (1,)  # as ONNX Runtime treats a scalar
    sizes, strides = (Tensor.of(column, np.int32).reshape([-1, 1]) for column in (shape, strides_of(shape)))
    code = "i64_from_i32(position / stride % size)"
    return elementwise(code, np.int64, position=true_positions(x), stride=strides, size=sizes)


@op("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    if axis is None:
        x, axis = x.reshape([x.size]), 0
    condition = narrow(condition, 0, 0, min(condition.size, x.shape[axis]))
    return gather(x, true_positions(condition), axis=axis)
