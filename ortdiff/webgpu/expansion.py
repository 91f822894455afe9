"""Run an op that ONNX defines as a function of other ops."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import onnx
from onnx import helper

from ortdiff.model.export import node_proto
from ortdiff.model.functions import instantiate
from ortdiff.model.graph import Node
from ortdiff.model.weights import WeightReader
from ortdiff.webgpu.dtypes import UnsupportedError, require
from ortdiff.webgpu.ops.movement import concat, narrow
from ortdiff.webgpu.tensor import DeviceValue, Tensor, device_tensor

Evaluate: TypeAlias = Callable[[Node, Sequence[DeviceValue]], list[DeviceValue]]


def run_as_function(node: Node, inputs: Sequence[DeviceValue], evaluate: Evaluate) -> list[DeviceValue]:
    """The node's outputs, from `evaluate` on each node of its body."""
    try:
        schema = onnx.defs.get_schema(node.op, node.opset, node.domain)
    except onnx.defs.SchemaError:
        raise UnsupportedError(f"no kernel for {node.domain or 'ai.onnx'}.{node.op}") from None
    require(not node.subgraphs, f"{node.op} with a subgraph")
    call = node_proto(node, {})
    call.attribute.extend(
        attribute.default_value
        for name, attribute in schema.attributes.items()
        if attribute.default_value.name and name not in node.attributes
    )
    function = _function(schema, call, node.opset, inputs)
    opsets = {"": onnx.defs.onnx_opset_version()} if node.domain else {}  # a preview op's body states none
    opsets |= {opset.domain: opset.version for opset in function.opset_import}
    values = {"": None, **dict(zip(node.inputs, inputs, strict=True))}
    _run(instantiate(function, call, f"{node.name}/body/"), values, node, opsets, evaluate)
    return [values[name] for name in node.outputs]


def _run(
    protos: Iterable[onnx.NodeProto],
    values: dict[str, DeviceValue],
    call: Node,
    opsets: Mapping[str, int],
    evaluate: Evaluate,
) -> None:
    def run_graph(graph: onnx.GraphProto, inputs: Sequence[DeviceValue]) -> list[DeviceValue]:
        for tensor in graph.initializer:
            values[tensor.name] = Tensor.of(WeightReader(None).read(tensor), static=True)
        values.update(zip((value.name for value in graph.input), inputs, strict=True))
        _run(graph.node, values, call, opsets, evaluate)
        return [values[output.name] for output in graph.output]

    for proto in protos:
        arguments = [values[name] for name in proto.input]
        results: list[DeviceValue]
        if proto.op_type == "Constant":
            results = [Tensor.of(WeightReader(None).read_constant(proto), static=True)]
        elif proto.op_type == "If":
            branch = "then_branch" if device_tensor(arguments[0]).numpy().item() else "else_branch"
            results = run_graph(helper.get_node_attr_value(proto, branch), [])
        elif proto.op_type == "Scan":
            results = _scan(proto, arguments, run_graph)
        else:
            require(proto.op_type != "Loop", f"{call.op}, which is defined with a loop")
            opset = opsets.get(proto.domain, call.opset)
            wiring = tuple(proto.input), tuple(proto.output)
            inner = Node(call.index, call.name, proto.op_type, proto.domain, opset, *wiring, tuple(proto.attribute))
            results = evaluate(inner, arguments)
        values.update(zip(proto.output, results, strict=True))


def _scan(
    proto: onnx.NodeProto,
    inputs: list[DeviceValue],
    run_graph: Callable[[onnx.GraphProto, Sequence[DeviceValue]], list[DeviceValue]],
) -> list[DeviceValue]:
    """Forwards along the first axis, with every tensor staying on the device."""
    require(len(proto.attribute) == 2, "a function that scans backwards or along another axis")
    body, count = (helper.get_node_attr_value(proto, name) for name in ("body", "num_scan_inputs"))
    state, scanned = inputs[:-count], [device_tensor(x) for x in inputs[-count:]]
    require(scanned[0].shape[0], "a function that scans no steps")
    rows = []
    for step in range(scanned[0].shape[0]):
        results = run_graph(body, [*state, *(narrow(x, 0, step, 1).reshape(x.shape[1:]) for x in scanned)])
        state = results[: len(state)]
        rows.append([y.reshape([1, *y.shape]) for y in map(device_tensor, results[len(state) :])])
    return [*state, *(concat(*column, axis=0) for column in zip(*rows, strict=True))]


def _function(
    schema: onnx.defs.OpSchema, call: onnx.NodeProto, opset: int, inputs: Sequence[DeviceValue]
) -> onnx.FunctionProto:
    definition: Any = schema  # onnx's stubs lack these members
    fixed = definition.function_opset_versions
    versions = sorted({*fixed, *definition.context_dependent_function_opset_versions})
    require(versions, call.op_type)
    version = max((version for version in versions if version <= opset), default=versions[0])
    if version in fixed:
        body = definition.get_function_with_opset_version(version)
    else:
        types = [_type(value).SerializeToString() for value in inputs]
        body = definition.get_context_dependent_function_with_opset_version(version, call.SerializeToString(), types)
    function = onnx.FunctionProto.FromString(body)
    require(function.node, f"this form of {call.op_type}")
    return function


def _type(value: DeviceValue) -> onnx.TypeProto:
    if not isinstance(value, Tensor):
        return onnx.TypeProto()
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
