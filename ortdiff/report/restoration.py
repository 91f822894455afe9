"""What `ortdiff fix --against` passed on its way, so that its user can choose another point."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from ortdiff.report.matrix import file_size, main_measures
from ortdiff.results import OutputReport
from ortdiff.text import counted, percent

LISTED_NODES = 12  # in a terminal; the JSON report and the page have them all


@dataclass
class PointReport:
    """The variant with some nodes restored, as shipped."""

    bytes: int  # of its files; but for the one that was written, worked out from its weights
    nodes: list[str]
    passes: bool
    output: OutputReport | None  # the furthest off; None if the model does not run
    is_written: bool


@dataclass
class Restoration:
    TITLES: ClassVar = "size", "of the original", "restored", "verdict", "output"

    source: str  # the model that the nodes come from
    source_bytes: int
    nodes: list[str]  # by that model's names, as its converter or quantiser takes them
    parameter: Literal["nodes_to_exclude", "node_block_list"]  # of ONNX Runtime's tool, for those nodes
    points: list[PointReport]  # the smallest first

    def rows(self) -> list[tuple[str, ...]]:
        """The cells under `TITLES`, for each size the point that is nearest, if no smaller one is nearer."""
        by_size: dict[tuple[str, bool, bool], PointReport] = {}
        nearest = math.inf
        for point in self.points:
            error = point.output.distance if point.output and point.output.distance is not None else math.inf
            if error < nearest or point.is_written or not point.nodes:
                by_size[file_size(point.bytes) * bool(point.nodes), point.passes, point.is_written] = point
            nearest = min(nearest, error)
        return [
            (
                file_size(point.bytes),
                percent(point.bytes / self.source_bytes),
                counted(len(point.nodes), "node"),
                "written" if point.is_written else "passes" if point.passes else "fails",
                _measures(point.output),
            )
            for point in by_size.values()
        ]

    def table(self) -> list[str]:
        rows: Sequence[Sequence[str]] = [self.TITLES, *self.rows()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]

    def exclusion(self, is_whole: bool = True) -> str:
        """For the user's own tool."""
        if not is_whole and len(self.nodes) > LISTED_NODES:
            return f"--all lists the {len(self.nodes):,} nodes to leave out, and so does --json"
        return f"{self.parameter}={self.nodes!r}"


def _measures(output: OutputReport | None) -> str:
    if output is None:
        return "it does not run"
    if output.distance is None:
        return "NaN or infinite values" if output.nonfinite else "another shape"
    return f"{percent(output.distance)} off, {main_measures(output)}".removesuffix(", -")
