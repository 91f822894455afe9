"""What a comparison measured. The fields are those of the JSON report."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from ortdiff.findings import Finding, Placement, Verdict

FORMAT = 1  # of the JSON report: fields may be added, never renamed or removed

Holds = Literal["values", "logits", "probabilities", "log-probabilities", "scores", "audio", "classes", "whole-numbers"]

Progress = Callable[[str, int, int], object]  # what is being done, how much of it is, and of how much; 0 if unknown


class CountingNodes(str):
    """A task whose figures are the nodes that have been compared."""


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


@dataclass
class Measures:
    """How alike two outputs are, as their users mean it. A measure that does not apply is None."""

    cosine: float | None = None
    top1: float | None = None
    kl: float | None = None
    spectral_db: float | None = None


@dataclass(frozen=True)
class PartReport:
    """A part of an output that has a scale or a kind of its own, such as the scores beside a detector's boxes."""

    index: str  # "[:, 4:84]"
    holds: Holds
    measures: Measures
    distance: float | None


@dataclass(frozen=True)
class UserMeasureReport:
    """A function of `--measure`, over the input sets. None where it could not be computed."""

    name: str
    worst: float | None
    mean: float | None
    sets: int = 1


@dataclass
class OutputReport(TensorReport):
    """A graph output as shipped, without the positions of padding, against a reference that follows its ties."""

    measures: Measures = field(default_factory=Measures)  # of an output with parts, each is the worst part's
    distance: float | None = None  # the relative error in the L2 norm; None for a stray NaN or another shape
    floor: float | None = None  # the same, of the reference under float32 rounding noise, where that was measured
    conversion: float | None = None  # the same, of the second model on any CPU: the part that is not the target's
    is_cache: bool = False
    holds: Holds = "values"
    parts: list[PartReport] = field(default_factory=list)
    ties: int = 0  # the decisions on the way to it, or in it, that rounding made differently
    is_empty: bool = False  # on both sides, in every input set
    user_measures: list[UserMeasureReport] = field(default_factory=list)  # those that read it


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
    row_starts: list[int]  # the index at which each row of cells begins
    column_starts: list[int]
    largest: float  # the finite error of level 9; level 1 reaches up to a thousandth of it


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


@dataclass(frozen=True)
class BudgetEntry:
    nodes: tuple[str, ...]
    ops: tuple[str, ...]
    share: float  # of the outputs' error, that goes when these nodes are exact


@dataclass(frozen=True)
class TargetReport:
    name: str
    description: str  # runtime, version and adapter; if it was not checked, why
    checked: Literal["nodes", "outputs"] | None


@dataclass(frozen=True)
class NearTie:
    """A step at which the target chose another token, though its logits were within tolerance."""

    step: int
    margin: float  # by which the reference's logit for its own token exceeds that for the target's


@dataclass(frozen=True)
class FarPosition:
    """One more step, at a position that only a long text reaches."""

    position: int
    error: float | None
    is_wrong: bool


@dataclass(frozen=True)
class Generation:
    """Greedy decoding of one text on both sides. Steps are counted from 0; each gives one new token."""

    reference: list[int]
    target: list[int]  # what it chose at each step. Up to `first_wrong` it went on with the reference's token
    first_difference: int | None
    errors: list[
        float | None
    ]  # the logits' `distance` at each step, on the reference's tokens; None for NaN or an error
    first_wrong: int | None = None  # the first step whose logits are beyond tolerance
    near_ties: list[NearTie] = field(default_factory=list)
    reference_text: str | None = None  # None without a tokenizer
    target_text: str | None = None
    far: FarPosition | None = None
    on: str = ""  # the target's name
    input_set: int = 0
    row: int = 0  # of the batch

    @property
    def is_wrong(self) -> bool:
        return self.first_wrong is not None or bool(self.far and self.far.is_wrong)


@dataclass
class Comparison:
    """All that was found, before the gate has ruled on it."""

    targets: list[TargetReport]
    nodes: list[NodeReport]  # in execution order
    findings: list[Finding]
    outputs: list[OutputReport] = field(default_factory=list)
    budget: list[BudgetEntry] | None = None  # the largest first
    notes: list[str] = field(default_factory=list)
    generation: Generation | None = None
    later_sets: list[str] = field(default_factory=list)  # the names of the steps that were compared after the inputs
