"""ONNX Runtime's own ops for diffusion models, which have a WebGPU kernel and none on the CPU, as it documents them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ortdiff.model.graph import Array, Node, Value, tensor

Run = Callable[[Node, Sequence[Value]], list[Value]]


def is_gpu_only(node: Node) -> bool:
    return node.domain == "com.microsoft" and node.op in ("BiasAdd", "BiasSplitGelu", "GroupNorm", "SkipGroupNorm")


def run_gpu_only(node: Node, inputs: Sequence[Value], run: Run) -> list[Value]:
    """In float32, and then in the type of the first input. `run` computes a node that the CPU has."""
    x, *others = (None if value is None else tensor(value).astype(np.float32) for value in inputs)
    x, first = tensor(x), tensor(others[0])
    if node.op == "BiasAdd":
        results = [x + first + tensor(others[1])]
    elif node.op == "BiasSplitGelu":
        values, gates = np.split(x + first, 2, -1)
        (opened,) = run(replace(node, op="Gelu", inputs=node.inputs[:1]), [gates.copy()])
        results = [values * tensor(opened)]
    else:
        results = _group_norm(node, x, first, tensor(others[1]), *others[2:])
    return [np.array(result, tensor(inputs[0]).dtype, order="C") for result in results]


def _group_norm(
    node: Node, x: Array, gamma: Array, beta: Array, skip: Array | None = None, bias: Array | None = None
) -> list[Array]:
    channels = -1 if node.attributes.get("channels_last", 1) else 1
    total = np.moveaxis(x, channels, -1).astype(np.float64)
    if skip is not None:
        total += skip[:, None, None] if skip.ndim == 2 else np.moveaxis(skip, channels, -1)
    total += 0 if bias is None else bias
    grouped = total.reshape(len(x), -1, node.attributes["groups"], len(gamma) // node.attributes["groups"])
    deviation = np.sqrt(grouped.var((1, 3), keepdims=True) + node.attributes.get("epsilon", 1e-5))
    y = ((grouped - grouped.mean((1, 3), keepdims=True)) / deviation).reshape(total.shape) * gamma + beta
    y = y * (1 + np.tanh(y / 2)) / 2 if node.attributes["activation"] else y
    return [np.moveaxis(result, -1, channels) for result in (y, total)]
