"""The model with some nodes on the target and the others on the reference. Nodes are named as the reference has them.

The functions raise `TargetFailed` or `CannotRun`.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile

from ortdiff.judge import ops
from ortdiff.judge.metrics import largest_finite
from ortdiff.judge.observation import Compute, Values
from ortdiff.judge.wgsl import FLOAT16, is_float
from ortdiff.lab.experiment import Alone, Exact, Given
from ortdiff.model.graph import Node, Value, free_names
from ortdiff.model.piece import is_constant
from ortdiff.model.slicing import ancestors
from ortdiff.observe.cpu import narrowed
from ortdiff.observe.execute import run_on_target, run_unoptimised
from ortdiff.observe.run import Counterpart, Outputs, Run
from ortdiff.observe.schedule import scheduled, store
from ortdiff.targets.base import Target


def run_hybrid(experiment: Exact | Alone | Given, run: Run, target: Target) -> Outputs:
    if experiment.afresh:
        target.reset()
    group = run.reference.line.holding(experiment.nodes)
    match experiment:
        case Exact():
            return _mixed(run, target, lambda stretch: not group.isdisjoint(stretch), experiment.fits, optimised=True)
        case Alone():
            return _mixed(run, target, group.isdisjoint, None, experiment.optimised)
    line, outputs = run.shipment.line, list(run.shipment.names.values())
    written = {name for node in group for name in node.writes}
    rest = line.leading_to([name for name in outputs if name not in written], written)
    given = line.compute([name for name in free_names(rest, outputs) if name in written])
    feeds = {**line.feeds, **{name: _as_shipped(run, name, value) for name, value in given.items()}}
    return run_on_target(line.model, target, rest, feeds, outputs)


def _mixed(
    run: Run, target: Target, is_exact: Callable[[Sequence[Node]], bool], fits: float | None, optimised: bool
) -> Outputs:
    shipment, wanted = run.shipment, list(run.shipment.names.values())
    nodes, exact = _plan(run, is_exact)
    values: dict[str, Value] = {**shipment.model.constants, **shipment.feeds}
    last_read = {name: position for position, node in enumerate(nodes) for name in node.reads}
    computed: set[str] = set()  # exactly
    wide: set[str] = set()

    def goes_to_target(node: Node) -> bool:
        passes_on = node.op in ops.VIEWS | ops.CASTING and not computed.isdisjoint(node.inputs[:1])
        return not (node in exact or (fits is not None and (passes_on or not wide.isdisjoint(node.reads))))

    done = 0
    for position, node in enumerate(scheduled(nodes, [values], wanted)):
        if position < done:
            continue
        if not goes_to_target(node):
            store(node, exact.get(node, shipment.line.cpu.outputs_of)(node, values), values)
            computed.update(node.writes)
            wide.update(name for name in node.writes if fits and name in run.halves and _is_unfit(values[name], fits))
            continue
        segment = list(takewhile(goes_to_target, nodes[position:]))
        done = position + len(segment)
        ends = [name for inner in segment for name in inner.writes if name in wanted or last_read.get(name, -1) >= done]
        given = {name: _as_shipped(run, name, values[name]) for name in free_names(segment)}
        if optimised:
            given = run_on_target(shipment.model, target, segment, given, ends)
        else:
            run_unoptimised(shipment.model, target, segment, given, ends)
        values.update((name, given[name]) for name in ends)
    return shipment.renamed({name: _as_shipped(run, name, values[name]) for name in wanted})


def _plan(run: Run, is_exact: Callable[[Sequence[Node]], bool]) -> tuple[list[Node], dict[Node, Compute]]:
    """The nodes that the outputs need, and how the exact ones among them are computed."""
    line = run.shipment.line
    exact: dict[Node, Compute] = {}
    stand_ins: dict[Node, Node] = {}
    if run.counterparts is None:
        exact = {node: line.cpu.outputs_of for node in line.nodes if is_exact([node])}
    for counterpart in (run.counterparts or {}).values():
        own = line.producers[next(iter(counterpart.ends.values()))]
        sources = (line.producers[name] for name in counterpart.start.values())
        is_ready = all(line.positions[source] < line.positions[own] for source in sources)
        if is_exact(counterpart.nodes) and is_ready and set(own.writes) == set(counterpart.ends.values()):
            inputs, outputs = (tuple(names.values()) for names in (counterpart.start, counterpart.ends))
            stand_ins[own] = replace(own, op="", inputs=inputs, outputs=outputs, subgraphs={})
            exact[stand_ins[own]] = partial(_by_first_model, run, counterpart)
    nodes = [stand_ins.get(node, node) for node in line.nodes if not is_constant(node)]
    needed = ancestors(run.shipment.names.values(), {name: node for node in nodes for name in node.writes})
    return [node for node in nodes if node in needed], exact


def _by_first_model(run: Run, counterpart: Counterpart, node: Node, values: Values) -> list[Value]:
    line = run.reference.line
    feeds = {**line.feeds, **{name: values[own] for name, own in counterpart.start.items()}}
    return list(line.cpu.compute(counterpart.nodes, feeds, list(counterpart.ends)).values())


def _is_unfit(value: Value, fits: float) -> bool:
    peak = largest_finite(value) if is_float(value) else 0.0
    return peak > fits or 0 < peak < FLOAT16.tiny


def _as_shipped(run: Run, name: str, value: Value) -> Value:
    return narrowed(value) if name in run.halves else value
