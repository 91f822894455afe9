"""`ort:cpu`: ONNX Runtime's CPU provider, in this process."""

from collections.abc import Mapping
from typing import Any

import onnxruntime as ort

from ortdiff.errors import OrtdiffError
from ortdiff.findings import Placement
from ortdiff.model.graph import Value
from ortdiff.model.piece import Piece
from ortdiff.targets.base import Capabilities, TargetSettings
from ortdiff.targets.jobs import Job, Reply
from ortdiff.targets.packaging import package
from ortdiff.targets.provider import CPU, Provider
from ortdiff.targets.runtime import RuntimeTarget


class CpuTarget(RuntimeTarget):
    capabilities = Capabilities(is_cpu=True)
    can_capture = False
    can_share_buffers = True

    def __init__(self, settings: TargetSettings) -> None:
        if settings.provider_options:
            raise OrtdiffError("--provider-option does not apply to target 'ort:cpu': the CPU provider has no options")
        super().__init__("ort:cpu", settings)
        self.description = f"onnxruntime {ort.__version__}, CPU"
        self._provider = Provider(CPU)

    def recipe(self) -> dict[str, Any]:
        return {**super().recipe(), "provider": CPU}

    def _execute(self, job: Job) -> Reply:
        return self._provider.execute(job, package(job.model, job.weights) if job.model else None)

    def _forget(self) -> None:
        self._provider = Provider(CPU)

    def _placement(self, piece: Piece, feeds: Mapping[str, Value], reply: Reply) -> dict[int, Placement]:
        return {node.index: "target" for node in piece.nodes}
