"""What a model does wrong on which inputs. A quick look comes first, and a full comparison only for what is new."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from ortdiff.errors import OrtdiffError, TargetFailed
from ortdiff.findings import CAUSES, Finding
from ortdiff.hunt.clock import Clock
from ortdiff.hunt.varied import Varied
from ortdiff.model.graph import Model, Value
from ortdiff.model.slicing import with_overrides
from ortdiff.observe.execute import run_on_target
from ortdiff.observe.ledger import Requests
from ortdiff.observe.lockstep import walk
from ortdiff.observe.run import Run
from ortdiff.results import Comparison
from ortdiff.targets.base import Target

Feeds = Mapping[str, Value]
Cause = tuple[str, str]  # a finding's kind and first op: its other nodes and its rule may change with the inputs
Compare = Callable[[Model, Feeds], tuple[Comparison, list[Finding]]]  # with the findings that fail


@dataclass(frozen=True)
class Attempt:
    inputs: Varied  # the model's
    dim: str | None = None  # the one dimension in which they differ from the given ones
    size: int = 0
    part: tuple[Model, Feeds] | None = None  # a node that runs alone in the model's place, and its own inputs


@dataclass(frozen=True)
class Sighting:
    finding: Finding
    comparison: Comparison
    smallest: Attempt  # that shows it; the finding may be of a larger one


@dataclass(frozen=True)
class Trial:
    causes: frozenset[Cause]
    seconds: float  # of the quick look
    elements: int  # of the largest tensor


class Sightings:
    def __init__(
        self, model: Model, targets: Sequence[Target], requests: Requests, compare: Compare, clock: Clock
    ) -> None:
        self._model, self._targets, self._compare, self._clock = model, targets, compare, clock
        self._requests, self._progress = replace(requests, progress=self._tell), requests.progress
        self._weighed: dict[object, frozenset[Cause]] = {}  # by what the quick look saw
        self.found: dict[Cause, Sighting] = {}
        self.ops: Counter[str] = Counter()

    def attempt(self, attempt: Attempt) -> Trial | None:
        """None if the inputs are not valid. Once something is suspect, the clock does not stop its comparison."""
        self._clock.check()
        model, feeds = attempt.part or (self._model, attempt.inputs.feeds)
        started = self._clock.elapsed
        with suppress(OrtdiffError):
            runs = [walk(with_overrides(model, feeds), target, feeds, self._requests) for target in self._targets]
            spoiled = [not attempt.part and _is_spoiled(*pair) for pair in zip(runs, self._targets, strict=True)]
            cases = [(number, case) for number, run in enumerate(runs) for case in run.ledger.cases]
            charged = frozenset((number, case.cause) for number, case in cases if case.finding.kind in CAUSES)
            seconds = self._clock.elapsed - started
            causes = self._weigh(attempt, model, feeds, charged, spoiled) if charged or any(spoiled) else frozenset()
            for cause in causes:
                old = self.found[cause].smallest
                if attempt.dim and attempt.dim == old.dim and attempt.size < old.size:
                    self.found[cause] = replace(self.found[cause], smallest=attempt)
            nodes = [node for run in runs for node in run.ledger.nodes.values()]
            self.ops.update({node.op for node in nodes if node.ran_on == "target" and not attempt.part})
            sizes = (math.prod(each.shape or ()) for node in nodes if node.ran_on != "host" for each in node.outputs)
            return Trial(causes, seconds, max([1, *sizes]))
        return None

    def note(self, attempt: Attempt, comparison: Comparison, failing: Sequence[Finding]) -> frozenset[Cause]:
        """Wrong outputs are a finding of their own only where nothing else explains them."""
        findings = [finding for finding in failing if finding.kind not in ("output", "unchecked")]
        findings = findings or [finding for finding in failing if finding.kind == "output"]
        for finding in findings:
            self.found.setdefault(cause_of(finding, comparison), Sighting(finding, comparison, attempt))
        return frozenset(cause_of(finding, comparison) for finding in findings)

    def _tell(self, task: str, done: int, total: int) -> None:
        self._clock.check()
        self._progress(task, done, total)

    def _weigh(
        self, attempt: Attempt, model: Model, feeds: Feeds, charged: frozenset[object], spoiled: Sequence[bool]
    ) -> frozenset[Cause]:
        key = charged, *spoiled
        if key in self._weighed:
            return self._weighed[key]
        started, known = self._clock.elapsed, len(self.found)
        causes = self.note(attempt, *self._compare(model, feeds))
        self._clock.reserved += (self._clock.elapsed - started) * (len(self.found) - known)  # for the smallest
        if causes or not any(spoiled):  # what excuses these outputs may not excuse the next
            self._weighed[key] = causes
        return causes


def cause_of(finding: Finding, comparison: Comparison) -> Cause:
    named = set(finding.nodes if finding.kind != "output" else ())
    return finding.kind, next((node.op for node in comparison.nodes if node.name in named), "")


def _is_spoiled(run: Run, target: Target) -> bool:
    """As shipped, but with no restart, which would cost more than the run."""
    outputs, shipment = run.walked, run.shipment
    if target.capabilities.is_runtime or outputs is None or run.is_healed:
        try:
            wanted = list(shipment.names.values())
            outputs = shipment.renamed(run_on_target(shipment.model, target, shipment.nodes, shipment.feeds, wanted))
        except TargetFailed:
            return True
    return bool(run.standard.assess(outputs).failing)
