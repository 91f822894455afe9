"""The one loop over nodes: in order, with every tensor dropped after its last reader."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

from ortdiff.judge.compare import tensors_in
from ortdiff.judge.observation import Values
from ortdiff.model.graph import Model, Node, Value
from ortdiff.model.piece import is_constant
from ortdiff.model.slicing import last_uses

# A target runs a slice of nodes at a time, which ends at either limit.
SLICE_BYTES = 48 << 20
SLICE_NODES = 1024


def scheduled(
    nodes: Sequence[Node],
    tables: Sequence[Values],
    keep: Collection[str] = (),
    reads: Callable[[Node], Iterable[str]] = lambda node: node.reads,
) -> Iterator[Node]:
    """Yields each node for the caller to compute. It may compute later ones too, which are then simply there."""
    dying = last_uses(nodes, {*keep, *(node.outputs[0] for node in nodes if is_constant(node))}, reads)
    for node in nodes:
        yield node
        for name in dying.get(node, ()):
            for table in tables:
                table.pop(name, None)


def inputs_of(node: Node, values: Mapping[str, Value]) -> list[Value]:
    return [values[name] if name else None for name in node.inputs]


def store(node: Node, outputs: Sequence[Value], values: Values) -> None:
    values.update((name, value) for name, value in zip(node.outputs, outputs, strict=True) if name)


def footprint(model: Model, node: Node, values: Mapping[str, Value]) -> int:
    """The bytes that a target holds for a node: its outputs, and its own copy of the weights."""
    weights = (name for name in node.inputs if name in model.constants)
    return sum(tensor.nbytes for name in (*node.writes, *weights) for tensor in tensors_in(values[name]))
