"""Questions about a run of nodes: what feeds a tensor, and when a tensor is no longer needed."""

from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from dataclasses import replace

from ortdiff.model.graph import Graph, Model, Node, Value, tensor
from ortdiff.model.piece import cut, is_constant


def ancestors(names: Iterable[str], producers: Mapping[str, Node], stop_at: Container[str] = ()) -> set[Node]:
    """The nodes that compute `names`, back to but not including the producers of `stop_at`."""
    found: set[Node] = set()
    pending = list(names)
    while pending:
        node = producers.get(pending.pop())
        if node is not None and node not in found and not is_constant(node):
            found.add(node)
            pending += [name for name in node.reads if name not in stop_at]
    return found


def last_uses(
    nodes: Sequence[Node], keep: Collection[str], reads: Callable[[Node], Iterable[str]] = lambda node: node.reads
) -> dict[Node, list[str]]:
    """For each node, the tensors written by `nodes` that can be dropped after it."""
    last: dict[str, Node] = {}
    for node in nodes:
        last.update((name, node) for name in reads(node) if name in last)
        last.update((name, node) for name in node.writes)
    dying: dict[Node, list[str]] = defaultdict(list)
    for name in last.keys() - keep:
        dying[last[name]].append(name)
    return dying


def without(nodes: Iterable[Node], dropped: Container[int]) -> list[Node]:
    """The nodes less those with the given indices, in subgraphs too. Their outputs then have to be fed."""
    kept = [node for node in nodes if node.index not in dropped]
    return [_without_inside(node, dropped) if node.subgraphs else node for node in kept]


def _without_inside(node: Node, dropped: Container[int]) -> Node:
    graphs = {key: replace(graph, nodes=without(graph.nodes, dropped)) for key, graph in node.subgraphs.items()}
    return replace(node, subgraphs=graphs)


def submodel(model: Model, nodes: Sequence[Node], outputs: Sequence[str]) -> Model:
    """`nodes` as a model of their own, whose inputs are the tensors that they read from the rest."""
    piece = cut(model, nodes, outputs)
    graph = Graph(list(piece.nodes), tuple(piece.inputs), tuple(outputs))
    return Model(graph, dict(piece.constants), model.opsets, model.declared, own_names=model.own_names)


def with_overrides(model: Model, feeds: Mapping[str, Value]) -> Model:
    """The model with the fed values in place of the defaults that they override."""
    overrides = {name: tensor(feeds[name]) for name in model.overridable if name in feeds}
    return replace(model, constants=model.constants | overrides) if overrides else model
