"""Which outputs each bound of `--require` is for."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ortdiff.errors import OrtdiffError
from ortdiff.judge.measures import FRAME
from ortdiff.judge.outputs import Output, Standard
from ortdiff.judge.parts import Part
from ortdiff.judge.wgsl import is_float
from ortdiff.judge.yardsticks import Yardstick
from ortdiff.requirement import MEASURES, Requirement
from ortdiff.results import Holds
from ortdiff.text import closest, listed, name_matches
from ortdiff.user_measures import UserMeasure

_NEEDS = {
    "cosine": "several numbers that are not classes; a single number has a distance",
    "distance": "numbers that are not classes",
    "top1": "logits, probabilities, scores or classes",
    "kl": "logits, probabilities or scores",
    "spectral_db": f"audio of {FRAME:,} samples or more",
}


def standard_of(
    outputs: Mapping[str, Output], requirements: Sequence[Requirement], measures: Sequence[UserMeasure] = ()
) -> Standard:
    """Refuses a requirement that means nothing for any of the outputs that it names."""
    held = dict(outputs)
    for wish in requirements:
        named = {name: output for name, output in held.items() if name_matches(output.name, wish.output)}
        if not named:
            known = [output.name for output in held.values()]
            raise OrtdiffError(f"--require: this model has no output {wish.output!r}{closest(wish.output, known)}")
        if wish.measure in MEASURES:
            held |= {name: replace(o, requirements=(*o.requirements, wish)) for name, o in _meant(wish, named).items()}
    bounds = ([wish for wish in requirements if wish.measure == measure.name] for measure in measures)
    return Standard(held, [Yardstick(*pair, held) for pair in zip(measures, bounds, strict=True)])


def _meant(wish: Requirement, named: Mapping[str, Output]) -> dict[str, Output]:
    """Those known to fit it. Failing those, or by name, the user's word is taken that there is one."""
    fitting = {name: output for name, output in named.items() if _fits(wish, output)}
    if fitting and wish.output == "*":
        return fitting
    fitting = {name: taken for name, output in named.items() if _fits(wish, taken := _taken_for(wish, output))}
    if not fitting:
        which = "no output of this model" if wish.output == "*" else f"no output named {wish.output!r}"
        raise OrtdiffError(f"--require: {wish.measure} applies to {which}; it is for {_NEEDS[wish.measure]}")
    if len(fitting) > 1 and wish.output == "*":  # on a detector's boxes it would switch their tolerance off
        names, bound = (
            [o.name for o in fitting.values()],
            f"{wish.measure}{'>=' if wish.at_least else '<='}{wish.bound:g}",
        )
        raise OrtdiffError(
            f"--require: {wish.measure} may be meant for {listed(names)}; say which, as in '{names[0]}:{bound}'"
        )
    return fitting


def _fits(wish: Requirement, output: Output) -> bool:
    value = output.expected
    return isinstance(value, np.ndarray) and any(part.takes(wish, value) for part in output.parts)


def _taken_for(wish: Requirement, output: Output) -> Output:
    """With its parts as what the measure is for, where nothing speaks against that."""
    value = output.expected
    if not is_float(value) or output.cache_of is not None:
        return output
    is_by_name = wish.output != "*" and len(output.parts) == 1
    has_scores = any(part.source == "sigmoid" for part in output.parts)

    def holds(part: Part) -> Holds:
        shape = np.atleast_1d(part.of(value)).shape
        if wish.measure == "spectral_db":
            return "audio" if shape[-1] >= FRAME else "values"
        if part.source == "sigmoid":
            return "scores"
        may_be = (part.source == "product" and not has_scores) or (part.source is None and is_by_name)
        return "logits" if may_be and shape[part.classes] > 1 else "values"

    if wish.measure in ("cosine", "distance"):
        return output
    return replace(output, parts=[replace(p, holds=holds(p)) if p.holds == "values" else p for p in output.parts])
