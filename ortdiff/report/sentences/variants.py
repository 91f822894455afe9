"""Sentences for what a converter or a quantiser did to a model."""

from ortdiff import evidence as facts
from ortdiff.report.sentences.values import number, share_of
from ortdiff.text import figure, listed, percent

_HOW = {
    "clipped": "clipped",
    "flushed": "too small for float16",
    "zeroed": "zero",
    "other": "different",
}


def changed(seen: facts.Mistyped | facts.ChangedConstant | facts.ChangedAttribute | facts.ChangedOps) -> str:
    match seen:
        case facts.Mistyped():
            return (
                f"no runtime loads the file: {seen.tensor} is {seen.got} where {seen.expected} is needed\n"
                "ortdiff compared a copy with the missing Casts"
            )
        case facts.ChangedConstant():
            values = f"{number(seen.expected)} became {number(seen.got)}"
            extent = f", in {share_of(seen.where)}; at worst" if seen.where.total > 1 else ":"
            return f"the constant {seen.name} is {_HOW[seen.how]} in the second model{extent} {values}"
        case facts.ChangedAttribute():
            got, expected = (text or "not set" for text in (seen.got, seen.expected))
            return f"its attribute {seen.name} is {expected} in the first model, and {got} in the second"
    return f"the second model has {listed(seen.got, 6) or 'no op'} in place of {listed(seen.expected, 6) or 'none'}"


def quantised(rule: str, seen: facts.Quantised | facts.Saturation) -> str:
    if isinstance(seen, facts.Saturation):
        where = "on x86 CPUs without VNNI" if rule.startswith("hazard") else "on this CPU, which lacks VNNI"
        return f"its products of uint8 and int8 saturate {where}: the result is {percent(seen.error)} off there"
    span, elements = f"{figure(seen.low)} to {figure(seen.high)}", share_of(seen.where)
    if rule.endswith("clipped"):
        return f"calibration covers only {span}, and clips {elements}, which reach {figure(seen.value)}"
    levels = f"one scale covers {span} in steps of {figure(seen.step)}"
    if rule.endswith("erased"):
        return f"{levels}, which erases {elements}: they reach only {figure(seen.value)}"
    return f"outliers take the range: {levels}, and {elements} are around {figure(seen.value)}"
