"""The findings of one input set on one target."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from ortdiff.evidence import TargetError, Unstable
from ortdiff.findings import CAUSES, DEFECTS, Finding, Harmless
from ortdiff.judge.outputs import Assessment
from ortdiff.model.graph import Node
from ortdiff.observe.cases import Case, names_of
from ortdiff.results import severity
from ortdiff.search.facts import MOST, SMALLEST_SHARE, Costed, Facts, Measured

FAR_LARGER = 10  # an error that nodes make alone, against all that the shipped model has: so it is not made there
LARGEST_SIZE = 1e9  # stands for an infinite one, which JSON cannot hold


class Weighed(NamedTuple):
    cases: Sequence[Case]
    assessment: Assessment | None
    budget: Sequence[Costed] | None


def weigh(charges: Sequence[Case], facts: Facts) -> Weighed:
    """The standard is in the facts: every result there has been assessed by it."""
    told = [case for case in (*charges, *facts.localised, *facts.rounding) if _is_told(case, facts)]
    excuses = {case: _excuse(case, facts) for case in told}
    harmful = [case for case in told if case.finding.kind in CAUSES and not excuses[case]]
    effects = _effects(harmful, facts)
    cases = [case.changed(harmless=excuses[case], effect=effects.get(case)) for case in told]

    assessment, unstable = facts.shipped.assessment, _within_floor(harmful, facts)
    if assessment:
        assessment = _with_conversion(_with_floors(assessment, facts, unstable), facts.converted)
        cases += [_unstable(assessment, unstable, facts)] if unstable else []
    if assessment and not assessment.failing:
        return Weighed(cases, assessment, _budget(effects, facts) if facts.wants_budget else None)
    budget = _budget(effects, facts)
    causes = {case: effect for case, effect in effects.items() if (effect or 0.0) >= SMALLEST_SHARE} or effects
    output = _spoiled(assessment, causes, budget, facts) if assessment else _no_outputs(list(causes), facts)
    return Weighed([*cases, output], assessment, budget)


def _is_told(case: Case, facts: Facts) -> bool:
    if case in facts.rounding:
        return facts.of(case).alone != 0
    return case.finding.kind in CAUSES or not facts.of(case).is_discarded


def _excuse(case: Case, facts: Facts) -> Harmless | None:
    kind, measured = case.finding.kind, facts.of(case)
    if measured.is_discarded:
        return "discarded"
    if getattr(case.finding.evidence, "is_output", False):  # no measure of the whole output sees a part that is erased
        return None
    if kind == "precision" and (facts.shipped.passes or measured.alone == 0):
        return "tolerated"
    is_fused_away = facts.is_runtime and (measured.alone or 0.0) > FAR_LARGER * facts.shipped.error()
    return "not-shipped" if is_fused_away and (facts.is_close or kind not in DEFECTS) else None


def _effects(harmful: Sequence[Case], facts: Facts) -> dict[Case, float | None]:
    """Where making one exact leaves the error to the others, each counts for what it does alone."""
    error, shares = facts.shipped.error(), {case: facts.of(case).share for case in harmful}
    hide_each_other = (facts.joint_share or 0.0) >= MOST > sum(filter(None, shares.values()))
    if error == math.inf or hide_each_other or facts.spoiled_by_loss:
        return {case: _by_itself(facts.of(case), error) for case in harmful}
    return shares


def _by_itself(measured: Measured, error: float) -> float | None:
    """A NaN or a failure counts as an error as large as the output."""
    if measured.alone is None:
        return measured.share
    return max(measured.share or 0.0, min(1.0, measured.alone / (1.0 if error == math.inf else error)))


def _within_floor(harmful: Sequence[Case], facts: Facts) -> list[str]:
    """Only where every node on the way is right, and neither a narrow type nor a changed weight is to blame."""
    wrong = {name for case in harmful for name in case.finding.nodes}
    return [
        name
        for name, floor in facts.floors.items()
        if floor.admits and name not in facts.spoiled_by_loss and wrong.isdisjoint(facts.origins[name].upstream)
    ]


def _with_floors(assessment: Assessment, facts: Facts, unstable: Sequence[str]) -> Assessment:
    outputs = dict(assessment.outputs)
    for name, floor in facts.floors.items():
        report = replace(outputs[name].report, floor=floor.distance)
        spoiled = None if name in unstable else outputs[name].spoiled
        outputs[name] = replace(outputs[name], report=report, spoiled=spoiled)
    return replace(assessment, outputs=outputs)


def _with_conversion(assessment: Assessment, converted: Assessment | None) -> Assessment:
    outputs = dict(assessment.outputs)
    for name, alone in converted.outputs.items() if converted else ():
        outputs[name] = replace(outputs[name], report=replace(outputs[name].report, conversion=alone.report.distance))
    return replace(assessment, outputs=outputs)


def _is_of_the_file(assessment: Assessment, converted: Assessment | None) -> bool:
    names = assessment.telling
    return bool(converted and converted.failing and converted.error(names) >= MOST * assessment.error(names))


def _unstable(assessment: Assessment, names: Sequence[str], facts: Facts) -> Case:
    reports = [assessment.outputs[name].report for name in names]
    evidence = Unstable(tuple(report.name for report in reports), reports[0].distance or 1.0, reports[0].floor or 1.0)
    nodes = tuple(facts.origins[names[0]].growth)
    finding = Finding("amplifier/unstable-model", names_of(nodes), evidence, None, reports[0].name, evidence.error)
    return Case(finding, nodes, ())


def _budget(effects: Mapping[Case, float | None], facts: Facts) -> Sequence[Costed]:
    if facts.budget is not None:
        return facts.budget
    known = (Costed(case.nodes, effect) for case, effect in effects.items() if effect and effect >= SMALLEST_SHARE)
    return sorted(known, key=lambda costed: -costed.share)


def _no_outputs(causes: Sequence[Case], facts: Facts) -> Case:
    nodes = _nodes_of(causes)
    evidence = TargetError(str(facts.shipped.failure), second_model=facts.has_second_model)
    return Case(Finding("output/no-outputs", names_of(nodes), evidence, size=1.0), nodes, ())


def _spoiled(
    assessment: Assessment, causes: Mapping[Case, float | None], budget: Sequence[Costed], facts: Facts
) -> Case:
    failing = [assessment.outputs[name] for name in assessment.failing]
    reports, origins = [each.report for each in failing], [facts.origins[name] for name in assessment.failing]
    on_the_way = [c for c in causes if any(name in origin.upstream for origin in origins for name in c.finding.nodes)]
    joint = max(filter(None, [facts.joint_share, *causes.values()]), default=0.0)
    follows_from: Sequence[Case] = ()
    is_of_the_file = _is_of_the_file(assessment, facts.converted)
    share: float | None
    if causes and joint >= MOST:
        follows_from = on_the_way or list(causes)
        nodes, share = _nodes_of(follows_from), joint
    elif on_the_way and facts.joint_share is None:  # no experiment could be made
        nodes, share = _nodes_of(on_the_way), None
    elif budget and not origins[0].is_amplified:
        nodes, share = budget[0].nodes, budget[0].share
    else:  # a node that only magnifies what the conversion lost is not to blame
        nodes, share = () if is_of_the_file else tuple(origins[0].growth), None
    assert failing[0].spoiled
    evidence = replace(
        failing[0].spoiled,
        outputs=tuple(report.name for report in reports),
        caches=sum(report.is_cache for report in reports),
        follows_from=tuple(dict.fromkeys(case.finding.kind for case in follows_from)),
        share=share,
        bypasses_waivers=facts.bypasses_waivers,
        floor_barred_by=_floor_barred_by(assessment.failing, facts),
        is_of_the_file=is_of_the_file,
    )
    rule = "output/requirement" if evidence.miss else "output/beyond-tolerance"
    size = min(max(map(severity, reports)), LARGEST_SIZE)
    return Case(Finding(rule, names_of(nodes), evidence, None, reports[0].name, size), nodes, ())


def _floor_barred_by(failing: Sequence[str], facts: Facts) -> Literal["finding", "loss"] | None:
    if not all(name in facts.floors and facts.floors[name].admits for name in failing):
        return None
    return "loss" if any(name in facts.spoiled_by_loss for name in failing) else "finding"


def _nodes_of(cases: Sequence[Case]) -> tuple[Node, ...]:
    return tuple(node for case in cases for node in case.nodes)
