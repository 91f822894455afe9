"""What is known of each tensor's past: its error, the types it came through, and the nodes that made it inexact."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from ortdiff.judge import ops, steps
from ortdiff.judge.compare import tensors_in
from ortdiff.judge.observation import History
from ortdiff.judge.trail import find_trail
from ortdiff.judge.wgsl import FLOAT16, FLOAT32, Precision, is_float, precision_of
from ortdiff.model.graph import Model, Node, Value, tensor

_TO_A_DIVISOR = ops.VIEWS | ops.CASTING | {"Sqrt", "Expand"}


class Lineage:
    def __init__(self, model: Model) -> None:
        nodes = list(model.graph.all_nodes())
        self.trails = {node: find_trail(node, model.producers) for node in nodes if steps.operand_positions(node)}
        self.halves: set[str] = set()  # the tensors that the target holds in float16
        self._errors: dict[str, float] = {}  # end to end, as shares of each tensor's range
        self._narrowest: dict[str, Precision] = {}  # a float16 tensor loosens only what is computed from it
        self._inexact: set[Node] = set()  # the nodes that made a local error
        self._last_inexact: dict[str, Node] = {}  # for a tensor, the nearest of those on the way of its largest error
        self._from_shapes = {name for name, value in model.constants.items() if not is_float(value)}
        self._divisors = _divisors(nodes, model.producers)
        self._tangents = _tangents(nodes, model.producers)

    def reads(self, node: Node) -> list[str]:
        """Every tensor that must still be there when the node is judged."""
        on_trails = [earlier for step in (node, *node.inner_nodes()) for earlier in self.trails.get(step, ())]
        return [*node.reads, *(name for earlier in on_trails for name in (*earlier.reads, *earlier.writes))]

    def error(self, name: str) -> float:
        return self._errors.get(name, 0.0)

    def precision(self, name: str) -> Precision:
        return self._narrowest.get(name, FLOAT32)

    def note_error(self, name: str, error: float) -> None:
        self._errors[name] = error

    def note_types(self, node: Node, actual: Mapping[str, Value], computed_in: Precision = FLOAT32) -> None:
        """Once the target has given the node's outputs."""
        if node.op in ops.SHAPE_READERS:
            return
        sources = [*node.reads, *(name for graph in node.subgraphs.values() for name in graph.outputs)]
        for name in node.writes:
            own = precision_of(*tensors_in(actual.get(name)))
            if own.name == "float16":
                self.halves.add(name)
            elif node.attributes.get("accuracy_level", 0) > 1:  # the model asks for activations of 16 or 8 bits
                own = FLOAT16
            self.inherit([name], sources, FLOAT32 if ops.is_exact(node) else own, computed_in)

    def inherit(self, names: Iterable[str], sources: Sequence[str], *own: Precision) -> None:
        inherited = (self._narrowest[source] for source in sources if source in self._narrowest)
        if (narrowest := max((FLOAT32, *own, *inherited), key=lambda precision: precision.eps)) is not FLOAT32:
            self._narrowest.update(dict.fromkeys(names, narrowest))

    def note_counters(self, names: Iterable[str]) -> None:
        self._from_shapes.update(names)

    def note_local_error(self, node: Node, history: History, made_one: bool) -> None:
        if made_one:
            self._inexact.add(node)
        if nearest := node if made_one else history.suspect:
            self._last_inexact.update(dict.fromkeys(node.writes, nearest))

    def is_bookkeeping(self, node: Node, expected: Mapping[str, Value]) -> bool:
        """What no runtime is expected to run on the GPU: views, containers, arithmetic on shapes, resizing a mask."""
        if node.op in ops.SHAPE_READERS or (
            self._from_shapes.issuperset(node.inputs[:1] if node.op in ops.RESIZING else node.reads)
            and all(
                isinstance(value := expected[name], np.ndarray) and value.dtype.kind in "biu" for name in node.writes
            )
        ):
            self._from_shapes.update(node.writes)
            return True
        if ops.is_nearest_resize(node):
            return tensor(expected[node.writes[0]]).dtype == np.uint8
        return node.op in ops.VIEWS or node.op.startswith(("Sequence", "Optional"))

    def history(self, node: Node, is_bookkeeping: bool) -> History:
        worst = max(node.reads, key=self.error, default="")
        return History(
            self.trails.get(node, ()),
            self.error(worst),
            max(map(self.error, node.writes), default=0.0),
            worst,
            self._inexact,
            self._last_inexact.get(worst),
            not self._divisors.isdisjoint(node.writes),
            is_bookkeeping,
            not self._tangents.isdisjoint(node.writes),
        )


def _tangents(nodes: Sequence[Node], producers: Mapping[str, Node]) -> set[str]:
    """What an Atan reads, unless a Where chooses the divisor of that, as it does to keep it from 0/0."""
    chosen = {node.outputs[0] for node in nodes if node.op == "Where"}
    read = (name for node in nodes if node.op == "Atan" for name in node.inputs if name in producers)
    return {name for name in read if chosen.isdisjoint(producers[name].inputs[1:])}


def _divisors(nodes: Sequence[Node], producers: Mapping[str, Node]) -> set[str]:
    """The tensors that must not be zero."""
    found: set[str] = set()
    for name in (node.inputs[-1] for node in nodes if node.op in ("Div", "Reciprocal", "Log") and node.inputs):
        while name not in found:
            found.add(name)
            if (source := producers.get(name)) and source.op in _TO_A_DIVISOR and source.inputs:
                name = source.inputs[0]
    return found
