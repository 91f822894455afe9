"""Write a grafted model in the manner of its variant's file."""

from pathlib import Path

import onnx

from ortdiff.model.export import INLINE_BYTES, node_proto
from ortdiff.model.graph import Model
from ortdiff.repair.draft import Draft
from ortdiff.repair.restore_graft import weight_bytes
from ortdiff.repair.store import Original, without_weights

_MOST_INLINE = int(0.95 * onnx.checker.MAXIMUM_PROTOBUF)  # bytes of weights; the nodes need room too


class Variant(Original):
    def save_graft(self, model: Model, output: Path) -> None:
        """It keeps the variant's metadata. Its weights are external if the variant's were, or if they must be."""
        if not self._locations and weight_bytes(model.constants.values()) > _MOST_INLINE:
            self._locations.append(f"{self.path.name}_data")
        del self._locations[1:]
        proto, graph = without_weights(self.path), model.graph
        proto.ClearField("functions")
        for name in ("node", "initializer", "sparse_initializer", "value_info", "output", "quantization_annotation"):
            proto.graph.ClearField(name)
        proto.ir_version = max(proto.ir_version, 4)  # before that, every initializer had to be an input
        proto.graph.node.extend(node_proto(node, model.declared) for node in graph.nodes)
        proto.graph.output.extend(model.declared.get(name) or onnx.ValueInfoProto(name=name) for name in graph.outputs)
        inner = (name for node in graph.nodes for name in node.writes if name not in graph.outputs)
        proto.graph.value_info.extend(model.declared[name] for name in inner if name in model.declared)
        for name, array in model.constants.items():
            kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            tensor = proto.graph.initializer.add(name=name, dims=array.shape, data_type=kind)
            if self._locations and array.nbytes > INLINE_BYTES:
                tensor.data_location = onnx.TensorProto.EXTERNAL
                tensor.external_data.add(key="location", value=self._locations[0])
        self.save(Draft.of(proto, model), output)
