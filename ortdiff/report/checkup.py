"""What `ortdiff doctor` found, and how it is printed."""

from dataclasses import dataclass, field

from rich.segment import Segment

from ortdiff.report.lines import BOLD, DIM, GREEN, YELLOW, Line, paragraph
from ortdiff.text import plain


@dataclass(frozen=True)
class Check:
    label: str
    text: str
    is_fine: bool = True


@dataclass
class Checkup:
    versions: str
    adapters: list[Check]
    targets: list[Check] = field(default_factory=list)
    measured: str | None = None  # the adapter that `arithmetic` describes; None if there is none
    arithmetic: list[Check] = field(default_factory=list)


def render(checkup: Checkup, width: int) -> list[Line]:
    sections = {
        "adapters": checkup.adapters,
        "targets": checkup.targets,
        f"arithmetic of {checkup.measured}": checkup.arithmetic,
    }
    label_width = max(len(check.label) for checks in sections.values() for check in checks) + 2
    lines = paragraph(checkup.versions, width, DIM)
    for title, checks in sections.items():
        if checks:
            lines += [[], *paragraph(title, width, BOLD)]
        for check in checks:
            lead = Segment(f"  {plain(check.label):<{label_width}}", GREEN if check.is_fine else YELLOW)
            lines += paragraph(check.text, width, lead=lead)
    return lines
