"""Judge an input set's findings by what they do to the outputs. A run that passes pays for no experiment."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, replace
from functools import cached_property, partial

from ortdiff.errors import CannotRun, TargetFailed
from ortdiff.evidence import Rounding, Spoiled, TargetError, Unstable
from ortdiff.findings import CAUSES, DEFECTS, Finding, Fix
from ortdiff.judge.allowance import longest_sum
from ortdiff.judge.compare import error_between
from ortdiff.judge.observation import operands
from ortdiff.judge.outputs import FLOOR_MARGIN, Assessment, Standard
from ortdiff.judge.wgsl import FLOAT16, WHOLE_IN_FLOAT16
from ortdiff.model.graph import Node
from ortdiff.observe.cases import Case, with_hazards_come_true
from ortdiff.observe.failures import brief
from ortdiff.observe.run import Outputs, Run, Shipment
from ortdiff.results import severity
from ortdiff.search.budget import SMALLEST_SHARE, Costed, search_budget
from ortdiff.search.drift import FEW, upstream_of, where_it_grows
from ortdiff.search.floor import floor_in_background, with_floor
from ortdiff.search.harm import is_discarded
from ortdiff.search.hybrid import Hybrid
from ortdiff.search.known_budgets import Recall
from ortdiff.search.localise import Localiser
from ortdiff.targets.base import Target

MOST = 0.5  # of the error: findings that take this much with them are its cause
NEARLY_ALL = 0.9  # and then there is no other to look for
_FAR_LARGER = 10  # an error that a node makes alone, against all that the shipped model has: so it is not made there
_AS_ROUNDED = 1.5  # times the walk's error: the optimised model rounds elsewhere, but no more, so it adds no defect
_MAX_MEASURED = 8  # findings
_MAX_PROMOTED = 2  # entries of the budget


@dataclass(frozen=True)
class Explained:
    run: Run
    cases: Sequence[Case]
    standard: Standard  # with the floor, where that was measured
    assessment: Assessment | None  # None if the model gives no outputs
    budget: Sequence[Costed] | None


def explain(
    run: Run,
    shipped: Outputs | TargetFailed,
    target: Target,
    earlier: Sequence[Shipment] = (),
    recall: Recall | None = None,
) -> Explained:
    """`earlier` are the input sets that ran before it on the same session."""
    return _Explanation(run, shipped, target, earlier, recall).explained()


class _Explanation:
    def __init__(
        self,
        run: Run,
        shipped: Outputs | TargetFailed,
        target: Target,
        earlier: Sequence[Shipment],
        recall: Recall | None,
    ) -> None:
        self._recall = recall
        self._run, self._shipped, self._target, self._earlier = run, shipped, target, earlier
        # What a defect leaves in a shader cache or a buffer must not reach the next experiment.
        self._hybrid = Hybrid(run, target, afresh=any(case.finding.kind == "fault" for case in run.ledger.cases))
        self._standard = run.standard
        self._assessment = None if isinstance(shipped, TargetFailed) else run.standard.assess(shipped)
        self._telling = self._assessment.telling if self._assessment else list(run.standard.outputs)
        self._error = self._assessment.error(self._telling) if self._assessment else math.inf
        self._floor: Future[Standard] | None = None
        self._starts: Callable[[], Sequence[Case]] = tuple

    @property
    def _is_spoiled(self) -> bool:
        return self._assessment is None or bool(self._assessment.failing)

    @property
    def _is_coarse(self) -> bool:
        """Then the error is made by many nodes, and not blown up from a last bit by one."""
        narrowest = (output.tolerance.precision for output in self._standard.outputs.values())
        return self._run.counterparts is not None or FLOAT16 in narrowest

    def explained(self) -> Explained:
        cases = with_hazards_come_true(self._run.ledger.cases)
        if any(case.finding.kind in CAUSES for case in cases):
            self._run.ledger.requests.progress("measuring what the findings do", 0, 0)
        elif self._is_spoiled and not isinstance(self._shipped, TargetFailed):
            # Only a hidden defect would make it needless, and the search for one mostly waits for the target.
            self._floor = floor_in_background(self._run, self._shipped)
        cases = [
            self._weighed(case)
            for case in cases
            if not (case.finding.kind in ("hazard", "reference") and is_discarded(case, self._run))
        ]
        cases += self._hidden(cases)
        harmful = [case for case in cases if case.finding.kind in CAUSES and not case.finding.harmless]
        measured, share = self._with_effects(harmful)
        cases = [next((new for old, new in zip(harmful, measured, strict=True) if old is case), case) for case in cases]
        harmful = measured

        if self._is_spoiled and (share or 0) < MOST and not isinstance(self._shipped, TargetFailed):
            cases += self._unstable(self._shipped, cases)
            if not self._is_spoiled:  # in such a model any node alone is beyond tolerance
                cases = [c.changed(harmless="tolerated") if c.finding.kind == "precision" else c for c in cases]
        budget = None
        if self._run.ledger.requests.budget or self._is_spoiled:
            budget = self._budget(harmful, searches=self._run.ledger.requests.budget or (share or 0) < NEARLY_ALL)
        if self._is_spoiled:
            if (share or 0) < NEARLY_ALL and (promoted := self._promoted(budget or (), cases)):
                cases, harmful = [*cases, *promoted], [*harmful, *promoted]
                share = self._joint_effect(harmful)
            cases += self._output_cases(cases, harmful, share, budget or ())
        wait(filter(None, [self._floor]))
        return Explained(self._run, cases, self._standard, self._assessment, budget)

    def _weighed(self, case: Case) -> Case:
        """Whether a finding of the walk is harmless."""
        finding = case.finding
        if finding.kind == "precision":
            alone = self._alone(case.nodes, optimised=False) if self._is_spoiled else 0.0
            if not alone:
                return case.changed(harmless="tolerated")
            return case.changed(harmless="not-shipped") if self._is_far_larger(alone) else case
        if finding.kind not in DEFECTS or self._run.counterparts is not None:
            return case
        if is_discarded(case, self._run) and not (self._is_spoiled and self._alone(case.nodes, optimised=False)):
            return case.changed(harmless="discarded")
        is_right = not isinstance(self._shipped, TargetFailed) and self._standard.is_close(self._shipped)
        if is_right and self._target.capabilities.is_runtime and self._is_far_larger(self._alone(case.nodes, False)):
            return case.changed(harmless="not-shipped")
        return case

    def _is_far_larger(self, alone: float) -> bool:
        return self._target.capabilities.is_runtime and alone > _FAR_LARGER * self._error

    def _alone(self, nodes: Sequence[Node], optimised: bool) -> float:
        """The outputs' error with only these nodes on the target, if that is beyond tolerance; else zero."""
        try:
            assessment = self._plain.assess(self._hybrid.with_only(nodes, optimised=optimised))
        except (TargetFailed, CannotRun):
            return math.inf
        return max(assessment.error(assessment.telling), 1e-30) if assessment.failing else 0.0

    @cached_property
    def _plain(self) -> Standard:
        """Around what the CPU gives, which a corrected reference is not."""
        line = self._run.reference.line
        return (
            self._standard.around(line.compute(list(self._standard.outputs)))
            if self._run.is_corrected
            else self._standard
        )

    def _hidden(self, cases: Sequence[Case]) -> list[Case]:
        """Defects that exposing every tensor hides. They are looked for where the walk does not explain the outputs."""
        run, shipped = self._run, self._shipped
        if not self._target.capabilities.is_runtime or run.walked is None:
            return []
        if any(case.finding.kind in CAUSES and not case.finding.harmless for case in cases):
            return []
        if isinstance(shipped, TargetFailed):
            return Localiser(run, self._target, self._earlier).explain_failure(str(shipped))
        is_out = self._is_spoiled and any(error_between(shipped[name], run.walked[name]) for name in shipped)
        if not is_out and (run.standard.is_close(shipped, run.walked) or run.standard.is_close(shipped)):
            return []
        walked = run.standard.assess(run.walked)
        if not self._is_spoiled and not run.is_healed and self._error <= _AS_ROUNDED * walked.error(self._telling):
            return []
        localiser = Localiser(run, self._target, self._earlier)
        self._starts = localiser.drift_starts
        return localiser.explain_outputs(shipped)

    def _with_effects(self, cases: Sequence[Case]) -> tuple[list[Case], float | None]:
        """Each one's share of the error, and that of all together."""
        self._hybrid = replace(self._hybrid, afresh=any(case.finding.kind == "fault" for case in cases))
        first, rest = cases[:_MAX_MEASURED], cases[_MAX_MEASURED:]
        # A set that is wrong only after others was run alone, and was right.
        effects = [1.0 if case.finding.after_sets else self._share_of([case]) for case in first]
        measured = [*(case.changed(effect=effect) for case, effect in zip(first, effects, strict=True)), *rest]
        joint = self._joint_effect(measured) if self._is_spoiled else None
        if joint and joint - sum(filter(None, effects)) > MOST:  # each hides the others, so each is tried without them
            for place, case in enumerate(first):
                others = [other for other in cases if other is not case]
                without = self._share_of(others) or 0.0
                measured[place] = case.changed(effect=max(effects[place] or 0.0, joint - without))
        return measured, joint

    def _joint_effect(self, cases: Sequence[Case]) -> float | None:
        best = max((case.finding.effect for case in cases if case.finding.effect is not None), default=None)
        if len(cases) < 2 or (best or 0) >= NEARLY_ALL:
            return best
        return max(best or 0.0, self._share_of(cases) or 0.0)

    def _share_of(self, cases: Sequence[Case]) -> float | None:
        nodes = [node for case in cases for node in case.nodes]
        # Any other inexact op on the way to a step would flip it too.
        steps = (case.nodes[-1] for case in cases if case.finding.kind == "boundary")
        return self._share([*nodes, *(node for step in steps for node in self._run.trails.get(step, ()))], _fits(cases))

    def _share(self, nodes: Sequence[Node], fits: float = FLOAT16.largest) -> float | None:
        """Of the outputs' error, that goes when these nodes are exact."""
        if not self._error or not self._run.reference.line.holding(nodes):
            return None
        try:
            left = self._standard.assess(self._hybrid.with_exact(nodes, fits)).error(self._telling)
        except (TargetFailed, CannotRun):
            return 0.0 if self._assessment is None else None
        # No output at all, a NaN or another shape counts as an error as large as the output.
        return max(0.0, 1 - left / (1.0 if self._error == math.inf else self._error))

    def _unstable(self, shipped: Outputs, cases: Sequence[Case]) -> list[Case]:
        assert self._assessment
        failing = self._assessment.failing
        starts = [] if self._is_coarse else list(self._starts())
        self._standard = self._floor.result() if self._floor else with_floor(self._run, shipped)
        self._assessment = self._standard.assess(shipped)
        if not (within := [name for name in failing if name not in self._assessment.failing]):
            return starts
        reports = [self._assessment.outputs[name].report for name in within]
        evidence = Unstable(
            tuple(report.name for report in reports), reports[0].distance or 1.0, reports[0].floor or 1.0
        )
        nodes = tuple(node for case in starts for node in case.accused)[:FEW]
        nodes = nodes or tuple(where_it_grows(within[0], self._run.ledger, cases))
        finding = Finding("amplifier/unstable-model", _names(nodes), evidence, None, reports[0].name, evidence.error)
        return [*starts, Case(finding, nodes, ())]

    def _budget(self, harmful: Sequence[Case], searches: bool) -> list[Costed]:
        known = [Costed(case.nodes, case.finding.effect or 0.0) for case in harmful]
        floors = [self._assessment.outputs[name].report.floor or 0.0 for name in self._telling if self._assessment]
        is_noise = FLOOR_MARGIN * min(floors, default=0.0) >= self._error  # any change then moves it as much
        if searches and self._error < math.inf and not is_noise:
            search = partial(search_budget, self._run, self._share, known)
            if self._recall and not known and not isinstance(self._shipped, TargetFailed):
                return self._recall(self._standard, self._shipped, search)
            return search()
        return sorted((costed for costed in known if costed.share >= SMALLEST_SHARE), key=lambda costed: -costed.share)

    def _promoted(self, budget: Sequence[Costed], cases: Sequence[Case]) -> list[Case]:
        """Float16 nodes that no rule has named, and that alone spoil an output or make most of its error."""
        named = {
            node for case in cases if case.finding.kind in CAUSES and not case.finding.harmless for node in case.nodes
        }
        promoted = []
        for costed in budget[:_MAX_PROMOTED]:
            last = costed.nodes[-1]
            counterpart = (self._run.counterparts or {}).get(last)
            is_half = any(
                name in self._run.halves for name in (counterpart.ends.values() if counterpart else last.writes)
            )
            if is_half and named.isdisjoint(costed.nodes) and (costed.share >= MOST or self._alone(costed.nodes, True)):
                finding = Finding("precision/rounding", _names(costed.nodes), self._rounding(costed), Fix("float32"))
                size = finding.evidence.local_error if isinstance(finding.evidence, Rounding) else None
                finding = replace(
                    finding, tensor=last.writes[0], size=size, count=len(costed.nodes), effect=costed.share
                )
                promoted.append(Case(finding, costed.nodes, costed.nodes))
        return promoted

    def _rounding(self, costed: Costed) -> Rounding:
        reports, first = self._run.ledger.nodes, costed.nodes[0]
        errors = [tensor.local_error or 0.0 for node in costed.nodes for tensor in reports[node.index].outputs]
        values = self._run.reference.line.compute([*first.reads, first.writes[0]])
        terms = longest_sum(first, operands(first.inputs, values), operands(first.writes, values)[0])
        return Rounding(costed.entry().ops, max(errors), terms or None)

    def _output_cases(
        self, cases: Sequence[Case], harmful: Sequence[Case], share: float | None, budget: Sequence[Costed]
    ) -> list[Case]:
        ledger, is_explained = self._run.ledger, (share or 0) >= MOST
        causes = [case for case in harmful if (case.finding.effect or 0) >= SMALLEST_SHARE] or harmful
        if self._assessment is None:
            nodes = tuple(node for case in causes for node in case.nodes)
            evidence = TargetError(brief(str(self._shipped)), second_model=self._run.counterparts is not None)
            return [Case(Finding("output/no-outputs", _names(nodes), evidence, size=1.0), nodes, ())]
        failing = self._assessment.failing
        reports = [self._assessment.outputs[name].report for name in failing]
        spoiled = self._assessment.outputs[failing[0]].spoiled
        assert spoiled
        spoiled = replace(spoiled, outputs=tuple(r.name for r in reports), caches=sum(r.is_cache for r in reports))
        if is_explained:
            upstream = upstream_of(failing, ledger)
            causes = [case for case in causes if not upstream.isdisjoint(case.finding.nodes)] or causes
            nodes = tuple(node for case in causes for node in case.nodes)
            spoiled = replace(
                spoiled, follows_from=tuple(dict.fromkeys(case.finding.kind for case in causes)), share=share
            )
        elif budget and (self._is_coarse or all(case.finding.kind != "amplifier" for case in cases)):
            nodes, spoiled = budget[0].nodes, replace(spoiled, share=budget[0].share)
        else:
            nodes = tuple(where_it_grows(failing[0], ledger, cases))
        rule = "output/requirement" if spoiled.miss else "output/beyond-tolerance"
        size = min(max(map(severity, reports)), 1e9)
        return [Case(Finding(rule, _names(nodes), self._past_waivers(spoiled), None, reports[0].name, size), nodes, ())]

    def _past_waivers(self, spoiled: Spoiled) -> Spoiled:
        is_waived, line = self._run.ledger.requests.is_waived, self._run.reference.line
        waived = [node for node in line.model.graph.all_nodes() if is_waived(node.name, node.op)]
        if not waived or self._run.counterparts is not None:
            return spoiled
        try:
            stays = bool(self._plain.assess(self._hybrid.with_reference_values(waived)).failing)
        except (TargetFailed, CannotRun):
            stays = True
        return replace(spoiled, bypasses_waivers=stays)


def _fits(cases: Sequence[Case]) -> float:
    """Positions must stay exact for as long as float16 would round them."""
    return (
        WHOLE_IN_FLOAT16 if any(case.finding.rule == "precision/whole-numbers" for case in cases) else FLOAT16.largest
    )


def _names(nodes: Sequence[Node]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(node.name for node in nodes if node.index >= 0))
