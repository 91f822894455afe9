"""The one place where a finding becomes a sentence."""

from collections.abc import Mapping

from ortdiff import evidence as facts
from ortdiff.evidence import Evidence
from ortdiff.findings import Cause, Finding, Remark, Reproducer, SecondOpinion, Workaround
from ortdiff.hunts import Appears, Needs
from ortdiff.report.sentences.application import received, wrong_input
from ortdiff.report.sentences.boundaries import beyond, flip, sample
from ortdiff.report.sentences.faults import target_error, wrong_form, wrong_values
from ortdiff.report.sentences.float16 import FLOAT16_END, UNFIT, loss, lossy_sum
from ortdiff.report.sentences.hunts import appears, needs
from ortdiff.report.sentences.outputs import diverged, gain, spoiled
from ortdiff.report.sentences.remarks import second_opinion, workaround
from ortdiff.report.sentences.values import how_many, noise_alone, share_of
from ortdiff.report.sentences.variants import changed, quantised
from ortdiff.text import counted, figure, listed, percent

_EXCUSED = {
    "reference/cpu-kernel": (
        "ONNX's own implementation, in float64, sides with the target: ONNX Runtime's CPU kernel is off"
    ),
    "amplifier/inexact-sines": "its sines and cosines come from the adapter, and are as inexact as WGSL permits",
    "amplifier/flushed": "the target flushes subnormal inputs to zero, as WGSL permits",
}
_ELEMENTS = {
    "fault/mispaired": "its values do not belong to its indices in {}",
    "reference/order": "the same elements in another order, which sorted=0 allows: {}",
    "reference/resize": "{}: the target reads the sample that exact arithmetic gives, and the CPU does not",
    "hazard/empty-angle": "{}: both operands of this atan2 are zero, or mere rounding noise, and 0/0 is NaN",
    "hazard/cast-range": "{}, do not fit the integer type; ONNX leaves the result open, and x86, ARM and GPUs differ",
}


def message(finding: Finding) -> str:
    text = _describe(finding.rule, finding.evidence)
    if finding.rule == "hazard/float16-unfit":
        return f"{counted(len(finding.nodes), 'node')} would not survive float16\nthe first, {finding.nodes[0]}, {text}"
    if finding.after_sets:
        return f"right on a fresh session, but wrong after an earlier run on the same one: {text}"
    return f"only as shipped, and not when the nodes run one by one: {text}" if finding.only_as_shipped else text


def observed(by_output: Mapping[int, Evidence]) -> str:
    """What a reproducer's run showed."""
    lines = (
        f"output {place}: {_describe('', seen)}" if place >= 0 else _describe("", seen)
        for place, seen in by_output.items()
    )
    return "\n".join(lines)


def remark(said: Remark) -> str:
    match said:
        case Cause():
            return f"likely cause: {_describe(said.rule, said.evidence)}"
        case SecondOpinion():
            return second_opinion(said)
        case Workaround():
            return workaround(said)
        case Needs():
            return needs(said)
        case Appears():
            return appears(said)
        case Reproducer(folder=None):
            return f"no reproducer: {said.problem}"
    parts = [
        counted(said.nodes, "node"),
        *[counted(said.runs, "run")] * (said.runs > 1),
        f"{-(-said.size // 1000):,} kB",
    ]
    values = f"it holds your values of {listed(said.own_values, 2)}" if said.own_values else "its values are random"
    parts.append("seen to fail again" if said.was_rerun else "not yet run on the device")
    return f"reproducer: {said.folder} ({', '.join(parts)}); {values}"


def _describe(rule: str, seen: Evidence) -> str:
    match seen:
        case facts.WrongValues() | facts.WrongForm() if rule in _EXCUSED:
            return _EXCUSED[rule]
        case facts.WrongValues() | facts.WrongForm() if rule == "fault/changed":
            return f"the second model computes something else here, on any CPU too: {_describe('', seen)}"
        case facts.Mistyped() | facts.ChangedConstant() | facts.ChangedAttribute() | facts.ChangedOps():
            return changed(seen)
        case facts.Quantised() | facts.Saturation():
            return quantised(rule, seen)
        case facts.WrongValues():
            return wrong_values(rule, seen)
        case facts.WrongForm():
            return wrong_form(seen)
        case facts.TargetError():
            return target_error(rule, seen)
        case facts.Refused():
            return f"the runtime refuses to load the file, so ortdiff compared an adapted copy: {seen.error}"
        case facts.ChangedRandom():
            return f"the second model draws from {seen.got}, and the first from {seen.expected}"
        case facts.Overflow() if rule == "hazard/overflow":
            return f"its values reach {figure(seen.peak)} in {share_of(seen.where)}, and {FLOAT16_END}"
        case facts.Overflow():
            text = (
                f"overflows float16, which ends at 65,504: values reach {figure(seen.peak)}, in {share_of(seen.where)}"
            )
            return text + "\nthis looks like a score plus a mask of -65,504; a mask of -1e4 leaves room" * seen.is_mask
        case facts.LossySum():
            return lossy_sum(rule, seen)
        case facts.Loss():
            return loss(rule, seen)
        case facts.Rounding():
            what = f"sums {seen.terms:,} terms in float16" if seen.terms else "computes in float16"
            return f"{' with '.join(seen.ops)} {what} on the target, which is too coarse for the outputs"
        case facts.Flip():
            return flip(rule, seen)
        case facts.Sample():
            return sample(rule, seen)
        case facts.Beyond():
            return beyond(rule, seen)
        case facts.Unfit():
            return UNFIT[seen.why].format(figure(seen.value))
        case facts.Gain():
            return gain(seen)
        case facts.Unstable():
            return (
                f"the model is unstable from here: {seen.outputs[0]} is "
                f"{percent(seen.error)} off on the target, "
                f"but on the CPU too {noise_alone(seen.floor)}, "
                "so the target is as right as a CPU"
            )
        case facts.Elements():
            return _ELEMENTS[rule].format(how_many(seen.where))
        case facts.Spoiled():
            return spoiled(seen)
        case facts.Diverged():
            return diverged(rule, seen)
        case facts.NotChecked():
            return f"kernels that users get were not run\nto check them: {seen.cure}"
        case facts.Received():
            return received(seen)
        case facts.WrongInput():
            return wrong_input(seen)
        case facts.OnCpu():
            which = listed([op if count == 1 else f"{op} ×{count:,}" for op, count in seen.ops], limit=12)
            return f"ran on the CPU, so the target's kernels for these were not checked: {which}"
    first = f"; the first is off by up to {figure(seen.first_atol)}" if seen.first_atol else ""
    return f"of the model's {counted(seen.nodes, 'node')}, these give tensors that are beyond tolerance{first}"
