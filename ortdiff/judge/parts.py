"""What an output holds, part by part, as the graph tells it. A name only adds a measure to what is unknown."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from ortdiff.judge import ops
from ortdiff.judge.axes import Axes
from ortdiff.judge.measures import FRAME, measures_for
from ortdiff.judge.scale import scale_of
from ortdiff.judge.wgsl import is_float
from ortdiff.model.graph import Array, Node, Value
from ortdiff.requirement import Requirement
from ortdiff.results import Holds

# A part that is this much smaller than its neighbour of the same size can be all zeros at a cosine of 0.97.
OWN_SCALE = 4
_SUMS_TO_ONE = 1e-3  # what float32 leaves of a sum over a vocabulary
_KEEPING = (ops.MOVING - {"Concat", "Where"}) | ops.CASTING | ops.RESIZING | {"QuantizeLinear", "DequantizeLinear"}
_KEEPING |= {"Clip", "ReduceMax", "MaxPool", "TopK", "If"}
_RELABELLING = ops.VIEWS | ops.CASTING
_BOUNDING = ops.NORMALISING | {"Div", "Tanh", "Sigmoid"}  # a Softmax of what they give is nearly flat
_LINEAR = ops.AVERAGING | {"Add", "Sub", "Mul", "Where", "Relu", "BatchNormalization"}


@dataclass(frozen=True)
class Part:
    """Axes are counted from the end, so that it also describes the same output at one step of a generation."""

    holds: Holds = "values"
    classes: int = -1  # the axis
    spans: Mapping[int, tuple[int, int]] = field(default_factory=dict)  # by axis, where it does not take all of it
    # A product may be logits and a Sigmoid's result scores, but they may also be an embedding, or boxes.
    source: Literal["product", "sigmoid", "norm"] | None = None

    def of(self, value: Array) -> Array:
        index: tuple[Any, ...] = (..., *(slice(*self.spans.get(axis, [None])) for axis in range(-value.ndim, 0)))
        return np.asarray(value[index])

    def takes(self, wish: Requirement, value: Array) -> bool:
        """Ids and counts stay exact, unless the requirement names their output."""
        is_meant = self.holds != "whole-numbers" or wish.output != "*"
        return is_meant and wish.measure in measures_for(self.holds, self.of(value))

    def index(self, rank: int) -> str:
        spans = ("{}:{}".format(*self.spans[axis]) if axis in self.spans else ":" for axis in range(-rank, 0))
        return f"[{', '.join(spans)}]" if self.spans else ""


def parts_of(name: str, value: Value, axes: Axes) -> list[Part]:
    if not isinstance(value, np.ndarray) or name not in axes.shapes:
        return [Part()]
    parts = _Tracer(axes, value).parts(name, {axis: axis for axis in range(value.ndim)}, Part())
    own_name = axes.model.own_names.get(name, name)
    return [_by_sight(part, own_name, part.of(value), is_whole=len(parts) == 1) for part in parts]


def caches_among(names: Iterable[str], axes: Axes) -> dict[str, Node]:
    """The outputs that extend an input, or keep an attention's keys or values for a later step; with their nodes."""
    attended, found = set(_attended(axes)), {}
    for output in names:
        name, node = _before(output, _RELABELLING | {"Transpose"}, axes)
        if node is None or len(axes.shapes.get(output, ())) < 3:
            continue
        appends = node.op in ops.SCATTERING | {"Concat", "TensorScatter"}
        extends = appends and _before(node.inputs[0], _RELABELLING, axes)[0] in axes.model.graph.inputs
        is_attended = not attended.isdisjoint(_chain(output, _RELABELLING | {"Transpose"}, axes))
        if extends or is_attended or (node.op in ops.ATTENDING and name in node.outputs[1:3]):
            found[output] = node
    return found


def last_nodes(name: str, axes: Axes) -> list[Node]:
    """Back from an output, those that only move, round or convert it, and the one that computes it."""
    producers = axes.model.producers
    return [producers[each] for each in _chain(name, (_KEEPING - {"TopK"}) | ops.ROUNDING, axes) if each in producers]


def _earlier(node: Node, name: str, axes: Axes) -> str | None:
    """What a node that passes its data on makes this output from."""
    if node.op == "If":
        return axes.branch_result(node, name)
    data = [node.inputs[position] for position in ops.data_positions(node)]
    return next((each for each in data if each in axes.shapes and each not in axes.model.constants), data[0])


def _chain(name: str, passed: frozenset[str], axes: Axes) -> Iterator[str]:
    """The tensor, and those that become it through nothing but these ops."""
    earlier: str | None = name
    while earlier is not None:
        yield earlier
        node = axes.model.producers.get(earlier)
        earlier = _earlier(node, earlier, axes) if node and (node.op in passed or node.op == "If") else None


def _before(name: str, passed: frozenset[str], axes: Axes) -> tuple[str, Node | None]:
    *_, first = _chain(name, passed, axes)
    return first, axes.model.producers.get(first)


def _attended(axes: Axes) -> Iterator[str]:
    """The values that a Softmax weighs and the keys that it scores, with all that they are rearranged from."""
    passed = _RELABELLING | {"Transpose", "Expand", "Mul", "Div", "Where"}
    for node in (node for node in axes.model.producers.values() if node.op == "MatMul"):
        softmax = _before(node.inputs[0], passed, axes)[1]
        if softmax and softmax.op == "Softmax":
            scoring = _before(softmax.inputs[0], passed | {"Add"}, axes)[1]
            for name in (node.inputs[1], *(scoring.inputs[1:] if scoring and scoring.op == "MatMul" else ())):
                yield from (each for each in _chain(name, passed, axes) if len(axes.shapes.get(each, ())) == 4)


class _Tracer:
    """Goes back from an output. `where` maps those of its axes that can be followed to those of the tensor at hand."""

    def __init__(self, axes: Axes, value: Array) -> None:
        self._axes, self._value = axes, value

    def parts(self, name: str, where: Mapping[int, int], part: Part) -> list[Part]:
        model, is_kept = self._axes.model, True
        while (node := model.producers.get(name)) and name in self._axes.shapes:
            if node.op == "Concat":
                return [each if is_kept else Part(spans=each.spans) for each in self._joined(node, where, part)]
            if is_kept and (known := self._known(node, name, where, part)):
                return [known]
            if node.op in ops.PRODUCTS | ops.MATRIX_PRODUCTS:
                return [replace(part, classes=self._channels(node, where), source="product")]
            is_scaled = node.op in _LINEAR or (node.op == "Div" and node.inputs[1] in model.constants)
            if not (is_scaled or node.op in _KEEPING) or not (earlier := _earlier(node, name, self._axes)):
                return [replace(part, source="norm") if node.op in _BOUNDING else part]
            is_kept &= not is_scaled
            name, where = earlier, self._followed(name, earlier, where)
        return [part]

    def _known(self, node: Node, name: str, where: Mapping[int, int], part: Part) -> Part | None:
        """What this node makes, if its op says so."""
        if node.op in (ops.RANKING | {"NonMaxSuppression", "NonZero"}) and name == node.outputs[-1]:
            return replace(part, holds="classes")
        if node.op in ("Softmax", "LogSoftmax"):
            axis = node.attributes.get("axis", -1 if node.opset >= 13 else 1) % len(self._axes.shapes[name])
            if own := self._own_axis(where, axis):
                return replace(
                    part, holds="probabilities" if node.op == "Softmax" else "log-probabilities", classes=own
                )
        if node.op in ("Softmax", "Sigmoid"):  # each is a probability by itself
            first = self.parts(node.inputs[0], self._followed(name, node.inputs[0], where), part)[0]
            return replace(part, source="sigmoid", classes=first.classes)
        if node.op in ops.CASTING and node.inputs[0] in self._axes.integers and is_float(self._value):
            return replace(part, holds="whole-numbers")
        return None

    def _channels(self, product: Node, where: Mapping[int, int]) -> int:
        shape = self._axes.shapes[product.outputs[0]]
        axis = 1 if "Conv" in product.op else len(shape) - 1
        if self._value.ndim == len(shape) and self._value.shape[axis : axis + 1] == (1,):  # it cannot be followed
            return axis - len(shape)
        return self._own_axis(where, axis) or -1

    def _joined(self, node: Node, where: Mapping[int, int], part: Part) -> list[Part]:
        shapes = self._axes.shapes
        axis = node.attributes["axis"] % len(shapes[node.outputs[0]])
        if (own := self._own_axis(where, axis)) is None:
            alike = [self.parts(name, where, part) for name in node.inputs]
            return alike[0] if all(each == alike[0] for each in alike) else [part]
        start, pieces = part.spans.get(own, (0, 0))[0], list[list[Part]]()
        for name in (name for name in node.inputs if shapes[name][axis]):
            span = start, (start := start + shapes[name][axis])
            piece = self.parts(name, where, replace(part, spans={**part.spans, own: span}))
            if pieces and (merged := self._merged(pieces[-1], piece, own)):
                pieces[-1] = merged
            else:
                pieces.append(piece)
        whole = (0, self._value.shape[own])
        return [
            replace(each, spans={at: span for at, span in each.spans.items() if (at, span) != (own, whole)})
            for piece in pieces
            for each in piece
        ] or [part]

    def _merged(self, first: Sequence[Part], second: Sequence[Part], axis: int) -> list[Part] | None:
        """Neighbours that are laid out alike, hold the same and have the same scale."""

        def across(parts: Sequence[Part]) -> list[object]:
            return [(part.holds, part.source == "sigmoid", {**part.spans, axis: None}) for part in parts]

        if across(first) != across(second) or len({part.spans[axis] for part in (*first, *second)}) > 2:
            return None
        for pair in zip(first, second, strict=True):
            low, high = sorted(scale_of(part.of(self._value)).typical for part in pair)
            is_distribution = pair[0].holds in ("probabilities", "log-probabilities") and pair[0].classes == axis
            if is_distribution or (high > OWN_SCALE * low and pair[0].holds == "values"):
                return None
        span = first[0].spans[axis][0], second[0].spans[axis][1]
        return [replace(part, spans={**part.spans, axis: span}) for part in first]

    def _followed(self, name: str, earlier: str, where: Mapping[int, int]) -> dict[int, int]:
        sources = {output: self._axes.sources(name, axis) for output, axis in where.items()}
        return {output: at for output, each in sources.items() for source, at in each if source == earlier}

    def _own_axis(self, where: Mapping[int, int], axis: int) -> int | None:
        return next((output - self._value.ndim for output, at in where.items() if at == axis), None)


def _by_sight(part: Part, name: str, value: Array, is_whole: bool) -> Part:
    """For what the graph left open: a Softmax that is spelled out, and what only a name or the values suggest."""
    if part.holds != "values" or not value.size:
        return part
    if not is_float(value):
        return replace(part, holds="whole-numbers") if value.dtype.kind in "iu" and value.itemsize > 2 else part
    low, high = value.min(), value.max()
    if low >= 0 or high <= 0:
        shares = value if low >= 0 else np.exp(value)
        for axis in range(-1, -1 - value.ndim, -1):
            if value.shape[axis] > 1 and (np.abs(shares.sum(axis, np.float64) - 1) < _SUMS_TO_ONE).all():
                return replace(part, holds="probabilities" if low >= 0 else "log-probabilities", classes=axis)
    if "logit" in name.lower() and part.source == "sigmoid":
        return replace(part, holds="scores")
    if "logit" in name.lower():
        return replace(part, holds="logits") if value.ndim and value.shape[part.classes] > 1 else part
    # A few long rows that swing around zero within ±1.
    is_wave = value.shape[-1:] >= (4 * FRAME,) and value.size <= 8 * value.shape[-1] and -1.1 < low < 0 < high < 1.1
    is_named = value.shape[-1:] >= (FRAME,) and re.search("audio|wav|speech", name, re.IGNORECASE)
    return replace(part, holds="audio") if is_whole and (is_wave or is_named) else part
