"""The targets of one job, or of several that share them."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress

from ortdiff.errors import OrtdiffError
from ortdiff.model.graph import Model
from ortdiff.targets import open_target
from ortdiff.targets.base import Target, TargetSettings

OWN, RUNTIME = "wgpu", "ort-webgpu"  # the targets of a run that names none


class OpenTargets(ExitStack[None]):
    """Starts each target once, for as many comparisons as ask for it. One that cannot start is not tried again."""

    def __init__(self, variants: Sequence[Model] = ()) -> None:
        """A target meets all the `variants` first, so that a browser that suits one of them runs them all."""
        super().__init__()
        self._variants = variants
        self._started: dict[str, Target | OrtdiffError] = {}

    def named(self, name: str, settings: TargetSettings) -> Target:
        if name not in self._started:
            try:
                self._started[name] = target = self.enter_context(open_target(name, settings))
            except OrtdiffError as error:
                self._started[name] = error
                raise
            for variant in self._variants:
                with suppress(OrtdiffError):  # its own comparison will say so
                    target.admit(variant)
        if isinstance(started := self._started[name], OrtdiffError):
            raise started
        return started
