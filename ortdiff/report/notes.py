"""What a reader must know about a comparison, beside its findings."""

from collections.abc import Sequence

from ortdiff.judge.wgsl import FLOAT16
from ortdiff.results import Comparison
from ortdiff.search.facts import MOST
from ortdiff.text import figure, listed
from ortdiff.verdict.conclude import smallest_atol
from ortdiff.verdict.merge import Checked


def notes_on(comparison: Comparison, parts: Sequence[Checked], *, report_drift: bool) -> list[str]:
    notes = [note for part in parts for note in (*(n for each in part.sets for n in each.run.notes), *part.notes)]
    ledger, nodes = parts[0].sets[0].run.ledger, comparison.nodes
    rules = {finding.rule for finding in comparison.findings}
    if report_drift and "drift/beyond-tolerance" not in rules and (atol := smallest_atol(nodes, comparison.outputs)):
        notes.append(f"The smallest tolerance that passes is --atol {atol:.3g}.")
    if ledger.requests.fp16 and "hazard/float16-unfit" not in rules:
        notes.append(f"With these inputs, every node stays within float16's range of {figure(FLOAT16.largest)}.")
    if len(whole := [each for each in comparison.findings if (each.effect or 0) > MOST]) > len(
        {f.target for f in whole}
    ):
        notes.append("The shares of the error add up to more than 100%: these causes overlap, so repair them all.")
    if vague := [node.name for node in nodes if node.verdict == "inconclusive"]:
        notes.append(f"Too ill-conditioned to judge, so a small fault could hide there: {listed(vague)}.")
    ran = {node.name for node in nodes}
    if skipped := sum(1 for node in ledger.model.graph.all_nodes() if node.scope and node.name not in ran):
        notes.append(f"{skipped:,} nodes in branches that these inputs do not take were not run.")
    return list(dict.fromkeys(notes))


def fluke(target: str, failure: str) -> str:
    return f"{target} failed once and not when the run was repeated, which says nothing about the model: {failure}"
