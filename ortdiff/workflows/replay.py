"""`ortdiff FOLDER`: each model that a folder keeps, on its runtime, with its settings and its runs in order."""

import gc
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ortdiff.errors import CannotRun, OrtdiffError
from ortdiff.evidence import Received, Refused, TargetError
from ortdiff.findings import Finding
from ortdiff.gate.baseline import Baseline, read_baselines
from ortdiff.gate.decide import apply_gate
from ortdiff.gate.options import Options
from ortdiff.lab.targets import OWN, OpenTargets
from ortdiff.model.graph import Model
from ortdiff.model.inputs import Inputs, load_inputs
from ortdiff.model.inputs.save import save_inputs
from ortdiff.model.inputs.sources import read_json
from ortdiff.model.load import load_model
from ortdiff.model.stored import Stored
from ortdiff.recorder.choice import has_nan
from ortdiff.recorder.folder import Recorded, RecordedRun
from ortdiff.report.data import Report
from ortdiff.report.matrix import Matrix, NotCompared
from ortdiff.report.recording import Pipeline
from ortdiff.results import Comparison, Progress
from ortdiff.text import listed
from ortdiff.workflows import api
from ortdiff.workflows.expected_inputs import check_inputs
from ortdiff.workflows.matrix import folder_name, of_cell, size_of, with_own_settings
from ortdiff.workflows.received import is_history, outputs_beside
from ortdiff.workflows.resolve import Resolved


@dataclass
class _Member:
    stored: Stored
    model: Model
    cells: list[Options]
    inputs: Inputs
    runs: Sequence[RecordedRun] = ()  # one for each input set
    findings: list[Finding] = field(default_factory=list)  # about its inputs

    @classmethod
    def load(cls, resolved: Resolved) -> "_Member":
        stored, cells = resolved.stored, with_own_settings(resolved.runs)
        assert stored
        member = cls(stored, load_model(stored.model), cells, Inputs())
        if not isinstance(stored, Recorded):
            member.inputs = api.read_inputs(member.model, cells[0])
            return member
        try:
            member.read(stored.runs)
        except OrtdiffError as error:
            if not member.drop_failed(stored.runs, error):
                raise
        outputs_beside(member.model, member.inputs, cells[0])  # so that a damaged one stops everything now
        return member

    def read(self, runs: Sequence[RecordedRun]) -> None:
        options = self.cells[0]
        self.runs, self.inputs = runs, load_inputs(self.model, [run.folder for run in runs], options.dims, options.seed)
        if runs and self.inputs.generated:
            raise OrtdiffError(f"a recorded run of {self.stored.name} lacks an input that the model needs")
        self.inputs.labels = [f"run {run.number}" for run in runs] or self.inputs.labels
        if len(set(self.inputs.labels)) < len(runs):  # of several sessions
            self.inputs.labels = [run.folder.name for run in runs]
        sets = zip(self.inputs.labels, self.inputs.sets, strict=True)
        fed = (
            f"In {label} the application fed NaN in {k}." for label, feeds in sets for k in feeds if has_nan(feeds[k])
        )
        self.inputs.notes += itertools.islice(fed, 1)

    def drop_failed(self, runs: Sequence[RecordedRun], why: OrtdiffError) -> bool:
        """What the runtime refused in the application may not suit the model at all, and must not hide the rest."""
        kept = [run for run in runs if not run.error]
        if is_dropping := len(kept) < len(runs):
            self.read(kept)
            self.inputs.notes.append(f"The run that failed in the application was left out: {why}")
            self.findings = [replace(finding, input_set=None) for finding in self.findings]
        return is_dropping

    def compare(self, cell: Options, progress: Progress | None, targets: OpenTargets) -> Comparison:
        try:
            comparison = api.compare_loaded([self.model], self.inputs, cell, progress, targets=targets)
        except CannotRun as error:
            if not self.drop_failed(self.runs, error):
                raise
            return self.compare(cell, progress, targets)
        comparison.findings += self.findings
        comparison.notes += self.stored.notes
        if isinstance(stored := self.stored, Recorded):
            comparison.notes.append(f"The application ran on {stored.runtime}.")
            thrown = stored.error or next((run.error for run in stored.runs if run.error), None)
            is_repeated = any(isinstance(finding.evidence, TargetError | Refused) for finding in comparison.findings)
            if thrown and not is_repeated and not is_history(stored, cell):
                comparison.findings.append(Finding("output/recorded-error", (), Received(error=thrown)))
        return comparison


def replay(
    resolved: Sequence[Resolved], progress: Progress | None = None, fix_command: str | None = None
) -> Report | Matrix:
    """One model on one target gives a report, and anything else a table."""
    idle = [each for each in resolved if isinstance(kept := each.stored, Recorded) and not (kept.runs or kept.error)]
    idle = idle if len(idle) < len(resolved) else []
    members = [_Member.load(each) for each in resolved if not any(each is other for other in idle)]
    first, options = members[0], resolved[0].runs[0]
    if len(members) > 1 and options.save_inputs:
        raise OrtdiffError(f"--save-inputs takes one model; name its folder, such as {first.stored.model.parent}")
    if isinstance(first.stored, Recorded) and resolved[0].has_own_inputs:
        fed = [member for member in members if member.runs]
        found = check_inputs([(each.model, each.inputs) for each in fed], options)
        for member, findings in zip(fed, found, strict=True):
            member.findings = findings
    read = [path for member in members for path in (*member.inputs.files, *member.stored.files)]
    api.check_request([member.model for member in members], options, read)
    if options.save_inputs:
        save_inputs(first.inputs.sets, options.save_inputs)

    cells = [(member, cell) for member in members for cell in member.cells]
    baselines = [_baseline(member, cell, is_alone=len(cells) == 1) for member, cell in cells]
    runs, has_risen = _run(cells, baselines, progress)
    result: Report | Matrix
    if isinstance(only := runs[0], Report) and len(runs) == 1:
        result = only
        api.suggest_fix(only, first.inputs, options, None if idle or resolved[0].has_own_inputs else fix_command)
    else:
        result = (Pipeline if len(members) > 1 else Matrix)(runs, [size_of(member.model) for member, _ in cells])
    if names := [each.stored.name for each in idle if each.stored]:
        result.notes.append(f"The application never ran {listed(names)}; to check such a model, name its folder.")
    if new := [member.stored.name for (member, _), baseline in zip(cells, baselines, strict=True) if not baseline]:
        result.notes += [f"The baseline has no run of {listed(new)}, so it excuses nothing there."] * bool(
            options.baseline
        )
    stored_runs = len(read_json(options.baseline).get("runs", [None])) if options.baseline else 0
    api.publish(result, options, has_risen=has_risen, drops_runs=stored_runs > len(cells) - len(new))
    return result


def _baseline(member: _Member, cell: Options, *, is_alone: bool) -> Baseline | None:
    if not cell.baseline:
        return None
    if is_alone and not (whole := read_baselines(cell.baseline)).is_matrix:
        return whole.for_one_run(None, cell.target or OWN)
    return read_baselines(cell.baseline, member.stored.name).of(None, cell.target or OWN)


def _run(
    cells: Sequence[tuple[_Member, Options]], baselines: Sequence[Baseline | None], progress: Progress | None
) -> tuple[list[Report | NotCompared], bool]:
    """And whether an error that a baseline excuses has grown. Models with the same settings share a target."""
    groups: dict[object, list[int]] = {}
    for number, (_, cell) in enumerate(cells):
        groups.setdefault((cell.target, repr(cell.target_settings())), []).append(number)
    runs: dict[int, Report | NotCompared] = {}
    has_risen = False
    for numbers in groups.values():
        with OpenTargets([cells[number][0].model for number in numbers]) as targets:
            for number in numbers:
                member, cell = cells[number]
                name, target = member.stored.name, cell.target or OWN
                if cell.repro and len(cells) > 1:
                    cell = replace(cell, repro=cell.repro / folder_name(name, target))
                told = of_cell(progress, f"{name} on {target}", len(runs), len(cells))
                try:
                    comparison = member.compare(cell, told, targets)
                    gated = apply_gate(comparison, cell, baselines[number])
                except OrtdiffError as error:
                    if len(cells) == 1:
                        raise
                    runs[number] = NotCompared(name, None, target, str(error))
                    continue
                report = api.build_report([member.model], member.inputs, cell, comparison, gated)
                runs[number], has_risen = replace(report, model=name), has_risen or gated.has_risen
                gc.collect()  # a run's tensors are held in cycles
    return [runs[number] for number in range(len(cells))], has_risen
