"""What one input set leaves behind once it has been observed, for the experiments that follow."""

from collections.abc import Container, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ortdiff.errors import OrtdiffError, TargetFailed
from ortdiff.judge.outputs import Standard
from ortdiff.model.graph import Model, Node, Value
from ortdiff.observe.cpu import ModelCpu
from ortdiff.observe.execute import computing, run_on_target, succeeded
from ortdiff.observe.ledger import Ledger
from ortdiff.observe.line import Line
from ortdiff.targets.base import Target
from ortdiff.targets.reference import is_exotic

Outputs = dict[str, Value]


@dataclass(frozen=True)
class Shipment:
    """A whole model with its feeds, as users get it. The draws of its random nodes are among the feeds."""

    model: Model
    nodes: Sequence[Node]
    feeds: Mapping[str, Value]
    names: Mapping[str, str]  # the reference's outputs: this model's

    @cached_property
    def line(self) -> Line:
        return Line(self.model, self.nodes, self.feeds, ModelCpu(self.model, to_the_bit=False))

    def renamed(self, values: Mapping[str, Value]) -> Outputs:
        return {name: values[own] for name, own in self.names.items()}


@dataclass(frozen=True)
class Counterpart:
    """The first model's way to a tensor that the second has too."""

    nodes: Sequence[Node]
    start: Mapping[str, str]  # the matched tensors that they read: the second model's names for them
    ends: Mapping[str, str]


@dataclass(frozen=True)
class Run:
    reference: Shipment
    shipment: Shipment  # the same, but with --against
    standard: Standard
    ledger: Ledger
    halves: Container[str]  # the shipment's float16 tensors
    trails: Mapping[Node, Sequence[Node]]
    walked: Outputs | None  # the target's outputs with every tensor exposed
    is_healed: bool = False  # on the way to those, it was given some of the reference's tensors
    is_corrected: bool = False
    counterparts: Mapping[Node, Counterpart] | None = None  # by the last of their nodes
    notes: Sequence[str] = field(default_factory=tuple)


def ship(shipments: Sequence[Shipment], target: Target, exposed: Sequence[str] = ()) -> list[Outputs | TargetFailed]:
    """The input sets in order on a fresh target, and on one session as long as they run the same nodes and weights."""
    return list(ship_each(shipments, target, exposed))


def ship_each(
    shipments: Iterable[Shipment], target: Target, exposed: Sequence[str] = ()
) -> Generator[Outputs | TargetFailed, None, None]:
    """As `ship`, but each is run when its result is asked for."""
    target.reset()
    session, opened_for, last = None, None, None
    try:
        for shipment in shipments:
            wanted = [*shipment.names.values(), *exposed]
            try:
                if not target.capabilities.is_runtime:
                    values = run_on_target(shipment.model, target, shipment.nodes, shipment.feeds, wanted)
                else:
                    if shipment is not last:  # the time of a repeat is the target's alone
                        _refuse_exotic(shipment.feeds, target)
                        last, piece = shipment, computing(shipment.model, shipment.nodes, wanted, as_shipped=True)
                        key = [node.index for node in piece.nodes], piece.inputs, [*map(id, piece.constants.values())]
                    if session is None or key != opened_for:
                        if session:
                            session.close()
                        session, opened_for = target.open(piece), key
                    computed = succeeded(session.run(shipment.feeds), target).tensors if piece.wanted else {}
                    values = {**shipment.model.constants, **shipment.feeds, **computed}
                yield shipment.renamed(values) | {name: values[name] for name in exposed}
            except TargetFailed as failure:
                opened_for = None
                yield failure
    finally:
        if session:
            session.close()


def refuse_exotic_outputs(standard: Standard, target: Target) -> None:
    _refuse_exotic({name: output.expected for name, output in standard.outputs.items()}, target)


def _refuse_exotic(ends: Mapping[str, Value], target: Target) -> None:
    for name, value in ends.items():
        what = str(value.dtype) if isinstance(value, np.ndarray) else "no tensor"
        is_refused = is_exotic(value) if isinstance(value, np.ndarray) else not target.capabilities.takes_sequences
        if is_refused and target.capabilities.is_runtime:
            raise OrtdiffError(f"{name!r} is {what}, so it cannot be passed to or from {target.name}")
