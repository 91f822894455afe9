"""Find the fewest nodes that still show a defect.

The blamed nodes are tried alone. If they are right alone, the defect needs company: an earlier node that fills a shader
cache, or a neighbour that shares a buffer. Ever more of the model is added until it shows, and then taken away again
while it still does. A loss of precision needs its readers instead: an overflow shows only where the result fits again.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

from ortdiff.errors import CannotRun
from ortdiff.findings import Finding
from ortdiff.minimise import fewest
from ortdiff.model.graph import Array, Node, Value, free_names
from ortdiff.model.piece import is_constant
from ortdiff.observe.cases import Witness
from ortdiff.observe.cpu import ModelCpu
from ortdiff.observe.line import Line
from ortdiff.search.trial import Original, Reproduction, Specimen, Trials, plain
from ortdiff.targets.base import Target
from ortdiff.targets.jobs import Level

MAX_SHRINKING_RUNS = 80
_FIRST_REACH = 8  # nodes on either side of the blamed ones
_MAX_READERS = 8


class Mode(NamedTuple):
    optimization: Level
    exposed: Literal["ends", "blamed", "all"]


class Search:
    def __init__(
        self, finding: Finding, witness: Witness, lines: Sequence[Line], target: Target, avoid: Collection[str]
    ) -> None:
        """`lines` are the input sets that must run first, and then the finding's own.

        `avoid` names the nodes with defects of their own, which must not stand in for this one.
        """
        self._finding, self._witness, self._lines, self._target, self._avoid = finding, witness, lines, target, avoid
        self._line, self._model = lines[-1], lines[-1].model
        self._own_types = ModelCpu(self._model, widen=False)
        self._blamed = [node for node in witness.nodes if not is_constant(node)]
        self.trials = Trials(finding, target)

    def smallest(self) -> Reproduction | None:
        if found := self.nearby():
            return found
        for nodes in self._ever_more_context() if self._finding.kind != "precision" else ():
            runs = self._feeds_of(nodes)
            for mode in self._modes(nodes):
                if found := self._try(nodes, runs, mode):
                    return self._shrink(found, mode)
        return None

    def nearby(self, original: Original | None = None) -> Reproduction | None:
        """With the tensors that the blamed nodes had."""
        for nodes in [self._blamed] if original else self._with_ever_more_readers():
            runs = self._feeds_of(nodes, self._witness.feeds)
            for mode in self._modes(nodes):
                if found := self._try(nodes, runs, mode, original):
                    return found
        return None

    @cached_property
    def _core(self) -> set[Node]:
        """The blamed nodes, or the control flow that holds them."""
        return {node for node in self._line.holding(self._witness.nodes) if not is_constant(node)}

    def _with_ever_more_readers(self) -> Iterator[list[Node]]:
        yield (nodes := self._blamed)
        while self._finding.kind == "precision" and len(nodes) < len(self._blamed) + _MAX_READERS:
            if not (readers := [reader for name in nodes[-1].writes for reader in self._line.readers.get(name, ())]):
                return
            yield (nodes := [*nodes, readers[0]])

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

    def _shrink(self, best: Reproduction, mode: Mode) -> Reproduction:
        every = best.specimen.nodes

        def shows(spare: Sequence[Node]) -> bool:
            nonlocal best
            kept = {*self._core, *spare}
            nodes = [node for node in every if node in kept]
            found = self._try(nodes, self._feeds_of(nodes), mode)
            best = found or best
            return found is not None

        fewest([node for node in every if node not in self._core], shows, MAX_SHRINKING_RUNS)
        return best

    def _feeds_of(self, nodes: Sequence[Node], known: Mapping[str, Value] | None = None) -> list[dict[str, Array]]:
        """For each run; nothing if they cannot be had, or not be written to a file."""
        names, runs = [name for name in free_names(nodes) if name not in self._model.constants], []
        for line in self._lines:
            given = (known or {}) if line is self._line else {}
            missing = [name for name in names if name not in given]
            if not all(name in line.producers or name in line.feeds for name in missing):  # as in another branch
                return []
            try:
                values = {**given, **line.compute(missing, self._own_types)}
            except CannotRun:
                return []
            runs.append(plain({name: values[name] for name in names}))
        return runs if all(len(feeds) == len(names) for feeds in runs) else []

    def _modes(self, nodes: Sequence[Node]) -> list[Mode]:
        level = self._target.settings.optimization if self._target.capabilities.is_runtime else "disabled"
        modes = [Mode(level, "ends"), Mode(level, "blamed"), Mode("disabled", "ends"), Mode("disabled", "all")]
        distinct: dict[object, Mode] = {}
        for mode in modes:
            distinct.setdefault((mode.optimization, *self._wanted(nodes, mode)), mode)
        return list(distinct.values())

    def _wanted(self, nodes: Sequence[Node], mode: Mode) -> list[str]:
        hidden = {name for node in nodes for name in node.reads}.difference(self._model.graph.outputs)
        if mode.exposed == "blamed":
            hidden -= {self._finding.tensor, *self._witness.nodes[-1].writes}
        return [name for node in nodes for name in node.writes if mode.exposed == "all" or name not in hidden]

    def _try(
        self, nodes: Sequence[Node], runs: Sequence[dict[str, Array]], mode: Mode, original: Original | None = None
    ) -> Reproduction | None:
        wanted = list(original.outputs) if original else self._wanted(nodes, mode)
        specimen = Specimen(self._model, nodes, runs, wanted, mode.optimization, original=original)
        return self.trials.attempt(specimen) if runs else None


def _names_within(node: Node) -> set[str]:
    return {node.name, *(inner.name for inner in node.inner_nodes())}
