"""Ops that sample between the elements of an image."""

import math

import numpy as np

from ortdiff.hunt.draw import FLOATS, Draw, Inputs, recipe

# Exporters write `asymmetric` most.
_TRANSFORMS = ("half_pixel", "asymmetric", "asymmetric", "asymmetric", "align_corners", "pytorch_half_pixel")
_SCALES = (2.0, 1.0, 1.0, 3.0, 4.0, 5.0, 0.5, 0.25, 1.5, 0.6, 2.7, 16.0, 100.0)


@recipe("Resize", weight=6)
def resize(d: Draw) -> Inputs:
    mode = d.attribute("mode", ("nearest", "linear", "linear", *["cubic"] * (d.opset >= 11)))
    d.type(among=(*FLOATS, "int32", "uint8") if mode == "nearest" else FLOATS)
    leading, count = _layout(d, mode)
    lengths = [d.size(f"length[{axis}]", 5) for axis in range(count)]
    x, scales = d.data("X", [*leading, *lengths]), d.each("scale", _SCALES, count, 0.9)
    sizes = [int(length * np.float32(scale)) for length, scale in zip(lengths, scales, strict=True)]
    d.require(min(sizes))
    d.afford(size := math.prod(leading) * math.prod(sizes), size * 4**count * (mode != "nearest"))
    if d.opset < 11:
        return [x, d.argument("scales", [1] * len(leading) + scales, np.float32)]

    further = [
        "tf_crop_and_resize",
        *["half_pixel_symmetric"] * (d.opset >= 19),
        *["tf_half_pixel_for_nn"] * (d.opset < 13),
    ]
    transform = d.attribute("coordinate_transformation_mode", (*_TRANSFORMS, *further), 0.8)
    # The CPU copies where the shape stays, or the length of a cropped axis, whatever becomes of the coordinates.
    moves = transform.startswith("tf_") or set(scales) != {1}
    d.require(sizes != lengths or not moves)
    d.require(transform != "tf_crop_and_resize" or all(map(int.__ne__, sizes, lengths)))
    if mode == "nearest":
        d.attribute("nearest_mode", ("round_prefer_floor", "floor", "floor", "round_prefer_ceil", "ceil"), 0.6)
    elif mode == "cubic":
        d.attribute("cubic_coeff_a", (-0.75, -0.5))
        d.switch("exclude_outside", 0.3)
    if mode != "nearest" and transform == "half_pixel" and all(map(int.__ne__, sizes, lengths)):
        d.switch("antialias", 0.15)
    has_axes = d.has("axes") and d.flag("axes given", 0.3)
    if has_axes:
        d.attributes["axes"] = list(range(-count, 0) if d.flag("negative axis") else range(len(leading), x.value.ndim))
    untouched = [] if has_axes else leading
    absent = None if d.opset >= 13 else np.zeros(0, np.float32)
    roi = absent
    if transform == "tf_crop_and_resize":
        d.attribute("extrapolation_value", (0.0, 7.5))
        start, end = (-0.23, 1.17) if d.flag("roi beyond the image") else (0.13, 0.81)
        # Rounding would decide whether a sample on the very edge is extrapolated.
        d.require(all(np.abs(np.linspace(start, end, size)[:, None] - [0, 1]).min() > 1e-5 for size in sizes))
        roi = np.array([0] * len(untouched) + [start] * count + [1] * len(untouched) + [end] * count, np.float32)
    region = None if roi is None else d.given("roi", roi)
    if transform != "tf_crop_and_resize" and not d.flag("sizes"):
        return [x, region, d.argument("scales", [1] * len(untouched) + scales, np.float32)]
    if has_axes and transform == "half_pixel" and mode == "nearest":
        d.attribute("keep_aspect_ratio_policy", ("stretch", "not_larger"))
    return [x, region, None if absent is None else d.given("scales", absent), d.argument("sizes", untouched + sizes)]


def _layout(d: Draw, mode: str) -> tuple[list[int], int]:
    """The axes that stay, and how many after them are resized. The CPU interpolates only in these layouts."""
    layouts = {"NCHW": (2, 2), "HW": (0, 2)}
    layouts |= {"DHW": (0, 3), "NCDHW": (2, 3)} if mode != "cubic" else {}
    layouts |= {"NCW": (2, 1), "W": (0, 1)} if mode == "nearest" else {}
    kept, count = layouts[d.pick("layout", list(layouts), 0.7)]
    return [d.size(name, 1, high=5, odds=0.4) for name in ("batch", "channels")[:kept]], count


@recipe("GridSample", weight=2)
def grid_sample(d: Draw) -> Inputs:
    d.type(among=FLOATS)
    prefix = "bi" if d.opset < 20 else ""
    d.attribute("mode", (f"{prefix}linear", "nearest", f"{prefix}cubic"), 0.6)
    d.attribute("padding_mode", ("zeros", "border", "reflection"), 0.6)
    d.switch("align_corners")
    batch, channels = d.size("batch", 1, high=5), d.size("channels", 2, high=66)
    image, points = ([d.size(f"{name}[{axis}]", 5, high=260) for axis in range(2)] for name in ("length", "points"))
    d.afford(16 * batch * channels * math.prod(points))
    # Multiples of 1/64, moved off the ties, give coordinates that even float16 holds.
    reach = d.pick("reach of the grid", (1.0, 1.25, 3.0))
    grid = (np.floor(64 * d.chance("grid").uniform(-reach, reach, (batch, *points, 2))) + 0.5) / 64
    return [d.data("X", [batch, channels, *image]), d.given("grid", grid.astype(d.type()), is_constant=False)]
