"""What every format says about a report, and in which order."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import Any

from ortdiff.evidence import Spoiled
from ortdiff.findings import KINDS, OF_THE_FILE, VERDICTS, Placement
from ortdiff.report import reasons
from ortdiff.report.advice import HARMLESS
from ortdiff.report.data import FindingReport, Report
from ortdiff.report.sentences.hunts import coverage, effort
from ortdiff.report.sentences.outputs import user_measures
from ortdiff.report.sentences.values import noise_alone
from ortdiff.report.verdict import UNSTABLE
from ortdiff.report.verdict import verdict_text as verdict_text
from ortdiff.results import BudgetEntry, NodeReport, OutputReport, TensorReport, severity
from ortdiff.text import counted, figure, listed, name_matches, percent, plain, prose, role

SUBJECT_WIDTH = 50  # what leaves room on the line for a finding's effect
PLACES: dict[Placement, str] = {"target": "on the target", "cpu": "on the CPU", "host": "on the host"}


def verdict_word(report: Report) -> str:
    return "PASS" if report.passed else "FAIL"


def setup_parts(report: Report) -> list[str]:
    """What was compared with what."""
    model = PurePath(report.model).name
    if report.against:
        model += f" against {PurePath(report.against).name}"
    extent = effort(report.hunt) if report.hunt else _placement(report.nodes)
    return [plain(model), plain(f"CPU ({report.reference}) against {_targets(report)}"), plain(extent)]


def _placement(nodes: Sequence[NodeReport]) -> str:
    placements = Counter(node.ran_on for node in nodes)
    words = PLACES | {"host": "for shapes and constants"}
    placed = ", ".join(f"{placements[key]:,} {words[key]}" for key in PLACES if key in placements)
    return counted(len(nodes), "node") + (f": {placed}" if set(placements) - {"target"} else ", all on the target")


def is_one_graph(report: Report) -> bool:
    """The nodes of a hunt without a model are each of a graph of their own."""
    return not (report.hunt and report.hunt.of == "graphs")


def _targets(report: Report) -> str:
    """An adapter or a version that two sides share is named once."""
    sides = [(report.target, report.target_description)]
    sides += [(target.name, target.description) for target in report.targets[1:] if target.checked]
    if len(sides) == 2 and sides[1][1].endswith(sides[0][1]):
        sides = [(f"{sides[0][0]} and {sides[1][0]}", sides[1][1])]
    text = " and ".join(f"{name} ({about.removeprefix(f'{report.reference}, ')})" for name, about in sides)
    return text + "".join(f"; on {t.name}, the outputs only" for t in report.targets[1:] if t.checked == "outputs")


def simulation_notice(report: Report) -> str | None:
    if not report.simulation:
        return None
    return f"Simulation: inexact operations were made to err {report.simulation}, as a conforming GPU may."


def notes(report: Report, label: Callable[[str], str] = plain) -> list[str]:
    """The report's notes, and what a reader must know to interpret it."""
    lines = list(map(plain, coverage(report.hunt))) if report.hunt else []
    if healed := [label(node.name) for node in report.nodes if node.healed]:
        places = healed[0] + f" and {counted(len(healed) - 1, 'more node')}" * (len(healed) > 1)
        lines.append(f"After {places}, the target was given the CPU's values, to judge later nodes alone.")
    if report.target == "wgpu" and len(report.targets) < 2:
        lines.append("Only ortdiff's own kernels were run; --target ort-webgpu checks ONNX Runtime's.")
    return lines + [" ".join(prose(note)) for note in report.notes]


def ordered_findings(report: Report) -> list[FindingReport]:
    """What fails comes first, by its effect on the outputs, and then by its kind."""

    def rank(finding: FindingReport) -> tuple[bool, bool, float, int]:
        return not finding.fails, finding.rule != UNSTABLE, -(finding.effect or 0.0), KINDS.index(finding.kind)

    return sorted(report.findings, key=rank)


def blamed(finding: FindingReport, label: Callable[[str], str] = plain, limit: int = 3) -> str:
    """The finding's subject: its nodes, or a graph output and where its drift began."""
    is_chain = finding.kind in ("boundary", "hazard") and finding.count == 1
    nodes = (" → " if is_chain else ", ").join(map(label, finding.nodes[:limit]))
    if len(finding.nodes) > limit:
        nodes = grouped(finding.nodes, label)
    elif 1 < finding.count != len(finding.nodes):
        nodes += f" ({finding.count:,} times)"
    if len(finding.nodes) > limit and isinstance(seen := finding.evidence, Spoiled) and seen.follows_from:
        nodes = f"{len(finding.nodes):,} nodes of the {' and '.join(seen.follows_from)} findings"
    if finding.kind == "output" and finding.tensor:
        return label(finding.tensor) + (f", from {nodes}" if nodes else "")
    return nodes or label(finding.tensor or "the model")


def grouped(names: Sequence[str], label: Callable[[str], str] = plain) -> str:
    """Many nodes in a line: by their roles, such as `/layers.*/norm/Pow (54 nodes)`, if they have few."""
    roles = Counter(role(name) if "/" in name or "." in name else name for name in names)
    first = {role(name): name for name in reversed(names)}
    shown = [label(key if count > 1 else first.get(key, key)) for key, count in roles.most_common(2)]
    shown = shown[: 1 if len(roles) > 2 and sum(map(len, shown)) > SUBJECT_WIDTH else 2]
    more = f" and {counted(len(roles) - len(shown), 'other')}" if len(roles) > 2 else ""
    return ", ".join(shown) + more + (f" ({len(names):,} nodes)" if len(names) > len(roles) else "")


def circumstances(finding: FindingReport, report: Report) -> str:
    """Its effect, and where it was seen if that could have been elsewhere."""
    parts = [f"{percent(finding.effect)} of the error"] if finding.effect is not None else []
    if finding.rule.startswith(OF_THE_FILE) or getattr(finding.evidence, "is_of_the_file", False):
        parts.append("in the file")
    elif finding.kind != "hazard" and finding.target and sum(bool(target.checked) for target in report.targets) > 1:
        parts.append(f"on {finding.target}")
    if finding.input_set is not None and len(report.input_sets) > 1:
        earlier = listed([report.input_sets[number] for number in finding.after_sets], 3)
        parts.append(f"with {report.input_sets[finding.input_set]}" + f" after {earlier}" * bool(earlier))
    return plain(", ".join(parts))


def why_it_passes(finding: FindingReport) -> str | None:
    return finding.excused or (
        f"harmless: {HARMLESS[finding.harmless]}" if finding.harmless and not finding.fails else None
    )


def budget_rows(report: Report, label: Callable[[str], str] = plain) -> list[tuple[str, str, str]]:
    """Share, ops and nodes."""

    def row(entry: BudgetEntry) -> tuple[str, str, str]:
        return percent(entry.share), plain("+".join(entry.ops[:3])), grouped(entry.nodes, label)

    return [row(entry) for entry in report.budget or ()]


def measures_text(output: OutputReport) -> str:
    measures, parts = output.measures, user_measures(output)
    if measures.cosine is not None:
        worst = [part.index for part in output.parts if part.measures.cosine == measures.cosine]
        parts.append(f"cosine {measures.cosine:.6g}" + "".join(f" in {index}" for index in worst[:1]))
    elif output.distance and output.holds != "classes":
        parts.append(f"distance {figure(output.distance)}")
    if measures.top1 is not None:
        parts.append(f"top-1 agreement {percent(measures.top1)}")
    if measures.kl is not None:
        parts.append(f"KL {figure(measures.kl)}")
    if measures.spectral_db is not None:
        parts.append(f"spectrum {figure(measures.spectral_db)} dB off")
    beside = []
    if output.conversion is not None and output.distance:
        added = percent(max(0.0, round(output.distance - output.conversion, 6)))
        beside.append(f"{percent(output.conversion)} on any CPU, and {added} more on the target")
    if output.floor is not None and output.floor * 10 > (output.distance or 0):
        beside.append(noise_alone(output.floor))
    parts += [f"{percent(output.distance)} off ({'; '.join(beside)})"] * bool(beside)
    return ", ".join([*parts, *decisions(output)])


def decisions(output: OutputReport) -> list[str]:
    """What its figures leave out."""
    ties = f"near-ties changed {counted(output.ties, 'decision')}, which the figures follow"
    return [ties] * bool(output.ties) + ["empty on both sides"] * output.is_empty


def explanation(finding: FindingReport, report: Report) -> list[str]:
    """All that is said under a finding's subject, a line each."""
    fix = [f"fix: {finding.fix}"] if finding.fix else []
    excuse = [f"does not fail: {why}"] if (why := why_it_passes(finding)) else []
    excuse += filter(None, [reasons.why_it_fails(finding, report)])
    return [
        line
        for text in (finding.message, circumstances(finding, report), *fix, *finding.remarks, *excuse)
        for line in prose(text)
    ]


def worst_output(node: NodeReport) -> TensorReport:
    return max(node.outputs, key=severity, default=None) or TensorReport("", None, "")


def figures(tensor: TensorReport) -> list[str]:
    """atol, rtol, avg and median."""
    texts = [figure(value) for value in (tensor.atol, tensor.rtol, tensor.avg_diff, tensor.median_diff)]
    return ["NaN/inf", *texts[1:]] if tensor.nonfinite else texts


def figures_text(tensor: TensorReport) -> str:
    return "atol {}, rtol {}, avg {}, median {}".format(*figures(tensor))


def ordered_outputs(report: Report) -> list[OutputReport]:
    return sorted(report.outputs, key=lambda tensor: (tensor.is_cache, tensor.within_tolerance, -severity(tensor)))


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
    label = reasons.labeller(report)

    def is_wanted(node: NodeReport) -> bool:
        texts = node.name, node.op, node.verdict, label(node), node.ran_on
        return any(name_matches(text, glob) for glob in globs for text in texts)

    return sorted(filter(is_wanted, report.nodes) if globs else report.nodes, key=SORT_KEYS[sort or "order"])


def notable_nodes(report: Report) -> list[NodeReport]:
    """The nodes worth a row in a short table, most telling first: those to blame, then the largest local errors."""
    rank = {"fault": 0, "boundary": 0, "precision": 0, "output": 1, "amplifier": 1, "reference": 1}

    def key(node: NodeReport) -> tuple[int, float, float]:
        return rank.get(node.verdict, 2), SORT_KEYS["local"](node), -severity(worst_output(node))

    nodes = report.nodes if is_one_graph(report) else []
    return sorted((node for node in nodes if node.verdict in rank or severity(worst_output(node))), key=key)
