"""The reference's tensors and the target's, side by side: what the walk and a second model have in common."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ortdiff.findings import Placement
from ortdiff.judge.compare import error_between
from ortdiff.judge.metrics import Figures
from ortdiff.judge.observation import Coarseness, Observation, Ruling, operands
from ortdiff.judge.outputs import Standard
from ortdiff.judge.ruling import judge
from ortdiff.model.graph import Array, Model, Node, Value, tensor
from ortdiff.model.piece import is_constant
from ortdiff.observe.choosing import Chooser
from ortdiff.observe.ledger import Ledger, Requests
from ortdiff.observe.lineage import Lineage
from ortdiff.observe.previews import Preview, replay, share_if_identical
from ortdiff.observe.schedule import scheduled, store
from ortdiff.observe.standard import StandardMaker
from ortdiff.results import TensorReport, severity


class Sides:
    def __init__(self, model: Model, feeds: Mapping[str, Value], requests: Requests) -> None:
        self.model, self.feeds, self.cpu = model, feeds, requests.cpu(model)
        self.ledger, self.lineage = Ledger(model, requests), Lineage(model)
        self.expected: dict[str, Value] = {**model.constants, **feeds}
        self.actual = dict(self.expected)
        self.is_corrected = False  # the reference has taken over something of the target's
        self._chooser = Chooser(model, feeds, self.cpu)
        self._maker = StandardMaker(feeds, self.ledger, self.lineage, self._chooser)

    def each(
        self, nodes: Sequence[Node], keep: Sequence[str], also: Mapping[Node, list[str]] | None = None
    ) -> Iterator[Node]:
        """`also` are further tensors that a node needs when it is judged."""
        extra = also or {}
        for node in scheduled(
            nodes, [self.expected, self.actual], keep, lambda n: [*self.lineage.reads(n), *extra.get(n, ())]
        ):
            yield node
            self._maker.note(node, self.expected)

    def measure(self, node: Node, name: str, figures: Figures | None = None) -> TensorReport:
        share_if_identical(name, self.actual, self.expected)
        actual, expected = self.actual.get(name), self.expected[name]
        report = self.ledger.measure(node, name, actual, expected, self.lineage.precision(name), figures)
        self.lineage.note_error(name, severity(report))
        return report

    def remeasure(self, name: str) -> None:
        self.lineage.note_error(name, error_between(self.actual[name], self.expected[name]))

    def enter(self, node: Node, iteration: int | None) -> None:
        """A node that neither side computes by itself."""
        if not node.subgraphs and not is_constant(node):
            self._chooser.drawn[node] = [self.expected.get(name) for name in node.outputs]
            self._chooser.note(node, self.expected)
        self.lineage.note_types(node, self.actual)
        self.lineage.is_bookkeeping(node, self.expected)
        self.ledger.enter(node, "host", [self.measure(node, name) for name in node.writes], iteration)

    def replay(self, node: Node) -> dict[str, Value] | None:
        return replay(node, self.actual, self.expected, self.cpu)

    def judge(
        self,
        nodes: Sequence[Node],
        seen: Sequence[str],
        replayed: Mapping[str, Value] | None,
        placement: Placement,
        coarseness: Coarseness | None = None,
        error: str | None = None,
        named: Sequence[Node] = (),
        preview: Preview | None = None,
    ) -> tuple[Observation, Ruling, list[TensorReport]]:
        """Once the target's outputs of the last node are in `actual`."""
        node, coarseness = nodes[-1], coarseness or Coarseness()
        self.lineage.note_types(node, self.actual, coarseness.precision)
        figures, look = (preview.figures, preview.first_look) if preview else ({}, None)
        tensors = [self.measure(node, name, figures.get(name)) for name in node.writes]
        history = self.lineage.history(node, self.lineage.is_bookkeeping(node, self.expected))
        ran_on = "host" if history.is_bookkeeping and placement == "cpu" else placement
        observation = Observation(
            nodes, seen, self.actual, replayed, coarseness, ran_on, self.expected, history, error, named,
            self.ledger.requests.fp16, look,
        )  # fmt: skip
        ruling = judge(observation, self.cpu)
        self.lineage.note_local_error(node, history, any(ruling.local_errors.values()))
        return observation, ruling, tensors

    def follow_tie(self, observation: Observation, ruling: Ruling) -> bool:
        """Where rounding decided the node's choice, the reference takes the target's. Whether that is another."""
        node = observation.nodes[-1]
        tolerance = self.ledger.tolerance(node, node.name, self.lineage.precision(node.writes[-1]))
        if chosen := self._chooser.follow(observation, ruling, tolerance):
            store(node, chosen, self.expected)
            self.is_corrected = True
        return bool(chosen)

    def adopt(self, free: Mapping[str, Array]) -> bool:
        """The reference takes the target's elements where those are as right as its own. Whether any differed."""
        changed = False
        for name, mask in free.items():
            actual, expected = operands([name], self.actual)[0], tensor(self.expected[name])
            if actual.shape == expected.shape == mask.shape:
                taken = mask & np.isfinite(actual) & (actual != expected)
                if taken.any():
                    self.expected[name], changed = np.where(taken, actual.astype(expected.dtype), expected), True
        self.is_corrected |= changed
        return changed

    def standard(self) -> Standard:
        """Once every node has been judged."""
        return self._maker.standard(self.expected)
