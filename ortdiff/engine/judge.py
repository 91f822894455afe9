"""Judges one node once both sides have run it: made here, amplified here, or inherited."""

import enum
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ortdiff.analysis import boundaries, fp16, hazards, ops, steps
from ortdiff.analysis.allowance import is_float
from ortdiff.analysis.amplifiers import amplification
from ortdiff.analysis.detail import describe
from ortdiff.analysis.metrics import identical
from ortdiff.analysis.trail import Trail, find_trail
from ortdiff.analysis.verdict import LocalVerdict, judge_locally
from ortdiff.analysis.wgsl import precision_of
from ortdiff.engine.execute import Values, inputs_of, outputs_of
from ortdiff.engine.ledger import Ledger, gravest
from ortdiff.findings import Placement
from ortdiff.model.graph import Graph, Model, Node, Value
from ortdiff.report.data import Finding, NodeReport, Verdict, severity
from ortdiff.targets.reference import CannotRun, Reference, run_by_the_book

Examine: TypeAlias = Callable[[Trail], tuple[list[Value], LocalVerdict]]


class Remedy(enum.Enum):
    NONE = enum.auto()
    HEAL = enum.auto()  # give the target the reference's outputs of this node
    RESTART = enum.auto()  # the sides have parted ways: give the target every live tensor of the reference
    CORRECT_REFERENCE = enum.auto()


@dataclass
class Ruling:
    remedy: Remedy = Remedy.NONE
    defect: Finding | None = None  # a fault or a boundary error


class Judge:
    def __init__(self, model: Model, reference: Reference, ledger: Ledger, expected: Values, actual: Values) -> None:
        self._model, self._reference, self._ledger = model, reference, ledger
        self._expected, self._actual = expected, actual
        self.errors: dict[str, float] = {}  # of the target's tensors, end to end
        self._inexact: set[Node] = set()  # the nodes that made a local error
        self._last_inexact: dict[str, Node] = {}  # for a tensor, the nearest of those on the way of its largest error
        self._from_shapes = {name for name, value in model.constants.items() if not is_float(value)}
        nodes = [node for node in model.graph.all_nodes() if steps.operand_positions(node)]
        self.trails = {node: find_trail(node, model.producers) for node in nodes}

    def reads(self, node: Node) -> list[str]:
        """Every tensor that must still be there when the node is judged."""
        on_trails = [earlier for step in (node, *node.inner_nodes()) for earlier in self.trails.get(step, ())]
        return [*node.reads, *(name for earlier in on_trails for name in (*earlier.reads, *earlier.writes))]

    def enter(self, node: Node, body: Graph) -> None:
        """The body's inputs have just been bound."""
        for name in body.inputs:
            self.errors[name] = severity(self._ledger.compare(node, name, self._actual[name], self._expected[name]))
        if node.op == "Loop":
            self._from_shapes.update(body.inputs[:2])  # the counter and the condition

    def record_given(self, node: Node, iteration: int | None) -> None:
        """For a node that neither side computes by itself: control flow, a constant or a seeded input."""
        self._close(node, self._measure(node, "host", iteration), Ruling(), [], None)

    def judge(self, node: Node, placement: Placement, iteration: int | None, examine: Examine | None = None) -> Ruling:
        report, trail = self._measure(node, placement, iteration), self._trail(node)
        ruling, findings, replayed = Ruling(), list[Finding](), None
        if all(self._actual.get(name) is self._expected[name] for name in node.writes):
            for tensor in report.outputs:
                tensor.local_error = 0.0
        else:
            try:
                replayed, local = (examine or self._replay)(trail)
            except CannotRun:  # an inherited error, such as an index out of range, stops the CPU too
                ruling = Ruling(Remedy.RESTART)
            else:
                ruling, findings = self._rule(trail, report, replayed, local)
        self._close(node, report, ruling, findings + self._look_ahead(trail), replayed)
        return ruling

    def examine(self, trail: Trail, replayed: list[Value]) -> LocalVerdict:
        inputs, actual = inputs_of(trail.step, self._actual), outputs_of(trail.step, self._actual)
        return judge_locally(trail, inputs, actual, replayed, self._by_the_book)

    def judge_failure(self, node: Node, error: str, iteration: int | None) -> Ruling:
        """The target could not run the node."""
        report = self._measure(node, "target", iteration)
        try:
            self._reference.run(node, inputs_of(node, self._actual))
        except CannotRun:
            ruling, findings = Ruling(Remedy.RESTART), []
        else:
            fault = Finding("fault", [node.name], f"the target failed here: {error}", size=1.0, tensor=node.writes[0])
            ruling, findings = Ruling(Remedy.HEAL), [fault]
        self._close(node, report, ruling, findings, None)
        return ruling

    def _look_ahead(self, trail: Trail) -> list[Finding]:
        node = trail.step
        outputs = outputs_of(node, self._expected)
        if self._ledger.requests.fp16 and (why := fp16.why_unfit(node, trail.inputs(node), outputs)):
            self._ledger.unfit_for_fp16.setdefault(node.name, why)
        hazard = hazards.may_be_hazard(node, trail.nodes) and hazards.find_hazard(trail)
        return [hazard] if hazard else []

    def _trail(self, node: Node) -> Trail:
        nodes = self.trails.get(node, [])
        results = [self._actual.get(earlier.outputs[0]) for earlier in nodes if earlier.op not in ops.CASTING]
        precision = precision_of(*results, *inputs_of(node, self._actual)[: len(steps.operand_positions(node))])
        return Trail(node, nodes, self._expected, precision, self._reference.run)

    def _measure(self, node: Node, placement: Placement, iteration: int | None) -> NodeReport:
        tensors = []
        for name in node.writes:
            actual, expected = self._actual.get(name), self._expected[name]
            if isinstance(actual, np.ndarray) and isinstance(expected, np.ndarray) and identical(actual, expected):
                actual = self._actual[name] = expected  # saves memory, and tells readers that nothing differs
            tensors.append(self._ledger.compare(node, name, actual, expected))
            self.errors[name] = severity(tensors[-1])
        ran_on = "host" if self._is_bookkeeping(node) and placement == "cpu" else placement
        verdict: Verdict = "ok" if all(tensor.within_tolerance for tensor in tensors) else "inherited"
        verdict = "unchecked" if ran_on == "cpu" else verdict
        return NodeReport(node.name, node.op, ran_on, verdict, tensors, node.scope, iteration)

    def _is_bookkeeping(self, node: Node) -> bool:
        """Views, containers and arithmetic on shapes, which no runtime is expected to run on the GPU."""
        outputs = outputs_of(node, self._expected)
        is_integer = all(isinstance(value, np.ndarray) and value.dtype.kind in "biu" for value in outputs)
        if node.op in ops.SHAPE_READERS or (is_integer and self._from_shapes.issuperset(node.reads)):
            self._from_shapes.update(node.writes)
            return True
        return node.op in ops.VIEWS or node.op.startswith(("Sequence", "Optional"))

    def _replay(self, trail: Trail) -> tuple[list[Value], LocalVerdict]:
        node, inputs = trail.step, inputs_of(trail.step, self._actual)
        replayed = outputs_of(node, self._expected) if self._same_inputs(node) else self._reference.run(node, inputs)
        return replayed, self.examine(trail, replayed)

    def _same_inputs(self, node: Node) -> bool:
        return all(self._actual[name] is self._expected[name] for name in node.reads)

    def _rule(
        self, trail: Trail, report: NodeReport, replayed: list[Value], local: LocalVerdict
    ) -> tuple[Ruling, list[Finding]]:
        node = trail.step
        inputs, actual = inputs_of(node, self._actual), outputs_of(node, self._actual)
        self._note_local_errors(node, report, local)
        finding = local.finding
        if finding and finding.kind in ("fault", "reference"):
            return Ruling(Remedy.HEAL if finding.kind == "fault" else Remedy.CORRECT_REFERENCE), [finding]

        if not (finding and finding.kind == "boundary") and not self._same_inputs(node) and steps.is_step(node, inputs):
            suspect = self._last_inexact.get(self._worst_input(node))
            finding = boundaries.inherited_flips(trail, self._actual, replayed, self._inexact, suspect) or finding
        error_out = max(self.errors[name] for name in node.writes)
        error_in = self.errors.get(worst := self._worst_input(node), 0.0)
        # A wrong index is no small error.
        has_cause = is_float(self._actual[worst]) if error_in else any(local.errors.values())
        if finding is None and has_cause:
            finding = amplification(node, inputs, error_in, error_out, precision_of(*inputs, *actual))
        remedy = Remedy.NONE
        if error_out == math.inf:
            remedy = Remedy.HEAL if any(tensor.nonfinite for tensor in report.outputs) else Remedy.RESTART
        return Ruling(remedy), [finding] if finding else []

    def _by_the_book(self, node: Node, inputs: Sequence[Value]) -> list[Value] | None:
        return run_by_the_book(node, inputs, self._model.opsets)

    def _worst_input(self, node: Node) -> str:
        return max(node.reads, key=lambda name: self.errors.get(name, 0.0), default="")

    def _note_local_errors(self, node: Node, report: NodeReport, local: LocalVerdict) -> None:
        for name, tensor in zip(node.writes, report.outputs, strict=True):
            tensor.local_error = local.errors.get(node.outputs.index(name), 0.0)
        if local.inconclusive:
            report.verdict = gravest(report.verdict, "inconclusive")
        if any(local.errors.values()):
            self._inexact.add(node)
            self._last_inexact.update(dict.fromkeys(node.writes, node))
        elif earlier := self._last_inexact.get(self._worst_input(node)):
            self._last_inexact.update(dict.fromkeys(node.writes, earlier))

    def _close(
        self, node: Node, report: NodeReport, ruling: Ruling, findings: list[Finding], replayed: list[Value] | None
    ) -> None:
        report.healed = ruling.remedy in (Remedy.HEAL, Remedy.RESTART)
        is_first_of_its_kind = False
        for finding in findings:
            report.verdict = gravest(report.verdict, finding.kind)
            kept = file_finding(self._ledger, node, finding)
            is_first_of_its_kind |= kept is finding
            if finding.kind in ("fault", "boundary"):
                ruling.defect = kept
        if self._ledger.wants_detail(node, is_first_of_its_kind):
            add_detail(report, node, self._expected, self._actual, replayed)
        self._ledger.record(node, report)


def file_finding(ledger: Ledger, node: Node, finding: Finding) -> Finding:
    """Defects stand alone; lesser findings are gathered by op."""
    return ledger.add(finding, None if finding.kind in ("fault", "boundary") else (node.op, finding.fix))


def add_detail(
    report: NodeReport, node: Node, expected: Values, actual: Values, replayed: Sequence[Value] | None
) -> None:
    worst = max(
        range(len(node.writes)), key=lambda i: (report.outputs[i].local_error or 0, severity(report.outputs[i]))
    )
    name = node.writes[worst]
    if isinstance(expected[name], np.ndarray) and isinstance(actual.get(name), np.ndarray):
        again = replayed[node.outputs.index(name)] if replayed else None
        inputs = [actual.get(input_name, expected.get(input_name)) for input_name in node.inputs]
        report.detail = describe(node, inputs, expected[name], again, actual[name], report.outputs[worst].name)
