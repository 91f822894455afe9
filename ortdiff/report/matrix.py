"""Several comparisons of one model, and the table that every format makes of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from ortdiff.findings import CAUSES
from ortdiff.report import summary
from ortdiff.report.data import Report, plain_data
from ortdiff.report.sentences.outputs import user_measures
from ortdiff.results import FORMAT, OutputReport
from ortdiff.text import counted, figure, percent, plain, prose

TITLES = ("model", "target", "verdict", "error", "measures", "size", "on CPU", "main cause")
_SHIP = "ship "


@dataclass
class NotCompared:
    """In the place of a report, why there is none."""

    model: str
    against: str | None
    target: str
    error: str

    @property
    def passed(self) -> bool:
        return False

    def to_dict(self) -> dict[str, Any]:
        return {"format": FORMAT, "passed": False, **plain_data(self), "findings": [], "outputs": [], "nodes": []}


class Row(NamedTuple):
    """The cells under `TITLES`, as printable text, and then the run's place in `Matrix.runs`."""

    model: str
    target: str
    verdict: Literal["PASS", "FAIL", "ERROR"]
    error: str
    measures: str
    size: str
    on_cpu: str
    cause: str
    run: int

    @property
    def cells(self) -> tuple[str, ...]:
        return self[:-1]


@dataclass
class Matrix:
    runs: list[Report | NotCompared]  # in the order given: each variant on each target
    sizes: Sequence[int | None] = ()  # for each run, the bytes of the variant with its external data
    notes: list[str] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return all(run.passed for run in self.runs)

    @property
    def failed(self) -> bool:
        """Whether a comparison was made and failed. Neither this nor `passed` holds if one could not be made."""
        return any(isinstance(run, Report) and not run.passed for run in self.runs)

    @property
    def verdict(self) -> str:
        return "PASS" if self.passed else "FAIL" if self.failed else "ERROR"

    @property
    def headline(self) -> tuple[str, str]:
        """A word, and what follows it. A recommendation is no failure, though other variants fail."""
        answer = self.answer()
        is_choice = len({run.against for run in self.runs}) > 1 and answer.startswith(_SHIP)
        return ("SHIP", answer.removeprefix(_SHIP)) if is_choice else (self.verdict, answer)

    def __str__(self) -> str:
        """The terminal report, without colour."""
        from ortdiff.report import lines, renderer

        return lines.unstyled(renderer("matrix_screen")(self, lines.PIPED_WIDTH))

    def to_dict(self) -> dict[str, Any]:
        """The JSON report, as plain Python values."""
        runs = [run.to_dict() | {"size": self._size(number)} for number, run in enumerate(self.runs)]
        return {"format": FORMAT, "passed": self.passed, "runs": runs, "notes": list(self.notes)}

    def rows(self) -> list[Row]:
        """The variant that is nearest to the reference on its worst target comes first."""
        variants = sorted(self._variants().values(), key=self._worst_error)
        return [self._row(number) for numbers in variants for number in numbers]

    def title(self, number: int) -> str:
        row = self._row(number)
        return f"{row.model} on {row.target}"

    def remarks(self) -> list[str]:
        """What must be known to read the table: its own notes, what each target is, and what all runs noted."""
        reports = [run for run in self.runs if isinstance(run, Report)]
        targets = [target for report in reports for target in report.targets]
        lines = [f"ONNX Runtime's kernels were not checked: {t.description}" for t in targets if not t.checked]
        lines += [f"{r.target}: {notice}" for r in reports if (notice := summary.simulation_notice(r))]
        lines += [f"The error is that of the worst output, against {r.model} on the CPU." for r in reports[:1]]
        is_split = any(output.conversion is not None for report in reports for output in report.outputs)
        lines += ["Its two parts are what the variant costs on any CPU, and what the target adds."] * is_split
        lines += [f"{target.name} is {target.description}." for target in targets if target.checked]
        lines += [note for report in reports[:1] for note in report.notes if all(note in r.notes for r in reports)]
        return [" ".join(prose(line)) for line in dict.fromkeys([*self.notes, *lines])]

    def answer(self) -> str:
        """What to ship, in a sentence."""
        variants = self._variants()
        if len(variants) == 1:
            [name] = variants
            passes = [_target(run) for run in self.runs if run.passed]
            fails = [_target(run) for run in self.runs if isinstance(run, Report) and not run.passed]
            unknown = [run.target for run in self.runs if isinstance(run, NotCompared)]
            groups = {"fails": fails, "passes": passes, "could not be compared": unknown}
            return plain(f"{name} " + "; ".join(f"{verb} on {', '.join(on)}" for verb, on in groups.items() if on))
        targets = list(dict.fromkeys(run.target for run in self.runs))
        started = [name for name in targets if any(isinstance(r, Report) and r.target == name for r in self.runs)]
        if not started:
            return "nothing could be compared"
        labels = {run.target: _target(run) for run in self.runs if isinstance(run, Report)}
        where = "every target" if started == targets and len(targets) > 1 else " and ".join(labels.values())
        fit = {
            name: numbers
            for name, numbers in variants.items()
            if all(self.runs[number].passed for number in numbers if self.runs[number].target in started)
        }
        if not fit:
            nearest = min(variants, key=lambda name: self._worst_error(variants[name]))
            is_measured = self._worst_error(variants[nearest]) < math.inf
            return plain(f"no variant passes on {where}" + f"; the nearest is {nearest}" * is_measured)
        best = min(fit, key=lambda name: (self._size(fit[name][0]) or math.inf, self._worst_error(fit[name])))
        which = "the only variant that passes" if len(fit) == 1 else f"the smallest of the {len(fit)} that pass"
        if started != targets:
            missing = ", ".join(name for name in targets if name not in started)
            return plain(f"{best} is {which} on {where}; nothing could be compared on {missing}")
        failures = sum(not run.passed for run in self.runs)
        tally = f"; {failures} of {len(self.runs)} runs did not pass" if failures else ""
        return plain(f"{_SHIP}{best}, {which} on {where}{tally}")

    def _variants(self) -> dict[str, list[int]]:
        variants: dict[str, list[int]] = {}
        for number, run in enumerate(self.runs):
            variants.setdefault(run.against or run.model, []).append(number)
        return variants

    def _size(self, number: int) -> int | None:
        return self.sizes[number] if self.sizes else None

    def _worst_error(self, numbers: Sequence[int]) -> float:
        outputs = [_worst_output(run) for number in numbers if isinstance(run := self.runs[number], Report)]
        return max((_distance(output) if output else math.inf for output in outputs), default=math.inf)

    def _row(self, number: int) -> Row:
        run, size = self.runs[number], file_size(self._size(number))
        name, target = plain(run.against or run.model), plain(_target(run))
        if isinstance(run, NotCompared):
            return Row(name, target, "ERROR", "-", "-", size, "-", " ".join(prose(run.error)), number)
        output = _worst_output(run)
        on_cpu = f"{sum(node.ran_on == 'cpu' for node in run.nodes):,}"
        verdict: Literal["PASS", "FAIL"] = "PASS" if run.passed else "FAIL"
        return Row(name, target, verdict, _error(output), main_measures(output), size, on_cpu, _main_cause(run), number)


def _target(run: Report | NotCompared) -> str:
    """A run that names no target checks two."""
    checked = [target.name for target in run.targets if target.checked] if isinstance(run, Report) else []
    return "+".join(checked) or run.target


def _worst_output(report: Report) -> OutputReport | None:
    real = [output for output in report.outputs if not output.is_cache] or report.outputs
    return max(real, key=_distance, default=None)


def _distance(output: OutputReport) -> float:
    if output.distance is None:
        return 0.0 if output.within_tolerance else math.inf
    return output.distance


def _error(output: OutputReport | None) -> str:
    """Of a variant: what it costs on any CPU, and what the target adds."""
    if not output or output.nonfinite:
        return "NaN/inf" if output else "-"
    if output.conversion is None or output.distance is None:
        return percent(output.distance)
    own = min(output.conversion, output.distance)
    return f"{percent(own)} + {percent(round(output.distance - own, 6))}"


def main_measures(output: OutputReport | None) -> str:
    """The one that users of this kind of output go by comes first."""
    if output is None:
        return "-"
    measures = output.measures
    if own := user_measures(output):
        return ", ".join(own)
    if measures.top1 is not None:
        return f"top-1 {percent(measures.top1)}" + f", KL {figure(measures.kl)}" * (measures.kl is not None)
    if measures.spectral_db is not None:
        return f"spectrum {figure(measures.spectral_db)} dB"
    return "-" if measures.cosine is None else f"cosine {measures.cosine:.6g}"


def _main_cause(report: Report) -> str:
    findings = [finding for finding in summary.ordered_findings(report) if finding.fails or finding.excused]
    if cause := next((finding for finding in findings if finding.kind in CAUSES), None):
        return f"{cause.rule}: {summary.blamed(cause, limit=1)}{'' if cause.fails else ' (excused)'}"
    if findings and report.budget:
        share, ops, nodes = summary.budget_rows(report)[0]
        return f"{share} from {ops}: {nodes}"
    if findings:
        return f"{findings[0].rule}: {summary.blamed(findings[0], limit=1)}{'' if findings[0].fails else ' (excused)'}"
    hazards = sum(finding.kind == "hazard" for finding in report.findings)
    return counted(hazards, "hazard") if hazards else "-"


def file_size(size: int | None) -> str:
    if size is None:
        return "-"
    unit, scale = ("GB", 1e9) if size >= 999.5e6 else ("MB", 1e6) if size >= 999.5e3 else ("kB", 1e3)
    return f"{size / scale:.3g} {unit}"
