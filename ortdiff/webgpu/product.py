"""The one tiled product behind MatMul, Gemm and the convolutions: a sum of products over strided operands.

A thread keeps a tile of the result in registers. Loads cost more than arithmetic on every adapter, so where it pays
the operands are first packed, to put four neighbouring terms into each vec4.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ortdiff.webgpu.accumulation import accumulator, sums_in_half, sums_in_sequence
from ortdiff.webgpu.context import current
from ortdiff.webgpu.dtypes import format_of, kind, require
from ortdiff.webgpu.elementwise import elementwise
from ortdiff.webgpu.launch import launch
from ortdiff.webgpu.shapes import Axis, ceil_div, merge_axes, strides_of
from ortdiff.webgpu.strided import copy_into
from ortdiff.webgpu.tensor import Tensor
from ortdiff.webgpu.wgsl import shader

__all__ = ["Axis", "product"]

STEPS_PER_PASS = 2048  # longer sums are halved, which keeps their error small and their loop under Mesa's limit
STEPS_PER_HALF_TILE = 256  # of a float16 sum that is simulated in tiles


class _Tile(NamedTuple):
    rows: int
    columns: int
    team: int = 1  # threads whose tiles lie side by side, and so read the same rows; if many, a whole workgroup


@dataclass(frozen=True)
class _Problem:
    a: Tensor
    b: Tensor
    start: Axis  # the offsets
    rows: Axis
    columns: Axis
    lines: Axis  # more columns: an axis that `a` does not follow, such as an image's height
    batches: list[Axis]
    sums: list[Axis]  # the terms, then the taps
    packed: bool = False

    @property
    def width(self) -> int:
        return self.lines.size * self.columns.size

    @property
    def batch_count(self) -> int:
        return math.prod(axis.size for axis in self.batches)

    @property
    def steps(self) -> int:
        return math.prod(axis.size for axis in self.sums)


def product(
    y: Tensor,
    a: Tensor,
    b: Tensor,
    *,
    rows: Axis,
    columns: Axis,
    terms: Axis,
    batches: Sequence[Axis] = (),
    taps: Sequence[Axis] = (),
    offsets: Sequence[int] = (0, 0, 0),
    bias: Tensor | None = None,
) -> None:
    """y[batch, row, column] = the sum over terms and taps of a[batch, row, term, tap] * b[batch, term, tap, column].

    `offsets` are where `a`, `b` and `y` begin. Elements of `y` that the axes do not reach are left as they are.
    `bias` has one element for each row, which is added to its sums.
    """
    require(a.dtype == b.dtype, f"a product of {a.dtype} and {b.dtype}")
    if not y.size:
        return
    batches = _merged(batches)
    if bias is None and batches and batches[-1].b == 0 and len(_merged([batches[-1], rows])) == 1:
        rows = _merged([batches.pop(), rows])[0]
    lines = batches.pop() if batches and batches[-1].a == 0 else Axis(1)
    problem = _Problem(a, b, Axis(1, *offsets), rows, columns, lines, batches, [terms, *_merged(taps)])
    if (
        format_of(a.dtype).bits < 64
        and rows.size > 1
        and terms.size > 2
        and problem.steps
        and not sums_in_half(a.dtype)
    ):
        problem = _packed(problem)

    axes = [*batches, rows, lines, columns]
    shape, writes = [axis.size for axis in axes], [axis.y for axis in axes]
    padded = [*shape[:-2], ceil_div(problem.width, 4) * 4]
    reads = [*strides_of(padded)[:-1], columns.size, 1]
    fills_y = math.prod(shape) == math.prod(padded) == y.size  # or the padding would land on what is not its own
    if fills_y and all(read == write for _, read, write in merge_axes(shape, reads, writes)):
        _sum_into(y, problem, bias)
    else:
        sums = Tensor.empty(padded, y.dtype)
        _sum_into(sums, problem, bias)
        copy_into(y, sums, shape, source_strides=reads, target_strides=writes, target_offset=offsets[2])


def _merged(axes: Sequence[Axis]) -> list[Axis]:
    return [Axis(*axis) for axis in merge_axes(*zip(*axes, strict=True))] if axes else []


def _tile(problem: _Problem) -> _Tile:
    """A large tile loads least. It is only for much work: it is slow to compile, and leaves a GPU few threads.

    On software, loads cost far more than arithmetic, and Mesa takes seconds over a local array with a variable index.
    """
    rows, columns, adapter = problem.rows.size, problem.width, current().device.adapter
    if not problem.packed:
        return _Tile(1, 8) if rows == 1 else _Tile(4, 4)
    outputs = rows * columns * problem.batch_count
    if not adapter.is_software or problem.a.page_count > 1 or problem.b.page_count > 1:
        large, enough = _Tile(8, 8), outputs >= 2**19
    elif adapter.shares_loads:
        large, enough = _Tile(16, 4, team=8), outputs * problem.steps >= 2**16
    else:
        large, enough = _Tile(16, 16), outputs >= 2**12 and outputs * problem.steps >= 2**21
    span = large.columns * large.team
    covered = ceil_div(rows, large.rows) * large.rows * ceil_div(columns, span) * span
    return large if enough and rows * columns > 0.5 * covered else _Tile(4, 4)


def _sum_into(y: Tensor, problem: _Problem, bias: Tensor | None, earlier: Tensor | None = None) -> None:
    """`earlier` holds sums to go on from."""
    in_sequence = sums_in_sequence(y.dtype)
    if problem.steps <= (STEPS_PER_HALF_TILE if sums_in_half(y.dtype) and not in_sequence else STEPS_PER_PASS):
        _launch(y, problem, bias, earlier)
        return
    longest = max(problem.sums, key=lambda axis: axis.size)
    position, half = problem.sums.index(longest), longest.size // 2
    later = problem.start._replace(a=problem.start.a + half * longest.a, b=problem.start.b + half * longest.b)

    def part(size: int, start: Axis) -> _Problem:
        sums = [*problem.sums[:position], longest._replace(size=size), *problem.sums[position + 1 :]]
        return replace(problem, sums=sums, start=start)

    first = Tensor.empty(y.shape, y.dtype)
    _sum_into(first, part(half, problem.start), None, earlier)
    if in_sequence:
        _sum_into(y, part(longest.size - half, later), bias, first)
    else:
        second = Tensor.empty(y.shape, y.dtype)
        _sum_into(second, part(longest.size - half, later), bias)
        copy_into(y, elementwise(f"{accumulator('add', y.dtype)}(a, b)", a=first, b=second), y.shape)


def _launch(y: Tensor, problem: _Problem, bias: Tensor | None, earlier: Tensor | None) -> None:
    tile = _tile(problem)
    batches, sums = _at_least_three(problem.batches), _at_least_three(problem.sums)
    row_tiles, column_tiles = ceil_div(problem.rows.size, tile.rows), ceil_div(problem.width, tile.columns * tile.team)
    parameters = {
        "start": problem.start,
        "rows": problem.rows,
        "columns": problem.columns,
        "lines": problem.lines,
        **{f"batch{position}": axis for position, axis in enumerate(batches)},
        **{f"sum{position}": axis for position, axis in enumerate(sums)},
        "row_tiles": row_tiles,
        "column_tiles": column_tiles,
        "steps": problem.steps,
        "biased": int(bias is not None),
    }
    lanes = 1 if format_of(y.dtype).bits == 64 else 4
    source = shader(
        "product",
        kind=kind(y.dtype),
        add=accumulator("add", y.dtype),
        continues=earlier is not None,
        **tile._asdict(),
        lanes=lanes,
        packed=problem.packed,
        batch_rank=len(batches),
        sum_rank=len(sums),
    )
    inputs = {"a": problem.a, "b": problem.b, "bias": Tensor.empty([1], y.dtype) if bias is None else bias}
    # A software adapter gives whole workgroups to its cores, and a product may have few threads.
    usual_size = 16 if current().device.adapter.is_software else 64
    launch(
        source,
        row_tiles * column_tiles * tile.team * problem.batch_count,
        inputs if earlier is None else {**inputs, "earlier": earlier},
        {"y": y},
        parameters,
        quads=["a", "b", "y"] if problem.packed else ["y"] if lanes == 4 else [],
        workgroup_size=tile.team if tile.team > 1 else usual_size,
    )


def _at_least_three(axes: list[Axis]) -> list[Axis]:
    """From the last axis to the first, and padded so that most products share their shaders."""
    return axes[::-1] + [Axis(1)] * (3 - len(axes))


def _packed(problem: _Problem) -> _Problem:
    """The same product on packed operands, unless their strides do not allow it."""
    terms, *taps = problem.sums
    loops = [problem.rows, problem.columns, problem.lines, *problem.batches, *taps]
    in_a = _packed_strides(problem.a, terms.size, terms.a, problem.start.a, [(axis.size, axis.a) for axis in loops])
    in_b = _packed_strides(problem.b, terms.size, terms.b, problem.start.b, [(axis.size, axis.b) for axis in loops])
    if in_a is None or in_b is None:
        return problem
    moved = [axis._replace(a=a, b=b) for axis, a, b in zip([problem.start, *loops], in_a, in_b, strict=True)]
    start, rows, columns, lines, *others = moved
    batches, taps = others[: len(problem.batches)], others[len(problem.batches) :]
    a, b = _pack(problem.a, terms.size, terms.a), _pack(problem.b, terms.size, terms.b)
    sums = [terms._replace(size=ceil_div(terms.size, 4)), *taps]
    return _Problem(a, b, start, rows, columns, lines, batches, sums, packed=True)


def _packed_strides(x: Tensor, terms: int, inner: int, offset: int, loops: list[tuple[int, int]]) -> list[int] | None:
    """The offset and each loop's stride once x, seen as [outer, terms, inner], is [outer, terms / 4, inner] vec4s."""
    block = terms * inner
    if inner <= 0 or x.size % block:
        return None
    packed_block = ceil_div(terms, 4) * inner
    strides = [offset // block * packed_block + offset % block]
    lowest = highest = offset % block
    for size, stride in loops:
        if stride % block == 0:
            strides.append(stride // block * packed_block)
        else:
            strides.append(stride)
            lowest, highest = lowest + min(0, (size - 1) * stride), highest + max(0, (size - 1) * stride)
    return strides if lowest >= 0 and highest < inner else None


def _pack(x: Tensor, terms: int, inner: int) -> Tensor:
    """Zeros fill the last vec4. The copy stays with x, which other nodes or the phases of an op may use again."""
    if inner == 1 and terms % 4 == 0:
        return x
    if x.storage.packed is None or x.storage.packed[0] != (terms, inner):
        quads = ceil_div(terms, 4)
        y = Tensor.empty([x.size // terms * quads, 4], x.dtype)
        parameters = {"terms": terms, "quads": quads, "inner": inner}
        launch(
            shader("pack"), y.shape[0], {"x": x.bits()}, {"y": y.bits()}, parameters, quads=["y"], workgroup_size=256
        )
        x.storage.packed = (terms, inner), y
        if x.static and x.storage.array is not None:  # a weight, which is seldom read in any other way
            x.storage.release_pages()
    return x.storage.packed[1]
