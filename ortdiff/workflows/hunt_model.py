"""`ortdiff hunt MODEL`: ordinary comparisons on varied inputs, told as one."""

import itertools
import random
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ortdiff import files
from ortdiff.errors import OrtdiffError
from ortdiff.findings import Finding
from ortdiff.gate.decide import apply_gate
from ortdiff.gate.options import Options
from ortdiff.hunt import steering
from ortdiff.hunt.clock import Clock
from ortdiff.hunt.pursuit import Pursuit
from ortdiff.hunt.sightings import Attempt, Cause, Feeds, Sighting, Sightings, cause_of
from ortdiff.hunt.varied import Variations, Varied
from ortdiff.hunts import Hunt
from ortdiff.lab.targets import OpenTargets
from ortdiff.model.graph import Model, Value
from ortdiff.model.inputs import Inputs
from ortdiff.model.inputs.save import save_inputs
from ortdiff.observe.cpu import ModelCpu
from ortdiff.results import Comparison, Progress
from ortdiff.text import counted
from ortdiff.workflows.api import naming_generated
from ortdiff.workflows.compare import Job, checking, concluded, run_comparison

SAVED_IN = Path("hunt-inputs")


def hunt_model(
    model: Model, inputs: Inputs, ranges: Mapping[str, range], options: Options, clock: Clock, progress: Progress | None
) -> tuple[Comparison, Hunt]:
    if options.save_inputs:
        files.check_folder_writable(options.save_inputs)
    sets, variations, spans = _starting_point(model, inputs.sets, ranges, options)
    values = partial(steering.other_values, sets[0], variations, options.seed)
    if not (spans or any(values()) or any(variations.values()) or any(variations.branches())):
        raise OrtdiffError(
            "there is nothing to vary: the model has no free dimension, and no input that could hold other values; "
            "`ortdiff MODEL` checks it as it is"
        )

    def tell(*news: object) -> None:
        if progress:
            progress("hunting", int(clock.elapsed), int(clock.seconds))

    with OpenTargets() as targets, np.errstate(all="ignore"):
        job = Job(model, sets, options, progress=tell, targets=targets)
        with naming_generated(inputs), checking(job) as (parts, started):
            given = concluded(job, parts)
        plain = replace(job, options=replace(options, repro=None, workaround=False))
        seen = Sightings(model, started, job.requests, partial(_compare, plain), clock)
        seen.note(Attempt(Varied("", sets[0])), given, _failing(given, options))
        pursuit = Pursuit(model, variations, spans, seen, clock)
        with clock.ending():
            pursuit.run(values(), random.Random(options.seed))
        sightings = {cause: each for cause, each in seen.found.items() if each.smallest.inputs.label}
        with clock.ending():
            for cause, sighting in list(sightings.items()) if not clock.is_interrupted else ():
                if sighting.smallest.part and not _is_valid(model, sighting.smallest.inputs.feeds):
                    del sightings[cause]
                else:
                    sightings[cause] = _at_its_smallest(job, cause, sighting)
    if pursuit.tried == 1 and not seen.found:
        why = (
            "none that could run on the CPU"
            if pursuit.invalid and not clock.is_up
            else "none in time; give it more --seconds"
        )
        raise OrtdiffError(f"the given inputs pass, but of varied ones the hunt compared {why}")
    found = []
    for cause, each in sightings.items():
        appears = replace(pursuit.appearance(cause), saved=_save(each.smallest.inputs, options.save_inputs or SAVED_IN))
        effect = None if each.smallest.part else each.finding.effect
        found.append(replace(each.finding, remarks=(appears, *each.finding.remarks), effect=effect, input_set=None))
    comparison = _as_one(given, list(sightings.values()), found)
    hunt = Hunt(
        "input sets", pursuit.tried, dict(sorted(seen.ops.items())), clock.elapsed, options.seed,
        sizes=pursuit.covered, interrupted=clock.is_interrupted,
    )  # fmt: skip
    return replace(comparison, notes=[*_notes(pursuit, bool(spans)), *comparison.notes]), hunt


def _starting_point(
    model: Model, sets: list[dict[str, Value]], ranges: Mapping[str, range], options: Options
) -> tuple[list[dict[str, Value]], Variations, dict[str, steering.Span]]:
    """The given inputs, moved into the ranges if they lie outside."""
    variations = Variations(model, sets[0], options.seed)
    spans, given = steering.spans_of(variations, ranges, options.dims), variations.sizes.given
    within = {dim: min(max(given[dim], span[0]), span[-1]) for dim, span in ranges.items()}
    if within.items() - given.items():
        sets = [variations.sized(within).feeds]
        variations = Variations(model, sets[0], options.seed)
    return sets, variations, spans


def _compare(job: Job, model: Model, feeds: Feeds) -> tuple[Comparison, list[Finding]]:
    comparison = run_comparison(replace(job, model=model, input_sets=[feeds]))
    return comparison, _failing(comparison, job.options)


def _failing(comparison: Comparison, options: Options) -> list[Finding]:
    decisions = apply_gate(comparison, options).decisions
    return [finding for finding, decision in zip(comparison.findings, decisions, strict=True) if decision.fails]


def _is_valid(model: Model, feeds: Feeds) -> bool:
    """A node by itself takes sizes that the model, with its table of positions, may not."""
    with suppress(OrtdiffError):
        return bool(ModelCpu(model, to_the_bit=False).compute(model.graph.nodes, feeds, model.graph.outputs))
    return False


def _at_its_smallest(job: Job, cause: Cause, sighting: Sighting) -> Sighting:
    """With a workaround and a reproducer too, if they are asked for."""
    with suppress(OrtdiffError):
        comparison, failing = _compare(job, *sighting.smallest.part or (job.model, sighting.smallest.inputs.feeds))
        for finding in failing:
            if cause_of(finding, comparison) == cause:
                return replace(sighting, finding=finding, comparison=comparison)
    return sighting


def _as_one(given: Comparison, sightings: Sequence[Sighting], found: Sequence[Finding]) -> Comparison:
    """The figures are those of the first input set that fails. A blamed node has those of its own."""
    given_fails = any(finding.kind == "output" for finding in given.findings)
    shown = next((each.comparison for each in sightings if not each.smallest.part and not given_fails), given)
    blamed = {
        node.name: node for each in sightings for node in each.comparison.nodes if node.name in each.finding.nodes
    }
    nodes = {node.name: node for node in shown.nodes} | blamed
    causes = {cause_of(each.finding, each.comparison) for each in sightings}
    kept = [finding for finding in given.findings if cause_of(finding, given) not in causes]
    if shown is not given and ("output", "") not in causes:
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


def _notes(pursuit: Pursuit, has_dimensions: bool) -> list[str]:
    notes = [f"At {dim}={size:,}, each kind of node ran alone." for dim, size in pursuit.reached_alone.items()]
    if not has_dimensions:
        notes.append("The model has no free dimension to vary, so only its inputs' values were.")
    if pursuit.invalid:
        notes.append(
            f"{counted(pursuit.invalid, 'more input set')} could not run on the CPU either, and did not count."
        )
    return notes
