"""For a runtime's fault: is ortdiff's own kernel right on the same inputs, or off as well?"""

from ortdiff.errors import OrtdiffError
from ortdiff.findings import DEFECTS, SecondOpinion
from ortdiff.model.graph import Model
from ortdiff.model.slicing import submodel
from ortdiff.observe.cases import Witness
from ortdiff.observe.ledger import Requests
from ortdiff.observe.lockstep import walk
from ortdiff.targets import open_target
from ortdiff.targets.base import Target, TargetSettings


def second_opinion(model: Model, witness: Witness, runtime: Target) -> SecondOpinion:
    part = submodel(model, witness.nodes, witness.nodes[-1].writes)
    try:
        with open_target("wgpu", TargetSettings()) as own:
            ledger = walk(part, own, witness.feeds, Requests()).ledger
    except OrtdiffError as error:
        return SecondOpinion("unavailable", str(error))
    if any(case.finding.kind in DEFECTS for case in ledger.cases):
        return SecondOpinion("off", own.description)
    if any(report.ran_on == "cpu" for report in ledger.nodes.values()):
        return SecondOpinion("no-kernel")
    is_alike = bool(own.adapter and runtime.adapter and own.adapter.name == runtime.adapter.name)
    same_adapter = is_alike or runtime.capabilities.is_cpu
    return SecondOpinion("right", own.description, same_adapter)
