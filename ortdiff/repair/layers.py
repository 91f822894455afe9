"""The nodes that do the same job in each layer. What these inputs do to one of them, others may do to the next."""

from collections.abc import Collection, Hashable

import onnx_ir as ir

from ortdiff.repair.draft import OWN_NAME, Draft, is_weight
from ortdiff.repair.retype import float_type
from ortdiff.repair.schemas import is_op
from ortdiff.text import role

_NEIGHBOURHOOD = 2  # nodes in each direction


def families(draft: Draft) -> list[list[str]]:
    groups: dict[Hashable, list[str]] = {}
    for name, node in draft.nodes.items():
        groups.setdefault(_job(node), []).append(name)
    return list(groups.values())


def in_every_layer(draft: Draft, names: Collection[str]) -> tuple[str, ...]:
    jobs = {_job(draft.nodes[name]) for name in names if name in draft.nodes}
    kinds = {draft.nodes[name].op_type for name in names if name in draft.nodes}
    return tuple(name for name, node in draft.nodes.items() if node.op_type in kinds and _job(node) in jobs)


def _job(node: ir.Node) -> Hashable:
    """By its module's path, which both branches of a merged decoder share; else by what surrounds it."""
    name = node.meta.get(OWN_NAME) or ""
    if name.strip("/").count("/") and not is_op(node, "Constant"):
        return node.op_type, role(name)
    weights = tuple(str(value.shape) for value in node.inputs if value and is_weight(value))
    return node.op_type, weights, _makers(node, _NEIGHBOURHOOD), _readers(node, _NEIGHBOURHOOD)


def _makers(node: ir.Node, depth: int) -> Hashable:
    makers = (value.producer() for value in node.inputs if value and float_type(value) and depth)
    return tuple(maker and (maker.op_type, _makers(maker, depth - 1)) for maker in makers)


def _readers(node: ir.Node, depth: int) -> Hashable:
    readers = (reader for value in node.outputs if float_type(value) and depth for reader in value.consumers())
    return frozenset((reader.op_type, _readers(reader, depth - 1)) for reader in readers)
