"""ONNX Runtime sessions in this process."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import onnxruntime as ort

if TYPE_CHECKING:  # a child process starts sooner without onnx
    from ortdiff.model.graph import Array

THREADED_FROM_ELEMENTS = 2**16  # with fewer, starting and joining threads takes longer than the work

LEVELS = {
    "disabled": ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": ort.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "layout": ort.GraphOptimizationLevel.ORT_ENABLE_LAYOUT,
    "all": ort.GraphOptimizationLevel.ORT_ENABLE_ALL,
}


@dataclass(frozen=True)
class Package:
    """A model as a session is opened from it."""

    model: bytes
    weights: "Mapping[str, Array]"  # those of its external initializers that lie in no file
    folder: str | None = None  # of the files that hold the others


def session_options(optimization: str = "disabled", entries: Mapping[str, str] | None = None) -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.graph_optimization_level = LEVELS[optimization]
    options.log_severity_level = 4  # failures arrive as exceptions
    options.enable_cpu_mem_arena = False  # an arena would keep each session's peak for good
    options.enable_mem_pattern = False
    no_spinning = {"session.intra_op.allow_spinning": "0"}  # idle sessions must not hold a core
    for key, value in {**no_spinning, **(entries or {})}.items():
        options.add_session_config_entry(key, value)
    return options


def open_session(package: Package, options: ort.SessionOptions, providers: object = None) -> ort.InferenceSession:
    values = [ort.OrtValue.ortvalue_from_numpy(array) for array in package.weights.values()]
    if values:
        options.add_external_initializers(list(package.weights), values)
    if package.folder:
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", package.folder)
    session = ort.InferenceSession(package.model, options, providers, enable_fallback=False)
    session.borrowed_weights = values  # the session does not own them
    return session
