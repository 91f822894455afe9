"""A ConvTranspose as a Conv that computes each phase of the stride in channels of its own, which are then interleaved.

That takes as many multiplications as the original; filling the input with zeros would take `stride` times as many.

Domain: weights of a fixed shape, on finite values. An infinity or NaN may reach one stride further than it did.
"""

import math

import onnx_ir as ir

from ortdiff.repair.edit import END, Edit, fixed_shape, require
from ortdiff.repair.rewrites import rewrite
from ortdiff.repair.windows import Window


@rewrite("conv-for-transpose", "runs as a Conv", cost=11)
def conv_for_transpose(edit: Edit) -> None:
    edit.expect("ConvTranspose")
    window, groups = Window(edit), edit.setting("group", 1)
    rank, strides = window.rank, window.strides
    outputs = fixed_shape(edit.input(1))[1] * groups
    taps = [math.ceil(span / stride) for span, stride in zip(window.spans, strides, strict=True)]
    before, after = _cropping(edit, window)
    # The whole result has (size + taps − 1) × stride samples; more are needed where the output is padded.
    surplus = [
        tap * stride - span + cut for tap, stride, span, cut in zip(taps, strides, window.spans, after, strict=True)
    ]
    more = [math.ceil(max(0, -extra) / stride) for extra, stride in zip(surplus, strides, strict=True)]
    pads = [tap - 1 for tap in taps] + [tap - 1 + extra for tap, extra in zip(taps, more, strict=True)]
    ones = [1] * rank
    weights = _phase_weights(edit, window, taps)
    phases = edit(
        "Conv", edit.input(), weights, group=groups, kernel_shape=taps, pads=pads, strides=ones, dilations=ones
    )

    batch, sizes = edit.sizes(phases, [0]), edit.sizes(phases, window.axes)
    apart = edit.reshape(phases, edit.vector(edit("Mul", batch, outputs), strides, sizes))
    order = [0, *(axis for number in range(1, rank + 1) for axis in (rank + number, number))]
    shape = edit.vector(batch, [outputs], edit("Mul", sizes, strides))
    whole = edit.reshape(edit("Transpose", apart, perm=order), shape)
    ends = [-(extra + added * stride) or END for extra, added, stride in zip(surplus, more, strides, strict=True)]
    edit.finish(window.with_bias(edit("Slice", whole, starts=before, ends=ends, axes=window.axes)))


def _cropping(edit: Edit, window: Window) -> tuple[list[int], list[int]]:
    """How many samples go at the start and at the end of each axis; a negative number adds some."""
    padding = edit.setting("output_padding", [0] * window.rank)
    before, after = window.pads[: window.rank], window.pads[window.rank :]
    if (wanted := edit.setting("output_shape")) or window.auto_pad.startswith("SAME"):
        totals = [
            span + extra - stride for span, extra, stride in zip(window.spans, padding, window.strides, strict=True)
        ]
        if wanted:
            sizes = edit.input().shape
            require(sizes is not None and all(isinstance(size, int) for size in sizes[2:]))
            known = [size for size in (sizes or ())[2:] if isinstance(size, int)]
            rows = zip(totals, known, window.strides, wanted[-window.rank :], strict=True)
            totals = [total + size * stride - length for total, size, stride, length in rows]
        else:
            totals = [max(0, total) for total in totals]
        before = [max(0, total // 2 if window.auto_pad == "SAME_UPPER" else total - total // 2) for total in totals]
        after = [total - first for total, first in zip(totals, before, strict=True)]
    return before, [cut - extra for cut, extra in zip(after, padding, strict=True)]


def _phase_weights(edit: Edit, window: Window, taps: list[int]) -> ir.Value:
    weights, groups, rank = edit.input(1), edit.setting("group", 1), window.rank
    inputs, outputs, *kernel = fixed_shape(weights)
    weights = edit("Pad", weights, pads=[0] * (rank + 4) + [1] * rank)
    # Each tap of each phase is picked from the kernel, backwards, or from the zero that now follows it.
    for axis, size, count, stride, gap in zip(window.axes, kernel, taps, window.strides, window.dilations, strict=True):
        places = [(count - 1 - tap) * stride + phase for phase in range(stride) for tap in range(count)]
        weights = edit(
            "Gather", weights, [size if place % gap else min(place // gap, size) for place in places], axis=axis
        )
    pairs = [size for pair in zip(window.strides, taps, strict=True) for size in pair]
    weights = edit("Reshape", weights, [groups, inputs // groups, outputs, *pairs])
    order = [0, 2, *range(3, 3 + 2 * rank, 2), 1, *range(4, 4 + 2 * rank, 2)]
    return edit("Reshape", edit("Transpose", weights, perm=order), [-1, inputs // groups, *taps])
