"""Run a candidate for a reproducer as a user would, on a target that has just been reset. Does the defect show?"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from onnx import helper

from ortdiff.errors import CannotRun, TargetFailed
from ortdiff.evidence import Evidence, TargetError
from ortdiff.findings import Finding
from ortdiff.judge.compare import error_between, is_close, wrong_form
from ortdiff.judge.observation import Coarseness, Observation
from ortdiff.judge.ruling import judge
from ortdiff.judge.tolerance import Tolerance
from ortdiff.judge.wgsl import FLOAT16, precision_of
from ortdiff.model.graph import Array, Model, Node, Value
from ortdiff.model.piece import Piece, cut
from ortdiff.observe.cpu import ModelCpu
from ortdiff.observe.run import Shipment, ship
from ortdiff.search.check import Check, check_for
from ortdiff.targets.base import Target
from ortdiff.targets.jobs import Level
from ortdiff.targets.reference import is_exotic

Arrays = Mapping[str, Array]

SILENT = "throws nothing"
_WEAKEST = 4  # a reproducer keeps at least this fraction of the error, or it would soon be a matter of rounding


@dataclass(frozen=True)
class Original:
    """With --against: the first model's nodes for the same tensors, and what the CPU makes of them."""

    piece: Piece
    feeds: Arrays
    outputs: Arrays  # by the second model's names


@dataclass(frozen=True)
class Specimen:
    model: Model
    nodes: Sequence[Node]
    runs: Sequence[Arrays]  # the feeds, in order on one session; the last run is the wrong one
    wanted: Sequence[str]
    optimization: Level
    random: frozenset[str] = frozenset()  # the inputs and weights that no longer hold the user's values
    original: Original | None = None

    @property
    def piece(self) -> Piece:
        return cut(self.model, self.nodes, self.wanted, as_shipped=True)


@dataclass(frozen=True)
class Reproduction:
    specimen: Specimen  # its model declares its inputs and outputs
    checks: Sequence[Sequence[Check]]  # for each run, one for each wanted tensor
    observed: Mapping[int, Evidence]  # what the target did in the last run, by output; a failure is at -1
    recipe: Mapping[str, Any] | None
    error: float = 0.0  # as a share of the range, and at most 1
    symptoms: frozenset[str] = frozenset()  # the rules that it breaks, or the runtime's message
    flipped: Sequence[int] = field(default=())  # of a boundary error


class Trials:
    def __init__(self, finding: Finding, target: Target) -> None:
        self._finding, self._target = finding, target
        self._is_failure = isinstance(finding.evidence, TargetError)
        # An invalid shader is an error in the walk. An application gets no exception, but unwritten values.
        self._is_silent = SILENT in getattr(finding.evidence, "error", "")
        self.count = 0  # of the runs on the target

    def attempt(self, specimen: Specimen, flipped: Sequence[int] | None = None) -> Reproduction | None:
        """Of a boundary error, one of the `flipped` elements must flip: by default the finding's; any if empty."""
        cpu, own_types = ModelCpu(specimen.model), ModelCpu(specimen.model, widen=False)
        try:
            typed = plain(own_types.compute(specimen.nodes, specimen.runs[-1], specimen.wanted))
            exact = [plain(cpu.compute(specimen.nodes, feeds, specimen.wanted)) for feeds in specimen.runs]
        except CannotRun:
            return None
        if len(typed) < len(specimen.wanted):
            return None
        if specimen.original:
            exact[-1] |= specimen.original.outputs
        expected = [{name: run[name].astype(typed[name].dtype) for name in specimen.wanted} for run in exact]
        specimen = replace(specimen, model=with_interface(specimen.model, specimen.runs, expected[-1]))
        results, recipe = self._run(specimen)
        actual = [plain(result) for result in results if not isinstance(result, TargetFailed)]
        failure = results[-1] if isinstance(results[-1], TargetFailed) else None
        if len(actual) + bool(failure) < len(results) or (bool(failure) != self._is_failure and not self._is_silent):
            return None
        if failure:
            checks = _checks([*actual, expected[-1]], expected, set())
            symptom = re.sub(r"\d+", "", str(failure))
            return Reproduction(specimen, checks, {-1: TargetError(str(failure))}, recipe, 1.0, frozenset([symptom]))
        flipped = self._finding.elements if flipped is None else flipped
        guilty = self._guilty(specimen, cpu, actual[-1], exact[-1], flipped)
        checks = _checks(actual, expected, set(guilty))
        complaints = {
            position: complaint
            for position, (name, check) in enumerate(zip(specimen.wanted, checks[-1], strict=True))
            if name in guilty and (complaint := check.complaint(actual[-1][name]))
        }
        if not complaints:
            return None
        pairs = [(actual[-1][name], expected[-1][name]) for name in guilty]
        error = min(1.0, max(error_between(*pair) for pair in pairs))
        flips = np.flatnonzero(pairs[0][0] != pairs[0][1]).tolist() if "boundary" in guilty.values() else ()
        return Reproduction(specimen, checks, complaints, recipe, error, frozenset(guilty.values()), flips)

    def again(self, specimen: Specimen, before: Reproduction, *, is_resized: bool) -> Reproduction | None:
        """With other sizes or values, it must still be the same defect, and still a clear one."""
        found = self.attempt(specimen, () if is_resized else before.flipped)
        return found if found and found.symptoms & before.symptoms and _WEAKEST * found.error >= before.error else None

    def _run(self, specimen: Specimen) -> tuple[list[dict[str, Value] | TargetFailed], dict[str, Any] | None]:
        self.count += 1
        names = {name: name for name in specimen.wanted}
        shipments = [Shipment(specimen.model, specimen.nodes, feeds, names) for feeds in specimen.runs]
        with self._target.configured(replace(self._target.settings, optimization=specimen.optimization)):
            return ship(shipments, self._target), self._target.recipe()

    def _guilty(
        self, specimen: Specimen, cpu: ModelCpu, actual: Arrays, exact: Arrays, flipped: Sequence[int]
    ) -> dict[str, str]:
        """The outputs that are wrong by the comparison's own standards, and not merely rounded differently, and how."""
        finding, nodes, feeds = self._finding, specimen.nodes, specimen.runs[-1]
        if misshapen := [name for name in actual if wrong_form(actual[name], exact[name])]:
            return dict.fromkeys(misshapen, "form")
        if finding.kind == "boundary":
            name = finding.tensor or ""
            return {name: "boundary"} if name in actual and _flips(actual[name], exact[name], flipped) else {}
        if specimen.original or finding.rule == "precision/rounding":  # no rule of the judge's names these
            return {name: "far" for name in actual if self._is_as_far(actual[name], exact[name])}
        values = {**specimen.model.constants, **feeds, **actual}
        coarseness = Coarseness(precision_of(*feeds.values(), *actual.values()))
        rulings = {name: judge(Observation(nodes, [name], values, exact, coarseness), cpu) for name in actual}
        findings = [(name, charge.finding) for name, ruling in rulings.items() for charge in ruling.charges]
        guilty = {name: found.rule for name, found in findings if found.kind == finding.kind}
        if finding.kind != "precision":
            return guilty
        spoiled = [name for name in actual if not Tolerance(precision=FLOAT16).holds(actual[name], exact[name])]
        return {name: "loss" for name in (*guilty, *spoiled) if _fits(exact[name], actual[name])}

    def _is_as_far(self, actual: Array, exact: Array) -> bool:
        """As in the full model, and further than rounding the exact result twice would take it."""
        least = max(min(self._finding.size or 0.0, 1.0) / _WEAKEST, 2 * precision_of(actual).eps)
        return error_between(actual, exact) > least


def plain(values: Mapping[str, Value]) -> dict[str, Array]:
    """Those that a reproducer's script can read from a file."""
    return {
        name: value
        for name, value in values.items()
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and not is_exotic(value)
    }


def with_interface(model: Model, runs: Sequence[Arrays], outputs: Arrays) -> Model:
    """A valid model states its inputs' and outputs' types. An output's sizes stay open: they may be the defect."""
    declared = dict(model.declared)
    for name, value in {**runs[-1], **outputs}.items():
        if name not in declared or not declared[name].type.tensor_type.HasField("shape"):
            shapes = [feeds[name].shape for feeds in runs if name in feeds]
            sizes = [{shape[axis : axis + 1] for shape in shapes} for axis in range(value.ndim)]
            shape = [size if len(seen) == 1 else None for size, seen in zip(value.shape, sizes, strict=True)]
            declared[name] = helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), shape)
    return replace(model, declared=declared)


def _fits(exact: Array, like: Array) -> bool:
    """Otherwise no runtime could give the result."""
    return np.array_equal(np.isfinite(exact), np.isfinite(exact.astype(like.dtype)))


def _flips(actual: Array, exact: Array, among: Sequence[int]) -> bool:
    if not among:
        return not is_close(actual, exact, precision_of(actual))
    return max(among) < actual.size and bool(np.any((actual != exact.astype(actual.dtype)).flat[list(among)]))


def _checks(actual: Sequence[Arrays], expected: Sequence[Arrays], guilty: set[str]) -> list[list[Check]]:
    return [
        [
            check_for(got[name], value, guilty=name in guilty and wanted is expected[-1])
            for name, value in wanted.items()
        ]
        for got, wanted in zip(actual, expected, strict=True)
    ]
