"""Trace the nodes that a runtime ran back to the model's.

Even with optimisation off, ONNX Runtime renames nodes, expands functions into nameless ones and inserts its own. Each
node therefore runs under an alias that survives any prefix or suffix, and that a log cannot garble.
"""

import re
from collections.abc import Sequence

from ortdiff.findings import Placement
from ortdiff.model.graph import Node
from ortdiff.targets.jobs import Assignment

_ALIAS = re.compile(r"ortdiff(\d+)node(?:_token_\d+)*")
_INSERTED = re.compile("Memcpy|Transpose|Gather|Squeeze|Unsqueeze|Inserted")  # how the runtime names its additions


def alias(node: Node) -> str:
    return f"ortdiff{node.index}node"


def with_own_names(message: str, nodes: Sequence[Node]) -> str:
    names = {node.index: node.name for node in nodes}
    return _ALIAS.sub(lambda match: names.get(int(match[1]), match[0]), message)


def place(nodes: Sequence[Node], assignments: Sequence[Assignment]) -> dict[int, Placement]:
    """Leaves out the nodes whose place cannot be told. A node that ran partly on the CPU counts as run there."""
    if not any(assignment.on_target for assignment in assignments):
        return {node.index: "cpu" for node in nodes}
    traced: dict[int, bool] = {}
    stray_on_cpu = []
    for assignment in assignments:
        if match := _ALIAS.search(assignment.name):
            traced[int(match[1])] = traced.get(int(match[1]), True) and assignment.on_target
        elif not assignment.on_target:
            stray_on_cpu.append(assignment)
    expanded_on_cpu = any(not _INSERTED.match(stray.name) for stray in stray_on_cpu)
    stray_ops = {stray.op for stray in stray_on_cpu}

    placement: dict[int, Placement] = {}
    for node in nodes:
        if node.index in traced:
            placement[node.index] = "target" if traced[node.index] else "cpu"
        elif not expanded_on_cpu and node.op not in stray_ops:
            placement[node.index] = "target"
    return placement


def found_on_cpu(nodes: Sequence[Node], assignments: Sequence[Assignment]) -> list[Node]:
    """For an optimised graph, which lacks some nodes: those surely on the CPU, or else those that may be."""
    on_cpu = (_ALIAS.search(assignment.name) for assignment in assignments if not assignment.on_target)
    traced, placement = {int(match[1]) for match in on_cpu if match}, place(nodes, assignments)
    found = [node for node in nodes if node.index in traced]
    return found or [node for node in nodes if placement.get(node.index) != "target"]
