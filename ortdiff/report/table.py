"""The terminal's table of nodes. It is laid out by hand, since a rich Table takes a minute over 50,000 rows."""

from collections.abc import Sequence

from rich.segment import Segment

from ortdiff.report import reasons, summary
from ortdiff.report.data import Report
from ortdiff.report.lines import DIM, VERDICT_STYLES, Line, fitted
from ortdiff.report.names import cells, short_names
from ortdiff.results import NodeReport, TensorReport
from ortdiff.text import plain, shape_text

FIGURES = ("atol", "rtol", "avg", "median")
FIGURE_WIDTH = 7
SHAPES_FROM, OPS_FROM = 96, 76  # the terminal widths that have room for these columns


def node_table(report: Report, nodes: Sequence[NodeReport], width: int, *, every_output: bool = False) -> list[Line]:
    """One row for each node's worst output, or for each of its outputs."""
    rows: list[tuple[NodeReport, TensorReport, str]] = []
    for node in nodes:
        if every_output and len(node.outputs) > 1:
            rows += [(node, tensor, f":{number}") for number, tensor in enumerate(node.outputs)]
        else:
            rows.append((node, summary.worst_output(node), ""))

    label, columns = reasons.labeller(report), {}
    if width >= OPS_FROM:
        has_long_names = any(len(node.name) > width // 5 for node in nodes)
        columns["op"] = _column("op", [plain(node.op) for node, _, _ in rows], width // (7 if has_long_names else 5))
    if width >= SHAPES_FROM:
        columns["shape"] = _column("shape", [shape_text(tensor.shape) for _, tensor, _ in rows], width // 7)
    verdict_width = max(len(verdict) for verdict in ("verdict", *map(label, nodes)))
    taken = sum(cells(column[0]) for column in columns.values()) + len(FIGURES) * (FIGURE_WIDTH + 1) + verdict_width
    room = width - taken - 2
    suffix_width = max((len(suffix) for _, _, suffix in rows), default=0)
    labels = short_names((node.name for node in report.nodes), room - suffix_width)
    names = _column("node", [labels[node.name] + suffix for node, _, suffix in rows], room)

    texts = ["".join(parts) for parts in zip(names, *columns.values(), strict=True)]
    lines = [[Segment(f"{texts[0]}{_figures(FIGURES)}  verdict", DIM)]]
    for text, (node, tensor, _) in zip(texts[1:], rows, strict=True):
        verdict = Segment(label(node), VERDICT_STYLES[label(node)])
        lines.append([Segment(f"{text}{_figures(summary.figures(tensor))}  "), verdict])
    return lines


def _column(title: str, texts: list[str], limit: int) -> list[str]:
    width = min(max(map(cells, (title, *texts))), limit)
    return [fitted(text, width) + " " for text in (title, *texts)]


def _figures(texts: Sequence[str]) -> str:
    return " ".join(text.rjust(FIGURE_WIDTH) for text in texts)
