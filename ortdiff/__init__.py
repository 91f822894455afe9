"""Find the node that makes an ONNX model give wrong numbers on WebGPU, and why."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from ortdiff.errors import OrtdiffError

if TYPE_CHECKING:
    from ortdiff.report.data import Report
    from ortdiff.report.matrix import Matrix
    from ortdiff.workflows.bisect import bisect
    from ortdiff.workflows.check import assert_passes, compare
    from ortdiff.workflows.fix import fix
    from ortdiff.workflows.hunt import hunt
    from ortdiff.workflows.probe import probe
    from ortdiff.workflows.record import record

__all__ = ["Matrix", "OrtdiffError", "Report", "assert_passes", "bisect", "compare", "fix", "hunt", "probe", "record"]
__version__ = "0.3.0"

# ONNX Runtime would report each of our many sessions to its maker, and leave files for that in the temporary folder.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# Imported on first use, so that the command line starts without numpy and onnx.
_HOMES = {
    "Matrix": "report.matrix",
    "Report": "report.data",
    "assert_passes": "workflows.check",
    "bisect": "workflows.bisect",
    "compare": "workflows.check",
    "fix": "workflows.fix",
    "hunt": "workflows.hunt",
    "probe": "workflows.probe",
    "record": "workflows.record",
}


def __getattr__(name: str) -> Any:
    if name == "backend":
        return importlib.import_module("ortdiff.backend")
    if name not in _HOMES:
        raise AttributeError(f"module 'ortdiff' has no attribute {name!r}")
    return getattr(importlib.import_module(f"ortdiff.{_HOMES[name]}"), name)
