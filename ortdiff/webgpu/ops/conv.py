"""Conv of any rank, as a tiled product over a padded input."""

from collections.abc import Sequence

from ortdiff.webgpu import Tensor, ceil_div, op, require, strides_of
from ortdiff.webgpu.ops.arithmetic import add
from ortdiff.webgpu.ops.movement import concat, narrow, spans
from ortdiff.webgpu.ops.padding import pad_with
from ortdiff.webgpu.product import Axis, product


def explicit_pads(
    sizes: Sequence[int],
    kernel: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Sequence[int] | None,
    auto_pad: str,
) -> list[tuple[int, int]]:
    """The padding before and after each spatial axis of a convolution or a pooling."""
    rank = len(sizes)
    if auto_pad in ("NOTSET", ""):
        return list(zip(pads[:rank], pads[rank:], strict=True)) if pads else [(0, 0)] * rank
    if auto_pad == "VALID":
        return [(0, 0)] * rank
    require(auto_pad in ("SAME_UPPER", "SAME_LOWER"), f"auto_pad {auto_pad!r}")
    totals = [
        max(0, (ceil_div(size, stride) - 1) * stride + (taps - 1) * dilation + 1 - size)
        for size, taps, stride, dilation in zip(sizes, kernel, strides, dilations, strict=True)
    ]
    return [split_padding(total, auto_pad) for total in totals]


def split_padding(total: int, auto_pad: str) -> tuple[int, int]:
    """The odd element goes to the end only for SAME_UPPER."""
    half = total // 2
    return (half, total - half) if auto_pad == "SAME_UPPER" else (total - half, half)


@op("Conv", half_sums=True)
def conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    """For floats, and for int32."""
    rank, kernel = x.ndim - 2, w.shape[2:]
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    if x.shape[1] != w.shape[1] * group or w.shape[0] % group or tuple(kernel_shape or kernel) != kernel:
        raise ValueError(f"weights of shape {list(w.shape)} in {group} groups do not fit the input {list(x.shape)}")
    x = pad_with(x, [(0, 0), (0, 0), *explicit_pads(x.shape[2:], kernel, strides, dilations, pads, auto_pad)])
    sizes = [
        (size - (taps - 1) * dilation - 1) // stride + 1
        for size, taps, stride, dilation in zip(x.shape[2:], kernel, strides, dilations, strict=True)
    ]
    if x.page_count > 1 and sizes[0] > 1:  # in bands that fit one binding, which the product reads fastest
        extent = (kernel[0] - 1) * dilations[0] + 1
        bands = (
            narrow(x, 2, start * strides[0], (length - 1) * strides[0] + extent)
            for start, length in spans(sizes[0], x.page_count + 1)
        )
        parts = (conv(band, w, bias, dilations=dilations, group=group, strides=strides) for band in bands)
        return concat(*parts, axis=2)
    y = Tensor.empty([x.shape[0], w.shape[0], *sizes], x.dtype)
    ws, xs, ys = strides_of(w.shape), strides_of(x.shape), strides_of(y.shape)
    filters, channels = w.shape[0] // group, w.shape[1]
    spatial = [Axis(sizes[axis], b=xs[2 + axis] * strides[axis], y=ys[2 + axis]) for axis in range(rank)]
    product(
        y,
        w,
        x,
        rows=Axis(filters, a=ws[0], y=ys[1]),
        columns=spatial[-1],
        terms=Axis(channels, a=ws[1], b=xs[1]),
        taps=[Axis(kernel[axis], a=ws[2 + axis], b=xs[2 + axis] * dilations[axis]) for axis in range(rank)],
        batches=[
            Axis(x.shape[0], b=xs[0], y=ys[0]),
            Axis(group, filters * ws[0], channels * xs[1], filters * ys[1]),
            *spatial[:-1],
        ],
        bias=bias if group == 1 else None,
    )
    return y if group == 1 else with_bias(y, bias)


def with_bias(y: Tensor, bias: Tensor | None) -> Tensor:
    return y if bias is None else add(y, bias.reshape([bias.size] + [1] * (y.ndim - 2)))
