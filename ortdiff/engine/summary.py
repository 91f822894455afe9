"""The findings and notes that can only be made once every node has been seen."""

import math
from collections import Counter

from ortdiff.analysis import fp16, ops
from ortdiff.engine.ledger import Ledger
from ortdiff.errors import OrtdiffError
from ortdiff.report.data import KINDS, Finding, NodeReport, severity
from ortdiff.text import counted, figure, listed


def conclude(ledger: Ledger, *, report_drift: bool) -> tuple[list[NodeReport], list[Finding]]:
    """Raises if nothing was really compared."""
    nodes = [ledger.nodes[index] for index in sorted(ledger.nodes)]
    findings = ledger.findings
    if not any(finding.kind in ("fault", "boundary", "output") for finding in findings):
        _refuse_empty_comparison(ledger, nodes)
    findings += _unchecked(nodes)
    if report_drift:
        findings += _drift(ledger, nodes)
    if ledger.requests.fp16:
        findings += _unfit_for_fp16(ledger)
    if any(node.op in ops.RANDOM for node in nodes):
        ledger.note(f"Random nodes were replaced by the same values on both sides (seed {ledger.requests.seed}).")
    if vague := [node.name for node in nodes if node.verdict == "inconclusive"]:
        ledger.note(f"Too ill-conditioned to judge, so a small fault could hide there: {listed(vague)}.")
    if skipped := sum(1 for node in ledger.model.graph.all_nodes() if node.scope and node.index not in ledger.nodes):
        ledger.note(f"{skipped:,} nodes in branches that these inputs do not take were not run.")
    return nodes, sorted(findings, key=lambda finding: KINDS.index(finding.kind))


def _refuse_empty_comparison(ledger: Ledger, nodes: list[NodeReport]) -> None:
    if ledger.incomparable:
        raise OrtdiffError(
            f"output {ledger.incomparable[0]!r} is NaN or infinite everywhere on both sides, so it could not be "
            "compared; check the inputs"
        )
    if not any(node.ran_on == "target" for node in nodes):
        fallen_back = sorted({node.op for node in nodes if node.ran_on == "cpu"})
        cause = (
            f"{listed(fallen_back)} fell back to the CPU" if fallen_back else "the model only has constants and views"
        )
        raise OrtdiffError(f"nothing ran on the target: {cause}")


def _unchecked(nodes: list[NodeReport]) -> list[Finding]:
    on_cpu = [node for node in nodes if node.ran_on == "cpu"]
    by_op = Counter(node.op for node in on_cpu).most_common()
    which = listed([op if count == 1 else f"{op} ×{count:,}" for op, count in by_op], limit=12)
    message = f"ran on the CPU, with the target's inputs: {which}"
    names = [node.name for node in on_cpu]
    return [Finding("unchecked", names, message, size=len(names), count=len(names))] if names else []


def _drift(ledger: Ledger, nodes: list[NodeReport]) -> list[Finding]:
    beyond = [node for node in nodes if not all(tensor.within_tolerance for tensor in node.outputs)]
    tensors = [*(tensor for node in nodes for tensor in node.outputs), *ledger.outputs.values()]
    worst = max((severity(tensor) for tensor in tensors if not tensor.within_tolerance), default=None)
    if worst is None:
        return []
    if worst == math.inf:
        advice = "no tolerance passes a stray NaN or a wrong shape"
    else:
        advice = f"the smallest tolerance that passes is --atol {_rounded_up(max(t.atol or 0 for t in tensors))}"
        if 0 < ledger.smallest_rtol < math.inf:
            advice += f", or --rtol {_rounded_up(ledger.smallest_rtol)} with the absolute tolerance as it is"
    if not beyond:  # only the optimised model's outputs are
        ledger.note(f"{advice[0].upper()}{advice[1:]}.")
        return []
    first = next(tensor for tensor in beyond[0].outputs if not tensor.within_tolerance)
    message = f"{len(beyond):,} of {len(nodes):,} nodes are beyond tolerance"
    message += f"; the first has atol {figure(first.atol)}" if first.atol else ""
    return [Finding("drift", [node.name for node in beyond], message, advice, min(worst, 1e9), len(beyond))]


def _unfit_for_fp16(ledger: Ledger) -> list[Finding]:
    unfit = ledger.unfit_for_fp16
    if not unfit:
        ledger.note(f"With these inputs, every node stays within float16's range of {figure(fp16.LARGEST)}.")
        return []
    first, why = next(iter(unfit.items()))
    message = f"{counted(len(unfit), 'node')} would not survive float16\nthe first, {first}, {why}"
    fix = f"keep them in float32, with no casts between them: node_block_list={list(unfit)!r}"
    return [Finding("hazard", list(unfit), message, fix, len(unfit), len(unfit))]


def _rounded_up(value: float) -> str:
    """To three digits, with room for the float32 rounding of a comparison."""
    unit = 10.0 ** (math.floor(math.log10(value)) - 2)
    return f"{math.ceil(value * (1 + 1e-6) / unit) * unit:.3g}"
