"""Where an output's error starts, or grows large, by the figures of the walk."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import pairwise

from ortdiff.judge.amplifiers import LARGE_ERROR
from ortdiff.judge.wgsl import FLOAT16, FLOAT32
from ortdiff.lab.experiment import Result
from ortdiff.model.graph import Node
from ortdiff.model.slicing import ancestors
from ortdiff.observe.cases import Case
from ortdiff.observe.ledger import Ledger
from ortdiff.observe.run import Run
from ortdiff.results import severity
from ortdiff.search.facts import Origin

FEW = 3


def is_coarse(run: Run) -> bool:
    """Then the error is made by many nodes, and not blown up from a last bit by one."""
    return run.counterparts is not None or any(o.tolerance.precision is FLOAT16 for o in run.standard.outputs.values())


def local_error(run: Run, node: Node) -> float:
    report = run.ledger.nodes.get(node.index)
    return max((tensor.local_error or 0.0 for tensor in report.outputs), default=0.0) if report else 0.0


def origins(run: Run, shipped: Result, cases: Sequence[Case]) -> dict[str, Origin]:
    """Of the outputs that fail."""
    amplifiers = [node for case in cases if case.finding.kind == "amplifier" for node in case.accused]
    is_amplified, found = bool(amplifiers) and not is_coarse(run), {}
    for name in shipped.assessment.failing if shipped.assessment else ():
        nodes = ancestors([name], run.ledger.model.producers)
        upstream = {node.name for node in nodes}
        upstream.update(inner.name for node in nodes for inner in node.inner_nodes())
        growth = _growth(name, run.ledger, [node for node in amplifiers if node.name in upstream])
        found[name] = Origin(upstream, growth, is_amplified)
    return found


def _growth(name: str, ledger: Ledger, amplifiers: list[Node]) -> list[Node]:
    """The amplifiers on the largest error's way, else any before the output, else the way's start and steepest rise."""

    @cache
    def error(node: Node) -> float:
        return max(map(severity, ledger.nodes[node.index].outputs), default=0.0)

    path: list[Node] = []
    producers, names = ledger.model.producers, [name]
    while parents := [producers[read] for read in names if read in producers and producers[read].index in ledger.nodes]:
        node = max(parents, key=error)
        later = error(path[0]) if path else math.inf
        if path and (not error(node) or later < LARGE_ERROR < error(node)):  # or a large error that died out again
            break
        path.insert(0, node)
        names = [*node.reads, *(output for graph in node.subgraphs.values() for output in graph.outputs)]

    rises = {node: error(node) / max(error(before), FLOAT32.eps) for before, node in pairwise(path)}
    steepest = dict.fromkeys([*path[:1], *sorted(rises, key=rises.__getitem__)[-1:]])
    return ([node for node in path if node in amplifiers] or amplifiers or list(steepest))[:FEW]
