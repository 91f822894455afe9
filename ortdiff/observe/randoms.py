"""Random nodes, which become seeded inputs on every side."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import onnx

from ortdiff.judge import ops
from ortdiff.judge.observation import Values
from ortdiff.model.graph import Model, Node, Value
from ortdiff.model.slicing import ancestors, without
from ortdiff.observe.cpu import ModelCpu
from ortdiff.observe.run import Shipment
from ortdiff.observe.schedule import inputs_of
from ortdiff.targets.reference import Reference


class Randoms:
    def __init__(self, model: Model, seed: int, inputs: Mapping[str, Value]) -> None:
        self._model, self._seed, self._inputs = model, seed, inputs
        self._drawn: dict[int, tuple[object, list[Value]]] = {}
        self.nodes: list[Node] = []  # those that have run
        self.feeds: dict[str, Value] = {}  # the first draw of each node

    def covers(self, node: Node) -> bool:
        if node.op == "Dropout" and len(node.inputs) > 2:
            return bool(self._inputs.get(node.inputs[2], self._model.constants.get(node.inputs[2])))  # training_mode
        return node.op in ops.RANDOM and not node.domain

    def draw(self, node: Node, inputs: Sequence[Value]) -> list[Value]:
        """The same values each time, so that every side and every pass sees the same."""
        shapes = [getattr(value, "shape", ()) for value in inputs]
        if node.index not in self._drawn or self._drawn[node.index][0] != shapes:
            seed = int(np.random.SeedSequence([self._seed, node.index]).generate_state(1)[0] >> 8)
            attributes = [proto for proto in node.attribute_protos if proto.name != "seed"]
            attributes.append(onnx.helper.make_attribute("seed", seed if node.op == "Dropout" else float(seed)))
            seeded = replace(node, attribute_protos=tuple(attributes))
            values = Reference(self._model.opsets, widen=False).run(seeded, inputs)
            if node.index not in self._drawn:
                self.nodes.append(node)
            self._drawn[node.index] = shapes, values
            self.feeds = dict(zip(node.outputs, values, strict=True)) | self.feeds
        return self._drawn[node.index][1]

    def draw_all(self, cpu: ModelCpu) -> Self:
        """Runs as much of the top-level graph as decides the shapes of its random nodes."""

        def compute(node: Node, values: Values) -> list[Value]:
            return self.draw(node, inputs_of(node, values)) if self.covers(node) else cpu.outputs_of(node, values)

        nodes = self._model.graph.nodes
        needed = ancestors([name for node in filter(self.covers, nodes) for name in node.writes], self._model.producers)
        cpu.compute([node for node in nodes if node in needed], self._inputs, [], compute)
        return self

    def notes(self) -> list[str]:
        return [f"Random nodes were replaced by the same values on both sides (seed {self._seed})."] * bool(self.nodes)

    def shipment(self) -> Shipment:
        """The model, with the draws so far in place of their nodes."""
        graph = self._model.graph
        names = {name: name for name in graph.outputs}
        return Shipment(self._model, without(graph.nodes, self._drawn), {**self._inputs, **self.feeds}, names)


def distribution(node: Node) -> str:
    """The same for two nodes that draw alike."""
    family = node.op.removesuffix("Like")
    defaults = {"RandomNormal": {"mean": 0.0, "scale": 1.0}, "RandomUniform": {"low": 0.0, "high": 1.0}}.get(family, {})
    return f"{family}({', '.join(f'{key}={node.attributes.get(key, value):g}' for key, value in defaults.items())})"
