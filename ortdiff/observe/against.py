"""`--against`: the first model on the CPU, a second one on the target.

Between matched tensors the first model's nodes are replayed on the second's tensors, so what differs at the end of such
a stretch was made inside it. Nothing is healed.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ortdiff.judge.compare import as_one_tensor
from ortdiff.judge.wgsl import is_float
from ortdiff.model.graph import Model, Node, Value, free_names
from ortdiff.model.piece import is_constant
from ortdiff.observe import schedule
from ortdiff.observe.differences import Differences
from ortdiff.observe.ledger import Requests
from ortdiff.observe.randoms import Randoms
from ortdiff.observe.run import Counterpart, Run
from ortdiff.observe.second_model import SecondModel
from ortdiff.observe.sides import Sides
from ortdiff.targets.base import Target


def compare_models(first: Model, second: Model, target: Target, feeds: Mapping[str, Value], requests: Requests) -> Run:
    return _Against(first, second, target, feeds, requests).run()


class _Against:
    def __init__(
        self, first: Model, second: Model, target: Target, feeds: Mapping[str, Value], requests: Requests
    ) -> None:
        # The target's side holds the second model's tensor where there is one, and else the replay.
        self._sides = sides = Sides(first, feeds, requests)
        self._randoms = Randoms(first, requests.seed, feeds).draw_all(sides.cpu)
        for side in (sides.expected, sides.actual):
            side.update(self._randoms.feeds)
        self._first = self._randoms.shipment()
        self._line = line = self._first.line
        self._second = SecondModel(second, target, line, self._randoms)
        self._counterparts: dict[Node, Counterpart] = {}
        matches = self._second.matches
        self._differences = Differences(*self._second.skeletons, matches, sides.cpu)
        self._is_cpu = target.capabilities.is_cpu
        for node in line.nodes:
            if ends := {name: matches[name] for name in node.writes if name in matches}:
                stretch = line.leading_to([next(iter(ends))], matches)
                start = {name: matches[name] for name in free_names(stretch) if name in matches}
                self._counterparts[node] = Counterpart(stretch, start, ends)

    def run(self) -> Run:
        sides, nodes, second = self._sides, self._line.nodes, self._second
        for node in self._randoms.nodes:
            sides.enter(node, None)
        starts = {node: free_names(counterpart.nodes) for node, counterpart in self._counterparts.items()}
        sides.cpu.expect(nodes)
        ahead = 0
        for position, node in enumerate(sides.each(nodes, sides.model.graph.outputs, starts)):
            if position == ahead:
                ahead = self._run_ahead(position)
            if self._observe(node):
                ahead = position + 1
        for charge in second.charges:
            sides.ledger.file(charge)
        computed = sum(len(node.writes) for node in nodes if not is_constant(node))
        notes = [f"{len(second.matches):,} of {computed:,} tensors have a counterpart in the second model."]
        renamed = [(name, own) for name, own in second.fed.items() if own != name and name in sides.model.graph.inputs]
        notes += [f"The second model's input {own} is given the values of {name}." for name, own in renamed]
        return Run(
            self._first, second.shipment, sides.standard(), sides.ledger, second.halves, sides.lineage.trails, None,
            is_corrected=sides.is_corrected, counterparts=self._counterparts,
            notes=[*notes, *self._randoms.notes()],
        )  # fmt: skip

    def _run_ahead(self, start: int) -> int:
        """Both models, by a slice. Returns where it ends."""
        sides, size = self._sides, 0
        taken: list[Node] = []
        for node in self._line.nodes[start : start + schedule.SLICE_NODES]:
            schedule.store(node, sides.cpu.outputs_of(node, sides.expected), sides.expected)
            taken.append(node)
            if (size := size + schedule.footprint(sides.model, node, sides.expected)) > schedule.SLICE_BYTES:
                break
        self._second.compute([name for node in taken for name in node.writes if name in self._second.matches])
        return start + len(taken)

    def _observe(self, node: Node) -> bool:
        """Whether the reference has followed a tie, so that what it ran ahead no longer holds."""
        sides, counterpart = self._sides, self._counterparts.get(node)
        if is_constant(node):
            sides.enter(node, None)
            return False
        replayed = sides.replay(node)
        sides.actual.update((name, (replayed or sides.expected)[name]) for name in node.writes)
        if counterpart is None:
            observation, ruling, tensors = sides.judge([node], (), replayed, "host")
        else:
            sides.actual.update((name, self._second.take(name)) for name in counterpart.ends)
            placement, coarseness = self._second.way_to(next(iter(counterpart.ends)))
            # Nothing can be said of what a stretch makes of a NaN.
            seen = () if any(map(self._has_stray_nan, counterpart.start)) else tuple(counterpart.ends)
            named = self._computing(counterpart.nodes)
            observation, ruling, tensors = sides.judge(
                counterpart.nodes, seen, replayed, placement, coarseness, named=named
            )
            ruling = self._differences.explained(observation, ruling, self._is_cpu or placement == "cpu")
            for inner in named[:-1]:
                sides.ledger.place(inner, observation.placement)
        if has_followed := sides.follow_tie(observation, ruling):
            tensors = [sides.measure(node, name) for name in node.writes]
        tensors = [
            tensor if name in self._second.matches else sides.ledger.unmeasured(name, sides.expected[name])
            for name, tensor in zip(node.writes, tensors, strict=True)
        ]
        sides.ledger.record(observation, ruling, tensors, None, healed=False)
        return has_followed

    def _has_stray_nan(self, name: str) -> bool:
        if self._sides.lineage.error(name) != math.inf:
            return False
        actual = as_one_tensor(self._sides.actual[name])  # or else it only has another shape
        return is_float(actual) and not np.isfinite(actual).all()

    def _computing(self, nodes: Sequence[Node]) -> list[Node]:
        """Less the arithmetic on shapes. The last node is always among them."""
        reports = [(node, self._sides.ledger.nodes.get(node.index)) for node in nodes[:-1]]
        return [*(node for node, report in reports if report and report.outputs[0].dtype != "int64"), nodes[-1]]
