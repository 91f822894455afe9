"""Store int8 weights as uint8, 128 higher, as their zero point then is. Every result stays as it is.

Products of two uint8 saturate on no CPU, and onnxruntime-web 1.23 has ConvInteger only for them.

Domain: integer products whose activations are not int8, and float products with dequantised weights; any input.
"""

import numpy as np
import onnx_ir as ir

from ortdiff.model.quantised import INTEGER_PRODUCTS, Operand, unsigned
from ortdiff.repair.draft import Unfit
from ortdiff.repair.edit import Edit, contents, dtype_of, require
from ortdiff.repair.rewrites import rewrite


@rewrite("unsigned-weights", "stores its weights as uint8, which gives the same results", "unsigned-weights", cost=1)
def unsigned_weights(edit: Edit) -> None:
    if operands := INTEGER_PRODUCTS.get(edit.node.op_type):
        require(dtype_of(edit.input()) != ir.DataType.INT8)
        for operand in operands[1:]:
            _make_unsigned(edit, operand)
        return
    edit.expect("MatMul", "Gemm", "Conv")
    source = edit.input(1).producer()
    if source is None or source.op_type != "DequantizeLinear":
        raise Unfit
    if dtype_of(Edit(edit.draft, source).input()) != ir.DataType.UINT8:  # or another of its readers has done it
        _make_unsigned(Edit(edit.draft, source), Operand(0, 2), like=1)


def _make_unsigned(edit: Edit, operand: Operand, like: int | None = None) -> None:
    """A zero point that was left out gets the shape of the input `like`."""
    given, example = edit.optional(operand.zero_point), None if like is None else contents(edit.input(like))
    require(given is not None or like is None or example is not None)
    zero = np.zeros(() if example is None else example.shape, np.int8) if given is None else contents(given)
    edit.node.resize_inputs(max(len(edit.node.inputs), operand.zero_point + 1))
    for position, levels in zip(operand, (contents(edit.input(operand.levels)), zero), strict=True):
        if levels is None or levels.dtype != np.int8:
            raise Unfit
        edit.feed(position, edit.value(unsigned(levels)))
