"""One inference session of a runtime that lives on between runs."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Protocol

from ortdiff.findings import Placement
from ortdiff.model.graph import Value
from ortdiff.model.piece import Piece
from ortdiff.targets.base import Outcome, RunsPieces, Session
from ortdiff.targets.jobs import Job, Reply


class Runtime(RunsPieces, Protocol):
    """The steps of a run, which a session takes one by one."""

    def load(self, piece: Piece, run: Job, *, fixed: bool = True) -> Reply: ...

    def run_again(self, piece: Piece, run: Job) -> Reply: ...

    def outcome(
        self, piece: Piece, feeds: Mapping[str, Value], reply: Reply, placement: Mapping[int, Placement] | None = None
    ) -> Outcome: ...

    def without_capture(self, piece: Piece, feeds: Mapping[str, Value], refused: Reply) -> Outcome: ...

    def free_number(self) -> int: ...

    def keep(self, session: Session, number: int) -> None: ...

    def holds(self, session: Session, number: int) -> bool: ...

    def release(self, number: int) -> None: ...


class RuntimeSession(Session):
    """Opens at its first run, which tells the inputs' types, and again if the runtime has been restarted since."""

    _target: Runtime

    def __init__(
        self,
        target: Runtime,
        piece: Piece,
        carried: Mapping[str, str] | None = None,
        *,
        fixed: bool = False,
        shared: Collection[str] = (),
    ) -> None:
        """With `fixed`, every run has the shapes of the first, and the runtime is told so."""
        super().__init__(target, piece, carried)
        self._fixed, self._shared = fixed, shared
        self._number = 0
        self._placement: dict[int, Placement] | None = None
        self._on_device: set[str] = set()  # the inputs that the runtime has been carried

    def close(self) -> None:
        super().close()
        if self._is_open():
            self._target.release(self._number)

    def _is_open(self) -> bool:
        return self._target.holds(self, self._number)

    def _run(self, feeds: Mapping[str, Value], wanted: Sequence[str], moves: Mapping[str, str]) -> Outcome:
        return self._outcome(feeds, self._ask(feeds, wanted, moves, on_device=tuple(self._carried)))

    def _ask(
        self, feeds: Mapping[str, Value], wanted: Sequence[str], moves: Mapping[str, str], on_device: Sequence[str] = ()
    ) -> Reply:
        job = Job(
            None,
            feeds=feeds,
            wanted=wanted,
            session=self._number,
            on_device=on_device,
            shared=self._shared,
            carry=moves,
        )
        if self._is_open():
            reply = self._target.run_again(self._piece, job)
        elif lost := self._on_device.difference(feeds):
            return Reply(error=f"the runtime was restarted, and has lost the carried input {min(lost)!r}")
        else:
            self._on_device.clear()
            self._number = self._target.free_number()
            reply = self._target.load(self._piece, replace(job, session=self._number), fixed=self._fixed)
            if not reply.error:
                self._target.keep(self, self._number)
        if not reply.error:
            self._on_device.update(moves.values())
        return reply

    def _outcome(self, feeds: Mapping[str, Value], reply: Reply) -> Outcome:
        outcome = self._target.outcome(self._piece, feeds, reply, self._placement)
        if not outcome.error:
            self._placement = dict(outcome.placement)
        return outcome
