"""The first line of a report."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ortdiff.evidence import Quantised, Saturation, Spoiled
from ortdiff.findings import DEFECTS, KINDS, Kind
from ortdiff.report.data import FindingReport, Report
from ortdiff.report.sentences.outputs import caveats
from ortdiff.results import TargetReport
from ortdiff.text import counted, figure, plain

UNSTABLE, NO_RUNTIME = "amplifier/unstable-model", "unchecked/runtime"
NOUNS: dict[Kind, str] = {
    "fault": "fault",
    "boundary": "boundary error",
    "precision": "float16 problem",
    "output": "wrong output",
    "unchecked": "unchecked node",
    "drift": "drifting node",
    "amplifier": "amplifier",
    "reference": "CPU error",
    "hazard": "hazard",
}
_OF_APPLICATION = {
    "output/recorded": "the application got wrong outputs",
    "output/recorded-error": "the runtime stopped the application with an error",
    "output/wrong-input": "the application fed a wrong input",
}


def verdict_text(report: Report) -> str:
    """What follows PASS or FAIL: the answer, and then only what limits it."""
    excused = _counts([finding for finding in report.findings if finding.excused])
    is_wrong = any(finding.fails and finding.rule != NO_RUNTIME for finding in report.findings)
    parts = [_why_it_fails(report) if is_wrong else _why_it_passes(report), excused and f"excused: {excused}"]
    if not is_wrong:
        parts += caveats(report.outputs)
        unexcused = [finding for finding in report.findings if not finding.excused]
        parts.append(_counts([finding for finding in unexcused if finding.kind == "hazard"]))
        on_cpu = sum(node.ran_on == "cpu" for node in report.nodes)
        if on_cpu and not any(finding.kind == "unchecked" and finding.excused for finding in report.findings):
            parts.append(f"{counted(on_cpu, 'node')} ran on the CPU, unchecked")
    unchecked = [_not_checked(target) for target in report.targets if not target.checked]
    return "; ".join(filter(None, [*parts, *unchecked] if is_wrong or report.passed else [*unchecked, *parts]))


def _not_checked(target: TargetReport) -> str:
    what = "ONNX Runtime's kernels were" if target.name == "ort-webgpu" else f"{target.name} was"
    return f"{what} not checked: {target.description}"


def _why_it_passes(report: Report) -> str:
    defects = [finding for finding in report.findings if finding.kind in DEFECTS]
    harmless = _counts([finding for finding in defects if not finding.excused])
    parts = [f"{harmless} with no effect" if harmless else "" if defects else "no fault"]
    if any(finding.rule == UNSTABLE for finding in report.findings):
        parts.append("but the model is unstable: its outputs move as far on another CPU")
    elif report.outputs and not any(finding.kind == "output" or finding.excused for finding in report.findings):
        parts.append("outputs within tolerance")
    return ", ".join(filter(None, parts))


def _why_it_fails(report: Report) -> str:
    failing = [finding for finding in report.findings if finding.fails and finding.rule != NO_RUNTIME]
    output = next((finding for finding in failing if finding.kind == "output"), None)
    others = [finding for finding in failing if finding.kind != "output"]
    if output is None:
        is_hidden = report.outputs and all(tensor.within_tolerance for tensor in report.outputs)
        is_hidden = is_hidden and all(finding.nodes and finding.kind in DEFECTS for finding in others)
        return _counts(others) + ", though the outputs are within tolerance on these inputs" * bool(is_hidden)
    seen = output.evidence
    if told := _OF_APPLICATION.get(output.rule):
        if len(failing) > 1:
            return f"{_why_it_fails(replace(report, findings=[f for f in failing if f is not output]))}; {told}"
        return f"no fault here, but {told}"
    if not isinstance(seen, Spoiled):
        symptom = "the model stops with an error" if output.rule == "output/no-outputs" else "the outputs are wrong"
        return f"{_counts(others)}; {symptom}" if others else symptom
    real = max(1, len(seen.outputs) - seen.caches)
    subject = f"the output {plain(seen.outputs[0])}" if real == 1 else counted(real, "output")
    causes = [finding for finding in others if finding.kind in seen.follows_from]
    if not causes and others and seen.floor_barred_by == "finding":
        return f"{_counts(others)}; the model is so unstable that its outputs cannot show what that costs"
    if seen.is_of_the_file and all(finding.kind == "precision" for finding in causes):
        text = f"the conversion makes {subject} wrong, on any CPU too"
    elif not causes:
        text = f"{subject} {'is' if real == 1 else 'are'} wrong"
    elif all(finding.kind == "precision" for finding in causes):
        text = f"{'quantisation' if all(map(_is_quantised, causes)) else 'float16'} makes {subject} wrong"
    else:
        text = f"{_counts(causes)} make{'s' * (len(causes) == 1)} {subject} wrong"
    also = _counts([finding for finding in others if finding not in causes])
    return f"{text}: {_symptom(seen)}" + f"; also {also}" * bool(also)


def _symptom(seen: Spoiled) -> str:
    if seen.nonfinite:
        return "NaN or infinite values"
    if seen.form:
        return f"another {seen.form.what}" if seen.form.what in ("shape", "type", "length") else "other values"
    if seen.miss:
        return f"it misses the required {seen.miss.measure}"
    if seen.top_matches and seen.top_matches[0] < seen.top_matches[1]:
        return "{:,} of {:,} top predictions match".format(*seen.top_matches)
    return f"off by up to {figure(seen.atol)}"


def _counts(findings: Sequence[FindingReport]) -> str:
    counts: Counter[Kind] = Counter()
    for finding in findings:
        counts[finding.kind] += len(finding.nodes) if finding.kind in ("unchecked", "drift") else 1
        if isinstance(spoiled := finding.evidence, Spoiled):  # the cache tensors count as one
            counts[finding.kind] += len(spoiled.outputs) - spoiled.caches - (not spoiled.caches)
    losses = [finding for finding in findings if finding.kind == "precision"]
    nouns = {**NOUNS, "precision": "quantisation problem"} if all(map(_is_quantised, losses)) else NOUNS
    return ", ".join(counted(counts[kind], nouns[kind]) for kind in KINDS if counts[kind])


def _is_quantised(finding: FindingReport) -> bool:
    return isinstance(finding.evidence, Quantised | Saturation)
