"""Run the model as shipped while its nodes are still being compared."""

from collections.abc import Mapping, Sequence

from ortdiff.errors import TargetFailed
from ortdiff.judge.compare import is_same
from ortdiff.model.graph import Model, Value
from ortdiff.model.slicing import with_overrides
from ortdiff.observe.cpu import ModelCpu
from ortdiff.observe.randoms import Randoms
from ortdiff.observe.run import Outputs, Shipment, ship
from ortdiff.targets.background import in_background
from ortdiff.targets.base import Target

# A twin takes half a second to start, which is what a runtime needs to load so many nodes or bytes of weights.
_NODES_FOR_A_TWIN, _BYTES_FOR_A_TWIN = 2000, 128 << 20
_MOST_BYTES_BESIDE = 2 << 30  # a larger model may need all of a GPU's memory for itself


def repays_a_twin(model: Model) -> bool:
    size = sum(array.nbytes for array in model.constants.values())
    return size <= _MOST_BYTES_BESIDE and (size >= _BYTES_FOR_A_TWIN or len(model.producers) >= _NODES_FOR_A_TWIN)


class EarlyShipping:
    """Nothing else may use the target until `results` has returned."""

    def __init__(self, model: Model, input_sets: Sequence[Mapping[str, Value]], seed: int, target: Target) -> None:
        def work() -> tuple[list[Shipment], list[Outputs | TargetFailed]]:
            models = [(with_overrides(model, feeds), feeds) for feeds in input_sets]
            shipments = [Randoms(each, seed, feeds).draw_all(ModelCpu(each)).shipment() for each, feeds in models]
            return shipments, ship(shipments, target)

        self._work = in_background(work, is_native=True)

    def results(self, shipments: Sequence[Shipment]) -> list[Outputs | TargetFailed] | None:
        """None unless it ran just these: random nodes may have drawn other shapes, or in a subgraph."""
        foreseen, results = self._work.result()
        are_same = all(
            first.feeds.keys() == second.feeds.keys()
            and all(is_same(value, second.feeds[name]) for name, value in first.feeds.items())
            for first, second in zip(foreseen, shipments, strict=True)
        )
        return results if are_same else None
