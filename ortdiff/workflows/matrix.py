"""Each variant of a model on each target. The reference runs once, and each target starts once."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import fields, replace
from pathlib import Path

from ortdiff.errors import OrtdiffError
from ortdiff.gate.baseline import Baselines, read_baselines
from ortdiff.gate.decide import apply_gate
from ortdiff.gate.options import Options
from ortdiff.model.graph import Model
from ortdiff.model.load import ModelSource
from ortdiff.report.data import Report
from ortdiff.report.matrix import Matrix, NotCompared
from ortdiff.targets import share_settings
from ortdiff.workflows import api


def run_matrix(source: ModelSource, cells: Sequence[Options], progress: api.Progress | None = None) -> Matrix:
    """`cells` differ in `target` and `against` alone."""
    options, cells = cells[0], _with_own_settings(cells)
    baselines = read_baselines(options.baseline) if options.baseline else Baselines({})
    sources = {id(cell.against): cell.against for cell in cells if cell.against is not None}
    (model, *variants), inputs = api.prepare([source, *sources.values()], options)
    seconds = dict(zip(sources, variants, strict=True))
    labels = dict(zip(sources, _distinct_names(variants), strict=True))
    name = _distinct_names([model])[0]

    from ortdiff.observe.recording import Recording
    from ortdiff.workflows.compare import OWN, OpenTargets

    keys = [(labels.get(id(cell.against)), cell.target or OWN) for cell in cells]
    runs: dict[int, Report | NotCompared] = {}
    has_risen = False
    with closing(Recording(model, inputs.sets)) as recording:
        for numbers in _by_target(cells):
            with OpenTargets(variants) as targets:
                for number in numbers:
                    cell, (label, target) = cells[number], keys[number]
                    if cell.repro:
                        cell = replace(cell, repro=cell.repro / folder_name(str(number + 1), label, target))
                    models = [model, *([seconds[id(cell.against)]] if label else [])]
                    told = _of_cell(progress, f"{label or name} on {target}", len(runs), len(cells))
                    try:
                        comparison = api.compare_loaded(models, inputs, cell, told, targets=targets, cpu=recording.cpu)
                        gated = apply_gate(comparison, cell, baselines.of(label, target))
                    except OrtdiffError as error:
                        runs[number] = NotCompared(name, label, target, str(error))
                        continue
                    has_risen |= gated.has_risen
                    runs[number] = replace(api.build_report(models, inputs, cell, comparison, gated), against=label)

    sizes = [size_of(seconds.get(id(cell.against), model)) for cell in cells]
    matrix = Matrix([runs[number] for number in range(len(cells))], sizes)
    if options.baseline and (new := [key for key in keys if not baselines.of(*key)]):
        places = ", ".join(f"{label or name} on {target}" for label, target in new)
        matrix.notes.append(f"The baseline has no run of {places}, so it excuses nothing there.")
    api.publish(matrix, options, has_risen=has_risen, drops_runs=not baselines.runs.keys() <= set(keys))
    return matrix


def folder_name(*words: str | None) -> str:
    """For a run's reproducers."""
    return re.sub(r"[^\w.@-]+", "_", "-".join(filter(None, words)))[:100]


def _with_own_settings(cells: Sequence[Options]) -> list[Options]:
    """An option that applies to only some of the targets goes to those."""
    if not (names := [cell.target for cell in cells if cell.target]):
        return list(cells)
    shares = share_settings(names, cells[0].target_settings())
    return [
        replace(cell, **{field.name: getattr(share, field.name) for field in fields(share)})
        for cell, share in zip(cells, shares, strict=True)
    ]


def _by_target(cells: Sequence[Options]) -> Iterator[list[int]]:
    for target in dict.fromkeys(cell.target for cell in cells):
        yield [number for number, cell in enumerate(cells) if cell.target == target]


def _distinct_names(models: Sequence[Model]) -> list[str]:
    """File names, with as many of their folders as tell them apart: fp16/model.onnx and q8/model.onnx."""
    paths = [model.path.absolute().parts if model.path else ("model",) for model in models]

    def shortest(parts: tuple[str, ...]) -> str:
        others = [other for other in paths if other != parts]
        depths = (depth for depth in range(1, len(parts)) if all(o[-depth:] != parts[-depth:] for o in others))
        return Path(*parts[-next(depths, len(parts)) :]).as_posix()

    names = list(map(shortest, paths))
    return [f"{name} #{number}" if names.count(name) > 1 else name for number, name in enumerate(names, 1)]


def size_of(model: Model) -> int | None:
    """In bytes, with its external data."""
    with suppress(OSError):
        return sum(path.stat().st_size for path in {path.resolve() for path in api.files_of(model)}) or None
    return None


def _of_cell(progress: api.Progress | None, cell: str, finished: int, cells: int) -> api.Progress | None:
    """The nodes of all cells are counted together."""

    def tell(task: str, done: int, total: int) -> object:
        counts = (finished * total + done, cells * total) if task == "comparing" else (done, total)
        return progress and progress(f"{task} {cell}", *counts)

    return tell if progress else None
