"""An earlier JSON report, and what is new or clearly worse than in it."""

import math
from pathlib import Path
from typing import Any

from ortdiff.errors import OrtdiffError
from ortdiff.model.inputs.sources import read_json
from ortdiff.report.data import FORMAT, Finding, NodeReport, Report, TensorReport
from ortdiff.text import counted, figure, listed

CLEARLY_WORSE = 2.0  # times the earlier error; rounding alone moves a figure by less from one machine to the next


class Baseline:
    """Reads only the fields that it needs, so that reports of other releases open."""

    def __init__(self, document: dict[str, Any]) -> None:
        self.target: str | None = document.get("target")
        self._on_cpu = {node["name"] for node in document["nodes"] if node["ran_on"] == "cpu"}
        self._tensors = {
            (node["name"], tensor["name"]): _figures(tensor) for node in document["nodes"] for tensor in node["outputs"]
        }
        self._outputs = {tensor["name"]: _figures(tensor) for tensor in document.get("outputs", ())}
        self._findings: dict[tuple[str, str | None], list[Finding]] = {}
        for stored in document["findings"]:
            finding = Finding(stored["kind"], list(stored["nodes"]), "", tensor=stored.get("tensor"))
            finding.size, finding.count = _figure(stored.get("size")), int(stored.get("count", 1))
            for subject in _subjects(finding, finding.nodes):
                self._findings.setdefault((finding.kind, subject), []).append(finding)

    def change(self, finding: Finding, nodes: list[NodeReport], report: Report) -> str | None:
        """What is new or clearly worse about the finding at these of its nodes, in words; None if nothing is."""
        pairs = [(node.name, now, self._tensors.get((node.name, now.name))) for node in nodes for now in node.outputs]
        if finding.kind == "drift":
            worse = [*dict.fromkeys(name for name, now, earlier in pairs if _worse(now, earlier))]
            return f"clearly worse than in the baseline: {listed(worse)}" if worse else None
        if finding.kind == "unchecked":
            new = [node.name for node in nodes if node.name not in self._on_cpu and not self._had(finding, node.name)]
            return f"{counted(len(new), 'node')} newly on the CPU: {listed(new)}" if new else None

        subjects = _subjects(finding, [node.name for node in nodes])
        if new := [subject or "" for subject in subjects if not self._had(finding, subject)]:
            return "not in the baseline" + (f": {listed(new)}" if len(new) < len(subjects) else "")
        for subject in subjects:
            known = self._findings[finding.kind, subject]
            changes = [_growth(finding, earlier, counts=len(nodes) == len(finding.nodes)) for earlier in known]
            if all(changes):
                return changes[0]
        if any(earlier and now.nonfinite > earlier.nonfinite for _, now, earlier in pairs):
            return "more NaN or infinite values than in the baseline"
        if finding.kind == "output":
            for tensor in report.outputs:
                if tensor.name == finding.tensor and _worse(tensor, self._outputs.get(tensor.name)):
                    return "clearly worse than in the baseline"
        return None

    def _had(self, finding: Finding, subject: str | None) -> bool:
        return (finding.kind, subject) in self._findings


def read_baseline(path: Path) -> Baseline:
    try:
        document = read_json(path)
    except OSError as error:
        raise OrtdiffError(f"cannot read the baseline {path}: {error.strerror}; write one with --json") from error
    if not isinstance(document, dict) or "format" not in document:
        raise OrtdiffError(f'the baseline {path} is not an ortdiff report: it has no "format"; write one with --json')
    try:
        if int(document["format"]) > FORMAT:
            raise OrtdiffError(f"the baseline {path} has format {document['format']}; upgrade ortdiff to read it")
        return Baseline(document)
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise OrtdiffError(f"the baseline {path} is damaged ({error!r}); write it again with --json") from error


def _subjects(finding: Finding, names: list[str]) -> list[str | None]:
    """What identifies a finding between runs. Where an output's drift begins may shift, so its tensor counts."""
    if finding.kind == "output" and finding.tensor:
        return [finding.tensor]
    return [*names] or [finding.tensor]


def _growth(finding: Finding, earlier: Finding, *, counts: bool) -> str | None:
    """`counts` is False where waived nodes are part of the count."""
    if counts and finding.count > earlier.count:
        return f"{finding.count:,} times, against {earlier.count:,} in the baseline"
    if earlier.size is None:
        return None
    if finding.size is None or not finding.size <= CLEARLY_WORSE * earlier.size:
        now = "beyond measure" if finding.size is None else figure(finding.size)
        return f"clearly worse than in the baseline: {now}, against {figure(earlier.size)}"
    return None


def _worse(now: TensorReport, earlier: TensorReport | None) -> bool:
    if now.within_tolerance:
        return False
    if earlier is None or now.nonfinite > earlier.nonfinite:
        return True
    for value, before in ((now.atol, earlier.atol), (now.avg_diff, earlier.avg_diff)):
        if before is not None and (value is None or value > CLEARLY_WORSE * before):
            return True
    return False


def _figures(stored: dict[str, Any]) -> TensorReport:
    atol, mean = _figure(stored["atol"]), _figure(stored.get("avg_diff"))
    return TensorReport(stored["name"], None, "", atol=atol, avg_diff=mean, nonfinite=int(stored.get("nonfinite", 0)))


def _figure(value: Any) -> float | None:
    if value is not None and not math.isfinite(float(value)):  # it would excuse any error
        raise ValueError(f"a figure is {value}")
    return None if value is None else float(value)
