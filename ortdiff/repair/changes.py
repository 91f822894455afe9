"""A change to a model, as a value: what the search decides on and the report tells."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from ortdiff.findings import Action, Finding

# Why nodes compute in float32 although no finding names them.
Precaution: TypeAlias = Literal["positions", "headroom", "budget", "last-resort"]

WIDEN, CONVERT = "float32", "float16"
LOADING = ("ir-version", "opset", "node-names")
ON_STEPS: tuple[Action, ...] = ("exact-quotient", "snap", "margin", "integer-remainder", "round-scores")
ON_NODES: tuple[Action, ...] = ("integer-indices", "reduce-range", "stages", "two-pass", "avoid-kernel")
REPAIRED: tuple[Action, ...] = (*ON_STEPS, *ON_NODES, "float32", "loadable")


@dataclass(frozen=True)
class Change:
    rewrite: str  # one of the catalogue's, or of the names above
    nodes: tuple[str, ...] = ()
    cause: Finding | Precaution | None = None
    version: int | None = None  # the IR version or opset that is now stated
    is_needed: bool = False  # its cause was seen in these nodes alone, so no other change can have removed it
