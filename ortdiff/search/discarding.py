"""Proof that a charge's wrong elements reach no output, for any input of these shapes.

The wrong elements are marked, and the marks follow the graph. Only shapes and constants can select one away: what a
score, a mask or a router discards today, it keeps tomorrow. A mark that meets a node whose pattern is not known here
counts as having reached the outputs.
"""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property, partial

import numpy as np

from ortdiff.errors import OrtdiffError
from ortdiff.judge import ops
from ortdiff.model.graph import Array, Node, tensor
from ortdiff.model.slicing import submodel
from ortdiff.observe.cases import Case
from ortdiff.observe.cpu import narrowed
from ortdiff.observe.ledger import Requests
from ortdiff.observe.lockstep import walk
from ortdiff.observe.run import Run
from ortdiff.targets.base import Target

Marks = Mapping[str, Array]

_POINTWISE = ops.ELEMENTWISE - ops.QUANTISING - {"CastLike"}  # of those, an operand need not broadcast
_FROM_AN_AXIS_ON = frozenset(("Softmax", "LogSoftmax", "LayerNormalization", "RMSNormalization"))
_CARRY_NAN = (ops.MOVING - {"Dropout"}) | {"MatMul", "Gemm", "Conv", "ConvTranspose"}  # even when they multiply it by 0


def is_discarded(case: Case, run: Run, target: Target | None) -> bool:
    """Of a second model only some tensors are known, and what float16 loses is weighed by experiment."""
    line, is_fault = run.reference.line, case.finding.kind == "fault"
    if not case.wrong or run.counterparts is not None or case.finding.kind == "precision":
        return False
    marks = _Marks(run, target)
    with suppress(OrtdiffError):
        return all(name in line.producers and marks.are_lost(name, mask, is_fault) for name, mask in case.wrong.items())
    return False


class _Marks:
    def __init__(self, run: Run, target: Target | None) -> None:
        self._run, self._line, self._target = run, run.reference.line, target

    def are_lost(self, name: str, packed: Array, is_fault: bool) -> bool:
        """Besides, other values must not move the error to other elements."""
        shape = self._shape(name)
        wrong = np.unpackbits(packed, count=math.prod(shape)).astype(bool).reshape(shape)
        if name not in self._live:
            return True
        if name in self._fixed:
            return self._die_out(name, wrong, self._by_place)
        if is_fault:
            return self._die_out(name, wrong, self._by_place) and self._stays_in_place(name, packed)
        return self._die_out(name, wrong, partial(self._by_value, self._sole_source(name)))

    def _die_out(self, name: str, wrong: Array, through: Callable[[Node, Marks], list[Array] | None]) -> bool:
        marks = {name: wrong}
        for node in self._line.following(self._line.readers.get(name, ())):
            if not marks.keys().isdisjoint(ops.sizing_inputs(node)):
                return False
            if (
                marks.keys().isdisjoint(node.reads)
                or self._live.isdisjoint(node.writes)
                or node.op in ops.SHAPE_READERS
            ):
                continue
            if (passed := through(node, marks)) is None:
                return False
            marks |= {written: mark for written, mark in zip(node.writes, passed, strict=True) if mark.any()}
        return marks.keys().isdisjoint(self._exits)

    def _by_value(self, source: str, node: Node, marks: Marks) -> list[Array] | None:
        """Each wrong element follows from the value of `source` there, wherever that value stands. A Where that tests
        the same value discards it every time, as T5's does with short distances."""
        if node.op not in _POINTWISE:
            return None
        return self._elementwise(node, marks, self._sole_source(node.inputs[0]) == source)

    def _by_place(self, node: Node, marks: Marks) -> list[Array] | None:
        if node.op in _POINTWISE:
            return self._elementwise(node, marks, node.inputs[0] in self._fixed)
        if node.op in _FROM_AN_AXIS_ON and marks.keys().isdisjoint(node.inputs[1:]) and len(node.writes) == 1:
            mark = marks[node.inputs[0]]
            first = node.attributes.get("axis", 1 if node.opset < 13 else -1) % mark.ndim
            return [np.broadcast_to(mark.any(tuple(range(first, mark.ndim)), keepdims=True), mark.shape)]
        data = [node.inputs[position] for position in ops.data_positions(node)]
        steering = [name for name in node.reads if name not in data]
        if node.op not in _CARRY_NAN or not (self._fixed.issuperset(steering) and marks.keys().isdisjoint(steering)):
            return None
        values = self._line.compute(steering)
        values |= {name: np.where(self._mark(name, marks), np.float32(np.nan), 0) for name in filter(None, data)}
        return [np.isnan(tensor(result)) for result in self._line.cpu.outputs_of(node, values)]

    def _elementwise(self, node: Node, marks: Marks, is_first_known: bool) -> list[Array]:
        given = [self._mark(name, marks) for name in filter(None, node.inputs)]
        if node.op == "Where" and is_first_known:
            (condition,) = self._line.compute(node.inputs[:1]).values()
            return [np.asarray(given[0] | np.where(tensor(condition), given[1], given[2]))]
        return [np.asarray(np.logical_or.reduce(np.broadcast_arrays(*given)))]

    def _stays_in_place(self, name: str, packed: Array) -> bool:
        """A kernel that is wrong for some values, and not at some places, is wrong elsewhere once they are shuffled."""
        if not self._target:
            return False
        node, random = self._line.producers[name], np.random.default_rng(0)
        feeds = self._line.compute(node.reads)
        for read in sorted(feeds.keys() - self._fixed):
            moved = random.permutation(tensor(feeds[read]).ravel()).reshape(self._shape(read))
            feeds[read] = narrowed(moved) if read in self._run.halves else moved
        again = walk(submodel(self._line.model, [node], node.writes), self._target, feeds, Requests()).ledger.cases
        masks = [(case.wrong or {}).get(name, ()) for case in again if case.finding.kind == "fault"]
        return bool(masks) and all(np.array_equal(mask, packed) for mask in masks)

    def _sole_source(self, name: str) -> str:
        """The earliest tensor of which this one is a function, element by element and the same for each."""
        node = self._line.producers.get(name)
        if node is None or node.op not in _POINTWISE:
            return name
        varying = [read for read in node.reads if read not in self._fixed or math.prod(self._shape(read)) > 1]
        sources = set(map(self._sole_source, varying))
        return sources.pop() if len(sources) == 1 else name

    def _mark(self, name: str, marks: Marks) -> Array:
        return marks.get(name, np.broadcast_to(False, self._shape(name)))

    def _shape(self, name: str) -> tuple[int, ...]:
        node = self._line.producers.get(name)
        if node and (report := self._run.ledger.nodes.get(node.index)):
            return tuple(report.outputs[node.writes.index(name)].shape or ())
        return tuple(getattr(self._line.compute([name])[name], "shape", ()))

    @cached_property
    def _exits(self) -> set[str]:
        """The outputs, and what control flow reads: the line holds only the branches that these inputs take."""
        control = (node for node in self._line.model.graph.all_nodes() if node.subgraphs)
        return {*self._run.standard.outputs, *(name for node in control for name in node.reads)}

    @cached_property
    def _live(self) -> set[str]:
        """The tensors whose values an output may depend on."""
        live = set(self._exits)
        for node in reversed(self._line.nodes):
            reads_values = node.op not in ops.SHAPE_READERS and not live.isdisjoint(node.writes)
            live.update(node.reads if reads_values else ops.sizing_inputs(node))
        return live

    @cached_property
    def _fixed(self) -> set[str]:
        """The tensors that constants and the inputs' shapes decide. What an If gives is none."""
        model = self._line.model
        fixed = model.constants.keys() - set(model.overridable)
        sized = {*model.constants, *self._line.feeds}  # those whose shapes they decide
        for node in self._line.nodes:
            if node.index < 0 or not sized.issuperset(node.reads):
                continue
            if fixed.issuperset(node.reads) or node.op in ops.SHAPE_READERS:
                fixed.update(node.writes)
            if fixed.issuperset(filter(None, ops.sizing_inputs(node))):
                sized.update(node.writes)
        return fixed
