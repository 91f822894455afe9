"""The reference's choices: it follows the target's ties as the two go along, and can run again with others."""

import math
from collections import ChainMap
from collections.abc import Collection, Mapping
from copy import copy
from functools import cached_property

import numpy as np
import onnx

from ortdiff.errors import CannotRun
from ortdiff.judge import ops
from ortdiff.judge.axes import Axes, Shape
from ortdiff.judge.boundaries import outgrows_float16
from ortdiff.judge.choices import NMS, ORDERING, Choice, changed_decisions, deciding_positions, rounding_of
from ortdiff.judge.evaluation import Evaluation
from ortdiff.judge.observation import Cpu, Observation, Ruling, Values, operands
from ortdiff.judge.parts import last_nodes
from ortdiff.judge.ties import Choose, Ties
from ortdiff.judge.tolerance import DEFAULTS, Tolerance
from ortdiff.judge.trail import Trail
from ortdiff.judge.wgsl import FLOAT16, FLOAT32, is_float
from ortdiff.model.graph import Array, Model, Node, Value, free_names, tensor
from ortdiff.model.slicing import ancestors
from ortdiff.observe.cpu import ModelCpu

# Elements of an operand whose errors are looked at. Where none flipped, few are near a step.
_FEW, _MANY = 1 << 14, 1 << 20
_LEVELS = {getattr(onnx.TensorProto, name) for name in ("INT8", "UINT8", "INT16", "UINT16")}


class Chooser:
    def __init__(self, model: Model, feeds: Mapping[str, Value], cpu: Cpu) -> None:
        self._model, self._feeds, self._cpu = model, feeds, cpu
        self.walked = Evaluation(Axes(model, feeds))
        self.drawn: dict[Node, list[Value]] = {}  # by the random nodes
        self._choices: dict[Node, Choice] = {}
        self._followed: dict[Node, int] = {}
        self._unseen: set[str] = set()  # the target has no such tensor
        ends = (last_nodes(name, self.walked.axes) for name in model.graph.outputs)
        self._to_levels = {node for nodes in ends if any(map(_makes_levels, nodes)) for node in nodes}

    def note(self, node: Node, expected: Mapping[str, Value]) -> None:
        self.walked.note(node, expected, self._choices.get(node))

    def follow(self, seen: Observation, ruling: Ruling, tolerance: Tolerance) -> list[Array] | None:
        """The reference's outputs under the target's choice, if that is another than its own, and a tie."""
        node, expected = seen.nodes[-1], seen.expected or {}
        self._unseen.update(name for name in node.writes if name not in seen.seen)
        if not deciding_positions(node):
            return None
        inputs, given = operands(node.inputs, expected), operands(node.inputs, seen.actual)
        own, chosen = operands(node.outputs, expected), operands(node.outputs, seen.actual)
        positions = [at for at in deciding_positions(node) if self._is_rounded(node.inputs[at], inputs[at], given[at])]
        if not positions or (node.op == "CastLike" and is_float(own[0])) or not self._may_tie(seen, ruling, tolerance):
            return None
        is_comparable = node.outputs[-1] in seen.seen and (node.op == NMS or chosen[-1].shape == own[-1].shape)
        changed = changed_decisions(node, own, chosen) if is_comparable and not ruling.fault else 0
        roundings = {}
        for at in positions:
            shape = self._unflattened(node.inputs[at], inputs[at].shape)
            actual = None if node.inputs[at] in self._unseen else given[at].reshape(shape)
            roundings[at] = rounding_of(actual, inputs[at].reshape(shape), tolerance, _MANY if changed else _FEW)
        choice = Choice(node, roundings, self._cpu.evaluate)
        if changed or node.op in ORDERING or own[0].size > _MANY or choice.is_open(inputs, own):
            self._choices[node] = choice
        outputs = choice.like(inputs, given, chosen) if changed else None
        if outputs:
            self._followed[node] = self._followed.get(node, 0) + changed
        return outputs

    def ties(self, outputs: dict[str, Value], tolerances: Mapping[str, float]) -> Ties | None:
        """Once every node has been judged."""
        self.walked.outputs, self.walked.flips = outputs, sum(self._followed.values())
        if not self._choices:
            return None
        upstream = {name: self._choices.keys() & all_behind(name, self._model) for name in outputs}
        choices = {node: self._choices[node] for nodes in upstream.values() for node in nodes}
        rerun = _Rerun(self._model, self._feeds, self.drawn, choices, self.walked.axes)
        return Ties(self.walked, choices, self._followed, upstream, tolerances, rerun)

    def _unflattened(self, name: str, shape: Shape) -> Shape:
        """With the axis of the classes that a bias may lie along, also where they are ranked as one list."""
        shapes = [shape]
        while (node := self._model.producers.get(name)) and node.op in ops.VIEWS | ops.CASTING | {"Sigmoid"}:
            shapes.append(self.walked.axes.shapes.get(name := node.inputs[0], shape))
        return max(shapes, key=lambda each: (math.prod(each) == math.prod(shape), sum(n > 1 for n in each)))

    def _is_rounded(self, name: str, expected: Array, given: Array) -> bool:
        """Whole numbers are not, nor are levels that were scaled down and up again: they belong where they are."""
        is_computed = name not in self._model.constants and is_float(expected) and expected.shape == given.shape
        return is_computed and not np.allclose(expected, np.round(expected), FLOAT32.arithmetic_ulps * FLOAT32.eps, 0)

    def _may_tie(self, seen: Observation, ruling: Ruling, tolerance: Tolerance) -> bool:
        node = seen.nodes[-1]
        if any(each.finding.kind in ("boundary", "hazard") and each.finding.elements for each in ruling.charges):
            return False  # its values belong on the boundary, so a flip is no matter of chance
        if tolerance.is_default and seen.history.error_in > DEFAULTS[tolerance.precision]:
            return False
        if node.op not in ORDERING | ops.COMPARING and not tolerance.is_default:
            return False  # the user has said how far a level may be off
        if node in self._to_levels:
            return True
        # A quantiser inside a model is fused with its neighbours as shipped, so its choice here tells nothing.
        trail = Trail(node, seen.history.trail, seen.expected or {}, tolerance.precision, self._cpu.evaluate)
        return node.op != "QuantizeLinear" and not (tolerance.precision is FLOAT16 and outgrows_float16(trail))


def _makes_levels(node: Node) -> bool:
    """Of an image or a sound, as against counts and ids."""
    return node.op == "QuantizeLinear" or (node.op == "Cast" and node.attributes["to"] in _LEVELS)


def all_behind(name: str, model: Model) -> set[Node]:
    """The nodes on the way to a tensor, with all in their branches and bodies."""
    return {each for node in ancestors([name], model.producers) for each in (node, *node.inner_nodes())}


class _Rerun:
    """Only what follows from a choice is run each time."""

    def __init__(
        self,
        model: Model,
        feeds: Mapping[str, Value],
        drawn: Mapping[Node, list[Value]],
        choices: Mapping[Node, Choice],
        axes: Axes,
    ) -> None:
        self._model, self._feeds, self._axes = model, feeds, axes
        self._cpu = _ChoosingCpu(model, drawn, choices)
        self._after = _after(choices, model)

    def __call__(self, choose: Choose) -> Evaluation | None:
        evaluation = Evaluation(self._axes.copy())
        try:
            start = self._start
            evaluation.outputs = self._cpu.choosing(choose, evaluation).compute(
                self._after, start, self._model.graph.outputs
            )
        except CannotRun:
            return None
        return evaluation

    @cached_property
    def _start(self) -> dict[str, Value]:
        graph = self._model.graph
        names = free_names(self._after, graph.outputs)
        before = ancestors(names, self._model.producers)
        return self._cpu.compute([node for node in graph.nodes if node in before], self._feeds, names)


def _after(choices: Collection[Node], model: Model) -> list[Node]:
    found: list[Node] = []
    changed: set[str] = set()
    for node in model.graph.nodes:
        if not changed.isdisjoint(node.reads) or any(each in choices for each in (node, *node.inner_nodes())):
            found.append(node)
            changed.update(node.writes)
    return found


class _ChoosingCpu(ModelCpu):
    """It reaches the choices inside branches and loops too."""

    def __init__(self, model: Model, drawn: Mapping[Node, list[Value]], choices: Mapping[Node, Choice]) -> None:
        super().__init__(model, to_the_bit=False)
        self._drawn, self._choices = drawn, choices
        self._run: tuple[Choose, Evaluation] | None = None

    def choosing(self, choose: Choose, evaluation: Evaluation) -> "_ChoosingCpu":
        other = copy(self)
        other._run = choose, evaluation
        return other

    def outputs_of(self, node: Node, values: Values) -> list[Value]:
        outputs = self._drawn.get(node) or super().outputs_of(node, values)
        if self._run:
            (choose, evaluation), choice = self._run, self._choices.get(node)
            if choice and all((inputs := operands(node.inputs, values))[at].size for at in choice.roundings):
                own = [tensor(output) for output in outputs]
                outputs = [*(chosen := choose(choice, inputs, own))]
                evaluation.flips += changed_decisions(node, own, chosen)
            evaluation.note(node, ChainMap(dict(zip(node.outputs, outputs, strict=True)), values), choice)
        return outputs
