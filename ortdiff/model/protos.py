"""The nodes of a file, before they are loaded: their names, subgraphs and order."""

import graphlib
import heapq

import onnx

from ortdiff.errors import OrtdiffError


def name_of(node: onnx.NodeProto) -> str:
    return node.name or f"{node.op_type}:{next(filter(None, node.output), '')}"


def subgraphs_of(node: onnx.NodeProto) -> dict[str, onnx.GraphProto]:
    return {attribute.name: attribute.g for attribute in node.attribute if attribute.type == onnx.AttributeProto.GRAPH}


def _mentions(node: onnx.NodeProto) -> list[str]:
    """The names that a node reads from its own graph or an outer one."""
    names = list(node.input)
    for graph in subgraphs_of(node).values():
        local = {name for inner in graph.node for name in inner.output}
        local |= {value.name for value in graph.input} | {tensor.name for tensor in graph.initializer}
        names += [name for inner in graph.node for name in _mentions(inner) if name not in local]
    return names


def in_execution_order(nodes: list[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """The file's order where it is valid. ONNX Runtime accepts any order, and converters rely on that."""
    producer = {name: position for position, node in enumerate(nodes) for name in node.output if name}
    needs = [[producer[name] for name in _mentions(node) if name in producer] for node in nodes]
    if all(need < position for position, needed in enumerate(needs) for need in needed):
        return nodes
    sorter = graphlib.TopologicalSorter(dict(enumerate(needs)))
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        raise OrtdiffError(f"the model is invalid: node {nodes[error.args[1][0]].name!r} depends on itself") from error
    ready: list[int] = []
    ordered = []
    while sorter.is_active():
        for position in sorter.get_ready():
            heapq.heappush(ready, position)
        position = heapq.heappop(ready)
        ordered.append(nodes[position])
        sorter.done(position)
    return ordered
