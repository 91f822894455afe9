"""Run a WGSL kernel over tensors."""

import itertools
import struct
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from ortdiff.webgpu.context import current
from ortdiff.webgpu.device import MAX_BINDINGS, UNIFORM_BYTES
from ortdiff.webgpu.dtypes import require
from ortdiff.webgpu.interface import Binding, Parameter, interface
from ortdiff.webgpu.shapes import Axis, ceil_div
from ortdiff.webgpu.tensor import MAX_ELEMENTS, Storage, Tensor
from ortdiff.webgpu.wgsl import shader, with_library

LOOP_BUDGET = 60_000  # iterations of all loops of one invocation: Mesa silently stops at 65,535
SEQUENCE_STEP = 8  # sequences are padded to a multiple of this, so that a new rank is no new shader
WIDENED_ON_DEVICE_FROM = 2**14  # elements: for fewer, numpy is quicker than a dispatch
_CODES = {"i32": "i", "u32": "I", "f32": "f", "vec4i": "iiii"}


def launch(
    source: str,
    threads: int,
    inputs: Mapping[str, Tensor],
    outputs: Mapping[str, Tensor],
    parameters: Mapping[str, Any] | None = None,
    *,
    loops: int = 0,
    quads: Collection[str] = (),
    atomics: Collection[str] = (),
    pointwise: bool = False,
    workgroup_size: int = 64,
    cooperative: bool = False,
) -> None:
    """Call the source's `fn main(i: i32)` for each i below `threads`.

    It reads an input with `x(i)`, writes an output with `set_y(i, value)`, and finds a number among the parameters
    as `p.name` and an item of a sequence as `name(k)`.

    loops: the most loop iterations that one invocation makes. Too many are refused.
    quads: tensors that are accessed four elements at a time, as vec4s.
    atomics: outputs that are accessed as `y_data[i]`, an array of atomics.
    pointwise: each store depends only on the loads since the last one, at most one from each input. Such a kernel
        takes tensors of any size; another is refused when its inputs need more than seven bindings.
    cooperative: call `fn main(group: i32, lane: i32)` for `threads` whole workgroups, which may use barriers.
    """
    context = current()
    context.launches += 1
    if not threads:
        return
    require(loops <= LOOP_BUDGET, f"a loop of {loops:,} steps")
    require(threads <= MAX_ELEMENTS, f"{threads:,} threads")
    device = context.device
    for tensor in inputs.values():
        if tensor.size >= WIDENED_ON_DEVICE_FROM and not tensor.storage.is_on_device:
            _widen(tensor.storage)
    tensors = {**inputs, **outputs}
    pages = [tensor.storage.pages for tensor in tensors.values()]
    for tensor in outputs.values():
        tensor.storage.forget_copies()
    counts = [len(own) for own in pages]
    windows = counts if sum(counts) <= MAX_BINDINGS else _windows(counts, 0 if pointwise else len(inputs))
    bindings = tuple(
        (name, tensor.dtype, "quad" if name in quads else "atomic" if name in atomics else "scalar", count, window)
        for (name, tensor), count, window in zip(tensors.items(), counts, windows, strict=True)
    )
    workgroups = threads if cooperative else ceil_div(threads, workgroup_size)

    for firsts in itertools.product(*map(range, itertools.repeat(0), counts, windows)):
        values = {"threads": threads, **(parameters or {})}
        buffers = []
        for name, own, first, window in zip(tensors, pages, firsts, windows, strict=True):
            first = min(first, len(own) - window)
            buffers += own[first : first + window]
            if window < len(own):
                values[f"{name}_first_page"] = first
        layout, numbers = _flatten(values)
        text, packer, reads = _assemble(
            source, bindings, len(inputs), layout, workgroup_size, cooperative, context.arithmetic, device.binding_bytes
        )
        if text.startswith("enable f16;"):
            require(device.adapter.has_f16, "f16 in a shader: this adapter lacks shader-f16")
            context.half_launches += 1
        pipeline = device.pipeline(text, reads, len(buffers) - reads)
        try:
            uniforms = packer.pack(*numbers)
        except (struct.error, OverflowError):
            require(False, "a size or an attribute beyond 32 bits")
        device.dispatch(pipeline, buffers, uniforms, workgroups)


def _widen(storage: Storage) -> None:
    """Upload a narrow type as it is, and widen it on the device. numpy is slow to do that, most of all for float16."""
    array = storage.array
    if array is None or storage.size % 4 or storage.dtype not in (np.float16, np.int8, np.uint8):
        return
    quads = Tensor.of(np.ascontiguousarray(array).reshape(-1).view(f"u{4 * array.itemsize}"))
    y, copies = Tensor((storage.size,), storage.dtype, storage).bits(), (storage.packed, storage.words)
    source, storage.array = shader("widen", dtype=storage.dtype.name), None
    try:
        launch(source, quads.size, {"x": quads}, {"y": y}, quads=["y"], pointwise=True, workgroup_size=256)
    except BaseException:
        storage.release_pages()
        raise
    finally:
        storage.array, storage.rounded, (storage.packed, storage.words) = array, True, copies


def _windows(counts: Sequence[int], whole: int) -> list[int]:
    """How many pages of each tensor to bind at a time. The first `whole` tensors must be bound whole."""
    windows = [*counts[:whole], *[1] * (len(counts) - whole)]
    require(sum(windows) <= MAX_BINDINGS, f"inputs that need more than {MAX_BINDINGS} bindings")
    while sum(windows) < MAX_BINDINGS:
        most_passes = max(range(len(counts)), key=lambda position: counts[position] / windows[position])
        windows[most_passes] += 1
    return windows


def _flatten(values: Mapping[str, Any]) -> tuple[tuple[tuple[str, str, int], ...], list[Any]]:
    """The fields of the uniform struct and their numbers. Sequences go first, where they are aligned."""
    sequences, singles = [], []
    items: list[Any] = []
    numbers = []
    for name, value in values.items():
        if type(value) is int:
            singles.append((name, "i32", 0))
            numbers.append(value)
        elif isinstance(value, Axis):
            sequences.append((name, "vec4i", 0))
            items += value
        elif isinstance(value, (list, tuple, np.ndarray)):
            length = max(1, ceil_div(len(value), SEQUENCE_STEP)) * SEQUENCE_STEP
            sequences.append((name, _scalar_type(value[0]) if len(value) else "i32", length // 4))
            items += [*value, *[0] * (length - len(value))]
        else:
            singles.append((name, _scalar_type(value), 0))
            numbers.append(value.item() if isinstance(value, np.generic) else value)
    return (*sequences, *singles), items + numbers


def _scalar_type(value: object) -> str:
    if isinstance(value, (float, np.floating)):
        return "f32"
    if isinstance(value, (int, np.integer, np.bool_)):
        return "u32" if isinstance(value, np.uint32) else "i32"
    raise TypeError(f"a shader's parameter must be a number or a sequence of numbers, not {type(value).__name__}")


@cache
def _assemble(
    source: str,
    bindings: tuple[tuple[Any, ...], ...],
    input_count: int,
    layout: tuple[tuple[str, str, int], ...],
    workgroup_size: int,
    cooperative: bool,
    arithmetic: str | None,
    binding_bytes: int,
) -> tuple[str, struct.Struct, int]:
    """The whole shader, the packer of its uniforms, and its number of read-only buffers."""
    described = [Binding(*binding) for binding in bindings]
    inputs, outputs = described[:input_count], described[input_count:]
    parameters = [Parameter(*field) for field in layout]
    packer = struct.Struct("<" + "".join(_CODES[field.type] * (field.quads * 4 or 1) for field in parameters))
    require(packer.size <= UNIFORM_BYTES, f"over {UNIFORM_BYTES} bytes of parameters")
    text = interface(source, inputs, outputs, parameters, binding_bytes, workgroup_size, cooperative)
    return with_library(text, arithmetic), packer, sum(binding.window for binding in inputs)
