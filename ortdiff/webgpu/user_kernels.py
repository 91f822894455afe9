"""What became of the kernels in the user's files: which ran, and why the others did not."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from ortdiff.errors import OrtdiffError
from ortdiff.model.graph import Node
from ortdiff.text import closest, listed
from ortdiff.webgpu.registry import Kernel, load_kernels

FOLDED = "its nodes hold only integer arithmetic on shapes and constants, which is folded on the host"


class UserKernels:
    def __init__(self, paths: Iterable[Path]) -> None:
        self.registry = load_kernels(paths)
        self._seen: set[tuple[str, str, int]] = set()  # the domain, op and opset of every node
        self._ran: set[Kernel] = set()
        self._widened: set[Kernel] = set()  # which computed a float16 node in f32
        self._obstacles: defaultdict[Kernel, dict[str, None]] = defaultdict(dict)

    def find(self, node: Node) -> Kernel | None:
        key = node.domain, node.op, node.opset
        self._seen.add(key)
        return self.registry.find(*key)

    def ran(self, kernel: Kernel, *, widened: bool = False) -> None:
        self._ran.add(kernel)
        if widened:
            self._widened.add(kernel)

    def did_not_run(self, kernel: Kernel, reason: str) -> None:
        self._obstacles[kernel][reason] = None

    def require_exercised(self) -> None:
        for path, kernels in self.registry.files.items():
            if self._ran.isdisjoint(kernels):
                reasons = dict.fromkeys(f"{kernel.name}: {self._why_not(kernel)}" for kernel in kernels)
                raise OrtdiffError(f"no kernel of {path} ran, so it was not checked. {'; '.join(reasons)}")

    def notes(self) -> list[str]:
        notes = []
        if self._ran:
            notes.append(f"Your own kernels ran for {_names(self._ran)}.")
        if self._widened:
            notes.append(
                f"On float16 nodes your kernels for {_names(self._widened)} computed in float32, which hides overflow "
                "inside them. To compute in float16, give @op native_half=True or write f16 in the shader."
            )
        served = {(kernel.domain, kernel.name) for kernel in self._ran}
        for kernel in (kernel for kernels in self.registry.files.values() for kernel in kernels):
            if (kernel.domain, kernel.name) not in served:
                notes.append(f"Your kernel for {kernel.name} did not run: {self._why_not(kernel)}.")
            elif refusals := [reason for reason in self._obstacles[kernel] if reason != FOLDED]:
                notes.append(f"Your kernel for {kernel.name} did not run on every node: {listed(refusals, 2)}.")
        return list(dict.fromkeys(notes))

    def _why_not(self, kernel: Kernel) -> str:
        if self._obstacles[kernel]:
            return listed([*self._obstacles[kernel]], 2)
        namesakes = sorted((domain, opset) for domain, name, opset in self._seen if name == kernel.name)
        if not namesakes:
            return f"no node that ran has this op{closest(kernel.name, {name for _, name, _ in self._seen})}"
        opsets = [opset for domain, opset in namesakes if domain == kernel.domain]
        if not opsets:
            own, theirs = kernel.domain or "ai.onnx", namesakes[0][0] or "ai.onnx"
            return f"it is for the domain {own}, and the model's is {theirs}"
        if opsets[-1] < kernel.since:
            return f"it serves opset {kernel.since} and later, and the model has opset {opsets[-1]}"
        return f"another of your kernels serves this op at opset {opsets[-1]}"


def _names(kernels: Iterable[Kernel]) -> str:
    return ", ".join(sorted({kernel.name for kernel in kernels}))
