"""The one place where a finding becomes a sentence."""

import json
import math
from collections.abc import Mapping

from ortdiff import evidence as facts
from ortdiff.evidence import Evidence, Number, Where
from ortdiff.findings import Cause, Finding, Remark, Reproducer, SecondOpinion, Setting, Workaround
from ortdiff.text import counted, figure, listed, percent

_MEANS = ("ReduceMean", "Mean", "AveragePool", "GlobalAveragePool")
_FLOAT16_END = "float16 ends at 65,504"


def message(finding: Finding) -> str:
    text = _describe(finding.rule, finding.evidence)
    if finding.rule == "hazard/float16-unfit":
        return f"{counted(len(finding.nodes), 'node')} would not survive float16\nthe first, {finding.nodes[0]}, {text}"
    if finding.after_sets:
        return f"right on a fresh session, but wrong after an earlier run on the same one: {text}"
    return f"only as shipped, and not with every tensor exposed: {text}" if finding.only_as_shipped else text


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
            return _second_opinion(said)
        case Workaround():
            return _workaround(said)
        case Reproducer(folder=None):
            return f"no reproducer: {said.problem}"
    parts = [
        counted(said.nodes, "node"),
        *[counted(said.runs, "run")] * (said.runs > 1),
        f"{-(-said.size // 1000):,} kB",
    ]
    values = f"it holds your values of {listed(said.own_values, 2)}" if said.own_values else "its values are random"
    return f"reproducer: {said.folder} ({', '.join(parts)}, seen to fail again); {values}"


def number(value: "Number | None") -> str:
    """The shortest text that identifies the value in its own type: 299.99997, 300."""
    text = str(value).removesuffix(".0")
    return f"{float(text):.0f}" if "e+0" in text else text


def how_many(where: Where) -> str:
    if where.total == 1:
        return "its one element"
    return f"{where.count:,} of {where.total:,} elements, first at {list(where.first)}"


def _describe(rule: str, seen: Evidence) -> str:
    match seen:
        case facts.WrongValues() | facts.WrongForm() if rule in _EXCUSED:
            return _EXCUSED[rule]
        case facts.WrongValues():
            return _wrong_values(rule, seen)
        case facts.WrongForm():
            return _wrong_form(seen)
        case facts.TargetError():
            return _target_error(rule, seen)
        case facts.Refused():
            return f"the runtime refuses to load the file, so ortdiff compared an adapted copy: {seen.error}"
        case facts.ChangedRandom():
            return f"the second model draws from {seen.got}, and the first from {seen.expected}"
        case facts.Overflow() if rule == "hazard/overflow":
            return f"its values reach {figure(seen.peak)} in {how_many(seen.where)}, and {_FLOAT16_END}"
        case facts.Overflow():
            text = f"overflows float16: values reach {figure(seen.peak)}, beyond 65,504, in {how_many(seen.where)}"
            return text + "\nthis looks like a score plus a mask of -65,504; a mask of -1e4 leaves room" * seen.is_mask
        case facts.LossySum():
            return _lossy_sum(rule, seen)
        case facts.Loss():
            return _loss(rule, seen)
        case facts.Rounding():
            what = f"sums {seen.terms:,} terms in float16" if seen.terms else "computes in float16"
            return f"{' with '.join(seen.ops)} {what} on the target, and the outputs cannot bear the rounding"
        case facts.Flip():
            return _flip(rule, seen)
        case facts.Sample():
            return _sample(rule, seen)
        case facts.Beyond():
            return _beyond(rule, seen)
        case facts.Unfit():
            return _UNFIT[seen.why].format(figure(seen.value))
        case facts.Gain():
            return _gain(seen)
        case facts.Unstable():
            return (
                f"the model is unstable from here: {listed(seen.outputs, 2)} is "
                f"{percent(seen.error)} off on the target, "
                f"and {percent(seen.floor)} on the CPU under float32 rounding noise "
                "alone\nso the target is as right as a CPU"
            )
        case facts.Elements():
            return _ELEMENTS[rule].format(how_many(seen.where))
        case facts.Spoiled():
            return _spoiled(seen)
        case facts.Diverged():
            return _diverged(rule, seen)
        case facts.OnCpu():
            which = listed([op if count == 1 else f"{op} ×{count:,}" for op, count in seen.ops], limit=12)
            return f"ran on the CPU, with the target's inputs, so no kernel was checked: {which}"
    first = f"; the first has atol {figure(seen.first_atol)}" if seen.first_atol else ""
    return f"these are beyond tolerance, of {counted(seen.nodes, 'node')}{first}"


def _wrong_values(rule: str, seen: facts.WrongValues) -> str:
    got, expected = number(seen.got), number(seen.expected)
    if rule == "fault/not-finite":
        return f"{got} where the CPU has {expected}, in {how_many(seen.where)}"
    text = f"wrong values from its own inputs in {how_many(seen.where)}\nworst: {got}, expected {expected}"
    if seen.factor is not None:
        return f"{text}; on the whole they are {round(seen.factor, 6):.4g} times the CPU's, which no rounding explains"
    if abs(float(seen.got) - float(seen.expected)) <= seen.allowed:
        return f"{text}; together they scatter more than rounding does"
    return f"{text}; rounding explains {figure(seen.allowed)}"


def _wrong_form(seen: facts.WrongForm) -> str:
    if seen.what == "presence":
        return "the target returned no value" if seen.got == "none" else "the target returned a value, and the CPU none"
    what = "sequence length" if seen.what == "length" else seen.what
    return f"wrong {what}" + (f": {seen.got}, expected {seen.expected}" if seen.got else "")


def _target_error(rule: str, seen: facts.TargetError) -> str:
    if rule == "output/no-outputs":
        return f"the {'second ' if seen.second_model else ''}model stops with an error on the target: {seen.error}"
    if seen.once:
        return f"the target failed once between these nodes, and not after a restart: {seen.error}"
    return f"the target failed {'at this node of the second model' if seen.second_model else 'here'}: {seen.error}"


def _lossy_sum(rule: str, seen: facts.LossySum) -> str:
    terms, expected = f"{seen.terms:,} terms" if seen.terms else "terms", figure(float(seen.expected))
    is_foreseen = rule.startswith("hazard")
    start = (
        f"a runtime that sums its {terms} in float16" if is_foreseen else f"the target sums its {terms} in float16 and"
    )
    if rule.endswith("overflow"):
        reach = f"the running sum can reach {figure(seen.peak)}, and " if seen.peak else ""
        outcome = f"the result, {expected}, would fit" if is_foreseen else f"it gets {number(seen.got)}, not {expected}"
        return f"{start} overflows: {reach}{_FLOAT16_END}; {outcome}"
    return f"{start} gets {figure(float(seen.got))}; the exact result is {expected}"


def _loss(rule: str, seen: facts.Loss) -> str:
    got, expected = figure(float(seen.got)), figure(float(seen.expected))
    match rule:
        case "precision/whole-numbers":
            return (
                "float16 holds whole numbers only up to 2,048, and these reach "
                f"{figure(seen.peak)}: {expected} becomes {got}"
            )
        case "precision/underflow":
            return f"underflows float16: its largest value is {figure(seen.peak)}, and full precision ends at 6.1e-5"
        case "precision/flushed":
            return (
                f"the target takes float16 inputs below 6.1e-5 for zero, as WGSL permits: {got} in place of {expected}"
            )
        case "hazard/flushed":
            return (
                f"{figure(seen.peak)} is below 6.1e-5, which a GPU may take for zero "
                f"in float16: {expected} would become {got}"
            )
        case "hazard/one-pass-variance":
            return (
                f"the mean, {figure(seen.peak)}, dwarfs the spread: a variance "
                f"taken in one pass is {got}, not {expected}"
            )
    return f"its formula loses the result in float16: {got} in place of {expected}"


def _flip(rule: str, seen: facts.Flip) -> str:
    outcome = (
        f"{seen.step} gave {number(seen.got)}{' elements' * (seen.step == 'Range')}, expected {number(seen.expected)}"
    )
    if rule == "reference/float16-tie":
        return (
            f"{how_many(seen.where)}, are near-ties: {seen.step} gave {number(seen.got)}, as it does when each node "
            f"rounds to float16; the reference, in float32, has {number(seen.expected)}"
        )
    exact, result, expression = number(seen.exact), number(seen.result), _expression(seen)
    if rule.startswith("hazard"):
        if seen.source == seen.step:
            cause = f"{expression} is {exact}; a GPU that is one ULP off lands on the other side"
        elif seen.exact is None:
            cause = f"WGSL lets {seen.source} be a few ULP off, which is enough to change the result"
        else:
            cause = (
                f"{expression} = {exact} on the CPU; WGSL allows {result} or a few "
                f"ULP more, and {seen.step} may then flip"
            )
        return f"{seen.step} is on a boundary in {how_many(seen.where)}\n{cause}"
    # A value with few digits is the exact one; the CPU's others are rounded too.
    on_cpu = f"exactly {exact}" if len(exact.partition(".")[2]) <= 3 else f"{exact} on the CPU"
    cause = f"{expression} is {exact}" if seen.source == seen.step else f"{expression} = {result} here, {on_cpu}"
    start = "noise crossed a boundary by chance in" if rule == "amplifier/chance-flip" else "flipped"
    return f"{start} {how_many(seen.where)}\n{cause}; {outcome}"


def _expression(seen: facts.Flip) -> str:
    operands = [number(operand) for operand in seen.operands]
    if seen.source in _MEANS:
        return f"the mean of {int(float(seen.operands[0])):,} values" if operands else "the mean"
    if seen.source in ("Div", "Reciprocal", "Mod"):
        return " / ".join(["1", *operands][-2:])
    if "Quantize" in seen.source:
        return f"{''.join(operands)} / the scale"
    named = {
        "": "the operand",
        "ReduceL2": "the norm",
        "Softmax": "a probability",
        "GridSample": "a grid point's coordinate",
    }
    return named.get(seen.source) or f"{seen.source.lower()}({', '.join(operands)})"


def _sample(rule: str, seen: facts.Sample) -> str:
    quotient = f"{seen.index} / {seen.divisor:.8g} = " if seen.divisor else ""
    mapping = f"index {seen.index:,} of axis {seen.axis} maps to {quotient}{seen.coordinate:.7g}"
    if rule == "hazard/resize":
        return (
            f"{how_many(seen.where)}, may read the wrong sample\n{seen.lengths[0]:,} → {seen.lengths[1]:,}: {mapping} "
            f"exactly; a GPU's division may miss that and read sample {seen.read}, not {seen.meant}"
        )
    values = f"{number(seen.got)}, expected {number(seen.expected)}"
    reading = f"{mapping}; the target read sample {seen.read:,}, not {seen.meant:,}: {values}"
    what = "read the neighbouring sample" if rule == "boundary/resize" else "are wrong, and rounding cannot explain it"
    return f"{how_many(seen.where)}, {what}\n{reading if seen.axis is not None else f'the target gave {values}'}"


def _beyond(rule: str, seen: facts.Beyond) -> str:
    value, limit = figure(seen.value), figure(seen.limit)
    match rule:
        case "hazard/large-angle":
            return f"its argument reaches {value}; WGSL promises {seen.op.lower()} only on [-π, π]"
        case "hazard/int64":
            return f"its int64 values reach {value}; WebGPU runtimes compute with 32-bit integers, and drop the rest"
        case "hazard/float16-index":
            return (
                f"its positions reach {value}; in float16, as runtimes may compute "
                f"them, they are exact only up to {limit}"
            )
        case "hazard/binding-size":
            return (
                f"a tensor of {seen.value / 2**20:,.0f} MiB; WebGPU promises only "
                f"{seen.limit / 2**20:,.0f} MiB for one, "
                "and over a device's limit a runtime fails or returns wrong values"
            )
        case "hazard/buffer-count":
            return (
                f"this {seen.op} needs {value} buffers at once; WebGPU promises "
                f"only {limit}, and some devices have no more"
            )
    return f"this {seen.op} needs {value} workgroups in one dimension; WebGPU promises only {limit}"


def _gain(seen: facts.Gain) -> str:
    start = "with rounding noise added on the CPU, " * seen.simulated
    inputs = (
        f"its inputs are off by {percent(seen.error_in)} of their range" if seen.error_in else "its inputs are right"
    )
    result = f"its result is off by {percent(seen.error_out)}"
    if seen.error_out == math.inf:
        result = "its result has a NaN, an infinity or another shape"
    reasons = {
        "step": "noise crossed a boundary by chance",
        "angle": f"its argument reaches {figure(seen.value)}, so a last-bit error shifts the phase",
        "divisor": f"it divides by values as small as {figure(seen.value)}",
        "cancellation": "nearly equal values cancel",
    }
    return f"{start}{inputs}, and {result}, though it computes correctly" + (
        f"\n{reasons[seen.reason]}" if seen.reason else ""
    )


def _spoiled(seen: facts.Spoiled) -> str:
    name = seen.outputs[0]
    if seen.nonfinite:
        text = f"{name} has {seen.nonfinite:,} NaN or infinite values that differ from the CPU's"
    elif seen.form:
        text = f"{name} has the {_wrong_form(seen.form)}"
    elif seen.miss:
        value = "none" if seen.miss.value is None else f"{seen.miss.value:.6g}"
        text = (
            f"{name} has {seen.miss.measure} {value}; "
            f"{'at least' if seen.miss.at_least else 'at most'} {seen.miss.bound:g} is required"
        )
    else:
        text = f"{name} is beyond tolerance: off by up to {figure(seen.atol)}, {percent(seen.error or 0)} of its range"
    if seen.top_matches:
        text += f"; the top entry matches in {seen.top_matches[0]:,} of {counted(seen.top_matches[1], 'row')}"
    real = len(seen.outputs) - seen.caches
    others = [listed(seen.outputs[1:real], 2)] if real > 1 else []
    others += [counted(seen.caches - (not real), "cache tensor")] if seen.caches > (not real) else []
    text += f"; so are {' and '.join(others)}" if others else ""
    if seen.follows_from:
        return (
            f"{text}\nit follows from the {' and '.join(seen.follows_from)} findings: with their "
            f"nodes exact, {percent(seen.share)} of the error goes"
        )
    if seen.share is not None:
        return (
            f"{text}\nno single finding explains it; with the nodes named "
            f"exact, {percent(seen.share)} of the error goes"
        )
    return f"{text}\nno finding explains it; the error starts, or grows, at the nodes named"


def _diverged(rule: str, seen: facts.Diverged) -> str:
    off = f"the logits are {percent(seen.distance)} off" if seen.distance else "the logits hold a NaN or an infinity"
    start = f"at generated token {seen.token:,} {f'the target fails: {seen.error}' if seen.error else off}"
    if rule == "fault/carried-cache":
        return f"{start}\nit is right if the cache is read back after each step, and wrong if that stays on the GPU"
    return f"{start}\nno single step is wrong from the CPU's cache, so this builds up over the steps"


def _second_opinion(opinion: SecondOpinion) -> str:
    match opinion.result:
        case "unavailable":
            return f"no second opinion: {opinion.detail}"
        case "no-kernel":
            return "second opinion: none, since ortdiff has no kernel of its own for this"
        case "off":
            return (
                "second opinion: ortdiff's own kernel is off as well on "
                f"{opinion.detail}: suspect the arithmetic, not the runtime"
            )
    text = f"second opinion: ortdiff's own kernel is right on the same inputs ({opinion.detail}): a bug in the runtime"
    return text if opinion.same_adapter else f"{text}, or else in the driver that it ran on"


def _workaround(found: Workaround) -> str:
    def in_words(atol: float | None) -> str:
        return "an error" if atol is None else "NaN or a wrong shape" if atol == math.inf else f"atol {figure(atol)}"

    figures, label = f"{in_words(found.before)} before, {in_words(found.after)} after", _setting(found.tried[0])
    if found.result == "repairs":
        return f"workaround: {label} repairs the outputs: {figures}"
    if found.result == "helps":
        return f"partial workaround: {label} helps, though the outputs stay beyond tolerance: {figures}"
    kinds = {"the nodes on the CPU": "on_cpu", "lower optimization levels": "optimization"}
    tried = [words for words, field in kinds.items() if any(getattr(setting, field) for setting in found.tried)]
    tried += [_setting(setting) for setting in found.tried if setting.provider_options]
    return f"no workaround found; tried {', '.join(tried)}"


def _setting(setting: Setting) -> str:
    parts = [f"{key}={value}" for key, value in setting.provider_options.items()]
    if setting.on_cpu:
        unnamed = " (once the nodes bear these names in the file)" * setting.needs_names
        parts.append(f"forceCpuNodeNames {json.dumps(setting.on_cpu, ensure_ascii=False)}{unnamed}")
    if setting.optimization:
        parts.append(f"optimization level {setting.optimization}")
    return " with ".join(parts)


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
    "hazard/cast-range": "{}, do not fit the integer type; ONNX leaves the result open, and x86, ARM and GPUs differ",
}
_UNFIT = {
    "overflow": "overflows, reaching {}",
    "whole-numbers": "rounds whole numbers up to {}",
    "underflow": "underflows, reaching only {}",
    "zero-operand": "needs an operand of {}, which becomes zero",
    "sum-overflow": "has a running sum that overflows, reaching {}",
    "sum-stall": "sums {} terms, which stalls",
}
