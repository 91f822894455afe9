"""A comparison that also judges the outputs which lie beside its inputs, in a recording or any test-data folder."""

import filecmp
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype

from ortdiff.evidence import Received
from ortdiff.findings import Finding
from ortdiff.gate.options import Options
from ortdiff.judge.metrics import identical
from ortdiff.lab.targets import OWN
from ortdiff.model.graph import Array, Model, Value
from ortdiff.model.inputs import Inputs, load_inputs
from ortdiff.model.inputs.sources import read_outputs
from ortdiff.observe.cases import Case
from ortdiff.recorder.folder import MODEL, SET, Recorded, read_recording
from ortdiff.results import Comparison
from ortdiff.search.received import Reception, judge_received
from ortdiff.text import counted
from ortdiff.verdict.weigh import LARGEST_SIZE
from ortdiff.workflows.compare import Job, checking, concluded


@dataclass(frozen=True)
class Given:
    """The outputs of one input set."""

    outputs: Mapping[str, Array]
    is_history: bool  # they come from another runtime, or from other settings, than the one that is asked about


def outputs_beside(model: Model, inputs: Inputs, options: Options) -> dict[int, Given]:
    """By input set."""
    kinds = {name: model.declared[name].type.WhichOneof("value") for name in model.graph.outputs}
    names = [name * (kinds[name] in ("tensor_type", None)) for name in model.graph.outputs]
    given: dict[int, Given] = {}
    for folder in dict.fromkeys(path.parent for path in inputs.files if path.match("input_*.pb")):
        if _is_of(model, folder) and (outputs := read_outputs(folder, names)) and _fit(model, outputs):
            own = load_inputs(model, folder)
            places = (at for at, feeds in enumerate(inputs.sets) if at not in given and _same(feeds, own.sets[0]))
            if not own.generated and (place := next(places, None)) is not None:
                given[place] = Given(outputs, is_history(next(iter(read_recording(folder.parent)), None), options))
    return given


def is_history(recorded: object, options: Options) -> bool:
    """What the application got on its release says nothing against another release, or other settings."""
    if not isinstance(recorded, Recorded) or not recorded.target or options.target in (None, OWN):
        return False
    settings = ("target", "optimization", "provider_options", "session_options")
    return any(getattr(options, name) != getattr(recorded, name) for name in settings)


def _is_of(model: Model, folder: Path) -> bool:
    """Test data that lie beside another model, such as the one that this was repaired from, hold that one's outputs."""
    if not (other := (folder.absolute().parent if folder.name.startswith(SET) else folder) / MODEL).is_file():
        return True
    return model.path is not None and (other.samefile(model.path) or filecmp.cmp(other, model.path, shallow=False))


def _fit(model: Model, outputs: Mapping[str, Array]) -> bool:
    """Those of another type are the outputs of the model that this one was converted from."""
    stated = {name: model.declared[name].type.tensor_type.elem_type for name in outputs}
    return all(not kind or tensor_dtype_to_np_dtype(kind) == outputs[name].dtype for name, kind in stated.items())


def _same(first: Mapping[str, Value], second: Mapping[str, Value]) -> bool:
    def is_same(one: Value, other: Value) -> bool:
        if isinstance(one, list) and isinstance(other, list):
            return len(one) == len(other) and all(map(is_same, one, other))
        return identical(one, other) if isinstance(one, np.ndarray) and isinstance(other, np.ndarray) else one is other

    return first.keys() == second.keys() and all(is_same(value, second[name]) for name, value in first.items())


def run_with_outputs(job: Job, given: Mapping[int, Given]) -> Comparison:
    with checking(job) as (parts, _):
        job.requests.progress("judging the recorded outputs", 0, 0)
        receptions = {
            place: judge_received(each.outputs, [part.sets[place] for part in parts if part.sets])
            for place, each in given.items()
        }
    new = {
        at: seen.wrong
        for at, seen in receptions.items()
        if seen.wrong and not (seen.is_repeated or given[at].is_history)
    }
    cases = []
    if new:
        place = max(new, key=lambda at: (not new[at].is_on_cpu_too, _size(new[at])))
        wrong = new[place]
        finding = Finding("output/recorded", (), wrong, tensor=wrong.outputs[0], size=_size(wrong), input_set=place)
        cases.append(Case(finding, (), ()))
    comparison = concluded(job, [replace(parts[0], cases=[*parts[0].cases, *cases]), *parts[1:]])
    comparison.notes.insert(0, _note(list(receptions.values()), is_told=bool(new)))
    return comparison


def _size(wrong: Received) -> float:
    return LARGEST_SIZE if wrong.nonfinite or wrong.form else min(wrong.share or 0.0, LARGEST_SIZE)


def _note(receptions: Sequence[Reception], *, is_told: bool) -> str:
    judged = [seen for seen in receptions if seen.judged]
    wrong = [seen for seen in judged if seen.wrong]
    if not judged:
        return "The recorded outputs depend on random nodes, and were not judged."
    if not wrong:
        return f"The recorded outputs of {counted(len(judged), 'run')} are within tolerance."
    text = f"The recorded outputs are wrong in {len(wrong)} of {counted(len(judged), 'run')}"
    if all(seen.is_repeated for seen in wrong):
        return f"{text}, just as the target's are here."
    return f"{text}." if is_told else f"{text}. That does not count against another release, or other settings."
