"""What all ONNX Runtime targets share: from a piece to a job, and from the reply to an outcome."""

import itertools
import re
from abc import abstractmethod
from collections import OrderedDict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from ortdiff.errors import OrtdiffError
from ortdiff.findings import Placement
from ortdiff.model.export import to_onnx_and_weights
from ortdiff.model.graph import Model, Node, Value
from ortdiff.model.opsets import lowered
from ortdiff.model.piece import Piece
from ortdiff.targets.admission import FORCE_CPU as FORCE_CPU
from ortdiff.targets.admission import check_forced_nodes, check_free_dimensions, check_sizes, forced_names
from ortdiff.targets.base import NoAdapter, Outcome, Refusal, Session, Target, TargetSettings
from ortdiff.targets.capture import CapturedSession, obstacle
from ortdiff.targets.jobs import Job, Reply, SessionOptions
from ortdiff.targets.messages import tells_of_exhaustion, tidy
from ortdiff.targets.placement import alias, found_on_cpu, place, with_own_names
from ortdiff.targets.runtime_session import RuntimeSession
from ortdiff.targets.session_options import CAPTURE, parse_session_options
from ortdiff.targets.trials import Trials
from ortdiff.targets.widen import with_stored_halves_widened

NO_F16 = "no f16"  # in the description of an adapter without shader-f16
START_SECONDS = 120.0
KEPT_SESSIONS = 16
_KEPT_WEIGHT_BYTES = 64 << 20
_REMEMBERED_PIECES = 256

_NEEDS_F16 = re.compile(r"requires f16|f16'? (?:type used without|is not allowed)")
_SILENT_FAILURE = "As shipped, WebGPU rejects some of the runtime's work. An application gets values and no exception."


class RuntimeTarget(Target):
    """A subclass carries jobs to its runtime. Whenever that loses its sessions, the subclass clears `_kept`."""

    can_capture = True
    can_share_buffers = False

    def __init__(self, name: str, settings: TargetSettings) -> None:
        self.name, self.settings = name, settings
        if self._session_options().capture and not self.can_capture:
            raise OrtdiffError(f"{CAPTURE} applies only to the WebGPU provider, and not to target {name!r}")
        self._notes: dict[str, None] = {}
        self._kept: dict[int, Session] = {}  # by the numbers under which the runtime holds them
        self._seen: OrderedDict[object, None] = OrderedDict()
        self._recurring: OrderedDict[object, Session] = OrderedDict()
        self._trials = Trials(self._execute)
        self._highest_opset: int | None = None
        self._has_captured = False
        self._gave_up_capture = False  # under the settings of the moment
        self._used = False

    @abstractmethod
    def _execute(self, job: Job) -> Reply: ...

    @abstractmethod
    def _forget(self) -> None:
        """Drop every session, buffer and shader."""

    def run(self, piece: Piece, feeds: Mapping[str, Value]) -> Outcome:
        if not piece.wanted:
            return Outcome()
        feeds = {name: feeds[name] for name in piece.inputs}
        if self._captures(piece):
            with CapturedSession(self, piece, fixed=True) as captured:
                return captured.run(feeds)
        if session := self._recurring_session(piece, feeds):
            return session.run(feeds)
        return self.outcome(piece, feeds, self.load(piece, Job(None, feeds=feeds, wanted=piece.wanted)))

    def open(self, piece: Piece, carried: Mapping[str, str] | None = None) -> Session:
        if not piece.wanted:
            return Session(self, piece)
        if self._captures(piece):
            return CapturedSession(self, piece, carried, fixed=True)
        return RuntimeSession(self, piece, carried)

    def open_in_place(self, piece: Piece, carried: Mapping[str, str], shared: Collection[str]) -> Session | None:
        if not self.can_share_buffers or self._captures(piece):
            return None
        return RuntimeSession(self, piece, carried, shared=shared)

    def admit(self, model: Model) -> None:
        self._has_captured = False  # that was another model
        check_forced_nodes(self.settings.provider_options, model)
        check_free_dimensions(self._session_options().free_dimensions, model)

    def refusals(self, model: Model) -> list[Refusal]:
        return self._trials.refusals(model)

    def notes(self) -> list[str]:
        return list(self._notes)

    def reset(self) -> None:
        if self._used:
            self._used = False
            self._kept.clear()
            self._recurring.clear()
            self._forget()

    def recipe(self) -> dict[str, Any]:
        options = self._session_options()
        return {
            "provider_options": self._provider_options(),
            "free_dimensions": dict(options.free_dimensions),
            "session_entries": dict(options.entries),
            "capture": options.capture and not self._gave_up_capture,
        }

    def loadable(self, piece: Piece) -> Piece:
        return lowered(piece, self._highest_opset) if self._highest_opset else piece

    @contextmanager
    def configured(self, settings: TargetSettings) -> Iterator[None]:
        own, self.settings, self._gave_up_capture = self.settings, settings, False
        self.reset()
        try:
            yield
        finally:
            self.settings, self._gave_up_capture = own, False
            while self._recurring:
                self._recurring.popitem()[1].close()

    # The steps of a run, which sessions take one by one.

    def run_again(self, piece: Piece, run: Job) -> Reply:
        if piece.as_shipped:
            check_sizes(self._session_options().free_dimensions, piece, run.feeds)
        return self._execute(run)

    def load(self, piece: Piece, run: Job, *, fixed: bool = True, capture: bool = True) -> Reply:
        """Open a session for the piece, and do `run` on it. Unless `fixed`, the feeds' sizes are left open."""

        def attempt() -> Reply:
            job = self._job(self.loadable(piece), run, fixed)
            return self._execute(job if capture else replace(job, options=replace(job.options, capture=False)))

        self._used = True
        reply = attempt()
        in_doubt = not reply.loaded and self._highest_opset is None
        if in_doubt and (refusal := self._trials.of_opset(piece.opsets.get("", 0))):
            self._highest_opset = refusal.highest
            reply = attempt()
        self._has_captured |= capture and self._captures(piece) and not reply.error
        return reply

    def outcome(
        self, piece: Piece, feeds: Mapping[str, Value], reply: Reply, placement: Mapping[int, Placement] | None = None
    ) -> Outcome:
        error, complaint = (text and self._in_words(piece, feeds, text) for text in (reply.error, reply.complaint))
        if complaint and not error and (not piece.as_shipped or tells_of_exhaustion(complaint)):
            error = f"the runtime throws nothing and returns values, but WebGPU reports: {complaint}"
        if error:
            return Outcome(error=error, loaded=reply.loaded, complaint=complaint)
        if complaint:
            self._notes[_SILENT_FAILURE] = None
        if placement is None:
            placement = {} if piece.as_shipped else self._placement(piece, feeds, reply)
        return Outcome(reply.tensors, dict(placement), complaint=complaint)

    def keep(self, session: Session, number: int) -> None:
        self._kept[number] = session

    def free_number(self) -> int:
        return next(number for number in itertools.count() if number not in self._kept)

    def holds(self, session: Session, number: int) -> bool:
        return self._kept.get(number) is session

    def release(self, number: int) -> None:
        del self._kept[number]
        self._execute(Job(None, session=number, release=True))

    def without_capture(self, piece: Piece, feeds: Mapping[str, Value], refused: Reply) -> Outcome:
        """After capture has failed: says which node prevents it, if that is the reason."""
        if not refused.loaded and self._has_captured:  # a search may cut out a part that cannot be captured alone
            self._notes["Some experiments on parts of the model ran without graph capture, which refused them."] = None
            run, self._gave_up_capture = Job(None, feeds=feeds, wanted=piece.wanted), True
            return self.outcome(piece, feeds, self.load(piece, run, capture=False))
        if not refused.loaded and (reason := obstacle(piece, self._on_cpu_as_shipped(piece, feeds))):
            raise OrtdiffError(reason)
        return self.outcome(piece, feeds, refused)

    def _on_cpu_as_shipped(self, piece: Piece, feeds: Mapping[str, Value]) -> list[Node]:
        job = _aliased(self._job(self.loadable(piece), Job(None, feeds=feeds), fixed=True), piece)
        reply = self._execute(replace(job, feeds={}, as_shipped=False, options=replace(job.options, capture=False)))
        return [] if reply.error else found_on_cpu(piece.nodes, reply.assignments)

    def _captures(self, piece: Piece) -> bool:
        return piece.as_shipped and self._session_options().capture

    def _recurring_session(self, piece: Piece, feeds: Mapping[str, Value]) -> Session | None:
        """Only a piece that comes again, as a Loop's body does, is worth the memory of its session."""
        if piece.as_shipped or not (key := _identity(piece, feeds)):
            return None
        if key in self._recurring:
            self._recurring.move_to_end(key)
        elif key in self._seen and sum(array.nbytes for array in piece.constants.values()) <= _KEPT_WEIGHT_BYTES:
            if len(self._recurring) == KEPT_SESSIONS:
                self._recurring.popitem(last=False)[1].close()
            self._recurring[key] = RuntimeSession(self, piece, fixed=True)
        self._seen[key] = None
        if len(self._seen) > _REMEMBERED_PIECES:
            self._seen.popitem(last=False)
        return self._recurring.get(key)

    def _session_options(self) -> SessionOptions:
        return parse_session_options(self.settings.session_options, self.settings.provider_options)

    def _provider_options(self) -> dict[str, str]:
        """Without graph capture, which only some jobs ask for."""
        options = {key: text for key, text in self.settings.provider_options.items() if key != CAPTURE}
        if FORCE_CPU in options:
            options[FORCE_CPU] = "\n".join(forced_names(options[FORCE_CPU]))
        return options

    def _job(self, piece: Piece, run: Job, fixed: bool) -> Job:
        folds_weights = not piece.as_shipped and self.settings.optimization != "disabled"
        if folds_weights and uses_float16(piece, {}) and self.adapter and not self.adapter.has_f16:
            piece = with_stored_halves_widened(piece)
        model, weights = to_onnx_and_weights(piece, run.feeds, fixed=fixed)
        job = replace(run, model=model, weights=weights, provider_options=self._provider_options())
        if not piece.as_shipped:
            return _aliased(job, piece)
        options = self._session_options()
        check_sizes(options.free_dimensions, piece, run.feeds)
        return replace(job, optimization=self.settings.optimization, as_shipped=True, options=options)

    def _placement(self, piece: Piece, feeds: Mapping[str, Value], reply: Reply) -> dict[int, Placement]:
        placement = place(piece.nodes, reply.assignments)
        unclear = [node for node in piece.nodes if node.index not in placement]
        values = {**feeds, **reply.tensors}
        for node in unclear:
            placement[node.index] = self._place_alone(piece, node, values) if len(piece.nodes) > 1 else "cpu"
        return placement

    def _place_alone(self, piece: Piece, node: Node, values: Mapping[str, Value]) -> Placement:
        """Loads the node without running it, so that whatever the runtime makes of it can only be this node's."""
        constants = {name: piece.constants[name] for name in node.reads if name in piece.constants}
        inputs = [name for name in node.reads if name not in constants]
        alone = replace(piece, nodes=[node], inputs=inputs, constants=constants, wanted=node.writes)
        if not all(name in values for name in alone.inputs):
            return "cpu"
        reply = self._execute(replace(self._job(self.loadable(alone), Job(None, feeds=values), fixed=True), feeds={}))
        return place([node], reply.assignments).get(node.index, "cpu")

    def _in_words(self, piece: Piece, feeds: Mapping[str, Value], error: str) -> str:
        message, adapter = tidy(with_own_names(error, piece.nodes)) or error, self.adapter
        if _NEEDS_F16.search(message) and adapter and not adapter.has_f16 and uses_float16(piece, feeds):
            reason = f"the model computes in float16, which {adapter.name} cannot"
            raise NoAdapter(reason, f"use a GPU with shader-f16. {self._way_to_f16()}", "--target wgpu emulates it")
        return message

    def _way_to_f16(self) -> str:
        return "Without a GPU, install a recent lavapipe (conda-forge's mesa-lavapipe)"


def _aliased(job: Job, piece: Piece) -> Job:
    """Gives the job's nodes the names by which their placement is traced."""
    assert job.model
    for proto, node in zip(job.model.graph.node, piece.nodes, strict=True):
        proto.name = alias(node)
    if FORCE_CPU not in job.provider_options:
        return job
    forced = set(job.provider_options[FORCE_CPU].split("\n"))
    aliases = "\n".join(alias(node) for node in piece.nodes if node.name in forced)
    return replace(job, provider_options={**job.provider_options, FORCE_CPU: aliases})


def uses_float16(piece: Piece, feeds: Mapping[str, Value]) -> bool:
    """Otherwise a shader that needs it is the runtime's fault."""
    given = (getattr(value, "dtype", None) == np.float16 for value in (*feeds.values(), *piece.constants.values()))
    inner = [inner for node in piece.nodes for inner in node.inner_nodes()]
    return any(given) or any(node.attributes.get("to") == onnx.TensorProto.FLOAT16 for node in (*piece.nodes, *inner))


def _identity(piece: Piece, feeds: Mapping[str, Value]) -> object:
    """Equal for pieces that can share a session; None where the feeds do not tell."""
    types = tuple((name, value.dtype, value.shape) for name, value in feeds.items() if isinstance(value, np.ndarray))
    if len(types) < len(feeds):
        return None
    return tuple(piece.nodes), tuple(piece.wanted), types, tuple(map(id, piece.constants.values()))
