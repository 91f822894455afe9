"""Compute a float16 node in float32.

Domain: any op that has both types. The result is what the CPU gives, which computes float16 in float32 too.
"""

from ortdiff.repair.edit import Edit, require
from ortdiff.repair.float32 import widen
from ortdiff.repair.rewrites import rewrite


@rewrite("float32", "computes in float32", cost=1)
def float32(edit: Edit) -> None:
    require(widen(edit.draft, [edit.node.name or ""]))
