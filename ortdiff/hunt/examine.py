"""Run one random graph, node by node and as shipped, and say in what way it fails."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from ortdiff.errors import CannotRun, TargetFailed
from ortdiff.evidence import TargetError
from ortdiff.findings import DEFECTS, Finding
from ortdiff.hunt.sketch import Drawn
from ortdiff.judge.observation import Coarseness, Observation, charge
from ortdiff.judge.ruling import judge
from ortdiff.judge.wgsl import precision_of
from ortdiff.model.graph import Node, Value
from ortdiff.model.piece import Piece
from ortdiff.observe.cases import Case
from ortdiff.observe.cpu import ModelCpu
from ortdiff.observe.execute import run_on_target, succeeded
from ortdiff.observe.failures import brief
from ortdiff.observe.ledger import Requests
from ortdiff.observe.line import Line
from ortdiff.observe.lockstep import walk
from ortdiff.results import NodeReport
from ortdiff.targets.base import Outcome, Target

Fate: TypeAlias = Literal["target", "cpu", "refused", "spoiled"]  # the last: a neighbour failed first

# The runtime has no kernel for it on the CPU either, or is older than this use of the op.
_UNKNOWN = re.compile(
    "Could not find an implementation|not a registered|No Op registered|Unrecognized attribute|is an invalid model"
    "|Type Error|is till opset|Kernel not found|Failed to find kernel|Provider type for .* is not set"
)
_UNSUPPORTED = re.compile(r"unsupported|not (\w+ ){0,2}(support|implement)|only (\w+ )?support|supported only", re.I)
_CRASHED = re.compile(r"process crashed|page crashed|runtime hung|Aborted\(|device (is |was )?lost", re.IGNORECASE)
_PREAMBLE = re.compile(".*(Status Message|ERROR_MESSAGE|WebGPU reports):")
_TELLING_WORDS = 12  # later ones are advice, or quote a shader
_CPU_IS_OFF = ("reference/cpu-kernel", "reference/resize")
_ALIKE = {"fault/not-finite": "fault/wrong-values"}  # what an element holds that was never written is chance


@dataclass(frozen=True)
class Failure:
    drawn: Drawn
    finding: Finding
    report: NodeReport  # of the recipe's node

    @property
    def is_error(self) -> bool:
        return isinstance(self.finding.evidence, TargetError)

    @property
    def rule(self) -> str:
        return _ALIKE.get(self.finding.rule, self.finding.rule)

    @property
    def symptom(self) -> str:
        """What stays the same while a defect shrinks."""
        if not isinstance(error := self.finding.evidence, TargetError):
            return self.rule + " as shipped" * self.finding.only_as_shipped
        own = {word for node in self.drawn.model.graph.nodes for word in (node.op, "token")}
        words = re.findall("[A-Za-z]{3,}", _PREAMBLE.sub("", error.error))
        return " ".join([word for word in words if word not in own][:_TELLING_WORDS])


@dataclass(frozen=True)
class Examined:
    fate: Fate
    failure: Failure | None = None


class _Impatient(Target):
    """It ends the walk at the first error, which would otherwise restart the target thrice to be sure of the node."""

    def __init__(self, target: Target) -> None:
        self._target, self.name, self.capabilities = target, target.name, target.capabilities

    def run(self, piece: Piece, feeds: Mapping[str, Value]) -> Outcome:
        return succeeded(self._target.run(piece, feeds), self._target)


def examine(drawn: Drawn, target: Target, *, is_thorough: bool = False) -> Examined:
    """Only the recipe's node is in question: its neighbours have recipes of their own.

    An error is put down to it, unless the examination `is_thorough`.
    """
    cpu, node = ModelCpu(drawn.model), drawn.nodes[0]
    walker = target if is_thorough and drawn.has_neighbours else _Impatient(target)
    try:
        ledger = walk(drawn.model, walker, drawn.feeds, Requests(cpu=lambda _: cpu)).ledger
    except CannotRun:
        return Examined("spoiled")
    except TargetFailed as failed:
        if is_thorough:
            target.require_working()
        report = NodeReport(node.name, node.op, "target", "fault", [])
        return _examined(drawn, _thrown([node], failed), report)
    report, own = ledger.nodes[node.index], set(drawn.nodes)
    # Our own kernels use the adapter's arithmetic on purpose, so a flip at a boundary says nothing against them.
    kinds = DEFECTS if target.capabilities.is_runtime else ("fault",)
    defects = [case for case in ledger.cases if case.finding.kind in kinds]
    cpu_errors = [case for case in ledger.cases if case.finding.rule in _CPU_IS_OFF]
    case = next((case for case in (*defects, *cpu_errors) if not own.isdisjoint(case.nodes)), None)
    if report.ran_on == "cpu":
        return Examined("cpu")
    if defects and not case:
        return Examined("spoiled")
    is_steady = all(each.finding.kind == "hazard" for each in ledger.cases)  # or else the outputs differ anyway
    if is_steady and target.capabilities.is_runtime and drawn.model.graph.nodes[1:]:
        case = _as_shipped(drawn, target, cpu)
    return _examined(drawn, case, report) if case else Examined("target")


def _thrown(nodes: Sequence[Node], failed: TargetFailed) -> Case:
    return Case.of(charge("fault/target-error", nodes, TargetError(brief(str(failed))), size=1.0))


def _examined(drawn: Drawn, case: Case, report: NodeReport) -> Examined:
    finding = case.finding
    if isinstance(error := finding.evidence, TargetError):
        if _UNKNOWN.search(error.error):
            return Examined("refused")
        if _CRASHED.search(error.error):
            finding = replace(finding, rule="fault/crash")
        elif _UNSUPPORTED.search(error.error):
            finding = replace(finding, rule="fault/unsupported")
    return Examined("target", Failure(drawn, finding, report))


def _as_shipped(drawn: Drawn, target: Target, cpu: ModelCpu) -> Case | None:
    """Every node is right by itself. Fusion and the reuse of buffers may yet spoil the outputs."""
    model, nodes, outputs = drawn.model, drawn.model.graph.nodes, drawn.model.graph.outputs
    try:
        actual = {**model.constants, **drawn.feeds, **run_on_target(model, target, nodes, drawn.feeds, outputs)}
    except TargetFailed as failed:
        return _thrown(nodes, failed).changed(only_as_shipped=True)
    exact, line = cpu.compute(nodes, drawn.feeds, outputs), Line(model, nodes, drawn.feeds, cpu)
    coarseness = Coarseness(precision_of(*actual.values()))
    for name in outputs:
        if fault := judge(Observation(line.leading_to([name]), [name], actual, exact, coarseness), cpu).fault:
            return Case.of(fault).changed(only_as_shipped=True)
    return None
