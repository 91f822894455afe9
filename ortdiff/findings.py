"""A finding, as every layer passes it on: frozen, typed, and without a word of prose. `report/` words it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias, get_args

from ortdiff.evidence import Evidence
from ortdiff.hunts import Appears, Needs

Placement: TypeAlias = Literal["target", "cpu", "host"]
Kind: TypeAlias = Literal[
    "fault", "boundary", "precision", "output", "unchecked", "drift", "amplifier", "reference", "hazard"
]
Verdict: TypeAlias = Kind | Literal["inconclusive", "inherited", "ok"]
# Any values would give the same outputs; the optimised model does not make the error; the outputs can bear it.
Harmless: TypeAlias = Literal["discarded", "not-shipped", "tolerated"]
Action: TypeAlias = Literal[
    "float32",  # compute the nodes in float32
    "exact-quotient",
    "snap",  # round to the boundary what lies within a few ULP of it
    "integer-indices",
    "reduce-range",
    "stages",  # a wide Split or Concat
    "two-pass",  # subtract the mean before a norm
    "safe-angle",  # an atan2 that is spelled as an Atan of a Div
    "avoid-kernel",
    "loadable",  # what makes a runtime refuse the file
    "margin",
    "round-scores",
    "off-ties",
    "pixel-centres",
    "integer-remainder",
    "clip",
    "small-integers",
    "smaller-tensors",
    "restore",  # take the nodes from the first model
    "own-scale",
    "per-channel",
    "recalibrate",
    "unquantised",
    "unsigned-weights",
]

KINDS: tuple[Kind, ...] = get_args(Kind)
VERDICTS: tuple[Verdict, ...] = (*KINDS, "inconclusive", "inherited", "ok")  # the gravest first
DEFECTS: tuple[Kind, ...] = ("fault", "boundary")
CAUSES: tuple[Kind, ...] = (*DEFECTS, "precision")  # the kinds whose effect on the outputs is measured

# Rules that begin so have their cause in the file, whichever target runs it.
_LOSSES = [f"{kind}/{name}" for kind in ("precision", "hazard") for name in ("erased", "clipped", "outlier")]
OF_THE_FILE = ("fault/changed", "hazard/changed-constant", "fault/invalid-types", *_LOSSES)


@dataclass(frozen=True)
class Fix:
    """A change to the model that removes a finding's cause, at the finding's nodes."""

    action: Action


@dataclass(frozen=True)
class Cause:
    """A hazard that was predicted at the node of a fault."""

    rule: str
    evidence: Evidence


@dataclass(frozen=True)
class SecondOpinion:
    """What ortdiff's own kernel made of the same inputs."""

    result: Literal["right", "off", "no-kernel", "unavailable"]
    detail: str = ""  # the adapter, or why there is none
    same_adapter: bool = True


@dataclass(frozen=True)
class Setting:
    """What differs from the run's own settings."""

    on_cpu: tuple[str, ...] = ()
    optimization: str | None = None
    provider_options: Mapping[str, str] = field(default_factory=dict)
    needs_names: bool = False  # the nodes of `on_cpu` have no names of their own in the file


@dataclass(frozen=True)
class Workaround:
    result: Literal["repairs", "helps", "none"]
    tried: tuple[Setting, ...]  # the best one first
    before: float | None  # the outputs' largest difference: infinite for NaN or another shape, None for no outputs
    after: float | None


@dataclass(frozen=True)
class Reproducer:
    folder: str | None
    nodes: int = 0
    problem: str = ""  # why there is none
    runs: int = 1
    size: int = 0  # of its model and tensors, in bytes
    own_values: tuple[str, ...] = ()  # the inputs and weights that are not random
    was_rerun: bool = True  # not where the target is a device that is out of reach


Remark: TypeAlias = Cause | SecondOpinion | Workaround | Reproducer | Needs | Appears


@dataclass(frozen=True)
class Finding:
    rule: str  # "KIND/NAME", as docs/rules.md lists it
    nodes: tuple[str, ...]  # those to blame; where a cause repeats, all that it concerns
    evidence: Evidence
    fix: Fix | None = None
    tensor: str | None = None
    size: float | None = None  # how bad, comparable between runs: an error as a share of the range, or a count
    count: int = 1  # occurrences of this cause
    elements: tuple[int, ...] = ()  # flat indices that flipped or may flip
    only_as_shipped: bool = False  # exposing every tensor hides it
    after_sets: tuple[int, ...] = ()  # it shows only once these input sets have run on the same session
    effect: float | None = None  # the share of the outputs' error that goes when its nodes are exact
    harmless: Harmless | None = None
    remarks: tuple[Remark, ...] = ()
    target: str | None = None
    input_set: int | None = None  # counted from 0

    @property
    def kind(self) -> Kind:
        return _KINDS_BY_NAME[self.rule.partition("/")[0]]


def gravest(verdicts: Iterable[Verdict]) -> Verdict:
    return min(verdicts, key=VERDICTS.index)


_KINDS_BY_NAME: dict[str, Kind] = {kind: kind for kind in KINDS}
