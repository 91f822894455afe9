"""ConvTranspose of any rank, as one convolution for each phase of its strides."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ortdiff.webgpu import Tensor, ceil_div, op, strides_of
from ortdiff.webgpu.ops.conv import split_padding, with_bias
from ortdiff.webgpu.ops.padding import pad_with
from ortdiff.webgpu.product import Axis, product


class _Phase(NamedTuple):
    """Along one axis, the outputs that lie a stride apart. They all use the same taps, so they are a convolution."""

    first_output: int
    outputs: int
    first_tap: int
    taps: int
    first_input: int  # what the first tap reads for the first output; later taps read earlier inputs


def _phases(size: int, kernel: int, stride: int, dilation: int, cropped: int) -> list[_Phase]:
    phases = []
    for first in range(min(stride, size)):
        taps = [tap for tap in range(kernel) if (first + cropped - tap * dilation) % stride == 0]
        tap = taps[0] if taps else 0
        phases.append(
            _Phase(first, ceil_div(size - first, stride), tap, len(taps), (first + cropped - tap * dilation) // stride)
        )
    return phases


@op("ConvTranspose", half_sums=True)
def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    output_padding: Sequence[int] | None = None,
    output_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    rank, kernel = x.ndim - 2, w.shape[2:]
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    if x.shape[1] != w.shape[0] or w.shape[0] % group or tuple(kernel_shape or kernel) != kernel:
        raise ValueError(f"weights of shape {list(w.shape)} in {group} groups do not fit the input {list(x.shape)}")
    sizes, phases = [], []
    for axis, size in enumerate(x.shape[2:]):
        whole = (size - 1) * strides[axis] + (kernel[axis] - 1) * dilations[axis] + 1
        whole += output_padding[axis] if output_padding else 0
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[axis - rank] if output_shape else min(size * strides[axis], whole)
            before = split_padding(max(0, whole - wanted), auto_pad)[0]
        else:
            before, after = pads[axis::rank] if pads and auto_pad != "VALID" else (0, 0)
            wanted = whole - before - after
        sizes.append(wanted)
        phases.append(_phases(wanted, kernel[axis], strides[axis], dilations[axis], before))
    y = Tensor.empty([x.shape[0], w.shape[1] * group, *sizes], x.dtype)
    _convolve_phases(y, x, w, phases, strides, dilations, group)
    return with_bias(y, bias)


def _convolve_phases(
    y: Tensor,
    x: Tensor,
    w: Tensor,
    phases: list[list[_Phase]],
    strides: Sequence[int],
    dilations: Sequence[int],
    group: int,
) -> None:
    common = list(map(math.gcd, strides, dilations))
    tap_steps = [stride // factor for stride, factor in zip(strides, common, strict=True)]
    input_steps = [dilation // factor for dilation, factor in zip(dilations, common, strict=True)]
    widths = [
        (
            max([0, *((phase.taps - 1) * step - phase.first_input for phase in own if phase.taps)]),
            max([0, *(phase.first_input + phase.outputs - size for phase in own if phase.taps)]),
        )
        for own, step, size in zip(phases, input_steps, x.shape[2:], strict=True)
    ]
    x = pad_with(x, [(0, 0), (0, 0), *widths])
    ws, xs, ys = strides_of(w.shape), strides_of(x.shape), strides_of(y.shape)
    filters, channels = w.shape[1], w.shape[0] // group
    for chosen in itertools.product(*phases):
        spatial, taps, offsets = [], [], np.zeros(3, int)
        for axis, phase in enumerate(chosen):
            w_stride, x_stride, y_stride = ws[2 + axis], xs[2 + axis], ys[2 + axis]
            spatial.append(Axis(phase.outputs, b=x_stride, y=y_stride * strides[axis]))
            taps.append(Axis(phase.taps, a=w_stride * tap_steps[axis], b=-x_stride * input_steps[axis]))
            first_input = phase.first_input + widths[axis][0]
            offsets += phase.first_tap * w_stride, first_input * x_stride, phase.first_output * y_stride
        product(
            y,
            w,
            x,
            rows=Axis(filters, a=ws[1], y=ys[1]),
            columns=spatial[-1],
            terms=Axis(channels, a=ws[0], b=xs[1]),
            taps=taps,
            batches=[
                Axis(x.shape[0], b=xs[0], y=ys[0]),
                Axis(group, channels * ws[0], channels * xs[1], filters * ys[1]),
                *spatial[:-1],
            ],
            offsets=tuple(offsets.tolist()),
        )
