"""What a comparison found. The fields are those of the JSON report."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, get_args

from ortdiff.findings import Placement

Kind: TypeAlias = Literal["fault", "boundary", "output", "unchecked", "drift", "amplifier", "reference", "hazard"]
Verdict: TypeAlias = Kind | Literal["inherited", "inconclusive", "ok"]

KINDS: tuple[Kind, ...] = get_args(Kind)  # the gravest first
FORMAT = 1  # of the JSON report: fields may be added, never renamed or removed


@dataclass
class TensorReport:
    """End-to-end figures. They are None where none exists: unequal shapes, no finite pair, nothing computed."""

    name: str
    shape: list[int] | None  # the reference's; None for a value that is no tensor
    dtype: str
    atol: float | None = None
    rtol: float | None = None
    avg_diff: float | None = None
    median_diff: float | None = None
    nonfinite: int = 0  # pairs that disagree and are not both finite
    error: float | None = None  # atol as a share of the reference's largest magnitude, mask values aside
    local_error: float | None = None  # the same against the node replayed on the target's inputs
    within_tolerance: bool = True


def severity(tensor: TensorReport) -> float:
    """Its `error`; infinite for a tensor that holds a stray NaN or has another shape."""
    if tensor.nonfinite or (tensor.atol is None and not tensor.within_tolerance):
        return math.inf
    return tensor.error if tensor.error is not None else tensor.atol or 0.0


@dataclass
class TensorRange:
    """The span of one tensor's finite values."""

    name: str
    shape: list[int] | None  # None for a value that is no tensor
    dtype: str
    low: float | None = None
    high: float | None = None
    nonfinite: int = 0


@dataclass
class Element:
    """One element on both sides. Values are text, since JSON has no NaN and its readers round large integers."""

    index: list[int]
    reference: str
    target: str
    ulps: int | None = None  # steps of the target's dtype between them


@dataclass
class Bin:
    label: str
    count: int


@dataclass
class HeatMap:
    """The largest error in each cell, as a level from 0 (none) to 9 (the worst); `!` is a non-finite mismatch."""

    rows: list[str]
    vertical: str  # what each direction spans
    horizontal: str


@dataclass
class NodeDetail:
    """A close look at one node's worst output."""

    tensor: str = ""
    attributes: dict[str, str] = field(default_factory=dict)
    inputs: list[TensorRange] = field(default_factory=list)  # the target's
    reference: TensorRange | None = None
    target: TensorRange | None = None
    total_error: float | None = None  # largest |target − reference|
    local_error: float | None = None  # largest |target − replayed|, replayed being the CPU on the target's inputs
    inherited_error: float | None = None  # largest |replayed − reference|
    basis: Literal["local", "end to end"] = "end to end"  # which error the fields below describe
    where: str = ""  # in words
    worst: list[Element] = field(default_factory=list)
    histogram: list[Bin] = field(default_factory=list)  # of errors as a share of the tensor's largest magnitude
    heat_map: HeatMap | None = None


@dataclass
class NodeReport:
    name: str  # unique in the report
    op: str
    ran_on: Placement
    verdict: Verdict
    outputs: list[TensorReport]
    scope: str = ""
    iteration: int | None = None  # the worst one, for a node in a Loop or Scan body
    parents: list[str] = field(default_factory=list)  # the nodes that produce its inputs
    healed: bool = False  # the target went on with the reference's tensors, so the figures restart here
    detail: NodeDetail | None = None  # for the nodes of findings, and those asked for


@dataclass
class Finding:
    kind: Kind
    nodes: list[str]  # the few to blame; for `unchecked` and `drift`, all that it concerns
    message: str
    fix: str | None = None
    size: float | None = None  # how bad, comparable between runs: an error as a share of the range, or a count
    count: int = 1  # occurrences of this pattern
    tensor: str | None = None  # the tensor concerned
    elements: list[int] = field(default_factory=list)  # flat indices that flipped or may flip
    remarks: list[str] = field(default_factory=list)  # second opinion, workaround, reproducer
    fails: bool = False  # set by the gate
    excused: str | None = None  # the waiver or baseline that keeps it from failing


@dataclass
class Report:
    model: str
    reference: str  # "onnxruntime 1.32.0"
    target: str  # "wgpu"
    target_description: str  # "Apple M2, Metal"
    nodes: list[NodeReport]  # in execution order
    findings: list[Finding]
    outputs: list[TensorReport] = field(default_factory=list)  # the graph's, as shipped and never healed
    notes: list[str] = field(default_factory=list)
    against: str | None = None  # the second model
    simulation: str | None = None  # --arithmetic

    @property
    def passed(self) -> bool:
        return not any(finding.fails for finding in self.findings)

    def __str__(self) -> str:
        """The terminal report, without colour."""
        from ortdiff.report import lines, terminal

        return lines.unstyled(terminal.render(self, lines.PIPED_WIDTH))

    def to_dict(self) -> dict[str, Any]:
        """The JSON report, as plain Python values."""
        return {"format": FORMAT, "passed": self.passed, **_plain(self)}


_AS_IS = {str, int, bool, type(None)}


def _plain(value: Any) -> Any:
    """Like `dataclasses.asdict`, several times as fast, and with None for a figure that JSON cannot hold."""
    if type(value) in _AS_IS:
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    if hasattr(value, "tolist"):  # a numpy value
        return _plain(value.tolist())
    members = value if isinstance(value, dict) else vars(value)
    return {key: item if type(item) in _AS_IS else _plain(item) for key, item in members.items()}
