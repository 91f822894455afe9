"""Move nodes between float16 and float32, with a Cast wherever the two then meet and nowhere else."""

from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from ortdiff.model.graph import Array
from ortdiff.repair.draft import OWN_NAME, Draft
from ortdiff.repair.edit import FLOAT16, FLOAT32, Edit
from ortdiff.repair.schemas import Signature, is_op, subgraphs

_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "precision")
_ANY_TYPE = ("Cast", "Shape", "Size")  # their result does not depend on the type of their input


def float_type(value: ir.Value | None) -> ir.DataType | None:
    is_tensor = value is not None and isinstance(value.type, ir.TensorType)
    return value.dtype if value is not None and is_tensor and value.dtype in (FLOAT16, FLOAT32) else None


def uses_type(node: ir.Node, dtype: ir.DataType) -> bool:
    return any(float_type(value) == dtype for value in (*node.inputs, *node.outputs))


def can_retype(node: ir.Node, dtype: ir.DataType, opset: int) -> bool:
    if subgraphs(node) or is_op(node, "Constant", "BitCast"):
        return False
    values = [value for value in (*node.inputs, *node.outputs) if value is not None and value.name]
    if not all(isinstance(value.type, ir.TensorType) for value in values):
        return False
    is_stated = is_op(node, "ConstantOfShape") or any(name in node.attributes for name in _TYPE_ATTRIBUTES)
    if not is_stated and not any(map(float_type, node.inputs)):
        return False
    signature = Signature(node, opset)
    pairs = zip((*signature.outputs, *signature.inputs), (*node.outputs, *node.inputs), strict=True)
    main = next((parameter for parameter, value in pairs if float_type(value)), None)
    return main is not None and signature.allows(main, dtype)


def read_types(draft: Draft) -> dict[ir.Value, ir.DataType]:
    """The type in which each float tensor is read now, which its readers must go on getting."""
    return {value: dtype for value in draft.values() if (dtype := float_type(value))}


class Retyping:
    def __init__(
        self, draft: Draft, nodes: Collection[ir.Node], dtype: ir.DataType, before: dict[ir.Value, ir.DataType]
    ) -> None:
        self._draft, self._nodes, self._dtype, self._before = draft, nodes, dtype, before
        self._casts: dict[tuple[ir.Graph | None, ir.Value, ir.DataType], ir.Value] = {}
        self._bypassed: list[ir.Value] = []

    def run(self, graph: ir.Graph | None = None) -> None:
        """Its outputs keep their types."""
        graph = self._draft.model.graph if graph is None else graph
        self._graph(graph)
        for position, output in enumerate(list(graph.outputs)):
            self._return(graph, position, self._before.get(output))
        self._draft.discard(self._bypassed)

    def _graph(self, graph: ir.Graph) -> None:
        for node in list(graph):
            if is_op(node, "If"):
                self._branches(node)
            elif is_op(node, "Loop") or (is_op(node, "Scan") and self._draft.opset > 8):
                self._loop(node)
            else:
                self._node(node)
                for body in subgraphs(node):
                    self.run(body)

    def _node(self, node: ir.Node) -> None:
        signature = Signature(node, self._draft.opset) if node in self._nodes else None
        for position, value in enumerate(node.inputs):
            if value in self._before and not is_op(node, *_ANY_TYPE):
                is_region = is_op(node, "Resize") and position == 1 and self._dtype == FLOAT16
                moves = signature and not is_region and signature.allows(signature.inputs[position], self._dtype)
                self._read(node, position, self._dtype if moves else self._before[value], bool(moves))
            elif value in self._before and is_op(node, "Cast") and float_type(node.outputs[0]) != FLOAT16:
                source = _before_casts(value) if self._is_changed(_before_casts(value)) else value
                self._bypassed.append(value)
                node.replace_input_with(0, source)
        if signature is None:
            return
        for parameter, output in zip(signature.outputs, node.outputs, strict=True):
            if float_type(output) and signature.allows(parameter, self._dtype):
                output.type = ir.TensorType(self._dtype)
        for name, attribute in list(node.attributes.items()):
            if name in _TYPE_ATTRIBUTES and attribute.value in (FLOAT16, FLOAT32):
                node.attributes[name] = ir.AttrInt64(name, int(self._dtype))
            elif attribute.type == ir.AttributeType.TENSOR and attribute.value.dtype in (FLOAT16, FLOAT32):
                node.attributes[name] = ir.AttrTensor(name, ir.tensor(stored_as(attribute.value.numpy(), self._dtype)))
        if is_op(node, "ConstantOfShape") and "value" not in node.attributes:
            node.attributes["value"] = ir.AttrTensor("value", ir.tensor([0], dtype=self._dtype))

    def _branches(self, node: ir.Node) -> None:
        for branch in (branches := subgraphs(node)):
            self._graph(branch)
        for position, output in enumerate(node.outputs):
            if output in self._before:
                results = [_before_casts(branch.outputs[position]) for branch in branches]
                is_wide = any(result.dtype == FLOAT32 and self._is_changed(result) for result in results)
                is_wide |= any(branch.outputs[position].dtype == FLOAT32 for branch in branches)
                output.type = ir.TensorType(FLOAT32 if is_wide else FLOAT16)
                for branch in branches:
                    self._return(branch, position, output.dtype)

    def _loop(self, node: ir.Node) -> None:
        """What a Loop or Scan carries or collects becomes float32 with the node that computes it, never float16."""
        body = subgraphs(node)[0]
        results = list(body.outputs)[-len(node.outputs) :]
        first = 2 if is_op(node, "Loop") else 0
        carried = len(node.inputs) - first - node.attributes.get_int("num_scan_inputs", 0)
        for position, result in enumerate(results):
            if self._dtype == FLOAT32 and result in self._before and _before_casts(result).producer() in self._nodes:
                node.outputs[position].type = ir.TensorType(FLOAT32)
                if position < carried:
                    body.inputs[first + position].type = ir.TensorType(FLOAT32)
        for position, value in enumerate(node.inputs):
            if value in self._before:
                self._read(node, position, float_type(body.inputs[position]) or self._before[value], False)
        self._graph(body)
        for position, output in enumerate(node.outputs, len(body.outputs) - len(results)):
            self._return(body, position, float_type(output))

    def _is_changed(self, value: ir.Value) -> bool:
        return self._before.get(value) != value.dtype

    def _read(self, node: ir.Node, position: int, dtype: ir.DataType, has_moved: bool) -> None:
        value = node.inputs[position]
        assert value is not None
        source = _before_casts(value)
        if value.dtype == dtype and not ((has_moved or self._is_changed(source)) and source.dtype == dtype):
            return
        key = node.graph, source, dtype
        if key not in self._casts:
            self._casts[key] = Edit(self._draft, node).cast(source, dtype)
        node.replace_input_with(position, self._casts[key])
        self._bypassed.append(value)

    def _return(self, graph: ir.Graph, position: int, dtype: ir.DataType | None) -> None:
        """The output keeps its name, and gets this type."""
        output = graph.outputs[position]
        if dtype is None or output.dtype == dtype:
            return
        name = output.name
        cast = ir.node("Cast", [_before_casts(output)], {"to": int(dtype)}, name=self._draft.fresh_name(f"{name}/Cast"))
        result = cast.outputs[0]
        if output.is_graph_input():
            result.name = self._draft.fresh_name(f"{name}/{dtype.numpy().name}")
        else:
            output.name = self._draft.fresh_name(f"{name}/{output.dtype.numpy().name if output.dtype else ''}")
            result.name, result.doc_string = name, output.doc_string
            result.meta[OWN_NAME] = output.meta.pop(OWN_NAME, None)
            result.metadata_props.update(output.metadata_props)
        result.type, result.shape = ir.TensorType(dtype), output.shape
        graph.append(cast)
        self._draft.nodes[cast.name or ""] = cast
        graph.outputs[position] = result
        self._bypassed.append(output)


def _before_casts(value: ir.Value) -> ir.Value:
    """Casts between float16 and float32 can only lose something."""
    while (cast := value.producer()) and is_op(cast, "Cast") and float_type(value) and float_type(cast.inputs[0]):
        assert cast.inputs[0] is not None
        value = cast.inputs[0]
    return value


def stored_as(array: Array, dtype: ir.DataType) -> Array:
    """A finite number stays finite, so that a mask of -3.4e38 times zero is still zero."""
    largest = np.finfo(dtype.numpy()).max
    with np.errstate(over="ignore"):
        result = np.array(array, dtype.numpy())
    overflowed = np.isinf(result) & np.isfinite(array)
    result[overflowed] = np.copysign(largest, array[overflowed])
    return result
