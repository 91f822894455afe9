"""The standard of one input set, from what the graph and the reference's run tell of each output."""

from collections.abc import Mapping

import numpy as np

from ortdiff.judge.freedom import free_elements
from ortdiff.judge.observation import operands
from ortdiff.judge.outputs import Output, Standard
from ortdiff.judge.padding import Padding
from ortdiff.judge.parts import caches_among, last_nodes, parts_of
from ortdiff.judge.requirements import standard_of
from ortdiff.judge.tolerance import DEFAULTS
from ortdiff.judge.wgsl import is_float
from ortdiff.model.graph import Array, Node, Value
from ortdiff.observe.choosing import Chooser, all_behind
from ortdiff.observe.ledger import Ledger
from ortdiff.observe.lineage import Lineage


class StandardMaker:
    def __init__(self, feeds: Mapping[str, Value], ledger: Ledger, lineage: Lineage, chooser: Chooser) -> None:
        self._model, self._ledger, self._lineage, self._chooser = ledger.model, ledger, lineage, chooser
        self._axes = chooser.walked.axes
        self._padding = Padding(self._axes, feeds)
        self._last = {name: last_nodes(name, self._axes) for name in self._model.graph.outputs}
        self._ends = {node for nodes in self._last.values() for node in nodes}
        self._void: set[Node] = set()  # of those, the ones that read no finite value
        self._free: dict[str, Array] = {}

    def note(self, node: Node, expected: Mapping[str, Value]) -> None:
        """Once the node has been judged."""
        self._chooser.note(node, expected)
        self._padding.note(node, expected)
        if node in self._ends:
            inputs = operands(node.inputs, expected)
            self._free |= free_elements(node, inputs, operands(node.outputs, expected))
            if inputs and _is_void(inputs[0]) and node.op not in ("Where", "Concat"):
                self._void.add(node)

    def standard(self, expected: Mapping[str, Value]) -> Standard:
        model, requests = self._model, self._ledger.requests
        values = {name: expected[name] for name in model.graph.outputs}
        ties = self._chooser.ties(values, {name: DEFAULTS[self._lineage.precision(name)] for name in values})
        caches = caches_among(values, self._axes)
        behind = {name: all_behind(name, model) for name in values if caches and name not in caches}
        readers = {name: [other for other in behind if node in behind[other]] for name, node in caches.items()}
        outputs = {}
        for name, value in values.items():
            masks = [mask for mask in (self._free.get(name), self._padding.of(name, value)) if mask is not None]
            outputs[name] = Output(
                model.own_names.get(name, name),
                value,
                self._ledger.tolerance(model.producers.get(name), name, self._lineage.precision(name)),
                ignored=np.logical_or.reduce(masks) if masks else None,
                ties=ties if ties and ties.upstream[name] else None,
                followed=ties.count(name, self._last[name]) if ties else 0,
                parts=parts_of(name, value, self._axes),
                cache_of=readers.get(name),
                is_void=_is_void(value) or not self._void.isdisjoint(self._last[name]),
            )
        return standard_of(outputs, requests.requirements, requests.measures)


def _is_void(value: Value) -> bool:
    return is_float(value) and value.size > 0 and not np.isfinite(value).any()
