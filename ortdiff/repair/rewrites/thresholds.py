"""Round or compare a function of one variable as the CPU does, by looking the variable up among the CPU's own steps.

Domain: a step in float32 after a monotonic formula of one tensor and single numbers, such as a scaled Log. For a
positive, normal input whose result lies within 2,048 steps of zero, any GPU gives what the CPU gives. With no Log, Sqrt
or Pow of the variable, that holds for negative inputs and zero too. All other inputs give what they gave.
"""

import math
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from ortdiff.judge import ops
from ortdiff.model.graph import Array
from ortdiff.repair.edit import FLOAT32, Edit, contents, dtype_of, require, single_number
from ortdiff.repair.rewrites import rewrite
from ortdiff.repair.schemas import is_op
from ortdiff.repair.steps import is_rounding, on_cpu

FARTHEST_STEP = 2047
_FUNCTIONS = ("Log", "Exp", "Pow", "Sqrt")
_MONOTONIC = (*_FUNCTIONS, "Add", "Sub", "Mul", "Div", "Neg", "Clip", "Relu", "Max", "Min")
_NEIGHBOURS = np.arange(-64, 64)  # of a threshold, among which the CPU's last bit may go back and forth
_FLOAT = np.finfo(np.float32)


@rewrite("thresholds", "looks its input up in a table of where the CPU's steps begin")
def thresholds(edit: Edit) -> None:
    position, bound = _operand(edit)
    chain, variable = _chain(edit.input(position))

    def operand(keys: Array) -> Array:
        # The CPU takes the last few elements of a tensor by another formula.
        padded = np.resize(_floats(keys), -(-keys.size // 64) * 64)
        return on_cpu(edit, chain, {variable: padded}).ravel()[: keys.size].reshape(keys.shape)

    def level(keys: Array) -> Array:
        values = operand(keys).astype(np.float64)
        rounding = {"Floor": np.floor, "Ceil": np.ceil, "Round": np.rint}.get(edit.node.op_type, np.trunc)
        return np.asarray(rounding(values) if bound is None else np.sign(values - bound))

    takes_root = any(is_op(node, "Log", "Sqrt", "Pow") and contents(node.inputs[0]) is None for node in chain)
    lowest, highest = _keys(np.array([_FLOAT.tiny if takes_root else -_FLOAT.max, _FLOAT.max], np.float32))
    grid = np.linspace(lowest, highest, 4096).astype(int)
    levels = level(grid)
    grid, levels = grid[~np.isnan(levels)], levels[~np.isnan(levels)]
    require(levels.size and levels[0] != levels[-1])
    sign = 1 if levels[-1] > levels[0] else -1
    require((sign * levels[1:] >= sign * levels[:-1]).all())
    first, last = np.clip(sign * levels[[0, -1]], -FARTHEST_STEP, FARTHEST_STEP)
    starts = np.unique(_first_keys(lambda keys: sign * level(keys), np.arange(first, last + 2), grid[0], grid[-1]))
    around = np.clip(starts[:, None] + _NEIGHBOURS, starts[0], starts[-1])
    levels = level(around)
    starts = np.union1d(starts, around[:, 1:][levels[:, 1:] != levels[:, :-1]])
    require(starts.size > 1)

    # Any operand that the CPU gets within a step leads to that step's result.
    found = edit("Gather", operand(starts[:-1]), _place(edit, variable, _floats(starts[:-1])))
    low, high = _floats(starts[[0, -1]])
    is_inside = edit("Less", edit("Where", edit("Less", variable, low), high, variable), high)
    edit.feed(position, edit("Where", is_inside, found, edit.input(position)))


def _operand(edit: Edit) -> tuple[int, float | None]:
    """Which input the step decides on, and what it compares that with."""
    if is_rounding(edit.node):
        return 0, None
    edit.expect(*ops.COMPARING)
    numbers = [single_number(value) for value in edit.node.inputs]
    require(numbers.count(None) == 1)
    position = numbers.index(None)
    return position, numbers[1 - position]


def _chain(value: ir.Value) -> tuple[list[ir.Node], ir.Value]:
    """The formula, back to its first inexact op, and the tensor that goes in."""
    chain: list[tuple[ir.Node, ir.Value]] = []
    while (node := value.producer()) and is_op(node, *_MONOTONIC):
        variables = [operand for operand in node.inputs if operand and single_number(operand) is None]
        if len(variables) != 1 or (is_op(node, "Div") and node.inputs[1] in variables):
            break
        value = variables[0]
        chain.insert(0, (node, value))
    while chain and not is_op(chain[0][0], *_FUNCTIONS, "Div"):
        del chain[0]
    require(any(is_op(node, *_FUNCTIONS) for node, _ in chain) and dtype_of(chain[0][1]) == FLOAT32)
    return [node for node, _ in chain], chain[0][1]


def _first_keys(level: Callable[[Array], Array], wanted: Array, start: int, end: int) -> Array:
    """By bisection; `end` for a level that is never reached."""
    low, high = np.full(wanted.size, start), np.full(wanted.size, end)
    while (is_open := low < high).any():
        middle = (low + high) // 2
        reached = level(middle) >= wanted
        low, high = np.where(reached | ~is_open, low, middle + 1), np.where(reached, middle, high)
    return high


def _place(edit: Edit, variable: ir.Value, starts: Array) -> ir.Value:
    """Of the last start that the variable has reached, by a binary search."""
    bits = max(1, math.ceil(math.log2(starts.size)))
    table, place = edit.value(np.pad(starts, (0, 2**bits - starts.size), "edge")), edit.value(0.0, variable)
    for stride in (2.0**bit for bit in reversed(range(bits))):
        further = edit("Add", place, stride)
        start = edit("Gather", table, edit.cast(further, ir.DataType.INT32))
        place = edit("Where", edit("Less", variable, start), place, further)
    return edit.cast(edit("Min", place, float(starts.size - 1)), ir.DataType.INT32)


def _keys(floats: Array) -> Array:
    """Consecutive integers for zero and the normal floats, in their order. A GPU may take a subnormal for zero."""
    steps = np.maximum(0, np.abs(floats).view(np.int32) - _FLOAT.tiny.view(np.int32) + 1)
    return np.asarray(np.sign(floats).astype(np.int64) * steps)


def _floats(keys: Array) -> Array:
    bits = (np.abs(keys) + _FLOAT.tiny.view(np.int32) - 1).astype(np.int32)
    return np.asarray(np.where(keys == 0, 0, np.copysign(bits.view(np.float32), keys)), np.float32)
