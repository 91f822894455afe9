"""What the page is to run for one input set: the model as shipped, and its nodes in chunks."""

from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ortdiff.devices.graphs import Graphs, aliases
from ortdiff.errors import OrtdiffError
from ortdiff.judge import ops
from ortdiff.judge.allowance import base_allowance
from ortdiff.judge.compare import tensors_in
from ortdiff.judge.tolerance import DEFAULTS
from ortdiff.judge.wgsl import FLOAT16, FLOAT32, is_float, precision_of
from ortdiff.model.graph import Model, Node, Value, tensor
from ortdiff.model.piece import cut, is_constant
from ortdiff.model.slicing import last_uses
from ortdiff.observe.cpu import ModelCpu
from ortdiff.observe.execute import computing
from ortdiff.observe.run import Shipment
from ortdiff.observe.schedule import footprint
from ortdiff.targets.web.wire import can_carry

# A chunk ends at either limit. Its tensors are held about four times: by each backend, and by the page for each.
CHUNK_NODES = 64
CHUNK_BYTES = 16 << 20
_MARGIN = 2  # the page keeps elements from this fraction of what the judge passes unseen, as it only guesses the scale

Json = dict[str, Any]


def forms_of(shipment: Shipment) -> dict[str, Value]:
    """Every tensor's type and shape, as arrays that take no memory."""
    values: dict[str, Value] = {**shipment.model.constants, **shipment.feeds}
    forms = dict(values)
    for node in ModelCpu(shipment.model, widen=False, to_the_bit=False).each(shipment.line.nodes, values):
        for name in () if is_constant(node) else node.writes:
            hollow = [np.broadcast_to(np.zeros((), each.dtype), each.shape) for each in tensors_in(values[name])]
            forms[name] = hollow[0] if isinstance(values[name], np.ndarray) else hollow
    return forms


def halves_of(forms: Mapping[str, Value]) -> set[str]:
    return {name for name, form in forms.items() if precision_of(*tensors_in(form)) is FLOAT16}


def plan_set(shipment: Shipment, forms: Mapping[str, Value], watched: Container[Node], graphs: Graphs) -> Json:
    """The tensors of `watched` nodes go home however little they differ, since a boundary follows."""
    model, nodes = shipment.model, [node for node in shipment.line.nodes if not is_constant(node)]
    shipped = computing(model, shipment.nodes, model.graph.outputs, as_shipped=True)
    for name in (*shipped.inputs, *shipped.wanted):
        if not can_carry(forms[name]):
            raise OrtdiffError(f"{name!r} is no plain tensor, so it cannot be passed to or from onnxruntime-web")
    dying, chunks = last_uses(nodes, model.graph.outputs), []
    for chunk in _chunks(model, nodes, forms, dying):
        piece = cut(model, chunk, [name for node in chunk for name in node.writes if can_carry(forms[name])])
        chunks.append(
            {
                "parts": graphs.whole(piece, forms),
                "inputs": piece.inputs,
                "outputs": piece.wanted,
                "checks": [
                    _check(model, node, forms, node in watched, graphs)
                    for node in chunk
                    if _is_checked(model, node, forms)
                ],
                "drop": [name for node in chunk for name in dying.get(node, ())],
            }
        )
    halves = halves_of(forms) - model.constants.keys()
    tolerance = DEFAULTS[FLOAT16 if halves else FLOAT32]
    return {
        "shipped": {
            "parts": graphs.shipped(shipped, shipment.feeds, model),
            "inputs": shipped.inputs,
            "outputs": shipped.wanted,
        },
        "chunks": chunks,
        "units": {name: _unit(0.0, tolerance * is_float(forms[name]), 1.0) for name in shipped.wanted},
        "halves": sorted(halves),
    }


def _chunks(
    model: Model, nodes: Sequence[Node], forms: Mapping[str, Value], dying: Mapping[Node, Sequence[str]]
) -> Iterator[list[Node]]:
    chunk: list[Node] = []
    size, held = 0, set[str]()  # sequences and the like, which cannot leave the runtime
    for node in nodes:
        own = footprint(model, node, forms)
        if chunk and not held and (len(chunk) >= CHUNK_NODES or size + own > CHUNK_BYTES):
            yield chunk
            chunk, size = [], 0
        chunk.append(node)
        size += own
        held = (held | {name for name in node.writes if not can_carry(forms[name])}) - set(dying.get(node, ()))
    if chunk:
        yield chunk


def computes_nothing(node: Node) -> bool:
    return is_constant(node) or node.op in ops.VIEWS | ops.SHAPE_READERS


def _is_checked(model: Model, node: Node, forms: Mapping[str, Value]) -> bool:
    """A runtime's GPU side holds tensors of plain numbers only."""
    passed = [forms[name] for name in (*node.reads, *node.writes) if name not in model.constants]
    return not computes_nothing(node) and all(can_carry(form) and tensor(form).dtype.kind in "biuf" for form in passed)


def _check(model: Model, node: Node, forms: Mapping[str, Value], is_watched: bool, graphs: Graphs) -> Json:
    piece = cut(model, [node])
    precision, outputs = precision_of(*(forms[name] for name in (*node.reads, *node.writes))), []
    for name, alias in aliases(node).items():
        # With a typical magnitude of one, the absolute part shows whether it grows with that.
        atol, rtol = base_allowance(node, np.ones(1), precision) if is_float(forms[name]) else (0.0, 0.0)
        spread = float(atol > precision.tiny)
        outputs.append({"name": name, "alias": alias, **_unit(min(atol, precision.tiny), rtol / _MARGIN, spread)})
    flags = {"half": precision is FLOAT16, "local": is_local(node), "watched": is_watched}
    check = {"node": node.name, "op": node.op, "parts": graphs.alone(piece, forms), "inputs": piece.inputs}
    return {**check, "outputs": outputs, **{name: True for name, is_set in flags.items() if is_set}}


def is_local(node: Node) -> bool:
    """Each element of its output comes from the inputs' elements at about the same place."""
    return (node.op in ops.ELEMENTWISE and len(node.writes) == 1) or ops.is_nearest_resize(node)


def _unit(floor: float, slope: float, spread: float) -> Json:
    return {"floor": floor, "slope": slope, "spread": spread}
