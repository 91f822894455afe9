"""Round a quotient or a square root exactly, although the GPU computes it a few ULP off.

The result is raised by more than that error and rounded down, which gives the right whole number or the one above.
Multiplying back tells which, and is exact for whole numbers below 2²⁴.
"""

import numpy as np
import onnx_ir as ir

from ortdiff.repair.edit import FLOAT32, Edit, contents, require
from ortdiff.repair.schemas import is_op
from ortdiff.repair.steps import raised, scaled, settle, widen_trail

_QUOTIENT_ULPS = 8  # WGSL allows 2.5, and raising it rounds once more
_ROOT_ULPS = 64  # as a power, exp2(log2(x) / 2), WGSL allows about 50 at x = 2²⁴; as Sqrt, 4.5


def exact_quotient(edit: Edit) -> None:
    source = _source(edit, "Div")
    quotient, (above, below) = source.outputs[0], source.inputs
    assert above is not None and below is not None

    def floor(factor: float) -> ir.Value:
        guess = edit("Floor", raised(edit, scaled(edit, quotient, factor), _QUOTIENT_ULPS))
        dividend, product = scaled(edit, above, factor), edit("Mul", guess, below)
        divisor = contents(below)
        if divisor is not None and (divisor > 0).all():
            return _lowered(edit, guess, edit("Less", dividend, product))
        sign = edit("Sub", 1.0, edit("Mul", edit.cast(edit("Less", below, 0.0), FLOAT32), 2.0))
        return _lowered(edit, guess, edit("Less", edit("Mul", dividend, sign), edit("Mul", product, sign)))

    settle(edit, floor)


def exact_root(edit: Edit) -> None:
    source = _source(edit, "Sqrt", "Pow")
    exponent = contents(source.inputs[-1])
    require(source.op_type == "Sqrt" or (exponent is not None and exponent.size == 1 and np.all(exponent == 0.5)))
    root, square = source.outputs[0], source.inputs[0]
    assert square is not None

    def floor(factor: float) -> ir.Value:
        guess = edit("Floor", raised(edit, scaled(edit, root, factor), _ROOT_ULPS))
        pair = scaled(edit, square, factor**2), edit("Mul", guess, guess)
        return _lowered(edit, guess, edit("Less" if factor > 0 else "Greater", *pair))

    settle(edit, floor)


def _source(edit: Edit, *ops: str) -> ir.Node:
    widen_trail(edit)
    source = edit.input().producer()
    require(is_op(source, *ops))
    assert source is not None
    return source


def _lowered(edit: Edit, guess: ir.Value, too_high: ir.Value) -> ir.Value:
    return edit("Sub", guess, edit.cast(too_high, FLOAT32))
