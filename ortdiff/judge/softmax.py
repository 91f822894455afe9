"""Softmax and its logarithms: an exponential for each element, and one sum for each row, judged apart."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ortdiff.judge.formulas import Bounded
from ortdiff.judge.metrics import differences
from ortdiff.judge.sums import FINISHING_ULPS, Checked, check_sums, checked
from ortdiff.judge.terms import Terms, plain_terms, reduced_axes, rows_along
from ortdiff.judge.wgsl import FLOAT32, Precision, softmax_axes
from ortdiff.model.graph import Array, Node

NORMALISING = frozenset({"Softmax", "LogSoftmax", "ReduceLogSumExp"})


def exponentials(node: Node, inputs: Sequence[Array], rows: Array) -> Terms:
    chosen = rows_along(inputs[0], axes_of(node, inputs), rows).astype(np.float64)
    return plain_terms(np.exp(chosen - chosen.max(1, keepdims=True)))


def axes_of(node: Node, inputs: Sequence[Array]) -> tuple[int, ...]:
    return reduced_axes(node, inputs) if node.op == "ReduceLogSumExp" else softmax_axes(node, inputs[0].ndim)


def check_rows(node: Node, inputs: Sequence[Array], actual: Array, cpu: Array, precision: Precision) -> Checked | None:
    axes, data, eps = axes_of(node, inputs), inputs[0].astype(np.float32), np.float32(precision.eps)
    below = np.maximum(data - data.max(axes, keepdims=True), -200)
    terms = np.exp(below)
    exact = terms.sum(axes, np.float64, keepdims=True)
    of_term = eps * ((3 if precision is FLOAT32 else 1) - 3 * below)  # the subtraction rounds, and then exp errs
    finishing = eps * (precision.base_ulps if precision is FLOAT32 else FINISHING_ULPS)
    slack = (of_term * terms).sum(axes, keepdims=True) / exact + finishing  # of a row's sum, as a share of it
    got = actual.astype(np.float32).reshape(exact.shape if node.op == "ReduceLogSumExp" else data.shape)
    result = cpu.reshape(got.shape)
    if node.op == "Softmax":
        # A flushed element tells nothing of the sum, and a subnormal one is coarse.
        total = got.sum(axes, np.float64, keepdims=True)
        seen = result.sum(axes, np.float64, keepdims=True, where=(got != 0) | (result > precision.tiny))
        factor = np.where(seen > 0, total / seen, exact <= precision.largest)
        slack = slack + np.where(total > 0, data.size / exact.size * precision.tiny * eps / total, 0)
        meant, implied = result * factor.astype(np.float32), exact / factor
        allowed = (of_term + slack.astype(np.float32)) * meant + precision.tiny
    else:
        allowed = finishing * np.abs(result) + Bounded(exact, 0.0, precision).log().error
        is_top = np.asarray(below == 0) if node.op == "LogSoftmax" else np.ones(exact.shape, bool)  # the least rounded
        shift = (got - result).mean(axes, keepdims=True, where=is_top)
        slack = slack + allowed.max(axes, keepdims=True, where=is_top, initial=0)
        meant, implied = result + shift, exact * np.exp(-shift if node.op == "LogSoftmax" else shift)
        if node.op == "LogSoftmax":  # a kernel may add the maximum to the logarithm, and subtract both
            allowed = allowed + slack + finishing * np.abs(data)
    rows = check_sums(lambda rows: exponentials(node, inputs, rows), implied, exact, slack * exact, precision)
    if rows is None:
        return None
    off = differences(got, np.asarray(meant))
    wrong = ~(off <= allowed) & (differences(got, result) != 0)
    if rows.wrong is not None:
        wrong |= rows.wrong & (got != result)
    if wrong.any():
        return checked(wrong.reshape(cpu.shape), actual, cpu, np.broadcast_to(allowed, got.shape).reshape(cpu.shape))
    return replace(rows, wrong=None)
