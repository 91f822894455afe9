"""What a hunt tried and learnt. The fields are those of the JSON report."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

Chosen: TypeAlias = str | int | float | bool  # the value of one choice that went into a random graph
NEAR_COPY = "near-copy's "  # before the name of a choice in which a graph's second node differs from its first


@dataclass(frozen=True)
class Need:
    """A choice without which a defect goes away."""

    name: str
    values: tuple[Chosen, ...]  # with which it shows; of a size, the one nearest to the plain size
    is_size: bool = False


@dataclass(frozen=True)
class Needs:
    """What it takes to show a defect that random graphs have found."""

    needs: tuple[Need, ...]
    graph: str  # the smallest that shows it
    is_shrunk: bool = True  # or else time ran out


@dataclass(frozen=True)
class Appears:
    """With which of the varied inputs a finding appears."""

    label: str  # of the smallest, such as "frames=410"
    dim: str | None = None  # where one size decides
    right: tuple[int, ...] = ()  # the sizes that were tried, by their outcome
    wrong: tuple[int, ...] = ()
    saved: str | None = None
    is_alone: bool = False  # the node ran by itself, at the sizes that it would get


@dataclass(frozen=True)
class KeptDefect:
    """What a later hunt, with this report as its baseline, runs first."""

    name: str  # after the `#` in the names of its finding's nodes
    rule: str
    recipe: str
    ops: tuple[str, ...]
    choices: dict[str, Chosen]
    seed: int
    needs: tuple[Need, ...]
    is_shrunk: bool


@dataclass(frozen=True)
class Hunt:
    of: Literal["graphs", "input sets"]
    tried: int
    ops: dict[str, int]  # how many of them ran each op on the target
    seconds: float
    seed: int
    on_cpu: dict[str, int] = field(default_factory=dict)  # how many left it to the CPU
    refused: dict[str, int] = field(default_factory=dict)  # how many the runtime has no kernel for at all
    sizes: dict[str, tuple[int, int]] = field(default_factory=dict)  # the range of each dimension that was covered
    interrupted: bool = False
    defects: list[KeptDefect] = field(default_factory=list)
