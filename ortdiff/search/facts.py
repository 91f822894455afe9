"""What the experiments on one input set showed. What was not measured keeps its default, and excuses nothing."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from ortdiff.judge.floor import Floor
from ortdiff.judge.outputs import Assessment
from ortdiff.lab.experiment import Result
from ortdiff.model.graph import Node
from ortdiff.observe.cases import Case, names_of
from ortdiff.observe.run import Run
from ortdiff.results import BudgetEntry

MOST = 0.5  # of the error: what takes this much with it is its cause
SMALLEST_SHARE = 0.02  # rounding moves a share by about this much


@dataclass(frozen=True)
class Measured:
    """Of one charge."""

    is_discarded: bool = False  # its wrong elements reach no output, for any input of these shapes
    alone: float | None = None  # the outputs' error with only its nodes on the target; zero if they then pass
    share: float | None = None  # of the outputs' error, that goes when its nodes are exact


@dataclass(frozen=True)
class Costed:
    """A group of nodes, and the share of the outputs' error that goes when they are exact."""

    nodes: tuple[Node, ...]
    share: float

    def entry(self) -> BudgetEntry:
        kinds = tuple(dict.fromkeys(node.op for node in self.nodes if node.index >= 0))
        return BudgetEntry(names_of(self.nodes), kinds, self.share)


@dataclass(frozen=True)
class Origin:
    """Of an output that fails."""

    upstream: Collection[str] = ()  # the names of the nodes that it is computed by
    growth: Sequence[Node] = ()  # where its error starts, or grows large
    is_amplified: bool = False  # there, from a last bit, in a model in which no node rounds coarsely


@dataclass(frozen=True)
class Facts:
    shipped: Result
    is_runtime: bool = False  # the target optimises, so what ships is not what was compared node by node
    is_close: bool = False  # the shipped outputs are well within tolerance
    has_second_model: bool = False
    converted: Assessment | None = None  # that model's outputs on the reference
    measured: Mapping[Case, Measured] = field(default_factory=dict)
    localised: Sequence[Case] = ()  # defects and amplifiers that show only as shipped
    rounding: Sequence[Case] = ()  # costly float16 nodes that no rule of the judge names
    joint_share: float | None = None  # of all the charges that have a share
    least_left: float = math.inf  # the outputs' smallest error with any nodes exact
    floors: Mapping[str, Floor] = field(default_factory=dict)
    spoiled_by_loss: Collection[str] = ()  # the outputs that narrow types and changed weights spoil by themselves
    budget: Sequence[Costed] | None = None  # the largest first; None if it was not searched
    wants_budget: bool = False
    origins: Mapping[str, Origin] = field(default_factory=dict)
    bypasses_waivers: bool = False  # the outputs still fail when the waived nodes give the reference's values

    def of(self, case: Case) -> Measured:
        return self.measured.get(case, Measured())


@dataclass(frozen=True)
class Explained:
    """An input set with its facts, and what was concluded from them. Later searches start from it."""

    run: Run
    facts: Facts
    cases: Sequence[Case]
    assessment: Assessment | None  # in which an output within its floor does not fail; None if there are no outputs
    budget: Sequence[Costed] | None
