"""Refuse a node whose output would exhaust memory, before it is computed."""

import math
from collections.abc import Sequence
from itertools import zip_longest

import numpy as np
import onnx

from ortdiff.errors import OrtdiffError
from ortdiff.model.export import node_proto, value_info
from ortdiff.model.graph import Array, Node, Value

MAX_OUTPUT_ELEMENTS = 2**30

_SIZED_BY_VALUES = {"ConstantOfShape", "Expand", "Tile", "Range", "Resize", "Upsample", "Pad", "OneHot", "AffineGrid"}
_SIZED_BY_ATTRIBUTES = {"RandomNormal", "RandomUniform", "ConvTranspose"}
_BROADCASTING = {"Add", "Sub", "Mul", "Div", "Pow", "Where"}
_SMALL = 64  # elements of a tensor that may hold a shape


def check_output_size(node: Node, inputs: Sequence[Value]) -> None:
    arrays = {name: value for name, value in zip(node.inputs, inputs, strict=True) if isinstance(value, np.ndarray)}
    if node.op not in _SIZED_BY_ATTRIBUTES and _rough_bound(node, list(arrays.values())) <= MAX_OUTPUT_ELEMENTS:
        return
    for shape in _inferred_shapes(node, arrays):
        if math.prod(shape) > MAX_OUTPUT_ELEMENTS:
            raise OrtdiffError(
                f"node {node.name!r} ({node.op}) would produce shape {shape}, beyond the limit of "
                f"{MAX_OUTPUT_ELEMENTS:,} elements a tensor; use smaller inputs"
            )


def _rough_bound(node: Node, arrays: list[Array]) -> float:
    if node.op in _BROADCASTING:
        return math.prod(map(max, zip_longest(*(array.shape[::-1] for array in arrays), fillvalue=1)))
    bound: float = math.prod(array.size for array in arrays)
    if node.op == "Range" and arrays[2]:
        return abs(float((arrays[1].item() - arrays[0].item()) / arrays[2].item()))
    if node.op in _SIZED_BY_VALUES:
        for array in arrays if node.op == "ConstantOfShape" else arrays[1:]:
            if array.size <= _SMALL and array.dtype.kind in "if":
                bound *= math.prod(max(1, abs(number)) for number in array.ravel().tolist())
    return bound


def _inferred_shapes(node: Node, arrays: dict[str, Array]) -> list[list[int]]:
    if node.domain or node.subgraphs or not onnx.defs.has(node.op, node.opset):
        return []
    types = {name: value_info(name, array).type for name, array in arrays.items()}
    data = {name: onnx.numpy_helper.from_array(array, name) for name, array in arrays.items() if array.size <= _SMALL}
    try:
        schema = onnx.defs.get_schema(node.op, node.opset)
        inferred = onnx.shape_inference.infer_node_outputs(schema, node_proto(node, {}), types, data)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, KeyError):
        return []  # running the node gives the better message
    return [[dim.dim_value for dim in output.tensor_type.shape.dim] for output in inferred.values()]
