"""A finding with what experiments on it need, and how those of one cause become one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ortdiff.findings import CAUSES, Cause, Finding
from ortdiff.judge.observation import Charge
from ortdiff.model.graph import Array, Node, Value

# These have one cause whatever the op.
_ANY_OP = {"hazard/binding-size", "hazard/float16-unfit", "hazard/int64", "hazard/overflow", "precision/overflow"}
_ANY_OP |= {f"{kind}/{name}" for kind in ("hazard", "precision") for name in ("clipped", "saturation")}


@dataclass(frozen=True)
class Witness:
    """What it takes to show a finding again."""

    nodes: Sequence[Node]  # the blamed nodes and those between them, in execution order
    feeds: Mapping[str, Value]  # what they read from the rest of the model, as the target had it


@dataclass(frozen=True, eq=False)
class Case:
    finding: Finding
    nodes: tuple[Node, ...]  # those that it names
    accused: tuple[Node, ...]  # those whose verdict it is
    wrong: Mapping[str, Array] | None = None  # by tensor, the packed mask of its elements; None if not all are known
    witness: Witness | None = None

    @classmethod
    def of(cls, charge: Charge, witness: Witness | None = None) -> "Case":
        finding, nodes = charge.finding, tuple(dict.fromkeys(charge.nodes))
        wrong = None if charge.wrong is None else {finding.tensor or "": np.packbits(charge.wrong)}
        return cls(finding, nodes, nodes if finding.kind == "fault" else nodes[-1:], wrong, witness)

    @property
    def cause(self) -> object:
        """Equal for findings that are told as one: the same thing, at the same op."""
        finding = self.finding
        op = self.accused[-1].op if self.accused and finding.rule not in _ANY_OP else None
        return finding.rule, op, finding.only_as_shipped, bool(finding.after_sets)

    @property
    def is_harmful(self) -> bool:
        return self.finding.kind in (*CAUSES, "output") and not self.finding.harmless

    def changed(self, **fields: object) -> "Case":
        return replace(self, finding=replace(self.finding, **fields))  # type: ignore[arg-type]


def names_of(nodes: Iterable[Node]) -> tuple[str, ...]:
    """Less the stand-ins for the outputs of an If that was spliced in."""
    return tuple(dict.fromkeys(node.name for node in nodes if node.index >= 0))


def joined(cases: Sequence[Case]) -> Case:
    """Cases of one cause. The first tells the story, or its node's worst run."""
    first = cases[0]
    told = max((case for case in cases if case.finding.tensor == first.finding.tensor), key=_size)
    nodes = tuple(dict.fromkeys(node for case in cases for node in case.nodes))
    wrong: dict[str, Array] | None = {}
    for case in cases:
        is_known = wrong is not None and case.wrong is not None and wrong.keys().isdisjoint(case.wrong)
        wrong = {**(wrong or {}), **(case.wrong or {})} if is_known else None
    finding = replace(
        told.finding,
        nodes=tuple(dict.fromkeys(name for case in cases for name in case.finding.nodes)),
        size=max(map(_size, cases)) or None,
        count=len({case.finding.tensor for case in cases}),
    )
    accused = tuple(dict.fromkeys(node for case in cases for node in case.accused))
    return Case(finding, nodes, accused, wrong, told.witness or first.witness)


def by_cause(cases: Iterable[Case]) -> list[Case]:
    groups: dict[object, list[Case]] = {}
    for case in cases:
        groups.setdefault(case.cause, []).append(case)
    return [joined(group) for group in groups.values()]


def _size(case: Case) -> float:
    return case.finding.size or 0.0


def has_come_true(hazard: Case, cases: Sequence[Case]) -> bool:
    causes = (case for case in cases if case.finding.kind in CAUSES)
    struck = (node for case in causes for node in (case.nodes if case.finding.kind == "precision" else case.accused))
    return _is_foreseen(hazard) and set(struck).issuperset(hazard.accused)


def _is_foreseen(case: Case) -> bool:
    """A boundary's hazard is more than its flips: it lists every element that may flip."""
    return case.finding.kind == "hazard" and not case.finding.elements and case.finding.rule != "hazard/float16-unfit"


def with_hazards_come_true(cases: Sequence[Case]) -> list[Case]:
    """Such a hazard is the cause of a fault, or the same as a `precision` finding, to which it adds its nodes."""
    hazards = list(filter(_is_foreseen, cases))
    absorbed, result = [case for case in hazards if has_come_true(case, cases)], []
    for case in cases:
        finding = case.finding
        if finding.kind == "fault" and (met := [h.finding for h in hazards if set(h.accused) & set(case.accused)]):
            case = case.changed(remarks=tuple(Cause(each.rule, each.evidence) for each in met), fix=met[0].fix)
        for hazard in hazards:
            if hazard.changed(rule=hazard.finding.rule.replace("hazard/", "precision/")).cause == case.cause:
                absorbed.append(hazard)
                nodes = tuple(sorted({*case.nodes, *hazard.nodes}, key=lambda node: node.index))
                case = replace(case, nodes=nodes).changed(nodes=tuple(node.name for node in nodes), count=len(nodes))
        result.append(case)
    return [case for case in result if case not in absorbed]
