"""What else users' GPUs and runtimes do to a node, foreseen from the reference's values, on any adapter.

Each prediction is made only where the result would really change on these inputs.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ortdiff.errors import CannotRun
from ortdiff.evidence import Beyond, Elements, Loss, LossySum, Overflow, Unfit
from ortdiff.judge import ops
from ortdiff.judge.freedom import out_of_range
from ortdiff.judge.fused import inner_peak
from ortdiff.judge.metrics import differences, largest_finite
from ortdiff.judge.observation import Charge, Cpu, charge, charge_elements, where
from ortdiff.judge.scale import scale_of
from ortdiff.judge.softmax import axes_of, exponentials
from ortdiff.judge.terms import SUMS, Terms, rows_along, terms_of
from ortdiff.judge.tolerance import DEFAULTS, is_whole
from ortdiff.judge.wgsl import FLOAT16, FLOAT32, WHOLE_IN_FLOAT16, Precision, is_float
from ortdiff.model.graph import Array, Node

LARGE_ANGLE = 1024.0  # from here, reducing it in float32 costs over 1e-4 of the result
# WebGPU's default limits.
BINDING_BYTES, STORAGE_BUFFERS, WORKGROUPS = 128 << 20, 8, 65_535
_TILE_ROWS = 32  # of a product, for each workgroup
_SOFTMAX_LANES = 64  # every runtime spreads that sum over a workgroup
_HEADROOM = 0.95  # a converted model's values drift a little
_WATCHED = 8  # elements of a sum: the largest of as many stretches
_NORMS = {"LayerNormalization", "SkipLayerNormalization", "InstanceNormalization", "GroupNormalization"}


@dataclass(frozen=True)
class Sight:
    """A node on the reference's values."""

    node: Node
    inputs: Sequence[Array]
    outputs: Sequence[Array]
    precision: Precision  # in which the target computes it
    gives_half: bool
    feeds_divisor: bool
    cpu: Cpu
    feeds_atan: bool = False


def predict(sight: Sight) -> Iterator[Charge]:
    return filter(None, (prediction(sight) for prediction in _PREDICTIONS))


def unfit_for_float16(sight: Sight) -> Charge | None:
    """Whether a float32 node would not survive conversion."""
    node, outputs = sight.node, sight.outputs
    floats = [value for value in (*outputs, *sight.inputs) if value.dtype == np.float32 and value.size]
    why = None
    for value in reversed(floats):
        if (peak := largest_finite(value)) > _HEADROOM * FLOAT16.largest:
            why = Unfit("overflow", peak)
        elif peak > WHOLE_IN_FLOAT16 and value.size > 1 and is_whole(value) and (value != value.astype("f2")).any():
            why = Unfit("whole-numbers", peak)
        # A tiny addend, such as a norm's epsilon, matters only if the sum is tiny too.
        elif 0 < peak < FLOAT16.tiny and (node.op not in ("Add", "Sub") or value is outputs[0]):
            why = Unfit("underflow", peak)
    if not why and floats and node.op in ("Div", "Reciprocal", "Log"):
        magnitudes = np.abs(sight.inputs[-1])
        if (smallest := float(magnitudes.min(where=magnitudes > 0, initial=1))) < FLOAT16.tiny * FLOAT16.eps:
            why = Unfit("zero-operand", smallest)
    if not why and floats and (peak := inner_peak(node, sight.inputs, outputs)) > _HEADROOM * FLOAT16.largest:
        why = Unfit("overflow", peak)
    if not why and floats and (lossy := lossy_sum(sight.node, sight.inputs, sight.outputs[0])):
        why = Unfit("sum-overflow", lossy.peak) if lossy.peak else Unfit("sum-stall", lossy.terms)
    return charge("hazard/float16-unfit", [node], why, "float32", size=1.0) if why else None


def _large_angle(sight: Sight) -> Charge | None:
    if sight.node.op not in ops.PERIODIC:
        return None
    magnitudes = np.abs(sight.inputs[0])
    if not (large := (magnitudes > LARGE_ANGLE) & np.isfinite(magnitudes)).any():
        return None
    evidence = Beyond(sight.node.op, float(magnitudes[large].max()), math.pi)
    return charge_elements("hazard/large-angle", [sight.node], evidence, "reduce-range", large)


def _undefined_cast(sight: Sight) -> Charge | None:
    mask = out_of_range(sight.inputs[0], sight.outputs[0].dtype) if sight.node.op in ops.CASTING else None
    if mask is None or not mask.any():
        return None
    return charge_elements("hazard/cast-range", [sight.node], Elements(where(mask)), "clip", mask)


def _near_overflow(sight: Sight) -> Charge | None:
    """The target may have been spared: by a little, by a CPU's float32, or by an earlier error."""
    result = sight.outputs[0]
    if not sight.gives_half or ops.is_exact(sight.node) or not result.size:
        return None
    limit = _HEADROOM * FLOAT16.largest
    # A mask is made of the lowest value, or of a 0 or 1 times that, on purpose.
    is_mask = result.min() < -limit and any(value.size and largest_finite(value) > limit for value in sight.inputs)
    if not (result.max() > limit or (result.min() < -limit and not is_mask)):
        return None
    if not (lost := np.isfinite(result) & (np.abs(result) > limit)).any():
        return None
    evidence = Overflow(where(lost), float(np.abs(result[lost]).max()))
    return charge("hazard/overflow", [sight.node], evidence, "float32", size=1.0)


def _overflow_inside(sight: Sight) -> Charge | None:
    """One provider holds attention scores in float32, and the next in the type of the tensors."""
    if sight.precision is not FLOAT16:
        return None
    if (peak := inner_peak(sight.node, sight.inputs, sight.outputs)) <= _HEADROOM * FLOAT16.largest:
        return None
    evidence = Loss(math.inf, largest_finite(sight.outputs[0]), peak)
    return charge("hazard/inner-overflow", [sight.node], evidence, "float32", size=1.0)


def _empty_angle(sight: Sight) -> Charge | None:
    """An exported atan2 is 0/0 where both operands are zero, or mere rounding noise that another device makes zero."""
    if sight.node.op != "Div" or not sight.feeds_atan or not sight.outputs[0].size:
        return None
    sizes = np.maximum(*(np.abs(value, dtype=np.float32) for value in sight.inputs))
    noise = max(FLOAT32.eps * largest_finite(sizes), sight.precision.tiny)
    if not (empty := np.asarray(sizes < noise)).any():
        return None
    return charge_elements("hazard/empty-angle", [sight.node], Elements(where(empty)), "safe-angle", empty)


def _accumulator(sight: Sight) -> Charge | None:
    if sight.precision is not FLOAT16 or not (lossy := lossy_sum(sight.node, sight.inputs, sight.outputs[0])):
        return None
    return charge(f"hazard/sum-{'overflow' if lossy.peak else 'stall'}", [sight.node], lossy, "float32", size=1.0)


def lossy_sum(node: Node, inputs: Sequence[Array], result: Array) -> LossySum | None:
    """Of the largest elements. The sequential order stalls; one that does not reaches the exact partial sums."""
    if (terms := _watched_terms(node, inputs, result)) is None:
        return None
    exact, length = terms.values.sum(1), terms.values.shape[1]
    results = terms.as_results(exact)
    if not (fits := np.abs(results) <= FLOAT16.largest).any() and node.op != "Softmax":
        return None  # no accumulator is to blame for that
    scale = scale_of(result).typical if node.op != "Softmax" else 0.0
    peaks = np.abs(np.cumsum(terms.values, 1)).max(1) * (fits | (node.op == "Softmax"))
    if peaks.max() > FLOAT16.largest:
        return LossySum(length, math.inf, np.float32(results[peaks.argmax()]), float(peaks.max()))
    lanes = _SOFTMAX_LANES if node.op == "Softmax" else 1
    narrow = np.pad(terms.values.astype(np.float16), ((0, 0), (0, -length % lanes))).reshape(len(exact), -1, lanes)
    total = np.cumsum(narrow, 1)[:, -1].sum(1, np.float64)
    got = terms.as_results(total)
    excess = np.nan_to_num(np.abs(got - results), posinf=0) - DEFAULTS[FLOAT16] * (np.abs(results) + scale)
    if excess.max() > (FLOAT16.log_error if terms.finish == "log" else FLOAT16.tiny):
        return LossySum(length, np.float16(got[excess.argmax()]), np.float32(results[excess.argmax()]))
    return None


def _watched_terms(node: Node, inputs: Sequence[Array], result: Array) -> Terms | None:
    if node.op == "Softmax":  # the smaller a row's largest share, the larger its sum
        sizes = -result.max(axes_of(node, inputs), initial=0).reshape(-1)
    elif node.op in SUMS and is_float(result):
        sizes = np.abs(result).reshape(-1)
    else:
        return None
    if not result.size or not inputs[0].size:
        return None
    length = -(-sizes.size // _WATCHED)
    chosen = np.array([start + sizes[start : start + length].argmax() for start in range(0, sizes.size, length)])
    try:
        if node.op == "Softmax":
            return exponentials(node, inputs, chosen)
        return terms_of(node, inputs, result.shape, chosen)
    except (ValueError, IndexError):  # a variant of the op that the terms do not cover
        return None


def _one_pass_variance(sight: Sight) -> Charge | None:
    """The mean of the squares less the square of the mean, in float32, as ONNX Runtime takes it."""
    node = sight.node
    if node.op not in _NORMS or not (data := sight.inputs[0]).size:
        return None
    if node.op == "SkipLayerNormalization":
        data = data + sight.inputs[1]
    if node.op == "GroupNormalization":
        data = data.reshape(len(data), node.attributes["num_groups"], -1)
    first = node.attributes.get("axis", -1) % data.ndim if "Layer" in node.op else 2
    rows = data.reshape(math.prod(data.shape[:first]), -1)
    sample, epsilon = rows[:, :: rows.shape[1] // 16 or 1].astype(np.float32), node.attributes.get("epsilon", 1e-5)
    ratios = np.square(sample.mean(1)) / (sample.var(1) + epsilon)
    if not ratios.max() * FLOAT32.eps * math.sqrt(rows.shape[1]) > DEFAULTS[sight.precision]:
        return None
    worst = rows_along(rows, [1], np.argsort(ratios)[-_WATCHED:]).astype(np.float32)
    mean, squares = (np.cumsum(values, 1)[:, -1] / np.float32(worst.shape[1]) for values in (worst, worst * worst))
    exact = worst.var(1, dtype=np.float64)
    factor = np.sqrt((exact + epsilon) / (squares - mean * mean + epsilon))
    errors = np.nan_to_num(np.abs(factor - 1) * np.sqrt(exact / (exact + epsilon)), nan=np.inf)
    if errors.max() <= DEFAULTS[sight.precision]:
        return None
    row = int(errors.argmax())
    evidence = Loss(squares[row] - mean[row] * mean[row], np.float32(exact[row]), float(abs(mean[row])))
    return charge("hazard/one-pass-variance", [node], evidence, "two-pass", size=min(float(errors[row]), 1.0))


def _flushing(sight: Sight) -> Charge | None:
    """An epsilon that keeps a divisor from zero, or a factor that is subnormal throughout."""
    node, result = sight.node, sight.outputs[0]
    if sight.precision is not FLOAT16 or not (node.op in ("Add", "Max", "Clip", "Mul", "Div") and result.size):
        return None
    is_factor = node.op in ("Mul", "Div")
    if not (is_factor or sight.feeds_divisor):
        return None
    tiny = [value for value in sight.inputs if value.size and 0 < abs(value.flat[0]) < FLOAT16.tiny]
    if not (tiny := [value for value in tiny if largest_finite(value) < FLOAT16.tiny]):
        return None
    flushed = sight.cpu.evaluate(
        node, [value * 0 if any(value is t for t in tiny) else value for value in sight.inputs]
    )
    # A square root halves a relative error.
    changed = ~(np.abs(flushed[0] - result) <= 2 * DEFAULTS[FLOAT16] * np.abs(result))
    if not changed.any():
        return None
    index = int(changed.argmax())
    evidence = Loss(flushed[0].flat[index], result.flat[index], largest_finite(tiny[0]))
    return charge_elements("hazard/flushed", [node], evidence, "float32", changed)


def _wide_integers(sight: Sight) -> Charge | None:
    """JSEP, and the C++ provider with enableInt64, read only the low word."""
    node, limit = sight.node, 2**31
    data = [sight.inputs[position] for position in ops.data_positions(node)]
    wide = [value for value in (*data, *sight.outputs) if value.dtype == np.int64 and value.size]
    if (peak := max((max(float(value.max()), -1 - float(value.min())) for value in wide), default=0)) < limit:
        return None

    def low_word(value: Array) -> Array:
        return value.astype(np.int32).astype(np.int64) if value.dtype == np.int64 else value

    result = sight.outputs[0]
    changed = result != low_word(result)
    cut = [low_word(value) if any(value is each for each in data) else value for value in sight.inputs]
    if node.op not in ("Div", "Mod") or cut[1].all():
        with suppress(CannotRun):  # a size or a count, such as of boxes, is read on the host and in full
            if (again := sight.cpu.evaluate(node, cut)[0]).shape == result.shape:
                changed = changed | (differences(low_word(again), result) != 0)
    if not changed.any():
        return None
    evidence = Beyond(node.op, peak, limit)
    return charge("hazard/int64", [node], evidence, "small-integers", size=1.0, wrong=np.asarray(changed))


def _half_indices(sight: Sight) -> Charge | None:
    node, result, peak = sight.node, sight.outputs[0], 0.0
    if sight.precision is not FLOAT16 or not result.size:
        return None
    if node.op == "ConvTranspose" or node.op in ops.RESIZING:  # runtimes compute their positions in the data's type
        sizes = zip(sight.inputs[0].shape, result.shape, strict=True)
        peak = max((max(pair) for axis, pair in enumerate(sizes) if pair[0] != pair[1] and axis > 1), default=0)
    elif node.op in ops.CASTING and result.dtype.kind in "iu" and is_float(value := sight.inputs[0]):
        peak = largest_finite(value) if (np.trunc(value) != np.trunc(value.astype(np.float16))).any() else 0.0
    if peak <= WHOLE_IN_FLOAT16:
        return None
    return charge("hazard/float16-index", [node], Beyond(node.op, peak, WHOLE_IN_FLOAT16), "float32", size=1.0)


def _limits(sight: Sight) -> Charge | None:
    node, result = sight.node, sight.outputs[0]
    tensors = [value for value in (*sight.inputs, *sight.outputs) if value.size]
    halved = 2 if sight.precision is FLOAT16 else 1  # the reference holds in float32 what the target does in float16
    size = max((value.nbytes // (halved if value.dtype == np.float32 else 1) for value in tensors), default=0)
    if size > BINDING_BYTES:
        return charge("hazard/binding-size", [node], Beyond(node.op, size, BINDING_BYTES), "smaller-tensors", size=size)
    buffers = 1 + sum(value.size > 0 for value in (sight.outputs if node.op == "Split" else sight.inputs))
    if node.op in ("Split", "Concat") and buffers > STORAGE_BUFFERS:
        return charge("hazard/buffer-count", [node], Beyond(node.op, buffers, STORAGE_BUFFERS), "stages", size=buffers)
    groups = 0
    if node.op in ("MatMul", "Gemm") and result.ndim > 1:
        batches = math.prod(result.shape[:-2]) if sight.inputs[1].ndim > 2 else 0
        groups = max(batches, -(-result.shape[-2] // _TILE_ROWS))
    elif node.op == "Conv" and node.attributes.get("group", 1) == 1:
        groups = -(-math.prod(result.shape[2:]) // _TILE_ROWS)
    if groups > WORKGROUPS:
        return charge(
            "hazard/dispatch-size", [node], Beyond(node.op, groups, WORKGROUPS), "smaller-tensors", size=groups
        )
    return None


_PREDICTIONS: tuple[Callable[[Sight], Charge | None], ...] = (
    _large_angle,
    _undefined_cast,
    _near_overflow,
    _overflow_inside,
    _empty_angle,
    _accumulator,
    _one_pass_variance,
    _flushing,
    _wide_integers,
    _half_indices,
    _limits,
)
