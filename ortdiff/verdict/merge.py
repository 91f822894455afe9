"""One finding for each cause, however many input sets and targets show it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ortdiff.evidence import Spoiled
from ortdiff.judge.outputs import Assessment
from ortdiff.observe.cases import Case, has_come_true
from ortdiff.results import TargetReport
from ortdiff.search.facts import Explained


@dataclass(frozen=True)
class Checked:
    """One target's part."""

    target: TargetReport
    sets: Sequence[Explained] = ()  # empty if it could not be checked
    cases: Sequence[Case] = ()  # of all the sets
    notes: Sequence[str] = ()

    @property
    def assessments(self) -> list[Assessment | None]:
        return [each.assessment for each in self.sets]


def across_sets(sets: Sequence[Sequence[Case]], target: str) -> list[Case]:
    return _merged([case.changed(target=target, input_set=at) for at, cases in enumerate(sets) for case in cases])


def across_targets(own: Checked, beside: Sequence[Checked]) -> list[Case]:
    """What is the same on both is told of the runtime, which is what users get."""
    cases = [case for part in beside for case in part.cases]
    if is_own_loss(own, beside):
        cases += [_not_shipped(case) for case in own.cases if case.finding.kind != "output"]
    else:
        cases += own.cases
    cases = _merged(cases)
    return [case for case in cases if not has_come_true(case, cases)]


def is_own_loss(own: Checked, beside: Sequence[Checked]) -> bool:
    """Our kernels round after every node. What float16 loses there and in no runtime, users do not get."""
    shipped = [assessment for part in beside for assessment in part.assessments]
    spoiled = [case.finding.evidence for case in own.cases if case.finding.kind == "output"]
    return (
        bool(shipped and spoiled)
        and all(assessment and not assessment.failing for assessment in shipped)
        and all(isinstance(evidence, Spoiled) and evidence.follows_from == ("precision",) for evidence in spoiled)
    )


def _not_shipped(case: Case) -> Case:
    is_loss = case.finding.kind == "precision"
    return case.changed(harmless=case.finding.harmless or "not-shipped", effect=None) if is_loss else case


def _merged(cases: Sequence[Case]) -> list[Case]:
    groups: dict[object, list[Case]] = {}
    for case in cases:
        groups.setdefault(case.cause, []).append(case)
    return [_one([case for case in group if not case.finding.harmless] or group) for group in groups.values()]


def _one(alike: Sequence[Case]) -> Case:
    """Told by the input set or target on which it does most."""
    told = max(alike, key=lambda case: (round(case.finding.effect or 0.0, 1), case.finding.size or 0.0))
    cases, evidence = [told, *alike], told.finding.evidence
    findings = [case.finding for case in cases]
    count = max(len({finding.tensor for finding in findings}), *(finding.count for finding in findings))
    if isinstance(evidence, Spoiled):
        spoiled = [finding.evidence for finding in findings if isinstance(finding.evidence, Spoiled)]
        outputs = tuple(dict.fromkeys(name for each in spoiled for name in each.outputs))
        caches, bypasses = max(each.caches for each in spoiled), any(each.bypasses_waivers for each in spoiled)
        evidence, count = replace(evidence, outputs=outputs, caches=caches, bypasses_waivers=bypasses), 1
    names = tuple(dict.fromkeys(name for finding in findings for name in finding.nodes))
    size = max(finding.size or 0.0 for finding in findings) or None
    return replace(
        told,
        finding=replace(told.finding, nodes=names, count=count, size=size, evidence=evidence),
        nodes=tuple(dict.fromkeys(node for case in cases for node in case.nodes)),
        accused=tuple(dict.fromkeys(node for case in cases for node in case.accused)),
    )
