"""The report as one page that needs no network. Jinja writes the verdict and findings; page.js draws the rest."""

from dataclasses import asdict
from typing import Any

import jinja2

from ortdiff.findings import VERDICTS
from ortdiff.report import drilldown, summary
from ortdiff.report.data import FindingReport, Report
from ortdiff.results import NodeReport, severity
from ortdiff.text import figure, plain, prose, shape_text

MAX_NODES_OF_FINDING = 12


def render(report: Report) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ortdiff.report", "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(plain=plain, prose=prose, shape=shape_text)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    positions = {node.name: position for position, node in enumerate(report.nodes)}
    findings = summary.ordered_findings(report)
    data = {
        "verdicts": VERDICTS,
        "nodes": [_node(node, positions) for node in report.nodes],
        "findings": [_finding(finding, positions) for finding in findings],
    }
    return environment.get_template("page.html").render(report=report, summary=summary, findings=findings, data=data)


def _finding(finding: FindingReport, positions: dict[str, int]) -> dict[str, Any]:
    nodes = [positions[name] for name in finding.nodes[:MAX_NODES_OF_FINDING] if name in positions]
    return {"kind": finding.kind, "fails": finding.fails, "nodes": nodes}


def _node(node: NodeReport, positions: dict[str, int]) -> list[Any]:
    """A row without keys, to keep the page small. page.js names its cells."""
    tensor = summary.worst_output(node)
    local = max((output.local_error or 0.0 for output in node.outputs), default=0.0)
    return [
        plain(node.name),
        plain(node.op),
        shape_text(tensor.shape),
        *summary.figures(tensor),
        figure(severity(tensor)),
        figure(local),
        node.ran_on,
        node.verdict,
        [positions[name] for name in node.parents if name in positions],
        int(node.healed),
        _detail(node),
    ]


def _detail(node: NodeReport) -> dict[str, Any] | None:
    detail = node.detail
    if detail is None and not node.scope and len(node.outputs) < 2:
        return None  # the row says it all
    shown: dict[str, Any] = {"facts": [(label, plain(text)) for label, text in drilldown.facts(node)]}
    if detail and detail.heat_map:
        shown["heatMap"] = asdict(detail.heat_map)
        shown["histogram"] = [(item.label, item.count) for item in detail.histogram]
        shown["worst"] = [
            (str(item.index), plain(item.reference), plain(item.target), "-" if item.ulps is None else f"{item.ulps:,}")
            for item in detail.worst
        ]
    return shown
