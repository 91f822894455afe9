"""Build the nodes that take the place of one node, or stand before it."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx
import onnx_ir as ir

from ortdiff.model.graph import Array
from ortdiff.repair.draft import RANK, SMALL, Draft, Unfit, set_constant
from ortdiff.repair.schemas import constant, infer, is_op, schema

Operand: TypeAlias = ir.Value | Array | float | Sequence[float] | None

FLOAT16, FLOAT32, INT64 = ir.DataType.FLOAT16, ir.DataType.FLOAT, ir.DataType.INT64
END = 2**31 - 1  # of a Slice; web runtimes read 32 bits of it


def require(condition: object) -> None:
    if not condition:
        raise Unfit


def dtype_of(value: ir.Value) -> ir.DataType:
    if not isinstance(value.type, ir.TensorType):
        raise Unfit(f"the type of {value.name!r} is unknown")
    return value.type.dtype


def rank_of(value: ir.Value) -> int:
    rank: int | None = value.meta.get(RANK) if value.shape is None else len(value.shape)
    if rank is None:
        raise Unfit(f"the rank of {value.name!r} is unknown")
    return rank


def fixed_shape(value: ir.Value) -> list[int]:
    """Of a weight."""
    if value.shape is None or not value.shape.is_static():
        raise Unfit(f"the shape of {value.name!r} is not fixed")
    return list(value.shape.numpy())


def contents(value: ir.Value | None) -> Array | None:
    """Also of a small constant that is cast to float32 when the model loads."""
    cast = value.producer() if value is not None and value.dtype == FLOAT32 else None
    if cast and is_op(cast, "Cast") and (stored := constant(cast.inputs[0])) is not None and stored.size <= SMALL:
        return stored.numpy().astype(np.float32)
    tensor = constant(value)
    return None if tensor is None else tensor.numpy()


def single_number(value: ir.Value | None) -> float | None:
    array = contents(value)
    return float(array.item()) if array is not None and array.size == 1 else None


class Edit:
    """New nodes go before `node`, and are named after it.

    Sizes are always read when the model runs. A runtime folds that arithmetic away where shapes are fixed.
    """

    def __init__(self, draft: Draft, node: ir.Node) -> None:
        assert node.graph is not None
        self.draft, self.node, self._graph = draft, node, node.graph

    def expect(self, *ops: str) -> None:
        require(self.node.op_type in ops)

    def optional(self, position: int) -> ir.Value | None:
        return self.node.inputs[position] if position < len(self.node.inputs) else None

    def input(self, position: int = 0) -> ir.Value:
        if (value := self.optional(position)) is None:
            raise Unfit
        return value

    def setting(self, name: str, default: Any = None) -> Any:
        """An attribute, or the constant input that it has become in later opsets."""
        if name in self.node.attributes:
            return self.node.attributes[name].value
        definition = schema(self.node.op_type, self.draft.opset, self.node.domain)
        for position, parameter in enumerate(definition.inputs if definition else ()):
            if parameter.name == name and (value := self.optional(position)):
                if (array := contents(value)) is None:
                    raise Unfit(f"{name} is computed")
                return array.tolist()
        return default

    def __call__(self, op: str, *operands: Operand, **settings: Any) -> ir.Value:
        return self.add(op, operands, settings)[0]

    def add(
        self, op: str, operands: Sequence[Operand], settings: dict[str, Any], outputs: int = 1, domain: str = ""
    ) -> Sequence[ir.Value]:
        """A float takes the type of the first tensor; a setting becomes an input where this opset has it so."""
        definition = schema(op, self.draft.opset, domain)
        require(definition or op == self.node.op_type)
        given, attributes = list(operands), dict(settings)
        for position, parameter in enumerate(definition.inputs if definition else ()):
            if parameter.name in attributes:
                given += [None] * (position + 1 - len(given))
                given[position] = attributes.pop(parameter.name)
        if definition:
            require(len(given) <= definition.max_input and all(name in definition.attributes for name in attributes))
            require(not any(isinstance(value, ir.Value) for value in attributes.values()))
        tensors = [value for value in given if isinstance(value, ir.Value) and value.dtype != ir.DataType.BOOL]
        inputs = [None if operand is None else self.value(operand, *tensors[:1]) for operand in given]
        node = self._insert(ir.node(op, inputs, attributes, domain=domain, num_outputs=outputs))
        infer(node, self.draft.opset)
        return node.outputs

    def again(self, *operands: Operand, **changes: Any) -> ir.Value:
        """The same op on other inputs. A change to None removes that attribute."""
        require(not any(output.uses() or output.is_graph_output() for output in self.node.outputs[1:]))
        merged = {**self.node.attributes, **changes}
        settings = {name: value for name, value in merged.items() if value is not None}
        return self.add(self.node.op_type, operands, settings, domain=self.node.domain)[0]

    def value(self, operand: Operand, like: ir.Value | None = None) -> ir.Value:
        if isinstance(operand, ir.Value):
            return operand
        array = np.asarray(operand)
        if not isinstance(operand, np.ndarray | np.generic):
            is_float = array.dtype.kind == "f" and array.size and like is not None
            array = array.astype(dtype_of(like).numpy() if is_float and like else np.int64)
        if array.size <= SMALL:
            output = self._insert(ir.node("Constant", [])).outputs[0]
            set_constant(output, array)
        else:
            output = ir.Value(name=self.draft.fresh_name(f"{self.node.name}/weight"))
            set_constant(output, array)
            self._graph.register_initializer(output)
        return output

    def cast(self, value: ir.Value, dtype: ir.DataType) -> ir.Value:
        return value if value.dtype == dtype else self("Cast", value, to=int(dtype))

    def sizes(self, value: ir.Value, axes: int | Sequence[int]) -> ir.Value:
        """A scalar for one axis, and a vector for a list of them."""
        return self("Gather", self("Shape", value), axes if isinstance(axes, int) else list(axes))

    def size(self, value: ir.Value, axes: Sequence[int]) -> ir.Value:
        """Of these axes together, as a vector of one."""
        return self("ReduceProd", self.sizes(value, axes)) if axes else self.value([1])

    def axes_from(self, first: int) -> list[int]:
        """Of the node's input. Counted from the end they need no rank, which may depend on the input."""
        return list(range(first, 0 if first < 0 else rank_of(self.input())))

    def reshape(self, value: ir.Value, shape: ir.Value) -> ir.Value:
        """To a shape in which a zero is a zero. Reshape takes it for the input's own size, unless it is told."""
        if self.draft.opset >= 14:
            return self("Reshape", value, shape, allowzero=1)
        # An empty tensor becomes a single element, which any shape can expand.
        size = self("Reshape", self("Size", value), [1])
        is_empty = self("Equal", size, 0)
        flat = self.vector(self("Reshape", value, [-1]), self.cast(self.value([0]), dtype_of(value)))
        some = self("Slice", flat, starts=[0], ends=self("Add", size, self.cast(is_empty, INT64)))
        return self("Expand", self("Reshape", some, self("Where", is_empty, 1, shape)), shape)

    def copy(self, value: ir.Value) -> ir.Value:
        """Of floats. The optimiser removes an Identity, and a Mul by one."""
        return self("Neg", self("Neg", value))

    def vector(self, *parts: ir.Value | Sequence[int]) -> ir.Value:
        return self("Concat", *(part for part in parts if isinstance(part, ir.Value) or len(part)), axis=0)

    def feed(self, position: int, value: ir.Value) -> None:
        """The node stays, and reads this."""
        old = self.node.inputs[position]
        self.node.replace_input_with(position, value)
        self.draft.discard([old])

    def finish(self, *results: ir.Value) -> None:
        """The node goes, and these take the names and readers of its outputs."""
        outputs = self.node.outputs
        require(not any(output.uses() or output.is_graph_output() for output in outputs[len(results) :]))
        for old, result in zip(outputs, results, strict=False):
            is_own = (maker := result.producer()) and (maker.name or "").startswith(f"{self.node.name}/")
            new = result if is_own and not result.is_graph_output() and not result.meta else self("Identity", result)
            name, old.name = old.name, self.draft.fresh_name(f"{old.name}/replaced")
            if name:
                new.name, new.type, new.shape, new.doc_string = name, old.type, old.shape, old.doc_string
                new.meta.update(old.meta)
                new.metadata_props.update(old.metadata_props)
                old.replace_all_uses_with(new, replace_graph_outputs=True)
        self.draft.discard(outputs[:1])

    def paste(self, protos: Sequence[onnx.NodeProto], known: dict[str, ir.Value]) -> None:
        """Add nodes that read `known` values by name. Their outputs are entered there."""
        for proto in protos:
            require(not any(attribute.HasField("g") for attribute in proto.attribute))
            settings = {attribute.name: ir.serde.deserialize_attribute(attribute) for attribute in proto.attribute}
            operands = [known[name] if name else None for name in proto.input]
            if proto.op_type == "Constant":
                stored = next(iter(settings.values()))
                kind = np.float32 if "float" in stored.name else np.int64
                array = stored.value.numpy() if stored.name == "value" else np.array(stored.value, kind)
                results: Sequence[ir.Value] = [self.value(array)]
            elif proto.op_type == "CastLike":
                results = [self.cast(known[proto.input[0]], dtype_of(known[proto.input[1]]))]
            else:
                results = self.add(proto.op_type, operands, settings, len(proto.output), proto.domain)
            known.update(zip(proto.output, results, strict=True))

    def _insert(self, node: ir.Node) -> ir.Node:
        node.name = self.draft.fresh_name(f"{self.node.name}/{node.op_type}")
        for position, output in enumerate(node.outputs):
            output.name = self.draft.fresh_name(f"{node.name}_output_{position}")
        self._graph.insert_before(self.node, node)
        self.draft.nodes[node.name] = node
        return node
