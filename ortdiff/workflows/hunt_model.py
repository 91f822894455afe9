"""`ortdiff hunt MODEL`: ordinary comparisons on varied inputs, told as one."""

import itertools
import random
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ortdiff import files
from ortdiff.errors import OrtdiffError
from ortdiff.findings import DEFECTS, Finding
from ortdiff.gate.decide import apply_gate
from ortdiff.gate.options import Options
from ortdiff.hunt import steering
from ortdiff.hunt.clock import Clock, TimeIsUp
from ortdiff.hunt.pursuit import Cause, Feeds, Pursuit, Sighting, cause_of
from ortdiff.hunt.varied import Variations, Varied
from ortdiff.hunts import Hunt
from ortdiff.lab.targets import OpenTargets
from ortdiff.model.graph import Model
from ortdiff.model.inputs import Inputs
from ortdiff.model.inputs.save import save_inputs
from ortdiff.observe.ledger import Requests
from ortdiff.observe.lockstep import walk
from ortdiff.results import Comparison, Progress
from ortdiff.targets.base import Target
from ortdiff.text import counted
from ortdiff.workflows.api import naming_generated
from ortdiff.workflows.compare import Job, checking, concluded

SAVED_IN = Path("hunt-inputs")


def hunt_model(
    model: Model, inputs: Inputs, ranges: Mapping[str, range], options: Options, clock: Clock, progress: Progress | None
) -> tuple[Comparison, Hunt]:
    folder = options.save_inputs or SAVED_IN
    if options.save_inputs:
        files.check_folder_writable(folder)
    variations = Variations(model, inputs.sets[0], options.seed)
    spans = steering.ranges_of(variations, ranges, options.dims)
    within = {dim: min(max(variations.sizes.given[dim], span[0]), span[-1]) for dim, span in spans.items()}
    sets = inputs.sets
    if within.items() - variations.sizes.given.items():
        sets = [variations.sized(within).feeds]
        variations = Variations(model, sets[0], options.seed)
    values = steering.other_values(sets[0], variations, options.seed)
    first = list(itertools.islice(values, 1))
    if not (spans or first or any(variations.values()) or any(variations.branches())):
        raise OrtdiffError(
            "there is nothing to vary: the model has no free dimension, and no input that could hold other values; "
            "`ortdiff MODEL` checks it as it is"
        )
    with OpenTargets() as targets:
        comparer = _Comparer(replace(options, repro=None, workaround=False), targets, clock, progress)
        pursuit = Pursuit(model, variations, spans, comparer, clock)
        with naming_generated(inputs):
            given, failing = comparer.compare_sets(model, sets, options)
        pursuit.begin(Varied("", sets[0]), given, failing, clock.elapsed)
        comparer.may_stop = True
        try:
            pursuit.run(itertools.chain(first, values), random.Random(options.seed))
        except TimeIsUp:
            pass
        except KeyboardInterrupt:
            clock.is_interrupted = True
        comparer.may_stop = False
        sightings = {cause: each for cause, each in pursuit.sightings.items() if each.inputs.label}
        if options.repro and not clock.is_interrupted:
            sightings = {
                cause: comparer.with_remedies(model, cause, each, options) for cause, each in sightings.items()
            }
    found = []
    for cause, sighting in sightings.items():
        appears = replace(pursuit.appearance(cause), saved=_save(sighting.inputs, folder))
        found.append(replace(sighting.finding, remarks=(appears, *sighting.finding.remarks), input_set=None))
    comparison = _as_one(given, list(sightings.values()), found)
    hunt = Hunt(
        "input sets", pursuit.tried, dict(sorted(pursuit.ops.items())), clock.elapsed, options.seed,
        sizes=pursuit.covered, interrupted=clock.is_interrupted,
    )  # fmt: skip
    return replace(comparison, notes=[*_notes(pursuit, spans), *comparison.notes]), hunt


@dataclass
class _Comparer:
    options: Options
    targets: OpenTargets
    clock: Clock
    progress: Progress | None
    may_stop: bool = False  # in the middle of a comparison, when time is up
    started: Sequence[Target] = ()

    def compare(self, model: Model, feeds: Feeds) -> tuple[Comparison, list[Finding]]:
        return self.compare_sets(model, [feeds], self.options)

    def compare_sets(self, model: Model, sets: Sequence[Feeds], options: Options) -> tuple[Comparison, list[Finding]]:
        job = Job(model, sets, options, progress=self._tell, targets=self.targets)
        with checking(job) as (parts, self.started):
            comparison = concluded(job, parts)
        decisions = apply_gate(comparison, options).decisions
        return comparison, [
            each for each, decision in zip(comparison.findings, decisions, strict=True) if decision.fails
        ]

    def suspects(self, model: Model, feeds: Feeds) -> bool:
        cases = (case for target in self.started for case in walk(model, target, feeds, Requests()).ledger.cases)
        return any(case.finding.kind in DEFECTS for case in cases)

    def with_remedies(self, model: Model, cause: Cause, sighting: Sighting, options: Options) -> Sighting:
        model, feeds = sighting.part or (model, sighting.inputs.feeds)
        with suppress(OrtdiffError):
            comparison, failing = self.compare_sets(model, [feeds], options)
            for finding in failing:
                if cause_of(finding, comparison) == cause:
                    return replace(sighting, finding=finding, comparison=comparison)
        return sighting

    def _tell(self, task: str, done: int, total: int) -> None:
        if self.may_stop:
            self.clock.check()
        if self.progress:
            self.progress("hunting", int(self.clock.elapsed), int(self.clock.seconds))


def _as_one(given: Comparison, sightings: Sequence[Sighting], found: Sequence[Finding]) -> Comparison:
    """The figures are those of the first input set that fails. A blamed node has those of its own."""
    given_fails = any(finding.kind == "output" for finding in given.findings)
    shown = next((each.comparison for each in sightings if not each.part and not given_fails), given)
    blamed = {
        node.name: node for each in sightings for node in each.comparison.nodes if node.name in each.finding.nodes
    }
    nodes = {node.name: node for node in shown.nodes} | blamed
    causes = {cause_of(each.finding, each.comparison) for each in sightings}
    kept = [finding for finding in given.findings if cause_of(finding, given) not in causes]
    if shown is not given and ("output", frozenset()) not in causes:
        kept += [finding for finding in shown.findings if finding.kind == "output"]
    return replace(shown, nodes=list(nodes.values()), findings=[*found, *kept])


def _save(inputs: Varied, folder: Path) -> str | None:
    """Beside what is there, and never over it."""
    stem = re.sub(r"[^A-Za-z0-9]+", "-", inputs.label).strip("-")[:60] or "inputs"
    suffix = ".npz" * all(hasattr(value, "shape") for value in inputs.feeds.values())
    names = (folder / f"{stem}{f'-{number}' * (number > 1)}{suffix}" for number in itertools.count(1))
    path = next(name for name in names if not name.exists())
    try:
        folder.mkdir(parents=True, exist_ok=True)
        save_inputs([inputs.feeds], path)
    except (OSError, OrtdiffError) as error:
        return f"not saved: {error}"
    return str(path)


def _notes(pursuit: Pursuit, spans: Mapping[str, range]) -> list[str]:
    notes = [f"At {dim}={size:,}, each kind of node ran alone." for dim, size in pursuit.reached_alone.items()]
    if not spans:
        notes.append("The model has no free dimension to vary, so only its inputs' values were.")
    if pursuit.invalid:
        notes.append(
            f"{counted(pursuit.invalid, 'more input set')} could not run on the CPU either, and did not count."
        )
    if pursuit.tried == 1:
        notes.append("Only the given inputs were compared; give the hunt more --seconds.")
    return notes
