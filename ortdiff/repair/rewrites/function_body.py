"""Replace a node with the function of simpler ops that ONNX defines it as.

Domain: the ops whose body holds on all values. Those that overflow or cancel where the op does not, or
that go through float64, are left to `formula` and `two-pass`.
"""

from typing import Any

import onnx
import onnx_ir as ir

from ortdiff.model.functions import instantiate
from ortdiff.repair.edit import Edit, require
from ortdiff.repair.rewrites import rewrite
from ortdiff.repair.schemas import schema, subgraphs

# Softplus takes exp(x) first, and these norms the mean of the squares less the square of the mean.
_UNSOUND = ("Softplus", "LayerNormalization", "GroupNormalization", "MeanVarianceNormalization")


@rewrite("function-body", "is spelled out as ONNX defines it", cost=17)
def function_body(edit: Edit) -> None:
    spell_out(edit, edit.draft.opset)


def spell_out(edit: Edit, opset: int) -> None:
    """`opset` is the one that the node was written for, which the model may no longer state."""
    node = edit.node
    definition: Any = schema(node.op_type, opset, node.domain)  # onnx's stubs lack these members
    require(definition and not subgraphs(node) and node.op_type not in _UNSOUND)
    call = ir.serde.serialize_node(node)
    defaults = (
        attribute.default_value for name, attribute in definition.attributes.items() if name not in node.attributes
    )
    call.attribute.extend(default for default in defaults if default.name)
    fixed = definition.function_opset_versions
    versions = sorted({*fixed, *definition.context_dependent_function_opset_versions})
    require(versions)
    version = max((version for version in versions if version <= edit.draft.opset), default=versions[0])
    if version in fixed:
        body = definition.get_function_with_opset_version(version)
    else:
        types = [ir.serde.serialize_value(value).type if value else onnx.TypeProto() for value in node.inputs]
        serialised = [type_.SerializeToString() for type_ in types]
        body = definition.get_context_dependent_function_with_opset_version(
            version, call.SerializeToString(), serialised
        )
    function = onnx.FunctionProto.FromString(body)
    require(function.node)
    known = {value.name or "": value for value in node.inputs if value is not None}
    edit.paste(instantiate(function, call, edit.draft.fresh_name(f"{node.name}/body") + "/"), known)
    require(all(value.dtype != ir.DataType.DOUBLE for value in known.values()))
    edit.finish(*(known[output.name or call.output[0]] for output in node.outputs[: len(call.output)]))
