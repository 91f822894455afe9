"""An output that a step decides, such as a class or a pixel's level, may differ where its operand is a near-tie."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ortdiff.judge import ops, steps
from ortdiff.judge.observation import Cpu, operands
from ortdiff.judge.tolerance import Tolerance
from ortdiff.model.graph import Array, Node, Value

_MONOTONE = ops.ROUNDING | ops.CASTING | (ops.COMPARING - {"Equal"}) | {"QuantizeLinear"}
_KEEPS_ORDER = ops.CASTING | {"Clip", "Relu", "Transpose", "DequantizeLinear", "Slice", "DepthToSpace"} | ops.VIEWS
_LONGEST_TAIL = 8  # nodes


def deciding_tail(name: str, producers: Mapping[str, Node]) -> list[Node]:
    """From the first step that leads to an output through nothing but views, casts and clips; empty if none does."""
    tail: list[Node] = []
    found: list[Node] = []
    while (node := producers.get(name)) and len(tail) < _LONGEST_TAIL:
        tail.insert(0, node)
        if node.op in ops.RANKING:
            is_index = name == node.outputs[-1]
            return tail if is_index and all(later.op in ops.VIEWS | ops.CASTING for later in tail[1:]) else found
        if node.op in _MONOTONE and steps.operand_positions(node):
            found = list(tail)
        elif node.op not in _KEEPS_ORDER:
            break
        name = node.inputs[0]
    return found


@dataclass(frozen=True)
class Ties:
    """What an output could be if its step's operand were anywhere within the default tolerance."""

    tail: Sequence[Node]
    values: Mapping[str, Value]  # the reference's, of all that the tail reads
    tolerance: Tolerance  # of the operand
    cpu: Cpu

    def explain(self, actual: Array, expected: Array) -> Array:
        """Which elements of the target's output are such."""
        step, inputs = self.tail[0], operands(self.tail[0].inputs, self.values)
        if not steps.is_step(step, inputs):
            return np.zeros(expected.shape, bool)
        if step.op in ops.RANKING:
            return self._ranked(step, inputs[0], actual, expected)
        position = max(steps.operand_positions(step), key=lambda position: inputs[position].size)
        operand = inputs[position]
        radius = self.tolerance.radius(operand).astype(operand.dtype)
        ends = [self._through(step.inputs[position], np.asarray(operand + offset)) for offset in (-radius, radius)]
        return np.asarray((actual >= np.minimum(*ends)) & (actual <= np.maximum(*ends)))

    def _through(self, name: str, operand: Array) -> Array:
        values, end = {**self.values, name: operand}, self.tail[-1].outputs[0]
        for _ in self.cpu.each(self.tail, values, [end]):
            pass
        return operands([end], values)[0]

    def _ranked(self, step: Node, scores: Array, actual: Array, expected: Array) -> Array:
        axis = step.attributes.get("axis", -1 if step.op == "TopK" else 0) % scores.ndim
        shape = (*scores.shape[:axis], -1, *scores.shape[axis + 1 :])
        got, wanted = (indices.astype(np.int64).reshape(shape) for indices in (actual, expected))
        exists = (got >= 0) & (got < scores.shape[axis])
        centred = scores - np.median(scores, axis, keepdims=True)  # an offset moves no rank
        chosen, best = (np.take_along_axis(centred, indices * exists, axis) for indices in (got, wanted))
        tied = np.abs(chosen - best) <= np.take_along_axis(self.tolerance.radius(centred), wanted, axis)
        return np.asarray(exists & tied).reshape(expected.shape)
