"""From a list of changes to the model that they give. It is always built afresh, so any change can be taken back."""

from collections.abc import Sequence

from ortdiff.findings import Finding
from ortdiff.repair.catalogue import REWRITES
from ortdiff.repair.changes import CONVERSIONS, Change
from ortdiff.repair.draft import Draft
from ortdiff.repair.edit import Edit
from ortdiff.repair.float16 import narrow, narrow_weights
from ortdiff.repair.float32 import widen, widen_all
from ortdiff.repair.versions import lower_ir_version, lower_opset


def applied(original: Draft, changes: Sequence[Change]) -> Draft:
    """Raises `Unfit` if a change does not apply. Types come first, so that new nodes have those of the old."""
    draft = original.copy()
    wide = [name for change in changes if change.widens for name in change.nodes]
    exact = [name for change in changes if change.keeps_weights for name in change.nodes]
    match next((change.rewrite for change in changes if change.rewrite in CONVERSIONS and not change.nodes), None):
        case "float16":
            narrow(draft, wide + [name for change in changes if change.rewrites_nodes for name in _seen(change)], exact)
        case "float16-weights":
            narrow_weights(draft)
        case "float32":
            widen_all(draft)
        case None if wide:
            widen(draft, wide)
    for change in changes:
        if change.version:
            (lower_opset if change.rewrite == "opset" else lower_ir_version)(draft, change.version)
        elif change.rewrites_nodes:
            for name in change.nodes:
                REWRITES[change.rewrite].apply(Edit(draft, draft.node(name)))
    return draft


def _seen(change: Change) -> tuple[str, ...]:
    """A conversion leaves these in float32, in which the rewrite was tried."""
    return (*change.nodes, *(change.cause.nodes if isinstance(change.cause, Finding) else ()))


def origin(name: str, original: Draft) -> str:
    """The node of the original that this one is, or is named after."""
    stem = name
    while stem and stem not in original.nodes:
        stem = stem.rpartition("/")[0]
    return stem or name
