"""A variant with some of its stretches taken from the model that it was made from."""

from collections import ChainMap
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count

import numpy as np
import onnx

from ortdiff.model.graph import Array, Graph, Model, Node, free_names
from ortdiff.model.piece import is_constant

_TYPES = {True: onnx.TensorProto.FLOAT16, False: onnx.TensorProto.FLOAT}


@dataclass(frozen=True, eq=False)
class Part:
    """What can be restored by itself: the original's way to a tensor that the variant has too."""

    nodes: Sequence[Node]  # of the original
    ends: Mapping[str, str]  # its names: the variant's
    bytes: int  # by which the variant grows


@dataclass(frozen=True)
class Pairing:
    """The two models, and which tensor of the original is which of the variant."""

    original: Model
    variant: Model
    names: Mapping[str, str]
    casts: Mapping[str, bool]  # the tensors that are float16 in just one of them: whether that is the variant


def grafted(pairing: Pairing, parts: Collection[Part]) -> Model:
    return _Graft(pairing, parts).model()


def weight_bytes(arrays: Iterable[Array]) -> int:
    """As a file stores them."""
    return sum(array.nbytes // (2 if "int4" in array.dtype.name else 1) for array in arrays)


class _Graft:
    def __init__(self, pairing: Pairing, parts: Collection[Part]) -> None:
        self._pairing, variant = pairing, pairing.variant
        self._parts = {own: part for part in parts for own in part.ends.values()}
        self._constants, self._declared = dict(variant.constants), dict(variant.declared)
        self._weights: dict[str, str] = {}  # the original's that were taken: their names here
        nodes = list(variant.graph.all_nodes())
        inner = (name for node in nodes for graph in node.subgraphs.values() for name in graph.inputs)
        self._taken = {*variant.producers, *variant.constants, *variant.graph.inputs, *inner}
        self._indices = count(max(node.index for node in nodes) + 1)

    def model(self) -> Model:
        original, variant = self._pairing.original, self._pairing.variant
        graph = _with_unique_names(_pruned(self._graph(variant.graph, ChainMap())), set())
        read = {*graph.captured, *variant.overridable}
        constants = {name: array for name, array in self._constants.items() if name in read}
        opsets = {
            node.domain: original.opsets[node.domain] for node in graph.all_nodes() if node.domain not in variant.opsets
        }
        return replace(
            variant, graph=graph, constants=constants, opsets=variant.opsets | opsets, declared=self._declared
        )

    def _graph(self, graph: Graph, known: ChainMap[str, str]) -> Graph:
        """`known` are the original's tensors that have been made, in its own types, by their names here."""
        nodes: list[Node] = []
        for node in graph.nodes:
            for part in dict.fromkeys(self._parts[name] for name in node.writes if name in self._parts):
                nodes += self._part(part, known) if part.nodes[-1].writes[0] not in known else ()
            if node.subgraphs or not self._parts.keys().isdisjoint(node.writes):
                outputs = tuple(self._fresh(name) if name in self._parts else name for name in node.outputs)
                bodies = {key: self._graph(body, known.new_child()) for key, body in node.subgraphs.items()}
                node = replace(node, outputs=outputs, subgraphs=bodies)
            nodes += [] if is_constant(node) else [node]
        return Graph(nodes, graph.inputs, graph.outputs)

    def _part(self, part: Part, known: ChainMap[str, str]) -> Iterator[Node]:
        names, casts = self._pairing.names, self._pairing.casts
        for name in free_names(part.nodes):
            if name in names and name not in known:
                known[name] = self._fresh(name) if name in casts else names[name]
                yield from [self._cast(names[name], known[name], not casts[name])] if name in casts else ()
        same = {name: own for name, own in part.ends.items() if name not in casts}
        for node in part.nodes:
            yield from [self._copy(node, known, same)] if node.writes[0] not in known else ()
        yield from (self._cast(known[name], own, casts[name]) for name, own in part.ends.items() if name in casts)

    def _copy(self, node: Node, known: ChainMap[str, str], named: Mapping[str, str]) -> Node:
        inputs = tuple(name and self._read(name, known) for name in node.inputs)
        bodies = {key: self._copy_graph(body, known.new_child()) for key, body in node.subgraphs.items()}
        known.update((name, named.get(name) or self._fresh(name)) for name in node.writes)
        outputs, opset = tuple(name and known[name] for name in node.outputs), self._opset(node)
        return replace(node, index=next(self._indices), opset=opset, inputs=inputs, outputs=outputs, subgraphs=bodies)

    def _copy_graph(self, graph: Graph, known: ChainMap[str, str]) -> Graph:
        known.update((name, self._fresh(name)) for name in graph.inputs)
        nodes = [self._copy(node, known, {}) for node in graph.nodes if not is_constant(node)]
        ends = {name: self._read(name, known) for name in (*graph.inputs, *graph.outputs)}
        for name in ends.keys() & self._pairing.original.declared.keys():
            stated = self._pairing.original.declared[name].type
            self._declared.setdefault(ends[name], onnx.ValueInfoProto(name=ends[name], type=stated))
        return Graph(nodes, *(tuple(ends[name] for name in names) for names in (graph.inputs, graph.outputs)))

    def _read(self, name: str, known: Mapping[str, str]) -> str:
        if name in known:
            return known[name]
        if name not in self._weights:
            array, own = self._pairing.original.constants[name], self._constants.get(name)
            is_there = own is not None and own.dtype == array.dtype and np.array_equal(own, array)
            self._weights[name] = name if is_there else self._fresh(name)
            self._constants.setdefault(self._weights[name], array)
        return self._weights[name]

    def _cast(self, source: str, result: str, to_half: bool) -> Node:
        to = onnx.helper.make_attribute("to", _TYPES[to_half])
        opset = self._pairing.variant.opsets[""]
        return Node(next(self._indices), f"{result}/Cast", "Cast", "", opset, (source,), (result,), (to,))

    def _opset(self, node: Node) -> int:
        return self._pairing.variant.opsets.get(node.domain, node.opset)

    def _fresh(self, wish: str) -> str:
        return _unique(wish, self._taken)


def _unique(wish: str, taken: set[str]) -> str:
    name = next(name for name in chain([wish], (f"{wish}_{number}" for number in count(1))) if name not in taken)
    taken.add(name)
    return name


def _pruned(graph: Graph) -> Graph:
    needed, kept = set(graph.outputs), list[Node]()
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.writes):
            bodies = {key: _pruned(body) for key, body in node.subgraphs.items()}
            kept.append(replace(node, subgraphs=bodies) if bodies else node)
            needed.update(kept[-1].reads)
    return Graph(kept[::-1], graph.inputs, graph.outputs)


def _with_unique_names(graph: Graph, taken: set[str]) -> Graph:
    nodes = []
    for node in graph.nodes:
        name = _unique(node.name, taken)
        bodies = {key: _with_unique_names(body, taken) for key, body in node.subgraphs.items()}
        nodes.append(replace(node, name=name, subgraphs=bodies) if bodies or name != node.name else node)
    return Graph(nodes, graph.inputs, graph.outputs)
