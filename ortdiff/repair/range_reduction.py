"""Take whole periods off an angle before Sin, Cos or Tan, which WGSL promises only on [-π, π].

2π is subtracted in pieces of 12 bits, times halves of the count of periods of 12 bits each. Those products are exact
in float32, so the angle that is left is right to about 1e-6 for arguments up to 1e7.
"""

import math

from ortdiff.repair.edit import Edit
from ortdiff.repair.float32 import widen

_BITS = 12


def reduce_range(edit: Edit) -> None:
    edit.expect("Sin", "Cos", "Tan")
    widen(edit.draft, [edit.node.name or ""])
    angle = edit.input()
    periods = edit("Floor", edit("Add", edit("Mul", angle, 1 / math.tau), 0.5))
    many = edit("Mul", edit("Floor", edit("Add", edit("Mul", periods, 2.0**-_BITS), 0.5)), 2.0**_BITS)
    few = edit("Sub", periods, many)
    rest = math.tau
    for _ in range(2):
        mantissa, exponent = math.frexp(rest)
        piece = math.ldexp(round(mantissa * 2**_BITS), exponent - _BITS)
        rest -= piece
        for count in (many, few):
            angle = edit("Sub", angle, edit("Mul", count, piece))
    edit.feed(0, edit("Sub", angle, edit("Mul", periods, rest)))
