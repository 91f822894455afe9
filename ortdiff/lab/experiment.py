"""What can be asked of the lab, and what it answers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from ortdiff.judge.outputs import Assessment
from ortdiff.judge.wgsl import FLOAT16
from ortdiff.model.graph import Node
from ortdiff.observe.run import Outputs
from ortdiff.targets.base import TargetSettings


@dataclass(frozen=True)
class Whole:
    """The model in one piece on a fresh target, as an application runs it."""

    input_set: int
    after: tuple[int, ...] = ()  # the input sets that run first, on the same session
    exposed: tuple[str, ...] | None = None  # further outputs; with these, even none, the branches taken are spliced in
    length: int | None = None  # with `exposed`: only so many of its first nodes
    settings: TargetSettings | None = field(default=None, hash=False)  # in place of the target's own


@dataclass(frozen=True)
class Exact:
    """As shipped, but the reference computes these nodes."""

    input_set: int
    nodes: frozenset[Node]
    fits: float = FLOAT16.largest  # a float16 tensor that comes out larger stays exact, and so do its readers
    afresh: bool = False  # reset the target first, which costs it its compiled shaders


@dataclass(frozen=True)
class Alone:
    """The target computes these nodes, and the reference all others."""

    input_set: int
    nodes: frozenset[Node]
    optimised: bool = False
    afresh: bool = False


@dataclass(frozen=True)
class Given:
    """As shipped, but these nodes give what they give in the reference, whatever they are fed."""

    input_set: int
    nodes: frozenset[Node]
    afresh: bool = False


Experiment = Whole | Exact | Alone | Given


@dataclass(frozen=True)
class Result:
    assessment: Assessment | None  # None after a failure, and with `exposed`
    outputs: Outputs = field(default_factory=dict)  # of a `Whole` only
    failure: str | None = None  # in the words of the side that failed, twice if it was the target

    @property
    def passes(self) -> bool:
        return self.assessment is not None and not self.assessment.failing

    def error(self, names: Sequence[str] | None = None) -> float:
        """Of these outputs, by default the telling ones. Infinite for a stray NaN, another shape or a failure."""
        return self.assessment.error(names or self.assessment.telling) if self.assessment else math.inf
