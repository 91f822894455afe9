"""Where each output sample of a Resize lies in its input, and how much each neighbour weighs.

Shaders make these tables, one axis at a time, with the operations of ONNX Runtime's WebGPU kernel. An adapter that
divides inexactly therefore reads the same wrong samples in both.
"""

import math

import numpy as np

from ortdiff.model.graph import Array
from ortdiff.webgpu.context import current
from ortdiff.webgpu.dtypes import require
from ortdiff.webgpu.elementwise import elementwise
from ortdiff.webgpu.launch import launch
from ortdiff.webgpu.tensor import Tensor
from ortdiff.webgpu.wgsl import shader

TIE_WIDTH = 1e-6  # ONNX Runtime takes a fraction this near to one half for a tie
TRANSFORMS = (
    "align_corners",
    "asymmetric",
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_crop_and_resize",
    "tf_half_pixel_for_nn",
)
ROUNDINGS = {
    "floor": "floor(at)",
    "ceil": "ceil(at)",
    "round_prefer_floor": "floor(at) + f32(at - floor(at) - 0.5 > tie)",
    "round_prefer_ceil": "floor(at) + f32(at - floor(at) - 0.5 >= -tie)",
}


def source_coordinates(transform: str, length: int, size: int, scale: float, region: Array) -> Tensor:
    """For an axis that goes from `length` to `size` samples.

    Current runtimes divide integers for align_corners and for a whole asymmetric scale. Older ones, which users still
    run, do not, and --arithmetic simulates those.
    """
    require(transform in TRANSFORMS, f"the coordinate transformation {transform!r}")
    is_ratio = transform == "align_corners" or (transform == "asymmetric" and scale >= 1 and scale.is_integer())
    source = shader("resize_coordinates", transform=transform, in_integers=is_ratio and not current().arithmetic)
    at = Tensor.empty([size], np.float32)
    start, end = map(float, region)
    launch(source, size, {}, {"at": at}, {"length": length, "size": size, "scale": scale, "start": start, "end": end})
    return at


def nearest_sources(coordinates: Tensor, rounding: str, length: int) -> Tensor:
    tie = 0.0 if current().arithmetic else TIE_WIDTH  # older runtimes know only exact ties
    return elementwise(
        f"clamp(i32({ROUNDINGS[rounding]}), 0, last)", np.int32, at=coordinates, tie=tie, last=length - 1
    )


def interpolation_taps(
    coordinates: Tensor, length: int, cubic_coefficient: float | None, stretch: float, exclude_outside: bool
) -> tuple[Tensor, Tensor]:
    """Source indices and their weights, each [samples, taps]. Antialiasing widens the filter by `stretch`."""
    reach = math.ceil((1 if cubic_coefficient is None else 2) * stretch)
    sources, weights = (Tensor.empty([coordinates.size, 2 * reach], dtype) for dtype in (np.int32, np.float32))
    parameters = {
        "length": length,
        "reach": reach,
        "narrowing": 1 / stretch,
        "a": float(cubic_coefficient or 0),
        "exclude_outside": exclude_outside,
    }
    source = shader("resize_weights", cubic=cubic_coefficient is not None)
    outputs = {"sources": sources, "weights": weights}
    launch(source, coordinates.size, {"coordinates": coordinates}, outputs, parameters, loops=4 * reach)
    return sources, weights
