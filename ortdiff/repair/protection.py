"""The nodes that float32 protects whatever the input is: those around an epsilon, a long sum, or a size to be decided.

This follows the graph, so it holds for values and sizes that were never tried.
"""

from collections.abc import Callable, Collection, Iterable

import numpy as np
import onnx_ir as ir

from ortdiff.judge import ops
from ortdiff.judge.wgsl import FLOAT16
from ortdiff.repair.draft import Draft, is_weight
from ortdiff.repair.edit import contents, single_number
from ortdiff.repair.float32 import MOVING, PRODUCTS
from ortdiff.repair.retype import float_type
from ortdiff.repair.schemas import is_op, op_set, subgraphs
from ortdiff.repair.steps import is_rounding

_GUARDS = ("Add", "Max", "Clip", "Where")
_POWERS = op_set("Abs Neg Pow Reciprocal Relu Sqrt")
_SUMMING = ops.AVERAGING | op_set("Add ReduceL1 ReduceL2 ReduceSum ReduceSumSquare ReduceMax Sum")
_NEAR = 4  # nodes from a square to the filter bank that sums it
_SIZES = {"Range": 0, "ConstantOfShape": 0, "Expand": 1, "Reshape": 1, "Tile": 1, "Pad": 1}  # from this input on


def around_epsilons(draft: Draft) -> set[ir.Node]:
    """From the squares that are as small as an epsilon, through the Div, Log or Sqrt that it keeps from zero.

    A reciprocal is as large as the epsilon is small, so the nodes that read it count too.
    """
    found: set[ir.Node] = set()
    for node in draft.nodes.values():
        if is_op(node, *_GUARDS) and any(map(_is_epsilon, node.inputs)):
            after = _spread([node], _readers, _keeps_scale)
            if any(is_op(each, "Div", "Log", "Sqrt", "Pow", "Reciprocal") for each in after):
                found |= after | {each for each in _spread([node], _makers, _keeps_size) if _keeps_size(each)}
    return found


def after_sums(sums: Iterable[ir.Node]) -> set[ir.Node]:
    """With the nodes whose values grow as the sums do, up to one that divides by the count or mixes them with data."""
    growing = [node for node in sums if node.op_type not in ops.AVERAGING | {"Softmax", "LogSoftmax"}]
    return {*sums, *_spread(growing, _readers, _keeps_scale)}


def accumulators(draft: Draft) -> list[ir.Node]:
    """The nodes of a Loop or Scan that add to what it carries, however often it goes round."""
    bodies = (body for node in draft.nodes.values() if is_op(node, "Loop", "Scan") for body in subgraphs(node))
    return [
        node
        for body in bodies
        for node in body
        if is_op(node, "Add", "Sub", "Sum")
        and any(value in body.inputs for value in node.inputs)
        and any(value.is_graph_output() for each in _spread([node], _readers, _keeps_scale) for value in each.outputs)
    ]


def before_sizes(draft: Draft) -> set[ir.Node]:
    """All that leads to a rounding whose result is a size, such as a duration. An error there changes a shape."""

    def readers(node: ir.Node) -> list[ir.Node]:
        return [reader for value in node.outputs for reader in value.consumers()]

    def carries(node: ir.Node) -> bool:
        return node.op_type not in PRODUCTS | ops.SHAPE_READERS | ops.COMPARING | {"NonZero"}

    def decides_a_size(step: ir.Node) -> bool:
        carriers = {node for node in _spread([step], readers, carries) if carries(node)}
        uses = (use for node in carriers for value in node.outputs for use in value.uses())
        return any(use.idx >= _SIZES.get(use.node.op_type, len(use.node.inputs)) for use in uses)

    return ancestors([node for node in draft.nodes.values() if is_rounding(node) and decides_a_size(node)])


def before_angles(draft: Draft) -> set[ir.Node]:
    """All that leads to an atan2, which makes an angle of its operands however small they are."""
    atans = (node for node in draft.nodes.values() if is_op(node, "Atan"))
    return ancestors([node for node in atans if any(is_op(maker, "Div") for maker in _makers(node))])


def ancestors(nodes: Collection[ir.Node]) -> set[ir.Node]:
    """These, and all that their floats come from."""
    return _spread(nodes, _makers, lambda _: True)


def _spread(
    start: Collection[ir.Node], neighbours: Callable[[ir.Node], Iterable[ir.Node]], passes: Callable[[ir.Node], bool]
) -> set[ir.Node]:
    """With the nodes at which it stops."""
    found, pending = set(start), list(start)
    while pending:
        new = [node for node in neighbours(pending.pop()) if node not in found]
        found.update(new)
        pending += filter(passes, new)
    return found


def _readers(node: ir.Node) -> list[ir.Node]:
    return [reader for value in node.outputs if float_type(value) for reader in value.consumers()]


def _makers(node: ir.Node) -> list[ir.Node]:
    return [maker for value in node.inputs if value and float_type(value) and (maker := value.producer())]


def _keeps_scale(node: ir.Node) -> bool:
    """Its result is tiny or huge whenever its input is."""
    has_number = any(single_number(value) is not None for value in node.inputs)
    is_scaling = is_op(node, "Mul", "Div", "Add", "Max", "Min", "Clip") and has_number
    return is_scaling or node.op_type in _POWERS | MOVING


def _keeps_size(node: ir.Node) -> bool:
    """It is part of a norm or a power spectrum. An Add or a product is only where it sums such parts."""
    if is_op(node, "Add") or node.op_type in PRODUCTS:
        return any(map(_is_epsilon, node.inputs)) or _sums_powers(node, _NEAR)
    return _is_power(node) or node.op_type in _SUMMING | MOVING | {"Sqrt"}


def _sums_powers(node: ir.Node, depth: int) -> bool:
    is_passing = depth and (node.op_type in _SUMMING | PRODUCTS or _keeps_scale(node))
    return _is_power(node) or bool(is_passing and any(_sums_powers(maker, depth - 1) for maker in _makers(node)))


def _is_power(node: ir.Node) -> bool:
    return is_op(node, "Pow", "Abs") or (is_op(node, "Mul") and node.inputs[0] is node.inputs[1])


def _is_epsilon(value: ir.Value | None) -> bool:
    array = contents(value) if value is not None and float_type(value) and not is_weight(value) else None
    return array is not None and bool(array.size) and 0 < float(np.abs(array).max()) < FLOAT16.tiny
