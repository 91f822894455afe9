"""`device:FILE`: a device that is out of reach. All that it can answer is what it once did."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ortdiff.model.graph import Value
from ortdiff.model.piece import Piece
from ortdiff.targets.base import Outcome, Target, TargetSettings


@dataclass
class DeviceTarget(Target):
    """Stands for the device where one piece is to be shown again, as in a reproducer."""

    name: str
    description: str
    how: dict[str, Any]
    outcome: Outcome
    settings: TargetSettings = field(default_factory=TargetSettings)

    def run(self, piece: Piece, feeds: Mapping[str, Value]) -> Outcome:
        return self.outcome

    def recipe(self) -> dict[str, Any]:
        return self.how
