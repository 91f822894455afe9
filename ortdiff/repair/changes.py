"""A change to a model, as a value: what the search decides on and the report tells."""

from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from ortdiff.findings import Action, Finding

# Why nodes compute in float32 although no finding names them.
Precaution: TypeAlias = Literal[
    "positions", "headroom", "epsilon", "long-sum", "amplified", "not-run", "budget", "weights", "unfinished"
]
Conversion: TypeAlias = Literal["float16", "float16-weights", "float32"]
# How the written model did on a varied input.
Outcome: TypeAlias = Literal["right", "unstable", "wrong", "not-run"]

CONVERSIONS: tuple[Conversion, ...] = get_args(Conversion)
WIDEN = "float32"
LOADING = ("ir-version", "opset", "node-names", "types")
ON_STEPS: tuple[Action, ...] = ("exact-quotient", "snap", "margin", "integer-remainder", "round-scores")
ON_NODES: tuple[Action, ...] = (
    "integer-indices",
    "reduce-range",
    "stages",
    "two-pass",
    "safe-angle",
    "unsigned-weights",
    "avoid-kernel",
)
REPAIRED: tuple[Action, ...] = (*ON_STEPS, *ON_NODES, "float32", "loadable")


@dataclass(frozen=True)
class Change:
    rewrite: str  # one of the catalogue's; for the whole model, one of `CONVERSIONS` or `LOADING`
    nodes: tuple[str, ...] = ()
    cause: Finding | Precaution | None = None
    version: int | None = None  # the IR version or opset that is now stated

    @property
    def widens(self) -> bool:
        return self.rewrite == WIDEN and bool(self.nodes)

    @property
    def keeps_weights(self) -> bool:
        return self.cause in ("weights", "not-run")

    @property
    def rewrites_nodes(self) -> bool:
        return self.rewrite != WIDEN and bool(self.nodes)
