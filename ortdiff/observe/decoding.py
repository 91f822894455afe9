"""One side of a generation: a decoder that takes step after step with a cache of its own."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from ortdiff.errors import CannotRun, TargetFailed
from ortdiff.judge.observation import Compute
from ortdiff.model.graph import Array, Value, tensor
from ortdiff.model.inputs.stepping import Decoder, Feeds
from ortdiff.observe.execute import computing, run_on_target, succeeded
from ortdiff.observe.run import Outputs, Shipment
from ortdiff.targets.base import Session, Target, TargetSettings
from ortdiff.targets.cpu import CpuTarget
from ortdiff.targets.reference import widened
from ortdiff.targets.widen import widened_piece


@dataclass(frozen=True)
class Step:
    feeds: Feeds  # less the caches that the target holds
    outputs: Outputs  # the logits, and the renewed caches that it does not hold
    renewed: Mapping[str, str]
    rows: Array  # for each text, the logits of its next token

    @property
    def tokens(self) -> Array:
        return tensor(self.rows.argmax(-1))


class Side(ABC):
    def __init__(self, shipment: Shipment, decoder: Decoder) -> None:
        self.shipment, self.decoder = shipment, decoder
        self._session: Session | None = None

    def steps(self, forced: Sequence[Array] = ()) -> Iterator[Step]:
        """Without end. It goes on with the `forced` tokens, which may be added meanwhile, and then with its own."""
        step, number = self.step(self.shipment.feeds, is_first=True), 0
        while True:
            yield step
            step = self.step(self.after(step, forced[number] if number < len(forced) else step.tokens))
            number += 1

    def step(self, feeds: Feeds, is_first: bool = False) -> Step:
        renewed = self.decoder.renewed(feeds, is_first)
        outputs = self._compute(feeds, list(renewed))
        logits = tensor(outputs[self.decoder.logits])
        if not logits.size:
            raise TargetFailed(f"the logits have the shape {list(logits.shape)}")
        return Step(feeds, outputs, renewed, self.decoder.last_rows(logits, feeds))

    def after(self, step: Step, tokens: Array) -> dict[str, Value]:
        feeds = self.decoder.after(step.feeds, tokens)
        for output, name in step.renewed.items():
            if output in step.outputs:
                feeds[name] = step.outputs[output]
            else:
                feeds.pop(name, None)
        return feeds

    @abstractmethod
    def _compute(self, feeds: Feeds, renewed: Sequence[str]) -> Outputs: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._session:
            self._session.close()


class ReferenceSide(Side):
    """The reference's arithmetic in one session, since a node at a time would take seconds for each token."""

    def __init__(self, shipment: Shipment, decoder: Decoder) -> None:
        super().__init__(shipment, decoder)
        piece = computing(shipment.model, shipment.nodes, shipment.model.graph.outputs, as_shipped=True)
        self._session = CpuTarget(TargetSettings(optimization="disabled")).open(widened_piece(piece))

    def _compute(self, feeds: Feeds, renewed: Sequence[str]) -> Outputs:
        assert self._session
        wide = {name: widened(value) for name, value in feeds.items()}
        outcome = self._session.run(wide, [self.decoder.logits, *renewed])
        if outcome.error:
            raise CannotRun(f"the CPU cannot take this step of the generation: {outcome.error}")
        return outcome.tensors


class NoisySide(Side):
    """The reference with rounding noise after every node."""

    def __init__(self, shipment: Shipment, decoder: Decoder, noise: Compute) -> None:
        super().__init__(shipment, decoder)
        self._noise = noise

    def _compute(self, feeds: Feeds, renewed: Sequence[str]) -> Outputs:
        nodes = replace(self.shipment, feeds=feeds).line.nodes  # the branch that this step takes
        return self.shipment.line.cpu.compute(nodes, feeds, [self.decoder.logits, *renewed], self._noise)


class TargetSide(Side):
    """As shipped, on a fresh target. Its methods raise `TargetFailed`."""

    def __init__(self, shipment: Shipment, decoder: Decoder, target: Target, *, holds_cache: bool = True) -> None:
        """With `holds_cache` a runtime keeps the cache on its device, as applications have it do."""
        super().__init__(shipment, decoder)
        self._target, self._holds_cache = target, holds_cache
        target.reset()
        if target.capabilities.is_runtime:
            piece = computing(shipment.model, shipment.nodes, shipment.model.graph.outputs, as_shipped=True)
            carried = decoder.renewed(shipment.feeds, is_first=True) if holds_cache else {}
            in_place = target.open_in_place(piece, carried, decoder.shared) if carried and decoder.shared else None
            self._session, self._is_in_place = in_place or target.open(piece, carried), in_place is not None

    def step_like(self, feeds: Feeds, is_first: bool = False) -> Step:
        """From the reference's feeds, cache included."""
        return self.step({**self.shipment.feeds, **self.decoder.typed(feeds)}, is_first)

    def _compute(self, feeds: Feeds, renewed: Sequence[str]) -> Outputs:
        wanted = [self.decoder.logits, *renewed]
        if self._session is None:
            return run_on_target(self.shipment.model, self._target, self.shipment.nodes, feeds, wanted)
        feeds = self.decoder.with_room(feeds) if self._is_in_place else feeds
        outcome = self._session.run(feeds, wanted[:1], carry=renewed) if self._holds_cache else None
        return succeeded(outcome or self._session.run(feeds, wanted), self._target).tensors
