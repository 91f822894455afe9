"""A run that found nothing must have compared something."""

from collections.abc import Sequence

from ortdiff.errors import OrtdiffError
from ortdiff.observe.run import Run
from ortdiff.text import listed


def require_evidence(runs: Sequence[Run]) -> None:
    for run in runs:
        for output in run.standard.outputs.values():
            if output.is_void or run.ledger.has_finite_floats is False:
                raise OrtdiffError(
                    f"output {output.name!r} is, or comes from, values that are NaN or infinite everywhere on both "
                    "sides, so it could not be compared; check the inputs"
                )
    nodes = [node for run in runs for node in run.ledger.nodes.values()]
    on_target = [tensor for node in nodes if node.ran_on == "target" for tensor in node.outputs]
    if not on_target:
        fallen_back = sorted({node.op for node in nodes if node.ran_on == "cpu"})
        cause = (
            f"{listed(fallen_back)} fell back to the CPU" if fallen_back else "the model only has constants and views"
        )
        raise OrtdiffError(f"nothing ran on the target: {cause}")
    if all(0 in (tensor.shape or ()) for tensor in on_target):
        raise OrtdiffError("every tensor that the target computed is empty, so nothing was compared; check the inputs")
