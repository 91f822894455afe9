"""Run the model as shipped while its nodes are still being compared. That may change no result."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress

from ortdiff.errors import OrtdiffError, TargetFailed
from ortdiff.judge.compare import is_same
from ortdiff.lab.lab import Lab
from ortdiff.lab.subject import Subject
from ortdiff.model.graph import Model
from ortdiff.model.slicing import with_overrides
from ortdiff.observe.cpu import ModelCpu
from ortdiff.observe.randoms import Randoms
from ortdiff.observe.run import Outputs, Run, Shipment, ship
from ortdiff.targets.background import CORES, in_background
from ortdiff.targets.base import Target

# A process takes half a second to start, which is what a runtime needs to load so many nodes or bytes of weights.
_NODES_FOR_A_TWIN, _BYTES_FOR_A_TWIN = 2000, 128 << 20
_CORES_FOR_TWO_TARGETS = 4
_MOST_BYTES_BESIDE = 2 << 30  # a larger model may need all of a GPU's memory for itself


class _EarlyShipping:
    """Nothing else may use the target until `outputs` has returned."""

    def __init__(self, subject: Subject, target: Target) -> None:
        def work() -> tuple[list[Shipment], list[Outputs | TargetFailed]]:
            models = [(with_overrides(subject.shipped, feeds), feeds) for feeds in subject.input_sets]
            randoms = (Randoms(each, subject.requests.seed, feeds).draw_all(ModelCpu(each)) for each, feeds in models)
            shipments = [each.shipment() for each in randoms]
            return shipments, ship(shipments, target)

        self._work = in_background(work, is_native=True)

    def outputs(self, runs: Sequence[Run]) -> list[Outputs] | None:
        """None if random nodes drew other values. And after a failure, which may be for want of room."""
        with suppress(OrtdiffError):
            foreseen, results = self._work.result()
            outputs = [result for result in results if not isinstance(result, TargetFailed)]
            if len(outputs) == len(runs) and all(map(_has_same_feeds, foreseen, (run.shipment for run in runs))):
                return outputs
        return None


def observed_lab(subject: Subject, target: Target) -> Lab:
    """Compares the nodes, while a twin of the target ships the model, where that pays."""
    twin = target.twin() if subject.shipped is subject.reference and _repays_a_process(subject.shipped) else None
    with twin or nullcontext():
        early = twin and _EarlyShipping(subject, twin)
        runs = subject.observe(target)
        subject.requests.progress("running the whole model", 0, 0)
        if early:
            return Lab(runs, target, early.outputs(runs))
    walked = [run.walked for run in runs if run.walked and not run.is_healed]
    return Lab(runs, target, walked if len(walked) == len(runs) and not target.capabilities.is_runtime else None)


def repays_a_core(model: Model) -> bool:
    """Whether a second target is worth a process of its own, beside a runtime and its judge."""
    return CORES >= _CORES_FOR_TWO_TARGETS and _repays_a_process(model)


def _repays_a_process(model: Model) -> bool:
    size = sum(array.nbytes for array in model.constants.values())
    return size <= _MOST_BYTES_BESIDE and (size >= _BYTES_FOR_A_TWIN or len(model.producers) >= _NODES_FOR_A_TWIN)


def _has_same_feeds(first: Shipment, second: Shipment) -> bool:
    return first.feeds.keys() == second.feeds.keys() and all(
        is_same(value, second.feeds[name]) for name, value in first.feeds.items()
    )
