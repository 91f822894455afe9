"""`ortdiff hunt`: look for a failure with inputs or graphs that nobody gave, then gate and report it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ortdiff.errors import OrtdiffError
from ortdiff.gate.baseline import read_baseline
from ortdiff.gate.config import ConfigSource, resolve_options
from ortdiff.gate.decide import apply_gate
from ortdiff.gate.options import Options
from ortdiff.gate.values import OPTIONS, convert, split_ranges
from ortdiff.hunt.clock import Clock
from ortdiff.model.graph import Model
from ortdiff.model.inputs import Inputs, InputSource
from ortdiff.model.load import ModelSource
from ortdiff.report.data import Report
from ortdiff.results import Progress
from ortdiff.workflows import api
from ortdiff.workflows.resolve import INPUT_OPTIONS, resolve_model

SECONDS = 60.0
_OF_A_MODEL = (*INPUT_OPTIONS, "dims", "dim", "save_inputs", "against", "require", "atol", "rtol", "node")


@dataclass(frozen=True)
class Request:
    model: ModelSource | None
    options: Options
    ops: Sequence[str]
    ranges: Mapping[str, range]
    seconds: float


def hunt(
    model: ModelSource | None = None,
    inputs: InputSource = None,
    target: str | None = None,
    *,
    config: ConfigSource = None,
    progress: Callable[[int, int], None] | None = None,
    **options: Any,
) -> Report:
    """Look for a failure on `target` for `seconds` (60), or until Ctrl-C.

    With a `model`, on inputs that are varied from `inputs`; `dims={"length": "1..4096"}` sets a dimension's range.
    Without, on random graphs; `op=["Conv", "Resize"]` narrows them. The rest is as for `compare`, and `progress` is
    called with the seconds that have passed and those allowed.
    """
    told = (lambda task, done, total: progress(done, total)) if progress else None
    return hunt_and_report(parse(model, {**options, "inputs": inputs, "target": target}, config), told)


def parse(model: ModelSource | None, given: Mapping[str, Any], config: ConfigSource) -> Request:
    given = {key: value for key, value in given.items() if value is not None}
    own: dict[str, Any] = {key: given.pop(key) for key in ("op", "seconds") if key in given}
    own = convert(own, {"op": OPTIONS["node"], "seconds": OPTIONS["timeout"]})
    ops = [op.strip() for text in own.get("op", ()) for op in text.split(",")]
    if foreign := [key for key in ("against", "generate", "fp16") if given.get(key)]:
        raise OrtdiffError(f"hunt does not take --{foreign[0]}")
    if model is None:
        if foreign := [key for key in _OF_A_MODEL if key in given]:
            raise OrtdiffError(
                f"--{foreign[0].replace('_', '-').replace('dims', 'dim')} applies only to a hunt with a MODEL"
            )
        options = replace(resolve_options(given, config), against=None, atol=None, rtol=None, tolerances=())
        return Request(None, options, ops, {}, own.get("seconds", SECONDS))
    if ops:
        raise OrtdiffError("--op narrows a hunt without a MODEL; with one, every node is checked")
    fixed, ranges = split_ranges(given.pop("dims", None) or given.pop("dim", None) or {})
    model, options = resolve_model(model, given | {"dims": fixed}, config)
    return Request(model, replace(options, against=None, generate=None), (), ranges, own.get("seconds", SECONDS))


def hunt_and_report(request: Request, progress: Progress | None = None) -> Report:
    options, clock = request.options, Clock(request.seconds)
    baseline = read_baseline(options.baseline) if options.baseline else None
    kept = baseline.defects if baseline else None
    if baseline and (kept is None) == (request.model is None):
        other = "a hunt without a model" if request.model else "a model"
        raise OrtdiffError(f"the baseline {options.baseline} is the report of {other}; write a new one with --json")
    if request.model is None:
        from ortdiff.workflows.hunt_graphs import hunt_graphs

        api.check_destinations(options, [])
        models, inputs = list[Model](), Inputs()
        comparison, hunted = hunt_graphs(request.ops, options, clock, kept or (), progress)
    else:
        from ortdiff.workflows.hunt_model import hunt_model

        models, inputs = api.prepare([request.model], options, saves_inputs=False)
        comparison, hunted = hunt_model(models[0], inputs, request.ranges, options, clock, progress)
    gated = apply_gate(comparison, options, baseline)
    report = replace(api.build_report(models, inputs, options, comparison, gated), hunt=hunted)
    is_narrower = bool(request.ops or hunted.interrupted) and len(hunted.defects) < len(kept or ())
    api.publish(report, options, has_risen=gated.has_risen, drops_runs=is_narrower)
    return report
