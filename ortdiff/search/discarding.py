"""Proof that a charge's wrong elements reach no output, for any input of these shapes.

The wrong elements are marked, and the marks follow the graph. Only shapes and constants can select one away: what a
score, a mask or a router discards today, it keeps tomorrow. A mark that meets a node whose pattern is not known here
counts as having reached the outputs.
"""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property

import numpy as np

from ortdiff.errors import OrtdiffError
from ortdiff.judge import ops
from ortdiff.model.graph import Array, Node, Value, tensor
from ortdiff.model.piece import is_constant
from ortdiff.model.slicing import submodel
from ortdiff.observe.cases import Case
from ortdiff.observe.ledger import Requests
from ortdiff.observe.lockstep import walk
from ortdiff.observe.run import Run
from ortdiff.targets.base import Target

_FROM_AN_AXIS_ON = frozenset(("Softmax", "LogSoftmax", "LayerNormalization", "RMSNormalization"))
_CARRY_NAN = frozenset(("MatMul", "Gemm", "Conv", "ConvTranspose"))  # whatever they multiply it by
_POINTWISE = ops.ELEMENTWISE - ops.QUANTISING  # a scale belongs to an axis, or comes from the whole tensor
_SHUFFLES = 2


def is_discarded(case: Case, run: Run, target: Target | None) -> bool:
    line = run.reference.line
    if not case.wrong or run.counterparts is not None or not all(name in line.producers for name in case.wrong):
        return False
    if case.finding.kind not in ("fault", "boundary", "hazard", "reference"):
        return False
    marks = _Marks(run)
    with suppress(OrtdiffError):
        return all(marks.are_lost(name, packed, case, target) for name, packed in case.wrong.items())
    return False


class _Marks:
    def __init__(self, run: Run) -> None:
        self._run, self._line = run, run.reference.line

    def are_lost(self, name: str, packed: Array, case: Case, target: Target | None) -> bool:
        """Besides, other values must not move the error to other elements."""
        shape = self._shape(name)
        wrong = np.unpackbits(packed, count=int(np.prod(shape))).astype(bool).reshape(shape)
        if name not in self._live:
            return True
        if name in self._fixed:
            return self._die_out(name, wrong)
        if case.finding.kind == "fault":
            return target is not None and self._die_out(name, wrong) and self._stays_in_place(name, packed, target)
        return bool(source := self._sole_source(name)) and self._die_out(name, wrong, source)

    def _die_out(self, name: str, wrong: Array, source: str | None = None) -> bool:
        """With a `source`, each wrong element follows from that tensor's value there, wherever the value stands."""
        marks = {name: wrong}
        for node in self._line.nodes[self._line.positions[self._line.producers[name]] + 1 :]:
            reads_values = not marks.keys().isdisjoint(node.reads) and node.op not in ops.SHAPE_READERS
            if not reads_values or self._needed.isdisjoint(node.writes):
                continue
            passed = self._by_value(node, marks, source) if source else self._by_place(node, marks)
            if passed is None:
                return False
            marks |= {written: mark for written, mark in zip(node.writes, passed, strict=True) if mark.any()}
        return marks.keys().isdisjoint(self._exits)

    def _by_value(self, node: Node, marks: Mapping[str, Array], source: str) -> list[Array] | None:
        """A Where that tests the same value discards it every time, as T5's does with short distances."""
        if node.op not in _POINTWISE:
            return None
        return self._elementwise(node, marks, node.op == "Where" and self._sole_source(node.inputs[0]) == source)

    def _by_place(self, node: Node, marks: Mapping[str, Array]) -> list[Array] | None:
        if node.domain:
            return None
        if node.op in _POINTWISE:
            return self._elementwise(node, marks, node.op == "Where" and node.inputs[0] in self._fixed)
        if node.op in _FROM_AN_AXIS_ON and marks.keys().isdisjoint(node.inputs[1:]) and len(node.writes) == 1:
            mark = marks[node.inputs[0]]
            first = node.attributes.get("axis", 1 if node.opset < 13 else -1) % mark.ndim
            return [np.broadcast_to(mark.any(tuple(range(first, mark.ndim)), keepdims=True), mark.shape)]
        if node.op not in ops.MOVING | _CARRY_NAN or (len(node.writes) > 1 and node.op != "Split"):
            return None
        data = [node.inputs[position] for position in ops.data_positions(node)]
        data += node.inputs[2:3] if node.op == "Pad" else ()
        steering = [name for name in node.reads if name not in data]
        if not self._fixed.issuperset(steering) or not marks.keys().isdisjoint(steering):
            return None
        values = self._line.compute(steering)
        for name in filter(None, data):
            values[name] = np.where(self._mark(name, marks), np.float32(np.nan), np.float32(0))
        # Gemm skips an operand that it scales by zero, which only discards more.
        return [np.isnan(tensor(result)) for result in self._line.cpu.outputs_of(node, values)]

    def _elementwise(self, node: Node, marks: Mapping[str, Array], selects: bool) -> list[Array]:
        given = [self._mark(name, marks) for name in node.inputs[: 1 if node.op == "CastLike" else None] if name]
        if selects:
            (condition,) = self._line.compute(node.inputs[:1]).values()
            return [np.asarray(given[0] | np.where(tensor(condition), given[1], given[2]))]
        return [np.asarray(np.logical_or.reduce(np.broadcast_arrays(*given)))]

    def _stays_in_place(self, name: str, packed: Array, target: Target) -> bool:
        """A kernel that is wrong for some values, and not at some places, is wrong elsewhere once they are shuffled."""
        node, model = self._line.producers[name], self._line.model
        if name in self._run.halves or any(read in self._run.halves for read in node.reads):
            return False
        feeds = self._line.compute([read for read in node.reads if read not in model.constants])
        for seed in range(_SHUFFLES):
            moved = {read: value if read in self._fixed else _shuffled(value, seed) for read, value in feeds.items()}
            again = walk(submodel(model, [node], node.writes), target, moved, Requests()).ledger.cases
            found = [case.wrong.get(name) if case.wrong else None for case in again if case.finding.kind == "fault"]
            if not found or any(mask is None or (mask & ~packed).any() for mask in found):
                return False
        return True

    def _sole_source(self, name: str) -> str | None:
        """The tensor of which this one is a function, element by element and the same for each."""
        node = self._line.producers.get(name)
        if node is None or node.op not in _POINTWISE or node.domain:
            return name
        varying = [read for read in node.reads if read not in self._fixed or np.prod(self._shape(read)) > 1]
        sources = {self._sole_source(read) for read in varying}
        return sources.pop() if len(sources) == 1 else name

    def _mark(self, name: str, marks: Mapping[str, Array]) -> Array:
        return marks[name] if name in marks else np.broadcast_to(False, self._shape(name))

    def _shape(self, name: str) -> tuple[int, ...]:
        node = self._line.producers.get(name)
        report = self._run.ledger.nodes.get(node.index) if node else None
        if node and report:
            return tuple(report.outputs[node.writes.index(name)].shape or ())
        return tuple(getattr(self._line.compute([name])[name], "shape", ()))

    @cached_property
    def _exits(self) -> set[str]:
        """The outputs, and what the Ifs read that the line holds only one branch of."""
        line = self._line
        spliced = (node for node in line.model.graph.all_nodes() if node.subgraphs and node not in line.positions)
        return {*self._run.standard.outputs, *(name for node in spliced for name in node.reads)}

    @cached_property
    def _needed(self) -> set[str]:
        """The tensors whose values or shapes an output may depend on."""
        return {*self._exits, *(name for node in self._line.leading_to(self._exits) for name in node.reads)}

    @cached_property
    def _live(self) -> set[str]:
        """Those whose values it may depend on."""
        live = set(self._exits)
        for node in reversed(self._line.nodes):
            if not live.isdisjoint(node.writes) and node.op not in ops.SHAPE_READERS:
                live.update(node.reads)
            if not self._needed.isdisjoint(node.writes):
                live.update(ops.sizing_inputs(node))
        return live

    @cached_property
    def _fixed(self) -> set[str]:
        """The tensors that constants and the inputs' shapes decide."""
        model = self._line.model
        fixed = model.constants.keys() - set(model.overridable)
        sized = {*model.constants, *self._line.feeds}  # those whose shapes they decide
        for node in self._line.nodes:
            if is_constant(node) or node.index < 0 or not sized.issuperset(node.reads):
                continue
            if fixed.issuperset(node.reads) or node.op in ops.SHAPE_READERS:
                fixed.update(node.writes)
            if fixed.issuperset(filter(None, ops.sizing_inputs(node))):
                sized.update(node.writes)
        return fixed


def _shuffled(value: Value, seed: int) -> Value:
    array = tensor(value)
    return np.random.default_rng(seed).permutation(array.ravel()).reshape(array.shape)
