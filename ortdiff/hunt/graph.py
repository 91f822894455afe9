"""A model that grows node by node. The CPU computes each at once, which proves it valid and tells its shape."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from ortdiff.errors import OrtdiffError
from ortdiff.hunt.draw import MAX_ELEMENTS, MICROSOFT, Operand, Unsuitable
from ortdiff.model.graph import Array, Graph, Model, Node, tensor
from ortdiff.targets.reference import Reference


class GraphBuilder:
    def __init__(self, opset: int) -> None:
        self.opset, self._cpu = opset, Reference({"": opset, MICROSOFT: 1}, widen=False)
        self.nodes: list[Node] = []
        self.values: dict[str, Array] = {}
        self.feeds: dict[str, Array] = {}
        self._constants: dict[str, Array] = {}

    def enter(self, operand: Operand) -> str:
        name = self._unique(operand.name.replace("[", "").replace("]", ""))
        self.values[name] = (self._constants if operand.is_constant else self.feeds)[name] = operand.value
        return name

    def constant(self, value: Any, dtype: Any) -> str:
        return self.enter(Operand("constant", np.array(value, dtype), is_constant=True))

    def apply(self, op: str, *inputs: str, **attributes: Any) -> str:
        return self.add(op, inputs, attributes).outputs[0]

    def add(
        self,
        op: str,
        inputs: Sequence[str],
        attributes: dict[str, Any],
        outputs: Sequence[bool] = (True,),
        domain: str = "",
    ) -> Node:
        name = self._unique(op)
        written = _trimmed([f"{name}.{place}" * is_there for place, is_there in enumerate(outputs)])
        protos = tuple(onnx.helper.make_attribute(key, value) for key, value in attributes.items())
        node = Node(len(self.nodes), name, op, domain, 1 if domain else self.opset, _trimmed(inputs), written, protos)
        try:
            results = self._cpu.run(node, [self.values.get(each) for each in node.inputs])
        except OrtdiffError as error:
            raise Unsuitable(str(error)) from None
        for output, result in zip(written, results, strict=True):
            if output:
                self.values[output] = value = tensor(result)
                if value.size > MAX_ELEMENTS or not np.isfinite(value).all():
                    raise Unsuitable
        self.nodes.append(node)
        return node

    def model(self) -> Model:
        """Its outputs are what no node reads."""
        read = {name for node in self.nodes for name in node.reads}
        outputs = tuple(name for node in self.nodes for name in node.writes if name not in read)
        opsets = {"": self.opset} | {node.domain: 1 for node in self.nodes if node.domain}
        return Model(Graph(self.nodes, tuple(self.feeds), outputs), self._constants, opsets, {})

    def _unique(self, name: str) -> str:
        taken = {*self.values, *(node.name for node in self.nodes)}
        return next(each for each in (name, *(f"{name}_{n}" for n in range(2, len(taken) + 2))) if each not in taken)


def _trimmed(names: Sequence[str]) -> tuple[str, ...]:
    last = max((place for place, name in enumerate(names) if name), default=-1)
    return tuple(names[: last + 1])
