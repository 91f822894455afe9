"""Shorten long names so that they can still be told apart."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable

from rich.cells import cell_len

from ortdiff.text import plain

WINDOWS = 3  # stretches of a name that may be kept besides its end


def short_names(names: Iterable[str], width: int) -> dict[str, str]:
    """A distinct, printable label of at most `width` cells for each name.

    A label is the name's end. Where several share that, the words in which they differ are kept in front of it:
    `…layer.3…self/MatMul`.
    """
    texts = {name: plain(name) for name in names}
    labels = dict(texts)
    pending = [name for name, text in texts.items() if cells(text) > width]
    kept: dict[str, list[str]] = {name: [] for name in pending}
    for _ in range(WINDOWS + 1):
        groups = defaultdict(list)
        for name in pending:
            labels[name] = _label(kept[name], texts[name], width)
            groups[labels[name]].append(name)
        clashes = [group for group in groups.values() if len(group) > 1]
        pending = [name for group in clashes for name in group]
        for group in clashes:
            position = len(os.path.commonprefix([texts[name] for name in group]))  # noqa: RUF071
            for name in group:
                kept[name].append(_word_at(texts[name], position, width // 3))

    seen = set()
    for number, (name, label) in enumerate(labels.items()):
        if label in seen:
            labels[name] = _label([], f"{texts[name]}#{number}", width)
        seen.add(labels[name])
    return labels


def cells(text: str) -> int:
    return len(text) if text.isascii() else cell_len(text)


def _word_at(text: str, position: int, limit: int) -> str:
    """The part of the path component at `position` that holds the difference."""
    start = max(text.rfind("/", 0, position) + 1, position - limit + 2)
    rest = re.match(r"\d+|[^\W\d_]+|.?", text[position:])
    return text[start : position + (rest.end() if rest else 0)][:limit]


def _label(words: list[str], text: str, width: int) -> str:
    front = "…".join(["", *words, ""])
    if words and text.startswith(words[0]):
        front = front[1:]
    while cell_len(front) > width:
        front = front[1:]
    room = width - cell_len(front)
    end = text[-room:] if room else ""
    while cells(end) > room:
        end = end[1:]
    return front + re.sub(r"^[^\d/]{1,3}(?=/)", "", end)  # a stump of a word tells nothing
