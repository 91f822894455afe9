"""Sentences for outputs that are off, and for the nodes that magnify their error."""

import math
from collections.abc import Sequence

from ortdiff import evidence as facts
from ortdiff.report.sentences.faults import wrong_form
from ortdiff.report.sentences.values import measured
from ortdiff.results import OutputReport
from ortdiff.text import counted, figure, listed, percent, plain

_LAST_BITS = 1e-5  # of a float32 tensor's range


def gain(seen: facts.Gain) -> str:
    start = "with rounding noise added on the CPU, " * seen.simulated
    cause = "its own rounding"
    if seen.error_in:
        size = (
            "the last bits of its inputs" if seen.error_in < _LAST_BITS else f"{percent(seen.error_in)} in its inputs"
        )
        cause = f"an error {'in' if seen.error_in < _LAST_BITS else 'of'} {size}"
    result = f"puts its result off by {percent(seen.error_out)} of its range"
    if seen.error_out == math.inf:
        result = "gives its result a NaN, an infinity or another shape"
    reasons = {
        "step": "a value lay so near a step that rounding noise took it across",
        "angle": f"its argument reaches {figure(seen.value)}, so a small relative error shifts the phase",
        "divisor": f"it divides by values as small as {figure(seen.value)}",
        "cancellation": "nearly equal values cancel",
    }
    return f"{start}{cause} {result}" + (f"\n{reasons[seen.reason]}" if seen.reason else "")


def spoiled(seen: facts.Spoiled) -> str:
    name = seen.outputs[0] + seen.part
    if seen.nonfinite:
        text = f"{name} has {seen.nonfinite:,} NaN or infinite values that differ from the CPU's"
    elif seen.form:
        text = f"{name} has the {wrong_form(seen.form)}"
    elif seen.miss:
        value = "none" if seen.miss.value is None or math.isnan(seen.miss.value) else f"{seen.miss.value:.6g}"
        text = (
            f"{name} has {seen.miss.measure} {value}; "
            f"{'at least' if seen.miss.at_least else 'at most'} {seen.miss.bound:g} is required"
        )
    else:
        text = f"{name} is beyond tolerance: off by up to {figure(seen.atol)}, {percent(seen.error or 0)} of its range"
    real = len(seen.outputs) - seen.caches
    others = [listed(seen.outputs[1:real], 2)] if real > 1 else []
    others += [counted(seen.caches - (not real), "cache tensor")] if seen.caches > (not real) else []
    if seen.top_matches:
        text += f"; the top entry matches in {seen.top_matches[0]:,} of {counted(seen.top_matches[1], 'row')}"
    text += f"; also wrong: {' and '.join(others)}" if others else ""
    if seen.is_of_the_file:
        share = f"; {percent(seen.share)} of the error goes when these nodes are exact" if seen.share else ""
        return f"{text}\nthe cause is in the second model's file, which fails on any CPU too{share}"
    if seen.share is None and seen.out_of_reach:
        return text
    if seen.share is None:
        return f"{text}\nno finding explains it; the error starts, or grows, at these nodes"
    if seen.nonfinite and seen.follows_from:  # a large finite error may lie beneath
        return f"{text}\nthey go when these nodes are computed exactly"
    unexplained = "" if seen.follows_from else "no single finding explains it; "
    return f"{text}\n{unexplained}{percent(seen.share)} of the error goes when these nodes are computed exactly"


def caveats(outputs: Sequence[OutputReport]) -> list[str]:
    """What limits a verdict that passes."""
    ties = max((output.ties for output in outputs), default=0)  # several outputs tell of the same ones
    empty = [plain(output.name) for output in outputs if output.is_empty and not output.is_cache]
    said = [f"near-ties changed {counted(ties, 'decision')}"] * bool(ties)
    return said + [f"{listed(empty, 2)} {'was' if len(empty) == 1 else 'were'} empty"] * bool(empty)


def user_measures(output: OutputReport) -> list[str]:
    return [
        f"{plain(each.name)} {measured(each.worst)}" + f" at worst, {measured(each.mean)} on average" * (each.sets > 1)
        for each in output.user_measures
    ]


def diverged(rule: str, seen: facts.Diverged) -> str:
    off = f"the logits are {percent(seen.distance)} off" if seen.distance else "the logits hold a NaN or an infinity"
    start = f"at generated token {seen.token:,} {f'the target fails: {seen.error}' if seen.error else off}"
    if rule == "fault/carried-cache":
        return f"{start}\nit is right if the cache is read back after each step, and wrong if that stays on the GPU"
    return f"{start}\nno single step is wrong from the CPU's cache, so this builds up over the steps"
