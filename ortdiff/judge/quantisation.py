"""What a quantiser's levels lose of the values that it is given, and integer products that saturate."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ortdiff.evidence import Quantised, Saturation, Where
from ortdiff.findings import Action
from ortdiff.judge import ops
from ortdiff.judge.changes import Stretch
from ortdiff.judge.levels import Levels, levels_of
from ortdiff.judge.observation import Charge, Ruling, charge, operands, where
from ortdiff.judge.saturation import saturation_error
from ortdiff.judge.tolerance import DEFAULTS
from ortdiff.judge.wgsl import FLOAT16, is_float
from ortdiff.model.graph import Array, Model, Node, Value
from ortdiff.model.quantised import INTEGER_PRODUCTS, is_quantised_op, plain_op

NOTICEABLE = DEFAULTS[FLOAT16]  # a relative error: what a cosine of 0.999 leaves
FEWEST_LEVELS = 4  # two bits; with fewer, a tensor is little more than its sign
OUTLIERS = 0.01  # of a tensor's elements, at most
ONE_LEVEL = 1 / 127  # of int8: saturation that costs less drowns in the rounding
_SAMPLE = 1 << 16
_MASK = -9.9e3  # attention masks are -1e4 or lower
_PROBABILITIES = "Sigmoid", "HardSigmoid", "Softmax"
_DYNAMIC = "DynamicQuantizeLinear", "DynamicQuantizeMatMul"
_PASSING = ops.MOVING | ops.CASTING | {"QuantizeLinear", "DequantizeLinear"}
_REMEDIES: dict[str, Action] = {
    "erased": "own-scale",
    "clipped": "recalibrate",
    "outlier": "unquantised",
    "saturation": "unsigned-weights",
}


@dataclass(frozen=True)
class Lost:
    name: str  # of the rule
    evidence: Quantised | Saturation
    size: float  # a relative error
    remedy: Action | None = None  # if not the rule's usual one

    def charge(self, kind: str, nodes: Sequence[Node], tensor: str | None = None) -> Charge:
        remedy = self.remedy or _REMEDIES[self.name]
        return charge(f"{kind}/{self.name}", nodes, self.evidence, remedy, size=self.size, tensor=tensor)


class Quantisers:
    """Those of one model."""

    def __init__(self, model: Model, *, has_original: bool) -> None:
        """Without the original's values, a Relu or Clip that a quantiser took over looks like clipping."""
        self._model, self._has_original = model, has_original
        nodes = list(model.graph.all_nodes())
        self._quantiser_of = {node.inputs[0]: node for node in nodes if node.op == "QuantizeLinear"}
        self._dequantised = self._upstream([name for node in nodes if is_quantised_op(node) for name in node.inputs])
        self._in_outputs = self._upstream(model.graph.outputs) if self._quantiser_of else set()

    def reads(self, node: Node) -> Sequence[str]:
        """What `losses` needs to see; nothing for most nodes."""
        is_joined = node.op == "Concat" and node.outputs[0] in self._quantiser_of
        if node.op in ("QuantizeLinear", *_DYNAMIC, *INTEGER_PRODUCTS) or is_joined:
            return node.reads
        sources = self._dequantisers(node)
        return [name for name, source in sources.items() if source.inputs[0] not in self._model.constants]

    def losses(self, node: Node, values: Mapping[str, Value], least_clipped: float = NOTICEABLE) -> Iterator[Lost]:
        if not self.reads(node):
            return
        inputs = operands(node.inputs, values)
        found: list[Lost | None] = []
        if node.op == "Concat":
            levels = levels_of(self._quantiser_of[node.outputs[0]], self._model.constants)
            total = sum(part.size for part in inputs)
            found += [self._erased(*part, levels, node, total) for part in zip(node.inputs, inputs, strict=True)]
        elif node.op in ("QuantizeLinear", *_DYNAMIC) and node.inputs[0] not in self._model.constants:
            found.append(self._rounded(node, inputs[0], least_clipped))
        if (mixed := self._mixed_operands(node, inputs)) and (error := saturation_error(node, *mixed)) > ONE_LEVEL:
            found.append(Lost("saturation", Saturation(error), error))
        yield from filter(None, found)

    def foreseen(self, node: Node, values: Mapping[str, Value], ruling: Ruling, ran_on_cpu: bool) -> Ruling:
        """For a quantised model that is checked by itself, whose reference loses as much as the target."""
        if not self.reads(node):
            return ruling
        saturated = ruling.fault and ran_on_cpu and self.saturated(ruling.fault, [node])
        charges = [saturated if saturated and found is ruling.fault else found for found in ruling.charges]
        return replace(
            ruling, charges=[*charges, *(lost.charge("hazard", [node]) for lost in self.losses(node, values))]
        )

    def saturated(self, fault: Charge, nodes: Sequence[Node]) -> Charge | None:
        """What a fault of a CPU's is, if it multiplied by int8 weights: its integer kernels are otherwise exact."""
        weights = (node.inputs[INTEGER_PRODUCTS[node.op][1].levels] for node in nodes if node.op in INTEGER_PRODUCTS)
        is_signed = any(value.dtype == np.int8 for value in operands(list(weights), self._model.constants))
        if not is_signed or fault.finding.rule != "fault/wrong-values":
            return None
        size = fault.finding.size or 0.0
        return Lost("saturation", Saturation(size), size).charge("precision", fault.nodes, fault.finding.tensor)

    def suits(self, node: Node, value: Array) -> bool:
        """Whether the values lie within a quantiser's range, and use at least half of it."""
        if not (levels := levels_of(node, self._model.constants)) or not value.size:
            return True
        own = Levels.spanning(value)
        return (
            levels.low - levels.step <= own.low
            and own.high <= levels.high + levels.step
            and 2 * (own.high - own.low) >= levels.high - levels.low
        )

    def _clipped(self, node: Node, value: Array, levels: Levels, least: float) -> Lost | None:
        """If that alone makes a relative error above `least`."""
        low, high = levels.low - levels.step, levels.high + levels.step
        if not self._has_original and node.inputs[0] in self._model.producers:  # a Relu or Clip ends on a whole number
            low = -np.inf if _is_whole(levels.low, levels.step) else low
            high = np.inf if _is_whole(levels.high, levels.step) else high
        if not (beyond := (value < low) | (value > high)).any():
            return None
        cut = value[beyond].astype(np.float64)
        error = _norm(cut - cut.clip(levels.low, levels.high)) / _norm(value)
        evidence = Quantised(where(beyond), float(cut[np.abs(cut).argmax()]), levels.step, levels.low, levels.high)
        return Lost("clipped", evidence, error) if error > least else None

    def _rounded(self, node: Node, value: Array, least_clipped: float) -> Lost | None:
        if not is_float(value) or not value.size or not np.isfinite([value.min(), value.max()]).all():
            return None
        if node.op in _DYNAMIC:
            return self._outliers(node.inputs[0], value, Levels.spanning(value))
        if not (levels := levels_of(node, self._model.constants)) or node.outputs[0] not in self._dequantised:
            return None  # levels that never stand for the values again, as an image's do, are what the model means
        return (
            self._clipped(node, value, levels, least_clipped)
            or self._erased(node.inputs[0], value, levels, node, value.size)
            or self._outliers(node.inputs[0], value, levels)
        )

    def _erased(self, name: str, value: Array, levels: Levels | None, node: Node, total: int) -> Lost | None:
        """A tensor, or a Concat's part, whose whole range is a few steps."""
        if not levels or not is_float(value) or not value.any():
            return None
        bound = self._bound(name)
        reach = float(np.abs(value).max())
        error = _norm(value - levels.rounded(value)) / _norm(value)
        if not (bound or reach) < FEWEST_LEVELS * levels.step or not error > NOTICEABLE:
            return None
        is_output = bound is not None and node.outputs[0] in self._in_outputs
        lost = Where(value.size, total, ())
        return Lost("erased", Quantised(lost, reach, levels.step, levels.low, levels.high, is_output), error)

    def _outliers(self, name: str, value: Array, levels: Levels) -> Lost | None:
        """Without its largest elements, the tensor is typically below half a step, and so rounds to zero."""
        if self._is_probability(name):  # a few large ones are all that they mean
            return None
        sample = value.reshape(-1)[:: value.size // _SAMPLE | 1].astype(np.float64)
        rest = np.sort(np.abs(sample[(sample != 0) & (sample > _MASK)]))  # a mask may cover any share
        rest = rest[: rest.size - int(OUTLIERS * rest.size)]
        if rest.size in (0, np.count_nonzero(sample)) or (typical := _norm(rest) / rest.size**0.5) >= levels.step / 2:
            return None
        small = where((value != 0) & (np.abs(value) <= rest[-1]))
        error = _norm(rest - levels.rounded(rest)) / _norm(rest)
        return Lost("outlier", Quantised(small, typical, levels.step, levels.low, levels.high), error)

    def _bound(self, name: str) -> float | None:
        """The largest magnitude that a tensor has on any input, where the graph tells."""
        way = self._way_to(name)
        calibrated = (levels_of(node, self._model.constants) for node in way if node.op == "DequantizeLinear")
        bounds = [max(-levels.low, levels.high) for levels in calibrated if levels]
        return min(bounds + [1.0] * self._is_probability(name), default=None)

    def _is_probability(self, name: str) -> bool:
        return any(node.op in _PROBABILITIES for node in self._way_to(name)[-1:])

    def _way_to(self, name: str) -> list[Node]:
        """Backwards, as far as the node that computes or joins its values."""
        way: list[Node] = []
        while node := self._model.producers.get(name):
            way.append(node)
            if node.op not in _PASSING or node.op in ("Concat", "Where"):
                break
            name = node.inputs[0]
        return way

    def _upstream(self, names: Sequence[str]) -> set[str]:
        """The tensors whose values are only moved on their way to these."""
        found, pending = set(), list(names)
        while pending:
            if (name := pending.pop()) not in found:
                found.add(name)
                node = self._model.producers.get(name)
                pending += (
                    [node.inputs[i] for i in ops.data_positions(node)]
                    if node and node.op in {*_PASSING, "MaxPool"}
                    else []
                )
        return found

    def _dequantisers(self, node: Node) -> dict[str, Node]:
        """Of both operands of a float product, if ONNX Runtime makes an integer product of it."""
        if node.op not in ("MatMul", "Gemm") and not (node.op == "Conv" and node.outputs[0] in self._quantiser_of):
            return {}
        sources = {name: self._model.producers.get(name) for name in node.inputs[:2]}
        found = {name: source for name, source in sources.items() if source and source.op == "DequantizeLinear"}
        return found if len(found) == 2 else {}

    def _mixed_operands(self, node: Node, inputs: Sequence[Array]) -> tuple[Array, int, Array] | None:
        """The uint8 activations of a product, their zero point, and its int8 weights, as an x86 CPU has them."""
        constants, levels = self._model.constants, None
        weights: Array | None
        if node.op in INTEGER_PRODUCTS and node.op != "ConvInteger":  # which has its operands the other way round
            first, second = INTEGER_PRODUCTS[node.op][:2]
            data, weights = inputs[first.levels], inputs[second.levels]
            if data.dtype == np.uint8 and weights.dtype == np.int8:
                zero = inputs[first.zero_point] if first.zero_point < len(inputs) else data[:0]
                return data, int(zero.flat[0]) if zero.size else 0, weights
            levels = Levels.spanning(data) if is_float(data) and data.size and np.isfinite(data).all() else None
        elif sources := list(self._dequantisers(node).values()):  # int8 activations are made uint8 when they are fused
            data, weights, levels = inputs[0], constants.get(sources[1].inputs[0]), levels_of(sources[0], constants)
            is_signed = operands(sources[1].inputs[2:] or [""], constants)[0].dtype == np.int8
            if weights is None and is_signed and (own := levels_of(sources[1], constants)):
                weights = (own.numbered(np.nan_to_num(inputs[1])) - 128).astype(np.int8)
        if not levels or levels.count != 256 or weights is None or weights.dtype != np.int8:
            return None
        return levels.numbered(np.nan_to_num(data)), levels.below, weights


def erased_channels(first: Stretch, second: Stretch) -> Lost | None:
    """Output channels of a product's weights that one scale has made zero, though they are not next to nothing."""
    for node, other in zip(first.nodes, second.nodes, strict=False):
        if node.op == other.op and plain_op(node) in ("Conv", "MatMul", "Gemm"):
            weights, own = first.constants.get(node.inputs[1]), second.constants.get(other.inputs[1])
            if weights is None or own is None or own.shape != weights.shape or not second.steps[other.inputs[1]]:
                continue
            axis = 0 if node.op == "Conv" or node.attributes.get("transB") else weights.ndim - 1
            within = tuple(each for each in range(weights.ndim) if each != axis)
            peaks = np.abs(weights).max(within, keepdims=True)
            if (lost := ~own.any(within, keepdims=True) & (peaks > NOTICEABLE * np.median(peaks))).any():
                extent = second.steps[other.inputs[1]], float(own.min()), float(own.max())
                evidence = Quantised(where(np.broadcast_to(lost, own.shape)), float(peaks[lost].max()), *extent)
                return Lost("erased", evidence, float(lost.mean()), "per-channel")
    return None


def _is_whole(value: float, step: float) -> bool:
    return abs(value - round(value)) <= min(step, 0.01 * abs(value)) / 2


def _norm(value: Array) -> float:
    return float(np.linalg.norm(value.astype(np.float64).reshape(-1)))
