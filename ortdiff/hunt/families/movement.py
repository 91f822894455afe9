"""Ops that rearrange elements."""

import math

import numpy as np

from ortdiff.hunt.draw import Draw, Inputs, recipe

_FAR = 2**63 - 1  # how exporters say "to the end"


@recipe("Transpose", weight=2)
def transpose(d: Draw) -> Inputs:
    shape = d.shape(1, 6, 3)
    axes, order = (
        list(range(len(shape))),
        d.pick("perm", ("reversed", "shuffled", "channels last", "channels first"), 0.9),
    )
    if order == "shuffled":
        d.attributes["perm"] = d.chance("perm").permutation(axes).tolist()
    elif order != "reversed":
        d.attributes["perm"] = [0, *np.roll(axes[1:], -1 if order == "channels last" else 1).tolist()]
    return [d.data("X", shape)]


@recipe("Concat", weight=2)
def concat(d: Draw) -> Inputs:
    shape, count = d.shape(1), d.amount("inputs", (2, 1, 3, 4, 7, 8, 9, 17))
    d.attributes["axis"] = axis = d.axis(len(shape))
    lengths = [shape[axis], *(d.size(f"length[{n}]", low=0, high=64, odds=0.5) for n in range(1, count))]
    shapes = (np.where(np.arange(len(shape)) == axis % len(shape), length, shape).tolist() for length in lengths)
    return [d.data(f"X[{n}]", own) for n, own in enumerate(shapes)]


@recipe("Split", weight=2)
def split(d: Draw) -> Inputs:
    shape, count = d.shape(1), d.amount("outputs", (2, 1, 3, 4, 7, 8, 9, 17))
    d.attributes["axis"] = axis = d.axis(len(shape))
    d.outputs = [True] * count
    if d.flag("split", 0.7):
        lengths = [d.size(f"length[{n}]", low=0, high=4100, odds=0.6) for n in range(count)]
        shape[axis] = sum(lengths)
        return [d.data("X", shape), d.argument("split", lengths)]
    d.require(shape[axis])
    is_uneven = d.has("num_outputs") and shape[axis] > 1 and d.flag("a shorter last output")
    shape[axis] = shape[axis] * count - is_uneven
    if d.has("num_outputs"):
        d.attributes["num_outputs"] = count
    return [d.data("X", shape)]


@recipe("Slice", weight=3)
def slices(d: Draw) -> Inputs:
    shape = d.shape(1)
    x, has_axes = d.data("X", shape), d.flag("axes given", 0.8)
    axes = d.axes(len(shape)) if has_axes else list(range(len(shape)))
    steps = d.each("steps", (1, 2, 3, -1, -1, -2, 100), len(axes)) if d.takes("steps") else [1] * len(axes)
    starts = d.each("starts", ("the first", 1, 2, -1, -2, 1000, -1000), len(axes), 0.7)
    ends = d.each("ends", ("the last", -1, 2, 3, 0, -3, 1000, -1000), len(axes), 0.7)
    dtype = np.dtype(d.pick("type of indices", ("int64", "int32"), 0.2) if d.takes("steps") else "int64")
    far = min(_FAR, np.iinfo(dtype).max)
    first = [(0 if step > 0 else -1) if at == "the first" else at for at, step in zip(starts, steps, strict=True)]
    last = [(far if step > 0 else -far) if at == "the last" else at for at, step in zip(ends, steps, strict=True)]
    return [
        x,
        d.argument("starts", first, dtype),
        d.argument("ends", last, dtype),
        d.argument("axes", axes, dtype) if has_axes else None,
        d.argument("steps", steps, dtype) if set(steps) != {1} else None,
    ]


@recipe("Pad", weight=3)
def pad(d: Draw) -> Inputs:
    shape, mode = d.shape(1), d.attribute("mode", ("constant", "reflect", "edge", *["wrap"] * (d.opset >= 19)), 0.6)
    x, axes = d.data("X", shape), d.axes(len(shape))
    before, after = (
        d.each("pads at the start", (1, 0, 2, 5, -1), len(axes)),
        d.each("pads at the end", (1, 0, 2, 5, -1), len(axes)),
    )
    for axis, ends in zip(axes, zip(before, after, strict=True), strict=True):
        kept = shape[axis] + sum(min(0, each) for each in ends)
        # ONNX does not say whether the other modes take from what is cropped.
        d.require(
            kept >= 0 if mode == "constant" else min(ends) >= 0 and kept > (max(ends) if mode == "reflect" else 0)
        )
    d.require(mode == "constant" or x.value.size)
    has_axes = d.takes("axes") and d.flag("axes given")
    pads = np.zeros((2, len(shape)), int)
    pads[:, axes] = before, after
    d.afford(math.prod((shape + pads.sum(0)).tolist()))
    fill = None
    if mode == "constant" and d.flag("constant_value"):
        fill = d.argument("value" if d.has("value") else "constant_value", 7.0, x.value.dtype)
    given = d.argument("pads", (pads[:, axes] if has_axes else pads).ravel().tolist())
    return [x, given, fill, d.argument("axes", axes) if has_axes else None]


@recipe("Expand", weight=2)
def expand(d: Draw) -> Inputs:
    shape = d.shape()
    d.afford(math.prod(shape))
    return [d.data("X", d.broadcast("X", shape, 1.0)), d.argument("shape", d.broadcast("shape", shape, 0.3))]


@recipe("Tile")
def tile(d: Draw) -> Inputs:
    shape = d.shape(1)
    repeats = [d.amount(f"repeats[{axis}]", (2, 1, 1, 3, 5, 0)) for axis in range(-len(shape), 0)]
    d.afford(math.prod(shape) * math.prod(repeats))
    return [d.data("X", shape), d.argument("repeats", repeats)]


@recipe("DepthToSpace SpaceToDepth", weight=2)
def depth_to_space(d: Draw) -> Inputs:
    d.attributes["blocksize"] = block = d.amount("blocksize", (2, 1, 3, 4))
    shape = d.shape(4, 4, may_be_empty=False)
    if d.op == "SpaceToDepth":
        return [d.data("X", [*shape[:2], *(block * size for size in shape[2:])])]
    d.attribute("mode", ("DCR", "CRD"))
    return [d.data("X", [shape[0], shape[1] * block**2, *shape[2:]])]


@recipe("Trilu")
def triangle(d: Draw) -> Inputs:
    d.attribute("upper", (1, 0))
    x, offset = d.data("X", d.shape(2)), d.pick("k", ("none", 0, 1, -1, 2, -3, 1000, -1000), 0.8)
    return [x, None if offset == "none" else d.argument("k", offset)]


@recipe("Reshape Flatten Squeeze Unsqueeze Identity Shape", weight=2)
def view(d: Draw) -> Inputs:
    shape = d.shape(1)
    if d.op in ("Squeeze", "Unsqueeze"):
        axes = d.axes(len(shape))
        ones = {axis % len(shape) for axis in axes}
        kept = [1 if axis in ones else size for axis, size in enumerate(shape) if d.op == "Squeeze" or axis not in ones]
        return [d.data("X", kept), d.argument("axes", axes) if d.op == "Unsqueeze" or not d.flag("no axes") else None]
    x = d.data("X", shape)
    if d.op == "Flatten":
        d.attributes["axis"] = d.axis(len(shape))
    elif d.op == "Shape":
        d.attribute("start", (0, 1, -1))
        d.attribute("end", (99, 1, -1))
    elif d.op == "Reshape":
        d.require(x.value.size or d.switch("allowzero", 1.0))
        forms = {"reversed": shape[::-1], "flat": [-1], "first kept": [0, -1]}
        return [x, d.argument("shape", forms[d.pick("shape", list(forms)[: 3 if x.value.size else 1])])]
    return [x]
