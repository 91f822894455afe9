"""Resize by Gather, with each source position worked out as a fraction of integers, which no GPU can round."""

from dataclasses import dataclass
from fractions import Fraction
from functools import reduce

import numpy as np
import onnx_ir as ir

from ortdiff.repair.draft import Unfit
from ortdiff.repair.edit import FLOAT32, FLOAT64, INT64, Edit, contents, dtype_of, rank_of, require
from ortdiff.repair.schemas import is_op


@dataclass(frozen=True)
class _Axis:
    """Output sample i lies at `numerators[i] / denominator` in the input."""

    number: int
    last: ir.Value
    numerators: ir.Value
    denominator: ir.Value
    shrinks: bool


def by_integer_indices(edit: Edit) -> None:
    edit.expect("Resize", "Upsample")
    mode = edit.setting("mode", "nearest")
    require(not edit.setting("antialias"))
    require(edit.setting("keep_aspect_ratio_policy", "stretch") == "stretch")
    result = edit.input()
    for axis in _axes(edit):
        result = _nearest(edit, result, axis) if mode == "nearest" else _interpolated(edit, result, axis)
    edit.finish(result)


def by_cpu_indices(edit: Edit) -> None:
    """For any scales. WebGPU has no Resize of integers, so the CPU resizes a ramp, and its own rounding is kept."""
    edit.expect("Resize", "Upsample")
    require(edit.setting("mode", "nearest") == "nearest" and "axes" not in edit.node.attributes)
    require(edit.setting("coordinate_transformation_mode") != "tf_crop_and_resize")
    require(edit.setting("keep_aspect_ratio_policy", "stretch") == "stretch")
    data = result = edit.input()
    position = _target_position(edit)
    for axis in range(rank_of(data)):
        ramp = edit.cast(edit("Range", 0, edit.sizes(data, axis), 1), ir.DataType.INT32)
        operands = [ramp, *edit.node.inputs[1:position], edit("Gather", edit.input(position), [axis])]
        result = edit("Gather", result, edit.again(*operands), axis=axis)
    edit.finish(result)


def _nearest(edit: Edit, data: ir.Value, axis: _Axis) -> ir.Value:
    is_old = edit.draft.opset < 11 or edit.node.op_type == "Upsample"
    rounding = ("ceil" if axis.shrinks else "floor") if is_old else edit.setting("nearest_mode", "round_prefer_floor")
    above, below = axis.numerators, axis.denominator
    if rounding.startswith("round"):
        above, below = edit("Add", edit("Mul", above, 2), below), edit("Mul", below, 2)
    if rounding == "round_prefer_floor":
        above = edit("Sub", above, 1)
    elif rounding == "ceil":
        above = edit("Add", above, edit("Sub", below, 1))
    return edit("Gather", data, _clipped(edit, edit("Div", above, below), axis.last), axis=axis.number)


def _interpolated(edit: Edit, data: ir.Value, axis: _Axis) -> ir.Value:
    require(dtype_of(data).is_floating_point() and not edit.setting("exclude_outside"))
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


def _target_position(edit: Edit) -> int:
    """Of the input that holds the sizes, or else the scales."""
    sizes = contents(edit.optional(3))
    has_sizes = edit.optional(3) is not None and (sizes is None or sizes.size)
    return 3 if has_sizes else min(2, len(edit.node.inputs) - 1)


def _axes(edit: Edit) -> list[_Axis]:
    data, position = edit.input(), _target_position(edit)
    numbers = [number % rank_of(data) for number in edit.setting("axes", range(rank_of(data)))]
    scales = [] if position == 3 else edit.setting("scales")
    axes = []
    for place, number in enumerate(numbers):
        if scales[place] == 1 if scales else _keeps_size(data, number, edit.input(3), place):
            continue
        length = edit.sizes(data, number)
        if scales:
            scale = _simplest(scales[place])
            above, below = edit.value(scale.numerator), edit.value(scale.denominator)
            size = _scaled_size(edit, length, scales[place])
        else:
            size = edit("Gather", edit.input(3), place)
            above, below = size, length
        last = edit("Sub", length, 1)
        axes.append(
            _Axis(number, last, *_positions(edit, last, size, above, below), bool(scales) and scales[place] < 1)
        )
    return axes


def _positions(
    edit: Edit, last: ir.Value, size: ir.Value, above: ir.Value, below: ir.Value
) -> tuple[ir.Value, ir.Value]:
    """The scale is `above / below`."""
    is_old = edit.draft.opset < 11 or edit.node.op_type == "Upsample"
    transform = "asymmetric" if is_old else edit.setting("coordinate_transformation_mode", "half_pixel")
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


def _scaled_size(edit: Edit, length: ir.Value, scale: float) -> ir.Value:
    if (exact := Fraction(scale)) == _simplest(scale):
        return edit("Div", edit("Mul", length, exact.numerator), exact.denominator)
    # ONNX Runtime rounds the product to float32 before it drops the fraction. Float64 keeps this on the CPU.
    rounded = edit.cast(edit("Mul", edit.cast(length, FLOAT64), scale), FLOAT32)
    return edit.cast(edit.cast(rounded, FLOAT64), INT64)


def _keeps_size(data: ir.Value, axis: int, sizes: ir.Value, place: int) -> bool:
    """Where the graph shows it; exporters take the batch and channels from the input's own shape."""
    if (fixed := contents(sizes)) is not None:
        return data.shape is not None and bool(data.shape[axis] == int(fixed[place]))
    node, path = sizes.producer(), []
    for op in ("Concat", "Slice", "Shape"):
        if node is None or not is_op(node, op) or node.inputs[0] is None:
            return False
        path.append(node)
        node = node.inputs[0].producer()
    start, end, *rest = (contents(value) for value in path[1].inputs[1:])
    is_prefix = start is not None and end is not None and start.item() == 0 and len(rest) < 2
    is_own = path[2].inputs[0] is data and not path[2].attributes
    return is_prefix and is_own and end is not None and axis == place < end.item()
