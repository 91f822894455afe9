"""A whole run, as the command line and Python callers make it: check, load, compare, gate, write."""

import importlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, overload

import numpy as np

from ortdiff import files
from ortdiff.errors import CannotRun, OrtdiffError
from ortdiff.gate.baseline import Baselines, read_baselines
from ortdiff.gate.config import ConfigSource
from ortdiff.gate.decide import Gated, apply_gate
from ortdiff.gate.options import Options
from ortdiff.model import hub
from ortdiff.model.graph import Model
from ortdiff.model.inputs import Inputs, InputSource, Media, load_inputs
from ortdiff.model.inputs.save import save_inputs
from ortdiff.model.load import ModelSource, load_model
from ortdiff.repair.changes import REPAIRED
from ortdiff.report import FORMATS
from ortdiff.report.data import FindingReport, Report
from ortdiff.report.matrix import Matrix
from ortdiff.results import Comparison, Progress
from ortdiff.text import closest, name_matches
from ortdiff.workflows.resolve import resolve_models

DATA_SUFFIXES = {".onnx", ".onnx_data", ".npy", ".npz", ".pb"}


@overload
def compare(
    model: ModelSource,
    inputs: InputSource = None,
    target: str | None = None,
    *,
    against: ModelSource | None = None,
    **options: Any,
) -> Report: ...
@overload
def compare(
    model: ModelSource,
    inputs: InputSource = None,
    target: str | Sequence[str] | None = None,
    *,
    against: ModelSource | Sequence[ModelSource] | None = None,
    **options: Any,
) -> Matrix: ...
def compare(
    model: ModelSource,
    inputs: InputSource = None,
    target: str | Sequence[str] | None = None,
    *,
    against: ModelSource | Sequence[ModelSource] | None = None,
    config: ConfigSource = None,
    progress: Callable[[int, int], None] | None = None,
    **options: Any,
) -> Report | Matrix:
    """Run `model` on the CPU and on `target`, and judge every node. With no target, that is our own WGSL kernels, with
    ONNX Runtime's WebGPU provider beside them.

    `model` is a path, bytes or a ModelProto. `inputs` is a dict of arrays, one array, a path or a list of those; what
    is missing is generated. `options` are the command line's, with underscores. The project's configuration applies
    unless `config` names another file or is False. Raises `OrtdiffError` if the comparison cannot be made.

    With a list for `target` or `against`, the result is a `Matrix` of each model of `against` on each target.
    """
    [resolved] = resolve_models(model, {**options, "inputs": inputs, "target": target, "against": against}, config)
    model, runs = resolved.model, resolved.runs
    if len(runs) == 1 and not any(isinstance(value, list | tuple) for value in (target, against)):
        return run_and_report(model, runs[0], nodes_only(progress))
    from ortdiff.workflows.matrix import run_matrix

    return run_matrix(model, runs, nodes_only(progress))


@overload
def assert_passes(
    model: ModelSource,
    inputs: InputSource = None,
    target: str | None = None,
    *,
    against: ModelSource | None = None,
    **options: Any,
) -> Report: ...
@overload
def assert_passes(
    model: ModelSource, inputs: InputSource = None, target: str | Sequence[str] | None = None, **options: Any
) -> Matrix: ...
def assert_passes(
    model: ModelSource, inputs: InputSource = None, target: str | Sequence[str] | None = None, **options: Any
) -> Report | Matrix:
    """`compare` for tests: a failed gate raises an AssertionError that holds the report."""
    __tracebackhide__ = True
    report: Report | Matrix = compare(model, inputs, target, **options)
    if not report.passed:
        raise AssertionError(str(report))
    return report


def destinations(options: Options) -> dict[str, Path]:
    return {key: path for key in FORMATS if (path := getattr(options, key))}


def nodes_only(progress: Callable[[int, int], None] | None) -> Progress | None:
    """A Python caller is told of the nodes that are done, and not of the experiments after them."""
    return (lambda task, done, total: task.startswith("comparing") and progress(done, total)) if progress else None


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
    seen_by_fix = [f for f in report.findings if (f.input_set or 0) < len(inputs.sets)]  # it generates no text
    if not options.against and any(f.action in REPAIRED and not (f.harmless or f.excused) for f in seen_by_fix):
        report.command = fix_command
    if baselines.is_matrix and not baseline:
        report.notes.insert(0, "The baseline has no run of this model on this target, so it excuses nothing.")
    publish(report, options, has_risen=gated.has_risen, drops_runs=baselines.is_matrix)
    return report


def prepare(
    sources: Sequence[ModelSource], options: Options, *, saves_inputs: bool = True
) -> tuple[list[Model], Inputs]:
    """Loads the models and the first one's inputs, and refuses now what would spoil the run at its end."""
    models = [load_model(hub.resolve(source)) for source in sources]
    _check_node_globs(models, options.node)
    inputs = read_inputs(models[0], options)
    check_destinations(options, [*inputs.files, *(path for model in models for path in files_of(model))])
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
        text = importlib.import_module(f"ortdiff.report.{FORMATS[key][0]}").render(report)
        with files.replacing(path) as file:
            file.write(text.encode())


def name_of(model: Model) -> str:
    return model.path.name if model.path else "model"


def read_inputs(model: Model, options: Options) -> Inputs:
    media = Media(text=options.text, image=options.image, audio=options.audio)
    return load_inputs(model, options.inputs, options.dims, options.seed, media, is_prompt=bool(options.generate))


def compare_loaded(
    models: Sequence[Model], inputs: Inputs, options: Options, progress: Progress | None = None, **shared: Any
) -> Comparison:
    """`models` are the model, and that of --against if there is one. `shared` are further fields of its `Job`."""
    # Imported here, so that bad input is refused without waiting for the runtimes.
    from ortdiff.workflows.compare import Job, run_comparison
    from ortdiff.workflows.generate import run_generation

    with naming_generated(inputs):
        job = Job(models[0], inputs.sets, options, next(iter(models[1:]), None), progress, **shared)
        return run_generation(job, inputs) if options.generate else run_comparison(job)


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


def _check_node_globs(models: list[Model], globs: tuple[str, ...]) -> None:
    for glob in globs:
        names = [node.name for model in models for node in model.graph.all_nodes()]
        if not any(name_matches(name, glob) for name in names):
            raise OrtdiffError(f"--node {glob!r} matches no node{closest(glob.strip('*'), names)}")


def check_destinations(options: Options, read: list[Path]) -> None:
    protected = [*read, *options.kernels, *([options.config] if options.config else [])]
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
