"""The model with some nodes made exact: those run on the reference, and the rest on the target."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile

from ortdiff.judge import ops
from ortdiff.judge.metrics import largest_finite
from ortdiff.judge.observation import Compute, Values
from ortdiff.judge.wgsl import FLOAT16, is_float
from ortdiff.model.graph import Node, Value, free_names
from ortdiff.model.piece import is_constant
from ortdiff.model.slicing import ancestors
from ortdiff.observe.cpu import narrowed
from ortdiff.observe.execute import run_on_target, run_unoptimised
from ortdiff.observe.run import Counterpart, Outputs, Run
from ortdiff.observe.schedule import scheduled, store
from ortdiff.targets.base import Target


@dataclass(frozen=True)
class Hybrid:
    """Its methods raise `TargetFailed` or `CannotRun`. Nodes are the reference's."""

    run: Run
    target: Target
    afresh: bool = False  # reset the target before each run, which costs it its compiled shaders

    def with_exact(self, nodes: Collection[Node], fits: float = FLOAT16.largest) -> Outputs:
        """As shipped. A float16 tensor that comes out larger than `fits` stays exact, and so do its readers."""
        group = self.run.reference.line.holding(nodes)
        return self._execute(lambda stretch: not group.isdisjoint(stretch), fits, optimised=True)

    def with_only(self, nodes: Collection[Node], *, optimised: bool) -> Outputs:
        """Every other node is exact."""
        return self._execute(self.run.reference.line.holding(nodes).isdisjoint, None, optimised)

    def with_reference_values(self, nodes: Collection[Node]) -> Outputs:
        """As shipped, but these nodes give what they give in the reference, whatever they are fed."""
        line = self.run.shipment.line
        group = line.holding(nodes)
        written = {name for node in group for name in node.writes}
        outputs = list(self.run.shipment.names.values())
        rest = line.leading_to([name for name in outputs if name not in written], written)
        given = line.compute([name for name in free_names(rest, outputs) if name in written])
        feeds = {**line.feeds, **{name: self._for_target(name, value) for name, value in given.items()}}
        self._prepare()
        return run_on_target(line.model, self.target, rest, feeds, outputs)

    def _prepare(self) -> None:
        if self.afresh:
            self.target.reset()

    def _execute(self, is_exact: Callable[[Sequence[Node]], bool], fits: float | None, optimised: bool) -> Outputs:
        shipment, wanted = self.run.shipment, list(self.run.shipment.names.values())
        nodes, exact = self._plan(is_exact)
        values: dict[str, Value] = {**shipment.model.constants, **shipment.feeds}
        last_read = {name: position for position, node in enumerate(nodes) for name in node.reads}
        computed: set[str] = set()  # exactly
        wide: set[str] = set()

        def goes_to_target(node: Node) -> bool:
            passes_on = node.op in ops.VIEWS | ops.CASTING and not computed.isdisjoint(node.inputs[:1])
            return not (node in exact or (fits is not None and (passes_on or not wide.isdisjoint(node.reads))))

        self._prepare()
        done = 0
        for position, node in enumerate(scheduled(nodes, [values], wanted)):
            if position < done:
                continue
            if not goes_to_target(node):
                store(node, exact.get(node, shipment.line.cpu.outputs_of)(node, values), values)
                computed.update(node.writes)
                wide.update(name for name in node.writes if fits and self._needs_float32(name, values[name], fits))
                continue
            segment = list(takewhile(goes_to_target, nodes[position:]))
            done = position + len(segment)
            ends = [
                name for inner in segment for name in inner.writes if name in wanted or last_read.get(name, -1) >= done
            ]
            given = {name: self._for_target(name, values[name]) for name in free_names(segment)}
            if optimised:
                given = run_on_target(shipment.model, self.target, segment, given, ends)
            else:
                run_unoptimised(shipment.model, self.target, segment, given, ends)
            values.update((name, given[name]) for name in ends)
        return shipment.renamed({name: self._for_target(name, values[name]) for name in wanted})

    def _plan(self, is_exact: Callable[[Sequence[Node]], bool]) -> tuple[list[Node], dict[Node, Compute]]:
        """The nodes that the outputs need, and how the exact ones among them are computed."""
        line = self.run.shipment.line
        exact: dict[Node, Compute] = {}
        stand_ins: dict[Node, Node] = {}
        if self.run.counterparts is None:
            exact = {node: line.cpu.outputs_of for node in line.nodes if is_exact([node])}
        for counterpart in (self.run.counterparts or {}).values():
            own = line.producers[next(iter(counterpart.ends.values()))]
            is_ready = all(
                line.positions[line.producers[name]] < line.positions[own] for name in counterpart.start.values()
            )
            if is_exact(counterpart.nodes) and is_ready and set(own.writes) == set(counterpart.ends.values()):
                inputs, outputs = (tuple(names.values()) for names in (counterpart.start, counterpart.ends))
                stand_ins[own] = replace(own, op="", inputs=inputs, outputs=outputs, subgraphs={})
                exact[stand_ins[own]] = partial(self._by_first_model, counterpart)
        nodes = [stand_ins.get(node, node) for node in line.nodes if not is_constant(node)]
        needed = ancestors(self.run.shipment.names.values(), {name: node for node in nodes for name in node.writes})
        return [node for node in nodes if node in needed], exact

    def _by_first_model(self, counterpart: Counterpart, node: Node, values: Values) -> list[Value]:
        line = self.run.reference.line
        feeds = {**line.feeds, **{name: values[own] for name, own in counterpart.start.items()}}
        return list(line.cpu.compute(counterpart.nodes, feeds, list(counterpart.ends)).values())

    def _needs_float32(self, name: str, value: Value, fits: float) -> bool:
        peak = largest_finite(value) if name in self.run.halves and is_float(value) else 0.0
        return peak > fits or 0 < peak < FLOAT16.tiny

    def _for_target(self, name: str, value: Value) -> Value:
        return narrowed(value) if name in self.run.halves else value
