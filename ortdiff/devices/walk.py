"""The walk without a target: the reference runs here, and each node is judged on what a device read there."""

import math
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from ortdiff.devices.plan import computes_nothing
from ortdiff.devices.restage import NotJudged, Restaged, patched, restage
from ortdiff.devices.result import Output, Reading
from ortdiff.errors import CannotRun
from ortdiff.evidence import WrongValues
from ortdiff.findings import Placement
from ortdiff.judge.compare import is_close
from ortdiff.judge.observation import Charge, History, Observation, Ruling, operands
from ortdiff.judge.ruling import judge
from ortdiff.judge.tolerance import DEFAULTS
from ortdiff.judge.wgsl import is_float
from ortdiff.model.graph import Array, Node, Value, free_names, tensor
from ortdiff.model.piece import is_constant
from ortdiff.observe.cpu import narrowed
from ortdiff.observe.failures import brief
from ortdiff.observe.ledger import Requests
from ortdiff.observe.run import Run, Shipment
from ortdiff.observe.schedule import store
from ortdiff.observe.sides import Sides
from ortdiff.results import TensorReport
from ortdiff.targets.base import Outcome
from ortdiff.targets.reference import widened

_OF_A_STEP = ("hazard", "boundary", "reference")  # what the two sides can show; all else is ruled on the readings


@dataclass(frozen=True)
class Check:
    """A node that the page was to run."""

    fed: Sequence[str]
    is_watched: bool
    reading: Reading | None = None  # None if it did not
    placement: Placement = "cpu"


@dataclass(frozen=True)
class Shown:
    """What the device made of some nodes, the last of which is charged."""

    nodes: Sequence[Node]
    feeds: Mapping[str, Value]
    outcome: Outcome


@dataclass(frozen=True)
class Walked:
    run: Run
    unmeasured: list[Node]
    unjudged: list[Node]  # they differ, and too little of them came home
    in_part: list[Node]  # charged on some of their elements
    shown: dict[Node, Shown]  # for those that are charged, and whose inputs came home


def before_boundaries(shipment: Shipment, halves: Container[str]) -> set[Node]:
    """The nodes whose last bit could flip a step, on some GPU."""
    run = walk_device(shipment, halves, {}, Requests()).run
    steps = (node for case in run.ledger.cases if case.finding.kind == "hazard" for node in case.accused)
    return {node for step in steps if run.trails.get(step) for node in (*run.trails[step], step)}


def walk_device(shipment: Shipment, halves: Container[str], checks: Mapping[str, Check], requests: Requests) -> Walked:
    """`checks` are by node name."""
    return _Walk(shipment, halves, checks, requests).run()


class _Walk:
    """The target's side holds the reference's tensors in the model's types. Only on the way to a boundary does it
    hold the device's, so that the step is judged as in any other walk."""

    def __init__(
        self, shipment: Shipment, halves: Container[str], checks: Mapping[str, Check], requests: Requests
    ) -> None:
        self._shipment, self._halves, self._checks = shipment, halves, checks
        self._sides = Sides(shipment.model, shipment.feeds, requests)
        self._carried: dict[str, bool] = {}  # the tensors that hold something of the device's, and whether all of it
        self._unmeasured: list[Node] = []
        self._unjudged: list[Node] = []
        self._in_part: list[Node] = []
        self._shown: dict[Node, Shown] = {}

    def run(self) -> Walked:
        sides, shipment = self._sides, self._shipment
        sides.cpu.expect(shipment.line.nodes)
        for node in sides.each(shipment.line.nodes, shipment.model.graph.outputs):
            if is_constant(node):
                sides.enter(node, None)
                continue
            store(node, sides.cpu.outputs_of(node, sides.expected), sides.expected)
            sides.actual.update(self._in_own_types(node.writes, sides.expected))
            self._observe(node, self._checks.get(node.name))
        lineage = sides.lineage
        run = Run(shipment, shipment, sides.standard(), sides.ledger, lineage.halves, lineage.trails, None)
        run = replace(run, is_corrected=sides.is_corrected)
        return Walked(run, self._unmeasured, self._unjudged, self._in_part, self._shown)

    def _in_own_types(self, names: Sequence[str], values: Mapping[str, Value]) -> dict[str, Value]:
        return {name: narrowed(values[name]) if name in self._halves else values[name] for name in names}

    def _observe(self, node: Node, check: Check | None) -> None:
        sides, reading = self._sides, check.reading if check else None
        placement = "host" if computes_nothing(node) else check.placement if check else "cpu"
        if check and not reading:
            self._unmeasured.append(node)
        restaged = self._restaged(node, check, reading) if check and reading else None
        ruled = self._ruled(node, restaged, reading, placement) if restaged and reading else None
        replayed = {name: sides.actual[name] for name in node.writes}
        is_sound = not ruled or not ruled[1].charges
        if is_sound and (check.is_watched if check else computes_nothing(node)):
            replayed = self._carry(node, restaged, bool(check)) or replayed
        observation, ruling, _ = sides.judge([node], node.writes, replayed, placement)
        ruling = Ruling([charge for charge in ruling.charges if charge.finding.kind in _OF_A_STEP], free=ruling.free)
        sides.adopt(ruling.free)
        sides.follow_tie(replace(observation, seen=()), ruling)  # its rounding is not seen, so it is taken to be close
        if any(charge.finding.kind == "boundary" for charge in ruling.charges):
            is_whole = self._carried.get(node.writes[0], False)
            flipped = Restaged(sides.actual, replayed, is_whole, is_whole)
            ruling = self._noted(ruling, [*observation.history.trail, node], flipped, None)
        if ruled and restaged:
            self._correct_reference(node, restaged, ruled[1])
        if ruled and ruled[1].charges:
            observation, ruling = ruled[0], replace(ruled[1], charges=[*ruled[1].charges, *ruling.charges])
        outputs = [*(reading.outputs if reading else ()), *[None] * len(node.writes)]
        tensors = [self._figures(node, name, output) for name, output in zip(node.writes, outputs, strict=False)]
        errors = {name: each.error or 0.0 for name, each in zip(node.writes, tensors, strict=True)}
        ruling = replace(ruling, local_errors=errors, inconclusive=bool(ruled and ruled[1].inconclusive))
        sides.ledger.record(replace(observation, seen=node.writes if reading else ()), ruling, tensors, None, False)
        if node.index in sides.ledger.nodes and not (restaged and restaged.is_whole):
            sides.ledger.nodes[node.index].detail = None  # it would show this machine's values as the device's

    def _restaged(self, node: Node, check: Check, reading: Reading) -> Restaged | None:
        """None for a node that needs no closer look. Float16 can lose a result on both backends alike."""
        if reading.score <= (0 if check.is_watched else 1) and not any(name in self._halves for name in node.writes):
            return None
        sides = self._sides
        carried = self._in_own_types([name for name in node.reads if name in self._carried], sides.expected)
        home = {name: sides.actual[name] for name in node.reads} | carried
        try:
            return restage(node, check.fed, reading, home, sides.cpu)
        except NotJudged:
            if reading.error is not None:  # that needs no tensors
                return Restaged(home, {name: sides.expected[name] for name in node.writes})
            self._unjudged += [node] * (reading.score > 1)
            return None

    def _ruled(
        self, node: Node, restaged: Restaged, reading: Reading, placement: Placement
    ) -> tuple[Observation, Ruling]:
        """The kernel alone: the device ran it from WebAssembly's tensors, so it inherits no error but a stray NaN."""
        sides, actual = self._sides, restaged.actual
        has_stray = any(_is_stray(actual[name], sides.expected[name]) for name in node.reads)
        history = History(error_in=math.inf if has_stray else 0.0)
        error = None if reading.error is None else brief(reading.error)
        observation = Observation(
            [node], node.writes, actual, restaged.replayed, placement=placement, history=history, error=error
        )
        ruling = judge(observation, sides.cpu)
        if ruling.charges:
            ruling = self._noted(ruling, [node], restaged, error)
        return replace(observation, expected=restaged.replayed), ruling

    def _noted(self, ruling: Ruling, nodes: Sequence[Node], restaged: Restaged, error: str | None) -> Ruling:
        node, actual, constants = nodes[-1], restaged.actual, self._shipment.model.constants
        if restaged.has_inputs:
            feeds = {name: actual[name] for name in free_names(nodes) if name not in constants}
            outcome = Outcome({} if error else {name: actual[name] for name in node.writes}, error=error)
            self._shown[node] = Shown(nodes, feeds, outcome)
        if restaged.is_whole:
            return ruling
        self._in_part += [node] * any(charge.wrong is not None for charge in ruling.charges)
        return replace(ruling, charges=list(map(_of_a_sample, ruling.charges)))

    def _carry(self, node: Node, restaged: Restaged | None, is_watched: bool) -> dict[str, Value] | None:
        """Takes the device's elements where it set out to compute the same value. Returns the replay, if it did."""
        sides = self._sides
        if not is_watched and self._carried.keys().isdisjoint(node.reads):
            return None
        with suppress(CannotRun):
            replayed = dict(zip(node.outputs, sides.cpu.outputs_of(node, sides.actual), strict=True))
            for name, own in self._in_own_types(node.writes, replayed).items():
                if restaged:
                    there = tensor(self._in_own_types([name], restaged.replayed)[name])
                    own = _where_same(tensor(own), there, tensor(restaged.actual[name]))
                sides.actual[name] = own
            is_whole = all(self._carried.get(name, True) for name in node.reads) and (not restaged or restaged.is_whole)
            self._carried |= dict.fromkeys(node.writes, is_whole)
            return replayed
        return None

    def _correct_reference(self, node: Node, restaged: Restaged, ruling: Ruling) -> None:
        """Where the CPU is the side that is off, or ONNX leaves the result open."""
        sides = self._sides
        if ruling.trusts_book:
            exact = sides.cpu.by_the_book(node, operands(node.inputs, sides.expected))
            corrected: dict[str, Value] = {node.outputs[0]: exact[0].astype(np.float32)} if exact else {}
        elif ruling.trusts_target and all(
            is_close(restaged.actual[name], sides.expected[name], sides.lineage.precision(name)) for name in node.reads
        ):
            corrected = {name: widened(restaged.actual[name]) for name in node.writes}
        else:
            return
        sides.expected.update(corrected)
        sides.actual.update(self._in_own_types(list(corrected), corrected))
        sides.is_corrected = True

    def _figures(self, node: Node, name: str, output: Output | None) -> TensorReport:
        """The device's own, between its two backends."""
        sides = self._sides
        report = sides.ledger.unmeasured(name, sides.actual[name])
        if output is None:
            return report
        if (figures := output.figures) is None:
            return replace(report, within_tolerance=False)
        tolerance = sides.ledger.tolerance(node, name, sides.lineage.precision(name))
        share = DEFAULTS[tolerance.precision] * is_float(sides.expected[name])
        bound = share * figures.peak if tolerance.is_default else (tolerance.atol or 0.0)
        is_within = figures.atol <= bound or (bool(tolerance.rtol) and figures.rtol <= (tolerance.rtol or 0.0))
        return replace(
            report,
            atol=figures.atol,
            rtol=figures.rtol,
            avg_diff=figures.average,
            median_diff=figures.median,
            nonfinite=figures.stray,
            error=figures.atol / figures.peak if figures.peak else min(figures.atol, 1.0),
            within_tolerance=is_within and not figures.stray,
        )


def _of_a_sample(charge: Charge) -> Charge:
    """It knows neither all of its wrong elements, nor a factor that they have in common."""
    seen = charge.finding.evidence
    seen = replace(seen, factor=None) if isinstance(seen, WrongValues) else seen
    return replace(charge, finding=replace(charge.finding, evidence=seen), wrong=None)


def _where_same(own: Array, there: Array, got: Array) -> Array:
    if not own.shape == there.shape == got.shape:
        return own
    at = np.flatnonzero(own == there)
    return patched(own, at, got.reshape(-1)[at])


def _is_stray(value: Value, expected: Value) -> bool:
    return (
        is_float(value)
        and not np.isfinite(value).all()
        and bool((np.isfinite(value) != np.isfinite(tensor(expected))).any())
    )
