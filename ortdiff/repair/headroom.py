"""Find the nodes whose values come near either end of float16's range, where other inputs may take them beyond it."""

import numpy as np

from ortdiff.judge import ops
from ortdiff.judge.wgsl import FLOAT16, is_float
from ortdiff.model.graph import Array, Node, Value
from ortdiff.model.piece import is_constant
from ortdiff.observe.line import Line

HEADROOM = 4  # so that a value may double before it is squared
_MASK = -FLOAT16.largest / 2  # a constant below this is added to scores to hide them; infinite, it does that too
_MASKING = ops.MOVING | ops.CASTING | {"Add", "Sub", "Mul", "ConstantOfShape"}


def without_headroom(line: Line) -> set[str]:
    """Those that give such a tensor or compute with it, on the reference."""
    values: dict[str, Value] = {**line.model.constants, **line.feeds}
    masks = {name for name, array in line.model.constants.items() if array.size == 1 and _is_mask(array)}
    extreme = {name for name, value in line.feeds.items() if is_float(value) and _is_extreme(_peak(value, False))}
    found: set[str] = set()
    for node in line.cpu.each([node for node in line.nodes if not is_constant(node)], values):
        if node.op in _MASKING and (not masks.isdisjoint(node.inputs) or _is_mask(node.attributes.get("value"))):
            masks.update(node.writes)
        for name in node.writes:
            if is_float(value := values[name]):
                peak = _peak(value, name in masks)
                if _is_extreme(peak) and (node.op not in ops.MOVING or not extreme.isdisjoint(node.inputs)):
                    extreme.add(name)
                if _is_extreme(peak * _terms(node, values, value)):
                    found.update([node.name] * (node.op in ops.AVERAGING))
        if node.op not in ops.SHAPE_READERS and not extreme.isdisjoint((*node.inputs, *node.writes)):
            found.add(node.name)
    return found


def _terms(node: Node, values: dict[str, Value], result: Array) -> float:
    """A mean passes through its sum."""
    data = values[node.inputs[0]] if node.op in ops.AVERAGING else None
    return data.size / max(1, result.size) if is_float(data) else 1.0


def _is_mask(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f" and bool((value < _MASK).any())


def _peak(value: Array, is_masked: bool) -> float:
    counted = np.isfinite(value) & (value >= _MASK) if is_masked else np.isfinite(value)
    return float(np.abs(value).max(initial=0, where=counted))


def _is_extreme(peak: float) -> bool:
    return peak * HEADROOM > FLOAT16.largest or 0 < peak < FLOAT16.tiny * HEADROOM
