"""Ops that read quantised weights."""

import math

import numpy as np

from ortdiff.hunt import values
from ortdiff.hunt.draw import FLOATS, MICROSOFT, Draw, Inputs, recipe
from ortdiff.model.graph import Array

_BYTES = np.dtype(np.uint8)


def _scales(numbers: Array) -> Array:
    return np.asarray(values.from_one(numbers) / 32)


@recipe("DequantizeLinear", weight=3)
def dequantize(d: Draw) -> Inputs:
    shape, dtype = d.shape(1, may_be_empty=False), d.type(among=("uint8", "int8", "int32"))
    ways = ("per tensor", *["per axis"] * (d.opset >= 13), *["in blocks"] * d.has("block_size"))
    x, way, scales = d.data("x", shape), d.pick("quantised", ways, 0.7), list[int]()
    if way != "per tensor":
        d.attributes["axis"] = axis = d.axis(len(shape))
        scales = [shape[axis]]
    if way == "in blocks":
        d.attributes["block_size"] = block = d.amount("block_size", (2, 3, 4, 16, 32))
        scales = list(shape)
        scales[axis] = math.ceil(shape[axis] / block)
    scale = d.weight("scale", scales, _scales, d.type("type of scale", FLOATS, 1))
    return [x, scale, None if dtype == np.int32 else d.optional("zero_point", scales)]


@recipe("MatMulNBits", weight=4, domain=MICROSOFT)
def packed_product(d: Draw) -> Inputs:
    bits, block = d.pick("bits", (4, 8, 2)), d.amount("block_size", (32, 16, 64, 128))
    inner = (
        d.size("K", 32, high=4100) if d.flag("K no multiple of a block", 0.3) else block * d.size("blocks", 1, high=33)
    )
    rows, columns, blocks = d.size("M", 1, high=260), d.size("N", 4, high=1028), math.ceil(inner / block)
    batch = [d.size("batch", 2, high=4)] if d.flag("a batch") else []
    d.afford(0, math.prod(batch) * rows * inner * columns)
    d.attributes |= {"K": inner, "N": columns, "bits": bits, "block_size": block}
    d.attribute("accuracy_level", (0, 4), 0.2)
    return [
        d.data("A", [*batch, rows, inner]),
        d.weight("B", [columns, blocks, block * bits // 8], dtype=_BYTES),
        d.weight("scales", [columns, blocks], lambda numbers: _scales(numbers) / 2 ** (bits - 4)),
        d.optional("zero_points", [columns, math.ceil(blocks * bits / 8)], dtype=_BYTES),
        None,
        d.optional("bias", [columns]),
    ]


@recipe("MatMulBnb4", domain=MICROSOFT)
def table_product(d: Draw) -> Inputs:
    rows, inner, columns = d.size("M", 1, high=260), d.size("K", 16, high=1028), d.size("N", 4, high=260)
    d.afford(0, rows * inner * columns)
    block = d.amount("block_size", (16, 32, 64))
    d.attributes |= {"K": inner, "N": columns, "block_size": block, "quant_type": d.pick("quant_type", (0, 1))}
    first, packed = d.data("A", [rows, inner]), d.weight("B", [(inner * columns + 1) // 2], dtype=_BYTES)
    return [first, packed, d.weight("absmax", [math.ceil(inner * columns / block)], values.positive)]


@recipe("GatherBlockQuantized", weight=2, domain=MICROSOFT)
def packed_lookup(d: Draw) -> Inputs:
    bits, block = d.attribute("bits", (4, 8)), d.amount("block_size", (16, 32, 128))
    rows, blocks = d.size("rows", high=4100), d.size("blocks", 2, high=17)
    d.attributes["block_size"] = block
    picked = [d.size(f"indices[{n}]", high=66) for n in range(d.amount("rank of indices", (1, 0, 2)))]
    d.afford(math.prod(picked) * blocks * block)
    indices = d.indices("indices", picked, rows)
    return [
        d.weight("data", [rows, blocks * block * bits // 8], dtype=_BYTES),
        indices,
        d.weight("scales", [rows, blocks], _scales),
        d.optional("zero_points", [rows, math.ceil(blocks * bits / 8)], dtype=_BYTES),
    ]
