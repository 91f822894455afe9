"""How far the reference's own outputs move under float32 rounding noise."""

from contextlib import suppress

from ortdiff.errors import CannotRun
from ortdiff.judge.noise import CpuNoise
from ortdiff.judge.outputs import Standard
from ortdiff.model.graph import Node
from ortdiff.observe.run import Outputs, Run

MAX_DRAWS = 4
HOPELESS = 100  # times a draw's error; other draws do not differ from it by as much


def with_floor(run: Run, shipped: Outputs) -> Standard:
    """The run's standard, after as many draws as it takes to put the outputs within the floor or clearly beyond."""
    line, standard = run.reference.line, run.standard
    steady = steady_nodes(run)
    names, assessment = list(standard.outputs), standard.assess(shipped)
    # A corrected reference is not what the CPU gives, and the noise is measured from what it does give.
    plain = standard.around(line.compute(names)) if run.is_corrected else standard
    for draw in range(MAX_DRAWS):
        hopeful = [name for name in assessment.failing if standard.has_floor(name)]
        reports = [assessment.outputs[name].report for name in hopeful]
        if not any(not r.nonfinite and (r.floor is None or (r.distance or 0) < HOPELESS * r.floor) for r in reports):
            break
        run.ledger.requests.progress("measuring the floor", draw, MAX_DRAWS)
        with suppress(CannotRun):  # the noise sent an index out of range
            plain = plain.with_floor(line.cpu.compute(line.nodes, line.feeds, names, CpuNoise(line.cpu, steady, draw)))
        standard = Standard(standard.outputs, plain.floors)
        assessment = standard.assess(shipped)
    return standard


def steady_nodes(run: Run) -> set[Node]:
    """Those whose values belong on a boundary, so that a flip there is no noise."""
    on_boundaries = [
        case for case in run.ledger.cases if case.finding.elements and case.finding.rule != "hazard/large-angle"
    ]
    steps = {node for case in on_boundaries if case.finding.kind in ("hazard", "boundary") for node in case.accused}
    return {earlier for step in steps for earlier in (*run.trails.get(step, ()), step)}
