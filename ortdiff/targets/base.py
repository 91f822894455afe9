"""What every target offers."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Protocol, Self

import numpy as np

from ortdiff.errors import OrtdiffError
from ortdiff.findings import Placement
from ortdiff.model.graph import Model, Node, Value
from ortdiff.model.piece import Piece
from ortdiff.targets.adapter import Adapter as Adapter
from ortdiff.targets.adapter import NoAdapter as NoAdapter
from ortdiff.targets.jobs import Level
from ortdiff.targets.messages import tells_of_exhaustion


@dataclass(frozen=True)
class TargetSettings:
    adapter: str | None = None
    arithmetic: Literal["low", "high"] | None = None
    kernels: tuple[Path, ...] = ()
    provider_options: Mapping[str, str] = field(default_factory=dict)
    optimization: Level = "all"  # of a piece that runs as shipped
    session_options: Mapping[str, str] = field(default_factory=dict)  # of a piece that runs as shipped
    browser: str | None = None  # an executable
    serve: int | None = None  # print the page's URL on this port (0: any) and wait for a browser to open it
    timeout: float = 300.0  # seconds for one piece, after which the target counts as hung


@dataclass
class Outcome:
    """The result of one piece. After an error, `tensors` and `placement` may be incomplete."""

    tensors: dict[str, Value] = field(default_factory=dict)
    placement: dict[int, Placement] = field(default_factory=dict)  # by node index; not needed when run as shipped
    error: str | None = None  # the runtime's own words: an exception, a shader error, a hang, a crash
    failed_node: int | None = None  # its index, where the target is sure
    loaded: bool = True  # False where the runtime refused the model
    # What WebGPU reported, as of an invalid shader, while the runtime threw nothing. As shipped, `tensors` then holds
    # what an application gets; for any other piece it is the `error` too.
    complaint: str | None = None

    @property
    def is_exhausted(self) -> bool:
        """The error is a lack of memory, or the process was killed from outside."""
        return tells_of_exhaustion(self.error or "")


@dataclass(frozen=True)
class Capabilities:
    """What a kind of target is, known before it has started."""

    is_runtime: bool = True  # something that users ship: it optimises, runs control flow and may fall back to the CPU
    takes_sequences: bool = True  # as a model's inputs and outputs
    is_cpu: bool = False  # its own kernels are ONNX Runtime's CPU kernels
    runs_ahead: bool = True  # it may be given a piece in another thread, before the last one has been judged


@dataclass(frozen=True)
class Refusal:
    """Why a runtime does not load a model's file as it is."""

    cause: Literal["ir-version", "opset", "node-names", "other"]
    reason: str  # the runtime's own words
    stated: int | None = None  # the file's IR version or opset
    highest: int | None = None  # the newest that the runtime takes
    domain: str = ""  # of the opset; empty for ai.onnx
    name: str | None = None  # that several nodes have


class RunsPieces(Protocol):
    def run(self, piece: Piece, feeds: Mapping[str, Value]) -> Outcome: ...


class Session:
    """A piece that has been opened once and runs many times, as in an application.

    `carried` maps some of its wanted outputs to inputs, as for a KV cache. Each such output stays with the target,
    and is that input in later runs unless the caller feeds it. Here it stays on the host.
    """

    def __init__(self, target: RunsPieces, piece: Piece, carried: Mapping[str, str] | None = None) -> None:
        self._target, self._piece, self._carried = target, piece, dict(carried or {})
        self._held: dict[str, Value] = {}

    def run(
        self, feeds: Mapping[str, Value], wanted: Sequence[str] | None = None, *, carry: Collection[str] | None = None
    ) -> Outcome:
        """Returns the `wanted` outputs, by default all but the carried ones.

        `carry` names the carried outputs to keep from this run, by default all. For the others, the earlier ones stay.
        """
        if wanted is None:
            wanted = [name for name in self._piece.wanted if name not in self._carried]
        moves = self._carried if carry is None else {name: self._carried[name] for name in carry}
        return self._run({name: feeds[name] for name in self._piece.inputs if name in feeds}, wanted, moves)

    def close(self) -> None:
        """Let go of what the target holds for it."""
        self._held = {}

    def _run(self, feeds: Mapping[str, Value], wanted: Sequence[str], moves: Mapping[str, str]) -> Outcome:
        outcome = self._compute({**self._held, **feeds})
        if not outcome.error:
            self._held |= {input: outcome.tensors[output] for output, input in moves.items()}
        return replace(outcome, tensors={name: outcome.tensors[name] for name in wanted if name in outcome.tensors})

    def _compute(self, feeds: Mapping[str, Value]) -> Outcome:
        return self._target.run(self._piece, feeds)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Target(ABC):
    """Runs pieces. A target that cannot start raises `OrtdiffError`; a piece that fails is an `Outcome`."""

    name: str  # as given to --target
    description: str  # runtime, version and adapter, in a few words
    settings: TargetSettings
    capabilities = Capabilities()

    @abstractmethod
    def run(self, piece: Piece, feeds: Mapping[str, Value]) -> Outcome:
        """Feeds are C-contiguous and must not be changed. Only pieces run as shipped hold If, Loop or Scan."""

    @property
    def adapter(self) -> Adapter | None:
        """None on a CPU, or where the runtime does not tell. Waits until the target has started."""
        return None

    def require_working(self) -> None:
        """Before a node is blamed for a failure: raises `OrtdiffError` if the smallest models fail too."""
        for op in ("Neg", "Abs"):  # one kernel may be at fault, and one run may be unlucky
            piece = Piece([Node(0, "probe", op, "", 13, ("x",), ("y",))], ["x"], {}, ["y"], {"": 13})
            if (error := self.run(piece, {"x": np.ones(4, np.float32)}).error) is None:
                return
            self.reset()
        raise OrtdiffError(f"target {self.name!r} does not work on this machine, even for one {op}: {error}")

    def open(self, piece: Piece, carried: Mapping[str, str] | None = None) -> Session:
        """For a piece that is to run on one set of feeds after another. A `reset` loses what it carries on a GPU."""
        return Session(self, piece, carried)

    def open_in_place(self, piece: Piece, carried: Mapping[str, str], shared: Collection[str]) -> Session | None:
        """As `open`, but the outputs that renew the `shared` inputs are written over them. None if they cannot be."""
        return None

    def twin(self) -> "Target | None":
        """One more like it, which can work at the same time and shares no cache or buffer with it."""
        return None

    def admit(self, model: Model) -> None:  # noqa: B027
        """Before the first run: raises `OrtdiffError` if the settings name something that the model lacks."""

    def require_exercised(self) -> None:  # noqa: B027
        """After the last run: raises `OrtdiffError` if what the user asked to have checked never ran."""

    def refusals(self, model: Model) -> list[Refusal]:
        """Every reason for which the target would refuse the model's own file, which it is never given."""
        return []

    def refusal(self, model: Model) -> Refusal | None:
        """The first of them."""
        return next(iter(self.refusals(model)), None)

    def has_option(self, name: str) -> bool:
        """Whether the provider is known to take this option."""
        return False

    def recipe(self) -> dict[str, Any] | None:
        """What a program other than ortdiff needs to know to reach this target, as JSON."""
        return None

    def loadable(self, piece: Piece) -> Piece:
        """The piece under an opset that this target knows, as far as that has been found out and can be done."""
        return piece

    @contextmanager
    def configured(self, settings: TargetSettings) -> Iterator[None]:
        """Run afresh, and with another optimisation level or other provider options, for a while."""
        self.reset()
        yield

    def notes(self) -> list[str]:
        """What the report should say about the runs so far, a sentence each."""
        return []

    def reset(self) -> None:  # noqa: B027
        """Forget every session, buffer and cached shader, and recover from a failure."""

    def close(self) -> None:  # noqa: B027
        """Release every process, port and temporary file."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
