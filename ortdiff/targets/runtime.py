"""What all ONNX Runtime targets share: from a piece to a job, and from the reply to an outcome."""

import itertools
import re
from abc import abstractmethod
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from ortdiff.errors import OrtdiffError
from ortdiff.findings import Placement
from ortdiff.model.export import to_onnx, to_onnx_and_weights
from ortdiff.model.graph import Node, Value
from ortdiff.model.opsets import lowered
from ortdiff.model.piece import Piece
from ortdiff.targets.base import Outcome, Target, TargetSettings
from ortdiff.targets.jobs import Job, Reply
from ortdiff.targets.placement import alias, place, with_own_names

FORCE_CPU = "forceCpuNodeNames"
NO_F16 = "no f16"  # in the description of an adapter without shader-f16
START_SECONDS = 120.0
KEPT_SESSIONS = 16
_KEPT_WEIGHT_BYTES = 64 << 20
_REMEMBERED_PIECES = 256
_OLDEST_LIMIT = 19  # every supported release knows this opset

_STATUS_PREFIX = re.compile(r"\[ONNXRuntimeError\] : \d+ : \w+ : |\x1b\[[\d;]*m")
_CPP_LOCATION = re.compile(
    r"\S+\.(?:cc|h):\d+ [\w:<>{}&*, ]*::~?\w+"  # file, line, return type and name
    r"\((?:[^()]|\([^()]*\))*\)(?: const)?(?:::<lambda\([^)]*\)>)?(?: \[with .*?\])? "
)
_NEEDS_F16 = re.compile(r"requires f16|f16'? (?:type used without|is not allowed)")


@dataclass
class _Kept:
    session: int
    piece: Piece  # holds the constants whose ids are in the key
    placement: dict[int, Placement]


class RuntimeTarget(Target):
    def __init__(self, name: str, settings: TargetSettings) -> None:
        self.name, self.settings = name, settings
        self._notes: dict[str, None] = {}
        self._seen: OrderedDict[object, None] = OrderedDict()
        self._kept: OrderedDict[object, _Kept] = OrderedDict()
        self._highest_opset: int | None = None
        self._used = False

    @abstractmethod
    def _execute(self, job: Job) -> Reply: ...

    @abstractmethod
    def _forget(self) -> None:
        """Drop every session, buffer and shader."""

    def run(self, piece: Piece, feeds: Mapping[str, Value]) -> Outcome:
        if not piece.wanted:
            return Outcome()
        self._used = True
        feeds = {name: feeds[name] for name in piece.inputs}
        key = None if piece.as_shipped else _identity(piece, feeds)
        if kept := self._kept.get(key):
            self._kept.move_to_end(key)
            reply = self._execute(Job(None, feeds=feeds, wanted=piece.wanted, session=kept.session))
            return (
                self._failure(piece, feeds, reply.error)
                if reply.error
                else Outcome(reply.tensors, dict(kept.placement))
            )

        session = self._free_session() if key and self._worth_keeping(piece, key) else None
        reply = self._load_and_run(piece, feeds, session)
        if reply.error:
            return self._failure(piece, feeds, reply.error)
        placement = {} if piece.as_shipped else self._placement(piece, feeds, reply)
        if session is not None:
            self._kept[key] = _Kept(session, piece, dict(placement))
        return Outcome(reply.tensors, placement)

    def notes(self) -> list[str]:
        return list(self._notes)

    def reset(self) -> None:
        if self._used:
            self._used = False
            self._kept.clear()
            self._forget()

    def has_option(self, name: str) -> bool:
        """Whether the provider is known to take this option."""
        return False

    def recipe(self) -> dict[str, Any]:
        """What a program other than ortdiff needs to know to reach this runtime, as JSON."""
        return {"provider_options": self._provider_options()}

    def loadable(self, piece: Piece) -> Piece:
        """The piece under an opset that this runtime knows, as far as that has been found out and can be done."""
        return lowered(piece, self._highest_opset) if self._highest_opset else piece

    @contextmanager
    def configured(self, settings: TargetSettings) -> Iterator[None]:
        """Run with another optimisation level or other provider options for a while."""
        own, self.settings = self.settings, settings
        self.reset()
        try:
            yield
        finally:
            self.settings = own
            self._kept.clear()

    def _worth_keeping(self, piece: Piece, key: object) -> bool:
        """Only a piece that comes again, as a Loop's body does, is worth the memory of its session."""
        seen = key in self._seen
        self._seen[key] = None
        if len(self._seen) > _REMEMBERED_PIECES:
            self._seen.popitem(last=False)
        return seen and sum(array.nbytes for array in piece.constants.values()) <= _KEPT_WEIGHT_BYTES

    def _free_session(self) -> int:
        if len(self._kept) == KEPT_SESSIONS:
            self._kept.popitem(last=False)
        taken = {kept.session for kept in self._kept.values()}
        return next(number for number in itertools.count() if number not in taken)

    def _load_and_run(self, piece: Piece, feeds: Mapping[str, Value], session: int | None = None) -> Reply:
        opset = piece.opsets.get("", 0)
        reply = self._execute(self._job(self.loadable(piece), feeds, session))
        if not reply.loaded and self._highest_opset is None and opset > _OLDEST_LIMIT:
            unknown = (newer for newer in range(_OLDEST_LIMIT + 1, opset + 1) if not self._loads(newer))
            self._highest_opset = next(unknown, opset + 1) - 1
            if self._highest_opset < opset:
                note = (
                    f"This runtime knows opsets up to {self._highest_opset} and refuses the model's opset {opset}; "
                    f"where that changes no node's meaning, it was given opset {self._highest_opset} instead."
                )
                self._notes[note] = None
                return self._load_and_run(piece, feeds, session)
        return reply

    def _loads(self, opset: int) -> bool:
        """Asked by trial, since old releases give no reason for refusing a model."""
        return self._execute(Job(idle_model(opset))).loaded

    def _provider_options(self) -> dict[str, str]:
        options = dict(self.settings.provider_options)
        if FORCE_CPU in options:
            # The runtime wants a name a line, which is awkward on a command line; a name may also hold a comma.
            names = [*options[FORCE_CPU].split("\n"), *re.split("[,\n]", options[FORCE_CPU])]
            options[FORCE_CPU] = "\n".join(dict.fromkeys(names))
        return options

    def _job(self, piece: Piece, feeds: Mapping[str, Value], session: int | None) -> Job:
        model, weights = to_onnx_and_weights(piece, feeds)
        options = self._provider_options()
        if not piece.as_shipped:
            for proto, node in zip(model.graph.node, piece.nodes, strict=True):
                proto.name = alias(node)
            if FORCE_CPU in options:
                forced = set(options[FORCE_CPU].split("\n"))
                options[FORCE_CPU] = "\n".join(alias(node) for node in piece.nodes if node.name in forced)
        optimization = self.settings.optimization if piece.as_shipped else "disabled"
        return Job(model, weights, feeds, piece.wanted, optimization, piece.as_shipped, options, session)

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
        reply = self._execute(replace(self._job(self.loadable(alone), values, None), feeds={}, wanted=()))
        return place([node], reply.assignments).get(node.index, "cpu")

    def _failure(self, piece: Piece, feeds: Mapping[str, Value], error: str) -> Outcome:
        message = tidy(with_own_names(error, piece.nodes))
        if _NEEDS_F16.search(message) and NO_F16 in self.description and _uses_float16(piece, feeds):
            raise OrtdiffError(
                f"the model computes in float16, which this adapter cannot ({self.description}); "
                "use a GPU with shader-f16, or --target wgpu, which emulates it"
            )
        return Outcome(error=message)


def tidy(message: str) -> str:
    """The runtime's words without its status codes and C++ signatures."""
    return _CPP_LOCATION.sub("", _STATUS_PREFIX.sub("", message)).strip()


def idle_model(opset: int = 13) -> onnx.ModelProto:
    """The smallest model that makes a runtime open its device."""
    node = Node(0, "idle", "Neg", "", opset, ("x",), ("y",))
    return to_onnx(Piece([node], ["x"], {}, ["y"], {"": opset}), {"x": np.zeros(1, np.float32)})


def _uses_float16(piece: Piece, feeds: Mapping[str, Value]) -> bool:
    """Otherwise a shader that needs it is the runtime's fault."""
    given = (getattr(value, "dtype", None) == np.float16 for value in (*feeds.values(), *piece.constants.values()))
    inner = [inner for node in piece.nodes for inner in node.inner_nodes()]
    return any(given) or any(node.attributes.get("to") == onnx.TensorProto.FLOAT16 for node in (*piece.nodes, *inner))


def _identity(piece: Piece, feeds: Mapping[str, Value]) -> object:
    """Equal for pieces that can share a session; None where the feeds do not tell."""
    if not all(isinstance(value, np.ndarray) for value in feeds.values()):
        return None
    types = tuple((name, value.dtype, value.shape) for name, value in feeds.items())
    return tuple(piece.nodes), tuple(piece.wanted), types, tuple(map(id, piece.constants.values()))
