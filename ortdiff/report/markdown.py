"""The report as Markdown, short enough for a job summary or a pull-request comment.

Text that may come from the model goes in code spans or blocks, where no link, mention or HTML is recognised.
"""

import re
from collections.abc import Iterable

from ortdiff.report import generation, reasons, summary
from ortdiff.report.data import FindingReport, Report
from ortdiff.report.headline import headline_of, repair_lines
from ortdiff.report.matrix import TITLES, Matrix, Row
from ortdiff.report.verdict import NO_RUNTIME
from ortdiff.results import OutputReport, TensorReport
from ortdiff.text import counted, plain, shape_text

MAX_FINDINGS, MAX_ROWS, MAX_NOTES = 12, 10, 20
MAX_NAME, MAX_LINE, MAX_LINES = 150, 300, 10  # together these keep it under GitHub's 65,536 characters
MAX_CELLS, MAX_MATRIX_LENGTH = 40, 55_000
FIGURE_TITLES = ("shape", "atol", "rtol", "avg", "median")


def render(report: Report | Matrix) -> str:
    if isinstance(report, Matrix):
        return _matrix(report)
    model, runtimes, placement = summary.setup_parts(report)
    word, answer = headline_of(report)
    blocks = [
        f"## ortdiff: {word}",
        f"**{re.sub(r'([][`*_<>@&])', _escaped, plain(answer))}**",
        f"{_code(model)} · {_code(placement, MAX_LINE)} · {_code(runtimes)}",
    ]
    if cure := reasons.cure(report):
        blocks.insert(2, _code(cure, MAX_LINE * 2))
    if notice := summary.simulation_notice(report):
        blocks.append(f"> {notice}")
    if repaired := repair_lines(report):
        blocks.append(_block(repaired, 2 * MAX_LINES))

    findings = [finding for finding in summary.ordered_findings(report) if finding.rule != NO_RUNTIME]  # said above
    blocks += [_finding(finding, report) for finding in findings[:MAX_FINDINGS]]
    if len(findings) > MAX_FINDINGS:
        blocks.append(f"The JSON and HTML reports have {counted(len(findings) - MAX_FINDINGS, 'more finding')}.")

    if report.generation:
        blocks.append(f"**generated**\n\n{_block(generation.lines(report.generation))}")
    if outputs := summary.ordered_outputs(report)[:MAX_ROWS]:
        rows = [_output_row(output, report) for output in outputs]
        blocks.append(_table(("output", *FIGURE_TITLES, "measures", "within tolerance"), rows))
    if budget := summary.budget_rows(report)[:MAX_ROWS]:
        rows = [[share, _cell(ops), _cell(nodes)] for share, ops, nodes in budget]
        blocks.append(_table(("share of the outputs' error", "op", "nodes"), rows))
    if nodes := summary.notable_nodes(report)[:MAX_ROWS]:
        label = reasons.labeller(report)
        rows = [[_cell(n.name), _cell(n.op), *_figures(summary.worst_output(n)), label(n)] for n in nodes]
        blocks.append(_table(("node", "op", *FIGURE_TITLES, "verdict"), rows))
    if notes := summary.notes(report):
        blocks.append("\n".join(f"- {_code(note, MAX_LINE)}" for note in notes[:MAX_NOTES]))
    if report.command:
        blocks.append(f"To repair it: {_code(report.command, MAX_LINE * MAX_LINES)}")
    return "\n\n".join(blocks) + "\n"


def _output_row(output: OutputReport, report: Report) -> list[str]:
    why, measures = reasons.why_output_passes(output, report), summary.measures_text(output)
    within = "yes" if output.within_tolerance else f"no, but {_cell(why)}" if why else "**no**"
    return [_cell(output.name), *_figures(output), measures and _cell(measures, MAX_LINE), within]


def _matrix(matrix: Matrix) -> str:
    """The table, and under it the findings that fail, as far as there is room."""
    rows = matrix.rows()
    cells = map(_matrix_row, rows[:MAX_CELLS])
    word, answer = matrix.headline
    blocks = [f"## ortdiff: {word}", f"**{_code(answer, MAX_LINE)}**", _table(TITLES, cells)]
    if cure := reasons.cure(*matrix.runs):
        blocks.insert(2, _code(cure, MAX_LINE * 2))
    blocks.append("\n".join(f"- {_code(remark, MAX_LINE)}" for remark in matrix.remarks()[:MAX_NOTES]))
    is_cut = len(rows) > MAX_CELLS
    for row in rows:
        if isinstance(run := matrix.runs[row.run], Report) and not run.passed:
            failing = [finding for finding in summary.ordered_findings(run) if finding.fails]
            more = [f"### {_code(matrix.title(row.run))}", *(_finding(finding, run) for finding in failing[:3])]
            fits = sum(map(len, (*blocks, *more))) <= MAX_MATRIX_LENGTH
            blocks, is_cut = blocks + more * fits, is_cut or not fits or len(failing) > 3
    return "\n\n".join(filter(None, [*blocks, "The JSON and HTML reports have the rest." * is_cut])) + "\n"


def _matrix_row(row: Row) -> list[str]:
    verdict = row.verdict if row.verdict == "PASS" else f"**{row.verdict}**"
    figures = row.error, row.measures, row.size, row.on_cpu
    return [_cell(row.model), _cell(row.target), verdict, *figures, _cell(row.cause, MAX_LINE)]


def _finding(finding: FindingReport, report: Report) -> str:
    title = f"{finding.kind}{' (fails)' if finding.fails else ''}"
    return f"**{title}** {summary.blamed(finding, _code)}\n\n{_block(summary.explanation(finding, report))}"


def _block(lines: list[str], limit: int = MAX_LINES) -> str:
    text = "\n".join(_cut(line, MAX_LINE) for line in lines[:limit])
    fence = _backticks(text, 3)
    return f"{fence}text\n{text}\n{fence}"


def _escaped(match: re.Match[str]) -> str:
    return "\\" + match[0]


def _figures(tensor: TensorReport) -> list[str]:
    return [shape_text(tensor.shape), *summary.figures(tensor)]


def _table(titles: tuple[str, ...], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (titles, ["---"] * len(titles), *rows))


def _cell(text: str, limit: int = MAX_NAME) -> str:
    # A table splits on pipes even in code. A backslash before one must not cancel the escape.
    return re.sub(r"(\\*)\|", r"\1\1\\|", _code(text, limit))


def _code(text: str, limit: int = MAX_NAME) -> str:
    text = _cut(plain(text), limit) or " "
    ticks = _backticks(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"


def _backticks(text: str, least: int) -> str:
    return "`" * max(least, max(map(len, re.findall("`+", text)), default=0) + 1)


def _cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[-limit // 2 :]}"
