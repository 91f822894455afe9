"""Ways to run an inference session of this process."""

from typing import TYPE_CHECKING

import onnxruntime as ort

from ortdiff.targets.jobs import Job

if TYPE_CHECKING:
    from ortdiff.model.graph import Value


class Runner:
    """Feeds and outputs are on the host."""

    def __init__(self, session: ort.InferenceSession) -> None:
        self.session = session
        self._held: dict[str, Value] = {}

    def run(self, job: Job) -> "dict[str, Value]":
        names = list(dict.fromkeys([*job.wanted, *job.carry]))
        outputs = dict(zip(names, self.session.run(names, {**self._held, **job.feeds}), strict=True))
        self._held |= {input: outputs[output] for output, input in job.carry.items()}
        return {name: outputs[name] for name in job.wanted}
