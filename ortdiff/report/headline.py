"""What the files lead with, whichever command made the report."""

from ortdiff.report import fix, summary
from ortdiff.report.data import Report
from ortdiff.text import plain


def headline_of(report: Report) -> tuple[str, str]:
    """A word, and what follows it."""
    if not isinstance(report, fix.FixReport):
        return summary.verdict_word(report), summary.verdict_text(report)
    remains = f"; {summary.verdict_text(report)}" * (report.status == 1)
    return fix.verdict_word(report), fix.headline(report) + remains


def repair_lines(report: Report) -> list[str]:
    """Its effect and cost. The changes themselves are among the report's notes."""
    if not (isinstance(report, fix.FixReport) and report.repair.changes):
        return []
    sides = fix.sides(report.repair).items()
    effect = [f"{title}: {row}" for title, side in sides for row in fix.measures(side.outputs)]
    lines = [*effect, f"cost: {fix.cost(report.repair.before, report.repair.after)}"]
    if (restoration := report.repair.restoration) and restoration.nodes:
        lines += [restoration.exclusion(is_whole=False), *restoration.table()]
    return list(map(plain, lines))
