"""What some nodes do to the outputs of one input set."""

import math
from collections.abc import Iterable, Sequence

from ortdiff.findings import DEFECTS
from ortdiff.judge.wgsl import FLOAT16, WHOLE_IN_FLOAT16
from ortdiff.lab.experiment import Alone, Exact, Given, Result
from ortdiff.lab.lab import Lab
from ortdiff.model.graph import Node
from ortdiff.observe.cases import Case


class Effects:
    def __init__(self, lab: Lab, input_set: int, cases: Iterable[Case]) -> None:
        self._lab, self._number, self._run = lab, input_set, lab.runs[input_set]
        self._shipped = lab.shipped[input_set]
        self.least_left = math.inf  # of the outputs' error, in any experiment so far
        # What a defect leaves in a shader cache or a buffer must not reach the next experiment.
        self._afresh = any(case.finding.kind == "fault" for case in cases)

    def share(self, nodes: Sequence[Node], fits: float = FLOAT16.largest) -> float | None:
        """Of the outputs' error, that goes when these nodes are exact. A NaN or a failure goes as a whole, or stays."""
        error, assessment = self._shipped.error(), self._shipped.assessment
        if not error or not self._run.reference.line.holding(nodes):
            return None
        result = self._lab.run(Exact(self._number, frozenset(nodes), fits, self._afresh))
        left = result.error(assessment.telling if assessment else None)
        self.least_left = min(left, self.least_left)
        if error == math.inf:
            return float(left < math.inf)
        return None if result.failure else max(0.0, 1 - left / error)

    def share_of(self, cases: Sequence[Case]) -> float | None:
        if any(case.finding.after_sets for case in cases):  # that set was run alone, and was right
            return 1.0
        nodes = [node for case in cases for node in case.nodes]
        # Any other inexact op on the way to a step would flip it too.
        steps = (case.nodes[-1] for case in cases if case.finding.kind == "boundary")
        nodes += (node for step in steps for node in self._run.trails.get(step, ()))
        # Positions must stay exact for as long as float16 would round them.
        is_counting = any(case.finding.rule == "precision/whole-numbers" for case in cases)
        return self.share(nodes, WHOLE_IN_FLOAT16 if is_counting else FLOAT16.largest)

    def with_only(self, nodes: Sequence[Node], *, optimised: bool) -> Result:
        return self._lab.run(Alone(self._number, frozenset(nodes), optimised, self._afresh))

    def alone(self, case: Case) -> float | None:
        """The outputs' error with only its nodes on the target, or zero if they then pass."""
        if not self._run.reference.line.holding(case.nodes):
            return None
        is_fused = case.finding.only_as_shipped or case.finding.rule == "precision/rounding"
        result = self.with_only(case.nodes, optimised=is_fused)
        if case.finding.kind in DEFECTS and not result.passes:
            # The CPU may pass on a NaN, or refuse an index, that the target's later nodes lose on these inputs.
            followed = self.with_only(self._run.reference.line.following(case.nodes), optimised=is_fused)
            result = min(result, followed, key=lambda each: (not each.passes, each.error()))
        return 0.0 if result.passes else result.error() or math.ulp(0)

    def bypass_waivers(self) -> bool:
        """Whether the outputs still fail when the waived nodes give the reference's values."""
        run = self._run
        waived = [n for n in run.reference.model.graph.all_nodes() if run.ledger.requests.is_waived(n.name, n.op)]
        if not waived or run.counterparts is not None:
            return False
        return not self._lab.run(Given(self._number, frozenset(waived), self._afresh)).passes
