"""Float32 arithmetic without rounding error, from the + − × that every GPU rounds correctly.

A number is split into two halves of 12 bits (Veltkamp), whose products float32 holds exactly (Dekker). The judge
knows a result that is corrected in this way (`judge/corrected.py`), and foresees no flip from it.
"""

from functools import reduce

import numpy as np
import onnx_ir as ir

from ortdiff.repair.edit import FLOAT32, Edit, contents, dtype_of, require

SMALLEST, LARGEST = 2.0**-40, 2.0**40  # of an operand, so that no partial product overflows or is subnormal
_SPLITTER = 2.0**12 + 1


def residual(edit: Edit, whole: ir.Value, first: ir.Value, second: ir.Value) -> ir.Value:
    """`whole − first × second`, exactly where the product is close to `whole`."""
    left = _halves(edit, first)
    right = left if second is first else _halves(edit, second)
    return reduce(
        lambda rest, pair: edit("Sub", rest, edit("Mul", *pair)), ((a, b) for a in left for b in right), whole
    )


def quotient(edit: Edit, above: ir.Value, below: ir.Value) -> ir.Value:
    """The correctly rounded one, from a guess that is a few ULP off."""
    require(dtype_of(above) == FLOAT32)
    guess = edit("Div", above, below)
    correction = edit("Div", residual(edit, above, guess, below), below)
    return edit("Where", is_moderate(edit, above, below), edit("Add", guess, correction), guess)


def root(edit: Edit, square: ir.Value, otherwise: ir.Value | None = None) -> ir.Value:
    """By one step of Newton's method."""
    require(dtype_of(square) == FLOAT32)
    guess = edit("Sqrt", square)
    correction = edit("Div", residual(edit, square, guess, guess), edit("Add", guess, guess))
    return edit("Where", is_moderate(edit, square), edit("Add", guess, correction), otherwise or guess)


def is_moderate(edit: Edit, *operands: ir.Value) -> ir.Value:
    """False also for a zero, an infinity and a NaN. JSEP has no And."""
    sizes = [edit("Abs", value) for value in operands if not _is_moderate_constant(value)] or [
        edit.value(np.ones((), np.float32))
    ]
    least, most = (edit(op, *sizes) if len(sizes) > 1 else sizes[0] for op in ("Min", "Max"))
    return edit("Greater", edit("Where", edit("Less", most, LARGEST), least, 0.0), SMALLEST)


def _is_moderate_constant(value: ir.Value) -> bool:
    array = contents(value)
    return array is not None and bool(((np.abs(array) > SMALLEST) & (np.abs(array) < LARGEST)).all())


def _halves(edit: Edit, value: ir.Value) -> list[ir.Value]:
    if (array := contents(value)) is not None:
        with np.errstate(all="ignore"):
            spread = array * np.float32(_SPLITTER)
            high = spread - (spread - array)
            return [edit.value(high), edit.value(array - high)] if (array != high).any() else [value]
    wide = edit("Mul", value, _SPLITTER)
    upper = edit("Sub", wide, edit("Sub", wide, value))
    return [upper, edit("Sub", value, upper)]
