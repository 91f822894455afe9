"""A comparison as its readers get it. The fields are those of the JSON report."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ortdiff.evidence import Evidence
from ortdiff.findings import Action, Finding, Harmless, Kind, Setting, Workaround
from ortdiff.gate.decision import Decision
from ortdiff.hunts import Hunt
from ortdiff.report import advice, lines, renderer, sentences
from ortdiff.results import FORMAT, BudgetEntry, Generation, NodeReport, OutputReport, TargetReport


@dataclass
class FindingReport:
    """A finding with its words and the gate's decision."""

    kind: Kind
    nodes: list[str]
    message: str
    fix: str | None = None
    size: float | None = None
    count: int = 1
    tensor: str | None = None
    elements: list[int] = field(default_factory=list)
    remarks: list[str] = field(
        default_factory=list
    )  # the gate's objections, cause, second opinion, workaround, reproducer
    fails: bool = False
    excused: str | None = None  # the waiver or baseline that keeps it from failing
    rule: str = ""
    evidence: Evidence | None = None
    action: Action | None = None  # the typed form of `fix`
    effect: float | None = None
    harmless: Harmless | None = None
    target: str | None = None
    input_set: int | None = None
    after_sets: list[int] = field(default_factory=list)  # it shows only once these have run on the same session
    workaround: Setting | None = None  # the runtime's settings that repair the outputs, or help
    ops: list[str] = field(default_factory=list)  # the op types of its nodes
    incomplete: bool = False  # it says what could not be checked, and fails only in CI

    @classmethod
    def of(cls, finding: Finding, decision: Decision) -> "FindingReport":
        remarks = [*map(advice.objection, decision.objections), *map(sentences.remark, finding.remarks)]
        same = ("size", "count", "tensor", "rule", "evidence", "effect", "harmless", "target", "input_set")
        found = (said.tried[0] for said in finding.remarks if isinstance(said, Workaround) and said.result != "none")
        return cls(
            finding.kind,
            list(finding.nodes),
            sentences.message(finding),
            advice.fix(finding),
            elements=list(finding.elements),
            remarks=remarks,
            after_sets=list(finding.after_sets),
            fails=decision.fails,
            incomplete=decision.is_incomplete,
            excused=advice.excuse(decision.excuse) if decision.excuse else None,
            action=finding.fix.action if finding.fix else None,
            workaround=next(found, None),
            **{name: getattr(finding, name) for name in same},
        )


@dataclass
class Report:
    model: str
    reference: str  # "onnxruntime 1.32.0"
    target: str  # "wgpu"; the first, where two were run
    target_description: str  # "Apple M2, Metal"
    nodes: list[NodeReport]  # in execution order
    findings: list[FindingReport]
    outputs: list[OutputReport] = field(default_factory=list)  # the graph's, as shipped and never healed
    notes: list[str] = field(default_factory=list)
    against: str | None = None  # the second model
    simulation: str | None = None  # --arithmetic
    targets: Sequence[TargetReport] = ()
    input_sets: Sequence[str] = ()  # their names, if there are several
    budget: list[BudgetEntry] | None = None
    generation: Generation | None = None
    command: str | None = None  # of `ortdiff fix`, where findings have a rewrite
    hunt: Hunt | None = None

    def __post_init__(self) -> None:
        ops = {node.name: node.op for node in self.nodes}
        for finding in self.findings:
            finding.ops = finding.ops or list(dict.fromkeys(ops[name] for name in finding.nodes if name in ops))

    @property
    def status(self) -> int:
        """Of the command line: 2 if all that keeps it from passing is a check that could not be made."""
        return min((2 if finding.incomplete else 1 for finding in self.findings if finding.fails), default=0)

    @property
    def passed(self) -> bool:
        return not any(finding.fails for finding in self.findings)

    def __str__(self) -> str:
        """The terminal report, without colour."""
        return lines.unstyled(renderer("terminal")(self, lines.PIPED_WIDTH))

    def to_dict(self) -> dict[str, Any]:
        """The JSON report, as plain Python values."""
        fields = {key: value for key, value in plain_data(self).items() if key != "command"}  # it holds local paths
        return {"format": FORMAT, "passed": self.passed, **fields}


_AS_IS = {str, int, bool, type(None)}


def plain_data(value: Any) -> Any:
    """Like `dataclasses.asdict`, several times as fast, and with None for a figure that JSON cannot hold."""
    if type(value) in _AS_IS:
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, (list, tuple)):
        return [plain_data(item) for item in value]
    if hasattr(value, "tolist"):  # a numpy value
        return plain_data(value.tolist())
    members = value if isinstance(value, dict) else vars(value)
    return {key: item if type(item) in _AS_IS else plain_data(item) for key, item in members.items()}
