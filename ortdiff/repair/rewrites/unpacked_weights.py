"""A MatMulNBits as a MatMul. The file keeps its size, but the weights take four times the memory or more.

Domain: 2, 4 or 8 bits without a group index, on any values. The order of summation changes.
"""

import onnx_ir as ir

from ortdiff.repair.edit import FLOAT32, Edit, dtype_of, require
from ortdiff.repair.rewrites import rewrite


@rewrite("unpacked-weights", "unpacks its weights when the model loads", cost=21)
def unpacked_weights(edit: Edit) -> None:
    edit.expect("MatMulNBits")
    require(edit.optional(4) is None and edit.setting("bits", 4) in (2, 4, 8))
    columns, depth, block, bits = *map(edit.setting, ("N", "K", "block_size")), edit.setting("bits", 4)
    blocks, zeros = -(-depth // block), edit.optional(3)

    def unpacked(packed: ir.Value, count: int) -> ir.Value:
        whole = edit("Reshape", edit.cast(packed, ir.DataType.INT32), [columns, -1, 1])
        shifted = edit(
            "Div", whole, edit.cast(edit.value([2**shift for shift in range(0, 8, bits)]), ir.DataType.INT32)
        )
        levels = edit("Reshape", edit("Mod", shifted, edit.cast(edit.value(2**bits), ir.DataType.INT32)), [columns, -1])
        return edit.cast(edit("Slice", levels, starts=[0], ends=[count], axes=[1]), FLOAT32)

    def by_block(value: ir.Value) -> ir.Value:
        return edit("Reshape", edit.cast(value, FLOAT32), [columns, blocks, -1])

    if zeros is not None:
        zeros = by_block(unpacked(zeros, blocks) if dtype_of(zeros).is_integer() else zeros)
    levels = edit("Sub", by_block(unpacked(edit.input(1), blocks * block)), zeros or 2.0 ** (bits - 1))
    weights = edit("Reshape", edit("Mul", levels, by_block(edit.input(2))), [columns, -1])
    weights = edit("Transpose", edit("Slice", weights, starts=[0], ends=[depth], axes=[1]))
    result = edit("MatMul", edit.input(), edit.cast(weights, dtype_of(edit.input())))
    edit.finish(result if edit.optional(5) is None else edit("Add", result, edit.input(5)))
