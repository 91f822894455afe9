"""Whose loss it is: what a second model costs by itself, before any target has added to it."""

from contextlib import suppress

from ortdiff.errors import CannotRun
from ortdiff.judge.outputs import Assessment
from ortdiff.lab.experiment import Result
from ortdiff.observe.run import Run


def on_any_cpu(run: Run, shipped: Result) -> Assessment | None:
    """Its outputs on the reference, which has float32 arithmetic and exact integer products on every CPU."""
    if run.counterparts is None or not shipped.assessment or not shipped.error(list(run.standard.outputs)):
        return None
    with suppress(CannotRun):
        outputs = run.shipment.line.compute(list(run.shipment.names.values()))
        return run.standard.assess(run.shipment.renamed(outputs))
    return None
