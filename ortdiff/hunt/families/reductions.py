"""Ops that sum or rank along axes."""

from collections.abc import Callable

import numpy as np

from ortdiff.hunt import values
from ortdiff.hunt.draw import FLOATS, TYPES, Draw, Inputs, recipe
from ortdiff.model.graph import Array

# ONNX does not say how the others round an integer, nor what becomes of a sum that overflows.
_OF_INTEGERS = ("ReduceMax", "ReduceMin", "ReduceSum", "ReduceL1", "ReduceSumSquare", "ReduceProd")


@recipe(
    "ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceSumSquare "
    "ReduceLogSum ReduceLogSumExp",
    weight=6,
)
def reduce(d: Draw) -> Inputs:
    shape, dtype = d.shape(), d.type(among=TYPES if d.op in _OF_INTEGERS else FLOATS)
    d.require(dtype != np.uint32 or d.op != "ReduceSumSquare")  # the CPU lacks it, and ONNX's own gives another type
    domain: Callable[[Array], Array] | None
    domain = {"ReduceLogSum": values.positive, "ReduceProd": values.near_one}.get(d.op)
    if dtype.kind in "iu" and d.op not in ("ReduceMax", "ReduceMin"):
        domain = _few_factors if d.op == "ReduceProd" else _digits
    x = d.data("X", shape, domain)
    d.require(x.value.size or d.op not in ("ReduceMean", "ReduceMax", "ReduceMin"))
    d.attribute("keepdims", (1, 0))
    d.switch("noop_with_empty_axes", 0.3)
    how = d.pick("axes given", ("some", "none", *["empty"] * d.takes("axes")), 0.3) if shape else "none"
    return [x, None if how == "none" else d.argument("axes", d.axes(len(shape)) if how == "some" else [])]


def _digits(whole: Array) -> Array:
    return np.asarray(np.fmod(whole, 10))


def _few_factors(whole: Array) -> Array:
    return np.where(np.arange(whole.size).reshape(whole.shape) < 6, _digits(whole), 1)


@recipe("ArgMax ArgMin", weight=2)
def position(d: Draw) -> Inputs:
    shape = d.shape(1, may_be_empty=False)
    d.attributes["axis"] = d.axis(len(shape))
    d.attribute("keepdims", (1, 0))
    d.switch("select_last_index")
    return [d.data("X", shape)]


@recipe("TopK", weight=2)
def top(d: Draw) -> Inputs:
    shape = d.shape(1, may_be_empty=False)
    d.attributes["axis"] = axis = d.axis(len(shape))
    d.attribute("largest", (1, 0))
    d.outputs = [True, True]
    x, count = d.data("X", shape), min(shape[axis], d.size("k", 2))
    return [x, d.argument("k", count) if d.has("k") else d.argument("K", [count])]


@recipe("CumSum", weight=2)
def running_sum(d: Draw) -> Inputs:
    shape = d.shape(1)
    d.switch("exclusive")
    d.switch("reverse")
    x, axis = d.data("X", shape, _digits if d.type().kind != "f" else None), d.axis(len(shape))
    d.afford(0, x.value.size * shape[axis])  # a kernel may sum anew for every element
    return [x, d.argument("axis", axis, d.pick("type of axis", ("int64", "int32")))]


@recipe("Softmax LogSoftmax Hardmax", weight=3)
def softmax(d: Draw) -> Inputs:
    shape = d.shape(1)
    if len(shape) < 2 or not d.flag("no axis", 0.2):
        d.attributes["axis"] = d.axis(len(shape))
    return [d.data("X", shape)]
