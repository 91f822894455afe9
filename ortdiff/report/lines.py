"""Styled lines of a known width. Segments hold no markup, so a name in them can only be text."""

from collections.abc import Iterable
from typing import TypeAlias

from rich.cells import chop_cells, set_cell_size
from rich.segment import Segment
from rich.style import Style

from ortdiff.report.names import cells
from ortdiff.text import prose

Line: TypeAlias = list[Segment]

PIPED_WIDTH = 100
CUT = " … (--all)"

BOLD, DIM = Style(bold=True), Style(dim=True)
RED, GREEN, YELLOW, CYAN = (Style(color=color) for color in ("red", "green", "yellow", "cyan"))
MAGENTA = Style(color="magenta")
VERDICT_STYLES = {
    **dict.fromkeys(("fault", "boundary", "precision", "output"), RED),
    **dict.fromkeys(("unchecked", "drift", "amplifier", "inconclusive", "costly"), YELLOW),
    "hazard": MAGENTA,
    "reference": CYAN,
    "inherited": DIM,
    "ok": GREEN,
}


def paragraph(
    text: str, width: int, style: Style | None = None, *, lead: Segment | None = None, limit: int | None = None
) -> list[Line]:
    """The text wrapped with a hanging indent under `lead`, and cut after `limit` lines."""
    lead = lead or Segment("")
    indent = cells(lead.text)
    rows = [row for line in prose(text) or [""] for row in _wrapped(line, width - indent)]
    if limit is not None and len(rows) > limit:
        rows[limit - 1 :] = [set_cell_size(rows[limit - 1], width - indent - len(CUT)).rstrip() + CUT]
    return [[Segment(" " * indent) if number else lead, Segment(row, style)] for number, row in enumerate(rows)]


def indent(columns: int) -> Segment:
    return Segment(" " * columns)


def fitted(text: str, width: int) -> str:
    """Padded or cut to exactly `width` cells."""
    length = cells(text)
    return text + " " * (width - length) if length <= width else set_cell_size(text, width - 1) + "…"


def unstyled(lines: Iterable[Line]) -> str:
    return "\n".join("".join(segment.text for segment in line) for line in lines)


def _wrapped(text: str, width: int) -> list[str]:
    rows = [""]
    for word in text.split(" "):
        joined = f"{rows[-1]} {word}" if rows[-1] else word
        if cells(joined) <= width:
            rows[-1] = joined
        else:
            rows[len(rows) - (not rows[-1]) :] = chop_cells(word, width)
    return rows
