"""Ops that slide a window: convolutions and pooling."""

import math
from typing import NamedTuple

from ortdiff.hunt.draw import MICROSOFT, Draw, Inputs, recipe

_ACTIVATIONS = {
    "Relu": [],
    "Sigmoid": [],
    "Tanh": [],
    "LeakyRelu": [0.2],
    "Clip": [-0.5, 1.5],
    "HardSigmoid": [0.3, 0.4],
}


class _Window(NamedTuple):
    lengths: list[int]
    kernel: list[int]
    strides: list[int]
    spans: list[int]  # of the dilated kernel
    pads: list[int]  # at both ends together
    auto_pad: str


def _window(d: Draw) -> _Window:
    rank = d.amount("spatial axes", (2, 1, 1, 1, 3))
    lengths = [d.size(f"length[{axis}]", 8) for axis in range(rank)]
    kernel = d.each("kernel_shape", (3, 1, 1, 2, 2, 4, 5, 7), rank, 0.7)
    strides = d.each("strides", (1, 2, 2, 2, 3, 4, 5), rank)
    auto_pad = d.attribute("auto_pad", ("NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"), 0.35)
    # With SAME_*, the CPU refuses dilations or pads as if there were none.
    may_dilate = d.has("dilations") and not auto_pad.startswith("SAME")
    dilations = d.each("dilations", (1, 2, 3), rank, 0.25) if may_dilate else [1] * rank
    pads = d.each("pads", (0, 1, 1, 2, 3), 2 * rank, 0.6) if auto_pad == "NOTSET" else [0] * 2 * rank
    for name, own, default in (("strides", strides, 1), ("dilations", dilations, 1), ("pads", pads, 0)):
        if set(own) != {default}:
            d.attributes[name] = own
    if "Conv" not in d.op or not d.flag("no kernel_shape", 0.2):
        d.attributes["kernel_shape"] = kernel
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    return _Window(lengths, kernel, strides, spans, [pads[n] + pads[n + rank] for n in range(rank)], auto_pad)


def _fits(d: Draw, window: _Window) -> None:
    for length, _, stride, span, pads in zip(*window[:5], strict=True):
        # ONNX's formula for SAME_* gives negative pads where the stride outruns the kernel.
        d.require(stride <= span if window.auto_pad.startswith("SAME") else span <= length + pads)


def _channels(d: Draw) -> tuple[int, int, int, int]:
    """The batch, the groups, and each group's channels in and out."""
    batch, group = d.size("batch", 1, high=5, odds=0.4), d.attribute("group", (1, 2, 3, 4, 8))
    if group > 1 and d.flag("depthwise"):
        return batch, group, 1, 1
    return batch, group, d.size("input channels", 2, high=260), d.size("output channels", 3, high=260)


@recipe("Conv", weight=6)
def conv(d: Draw) -> Inputs:
    window, (batch, group, reads, writes) = _window(d), _channels(d)
    _fits(d, window)
    size = batch * group * writes * math.prod(length + 6 for length in window.lengths) / math.prod(window.strides)
    d.afford(size, size * reads * math.prod(window.kernel))
    x = d.data("X", [batch, group * reads, *window.lengths])
    return [x, d.weight("W", [group * writes, reads, *window.kernel]), d.optional("bias", [group * writes])]


@recipe("FusedConv", domain=MICROSOFT)
def fused_conv(d: Draw) -> Inputs:
    d.attributes["activation"] = activation = d.pick("activation", list(_ACTIVATIONS), 1.0)
    if _ACTIVATIONS[activation]:
        d.attributes["activation_params"] = _ACTIVATIONS[activation]
    return conv.inputs(d)


@recipe("ConvTranspose", weight=5)
def conv_transpose(d: Draw) -> Inputs:
    window, (batch, group, reads, writes) = _window(d), _channels(d)
    is_same = window.auto_pad.startswith("SAME")
    extra = [0] * len(window.lengths) if is_same else d.each("output_padding", (0, 1, 1, 2), len(window.lengths))
    lengths = []
    for length, _, stride, span, pads, more in zip(*window[:5], extra, strict=True):
        lengths.append(stride * (length - 1) + more + span - pads)
        d.require(more < stride and lengths[-1] > 0 and (stride <= span or not is_same))
    if any(extra):
        d.attributes["output_padding"] = extra
    if window.auto_pad == "NOTSET" and d.opset >= 11 and d.flag("output_shape", 0.15):
        d.attributes["output_shape"] = lengths
        d.attributes.pop("pads", None)
    size = batch * group * writes * math.prod(lengths)
    d.afford(size, size * reads * math.prod(window.kernel))
    x = d.data("X", [batch, group * reads, *window.lengths])
    return [x, d.weight("W", [group * reads, writes, *window.kernel]), d.optional("bias", [group * writes])]


@recipe("MaxPool AveragePool", weight=5)
def pool(d: Draw) -> Inputs:
    window = _window(d)
    _fits(d, window)
    pads, rank = d.attributes.get("pads", []), len(window.kernel)
    d.require(all(pad < window.kernel[place % rank] for place, pad in enumerate(pads)))
    # A dilated window could otherwise hold nothing but padding.
    d.require(window.spans == window.kernel or all(map(int.__le__, window.spans, window.lengths)))
    if window.auto_pad == "NOTSET":
        d.switch("ceil_mode", 0.3)
    d.switch("count_include_pad")
    if d.has("storage_order") and d.flag("Indices", 0.15):
        d.outputs = [True, True]
        d.switch("storage_order")
    x = d.data("X", [d.size("batch", 1, high=5, odds=0.4), d.size("channels", 2), *window.lengths])
    d.afford(0, x.value.size * math.prod(window.kernel))
    return [x]


@recipe("GlobalAveragePool GlobalMaxPool")
def global_pool(d: Draw) -> Inputs:
    return [d.data("X", d.shape(3, 5, 4, may_be_empty=False))]
