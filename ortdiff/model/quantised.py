"""Quantised ops: what they stand for, where products keep their operands, and those products without saturation."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ortdiff.model.graph import Array, Node, Value


class Operand(NamedTuple):
    """Positions among a node's inputs."""

    levels: int
    zero_point: int


_PLAIN, _SCALED = (Operand(0, 2), Operand(1, 3)), (Operand(0, 2), Operand(3, 5))
_FLOATS = Operand(0, -1)  # the op makes uint8 of them itself
# The activations come first, and then the weights.
INTEGER_PRODUCTS: dict[str, tuple[Operand, ...]] = {
    "MatMulInteger": _PLAIN,
    "ConvInteger": _PLAIN,
    "QLinearMatMul": _SCALED,
    "QLinearConv": _SCALED,
    "QGemm": _SCALED,
    "MatMulIntegerToFloat": (Operand(0, 4), Operand(1, 5)),
    "QAttention": (Operand(0, 6), Operand(1, 7)),
    "DynamicQuantizeMatMul": (_FLOATS, Operand(1, 3)),
    "DynamicQuantizeLSTM": (_FLOATS, Operand(1, 9), Operand(2, 11)),
}

_QUANTISED_FORM = re.compile(
    r"^(QLinear|DynamicQuantize|Q(?=[A-Z]))|(Integer|IntegerToFloat|NBits|Bnb4|BlockQuantized)$"
)


def plain_op(node: Node) -> str:
    """The op that a quantiser made it from: MatMul for MatMulInteger, QLinearMatMul and MatMulNBits."""
    return _QUANTISED_FORM.sub("", node.op)


def is_quantised_op(node: Node) -> bool:
    return node.op in ("QuantizeLinear", "DequantizeLinear") or plain_op(node) != node.op


def unsigned(levels: Array) -> Array:
    """int8 as uint8, 128 higher."""
    return np.asarray(levels.view(np.uint8) ^ np.uint8(128))


def without_saturation(node: Node, inputs: Sequence[Value]) -> tuple[Node, Sequence[Value]]:
    """An x86 CPU without VNNI adds pairs of products of uint8 and int8 in 16 bits. Two uint8 are exact everywhere."""
    operands = [each for each in INTEGER_PRODUCTS.get(node.op, ()) if each.levels < len(inputs)]
    signed = [each for each in operands if getattr(inputs[each.levels], "dtype", None) == np.int8]
    if len(signed) in (0, len(operands)) or (operands[0] in signed and operands != list(_PLAIN)):
        return node, inputs
    missing = max(each.zero_point for each in signed) + 1 - len(inputs)
    names, values = [*node.inputs, *[""] * missing], [*inputs, *[None] * missing]
    for position in (position for each in signed for position in each):
        value = values[position]
        values[position] = unsigned(value if isinstance(value, np.ndarray) else np.zeros((), np.int8))
        names[position] = names[position] or "zero point"
    return replace(node, inputs=tuple(names)), values
