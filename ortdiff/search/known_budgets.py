"""A model whose outputs are the same on two targets has the same error there, so its budget is searched once."""

from collections.abc import Callable

from ortdiff.judge.outputs import Standard
from ortdiff.observe.run import Outputs
from ortdiff.search.facts import SMALLEST_SHARE, Costed

Recall = Callable[[Standard, Outputs, Callable[[], list[Costed]]], list[Costed]]  # `find`, for one input set


class KnownBudgets:
    """Of one model, on the targets so far."""

    def __init__(self) -> None:
        self._known: dict[int, list[tuple[Outputs, list[Costed]]]] = {}  # by input set
        self.reuses = 0

    def find(
        self, number: int, standard: Standard, shipped: Outputs, search: Callable[[], list[Costed]]
    ) -> list[Costed]:
        """The same means nearer to each other than the smallest share of the error that a budget tells."""
        assessment = standard.assess(shipped)
        names = assessment.telling
        known = self._known.setdefault(number, [])
        for outputs, budget in known:
            if standard.around(outputs).assess(shipped).error(names) < SMALLEST_SHARE * assessment.error(names):
                self.reuses += 1
                return budget
        known.append((shipped, search()))
        return known[-1][1]
