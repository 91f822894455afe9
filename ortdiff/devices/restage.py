"""From what a device kept of a node to what the judge is shown.

With its whole inputs the node is replayed on them, and judged as on any target. Otherwise this machine's tensors stand
in, which differ from the device's by rounding. An elementwise op gets the device's inputs at the kept elements. For any
other op, the difference that the device measured is laid onto this machine's result.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ortdiff.devices.graphs import SHAPE_LENGTH
from ortdiff.devices.result import Kept, Output, Reading
from ortdiff.errors import CannotRun
from ortdiff.judge import ops, steps
from ortdiff.judge.allowance import longest_sum
from ortdiff.judge.metrics import differences
from ortdiff.judge.observation import Cpu, operands
from ortdiff.judge.wgsl import FLOAT32, is_float
from ortdiff.model.graph import Array, Node, Value, tensor
from ortdiff.model.halves import cast

# Of an element's size. An allowance is proportional to that, so this changes it by less than the judge's own margins.
ALIKE = 0.25


class NotJudged(Exception):
    """Too little of the node came home, or this machine's tensors are too unlike the device's."""


@dataclass(frozen=True)
class Restaged:
    actual: dict[str, Value]  # the node's inputs and outputs on the device
    replayed: dict[str, Value]
    has_inputs: bool = False  # all of the device's
    is_whole: bool = False  # and all of its outputs


def restage(node: Node, fed: Sequence[str], reading: Reading, home: Mapping[str, Value], cpu: Cpu) -> Restaged:
    """`fed` are the inputs that are no weights. `home` has this machine's tensors, in the model's own types."""
    actual = {name: home[name] for name in node.reads}
    for name, kept in zip(fed, reading.inputs or (), strict=False):
        actual[name] = _input(kept, tensor(home[name]), name in ops.sizing_inputs(node))
    try:
        replayed = dict(zip(node.outputs, cpu.outputs_of(node, actual), strict=True))
    except CannotRun as error:
        raise NotJudged from error
    has_inputs = reading.inputs is not None or not fed
    for name, output in zip(node.writes, reading.outputs, strict=False):
        actual[name] = _output(node, output, tensor(replayed[name]), operands(node.inputs, actual), has_inputs)
    has_inputs = has_inputs and all(kept.whole is not None for kept in reading.inputs or ())
    is_whole = has_inputs and all(output.got.whole is not None for output in reading.outputs)
    return Restaged(actual, replayed, has_inputs, is_whole)


def patched(array: Array, at: Array, values: Array) -> Array:
    copy = np.array(array, order="C")
    copy.reshape(-1)[at] = values
    return copy


def _input(kept: Kept, own: Array, may_size: bool) -> Array:
    if not kept.has_form_of(own) or kept.values is None:
        raise NotJudged
    value = kept.values.reshape(kept.shape) if kept.at is None else patched(own, kept.at, kept.values)
    # A shape, a scale or a count decides how much the replay allocates, which a stranger's file may not.
    if may_size and own.ndim < 2 and own.size <= SHAPE_LENGTH and not np.allclose(value, own, ALIKE, equal_nan=True):
        raise NotJudged
    return value


def _output(node: Node, output: Output, replayed: Array, inputs: Sequence[Array], has_inputs: bool) -> Array:
    got, wanted = output.got, output.wanted
    if has_inputs and got.whole is not None:
        return got.whole
    own = cast(replayed, np.float16) if wanted.dtype == np.float16 else replayed
    if not wanted.has_form_of(own):
        raise NotJudged
    if not got.has_form_of(own):
        if math.prod(got.shape) > 64 * own.size + 64:
            raise NotJudged
        return np.zeros(got.shape, got.dtype)
    if got.at is None or got.values is None:
        return own
    if has_inputs:
        return patched(own, got.at, got.values)
    if wanted.values is None or wanted.values.size != got.at.size:
        raise NotJudged
    if not (differs := differences(got.values, wanted.values) != 0).any():
        return own
    if steps.operand_positions(node):  # which way it goes is decided by the last bits of its input
        raise NotJudged
    typical = output.figures.typical if output.figures else 0.0
    here = replayed.reshape(-1)[got.at]
    counts, values = _carried_over(got.values, wanted.values, here, typical, longest_sum(node, inputs, replayed))
    if not (counts & differs).any():
        raise NotJudged
    return patched(own, got.at[counts], values[counts])


def _carried_over(got: Array, wanted: Array, here: Array, typical: float, terms: int) -> tuple[Array, Array]:
    """Which elements say the same on this machine's result as on the device's, and their values there."""
    is_same = here.astype(wanted.dtype) == wanted
    if not is_float(got):
        return is_same, got
    difference = got.astype(np.float64) - wanted
    size = np.abs(wanted.astype(np.float64)) + typical
    counts = np.isfinite(wanted) & ((np.abs(here - wanted) <= ALIKE * size) | ~(np.abs(difference) <= ALIKE * size))
    # The judge sums this machine's terms, and cannot know how the device's rounded. In float32, each backend loses up
    # to a quarter of a ULP a term, if they are nearly equal. Rounding `wanted` and `moved` adds one step of the type.
    slack = terms * FLOAT32.eps / 2 * size + np.spacing(np.abs(wanted))
    moved = (here + np.sign(difference) * np.maximum(np.abs(difference) - slack, 0)).astype(got.dtype)
    return counts | is_same, np.where(np.isfinite(got), moved, got)
