"""A model with one set of feeds, as a line of nodes that experiments can cut anywhere."""

from collections.abc import Container, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import count

from ortdiff.model.graph import Model, Node, Value, tensor
from ortdiff.model.slicing import ancestors
from ortdiff.observe.cpu import ModelCpu

_LARGE_BRANCH = 8  # nodes; a smaller one is not worth running its condition ahead


class Line:
    """The large If branches that the feeds take are spliced in. Their outputs pass through nodes of negative index."""

    def __init__(self, model: Model, nodes: Sequence[Node], feeds: Mapping[str, Value], cpu: ModelCpu) -> None:
        self.model, self.feeds, self.cpu = model, feeds, cpu
        self.nodes: list[Node] = []
        self.producers: dict[str, Node] = {}
        self.positions: dict[Node, int] = {}
        self._spare_indices = count(-1, -1)
        self._splice(nodes)

    def leading_to(self, names: Iterable[str], seen: Container[str] = ()) -> list[Node]:
        """The nodes between the `seen` tensors and `names`."""
        return sorted(ancestors(names, self.producers, seen), key=self.positions.__getitem__)

    def following(self, nodes: Iterable[Node]) -> list[Node]:
        """These nodes, and all that are computed from them."""
        group, found, written = self.holding(nodes), [], set[str]()
        for node in self.nodes:
            if node in group or not written.isdisjoint(node.reads):
                found.append(node)
                written.update(node.writes)
        return found

    def compute(self, names: Sequence[str], cpu: ModelCpu | None = None) -> dict[str, Value]:
        """These tensors from the feeds, by only the nodes that they need."""
        return (cpu or self.cpu).compute(self.leading_to(names), self.feeds, names)

    def holding(self, nodes: Iterable[Node]) -> set[Node]:
        """These nodes where they are in the line, and else the control flow that they are in."""
        return {self._holders[node.index] for node in nodes if node.index in self._holders}

    @cached_property
    def readers(self) -> dict[str, list[Node]]:
        readers: dict[str, list[Node]] = {}
        for node in self.nodes:
            for name in node.reads:
                readers.setdefault(name, []).append(node)
        return readers

    @cached_property
    def _holders(self) -> dict[int, Node]:
        return {inner.index: node for node in self.nodes for inner in (node, *node.inner_nodes())}

    def _splice(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if node.op == "If" and any(len(branch.nodes) > _LARGE_BRANCH for branch in node.subgraphs.values()):
                (condition,) = self.compute(node.inputs).values()
                branch = node.subgraphs["then_branch" if tensor(condition).item() else "else_branch"]
                self._splice(branch.nodes)
                for inner, outer in zip(branch.outputs, node.outputs, strict=True):
                    index = next(self._spare_indices)
                    self._add(Node(index, f"{node.name}{index}", "Identity", "", node.opset, (inner,), (outer,)))
            else:
                self._add(node)

    def _add(self, node: Node) -> None:
        self.positions[node] = len(self.nodes)
        self.nodes.append(node)
        self.producers.update(dict.fromkeys(node.writes, node))
