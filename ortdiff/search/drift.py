"""Where an output's error starts, or grows large, by the figures of the walk."""

import math
from collections.abc import Sequence
from itertools import pairwise

from ortdiff.judge.amplifiers import LARGE_ERROR
from ortdiff.judge.wgsl import FLOAT32
from ortdiff.model.graph import Node
from ortdiff.model.slicing import ancestors
from ortdiff.observe.cases import Case
from ortdiff.observe.ledger import Ledger
from ortdiff.results import severity

FEW = 3


def upstream_of(names: Sequence[str], ledger: Ledger) -> set[str]:
    return {inner.name for node in ancestors(names, ledger.model.producers) for inner in (node, *node.inner_nodes())}


def where_it_grows(name: str, ledger: Ledger, cases: Sequence[Case]) -> list[Node]:
    """The amplifiers on the largest error's way, else any before the output, else the way's start and steepest rise."""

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

    upstream = upstream_of([name], ledger)
    amplifiers = [
        node for case in cases if case.finding.kind == "amplifier" for node in case.accused if node.name in upstream
    ]
    rises = {node: error(node) / max(error(before), FLOAT32.eps) for before, node in pairwise(path)}
    steepest = dict.fromkeys([*path[:1], *sorted(rises, key=rises.__getitem__)[-1:]])
    return ([node for node in path if node in amplifiers] or amplifiers or list(steepest))[:FEW]
