"""A whole run, as the command line and Python callers make it: check, load, compare, gate, write."""

import importlib
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ortdiff import files
from ortdiff.errors import OrtdiffError
from ortdiff.model.graph import Model
from ortdiff.model.inputs import Inputs, InputSource, load_inputs
from ortdiff.model.inputs.save import save_inputs
from ortdiff.model.load import ModelSource, load_model
from ortdiff.report import FORMATS
from ortdiff.report.data import Report
from ortdiff.text import closest, name_matches
from ortdiff.workflows.baseline import read_baseline
from ortdiff.workflows.config import ConfigSource, resolve_options
from ortdiff.workflows.gate import apply_gate
from ortdiff.workflows.options import Options

DATA_SUFFIXES = {".onnx", ".onnx_data", ".npy", ".npz", ".pb"}


def compare(
    model: ModelSource,
    inputs: InputSource = None,
    target: str | None = None,
    *,
    config: ConfigSource = None,
    progress: Callable[[int, int], None] | None = None,
    **options: Any,
) -> Report:
    """Run `model` on the CPU and on `target` ("wgpu" unless configured otherwise), and judge every node.

    `model` is a path, bytes or a ModelProto. `inputs` is a dict of arrays, one array, a path or a list of those; what
    is missing is generated. `options` are the command line's, with underscores. The project's configuration applies
    unless `config` names another file or is False. Raises `OrtdiffError` if the comparison cannot be made.
    """
    return run_and_report(model, resolve_options({**options, "inputs": inputs, "target": target}, config), progress)


def assert_passes(model: ModelSource, inputs: InputSource = None, target: str | None = None, **options: Any) -> Report:
    """`compare` for tests: a failed gate raises an AssertionError that holds the report."""
    __tracebackhide__ = True
    report = compare(model, inputs, target, **options)
    if not report.passed:
        raise AssertionError(str(report))
    return report


def destinations(options: Options) -> dict[str, Path]:
    return {key: path for key in FORMATS if (path := getattr(options, key))}


def run_and_report(source: ModelSource, options: Options, progress: Callable[[int, int], None] | None = None) -> Report:
    baseline = read_baseline(options.baseline) if options.baseline else None
    models = [load_model(source)]
    if options.against is not None:
        models.append(load_model(options.against))
        options = replace(options, against=models[1])
    _check_node_globs(models, options.node)
    inputs = load_inputs(models[0], options.inputs, options.dims, options.seed)
    _check_destinations(options, [*inputs.files, *(path for model in models for path in _files_of(model))])
    if options.save_inputs:
        save_inputs(inputs.sets, options.save_inputs)

    report = _compared(models[0], inputs, options, progress)
    report.notes[:0] = inputs.notes
    apply_gate(report, options, baseline)
    if options.config:
        report.notes.append(f"Options were read from {options.config}.")
    written = destinations(options)
    if not report.passed and options.json and options.baseline and _is_same_file(options.json, options.baseline):
        del written["json"]  # or a second try would pass
        report.notes.insert(0, "The baseline was left as it was. To accept this run, run it without --baseline.")
    for key, path in written.items():
        text = importlib.import_module(f"ortdiff.report.{FORMATS[key][0]}").render(report)
        with files.replacing(path) as file:
            file.write(text.encode())
    return report


def _is_same_file(first: Path, second: Path) -> bool:
    return first.exists() and first.samefile(second)


def _compared(model: Model, inputs: Inputs, options: Options, progress: Callable[[int, int], None] | None) -> Report:
    # Imported here, so that bad input is refused without waiting for the runtimes.
    from ortdiff.targets.reference import CannotRun
    from ortdiff.workflows.compare import run_comparison

    try:
        return run_comparison(model, inputs.sets, options, progress)
    except CannotRun as error:
        if inputs.generated:
            raise OrtdiffError(
                f"{error}\n{inputs.generated} If the model needs others, use --inputs or --dim."
            ) from error
        raise


def _check_node_globs(models: list[Model], globs: tuple[str, ...]) -> None:
    for glob in globs:
        names = [node.name for model in models for node in model.graph.all_nodes()]
        if not any(name_matches(name, glob) for name in names):
            raise OrtdiffError(f"--node {glob!r} matches no node{closest(glob.strip('*'), names)}")


def _check_destinations(options: Options, read: list[Path]) -> None:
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


def _files_of(model: Model) -> Iterator[Path]:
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
