"""What `ortdiff bisect` searches: the releases of a runtime, or the sizes of a free dimension."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ortdiff.errors import CannotRun, OrtdiffError
from ortdiff.gate.options import Options
from ortdiff.lab.targets import OWN, RUNTIME, OpenTargets
from ortdiff.model.graph import Model, Value
from ortdiff.model.inputs import Inputs
from ortdiff.model.inputs.declared import check_size, declared_inputs
from ortdiff.observe.run import Run
from ortdiff.report.bisection import Candidate
from ortdiff.search.bisection import Answer, Skipped, outputs_hold
from ortdiff.targets import open_target, releases_between, share_settings
from ortdiff.targets.base import NoAdapter, Target, TargetSettings
from ortdiff.workflows import api
from ortdiff.workflows.compare import Job


@dataclass(frozen=True)
class Setup:
    """Of one candidate's comparison."""

    options: Options
    inputs: Inputs
    targets: OpenTargets | None = None


class Range(ABC):
    candidates: Sequence[Candidate]  # in order
    dimension: str | None = None

    def __init__(self, models: Sequence[Model], options: Options) -> None:
        self.models, self.options = models, options

    @abstractmethod
    def setup(self, position: int) -> Setup: ...

    @abstractmethod
    def outputs_hold(self, position: int) -> Answer:
        """The cheap step."""

    def _reference(self, inputs: Inputs) -> list[Run]:
        """A walk with the CPU as its target gives the outputs' standard, with the types that each one came through."""
        job = Job(self.models[0], inputs.sets, self.options, next(iter(self.models[1:]), None))
        with open_target("ort:cpu", TargetSettings()) as cpu:
            return job.subject.observe(cpu)

    def _refusal(self, target: Target) -> str | None:
        target.admit(self.models[-1])
        if (refusal := target.refusal(self.models[-1])) is None:
            return None
        what = {"ir-version": "IR version", "opset": "opset"}.get(refusal.cause)
        return f"it refuses the file's {what}, {refusal.stated}" if what else f"it refuses the file: {refusal.reason}"


class Releases(Range):
    def __init__(self, models: Sequence[Model], inputs: Inputs, options: Options, nightlies: bool) -> None:
        super().__init__(models, options)
        kind, _, span = (options.target or "").partition("@")
        old, _, new = span.partition("..")
        self._names = releases_between(kind, old, new, nightlies=nightlies)
        share_settings(self._names[:1], options.target_settings())
        self.candidates = [name.partition("@")[2] for name in self._names]
        self._inputs = inputs
        self._errors: list[str] = []

    def setup(self, position: int) -> Setup:
        return Setup(replace(self.options, target=self._names[position]), self._inputs)

    def outputs_hold(self, position: int) -> Answer:
        runs, is_end = self._runs, position in (0, len(self._names) - 1)
        try:
            with open_target(self._names[position], self.options.target_settings()) as target:
                refusal = self._refusal(target)
                return Skipped(refusal) if refusal else outputs_hold(runs, target)
        except OrtdiffError as error:
            # What stops both ends alike, such as a missing browser, is no release's doing.
            general = str(error).replace(str(self.candidates[position]), "")
            if is_end and general in self._errors:
                raise
            self._errors += [general] * is_end
            return Skipped(str(error))

    @cached_property
    def _runs(self) -> list[Run]:
        with api.naming_generated(self._inputs):
            return self._reference(self._inputs)


class Sizes(Range):
    dimension: str

    def __init__(
        self, models: Sequence[Model], options: Options, dimension: str, sizes: range, targets: OpenTargets
    ) -> None:
        super().__init__(models, options)
        self.dimension, self.candidates, self._sizes, self._targets = dimension, sizes, sizes, targets

    def setup(self, position: int) -> Setup:
        size = self._sizes[position]
        options = replace(self.options, dims={**self.options.dims, self.dimension: size})
        inputs = api.read_inputs(self.models[0], options)
        sets = [{name: self._resized(name, value, size) for name, value in feeds.items()} for feeds in inputs.sets]
        if any(new[name] is not old[name] for new, old in zip(sets, inputs.sets, strict=True) for name in new):
            inputs.notes.append(f"The given inputs were cut or repeated along {self.dimension}.")
        return Setup(options, replace(inputs, sets=sets), self._targets)

    def outputs_hold(self, position: int) -> Answer:
        inputs, target = self.setup(position).inputs, self._target
        try:
            runs = self._reference(inputs)
        except CannotRun as error:
            return Skipped(str(error))
        return outputs_hold(runs, target)

    @cached_property
    def _target(self) -> Target:
        """Of the default's two, the one that users ship, if it can start."""
        options, settings = self.options, self.options.target_settings()
        if options.checks_both:
            with suppress(NoAdapter):
                runtime = self._targets.named(RUNTIME, settings)
                _ = runtime.description  # waits until it has started
                return self._accepting(runtime)
        return self._accepting(self._targets.named(options.target or OWN, settings))

    def _accepting(self, target: Target) -> Target:
        if refusal := self._refusal(target):
            raise OrtdiffError(f"{target.name} cannot run the model at any size: {refusal}")
        return target

    def _resized(self, name: str, value: Value, size: int) -> Value:
        for axis, dim in enumerate(declared_inputs(self.models[0])[name].shape or ()):
            if dim == self.dimension and isinstance(value, np.ndarray) and value.shape[axis] not in (0, size):
                check_size(f"input {name!r}", (*value.shape[:axis], size, *value.shape[axis + 1 :]))
                value = np.take(value, np.arange(size) % value.shape[axis], axis)
        return value
