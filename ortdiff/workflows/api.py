"""A whole run, as the command line and Python callers make it: check, load, compare, gate, write."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ortdiff import files
from ortdiff.errors import CannotRun, OrtdiffError
from ortdiff.gate.baseline import Baselines, read_baselines
from ortdiff.gate.decide import Gated, apply_gate
from ortdiff.gate.options import Options
from ortdiff.model import hub
from ortdiff.model.graph import Model
from ortdiff.model.inputs import Inputs, Media, load_inputs
from ortdiff.model.inputs.declared import declared_inputs
from ortdiff.model.inputs.save import save_inputs
from ortdiff.model.load import ModelSource, load_model
from ortdiff.repair.changes import REPAIRED
from ortdiff.report import FORMATS, renderer
from ortdiff.report.data import FindingReport, Report
from ortdiff.report.matrix import Matrix
from ortdiff.results import Comparison, CountingNodes, Progress
from ortdiff.targets import DEVICE
from ortdiff.text import closest, name_matches
from ortdiff.workflows.project import project_releases

if TYPE_CHECKING:
    from ortdiff.workflows.compare import Job

DATA_SUFFIXES = {".onnx", ".onnx_data", ".npy", ".npz", ".pb"}


def destinations(options: Options) -> dict[str, Path]:
    return {key: path for key in FORMATS if (path := getattr(options, key))}


def nodes_only(progress: Callable[[int, int], None] | None) -> Progress | None:
    """A Python caller is told of the nodes that are done, and not of the experiments after them."""
    return (lambda task, done, total: isinstance(task, CountingNodes) and progress(done, total)) if progress else None


def run_and_report(
    source: ModelSource, options: Options, progress: Progress | None = None, fix_command: str | None = None
) -> Report:
    """The report ends with `fix_command` if a finding has a rewrite."""
    baselines = read_baselines(options.baseline) if options.baseline else Baselines({})
    models, inputs = prepare([each for each in (source, options.against) if each is not None], options)
    comparison = compare_loaded(models, inputs, options, progress)
    baseline = baselines.for_one_run(next(map(name_of, models[1:]), None), comparison.targets[0].name)
    gated = apply_gate(comparison, options, baseline)
    report = build_report(models, inputs, options, comparison, gated)
    suggest_fix(report, inputs, options, fix_command)
    shapes = (each.shape or () for each in declared_inputs(models[0]).values())
    if report.passed and not options.against and any(isinstance(size, str) for shape in shapes for size in shape):
        report.notes.append("The model has free dimensions; `ortdiff hunt` tries other sizes and values.")
    if baselines.is_matrix and not baseline:
        report.notes.insert(0, "The baseline has no run of this model on this target, so it excuses nothing.")
    publish(report, options, has_risen=gated.has_risen, drops_runs=baselines.is_matrix)
    return report


def suggest_fix(report: Report, inputs: Inputs, options: Options, command: str | None) -> None:
    seen_by_fix = [f for f in report.findings if (f.input_set or 0) < len(inputs.sets)]  # it generates no text
    repairable = [f for f in seen_by_fix if f.action in REPAIRED and not (f.harmless or f.excused)]
    if options.against:  # a quantised model that must meet the default tolerance would be restored whole
        is_named = " --against " in (command or "")  # fix takes none from a configuration
        wanted = ("restore", "own-scale", "float32")
        repairable = [f for f in seen_by_fix if is_named and f.fails and (f.action in wanted or options.require)]
    if command and repairable:
        of_project = {target.name for target in report.targets[2:]} if options.checks_both else set()
        report.command = command + next((f" --target {f.target}" for f in repairable if f.target in of_project), "")


def prepare(
    sources: Sequence[ModelSource], options: Options, *, saves_inputs: bool = True
) -> tuple[list[Model], Inputs]:
    """Loads the models and the first one's inputs, and refuses now what would spoil the run at its end."""
    models = [load_model(hub.resolve(source)) for source in sources]
    inputs = read_inputs(models[0], options)
    check_request(models, options, inputs.files)
    if options.save_inputs and saves_inputs:
        save_inputs(inputs.sets, options.save_inputs)
    return models, inputs


def publish(report: Report | Matrix, options: Options, *, has_risen: bool = False, drops_runs: bool = False) -> None:
    """Writes the reports. The JSON replaces the baseline only if no accepted error rises and no run is lost."""
    written = destinations(options)
    is_baseline = options.json and options.baseline and files.same_file(options.json, options.baseline)
    if is_baseline and (has_risen or drops_runs or not report.passed):
        del written["json"]
        why = "an error is larger than it was there" if has_risen else "it holds other runs too"
        why = f", since {why}" if report.passed else ""
        report.notes.insert(0, f"The baseline was left as it was{why}. To accept this run, run it without --baseline.")
    write_reports(report, written)


def write_reports(report: Report | Matrix, paths: Mapping[str, Path]) -> None:
    for key, path in paths.items():
        text = renderer(FORMATS[key][0])(report)
        with files.replacing(path) as file:
            file.write(text.encode())


def name_of(model: Model) -> str:
    return model.path.name if model.path else "model"


def read_inputs(model: Model, options: Options) -> Inputs:
    media = Media(text=options.text, image=options.image, audio=options.audio, text_pair=options.text_pair)
    return load_inputs(model, options.inputs, options.dims, options.seed, media, is_prompt=bool(options.generate))


def compare_loaded(
    models: Sequence[Model], inputs: Inputs, options: Options, progress: Progress | None = None, **shared: Any
) -> Comparison:
    """`models` are the model, and that of --against if there is one. `shared` are further fields of its `Job`."""
    # Imported here, so that bad input is refused without waiting for the runtimes.
    from ortdiff.workflows.compare import Job

    found = project_releases(Path.cwd()) if options.checks_both else []
    also = tuple(each.target for each in found)
    with naming_generated(inputs):
        job = Job(models[0], inputs.sets, options, next(iter(models[1:]), None), progress, also=also, **shared)
        comparison = _run(job, inputs)
    notes = [f"{each.target} is this project's release, by {os.path.relpath(each.origin)}." for each in found]
    comparison.notes += notes or ["No browser release was checked; --target web checks one."] * options.checks_both
    return comparison


def _run(job: "Job", inputs: Inputs) -> Comparison:
    from ortdiff.workflows.compare import run_comparison
    from ortdiff.workflows.generate import run_generation
    from ortdiff.workflows.received import outputs_beside, run_with_outputs

    if (job.options.target or "").startswith(DEVICE):
        from ortdiff.workflows.probe_device import judge_device

        return judge_device(job)
    if job.options.generate:
        return run_generation(job, inputs)
    given = {} if job.second else outputs_beside(job.model, inputs, job.options)
    return run_with_outputs(job, given) if given else run_comparison(job)


@contextmanager
def naming_generated(inputs: Inputs) -> Iterator[None]:
    """A model that cannot run may only need other inputs."""
    try:
        yield
    except CannotRun as error:
        if inputs.generated:
            raise OrtdiffError(
                f"{error}\n{inputs.generated} If the model needs others, use --inputs or --dim."
            ) from error
        raise


def build_report(
    models: Sequence[Model], inputs: Inputs, options: Options, comparison: Comparison, gated: Gated
) -> Report:
    import onnxruntime

    names = list(map(name_of, models))
    origin = [f"Options were read from {options.config}."] if options.config else []
    labels = [*inputs.labels, *comparison.later_sets]
    return Report(
        model=next(iter(names), "random graphs"),
        against=next(iter(names[1:]), None),
        reference=f"onnxruntime {onnxruntime.__version__}",
        target=comparison.targets[0].name,
        target_description=comparison.targets[0].description,
        nodes=comparison.nodes,
        findings=list(map(FindingReport.of, comparison.findings, gated.decisions)),
        outputs=comparison.outputs,
        notes=[*gated.notes, *inputs.notes, *comparison.notes, *origin],
        simulation=options.arithmetic,
        targets=comparison.targets,
        input_sets=labels if len(labels) > 1 else (),
        budget=comparison.budget,
        generation=comparison.generation,
    )


def check_request(models: Sequence[Model], options: Options, read: Sequence[Path]) -> None:
    check_destinations(options, [*read, *(path for model in models for path in files_of(model))])
    for glob in options.node:
        names = [node.name for model in models for node in model.graph.all_nodes()]
        if not any(name_matches(name, glob) for name in names):
            raise OrtdiffError(f"--node {glob!r} matches no node{closest(glob.strip('*'), names)}")


def check_destinations(options: Options, read: list[Path]) -> None:
    protected = [*read, *options.own_files]
    baseline = [options.baseline] if options.baseline else []
    if list(destinations(options).values()).count(files.STANDARD_OUTPUT) > 1:
        raise OrtdiffError("only one report can go to standard output")
    for key, path in destinations(options).items():
        files.check_writable(path, protected if key == "json" else protected + baseline)
        if path.suffix.lower() in DATA_SUFFIXES:
            raise OrtdiffError(f"--{key} takes the name of a report to write, and {path} is that of a model or tensor")
        protected.append(path)
    if options.save_inputs and options.save_inputs.suffix:
        files.check_writable(options.save_inputs, protected + baseline)
    if options.repro:
        files.check_folder_writable(options.repro)


def files_of(model: Model) -> Iterator[Path]:
    """The model's own file, and the external data that its weights are mapped from."""
    if model.path:
        yield model.path
    mapped: set[str] = set()
    for array in model.constants.values():
        owner: object = array
        while isinstance(owner, np.ndarray):
            if isinstance(owner, np.memmap) and owner.filename:
                mapped.add(os.fspath(owner.filename))
            owner = owner.base
    yield from map(Path, mapped)
