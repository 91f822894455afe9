"""The way from inexact ops to a step, through ops that pass their error on."""

from collections import deque
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ortdiff.judge import ops
from ortdiff.judge.observation import operands
from ortdiff.judge.steps import Radii, operand_positions
from ortdiff.judge.wgsl import INEXACT, Evaluate, Precision, is_float, permitted_error
from ortdiff.model.graph import Array, Node, Value

MAX_LENGTH = 24  # nodes searched; their tensors stay in memory until the step has run

_SAME_RADIUS = ops.CASTING | {"Neg", "Abs"}
_ELEMENTWISE = _SAME_RADIUS | ops.ARITHMETIC | {"Sum", "Min", "Max", "Clip", "Relu", "Exp", "Log", "Pow"}
_PASSING = ops.MOVING | _ELEMENTWISE | {"ReduceSum", "CumSum", "ReduceMin", "ReduceMax", "MaxPool"}


def find_trail(step: Node, producers: Mapping[str, Node]) -> list[Node]:
    """In execution order; empty if no inexact op is near."""
    pending = deque(step.inputs[position] for position in operand_positions(step))
    near: set[Node] = set()
    while pending and len(near) < MAX_LENGTH:
        node = producers.get(pending.popleft())
        if node and node not in near and _passes_error(node):
            near.add(node)
            pending.extend(node.inputs if node.op in INEXACT else (node.inputs[i] for i in ops.data_positions(node)))
    trail: list[Node] = []
    tainted: set[str] = set()
    for node in sorted(near, key=lambda node: node.index):
        if node.op in INEXACT or not tainted.isdisjoint(node.inputs):
            trail.append(node)
            tainted.update(node.writes)
    return trail


@dataclass(frozen=True)
class Trail:
    """A step's trail, with the reference's values."""

    step: Node
    nodes: Sequence[Node]
    values: Mapping[str, Value]
    precision: Precision
    evaluate: Evaluate

    def radii(self) -> Radii:
        """How far each of the step's inputs may be off on a conforming GPU."""
        known: dict[str, Array] = {}
        with np.errstate(all="ignore"):
            for node in self.nodes:
                if is_float(self.result(node)) and is_float(self.values[node.inputs[_first_data(node)]]):
                    known.update(zip(node.outputs, self._output_radii(node, known), strict=False))
        return [known.get(name, 0.0) for name in self.step.inputs]

    def starts_from_whole_numbers(self) -> bool:
        """Then nothing on a boundary is there by chance."""
        inner = {name for node in self.nodes for name in node.writes}
        names = [name for node in self.nodes for name in node.inputs]
        names += [self.step.inputs[position] for position in operand_positions(self.step)]
        leaves = [self.values[name] for name in names if name and name not in inner]
        return all(np.array_equal(leaf, np.round(leaf)) for leaf in leaves if is_float(leaf) and leaf.size > 1)

    def source_of(
        self, index: int, shape: tuple[int, ...], among: Container[Node] | None = None
    ) -> tuple[Node, int | None] | None:
        """The nearest inexact op behind element `index` of the step's operands, broadcast to `shape`, and the flat
        index of its output that the element comes from, where there is one."""
        vague = None
        for node in reversed(self.nodes):
            result = self.result(node)
            if node.op not in INEXACT or not is_float(result) or (among is not None and node not in among):
                continue
            origin = self._origin(node, index, shape)
            risky = permitted_error(node, self.inputs(node), result, self.precision, self.evaluate) > 0
            if origin is not None and (among is not None or risky.flat[origin]):
                return node, origin
            if vague is None and (among is not None or risky.any()):
                vague = node, None
        return vague

    def inputs(self, node: Node) -> list[Array]:
        return operands(node.inputs, self.values)

    def result(self, node: Node) -> Array:
        return operands(node.outputs[:1], self.values)[0]

    def _output_radii(self, node: Node, known: Mapping[str, Array]) -> list[Array]:
        inputs, result = self.inputs(node), self.result(node)
        if _moves(node):
            return self._moved(node, known, 0.0)
        radius = np.zeros(result.shape)
        for position, name in enumerate(node.inputs):
            if name in known and known[name].any():
                radius = radius + self._passed_on(node, inputs, position, known[name], result)
        step = np.abs(np.spacing(result)).astype(np.float64)
        radius = np.where(2 * radius < step, 0.0, np.maximum(radius, step))  # rounding swallows or enlarges it
        if node.op in INEXACT and result.dtype != np.float64:  # WebGPU has no float64, so a CPU computes that
            own = permitted_error(node, inputs, result, self.precision, self.evaluate)
            # Quotients that are equal err alike only if their divisors have the same mantissa: mark them apart.
            radius = radius + own * (1 + np.abs(np.frexp(inputs[1])[0]) / 64 if node.op == "Div" else 1)
        return [np.nan_to_num(radius, posinf=0.0)]

    def _passed_on(self, node: Node, inputs: list[Array], position: int, radius: Array, result: Array) -> Array:
        if node.op in _SAME_RADIUS or node.op in ("Add", "Sub", "Sum"):
            return radius
        if node.op == "Mul":
            return np.asarray(radius * np.abs(inputs[1 - position]))
        changes = []
        for sign in (-1, 1):
            moved = list(inputs)
            moved[position] = np.asarray(
                inputs[position] + sign * radius, np.promote_types(inputs[position].dtype, "f4")
            )
            changes.append(np.abs(self.evaluate(node, moved)[0] - result))
        return np.asarray(np.fmax(*changes))

    def _moved(self, node: Node, known: Mapping[str, Array], fill: float) -> list[Array]:
        """Sends the `known` arrays through a node in place of its data."""
        inputs = self.inputs(node)
        for position in ops.data_positions(node):
            stand_in = known.get(node.inputs[position], fill)
            inputs[position] = np.array(np.broadcast_to(stand_in, inputs[position].shape), np.float32, order="C")
        if node.op == "Pad" and len(inputs) > 2:
            inputs[2] = np.array(fill, np.float32)
        return self.evaluate(node, inputs)

    def _origin(self, source: Node, index: int, shape: tuple[int, ...]) -> int | None:
        result = self.result(source)
        if result.size > 2**24:  # tags travel as float32
            return None
        tags = {source.outputs[0]: np.arange(1, result.size + 1, dtype=np.float32).reshape(result.shape)}
        for node in self.nodes:
            tagged = [tags[name] for name in node.inputs if name in tags]
            if tagged and _moves(node):
                tags.update(zip(node.outputs, self._moved(node, tags, 0.0), strict=True))
            elif tagged and node.op in _ELEMENTWISE:
                tags[node.outputs[0]] = np.broadcast_to(tagged[0], self.result(node).shape)
        for position in operand_positions(self.step):
            if (found := tags.get(self.step.inputs[position])) is not None:
                tag = int(found.item() if found.size == 1 else np.broadcast_to(found, shape).flat[index])
                if 0 < tag <= result.size:
                    return tag - 1
        return None


def _moves(node: Node) -> bool:
    return node.op in ops.MOVING or ops.is_nearest_resize(node)


def _passes_error(node: Node) -> bool:
    return not node.domain and not operand_positions(node) and (node.op in _PASSING | INEXACT or _moves(node))


def _first_data(node: Node) -> int:
    return ops.data_positions(node)[0]
