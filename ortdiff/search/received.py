"""Whether the outputs that an application got, on its own device, are right."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ortdiff.evidence import Received
from ortdiff.judge.wgsl import is_float
from ortdiff.model.graph import Array, Value
from ortdiff.model.slicing import ancestors
from ortdiff.observe.randoms import Randoms
from ortdiff.observe.run import Run
from ortdiff.search.facts import Explained
from ortdiff.search.floor import measure_floors


@dataclass(frozen=True)
class Reception:
    judged: int  # outputs
    wrong: Received | None = None
    is_repeated: bool = False  # a target gives the same wrong outputs, and its findings say why


def judge_received(got: Mapping[str, Array], sets: Sequence[Explained]) -> Reception:
    """`sets` are one input set on each target, the one that users get last. `got` need not hold every output."""
    run = sets[-1].run
    drawn = _drawn_outputs(run)
    expected = {name: output.expected for name, output in run.standard.outputs.items()}
    names = [name for name in expected if name in got and name not in drawn]

    def whole(others: Mapping[str, Value]) -> dict[str, Value]:
        return {**others, **{name: got[name] for name in names}}

    assessment = run.standard.assess(whole(expected))
    failing, plain = assessment.failing, run.standard
    if failing and run.is_corrected:  # at a tie the reference went the target's way, and the device may go the CPU's
        expected = run.reference.line.compute(list(expected))
        plain = run.standard.around(expected)
        failing = [name for name in failing if name in plain.assess(whole(expected)).failing]
    floors = measure_floors(run, whole(expected), plain) if failing else {}
    failing = [name for name in failing if name in names and not (name in floors and floors[name].admits)]
    if not failing:
        void = [name for name in names if is_float(value := got[name]) and value.size and not np.isfinite(value).any()]
        return Reception(len(names), Received(tuple(void), is_on_cpu_too=True) if void else None)
    shipped = [each.facts.shipped.outputs for each in sets if each.assessment and each.assessment.failing]
    is_repeated = any(not run.standard.around(outputs).assess(whole(outputs)).failing for outputs in shipped)
    seen, own = assessment.outputs[failing[0]].spoiled, sets[-1].assessment
    assert seen
    wrong = Received(tuple(failing), seen.atol, seen.error, seen.nonfinite, seen.form, bool(own and not own.failing))
    return Reception(len(names), wrong, is_repeated)


def _drawn_outputs(run: Run) -> set[str]:
    """Those that depend on random nodes, whose draws in the application are not known."""
    model = run.reference.model
    randoms = Randoms(model, 0, run.reference.feeds)
    random = {node for node in model.graph.nodes if any(map(randoms.covers, (node, *node.inner_nodes())))}
    producers = {name: node for node in model.graph.nodes for name in node.writes}
    return {name for name in run.standard.outputs if random & ancestors([name], producers)}
