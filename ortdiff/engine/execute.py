"""Run a graph on one side alone, with nothing compared and nothing healed."""

from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from itertools import groupby
from typing import TypeAlias

from ortdiff.errors import OrtdiffError
from ortdiff.findings import Placement
from ortdiff.model import control
from ortdiff.model.graph import Graph, Model, Node, Value, free_names
from ortdiff.model.piece import cut, is_constant
from ortdiff.model.slicing import last_uses
from ortdiff.targets.base import Target
from ortdiff.targets.reference import Reference

Values: TypeAlias = MutableMapping[str, Value]


class TargetFailed(OrtdiffError):
    """Carries the runtime's own message."""


def inputs_of(node: Node, values: Mapping[str, Value]) -> list[Value]:
    return [values[name] if name else None for name in node.inputs]


def outputs_of(node: Node, values: Mapping[str, Value]) -> list[Value]:
    return [values.get(name) for name in node.outputs]


def store(node: Node, outputs: Sequence[Value], values: Values) -> None:
    values.update((name, value) for name, value in zip(node.outputs, outputs, strict=True) if name)


def run_on_cpu(model: Model, reference: Reference, node: Node, values: Values) -> list[Value]:
    """Any one node, control flow included."""

    def run_graph(graph: Graph) -> None:
        for inner in graph.nodes:
            store(inner, run_on_cpu(model, reference, inner, values), values)

    if is_constant(node):
        return [model.constants[node.outputs[0]]]
    if control.is_control_flow(node):
        return _interpret(model, node, values, run_graph)
    return reference.run(node, inputs_of(node, values))


def each_on_cpu(
    model: Model, reference: Reference, nodes: Sequence[Node], values: Values, keep: Sequence[str] = ()
) -> Iterator[Node]:
    """Yields each node once its outputs are in `values`, where the caller may replace them."""
    dying = last_uses(nodes, {*keep, *model.constants})
    for node in nodes:
        store(node, run_on_cpu(model, reference, node, values), values)
        yield node
        for name in dying.get(node, ()):
            del values[name]


def compute_on_cpu(
    model: Model, reference: Reference, nodes: Sequence[Node], feeds: Mapping[str, Value], wanted: Sequence[str]
) -> dict[str, Value]:
    values = {**model.constants, **feeds}
    for _ in each_on_cpu(model, reference, nodes, values, wanted):
        pass
    return {name: values[name] for name in wanted}


def run_on_target(
    model: Model, target: Target, nodes: Sequence[Node], feeds: Mapping[str, Value], wanted: Sequence[str]
) -> dict[str, Value]:
    """As users would run it: a runtime gets the nodes whole, and optimises them. Raises `TargetFailed`."""
    values = {**model.constants, **feeds}
    if target.capabilities.is_runtime:
        _run_piece(model, target, nodes, values, wanted, as_shipped=True)
    else:
        run_unoptimised(model, target, nodes, values, wanted)
    return {name: values[name] for name in wanted}


def run_unoptimised(
    model: Model, target: Target, nodes: Sequence[Node], values: Values, wanted: Sequence[str]
) -> dict[int, Placement]:
    """Adds `wanted` to `values`, and returns where each node ran. Raises `TargetFailed`."""
    placement: dict[int, Placement] = {}

    def run_graph(graph: Graph) -> None:
        placement.update(run_unoptimised(model, target, graph.nodes, values, graph.outputs))

    runs = [(is_control, list(run)) for is_control, run in groupby(nodes, control.is_control_flow)]
    last_read = {name: number for number, (_, run) in enumerate(runs) for name in free_names(run)}
    last_read |= dict.fromkeys(wanted, len(runs))
    for number, (is_control, run) in enumerate(runs):
        if is_control:
            for node in run:
                store(node, _interpret(model, node, values, run_graph), values)
        else:
            needed = [name for node in run for name in node.writes if last_read.get(name, -1) > number]
            placement |= _run_piece(model, target, run, values, needed, as_shipped=False)
    return placement


def _run_piece(
    model: Model, target: Target, nodes: Sequence[Node], values: Values, wanted: Sequence[str], *, as_shipped: bool
) -> dict[int, Placement]:
    computed = {name for node in nodes if not is_constant(node) for name in node.writes}
    piece = cut(model, nodes, [name for name in wanted if name in computed], as_shipped=as_shipped)
    if not piece.wanted:
        return {}
    outcome = target.run(piece, {name: values[name] for name in piece.inputs})
    if outcome.error is not None:
        target.reset()
        raise TargetFailed(outcome.error)
    values.update(outcome.tensors)
    return outcome.placement


def _interpret(model: Model, node: Node, values: Values, run_graph: Callable[[Graph], None]) -> list[Value]:
    def run_with_inputs(graph: Graph, inputs: list[Value]) -> list[Value]:
        values.update(zip(graph.inputs, inputs, strict=True))
        run_graph(graph)
        return [values[name] for name in graph.outputs]

    return control.drive(control.start(node, inputs_of(node, values), model.declared), run_with_inputs)
