"""A few nodes with the values that they really get. A rewrite is tried there, which is quick and hides nothing."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from ortdiff.errors import OrtdiffError
from ortdiff.judge.floor import are_slight
from ortdiff.judge.outputs import Output, Standard
from ortdiff.model.graph import Model, Value
from ortdiff.model.slicing import ancestors, submodel
from ortdiff.observe.cpu import ModelCpu, narrowed
from ortdiff.observe.run import Shipment
from ortdiff.repair.draft import Draft
from ortdiff.repair.edit import FLOAT16
from ortdiff.repair.retype import float_type
from ortdiff.repair.samples import with_nans_of
from ortdiff.repair.schemas import is_op
from ortdiff.repair.steps import trail


@dataclass(frozen=True)
class Excerpt:
    given: Mapping[str, Value]
    ends: Sequence[str]
    is_whole: bool

    @classmethod
    def whole(cls, shipment: Shipment) -> "Excerpt":
        return cls(shipment.feeds, list(shipment.names), is_whole=True)

    @classmethod
    def around(cls, names: Collection[str], draft: Draft, shipment: Shipment, *, with_trail: bool) -> "Excerpt":
        """The whole model for a node of a Loop, which has no single set of values."""
        line, nodes = shipment.line, [draft.nodes[name] for name in names]
        nodes += [reader for node in nodes for reader in node.successors() if is_op(reader, "Atan")]
        ends = [value.name or "" for node in nodes for value in node.outputs if value.uses() or value.is_graph_output()]
        if not all(name in line.producers for name in ends):
            return cls.whole(shipment)
        inside = {earlier for node in nodes for earlier in trail(node)} if with_trail else set(nodes)
        read = (value for node in inside for value in node.inputs if value and value.producer() not in inside)
        starts = {value.name or "" for value in read if not _is_stored(value)}
        return cls({**shipment.feeds, **line.compute(sorted(starts))}, ends, is_whole=False)

    def of(self, draft: Draft, model: Model) -> tuple[Model, dict[str, Value]]:
        """That part of `model`, which is the draft as loaded, and its feeds."""
        producers = {name: node for name, node in model.producers.items() if name not in self.given}
        needed = ancestors(self.ends, producers)
        inner = {inner for node in needed for inner in node.inner_nodes()}
        part = submodel(model, sorted(needed - inner, key=lambda node: node.index), self.ends)
        halves = {value.name for value in draft.values() if float_type(value) == FLOAT16}
        return part, {
            name: narrowed(self.given[name]) if name in halves else self.given[name] for name in part.graph.inputs
        }

    def is_same(self, first: tuple[Draft, Model], second: tuple[Draft, Model], *, roughly: bool = False) -> bool:
        """Whether the CPU gets the same from both."""
        try:
            expected, actual = self._on_cpu(*first), self._on_cpu(*second)
        except OrtdiffError:
            return False
        standard = Standard({name: Output(name, value) for name, value in expected.items()})
        assessed = standard.assess({name: with_nans_of(expected[name], actual[name]) for name in expected})
        return are_slight(assessed) if roughly else not assessed.failing

    def _on_cpu(self, draft: Draft, model: Model) -> dict[str, Value]:
        part, feeds = self.of(draft, model)
        return ModelCpu(part, to_the_bit=False).compute(part.graph.nodes, feeds, self.ends)


def _is_stored(value: ir.Value) -> bool:
    """A weight, also where it is cast when the model loads."""
    cast = value.producer()
    source = cast.inputs[0] if cast and is_op(cast, "Cast") else value
    return source is not None and source.const_value is not None
