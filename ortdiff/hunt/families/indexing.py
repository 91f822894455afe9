"""Ops that read or write at given indices. No element is written twice unless a reduction says how."""

import math

import numpy as np

from ortdiff.hunt import values
from ortdiff.hunt.draw import Draw, Inputs, recipe
from ortdiff.model.graph import Array


@recipe("Gather", weight=2)
def gather(d: Draw) -> Inputs:
    shape = d.shape(1)
    d.attributes["axis"] = axis = d.axis(len(shape), 0)
    picked = [d.size(f"indices[{n}]", low=0) for n in range(d.amount("rank of indices", (1, 0, 2, 3)))]
    d.require(shape[axis])
    d.afford(math.prod(shape) // shape[axis] * math.prod(picked))
    return [d.data("data", shape), d.indices("indices", picked, shape[axis])]


@recipe("GatherElements")
def gather_elements(d: Draw) -> Inputs:
    shape = d.shape(1, may_be_empty=False)
    d.attributes["axis"] = axis = d.axis(len(shape), 0)
    picked = _at_most(d, shape)
    picked[axis] = d.size("indices", low=0)
    return [d.data("data", shape), d.indices("indices", picked, shape[axis])]


@recipe("GatherND")
def gather_nd(d: Draw) -> Inputs:
    shape = d.shape(1, may_be_empty=False)
    batches = d.attribute("batch_dims", range(len(shape)))
    depth = d.amount("indexed axes", range(1, len(shape) - batches + 1))
    picked = [
        *shape[:batches],
        *(d.size(f"indices[{n}]", low=0) for n in range(d.amount("rank of indices", (1, 0, 2)))),
    ]
    d.afford(math.prod(picked) * math.prod(shape[batches + depth :]) * depth)
    lengths = np.array(shape[batches : batches + depth])
    indices = d.chance("indices").integers(lengths, size=(*picked, depth))
    return [d.data("data", shape), d.given("indices", _some_from_the_end(d, indices, lengths))]


@recipe("ScatterElements", weight=2)
def scatter_elements(d: Draw) -> Inputs:
    shape, may_repeat = d.shape(1, may_be_empty=False), _reduces(d)
    d.attributes["axis"] = axis = d.axis(len(shape), 0)
    data, picked = d.data("data", shape), _at_most(d, shape)
    picked[axis] = shape[axis]
    order = d.chance("indices").random(picked).argsort(axis) // (2 if may_repeat else 1)
    indices = order.take(range(min(shape[axis], d.size("indices", 2, low=0))), axis)
    indices = _some_from_the_end(d, indices, shape[axis]).astype(d.pick("type of indices", ("int64", "int32"), 0.3))
    return [
        data,
        d.given("indices", indices),
        d.data("updates", indices.shape, values.near_one if may_repeat else None),
    ]


@recipe("ScatterND", weight=2)
def scatter_nd(d: Draw) -> Inputs:
    shape, may_repeat = d.shape(1, may_be_empty=False), _reduces(d)
    data, depth = d.data("data", shape), d.amount("indexed axes", range(1, len(shape) + 1))
    places = d.chance("indices").permutation(math.prod(shape[:depth]))[: d.size("indices", 2, low=0)]
    indices = np.stack(np.unravel_index(places // (2 if may_repeat else 1), shape[:depth]), -1)
    indices = indices[None] if d.flag("a batch of indices") else indices
    updates = d.data("updates", [*indices.shape[:-1], *shape[depth:]], values.near_one if may_repeat else None)
    return [data, d.given("indices", _some_from_the_end(d, indices, np.array(shape[:depth]))), updates]


def _at_most(d: Draw, shape: list[int]) -> list[int]:
    return [max(1, size - 1) for size in shape] if d.flag("indices smaller than the data") else list(shape)


def _some_from_the_end(d: Draw, indices: Array, lengths: Array | int) -> Array:
    is_negative = d.flag("negative indices", 0.3) & (d.chance("signs").random(indices.shape) < 0.5)
    return np.asarray(indices - lengths * is_negative)


def _reduces(d: Draw) -> bool:
    """Whether some indices come twice."""
    reduction = d.attribute("reduction", ("none", "add", "mul", *(("max", "min") if d.opset >= 18 else ())), 0.7)
    return reduction != "none" and d.flag("repeated indices", 0.6)
