"""The reference with rounding noise after every node: what else a correct target might have computed."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ortdiff.judge import ops, steps
from ortdiff.judge.allowance import jitter, longest_sum, scatter_of_sum
from ortdiff.judge.formulas import FORMULAS, formula_error
from ortdiff.judge.metrics import peak_of
from ortdiff.judge.observation import Coarseness, Compute, Cpu, Values, operands
from ortdiff.judge.scale import scale_of
from ortdiff.judge.wgsl import FLOAT16, FLOAT32, INEXACT, Precision, is_float
from ortdiff.model.graph import Array, Node, Value, free_names, tensor

# A kernel's errors may all lean one way, and then add up along a stretch as noise does not.
_BIASED_DRAW, _BIAS = 3, 1 + 4 * FLOAT32.eps
FLOOR_ULPS = 2  # two CPUs that add in different orders differ by about this much


class TargetNoise:
    """As much as WGSL permits a target of this coarseness."""

    def __init__(self, cpu: Cpu, coarseness: Coarseness, draw: int) -> None:
        self._cpu, self._coarseness, self._draw = cpu, coarseness, draw
        self._random = np.random.default_rng([1, draw])

    def start(self, nodes: Sequence[Node], given: Mapping[str, Value]) -> dict[str, Value]:
        """A narrower type rounds the inputs and weights too; in any type, this shows the first node's conditioning."""
        values = {name: given[name] for name in free_names(nodes)}
        # A table that is only looked up gets its noise where it is read.
        data = {node.inputs[i] for node in nodes for i in ops.data_positions(node) if node.op != "Gather"}
        for name in values.keys() & data:
            if not self._coarseness.other_weights and self._cpu.is_weight(name):
                continue
            if is_rounded(value := operands([name], values)[0]):
                magnitude = np.nan_to_num(np.abs(value, dtype=np.float32), posinf=0)
                amplitude = self._precision(name).eps * magnitude + (value.size > 1) * self._quantum(value)
                values[name] = _jittered(value, amplitude, np.random.default_rng([2, self._draw, value.size]))
        return values

    def __call__(self, node: Node, values: Values) -> list[Value]:
        given, inputs = {name: values[name] for name in node.reads}, operands(node.inputs, values)
        if self._draw in (1, 2) and (operand := _flippable(node, inputs)):  # flip whatever is near a boundary
            value = operands([operand], values)[0]
            push = (-1) ** self._draw * FLOAT32.base_ulps * FLOAT32.eps * np.abs(value, dtype=np.float32)
            given[operand] = np.asarray(value + push)
        results = zip(node.outputs, self._cpu.outputs_of(node, given), strict=True)
        return [self._noisy(node, inputs, name, value) if is_float(value) else value for name, value in results]

    def _noisy(self, node: Node, inputs: Sequence[Array], name: str, result: Array) -> Array:
        is_looked_up = node.op == "Gather" and self._coarseness.other_weights
        is_inexact = is_rounded(result) or (node.op in INEXACT and result.size)
        if not is_inexact or (ops.is_exact(node) and not self._coarseness.levels and not is_looked_up):
            return result
        precision, magnitude = self._precision(name), np.abs(result)
        amplitude: Array | float = self._quantum(result)
        if node.op in FORMULAS:
            given = [np.broadcast_to(value, result.shape) for value in inputs if value.size]
            amplitude = amplitude + formula_error(node, given, result, precision) / precision.spread_factor
        if node.op not in ops.ARITHMETIC | ops.CASTING:
            typical = scale_of(result).typical
            amplitude = amplitude + self._coarseness.measured.get(node.index, 0.0) * peak_of(result) / 2
            amplitude = amplitude + scatter_of_sum(longest_sum(node, inputs, result), magnitude, typical, precision)
            magnitude = magnitude + typical
            result = np.asarray(result * _BIAS) if self._draw == _BIASED_DRAW else result
        return _jittered(result, amplitude + precision.jitter_ulps * precision.eps * magnitude, self._random)

    def _precision(self, name: str) -> Precision:
        halves = self._coarseness.halves
        return self._coarseness.precision if halves is None else FLOAT16 if name in halves else FLOAT32

    def _quantum(self, value: Array) -> float:
        return peak_of(value) / self._coarseness.levels if self._coarseness.levels else 0.0


class CpuNoise:
    """Float32 rounding alone, as between two CPUs. The `steady` nodes get none: their values belong on a boundary."""

    def __init__(self, cpu: Cpu, steady: Container[Node], draw: int) -> None:
        self._cpu, self._steady, self._random = cpu, steady, np.random.default_rng([3, draw])

    def __call__(self, node: Node, values: Values) -> list[Value]:
        if node in self._steady or node.subgraphs:
            return self._cpu.outputs_of(node, values)
        given, inputs = {name: values[name] for name in node.reads}, operands(node.inputs, values)
        # Whether noise flips a step is luck, and the target may have had less of it. What a flip then costs is not.
        if operand := node.inputs[0] if ops.quantises_inside(node) else _flippable(node, inputs):
            given[operand] = self._moved(operands([operand], values)[0], FLOAT32.base_ulps, composite=True)
        outputs = self._cpu.outputs_of(node, given)
        if ops.is_exact(node) or node.op in ops.CASTING:
            return outputs
        if node.op in ("DFT", "STFT") and is_float(bins := outputs[0]) and bins.size:
            # Each pass of an FFT mixes the whole frame, so even a bin that should be zero is as far off as the loudest.
            axis = node.attributes.get("axis", -2) if node.op == "DFT" else -2
            loudest, passes = np.abs(bins).max((axis, -1), keepdims=True), bins.shape[axis].bit_length()
            return [_jittered(bins, passes * FLOOR_ULPS * FLOAT32.eps * loudest, self._random)]
        is_composite = node.op not in ops.ARITHMETIC
        ulps = FLOOR_ULPS if is_composite else 1
        return [self._moved(out, ulps, is_composite) if is_float(out) and is_rounded(out) else out for out in outputs]

    def _moved(self, value: Array, ulps: float, composite: bool) -> Array:
        magnitude = np.abs(value, dtype=np.float32)
        if composite:  # an exact zero, as of padding, stays one
            magnitude += np.float32(scale_of(value).typical) * (value != 0)
        magnitude *= ulps * FLOAT32.eps
        return _jittered(value, magnitude, self._random)


@dataclass(frozen=True)
class LeaningNoise:
    """Noise that moves every quantiser's operand one way. Random noise may miss a small model's one flip."""

    cpu: Cpu
    elsewhere: Compute
    steady: Container[Node]
    way: int  # 1 or -1

    def __call__(self, node: Node, values: Values) -> Sequence[Value]:
        if node in self.steady or not is_quantiser(node):
            return self.elsewhere(node, values)
        given, operand = {name: values[name] for name in node.reads}, tensor(values[node.inputs[0]])
        if is_rounded(operand):
            push = self.way * FLOAT32.base_ulps * FLOAT32.eps * np.abs(operand, dtype=np.float32)
            given[node.inputs[0]] = np.asarray(operand + push)
        return self.cpu.outputs_of(node, given)


def is_quantiser(node: Node) -> bool:
    return node.op in ("QuantizeLinear", "DynamicQuantizeLinear") or ops.quantises_inside(node)


def is_rounded(value: Array) -> bool:
    """Whole numbers, as in masks and lengths, come out exact."""
    return is_float(value) and not (
        np.array_equal(value.flat[:8], np.round(value.flat[:8])) and np.array_equal(value, np.round(value))
    )


def _flippable(node: Node, inputs: Sequence[Array]) -> str | None:
    """A step's operand, if rounding can move it."""
    if not steps.is_step(node, inputs):
        return None
    position = steps.operand_positions(node)[0]
    return node.inputs[position] if is_rounded(inputs[position]) else None


def _jittered(value: Array, amplitude: Array | float, random: np.random.Generator) -> Array:
    """No rounding makes a square or a variance negative, and a Sqrt would turn that into NaN."""
    moved = jitter(value, amplitude, random)
    return np.abs(moved, out=moved) if value.min() >= 0 else moved
