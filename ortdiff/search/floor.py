"""How far the reference's own outputs move under float32 rounding noise."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial

from ortdiff.errors import CannotRun
from ortdiff.judge.noise import CpuNoise, LeaningNoise, is_quantiser
from ortdiff.judge.observation import Compute, Cpu
from ortdiff.judge.outputs import Standard
from ortdiff.model.graph import Node
from ortdiff.observe.run import Outputs, Run
from ortdiff.targets.background import in_background

MAX_DRAWS = 4
HOPELESS = 100  # times a draw's error; other draws do not differ from it by as much


def with_floor(run: Run, shipped: Outputs) -> Standard:
    """The run's standard, after as many draws as it takes to put the outputs within the floor or clearly beyond."""
    line, standard = run.reference.line, run.standard
    names, assessment = list(standard.outputs), standard.assess(shipped)
    # A corrected reference is not what the CPU gives, and the noise is measured from what it does give.
    plain = standard.around(line.compute(names)) if run.is_corrected else standard

    def is_hopeful(factor: float) -> bool:
        reports = [assessment.outputs[name].report for name in assessment.failing if standard.has_floor(name)]
        return any(not r.nonfinite and (r.distance or 0) < factor * (r.floor or 1e-30) for r in reports)

    flipped = (node for case in run.ledger.cases if case.finding.kind == "amplifier" for node in case.nodes)
    for noise in noises(run, line.cpu, any(map(is_quantiser, flipped)), is_hopeful):
        with suppress(CannotRun):  # the noise sent an index out of range
            plain = plain.with_floor(line.cpu.compute(line.nodes, line.feeds, names, noise))
        standard = Standard(standard.outputs, plain.floors)
        assessment = standard.assess(shipped)
    return standard


def floor_in_background(run: Run, shipped: Outputs) -> Future[Standard]:
    _ = run.reference.line  # built now, so that two threads do not each build their own
    return in_background(partial(with_floor, run, shipped), is_native=True)


def noises(run: Run, cpu: Cpu, leans: bool, is_hopeful: Callable[[float], bool]) -> Iterator[Compute]:
    """Draws, for as long as an error is beyond the floor but under a factor times it."""
    steady = steady_nodes(run)
    plain: list[Compute] = [CpuNoise(cpu, steady, draw) for draw in range(MAX_DRAWS)]
    leaning: list[Compute] = [LeaningNoise(cpu, plain.pop(), steady, way) for way in (1, -1) if leans]
    for draw, noise in enumerate([*leaning, *plain]):
        if not is_hopeful(HOPELESS if draw >= max(1, len(leaning)) else math.inf):
            return
        run.ledger.requests.progress("measuring the floor", draw, MAX_DRAWS)
        yield noise


def steady_nodes(run: Run) -> set[Node]:
    """Those whose values belong on a boundary, so that a flip there is no noise."""
    on_boundaries = [
        case for case in run.ledger.cases if case.finding.elements and case.finding.rule != "hazard/large-angle"
    ]
    steps = {node for case in on_boundaries if case.finding.kind in ("hazard", "boundary") for node in case.accused}
    return {earlier for step in steps for earlier in (*run.trails.get(step, ()), step)}
