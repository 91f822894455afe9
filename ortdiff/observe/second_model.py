"""The second model of `--against`: which of its tensors match the first's, and running it up to them."""

from collections.abc import Mapping, Sequence, Set

import numpy as np
import onnx

from ortdiff.errors import OrtdiffError, TargetFailed
from ortdiff.evidence import ChangedRandom, TargetError
from ortdiff.findings import Placement
from ortdiff.judge.observation import Charge, Coarseness, charge
from ortdiff.judge.wgsl import FLOAT16, FLOAT32
from ortdiff.model.graph import Model, Node, Value
from ortdiff.model.quantised import is_quantised_op
from ortdiff.model.slicing import with_overrides, without
from ortdiff.observe.cpu import ModelCpu
from ortdiff.observe.execute import run_unoptimised
from ortdiff.observe.failures import brief
from ortdiff.observe.line import Line
from ortdiff.observe.matching import match_tensors
from ortdiff.observe.randoms import Randoms, distribution
from ortdiff.observe.run import Shipment
from ortdiff.observe.schedule import scheduled, store
from ortdiff.observe.skeleton import FLOATS, Skeleton
from ortdiff.targets.base import Target


class SecondModel:
    def __init__(self, model: Model, target: Target, first: Line, randoms: Randoms) -> None:
        feeds = first.feeds
        own_randoms = _random_nodes(model, feeds)
        if len(own_randoms) != len(randoms.nodes) or len(model.graph.outputs) != len(first.model.graph.outputs):
            raise OrtdiffError("the two models differ in their number of outputs or of random nodes")
        self.charges: list[Charge] = []
        for own, other in zip(own_randoms, randoms.nodes, strict=True):
            if distribution(own) != distribution(other):
                evidence = ChangedRandom(distribution(own), distribution(other))
                self.charges.append(charge("fault/changed-random", [other], evidence, size=1.0))
        self.fed = paired_feeds(first, model)
        given = {own: feeds[name] for name, own in self.fed.items()}
        types = {name: _declared_type(model, name) for name in (*model.graph.inputs, *model.overridable)}
        types |= {name: _drawn_type(model, node) for node in own_randoms for name in node.writes[:1]}
        types |= {name: 0 for node in own_randoms for name in node.writes[1:]}
        own_feeds = {name: _converted(value, types[name]) for name, value in given.items() if name in types}
        self._model, self._target = with_overrides(model, own_feeds), target
        nodes = without(model.graph.nodes, {node.index for node in own_randoms})
        self.shipment = Shipment(self._model, nodes, own_feeds, _paired_outputs(first.model, model))
        self._line = self.shipment.line
        self.skeletons = Skeleton(first), Skeleton(self._line)
        self.matches = match_tensors(
            *self.skeletons, self.fed, self.shipment.names
        )  # the first model's tensor: this one's

        self._matched = set(self.matches.values())
        self._values: dict[str, Value] = {**self._model.constants, **own_feeds}
        self._schedule, self._position = scheduled(self._line.nodes, [self._values]), 0
        self._ready: dict[str, Value] = {}
        self.halves = {name for name, value in self._values.items() if getattr(value, "dtype", None) == np.float16}
        self._placement: dict[int, Placement] = {}

    def compute(self, names: Sequence[str]) -> None:
        """Runs on until these tensors of the first model can be taken."""
        places = [self._line.positions[self._line.producers[self.matches[name]]] for name in names]
        end = max(places, default=-1) + 1
        if end <= self._position:
            return
        nodes, self._position = self._line.nodes[self._position : end], end
        written = [name for node in nodes for name in node.writes]
        wanted = [name for name in written if name in self._matched or self._is_read_from(name, end)]
        try:
            self._placement |= run_unoptimised(self._model, self._target, nodes, self._values, wanted)
        except TargetFailed:
            for node in nodes:
                self._run_alone(node)
        self._ready |= {name: self._values[name] for name in wanted if name in self._matched}
        self.halves.update(name for name in wanted if getattr(self._values[name], "dtype", None) == np.float16)
        for node in nodes:
            next(self._schedule)
            self._infer_halves(node)

    def take(self, name: str) -> Value:
        return self._ready.pop(self.matches[name])

    def way_to(self, name: str) -> tuple[Placement, Coarseness]:
        """Where the nodes that make a matched tensor ran, and how coarsely they round."""
        nodes = self._line.leading_to([self.matches[name]], self._matched)
        nodes += [inner for node in nodes for inner in node.inner_nodes()]
        places = {self._place(node) for node in nodes if node.index >= 0}
        tensors = [tensor for node in nodes for tensor in (*node.reads, *node.writes)]
        is_half = not self.halves.isdisjoint(tensors) or any(map(_casts_to_half, nodes))
        levels = [levels for node in nodes if (levels := self._levels(node))]
        placement: Placement = "cpu" if "cpu" in places else "target" if "target" in places else "host"
        return placement, Coarseness(FLOAT16 if is_half else FLOAT32, min(levels, default=0), other_weights=True)

    def _place(self, node: Node) -> Placement:
        """No runtime is expected to do arithmetic on shapes on the GPU."""
        skeleton, place = self.skeletons[1], self._placement.get(node.index, "host")
        is_from_shapes = skeleton.aside.issuperset(node.writes) and skeleton.constant.isdisjoint(node.writes)
        return "host" if is_from_shapes and place == "cpu" else place

    def _is_read_from(self, name: str, position: int) -> bool:
        readers = self._line.readers.get(name)
        return bool(readers and self._line.positions[readers[-1]] >= position)

    def _infer_halves(self, node: Node) -> None:
        self.halves.update(name for name in halves_after(node, self.halves) if name not in self._matched)

    def _run_alone(self, node: Node) -> None:
        try:
            self._placement |= run_unoptimised(self._model, self._target, [node], self._values, node.writes)
        except TargetFailed as failure:
            evidence = TargetError(brief(str(failure)), second_model=True)
            self.charges.append(charge("fault/target-error", [node], evidence, "avoid-kernel", size=1.0))
            store(node, ModelCpu(self._model, widen=False).outputs_of(node, self._values), self._values)

    def _levels(self, node: Node) -> int:
        if not is_quantised_op(node):
            return 0
        types = [self._model.constants[name].dtype.name for name in node.reads if name in self._model.constants]
        bits = node.attributes.get("bits", 4 if "NBits" in node.op or any("int4" in name for name in types) else 8)
        return int(2 ** (bits - 1) - 1) or 1


def halves_after(node: Node, halves: Set[str]) -> Sequence[str]:
    """Its outputs, if those that are floats are float16: a tensor has the type of what it is made from."""
    is_half = _casts_to_half(node) if node.op == "Cast" else not halves.isdisjoint(node.reads)
    return node.writes if is_half and node.op != "Shape" else ()


def paired_feeds(first: Line, second: Model) -> dict[str, str]:
    """The first model's inputs and random tensors: the second's."""
    pairs = {name: name for name in (*second.graph.inputs, *second.overridable) if name in first.feeds}
    for node, own in zip(*(_random_nodes(model, first.feeds) for model in (first.model, second)), strict=False):
        pairs |= dict(zip(node.writes, own.writes, strict=False))
    return pairs | _renamed_inputs(first, second)


def _random_nodes(model: Model, feeds: Mapping[str, Value]) -> list[Node]:
    return list(filter(Randoms(model, 0, feeds).covers, model.graph.nodes))


def _renamed_inputs(first: Line, second: Model) -> dict[str, str]:
    """The inputs that have no namesake, by position."""
    spare = [name for name in first.model.graph.inputs if name not in second.graph.inputs]
    missing = [name for name in second.graph.inputs if name not in first.feeds]
    pairs = dict(zip(spare, missing, strict=True)) if len(spare) == len(missing) else {}
    for own in missing:
        name = next((name for name in pairs if pairs[name] == own), None)
        if name is None or (_declared_type(first.model, name) in FLOATS) != (_declared_type(second, own) in FLOATS):
            raise OrtdiffError(f"the second model needs input {own!r}, which the first does not have")
    return pairs


def _paired_outputs(first: Model, second: Model) -> dict[str, str]:
    """By name, or else by position."""
    if set(first.graph.outputs) == set(second.graph.outputs):
        return {name: name for name in first.graph.outputs}
    return dict(zip(first.graph.outputs, second.graph.outputs, strict=True))


def _casts_to_half(node: Node) -> bool:
    return node.op == "Cast" and node.attributes["to"] == onnx.TensorProto.FLOAT16


def _declared_type(model: Model, name: str) -> int:
    return int(model.declared[name].type.tensor_type.elem_type) if name in model.declared else 0


def _drawn_type(model: Model, node: Node) -> int:
    return _declared_type(model, node.writes[0]) or int(node.attributes.get("dtype", 0))


def _converted(value: Value, element_type: int) -> Value:
    if not element_type or not isinstance(value, np.ndarray):
        return value
    return value.astype(onnx.helper.tensor_dtype_to_np_dtype(element_type), copy=False)
