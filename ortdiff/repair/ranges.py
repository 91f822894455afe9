"""What each node's values are like on the reference, over all the input sets that were run."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from ortdiff.judge import ops
from ortdiff.judge.fused import inner_peak
from ortdiff.judge.metrics import largest_finite
from ortdiff.judge.predictions import LARGE_ANGLE, lossy_sum
from ortdiff.judge.softmax import axes_of
from ortdiff.judge.terms import SUMS, terms_of
from ortdiff.judge.tolerance import is_whole
from ortdiff.judge.wgsl import FLOAT16, is_float
from ortdiff.model.graph import Array, Node
from ortdiff.repair.masks import MASK

HEADROOM = 4  # on the given inputs, so that a value may double before it is squared
DRIFT = 1.1  # on the varied ones, which are extreme already
_MULTIPLICATIONS = 64  # that a GPU does in the time that it takes to write one element
_SAMPLED = 16  # elements of a product
_REDUCING = {op for op in SUMS if op.startswith(("Reduce", "Global"))} | {"ReduceLogSumExp"}


class Ranges:
    """Nodes go by their names. `masks` are the tensors in which a huge number only hides a score."""

    def __init__(self, masks: Collection[str]) -> None:
        self._masks, self._scaled = set(masks), set[str]()
        self._peaks: dict[str, float] = {}  # of this set's tensors
        self._is_given = True
        self.ran: set[str] = set()
        self.extreme: set[str] = set()  # a value there nears an end of float16's range
        self.stalling: set[str] = set()  # a float16 sum loses too much there
        self.large_angles: set[str] = set()
        self.terms: dict[str, list[int]] = defaultdict(list)  # how many a sum had, on a given set first
        self.work: dict[str, float] = defaultdict(float)  # in elements written, on the given sets
        self.size: dict[str, int] = {}  # of its result there
        self.risk: dict[str, float] = defaultdict(float)  # the error of float16, as a share of the result's spread
        self.spent = 0.0  # the work of this set

    def start(self, *, is_given: bool) -> None:
        self._peaks, self._is_given, self.spent = {}, is_given, 0.0

    def note(self, node: Node, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        self.ran.add(node.name)
        terms = _terms(node, inputs, outputs[0])
        work = sum(value.size for value in outputs) * (1 + terms / _MULTIPLICATIONS * (node.op in ops.PRODUCTS))
        self.spent += 0 if node.op in ops.VIEWS else work
        if node.op in ops.SHAPE_READERS or not any(map(is_float, (*inputs, *outputs))):
            return
        if terms:
            self.terms[node.name].append(terms)
        if not self._masks.isdisjoint(node.writes) and self._scales(node, inputs):
            self._scaled.update(node.writes)
            self._masks -= self._scaled
        if self._is_extreme(node, inputs, outputs, terms):
            self.extreme.add(node.name)
        if self._is_given and outputs[0].size:
            self.work[node.name] += 0 if node.op in ops.VIEWS else work
            self.size[node.name] = outputs[0].size
            self.risk[node.name] = max(self.risk[node.name], _risk(node, inputs, outputs[0]))
            if lossy_sum(node, inputs, outputs[0]):
                self.stalling.add(node.name)
            if node.op in ops.PERIODIC and self._peak(node.inputs[0], inputs[0]) > LARGE_ANGLE:
                self.large_angles.add(node.name)

    def _scales(self, node: Node, inputs: Sequence[Array]) -> bool:
        """A huge number that multiplies data, and not zeros and ones, is no mask after all."""
        others = [value for name, value in zip(node.inputs, inputs, strict=True) if name not in self._masks]
        is_scaling = node.op in ("Mul", "Div") and any(value.size > 1 and not is_whole(value) for value in others)
        return is_scaling or not self._scaled.isdisjoint(node.inputs)

    def _is_extreme(self, node: Node, inputs: Sequence[Array], outputs: Sequence[Array], terms: int) -> bool:
        room = HEADROOM if self._is_given else DRIFT
        for name in node.writes:  # a Loop writes them again
            self._peaks.pop(name, None)
        data = [position for position in ops.data_positions(node) if position < len(inputs)]
        peaks = [self._peak(node.inputs[position], inputs[position]) for position in data]
        results = [self._peak(name, value) for name, value in zip(node.outputs, outputs, strict=True)]
        sums = results[0] * terms if node.op in ops.AVERAGING else results[0] ** 2 if node.op == "ReduceL2" else 0.0
        if max(*peaks, *results, sums, inner_peak(node, inputs, outputs)) * room > FLOAT16.largest:
            return True
        # A tiny addend matters only if the sum is tiny too, and a part of a tensor no more than it did in the whole.
        small = [] if node.op in ops.MOVING and max(peaks, default=0) > FLOAT16.tiny * room else [*results, sums]
        small += [] if node.op in ("Add", "Sub") else peaks[: 2 if node.op in {"Mul", "Div", *ops.PRODUCTS} else 1]
        if any(0 < peak < FLOAT16.tiny * room for peak in small):
            return True
        if node.op not in ("Div", "Reciprocal", "Log") or not is_float(inputs[-1]):
            return False
        sizes = np.abs(inputs[-1])  # WGSL bounds no division beyond these
        is_large = node.op != "Log" and self._peak(node.inputs[-1], inputs[-1]) > 1 / FLOAT16.tiny
        return is_large or bool(((sizes < FLOAT16.tiny) & (sizes > 0)).any())

    def _peak(self, name: str, value: Array) -> float:
        if name not in self._peaks:
            shown = value[np.abs(value) < MASK / 2] if name in self._masks else value
            self._peaks[name] = largest_finite(shown) if is_float(shown) and shown.size else 0.0
        return self._peaks[name]


def _terms(node: Node, inputs: Sequence[Array], result: Array) -> int:
    """Of each of its sums; 0 if it has none."""
    if not inputs or not result.size or not inputs[0].size:
        return 0
    data = inputs[0]
    if node.op in _REDUCING:
        return data.size // result.size
    if node.op in ("Softmax", "LogSoftmax"):
        return math.prod(data.shape[axis] for axis in axes_of(node, inputs))
    if node.op == "CumSum":
        return int(data.shape[inputs[1].item()])
    if node.op == "Einsum":
        return int(terms_of(node, inputs, result.shape, np.zeros(1, int)).values.size)
    if node.op == "ConvTranspose":
        return max(1, data.size * math.prod(inputs[1].shape[1:]) // result.size)
    if node.op in ops.PRODUCTS:
        is_conv, axis = "Conv" in node.op, -2 if node.attributes.get("transA") else -1
        return math.prod(inputs[1].shape[1:]) if is_conv else int(data.shape[axis])
    return 0


def _risk(node: Node, inputs: Sequence[Array], result: Array) -> float:
    """One rounding, but for a product, of which a few elements are summed in float16."""
    if node.op not in ops.PRODUCTS or node.op not in SUMS or not inputs[0].size or not is_float(result):
        return 0.0 if ops.is_exact(node) else FLOAT16.eps / 2
    chosen = np.random.default_rng(0).integers(0, result.size, _SAMPLED)
    try:
        terms = terms_of(node, inputs, result.shape, chosen).values
    except (ValueError, IndexError):  # a variant of the op that the terms do not cover
        return FLOAT16.eps
    exact = terms.sum(1)
    errors = np.cumsum(terms.astype(np.float16), 1)[:, -1] - exact
    return float(np.nan_to_num(np.sqrt(np.square(errors).mean()) / (exact.std() or 1.0), nan=1.0, posinf=1.0))
