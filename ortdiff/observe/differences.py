"""Why a stretch of the second model differs from the first: what changed in the file, and what quantisers lose."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ortdiff.errors import CannotRun
from ortdiff.evidence import ChangedAttribute, ChangedConstant, ChangedOps
from ortdiff.judge import changes
from ortdiff.judge.compare import error_between, wrong_form
from ortdiff.judge.observation import Charge, Compute, Cpu, Observation, Ruling, Values, charge, operands
from ortdiff.judge.quantisation import NOTICEABLE, Lost, Quantisers, erased_channels
from ortdiff.judge.stretch import judge_stretch
from ortdiff.judge.wgsl import is_float
from ortdiff.model.graph import Node, Value, free_names, tensor
from ortdiff.model.quantised import plain_op
from ortdiff.observe.skeleton import Skeleton

_SMALL = 1 << 16  # elements; a larger weight is compared only where the results differ
_RULES = {ChangedConstant: "changed-constant", ChangedAttribute: "changed-attribute", ChangedOps: "changed-op"}


class Differences:
    def __init__(self, first: Skeleton, second: Skeleton, matches: Mapping[str, str], cpu: Cpu) -> None:
        self._first, self._second, self._cpu = first, second, cpu
        self._matches, self._names = matches, {own: name for name, own in matches.items()}
        self._quantisers = Quantisers(second.line.model, has_original=True)

    def explained(self, observation: Observation, ruling: Ruling, ran_on_cpu: bool) -> Ruling:
        """A fault that the CPU makes too is the file's, and is told as such."""
        if not observation.seen or observation.replayed is None:
            return ruling
        made = next((found for found in ruling.charges if found.finding.kind in ("fault", "precision")), None)
        end = next((name for name in observation.seen if made and name == made.finding.tensor), observation.seen[0])
        nodes = self._second.line.leading_to([self._matches[end]], self._names)
        last = observation.nodes[-1]
        own_ops = {plain_op(node) for node in (self._second.cores_among(nodes) or nodes)}
        if plain_op(last) not in own_ops and last in self._first.cores_among([last]):  # it was foreseen for another op
            ruling = replace(ruling, charges=[found for found in ruling.charges if found.finding.kind != "hazard"])
        if made and self._is_in_the_file(observation, end):
            if ruling.fault and self._is_the_quantisers(observation, end, nodes):
                return replace(ruling, charges=list(self._unseen(observation, end, nodes, least_clipped=0)))
            if cause := self._cause(made, observation, end, nodes):
                return replace(ruling, charges=[cause])
        if ruling.fault and ran_on_cpu and (saturated := self._quantisers.saturated(ruling.fault, nodes)):
            return replace(ruling, charges=[saturated])
        found = [] if made else list(self._unseen(observation, end, nodes))
        return replace(ruling, charges=[*ruling.charges, *found]) if found else ruling

    def _cause(self, made: Charge, observation: Observation, end: str, nodes: Sequence[Node]) -> Charge | None:
        """Of a difference that is in the file. A loss of float16's is one only if a constant has changed."""
        named, is_fault = observation.named or observation.nodes, made.finding.kind == "fault"
        stretches = self._stretch(self._first, observation.nodes), self._stretch(self._second, nodes)
        change = next(changes.changes(*stretches, observation.coarseness.precision), None)
        if not change and (erased := erased_channels(*stretches)):
            return erased.charge("precision", named, end)
        blamed, evidence = change or (named, made.finding.evidence)
        if not is_fault and not isinstance(evidence, ChangedConstant):
            return None
        rule = f"fault/{_RULES.get(type(evidence), 'changed')}"
        return charge(rule, blamed or named, evidence, "restore", size=made.finding.size, tensor=end)

    def _unseen(
        self, observation: Observation, end: str, nodes: Sequence[Node], least_clipped: float = NOTICEABLE
    ) -> Iterator[Charge]:
        """What a quantiser's noise covers up, or these inputs do not show."""
        named = observation.named or observation.nodes
        stretches = self._stretch(self._first, observation.nodes, _SMALL), self._stretch(self._second, nodes, _SMALL)
        for lost in filter(None, [*self._losses(observation, end, nodes, least_clipped), erased_channels(*stretches)]):
            yield lost.charge("hazard" if lost.name == "saturation" else "precision", named, end)
        for readers, change in changes.changed_constants(*stretches, observation.coarseness.precision):
            if isinstance(change.expected, np.floating) and not changes.is_unavoidable(change):
                yield charge("hazard/changed-constant", readers, change, "restore", size=1.0, tensor=end)

    def _is_in_the_file(self, observation: Observation, end: str) -> bool:
        """Whether the CPU, running the second model's nodes exactly, is at least half as far off as the target."""
        replayed, own = (observation.replayed or {})[end], self._matches[end]
        try:
            on_cpu = self._on_cpu([own], observation, end)[own]
        except CannotRun:
            return False
        return 2 * error_between(on_cpu, replayed) >= error_between(observation.actual[end], replayed)

    def _is_the_quantisers(self, observation: Observation, end: str, nodes: Sequence[Node]) -> bool:
        """Whether calibrated levels alone make the difference. The judge allows for those that suit the values."""
        quantisers = [node for node in nodes if node.op == "QuantizeLinear" and node.inputs[0] in self._second.origin]
        replayed, own = (observation.replayed or {})[end], self._matches[end]
        if not quantisers or not is_float(replayed) or not replayed.size:
            return False
        try:
            if any(node.op.startswith(("QLinear", "QGemm")) for node in nodes):  # these cannot run without their levels
                given = self._on_cpu([quantisers[0].inputs[0]], observation, end)[quantisers[0].inputs[0]]
                return not (
                    self._quantisers.suits(quantisers[0], tensor(given))
                    and self._quantisers.suits(nodes[-1], tensor(observation.actual[end]))
                )
            exact = self._on_cpu([own], observation, end, self._unquantised)[own]
        except CannotRun:
            return False
        if wrong_form(exact, replayed):
            return False
        bounded = tensor(exact).clip(replayed.min(), replayed.max())  # for a Relu that the quantiser took over
        return not judge_stretch(replace(observation, actual={**observation.actual, end: bounded}), self._cpu).fault

    def _unquantised(self, node: Node, values: Values) -> Sequence[Value]:
        is_passed = node.op in ("QuantizeLinear", "DequantizeLinear") and node.inputs[0] in self._second.origin
        if is_passed and is_float(values[node.inputs[0]]):
            return [values[node.inputs[0]]]
        return self._second.line.cpu.outputs_of(node, values)

    def _losses(
        self, observation: Observation, end: str, nodes: Sequence[Node], least_clipped: float
    ) -> Iterator[Lost]:
        if wanted := [name for node in nodes for name in self._quantisers.reads(node)]:
            with suppress(CannotRun):
                values = self._on_cpu(wanted, observation, end, given=self._before_quantiser(observation, end))
                yield from (lost for node in nodes for lost in self._quantisers.losses(node, values, least_clipped))

    def _before_quantiser(self, observation: Observation, end: str) -> dict[str, Value]:
        """The first model's result, in the place of what the second quantises last."""
        own, replayed = self._matches[end], (observation.replayed or {})[end]
        carried = self._second.carried.get(self._second.origin.get(own, ""), ())
        before = (name for name in carried if name != own and self._second.after_quantisation(name) == own)
        return dict.fromkeys(before, replayed)

    def _on_cpu(
        self,
        wanted: Sequence[str],
        observation: Observation,
        end: str,
        compute: Compute | None = None,
        given: Mapping[str, Value] | None = None,
    ) -> dict[str, Value]:
        """The second model's tensors, from what the target had at the stretch's start."""
        line, actual = self._second.line, observation.actual
        starts = free_names(line.leading_to([self._matches[end]], self._names))
        known = {own: actual[self._names[own]] for own in starts if self._names.get(own) in actual} | dict(given or {})
        nodes = line.leading_to([name for name in wanted if name not in known], known)
        return line.cpu.compute(nodes, {**line.feeds, **known}, wanted, compute)

    @staticmethod
    def _stretch(skeleton: Skeleton, nodes: Sequence[Node], most: float = np.inf) -> changes.Stretch:
        line, cores = skeleton.line, skeleton.cores_among(nodes)
        stored, constants, steps = line.model.constants, {}, {}
        for name in dict.fromkeys(name for node in cores for name in node.reads if name in skeleton.constant):
            way = line.leading_to([name])
            if all(stored[source].size <= most for source in free_names(way, [name])):
                constants[name] = operands([name], line.compute([name]) if way else stored)[0]
                scales = (stored.get(node.inputs[1]) for node in way if node.op == "DequantizeLinear")
                steps[name] = max((float(np.abs(scale).max()) for scale in scales if scale is not None), default=0.0)
        return changes.Stretch(cores, constants, steps)
