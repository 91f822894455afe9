"""The report of `ortdiff fix`: that of the model it wrote, and what was changed, why, and at what cost."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Literal

from rich.segment import Segment

from ortdiff.findings import Finding
from ortdiff.repair.changes import Change, Conversion, Outcome, Precaution
from ortdiff.report import lines, sentences, summary, terminal
from ortdiff.report.data import Report
from ortdiff.report.lines import BOLD, DIM, GREEN, RED, Line, indent, paragraph
from ortdiff.report.restoration import Restoration
from ortdiff.report.verdict import verdict_text
from ortdiff.results import OutputReport, severity
from ortdiff.text import counted, figure, plain

MARGIN = 10
OUTPUT_ROWS = 2

OF_THE_MODEL = {
    "float16": "converted to float16; the inputs and outputs keep their types",
    "float16-weights": "stores its weights in float16, and computes in float32",
    "float32": "computes in float32, and takes and gives float32 for float16; its weights are cast when it loads",
    "ir-version": "states IR version {version}",
    "opset": "states opset {version}",
    "node-names": "gives each node a name of its own",
    "types": "has a Cast wherever float16 and float32 were at odds",
}
_PRECAUTIONS: dict[Precaution, str] = {
    "positions": "float16 rounds positions and sizes beyond 2,048",
    "headroom": "values there come near an end of float16's range, or pass it",
    "epsilon": "what keeps a divisor or a logarithm from zero there is too small for float16",
    "long-sum": "a sum there is too long for float16, or grows with the input",
    "amplified": "a size or an angle is computed from them, where a small error becomes a large one",
    "not-run": "no input that was tried runs them",
    "budget": "with them in float16, the outputs fail",
    "weights": "their weights stay float32 too, since the outputs fail once they are rounded",
    "unfinished": "the search stopped before float16 was shown to hold there",
}
_OUTCOMES: dict[Outcome, str] = {
    "right": "right with",
    "unstable": "finite, where rounding noise takes float32 beyond tolerance too, with",
    "wrong": "beyond tolerance, as the original is, with",
    "not-run": "not run on the target, for lack of time, with",
}
_STOPS = {"time": "the search stopped at its time limit", "interrupt": "the search was interrupted"}


@dataclass
class ChangeReport:
    rewrite: str
    nodes: list[str]
    what: str
    cause: str | None  # a finding's rule, or the name of a precaution
    why: str | None

    @classmethod
    def of(cls, change: Change) -> "ChangeReport":
        from ortdiff.repair.catalogue import REWRITES  # it takes long to import, and only a repair has changes

        what = REWRITES[change.rewrite].does if change.nodes else OF_THE_MODEL[change.rewrite]
        what, cause = what.format(version=change.version), change.cause
        if isinstance(cause, Finding):
            return cls(change.rewrite, list(change.nodes), what, cause.rule, sentences.message(cause))
        return cls(change.rewrite, list(change.nodes), what, cause, _PRECAUTIONS[cause] if cause else None)

    @property
    def subject(self) -> str:
        return summary.grouped(self.nodes) if len(self.nodes) > 3 else plain(", ".join(self.nodes)) or "the model"


@dataclass
class Side:
    """A model on the target, as shipped."""

    bytes: int  # with its external data
    seconds: float | None  # of one run; None if it was not timed
    outputs: list[OutputReport]  # against the original on the CPU; empty if it does not run


@dataclass
class VariedReport:
    inputs: str  # how they differ from the given ones
    outcome: Outcome


@dataclass
class Repair:
    original: str
    output: str
    changes: list[ChangeReport]
    before: Side
    after: Side
    to: Conversion | None = None
    varied: list[VariedReport] = field(default_factory=list)
    stopped: Literal["time", "interrupt"] | None = None
    restoration: Restoration | None = None  # with --against
    device: str | None = None  # the target whose findings were repaired, and on which nothing could be run


@dataclass(kw_only=True)
class FixReport(Report):
    repair: Repair

    @classmethod
    def of(cls, report: Report, repair: Repair) -> "FixReport":
        """The changes are among its notes too, which every format shows."""
        told = [f"Changed from {repair.original}: {change.subject} {change.what}." for change in repair.changes]
        told += [f"It is {row}." for row in tried(repair.varied)]
        report = replace(report, model=repair.output, notes=[*told, *report.notes])
        return cls(**{each.name: getattr(report, each.name) for each in fields(Report)}, repair=repair)

    def without_changes(self) -> "FixReport":
        """For a format that shows them by themselves."""
        return replace(self, notes=self.notes[len(self.repair.changes) + len(tried(self.repair.varied)) :])

    def __str__(self) -> str:
        return lines.unstyled(render(self, lines.PIPED_WIDTH))


def render(report: FixReport, width: int, view: terminal.View | None = None) -> list[Line]:
    view, repair = view or terminal.View(), report.repair
    limit = None if view.all else 2
    lead = Segment(f"{verdict_word(report)}  ", BOLD + (GREEN if report.passed else RED))
    result = paragraph(headline(report), width, BOLD, lead=lead)
    result += paragraph(summary.setup_parts(report)[1], width, DIM, lead=indent(len(lead.text)))
    for number, change in enumerate(repair.changes):
        result += [[]] * (not number) + paragraph(change.subject, width, BOLD, lead=_title("changed"), limit=limit)
        result += paragraph(change.what, width, GREEN, lead=indent(MARGIN))
        if change.why:
            result += paragraph(f"why: {change.why}", width, lead=indent(MARGIN), limit=limit)
    if repair.changes:
        result.append([])
        for title, side in sides(repair).items():
            result += paragraph("\n".join(measures(side.outputs)), width, lead=_title(title))
        if repair.varied:
            result += paragraph("\n".join(tried(repair.varied)), width, lead=_title("varied"))
        result += paragraph(cost(repair.before, repair.after), width, lead=_title("cost"))
    if (restoration := repair.restoration) and restoration.nodes:
        result += [[], *([_title("" if n else "tried"), Segment(row)] for n, row in enumerate(restoration.table()))]
        result += paragraph(plain(restoration.exclusion(view.all)), width, lead=_title("your tool"))
    is_open = any(finding.fails or finding.kind == "hazard" for finding in report.findings)
    own = report.without_changes()
    if is_open or not all(target.checked for target in report.targets) or view != terminal.View():
        result += [
            [],
            *paragraph(f"What remains in {repair.output}:", width, BOLD),
            [],
            *terminal.render(own, width, view),
        ]
    else:
        notes = summary.notes(own)
        result += [[]] * bool(notes)
        result += [line for note in notes for line in paragraph(note, width, DIM, lead=Segment("· ", DIM), limit=limit)]
    return result


def verdict_word(report: FixReport) -> str:
    is_checked = all(target.checked for target in report.targets[:2])
    return "FIXED" if report.passed and report.repair.changes and is_checked else summary.verdict_word(report)


def headline(report: FixReport) -> str:
    """The answer, and then only what limits it."""
    repair, limits = report.repair, list(_limits(report))
    if repair.changes:
        verdict = "passes" if report.passed else "still fails" if report.status == 1 else "was written"
        answer = f"{repair.output} {verdict} after {counted(len(repair.changes), 'change')}"
    else:
        is_healthy = report.passed and not limits and not repair.to
        state = f"{repair.original} is healthy" if is_healthy else "no change was made"
        answer = f"{state}: {repair.output} is an unchanged copy"
    return "; ".join([answer, *limits])


def _limits(report: FixReport) -> Iterator[str]:
    repair = report.repair
    if repair.to and not repair.changes:
        yield "no conversion passes"
    if repair.device and repair.changes:
        yield "it has not run on the device, so probe again"
    if repair.stopped:
        yield _STOPS[repair.stopped] + ", and only the outputs were compared" * (not report.nodes)
    if off := sum(each.outcome == "wrong" for each in repair.varied):
        yield f"like the original, it is beyond tolerance on {counted(off, 'varied input')}"
    if report.passed or report.status == 2:
        yield from (part for part in verdict_text(report).split("; ")[1:])


def sides(repair: Repair) -> dict[str, Side]:
    """A search that was stopped may not have run the original."""
    has_before = repair.before.outputs or not repair.stopped
    return {"before": repair.before, "after": repair.after} if has_before else {"after": repair.after}


def tried(varied: Sequence[VariedReport]) -> list[str]:
    groups = {words: [each.inputs for each in varied if each.outcome == key] for key, words in _OUTCOMES.items()}
    return [f"{words} {'; '.join(labels)}" for words, labels in groups.items() if labels]


def _title(text: str) -> Segment:
    return Segment(f"{text:<{MARGIN}}", DIM)


def measures(outputs: Sequence[OutputReport]) -> list[str]:
    rows: list[str] = []
    for output in sorted(outputs, key=lambda output: output.is_cache)[:OUTPUT_ROWS]:
        if rows and output.is_cache:
            break
        if output.nonfinite or output.atol is None:
            error = "NaN or infinite values" if output.nonfinite else "another shape"
        else:
            error = f"off by up to {figure(output.atol)}" if severity(output) else "exact"
        rows.append(f"{output.name}: {', '.join(filter(None, (error, summary.measures_text(output))))}")
    return rows or ["the model does not run"]


def cost(before: Side, after: Side) -> str:
    size = f"{_bytes(before.bytes)} → {_bytes(after.bytes)} ({after.bytes / before.bytes - 1:+.1%})"
    if after.seconds is None:
        return size
    times = (f"{figure(side.seconds * 1000)} ms" for side in (before, after) if side.seconds is not None)
    return f"{size}; a run takes {' → '.join(times)}"


def _bytes(count: int) -> str:
    return f"{count / 1e6:,.1f} MB" if count >= 1e5 else f"{count:,} bytes"
