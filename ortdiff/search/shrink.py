"""Find the smallest model that still shows a defect.

The blamed nodes are tried alone. If they are right alone, the defect needs company: an earlier node that fills a shader
cache, or a neighbour that shares a buffer. Ever more of the model is added until it shows, and then taken away again
while it still does. Every trial is a model as a user would run it, on a target that has just been reset.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from onnx import helper

from ortdiff.errors import CannotRun, TargetFailed
from ortdiff.evidence import Evidence, TargetError
from ortdiff.findings import Finding
from ortdiff.judge.compare import wrong_form
from ortdiff.judge.observation import Coarseness, Observation
from ortdiff.judge.ruling import judge
from ortdiff.judge.wgsl import precision_of
from ortdiff.model.graph import Array, Model, Node, Value, free_names
from ortdiff.model.piece import Piece, cut, is_constant
from ortdiff.observe.cases import Witness
from ortdiff.observe.cpu import ModelCpu
from ortdiff.observe.execute import run_on_target
from ortdiff.observe.line import Line
from ortdiff.search.check import Check, check_for
from ortdiff.targets.base import Target
from ortdiff.targets.jobs import Level
from ortdiff.targets.reference import is_exotic

MAX_SHRINKING_RUNS = 80
_FIRST_REACH = 8  # nodes on either side of the blamed ones


class Mode(NamedTuple):
    optimization: Level
    exposed: Literal["ends", "blamed", "all"]


@dataclass(frozen=True)
class Reproduction:
    piece: Piece
    feeds: dict[str, Array]
    checks: list[Check]  # one for each wanted tensor
    mode: Mode
    observed: Mapping[int, Evidence]  # what the target did when it ran this, by output; a failure is at -1


class Search:
    def __init__(self, finding: Finding, witness: Witness, line: Line, target: Target, avoid: Collection[str]) -> None:
        """`avoid` names the nodes with defects of their own, which must not stand in for this one."""
        self._finding, self._witness, self._line, self._target, self._avoid = finding, witness, line, target, avoid
        self._model, self._own_types = line.model, ModelCpu(line.model, widen=False)
        self._is_failure = isinstance(finding.evidence, TargetError)

    def smallest(self) -> Reproduction | None:
        blamed = [node for node in self._witness.nodes if not is_constant(node)]
        if found := self._in_any_mode(blamed, dict(self._witness.feeds)):
            return found
        for nodes in self._ever_more_context():
            if found := self._in_any_mode(nodes, self._feeds_of(nodes)):
                return self._shrink(found)
        return None

    @cached_property
    def _core(self) -> set[Node]:
        """The blamed nodes, or the control flow that holds them."""
        return {node for node in self._line.holding(self._witness.nodes) if not is_constant(node)}

    def _ever_more_context(self) -> Iterator[list[Node]]:
        nodes = [
            node
            for node in self._line.nodes
            if node in self._core or not (is_constant(node) or _names_within(node).intersection(self._avoid))
        ]
        positions = [position for position, node in enumerate(nodes) if node in self._core]
        if not positions:
            return
        ops = {node.op for node in self._core}
        yield [node for node in nodes if node.op in ops]
        reach, window = _FIRST_REACH, list[Node]()
        while len(window) < len(nodes):
            yield (window := nodes[max(0, positions[0] - reach) : positions[-1] + reach + 1])
            reach *= 4

    def _shrink(self, best: Reproduction) -> Reproduction:
        """Removes ever shorter runs of nodes, until no single node can go."""
        runs, length = 0, len(best.piece.nodes)
        while runs < MAX_SHRINKING_RUNS:
            spare = [node for node in best.piece.nodes if node not in self._core]
            length, before = max(1, min(length, len(spare)) // 2), best
            for end in range(len(spare), 0, -length)[: MAX_SHRINKING_RUNS - runs]:
                dropped = set(spare[max(0, end - length) : end])
                nodes = [node for node in best.piece.nodes if node not in dropped]
                best = self._try(nodes, self._feeds_of(nodes), best.mode) or best
                runs += 1
            if length == 1 and best is before:
                break
        return best

    def _feeds_of(self, nodes: Sequence[Node]) -> dict[str, Value]:
        names = [name for name in free_names(nodes) if name not in self._model.constants]
        return self._line.compute(names, self._own_types)

    def _in_any_mode(self, nodes: Sequence[Node], feeds: dict[str, Value]) -> Reproduction | None:
        level = self._target.settings.optimization if self._target.capabilities.is_runtime else "disabled"
        modes = [Mode(level, "ends"), Mode(level, "blamed"), Mode("disabled", "ends"), Mode("disabled", "all")]
        distinct = {(mode.optimization, *self._wanted(nodes, mode)): mode for mode in reversed(modes)}
        trials = (self._try(nodes, feeds, mode) for mode in modes if mode in distinct.values())
        return next(filter(None, trials), None)

    def _wanted(self, nodes: Sequence[Node], mode: Mode) -> list[str]:
        hidden = {name for node in nodes for name in node.reads}.difference(self._model.graph.outputs)
        if mode.exposed == "blamed":
            hidden -= {self._finding.tensor, *self._witness.nodes[-1].writes}
        return [name for node in nodes for name in node.writes if mode.exposed == "all" or name not in hidden]

    def _try(self, nodes: Sequence[Node], given: Mapping[str, Value], mode: Mode) -> Reproduction | None:
        wanted = self._wanted(nodes, mode)
        try:
            typed, exact = (_plain(cpu.compute(nodes, given, wanted)) for cpu in (self._own_types, self._line.cpu))
        except CannotRun:
            return None
        if len(feeds := _plain(given)) < len(given) or len(typed) < len(wanted):
            return None
        expected = {name: exact[name].astype(typed[name].dtype) for name in wanted}
        model = _with_interface(self._model, feeds, expected)
        piece = cut(model, nodes, wanted, as_shipped=True)
        try:
            with self._target.configured(replace(self._target.settings, optimization=mode.optimization)):
                actual = _plain(run_on_target(model, self._target, nodes, feeds, wanted))
        except TargetFailed as failure:
            checks = [check_for(value, value, guilty=False) for value in expected.values()]
            return (
                Reproduction(piece, feeds, checks, mode, {-1: TargetError(str(failure))}) if self._is_failure else None
            )
        guilty = set() if self._is_failure else self._guilty(nodes, feeds, actual, exact)
        checks = [check_for(actual[name], expected[name], guilty=name in guilty) for name in wanted]
        complaints = {
            position: complaint
            for position, (name, check) in enumerate(zip(wanted, checks, strict=True))
            if name in guilty and (complaint := check.complaint(actual[name]))
        }
        return Reproduction(piece, feeds, checks, mode, complaints) if complaints else None

    def _guilty(
        self, nodes: Sequence[Node], feeds: dict[str, Array], actual: dict[str, Array], exact: dict[str, Array]
    ) -> set[str]:
        """The outputs that are wrong by the comparison's own standards, and not merely rounded differently."""
        if misshapen := {name for name in actual if wrong_form(actual[name], exact[name])}:
            return misshapen
        if self._finding.kind == "boundary":
            name, flipped = self._finding.tensor or "", list(self._finding.elements)
            if name not in actual or max(flipped, default=0) >= actual[name].size:
                return set()
            return {name} if np.any((actual[name] != exact[name].astype(actual[name].dtype)).flat[flipped]) else set()
        values = {**self._model.constants, **feeds, **actual}
        coarseness = Coarseness(precision_of(*feeds.values(), *actual.values()))
        ends = [list(actual)] if len(nodes) == 1 else [[name] for name in actual]
        rulings = (judge(Observation(nodes, seen, values, exact, coarseness), self._line.cpu) for seen in ends)
        findings = (charge.finding for ruling in rulings for charge in ruling.charges)
        return {finding.tensor or "" for finding in findings if finding.kind == self._finding.kind}


def _names_within(node: Node) -> set[str]:
    return {node.name, *(inner.name for inner in node.inner_nodes())}


def _plain(values: Mapping[str, Value]) -> dict[str, Array]:
    """Those that a reproducer's script can read from a file."""
    return {
        name: value
        for name, value in values.items()
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and not is_exotic(value)
    }


def _with_interface(model: Model, inputs: dict[str, Array], outputs: dict[str, Array]) -> Model:
    """A valid model states its inputs' and outputs' types. An output's sizes stay open: they may be the defect."""
    declared = dict(model.declared)
    for name, value in (inputs | outputs).items():
        if name not in declared or not declared[name].type.tensor_type.HasField("shape"):
            shape = value.shape if name in inputs else [None] * value.ndim
            declared[name] = helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), shape)
    return replace(model, declared=declared)
