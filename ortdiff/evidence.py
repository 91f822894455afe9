"""The facts behind each kind of finding. Their fields are the `evidence` of the JSON report."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

if TYPE_CHECKING:
    import numpy as np

Number: TypeAlias = "float | np.generic[Any]"  # a numpy scalar keeps its type, and so prints in the fewest digits


@dataclass(frozen=True)
class Where:
    """Which elements of a tensor."""

    count: int
    total: int
    first: tuple[int, ...]


@dataclass(frozen=True)
class WrongValues:
    where: Where
    got: Number  # the worst of them
    expected: Number
    allowed: float  # what rounding explains there
    factor: float | None = None  # where all are off by a common one


@dataclass(frozen=True)
class WrongForm:
    what: Literal["shape", "type", "length", "presence", "strings"]
    got: str
    expected: str


@dataclass(frozen=True)
class TargetError:
    error: str  # the runtime's own words
    second_model: bool = False


@dataclass(frozen=True)
class Refused:
    cause: Literal["ir-version", "opset", "node-names", "other"]
    error: str
    stated: int | None
    highest: int | None
    subject: str = ""  # the name that several nodes have, or the domain of the opset


@dataclass(frozen=True)
class ChangedRandom:
    got: str  # the op with its parameters
    expected: str


@dataclass(frozen=True)
class Mistyped:
    """A tensor whose type its reader, or the file's own declaration, does not allow."""

    node: str
    tensor: str
    got: str
    expected: str


@dataclass(frozen=True)
class ChangedConstant:
    name: str
    how: Literal["clipped", "flushed", "zeroed", "other"]
    where: Where
    got: Number  # the furthest of them, in the second model
    expected: Number


@dataclass(frozen=True)
class ChangedAttribute:
    name: str
    got: str | None  # None if it is not set
    expected: str | None


@dataclass(frozen=True)
class ChangedOps:
    got: tuple[str, ...]
    expected: tuple[str, ...]


@dataclass(frozen=True)
class Quantised:
    """Elements that a quantiser's levels do not suit."""

    where: Where
    value: float  # how far they reach; beside an outlier, their root mean square
    step: float
    low: float  # the lowest level
    high: float
    is_output: bool = False  # they are part of a graph output, and lost on every input


@dataclass(frozen=True)
class Saturation:
    error: float  # of the product: relative, in the L2 norm


@dataclass(frozen=True)
class Overflow:
    where: Where
    peak: float
    is_mask: bool = False  # every such value is just below float16's lowest


@dataclass(frozen=True)
class LossySum:
    """A sum whose accumulator overflows or stalls."""

    terms: int
    got: Number
    expected: Number
    peak: float | None = None  # that the running sum reaches, if it overflows


@dataclass(frozen=True)
class Loss:
    """An element that float16 gets far from its exact value."""

    got: Number
    expected: Number
    peak: float  # of the tensor


@dataclass(frozen=True)
class Rounding:
    """Nodes whose float16 arithmetic costs the outputs much, though it does nothing out of the ordinary."""

    ops: tuple[str, ...]
    local_error: float  # as a share of the tensor's range
    terms: int | None = None  # of their sums


@dataclass(frozen=True)
class Flip:
    """A step that flipped or may flip, and the arithmetic in front of it."""

    where: Where
    step: str
    source: str  # the op that is inexact
    operands: tuple[Number, ...]  # of the source, where one element of it decides; for a mean, the count
    exact: "Number | None"  # the source's result
    result: "Number | None"  # what it was on the target, or may be
    got: "Number | None" = None  # the step's result, if it did flip
    expected: "Number | None" = None


@dataclass(frozen=True)
class Sample:
    """The source sample that a nearest Resize reads, for one output index along one axis."""

    where: Where
    axis: int | None = None  # None if the target's value is no sample of that line
    lengths: tuple[int, int] = (0, 0)
    index: int = 0
    divisor: float | None = None  # where the coordinate is a plain quotient
    coordinate: float = 0.0
    read: int = 0
    meant: int = 0
    got: "Number | None" = None
    expected: "Number | None" = None


@dataclass(frozen=True)
class Beyond:
    """A quantity beyond what WebGPU, or a type, can be relied on for."""

    op: str
    value: float
    limit: float


@dataclass(frozen=True)
class Unfit:
    """Why the first of the nodes would not survive conversion to float16."""

    why: Literal["overflow", "whole-numbers", "underflow", "zero-operand", "sum-overflow", "sum-stall"]
    value: float


@dataclass(frozen=True)
class Gain:
    """Errors as shares of a tensor's range; infinite for a stray NaN or another shape."""

    error_in: float
    error_out: float
    reason: Literal["step", "angle", "divisor", "cancellation"] | None = None
    value: float | None = None  # the largest angle, or the smallest divisor
    simulated: bool = False  # seen with rounding noise on the CPU


@dataclass(frozen=True)
class Unstable:
    """Errors are relative, in the L2 norm."""

    outputs: tuple[str, ...]
    error: float
    floor: float


@dataclass(frozen=True)
class Elements:
    where: Where


@dataclass(frozen=True)
class Miss:
    """A requirement that an output does not meet."""

    measure: str
    value: float | None
    at_least: bool
    bound: float


@dataclass(frozen=True)
class Spoiled:
    """Graph outputs that fail. The figures are the first one's."""

    outputs: tuple[str, ...]
    caches: int = 0  # how many of them are cache tensors
    atol: float | None = None
    error: float | None = None
    nonfinite: int = 0
    form: WrongForm | None = None
    top_matches: tuple[int, int] | None = None  # rows of logits whose top entry agrees, and all rows
    miss: Miss | None = None
    follows_from: tuple[str, ...] = ()  # the kinds of the findings that were measured to cause it
    share: float | None = None  # of the error that goes when the nodes named are exact
    part: str = ""  # the index of the part that fails, if the output has several
    bypasses_waivers: bool = False  # it stays when the waived nodes give the reference's values
    out_of_reach: bool = False  # the target is a device, on which no experiment could look for the cause
    # It lies within its floor, which does not count: a node on the way is wrong, or a narrow type spoils it alone.
    floor_barred_by: Literal["finding", "loss"] | None = None
    is_of_the_file: bool = False  # the second model fails on any CPU too, with most of this error


@dataclass(frozen=True)
class Diverged:
    """A step of a generation that is wrong, though no node of it is."""

    token: int  # counted from 1
    distance: float | None  # of the logits; None for a NaN
    error: str = ""  # the runtime's own words, if it failed


@dataclass(frozen=True)
class Received:
    """What an application got: outputs that fail, with the first one's figures, or the runtime's error."""

    outputs: tuple[str, ...] = ()
    atol: float | None = None
    share: float | None = None  # of the output's range
    nonfinite: int = 0
    form: WrongForm | None = None
    is_right_here: bool = True  # the target's own outputs pass
    is_on_cpu_too: bool = False  # they are NaN or infinite everywhere, on both sides
    error: str = ""


@dataclass(frozen=True)
class Slip:
    """What turns the tensor that an application should have fed into the one that it did."""

    axes: tuple[int, ...] = ()  # the order in which they lie in memory
    shape: tuple[int, ...] = ()  # in that order
    flip: str | None = None  # "vertical" or "horizontal"
    channels: tuple[int, ...] = ()  # for each that was fed, which one it is
    scale: tuple[float, ...] = ()  # one, or one for each channel
    shift: tuple[float, ...] = ()  # after the scale
    ends: tuple[int, int] = (0, 0)  # values added at the start and the end of a sequence; negative where left out
    is_coarse: bool = False  # it holds only once a picture's fine detail is averaged away


@dataclass(frozen=True)
class WrongInput:
    name: str
    where: Where | None = None
    got: str = ""  # the first element that differs
    expected: str = ""
    form: WrongForm | None = None
    slip: Slip | None = None
    source: str = ""  # the file or text that gives what was expected


@dataclass(frozen=True)
class OnCpu:
    ops: tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class NotChecked:
    """Why ONNX Runtime's provider could not run on this machine."""

    reason: str
    cure: str


@dataclass(frozen=True)
class Drift:
    nodes: int  # of the model
    first_atol: float | None
    atol: float | None  # the smallest tolerances that pass
    rtol: float | None


Evidence: TypeAlias = (
    WrongValues
    | WrongForm
    | TargetError
    | Refused
    | ChangedRandom
    | Mistyped
    | ChangedConstant
    | ChangedAttribute
    | ChangedOps
    | Quantised
    | Saturation
    | Overflow
    | LossySum
    | Loss
    | Rounding
    | Flip
    | Sample
    | Beyond
    | Unfit
    | Gain
    | Unstable
    | Elements
    | Spoiled
    | Diverged
    | Received
    | WrongInput
    | OnCpu
    | NotChecked
    | Drift
)
