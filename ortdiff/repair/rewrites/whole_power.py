"""Take a whole power without `exp2` and `log2`, by which a GPU makes 2¹⁰ into 1,023.9999.

Domain: Pow in float32. With one constant base, whole exponents from −256 to 255 are looked up among the CPU's results.
Otherwise whole bases are multiplied out, which is exact for exponents from 0 to 31 and results up to 2²⁴. All other
operands give what they gave.
"""

import numpy as np
import onnx_ir as ir

from ortdiff.repair.edit import FLOAT32, Edit, dtype_of, require, single_number
from ortdiff.repair.rewrites import rewrite
from ortdiff.repair.steps import on_cpu

_TABLE = 256  # beyond it, every power of a base up to 1/2 or from 2 on is zero or infinite
_BITS = 5
_WHOLE = 2.0**24


@rewrite("whole-power", "takes whole powers exactly")
def whole_power(edit: Edit) -> None:
    edit.expect("Pow")
    base, exponent = edit.input(), edit.input(1)
    require(dtype_of(base) == FLOAT32 and edit.draft.opset >= 11)
    plain, wide = edit.again(base, exponent), edit.cast(exponent, FLOAT32)
    if single_number(base) is not None:
        exponents = np.arange(-_TABLE, _TABLE).astype(dtype_of(exponent).numpy())
        table = on_cpu(edit, [edit.node], {exponent: exponents}).ravel()
        whole = _whole_within(edit, wide, -_TABLE, _TABLE - 1)
        power = edit("Gather", table, edit.cast(edit("Add", whole, float(_TABLE)), ir.DataType.INT32))
        edit.finish(edit("Where", edit("Equal", wide, whole), power, plain))
        return
    factor, whole = _whole_within(edit, base, -_WHOLE, _WHOLE), _whole_within(edit, wide, 0, 2**_BITS - 1)
    power = _multiplied_out(edit, factor, whole, single_number(exponent))
    size = edit("Where", edit("Equal", base, factor), edit("Abs", power), 2 * _WHOLE)
    is_exact = edit("Less", edit("Where", edit("Equal", wide, whole), size, 2 * _WHOLE), _WHOLE)
    edit.finish(edit("Where", is_exact, power, plain))


def _whole_within(edit: Edit, value: ir.Value, low: float, high: float) -> ir.Value:
    """A whole number in that range, also for a NaN, which is `value` itself where that is one."""
    above = edit("Where", edit("Greater", value, float(low)), value, float(low))
    return edit("Floor", edit("Min", above, float(high)))


def _multiplied_out(edit: Edit, factor: ir.Value, exponent: ir.Value, known: float | None) -> ir.Value:
    """From the highest bit of the exponent down, so that nothing on the way is larger than the result."""
    if known is not None:
        require(known.is_integer() and 1 <= known < 2**_BITS)
        power = factor
        for digit in f"{int(known):b}"[1:]:
            power = edit("Mul", power, power)
            power = edit("Mul", power, factor) if digit == "1" else power
        return power
    power = edit.value(1.0, factor)
    for bit in (2.0**place for place in reversed(range(_BITS))):
        is_set = edit("Greater", exponent, bit - 0.5)
        exponent = edit("Where", is_set, edit("Sub", exponent, bit), exponent)
        power = edit("Mul", edit("Mul", power, power), edit("Where", is_set, factor, 1.0))
    return power
