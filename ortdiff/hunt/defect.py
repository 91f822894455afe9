"""A defect that random graphs have found, and whether another failure is the same one."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace

from ortdiff.findings import Remark
from ortdiff.hunt.choices import subject
from ortdiff.hunt.examine import Failure
from ortdiff.hunt.neighbours import ON_THE_CPU
from ortdiff.hunt.sketch import Sketch
from ortdiff.hunts import NEAR_COPY, KeptDefect, Need

Form = tuple[Need, ...]  # one way to show a defect


@dataclass(eq=False)
class Defect:
    failure: Failure  # the smallest
    ops: tuple[str, ...]  # of its recipe, that have it
    forms: list[Form]  # the first is the failure's
    is_shrunk: bool = False
    kept_name: str | None = None  # in the baseline
    remarks: tuple[Remark, ...] = ()

    @property
    def name(self) -> str:
        """The same in every hunt that finds it, as long as it needs the same."""
        traits = {} if self.failure.is_error else _traits(self.forms[0])
        what = (
            self.failure.drawn.sketch.recipe,
            self.failure.symptom,
            sorted((name, sorted(map(str, kinds))) for name, kinds in traits.items()),
        )
        return self.kept_name or hashlib.sha256(repr(what).encode()).hexdigest()[:6]

    def kept(self) -> KeptDefect:
        sketch = self.failure.drawn.sketch
        rule, choices = self.failure.rule, dict(sketch.choices)
        return KeptDefect(self.name, rule, sketch.recipe, self.ops, choices, sketch.seed, self.forms[0], self.is_shrunk)

    def is_like(self, failure: Failure) -> bool:
        return self._concerns(failure.drawn.sketch) and self.failure.symptom == failure.symptom

    def triggers_in(self, sketch: Sketch) -> set[str] | None:
        """The choices through which the sketch may have this defect; None if it lacks what that needs."""
        if self._concerns(sketch):
            for form in self.forms:
                if all(meeting := [_meeting(need, sketch) for need in form]):
                    return set().union(*meeting)
        return None

    def is_shown_by(self, failure: Failure, form: Form) -> bool:
        """Where two shrunk failures differ in sizes alone, or one kernel throws the same, they are taken for one."""
        own, new = self.failure, _traits(form)
        if failure.is_error and self.is_like(failure):
            return True
        is_same_rule = own.rule == failure.rule and self._concerns(failure.drawn.sketch)
        return (self.is_like(failure) or (is_same_rule and bool(new))) and any(
            old.keys() == new.keys() and all(old[name] & new[name] for name in new) for old in map(_traits, self.forms)
        )

    def _concerns(self, sketch: Sketch) -> bool:
        """What needs nothing but an upload lies in how the runtime handles buffers, whatever the op."""
        is_general = [need.values for need in self.forms[0] if not need.is_size] == [(ON_THE_CPU,)]
        return is_general or (sketch.recipe == self.failure.drawn.sketch.recipe and sketch.op in self.ops)


def _meeting(need: Need, sketch: Sketch) -> set[str]:
    alike = (name for name in sketch.choices if subject(name) == subject(need.name))
    return {name for name in alike if _kinds(replace(need, values=(sketch.choices[name],))) <= _kinds(need)}


def _kinds(need: Need) -> set[object]:
    """A word may choose another kernel, and so may a sign. Strides of 2 and 3 share theirs, as sizes and values do."""
    if need.is_size or need.name == "values":
        return {None}
    return {value if isinstance(value, str) else value > 0 for value in need.values}


def _traits(form: Form) -> Mapping[str, set[object]]:
    """What a defect needs beyond sizes. Any near-copy is as good as another."""
    traits = {
        subject(need.name): _kinds(need) for need in form if not (need.is_size or need.name.startswith(NEAR_COPY))
    }
    return traits | {NEAR_COPY: {None}} if any(need.name.startswith(NEAR_COPY) for need in form) else traits
