"""The floor: how far two correct evaluations in float32 are apart, and whether an output is no further off."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ortdiff.judge.compare import as_one_tensor
from ortdiff.judge.outputs import Assessment, Output, Standard
from ortdiff.judge.tolerance import DEFAULTS, is_whole
from ortdiff.judge.wgsl import FLOAT16, is_float
from ortdiff.model.graph import Array, Value
from ortdiff.results import OutputReport

# Two draws of the same noise differ by less than this factor, but for a few steps that flip or do not.
FLOOR_MARGIN = 3.0
SPECTRAL_MARGIN = 1.5  # a mean over thousands of bins varies little
# Noise that scrambles an output leaves it about as loud. Any distance over a third would admit zeros too.
LEVEL_MARGIN = 2.0


@dataclass(frozen=True)
class Departure:
    """How one evaluation of an output differs from the reference's."""

    distance: float | None  # None for another shape
    atol: float = 0.0
    spectral_db: float = 0.0
    level: float = 1.0  # its deviation over the reference's
    growth: int = 0  # in elements
    is_finite: bool = True  # wherever the reference is

    @classmethod
    def of(cls, report: OutputReport, standard: Standard, name: str, actual: Value) -> "Departure":
        got, wanted = as_one_tensor(standard.counted(name, actual)), as_one_tensor(standard.outputs[name].expected)
        is_finite = not report.nonfinite if got.shape == wanted.shape else bool(np.isfinite(got).all())
        own, other = _level(got), _level(wanted)
        level = own / other if other else math.inf if own else 1.0
        spectral = report.measures.spectral_db or 0.0
        return cls(report.distance, report.atol or 0.0, spectral, level, got.size - wanted.size, is_finite)


@dataclass(frozen=True)
class Floor:
    seen: Departure  # the target's
    draws: Sequence[Departure] = ()  # the reference's, under rounding noise

    @property
    def distance(self) -> float:
        return max((draw.distance or 0.0 for draw in self.draws if draw.is_finite), default=0.0)

    @property
    def admits(self) -> bool:
        seen, draws = self.seen, [draw for draw in self.draws if draw.is_finite]
        levels = [1.0, *(draw.level for draw in draws)]
        if not (draws and seen.is_finite and min(levels) / LEVEL_MARGIN <= seen.level <= max(levels) * LEVEL_MARGIN):
            return False
        if seen.distance is None:  # noise may change a length, such as a voice's
            return 0 < abs(seen.growth) <= FLOOR_MARGIN * max(abs(draw.growth) for draw in draws)
        return (
            seen.distance <= FLOOR_MARGIN * self.distance
            and seen.atol <= FLOOR_MARGIN * max(draw.atol for draw in draws)
            and seen.spectral_db <= SPECTRAL_MARGIN * max(draw.spectral_db for draw in draws)
        )


def is_slight(report: OutputReport) -> bool:
    """What float16 may cost an output that float32 noise alone takes beyond tolerance.

    No bound on single elements holds there, so float16's default applies to the whole: in the L2 norm and at the peak.
    """
    return all(figure is not None and figure <= DEFAULTS[FLOAT16] for figure in (report.distance, report.error))


def are_slight(assessment: Assessment) -> bool:
    return all(is_slight(assessment.outputs[name].report) for name in assessment.failing)


def has_floor(output: Output) -> bool:
    """Not a count or a class, and not where the user has said how close it must be."""
    value = as_one_tensor(output.expected)
    counts = is_whole(value) or any(part.holds in ("classes", "whole-numbers") for part in output.parts)
    return output.tolerance.is_default and not output.requirements and is_float(value) and not counts


def _level(tensor: Array) -> float:
    finite = tensor[np.isfinite(tensor)]
    return float(finite.std(dtype=np.float64) if finite.size > 1 else np.abs(finite).sum())
