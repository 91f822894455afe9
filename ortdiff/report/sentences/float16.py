"""Sentences for what float16 loses, or would lose."""

from ortdiff import evidence as facts
from ortdiff.report.sentences.values import number
from ortdiff.text import figure

FLOAT16_END = "float16 ends at 65,504"
UNFIT = {
    "overflow": "overflows, reaching {}",
    "whole-numbers": "rounds whole numbers up to {}",
    "underflow": "underflows, reaching only {}",
    "zero-operand": "needs an operand of {}, which becomes zero",
    "sum-overflow": "has a running sum that overflows, reaching {}",
    "sum-stall": "sums {} terms, which stalls",
}


def lossy_sum(rule: str, seen: facts.LossySum) -> str:
    terms, expected = f"{seen.terms:,} terms" if seen.terms else "terms", figure(float(seen.expected))
    is_foreseen = rule.startswith("hazard")
    start = (
        f"a runtime that sums its {terms} in float16" if is_foreseen else f"the target sums its {terms} in float16 and"
    )
    if rule.endswith("overflow"):
        reach = f"the running sum can reach {figure(seen.peak)}, and " if seen.peak else ""
        outcome = f"the result, {expected}, would fit" if is_foreseen else f"it gets {number(seen.got)}, not {expected}"
        return f"{start} overflows: {reach}{FLOAT16_END}; {outcome}"
    return f"{start} gets {figure(float(seen.got))}; the exact result is {expected}"


def loss(rule: str, seen: facts.Loss) -> str:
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
        case "hazard/inner-overflow":
            return (
                f"values inside it, such as attention scores, reach {figure(seen.peak)}, and {FLOAT16_END}: "
                "a kernel that holds them in float16 gives NaN"
            )
        case "hazard/flushed":
            return (
                f"an input of {figure(seen.peak)} is below 6.1e-5, which a GPU may take for zero "
                f"in float16: the result, {expected}, would become {got}"
            )
        case "precision/divisor" | "hazard/divisor":
            outcome = "it gets" if rule.startswith("precision") else "a GPU may get"
            return (
                f"it divides by {figure(seen.peak)}, and WGSL's float16 division holds only from 6.1e-5 to 16,384: "
                f"{outcome} {got} in place of {expected}"
            )
        case "hazard/one-pass-variance":
            return (
                f"the mean, {figure(seen.peak)}, dwarfs the spread: a variance "
                f"taken in one pass is {got}, not {expected}"
            )
    return f"its formula loses the result in float16: {got} in place of {expected}"
