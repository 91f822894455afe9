"""The walk: reference and target go through the graph together, a slice at a time, with every node output exposed.

The reference runs ahead until its outputs and weights fill a budget, which sets the slice. Each side consumes its own
tensors. After a fault the target is healed: it goes on with the reference's tensor.
"""

import math
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import closing, suppress

import numpy as np

from ortdiff.errors import CannotRun
from ortdiff.judge.compare import as_one_tensor, error_between, tensors_in
from ortdiff.judge.observation import Observation, Ruling, operands
from ortdiff.judge.quantisation import Quantisers
from ortdiff.model import control
from ortdiff.model.graph import Graph, Model, Node, Value, free_names
from ortdiff.model.piece import is_constant
from ortdiff.observe import schedule
from ortdiff.observe.cpu import narrowed
from ortdiff.observe.failures import brief
from ortdiff.observe.ledger import Requests
from ortdiff.observe.previews import Preview, Previewer
from ortdiff.observe.randoms import Randoms
from ortdiff.observe.run import Run
from ortdiff.observe.schedule import footprint, inputs_of, store
from ortdiff.observe.sides import Sides
from ortdiff.observe.slices import Slice, Slicer
from ortdiff.results import TensorReport
from ortdiff.targets.background import in_background
from ortdiff.targets.base import Target
from ortdiff.targets.reference import widened


def walk(model: Model, target: Target, feeds: Mapping[str, Value], requests: Requests) -> Run:
    return _Walk(model, target, feeds, requests).run()


class _Walk:
    def __init__(self, model: Model, target: Target, feeds: Mapping[str, Value], requests: Requests) -> None:
        self._model, self._target, self._sides = model, target, Sides(model, feeds, requests)
        self._expected, self._actual = self._sides.expected, self._sides.actual
        self._slicer, self._randoms = Slicer(model, target), Randoms(model, requests.seed, feeds)
        self._ahead: set[Node] = set()  # the reference has their outputs, and they have not been judged yet
        self._slice, self._slice_nodes = Slice(), schedule.SLICE_NODES
        self._pending: tuple[list[Node], Future[Slice]] | None = None
        self._previewer = Previewer(self._sides.cpu)
        self._quantisers = Quantisers(model, has_original=False)
        self._is_healed = False
        self._healed_kinds: set[object] = set()  # what went wrong in one layer does so in the next

    def run(self) -> Run:
        model, sides = self._model, self._sides
        sides.cpu.expect(model.graph.nodes)
        with closing(self._previewer):
            try:
                self._graph(model.graph, None)
            except Exception:  # not an interruption, which must not wait for a target that hangs
                self._settle()
                raise
        shipment = self._randoms.shipment()
        walked = {name: self._actual[name] for name in model.graph.outputs}
        lineage = sides.lineage
        return Run(
            shipment, shipment, sides.standard(), sides.ledger, lineage.halves, lineage.trails, walked,
            self._is_healed, sides.is_corrected, notes=[*self._randoms.notes(), *self._slicer.notes()],
        )  # fmt: skip

    def _graph(self, graph: Graph, iteration: int | None) -> None:
        for position, node in enumerate(self._sides.each(graph.nodes, graph.outputs)):
            if is_constant(node):
                self._sides.enter(node, iteration)
            elif self._randoms.covers(node):
                for side in (self._expected, self._actual):
                    store(node, self._randoms.draw(node, self._expected_inputs(node)), side)
                self._sides.enter(node, iteration)
            elif control.is_control_flow(node):
                self._control_flow(node, iteration)
            else:
                if node in self._slice.nodes and self._missed_its_input(node):
                    self._drop_slice()
                if node not in self._slice.nodes:
                    self._next_slice(graph.nodes, position)
                self._observe(node, iteration)

    def _next_slice(self, nodes: Sequence[Node], start: int) -> None:
        """The target runs the slice after this one while this one is judged."""
        is_steady = self._slice_nodes == schedule.SLICE_NODES and self._target.capabilities.runs_ahead
        self._slice_nodes = min(schedule.SLICE_NODES, 2 * self._slice_nodes)
        taken, on_cpu = (self._pending[0], False) if self._pending else self._run_ahead(nodes, start)
        for node in taken:  # the reference may have been corrected since
            self._compute_ahead(node)
        is_last = taken[-1] is nodes[-1] or self._may_need_healing(taken[-1])
        if not self._pending and (not is_steady or is_last):
            self._slice = self._work(taken, on_cpu, self._actual)()
        else:
            running = self._pending[1] if self._pending else self._start(taken, on_cpu, self._actual)
            self._pending, following = (taken, running), list[Node]()
            with suppress(CannotRun):  # it is raised again when that node's turn comes
                if not is_last:
                    following, on_cpu = self._run_ahead(nodes, nodes.index(taken[-1], start) + 1)
            self._slice, self._pending = running.result(), None
            if following and not self._slice.culprit:
                actual = ChainMap(self._slice.outcome.tensors, self._actual)
                self._pending = following, self._start(following, on_cpu, actual)

    def _start(self, nodes: list[Node], on_cpu: bool, actual: Mapping[str, Value]) -> Future[Slice]:
        return in_background(self._work(nodes, on_cpu, actual), is_native=True)

    def _work(self, nodes: list[Node], on_cpu: bool, actual: Mapping[str, Value]) -> Callable[[], Slice]:
        """It holds the tensors that it needs, so the walk can go on meanwhile."""
        feeds = {name: actual[name] for name in free_names(nodes)}
        expected = {name: self._expected[name] for node in nodes for name in (*node.reads, *node.writes)}

        def work() -> Slice:
            done = self._slicer.run(nodes, feeds, on_cpu)
            ran = [node for node in nodes if node in done.nodes and node is not done.culprit]
            done.previews = self._previewer.start(ran, feeds, done.outcome.tensors, expected)
            return done

        return work

    def _settle(self) -> None:
        """Before anything else is asked of the target, or its inputs change."""
        if self._pending and not self._pending[1].exception():
            self._pending[1].result().abandon()
        self._pending = None

    def _drop_slice(self) -> None:
        """What the target ran ahead is lost, so it will run ahead less."""
        if not (self._slice.nodes or self._pending or self._slice.culprit):
            return
        self._slice.abandon()
        self._settle()
        done = len(self._slice.outcome.placement) - len(self._slice.nodes)
        self._slice, self._slice_nodes = Slice(), min(max(1, done), schedule.SLICE_NODES // 2)

    def _run_ahead(self, nodes: Sequence[Node], start: int) -> tuple[list[Node], bool]:
        """The next slice, and whether it is one node that stays on the CPU."""
        taken: list[Node] = []
        size = 0
        for node in nodes[start : start + 2 * self._slice_nodes]:
            if control.is_control_flow(node) or self._randoms.covers(node) or size > schedule.SLICE_BYTES:
                break
            if len(taken) == self._slice_nodes:
                break
            if is_constant(node):
                continue
            self._compute_ahead(node)
            if self._slicer.stays_on_cpu(node, self._expected):
                return taken or [node], not taken
            size += footprint(self._model, node, self._expected)
            taken.append(node)
            if self._may_need_healing(node):
                break
        return taken, False

    def _may_need_healing(self, node: Node) -> bool:
        """A slice ends there, since whatever the target ran after it would be lost."""
        return bool(self._healed_kinds) and self._kind(node) in self._healed_kinds

    def _kind(self, node: Node) -> object:
        return node.signature, getattr(self._expected[node.writes[0]], "shape", None)

    def _compute_ahead(self, node: Node) -> None:
        if node not in self._ahead:
            store(node, self._sides.cpu.outputs_of(node, self._expected), self._expected)
            self._ahead.add(node)

    def _is_on_cpu(self, node: Node) -> bool:
        capabilities = self._target.capabilities
        return capabilities.is_cpu or (
            capabilities.is_runtime and self._slice.outcome.placement.get(node.index) != "target"
        )

    def _missed_its_input(self, node: Node) -> bool:
        """Between float16 nodes the CPU carries float32, so the reader did not get what was exposed."""
        return not self._slice.made_on_cpu.isdisjoint(node.reads) and self._is_on_cpu(node)

    def _observe(self, node: Node, iteration: int | None) -> None:
        sides, outcome = self._sides, self._slice.outcome
        self._slice.nodes.remove(node)
        self._compute_ahead(node)
        self._ahead.discard(node)
        error = brief(outcome.error or "") if node is self._slice.culprit else None
        self._actual.update((name, outcome.tensors.pop(name, None)) for name in node.writes)
        placement = "target" if error else outcome.placement.get(node.index, "cpu")
        preview = self._preview(node)
        replayed = preview.replayed if preview else sides.replay(node)
        observation, ruling, tensors = sides.judge(
            [node], node.writes, replayed, placement, error=error, preview=preview
        )
        ruling = self._quantisers.foreseen(node, self._expected, ruling, self._is_on_cpu(node))
        if self._is_on_cpu(node):
            self._slice.made_on_cpu.update(sides.lineage.halves.intersection(node.writes))
        if sides.follow_tie(observation, ruling) or sides.adopt(ruling.free):
            self._ahead.clear()
            tensors = [sides.measure(node, name) for name in node.writes]
        healing = self._to_heal(observation, ruling, tensors)
        sides.ledger.record(observation, ruling, tensors, iteration, bool(healing))
        if healing or self._healed_kinds:
            (self._healed_kinds.add if healing else self._healed_kinds.discard)(self._kind(node))
        if ruling.trusts_target or ruling.trusts_book:
            self._correct_reference(node, ruling.trusts_book)
        elif healing:
            self._drop_slice()
            if any(self._actual.get(name) is None for name in node.writes):  # run it to learn the outputs' types
                given = dict(zip(node.inputs, self._expected_inputs(node), strict=True))
                store(node, self._slicer.own_types.outputs_of(node, given), self._actual)
                sides.lineage.note_types(node, self._actual)
            self._heal(healing)

    def _preview(self, node: Node) -> Preview | None:
        started = self._slice.previews.pop(node, None)
        if started is None or started.cancel():  # rather than wait for a thread to take it up
            return None
        return started.result() if started.result().holds_for(self._expected) else None

    def _to_heal(self, observation: Observation, ruling: Ruling, tensors: Sequence[TensorReport]) -> Sequence[str]:
        node = observation.nodes[-1]
        if ruling.trusts_target:
            return ()
        if ruling.fault:
            return node.writes
        if observation.replayed is None or any(
            t.atol is None and not (t.within_tolerance or t.nonfinite) for t in tensors
        ):
            return list(self._actual)  # the sides have parted ways
        is_stray = observation.history.error_out == math.inf and any(map(self._would_be_finite, node.writes))
        return node.writes if is_stray else ()

    def _would_be_finite(self, name: str) -> bool:
        """Healing is no help where the reference's values overflow float16 too."""
        actual, healed = as_one_tensor(self._actual[name]), as_one_tensor(self._like_target(name))
        return actual.dtype.kind != "f" or not np.array_equal(np.isfinite(actual), np.isfinite(healed))

    def _correct_reference(self, node: Node, by_the_book: bool) -> None:
        self._settle()
        if by_the_book:
            exact = self._sides.cpu.by_the_book(node, operands(node.inputs, self._expected))
            corrected: dict[str, Value] = {node.outputs[0]: exact[0].astype(np.float32)} if exact else {}
        else:
            given = dict(zip(node.inputs, self._expected_inputs(node), strict=True))
            corrected = self._slicer.run([node], given).outcome.tensors
        self._expected.update((name, widened(value)) for name, value in corrected.items())
        self._sides.is_corrected = True
        self._ahead.clear()
        for name in node.writes:
            self._sides.remeasure(name)

    def _expected_inputs(self, node: Node) -> list[Value]:
        """In the model's own types."""
        return [self._like_target(name) if name else None for name in node.inputs]

    def _like_target(self, name: str) -> Value:
        is_half = any(tensor.dtype == np.float16 for tensor in tensors_in(self._actual[name]))
        return narrowed(self._expected[name]) if is_half else self._expected[name]

    def _heal(self, names: Sequence[str]) -> None:
        for name in names:
            self._is_healed, self._actual[name] = True, self._like_target(name)
            self._sides.remeasure(name)  # float16 may overflow

    def _control_flow(self, node: Node, iteration: int | None) -> None:
        """Both sides take the reference's way: conditions and trip counts are healed where they differ."""
        is_loop, lineage = node.op == "Loop", self._sides.lineage
        deciding = node.inputs[:2] if is_loop else node.inputs if node.op == "If" else ()
        parted = self._align([name for name in deciding if name])
        both = self._expected, self._actual
        sides = [(control.start(node, inputs_of(node, side), self._model.declared), side) for side in both]
        graph, count = None, 0
        while True:
            results = [None if graph is None else [side[name] for name in graph.outputs] for _, side in sides]
            for (coroutine, side), sent in zip(sides, results, strict=True):
                try:
                    graph, inputs = coroutine.send(sent)  # type: ignore[arg-type]
                    side.update(zip(graph.inputs, inputs, strict=True))
                except StopIteration as stop:
                    graph = None
                    store(node, stop.value, side)
            if graph is None:
                break
            lineage.inherit(graph.inputs, [*node.inputs, *graph.outputs])
            lineage.note_counters(graph.inputs[:2] if is_loop else ())
            for name in graph.inputs:
                self._sides.measure(node, name)
            self._graph(graph, iteration if node.op == "If" else count)
            parted |= self._align(graph.outputs[:1] if is_loop else ())
            count += 1
        self._sides.enter(node, iteration)
        if parted:
            self._sides.ledger.mark_healed(node)
        for body in node.subgraphs.values():
            for name in {*body.inputs, *body.outputs} - {*body.captured} - self._model.constants.keys():
                for side in both:
                    side.pop(name, None)

    def _align(self, names: Sequence[str]) -> bool:
        differing = [name for name in names if error_between(self._actual[name], self._expected[name])]
        self._heal(differing)
        return bool(differing)
