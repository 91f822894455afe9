"""If, Loop and Scan, as coroutines that ask their caller to run each subgraph.

A coroutine yields a graph with its input values, is sent the graph's output values, and returns the node's outputs.
"""

from collections.abc import Callable, Generator, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import onnx

from ortdiff.errors import OrtdiffError
from ortdiff.model.graph import Array, Graph, Node, Value, tensor

Declared: TypeAlias = Mapping[str, onnx.ValueInfoProto]
Control: TypeAlias = Generator[tuple[Graph, list[Value]], list[Value], list[Value]]

MAX_ITERATIONS = 100_000


def is_control_flow(node: Node) -> bool:
    return not node.domain and node.op in _COROUTINES and not (node.op == "Scan" and node.opset < 9)


def start(node: Node, inputs: Sequence[Value], declared: Declared) -> Control:
    return _COROUTINES[node.op](node, inputs, declared)


def drive(control: Control, run_graph: Callable[[Graph, list[Value]], list[Value]]) -> list[Value]:
    try:
        request = next(control)
        while True:
            request = control.send(run_graph(*request))
    except StopIteration as stop:
        return list(stop.value)


def _if(node: Node, inputs: Sequence[Value], declared: Declared) -> Control:
    return (yield node.subgraphs["then_branch" if tensor(inputs[0]).item() else "else_branch"], [])


def _loop(node: Node, inputs: Sequence[Value], declared: Declared) -> Control:
    body = node.subgraphs["body"]
    trips, condition, *state = inputs
    going: Value = np.array(True) if condition is None else condition
    collected: list[list[Value]] = []
    while tensor(going).item() and (trips is None or len(collected) < tensor(trips).item()):
        if len(collected) == MAX_ITERATIONS:
            raise OrtdiffError(f"Loop {node.name!r} runs beyond the limit of {MAX_ITERATIONS:,} iterations")
        going, *results = yield body, [np.array(len(collected), np.int64), going, *state]
        state, extra = results[: len(state)], results[len(state) :]
        collected.append(extra)
    names = body.outputs[1 + len(state) :]
    return state + [_stack([row[i] for row in collected], declared.get(name)) for i, name in enumerate(names)]


def _scan(node: Node, inputs: Sequence[Value], declared: Declared) -> Control:
    body, scanned_count = node.subgraphs["body"], node.attributes["num_scan_inputs"]

    def setting(name: str, position: int) -> int:
        return int(node.attributes[name][position]) if name in node.attributes else 0

    state, scanned = list(inputs[:-scanned_count]), []
    for i, value in enumerate(inputs[-scanned_count:]):
        steps = np.moveaxis(tensor(value), setting("scan_input_axes", i), 0)
        scanned.append(steps[::-1] if setting("scan_input_directions", i) else steps)
    collected = []
    for step in range(len(scanned[0])):
        results = yield body, [*state, *(np.array(steps[step], order="C") for steps in scanned)]
        state, extra = results[: len(state)], results[len(state) :]
        collected.append(extra)
    outputs: list[Value] = []
    for i, name in enumerate(body.outputs[len(state) :]):
        rows = collected[::-1] if setting("scan_output_directions", i) else collected
        stacked = _stack([row[i] for row in rows], declared.get(name))
        outputs.append(np.ascontiguousarray(np.moveaxis(stacked, 0, setting("scan_output_axes", i))))
    return state + outputs


def _stack(steps: list[Value], declared: onnx.ValueInfoProto | None) -> Array:
    if steps:
        return np.stack([tensor(step) for step in steps])
    stated = (declared or onnx.ValueInfoProto()).type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(stated.elem_type or onnx.TensorProto.FLOAT)
    return np.empty((0, *(dim.dim_value for dim in stated.shape.dim)), dtype)


_COROUTINES = {"If": _if, "Loop": _loop, "Scan": _scan}
