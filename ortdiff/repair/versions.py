"""State an older IR version or opset, for a runtime that refuses the model's own."""

import onnx
import onnx_ir as ir

from ortdiff.repair.draft import Draft
from ortdiff.repair.edit import Edit
from ortdiff.repair.rewrites.function_body import spell_out
from ortdiff.repair.schemas import schema

_RENAMED_MODES = {"linear": "bilinear", "cubic": "bicubic"}  # of GridSample, in opset 20


def lower_ir_version(draft: Draft, highest: int) -> None:
    draft.model.ir_version = min(draft.model.ir_version, highest)


def lower_opset(draft: Draft, highest: int) -> list[str]:
    """Returns the nodes that the older opset lacks, which are spelled out."""
    stated, draft.model.opset_imports[""] = draft.opset, highest
    lower_ir_version(draft, onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", highest)]))
    spelled_out = []
    for name, node in list(draft.nodes.items()):
        if not node.domain and node.graph is not None and not _adapt(Edit(draft, node), stated):
            spell_out(Edit(draft, node), stated)
            spelled_out.append(name)
    return spelled_out


def _adapt(edit: Edit, stated: int) -> bool:
    node, opset = edit.node, edit.draft.opset
    old, new = schema(node.op_type, opset), schema(node.op_type, stated)
    if old is None or new is None or old.deprecated:
        return False
    if old.since_version == new.since_version:
        return True
    for name in [name for name in node.attributes if name not in old.attributes]:
        if ir.serde.serialize_attribute(node.attributes[name]) != new.attributes[name].default_value:
            return False
        del node.attributes[name]
    if node.op_type == "GridSample" and opset < 20 and (mode := _RENAMED_MODES.get(edit.setting("mode"))):
        node.attributes["mode"] = ir.AttrString("mode", mode)
    return len(node.inputs) <= old.max_input
