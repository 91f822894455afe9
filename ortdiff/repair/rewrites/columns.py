"""Keep a weight that is too large for one binding in blocks of columns.

Domain: a matrix that one MatMul or Gather reads and no other node, on any values.
"""

import math

import numpy as np

from ortdiff.judge.predictions import BINDING_BYTES
from ortdiff.repair.draft import LOCATION
from ortdiff.repair.edit import Edit, contents, dtype_of, require
from ortdiff.repair.rewrites import rewrite
from ortdiff.repair.schemas import is_op


@rewrite("columns", "takes its weight in blocks of columns", "smaller-tensors", cost=3)
def columns(edit: Edit) -> None:
    edit.expect("MatMul", "Gather")
    position = 1 if edit.node.op_type == "MatMul" else 0
    weight, dtype = edit.input(position), dtype_of(edit.input(position))
    if (cast := weight.producer()) and is_op(cast, "Cast") and cast.inputs[0]:
        weight = cast.inputs[0]
    array = contents(weight)
    require(array is not None and array.ndim == 2 and not edit.setting("axis"))
    require(len(weight.uses()) == 1)  # or the file would hold it twice
    assert array is not None
    count = math.ceil(array.shape[1] / max(1, int(BINDING_BYTES / (array.shape[0] * dtype.itemsize))))
    require(count > 1)
    parts = []
    for columns in np.array_split(array, count, axis=1):
        block, inputs = edit.value(np.ascontiguousarray(columns)), list(edit.node.inputs)
        if LOCATION in weight.meta:
            block.meta[LOCATION] = weight.meta[LOCATION]
        inputs[position] = edit.cast(block, dtype)
        parts.append(edit.again(*inputs))
    edit.finish(edit("Concat", *parts, axis=-1))
