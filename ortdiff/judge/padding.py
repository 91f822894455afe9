"""The positions of an output that stand for the padding of a batch, which an application does not read."""

import re
from collections.abc import Iterator, Mapping

import numpy as np

from ortdiff.judge import ops
from ortdiff.judge.axes import Axes, Axis
from ortdiff.judge.observation import operands
from ortdiff.judge.wgsl import is_float
from ortdiff.model.graph import Array, Node, Value
from ortdiff.model.slicing import ancestors


class Padding:
    """A mask's name says which of its values marks padding. That it masks anything, and along which axis, is seen
    at an attention: a Softmax that gives those positions no weight, or a fused one that is told of the mask.
    """

    def __init__(self, axes: Axes, feeds: Mapping[str, Value]) -> None:
        self._axes, self._feeds = axes, feeds
        self._unproven = {
            name: mask == 0
            for name, mask in feeds.items()
            if re.search("(attention|input)_mask$", name) and isinstance(mask, np.ndarray) and _pads(mask)
        }
        self._padded: dict[str, Array] = {}  # by the inputs whose first two axes are the mask's

    def note(self, node: Node, values: Mapping[str, Value]) -> None:
        """Once the reference has run the node."""
        producers = self._axes.model.producers
        for name, padded in list(self._unproven.items()):
            if node.op == "Softmax" and _gives_no_weight(weights := operands(node.outputs, values)[0], padded):
                keys, masking = (node.outputs[0], weights.ndim - 1), ancestors(node.inputs, producers)
            elif node.op in ops.ATTENDING:
                masking = {node, *ancestors(node.inputs[3:], producers)} - ancestors(node.inputs[:3], producers)
                # Its keys; but in their place there may be weights, or nothing.
                tokens = max(node.inputs[1::-1], key=lambda each: len(self._axes.shapes.get(each, ())) > 2)
                keys = tokens, len(self._axes.shapes[tokens]) - 2
            else:
                continue
            if any(name in each.reads for each in masking):
                del self._unproven[name]
                self._padded |= {fed: padded for fed, axis in self._behind(keys) if axis == 1 and fed in self._feeds}

    def of(self, name: str, value: Value) -> Array | None:
        """A mask of the output's shape."""
        if not self._padded or not is_float(value):
            return None
        sources = [set(self._behind((name, axis))) for axis in range(value.ndim)]
        found = np.zeros(value.shape, bool)
        for fed, padded in self._padded.items():
            batch = next((axis for axis, each in enumerate(sources) if (fed, 0) in each), None)
            for axis, length in enumerate(value.shape):
                if (fed, 1) in sources[axis] and length <= padded.shape[1] and (batch is not None or len(padded) == 1):
                    view = np.moveaxis(found[None], (0 if batch is None else batch + 1, axis + 1), (-2, -1))
                    view |= padded[:, -length:]  # with a cache, the new tokens are the last
        return found if found.any() else None

    def _behind(self, start: Axis) -> Iterator[Axis]:
        """Also from a cache to the tokens that were appended to it."""
        shapes = self._axes.shapes
        for name, axis in self._axes.behind(start):
            yield name, axis
            node, rank = self._axes.model.producers.get(name), len(shapes[name])
            if node and node.op == "Concat" and axis == node.attributes["axis"] % rank:
                yield from self._behind((node.inputs[-1], axis))
            elif node and node.op in ops.ATTENDING and name in node.outputs[1:3] and axis == rank - 2:
                yield from self._behind((node.inputs[0], len(shapes[node.inputs[0]]) - 2))


def _pads(mask: Array) -> bool:
    return mask.ndim == 2 and np.unique(mask).tolist() == [0, 1]


def _gives_no_weight(weights: Array, padded: Array) -> bool:
    """Seen from the last position, which a causal mask hides nothing from."""
    if weights.ndim < 3 or weights.shape[-1] != padded.shape[1] or len(weights) % len(padded):
        return False
    rows = weights[..., -1, :].reshape(len(padded), -1, padded.shape[1])
    return not rows.any(where=(padded & ~padded.all(1, keepdims=True))[:, None])
