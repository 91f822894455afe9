"""Run nodes on the target alone, with nothing compared and nothing healed. A failure raises `TargetFailed`."""

from collections.abc import Mapping, Sequence
from itertools import groupby

from ortdiff.errors import TargetFailed
from ortdiff.findings import Placement
from ortdiff.judge.observation import Values
from ortdiff.model import control
from ortdiff.model.graph import Graph, Model, Node, Value, free_names
from ortdiff.model.piece import Piece, cut, is_constant
from ortdiff.observe.cpu import interpret
from ortdiff.observe.schedule import store
from ortdiff.targets.base import Outcome, Target


def run_on_target(
    model: Model, target: Target, nodes: Sequence[Node], feeds: Mapping[str, Value], wanted: Sequence[str]
) -> dict[str, Value]:
    """As users would run it: a runtime gets the nodes whole, and optimises them."""
    values: dict[str, Value] = {**model.constants, **feeds}
    if target.capabilities.is_runtime:
        _run_piece(computing(model, nodes, wanted, as_shipped=True), target, values)
    else:
        run_unoptimised(model, target, nodes, values, wanted)
    return {name: values[name] for name in wanted}


def run_unoptimised(
    model: Model, target: Target, nodes: Sequence[Node], values: Values, wanted: Sequence[str]
) -> dict[int, Placement]:
    """Adds `wanted` to `values`, and returns where each node ran."""
    placement: dict[int, Placement] = {}

    def run_graph(graph: Graph) -> None:
        placement.update(run_unoptimised(model, target, graph.nodes, values, graph.outputs))

    runs = [(is_control, list(run)) for is_control, run in groupby(nodes, control.is_control_flow)]
    last_read = {name: number for number, (_, run) in enumerate(runs) for name in free_names(run)}
    last_read |= dict.fromkeys(wanted, len(runs))
    for number, (is_control, run) in enumerate(runs):
        if is_control:
            for node in run:
                store(node, interpret(model, node, values, run_graph), values)
        else:
            needed = [name for node in run for name in node.writes if last_read.get(name, -1) > number]
            placement |= _run_piece(computing(model, run, needed, as_shipped=False), target, values)
    return placement


def computing(model: Model, nodes: Sequence[Node], wanted: Sequence[str], *, as_shipped: bool) -> Piece:
    """The piece that gives those of `wanted` that are neither inputs nor constants."""
    computed = {name for node in nodes if not is_constant(node) for name in node.writes}
    return cut(model, nodes, [name for name in wanted if name in computed], as_shipped=as_shipped)


def succeeded(outcome: Outcome, target: Target) -> Outcome:
    if outcome.error is not None:
        target.reset()
        raise TargetFailed(outcome.error)
    return outcome


def _run_piece(piece: Piece, target: Target, values: Values) -> dict[int, Placement]:
    if not piece.wanted:
        return {}
    outcome = succeeded(target.run(piece, {name: values[name] for name in piece.inputs}), target)
    values.update(outcome.tensors)
    return outcome.placement
