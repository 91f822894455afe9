"""A large model's nodes, each by itself at the sizes that it would get if one dimension were larger.

The model runs on the CPU at two small sizes. Every axis of a node's inputs, and every number in a shape that it reads,
goes on in a straight line from there. Where that is not how the model works, the CPU refuses the node.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from ortdiff.judge import ops
from ortdiff.model.graph import Array, Model, Node, Value
from ortdiff.model.piece import is_constant
from ortdiff.model.slicing import submodel
from ortdiff.observe.cpu import ModelCpu
from ortdiff.observe.line import Line

MAX_ELEMENTS = 40 << 20  # of a node's inputs: a little more than WebGPU binds by default
_SHAPE = 8  # integers at most, in a tensor that is a shape or a bound


@dataclass(frozen=True)
class Alone:
    model: Model  # of the one node
    sizes: tuple[int, int]  # of the dimension, in the two runs
    inputs: Mapping[str, Array]  # in the first
    later: Mapping[str, Array]  # in the second: a shape's numbers, or else the tensor's own shape

    def feeds(self, size: int) -> dict[str, Value] | None:
        """None if they would be too large."""
        share = (size - self.sizes[0]) / (self.sizes[1] - self.sizes[0])
        grown = {}
        for name, value in self.inputs.items():
            first = _figures(value)
            grown[name] = np.asarray(first + np.round((self.later[name] - first) * share).astype(np.int64))
        shapes = {name: grown[name].tolist() for name, value in self.inputs.items() if not _is_shape(value)}
        if sum(map(math.prod, shapes.values())) > MAX_ELEMENTS or any(
            min(each, default=0) < 0 for each in shapes.values()
        ):
            return None
        return {
            name: _stretched(value, shapes[name]) if name in shapes else grown[name].astype(value.dtype)
            for name, value in self.inputs.items()
        }


def nodes_alone(model: Model, runs: Mapping[int, Mapping[str, Value]], tick: Callable[[], object]) -> list[Alone]:
    """One of each kind of node that the dimension reaches. `runs` are the feeds at two of its sizes."""
    (small, first), (large, second) = runs.items()
    later = {
        node: {name: _figures(value) for name, value in read.items()} for node, read in _reads(model, second, tick)
    }
    kinds: dict[object, Alone] = {}
    for node, read in _reads(model, first, tick):
        figures = {name: _figures(value) for name, value in read.items()}
        if node not in later or any(figures[name].shape != later[node][name].shape for name in read):
            continue
        pairs = [(read[name].dtype.str, figures[name].tolist(), later[node][name].tolist()) for name in read]
        weights = [model.constants[name].shape for name in node.reads if name not in read]
        if any(before != after for _, before, after in pairs) and all(value.size for value in read.values()):
            alone = Alone(_undeclared(submodel(model, [node], node.writes)), (small, large), read, later[node])
            kinds.setdefault((node.signature, repr(pairs), *weights), alone)
    return list(kinds.values())


def _reads(
    model: Model, feeds: Mapping[str, Value], tick: Callable[[], object]
) -> Iterator[tuple[Node, dict[str, Array]]]:
    """What each node that computes on floats is fed."""
    cpu, values = ModelCpu(model, widen=False, to_the_bit=False), {**model.constants, **feeds}
    for node in cpu.each(Line(model, model.graph.nodes, feeds, cpu).nodes, values):
        tick()
        read = {name: values[name] for name in node.reads if name not in model.constants}
        arrays = {name: value for name, value in read.items() if isinstance(value, np.ndarray)}
        is_kernel = not (is_constant(node) or node.subgraphs or node.op in ops.VIEWS | ops.SHAPE_READERS | ops.RANDOM)
        if is_kernel and len(arrays) == len(read) and not all(map(_is_shape, arrays.values())):
            yield node, arrays


def _undeclared(model: Model) -> Model:
    """The sizes that the file states for a tensor inside it may be those of the export's example."""
    model.declared = {}
    return model


def _is_shape(value: Array) -> bool:
    return value.dtype.kind == "i" and value.ndim < 2 and value.size <= _SHAPE


def _figures(value: Array) -> Array:
    return value.astype(np.int64) if _is_shape(value) else np.array(value.shape, np.int64)


def _stretched(value: Array, shape: list[int]) -> Array:
    for axis, size in enumerate(shape):
        value = value.take(np.arange(size), axis, mode="wrap") if size != value.shape[axis] else value
    return value
