"""Does the model discard a finding's elements? Then any values there give the same outputs."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from ortdiff.errors import OrtdiffError
from ortdiff.findings import DEFECTS
from ortdiff.judge import ops
from ortdiff.judge.compare import is_same
from ortdiff.judge.observation import operands
from ortdiff.judge.wgsl import integer_range
from ortdiff.model.graph import Array, Node, Value
from ortdiff.observe.cases import Case
from ortdiff.observe.run import Run
from ortdiff.observe.schedule import scheduled, store

_NEARBY = 24  # nodes after each hazard, in which its elements must end
_DISCARDING = {"Where", "Slice", "Split", "Gather", "GatherElements", "GatherND", "Compress", "Trilu", "ScatterND"}
_WILD = 1e15  # beyond any additive mask short of an infinity, and its square is still finite


def is_discarded(case: Case, run: Run) -> bool:
    """What is no defect is followed only a little way, so that a run that passes pays next to nothing."""
    line = run.reference.line
    if case.wrong is None or not all(name in line.producers for name in case.wrong):
        return False
    is_defect = case.finding.kind in DEFECTS
    if not is_defect and not _may_end_nearby(run, list(case.wrong)):
        return False
    after = _descendants(run, list(case.wrong), None if is_defect else _NEARBY * len(case.wrong))
    nodes = line.leading_to([*case.wrong, *(name for node in after for name in node.writes)])
    with suppress(OrtdiffError):  # a wild index or size
        return all(_dies_out(nodes, case.wrong, run, reach) for reach in (1.0, _WILD, -_WILD))
    return False


def _may_end_nearby(run: Run, names: list[str]) -> bool:
    """Whether every way from these tensors soon meets a node that selects."""
    limit = (_NEARBY + 1) * len(names)
    for name in names:  # it grows, breadth first
        if len(names) > limit or name in run.standard.outputs:
            return False
        for node in run.reference.line.readers.get(name, ()):
            if node.op not in _DISCARDING | ops.SHAPE_READERS:
                names += [written for written in node.writes if written not in names]
    return True


def _descendants(run: Run, names: list[str], limit: int | None) -> set[Node]:
    found: set[Node] = set()
    for name in names:  # it grows, breadth first
        for node in run.reference.line.readers.get(name, ()):
            if node not in found and (limit is None or len(found) < limit):
                found.add(node)
                names += node.writes
    return found


def _dies_out(nodes: Sequence[Node], wrong: Mapping[str, Array], run: Run, reach: float) -> bool:
    """Runs `nodes` as they are, and those again whose inputs the wild values have changed."""
    line, inside, pending = run.reference.line, set(nodes), set(wrong)
    clean: dict[str, Value] = {**line.model.constants, **line.feeds}
    changed: dict[str, Value] = {}
    for node in scheduled(nodes, [clean, changed]):
        store(node, line.cpu.outputs_of(node, clean), clean)
        if not changed.keys().isdisjoint(node.reads):
            store(
                node, line.cpu.outputs_of(node, {name: changed.get(name, clean[name]) for name in node.reads}), changed
            )
        for name in node.writes:
            if name in pending:
                pending.remove(name)
                changed[name] = _wild(operands([name], {**clean, **changed})[0], wrong[name], reach)
            if name in changed and is_same(changed[name], clean[name]):
                del changed[name]
            elif name in changed and _escapes(name, changed[name], clean[name], inside, run):
                return False
        if not pending and not changed:
            break
    return True


def _escapes(name: str, value: Value, clean: Value, inside: set[Node], run: Run) -> bool:
    if not inside.issuperset(run.reference.line.readers.get(name, ())):
        return True
    standard = run.standard
    return name in standard.outputs and not is_same(standard.counted(name, value), standard.counted(name, clean))


def _wild(value: Array, packed: Array, reach: float) -> Array:
    """The first trial is a gentle one, so that a size is seen to matter before it is made huge."""
    mask = np.unpackbits(packed, count=value.size).astype(bool).reshape(value.shape)
    if value.dtype.kind == "b":
        return np.asarray(value ^ mask)
    if value.dtype.kind != "f":
        reach = np.sign(reach) * min(abs(reach), integer_range(value.dtype)[1] / 4)
    moved = value + reach * np.random.default_rng(0).uniform(1, 2, value.shape)
    return np.where(mask, moved.astype(value.dtype), value)
