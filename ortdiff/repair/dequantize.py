"""Dequantise with Cast, Sub and Mul. For weights the runtime then does it once, on the CPU, when the model loads."""

import onnx_ir as ir

from ortdiff.repair.edit import FLOAT32, Edit, dtype_of, rank_of, require


def by_arithmetic(edit: Edit) -> None:
    edit.expect("DequantizeLinear")
    data, scale, zero = edit.input(0), edit.input(1), edit.optional(2)

    def spread(value: ir.Value) -> ir.Value:
        value = edit.cast(value, FLOAT32)
        if rank_of(scale) == 0:
            return value
        axis = edit.setting("axis", 1) % rank_of(data)
        if block := edit.setting("block_size"):
            return edit("Gather", value, edit("Div", edit("Range", 0, edit.sizes(data, axis), 1), block), axis=axis)
        return edit("Reshape", value, [-1] + [1] * (rank_of(data) - axis - 1))

    levels = edit.cast(data, FLOAT32)
    levels = levels if zero is None else edit("Sub", levels, spread(zero))
    edit.finish(edit.cast(edit("Mul", levels, spread(scale)), dtype_of(edit.node.outputs[0])))


def unpacked_product(edit: Edit) -> None:
    """A MatMulNBits as a MatMul. The file keeps its size, but the weights take four times the memory or more."""
    edit.expect("MatMulNBits")
    require(edit.optional(4) is None)
    columns, depth, bits, block = (edit.setting(name) for name in ("N", "K", "bits", "block_size"))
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
