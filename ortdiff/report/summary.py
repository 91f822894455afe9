"""What every format says about a report, and in which order."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import Any

from ortdiff.findings import Placement
from ortdiff.report.data import KINDS, Finding, Kind, NodeReport, Report, TensorReport, severity
from ortdiff.text import counted, figure, name_matches, plain, prose

VERDICTS = (*KINDS, "inconclusive", "inherited", "ok")
PLACES: dict[Placement, str] = {"target": "on the target", "cpu": "on the CPU", "host": "on the host"}
NOUNS: dict[Kind, str] = {
    "fault": "fault",
    "boundary": "boundary error",
    "output": "drifting output",
    "unchecked": "unchecked node",
    "drift": "drifting node",
    "amplifier": "amplifier",
    "reference": "CPU error",
    "hazard": "hazard",
}


def verdict_word(report: Report) -> str:
    return "PASS" if report.passed else "FAIL"


def verdict_text(report: Report) -> str:
    """The counts that follow PASS or FAIL, with what fails first."""
    failing = _counts([finding for finding in report.findings if finding.fails])
    excused = _counts([finding for finding in report.findings if finding.excused])
    others = [finding for finding in report.findings if not finding.fails and not finding.excused]
    unchecked = sum(node.ran_on == "cpu" for node in report.nodes)
    parts = [failing] if failing else []
    if not any(finding.kind in ("fault", "boundary") for finding in report.findings):
        parts.append("no fault" if failing or excused or unchecked else "no fault, outputs within tolerance")
    if excused:
        parts.append(f"excused: {excused}")
    if others:
        parts.append(f"{'also ' if failing else ''}{_counts(others)}")
    if unchecked and not any(finding.kind == "unchecked" for finding in report.findings):
        parts.append(counted(unchecked, NOUNS["unchecked"]))
    if inherited := sum(node.verdict == "inherited" for node in report.nodes):
        parts.append(f"{counted(inherited, 'node')} only inherit{'s' if inherited == 1 else ''} error")
    return "; ".join(parts)


def _counts(findings: Sequence[Finding]) -> str:
    counts: Counter[Kind] = Counter()
    for finding in findings:
        counts[finding.kind] += len(finding.nodes) if finding.kind in ("unchecked", "drift") else 1
    return ", ".join(counted(counts[kind], NOUNS[kind]) for kind in KINDS if counts[kind])


def setup_parts(report: Report) -> list[str]:
    """What was compared with what."""
    model = PurePath(report.model).name
    if report.against:
        model += f" against {PurePath(report.against).name}"
    placements = Counter(node.ran_on for node in report.nodes)
    placed = ", ".join(f"{placements[key]:,} {words}" for key, words in PLACES.items() if key in placements)
    return [
        plain(model),
        plain(f"CPU ({report.reference}) against {report.target} ({report.target_description})"),
        counted(len(report.nodes), "node") + (f": {placed}" if set(placements) - {"target"} else ", all on the target"),
    ]


def simulation_notice(report: Report) -> str | None:
    if not report.simulation:
        return None
    return f"Simulation: inexact operations were made to err {report.simulation}, as a conforming GPU may."


def notes(report: Report, label: Callable[[str], str] = plain) -> list[str]:
    """The report's notes, and what a reader must know to interpret it."""
    lines = []
    if healed := [label(node.name) for node in report.nodes if node.healed]:
        more = f" and {counted(len(healed) - 2, 'more node')}" if len(healed) > 2 else ""
        places = (", " if more else " and ").join(healed[:2]) + more
        lines.append(f"Figures restart after {places}: the target went on with the CPU's tensors.")
    if report.target == "wgpu":
        lines.append(
            "wgpu tests this adapter's arithmetic with ortdiff's own kernels; "
            "--target ort-webgpu or web tests ONNX Runtime's."
        )
    return lines + [" ".join(prose(note)) for note in report.notes]


def ordered_findings(report: Report) -> list[Finding]:
    """What fails comes first, then the gravest kind; within a kind the order is the engine's."""
    return sorted(report.findings, key=lambda finding: (not finding.fails, KINDS.index(finding.kind)))


def blamed(finding: Finding, label: Callable[[str], str] = plain, limit: int = 3) -> str:
    """The finding's subject: its nodes, or a graph output and where its drift began."""
    is_chain = finding.kind in ("boundary", "hazard") and finding.count == 1
    nodes = (" → " if is_chain else ", ").join(map(label, finding.nodes[:limit]))
    if len(finding.nodes) > limit:
        nodes += f" and {len(finding.nodes) - limit:,} more"
    if 1 < finding.count != len(finding.nodes):
        nodes += f" ({finding.count:,} times)"
    if finding.kind == "output" and finding.tensor:
        return label(finding.tensor) + (f", from {nodes}" if nodes else "")
    return nodes or label(finding.tensor or "the model")


def explanation(finding: Finding) -> list[str]:
    """All that is said under a finding's subject, a line each."""
    fix = [f"fix: {finding.fix}"] if finding.fix else []
    excuse = [f"does not fail: {finding.excused}"] if finding.excused else []
    return [line for text in (finding.message, *fix, *finding.remarks, *excuse) for line in prose(text)]


def worst_output(node: NodeReport) -> TensorReport:
    return max(node.outputs, key=severity, default=None) or TensorReport("", None, "")


def figures(tensor: TensorReport) -> list[str]:
    """atol, rtol, avg and median."""
    texts = [figure(value) for value in (tensor.atol, tensor.rtol, tensor.avg_diff, tensor.median_diff)]
    return ["NaN/inf", *texts[1:]] if tensor.nonfinite else texts


def figures_text(tensor: TensorReport) -> str:
    return "atol {}, rtol {}, avg {}, median {}".format(*figures(tensor))


def ordered_outputs(report: Report) -> list[TensorReport]:
    return sorted(report.outputs, key=lambda tensor: (tensor.within_tolerance, -severity(tensor)))


def _largest_first(field: str) -> Callable[[NodeReport], float]:
    def key(node: NodeReport) -> float:
        values = (math.inf if severity(t) == math.inf else getattr(t, field) or 0.0 for t in node.outputs)
        return -max(values, default=0.0)

    return key


SORT_KEYS: dict[str, Callable[[NodeReport], Any]] = {
    "order": lambda node: 0,
    "name": lambda node: node.name,
    "op": lambda node: node.op,
    "verdict": lambda node: VERDICTS.index(node.verdict),
    "atol": _largest_first("atol"),
    "rtol": _largest_first("rtol"),
    "avg": _largest_first("avg_diff"),
    "median": _largest_first("median_diff"),
    "error": _largest_first("error"),
    "local": lambda node: -max((tensor.local_error or 0.0 for tensor in node.outputs), default=0.0),
}


def selected_nodes(report: Report, sort: str | None, globs: Sequence[str]) -> list[NodeReport]:
    def is_wanted(node: NodeReport) -> bool:
        return any(
            name_matches(text, glob) for glob in globs for text in (node.name, node.op, node.verdict, node.ran_on)
        )

    return sorted(filter(is_wanted, report.nodes) if globs else report.nodes, key=SORT_KEYS[sort or "order"])


def notable_nodes(report: Report) -> list[NodeReport]:
    """The nodes worth a row in a short table, most telling first: those to blame, then the largest local errors."""
    rank = {"fault": 0, "boundary": 0, "output": 1, "amplifier": 1, "reference": 1}

    def key(node: NodeReport) -> tuple[int, float, float]:
        return rank.get(node.verdict, 2), SORT_KEYS["local"](node), -severity(worst_output(node))

    return sorted((node for node in report.nodes if node.verdict in rank or severity(worst_output(node))), key=key)
