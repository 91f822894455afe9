"""What a model says about its inputs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from ortdiff.errors import OrtdiffError
from ortdiff.model.graph import Model
from ortdiff.text import shape_text

MAX_ELEMENTS = 2**28


@dataclass(frozen=True)
class Declared:
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...] | None  # a free dimension is its name, or INPUT:AXIS if it has none
    sequence: bool = False  # of such tensors
    optional: bool = False

    def fits(self, shape: Sequence[int]) -> bool:
        if self.shape is None:
            return True
        return len(shape) == len(self.shape) and all(
            isinstance(wanted, str) or wanted == size for wanted, size in zip(self.shape, shape, strict=True)
        )

    def __str__(self) -> str:
        dtype = "string" if self.dtype == object else self.dtype.name
        tensor = dtype if self.shape is None else f"{dtype} {shape_text(self.shape)}"
        return f"a sequence of {tensor}" if self.sequence else tensor


def declared_inputs(model: Model) -> dict[str, Declared]:
    """The required inputs in their order, then those that have a default."""
    return {name: _declared(name, model) for name in (*model.graph.inputs, *model.overridable)}


def check_size(label: str, shape: Sequence[int]) -> None:
    if math.prod(shape) > MAX_ELEMENTS:
        raise OrtdiffError(f"{label} has shape {shape_text(shape)}, beyond the limit of {MAX_ELEMENTS:,} elements")


def _declared(name: str, model: Model) -> Declared:
    kind = model.declared[name].type
    if optional := kind.HasField("optional_type"):
        kind = kind.optional_type.elem_type
    if sequence := kind.HasField("sequence_type"):
        kind = kind.sequence_type.elem_type
    try:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.tensor_type.elem_type)
    except KeyError:
        if name in model.constants:
            return Declared(name, model.constants[name].dtype, None)
        raise OrtdiffError(f"input {name!r} is not declared as a tensor or a sequence of tensors") from None
    shape = tuple(_dimension(dim, f"{name}:{axis}") for axis, dim in enumerate(kind.tensor_type.shape.dim))
    return Declared(name, dtype, shape if kind.tensor_type.HasField("shape") else None, sequence, optional)


def _dimension(dim: onnx.TensorShapeProto.Dimension, position: str) -> int | str:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return dim.dim_value
    return position if dim.dim_param in ("", "?", "None", "-1") else dim.dim_param
