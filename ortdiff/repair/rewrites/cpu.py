"""Have a node of narrow integers compute in int64, which WebGPU lacks, so that it falls back to the CPU in every build.

Domain: ops whose int64 form gives the same low bits, on any values. Floats have no such way: some web builds lack
float64.
"""

from ortdiff.repair.edit import INT64, Edit, dtype_of, require
from ortdiff.repair.rewrites import rewrite
from ortdiff.repair.schemas import Signature, has_cpu_kernel, is_op, subgraphs


@rewrite("cpu", "runs on the CPU, by way of int64", cost=24)
def cpu(edit: Edit) -> None:
    node, opset = edit.node, edit.draft.opset
    require(node.inputs and not subgraphs(node) and not node.domain)
    # These go by the type itself, or the CPU takes them through floats, which round before the result is cut.
    require(not node.op_type.startswith(("Cast", "Bit", "Reduce", "Pow")))
    signature, place = Signature(node, opset), 1 if is_op(node, "Where") else 0
    main, own = signature.inputs[place], dtype_of(edit.input(place))
    require(own.is_integer() and own.itemsize < INT64.itemsize)
    require(signature.allows(main, INT64) and has_cpu_kernel(node, opset, INT64))
    pairs = zip(signature.inputs, node.inputs, strict=True)
    inputs = [edit.cast(value, INT64) if value and name == main else value for name, value in pairs]
    results = edit.add(node.op_type, inputs, dict(node.attributes), len(node.outputs))
    wanted = zip(results, node.outputs, strict=True)
    edit.finish(*(edit.cast(result, dtype_of(old)) if old.name else result for result, old in wanted))
