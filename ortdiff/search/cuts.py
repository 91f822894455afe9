"""Which tensors to expose in the optimised model. Each one switches off the fusions and the buffer reuse around it."""

import math
from itertools import accumulate

from ortdiff.judge import ops
from ortdiff.judge.choices import ORDERING
from ortdiff.model.piece import is_constant
from ortdiff.observe.run import Run

_NODES_PER_CUT = 40
_MAX_CUTS = 48
_CUT_BYTES = 256 << 20


def choices_of_cuts(run: Run) -> list[list[str]]:
    """If the defect vanishes under one choice, the next is tried. The last is none."""
    reports = run.ledger.nodes
    walked = {
        node: reports[node.index] for node in run.shipment.line.nodes if node.index >= 0 and not is_constant(node)
    }
    sizes = {
        name: 4 * math.prod(tensor.shape or ())
        for node, report in walked.items()
        for name, tensor in zip(node.writes, report.outputs, strict=True)
        if tensor.dtype.startswith("float")
    }
    kernels = [node for node, report in walked.items() if report.ran_on != "host"]
    # A sensitive node gets a stretch of its own, so that it does not excuse a fault beside it.
    touchy = {
        node for case in run.ledger.cases if case.finding.kind in ("hazard", "amplifier") for node in case.accused
    }
    sensitive = [node for node in kernels if node in touchy or walked[node].verdict == "inconclusive"]
    sensitive += [node for node in kernels if node.op in ops.COMPARING | ops.ROUNDING | ORDERING]
    around = [name for node in sensitive for name in (*node.reads, *node.writes) if name in sizes][:_MAX_CUTS]

    def affordable(spread: list[str]) -> list[str]:
        names = sorted(dict.fromkeys([*around, *spread]), key=sizes.__getitem__)
        totals = accumulate(map(sizes.__getitem__, names))
        return [name for name, total in zip(names, totals, strict=True) if total <= _CUT_BYTES]

    ends = [node.writes[0] for node in kernels if node.writes[0] in sizes]
    if not (count := min(_MAX_CUTS, len(ends) // _NODES_PER_CUT)):
        return [*filter(None, [affordable([])]), []]
    stride = len(ends) // count
    return [affordable(ends[stride - 1 :: stride]), affordable(ends[stride // 2 :: stride]), []]
