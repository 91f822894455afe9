"""What is sent to ONNX Runtime, wherever it runs, and what comes back."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

if TYPE_CHECKING:
    import onnx

    from ortdiff.model.graph import Array, Value

Level: TypeAlias = Literal["disabled", "basic", "extended", "layout", "all"]


@dataclass(frozen=True)
class SessionOptions:
    """What an application sets on its inference session."""

    free_dimensions: Mapping[str, int] = field(default_factory=dict)  # freeDimensionOverrides
    entries: Mapping[str, str] = field(default_factory=dict)  # configuration entries, by their dotted keys
    # enableGraphCapture. Every feed and output then needs a buffer on the GPU that stays the same from run to run.
    # Its runs all have the same shapes, want every output and carry none.
    capture: bool = False


@dataclass
class Job:
    """Open a session, or take a kept one, and run it once."""

    model: "onnx.ModelProto | None"  # None takes the kept session
    weights: "Mapping[str, Array]" = field(default_factory=dict)  # the model's external initializers
    feeds: "Mapping[str, Value]" = field(default_factory=dict)  # the other inputs are what earlier jobs carried
    wanted: Sequence[str] = ()  # the outputs to send back; with none wanted and none carried, nothing runs
    optimization: Level = "disabled"
    as_shipped: bool = False  # else buffers are not reused, and the reply says where each node was put
    provider_options: Mapping[str, str] = field(default_factory=dict)
    session: int | None = None  # keep a new session under this number, unless the job fails
    options: SessionOptions = field(default_factory=SessionOptions)  # read when the session opens
    on_device: Sequence[str] = ()  # read when it opens: the outputs that stay on the GPU, as any job may carry them
    # Read when it opens: the inputs whose buffer also takes the output that is carried to them.
    shared: Collection[str] = ()
    # Output name to input name. Each stays with the session as that input, in place of the one carried before.
    carry: Mapping[str, str] = field(default_factory=dict)
    release: bool = False  # only let go of the kept session and of what it carried


class Assignment(NamedTuple):
    """A node of the graph that the runtime really ran. An empty name and op stand for all of them."""

    name: str
    op: str
    on_target: bool


@dataclass
class Reply:
    tensors: "dict[str, Value]" = field(default_factory=dict)
    assignments: list[Assignment] = field(default_factory=list)
    error: str | None = None
    loaded: bool = True  # False where the runtime refused the model
    complaint: str | None = None  # what WebGPU reported while the runtime threw nothing
