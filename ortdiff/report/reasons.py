"""Reasons that every format gives in place, wherever a figure or a label alone would suggest the opposite."""

from collections.abc import Callable

from ortdiff.evidence import NotChecked, Spoiled, Unstable
from ortdiff.findings import CAUSES, DEFECTS
from ortdiff.report.data import FindingReport, Report
from ortdiff.report.verdict import UNSTABLE as UNSTABLE
from ortdiff.results import NodeReport, OutputReport
from ortdiff.search.facts import SMALLEST_SHARE
from ortdiff.text import prose

_FLOOR_BARRED = {
    "finding": "rounding noise alone moves it as far, which excuses it only once every node before it is right",
    "loss": "rounding noise alone moves it as far, but so do its narrow types or changed weights, and that fails",
}


def why_it_fails(finding: FindingReport, report: Report) -> str | None:
    """Of a cause that does next to nothing to the outputs, or an output that is no further off than its floor."""
    if not finding.fails:
        return None
    if barred_by := _floor_barred_by(finding):
        return _FLOOR_BARRED[barred_by]
    if finding.kind not in CAUSES:
        return None
    if finding.harmless:
        return "harmless here, and fails because --fail-on names its kind"
    if finding.effect is None or finding.effect >= SMALLEST_SHARE:
        return None
    if finding.kind not in DEFECTS:
        return "fails all the same: the outputs are wrong, and it was not shown to be harmless"
    if any(other.rule == UNSTABLE or _floor_barred_by(other) for other in report.findings):
        return "fails all the same: its values are wrong, and this model's rounding noise hides what that costs"
    return "fails all the same: its values are wrong, and other inputs may carry that to the outputs"


def _floor_barred_by(finding: FindingReport) -> str | None:
    return finding.evidence.floor_barred_by if isinstance(finding.evidence, Spoiled) else None


def why_output_passes(output: OutputReport, report: Report) -> str | None:
    """Of one that is beyond tolerance."""
    if output.within_tolerance:
        return None
    about = [
        f for f in report.findings if isinstance(f.evidence, Spoiled | Unstable) and output.name in f.evidence.outputs
    ]
    if not about or any(finding.fails and finding.rule != UNSTABLE for finding in about):
        return None
    excuse = next((finding.excused for finding in about if finding.kind == "output"), None)
    return f"passes: {excuse or 'the model is unstable, and the target is as close as another CPU would be'}"


def cure(*runs: object) -> str | None:
    """For a runtime that could not be checked in one of these."""
    findings = (finding for run in runs if isinstance(run, Report) for finding in run.findings)
    cures = (seen.cure for finding in findings if isinstance(seen := finding.evidence, NotChecked))
    return next((" ".join(prose(f"To check ONNX Runtime's kernels: {text}")) for text in cures), None)


def labeller(report: Report) -> Callable[[NodeReport], str]:
    """A node's verdict. One that the budget names is `costly`, since it did not merely inherit its error."""
    costly = {name for entry in report.budget or () for name in entry.nodes}
    return lambda node: "costly" if node.verdict in ("inherited", "ok") and node.name in costly else node.verdict
