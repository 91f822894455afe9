"""Sentences for a node that is wrong, or that fails."""

from ortdiff import evidence as facts
from ortdiff.report.sentences.values import how_many, number
from ortdiff.text import figure

_FAILURES = {
    "fault/crash": "the target crashed or hung",
    "fault/unsupported": "the target takes the node, and then says that it does not support it",
}


def wrong_values(rule: str, seen: facts.WrongValues) -> str:
    got, expected = number(seen.got), number(seen.expected)
    if rule == "reference/inexact":
        return f"the CPU gives {got} where the exact result is {expected}, which later nodes are compared with"
    if rule == "fault/not-finite":
        return f"{got} where the CPU has {expected}, in {how_many(seen.where)}"
    text = f"wrong values in {how_many(seen.where)}\nworst: {got}, expected {expected} from the same inputs"
    if seen.factor is not None and not round(seen.factor, 6):
        return f"{text}; on the whole they are zero, which no rounding explains"
    if seen.factor is not None:
        return f"{text}; on the whole they are {round(seen.factor, 6):.4g} times the CPU's, which no rounding explains"
    if abs(float(seen.got) - float(seen.expected)) <= seen.allowed:
        return f"{text}; together they scatter more than rounding does"
    return f"{text}; rounding explains at most {figure(seen.allowed)}" if seen.allowed else text


def wrong_form(seen: facts.WrongForm) -> str:
    if seen.what == "presence":
        return "the target returned no value" if seen.got == "none" else "the target returned a value, and the CPU none"
    what = "sequence length" if seen.what == "length" else seen.what
    return f"wrong {what}" + (f": {seen.got}, expected {seen.expected}" if seen.got else "")


def target_error(rule: str, seen: facts.TargetError) -> str:
    if rule == "output/no-outputs":
        return f"the {'second ' if seen.second_model else ''}model stops with an error on the target: {seen.error}"
    if rule in _FAILURES:
        return f"{_FAILURES[rule]}: {seen.error}"
    return f"the target failed {'at this node of the second model' if seen.second_model else 'here'}: {seen.error}"
