"""Is one node's kernel wrong, given the very inputs that the target had?"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ortdiff.evidence import Elements, Loss, WrongForm, WrongValues
from ortdiff.judge import boundaries, division, losses, ops, resize, steps
from ortdiff.judge.allowance import check, is_plain_rounding
from ortdiff.judge.compare import tensors_in, wrong_form
from ortdiff.judge.formulas import FORMULAS
from ortdiff.judge.freedom import free_elements
from ortdiff.judge.inexact_cpu import far_apart, inexact_cpu
from ortdiff.judge.metrics import differences, identical, largest_finite, local_error
from ortdiff.judge.observation import Charge, Cpu, Observation, Ruling, charge, operands, where
from ortdiff.judge.scale import scale_of
from ortdiff.judge.sums import Checked
from ortdiff.judge.tolerance import Tolerance
from ortdiff.judge.trail import Trail
from ortdiff.judge.wgsl import FLOAT16, FLOAT32, Precision, is_float, precision_of
from ortdiff.model.graph import Array, Node

_SINE_ERROR = {"float32": 2**-11, "float16": 2**-7, "bfloat16": 2**-7}


def judge_kernel(observation: Observation, trail: Trail, cpu: Cpu) -> Ruling:
    kernel = _Kernel(observation, cpu)
    is_after_nan = observation.history.error_in == math.inf  # which a look ahead could not know
    ruling = observation.first_look if observation.first_look and not is_after_nan else kernel.look()
    verdict = kernel.second_thoughts(ruling.fault, trail) if ruling.fault else next(iter(ruling.charges), None)
    may_be_far_apart = ruling.fault or ruling.inconclusive or observation.history.feeds_divisor
    is_permitted = verdict is None or verdict.finding.rule == "amplifier/inexact-sines"
    if is_permitted and may_be_far_apart and (inexact := kernel.inexact_cpu()):
        return replace(ruling, charges=[inexact], inconclusive=False, trusts_book=True)
    is_cpu_off = verdict is not None and verdict.finding.kind == "reference"
    return replace(ruling, charges=[verdict] if verdict else [], trusts_target=is_cpu_off)


def first_look(observation: Observation, cpu: Cpu) -> Ruling:
    """All that is suspect. It needs nothing of the node's past."""
    return _Kernel(observation, cpu).look()


def wrong_values(nodes: Sequence[Node], name: str, actual: Array, cpu: Array, found: Checked) -> Charge:
    assert found.wrong is not None
    share, stray = local_error(actual, cpu)[1], found.wrong & np.isnan(differences(actual, cpu))
    rule, shown = ("fault/not-finite", stray) if stray.any() else ("fault/wrong-values", found.wrong)
    worst = int(stray.argmax()) if stray.any() else found.worst
    evidence = WrongValues(where(shown), actual.flat[worst], cpu.flat[worst], found.allowed, found.factor)
    size = share if math.isfinite(share) else 1.0
    return charge(rule, nodes, evidence, "avoid-kernel", size=size, tensor=name, wrong=found.wrong)


def misshapen(nodes: Sequence[Node], name: str, form: WrongForm) -> Charge:
    return charge("fault/wrong-form", nodes, form, "avoid-kernel", size=1.0, tensor=name)


class _Kernel:
    def __init__(self, observation: Observation, cpu: Cpu) -> None:
        self._seen, self._cpu, self._node = observation, cpu, observation.nodes[-1]
        self._replays = observation.replayed or {}
        self._inputs = operands(self._node.inputs, observation.actual)
        self._actual = operands(self._node.outputs, observation.actual)
        self._replayed = operands(self._node.outputs, self._replays)
        self._free: Mapping[str, Array] = {}
        self._errors: dict[str, float] = {}
        self._inconclusive = False

    def look(self) -> Ruling:
        self._free = free_elements(self._node, self._inputs, self._replayed)
        found: list[Charge] = []
        for name in self._seen.seen:
            got, wanted = self._seen.actual.get(name), self._replays[name]
            if form := wrong_form(got, wanted):
                found.append(misshapen([self._node], name, form))
                continue
            for first, second in zip(tensors_in(got), tensors_in(wanted), strict=True):
                found += filter(None, [self._tensor(name, first, second)])
        return Ruling(found, self._errors, self._inconclusive, self._free)

    def _precision(self, actual: Array) -> Precision:
        if self._seen.coarseness.other_weights and self._seen.coarseness.precision is not FLOAT32:
            return self._seen.coarseness.precision
        return precision_of(actual) if self._node.op in ops.CASTING else precision_of(actual, *self._inputs)

    def _tensor(self, name: str, actual: Array, cpu: Array) -> Charge | None:
        node, precision = self._node, self._precision(actual)
        if name in self._free:
            actual = np.where(self._free[name], cpu.astype(actual.dtype), actual)
        if identical(actual, cpu):
            return None
        if cpu.dtype.kind in "OSU":
            return misshapen([node], name, WrongForm("strings", "", ""))
        is_half, unfit = precision is FLOAT16 and is_float(actual), None
        if is_half and self._seen.coarseness.other_weights:
            cpu = losses.with_clamped_masks(cpu, actual)
        largest, share = local_error(actual, cpu)
        self._errors[name] = max(self._errors.get(name, 0.0), share if share == share else math.inf)
        if is_half and not largest < 64 and (lost := losses.overflowed(actual, cpu)).any():  # two ULP, up there
            unfit, actual = losses.overflow([node], name, cpu, lost), np.where(lost, cpu, actual)
            largest, share = local_error(actual, cpu)
        if is_half and (off := division.unbounded(node, self._inputs, actual, cpu, self._cpu.evaluate)) is not None:
            unfit = unfit or division.lost_quotient(node, self._inputs, actual, cpu, off, self._cpu.evaluate)
            actual = np.where(off, cpu, actual)
            largest, share = local_error(actual, cpu)
        if largest != largest and self._seen.history.error_in == math.inf:  # WGSL may make anything of a stray NaN
            actual = np.where(np.isnan(differences(actual, cpu)), cpu, actual)
            largest, share = local_error(actual, cpu)
        found = Checked()
        is_lost = is_half and share > 0.5  # all of it may be below what float16 flushes, and still have another cause
        if is_lost or not is_plain_rounding(node, actual, cpu, largest, precision):
            found = check(node, self._inputs, node.outputs.index(name), actual, cpu, precision, self._cpu.evaluate)
            if found.wrong is not None:
                return wrong_values([node], name, actual, cpu, found)
            self._inconclusive |= is_float(cpu) and _could_hide_a_fault(actual, cpu, share, precision)
        if unfit or not is_half:
            return unfit
        return losses.loss(node, name, actual, cpu, (largest, share), found)

    def second_thoughts(self, suspected: Charge, trail: Trail) -> Charge | None:
        """What a suspected fault turns out to be: a flip, a permitted difference, the CPU's error, or a fault."""
        node, inputs, actual, replayed = self._node, self._inputs, self._actual, self._replayed
        finding = suspected.finding
        cpu_is_off = replace(suspected, finding=replace(finding, rule="reference/cpu-kernel", fix=None))
        if finding.rule == "fault/wrong-form":
            book = self._cpu.by_the_book(node, inputs)
            return cpu_is_off if book and self._agrees(inputs, actual, book) else suspected
        if ops.is_nearest_resize(node):
            return resize.misread(node, inputs, actual[0], replayed[0])
        divides = node.op in steps.DIVIDING and steps.is_step(node, inputs)
        if divides and (flip := boundaries.own_flips(trail, inputs, actual, replayed)):
            return flip
        if node.op == "TopK" and not node.attributes.get("sorted", 1):
            return _unsorted(node, inputs[0], actual, replayed) or suspected
        if node.op in ("DFT", "STFT") and _has_inexact_twiddles(actual[0], replayed[0]):
            return replace(suspected, finding=replace(finding, rule="amplifier/inexact-sines", fix=None))
        flushed = [_flushed(value) for value in inputs]
        has_subnormals = any(new is not old for new, old in zip(flushed, inputs, strict=True))
        if has_subnormals and self._agrees(flushed, actual, self._cpu.evaluate(node, flushed)):
            return self._flushing(suspected)
        # A formula has been held to WGSL's own bounds, and a large product takes minutes by the book.
        is_settled = (node.op in FORMULAS or node.op in ops.PRODUCTS) and precision_of(*actual) is not FLOAT32
        if not is_settled and (book := self._cpu.by_the_book(node, inputs)) and self._agrees(inputs, actual, book):
            # If both agree with it, they err in opposite directions, each within its allowance.
            return None if self._agrees(inputs, replayed, book) else cpu_is_off
        return suspected

    def inexact_cpu(self) -> Charge | None:
        node, actual, replayed = self._node, self._actual[0], self._replayed[0]
        if actual.dtype != np.float32 or self._precision(actual) is not FLOAT32 or actual is replayed:
            return None
        return inexact_cpu(node, self._inputs, actual, replayed, self._cpu, self._seen.history.feeds_divisor)

    def _flushing(self, suspected: Charge) -> Charge | None:
        finding = suspected.finding
        assert isinstance(finding.evidence, WrongValues) and finding.tensor
        position = self._node.outputs.index(finding.tensor)
        actual, exact = self._actual[position], self._replayed[position]
        if precision_of(*self._inputs) is FLOAT32:
            return replace(suspected, finding=replace(finding, rule="amplifier/flushed", fix=None))
        if Tolerance(precision=precision_of(*self._inputs)).holds(actual, exact):
            return None
        evidence = Loss(finding.evidence.got, finding.evidence.expected, largest_finite(exact))
        return charge("precision/flushed", [self._node], evidence, "float32", size=finding.size, tensor=finding.tensor)

    def _agrees(self, inputs: Sequence[Array], actual: Sequence[Array], other: Sequence[Array]) -> bool:
        """Whether `actual` is as near to `other` as it would have to be to the CPU's result."""
        node = self._node
        for position, (got, wanted) in enumerate(zip(actual, other, strict=True)):
            if node.outputs[position] not in self._seen.seen:
                continue
            if got.shape != wanted.shape or got.dtype.kind in "OSU":
                return False
            if not got.size:
                continue
            wanted = np.asarray(wanted, np.promote_types(got.dtype, np.float32) if is_float(got) else got.dtype)
            precision = self._precision(got)
            if is_plain_rounding(node, got, wanted, local_error(got, wanted)[0], precision):
                continue
            cpu = self._replayed[position]
            if got.shape != cpu.shape:
                return False
            if is_float(got) and node.op not in FORMULAS and inputs is self._inputs:
                got, wanted = (
                    np.asarray(cpu + (got - wanted)),
                    cpu,
                )  # the allowance is worked out around the CPU's result
            if check(node, inputs, position, got, wanted, precision, self._cpu.evaluate).wrong is not None:
                return False
        return True


def _could_hide_a_fault(actual: Array, cpu: Array, share: float, precision: Precision) -> bool:
    """float16's large errors are findings of their own."""
    return precision is FLOAT32 and share > FLOAT32.base_ulps * FLOAT32.eps and bool(far_apart(actual, cpu).any())


def _unsorted(node: Node, data: Array, actual: Sequence[Array], replayed: Sequence[Array]) -> Charge | None:
    """Any order is right, so long as each value stays with its index."""
    axis = node.attributes.get("axis", -1)
    pairs = [(a, b) for a, b in zip(actual, replayed, strict=True) if b.size]
    if not all(np.array_equal(np.sort(a, axis), np.sort(b, axis)) for a, b in pairs):
        return None
    if len(pairs) == 2 and (apart := differences(actual[0], np.take_along_axis(data, actual[1], axis)) != 0).any():
        return charge("fault/mispaired", [node], Elements(where(apart)), "avoid-kernel", size=1.0)
    return charge("reference/order", [node], Elements(where(pairs[0][0] != pairs[0][1])))


def _has_inexact_twiddles(actual: Array, replayed: Array) -> bool:
    """Their error leaks a little of the strongest bin into many others."""
    difference, precision = differences(actual, replayed), precision_of(actual)
    leaked = np.count_nonzero(difference > precision.base_ulps * precision.eps * _size(replayed))
    is_small = difference.max() <= _SINE_ERROR[precision.name] * np.abs(replayed).max()
    return bool(is_small and 20 * leaked > difference.size + 20)


def _flushed(value: Array) -> Array:
    if not is_float(value):
        return value
    subnormal = (np.abs(value) < precision_of(value).tiny) & (value != 0)
    return np.where(subnormal, value * 0, value) if subnormal.any() else value


def _size(tensor: Array) -> Array:
    return np.asarray(np.abs(tensor) + scale_of(tensor).typical)
