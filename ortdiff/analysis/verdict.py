"""Did a node make an error, given the very inputs that the target had?"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ortdiff.analysis import boundaries, fp16, ops, resize, steps
from ortdiff.analysis.allowance import allowance, is_float, is_plain_rounding
from ortdiff.analysis.metrics import differences, identical, local_error
from ortdiff.analysis.scale import scale_of
from ortdiff.analysis.trail import Trail
from ortdiff.analysis.wgsl import precision_of
from ortdiff.analysis.wording import how_many, number
from ortdiff.model.graph import Array, Node, Value
from ortdiff.report.data import Finding
from ortdiff.text import figure

ByTheBook = Callable[[Node, Sequence[Value]], list[Value] | None]

_INCONCLUSIVE_ULPS = 64  # times the base allowance: 5e-4 in float32


@dataclass
class LocalVerdict:
    errors: dict[int, float] = field(default_factory=dict)  # by output position, as a share of the range
    finding: Finding | None = None
    inconclusive: bool = False  # a large error, which the node's conditioning happens to excuse


def judge_locally(
    trail: Trail, inputs: Sequence[Value], actual: Sequence[Value], replayed: Sequence[Value], by_the_book: ByTheBook
) -> LocalVerdict:
    node, verdict = trail.step, LocalVerdict()
    for position, (got, wanted) in enumerate(zip(actual, replayed, strict=True)):
        if not node.outputs[position]:
            continue
        if problem := wrong_form(got, wanted):
            verdict.finding = Finding("fault", [node.name], problem, size=1.0, tensor=node.outputs[position])
            break
        for first, second in zip(*map(_tensors, (got, wanted)), strict=True):
            _judge_tensor(trail, inputs, position, first, second, verdict)
    if verdict.finding and verdict.finding.kind == "fault":
        verdict.finding = _excuse(trail, inputs, actual, replayed, by_the_book, verdict.finding)
    return verdict


def wrong_form(actual: Value, expected: Value) -> str | None:
    """What is wrong with a value's shape or type, if anything."""
    if actual is None or expected is None:
        return None if actual is expected else "the target returned no value" if actual is None else "expected no value"
    if isinstance(actual, list) != isinstance(expected, list) or len(_tensors(actual)) != len(_tensors(expected)):
        return "wrong sequence length"
    for first, second in zip(_tensors(actual), _tensors(expected), strict=True):
        if first.shape != second.shape:
            return f"wrong shape: {list(first.shape)}, expected {list(second.shape)}"
        if first.dtype != second.dtype and {first.dtype.name, second.dtype.name} != {"float16", "float32"}:
            return f"wrong type: {first.dtype}, expected {second.dtype}"
    return None


def fault(nodes: Sequence[Node], tensor: str, actual: Array, replayed: Array, allowed: Array | float) -> Finding | None:
    """The finding for the elements that are off by more than is allowed, if there are any."""
    difference = differences(actual, replayed)
    wrong = ~(difference <= allowed)
    if not wrong.any():
        return None
    worst = int(np.where(wrong, np.nan_to_num(difference, nan=np.inf), 0).argmax())
    got, wanted = actual.flat[worst], replayed.flat[worst]
    finding = Finding("fault", [node.name for node in nodes], "", size=1.0, tensor=tensor)
    if overflow := fp16.overflow(actual, replayed):
        finding.message, finding.fix = overflow, fp16.FIX
    elif np.isnan(difference).any():
        finding.message = f"{number(got)} where the CPU has {number(wanted)}, in {how_many(np.isnan(difference))}"
    else:
        finding.size = local_error(actual, replayed)[1]
        finding.message = (
            f"wrong values from its own inputs in {how_many(wrong)}\nworst: {number(got)}, expected {number(wanted)}; "
            f"rounding explains {figure(float(np.broadcast_to(allowed, wrong.shape).flat[worst]))}"
        )
    return finding


def _judge_tensor(
    trail: Trail, inputs: Sequence[Value], position: int, actual: Array, replayed: Array, verdict: LocalVerdict
) -> None:
    node = trail.step
    if identical(actual, replayed):
        return
    if replayed.dtype.kind in "OSU":
        verdict.finding = Finding("fault", [node.name], "wrong strings", size=1.0, tensor=node.outputs[position])
        return
    precision = precision_of(actual, *inputs) if node.op not in ops.CASTING else precision_of(actual)
    largest, share = local_error(actual, replayed)
    verdict.errors[position] = max(verdict.errors.get(position, 0.0), share if share == share else np.inf)
    if actual.dtype == np.float16 and (message := fp16.underflow(actual, replayed)) and not verdict.finding:
        verdict.finding = Finding("amplifier", [node.name], message, fp16.FIX, share, tensor=node.outputs[position])
    if is_plain_rounding(node, actual, replayed, largest, precision):
        return
    allowed = allowance(node, inputs, position, replayed, precision, trail.evaluate)
    if (
        node.op.startswith("Q")
        and not is_float(replayed)
        and np.count_nonzero(actual != replayed) > 2 + replayed.size / 20
    ):
        allowed = np.zeros(())  # too many to be near-ties of a quantiser
    if finding := fault([node], node.outputs[position], actual, replayed, allowed):
        verdict.finding = verdict.finding if verdict.finding and verdict.finding.kind == "fault" else finding
    elif is_float(replayed):
        bound = _INCONCLUSIVE_ULPS * precision.base_ulps * precision.eps
        is_visible = share > precision.base_ulps * precision.eps
        verdict.inconclusive |= is_visible and bool(np.any(differences(actual, replayed) > bound * _size(replayed)))


def _excuse(
    trail: Trail,
    inputs: Sequence[Value],
    actual: Sequence[Value],
    replayed: Sequence[Value],
    by_the_book: ByTheBook,
    finding: Finding,
) -> Finding | None:
    """What a suspected fault turns out to be: a flip, a permitted difference, the CPU's error, or a fault."""
    node = trail.step
    if any(map(wrong_form, actual, replayed)):
        book = by_the_book(node, inputs)
        return _cpu_is_off(finding) if book and _agrees(trail, inputs, actual, book, replayed) else finding
    if ops.is_nearest_resize(node):
        return resize.misread(node, inputs, actual[0], replayed[0])
    divides = node.op in steps.DIVIDING and steps.is_step(node, inputs)
    if divides and (flip := boundaries.own_flips(trail, inputs, actual, replayed)):
        return flip
    if node.op == "TopK" and not node.attributes.get("sorted", 1):
        axis = node.attributes.get("axis", -1)
        if all(np.array_equal(np.sort(a, axis), np.sort(b, axis)) for a, b in zip(actual, replayed, strict=True)):
            return Finding("reference", [node.name], "the same elements in another order, which sorted=0 allows")
    if node.op in ("DFT", "STFT") and _has_inexact_twiddles(actual[0], replayed[0]):
        message = "its sines and cosines come from the adapter, and are as inexact as WGSL permits"
        return Finding("amplifier", [node.name], message, size=finding.size, tensor=finding.tensor)
    flushed = [_flushed(value) for value in inputs]
    has_subnormals = any(new is not old for new, old in zip(flushed, inputs, strict=True))
    if has_subnormals and _agrees(trail, flushed, actual, (again := trail.evaluate(node, flushed)), again):
        return Finding("amplifier", [node.name], "the target flushes subnormal inputs to zero, as WGSL permits")
    if (book := by_the_book(node, inputs)) and _agrees(trail, inputs, actual, book, replayed):
        # If both agree with it, they err in opposite directions, each within its allowance.
        return None if _agrees(trail, inputs, replayed, book, replayed) else _cpu_is_off(finding)
    return finding


def _has_inexact_twiddles(actual: Array, replayed: Array) -> bool:
    """Their error leaks a little of the strongest bin into many others."""
    difference, precision = differences(actual, replayed), precision_of(actual)
    leaked = np.count_nonzero(difference > precision.base_ulps * precision.eps * _size(replayed))
    return bool(difference.max() <= precision.sine * np.abs(replayed).max() and 20 * leaked > difference.size + 20)


def _cpu_is_off(suspected: Finding) -> Finding:
    message = "ONNX's own implementation, in float64, sides with the target: ONNX Runtime's CPU kernel is off"
    return Finding("reference", suspected.nodes, message, size=suspected.size, tensor=suspected.tensor)


def _agrees(
    trail: Trail, inputs: Sequence[Value], actual: Sequence[Value], other: Sequence[Value], cpu: Sequence[Value]
) -> bool:
    """Whether `actual` is as near to `other` as it would have to be to the CPU's result."""
    node = trail.step
    for position, (got, wanted) in enumerate(zip(actual, other, strict=True)):
        if not node.outputs[position]:
            continue
        if not isinstance(got, np.ndarray) or got.shape != np.shape(wanted) or got.dtype.kind in "OSU":
            return False
        wanted = np.asarray(wanted, np.promote_types(got.dtype, np.float32) if is_float(got) else got.dtype)
        precision = precision_of(got, *inputs)
        if is_plain_rounding(node, got, wanted, local_error(got, wanted)[0], precision):
            continue
        if got.shape != np.shape(cpu[position]):
            return False
        if not (
            differences(got, wanted) <= allowance(node, inputs, position, cpu[position], precision, trail.evaluate)
        ).all():
            return False
    return True


def _flushed(value: Value) -> Value:
    if not is_float(value):
        return value
    subnormal = (np.abs(value) < precision_of(value).tiny) & (value != 0)
    return np.where(subnormal, value * 0, value) if subnormal.any() else value


def _size(tensor: Array) -> Array:
    return np.asarray(np.abs(tensor) + scale_of(tensor).typical)


def _tensors(value: Value) -> list[Array]:
    return value if isinstance(value, list) else [] if value is None else [value]
