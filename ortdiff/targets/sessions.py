"""ONNX Runtime sessions in this process."""

from collections.abc import Mapping

import onnx
import onnxruntime as ort

from ortdiff.model.graph import Array

LEVELS = {
    "disabled": ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": ort.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "layout": ort.GraphOptimizationLevel.ORT_ENABLE_LAYOUT,
    "all": ort.GraphOptimizationLevel.ORT_ENABLE_ALL,
}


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


def open_session(
    model: onnx.ModelProto, weights: Mapping[str, Array], options: ort.SessionOptions, providers: object = None
) -> ort.InferenceSession:
    """`weights` are the model's external initializers."""
    values = [ort.OrtValue.ortvalue_from_numpy(array) for array in weights.values()]
    if values:
        options.add_external_initializers(list(weights), values)
    session = ort.InferenceSession(model.SerializeToString(), options, providers, enable_fallback=False)
    session.borrowed_weights = values  # the session does not own them
    return session
