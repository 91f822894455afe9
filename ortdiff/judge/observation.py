"""What the judge is shown, and what it answers."""

from collections.abc import Callable, Container, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias

import numpy as np

from ortdiff.evidence import Evidence, Where
from ortdiff.findings import Action, Finding, Fix, Placement
from ortdiff.judge.wgsl import FLOAT32, Precision
from ortdiff.model.graph import Array, Node, Value

Values: TypeAlias = MutableMapping[str, Value]
Compute: TypeAlias = Callable[[Node, Values], Sequence[Value]]

MAX_LISTED_ELEMENTS = 10_000
OMITTED: Array = np.zeros(0, np.float32)  # stands for an input or output that a node leaves out


class Cpu(Protocol):
    """The reference: as exact as it can be, so float32 for float16."""

    def evaluate(self, node: Node, inputs: Sequence[Array]) -> list[Array]: ...

    def by_the_book(self, node: Node, inputs: Sequence[Array]) -> list[Array] | None:
        """In float64, by ONNX's own implementation, where that can be had and trusted."""

    def is_weight(self, name: str) -> bool: ...

    def outputs_of(self, node: Node, values: Values) -> list[Value]: ...

    def each(
        self, nodes: Sequence[Node], values: Values, keep: Sequence[str] = (), compute: Compute | None = None
    ) -> Iterator[Node]:
        """Yields each node once its outputs are in `values`."""


@dataclass(frozen=True)
class Coarseness:
    """How coarsely the target may round among the observed nodes."""

    precision: Precision = FLOAT32
    levels: int = 0  # of its coarsest integer type, if it quantises
    halves: Container[str] | None = None  # the tensors that it holds in float16, where that is known
    measured: Mapping[int, float] = field(default_factory=dict)  # by node index: its local error in the walk
    other_weights: bool = False  # a second model, which may have rounded the weights and inputs too


@dataclass(frozen=True)
class History:
    """What is known of the way to an observed node."""

    trail: Sequence[Node] = ()  # from inexact ops to it, if it is a step
    error_in: float = 0.0  # end to end, as shares of a tensor's range
    error_out: float = 0.0
    worst_input: str = ""
    inexact: Container[Node] = ()  # the nodes that made a local error
    suspect: Node | None = None  # the nearest of those on the way of the largest error
    feeds_divisor: bool = False  # its output goes on to a divisor or a logarithm
    is_bookkeeping: bool = False  # a view, or arithmetic on shapes, which runs on no GPU
    feeds_atan: bool = False


@dataclass(frozen=True)
class Observation:
    """A group of nodes, normally one. The mappings hold at least what the group and its trail read and write."""

    nodes: Sequence[Node]
    seen: Sequence[str]  # the last node's outputs that the target gave
    actual: Mapping[str, Value]  # the target's tensors
    replayed: Mapping[str, Value] | None  # the CPU's outputs from the target's inputs; None if it cannot run on those
    coarseness: Coarseness = field(default_factory=Coarseness)
    placement: Placement = "target"
    expected: Mapping[str, Value] | None = None  # the reference's own tensors; without, only the kernel is judged
    history: History = field(default_factory=History)
    error: str | None = None  # the target's, in place of outputs
    named: Sequence[Node] = ()  # the nodes to blame, if not all: arithmetic on shapes is never wrong
    lists_unfit: bool = False  # also say whether a float32 node would survive float16
    first_look: "Ruling | None" = None  # at a single node's kernel, where that was taken ahead


@dataclass(frozen=True)
class Charge:
    """A finding, with what experiments on it need."""

    finding: Finding
    nodes: Sequence[Node]  # those that it names; the last one writes `finding.tensor`
    wrong: Array | None = None  # the elements of `finding.tensor` that it concerns


@dataclass(frozen=True)
class Ruling:
    charges: Sequence[Charge] = ()
    local_errors: Mapping[str, float] = field(default_factory=dict)  # as shares of each tensor's range
    inconclusive: bool = False  # a large error, which the node's conditioning happens to excuse
    free: Mapping[str, Array] = field(default_factory=dict)  # elements in which the target is as right as the CPU
    trusts_target: bool = False  # the reference should go on with the target's kernel
    trusts_book: bool = False  # or with the result by the book

    @property
    def fault(self) -> Charge | None:
        return next((charge for charge in self.charges if charge.finding.kind == "fault"), None)


def operands(names: Sequence[str], values: Mapping[str, Value]) -> list[Array]:
    return [value if isinstance(value := values.get(name), np.ndarray) else OMITTED for name in names]


def where(mask: Array) -> Where:
    first = np.unravel_index(int(mask.argmax()), mask.shape)
    return Where(int(np.count_nonzero(mask)), mask.size, tuple(map(int, first)))


def charge(
    rule: str,
    nodes: Sequence[Node],
    evidence: Evidence,
    fix: Action | None = None,
    *,
    size: float | None = None,
    tensor: str | None = None,
    wrong: Array | None = None,
) -> Charge:
    names = tuple(dict.fromkeys(node.name for node in nodes))
    tensor = tensor or nodes[-1].writes[0]
    return Charge(Finding(rule, names, evidence, Fix(fix) if fix else None, tensor, size), nodes, wrong)


def charge_elements(rule: str, nodes: Sequence[Node], evidence: Evidence, fix: Action | None, mask: Array) -> Charge:
    """It lists the `mask` elements of the last node's output. Its size is their share."""
    indices, names = np.flatnonzero(mask), tuple(dict.fromkeys(node.name for node in nodes))
    listed = tuple(indices[:MAX_LISTED_ELEMENTS].tolist())
    size, tensor = indices.size / mask.size, nodes[-1].writes[0]
    return Charge(Finding(rule, names, evidence, Fix(fix) if fix else None, tensor, size, elements=listed), nodes, mask)
