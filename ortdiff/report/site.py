"""What `ortdiff probe` wrote, and what to do with it."""

from dataclasses import dataclass
from pathlib import Path

from rich.segment import Segment

from ortdiff.report.lines import BOLD, DIM, PIPED_WIDTH, Line, paragraph, unstyled
from ortdiff.text import counted, listed


@dataclass(frozen=True)
class SiteReport:
    folder: Path
    models: list[str]
    target: str  # with its version
    download_bytes: int
    checks: int  # the nodes that the page runs, in all input sets
    cut_outputs: list[str]  # too large to come home whole
    notes: list[str]

    def __str__(self) -> str:
        return unstyled(render(self, PIPED_WIDTH))


def render(site: SiteReport, width: int) -> list[Line]:
    what = f"{listed(site.models)} on {site.target}, {counted(site.checks, 'node')}"
    lines = paragraph(
        f"Wrote {site.folder}: {what}. A device downloads {site.download_bytes / 1e6:,.0f} MB.", width, BOLD
    )
    steps = (
        "Put the folder on a static host with https. Whoever has the link can download the model and its inputs.",
        "Send the link. The page ends with one file for them to send back.",
        f"Keep the folder, and run: ortdiff {site.folder} --target device:FILE",
    )
    for number, step in enumerate(steps, 1):
        lines += paragraph(step, width, lead=Segment(f"  {number}. "))
    cut = f"Too large to come back whole, and so judged in part: {listed(site.cut_outputs)}. Smaller inputs avoid that."
    for note in (*site.notes, *[cut] * bool(site.cut_outputs)):
        lines += paragraph(note, width, DIM)
    return lines
