"""A linear or cubic Resize by Gather, with each position worked out as a fraction of integers, which no GPU rounds.

Domain: finite floats, with constant scales or any sizes, and no antialiasing, cropping or excluded samples. The size is
the CPU's. The values are too, but for the rounding of its positions in float32.
"""

from dataclasses import dataclass
from fractions import Fraction
from functools import reduce

import numpy as np
import onnx_ir as ir

from ortdiff.repair.draft import Unfit
from ortdiff.repair.edit import FLOAT32, Edit, dtype_of, rank_of, require
from ortdiff.repair.resizing import Resizing
from ortdiff.repair.retype import float_type
from ortdiff.repair.rewrites import rewrite


@dataclass(frozen=True)
class _Axis:
    """Output sample i lies at `numerators[i] / denominator` in the input."""

    number: int
    last: ir.Value
    numerators: ir.Value
    denominator: ir.Value


@rewrite("integer-indices", "gathers samples at positions worked out in integers", "integer-indices", cost=4)
def integer_indices(edit: Edit) -> None:
    resizing, result = Resizing(edit), edit.input()
    require(edit.setting("mode", "nearest") != "nearest" and float_type(result) and not edit.setting("exclude_outside"))
    require(resizing.axes and (resizing.has_sizes or resizing.scales is not None))
    changes_shape = resizing.changes_shape()
    for number, place in resizing.axes.items():
        length, size = edit.sizes(edit.input(), number), resizing.size(number)
        above, below = size, length
        if resizing.scales is not None:
            scale = _simplest(float(resizing.scales[place]))
            above, below = (edit("Where", changes_shape, part, 1) for part in scale.as_integer_ratio())
        last = edit("Sub", length, 1)
        positions = _positions(edit, resizing.transform, last, size, above, below)
        result = _interpolated(edit, result, _Axis(number, last, *positions))
    edit.finish(result)


def _interpolated(edit: Edit, data: ir.Value, axis: _Axis) -> ir.Value:
    # Positions lie above −1, so that this quotient, which ONNX truncates, is their floor.
    first = edit("Sub", edit("Div", edit("Add", axis.numerators, axis.denominator), axis.denominator), 1)
    remainder = edit("Sub", axis.numerators, edit("Mul", first, axis.denominator))
    past = edit("Div", edit.cast(remainder, FLOAT32), edit.cast(axis.denominator, FLOAT32))
    past = edit("Reshape", past, [-1] + [1] * (rank_of(edit.input()) - axis.number - 1))
    weights = {0: edit("Sub", 1.0, past), 1: past}
    if edit.setting("mode") == "cubic":
        weights = _cubic_weights(edit, past, weights[0])
    terms = []
    for offset, weight in weights.items():
        samples = edit("Gather", data, _clipped(edit, edit("Add", first, offset), axis.last), axis=axis.number)
        terms.append(edit("Mul", samples, edit.cast(weight, dtype_of(data))))
    return reduce(lambda total, term: edit("Add", total, term), terms)


def _cubic_weights(edit: Edit, past: ir.Value, left: ir.Value) -> dict[int, ir.Value]:
    """Keys' kernel, at distances of `past` and `left` from the two nearest samples."""
    a = edit.setting("cubic_coeff_a", -0.75)

    def near(distance: ir.Value) -> ir.Value:
        slope = edit("Sub", edit("Mul", distance, a + 2), a + 3)
        return edit("Add", edit("Mul", edit("Mul", distance, distance), slope), 1.0)

    both = edit("Mul", edit("Mul", past, left), a)
    return {-1: edit("Mul", both, left), 0: near(past), 1: near(left), 2: edit("Mul", both, past)}


def _clipped(edit: Edit, index: ir.Value, last: ir.Value) -> ir.Value:
    """Min, Max and Clip take no integers before opset 12."""
    index = edit("Where", edit("Less", index, 0), 0, index)
    return edit("Where", edit("Greater", index, last), last, index)


def _positions(
    edit: Edit, transform: str, last: ir.Value, size: ir.Value, above: ir.Value, below: ir.Value
) -> tuple[ir.Value, ir.Value]:
    """The scale is `above / below`."""
    index, several = edit("Range", 0, size, 1), edit("Greater", size, 1)
    if transform == "asymmetric":
        return edit("Mul", index, below), above
    if transform == "align_corners":
        return edit("Mul", index, last), edit("Where", several, edit("Sub", size, 1), 1)
    centres, halves = edit("Mul", edit("Add", edit("Mul", index, 2), 1), below), edit("Mul", above, 2)
    if transform == "tf_half_pixel_for_nn":
        return centres, halves
    if transform == "half_pixel":
        return edit("Sub", centres, above), halves
    if transform == "pytorch_half_pixel":
        return edit("Where", several, edit("Sub", centres, above), 0), halves
    if transform == "half_pixel_symmetric":
        return edit("Add", centres, edit("Sub", edit("Mul", last, above), edit("Mul", size, below))), halves
    raise Unfit


def _simplest(scale: float) -> Fraction:
    """1/3 as it is meant, and not as it is stored."""
    fractions = (Fraction(scale).limit_denominator(2**bits) for bits in range(64))
    return next(fraction for fraction in fractions if np.float32(float(fraction)) == np.float32(scale))
