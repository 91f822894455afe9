"""Names and numbers as every report writes them."""

import difflib
import math
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

MAX_SUGGESTION_CANDIDATES = 200
LEAST_LIKENESS = 0.6  # difflib's own cutoff for a close match
SHORTEST_PART = 3  # a shorter word is part of too many names


def plain(text: str) -> str:
    """The text with escape codes, control characters and direction marks spelled out, so that nothing obeys them."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def prose(text: str) -> list[str]:
    """The lines of a message, which may quote a runtime or a model, made harmless."""
    return [plain(" ".join(line.split())) for line in text.split("\n") if line.strip()]


def figure(value: float | None) -> str:
    """Seven characters at most: 0, 78.7, 4,435, 3.3e-3."""
    if value is None:
        return "-"
    if value == 0 or not math.isfinite(value) or 0.1 <= abs(value) < 999.5:
        return f"{value:.3g}"
    if 999.5 <= abs(value) < 999_999.5:
        return f"{value:,.0f}"
    mantissa, exponent = f"{value:.1e}".split("e")
    return f"{mantissa}e{int(exponent)}"


def percent(share: float | None) -> str:
    """97%, 0.24%, 0.00031%, <0.0001%."""
    if share is None:
        return "-"
    if 0 < share < 1e-6:
        return "<0.0001%"
    return f"{100 * share:,.0f}%" if share >= 0.1 else f"{100 * share:.2g}%"


def shape_text(shape: Sequence[object] | None) -> str:
    return "-" if shape is None else "×".join(map(str, shape)) or "scalar"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def listed(items: Sequence[str], limit: int = 4) -> str:
    rest = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + rest


def role(name: str) -> str:
    """What the same node of every layer has in common: its name without the numbers."""
    return re.sub(r"(?<![A-Za-z]_)(?<!\d)\d+", "*", name)


def name_matches(name: str, glob: str) -> bool:
    """A name always matches itself, also where it holds brackets."""
    return name == glob or fnmatchcase(name, glob)


def closest(word: str, choices: Iterable[str]) -> str:
    """A clause that names the choice most like `word`, to end an error message with. Empty if none is like it."""
    word = word.lower()
    triples = {word[start : start + 3] for start in range(len(word))}

    def likeness(choice: str) -> tuple[bool, float]:
        is_part = len(word) >= SHORTEST_PART and word in choice.lower()
        forms = {choice.lower(), choice.lower().rpartition("/")[2]}  # people type the end of a node's name
        return is_part, max(difflib.SequenceMatcher(None, word[:200], form[:200]).ratio() for form in forms)

    # difflib is too slow for every node of a large model
    likely = sorted(choices, key=lambda choice: (-sum(map(choice.lower().__contains__, triples)), len(choice)))
    best = max(likely[:MAX_SUGGESTION_CANDIDATES], key=likeness, default=None)
    return "" if best is None or likeness(best) < (False, LEAST_LIKENESS) else f"; the closest is {best!r}"
