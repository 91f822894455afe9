"""What every format says about generated text. Tokens are counted from 1 here, and steps from 0 in the JSON."""

from ortdiff.results import Generation
from ortdiff.text import counted, figure, listed, percent, plain

_MOST_IDS = 64


def headline(generation: Generation) -> str:
    count, first, wrong = len(generation.reference), generation.first_difference, generation.first_wrong
    text = f"{counted(count, 'token')} on {plain(generation.on)}"
    if wrong is not None:
        parting = "the tokens still agree" if first is None else f"the texts part at token {first + 1:,}"
        error = generation.errors[wrong]
        return f"{text}: wrong from token {wrong + 1:,}, where {_logits(error)}; {parting}"
    largest = max((error or 0.0 for error in generation.errors), default=0.0)
    agreement = "the same as on the CPU" if first is None else "the same as on the CPU but for near-ties"
    return f"{text}, {agreement}; " + (
        f"the logits are at most {percent(largest)} off" if largest else "so are the logits"
    )


def texts(generation: Generation) -> list[tuple[str, str]]:
    """Who wrote what. Without a tokenizer, the ids."""
    own = _quoted(generation.reference_text, generation.reference)
    if generation.first_difference is None:
        return [("both", own)]
    return [("CPU", own), ("target", _quoted(generation.target_text, generation.target))]


def details(generation: Generation) -> list[str]:
    lines = []
    if ties := [f"{tie.step + 1:,} (by {figure(tie.margin)})" for tie in generation.near_ties]:
        lines.append(f"near-ties at token {listed(ties)}: the target went on with the CPU's token")
    if far := generation.far:
        lines.append(f"{'wrong' if far.is_wrong else 'right'} at position {far.position:,}, where {_logits(far.error)}")
    return lines


def lines(generation: Generation) -> list[str]:
    return [headline(generation), *(f"{who}: {text}" for who, text in texts(generation)), *details(generation)]


def _logits(error: float | None) -> str:
    if error is None:
        return "the logits are NaN, infinite or missing"
    return f"the logits are {percent(error)} off" if error else "the logits are the CPU's"


def _quoted(text: str | None, ids: list[int]) -> str:
    return f'"{plain(text)}"' if text else listed([*map(str, ids)], _MOST_IDS) or "nothing"
