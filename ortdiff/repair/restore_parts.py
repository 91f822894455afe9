"""The parts in which a variant differs from its original, from a comparison of the two."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
import onnx

from ortdiff.model.graph import Node, free_names
from ortdiff.model.quantised import is_quantised_op
from ortdiff.observe.line import Line
from ortdiff.observe.run import Counterpart, Run
from ortdiff.observe.second_model import halves_after, paired_feeds
from ortdiff.repair.restore_graft import Pairing, Part, weight_bytes
from ortdiff.repair.schemas import schema

# From these opsets on, the same inputs and attributes mean something else.
_REDEFINED = {"Softmax": 13, "LogSoftmax": 13, "Hardmax": 13, "Resize": 11, "GroupNormalization": 21}


class Parts:
    """Of all input sets together, which may take other branches."""

    def __init__(self, runs: Sequence[Run], blamed: Collection[str]) -> None:
        """The `blamed` nodes count as different, though they have the same ops and types."""
        self._names: dict[str, str] = {}
        self._casts: dict[str, bool] = {}
        self._blamed = blamed
        found: dict[Node, Part] = {}
        self.seen_in: dict[Part, list[int]] = {}
        for number, run in enumerate(runs):
            for part in self._of(run):
                self.seen_in.setdefault(found.setdefault(part.nodes[-1], part), []).append(number)
        self.all = list(found.values())
        self.pairing = Pairing(runs[0].reference.model, runs[0].shipment.model, self._names, self._casts)

    def holding(self, names: Collection[str]) -> list[Part]:
        return [part for part in self.all if any(node.name in names for node in part.nodes)]

    def _of(self, run: Run) -> Iterator[Part]:
        first, second, counterparts = run.reference.line, run.shipment.line, run.counterparts or {}
        halves = {name for name, value in {**first.model.constants, **first.feeds}.items() if _is_half(value)}
        for node in first.nodes:
            halves.update(halves_after(node, halves))
        for name, own in paired_feeds(first, second.model).items():
            if own in second.feeds:
                self._pair(name, own, _is_half(first.feeds[name]), _is_half(second.feeds[own]))
        for node, counterpart in counterparts.items():
            report = run.ledger.nodes.get(node.index)
            types = dict(zip(node.writes, (tensor.dtype for tensor in report.outputs), strict=True)) if report else {}
            for name, own in counterpart.ends.items():
                self._pair(name, own, name in halves and "float" in types.get(name, "float"), own in run.halves)
        matched = set(self._names.values())
        for counterpart in counterparts.values():
            way = second.leading_to(counterpart.ends.values(), matched)
            is_half = any(name in run.halves for node in way for name in (*node.reads, *node.writes))
            was_half = any(name in halves for node in counterpart.nodes for name in (*node.reads, *node.writes))
            differs = (is_half and not was_half) or _quantised(way) != _quantised(counterpart.nodes)
            if (differs or any(n.name in self._blamed for n in counterpart.nodes)) and self._fits(counterpart, run):
                yield Part(counterpart.nodes, counterpart.ends, _growth(counterpart.nodes, first, way, second))

    def _pair(self, name: str, own: str, was_half: bool, is_half: bool) -> None:
        self._names[name] = own
        self._casts |= {name: is_half} if was_half != is_half else {}

    def _fits(self, counterpart: Counterpart, run: Run) -> bool:
        """Whether the variant has all that these nodes read by the time it needs their result, and knows their ops."""
        first, second = run.reference.line, run.shipment.line
        ends = [second.producers[own] for own in counterpart.ends.values()]
        starts = [second.positions[second.producers[own]] for own in counterpart.start.values()]
        if any(node.index < 0 for node in (*counterpart.nodes, *ends)):  # it crosses the end of a branch
            return False
        return (
            max(starts, default=-1) < min(second.positions[node] for node in ends)
            and all(name in self._names or name in first.model.constants for name in free_names(counterpart.nodes))
            and all(
                _means_the_same(inner, second.model.opsets.get(inner.domain, inner.opset))
                for node in counterpart.nodes
                for inner in (node, *node.inner_nodes())
            )
        )


def _is_half(value: object) -> bool:
    return getattr(value, "dtype", None) == np.float16


def _quantised(nodes: Sequence[Node]) -> list[str]:
    return sorted(inner.op for node in nodes for inner in (node, *node.inner_nodes()) if is_quantised_op(inner))


def _growth(nodes: Sequence[Node], first: Line, way: Sequence[Node], second: Line) -> int:
    """The original's weights come, and those of the variant's that nothing else reads go."""
    inside = set(way)
    freed = (name for name in free_names(way) if name in second.model.constants and inside >= {*second.readers[name]})
    added = (first.model.constants[name] for name in free_names(nodes) if name in first.model.constants)
    return weight_bytes(added) - weight_bytes(second.model.constants[name] for name in freed)


def _means_the_same(node: Node, opset: int) -> bool:
    old, new = schema(node.op, node.opset, node.domain), schema(node.op, opset, node.domain)
    if old is None or new is None or old.since_version == new.since_version:
        return old is None or new is not None
    is_redefined = min(node.opset, opset) < _REDEFINED.get(node.op, 0) <= max(node.opset, opset)
    return not is_redefined and node.attributes.keys() <= new.attributes.keys() and _takes(new, len(node.inputs))


def _takes(definition: onnx.defs.OpSchema, inputs: int) -> bool:
    return definition.min_input <= inputs <= definition.max_input
