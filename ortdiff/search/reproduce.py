"""From a finding to the smallest model that shows it."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

from ortdiff.errors import OrtdiffError
from ortdiff.model.graph import free_names
from ortdiff.model.piece import cut
from ortdiff.observe.cases import Case, Witness
from ortdiff.observe.cpu import ModelCpu
from ortdiff.observe.run import Counterpart, Run
from ortdiff.search.drift import local_error
from ortdiff.search.reduce import reduced
from ortdiff.search.shrink import Search
from ortdiff.search.trial import Original, Reproduction, plain, with_interface
from ortdiff.targets.base import Target


def reproduce(case: Case, runs: Sequence[Run], target: Target, avoid: Collection[str]) -> Reproduction | None:
    """Raises `OrtdiffError` if none can be sought. `avoid` names the nodes with defects of their own."""
    finding, run = case.finding, runs[case.finding.input_set or 0]
    lines = [*(runs[number].shipment.line for number in finding.after_sets), run.shipment.line]
    witness = case.witness or _witness_for(case, run)
    if counterpart := (run.counterparts or {}).get(witness.nodes[-1]):
        finding = replace(finding, tensor=counterpart.ends.get(finding.tensor or ""))
        search = Search(finding, _in_second_model(counterpart, run), lines, target, avoid)
        # If the target runs the second model as the CPU does, it is that model which is wrong.
        found = search.nearby() or search.nearby(_original(counterpart, run))
    elif run.shipment.line.holding(witness.nodes) and (run.counterparts is None or not case.witness):
        search = Search(finding, witness, lines, target, avoid)
        found = search.smallest()
    else:
        raise OrtdiffError("the second model has no tensor of the same name there")
    return found and reduced(found, search.trials)


def _witness_for(case: Case, run: Run) -> Witness:
    """The node that errs most, after those of the finding that lead straight to it. The CPU supplies their tensors."""
    if not case.nodes or case.finding.rule == "fault/changed-random":
        raise OrtdiffError("it concerns no node that a target computes")
    if case.nodes[0] not in run.reference.line.positions:  # a node of the second model, or of a Loop's body
        return Witness(case.nodes[:1], {})

    line, group = run.reference.line, set(case.nodes)
    last = max((node for node in reversed(case.nodes) if node in line.positions), key=partial(local_error, run))
    outside = {name for name, node in line.producers.items() if node not in group}
    return Witness(line.leading_to(last.writes, outside) if case.finding.kind != "fault" else [last], {})


def _in_second_model(counterpart: Counterpart, run: Run) -> Witness:
    matched = {own for each in (run.counterparts or {}).values() for own in each.ends.values()}
    return Witness(run.shipment.line.leading_to(counterpart.ends.values(), matched), {})


def _original(counterpart: Counterpart, run: Run) -> Original:
    """On the tensors that the second model has at the start of the stretch."""
    first, second = run.reference.line, run.shipment.line
    given = second.compute(list(counterpart.start.values()), ModelCpu(second.model, widen=False))
    names = [name for name in free_names(counterpart.nodes) if name not in first.model.constants]
    feeds = plain(first.compute(names, ModelCpu(first.model, widen=False)))
    starts = plain({name: given[own] for name, own in counterpart.start.items()})
    feeds |= {name: value.astype(feeds[name].dtype) for name, value in starts.items() if name in feeds}
    outputs = (
        plain(first.cpu.compute(counterpart.nodes, feeds, list(counterpart.ends))) if len(feeds) == len(names) else {}
    )
    if len(outputs) < len(counterpart.ends):
        raise OrtdiffError("its tensors cannot be written to a file")
    typed = plain(ModelCpu(first.model, widen=False).compute(counterpart.nodes, feeds, list(outputs)))
    piece = cut(with_interface(first.model, [feeds], typed), counterpart.nodes, outputs, as_shipped=True)
    return Original(piece, feeds, {own: outputs[name] for name, own in counterpart.ends.items()})
