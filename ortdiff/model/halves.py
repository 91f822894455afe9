"""Casts between float16 and float32. numpy takes one value at a time, and ONNX Runtime the processor's instruction."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from onnx import helper

from ortdiff.model.graph import Array

_QUICKER_FROM_ELEMENTS = 2**14  # below this, the call costs more than it saves


def cast(array: Array, dtype: DTypeLike) -> Array:
    """As `astype` without a needless copy."""
    source, result = array.dtype, np.dtype(dtype)
    if array.size < _QUICKER_FROM_ELEMENTS or {source.char, result.char} != {"e", "f"}:
        return array.astype(result, copy=False)
    converted: Array = _session(source, result).run(None, {"x": array})[0]
    return converted


def from_half(array: Array) -> Array:
    """float16 as float32, and any other type as it is."""
    return cast(array, np.float32) if array.dtype == np.float16 else array


@cache
def _session(source: np.dtype[Any], result: np.dtype[Any]) -> Any:
    import onnxruntime as ort

    given, wanted = map(helper.np_dtype_to_tensor_dtype, (source, result))
    ends = [helper.make_tensor_value_info("x", given, None)], [helper.make_tensor_value_info("y", wanted, None)]
    graph = helper.make_graph([helper.make_node("Cast", ["x"], ["y"], to=wanted)], "cast", *ends)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.enable_cpu_mem_arena = 1, False
    return ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
