"""Rewrites of one node, one to a file. Each states its domain in its docstring, and a property test holds it to that.

All of them keep any size, from empty up, and use no float64. A rewrite raises `Unfit` for a node outside its domain.
"""

from collections.abc import Callable
from dataclasses import dataclass

from ortdiff.findings import Action
from ortdiff.repair.edit import Edit

Apply = Callable[[Edit], None]


@dataclass(frozen=True)
class Rewrite:
    name: str
    does: str  # what the node then does, for reports
    made_for: tuple[Action, ...]
    cost: int | None  # when the model runs. Against a fault they are tried from the cheapest up; None never is
    apply: Apply


DEFINED: dict[str, Rewrite] = {}


def rewrite(name: str, does: str, *made_for: Action, cost: int | None = None) -> Callable[[Apply], Apply]:
    def define(apply: Apply) -> Apply:
        DEFINED[name] = Rewrite(name, does, made_for, cost, apply)
        return apply

    return define
