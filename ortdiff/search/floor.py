"""How far the reference's own outputs move under float32 rounding noise, and what is no such noise."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from ortdiff.errors import CannotRun
from ortdiff.judge.floor import Departure, Floor, has_floor
from ortdiff.judge.noise import CpuNoise, LeaningNoise, is_quantiser
from ortdiff.judge.observation import Compute, Cpu
from ortdiff.judge.outputs import Standard
from ortdiff.judge.wgsl import FLOAT32, is_float
from ortdiff.model.graph import Node, free_names
from ortdiff.model.piece import is_constant
from ortdiff.observe.run import Outputs, Run
from ortdiff.search.drift import local_error

MAX_DRAWS = 4
HOPELESS = 100  # times a draw's error; other draws do not differ from it by as much


def measure_floors(run: Run, outputs: Outputs, plain: Standard | None = None) -> dict[str, Floor]:
    """Of those that fail, after as many draws as it takes to put them within the floor or clearly beyond.

    Noise is measured from the `plain` standard, which is around what the CPU gives.
    """
    line, plain, assessment = run.reference.line, plain or run.standard, run.standard.assess(outputs)
    beyond = (name for name, output in assessment.outputs.items() if output.spoiled and not output.spoiled.miss)
    names = [name for name in beyond if has_floor(plain.outputs[name])]
    seen = {name: Departure.of(assessment.outputs[name].report, run.standard, name, outputs[name]) for name in names}
    floors = {name: Floor(departure) for name, departure in seen.items() if departure.is_finite}
    flipped = (node for case in run.ledger.cases if case.finding.kind == "amplifier" for node in case.nodes)
    for noise in noises(run, line.cpu, any(map(is_quantiser, flipped)), floors.values):
        with suppress(CannotRun):  # the noise sent an index out of range
            noisy = line.cpu.compute(line.nodes, line.feeds, list(plain.outputs), noise)
            moved = plain.assess(noisy)
            for name, floor in floors.items():
                draw = Departure.of(moved.outputs[name].report, plain, name, noisy[name])
                floors[name] = replace(floor, draws=(*floor.draws, draw))
    return floors


def noises(run: Run, cpu: Cpu, leans: bool, floors: Callable[[], Iterable[Floor]]) -> Iterator[Compute]:
    """Draws, for as long as another could admit what one of the `floors`, as they then stand, does not."""
    steady = _steady_nodes(run)
    plain: list[Compute] = [CpuNoise(cpu, steady, draw) for draw in range(MAX_DRAWS)]
    leaning: list[Compute] = [LeaningNoise(cpu, plain.pop(), steady, way) for way in (1, -1) if leans]
    for draw, noise in enumerate([*leaning, *plain]):
        beyond = [floor for floor in floors() if not floor.admits]
        if draw >= max(1, len(leaning)):
            beyond = [floor for floor in beyond if (floor.seen.distance or 0) <= HOPELESS * floor.distance]
        if not beyond:
            return
        run.ledger.requests.progress("measuring the floor", draw, MAX_DRAWS)
        yield noise


def lossy_nodes(run: Run) -> list[Node]:
    """Those that compute in a narrow type, or with other weights than the reference. What they cost is no floor."""
    if run.counterparts is None:
        return [node for node in run.reference.line.nodes if _rounds_narrowly(node, run)]
    constants, lossy = run.reference.model.constants, list[Node]()
    for last, counterpart in run.counterparts.items():
        has_weights = any(is_float(constants.get(name)) for name in free_names(counterpart.nodes))
        is_changed = has_weights and local_error(run, last) > FLOAT32.base_ulps * FLOAT32.eps
        lossy += [last] * (is_changed or any(name in run.halves for name in counterpart.ends.values()))
    return lossy


def _rounds_narrowly(node: Node, run: Run) -> bool:
    writes = (name for inner in (node, *node.inner_nodes()) for name in inner.writes)
    return any(name in run.halves for name in writes) and not is_constant(node)


def _steady_nodes(run: Run) -> set[Node]:
    """Those whose values belong on a boundary, so that a flip there is no noise."""
    on_boundaries = [
        case for case in run.ledger.cases if case.finding.elements and case.finding.rule != "hazard/large-angle"
    ]
    steps = {node for case in on_boundaries if case.finding.kind in ("hazard", "boundary") for node in case.accused}
    return {earlier for step in steps for earlier in (*run.trails.get(step, ()), step)}
