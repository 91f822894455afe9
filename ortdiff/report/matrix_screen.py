"""A matrix for a terminal: what to ship, then a row for each run."""

from collections.abc import Sequence

from rich.segment import Segment

from ortdiff.report import reasons, terminal
from ortdiff.report.data import Report
from ortdiff.report.lines import BOLD, DIM, GREEN, RED, YELLOW, Line, fitted, indent, paragraph
from ortdiff.report.matrix import TITLES, Matrix, Row
from ortdiff.report.names import cells, short_names

STYLES = {"SHIP": GREEN, "PASS": GREEN, "FAIL": RED, "ERROR": YELLOW}
GAP = 2
ROOM_FOR_NAMES = 40  # of the model and the target together
VERDICT, MEASURES = TITLES.index("verdict"), TITLES.index("measures")


def render(matrix: Matrix, width: int, view: terminal.View | None = None) -> list[Line]:
    """With a view that asks for more, each run's own report follows."""
    view = view or terminal.View()
    word, answer = matrix.headline
    lead = Segment(f"{word}  ", BOLD + STYLES[word])
    head, remarks = paragraph(answer, width, BOLD, lead=lead), notes(matrix, width, view)
    if cure := reasons.cure(*matrix.runs):
        head += paragraph(cure, width, YELLOW, lead=indent(len(lead.text)))
    return joined([head, table(matrix.rows(), width), remarks, *own_reports(matrix, width, view)])


def table(rows: Sequence[Row], width: int) -> list[Line]:
    """A cause that does not fit beside its row goes under it. So do the measures, where the names need their room."""
    columns = [[title, *(row.cells[number] for row in rows)] for number, title in enumerate(TITLES[:-1])]
    is_narrow = _width(columns[VERDICT:]) + min(_width(columns[:VERDICT]), ROOM_FOR_NAMES) > width + GAP
    if is_narrow:
        del columns[MEASURES]
    for_names = width - _width(columns[VERDICT:]) + GAP
    for number in range(VERDICT):  # each has half of their room, and what the other leaves
        share = for_names - min(_width([columns[1 - number]]), for_names // 2)
        labels = short_names(columns[number], share - GAP)
        columns[number] = [labels[text] for text in columns[number]]
    sizes = [_width([column]) for column in columns]
    room = width - sum(sizes)
    causes = [row.cause for row in rows]
    is_beside = not is_narrow and max(map(cells, (TITLES[-1], *causes))) <= room

    lines: list[Line] = []
    for row, *texts in zip((None, *rows), *columns, strict=True):
        styles = [DIM if not row else BOLD + STYLES[row.verdict] if n == VERDICT else None for n in range(len(texts))]
        line = [Segment(fitted(text, size), style) for text, size, style in zip(texts, sizes, styles, strict=True)]
        if is_beside:
            lines.append([*line, Segment(row.cause if row else TITLES[-1], None if row else DIM)])
            continue
        lines.append([*line[:-1], Segment(texts[-1], styles[-1])])
        if row and (rest := [text for text in (row.measures if is_narrow else "-", row.cause) if text != "-"]):
            lines += paragraph("; ".join(rest), width, DIM, lead=indent(4), limit=4 if row.verdict == "ERROR" else 2)
    return lines


def own_reports(matrix: Matrix, width: int, view: terminal.View) -> list[list[Line]]:
    return [
        paragraph(matrix.title(number), width, BOLD, lead=Segment("── ", DIM))
        + (terminal.render(run, width, view) if isinstance(run, Report) else paragraph(run.error, width))
        for number, run in enumerate(matrix.runs)
        if view != terminal.View()
    ]


def notes(matrix: Matrix, width: int, view: terminal.View) -> list[Line]:
    texts = [*matrix.remarks(), *["--all adds each run's own report."] * (view == terminal.View())]
    limit = None if view.all else 3
    return [line for text in texts for line in paragraph(text, width, DIM, lead=Segment("· ", DIM), limit=limit)]


def joined(sections: Sequence[list[Line]]) -> list[Line]:
    return [line for section in sections if section for line in (*section, [])][:-1]


def _width(columns: Sequence[Sequence[str]]) -> int:
    return sum(max(map(cells, column)) + GAP for column in columns)
