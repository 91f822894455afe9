"""The nodes around a random one: those that a runtime fuses with it, folds into it, or runs on the CPU beside it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import onnx

from ortdiff.hunt.draw import Draw, Operand
from ortdiff.hunt.graph import GraphBuilder

_ACTIVATIONS = ("Relu", "LeakyRelu", "Sigmoid", "Tanh", "HardSigmoid", "Clip", "SiLU", "Gelu", "Softmax")
_ARITHMETIC = ("a bias", "a scale", "a residual", "BatchNormalization", "a norm")
STEPS = ("Floor", "Ceil")  # which turn the last bit of a whole result into a whole step
ON_THE_CPU = "a node on the CPU"
AFTER = ("nothing", *_ACTIVATIONS, *_ARITHMETIC, "Transpose", "Reshape")
BEFORE = ("nothing", "Transpose", "Reshape", "a scale", "Pad", "Cast", ON_THE_CPU)


def before(graph: GraphBuilder, kind: str, operand: Operand) -> str:
    """A tensor of the operand's shape and type, and with about its values, that comes out of such nodes."""
    value, apply = operand.value, graph.apply

    def fed(source: np.typing.ArrayLike) -> str:
        return graph.enter(replace(operand, value=np.array(source, order="C")))

    match kind:
        case "Transpose" if value.ndim > 1:
            swapped = [*range(value.ndim - 2), value.ndim - 1, value.ndim - 2]
            return apply("Transpose", fed(value.transpose(swapped)), perm=swapped)
        case "Reshape" if value.size:
            return apply("Reshape", fed(value.ravel()), graph.constant(value.shape, np.int64))
        case "a scale" if value.dtype.kind == "f":
            return apply("Mul", fed(value / 2), graph.constant(2, value.dtype))
        case "Pad" if value.ndim > 2 and value.shape[-1] > 2 and graph.opset >= 11:
            pads = ([0] * (value.ndim - 1) + [1]) * 2
            return apply("Pad", fed(value[..., 1:-1]), graph.constant(pads, np.int64))
        case "Cast" if value.dtype.kind in "fi":
            whole = np.where(value > 0, np.ceil(value), np.floor(value)).astype(np.int64)  # no divisor becomes zero
            source = value.astype(np.float32) if value.dtype == np.float16 else whole
            return apply("Cast", fed(source), to=onnx.helper.np_dtype_to_tensor_dtype(value.dtype))
        case _ if kind == ON_THE_CPU and value.dtype.kind == "f":
            return apply("Shrink", fed(value), lambd=0.0)  # a copy, which no WebGPU provider has a kernel for
    return fed(value)


def with_other_branch(graph: GraphBuilder, name: str) -> str:
    """What comes from the CPU reaches the GPU while that works on another branch, with buffers of the same size."""
    uploads = [
        graph.values[node.outputs[0]] for node in graph.nodes if node.op == "Shrink" and name not in node.outputs
    ]
    if not uploads or graph.values[name].dtype != uploads[-1].dtype:
        return name
    other = graph.enter(Operand("other", np.array(np.cos(uploads[-1]) + 2), is_constant=False))
    return graph.apply("Mul", name, graph.apply("ReduceMax", graph.apply("Sqrt", other), keepdims=0))


def after(graph: GraphBuilder, kind: str, name: str, d: Draw) -> str:
    value, apply = graph.values[name], graph.apply
    if value.dtype.kind != "f" or not value.size:
        return name

    def number(given: float) -> str:
        return graph.constant(given, value.dtype)

    def weight(shape: tuple[int, ...], change: Callable[[np.typing.NDArray[np.float64]], object] = np.asarray) -> str:
        return graph.constant(change(np.asarray(d.chance(kind).standard_normal(shape))), value.dtype)

    is_image = value.ndim > 2 and "Conv" in d.op
    by_channel = (value.shape[1], *[1] * (value.ndim - 2)) if is_image else value.shape[-1:]
    match kind:
        case "LeakyRelu" | "HardSigmoid":
            return apply(kind, name, alpha=0.3)
        case "Clip":
            return (
                apply(kind, name, number(0), number(1.5)) if graph.opset >= 11 else apply(kind, name, min=0.0, max=1.5)
            )
        case "SiLU":
            return apply("Mul", name, apply("Sigmoid", name))
        case "Gelu":
            gate = apply("Add", apply("Erf", apply("Div", name, number(2**0.5))), number(1))
            return apply("Mul", apply("Mul", name, gate), number(0.5))
        case "Softmax" | "a norm" if not value.ndim:
            return name
        case "Softmax":
            return apply(kind, name, axis=value.ndim - 1)
        case "a bias":
            return apply("Add", name, weight(by_channel))
        case "a scale":
            return apply("Mul", name, weight(by_channel) if is_image else number(0.375))
        case "a residual":
            return apply("Add", name, graph.enter(d.data("residual", value.shape, dtype=value.dtype)))
        case "BatchNormalization":
            channels = value.shape[1:2]
            return apply(kind, name, *[weight(channels)] * 3, weight(channels, np.exp)) if channels else name
        case "a norm":
            return apply("LayerNormalization", name, weight(value.shape[-1:]), weight(value.shape[-1:], np.cos))
        case "Transpose":
            return apply(kind, name, perm=[0, *range(2, value.ndim), 1]) if value.ndim > 2 else apply(kind, name)
        case "Reshape":
            return apply(kind, name, graph.constant([-1], np.int64))
    return name if kind == "nothing" else apply(kind, name)
