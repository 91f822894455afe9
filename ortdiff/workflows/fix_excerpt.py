"""A few nodes with the values that they really get. A rewrite is tried there, which is quick and hides nothing."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ortdiff.errors import CannotRun, OrtdiffError
from ortdiff.judge.outputs import Output, Standard
from ortdiff.judge.tolerance import is_whole
from ortdiff.model.graph import Array, Model, Value
from ortdiff.model.slicing import ancestors, submodel
from ortdiff.observe.cpu import ModelCpu, narrowed
from ortdiff.observe.run import Shipment
from ortdiff.repair.draft import Draft
from ortdiff.repair.edit import FLOAT16
from ortdiff.repair.retype import float_type
from ortdiff.repair.schemas import is_op
from ortdiff.repair.steps import trail

_SETTINGS = 8  # elements; a tensor this small may be a shape or a scale, which cannot be varied blindly


@dataclass(frozen=True)
class Excerpt:
    given: Mapping[str, Value]
    ends: Sequence[str]
    is_whole: bool

    @classmethod
    def whole(cls, shipment: Shipment) -> "Excerpt":
        return cls(shipment.feeds, list(shipment.names), is_whole=True)

    @classmethod
    def around(cls, names: Sequence[str], draft: Draft, shipment: Shipment, *, with_trail: bool) -> "Excerpt":
        """The whole model for a node of a Loop, which has no single set of values."""
        line, nodes = shipment.line, [draft.nodes[name] for name in names]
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

    def varied(self, seed: int) -> "Excerpt":
        """Other values of the same kind: whole numbers stay whole, and nothing comes near a boundary by chance."""
        random = np.random.default_rng(seed)

        def other(value: Value) -> Value:
            if not isinstance(value, np.ndarray) or value.size <= _SETTINGS:
                return value
            shuffled: Array = random.permutation(value.ravel()).reshape(value.shape)
            if value.dtype.kind != "f":
                return shuffled
            return shuffled + 1 if is_whole(value) else shuffled / 2

        return Excerpt({name: other(value) for name, value in self.given.items()}, self.ends, self.is_whole)


class SameOnCpu:
    """Whether a rewritten draft computes what the draft did, on the given values and on fresh ones."""

    def __init__(self, excerpt: Excerpt, draft: Draft, model: Model, seed: int) -> None:
        self._expected = [(excerpt, _standard(_on_cpu(excerpt, draft, model)))]
        with suppress(CannotRun):
            varied = excerpt.varied(seed)
            self._expected.append((varied, _standard(_on_cpu(varied, draft, model))))

    def holds_for(self, draft: Draft, model: Model) -> bool:
        try:
            return not any(
                standard.assess(_on_cpu(excerpt, draft, model)).failing for excerpt, standard in self._expected
            )
        except OrtdiffError:
            return False


def _is_stored(value: ir.Value) -> bool:
    """A weight, also where it is cast when the model loads."""
    cast = value.producer()
    source = cast.inputs[0] if cast and is_op(cast, "Cast") else value
    return source is not None and source.const_value is not None


def _on_cpu(excerpt: Excerpt, draft: Draft, model: Model) -> dict[str, Value]:
    part, feeds = excerpt.of(draft, model)
    return ModelCpu(part).compute(part.graph.nodes, feeds, excerpt.ends)


def _standard(expected: Mapping[str, Value]) -> Standard:
    return Standard({name: Output(name, value) for name, value in expected.items()})
