"""Takes each node through the judge, and keeps its figures and findings. A node that runs again keeps its worst."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ortdiff.findings import CAUSES, VERDICTS, Placement, Verdict, gravest
from ortdiff.judge.compare import compare, described
from ortdiff.judge.metrics import Figures
from ortdiff.judge.observation import Charge, Observation, Ruling
from ortdiff.judge.tolerance import Tolerance
from ortdiff.judge.wgsl import Precision
from ortdiff.model.graph import Model, Node, Value, free_names
from ortdiff.observe.cases import Case, Witness, by_cause
from ortdiff.observe.cpu import ModelCpu
from ortdiff.observe.detail import describe
from ortdiff.requirement import Requirement
from ortdiff.results import CountingNodes, NodeDetail, NodeReport, Progress, TensorReport, severity
from ortdiff.user_measures import UserMeasure

MAX_WITNESSES = 16
_MAX_DETAILS = 24


@dataclass(frozen=True)
class Requests:
    """What the user asked for."""

    tolerance_for: Callable[[str, str], tuple[float | None, float | None]] = lambda name, op: (None, None)
    requirements: Sequence[Requirement] = ()
    wants_detail: Callable[[str], bool] = lambda name: False
    is_waived: Callable[[str, str], bool] = lambda name, op: False  # for the outputs that drift from it
    seed: int = 0
    fp16: bool = False
    budget: bool = False
    progress: Progress = lambda task, done, total: None
    cpu: Callable[[Model], ModelCpu] = ModelCpu  # the reference
    measures: Sequence[UserMeasure] = ()


class Ledger:
    """For one input set on one target."""

    def __init__(self, model: Model, requests: Requests) -> None:
        self.model, self.requests = model, requests
        self.nodes: dict[int, NodeReport] = {}
        self.smallest_rtol = 0.0  # that the tensors beyond a given tolerance need
        self.has_finite_floats: bool | None = None  # whether any that were computed are; None if there were none
        self._cases: dict[tuple[str, str | None], Case] = {}
        self._causes: set[object] = set()
        self._total = sum(1 for _ in model.graph.all_nodes())

    @property
    def cases(self) -> list[Case]:
        return by_cause(self._cases.values())

    def tolerance(self, node: Node | None, name: str, precision: Precision) -> Tolerance:
        atol, rtol = self.requests.tolerance_for(node.name, node.op) if node else self.requests.tolerance_for(name, "")
        return Tolerance(atol, rtol, precision)

    def measure(
        self, node: Node, name: str, actual: Value, expected: Value, precision: Precision, figures: Figures | None
    ) -> TensorReport:
        own_name = self.model.own_names.get(name, name)
        report, smallest_rtol = compare(own_name, actual, expected, self.tolerance(node, name, precision), figures)
        self.smallest_rtol = max(self.smallest_rtol, smallest_rtol)
        return report

    def unmeasured(self, name: str, expected: Value) -> TensorReport:
        return described(self.model.own_names.get(name, name), expected)

    def enter(self, node: Node, ran_on: Placement, tensors: list[TensorReport], iteration: int | None) -> None:
        """A node that neither side computes by itself: control flow, a constant or a seeded input."""
        self._keep(node, self._report(node, ran_on, tensors, iteration))

    def record(
        self, observation: Observation, ruling: Ruling, tensors: list[TensorReport], iteration: int | None, healed: bool
    ) -> None:
        node = observation.nodes[-1]
        report = self._report(node, observation.placement, tensors, iteration)
        report.healed = healed
        if ruling.inconclusive:
            report.verdict = gravest([report.verdict, "inconclusive"])
        for name, tensor in zip(node.writes, tensors, strict=True):
            if name in observation.seen and observation.replayed is not None and observation.error is None:
                tensor.local_error = ruling.local_errors.get(name, 0.0)
        is_new = [self.file(charge, _witness(observation, charge, self.model)) for charge in ruling.charges]
        if self.requests.wants_detail(node.name) or (any(is_new) and len(self._causes) <= _MAX_DETAILS):
            report.detail = _detail(observation, report)
        if not self.has_finite_floats and not observation.history.is_bookkeeping:
            self._note_floats(observation.expected[name] for name in node.writes if observation.expected)
        self._keep(node, report, is_charged=any(charge.finding.kind in CAUSES for charge in ruling.charges))

    def file(self, charge: Charge, witness: Witness | None = None) -> bool:
        """Whether it is the first of its cause."""
        case = Case.of(charge)
        is_new, key = case.cause not in self._causes, (case.finding.rule, case.finding.tensor)
        self._causes.add(case.cause)
        if is_new and sum(kept.witness is not None for kept in self._cases.values()) < MAX_WITNESSES:
            case = replace(case, witness=witness)
        if earlier := self._cases.get(key):  # in a loop, where the elements of one iteration say little
            worse = max(earlier, case, key=lambda case: case.finding.size or 0.0)
            case = replace(worse, wrong=None, witness=earlier.witness)
        self._cases[key] = case
        return is_new

    def place(self, node: Node, ran_on: Placement) -> None:
        """For a node that could only be seen together with a later one."""
        if report := self.nodes.get(node.index):
            report.ran_on = ran_on

    def mark_healed(self, node: Node) -> None:
        self.nodes[node.index].healed = True

    def _report(self, node: Node, ran_on: Placement, tensors: list[TensorReport], iteration: int | None) -> NodeReport:
        verdict: Verdict = "ok" if all(tensor.within_tolerance for tensor in tensors) else "inherited"
        producers = self.model.producers
        parents = list(dict.fromkeys(producers[name].name for name in node.reads if name in producers))
        return NodeReport(
            node.name,
            node.op,
            ran_on,
            "unchecked" if ran_on == "cpu" else verdict,
            tensors,
            node.scope,
            iteration,
            parents,
        )

    def _keep(self, node: Node, report: NodeReport, is_charged: bool = False) -> None:
        if node.index < 0:  # an If's output, spliced in
            return
        if earlier := self.nodes.get(node.index):
            report = worse_run(earlier, report, prefer_later=is_charged and not earlier.healed)
        self.nodes[node.index] = report
        self.requests.progress(CountingNodes("comparing"), len(self.nodes), self._total)

    def _note_floats(self, values: Iterable[Value]) -> None:
        for value in values:
            if isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.size:
                self.has_finite_floats = self.has_finite_floats or bool(np.isfinite(value).any())


def worse_run(earlier: NodeReport, later: NodeReport, *, prefer_later: bool = False) -> NodeReport:
    """One report for two runs of a node."""
    is_later_worse = prefer_later or (not earlier.healed and _badness(later) > _badness(earlier))
    worst, other = (later, earlier) if is_later_worse else (earlier, later)
    return replace(
        worst,
        verdict=gravest([worst.verdict, other.verdict]),
        ran_on=max(worst.ran_on, other.ran_on, key=("host", "target", "cpu").index),
        outputs=[max(pair, key=tensor_badness) for pair in zip(worst.outputs, other.outputs, strict=True)],
        healed=worst.healed or other.healed,
        detail=worst.detail or other.detail,
    )


def tensor_badness(tensor: TensorReport) -> tuple[bool, bool, float]:
    return not tensor.within_tolerance, severity(tensor) == math.inf, tensor.atol or 0.0


def _badness(report: NodeReport) -> tuple[int, tuple[bool, bool, float]]:
    return -VERDICTS.index(report.verdict), max(map(tensor_badness, report.outputs), default=(False, False, 0.0))


def _witness(observation: Observation, charge: Charge, model: Model) -> Witness | None:
    if charge.finding.kind not in CAUSES:
        return None
    trail = list(observation.history.trail)
    nodes = (
        [*trail[trail.index(charge.nodes[0]) :], *observation.nodes] if charge.nodes[0] in trail else observation.nodes
    )
    return Witness(nodes, {name: observation.actual[name] for name in free_names(nodes) if name not in model.constants})


def _detail(observation: Observation, report: NodeReport) -> NodeDetail | None:
    node, actual, expected = observation.nodes[-1], observation.actual, observation.expected or {}
    name, tensor = max(
        zip(node.writes, report.outputs, strict=True), key=lambda pair: (pair[1].local_error or 0, severity(pair[1]))
    )
    wanted, got, again = expected[name], actual.get(name), (observation.replayed or {}).get(name)
    if not (isinstance(wanted, np.ndarray) and isinstance(got, np.ndarray)):
        return None
    inputs = [actual.get(source, expected.get(source)) for source in node.inputs]
    return describe(node, inputs, wanted, again if isinstance(again, np.ndarray) else None, got, tensor.name)
