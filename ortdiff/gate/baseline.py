"""An earlier JSON report, and what is new or clearly worse than in it."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ortdiff.errors import OrtdiffError
from ortdiff.evidence import Spoiled
from ortdiff.findings import Finding
from ortdiff.gate.decision import Objection
from ortdiff.hunts import KeptDefect, Need
from ortdiff.model.inputs.sources import read_json
from ortdiff.results import FORMAT, Comparison, NodeReport, TensorReport

CLEARLY_WORSE = 2.0  # times the earlier error; rounding alone moves a figure by less from one machine to the next
_SAME_NAMES, _SAME_OPS = 0.5, 0.9  # shares of the nodes: an edited model keeps the first, one exported anew the second
_WERE_FAULTS = ("precision/overflow", "precision/sum-overflow")


def kinds_of(finding: Finding) -> set[str]:
    """Its own, and `fault` for an overflow, which stored baselines and waivers know under that kind."""
    return {finding.kind, "fault"} if finding.rule in _WERE_FAULTS else {finding.kind}


@dataclass(frozen=True, eq=False)
class _Stored:
    size: float | None
    count: int


class Baseline:
    """Reads only the fields that it needs, so that reports of other releases open."""

    def __init__(self, document: dict[str, Any], label: str = "") -> None:
        self.target: str | None = document.get("target")
        hunt = document.get("hunt") or {}
        # Only a hunt without a model has these, and its findings are known by their names alone.
        self.defects = list(map(_kept_defect, hunt["defects"])) if hunt.get("of") == "graphs" else None
        self._label, self._ops = label, {node["name"]: node.get("op") for node in document["nodes"]}
        self._on_cpu = {node["name"] for node in document["nodes"] if node["ran_on"] == "cpu"}
        self._tensors = {
            (node["name"], tensor["name"]): _figures(tensor) for node in document["nodes"] for tensor in node["outputs"]
        }
        self._outputs = {tensor["name"]: _figures(tensor) for tensor in document.get("outputs", ())}
        self._findings: dict[tuple[str, str], list[_Stored]] = {}
        for stored in document["findings"]:
            earlier = _Stored(_figure(stored.get("size")), int(stored.get("count", 1)))
            if stored.get("harmless") and not stored.get("fails"):  # it was not accepted, but found to cost nothing
                continue
            outputs = (stored.get("evidence") or {}).get("outputs") or [stored.get("tensor")]
            named = outputs if stored["kind"] == "output" and stored.get("tensor") else list(stored["nodes"])
            for subject in named or [stored.get("tensor") or stored.get("rule") or ""]:
                self._findings.setdefault((stored["kind"], subject), []).append(earlier)

    def require_same_model(self, comparison: Comparison) -> None:
        nodes, fewer = comparison.nodes, min(len(comparison.nodes), len(self._ops))
        same_names = sum(self._ops.get(node.name, "") in (node.op, None) for node in nodes)
        same_ops = (Counter(self._ops.values()) & Counter(node.op for node in nodes)).total()
        if (
            self.defects is None
            and same_names < _SAME_NAMES * fewer
            and same_ops < _SAME_OPS * max(len(nodes), len(self._ops))
        ):
            raise OrtdiffError(
                f"the baseline {self._label} is of another model: it has only {same_names:,} of this one's "
                f"{len(nodes):,} nodes; write a new one with --json, and without --baseline"
            )

    def change(
        self, finding: Finding, nodes: Sequence[NodeReport], comparison: Comparison, factor: float = CLEARLY_WORSE
    ) -> Objection | None:
        """What is new, or more than `factor` times worse, about the finding at these of its nodes."""
        if self.defects is not None:
            is_new = any(not self._known(finding, node.name) for node in nodes)
            return Objection("new") if is_new else None
        pairs = [(node.name, now, self._tensors.get((node.name, now.name))) for node in nodes for now in node.outputs]
        if finding.kind == "drift":
            worse = dict.fromkeys(name for name, now, earlier in pairs if _is_worse(now, earlier, factor))
            return Objection("worse", tuple(worse)) if worse else None
        if finding.kind == "unchecked":
            new = [node.name for node in nodes if node.name not in self._on_cpu and not self._known(finding, node.name)]
            return Objection("newly-on-cpu", tuple(new)) if new else None

        # Where an output's drift begins may shift, so its tensor counts.
        outputs = finding.evidence.outputs if isinstance(finding.evidence, Spoiled) else ()
        subjects = outputs or [node.name for node in nodes] or [finding.tensor or finding.rule]
        if not outputs and not nodes and self._known(finding, ""):
            subjects = [""]
        if new := [subject for subject in subjects if not self._known(finding, subject)]:
            return Objection("new", tuple(new) if len(new) < len(subjects) else ())
        known = {earlier for subject in subjects for earlier in self._known(finding, subject)}
        if len(nodes) == len(finding.nodes) and finding.count > (count := sum(earlier.count for earlier in known)):
            return Objection("more-often", (), finding.count, count)
        sizes = [earlier.size for earlier in known if earlier.size is not None]
        if len(sizes) == len(known) and (finding.size is None or not finding.size <= factor * max(sizes)):
            return Objection("larger", (), finding.size, max(sizes))
        if outputs:
            pairs = [(now.name, now, self._outputs.get(now.name)) for now in comparison.outputs if now.name in outputs]
        if any(earlier and now.nonfinite > earlier.nonfinite for _, now, earlier in pairs):
            return Objection("more-nan")
        # One wrong element that becomes many leaves the largest error as it was, but not the average.
        is_error = finding.kind in ("fault", "boundary", "precision", "output")
        worse = dict.fromkeys(name for name, now, old in pairs if is_error and old and _is_worse(now, old, factor))
        return Objection("worse", tuple(worse)) if worse else None

    def _known(self, finding: Finding, subject: str) -> list[_Stored]:
        return [earlier for kind in kinds_of(finding) for earlier in self._findings.get((kind, subject), ())]


@dataclass(frozen=True)
class Baselines:
    """The runs of a stored report, by their model of --against and their target."""

    runs: Mapping[tuple[str | None, str | None], Baseline]
    is_matrix: bool = False

    def of(self, against: str | None, target: str) -> Baseline | None:
        return self.runs.get((against, target))

    def for_one_run(self, against: str | None, target: str) -> Baseline | None:
        """The report of a single run serves on any target. Of a matrix, only the same cell does."""
        return self.of(against, target) if self.is_matrix else next(iter(self.runs.values()), None)


def read_baseline(path: Path) -> Baseline:
    """For a command that cannot tell which cell of a matrix would be its own."""
    baselines = read_baselines(path)
    if baselines.is_matrix:
        raise OrtdiffError(f"the baseline {path} holds several runs; this command takes the report of a single one")
    return next(iter(baselines.runs.values()))


def read_baselines(path: Path, model: str | None = None) -> Baselines:
    """Of a report on a recording, which has several models, the runs of this `model`."""
    try:
        document = read_json(path)
    except OSError as error:
        raise OrtdiffError(f"cannot read the baseline {path}: {error.strerror}; write one with --json") from error
    if not isinstance(document, dict) or "format" not in document:
        raise OrtdiffError(f'the baseline {path} is not an ortdiff report: it has no "format"; write one with --json')
    try:
        if int(document["format"]) > FORMAT:
            raise OrtdiffError(f"the baseline {path} has format {document['format']}; upgrade ortdiff to read it")
        runs = [run for run in document["runs"] if "error" not in run] if "runs" in document else [document]
        runs = [run for run in runs if model in (None, run.get("model"))]
        baselines = {(run.get("against"), run.get("target")): Baseline(run, str(path)) for run in runs}
        return Baselines(baselines, "runs" in document)
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise OrtdiffError(f"the baseline {path} is damaged ({error!r}); write it again with --json") from error


def _is_worse(now: TensorReport, earlier: TensorReport | None, factor: float) -> bool:
    if now.within_tolerance:
        return False
    if earlier is None or now.nonfinite > earlier.nonfinite:
        return True
    figures = (now.atol, earlier.atol), (now.avg_diff, earlier.avg_diff)
    return any(before is not None and (value is None or value > factor * before) for value, before in figures)


def _kept_defect(stored: dict[str, Any]) -> KeptDefect:
    needs = tuple(Need(str(need["name"]), tuple(need["values"]), bool(need["is_size"])) for need in stored["needs"])
    first, *others = map(str, stored["ops"])
    choices, seed = dict(stored["choices"]), abs(int(stored["seed"]))
    name, rule, recipe = (str(stored[key]) for key in ("name", "rule", "recipe"))
    return KeptDefect(name, rule, recipe, (first, *others), choices, seed, needs, bool(stored["is_shrunk"]))


def _figures(stored: dict[str, Any]) -> TensorReport:
    atol, mean = _figure(stored["atol"]), _figure(stored.get("avg_diff"))
    return TensorReport(stored["name"], None, "", atol=atol, avg_diff=mean, nonfinite=int(stored.get("nonfinite", 0)))


def _figure(value: Any) -> float | None:
    if value is not None and not math.isfinite(float(value)):  # it would excuse any error
        raise ValueError(f"a figure is {value}")
    return None if value is None else float(value)
