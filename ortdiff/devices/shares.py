"""What a device's defects do to its outputs. The device cannot run again without them, so the CPU runs with them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ortdiff.devices.walk import Shown
from ortdiff.errors import CannotRun
from ortdiff.findings import CAUSES
from ortdiff.judge.observation import Values
from ortdiff.model.graph import Node, Value
from ortdiff.observe.cases import Case
from ortdiff.observe.run import Run
from ortdiff.search.facts import MOST, Facts
from ortdiff.targets.reference import widened

MAX_MEASURED = 3  # charges; each costs a run of the model


def with_shares(facts: Facts, run: Run, charges: Sequence[Case], shown: Mapping[Node, Shown]) -> Facts:
    """A small share may only mean that not all wrong elements came home, so it is left unknown."""
    causes = [case for case in charges if case.finding.kind in CAUSES and not shown.keys().isdisjoint(case.accused)]
    if not causes or facts.shipped.passes or not facts.shipped.assessment:
        return facts
    if (joint := _share(facts, run, causes, shown)) < MOST:
        return facts
    shares = {case: _share(facts, run, [case], shown) if causes[1:] else joint for case in causes[:MAX_MEASURED]}
    measured = {case: replace(facts.of(case), share=share) for case, share in shares.items() if share >= MOST}
    return replace(facts, measured={**facts.measured, **measured}, joint_share=joint)


def _share(facts: Facts, run: Run, cases: Sequence[Case], shown: Mapping[Node, Shown]) -> float:
    """Of the device's error, that the reference makes too once these nodes give the device's tensors."""
    line, accused = run.reference.line, {node for case in cases for node in case.accused} & shown.keys()

    def compute(node: Node, values: Values) -> list[Value]:
        given = shown[node].outcome.tensors if node in accused else None
        return [widened(given.get(name)) for name in node.outputs] if given else line.cpu.outputs_of(node, values)

    try:
        spoiled = line.cpu.compute(line.nodes, line.feeds, list(run.standard.outputs), compute)
    except CannotRun:
        return 0.0
    assert facts.shipped.assessment
    left = run.standard.around(spoiled).assess(facts.shipped.outputs).error(facts.shipped.assessment.telling)
    error = facts.shipped.error()  # a NaN or another shape counts as an error as large as the output
    return max(0.0, 1 - left / (1.0 if error == math.inf else error)) if error else 0.0
