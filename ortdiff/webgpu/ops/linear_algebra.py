"""Einsum and Det."""

import math
import re
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from ortdiff.webgpu import Tensor, elementwise, full, launch, op, shader, strided, strides_of
from ortdiff.webgpu.ops.arithmetic import mul
from ortdiff.webgpu.ops.gather import gather_elements
from ortdiff.webgpu.ops.matmul import matmul
from ortdiff.webgpu.ops.movement import narrow, transpose
from ortdiff.webgpu.ops.reduction import arg_max, reduce


class Term(NamedTuple):
    """A tensor with a label for each axis. Axes of size 1 are left out, which is all that broadcasting needs."""

    tensor: Tensor
    labels: list[str]

    def arranged(self, *groups: list[str]) -> Tensor:
        """With one axis for each group of labels."""
        order = [[self.labels.index(label) for label in group if label in self.labels] for group in groups]
        moved = transpose(self.tensor, perm=[axis for axes in order for axis in axes])
        return moved.reshape(math.prod(self.tensor.shape[axis] for axis in axes) for axes in order)

    def summed_to(self, kept: Collection[str]) -> "Term":
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        if not axes:
            return self
        shape = [size for axis, size in enumerate(self.tensor.shape) if axis not in axes]
        return Term(reduce(self.tensor, axes).reshape(shape), [label for label in self.labels if label in kept])


@op("Einsum", half_sums=True)
def einsum(*xs: Tensor, equation: str) -> Tensor:
    """From left to right, each pair as one batched product."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    labelled = [_labels(text, x.ndim - len(text) + 3) for text, x in zip(left.split(","), xs, strict=True)]
    if not arrow:
        uses = Counter(re.findall("[a-zA-Z]", left))
        right = "..." + "".join(sorted(label for label, count in uses.items() if count == 1))
    wanted = _labels(right, max(sum(map(str.isdigit, labels)) for labels in labelled))

    result, *rest = map(_diagonal, xs, labelled)
    while rest:
        term = rest.pop(0)
        result = _contracted(result, term, {*wanted, *(label for later in rest for label in later.labels)})
    return result.summed_to(wanted).arranged(*([label] for label in wanted))


def _labels(text: str, ellipsis_rank: int) -> list[str]:
    """The axes of an ellipsis are numbered from the last, as they broadcast."""
    before, ellipsis, after = text.partition("...")
    return [*before, *map(str, range(ellipsis_rank if ellipsis else 0, 0, -1)), *after]


def _diagonal(x: Tensor, labels: list[str]) -> Term:
    sizes: dict[str, int] = {}
    strides: Counter[str] = Counter()
    for label, size, stride in zip(labels, x.shape, strides_of(x.shape), strict=True):
        if size != 1:
            sizes[label] = size
            strides[label] += stride
    shape = list(sizes.values())
    return Term(x.reshape(shape) if math.prod(shape) == x.size else strided(x, shape, [*strides.values()]), [*sizes])


def _contracted(a: Term, b: Term, needed: set[str]) -> Term:
    a, b = a.summed_to({*needed, *b.labels}), b.summed_to({*needed, *a.labels})
    batch = [label for label in a.labels if label in b.labels and label in needed]
    terms = [label for label in a.labels if label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    multiply = matmul if terms else mul
    y = multiply(a.arranged(batch, rows, terms), b.arranged(batch, terms, columns))
    sizes = dict(zip(a.labels + b.labels, a.tensor.shape + b.tensor.shape, strict=True))
    labels = batch + rows + columns
    return Term(y.reshape(sizes[label] for label in labels), labels)


@op("Det")
def determinant(x: Tensor) -> Tensor:
    """The product of the pivots of a Gaussian elimination, negated for each exchange of rows."""
    leading = x.shape[:-2]
    batch = math.prod(leading)
    result = full([batch, 1, 1], 1, x.dtype)
    for size in range(x.shape[-1], 0, -1):
        column = narrow(x.reshape([batch, size, size]), 2, 0, 1)
        pivots = arg_max(elementwise("abs(x)", x=column), axis=1)
        pivot = gather_elements(column, pivots, axis=1)
        result = elementwise("total * select(-pivot, pivot, row.x == 0u)", total=result, pivot=pivot, row=pivots)
        y = Tensor.empty([batch, size - 1, size - 1], x.dtype)
        launch(shader("eliminate"), y.size, {"x": x, "pivots": pivots}, {"y": y}, {"size": size})
        x = y
    return result.reshape(leading)
