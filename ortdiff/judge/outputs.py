"""The standard that a model's outputs are held to, for one input set."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ortdiff.evidence import Miss, Spoiled
from ortdiff.judge.compare import as_one_tensor, compare, is_close, wrong_form
from ortdiff.judge.measures import FRAME, has_rows, is_audio, is_cache, is_logits, measures_of
from ortdiff.judge.metrics import identical
from ortdiff.judge.ties import Ties
from ortdiff.judge.tolerance import Tolerance, is_whole
from ortdiff.judge.wgsl import is_float
from ortdiff.model.graph import Array, Value
from ortdiff.requirement import Requirement
from ortdiff.results import Measures, OutputReport

# Two draws of the same noise differ by less than this factor, but for a few steps that flip or do not.
FLOOR_MARGIN = 3.0
SPECTRAL_MARGIN = 1.5  # a mean over thousands of bins varies little


@dataclass(frozen=True)
class Output:
    name: str  # as the file has it
    expected: Value
    tolerance: Tolerance = field(default_factory=Tolerance)
    requirements: Sequence[Requirement] = ()
    ignored: Array | None = None  # padding, and what ONNX leaves open
    ties: Ties | None = None
    is_gated: bool = True


@dataclass(frozen=True)
class Assessed:
    report: OutputReport
    spoiled: Spoiled | None  # why it fails, if it does
    smallest_rtol: float = 0.0


@dataclass(frozen=True)
class Assessment:
    """By the model's own names for its outputs."""

    outputs: Mapping[str, Assessed]

    @property
    def failing(self) -> list[str]:
        """The model's real outputs come before its cache tensors."""
        names = [name for name, output in self.outputs.items() if output.spoiled]
        return sorted(names, key=lambda name: self.outputs[name].report.is_cache)

    def error(self, names: Sequence[str]) -> float:
        """The root mean square of these outputs' relative errors."""
        distances = [self.outputs[name].report.distance for name in names]
        return math.sqrt(sum(math.inf if d is None else d * d for d in distances) / max(1, len(distances)))

    @property
    def telling(self) -> list[str]:
        """The outputs by whose error a cause is measured: those that fail, and caches only for want of others."""
        names = self.failing or list(self.outputs)
        return [name for name in names if not self.outputs[name].report.is_cache] or names


@dataclass(frozen=True)
class Standard:
    outputs: Mapping[str, Output]
    floors: Mapping[str, Sequence[OutputReport]] = field(default_factory=dict)  # the reference under rounding noise

    def assess(self, actual: Mapping[str, Value]) -> Assessment:
        return Assessment({name: self._assessed(name, actual[name]) for name in self.outputs})

    def with_floor(self, noisy: Mapping[str, Value]) -> "Standard":
        """With one more draw of the reference under float32 rounding noise."""
        reports = {name: output.report for name, output in Standard(self.outputs).assess(noisy).outputs.items()}
        return replace(self, floors={name: [*self.floors.get(name, ()), report] for name, report in reports.items()})

    def has_floor(self, name: str) -> bool:
        """An explicit tolerance or requirement ignores it."""
        return self.outputs[name].tolerance.is_default and not self.outputs[name].requirements

    def around(self, expected: Mapping[str, Value]) -> "Standard":
        return replace(self, outputs={name: replace(o, expected=expected[name]) for name, o in self.outputs.items()})

    def counted(self, name: str, actual: Value, instead: Value = None) -> Value:
        """With the reference's values, or those `instead`, in the elements that do not count."""
        output = self.outputs[name]
        other = output.expected if instead is None else instead
        if output.ignored is None or wrong_form(actual, output.expected) or wrong_form(actual, other):
            return actual
        return np.where(output.ignored, as_one_tensor(other), as_one_tensor(actual))

    def is_close(self, actual: Mapping[str, Value], other: Mapping[str, Value] | None = None) -> bool:
        """To the reference's outputs, or to `other`."""
        return all(
            is_close(
                self.counted(name, actual[name]),
                output.expected if other is None else self.counted(name, other[name]),
                output.tolerance.precision,
            )
            for name, output in self.outputs.items()
        )

    def is_settled_by(self, actual: Mapping[str, Value]) -> bool:
        """Whether these outputs leave no room for a wrong kernel. A class or a count hides much, so they never do."""
        values = [as_one_tensor(output.expected) for output in self.outputs.values()]
        return all(is_float(value) and not (value.size and is_whole(value)) for value in values) and self.is_close(
            actual
        )

    def _assessed(self, name: str, actual: Value) -> Assessed:
        output, form = self.outputs[name], wrong_form(actual, self.outputs[name].expected)
        got, wanted = (actual, output.expected) if form else _without_ignored(actual, output)
        figures, smallest_rtol = compare(output.name, got, wanted, output.tolerance)
        report = OutputReport(**vars(figures), is_cache=is_cache(output.name))
        if isinstance(output.expected, np.ndarray):
            report.shape = list(output.expected.shape)
        miss, rows = None, 0
        if not form:
            first, second = as_one_tensor(got), as_one_tensor(wanted)
            report.measures, distance = _measures(output, first, second)
            report.distance, rows = None if report.nonfinite else distance, math.prod(second.shape[:-1])
            if report.nonfinite:  # how alike the rest is says nothing
                report.measures = Measures(top1=report.measures.top1)
            elif output.requirements:
                miss = next(filter(None, (_missed(wish, report.measures) for wish in output.requirements)), None)
                report.within_tolerance = miss is None
            elif report.atol:
                report.within_tolerance = _is_tolerated(output, actual, first, second, report.within_tolerance)
        if draws := self.floors.get(name) if self.has_floor(name) else None:
            report.floor = max((draw.distance or 0.0 for draw in draws), default=0.0)
        if report.within_tolerance or not output.is_gated or (draws and is_within_floor(report, draws)):
            return Assessed(report, None, smallest_rtol)
        top = None if report.measures.top1 is None else (round(report.measures.top1 * rows), rows)
        spoiled = Spoiled(
            (output.name,), int(report.is_cache), report.atol, report.error, report.nonfinite, form, top, miss
        )
        return Assessed(report, spoiled, smallest_rtol)


def applies(requirement: Requirement, name: str, outputs: Mapping[str, Value]) -> bool:
    """Whether its measure means anything for this output. One that is asked for by name need only fit the shape."""
    value = outputs[name]
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf":
        return False
    if requirement.measure == "cosine":
        return True
    is_spectral = requirement.measure == "spectral_db"
    recognise = is_audio if is_spectral else is_logits
    fits = has_rows(value) and not is_cache(name) and (not is_spectral or value.shape[-1] >= FRAME)
    recognised = [other for other, tensor in outputs.items() if is_float(tensor) and recognise(other, tensor)]
    return name in recognised or (fits and (not recognised or requirement.output != "*"))


def _without_ignored(actual: Value, output: Output) -> tuple[Value, Value]:
    if output.ignored is None:
        return actual, output.expected
    got, wanted = as_one_tensor(actual), as_one_tensor(output.expected)
    by_row = wanted.ndim > 2 and np.array_equal(output.ignored.any(-1), output.ignored.all(-1))
    kept = ~output.ignored[..., 0] if by_row else ~output.ignored
    return got[kept], wanted[kept]


def _measures(output: Output, actual: Array, expected: Array) -> tuple[Measures, float]:
    asked = {requirement.measure for requirement in output.requirements}
    logits = is_logits(output.name, expected) or bool(asked & {"top1", "kl"})
    audio = "spectral_db" in asked or is_audio(output.name, expected)
    if identical(actual, expected) and expected.size and expected.dtype.kind in "biuf":
        return Measures(1.0, 1.0 if logits else None, 0.0 if logits else None, 0.0 if audio else None), 0.0
    return measures_of(actual, expected, logits=logits, audio=audio)


def _missed(requirement: Requirement, measures: Measures) -> Miss | None:
    value = getattr(measures, requirement.measure)
    is_met = value is not None and requirement.is_met(value)
    return None if is_met else Miss(requirement.measure, value, requirement.at_least, requirement.bound)


def _is_tolerated(output: Output, whole: Value, actual: Array, expected: Array, elementwise: bool) -> bool:
    if elementwise:
        return output.tolerance.holds_for_output(actual, expected)
    if output.ties is None or not output.tolerance.is_default:
        return False
    got, wanted = as_one_tensor(whole), as_one_tensor(output.expected)
    excused = (got == wanted) | output.ties.explain(got, wanted)
    return bool((excused if output.ignored is None else excused | output.ignored).all())


def is_within_floor(report: OutputReport, draws: Sequence[OutputReport]) -> bool:
    if report.distance is None:  # noise may change a length, such as a voice's, but it excuses no NaN
        return not report.nonfinite and any(draw.distance is None and not draw.nonfinite for draw in draws)

    def is_within(value: float | None, others: Sequence[float | None], margin: float = FLOOR_MARGIN) -> bool:
        return (value or 0.0) <= margin * max(other or 0.0 for other in others)

    return (
        is_within(report.distance, [draw.distance for draw in draws])
        and is_within(report.atol, [draw.atol for draw in draws])
        and is_within(report.measures.spectral_db, [draw.measures.spectral_db for draw in draws], SPECTRAL_MARGIN)
    )
