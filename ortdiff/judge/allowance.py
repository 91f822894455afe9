"""Does a permitted evaluation of a node give this tensor?

Moving, rounding and comparing are exact. One arithmetic operation gets a few ULP. An elementwise op gets what its
formula can lose, and a sum what the orders of summation give. Any other op gets the reference's spread under jitter.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from ortdiff.judge import ops
from ortdiff.judge.formulas import FORMULAS, formula_error
from ortdiff.judge.metrics import blocks, differences, largest_finite
from ortdiff.judge.resize import resized_axes
from ortdiff.judge.scale import scale_of
from ortdiff.judge.softmax import NORMALISING, check_rows
from ortdiff.judge.sums import DEVIATIONS, FINISHING_ULPS, ROUNDING_DEVIATION, Checked, check_sums, checked
from ortdiff.judge.terms import SUMS, terms_of
from ortdiff.judge.tolerance import within
from ortdiff.judge.wgsl import FLOAT16, FLOAT32, Evaluate, Precision, is_float
from ortdiff.model.graph import Array, Node
from ortdiff.model.halves import cast

DRAWS = 4
_NOISE_PERIOD = 65_521  # a prime; repeating noise is far cheaper than drawing it
_NOISE = np.random.default_rng(0).uniform(-1, 1, 2 * _NOISE_PERIOD).astype(np.float32)
_NORMS = ("InstanceNormalization", "LayerNormalization", "SimplifiedLayerNormalization")
_RECURRENT = ("LSTM", "GRU", "RNN")


def is_plain_rounding(node: Node, actual: Array, cpu: Array, largest: float, precision: Precision) -> bool:
    """The quick first look, which settles nearly every tensor. `largest` is their largest difference."""
    if largest == 0:
        return True
    if not is_float(cpu):
        return False
    atol, rtol = base_allowance(node, cpu, precision)
    return largest <= atol or all(within(first, second, atol, rtol) for first, second in blocks(actual, cpu))


def check(
    node: Node, inputs: Sequence[Array], position: int, actual: Array, cpu: Array, precision: Precision, run: Evaluate
) -> Checked:
    """The second look, at the output at `position`."""
    if not is_float(cpu):
        rounds_a_float = node.op.startswith(("QLinear", "QGemm")) or (
            node.op in ops.RESIZING and not ops.is_exact(node)
        )
        # A quantiser's near-ties are few.
        is_few = not node.op.startswith("Q") or np.count_nonzero(actual != cpu) <= 2 + cpu.size / 20
        return beyond(actual, cpu, float(rounds_a_float and is_few))
    magnitude = np.abs(cpu if np.isfinite(cpu).all() else np.nan_to_num(cpu, posinf=0, neginf=0))
    atol, rtol = base_allowance(node, cpu, precision)
    base = np.asarray(atol + rtol * magnitude)
    if node.op in ("Div", "Reciprocal"):  # WGSL has no bound where the divisor's reciprocal is subnormal
        return beyond(actual, cpu, base + magnitude * (np.abs(inputs[-1]) > 1 / precision.tiny))
    if ops.is_exact(node) or node.op in ops.ARITHMETIC | ops.CASTING:
        return beyond(actual, cpu, base)
    if node.op in FORMULAS:
        return _check_formula(node, inputs, actual, cpu, base, precision)
    if node.op == "Range":  # the CPU adds the step again and again
        return beyond(actual, cpu, base + precision.eps * np.arange(cpu.size) * magnitude.max())
    found = None
    if node.op in NORMALISING:
        found = check_rows(node, inputs, actual, cpu, precision)
    elif node.op in SUMS and not ops.quantises_inside(node):
        slack = (
            base if precision is FLOAT32 else np.asarray(FINISHING_ULPS * precision.eps * magnitude + precision.tiny)
        )
        if node.op == "ReduceLogSum":
            slack = slack + precision.log_error * (magnitude < 0.7)  # ln 2, rounded up
        axis = 1 if "Conv" in node.op or "Pool" in node.op else -1
        found = check_sums(lambda at: terms_of(node, inputs, cpu.shape, at), actual, cpu, slack, precision, axis)
    return found or _check_conditioning(node, inputs, position, actual, cpu, base, precision, run)


def beyond(actual: Array, cpu: Array, allowed: Array | float) -> Checked:
    return checked(np.asarray(~(differences(actual, cpu) <= allowed)), actual, cpu, allowed)


def spread(result: Array, draws: Iterable[Array]) -> Array:
    """The largest change of each element over the draws, and at least the median change."""
    change = np.zeros(result.shape)
    for draw in draws:
        if draw.shape == result.shape:
            change = np.fmax(change, differences(draw, result))
    ordinary = change[np.abs(result.astype(np.float64)) < scale_of(result).mask_from]
    return np.asarray(np.maximum(change, np.median(ordinary[:: ordinary.size // 4093 or 1]) if ordinary.size else 0))


def jitter(value: Array, amplitude: Array | float, random: np.random.Generator) -> Array:
    """`value` in at least float32, each element moved by up to `amplitude`."""
    wide = cast(value, np.promote_types(value.dtype, np.float32))
    noise = np.resize(_NOISE[random.integers(_NOISE_PERIOD) :][: min(value.size, _NOISE_PERIOD)], value.shape)
    with np.errstate(all="ignore"):
        moved = noise.astype(wide.dtype, copy=False)
        moved *= amplitude
        moved += wide
    return moved if np.isfinite(moved).all() else np.where(np.isfinite(moved), moved, wide)


def longest_sum(node: Node, inputs: Sequence[Array], result: Array) -> int:
    """About how many terms the op adds for one element; 0 if it adds few, or by definition in float32."""
    if "Attention" in node.op:  # the keys; the weights and a rotary table are matrices
        return max((int(value.shape[-2]) for value in (*inputs, result) if value.ndim > 2), default=0)
    if node.op in _RECURRENT:
        return int(inputs[1].shape[-1] + inputs[2].shape[-1])
    if "Conv" in node.op:
        return int(inputs[1].size // result.shape[1])
    if node.op in ops.PRODUCTS:
        return int(max(inputs[0].shape[-2:]) if node.attributes.get("transA") else inputs[0].shape[-1])
    return inputs[0].size // max(1, result.size) if node.op.startswith(("Reduce", "Global")) else 0


def scatter_of_sum(length: int, magnitude: Array, typical: float, precision: Precision) -> Array:
    """The deviation of a sequential sum of terms that are not at hand, by those of a random walk to the same result."""
    return np.asarray(ROUNDING_DEVIATION * precision.eps * np.sqrt(length / 3) * np.hypot(magnitude, typical))


def base_allowance(node: Node, cpu: Array, precision: Precision) -> tuple[float, float]:
    if node.op in ops.CASTING:
        return precision.tiny, precision.eps
    if ops.is_exact(node):
        return precision.tiny, 0.0
    if node.op in ops.ARITHMETIC:
        return precision.tiny, precision.arithmetic_ulps * precision.eps
    rtol = precision.base_ulps * precision.eps
    return precision.tiny + rtol * scale_of(cpu).typical, rtol


def _check_formula(
    node: Node, inputs: Sequence[Array], actual: Array, cpu: Array, base: Array, precision: Precision
) -> Checked:
    given, allowed = [value for value in inputs if value.size], np.array(base, np.float32)
    suspects = np.flatnonzero(~(np.abs(cast(actual, cpu.dtype) - cpu) <= base))
    picked = [np.broadcast_to(value, cpu.shape).reshape(-1)[suspects] for value in (*given, cpu)]
    if len(given) == 1 and given[0].dtype == np.float16:  # it has few values, so each is bounded once
        bits, example = picked[0].view(np.uint16), np.full(1 << 16, -1)
        example[bits] = np.arange(bits.size)
        present, table = example[example >= 0], np.zeros(1 << 16, np.float32)
        table[example >= 0] = formula_error(node, [picked[0][present]], picked[1][present], precision)
        error = table[bits]
    else:
        parts = [formula_error(node, block[:-1], block[-1], precision) for block in blocks(*picked)]
        error = np.concatenate([np.zeros(0), *parts])
    # In float32 the CPU has a formula's error too.
    own = allowed.reshape(-1)[suspects] if precision is FLOAT32 else precision.tiny
    allowed.reshape(-1)[suspects] = error + own
    if node.op == "Tan":  # so near a pole the cosine may come out as zero
        actual = np.where(np.isinf(actual) & (allowed > np.abs(cpu)) & (np.abs(cpu) > 1), cpu, actual)
    return beyond(actual, cpu, allowed)


def _check_conditioning(
    node: Node,
    inputs: Sequence[Array],
    position: int,
    actual: Array,
    cpu: Array,
    base: Array,
    precision: Precision,
    run: Evaluate,
) -> Checked:
    allowed = base + 1e-5 * (node.op in _RECURRENT)  # their tanh
    if node.op in ops.RESIZING:
        allowed = (
            allowed + _coordinate_error(node, inputs, cpu, precision, run) + _edge_error(node, inputs, cpu, precision)
        )
    if node.op.removeprefix("Skip") in _NORMS and position == 0:
        allowed = allowed + _norm_error(node, inputs)
    random, change = np.random.default_rng(0), np.zeros(())
    for _ in range(DRAWS):
        change = np.maximum(change, spread(cpu, [run(node, _jittered(node, inputs, precision, random))[position]]))
        if (found := beyond(actual, cpu, allowed + precision.spread_factor * change)).wrong is None:
            return found
    if not (length := longest_sum(node, inputs, cpu)):
        return found
    magnitude = np.nan_to_num(np.abs(cpu), posinf=0)
    allowed = allowed + precision.spread_factor * change
    # Twice the deviations, since the size of the partial sums is a matter of luck too.
    allowed = allowed + 2 * DEVIATIONS * scatter_of_sum(length, magnitude, scale_of(cpu).typical, precision)
    # Equal terms lose up to a quarter of a ULP each; once the sum has stalled, it still keeps what it had by then.
    loss = length * precision.eps / 4
    stalling = magnitude * (loss if loss < 0.5 else 1 - 1 / (4 * loss))
    shrunk = np.abs(actual) < magnitude
    return replace(beyond(actual, cpu, allowed + stalling * (shrunk | (loss < 0.5))), terms=length)


def _jittered(node: Node, inputs: Sequence[Array], precision: Precision, random: np.random.Generator) -> list[Array]:
    moved = list(inputs)
    for position in ops.data_positions(node):
        if is_float(value := inputs[position]):
            magnitude = np.abs(value.astype(np.float32))
            step = 2**-10 * magnitude.max(initial=0) if position == 0 and ops.quantises_inside(node) else 0.0
            widening = FLOAT32.spread_factor / precision.spread_factor  # a step is as large in either type
            moved[position] = jitter(value, precision.jitter_ulps * precision.eps * magnitude + widening * step, random)
    return moved


def _norm_error(node: Node, inputs: Sequence[Array]) -> Array:
    """What jitter hides: the rounding of a short row's mean, and that of a long row's sums.

    The mean takes two ULP for its sum and division, and two for x·s - mean·s, as the CPU has it. The roundings of a
    sum walk at random.
    """
    is_skip, is_instance = node.op.startswith("Skip"), node.op.startswith("Instance")
    data = inputs[0].astype(np.float32) + (inputs[1] if is_skip else 0)
    axes = tuple(range(2 if is_instance else node.attributes.get("axis", -1) % data.ndim, data.ndim))
    scale = inputs[1 + is_skip].reshape(-1, *[1] * len(axes)) if is_instance else inputs[1 + is_skip]
    mean = data.mean(axes, keepdims=True) * ("Simplified" not in node.op)
    deviation = np.sqrt(np.square(data - mean).mean(axes, keepdims=True) + node.attributes.get("epsilon", 1e-5))
    ulps = 4 * np.abs(mean) + np.sqrt(data.size / mean.size) / 2 * (np.abs(data - mean) + np.abs(mean) / 2)
    return np.asarray(np.nan_to_num(FLOAT32.eps * ulps * np.abs(scale) / deviation, posinf=0))


def _edge_error(node: Node, inputs: Sequence[Array], result: Array, precision: Precision) -> Array:
    """With `exclude_outside`, a cubic's weights are divided by their sum, which nears zero a sample past the edge.

    It is at least half the distance that is left. A weight is a polynomial whose terms add up to about 16.
    """
    error = np.zeros(result.shape if node.attributes.get("exclude_outside") else (), np.float32)
    for axis in resized_axes(node, inputs, result.shape) if error.ndim else ():
        past = np.maximum(-axis.coordinate, axis.coordinate - (axis.length - 1))
        np.moveaxis(error, axis.number, -1)[..., (past > 0) & (past < 1)] += 2 / (1 - past[(past > 0) & (past < 1)])
    return np.asarray(16 * precision.eps * error * largest_finite(inputs[0]))


def _coordinate_error(node: Node, inputs: Sequence[Array], result: Array, precision: Precision, run: Evaluate) -> Array:
    """A source coordinate that is a few ULP off moves an interpolated value by that much times the local slope."""
    data = np.nan_to_num(inputs[0].astype(np.float32), posinf=0, neginf=0)
    sensitivity, reach = np.zeros_like(data), 2 if node.attributes.get("mode") == "cubic" else 1
    for axis, length in enumerate(data.shape):
        if length > 1 and length != result.shape[axis]:
            lines = np.moveaxis(data, axis, -1)
            steps = np.pad(np.abs(np.diff(lines)), [*[(0, 0)] * (data.ndim - 1), (reach, reach)])
            slope = np.max([steps[..., start : start + length] for start in range(2 * reach)], 0)
            sensitivity += np.moveaxis(slope * np.arange(1, length + 1, dtype=np.float32), -1, axis)
    for axis in range(data.ndim) if reach > 1 else ():  # lest a cubic's negative outer weights cancel its inner ones
        if data.shape[axis] != result.shape[axis]:
            near = (sensitivity.take(np.arange(data.shape[axis]) + step, axis, mode="clip") for step in (-1, 0, 1))
            sensitivity = np.max(list(near), 0)
    ulps = 4 if precision is not FLOAT16 else 2  # the scale and the division by it; in float16, their results' rounding
    return np.asarray(ulps * precision.eps * np.abs(run(node, [sensitivity, *inputs[1:]])[0]))
