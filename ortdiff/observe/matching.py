"""Which tensor of a second model is the same quantity as which of the first.

A wrong pair is a false alarm, and a missing one only makes a stretch longer. So a name counts by itself only where the
graph around it agrees. Elsewhere the graph proposes a pair, and the tensors' values may overrule it.
"""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property

from ortdiff.model.graph import Node
from ortdiff.model.quantised import is_quantised_op, plain_op
from ortdiff.observe.likeness import Samples
from ortdiff.observe.skeleton import Skeleton

_EQUAL = 1e-5  # a distance that float32 rounding explains
_ALIKE = 0.5  # unrelated tensors of one size are 1.4 apart
_NEARER = 2.0  # times, for values to overrule the graph; a sample's own scatter is far less
_AS_NEAR = 1.25
_REACH = 3  # nodes that the second model may have where the first has one
_HEALED = 4.0  # times nearer again
_NOISE, _QUANTISED_NOISE = 1e-3, 5e-2  # what a few nodes add in float16, and in 8 bits


def match_tensors(
    first: Skeleton, second: Skeleton, given: Mapping[str, str], outputs: Mapping[str, str]
) -> dict[str, str]:
    """The first model's computed tensors: the second's. `given` pairs their feeds, and `outputs` their outputs."""
    matches: dict[str, str] = {}
    for origin, own in _Matcher(first, second, given, outputs).run().items():
        carried = {name for name in second.carried[own] if name in second.line.producers}
        found = {name: name for name in first.carried[origin] if name in carried and name in first.line.producers}
        if (holder := first.holder(origin)) in found:  # a Cast that only some readers get has lost what others have
            found[holder] = second.shared(holder)
        found |= {name: outputs[name] for name in first.carried[origin] if outputs.get(name) in carried}
        if not found and origin in first.line.producers:
            found = {first.holder(origin): second.holder(own)}
        for name, own_name in found.items():
            both_quantise = first.after_quantisation(name) != name
            matches[name] = own_name if both_quantise else second.after_quantisation(own_name)
    matches |= _namesakes_aside(first, second, {**given, **matches})
    matches |= {name: own for name, own in outputs.items() if _is_computed(name, first) and _is_computed(own, second)}
    ordered = sorted(matches, key=lambda name: (name in outputs, first.line.positions[first.line.producers[name]]))
    return {name: own for own, name in {matches[name]: name for name in ordered}.items()}


def _is_computed(name: str, skeleton: Skeleton) -> bool:
    return name in skeleton.line.producers and name not in skeleton.line.model.constants


def _namesakes_aside(first: Skeleton, second: Skeleton, known: Mapping[str, str]) -> dict[str, str]:
    """Arithmetic on shapes and constants: where the same op makes it from tensors that are the same."""
    found: dict[str, str] = {}
    origins = {first.origin[name] for name in known if name in first.origin}
    same = set(first.constant)
    for node in first.line.nodes:
        if not all(name in same or first.origin.get(name) in origins for name in node.reads):
            continue
        for name in filter(first.aside.__contains__, node.writes):
            own = second.line.producers.get(name)
            if own and own.op in (node.op, "Cast") and _is_computed(name, first) and _is_computed(name, second):
                found[name] = name
            if name in found or node.op in ("Cast", "Identity"):  # converters drop those that do nothing
                same.add(name)
    return found


class _Matcher:
    """It pairs origins."""

    def __init__(self, first: Skeleton, second: Skeleton, given: Mapping[str, str], outputs: Mapping[str, str]) -> None:
        self._first, self._second = first, second
        self._pairs: dict[str, str] = {}
        self._taken: dict[str, str] = {}
        self._proposed: list[str] = []  # the pairs that took values to decide
        self._ends = {first.origin.get(name) for name in outputs}
        for name, own in (*given.items(), *outputs.items()):
            origin, own_origin = first.origin.get(name), second.origin.get(own)
            if origin and own_origin and origin not in self._pairs and own_origin not in self._taken:
                self._pair(origin, own_origin)

    def run(self) -> dict[str, str]:
        for origin in self._first.results():
            if origin in self._pairs:
                continue
            namesake = self._namesake(origin)
            if namesake and self._is_certain(origin, namesake):
                self._pair(origin, namesake)
            elif own := next((own for own in self._candidates(origin, namesake) if self._stands(origin, own)), None):
                self._pair(origin, own)
                self._proposed.append(origin)
        is_rearranged = any(name not in self._pairs for name in self._first.results())
        if self._proposed and (is_rearranged or any(name not in self._taken for name in self._second.results())):
            self._drop_detours()
        return self._pairs

    @cached_property
    def _samples(self) -> tuple[Samples, Samples]:
        return Samples(self._first), Samples(self._second)

    def _distance(self, origin: str, own: str) -> float:
        return self._samples[0].distance(origin, self._samples[1], own)

    def _pair(self, origin: str, own: str) -> None:
        self._pairs[origin], self._taken[own] = own, origin

    def _nodes(self, origin: str, own: str) -> tuple[Node, Node]:
        return self._first.line.producers[origin], self._second.line.producers[own]

    def _namesake(self, origin: str) -> str | None:
        owns = (self._second.origin.get(name) for name in self._first.carried[origin])
        return next((own for own in owns if own in self._second.line.producers and own not in self._taken), None)

    def _sources(self, origin: str, own: str) -> tuple[set[str], set[str]]:
        """Of both, by the first model's names."""
        theirs = {self._taken[name] for name in self._second.sources(own, self._taken)}
        return self._first.sources(origin, self._pairs), theirs

    def _is_same_op(self, origin: str, own: str) -> bool:
        node, other = self._nodes(origin, own)
        return plain_op(node) == plain_op(other) and node.outputs.index(origin) == other.outputs.index(own)

    def _is_read_alike(self, origin: str, own: str) -> bool:
        return self._first.followers(origin) == self._second.followers(own)

    def _is_certain(self, origin: str, own: str) -> bool:
        """Weights tell a node from a sibling, whose tensor an exporter that numbers them may have given this name."""
        (node, other), (sources, theirs) = self._nodes(origin, own), self._sources(origin, own)
        if not (self._is_same_op(origin, own) and sources == theirs and self._is_read_alike(origin, own)):
            return False
        weights = [name for name in node.reads if name in self._first.constant]
        is_named_alike = all(any(read.startswith(name) for read in other.reads) for name in weights)
        siblings = (each for name in self._first.operands(node) for each in self._first.readers[name])
        return is_named_alike or all(each is node or each.op != node.op for each in siblings)

    def _candidates(self, origin: str, namesake: str | None) -> Iterator[str]:
        """The likeliest first."""
        if namesake:
            yield namesake
        for ring in self._rings(self._first.sources(origin, self._pairs)):
            near = sorted((self._distance(origin, own), place, own) for place, own in enumerate(ring))
            for own in (own for distance, _, own in near if distance < math.inf):
                sources, theirs = self._sources(origin, own)
                if sources == theirs and (self._is_same_op(origin, own) or self._is_read_alike(origin, own)):
                    yield own
        ours, others = self._samples
        nearest, distance = ours.nearest(origin, others, self._taken)
        if nearest and distance < _ALIKE and others.nearest(nearest, ours, self._pairs)[1] >= distance:
            sources, theirs = self._sources(origin, nearest)
            yield from [nearest] * bool(sources & theirs)

    def _rings(self, sources: set[str]) -> Iterator[list[str]]:
        """The second model's free tensors that are one node from these sources, then two, and so on."""
        ring = [self._pairs[name] for name in sorted(sources)]
        for _ in range(_REACH):
            nodes = (node for name in ring for node in self._second.readers.get(name, ()))
            yield (ring := [*dict.fromkeys(name for node in nodes for name in node.writes if name not in self._taken)])

    def _stands(self, origin: str, own: str) -> bool:
        """Unless either has a better partner, as a Conv that took in its BatchNormalization has."""
        (ours, theirs), distance = self._samples, self._distance(origin, own)
        rivals = ours.nearest(origin, theirs, self._taken)[1], theirs.nearest(own, ours, self._pairs)[1]
        if distance > _EQUAL and _NEARER * min(rivals) < min(distance, _NEARER * _ALIKE):
            return False
        if self._is_read_alike(origin, own):
            return True
        # A small bias that was fused or split off drowns in a quantiser's noise, and then the readers decide.
        later = [(name, own) for name in _next(self._first, origin)] + [(origin, n) for n in _next(self._second, own)]
        return not any(self._is_read_alike(*pair) and self._distance(*pair) <= _AS_NEAR * distance for pair in later)

    def _drop_detours(self) -> None:
        """Pairs that differ, though the models agree again after them: one scales the queries, and one the scores."""
        first, again = self._first, dict[str, float]()  # the least distance that every way from a tensor comes to
        distances = {origin: self._distance(origin, own) for origin, own in self._pairs.items()}
        for origin in reversed(list(first.results())):
            ways = [name for node in first.readers.get(origin, ()) for name in node.writes]
            onward = max((min(distances.get(name, math.inf), again[name]) for name in ways), default=0.0)
            again[origin] = math.inf if origin in self._ends else onward
        is_quantised = any(map(is_quantised_op, (*first.line.nodes, *self._second.line.nodes)))
        noise = _QUANTISED_NOISE if is_quantised else _NOISE
        for origin in self._proposed:
            sources = filter(first.line.producers.__contains__, first.sources(origin, self._pairs))
            before = max((distances[name] for name in sources), default=0.0)
            if _HEALED * again[origin] < distances[origin] > _EQUAL and again[origin] <= 2 * before + noise:
                del self._taken[self._pairs.pop(origin)]


def _next(skeleton: Skeleton, origin: str) -> tuple[str, ...]:
    """The outputs of its only reader."""
    readers = skeleton.readers.get(origin, ())
    return readers[0].writes if len(readers) == 1 else ()
