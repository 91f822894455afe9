"""`ortdiff bisect`: the two releases, or the two sizes, between which the verdict changes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from ortdiff import files
from ortdiff.errors import OrtdiffError
from ortdiff.gate.baseline import Baseline, read_baseline
from ortdiff.gate.config import ConfigSource
from ortdiff.gate.decide import apply_gate
from ortdiff.gate.options import Options
from ortdiff.gate.values import split_ranges
from ortdiff.lab.targets import OWN, OpenTargets
from ortdiff.model.inputs import InputSource
from ortdiff.model.inputs.save import save_inputs
from ortdiff.model.load import ModelSource
from ortdiff.report.bisection import Bisection, Step
from ortdiff.report.data import Report
from ortdiff.report.matrix import NotCompared
from ortdiff.results import Progress
from ortdiff.search.bisection import Answer, Skipped, narrow, outermost
from ortdiff.text import prose
from ortdiff.workflows import api
from ortdiff.workflows.bisect_ranges import Range, Releases, Sizes
from ortdiff.workflows.compare import Job, run_comparison
from ortdiff.workflows.generate import run_generation
from ortdiff.workflows.matrix import folder_name, size_of
from ortdiff.workflows.resolve import resolve_model

EXAMPLES = "--target web@1.22.0..1.27.0 or --dim length=1..4096"


@dataclass(frozen=True)
class Request:
    model: ModelSource
    options: Options
    sizes: Mapping[str, range]  # the one dimension to search; if there is none, the target is a range of releases
    nightlies: bool


def bisect(
    model: ModelSource,
    inputs: InputSource = None,
    target: str | None = None,
    *,
    config: ConfigSource = None,
    progress: Callable[[int, int], None] | None = None,
    **options: Any,
) -> Bisection:
    """Find the two neighbours between which the verdict changes: `between` in the result, or None if the ends agree.

    Give one range: `target="web@1.22.0..1.27.0"`, with `nightlies=True` to try those too, or `dims={"length":
    "1..4096"}`. The rest is as for `compare`; `progress` is called with the steps done and an estimate of their total.
    """
    told = (lambda task, done, total: progress(done, total)) if progress else None
    return bisect_and_report(parse(model, {**options, "inputs": inputs, "target": target}, config), told)


def bisect_and_report(request: Request, progress: Progress | None = None) -> Bisection:
    options, sizes = request.options, request.sizes
    baseline = read_baseline(options.baseline) if options.baseline else None
    smallest = {**options.dims, **{name: span[0] for name, span in sizes.items()}}
    sources = [each for each in (request.model, options.against) if each is not None]
    models, inputs = api.prepare(sources, replace(options, dims=smallest), saves_inputs=False)
    with OpenTargets() as targets, np.errstate(all="ignore"):
        spans = [Sizes(models, options, name, span, targets) for name, span in sizes.items()]
        searched = spans[0] if spans else Releases(models, inputs, options, request.nightlies)
        search = _Search(searched, baseline, progress)
        positions, bisection = search.run()
    if options.save_inputs:  # those of the side that fails
        save_inputs(searched.setup(positions[bisection.passes[0]]).inputs.sets, options.save_inputs)
    api.write_reports(bisection, api.destinations(options))
    return bisection


def parse(source: ModelSource, given: Mapping[str, Any], config: ConfigSource) -> Request:
    rest = dict(given)
    nightlies = bool(rest.pop("nightlies", False))
    fixed, sizes = split_ranges(rest.pop("dims", None) or rest.pop("dim", None) or {})
    model, options = resolve_model(source, {**rest, "dims": fixed}, config)
    release = (options.target or "").partition("@")[2]
    has_releases = ".." in release and not {"/", "\\"} & set(release) and release != ".."  # those are folders
    if len(sizes) + has_releases != 1:
        raise OrtdiffError(f"bisect needs {'only ' * bool(sizes)}one range to search, such as {EXAMPLES}")
    if nightlies and not has_releases:
        raise OrtdiffError("--nightlies applies to a range of releases, and not to one of sizes")
    if options.json and options.baseline and files.same_file(options.json, options.baseline):
        raise OrtdiffError(f"cannot write {options.json}: it is the baseline, which bisect's report cannot replace")
    return Request(model, options, sizes, nightlies)


class _Search:
    """By the outputs as shipped, which is cheap. Full comparisons confirm that, or else search again."""

    def __init__(self, searched: Range, baseline: Baseline | None, progress: Progress | None) -> None:
        self._range, self._baseline, self._progress = searched, baseline, progress
        self._answers: dict[int, Answer] = {}
        self._reports: dict[int, Report | NotCompared] = {}
        self._steps: list[tuple[int, Step]] = []

    def run(self) -> tuple[tuple[int, int], Bisection]:
        count = len(self._range.candidates)
        for end in (count - 1, 0):  # first, since what stops both stops the search
            self._by_outputs(end)
        if (ends := outermost(count, self._by_outputs)) is None:
            reason = next(answer.reason for answer in self._answers.values() if isinstance(answer, Skipped))
            kind = "sizes" if self._range.dimension else "releases"
            raise OrtdiffError(f"fewer than two of these {kind} can run the model: {reason}")
        outputs_change = _differ(*map(self._by_outputs, ends))
        pair = narrow(*ends, self._by_outputs) if outputs_change else ends
        by_outputs, by_nodes = (tuple(map(ask, pair)) for ask in (self._by_outputs, self._by_nodes))
        if all(isinstance(answer, Skipped) for answer in by_nodes):
            raise OrtdiffError(next(answer.reason for answer in by_nodes if isinstance(answer, Skipped)))
        if outputs_change and _differ(*by_nodes):
            return self._result(pair, by_nodes)
        if any(isinstance(answer, Skipped) for answer in by_nodes):  # as where every node falls back to the CPU
            return self._result(pair, by_outputs)
        if _differ(*map(self._by_nodes, ends)):
            pair = narrow(*ends, self._by_nodes)
            note = "The outputs alone do not show this change, so each step was a full comparison."
            return self._result(pair, tuple(map(self._by_nodes, pair)), note)
        if outputs_change and _differ(*(outputs_pass := tuple(map(self._outputs_pass, pair)))):
            return self._result(pair, outputs_pass, "Only the outputs' verdict changes: another finding fails on both.")
        return self._result(ends, tuple(map(self._verdict, ends)))

    def _by_outputs(self, position: int) -> Answer:
        if position not in self._answers:
            self._tell("trying", position)
            self._answers[position] = answer = self._range.outputs_hold(position)
            self._note(position, "outputs", answer)
        return self._answers[position]

    def _by_nodes(self, position: int) -> Answer:
        if isinstance(skipped := self._by_outputs(position), Skipped):
            return skipped
        is_new = position not in self._reports
        if is_new:
            self._tell("comparing", position)
            self._reports[position] = self._compare(position)
        report = self._reports[position]
        if is_new and isinstance(report, Report):
            self._note(position, "nodes", report.passed)
        return report.passed if isinstance(report, Report) else Skipped(report.error)

    def _verdict(self, position: int) -> Answer:
        return self._by_outputs(position) if isinstance(answer := self._by_nodes(position), Skipped) else answer

    def _outputs_pass(self, position: int) -> bool:
        report = self._reports[position]
        return isinstance(report, Report) and not any(f.fails and f.kind == "output" for f in report.findings)

    def _compare(self, position: int) -> Report | NotCompared:
        models, setup = self._range.models, self._range.setup(position)
        options = setup.options
        if options.repro:
            at = str(self._range.candidates[position])
            options = replace(options, repro=options.repro / folder_name(self._range.dimension, at))
        try:
            with api.naming_generated(setup.inputs):
                job = Job(models[0], setup.inputs.sets, options, next(iter(models[1:]), None), targets=setup.targets)
                comparison = run_generation(job, setup.inputs) if options.generate else run_comparison(job)
        except OrtdiffError as error:
            against = next(map(api.name_of, models[1:]), None)
            return NotCompared(api.name_of(models[0]), against, options.target or OWN, str(error))
        return api.build_report(
            models, setup.inputs, options, comparison, apply_gate(comparison, options, self._baseline)
        )

    def _note(self, position: int, checked: Literal["outputs", "nodes"], answer: Answer) -> None:
        at = self._range.candidates[position]
        if isinstance(answer, Skipped):
            self._steps.append((position, Step(at, checked, None, " ".join(prose(answer.reason)))))
        else:
            self._steps.append((position, Step(at, checked, answer)))

    def _tell(self, task: str, position: int) -> None:
        if self._progress:
            done = len(self._steps)
            usual = (len(self._range.candidates) - 2).bit_length() + 4  # the ends, the halvings, the two neighbours
            label = f"{self._range.dimension}=" if self._range.dimension else ""
            self._progress(f"{task} {label}{self._range.candidates[position]}", done, max(usual, done + 1))

    def _result(
        self, pair: tuple[int, int], answers: tuple[Answer, ...], *notes: str
    ) -> tuple[tuple[int, int], Bisection]:
        low, high = pair
        return pair, Bisection(
            [self._reports[low], self._reports[high]],
            [size_of(self._range.models[-1])] * 2,
            list(notes),
            dimension=self._range.dimension,
            ends=(self._range.candidates[low], self._range.candidates[high]),
            passes=(answers[0] is True, answers[1] is True),
            steps=[step for _, step in sorted(self._steps, key=lambda entry: entry[0])],
        )


def _differ(*answers: Answer) -> bool:
    return set(answers) == {True, False}
