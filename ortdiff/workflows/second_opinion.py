"""For a runtime's fault: is ortdiff's own kernel right on the same inputs, or off as well?"""

from collections.abc import Sequence

from ortdiff.engine.evidence import Evidence
from ortdiff.engine.ledger import Ledger
from ortdiff.engine.walk import Walk
from ortdiff.errors import OrtdiffError
from ortdiff.model.slicing import submodel
from ortdiff.targets import open_target
from ortdiff.targets.base import Target, TargetSettings


def add_second_opinions(evidence: Sequence[Evidence], runtime: Target) -> None:
    faults = [case for case in evidence if case.finding.kind == "fault"]
    if not faults:
        return
    try:
        with open_target("wgpu", TargetSettings()) as own:
            for case in faults:
                case.finding.remarks.append(f"second opinion: {_opinion(case, own, runtime)}")
    except OrtdiffError as error:
        faults[0].finding.remarks.append(f"no second opinion: {error}")


def _opinion(case: Evidence, own: Target, runtime: Target) -> str:
    model = submodel(case.model, case.nodes, case.nodes[-1].writes)
    ledger = Ledger(model)
    walk = Walk(model, own, ledger, case.feeds)
    walk.run()
    if walk.defects:
        return f"ortdiff's own kernel is off as well on {own.description}: suspect the arithmetic, not the runtime"
    if any(report.ran_on == "cpu" for report in ledger.nodes.values()):
        return "none, since ortdiff has no kernel of its own for this"
    opinion = f"ortdiff's own kernel is right on the same inputs ({own.description}): a bug in the runtime"
    same_adapter = own.description.rpartition(",")[0] in runtime.description
    return (
        opinion if same_adapter or runtime.capabilities.is_cpu else f"{opinion}, or else in the driver that it ran on"
    )
