"""A model's nodes on the CPU, control flow included."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from ortdiff.judge.observation import OMITTED, Compute, Values
from ortdiff.model import control
from ortdiff.model.graph import Array, Graph, Model, Node, Value
from ortdiff.model.halves import cast
from ortdiff.model.piece import is_constant
from ortdiff.observe.schedule import inputs_of, scheduled, store
from ortdiff.targets.reference import Reference, run_by_the_book


class ModelCpu:
    def __init__(self, model: Model, *, widen: bool = True, to_the_bit: bool = True) -> None:
        """With `widen` it is the reference, which computes float16 in float32.

        To equal a plain run `to_the_bit`, each product needs a session of its own; experiments do without.
        """
        self._model = model
        self._reference = Reference(model.opsets, model.constants if to_the_bit else None, widen=widen)

    def expect(self, nodes: Sequence[Node]) -> None:
        """A hint that these will run, in this order."""
        self._reference.expect(nodes)

    def evaluate(self, node: Node, inputs: Sequence[Array]) -> list[Array]:
        return _tensors(self._reference.run(node, [np.asarray(value) for value in inputs]))

    def by_the_book(self, node: Node, inputs: Sequence[Array]) -> list[Array] | None:
        outputs = run_by_the_book(node, inputs, self._model.opsets)
        return None if outputs is None else _tensors(outputs)

    def is_weight(self, name: str) -> bool:
        return name in self._model.constants

    def outputs_of(self, node: Node, values: Values) -> list[Value]:
        if is_constant(node):
            return [self._model.constants[node.outputs[0]]]
        if not control.is_control_flow(node):
            return self._reference.run(node, inputs_of(node, values))
        inner = {name: values[name] for name in node.reads}
        return interpret(self._model, node, inner, lambda graph: self._finish(graph.nodes, inner, graph.outputs))

    def each(
        self, nodes: Sequence[Node], values: Values, keep: Sequence[str] = (), compute: Compute | None = None
    ) -> Iterator[Node]:
        """Yields each node once its outputs are in `values`, where the caller may replace them."""
        for node in scheduled(nodes, [values], keep):
            store(node, (compute if compute and not is_constant(node) else self.outputs_of)(node, values), values)
            yield node

    def compute(
        self, nodes: Sequence[Node], feeds: Mapping[str, Value], wanted: Sequence[str], compute: Compute | None = None
    ) -> dict[str, Value]:
        values: dict[str, Value] = {**self._model.constants, **feeds}
        self._finish(nodes, values, wanted, compute)
        return {name: values[name] for name in wanted}

    def _finish(
        self, nodes: Sequence[Node], values: Values, keep: Sequence[str], compute: Compute | None = None
    ) -> None:
        for _ in self.each(nodes, values, keep, compute):
            pass


def interpret(model: Model, node: Node, values: Values, run_graph: Callable[[Graph], object]) -> list[Value]:
    """An If, Loop or Scan, whose bodies `run_graph` computes into `values`."""

    def run_with_inputs(graph: Graph, inputs: list[Value]) -> list[Value]:
        values.update(zip(graph.inputs, inputs, strict=True))
        run_graph(graph)
        return [values[name] for name in graph.outputs]

    return control.drive(control.start(node, inputs_of(node, values), model.declared), run_with_inputs)


def narrowed(value: Value) -> Value:
    """float32 as float16."""
    if isinstance(value, list):
        return [cast(item, np.float16) if item.dtype == np.float32 else item for item in value]
    return cast(value, np.float16) if value is not None and value.dtype == np.float32 else value


def _tensors(values: Sequence[Value]) -> list[Array]:
    return [value if isinstance(value, np.ndarray) else OMITTED for value in values]
