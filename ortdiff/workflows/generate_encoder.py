"""The encoder that lies beside a decoder, which a generation runs once on each side."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from ortdiff.errors import TargetFailed
from ortdiff.judge.compare import is_close
from ortdiff.judge.wgsl import FLOAT16, FLOAT32
from ortdiff.model.graph import Model, Value
from ortdiff.model.inputs import encoder_beside
from ortdiff.model.inputs.declared import declared_inputs
from ortdiff.model.inputs.media import ENCODER_STATES
from ortdiff.model.inputs.stepping import Feeds, typed
from ortdiff.model.load import load_model
from ortdiff.observe.cases import Case
from ortdiff.observe.run import Shipment, ship
from ortdiff.targets.admission import without_names_of_model
from ortdiff.targets.base import Target
from ortdiff.workflows.compare import Job, check


@dataclass(frozen=True)
class Encoder:
    job: Job  # of the decoder
    paths: tuple[Path, Path]  # the reference's and the target's

    @classmethod
    def of(cls, job: Job) -> "Encoder | None":
        path = encoder_beside(job.model)
        if path is None or ENCODER_STATES not in job.model.graph.inputs:
            return None
        return cls(job, (path, encoder_beside(job.shipped_model) or path))

    @cached_property
    def _models(self) -> list[Model]:
        """One, or two with --against."""
        return [load_model(path) for path in dict.fromkeys(self.paths)]

    def exact(self, given: Feeds, feeds: Feeds) -> Feeds:
        """The decoder's feeds. The CPU's plain run of a float16 encoder, which made them, may overflow too."""
        if not feeds or not _is_half(self._models[0]):
            return given
        states = _shipment(self._models[0], feeds).line.compute(self._models[0].graph.outputs[:1]).popitem()[1]
        return {**given, **typed({ENCODER_STATES: states}, declared_inputs(self.job.model))}

    def on(self, target: Target, feeds: Feeds, expected: Value) -> tuple[Value, list[Case]]:
        """What the target's decoder reads, and all that a comparison finds if that is not clearly right."""
        model, second = self._models[0], next(iter(self._models[1:]), None)
        with target.configured(without_names_of_model(target.settings)):
            (shipped,) = ship([_shipment(second or model, feeds)], target)
            states = None if isinstance(shipped, TargetFailed) else shipped[ENCODER_STATES]
            if is_close(states, expected, FLOAT16 if _is_half(second or model) else FLOAT32):
                return states, []
            job = Job(model, [feeds], replace(self.job.options, require=()), second, self.job.progress)
            cases = list(check(job, target).cases)
        # An error that the encoder's own standard accepts must not count against the decoder.
        is_wrong = any(case.finding.kind == "output" for case in cases)
        return states if is_wrong and states is not None else expected, cases


def _shipment(model: Model, feeds: Feeds) -> Shipment:
    names = {ENCODER_STATES: model.graph.outputs[0]}
    return Shipment(model, model.graph.nodes, typed(feeds, declared_inputs(model)), names)


def _is_half(model: Model) -> bool:
    return any(array.dtype == np.float16 for array in model.constants.values())
