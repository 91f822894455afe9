"""The WGSL kernel set behind the `onnx.backend` API. What it cannot run raises; nothing falls back to the CPU."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend.base import Backend, BackendRep, namedtupledict

from ortdiff.errors import OrtdiffError
from ortdiff.findings import Placement
from ortdiff.model.graph import Array, Value, tensor
from ortdiff.model.load import ModelSource, load_model
from ortdiff.model.slicing import with_overrides
from ortdiff.observe.execute import run_unoptimised
from ortdiff.targets.base import TargetSettings
from ortdiff.targets.wgpu import WgpuTarget


class PreparedModel(BackendRep):
    def __init__(self, model: ModelSource, settings: TargetSettings) -> None:
        self._model = load_model(model)
        self.target = WgpuTarget(settings, fallback=False)
        self.placement: dict[int, Placement] = {}  # where each node of the last run ran

    def run(self, inputs: Sequence[Any] | Mapping[str, Any] | Array, **kwargs: Any) -> tuple[Any, ...]:
        graph = self._model.graph
        if not isinstance(inputs, Mapping):
            values = [inputs] if isinstance(inputs, np.ndarray) else inputs
            inputs = dict(zip((*graph.inputs, *self._model.overridable), values, strict=False))
        if missing := [name for name in graph.inputs if name not in inputs]:
            raise OrtdiffError(f"missing inputs: {', '.join(missing)}")
        feeds = {name: _plain(value) for name, value in inputs.items()}
        model = with_overrides(self._model, feeds)
        results: dict[str, Value] = {**model.constants, **feeds}
        self.placement = run_unoptimised(model, self.target, graph.nodes, results, graph.outputs)
        outputs: list[Any] = [results[name] for name in graph.outputs]
        return namedtupledict("Outputs", graph.outputs)(*outputs)


class WebGpuBackend(Backend):
    @classmethod
    def prepare(cls, model: ModelSource, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        """Takes the keywords `adapter`, `arithmetic` and `kernels`."""
        settings = {key: kwargs[key] for key in ("adapter", "arithmetic", "kernels") if key in kwargs}
        return PreparedModel(model, TargetSettings(**settings))

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...] | None:
        graph = onnx.GraphProto(node=[node])
        graph.input.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(node.input) if name)
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in node.output if name)
        opsets = {"": kwargs.get("opset_version", onnx.defs.onnx_opset_version())}
        opsets.setdefault(node.domain, 1)
        imports = [onnx.helper.make_opsetid(domain, version) for domain, version in opsets.items()]
        feeds = dict(zip(filter(None, node.input), inputs, strict=True))
        return cls.prepare(onnx.ModelProto(graph=graph, opset_import=imports), device, **kwargs).run(feeds)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """The API has no name for WebGPU; "CPU" is where inputs and outputs live."""
        return device == "CPU"


def _plain(value: Any) -> Value:
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    if isinstance(value, list):
        return [tensor(_plain(item)) for item in value]
    return None if value is None else np.asarray(value, order="C")


prepare = WebGpuBackend.prepare
run_model = WebGpuBackend.run_model
run_node = WebGpuBackend.run_node
supports_device = WebGpuBackend.supports_device
is_compatible = WebGpuBackend.is_compatible
