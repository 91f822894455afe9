"""The facts about one input set. This chooses which experiments are worth their time; `verdict/` draws conclusions."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ortdiff.findings import CAUSES, DEFECTS
from ortdiff.judge.floor import FLOOR_MARGIN, is_slight
from ortdiff.judge.wgsl import FLOAT16
from ortdiff.lab.experiment import Result
from ortdiff.lab.lab import Lab
from ortdiff.observe.cases import Case
from ortdiff.observe.run import Run
from ortdiff.search.budget import costly_rounding, rounding_case, search_budget
from ortdiff.search.conversion import on_any_cpu
from ortdiff.search.discarding import is_discarded
from ortdiff.search.drift import is_coarse, origins
from ortdiff.search.effects import Effects
from ortdiff.search.facts import MOST, Costed, Facts, Measured
from ortdiff.search.floor import lossy_nodes, measure_floors
from ortdiff.search.known_budgets import Recall
from ortdiff.search.localise import Localiser

NEARLY_ALL = 0.9  # of the error: then there is no other cause to look for
MAX_MEASURED = 8  # charges


def gather(lab: Lab, input_set: int, charges: Sequence[Case], recall: Recall | None = None) -> Facts:
    """A run that passes, and has no defect, pays for no experiment."""
    return _Gathering(lab, input_set, charges).facts(recall)


def gather_on_cpu(run: Run, shipped: Result, charges: Sequence[Case], *, is_complete: bool) -> Facts:
    """For a target that is out of reach. There is a floor only if every node was compared."""
    measured = {case: Measured(is_discarded(case, run, None)) for case in charges}
    is_open = is_complete and shipped.assessment and not shipped.passes and not lossy_nodes(run)
    floors = measure_floors(run, shipped.outputs) if is_open else {}
    return Facts(shipped, is_runtime=True, measured=measured, floors=floors, origins=origins(run, shipped, charges))


class _Gathering:
    def __init__(self, lab: Lab, input_set: int, charges: Sequence[Case]) -> None:
        self._lab, self._number, self._charges = lab, input_set, charges
        self._run, self._shipped = lab.runs[input_set], lab.shipped[input_set]
        self._effects, self._localiser = Effects(lab, input_set, charges), Localiser(lab, input_set)
        self._measured = {case: Measured(is_discarded(case, self._run, lab.target)) for case in charges}
        self._suspects: list[Case] = []  # those whose share is measured
        self._joint: float | None = None

    def facts(self, recall: Recall | None) -> Facts:
        run, shipped, is_runtime = self._run, self._shipped, self._lab.target.capabilities.is_runtime
        causes = [c for c in self._charges if c.finding.kind in CAUSES and not self._measured[c].is_discarded]
        defects = [case for case in causes if case.finding.kind in DEFECTS]
        is_close = bool(defects and shipped.assessment) and run.standard.is_close(shipped.outputs)
        if is_runtime and is_close:
            self._try_alone(defects)
        self._measure(defects if shipped.passes else causes)
        if shipped.error() == math.inf and not self._is_explained:
            self._leave_each_in(causes)
        facts = Facts(shipped, is_runtime, is_close, run.counterparts is not None, on_any_cpu(run, shipped))
        facts = replace(facts, wants_budget=run.ledger.requests.budget)
        if not self._is_explained:
            facts = self._with_what_the_walk_hides(facts, may_hide=is_runtime and not defects)
        facts = self._with_budget(facts, recall)
        if not shipped.passes:
            self._try_those_that_hide_each_other()
            bypasses = bool(shipped.assessment) and self._effects.bypass_waivers()
            facts = replace(facts, origins=origins(run, shipped, [*self._charges, *facts.localised]))
            facts = replace(facts, bypasses_waivers=bypasses)
        return replace(facts, measured=self._measured, joint_share=self._joint, least_left=self._effects.least_left)

    @property
    def _is_explained(self) -> bool:
        is_repeated = self._shipped.error() == math.inf and any(m.alone == math.inf for m in self._measured.values())
        return is_repeated or (self._joint or 0.0) >= MOST

    def _note(self, case: Case, **measured: float | None) -> None:
        self._measured[case] = replace(self._measured.get(case, Measured()), **measured)  # type: ignore[arg-type]

    def _try_alone(self, cases: Sequence[Case]) -> None:
        for case in cases:
            self._run.ledger.requests.progress("measuring what the findings do", 0, 0)
            self._note(case, alone=self._effects.alone(case))

    def _measure(self, cases: Sequence[Case]) -> None:
        """The share of each, and of all so far. A loss of precision that spoils nothing alone needs none."""
        self._try_alone([case for case in cases if case.finding.kind == "precision"])
        new = [case for case in cases if case.finding.kind in DEFECTS or self._measured[case].alone != 0]
        for case in new[:MAX_MEASURED]:
            self._run.ledger.requests.progress("measuring what the findings do", 0, 0)
            is_hidden = any(other is not case and self._makes_all_of_it(other) for other in new)
            self._note(case, share=0.0 if is_hidden else self._effects.share_of([case]))
        self._add_suspects(new)

    def _makes_all_of_it(self, case: Case) -> bool:
        """Alone. Then making another exact takes nothing away."""
        alone = self._measured.get(case, Measured()).alone or 0.0
        return NEARLY_ALL * alone <= self._shipped.error() <= alone / NEARLY_ALL

    def _leave_each_in(self, causes: Sequence[Case]) -> None:
        """A NaN may need the rounding of other nodes too, and then no cause gives it alone."""
        if len(causes) > len(self._suspects) and self._effects.share_of(causes):
            self._suspects, self._joint = list(causes), 1.0
            for case in causes[:MAX_MEASURED]:
                others = [other for other in causes if other is not case]
                if not self._effects.share_of(others) or self._effects.share_of([case]):
                    self._note(case, alone=math.inf)

    def _add_suspects(self, cases: Sequence[Case]) -> None:
        self._suspects += cases
        shares = [share for measured in self._measured.values() if (share := measured.share) is not None]
        self._joint = max(shares, default=None)
        if cases and len(self._suspects) > 1 and not self._shipped.passes and max([0.0, *shares]) < NEARLY_ALL:
            self._joint = max([self._effects.share_of(self._suspects) or 0.0, *shares])

    def _try_those_that_hide_each_other(self) -> None:
        shares = sum(measured.share or 0.0 for measured in self._measured.values())
        if len(self._suspects) > 1 and (shares < MOST or self._shipped.error() == math.inf):
            self._try_alone([case for case in self._suspects[:MAX_MEASURED] if self._measured[case].alone is None])

    def _with_what_the_walk_hides(self, facts: Facts, may_hide: bool) -> Facts:
        """Defects that show only as shipped, and the floor. Outputs that float16 spoils need no such defect."""
        run, shipped, is_fine = self._run, self._shipped, not is_coarse(self._run)
        hidden = self._localiser.defects(is_strict=is_fine) if may_hide else []
        if not hidden and shipped.assessment and not shipped.passes:
            floors = measure_floors(run, shipped.outputs, self._lab.plain_standard(self._number))
            admitted = {name for name, floor in floors.items() if floor.admits}
            spoiled = self._spoiled_by_loss() if admitted else []
            facts = replace(facts, floors=floors, spoiled_by_loss=spoiled)
            if is_fine:
                return replace(facts, localised=self._localiser.drift_starts())
            hidden = self._localiser.defects(is_strict=True) if may_hide and admitted.difference(spoiled) else []
        if hidden:
            self._effects = Effects(self._lab, self._number, hidden)
            self._measure(hidden)
        return replace(facts, localised=hidden)

    def _spoiled_by_loss(self) -> list[str]:
        if not (lossy := lossy_nodes(self._run)):
            return []
        assessment = self._effects.with_only(lossy, optimised=True).assessment
        if not assessment:
            return list(self._run.standard.outputs)
        halves = {name for name, output in self._run.standard.outputs.items() if output.tolerance.precision is FLOAT16}
        return [
            name for name in assessment.failing if not (name in halves and is_slight(assessment.outputs[name].report))
        ]

    def _with_budget(self, facts: Facts, recall: Recall | None) -> Facts:
        run, shipped = self._run, self._shipped
        is_open = not shipped.passes and (self._joint or 0.0) < NEARLY_ALL
        if shipped.error() == math.inf or not (is_open or facts.wants_budget):
            return facts
        assert shipped.assessment
        floors = [facts.floors[name].distance if name in facts.floors else 0.0 for name in shipped.assessment.telling]
        if FLOOR_MARGIN * min(floors) >= shipped.error():  # any change then moves the outputs as much
            whole = rounding_case(run, lossy_nodes(run)) if facts.spoiled_by_loss and not self._suspects else None
            self._try_alone(rounding := [whole] if whole else [])
            return replace(facts, rounding=rounding)
        known = [Costed(case.nodes, self._measured[case].share or 0.0) for case in self._suspects]
        search = partial(search_budget, run, self._effects.share, known)
        budget = recall(run.standard, shipped.outputs, search) if recall and not known else search()
        costly = costly_rounding(run, budget, self._suspects) if is_open else {}
        for case, share in costly.items():
            self._note(case, share=share, alone=self._effects.alone(case) if share < MOST else None)
        self._add_suspects([case for case in costly if self._measured[case].alone != 0])
        return replace(facts, budget=budget, rounding=list(costly))
