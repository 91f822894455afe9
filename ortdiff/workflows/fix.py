"""`ortdiff fix`: from a model that is wrong on WebGPU to a file that is right, and a report of what changed."""

import gc
import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ortdiff import files
from ortdiff.devices.site import site_of
from ortdiff.errors import OrtdiffError
from ortdiff.evidence import TargetError
from ortdiff.findings import Finding
from ortdiff.gate.config import ConfigSource
from ortdiff.gate.decide import apply_gate
from ortdiff.gate.options import Options
from ortdiff.model import hub
from ortdiff.model.graph import Model, Value
from ortdiff.model.inputs import InputSource
from ortdiff.model.inputs.save import save_inputs
from ortdiff.model.load import load_model
from ortdiff.repair.changes import CONVERSIONS, Conversion
from ortdiff.report.fix import ChangeReport, FixReport, Repair, Side, VariedReport
from ortdiff.results import Comparison, Progress, TargetReport, severity
from ortdiff.text import listed
from ortdiff.workflows import api
from ortdiff.workflows.resolve import resolve_model

if TYPE_CHECKING:
    from ortdiff.repair.bench import Assignment, Repaired, Trial
    from ortdiff.repair.draft import Draft
    from ortdiff.workflows.compare import Job

# Options of a comparison that mean nothing to a repair. In a configuration they are passed over.
FOREIGN = ("baseline", "repro", "fp16", "budget", "workaround", "generate")


def fix(
    model: str | os.PathLike[str],
    output: str | os.PathLike[str],
    inputs: InputSource = None,
    target: str | None = None,
    *,
    to: Conversion | None = None,
    seconds: float | None = None,
    config: ConfigSource = None,
    progress: Callable[[int, int], None] | None = None,
    **options: Any,
) -> FixReport:
    """Write to `output` a model that computes what `model` does and passes on `target`, as far as one can be found.

    `to` converts it too, and `seconds` bounds the search. The other arguments are those of `compare`. The report is
    that of the written model, with the changes in `repair`. Raises `OrtdiffError` if nothing could be written. After
    Ctrl-C, the best model so far and its reports are written before `KeyboardInterrupt` goes on.
    """
    if foreign := [name for name in FOREIGN if name in options]:
        raise OrtdiffError(f"{foreign[0]} is an option of compare, and does not apply to fix")
    if not isinstance(model, str | os.PathLike):
        raise OrtdiffError(f"fix takes the path of a model, not a {type(model).__name__}; save it first")
    model, resolved = resolve_for_fix(model, {**options, "inputs": inputs, "target": target}, config)
    report = fix_and_report(model, Path(output), to, resolved, api.nodes_only(progress), seconds=seconds)
    gc.collect()  # drafts are cyclic and hold mapped weights, whose files Windows would not let the caller replace
    if report.repair.stopped == "interrupt":
        raise KeyboardInterrupt
    return report


def resolve_for_fix(
    source: str | os.PathLike[str], given: Mapping[str, Any], config: ConfigSource
) -> tuple[str | os.PathLike[str], Options]:
    """A configuration's `against` names the variants to compare, and none to repair."""
    source, options = resolve_model(source, given, config)
    ignored = (*FOREIGN, *(() if given.get("against") else ("against",)))
    return source, replace(options, **{name: getattr(Options(), name) for name in ignored})


def fix_and_report(
    source: str | os.PathLike[str],
    output: Path,
    to: Conversion | None,
    options: Options,
    progress: Progress | None = None,
    *,
    seconds: float | None = None,
    given: Sequence[Finding] = (),
) -> FixReport:
    """The `given` findings were made on a device that is out of reach, and are repaired although none shows here."""
    deadline = time.monotonic() + (math.inf if seconds is None else seconds)
    if to is not None and to not in CONVERSIONS:
        raise OrtdiffError(f"cannot convert to {to!r}; the choices are {listed(CONVERSIONS)}")
    if seconds is not None and not seconds > 0:
        raise OrtdiffError(f"--seconds takes a number above 0, not {seconds:g}")
    if output == files.STANDARD_OUTPUT:
        raise OrtdiffError("the model cannot go to standard output; name a file")
    if found := site_of(Path(source)):
        from ortdiff.workflows.probe_fix import fix_site

        def mend(path: Path, local: Options, seen: Sequence[Finding]) -> FixReport:
            return fix_and_report(path, output, to, local, progress, seconds=seconds, given=seen)

        return fix_site(*found, output, options, progress, mend)
    if options.against:
        if to:
            raise OrtdiffError("--against restores a variant that is converted already; leave out --to")
        from ortdiff.workflows.restore import restore_and_report

        return restore_and_report(source, output, options, progress, seconds)
    model = load_model(hub.resolve(source))
    assert model.path
    inputs = api.read_inputs(model, options)

    # Imported here, so that bad input is refused without waiting for the runtimes.
    from ortdiff.lab.targets import OWN, RUNTIME, OpenTargets
    from ortdiff.repair.bench import Bench
    from ortdiff.repair.loop import Loop
    from ortdiff.repair.store import Original
    from ortdiff.targets.base import NoAdapter
    from ortdiff.workflows.compare import Job

    original = Original(model.path, model)
    _check_conversion(to, original.draft, model.path.name)
    original.check_output(output, [*inputs.files, *options.own_files])
    api.check_destinations(options, [*inputs.files, *original.files, *original.files_for(output)])
    if options.save_inputs:
        save_inputs(inputs.sets, options.save_inputs)

    with ExitStack() as stack, np.errstate(all="ignore"), api.naming_generated(inputs):
        targets = stack.enter_context(OpenTargets())
        job = Job(model, inputs.sets, replace(options, workaround=False), None, progress, targets, may_split=True)
        mains, written = [RUNTIME, OWN] if options.checks_both else [options.target or OWN], model
        for main in mains:
            # An adapter without float16 is found out only when it is run. The comparison then says so.
            with suppress(*[NoAdapter] * (main != mains[-1])):
                assignment = _assignment(job, original.draft, main)
                bench = Bench(replace(assignment, to=to, deadline=deadline, given=given), stack)
                repaired = Loop(bench).run()
                break
        if repaired.changes:
            try:
                bench.tell(f"writing {output.name}")
                original.save(bench.built(repaired.changes)[0], output)
            except KeyboardInterrupt:  # the first Ctrl-C asks for just this
                repaired = replace(repaired, stopped="interrupt")
                original.save(bench.built(repaired.changes)[0], output)
            written = load_model(output)
            repaired, first = bench.finished(repaired, written)
            comparison = _held_to_the_original(repaired, bench.assignment)
            before, after = _side(original.files, first), _side(original.files_for(output), repaired.trial)
        else:
            assert repaired.comparison
            original.copy_to(output)
            comparison = repaired.comparison
            before = after = replace(_side(original.files, None), outputs=comparison.outputs)

    plain = api.build_report([written], inputs, options, comparison, apply_gate(comparison, options))
    changes, varied = list(map(ChangeReport.of, repaired.changes)), [VariedReport(*each) for each in repaired.varied]
    repair = Repair(model.path.name, output.name, changes, before, after, to, varied, repaired.stopped)
    report = FixReport.of(plain, repair)
    api.write_reports(report, api.destinations(options))
    return report


def _check_conversion(to: Conversion | None, draft: "Draft", name: str) -> None:
    from ortdiff.repair.edit import FLOAT16, FLOAT32
    from ortdiff.repair.float16 import computes_in_float16, holds, weights

    if to in ("float16", "float16-weights") and computes_in_float16(draft):
        raise OrtdiffError(f"{name} already computes in float16; leave out --to, or give the float32 model")
    if to == "float16-weights" and not weights(draft):
        raise OrtdiffError(f"{name} has no float32 weights that float16 can hold; leave out --to")
    if to and not holds(draft, FLOAT16 if to == "float32" else FLOAT32):
        raise OrtdiffError(f"{name} has no {'float16' if to == 'float32' else 'float32'} in it; leave out --to")


def _assignment(job: "Job", draft: "Draft", main: str) -> "Assignment":
    from ortdiff.lab.targets import OWN
    from ortdiff.observe.ledger import Requests
    from ortdiff.repair.bench import Assignment
    from ortdiff.targets.base import Target, TargetSettings
    from ortdiff.workflows.compare import run_comparison

    options, settings = job.options, job.options.target_settings()
    strict = options if "hazard" in options.allow else replace(options, fail_on=(*options.fail_on, "hazard"))

    def target(name: str) -> Target:
        assert job.targets
        general = TargetSettings(adapter=settings.adapter, timeout=settings.timeout)
        return job.targets.named(name, general if name == OWN and options.checks_both else settings)

    def compare(model: Model, input_sets: Sequence[Mapping[str, Value]], requests: Requests) -> Comparison:
        return run_comparison(replace(job, model=model, input_sets=input_sets, progress=requests.progress))

    def failing(comparison: Comparison, gate: Options) -> list[Finding]:
        pairs = zip(comparison.findings, apply_gate(comparison, gate).decisions, strict=True)
        return [finding for finding, decision in pairs if decision.fails and finding.rule != "unchecked/runtime"]

    job.requests.progress("starting the target", 0, 0)
    target(main).admit(job.model)
    return Assignment(
        job.model, draft, job.input_sets, job.requests, target(main), target, compare,
        lambda comparison: not failing(comparison, options), lambda comparison: failing(comparison, strict),
    )  # fmt: skip


def _held_to_the_original(repaired: "Repaired", assignment: "Assignment") -> Comparison:
    """A comparison holds the written model to itself on the CPU. It can pass that, and be far from the original."""
    from ortdiff.verdict.weigh import LARGEST_SIZE

    assert repaired.trial
    main, outputs = assignment.main, repaired.trial.worst.assessment
    comparison = repaired.comparison or Comparison([TargetReport(main.name, main.description, "outputs")], [], [])
    if any(finding.kind == "output" for finding in comparison.findings):
        return comparison
    if outputs is None:
        failure = Finding("output/no-outputs", (), TargetError(repaired.trial.worst.failure or ""), size=1.0)
        return replace(comparison, findings=[*comparison.findings, failure])
    findings, labels = list(comparison.findings), [each.label for each in repaired.trial.failing if each.label]
    notes = [f"The outputs fail on varied inputs: {'; '.join(labels)}."] * bool(labels) + comparison.notes
    for output in (outputs.outputs[name] for name in outputs.failing[:1]):
        assert output.spoiled
        rule = "output/requirement" if output.spoiled.miss else "output/beyond-tolerance"
        size = min(severity(output.report), LARGEST_SIZE)
        findings.append(Finding(rule, (), output.spoiled, tensor=output.report.name, size=size))
    return replace(
        comparison, findings=findings, outputs=[each.report for each in outputs.outputs.values()], notes=notes
    )


def _side(paths: Sequence[Path], trial: "Trial | None") -> Side:
    size, assessment = sum(path.stat().st_size for path in paths if path.exists()), trial and trial.worst.assessment
    outputs = [output.report for output in assessment.outputs.values()] if assessment else []
    return Side(size, trial.seconds if trial else None, outputs)
