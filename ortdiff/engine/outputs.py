"""Judge the graph's outputs as users get them: never healed, and optimised where the target optimises."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from ortdiff.analysis.allowance import is_float
from ortdiff.analysis.amplifiers import LARGE_ERROR
from ortdiff.analysis.metrics import identical
from ortdiff.analysis.wgsl import FLOAT32
from ortdiff.engine.execute import TargetFailed, run_on_target
from ortdiff.engine.failures import brief
from ortdiff.engine.ledger import Ledger, as_one_tensor, worse_of
from ortdiff.engine.localise import Localiser
from ortdiff.engine.stretch import is_close
from ortdiff.engine.walk import Walk
from ortdiff.errors import OrtdiffError
from ortdiff.model.graph import Node, Value
from ortdiff.model.slicing import ancestors
from ortdiff.report.data import Finding, TensorReport, severity
from ortdiff.targets.reference import is_exotic
from ortdiff.text import figure

_FEW = 3
_CHAOTIC_FIX = "gate such a model with --allow output, or against a --baseline; a wrong kernel still fails"


def judge_outputs(walk: Walk) -> None:
    model, ledger, names = walk.model, walk.ledger, walk.model.graph.outputs
    shipped, localiser = {name: walk.actual[name] for name in names}, None
    if walk.target.capabilities.is_runtime or walk.healed:
        _refuse_exotic_ends(walk)
        walk.target.reset()
        try:
            shipped = run_on_target(model, walk.target, *walk.untouched, names)
        except TargetFailed as failure:
            _explain_failure(walk, str(failure))
            return
        unexplained = walk.target.capabilities.is_runtime and not walk.defects
        if unexplained and any(_stands_out(walk, name, shipped[name]) for name in names):
            localiser = Localiser(walk)
            localiser.explain_outputs(shipped, walk.actual)
    record_outputs(ledger, shipped, walk.expected, localiser)


def record_outputs(
    ledger: Ledger, actual: Mapping[str, Value], expected: Mapping[str, Value], localiser: Localiser | None = None
) -> None:
    """With a `localiser`, the drift is the optimised model's and not the walk's."""
    failed: dict[str, TensorReport] = {}
    for name, value in actual.items():
        report = ledger.compare(ledger.model.producers.get(name), name, value, expected[name])
        ledger.outputs[name] = worse_of(ledger.outputs.get(name, report), report)
        if not report.within_tolerance:
            failed[name] = report
        elif is_float(value) and value.size and not np.isfinite(value).any():
            ledger.incomparable.append(name)
    starts = localiser.drift_starts() if localiser and failed else []
    for name, report in failed.items():
        ledger.add(_output_finding(ledger, name, report, np.shape(actual[name]) if report.shape else (), starts), name)


def _refuse_exotic_ends(walk: Walk) -> None:
    ends = {**walk.feeds, **{name: walk.expected[name] for name in walk.model.graph.outputs}}
    for name, value in ends.items():
        is_tensor = isinstance(value, np.ndarray)
        if (walk.target.capabilities.is_runtime and is_exotic(value)) or not (
            is_tensor or walk.target.capabilities.takes_sequences
        ):
            what = value.dtype if is_tensor else "no tensor"
            raise OrtdiffError(f"{name!r} is {what}, so it cannot be passed to or from {walk.target.name}")


def _stands_out(walk: Walk, name: str, shipped: Value) -> bool:
    """Whether optimising moved an output enough to look for the cause, or moved it out of the user's tolerance."""
    walked, ledger = walk.actual[name], walk.ledger
    if not is_close(shipped, walked, ledger.precision):
        return True
    if identical(as_one_tensor(shipped), as_one_tensor(walked)):
        return False
    return not ledger.compare(ledger.model.producers.get(name), name, shipped, walk.expected[name]).within_tolerance


def _explain_failure(walk: Walk, error: str) -> None:
    if walk.target.capabilities.is_runtime and not walk.healed and not walk.defects:
        Localiser(walk).explain_failure(error)
    causes = [name for finding in walk.ledger.findings if finding.kind == "fault" for name in finding.nodes]
    message = f"the untouched model gives no outputs on the target: {brief(error)}"
    walk.ledger.add(Finding("output", causes[:_FEW], message, size=1.0), "failure")


def _output_finding(
    ledger: Ledger, name: str, report: TensorReport, shape: tuple[int, ...], starts: Sequence[Node]
) -> Finding:
    if report.nonfinite:
        what = f"{report.name} has {report.nonfinite:,} NaN or infinite values that differ from the CPU's"
    elif report.atol is None:
        what = f"{report.name} has shape {list(shape)}, expected {report.shape}"
    else:
        what = (
            f"{report.name} is beyond tolerance: atol {figure(report.atol)}, {figure(report.error or 0)} of its range"
        )
    finding = Finding("output", [], what, size=min(severity(report), 1e9), tensor=report.name)

    path = _path_of_largest_error(ledger, name)
    upstream = {
        inner.name for node in ancestors([name], ledger.model.producers) for inner in (node, *node.inner_nodes())
    }
    found = [known for known in ledger.findings if not upstream.isdisjoint(known.nodes)]
    # Healing leaves no trace on the path. Otherwise a boundary error is on it, unless its effect died out.
    was_healed = not path or all(tensor.within_tolerance for tensor in ledger.nodes[path[-1].index].outputs)
    reaching = upstream if was_healed else {node.name for node in path}
    defects = [f for f in found if f.kind == "fault" or (f.kind == "boundary" and not reaching.isdisjoint(f.nodes))]
    if defects:
        finding.nodes = list(dict.fromkeys(node for defect in defects for node in defect.nodes))[:_FEW]
        finding.message += f"\nit follows from the {' and '.join(sorted({defect.kind for defect in defects}))} findings"
        return finding
    amplifiers = [known.nodes[0] for known in found if known.kind == "amplifier"]
    blamed = [node.name for node in starts or path if starts or ledger.nodes[node.index].verdict == "amplifier"]
    finding.nodes = (blamed or amplifiers or _steepest(ledger, path))[:_FEW]
    rounding = "the optimised model rounds differently" if starts else "rounding differs"
    finding.message += f"\nno kernel is wrong: {rounding}, and the drift starts at the nodes named"
    finding.fix = _CHAOTIC_FIX
    return finding


def _error(ledger: Ledger, node: Node) -> float:
    return max(map(severity, ledger.nodes[node.index].outputs), default=0.0)


def _path_of_largest_error(ledger: Ledger, name: str) -> list[Node]:
    """From where the error starts to the one that makes `name`."""
    path: list[Node] = []
    producers, names = ledger.model.producers, [name]
    while parents := [producers[name] for name in names if name in producers and producers[name].index in ledger.nodes]:
        node = max(parents, key=partial(_error, ledger))
        error, later = _error(ledger, node), _error(ledger, path[-1]) if path else math.inf
        if path and (not error or later < LARGE_ERROR < error):  # or a large error that died out again
            break
        path.append(node)
        names = [*node.reads, *(name for graph in node.subgraphs.values() for name in graph.outputs)]
    return path[::-1]


def _steepest(ledger: Ledger, path: Sequence[Node]) -> list[str]:
    """Where no node stands out as an amplifier: the first on the path, and the one at which the error rises most."""
    rises = {node: _error(ledger, node) / max(_error(ledger, before), FLOAT32.eps) for before, node in pairwise(path)}
    steepest = sorted(rises, key=rises.__getitem__)[-1:]
    return list(dict.fromkeys(node.name for node in (*path[:1], *steepest)))
