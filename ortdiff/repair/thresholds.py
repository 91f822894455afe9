"""Round a formula as the CPU does, also where the CPU itself lands just below a boundary.

What a formula computes from constants alone is worked out now. A logarithm has few steps in all of float32, so the
CPU finds the first input of each, and the model looks its input up among those.
"""

import math
from collections.abc import Callable

import numpy as np
import onnx
import onnx_ir as ir

from ortdiff.model.graph import Array, tensor
from ortdiff.model.load import load_model
from ortdiff.observe.cpu import ModelCpu
from ortdiff.repair.edit import FLOAT32, Edit, contents, dtype_of, require
from ortdiff.repair.schemas import is_op
from ortdiff.repair.steps import is_rounding, trail, widen_trail

MAX_STEPS = 4096
_LARGEST = np.finfo(np.float32).max
_SCALING = ("Mul", "Div")


def fold_constants(edit: Edit) -> None:
    require(_folded(edit))


def by_thresholds(edit: Edit) -> None:
    require(is_rounding(edit.node))
    _folded(edit)
    chain, variable = _chain(edit)

    def level(inputs: Array) -> Array:
        return _computed(edit, [*chain, edit.node], {variable: inputs}).astype(np.float64)

    powers = np.append(2.0 ** np.arange(-126, 128), _LARGEST).astype(np.float32)
    powers = powers[np.isfinite(_computed(edit, chain, {variable: powers}))]
    levels = level(powers)
    require(levels.size and 0 < abs(levels[-1] - levels[0]) < MAX_STEPS)
    sign = math.copysign(1, levels[-1] - levels[0])
    wanted = np.arange(sign * levels[0], sign * levels[-1] + 1)
    bits = math.ceil(math.log2(wanted.size))
    table = np.full(2**bits, _LARGEST)
    table[: wanted.size] = _first_inputs(lambda inputs: sign * level(inputs) >= wanted, powers, wanted.size)

    starts, place = edit.value(table), edit.value(0.0, variable)
    for stride in (2.0**bit for bit in reversed(range(bits))):
        further = edit("Add", place, stride)
        start = edit("Gather", starts, edit.cast(further, ir.DataType.INT32))
        place = edit("Where", edit("Less", variable, start), place, further)
    found = edit("Mul", edit("Add", place, float(wanted[0])), sign)
    is_inside = edit("Greater", variable, 0.0)
    edit.feed(0, edit("Where", is_inside, found, edit("Mul", edit("Log", variable), sign)))  # infinite or NaN


def _first_inputs(has_reached: Callable[[Array], Array], domain: Array, count: int) -> Array:
    """By bisection on the bits, which order positive floats."""
    low, high = (np.full(count, end).view(np.int32) for end in (domain[0], domain[-1]))
    while (low < high).any():
        middle = low + (high - low) // 2
        reached = has_reached(middle.view(np.float32))
        low, high = np.where(reached, low, middle + 1), np.where(reached, middle, high)
    return high.view(np.float32)


def _chain(edit: Edit) -> tuple[list[ir.Node], ir.Value]:
    """One Log, scaled before it and scaled or shifted after it by single numbers; and the tensor that goes in."""
    chain: list[ir.Node] = []
    value, has_log = edit.input(), False
    while (node := value.producer()) and is_op(node, *_SCALING, *(() if has_log else ("Log", "Add", "Sub", "Neg"))):
        variables = [operand for operand in node.inputs if operand and contents(operand) is None]
        numbers = [array for array in map(contents, node.inputs) if array is not None]
        is_divisor = is_op(node, "Div") and node.inputs[1] in variables
        if len(variables) != 1 or is_divisor or any(array.size > 1 or (has_log and array <= 0) for array in numbers):
            break
        chain.insert(0, node)
        value, has_log = variables[0], has_log or is_op(node, "Log")
    require(has_log and dtype_of(value) == FLOAT32)
    return chain, value


def _folded(edit: Edit) -> bool:
    widen_trail(edit)
    is_folded = False
    while fixed := [node for node in trail(edit.node)[1:] if all(contents(value) is not None for value in node.inputs)]:
        require(len(fixed[0].outputs) == 1)
        own = Edit(edit.draft, fixed[0])
        own.finish(own.value(_computed(edit, fixed[:1], {})))
        is_folded = True
    return is_folded


def _computed(edit: Edit, nodes: list[ir.Node], feeds: dict[ir.Value, Array]) -> Array:
    """The last node's output."""
    read = dict.fromkeys(value for node in nodes for value in node.inputs if value)
    given = {value.name or "": array for value in read if (array := feeds.get(value, contents(value))) is not None}
    result = nodes[-1].outputs[0].name or ""
    inputs, outputs = ([onnx.ValueInfoProto(name=name) for name in names] for names in (given, [result]))
    graph = onnx.helper.make_graph([ir.serde.serialize_node(node) for node in nodes], "formula", inputs, outputs)
    model = load_model(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", edit.draft.opset)]))
    values = ModelCpu(model).compute(model.graph.nodes, given, [result])
    return tensor(values[result]).reshape(next(iter(feeds.values())).shape) if feeds else tensor(values[result])
