"""What the rewrites of a boundary share: the steps that round, and the arithmetic that leads to one."""

from collections.abc import Mapping, Sequence

import onnx
import onnx_ir as ir

from ortdiff.judge import ops
from ortdiff.model.graph import Array, tensor
from ortdiff.model.load import load_model
from ortdiff.observe.cpu import ModelCpu
from ortdiff.repair.edit import Edit, contents, dtype_of
from ortdiff.repair.retype import float_type
from ortdiff.repair.schemas import is_op, op_set

TRAIL_LENGTH = 8  # nodes

_ARITHMETIC = (
    ops.ARITHMETIC | ops.AVERAGING | op_set("Abs Clip Exp Log Max Min Neg Pow ReduceL2 ReduceSum Relu Softmax")
)
_PASSING = _ARITHMETIC | ops.MOVING | {"Cast"}


def trail(step: ir.Node) -> list[ir.Node]:
    """The step and the arithmetic just before it, nearest first."""
    nodes, edge = {step: None}, [step]
    for _ in range(TRAIL_LENGTH):
        makers = (value.producer() for node in edge for value in node.inputs if value and float_type(value))
        edge = [maker for maker in makers if maker and maker.op_type in _PASSING and maker not in nodes]
        nodes.update(dict.fromkeys(edge))
    return list(nodes)


def is_rounding(node: ir.Node) -> bool:
    to_integer = is_op(node, "Cast", "CastLike") and dtype_of(node.outputs[0]).is_integer()
    return (to_integer or is_op(node, "Floor", "Ceil", "Round")) and float_type(node.inputs[0]) is not None


def on_cpu(edit: Edit, nodes: Sequence[ir.Node], feeds: Mapping[ir.Value, Array]) -> Array:
    """The last node's output, now. What is not fed must be constant."""
    read = dict.fromkeys(value for node in nodes for value in node.inputs if value)
    given = {value.name or "": array for value in read if (array := feeds.get(value, contents(value))) is not None}
    result = nodes[-1].outputs[0].name or ""
    inputs, outputs = ([onnx.ValueInfoProto(name=name) for name in names] for names in (given, [result]))
    graph = onnx.helper.make_graph([ir.serde.serialize_node(node) for node in nodes], "formula", inputs, outputs)
    model = load_model(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", edit.draft.opset)]))
    return tensor(ModelCpu(model).compute(model.graph.nodes, given, [result])[result])
