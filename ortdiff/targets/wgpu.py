"""ortdiff's own WGSL kernel set as a target."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from ortdiff.findings import Placement
from ortdiff.model.graph import Model, Node, Value
from ortdiff.model.piece import Piece
from ortdiff.targets.base import Adapter, Capabilities, Outcome, Target, TargetSettings
from ortdiff.webgpu.adapters import choose_adapter
from ortdiff.webgpu.constants import Constants
from ortdiff.webgpu.context import Context
from ortdiff.webgpu.device import open_device
from ortdiff.webgpu.dtypes import UnsupportedError
from ortdiff.webgpu.runner import run_node
from ortdiff.webgpu.tensor import DeviceValue, Tensor, fetch
from ortdiff.webgpu.user_kernels import UserKernels

MAX_REFUSALS_NOTED = 3


class WgpuTarget(Target):
    """With `fallback`, a node that has no kernel runs on the CPU; without, it is an error."""

    name = "wgpu"

    def __init__(self, settings: TargetSettings, fallback: bool = True) -> None:
        self.settings = settings
        self._user = UserKernels(settings.kernels)
        # A user's own code stays in the main thread, where a debugger and Ctrl-C reach it.
        self.capabilities = Capabilities(is_runtime=False, runs_ahead=not settings.kernels)
        self._adapter = choose_adapter(settings.adapter)
        self.description = str(self._adapter)
        self._context = Context(open_device(self._adapter), settings.arithmetic)
        self._fallback = fallback
        self._static: set[str] = set()  # tensors of earlier pieces that came from shapes and constants alone
        self._constants = Constants()
        self._refusals: Counter[str] = Counter()
        self._used_half = False

    @property
    def adapter(self) -> Adapter:
        return Adapter(self._adapter.name, self._adapter.has_f16, self._adapter.is_software)

    def run(self, piece: Piece, feeds: Mapping[str, Value]) -> Outcome:
        outcome = Outcome()
        with self._context.active():
            values: dict[str, DeviceValue] = {**self._constants.tensors(piece.constants)}
            values |= {name: _to_device(feeds[name], name in self._static) for name in piece.inputs}
            wanted = set(piece.wanted)
            last_readers = {name: node for node in piece.nodes for name in (*node.inputs, *node.outputs)}
            for node in piece.nodes:
                try:
                    outcome.placement[node.index] = self._step(node, values, piece)
                except Exception as error:  # a user's kernel may raise anything
                    outcome.error, outcome.failed_node = _describe(error), node.index
                    break
                for name in (*node.inputs, *node.outputs):
                    if name not in wanted and last_readers[name] is node:
                        values.pop(name, None)
            try:
                ready = [name for name in piece.wanted if name in values]
                outcome.tensors = dict(zip(ready, _to_host([values[name] for name in ready]), strict=True))
            except Exception as error:  # the device reports some failures only when its work is submitted
                outcome.error = outcome.error or _describe(error)
        return outcome

    def admit(self, model: Model) -> None:
        """What was noted of an earlier model does not hold for this one."""
        self._static, self._refusals, self._used_half = set(), Counter(), False

    def notes(self) -> list[str]:
        notes = []
        if self._used_half and self._adapter.has_f16 and not self._context.arithmetic:
            notes.append("float16 arithmetic is native (shader-f16); longer ops work in float32 and round once.")
        elif self._used_half:
            notes.append("float16 is emulated: each op works in float32, and its result is rounded to float16.")
        notes += self._user.notes()
        if self._refusals:
            reasons = [reason for reason, _ in self._refusals.most_common(MAX_REFUSALS_NOTED)]
            notes.append(f"Why nodes ran on the CPU: {'; '.join(reasons)}.")
        return notes

    def require_exercised(self) -> None:
        """Raises `OrtdiffError` if none of the kernels in one of the user's files has run."""
        self._user.require_exercised()

    def reset(self) -> None:
        self._constants = Constants()

    def close(self) -> None:
        self.reset()
        with self._context.active():
            self._context.device.submit()  # which lets go of surplus buffers

    def _step(self, node: Node, values: dict[str, DeviceValue], piece: Piece) -> Placement:
        inputs = [values[name] if name else None for name in node.inputs]
        try:
            outputs, placement = run_node(node, inputs, self._user)
        except UnsupportedError as refusal:
            if not self._fallback:
                raise
            self._refusals[str(refusal)] += 1
            outputs, placement = _run_on_cpu(node, inputs, piece), "cpu"
        for name, value in zip(node.outputs, outputs, strict=False):
            values[name] = value
            if isinstance(value, Tensor) and value.static:
                self._static.add(name)
            else:
                self._static.discard(name)
                self._used_half |= placement == "target" and isinstance(value, Tensor) and value.dtype == np.float16
        return placement


def _run_on_cpu(node: Node, inputs: Sequence[DeviceValue], piece: Piece) -> list[DeviceValue]:
    from ortdiff.targets.reference import Reference  # only a fallback needs ONNX Runtime

    return [_to_device(value) for value in Reference(piece.opsets, widen=False).run(node, _to_host(inputs))]


def _to_device(value: Value, static: bool = False) -> DeviceValue:
    if isinstance(value, list):
        return [Tensor.of(item) for item in value]
    return None if value is None else Tensor.of(value, static=static)


def _to_host(values: Sequence[DeviceValue]) -> list[Value]:
    fetch(tensor for value in values for tensor in ([value] if isinstance(value, Tensor) else value or ()))
    return [_host_value(value) for value in values]


def _host_value(value: DeviceValue) -> Value:
    if isinstance(value, list):
        return [np.asarray(item.numpy(), order="C") for item in value]
    return None if value is None else np.asarray(value.numpy(), order="C")


def _describe(error: Exception) -> str:
    return str(error) if isinstance(error, UnsupportedError) else f"{type(error).__name__}: {error}".strip()
