"""What is compared."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ortdiff.model.graph import Model, Value
from ortdiff.model.slicing import with_overrides
from ortdiff.observe.against import compare_models
from ortdiff.observe.ledger import Requests
from ortdiff.observe.lockstep import walk
from ortdiff.observe.run import Run
from ortdiff.targets.base import Target


@dataclass(frozen=True)
class Subject:
    reference: Model
    shipped: Model  # the same, but with --against
    input_sets: Sequence[Mapping[str, Value]]
    requests: Requests

    def observe(self, target: Target) -> list[Run]:
        """Node by node. Each run says which tensor of the one model is which of the other."""
        target.admit(self.shipped)
        runs = []
        for feeds in self.input_sets:
            target.reset()  # what an earlier set leaves behind is for the run as shipped to show
            model = with_overrides(self.reference, feeds)
            if self.shipped is self.reference:
                runs.append(walk(model, target, feeds, self.requests))
            else:
                runs.append(compare_models(model, self.shipped, target, feeds, self.requests))
        return runs
