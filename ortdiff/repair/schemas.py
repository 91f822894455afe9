"""What the definition of an op says about a node: its parameters, and the types and ranks of its outputs."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import onnx
import onnx_ir as ir
from onnxruntime.capi import onnxruntime_pybind11_state as runtime

_SHAPE_SIZED = 64  # elements of a constant that may decide a shape


@cache
def schema(op: str, opset: int, domain: str = "") -> onnx.defs.OpSchema | None:
    return onnx.defs.get_schema(op, opset, domain) if onnx.defs.has(op, opset, domain) else None


def constant(value: ir.Value | None) -> ir.TensorProtocol | None:
    """Its contents, unless they are computed or the caller may override them."""
    return None if value is None or value.is_graph_input() else value.const_value


def is_op(node: ir.Node | None, *ops: str) -> bool:
    return node is not None and not node.domain and node.op_type in ops


def op_set(names: str) -> frozenset[str]:
    return frozenset(names.split())


def subgraphs(node: ir.Node) -> list[ir.Graph]:
    return [attribute.as_graph() for attribute in node.attributes.values() if attribute.type == ir.AttributeType.GRAPH]


class Signature:
    """For each input and output of a node, its type parameter, such as `T`; and the types that each may be."""

    def __init__(self, node: ir.Node, opset: int) -> None:
        inputs, outputs, self._allowed = _parameters(node.op_type, opset, node.domain)
        self.inputs, self.outputs = _padded(inputs, len(node.inputs)), _padded(outputs, len(node.outputs))

    def allowed(self, parameter: str) -> Sequence[str]:
        return self._allowed.get(parameter, [parameter])

    def allows(self, parameter: str, dtype: ir.DataType) -> bool:
        return type_text(dtype) in self.allowed(parameter)


def type_text(dtype: ir.DataType) -> str:
    return f"tensor({dtype.name.lower()})"


def has_cpu_kernel(node: ir.Node, opset: int, dtype: ir.DataType) -> bool:
    return any(
        kernel.version_range[0] <= (1 if node.domain else opset) <= kernel.version_range[1]
        and any(type_text(dtype) in types for types in kernel.type_constraints.values())
        for kernel in _cpu_kernels()
        if (kernel.domain, kernel.op_name) == (node.domain, node.op_type)
    )


def infer(node: ir.Node, opset: int) -> None:
    """Give the node's outputs the types and shapes that they lack, as far as those can be told."""
    if all(output.type is not None and output.shape is not None for output in node.outputs):
        return
    for output, (type_, shape) in zip(node.outputs, _inferred(node, opset), strict=False):
        output.type = output.type or type_
        output.shape = shape if output.shape is None else output.shape
    if any(output.type is None for output in node.outputs):
        _infer_from_signature(node, opset)


def _inferred(node: ir.Node, opset: int) -> list[tuple[ir.TypeProtocol | None, ir.Shape | None]]:
    if graphs := subgraphs(node):
        return [(value.type, None) for value in graphs[0].outputs[-len(node.outputs) :]]
    definition = schema(node.op_type, opset, node.domain)
    given = {value.name or "": value for value in node.inputs if value is not None}
    if definition is None or any(value.type is None for value in given.values()):
        return []
    types = {name: ir.serde.serialize_value(value).type for name, value in given.items()}
    data = {
        name: ir.serde.serialize_tensor(tensor)
        for name, value in given.items()
        if (tensor := constant(value)) is not None and tensor.size <= _SHAPE_SIZED
    }
    try:
        found = onnx.shape_inference.infer_node_outputs(definition, ir.serde.serialize_node(node), types, data)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return []
    protos = [found.get(output.name or "", onnx.TypeProto()) for output in node.outputs]
    return [
        (ir.serde.deserialize_type_proto_for_type(proto), ir.serde.deserialize_type_proto_for_shape(proto))
        for proto in protos
    ]


def _infer_from_signature(node: ir.Node, opset: int) -> None:
    signature = Signature(node, opset)
    bound = {name: value.type for name, value in zip(signature.inputs, node.inputs, strict=True) if value and name}
    only = {(type_text(dtype),): ir.TensorType(dtype) for dtype in ir.DataType}
    for name, output in zip(signature.outputs, node.outputs, strict=True):
        output.type = output.type or bound.get(name) or only.get(tuple(signature.allowed(name)))  # type: ignore[arg-type]


def _padded(parameters: Sequence[str], count: int) -> list[str]:
    """A variadic parameter comes last. An op without a definition has nameless ones."""
    return [parameters[min(position, len(parameters) - 1)] if parameters else "" for position in range(count)]


@cache
def _parameters(op: str, opset: int, domain: str) -> tuple[list[str], list[str], dict[str, Sequence[str]]]:
    definition: Any = schema(op, opset, domain) or _runtime_schemas().get((domain, op))
    if definition is None:
        return [], [], {}
    inputs, outputs = (
        [getattr(parameter, "type_str", None) or parameter.typeStr for parameter in parameters]
        for parameters in (definition.inputs, definition.outputs)
    )
    return inputs, outputs, {limit.type_param_str: limit.allowed_type_strs for limit in definition.type_constraints}


@cache
def _runtime_schemas() -> dict[tuple[str, str], Any]:
    return {(found.domain, found.name): found for found in runtime.get_all_operator_schema()}


@cache
def _cpu_kernels() -> list[Any]:
    return [kernel for kernel in runtime.get_all_opkernel_def() if kernel.provider == "CPUExecutionProvider"]
