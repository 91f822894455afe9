"""What the HTML page's scripts read of one run. Its text is printable, and its numbers are finite."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from ortdiff.observe.detail import HEAT_DECADES
from ortdiff.report import drilldown, glossary, reasons, summary
from ortdiff.report.data import Report
from ortdiff.report.fix import FixReport
from ortdiff.results import Generation, NodeReport, severity
from ortdiff.text import figure, percent, plain, shape_text

ABSENT, BEYOND_MEASURE = -1, 1e308  # so that a missing figure sorts last, and a NaN first


def of(report: Report) -> dict[str, Any]:
    positions = {node.name: position for position, node in enumerate(report.nodes)}
    label = reasons.labeller(report)

    def places(names: Iterable[str]) -> list[int]:
        return [positions[name] for name in names if name in positions]

    return {
        "verdicts": list(glossary.VERDICTS),
        "nodes": [_node(node, label(node), places(node.parents)) for node in report.nodes],
        "findings": [
            {"kind": finding.kind, "rule": finding.rule, "fails": finding.fails, "nodes": places(finding.nodes)}
            for finding in summary.ordered_findings(report)
        ],
        "budget": [{"nodes": places(entry.nodes), "share": percent(entry.share)} for entry in report.budget or ()],
        "changes": _changes(report, positions) if isinstance(report, FixReport) else [],
        "steps": _steps(report.generation) if report.generation else [],
    }


def _changes(report: FixReport, positions: Mapping[str, int]) -> list[dict[str, Any]]:
    """The names are the original's. A node that was replaced opens as the last of its parts, which bear its name."""
    places = {name.rpartition("/")[0]: place for name, place in positions.items()} | dict(positions)
    return [
        {"names": change.nodes, "nodes": [places[name] for name in change.nodes if name in places]}
        for change in report.repair.changes
    ]


def _size(value: float | None) -> float:
    if value is None:
        return ABSENT
    return value and (float(f"{value:.6g}") if value < BEYOND_MEASURE else BEYOND_MEASURE)


def _node(node: NodeReport, label: str, parents: list[int]) -> list[Any]:
    """A row without keys, to keep the page small. graph.js names its cells."""
    tensor = summary.worst_output(node)
    error = severity(tensor)
    local = max((output.local_error or 0.0 for output in node.outputs), default=0.0)
    figures = [math.inf if tensor.nonfinite else tensor.atol, tensor.rtol, tensor.avg_diff, tensor.median_diff]
    return [
        plain(node.name),
        plain(node.op),
        shape_text(tensor.shape),
        node.ran_on,
        label,
        [*summary.figures(tensor), drilldown.share(error), drilldown.share(local)],
        list(map(_size, (*figures, error, local))),
        parents,
        int(node.healed),
        _detail(node),
    ]


def _detail(node: NodeReport) -> dict[str, Any] | None:
    detail = node.detail
    if detail is None and not node.scope and len(node.outputs) < 2:
        return None  # the row says it all
    shown: dict[str, Any] = {"facts": [(label, plain(text)) for label, text in drilldown.facts(node)]}
    if detail and (heat := detail.heat_map):
        shown["heatMap"] = {
            "rows": heat.rows,
            "down": {"title": heat.vertical, "starts": heat.row_starts},
            "across": {"title": heat.horizontal, "starts": heat.column_starts},
            "scale": [figure(heat.largest / 10**HEAT_DECADES), figure(heat.largest)] if heat.largest else None,
        }
        shown["histogram"] = [(item.label, item.count) for item in detail.histogram]
        shown["worst"] = [
            (str(item.index), plain(item.reference), plain(item.target), "-" if item.ulps is None else f"{item.ulps:,}")
            for item in detail.worst
        ]
    return shown


def _steps(generation: Generation) -> list[dict[str, Any]]:
    ties, wrong = {tie.step for tie in generation.near_ties}, generation.first_wrong

    def described(step: int, error: float | None) -> dict[str, Any]:
        state = "tie" if step in ties else "right"
        if wrong is not None and step >= wrong:
            state = "wrong" if step == wrong else "later"
        # After a wrong step the target's own text goes another way than the one that was measured.
        sides = () if state == "later" else (generation.reference, generation.target)
        return {
            "size": BEYOND_MEASURE if error is None else _size(error),
            "error": "NaN or missing" if error is None else percent(error),
            "tokens": [side[step] if step < len(side) else "none" for side in sides],
            "state": state,
        }

    return [described(step, error) for step, error in enumerate(generation.errors)]
