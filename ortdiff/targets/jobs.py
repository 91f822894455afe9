"""What is sent to ONNX Runtime, wherever it runs, and what comes back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

if TYPE_CHECKING:
    import onnx

    from ortdiff.model.graph import Array, Value

Level: TypeAlias = Literal["disabled", "basic", "extended", "layout", "all"]


@dataclass
class Job:
    model: "onnx.ModelProto | None"  # None runs the kept session again
    weights: "Mapping[str, Array]" = field(default_factory=dict)  # the model's external initializers
    feeds: "Mapping[str, Value]" = field(default_factory=dict)
    wanted: Sequence[str] = ()  # with none, the model is only loaded
    optimization: Level = "disabled"
    as_shipped: bool = False
    provider_options: Mapping[str, str] = field(default_factory=dict)
    session: int | None = None  # keep the session under this number, in place of the one that had it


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
