"""The reference's tensors and the target's, side by side: what the walk and a second model have in common."""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ortdiff.errors import OrtdiffError
from ortdiff.findings import Placement
from ortdiff.judge.compare import error_between
from ortdiff.judge.freedom import free_elements
from ortdiff.judge.measures import is_cache
from ortdiff.judge.metrics import Figures
from ortdiff.judge.observation import Coarseness, Observation, Ruling, operands
from ortdiff.judge.outputs import Output, Standard, applies
from ortdiff.judge.ruling import judge
from ortdiff.judge.ties import Ties, deciding_tail
from ortdiff.judge.tolerance import Tolerance
from ortdiff.model.graph import Array, Model, Node, Value, free_names, tensor
from ortdiff.observe.ledger import Ledger, Requests
from ortdiff.observe.lineage import Lineage
from ortdiff.observe.previews import Preview, replay, share_if_identical
from ortdiff.observe.schedule import scheduled
from ortdiff.results import TensorReport, severity
from ortdiff.text import closest, name_matches


class Sides:
    def __init__(self, model: Model, feeds: Mapping[str, Value], requests: Requests) -> None:
        self.model, self.feeds, self.cpu = model, feeds, requests.cpu(model)
        self.ledger, self.lineage = Ledger(model, requests), Lineage(model)
        self.expected: dict[str, Value] = {**model.constants, **feeds}
        self.actual = dict(self.expected)
        self.is_corrected = False  # the reference has taken over something of the target's
        self._tails = {name: deciding_tail(name, model.producers) for name in model.graph.outputs}
        self._free: dict[str, Array] = {}  # of the graph's outputs

    def each(
        self, nodes: Sequence[Node], keep: Sequence[str], also: Mapping[Node, list[str]] | None = None
    ) -> Iterator[Node]:
        """`also` are further tensors that a node needs when it is judged."""
        kept = {*keep, *(name for tail in self._tails.values() for name in free_names(tail))}
        extra = also or {}
        return scheduled(
            nodes, [self.expected, self.actual], kept, lambda n: [*self.lineage.reads(n), *extra.get(n, ())]
        )

    def measure(self, node: Node, name: str, figures: Figures | None = None) -> TensorReport:
        share_if_identical(name, self.actual, self.expected)
        actual, expected = self.actual.get(name), self.expected[name]
        report = self.ledger.measure(node, name, actual, expected, self.lineage.precision(name), figures)
        self.lineage.note_error(name, severity(report))
        return report

    def remeasure(self, name: str) -> None:
        self.lineage.note_error(name, error_between(self.actual[name], self.expected[name]))

    def enter(self, node: Node, iteration: int | None) -> None:
        """A node that neither side computes by itself."""
        self.lineage.note_types(node, self.actual)
        self.lineage.is_bookkeeping(node, self.expected)
        self.ledger.enter(node, "host", [self.measure(node, name) for name in node.writes], iteration)

    def replay(self, node: Node) -> dict[str, Value] | None:
        return replay(node, self.actual, self.expected, self.cpu)

    def judge(
        self,
        nodes: Sequence[Node],
        seen: Sequence[str],
        replayed: Mapping[str, Value] | None,
        placement: Placement,
        coarseness: Coarseness | None = None,
        error: str | None = None,
        named: Sequence[Node] = (),
        preview: Preview | None = None,
    ) -> tuple[Observation, Ruling, list[TensorReport]]:
        """Once the target's outputs of the last node are in `actual`."""
        node, coarseness = nodes[-1], coarseness or Coarseness()
        self.lineage.note_types(node, self.actual, coarseness.precision)
        figures, look = (preview.figures, preview.first_look) if preview else ({}, None)
        tensors = [self.measure(node, name, figures.get(name)) for name in node.writes]
        history = self.lineage.history(node, self.lineage.is_bookkeeping(node, self.expected))
        ran_on = "host" if history.is_bookkeeping and placement == "cpu" else placement
        observation = Observation(
            nodes, seen, self.actual, replayed, coarseness, ran_on, self.expected, history, error, named,
            self.ledger.requests.fp16, look,
        )  # fmt: skip
        ruling = judge(observation, self.cpu)
        self.lineage.note_local_error(node, history, any(ruling.local_errors.values()))
        if not self._tails.keys().isdisjoint(node.writes):
            self._free |= free_elements(
                node, operands(node.inputs, self.expected), operands(node.outputs, self.expected)
            )
        return observation, ruling, tensors

    def adopt(self, node: Node, free: Mapping[str, Array]) -> bool:
        """The reference takes the target's elements where those are as right as its own. Whether any differed."""
        changed = False
        for name, mask in free.items():
            actual, expected = operands([name], self.actual)[0], tensor(self.expected[name])
            if actual.shape == expected.shape == mask.shape and not np.array_equal(actual[mask], expected[mask]):
                self.expected[name], changed = np.where(mask, actual.astype(expected.dtype), expected), True
        self.is_corrected |= changed
        return changed

    def standard(self) -> Standard:
        """Once every node has been judged."""
        model, requests = self.model, self.ledger.requests
        expected = {name: self.expected[name] for name in model.graph.outputs}
        asked = {
            name: [
                wish
                for wish in requests.requirements
                if name_matches(name, wish.output) and applies(wish, name, expected)
            ]
            for name in expected
        }
        for wish in requests.requirements:
            if not any(wish in wishes for wishes in asked.values()):
                hint = "" if wish.output == "*" else f" named {wish.output!r}{closest(wish.output, expected)}"
                raise OrtdiffError(f"--require: {wish.measure} applies to no output of this model{hint}")
        # Where a step's values belong on a boundary, a flip is no matter of chance.
        deliberate = {
            node for case in self.ledger.cases if case.finding.kind in ("boundary", "hazard") for node in case.nodes
        }
        outputs = {}
        for name, value in expected.items():
            tail, ties = self._tails[name], None
            if tail and deliberate.isdisjoint(tail):
                tolerance = Tolerance(precision=self.lineage.precision(tail[0].outputs[-1]))
                ties = Ties(tail, {free: self.expected[free] for free in free_names(tail)}, tolerance, self.cpu)
            masks = [mask for mask in (self._free.get(name), self._padding(name, value)) if mask is not None]
            outputs[name] = Output(
                model.own_names.get(name, name),
                value,
                self.ledger.tolerance(model.producers.get(name), name, self.lineage.precision(name)),
                asked[name],
                np.logical_or.reduce(masks) if masks else None,
                ties,
                is_gated=bool(asked[name]) or not (requests.requirements and is_cache(name)),
            )
        return Standard(outputs)

    def _padding(self, name: str, value: Value) -> Array | None:
        """The positions of an output that the attention mask marks as padding."""
        mask_name = next((fed for fed in self.feeds if re.fullmatch("(decoder_)?(attention|input)_mask", fed)), "")
        mask = self.feeds.get(mask_name)
        if not isinstance(mask, np.ndarray) or mask.ndim != 2 or mask.all() or not mask.any() or (mask < 0).any():
            return None
        axis = 2 if is_cache(name) else 1
        if not isinstance(value, np.ndarray) or value.ndim <= axis or len(value) != len(mask):
            return None
        tokens = next(
            (
                fed.shape[1]
                for fed in map(self.feeds.get, ("input_ids", "inputs_embeds"))
                if isinstance(fed, np.ndarray) and fed.ndim > 1
            ),
            0,
        )
        is_fixed = [_is_fixed(self.model, *place) for place in ((name, axis), (mask_name, 1))]
        if (
            value.shape[axis] not in (mask.shape[1], tokens)
            or value.shape[axis] > mask.shape[1]
            or is_fixed == [True, False]
        ):
            return None
        padded = mask[:, mask.shape[1] - value.shape[axis] :] == 0
        shape = [len(mask) if dim == 0 else -1 if dim == axis else 1 for dim in range(value.ndim)]
        return np.broadcast_to(padded.reshape(shape), value.shape) if padded.any() else None


def _is_fixed(model: Model, name: str, axis: int) -> bool:
    """A size that the file fixes is no sequence length, unless the mask's is fixed too."""
    dims = model.declared[name].type.tensor_type.shape.dim if name in model.declared else ()
    return axis < len(dims) and dims[axis].HasField("dim_value")
