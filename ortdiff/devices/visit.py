"""One device's result beside its site: which reading belongs to which node, and what came of the run as shipped."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ortdiff.devices import site as sites
from ortdiff.devices.plan import Json
from ortdiff.devices.restage import patched
from ortdiff.devices.result import Kept, ModelResult, Reading, Result, Session, damaged, read_result
from ortdiff.devices.walk import Check
from ortdiff.errors import OrtdiffError
from ortdiff.findings import Placement
from ortdiff.judge.compare import is_same
from ortdiff.model.graph import Array, Model, Node, Value, tensor
from ortdiff.model.inputs import load_inputs
from ortdiff.model.slicing import with_overrides, without
from ortdiff.observe.run import Outputs, Run, Shipment
from ortdiff.targets.placement import place
from ortdiff.targets.web.target import assignments_in


@dataclass(frozen=True)
class Visit:
    """For one of the site's models."""

    path: Path
    site: sites.Site
    model: sites.SiteModel
    plan: Json
    result: Result

    @classmethod
    def open(cls, path: Path, model: Model) -> "Visit":
        if not (found := model.path and sites.site_of(model.path)):
            raise OrtdiffError(
                "a device's result is judged with the folder that `ortdiff probe` wrote, as in "
                f"ortdiff site/ --target device:{path}"
            )
        (site, own), result = found, read_result(path)
        if result.site != site.id:
            raise OrtdiffError(f"{path} was made by another site than {site.folder}; judge it with that one")
        visit = cls(path, site, own, site.plan_of(own), result)
        planned = [len(each["chunks"]) for each in visit.plan["sets"]]
        if len(result.models) != len(site.models) or [len(s.chunks) for s in visit.own.sets] != planned:
            raise damaged(path, "it does not follow its site's plan")
        return visit

    @property
    def own(self) -> ModelResult:
        return self.result.models[self.model.number]

    def require_own_inputs(self, model: Model, input_sets: Sequence[Mapping[str, Value]]) -> None:
        own = load_inputs(model, self.model.stored.inputs).sets
        pairs = zip(own, input_sets, strict=True)
        if len(own) != len(input_sets) or not all(
            a.keys() == b.keys() and all(is_same(a[name], b[name]) for name in a) for a, b in pairs
        ):
            raise OrtdiffError("the device ran the site's own inputs; for others, write another site")

    def shipment(self, number: int, model: Model, feeds: Mapping[str, Value]) -> Shipment:
        """With the values that the site has in place of random nodes."""
        model, draws = with_overrides(model, feeds), dict[str, Value]()
        if names := self.plan["sets"][number]["draws"]:
            with np.load(self.model.stored.model.with_name(f"draws{number}.npz")) as stored:
                draws = dict(zip(names, stored.values(), strict=True))
        nodes = without(model.graph.nodes, {model.producers[name].index for name in draws})
        return Shipment(model, nodes, {**feeds, **draws}, {name: name for name in model.graph.outputs})

    def checks(self, number: int, model: Model) -> dict[str, Check]:
        """By node name."""
        nodes, checks = {node.name: node for node in model.graph.all_nodes()}, dict[str, Check]()
        fuller = {(witness.step, witness.node): witness.record for witness in self.result.witnesses}
        for chunk, sessions in enumerate(self.own.sets[number].chunks):
            planned, step = (
                self.plan["sets"][number]["chunks"][chunk]["checks"],
                f"{self.model.number}/{number}/{chunk}",
            )
            checks |= {each["node"]: Check(each["inputs"], "watched" in each) for each in planned}
            for session in sessions:
                if any(reading.check >= len(planned) for reading in session.nodes):
                    raise damaged(self.path, "it names a node that its site does not have")
                ran = [nodes[planned[reading.check]["node"]] for reading in session.nodes]
                for node, reading, placement in zip(ran, session.nodes, _placements(ran, session), strict=True):
                    reading = replace(fuller.get((step, node.name), reading), error=reading.error)
                    self._require_fit(node, checks[node.name], reading)
                    checks[node.name] = replace(checks[node.name], reading=reading, placement=placement)
        return checks

    def _require_fit(self, node: Node, check: Check, reading: Reading) -> None:
        has_outputs = len(reading.outputs) == (len(node.writes) if reading.error is None else 0)
        if not has_outputs or (reading.inputs is not None and len(reading.inputs) != len(check.fed)):
            raise damaged(self.path, f"it has other tensors for {node.name} than that has")

    def outputs(self, number: int, run: Run) -> tuple[Outputs, list[str]] | None:
        """As shipped, and those of them that were cut down, in which the reference fills the gaps."""
        names, kept = self.plan["sets"][number]["shipped"]["outputs"], self.own.sets[number].outputs
        if kept is None:
            return None
        if len(kept) != len(names) or any(each.values is None for each in kept):
            raise damaged(self.path, "it has other outputs than the model")
        outputs = {name: output.expected for name, output in run.standard.outputs.items()}
        outputs |= {name: self._filled(each, tensor(outputs[name])) for name, each in zip(names, kept, strict=True)}
        return outputs, [name for name, each in zip(names, kept, strict=True) if each.at is not None]

    @staticmethod
    def _filled(kept: Kept, expected: Array) -> Array:
        assert kept.values is not None
        if kept.at is None:
            return kept.values.reshape(kept.shape)
        if kept.shape != expected.shape:  # which is all that will be looked at
            return np.broadcast_to(np.zeros((), kept.dtype), kept.shape)
        return patched(expected.astype(kept.dtype), kept.at, kept.values)


def _placements(nodes: Sequence[Node], session: Session) -> Iterator[Placement]:
    """Where the log leaves it open, a node that differs from WebAssembly at all did not run there."""
    known = place(nodes, assignments_in(session.log))
    for node, reading in zip(nodes, session.nodes, strict=True):
        yield "target" if reading.error is not None else known.get(node.index, "target" if reading.score else "cpu")
