"""Each variant of a model on each target. The reference runs once, and each target starts once."""

import gc
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, fields, replace
from pathlib import Path

from ortdiff.errors import OrtdiffError
from ortdiff.gate.baseline import Baselines, read_baselines
from ortdiff.gate.decide import apply_gate
from ortdiff.gate.options import Options
from ortdiff.lab.targets import OWN, OpenTargets
from ortdiff.model.graph import Model
from ortdiff.model.inputs import Inputs
from ortdiff.model.load import ModelSource
from ortdiff.observe.recording import Recording
from ortdiff.report.data import Report
from ortdiff.report.matrix import Matrix, NotCompared
from ortdiff.results import CountingNodes, Progress
from ortdiff.search.known_budgets import KnownBudgets
from ortdiff.targets import share_settings
from ortdiff.workflows import api


@dataclass(frozen=True)
class _Variant:
    models: list[Model]  # the first model, and that of --against if there is one
    label: str | None  # of the latter
    budgets: KnownBudgets = field(default_factory=KnownBudgets)

    def key(self, cell: Options) -> tuple[str | None, str]:
        return self.label, cell.target or OWN

    def title(self, cell: Options) -> str:
        return f"{self.label or api.name_of(self.models[0])} on {cell.target or OWN}"

    def compare(
        self,
        inputs: Inputs,
        cell: Options,
        baselines: Baselines,
        progress: Progress | None,
        targets: OpenTargets,
        recording: Recording,
    ) -> tuple[Report | NotCompared, bool]:
        """And whether an error that the baseline excuses has grown."""
        reuses = self.budgets.reuses
        try:
            comparison = api.compare_loaded(
                self.models, inputs, cell, progress, targets=targets, cpu=recording.cpu, budgets=self.budgets
            )
            gated = apply_gate(comparison, cell, baselines.of(*self.key(cell)))
        except OrtdiffError as error:
            return NotCompared(api.name_of(self.models[0]), *self.key(cell), str(error)), False
        if self.budgets.reuses > reuses:
            comparison.notes.append("The budget was measured on an earlier target, which gave the same outputs.")
        report = api.build_report(self.models, inputs, cell, comparison, gated)
        return replace(report, against=self.label), gated.has_risen


def run_matrix(source: ModelSource, cells: Sequence[Options], progress: Progress | None = None) -> Matrix:
    """`cells` differ in `target` and `against` alone."""
    options, cells = cells[0], with_own_settings(cells)
    baselines = read_baselines(options.baseline) if options.baseline else Baselines({})
    sources = {id(cell.against): cell.against for cell in cells if cell.against is not None}
    (model, *seconds), inputs = api.prepare([source, *sources.values()], options)
    labels = _distinct_names(seconds)
    by_source = {
        key: _Variant([model, second], label) for key, second, label in zip(sources, seconds, labels, strict=True)
    }
    alone = _Variant([model], None)
    variants = [by_source.get(id(cell.against), alone) for cell in cells]

    runs: dict[int, Report | NotCompared] = {}
    has_risen = False
    with closing(Recording(model, inputs.sets)) as recording:
        for numbers in _by_target(cells):
            with OpenTargets(seconds) as targets:
                for number in numbers:
                    cell, variant = cells[number], variants[number]
                    if cell.repro:
                        cell = replace(cell, repro=cell.repro / folder_name(str(number + 1), *variant.key(cell)))
                    told = of_cell(progress, variant.title(cell), len(runs), len(cells))
                    runs[number], rose = variant.compare(inputs, cell, baselines, told, targets, recording)
                    has_risen |= rose
                    gc.collect()  # a run's tensors are held in cycles

    matrix = Matrix([runs[number] for number in range(len(cells))], [size_of(each.models[-1]) for each in variants])
    keys = {variant.key(cell): variant.title(cell) for variant, cell in zip(variants, cells, strict=True)}
    if options.baseline and (new := [title for key, title in keys.items() if not baselines.of(*key)]):
        matrix.notes.append(f"The baseline has no run of {', '.join(new)}, so it excuses nothing there.")
    api.publish(matrix, options, has_risen=has_risen, drops_runs=not baselines.runs.keys() <= keys.keys())
    return matrix


def folder_name(*words: str | None) -> str:
    """For a run's reproducers."""
    return re.sub(r"[^\w.@-]+", "_", "-".join(filter(None, words)))[:100]


def with_own_settings(cells: Sequence[Options]) -> list[Options]:
    """An option that applies to only some of the targets goes to those."""
    if not (names := [cell.target for cell in cells if cell.target]):
        return list(cells)
    shares = share_settings(names, cells[0].target_settings())
    return [
        replace(cell, **{each.name: getattr(share, each.name) for each in fields(share)})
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


def of_cell(progress: Progress | None, cell: str, finished: int, cells: int) -> Progress | None:
    """The nodes of all cells are counted together."""

    def tell(task: str, done: int, total: int) -> object:
        counts = (finished * total + done, cells * total) if isinstance(task, CountingNodes) else (done, total)
        return progress and progress(type(task)(f"{task} {cell}"), *counts)

    return tell if progress else None
