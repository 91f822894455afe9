"""The one broadcasting template behind every elementwise op."""

from functools import lru_cache

import numpy as np
from numpy.typing import DTypeLike

from ortdiff.webgpu.context import current
from ortdiff.webgpu.dtypes import format_of, kind
from ortdiff.webgpu.launch import launch
from ortdiff.webgpu.shapes import Shape, broadcast_strides, ceil_div, merge_axes
from ortdiff.webgpu.strided import broadcast_to
from ortdiff.webgpu.tensor import Tensor
from ortdiff.webgpu.wgsl import shader

# An operand that is read in order, again and again, with each element repeated so many times. Four results need four
# loads of it in general, one where it is whole vec4s and not repeated, and two where it is repeated in long runs.
CYCLIC = ("cyclic", "rows", "runs")


def elementwise(code: str, dtype: DTypeLike | None = None, helpers: str = "", /, **operands: Tensor | float) -> Tensor:
    """Evaluate WGSL on each element of the broadcast tensors.

    `code` is an expression, or statements that return, in which each operand is a value under its own name. A Python
    number is an f32 or an i32, and travels as a uniform. The result has the type of the first tensor unless `dtype`
    is given; if that is bool, `code` gives a WGSL bool. `helpers` holds WGSL functions for it to call.
    """
    tensors = {name: value for name, value in operands.items() if isinstance(value, Tensor)}
    numbers = {name: value for name, value in operands.items() if name not in tensors}
    shape, readings = _plan(*(tensor.shape for tensor in tensors.values()))
    y = Tensor.empty(shape, next(iter(tensors.values())).dtype if dtype is None else dtype)
    wide = any(format_of(tensor.dtype).bits == 64 for tensor in (y, *tensors.values()))

    inputs, patterns, parameters = {}, [], dict(numbers)
    for (name, tensor), (pattern, repeat) in zip(tensors.items(), readings, strict=True):
        if pattern == "scattered" or (pattern in CYCLIC and tensor.page_count > 1):
            tensor, pattern = broadcast_to(tensor, shape), "dense"
        elif pattern in CYCLIC:
            pattern = "cyclic" if wide else pattern
            parameters |= {f"{name}_repeat": repeat, f"{name}_size": tensor.size}
        inputs[f"in_{name}"] = tensor
        patterns.append((name, pattern))

    context = current()
    half = context.native_half is not None and all(tensor.dtype == np.float16 for tensor in (y, *tensors.values()))
    as_written = half and context.native_half == "as written"
    guarded = half and not as_written and context.device.adapter.has_f16 and not context.arithmetic
    source = shader(
        "elementwise",
        code=code if "return" in code else f"return {code};",
        helpers=helpers,
        operands=tuple(patterns),
        numbers=tuple((name, isinstance(value, float | np.floating)) for name, value in numbers.items()),
        lanes=1 if wide else 4,
        predicate=dtype is not None and y.dtype == np.bool_,
        as_written=as_written,
        native_half=guarded,
        simulated_half=half and context.arithmetic is not None,
    )
    quads = () if wide else ["out", *(f"in_{name}" for name, pattern in patterns if pattern in ("dense", "rows"))]
    threads = y.size if wide else ceil_div(y.size, 4)
    launch(source, threads, inputs, {"out": y}, parameters, quads=quads, pointwise=True, workgroup_size=256)
    y.storage.rounded = guarded or as_written
    return y


def cast(x: Tensor, dtype: DTypeLike) -> Tensor:
    """ONNX's Cast. A tensor that has the type already is returned as it is."""
    dtype = np.dtype(dtype)
    if dtype == x.dtype:
        return x
    source, target = kind(x.dtype), kind(dtype)
    if dtype == np.bool_:
        return elementwise(f"!equal_{source}(x, in_x_t())", dtype, x=x)
    code = "x" if source == target else f"{target}_from_{source}(x)"
    if dtype != np.float16:
        return elementwise(code, dtype, x=x)
    y = elementwise(f"round_to_half({code})", dtype, x=x)
    y.storage.rounded = True
    return y


def round_half(x: Tensor) -> Tensor:
    """Round a float16 tensor, whose elements are computed and held as f32, to its own precision."""
    if x.dtype != np.float16 or x.storage.rounded:
        return x
    y = elementwise("round_to_half(x)", x=x)
    y.storage.rounded = True
    return y


@lru_cache(maxsize=4096)
def _plan(*shapes: Shape) -> tuple[Shape, tuple[tuple[str, int], ...]]:
    """The shape of the result, and how to read each operand."""
    result = np.broadcast_shapes(*shapes)
    return result, tuple(_reading(shape, result) for shape in shapes)


def _reading(shape: Shape, result: Shape) -> tuple[str, int]:
    """The pattern in which an operand is read, and how often in a row each of its elements is."""
    axes = merge_axes(result, broadcast_strides(shape, result))
    moving = [position for position, (_, stride) in enumerate(axes) if stride]
    if 0 in result or len(moving) == len(axes):
        return "dense", 1
    if not moving:
        return "single", 1
    if len(moving) > 1:
        return "scattered", 1
    last_size = axes[-1][0]
    if moving[0] == len(axes) - 1:
        return "cyclic" if last_size % 4 else "rows", 1
    return "cyclic" if last_size < 4 else "runs", last_size
