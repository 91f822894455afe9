"""Which outputs each bound of `--require` is for."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ortdiff.errors import OrtdiffError
from ortdiff.judge.measures import FRAME
from ortdiff.judge.outputs import Output, Standard
from ortdiff.judge.parts import Part
from ortdiff.judge.wgsl import is_float
from ortdiff.requirement import MEASURES, Requirement
from ortdiff.text import closest, name_matches

_NEEDS = {
    "cosine": "several numbers that are not classes; a single number has a distance",
    "distance": "numbers that are not classes",
    "top1": "logits, probabilities, scores or classes",
    "kl": "logits, probabilities or scores",
    "spectral_db": f"audio of {FRAME:,} samples or more",
}


def with_requirements(standard: Standard, requirements: Sequence[Requirement]) -> Standard:
    """Refuses one that means nothing for any of the outputs that it names."""
    outputs = dict(standard.outputs)
    for wish in requirements:
        named = {name: output for name, output in outputs.items() if name_matches(output.name, wish.output)}
        if not named:
            known = [output.name for output in outputs.values()]
            raise OrtdiffError(f"--require: this model has no output {wish.output!r}{closest(wish.output, known)}")
        if wish.measure not in MEASURES:
            continue
        fitting = {name: output for name, output in named.items() if _fits(wish, output)}
        if not fitting or wish.output != "*":  # the user says that there are such outputs
            taken = {name: _taken_for(wish.measure, output) for name, output in named.items()}
            fitting = {name: output for name, output in taken.items() if _fits(wish, output)}
        if not fitting:
            which = "no output of this model" if wish.output == "*" else f"no output named {wish.output!r}"
            raise OrtdiffError(f"--require: {wish.measure} applies to {which}; it is for {_NEEDS[wish.measure]}")
        outputs |= {name: replace(o, requirements=(*o.requirements, wish)) for name, o in fitting.items()}
    own = [wish for wish in requirements if wish.measure not in MEASURES]
    return replace(standard, outputs=outputs, required=own)


def _fits(wish: Requirement, output: Output) -> bool:
    value = output.expected
    return isinstance(value, np.ndarray) and any(part.takes(wish, value) for part in output.parts)


def _taken_for(measure: str, output: Output) -> Output:
    """With its parts as what they may be, where the measure is for that."""
    value = output.expected
    if not is_float(value) or output.cache_of is not None:
        return output

    def taken(part: Part) -> Part:
        if part.holds == "values" and measure in ("top1", "kl") and part.may_hold:
            has_choice = part.may_hold == "scores" or np.atleast_1d(part.of(value)).shape[part.classes] > 1
            return replace(part, holds=part.may_hold) if has_choice else part
        if part.holds == "values" and measure == "spectral_db" and part.of(value).shape[-1:] >= (FRAME,):
            return replace(part, holds="audio", classes=-1)
        return part

    return replace(output, parts=[*map(taken, output.parts)])
