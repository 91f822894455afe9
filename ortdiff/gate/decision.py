"""The gate's answer for one finding."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Excuse:
    why: Literal["allowed", "waived", "no-tolerance", "baseline"]
    reasons: tuple[str, ...] = ()  # the waivers' own


@dataclass(frozen=True)
class Objection:
    """Why a waiver or the baseline does not excuse it."""

    why: Literal[
        "partly-waived",
        "bypasses-waiver",
        "has-tolerance",
        "new",
        "newly-on-cpu",
        "more-often",
        "larger",
        "worse",
        "more-nan",
    ]
    names: tuple[str, ...] = ()
    now: float | None = None
    before: float | None = None


@dataclass(frozen=True)
class Decision:
    fails: bool
    excuse: Excuse | None = None
    objections: tuple[Objection, ...] = ()
    is_incomplete: bool = False  # if it fails, then for want of a check, and not for what was found
