"""Discontinuous steps: the quantity that each rounds or compares, and how far that is from flipping the result."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import onnx

from ortdiff.judge import ops
from ortdiff.judge.wgsl import Precision, division_error, integer_range, is_float
from ortdiff.model.graph import Array, Node

Radii: TypeAlias = Sequence[Array | float]  # for each input, how far it may be off

BY_CHANCE = 1e-4  # a coincidence less likely than this is no coincidence
_NEIGHBOURHOOD = 2**16  # radii around a threshold within which the density of values is estimated


@dataclass(frozen=True)
class Edge:
    """Each array has one float64 for each decision that the step makes."""

    value: Array
    gap: Array  # from the value to the nearest boundary
    radius: Array  # how far the operands' errors can move the value
    own: Array  # how far the step's own arithmetic can
    periodic: bool  # boundaries one apart, rather than a single threshold
    operand_index: Array | None = None  # the flat index of the deciding element, where broadcasting does not give it
    alike: Array | bool = False  # ties between equal values with equal radii: one computation, which errs alike
    ranks: bool = False  # its boundaries are the other values

    def at_risk(self) -> Array:
        reach = self.radius + self.own
        return np.asarray((self.gap <= reach) & (reach > 0))

    def is_coincidence(self) -> bool:
        """Whether noise would put as many distinct values on a boundary."""
        if self.ranks:  # scores crowd wherever there are many, and no density tells how closely
            return True
        reach, risky = self.radius + self.own, self.at_risk()
        if self.periodic:
            distinct = np.unique(self.value, return_index=True)[1]
            expected = float(np.fmin(1, 3 * reach.reshape(-1)[distinct]).sum())
        else:
            others = ~risky & (reach > 0) & np.isfinite(self.gap)
            # In float16 so many radii reach far beyond all the values.
            width = min(_NEIGHBOURHOOD, float(np.median((self.gap / reach)[others])) if others.any() else math.inf)
            nearby = np.unique(self.value[(self.gap <= width * reach) & ~risky]).size
            expected = 1.5 * (nearby + 1) / width
        return _poisson_tail(np.unique(self.value[risky]).size, expected) > BY_CHANCE


def operand_positions(node: Node) -> tuple[int, ...]:
    """The inputs that decide a step; none for any other node."""
    if node.op == "Cast":
        target_type = onnx.TensorProto.DataType.Name(node.attributes["to"])
        return (0,) if "INT" in target_type or target_type == "BOOL" else ()
    if node.op == "GridSample":
        return (1,) if node.attributes.get("mode") == "nearest" else ()
    return _STEPS[node.op][0] if node.op in _STEPS else ()


def is_step(node: Node, inputs: Sequence[Array]) -> bool:
    positions = operand_positions(node)
    if not positions or (node.op == "CastLike" and is_float(inputs[1])):
        return False
    return all(is_float(inputs[position]) and inputs[position].size for position in positions)


def edge_of(node: Node, inputs: Sequence[Array], radii: Radii, precision: Precision) -> Edge:
    wide = [value.astype(np.float64) if is_float(value) else value for value in inputs]
    with np.errstate(all="ignore"):
        edge = _STEPS[node.op][1](node, wide, radii, precision)
    value, gap, radius, own = np.broadcast_arrays(edge.value, edge.gap, edge.radius, edge.own)
    return replace(edge, value=value, gap=gap, radius=radius, own=own)


def flips(node: Node, inputs: Sequence[Array], first: Sequence[Array], second: Sequence[Array]) -> Array:
    """The decisions on which two sets of outputs disagree."""
    match node.op:
        case "Range":
            return np.array(first[0].size != second[0].size)
        case "Mod":
            with np.errstate(invalid="ignore"):
                return np.asarray(np.abs(first[0] - second[0]) > np.abs(inputs[1]) / 2)
    return np.asarray(decisions(node, first) != decisions(node, second))


def decisions(node: Node, outputs: Sequence[Array]) -> Array:
    match node.op:
        case "Range":
            return np.array(outputs[0].size)
        case "TopK" if node.outputs[1]:
            return np.asarray(outputs[1])
        case "DynamicQuantizeLinear":
            return np.asarray(outputs[0].astype(np.int16) - outputs[2])
    return np.asarray(outputs[0])


def _whole_numbers(value: Array, radius: Array | float, own: Array | float = 0.0, offset: float = 0.0) -> Edge:
    shifted = value - offset
    return Edge(value, np.abs(shifted - np.round(shifted)), np.asarray(radius), np.asarray(own), periodic=True)


def _threshold(first: Array, second: Array | float, first_radius: Array | float, second_radius: Array | float) -> Edge:
    gap = np.abs(first - second)
    radius, alike = np.asarray(first_radius + second_radius), (gap == 0) & (first_radius == second_radius)
    return Edge(first + second, gap, radius, np.zeros(()), periodic=False, alike=alike)


def _quotient(inputs: Sequence[Array], radii: Radii, precision: Precision, offset: float = 0.0) -> Edge:
    value = inputs[0] / inputs[1]
    radius = (radii[0] + np.abs(value) * radii[1]) / np.abs(inputs[1])
    return _whole_numbers(value, radius, division_error(value, inputs[1], precision), offset)


def _away_from_zero(edge: Edge) -> Edge:
    """Truncation has no boundary at zero."""
    return replace(edge, gap=np.where(np.abs(edge.value) < 0.5, 1 - np.abs(edge.value), edge.gap))


def _floor(node: Node, inputs: Sequence[Array], radii: Radii, precision: Precision) -> Edge:
    return _whole_numbers(inputs[0], radii[0], offset=0.5 if node.op == "Round" else 0.0)


def _sign(node: Node, inputs: Sequence[Array], radii: Radii, precision: Precision) -> Edge:
    return _threshold(inputs[0], 0.0, radii[0], 0.0)


def _cast(node: Node, inputs: Sequence[Array], radii: Radii, precision: Precision) -> Edge:
    if node.attributes["to"] == onnx.TensorProto.BOOL if node.op == "Cast" else inputs[1].dtype == bool:
        return _sign(node, inputs, radii, precision)
    return _away_from_zero(_whole_numbers(inputs[0], radii[0]))


def _compare(node: Node, inputs: Sequence[Array], radii: Radii, precision: Precision) -> Edge:
    return _threshold(inputs[0], inputs[1], radii[0], radii[1])


def _mod(node: Node, inputs: Sequence[Array], radii: Radii, precision: Precision) -> Edge:
    return _away_from_zero(_quotient(inputs, radii, precision))


def _range(node: Node, inputs: Sequence[Array], radii: Radii, precision: Precision) -> Edge:
    start, limit, delta = (value.reshape(()) for value in inputs)
    span_radius, delta_radius = np.sum(radii[0]) + np.sum(radii[1]), np.sum(radii[2])
    edge = _quotient([limit - start, delta], [span_radius, delta_radius], precision)
    return replace(edge, own=np.zeros(()))  # a length is computed on the host


def _quantize(node: Node, inputs: Sequence[Array], radii: Radii, precision: Precision) -> Edge:
    data, scale = inputs[:2]
    axis = node.attributes.get("axis", 1)

    def per_element(values: Array) -> Array:
        if block := node.attributes.get("block_size"):
            return np.asarray(np.take(values, np.arange(data.shape[axis]) // block, axis))
        return values.reshape([-1 if dim == axis % data.ndim else 1 for dim in range(data.ndim) if values.size > 1])

    edge = _quotient([data, per_element(scale)], [radii[0], 0.0], precision, offset=0.5)
    has_zero = len(inputs) > 2 and inputs[2].size > 0
    declared = onnx.helper.tensor_dtype_to_np_dtype(node.attributes.get("output_dtype") or onnx.TensorProto.UINT8)
    dtype = inputs[2].dtype if has_zero else declared
    if "int" not in dtype.name:
        return edge
    level, (low, high) = edge.value + (per_element(inputs[2].astype(np.int32)) if has_zero else 0), integer_range(dtype)
    return replace(edge, gap=np.where((level < low) | (level > high), np.inf, edge.gap))  # it saturates


def _dynamic_quantize(node: Node, inputs: Sequence[Array], radii: Radii, precision: Precision) -> Edge:
    scale = np.float32((max(0.0, inputs[0].max()) - min(0.0, inputs[0].min())) / 255 or 1.0)
    edge = _quotient([inputs[0], np.asarray(scale, np.float64)], [radii[0], 0.0], precision, offset=0.5)
    return replace(
        edge, own=2 * division_error(edge.value, np.asarray(255.0), precision)
    )  # the scale is a quotient too


def _rank(node: Node, inputs: Sequence[Array], radii: Radii, precision: Precision) -> Edge:
    is_top_k = node.op == "TopK"
    axis = node.attributes.get("axis", -1 if is_top_k else 0)
    count = (node.attributes.get("k") or inputs[1].item()) if is_top_k else 1
    descending = node.op == "ArgMax" or (is_top_k and node.attributes.get("largest", 1))
    indices = np.arange(inputs[0].size).reshape(inputs[0].shape)
    data, radius, indices = (np.moveaxis(a, axis, -1) for a in np.broadcast_arrays(inputs[0], radii[0], indices))
    order = np.argsort(-data if descending else data, kind="stable")[..., : count + 1]
    data, radius, indices = (np.take_along_axis(array, order, -1) for array in (data, radius, indices))

    pairs = _threshold(data[..., :-1], data[..., 1:], radius[..., :-1], radius[..., 1:])
    ends = [(0, 0)] * (data.ndim - 1) + [(1, 1)]
    gap, radius = np.pad(pairs.gap, ends, constant_values=np.inf), np.pad(pairs.radius, ends)
    before = (gap - radius)[..., :count] < (gap - radius)[..., 1 : count + 1]

    def nearer(array: Array) -> Array:
        return np.where(before, array[..., :count], array[..., 1 : count + 1])

    def shaped(array: Array) -> Array:
        return np.moveaxis(array, -1, axis) if is_top_k or node.attributes.get("keepdims", 1) else array[..., 0]

    value, index = shaped(data[..., :count]), shaped(indices[..., :count])
    alike = shaped(nearer(np.pad(pairs.alike, ends)))
    return Edge(value, shaped(nearer(gap)), shaped(nearer(radius)), np.zeros(()), False, index, alike, ranks=True)


def _grid_sample(node: Node, inputs: Sequence[Array], radii: Radii, precision: Precision) -> Edge:
    data, grid = inputs
    lengths = np.array(data.shape[:1:-1])
    factor = (lengths - 1) / 2 if node.attributes.get("align_corners") else lengths / 2
    coordinate = grid * factor + (lengths - 1) / 2
    exact = (grid * 2**10 == np.round(grid * 2**10)) & (precision.eps < 2**-20)  # few bits: no step of it rounds
    edge = _whole_numbers(coordinate, radii[1] * factor, np.where(exact, 0.0, precision.eps * lengths), offset=0.5)
    nearest = np.argmin(edge.gap - edge.radius - edge.own, -1, keepdims=True)

    def per_output(array: Array) -> Array:
        chosen = np.take_along_axis(np.broadcast_to(array, grid.shape), nearest, -1)[:, None, ..., 0]
        return np.broadcast_to(chosen, (*data.shape[:2], *grid.shape[1:-1]))

    value, gap, radius, own = map(per_output, (edge.value, edge.gap, edge.radius, edge.own))
    return Edge(value, gap, radius, own, True, per_output(np.arange(grid.size).reshape(grid.shape)))


def _poisson_tail(count: int, expected: float) -> float:
    """An upper bound on the chance of `count` or more."""
    if count <= expected:
        return 1.0
    exactly = math.exp(count * math.log(max(expected, 1e-300)) - expected - math.lgamma(count + 1))
    return exactly * (count + 1) / (count + 1 - expected)


_STEPS: dict[str, tuple[tuple[int, ...], Callable[[Node, Sequence[Array], Radii, Precision], Edge]]] = {
    **dict.fromkeys(("Floor", "Ceil", "Round"), ((0,), _floor)),
    **dict.fromkeys(ops.CASTING, ((0,), _cast)),
    **dict.fromkeys(ops.COMPARING, ((0, 1), _compare)),
    **dict.fromkeys(ops.RANKING, ((0,), _rank)),
    "Sign": ((0,), _sign),
    "Mod": ((0, 1), _mod),
    "Range": ((0, 1, 2), _range),
    "QuantizeLinear": ((0,), _quantize),
    "DynamicQuantizeLinear": ((0,), _dynamic_quantize),
    "GridSample": ((1,), _grid_sample),
}
DIVIDING = frozenset(
    {"Mod", "QuantizeLinear", "DynamicQuantizeLinear", "GridSample"}
)  # steps with their own arithmetic
