"""The second model of `--against`: which of its tensors match the first's, and running it up to them."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from ortdiff.analysis.wgsl import FLOAT16, FLOAT32
from ortdiff.engine.execute import TargetFailed, run_on_cpu, run_on_target, run_unoptimised, store
from ortdiff.engine.failures import brief
from ortdiff.engine.randoms import Randoms
from ortdiff.engine.stretch import Rounding, Stretches
from ortdiff.errors import OrtdiffError
from ortdiff.findings import Placement
from ortdiff.model.graph import Model, Node, Value
from ortdiff.model.slicing import with_overrides, without
from ortdiff.report.data import Finding
from ortdiff.targets.base import Target
from ortdiff.targets.reference import Reference


class SecondModel:
    def __init__(
        self, model: Model, target: Target, first: Stretches, feeds: Mapping[str, Value], randoms: Randoms
    ) -> None:
        """`feeds` hold the first model's inputs and the outputs of its random nodes."""
        own_randoms = list(filter(Randoms(model, 0, feeds).covers, model.graph.nodes))
        if len(own_randoms) != len(randoms.nodes) or len(model.graph.outputs) != len(first.model.graph.outputs):
            raise OrtdiffError("the two models differ in their number of outputs or of random nodes")
        given = dict(feeds)
        for own, other in zip(own_randoms, randoms.nodes, strict=True):
            given |= {name: feeds[source] for name, source in zip(own.writes, other.writes, strict=False)}
        if missing := [name for name in model.graph.inputs if name not in feeds]:
            raise OrtdiffError(f"the second model needs input {missing[0]!r}, which the first does not have")
        wanted = {*model.graph.inputs, *model.overridable, *(name for node in own_randoms for name in node.writes)}
        self._feeds = {name: _as_declared(model, name, value) for name, value in given.items() if name in wanted}
        self._model, self._target = with_overrides(model, self._feeds), target
        self._cpu = Reference(model.opsets, self._model.constants, widen=False)
        self._nodes = without(model.graph.nodes, {node.index for node in own_randoms})
        self._line = Stretches(self._model, self._nodes, self._feeds, self._cpu)
        self.matches = self._match(first)  # the first model's tensor: this model's
        self.failures: list[Finding] = []

        self._matched = set(self.matches.values())
        self._values = {**self._model.constants, **self._feeds}
        self._position = 0
        self._last_read = {name: place for place, node in enumerate(self._line.nodes) for name in node.reads}
        self._ready: dict[str, Value] = {}
        self._half: set[str] = {
            name for name, value in self._values.items() if getattr(value, "dtype", None) == np.float16
        }
        self._placement: dict[int, Placement] = {}

    def compute(self, names: Sequence[str]) -> None:
        """Runs on until these tensors of the first model can be taken."""
        places = [self._line.positions[self._line.producers[self.matches[name]]] for name in names]
        end = max(places, default=-1) + 1
        if end <= self._position:
            return
        nodes, self._position = self._line.nodes[self._position : end], end
        written = [name for node in nodes for name in node.writes]
        wanted = [name for name in written if name in self._matched or self._last_read.get(name, -1) >= end]
        try:
            self._placement |= run_unoptimised(self._model, self._target, nodes, self._values, wanted)
        except TargetFailed:
            for node in nodes:
                self._run_alone(node)
        self._ready |= {name: self._values[name] for name in wanted if name in self._matched}
        self._half.update(name for name in wanted if getattr(self._values[name], "dtype", None) == np.float16)
        for name in {*written, *(name for node in nodes for name in node.reads)}:
            if self._last_read.get(name, -1) < end and name not in self._model.constants:
                self._values.pop(name, None)

    def take(self, name: str) -> Value:
        return self._ready.pop(self.matches[name])

    def way_to(self, name: str) -> tuple[Placement, Rounding]:
        """Where the nodes that make a matched tensor ran, and how coarsely they round."""
        nodes = self._line.leading_to(self.matches[name], self._matched)
        nodes += [inner for node in nodes for inner in node.inner_nodes()]
        places = {self._placement.get(node.index, "host") for node in nodes if node.index >= 0}
        tensors = [tensor for node in nodes for tensor in (*node.reads, *node.writes)]
        is_half = not self._half.isdisjoint(tensors) or any(_casts_to_half(node) for node in nodes)
        levels = [levels for node in nodes if (levels := self._levels(node))]
        placement: Placement = "cpu" if "cpu" in places else "target" if "target" in places else "host"
        return placement, Rounding(FLOAT16 if is_half else FLOAT32, min(levels, default=0))

    def outputs(self, first: Model) -> dict[str, Value]:
        """As shipped, under the first model's names."""
        self._target.reset()
        results = run_on_target(self._model, self._target, self._nodes, self._feeds, self._model.graph.outputs)
        return {name: results[own] for name, own in _paired_outputs(first, self._model).items()}

    def _run_alone(self, node: Node) -> None:
        try:
            self._placement |= run_unoptimised(self._model, self._target, [node], self._values, node.writes)
        except TargetFailed as failure:
            message = f"the target failed at this node of the second model: {brief(str(failure))}"
            self.failures.append(Finding("fault", [node.name], message, size=1.0))
            store(node, run_on_cpu(self._model, self._cpu, node, self._values), self._values)

    def _match(self, first: Stretches) -> dict[str, str]:
        pairs = {name: name for name in first.producers} | _paired_outputs(first.model, self._model)
        readers = defaultdict(list)
        for node in self._line.nodes:
            for name in node.reads:
                readers[name].append(node)

        def after_quantisation(name: str) -> str:
            """A quantiser may take over a Relu or Clip: only the dequantised tensor is then the same quantity."""
            if [node.op for node in readers[name]] != ["QuantizeLinear"] or name in self._model.graph.outputs:
                return name
            followers = readers[readers[name][0].outputs[0]]
            return next((node.outputs[0] for node in followers if node.op == "DequantizeLinear"), name)

        matches: dict[str, str] = {}
        for name, own in pairs.items():
            computed_in_both = name in first.producers and own in self._line.producers
            if computed_in_both and name not in first.model.constants and own not in self._model.constants:
                matches[after_quantisation(own) if first.producers[name].op != "DequantizeLinear" else own] = name
        return {name: own for own, name in matches.items()}

    def _levels(self, node: Node) -> int:
        if not re.search("[qQ]uantize|Integer|NBits|^Q[A-Z]", node.op):
            return 0
        types = [self._model.constants[name].dtype.name for name in node.reads if name in self._model.constants]
        bits = node.attributes.get("bits", 4 if "NBits" in node.op or any("int4" in name for name in types) else 8)
        return int(2 ** (bits - 1) - 1) or 1


def _paired_outputs(first: Model, second: Model) -> dict[str, str]:
    """By name, or else by position."""
    if set(first.graph.outputs) == set(second.graph.outputs):
        return {name: name for name in first.graph.outputs}
    return dict(zip(first.graph.outputs, second.graph.outputs, strict=True))


def _casts_to_half(node: Node) -> bool:
    return node.op == "Cast" and node.attributes["to"] == onnx.TensorProto.FLOAT16


def _as_declared(model: Model, name: str, value: Value) -> Value:
    element_type = model.declared[name].type.tensor_type.elem_type if name in model.declared else 0
    return value.astype(onnx.helper.tensor_dtype_to_np_dtype(element_type), copy=False) if element_type else value
