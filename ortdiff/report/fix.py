"""The report of `ortdiff fix`: that of the model it wrote, and what was changed, why, and at what cost."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

from rich.segment import Segment

from ortdiff.findings import Finding
from ortdiff.repair.changes import Change, Precaution
from ortdiff.report import lines, sentences, summary, terminal
from ortdiff.report.data import Report
from ortdiff.report.lines import BOLD, DIM, GREEN, RED, Line, indent, paragraph
from ortdiff.results import OutputReport, severity
from ortdiff.text import counted, figure, plain

MARGIN = 10
OUTPUT_ROWS = 2

REWRITES = {
    "float16": "converted to float16; the inputs and outputs keep their types",
    "float32": "computes in float32",
    "ir-version": "states IR version {version}",
    "opset": "states opset {version}",
    "node-names": "gives each node a name of its own",
    "exact-quotient": "checks the rounded quotient by multiplying it back",
    "exact-root": "checks the rounded root by squaring it",
    "snap": "treats a value within 8 ULP of a boundary as on it",
    "wide-snap": "treats a value within 64 ULP of a boundary as on it",
    "constants": "gets the CPU's results for the constants before it",
    "thresholds": "looks its input up in a table of where the CPU's steps begin",
    "arithmetic-on-cpu": "does the arithmetic before it on the CPU, by way of float64",
    "stages": "works in stages of at most seven tensors",
    "columns": "takes its weight in blocks of columns",
    "integer-indices": "gathers samples at positions worked out in integers",
    "indices-on-cpu": "gathers samples at positions that the CPU works out",
    "range-reduction": "takes whole periods off the angle first",
    "two-pass": "subtracts the mean before it takes the variance",
    "clamp": "clamps its input where the result has stopped changing",
    "explicit-pads": "pads with a Pad node",
    "other-rank": "runs at another rank",
    "padded-channels": "pads its channels to a multiple of four",
    "conv-for-transpose": "runs as a Conv",
    "dequantize-by-arithmetic": "dequantises with Cast, Sub and Mul",
    "unfuse": "is kept apart from the nodes that read it",
    "copy-inputs": "reads copies of its inputs",
    "explicit-broadcasts": "gets its inputs at their full shape",
    "formula": "is spelled out in other ops",
    "function-body": "is spelled out as ONNX defines it",
    "attention-by-products": "is spelled out as products and a Softmax",
    "pool-by-slices": "is spelled out in slices",
    "conv-by-products": "is spelled out as matrix products",
    "unpacked-weights": "unpacks its weights when the model loads",
    "lookup": "moves its data with one Gather",
    "cpu": "runs on the CPU, by way of a 64-bit type",
}
_PRECAUTIONS: dict[Precaution, str] = {
    "positions": "float16 rounds positions and sizes beyond 2,048",
    "headroom": "values there come within a factor of 4 of either end of float16's range, or pass it",
    "budget": "the error budget ranks them first",
    "last-resort": "the outputs need it, although no one group of nodes stands out",
}


@dataclass
class ChangeReport:
    rewrite: str
    nodes: list[str]
    what: str
    cause: str | None  # a finding's rule, or the name of a precaution
    why: str | None

    @classmethod
    def of(cls, change: Change) -> "ChangeReport":
        what, cause = REWRITES[change.rewrite].format(version=change.version), change.cause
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
class Repair:
    original: str
    output: str
    changes: list[ChangeReport]
    before: Side
    after: Side


@dataclass(kw_only=True)
class FixReport(Report):
    repair: Repair

    @classmethod
    def of(cls, report: Report, repair: Repair) -> "FixReport":
        """The changes are among its notes too, which every format shows."""
        told = [f"Changed from {repair.original}: {change.subject} {change.what}." for change in repair.changes]
        report = replace(report, model=repair.output, notes=[*told, *report.notes])
        return cls(**{field.name: getattr(report, field.name) for field in fields(Report)}, repair=repair)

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
        for title, side in (("before", repair.before), ("after", repair.after)):
            result += paragraph("\n".join(measures(side.outputs)), width, lead=_title(title))
        result += paragraph(cost(repair.before, repair.after), width, lead=_title("cost"))
    is_open = any(finding.fails or finding.kind == "hazard" for finding in report.findings)
    if is_open or view != terminal.View():
        own = replace(report, notes=report.notes[len(repair.changes) :])
        result += [
            [],
            *paragraph(f"What remains in {repair.output}:", width, BOLD),
            [],
            *terminal.render(own, width, view),
        ]
    else:
        notes = summary.notes(report)[len(repair.changes) :]
        notes += [f"ONNX Runtime's kernels were not checked: {t.description}" for t in report.targets if not t.checked]
        result += [[]] * bool(notes)
        result += [line for note in notes for line in paragraph(note, width, DIM, lead=Segment("· ", DIM), limit=limit)]
    return result


def verdict_word(report: FixReport) -> str:
    return "FIXED" if report.passed and report.repair.changes else summary.verdict_word(report)


def headline(report: FixReport) -> str:
    repair = report.repair
    if repair.changes:
        verdict = "passes" if report.passed else "still fails"
        return f"{repair.output} {verdict} after {counted(len(repair.changes), 'change')}"
    is_healthy = report.passed and all(finding.kind != "hazard" for finding in report.findings)
    state = f"{repair.original} is healthy" if is_healthy else "no change was made"
    return f"{state}: {repair.output} is an unchanged copy"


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
