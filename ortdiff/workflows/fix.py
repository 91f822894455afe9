"""`ortdiff fix`: from a model that is wrong on WebGPU to a file that is right, and a report of what changed."""

import gc
import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from ortdiff import files
from ortdiff.errors import OrtdiffError
from ortdiff.findings import Finding
from ortdiff.gate.config import ConfigSource, resolve_options
from ortdiff.gate.decide import apply_gate
from ortdiff.gate.options import Options
from ortdiff.model import hub
from ortdiff.model.inputs import InputSource
from ortdiff.model.inputs.save import save_inputs
from ortdiff.model.load import load_model
from ortdiff.report.fix import ChangeReport, FixReport, Repair, Side
from ortdiff.results import Comparison, OutputReport, Progress, severity
from ortdiff.workflows import api

if TYPE_CHECKING:
    from ortdiff.workflows.fix_bench import Trial

# Options of a comparison that mean nothing to a repair. In a configuration they are passed over.
FOREIGN = ("against", "baseline", "repro", "fp16", "budget", "workaround", "generate")


def fix(
    model: str | os.PathLike[str],
    output: str | os.PathLike[str],
    inputs: InputSource = None,
    target: str | None = None,
    *,
    to: Literal["float16"] | None = None,
    config: ConfigSource = None,
    progress: Callable[[int, int], None] | None = None,
    **options: Any,
) -> FixReport:
    """Write to `output` a model that computes what `model` does and passes on `target`, as far as one can be found.

    With `to="float16"` it is converted from float32 too. The other arguments are those of `compare`. The report is
    that of the written model, with the changes in `repair`. Raises `OrtdiffError` if nothing could be written.
    """
    if foreign := [name for name in FOREIGN if name in options]:
        raise OrtdiffError(f"{foreign[0]} is an option of compare, and does not apply to fix")
    if not isinstance(model, str | os.PathLike):
        raise OrtdiffError(f"fix takes the path of a model, not a {type(model).__name__}; save it first")
    resolved = resolve_options({**options, "inputs": inputs, "target": target}, config)
    report = fix_and_report(model, Path(output), to, resolved, api.nodes_only(progress))
    gc.collect()  # drafts are cyclic and hold mapped weights, whose files Windows would not let the caller replace
    return report


def fix_and_report(
    source: str | os.PathLike[str], output: Path, to: str | None, options: Options, progress: Progress | None = None
) -> FixReport:
    if to not in (None, "float16"):
        raise OrtdiffError(f"cannot convert to {to!r}; the only choice is 'float16'")
    if output == files.STANDARD_OUTPUT:
        raise OrtdiffError("the model cannot go to standard output; name a file")
    defaults = Options()
    options = replace(options, **{name: getattr(defaults, name) for name in FOREIGN if hasattr(defaults, name)})
    model = load_model(hub.resolve(source))
    assert model.path
    inputs = api.read_inputs(model, options)
    if progress:
        progress("reading the model", 0, 0)

    # Imported here, so that bad input is refused without waiting for the runtimes.
    from ortdiff.repair.float16 import computes_in_float16
    from ortdiff.repair.store import Original
    from ortdiff.workflows.compare import Job
    from ortdiff.workflows.fix_bench import Bench
    from ortdiff.workflows.fix_loop import Loop

    original = Original(model.path, model)
    if to and computes_in_float16(original.draft):
        raise OrtdiffError(f"{model.path.name} already computes in float16; leave out --to, or give the float32 model")
    original.check_output(output, [*inputs.files, *options.kernels, *filter(None, [options.config])])
    api.check_destinations(options, [*inputs.files, *original.files, *original.files_for(output)])
    if options.save_inputs:
        save_inputs(inputs.sets, options.save_inputs)

    with ExitStack() as stack, np.errstate(all="ignore"), api.naming_generated(inputs):
        job = Job(model, inputs.sets, replace(options, workaround=False), progress=progress)
        bench = Bench(job, stack, converts=bool(to))
        loop = Loop(bench, original.draft, converts=bool(to))
        repaired = loop.run()
        comparison, written = repaired.comparison, None
        if repaired.changes:
            original.save(repaired.draft, output)
            written = load_model(output)
            before = Side(_size(original.files), None, [])
            if not bench.main.refusals(model):
                trial, seconds = bench.timed_trial(model)
                before = Side(before.bytes, seconds, _outputs(trial))
            trial, seconds = bench.timed_trial(written)
            after = Side(_size(original.files_for(output)), seconds, _outputs(trial))
            comparison = _with_conversion(comparison, trial) if to else comparison
        else:
            original.copy_to(output)
            before = after = Side(_size(original.files), None, comparison.outputs)

    plain = api.build_report([written or model], inputs, options, comparison, apply_gate(comparison, options))
    changes = [ChangeReport.of(change) for change in repaired.changes]
    report = FixReport.of(plain, Repair(model.path.name, output.name, changes, before, after))
    api.write_reports(report, api.destinations(options))
    return report


def _with_conversion(comparison: Comparison, trial: "Trial") -> Comparison:
    """A float16 model can agree with itself, and yet be far from the float32 one."""
    outputs = (output for each in trial.assessments if each for output in each.outputs.values())
    spoiled = next((output for output in outputs if output.spoiled), None)
    if not spoiled or not spoiled.spoiled or any(finding.kind == "output" for finding in comparison.findings):
        return comparison
    rule = "output/requirement" if spoiled.spoiled.miss else "output/beyond-tolerance"
    finding = Finding(rule, (), spoiled.spoiled, tensor=spoiled.report.name, size=min(severity(spoiled.report), 1e9))
    note = "The failing output is measured against the float32 model."
    return replace(comparison, findings=[*comparison.findings, finding], notes=[note, *comparison.notes])


def _outputs(trial: "Trial") -> list[OutputReport]:
    """Of the worst input set; none if the model did not run."""
    assessments = [each for each in trial.assessments if each]
    if len(assessments) < len(trial.assessments):
        return []
    worst = max(assessments, key=lambda each: (bool(each.failing), each.error(each.telling)))
    return [output.report for output in worst.outputs.values()]


def _size(paths: list[Path]) -> int:
    return sum(path.stat().st_size for path in paths if path.exists())
