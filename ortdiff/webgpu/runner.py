"""Run one node with the kernel set."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ortdiff.findings import Placement
from ortdiff.model.graph import Node
from ortdiff.webgpu.context import NativeHalf, current
from ortdiff.webgpu.dtypes import UnsupportedError, is_exact, require
from ortdiff.webgpu.elementwise import round_half
from ortdiff.webgpu.expansion import run_as_function
from ortdiff.webgpu.registry import Kernel, built_in_kernels
from ortdiff.webgpu.strided import strided
from ortdiff.webgpu.tensor import DeviceValue, Tensor, device_tensor, fetch
from ortdiff.webgpu.user_kernels import FOLDED, UserKernels


def run_node(node: Node, inputs: Sequence[DeviceValue], user: UserKernels) -> tuple[list[DeviceValue], Placement]:
    """Raises `UnsupportedError` for what has no kernel."""
    built_in, own = built_in_kernels().find(node.domain, node.op, node.opset), user.find(node)
    folding = own if own and own.fold else built_in
    if folding and (folded := _fold(folding, node, inputs)):
        if own:
            user.did_not_run(own, FOLDED)
        return folded, "host"
    if own is None:
        return _compute(built_in, node, inputs, "guarded")

    half_launches = current().half_launches
    try:
        outputs, placement = _compute(own, node, inputs, "as written")
    except UnsupportedError as refusal:
        user.did_not_run(own, f"a node was refused and ran on the CPU ({refusal})")
        raise
    except Exception:
        user.ran(own)  # and failed, which is a finding
        raise
    is_half = all(any(isinstance(x, Tensor) and x.dtype == np.float16 for x in side) for side in (inputs, outputs))
    user.ran(own, widened=is_half and placement == "target" and current().half_launches == half_launches)
    return outputs, placement


def _compute(
    kernel: Kernel | None, node: Node, inputs: Sequence[DeviceValue], native_half: NativeHalf
) -> tuple[list[DeviceValue], Placement]:
    context = current()
    launches = context.launches
    context.native_half = native_half if kernel and kernel.native_half else None
    context.half_sums = bool(kernel and kernel.half_sums)
    try:
        outputs = _call(kernel, node, inputs) if kernel else _evaluate_in_body(node, inputs)
    finally:
        context.native_half, context.half_sums = None, False
    if kernel and kernel.view:
        return outputs, "host"
    outputs = [_finished(output, inputs) for output in outputs]
    computed = context.launches > launches or not any(isinstance(y, Tensor) and y.size for y in outputs)
    return outputs, "target" if computed else "host"


def _finished(output: DeviceValue, inputs: Sequence[DeviceValue]) -> DeviceValue:
    if isinstance(output, list):
        return [_finish(item, inputs) for item in output]
    return None if output is None else _finish(output, inputs)


def _finish(output: object, inputs: Sequence[DeviceValue]) -> Tensor:
    if not isinstance(output, Tensor):
        raise TypeError(f"a kernel must return a Tensor for each output, not {type(output).__name__}")
    # An op that happens to change nothing is still a copy on the device, and is reported as having run there.
    for value in inputs:
        if isinstance(value, Tensor) and value.storage is output.storage:
            return strided(output, [output.size], [1]).reshape(output.shape)
    return round_half(output)


def _evaluate_in_body(node: Node, inputs: Sequence[DeviceValue]) -> list[DeviceValue]:
    kernel = built_in_kernels().find(node.domain, node.op, node.opset)
    if kernel is None:
        return run_as_function(node, inputs, _evaluate_in_body)
    return _fold(kernel, node, inputs) or _call(kernel, node, inputs)


def _fold(kernel: Kernel, node: Node, inputs: Sequence[DeviceValue]) -> list[DeviceValue] | None:
    """The outputs, if this is arithmetic on shapes and constants that neither reads nor makes a float."""
    if kernel.fold is None:
        return None
    for value in inputs:
        if value is not None and not (isinstance(value, Tensor) and value.static and is_exact(value.dtype)):
            return None
    arrays = [None if value is None else device_tensor(value).numpy() for value in inputs]
    with np.errstate(all="ignore"):
        result = kernel.fold(*arrays, **_keywords(kernel, node))
    if result is None:
        return None
    folded = Tensor.of(result, static=True)
    return [folded] if is_exact(folded.dtype) else None


def _call(kernel: Kernel, node: Node, inputs: Sequence[DeviceValue]) -> list[DeviceValue]:
    arguments: list[Any] = list(inputs)
    while arguments and arguments[-1] is None and not node.inputs[len(arguments) - 1]:
        arguments.pop()
    if len(arguments) > len(kernel.positional):
        require(kernel.takes_any_inputs, f"{node.op} with {len(arguments)} inputs")
    if kernel.host:
        positions = [at for at in kernel.host_positions if at < len(arguments) and arguments[at] is not None]
        if any(arguments[at].storage.array is None for at in positions):
            fetch(arguments[at] for at in positions)
        for at in positions:
            arguments[at] = arguments[at].numpy()

    result = kernel.function(*arguments, **_keywords(kernel, node))
    outputs = list(result) if isinstance(result, tuple) else [result]
    if len(outputs) != len(node.outputs):
        require(not any(node.outputs[len(outputs) :]), f"{node.op} with {len(node.outputs)} outputs")
    outputs += [None] * (len(node.outputs) - len(outputs))
    return [output if name else None for name, output in zip(node.outputs, outputs, strict=False)]


def _keywords(kernel: Kernel, node: Node) -> dict[str, Any]:
    keywords = dict(node.attributes)
    for name, value in keywords.items():
        if name in kernel.host:  # an attribute that later opsets turned into an input
            keywords[name] = np.asarray(value, None if np.size(value) else np.int64)
        elif name not in kernel.parameters:
            require(kernel.takes_any_attributes, f"{node.op} with the attribute {name!r}")
    if "outputs" in kernel.parameters:
        keywords["outputs"] = len(node.outputs)
    if "opset" in kernel.parameters:
        keywords["opset"] = node.opset
    return keywords
