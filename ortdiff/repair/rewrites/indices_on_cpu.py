"""A nearest Resize as a Gather on each axis. The CPU resizes the positions, as bytes.

Domain: a nearest Resize or Upsample of any type, with constant or computed scales or sizes, that neither crops nor
keeps an aspect ratio. The result is the CPU's, with its rounding, bit for bit.
"""

from ortdiff.repair.edit import Edit, require
from ortdiff.repair.resizing import Resizing
from ortdiff.repair.rewrites import rewrite


@rewrite("indices-on-cpu", "gathers samples at positions that the CPU works out", "integer-indices", cost=4)
def indices_on_cpu(edit: Edit) -> None:
    resizing, result = Resizing(edit), edit.input()
    require(edit.setting("mode", "nearest") == "nearest")
    for axis, positions in resizing.nearest().items():
        result = edit("Gather", result, positions, axis=axis)
    edit.finish(result)
