"""A model as the rest of ortdiff sees it.

Local functions are inlined, every tensor name and node name is unique across all scopes, and all initializers and
Constant values live in one table of arrays.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
from numpy.typing import NDArray

from ortdiff.evidence import Mistyped

Array: TypeAlias = NDArray[Any]
Value: TypeAlias = Array | list[Array] | None  # a tensor, a sequence, or an empty optional or omitted input


@dataclass(eq=False)
class Node:
    """One operation. `index` identifies it within its model; an omitted input or output is an empty name."""

    index: int
    name: str
    op: str
    domain: str  # empty for ai.onnx
    opset: int
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attribute_protos: tuple[onnx.AttributeProto, ...] = ()  # all but the subgraphs
    subgraphs: Mapping[str, "Graph"] = field(default_factory=dict)
    scope: str = ""  # the enclosing branches, bodies and function calls

    @cached_property
    def attributes(self) -> dict[str, Any]:
        """The attributes that the model sets, as Python values: str for strings, arrays for tensors."""
        return {proto.name: _python_value(onnx.helper.get_attribute_value(proto)) for proto in self.attribute_protos}

    @cached_property
    def signature(self) -> tuple[object, ...]:
        """Equal for nodes that compute the same function of their inputs."""
        attributes = tuple(proto.SerializeToString() for proto in self.attribute_protos)
        return self.domain, self.op, self.opset, attributes, tuple(map(bool, self.outputs))

    @cached_property
    def reads(self) -> tuple[str, ...]:
        """The inputs that are present, and what the subgraphs capture from outside."""
        captured = (name for graph in self.subgraphs.values() for name in graph.captured)
        return tuple(dict.fromkeys(name for name in (*self.inputs, *captured) if name))

    @cached_property
    def writes(self) -> tuple[str, ...]:
        return tuple(name for name in self.outputs if name)

    def inner_nodes(self) -> Iterator["Node"]:
        """Those of its subgraphs, at any depth."""
        for graph in self.subgraphs.values():
            yield from graph.all_nodes()


@dataclass(eq=False)
class Graph:
    nodes: list[Node]  # in execution order
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]

    @cached_property
    def captured(self) -> tuple[str, ...]:
        """The names that are read here and defined elsewhere, initializers included."""
        return tuple(name for name in free_names(self.nodes, self.outputs) if name not in self.inputs)

    def all_nodes(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            yield from node.inner_nodes()


@dataclass(frozen=True)
class Stated:
    """What a runtime may refuse in the file, and a model that is rebuilt from the graph no longer shows."""

    ir_version: int | None = None  # 0 where the file has none
    opsets: Mapping[str, int] = field(default_factory=dict)  # those that no node uses too
    repeated_names: tuple[str, ...] = ()  # that several nodes of one graph have
    mistyped: tuple[Mistyped, ...] = ()  # the graph has the Casts that these lack


@dataclass(eq=False)
class Model:
    graph: Graph  # its inputs are those without an initializer
    constants: dict[str, Array]  # read-only; a Constant node stays in its graph and its value is here
    opsets: dict[str, int]
    declared: dict[str, onnx.ValueInfoProto]  # the types and shapes that the file states
    overridable: tuple[str, ...] = ()  # graph inputs that have an initializer as their default
    own_names: dict[str, str] = field(default_factory=dict)  # of the tensors that were renamed to be unique
    path: Path | None = None
    stated: Stated = Stated()

    @cached_property
    def producers(self) -> dict[str, Node]:
        return {name: node for node in self.graph.all_nodes() for name in node.writes}


def tensor(value: Value) -> Array:
    """For a value that the op's definition makes a tensor."""
    if not isinstance(value, np.ndarray):
        raise TypeError(f"expected a tensor, not {type(value).__name__}")
    return value


def free_names(nodes: Iterable[Node], wanted: Iterable[str] = ()) -> list[str]:
    """What must be supplied to run `nodes` and obtain `wanted`."""
    defined: set[str] = set()
    free: dict[str, None] = {}
    for node in nodes:
        free.update((name, None) for name in node.reads if name not in defined)
        defined.update(node.writes)
    free.update((name, None) for name in wanted if name not in defined)
    return list(free)


def _python_value(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, onnx.TensorProto):
        return np.asarray(onnx.numpy_helper.to_array(value))
    if isinstance(value, list):
        return [_python_value(item) for item in value]
    return value
