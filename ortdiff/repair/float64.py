"""Have a node run on the CPU, by giving it 64 bits, which WebGPU lacks. Unlike an option, this works in JSEP too."""

import onnx_ir as ir

from ortdiff.repair.edit import FLOAT32, FLOAT64, INT64, Edit, dtype_of, require
from ortdiff.repair.retype import float_type
from ortdiff.repair.schemas import Signature, has_cpu_kernel, is_op, subgraphs
from ortdiff.repair.steps import trail


def on_cpu(edit: Edit) -> None:
    node, opset = edit.node, edit.draft.opset
    require(node.inputs and not subgraphs(node))
    if is_op(node, "Cast"):
        edit.feed(0, edit.cast(edit.input(), FLOAT64))
        return
    signature, place = Signature(node, opset), 1 if is_op(node, "Where") else 0
    main, own = signature.inputs[place], dtype_of(edit.input(place))
    wide = FLOAT64 if own.is_floating_point() or own == INT64 else INT64
    require(signature.allows(main, wide) and has_cpu_kernel(node, opset, wide))
    require(own != INT64 or not is_op(node, "Div", "Pow", "ReduceMean"))  # their integer forms round

    def moves(parameter: str, value: ir.Value) -> bool:
        return parameter == main or (wide == FLOAT64 and bool(float_type(value)) and signature.allows(parameter, wide))

    pairs = zip(signature.inputs, node.inputs, strict=True)
    inputs = [edit.cast(value, wide) if value and moves(name, value) else value for name, value in pairs]
    results = edit.add(node.op_type, inputs, dict(node.attributes), len(node.outputs), node.domain)
    wanted = zip(results, node.outputs, strict=True)
    edit.finish(*(edit.cast(result, dtype_of(old)) if old.name else result for result, old in wanted))


def trail_on_cpu(edit: Edit) -> None:
    """For a step. Each result is rounded to float32 again, so × ÷ and roots give what the CPU gives, bit for bit."""
    require(not is_op(edit.node, "Resize", "Upsample"))
    moved = False
    for node in trail(edit.node):
        is_inexact = is_op(
            node, "Div", "Reciprocal", "Sqrt", "Pow", "Log", "Exp", "Mul", "ReduceMean", "Softmax", "Mod"
        )
        if is_inexact and float_type(node.inputs[0]) == FLOAT32:
            on_cpu(Edit(edit.draft, node))
            moved = True
    require(moved)
