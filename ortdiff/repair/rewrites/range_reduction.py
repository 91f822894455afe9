"""Take whole periods off an angle before Sin, Cos or Tan, which WGSL promises only on [-π, π].

2π is subtracted in pieces of 12 bits, times halves of the count of periods of 12 bits each. Those products are exact.

Domain: float16 and float32. Below 2²⁴ the angle that is left is right to 1e-6, and below π it is untouched. From there
on, where float32 holds no fraction of a radian, an angle gives what it gave.
"""

import math

from ortdiff.repair.edit import FLOAT32, Edit, dtype_of, require
from ortdiff.repair.retype import float_type
from ortdiff.repair.rewrites import rewrite

_BITS = 12
_LARGEST = 2.0**24


@rewrite("range-reduction", "takes whole periods off the angle first", "reduce-range", cost=5)
def range_reduction(edit: Edit) -> None:
    edit.expect("Sin", "Cos", "Tan")
    require(float_type(edit.input()))
    angle = given = edit.cast(edit.input(), FLOAT32)
    periods = edit("Floor", edit("Add", edit("Mul", angle, 1 / math.tau), 0.5))
    periods = edit("Where", edit("Less", edit("Abs", given), _LARGEST), periods, 0.0)
    many = edit("Mul", edit("Floor", edit("Add", edit("Mul", periods, 2.0**-_BITS), 0.5)), 2.0**_BITS)
    few = edit("Sub", periods, many)
    rest = math.tau
    for _ in range(2):
        mantissa, exponent = math.frexp(rest)
        piece = math.ldexp(round(mantissa * 2**_BITS), exponent - _BITS)
        rest -= piece
        for count in (many, few):
            angle = edit("Sub", angle, edit("Mul", count, piece))
    edit.finish(edit.cast(edit.again(edit("Sub", angle, edit("Mul", periods, rest))), dtype_of(edit.input())))
