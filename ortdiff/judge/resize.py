"""Which source samples a nearest Resize may read, and which the target did read."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ortdiff.evidence import Elements, Sample
from ortdiff.judge.metrics import differences
from ortdiff.judge.observation import Charge, charge_elements, where
from ortdiff.judge.wgsl import FLOAT32, division_error
from ortdiff.model.graph import Array, Node

_COORDINATE_ULPS = 4  # the scale, and the division by it


@dataclass(frozen=True)
class Axis:
    """For each output index along one axis."""

    number: int
    length: int  # of the input
    coordinate: Array
    exact: Array  # the source index that exact arithmetic reads
    low: Array  # the indices that a few ULP less, or more, would read
    high: Array
    divisor: float | None  # where the coordinate is a plain quotient
    is_on_edge: Array  # a few ULP decide whether it lies in the input

    @property
    def is_outside(self) -> Array:
        return (self.coordinate < 0) | (self.coordinate > self.length - 1)

    def sample(self, mask: Array, index: int, read: int) -> Sample:
        lengths, coordinate = (self.length, self.exact.size), float(self.coordinate[index])
        return Sample(where(mask), self.number, lengths, index, self.divisor, coordinate, read, int(self.exact[index]))


def resized_axes(node: Node, inputs: Sequence[Array], shape: tuple[int, ...]) -> list[Axis]:
    data, is_old = inputs[0], node.op == "Upsample" or node.opset < 11
    transform = "asymmetric" if is_old else node.attributes.get("coordinate_transformation_mode", "half_pixel")
    numbers = [axis % data.ndim for axis in node.attributes.get("axes", range(data.ndim))]
    axes = []
    for place, (axis, (above, below)) in enumerate(zip(numbers, _scales(node, inputs, numbers), strict=True)):
        length, size = data.shape[axis], shape[axis]
        roi = inputs[1].reshape(2, -1)[:, place].tolist() if transform == "tf_crop_and_resize" else [0, 1]
        if above == below and roi == [0, 1] and transform != "tf_half_pixel_for_nn":
            continue
        coordinate, quotient, divisor = _coordinates(transform, length, size, above, below, roi)
        reach = _COORDINATE_ULPS / 2.5 * division_error(quotient, np.asarray(divisor), FLOAT32)
        if transform == "tf_crop_and_resize":  # the products with the region, and the sum with its start, round too
            reach = reach + 2 * FLOAT32.eps * (np.abs(quotient) + np.abs(coordinate - quotient)) * (roi != [0, 1])
        halves = np.round(2 * coordinate) / 2
        coordinate = np.where(
            np.abs(coordinate - halves) <= reach / 2, halves, coordinate
        )  # as 1/3 is meant, not stored
        rounding = ("ceil" if above < below else "floor") if is_old else node.attributes.get("nearest_mode", "")
        exact, low, high = (np.clip(_nearest(coordinate + d, rounding), 0, length - 1) for d in (0, -reach, reach))
        written = above / below if transform == "asymmetric" else None
        is_on_edge = np.minimum(np.abs(coordinate), np.abs(coordinate - (length - 1))) < reach
        axes.append(Axis(axis, length, coordinate, exact, low, high, written, is_on_edge))
    return axes


def hazard(node: Node, inputs: Sequence[Array], result: Array) -> Charge | None:
    risky_axes = [axis for axis in resized_axes(node, inputs, result.shape) if (axis.low != axis.high).any()]
    if not risky_axes or not result.size:
        return None
    risky = np.zeros(result.shape, bool)
    for axis in risky_axes:
        np.moveaxis(risky, axis.number, -1)[..., axis.low != axis.high] = True
    axis = risky_axes[0]
    index = int((axis.low != axis.high).argmax())
    other = axis.low[index] + axis.high[index] - axis.exact[index]
    return charge_elements("hazard/resize", [node], axis.sample(risky, index, int(other)), "integer-indices", risky)


def misread(node: Node, inputs: Sequence[Array], actual: Array, replayed: Array) -> Charge:
    """Why a target's result differs from the CPU's on the same inputs: `reference`, `boundary` or `fault`."""
    data, axes = inputs[0], resized_axes(node, inputs, actual.shape)
    differing = differences(actual, replayed) != 0
    wrong = differing & (differences(actual, read_exactly(node, inputs, actual.shape)) != 0)
    if not wrong.any():
        return charge_elements("reference/resize", [node], Elements(where(differing)), None, differing)
    unexplained = wrong.copy()
    choices = [(axis.low, axis.high) if (axis.low != axis.high).any() else (axis.exact,) for axis in axes]
    for indices in itertools.product(*choices):
        unexplained &= differences(actual, _read(data, axes, indices)) != 0
    for axis in axes if node.attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize" else ():
        is_filled = np.moveaxis(actual == node.attributes.get("extrapolation_value", 0), axis.number, -1)
        np.moveaxis(unexplained, axis.number, -1)[is_filled & axis.is_on_edge] = False
        np.moveaxis(unexplained, axis.number, -1)[~is_filled & axis.is_outside & ~axis.is_on_edge] = True
    if unexplained.any():
        reading = _reading(data, axes, actual, unexplained)
        return charge_elements("fault/wrong-sample", [node], reading, "avoid-kernel", unexplained)
    return charge_elements("boundary/resize", [node], _reading(data, axes, actual, wrong), "integer-indices", wrong)


def read_exactly(node: Node, inputs: Sequence[Array], shape: tuple[int, ...]) -> Array:
    axes = resized_axes(node, inputs, shape)
    result = np.array(_read(inputs[0], axes, [axis.exact for axis in axes]))
    if node.attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        for axis in axes:
            np.moveaxis(result, axis.number, -1)[..., axis.is_outside] = node.attributes.get("extrapolation_value", 0)
    return result


def _reading(data: Array, axes: list[Axis], actual: Array, wrong: Array) -> Sample:
    """Looks along each axis for the sample that the target returned at the first wrong element."""
    at = where(wrong).first
    source: list[int | slice] = list(at)
    for axis in axes:
        source[axis.number] = int(axis.exact[at[axis.number]])
    found = Sample(where(wrong))
    for axis in reversed(axes):
        index = at[axis.number]
        line = data[(*source[: axis.number], slice(None), *source[axis.number + 1 :])]
        if (matches := np.flatnonzero(line == actual[at])).size:
            found = axis.sample(wrong, index, int(matches[np.abs(matches - axis.exact[index]).argmin()]))
    return replace(found, got=actual[at], expected=np.asarray(data[tuple(source)]).flat[0])


def _read(data: Array, axes: list[Axis], indices: Sequence[Array]) -> Array:
    for axis, chosen in zip(axes, indices, strict=True):
        data = np.take(data, chosen, axis.number)
    return data


def _scales(node: Node, inputs: Sequence[Array], axes: list[int]) -> list[tuple[float, float]]:
    """As fractions, so that a scale that comes from sizes stays exact."""
    if "scales" in node.attributes:
        return [(scale, 1) for scale in node.attributes["scales"]]
    if len(inputs) < 4 or not inputs[3].size:
        return [(scale, 1) for scale in inputs[min(2, len(inputs) - 1)].tolist()]
    ratios = [(size, inputs[0].shape[axis]) for size, axis in zip(inputs[3].tolist(), axes, strict=True)]
    policy = node.attributes.get("keep_aspect_ratio_policy", "stretch")
    if policy == "stretch":
        return ratios
    return [(min if policy == "not_larger" else max)(ratios, key=lambda ratio: ratio[0] / ratio[1])] * len(ratios)


def _coordinates(
    transform: str, length: int, size: int, above: float, below: float, roi: list[float]
) -> tuple[Array, Array, float]:
    """The source coordinates, the quotients inside them, and their divisor."""
    index = np.arange(size, dtype=np.float64)
    if transform in ("align_corners", "tf_crop_and_resize"):
        divisor = max(1, size - 1)
        quotient = index * (roi[1] - roi[0]) * (length - 1) / divisor
        start = sum(roi) / 2 if size == 1 and transform != "align_corners" else roi[0]
        return start * (length - 1) + quotient, quotient, divisor
    if transform == "pytorch_half_pixel" and size == 1:
        return index, index, 1
    quotient = (index + (0 if transform == "asymmetric" else 0.5)) * below / above
    shift = 0.0 if transform in ("asymmetric", "tf_half_pixel_for_nn") else -0.5
    if transform == "half_pixel_symmetric":
        shift += (length - size * below / above) / 2
    return quotient + shift, quotient, above / below


def _nearest(coordinate: Array, rounding: str) -> Array:
    if rounding in ("floor", "round_prefer_ceil"):
        return np.asarray(np.floor(coordinate + (0 if rounding == "floor" else 0.5)), np.int64)
    return np.asarray(np.ceil(coordinate - (0 if rounding == "ceil" else 0.5)), np.int64)
