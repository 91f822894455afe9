"""Reference and target go through the graph together, a slice at a time, with every node output exposed.

The reference runs ahead until its outputs and weights fill a budget, which sets the slice. Each side consumes its
own tensors, and a tensor is dropped after its last reader.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from ortdiff.engine.evidence import Evidence
from ortdiff.engine.execute import inputs_of, store
from ortdiff.engine.failures import brief, first_failing, suspects
from ortdiff.engine.judge import Judge, Remedy, Ruling
from ortdiff.engine.ledger import MAX_EVIDENCE, Ledger, as_one_tensor
from ortdiff.engine.randoms import Randoms
from ortdiff.engine.stretch import error_between
from ortdiff.model import control
from ortdiff.model.graph import Graph, Model, Node, Value, free_names
from ortdiff.model.piece import cut, is_constant
from ortdiff.model.slicing import last_uses
from ortdiff.report.data import Finding
from ortdiff.targets.base import Outcome, Target
from ortdiff.targets.reference import CannotRun, Reference, is_exotic, widened

SLICE_BYTES = 48 << 20
SLICE_NODES = 1024


class Walk:
    def __init__(self, model: Model, target: Target, ledger: Ledger, feeds: Mapping[str, Value]) -> None:
        self.model, self.target, self.ledger, self.feeds = model, target, ledger, feeds
        self.reference = Reference(model.opsets, model.constants)
        self.randoms = Randoms(model, ledger.requests.seed, feeds)
        self.expected = {**model.constants, **feeds}
        self.actual = dict(self.expected)
        self.judge = Judge(model, self.reference, ledger, self.expected, self.actual)
        self.healed = False
        self.defects: list[Finding] = []
        self._fallback = Reference(model.opsets, model.constants, widen=False)
        self._dying: dict[Graph, dict[Node, list[str]]] = {}
        self._failed_signatures: set[object] = set()
        self._slice_nodes = SLICE_NODES
        self._witnessed: list[tuple[Finding, list[Node], dict[str, Value]]] = []

    def run(self) -> None:
        self._graph(self.model.graph, None)
        for finding, nodes, feeds in self._witnessed:
            self.ledger.keep(Evidence(finding, self.model, nodes, feeds, *self.untouched))

    @cached_property
    def untouched(self) -> tuple[list[Node], dict[str, Value]]:
        """Once it has run: the whole graph and its feeds, with the random nodes' draws in their place."""
        return self.randoms.replaced_in(self.model.graph.nodes), {**self.feeds, **self.randoms.feeds}

    def _graph(self, graph: Graph, iteration: int | None) -> None:
        if graph not in self._dying:
            constants = {node.outputs[0] for node in graph.nodes if is_constant(node)}
            self._dying[graph] = last_uses(graph.nodes, {*graph.outputs, *constants}, self.judge.reads)
        position = 0
        while position < len(graph.nodes):
            node = graph.nodes[position]
            if nodes := self._run_ahead(graph.nodes, position):
                position += self._slice(graph, nodes, iteration)
                continue
            if self.randoms.covers(node):
                for side in (self.expected, self.actual):
                    store(node, self.randoms.draw(node, self._expected_inputs(node)), side)
                self.judge.record_given(node, iteration)
            else:
                self._control_flow(node, iteration)
            self._release(graph, node)
            position += 1

    def _run_ahead(self, nodes: Sequence[Node], start: int) -> list[Node]:
        taken: list[Node] = []
        size = 0
        for node in nodes[start : start + self._slice_nodes]:
            if control.is_control_flow(node) or self.randoms.covers(node) or size > SLICE_BYTES:
                break
            if not is_constant(node):
                store(node, self.reference.run(node, inputs_of(node, self.expected)), self.expected)
                if self._stays_on_cpu(node):
                    return taken or [node]
                size += footprint(self.model, node, self.expected)
            taken.append(node)
        return taken

    def _stays_on_cpu(self, node: Node) -> bool:
        """A runtime's GPU side holds tensors of plain numbers only."""
        return self.target.capabilities.is_runtime and not all(
            isinstance(value := self.expected[name], np.ndarray)
            and ((value.dtype.kind in "biuf" and not is_exotic(value)) or name in self.model.constants)
            for name in (*node.reads, *node.writes)
        )

    def _slice(self, graph: Graph, nodes: list[Node], iteration: int | None) -> int:
        """Runs the target and judges, up to the first node that needs a remedy. Returns how many nodes are done."""
        outcome, culprit = self._run_until_failure(nodes)
        made_on_cpu: set[str] = set()
        for position, node in enumerate(nodes):
            if node is culprit:
                ruling = self.judge.judge_failure(node, brief(outcome.error or ""), iteration)
            elif is_constant(node):
                self.judge.record_given(node, iteration)
                continue
            else:
                placement = outcome.placement.get(node.index, "cpu")
                if self.target.capabilities.is_runtime and (placement == "cpu" or self.target.capabilities.is_cpu):
                    if self._carries_float32(made_on_cpu.intersection(node.reads)):
                        self._slice_nodes = position
                        return position
                    made_on_cpu.update(node.writes)
                self.actual.update((name, outcome.tensors.pop(name, None)) for name in node.writes)
                ruling = self.judge.judge(node, placement, iteration)
            self._apply(node, ruling)
            self._release(graph, node)
            if ruling.remedy is not Remedy.NONE:
                self._slice_nodes = max(8, 2 * position)  # what ran ahead is lost, so run ahead less
                return position + 1
        self._slice_nodes = min(SLICE_NODES, 2 * self._slice_nodes)
        return len(nodes)

    def _carries_float32(self, from_cpu_to_cpu: set[str]) -> bool:
        """The CPU does between float16 nodes. The reader then did not get what was exposed, and needs a new slice."""
        return any(as_one_tensor(self.actual[name]).dtype == np.float16 for name in from_cpu_to_cpu)

    def _run_until_failure(self, nodes: list[Node]) -> tuple[Outcome, Node | None]:
        """If a node fails: that node, its error, and the tensors of the nodes before it."""
        nodes = [node for node in nodes if not is_constant(node)]
        outcome = self._run_target(nodes, self.actual)
        if outcome.error is None:
            return outcome, None
        passed, errors = Outcome(), {len(nodes): outcome.error}

        def fails(length: int) -> bool:
            nonlocal passed
            attempt = self._run_target(nodes[:length], self.actual)
            if attempt.error is None:
                passed = attempt
            else:
                errors[length] = attempt.error
            return attempt.error is not None

        known = [position for position, node in enumerate(nodes) if node.index == outcome.failed_node]
        position = first_failing(len(nodes), fails, known or suspects(nodes, outcome.error, self._failed_signatures))
        if not known and position == len(nodes) - 1 > 0 and not fails(len(nodes)):
            message = f"the target failed once between these nodes, and not after a restart: {brief(outcome.error)}"
            self.defects.append(self.ledger.add(Finding("fault", [nodes[0].name, nodes[-1].name], message, size=1.0)))
            return passed, None
        self._failed_signatures.add(nodes[position].signature)
        return replace(passed, error=errors[position + 1]), nodes[position]

    def _run_target(self, nodes: Sequence[Node], values: Mapping[str, Value]) -> Outcome:
        if not nodes:
            return Outcome()
        if self._stays_on_cpu(nodes[0]):
            try:
                outputs = self._fallback.run(nodes[0], inputs_of(nodes[0], values))
            except CannotRun as error:
                return Outcome(error=str(error))
            return Outcome(dict(zip(nodes[0].outputs, outputs, strict=True)))
        piece = cut(self.model, nodes)
        outcome = self.target.run(piece, {name: values[name] for name in piece.inputs})
        if outcome.error is not None:
            self.target.reset()
        return outcome

    def _apply(self, node: Node, ruling: Ruling) -> None:
        if ruling.defect and not any(ruling.defect is known for known in self.defects):
            self.defects.append(ruling.defect)
            self._witness(node, ruling.defect)
        if ruling.remedy is Remedy.CORRECT_REFERENCE:
            values = dict(zip(node.inputs, self._expected_inputs(node), strict=True))
            self.expected.update({name: widened(v) for name, v in self._run_target([node], values).tensors.items()})
            self.judge.errors.update(dict.fromkeys(node.writes, self.judge.errors.get(node.inputs[0], 0.0)))
        elif ruling.remedy is not Remedy.NONE:
            self.healed = True
            if any(self.actual.get(name) is None for name in node.writes):  # run it to learn the outputs' types
                store(node, self._fallback.run(node, self._expected_inputs(node)), self.actual)
            self._heal(list(self.actual) if ruling.remedy is Remedy.RESTART else node.writes)

    def _witness(self, node: Node, finding: Finding) -> None:
        trail = self.judge.trails.get(node, [])
        first = next((place for place, earlier in enumerate(trail) if earlier.name == finding.nodes[0]), len(trail))
        nodes = [*trail[first:], node]
        if len(self._witnessed) < MAX_EVIDENCE:
            feeds = {name: self.actual[name] for name in free_names(nodes) if name not in self.model.constants}
            self._witnessed.append((finding, nodes, feeds))

    def _expected_inputs(self, node: Node) -> list[Value]:
        """In the model's own types."""
        return [_like(self.expected[name], self.actual[name]) if name else None for name in node.inputs]

    def _heal(self, names: Sequence[str]) -> None:
        for name in names:
            self.actual[name] = _like(self.expected[name], self.actual[name])
            self.judge.errors[name] = error_between(self.actual[name], self.expected[name])  # float16 may overflow

    def _release(self, graph: Graph, node: Node) -> None:
        for name in self._dying[graph].get(node, ()):
            del self.expected[name], self.actual[name]

    def _control_flow(self, node: Node, iteration: int | None) -> None:
        """Both sides take the reference's way: conditions and trip counts are healed where they differ."""
        is_loop = node.op == "Loop"
        deciding = node.inputs[:2] if is_loop else node.inputs if node.op == "If" else ()
        parted = self._align([name for name in deciding if name])
        sides = [
            (control.start(node, inputs_of(node, side), self.model.declared), side)
            for side in (self.expected, self.actual)
        ]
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
            self.judge.enter(node, graph)
            self._graph(graph, iteration if node.op == "If" else count)
            parted |= self._align(graph.outputs[:1] if is_loop else ())
            count += 1
        self.judge.record_given(node, iteration)
        self.ledger.nodes[node.index].healed |= parted
        for body in node.subgraphs.values():
            for name in {*body.inputs, *body.outputs} - {*body.captured} - self.model.constants.keys():
                self.expected.pop(name, None)
                self.actual.pop(name, None)

    def _align(self, names: Sequence[str]) -> bool:
        differing = [name for name in names if not np.array_equal(self.actual[name], self.expected[name])]
        self._heal(differing)
        self.healed |= bool(differing)
        return bool(differing)


def footprint(model: Model, node: Node, values: Mapping[str, Value]) -> int:
    """The bytes that a target holds for a node: its outputs, and its own copy of the weights."""
    weights = (name for name in node.inputs if name in model.constants)
    return sum(as_one_tensor(values[name]).nbytes for name in (*node.writes, *weights))


def _like(value: Value, model: Value) -> Value:
    """`value` narrowed to float16 if `model` is."""
    if isinstance(value, list):
        return [_like(item, as_one_tensor(model)) for item in value]
    if getattr(model, "dtype", None) == np.float16 and value.dtype == np.float32:
        with np.errstate(over="ignore"):
            return value.astype(np.float16)
    return value
