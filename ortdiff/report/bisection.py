"""What `ortdiff bisect` found. It is a matrix of two runs, so every format can write it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from rich.segment import Segment

from ortdiff.report import matrix_screen, summary, terminal
from ortdiff.report.data import FindingReport, Report, plain_data
from ortdiff.report.lines import BOLD, DIM, GREEN, PIPED_WIDTH, RED, Line, indent, paragraph, unstyled
from ortdiff.report.matrix import Matrix, Row
from ortdiff.results import FORMAT
from ortdiff.text import counted, listed, plain

Candidate = str | int  # a release's version, or a size
MAX_CHANGES = 3  # findings on the screen
LEAD_WIDTH = 10


@dataclass(frozen=True)
class Step:
    at: Candidate
    checked: Literal["outputs", "nodes"]  # one run as shipped, or the full comparison
    passed: bool | None  # None if it was skipped
    reason: str | None = None  # for that


@dataclass(kw_only=True)
class Bisection(Matrix):
    """`runs` are the full comparisons of the two neighbours, or of the two ends if those agree."""

    dimension: str | None  # None for releases
    ends: tuple[Candidate, Candidate]  # of `runs`
    passes: tuple[bool, bool]  # the verdicts there
    steps: Sequence[Step]

    @property
    def found(self) -> bool:
        return self.passes[0] != self.passes[1]

    @property
    def between(self) -> list[Candidate] | None:
        return list(self.ends) if self.found else None

    @property
    def skipped(self) -> list[Step]:
        return [step for step in self.steps if step.passed is None]

    @property
    def changes(self) -> list[FindingReport]:
        """The findings that fail on the failing side alone. The outputs' own is left out where its cause is known."""
        good, bad = self.runs if self.passes[0] else reversed(self.runs)
        if not self.found or not isinstance(bad, Report):
            return []
        known = [(f.rule, f.nodes) for f in good.findings if f.fails] if isinstance(good, Report) else []
        new = [f for f in summary.ordered_findings(bad) if f.fails and (f.rule, f.nodes) not in known]
        return [finding for finding in new if finding.kind != "output"] or new

    @property
    def verdict(self) -> str:
        return "FOUND" if self.found else "SAME"

    def answer(self) -> str:
        first, second = (run.target for run in self.runs) if self.dimension is None else map(self._label, self.ends)
        before, after = ("passes" if passes else "fails" for passes in self.passes)
        if self.found:
            return plain(f"{first} {before}, and {second} {after}")
        return plain(f"both ends agree: the model {before} with {first} and with {second}")

    def tried(self) -> dict[str, str]:
        """Where the model passes, and where it fails. A full comparison has the last word."""
        verdicts = {step.at: step.passed for step in self.steps if step.passed is not None}
        sides = {
            word: [str(at) for at, verdict in verdicts.items() if verdict is passed]
            for word, passed in (("passes", True), ("fails", False))
        }
        return {word: plain(", ".join(tried)) for word, tried in sides.items() if tried}

    def remarks(self) -> list[str]:
        reasons: dict[str | None, list[str]] = {}
        for step in self.skipped:
            reasons.setdefault(step.reason, []).append(self._label(step.at))
        if self.dimension and reasons:  # the CPU's words differ for every size
            sizes = [str(at) for at in sorted(step.at for step in self.skipped)]
            reasons = {next(iter(reasons)): [f"{self.dimension}={listed(sizes, 12)}"]}
        skips = [plain(f"Skipped {', '.join(labels)}: {reason}") for reason, labels in reasons.items()]
        return [*skips, *super().remarks()]

    def to_dict(self) -> dict[str, Any]:
        """The JSON report, as plain Python values."""
        changes = plain_data(self.changes)
        return {
            "format": FORMAT,
            "between": self.between,
            "dimension": self.dimension,
            "appears": changes if self.passes[0] else [],
            "goes": [] if self.passes[0] else changes,
            "skipped": [step.at for step in self.skipped],
            "steps": plain_data(self.steps),
            "runs": [run.to_dict() for run in self.runs],
            "notes": self.notes,
        }

    def __str__(self) -> str:
        """The terminal report, without colour."""
        return unstyled(render(self, PIPED_WIDTH))

    def _label(self, at: Candidate) -> str:
        return f"{self.dimension}={at}" if self.dimension else str(at)

    def _row(self, number: int) -> Row:
        row = super()._row(number)
        return row._replace(target=plain(f"{row.target}, {self._label(self.ends[number])}")) if self.dimension else row


def render(bisection: Bisection, width: int, view: terminal.View | None = None) -> list[Line]:
    view = view or terminal.View()
    word = Segment(f"{bisection.verdict}  ", BOLD + (GREEN if bisection.found else RED))
    sections = [
        paragraph(bisection.answer(), width, BOLD, lead=word),
        _changes(bisection, width),
        matrix_screen.table(bisection.rows(), width),
        _steps(bisection, width),
        matrix_screen.notes(bisection, width, view),
    ]
    return matrix_screen.joined(sections + matrix_screen.own_reports(bisection, width, view))


def _changes(bisection: Bisection, width: int) -> list[Line]:
    changes, margin = bisection.changes, indent(LEAD_WIDTH)
    word, style = ("appears", RED) if bisection.passes[0] else ("goes", GREEN)
    lines = []
    for finding in changes[:MAX_CHANGES]:
        lead = Segment(word.ljust(LEAD_WIDTH), BOLD + style)
        lines += paragraph(f"{finding.kind}: {summary.blamed(finding)}", width, BOLD, lead=lead, limit=2)
        lines += paragraph(finding.message, width, lead=margin, limit=4)
    if len(changes) > MAX_CHANGES:
        lines += paragraph(
            f"--all shows {counted(len(changes) - MAX_CHANGES, 'more finding')}", width, DIM, lead=margin
        )
    return lines


def _steps(bisection: Bisection, width: int) -> list[Line]:
    lines = []
    for word, tried in bisection.tried().items():
        lines += paragraph(tried, width, DIM, lead=Segment(word.ljust(LEAD_WIDTH), DIM))
    return lines
