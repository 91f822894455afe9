"""From choices to a graph: one node of a recipe, perhaps with neighbours, perhaps beside a near-copy."""

import random
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
import onnx

from ortdiff.errors import OrtdiffError
from ortdiff.hunt import neighbours, values
from ortdiff.hunt.choices import Choices
from ortdiff.hunt.draw import Draw, Recipe, Unsuitable
from ortdiff.hunt.families import RECIPES
from ortdiff.hunt.graph import GraphBuilder
from ortdiff.hunts import NEAR_COPY, Chosen
from ortdiff.judge import ops
from ortdiff.model.graph import Array, Model, Node
from ortdiff.text import closest, listed, shape_text

OLDEST_OPSET, USUAL_OPSET = 7, 17  # ONNX Runtime has no older one, and every release has this
_NEAR_COPY_ODDS = 0.2
_LISTED = 8  # elements of a shape, a scale or a bound
_USUAL_OPSETS = (13, 17, 18, 21)  # those of today's exporters


@dataclass(frozen=True)
class Scope:
    """What the target and the CPU can both be given."""

    highest_opset: int
    has_float16: bool


@dataclass(frozen=True)
class Sketch:
    recipe: str
    op: str
    choices: Mapping[str, Chosen] = field(default_factory=dict)  # those that are not plain
    seed: int = 0  # of the tensors' values

    def changed(self, **choices: Chosen) -> "Sketch":
        return replace(self, choices={**self.choices, **choices})

    def keeping(self, names: Collection[str]) -> "Sketch":
        return replace(self, choices={name: value for name, value in self.choices.items() if name in names})


@dataclass(frozen=True)
class Drawn:
    sketch: Sketch  # with just the choices that the graph made use of
    model: Model
    feeds: Mapping[str, Array]
    nodes: Sequence[Node]  # that of the recipe, and its near-copy
    offered: Mapping[str, Sequence[Chosen]]  # for each choice, the plain value first
    sizes: Collection[str]  # the choices that are quantities

    @property
    def has_neighbours(self) -> bool:
        return len(self.model.graph.nodes) > len(self.nodes)

    def __str__(self) -> str:
        """Such as `Conv(float32 1×2×8×8, float32 3×2×3×3, strides=[2, 2]), Relu in opset 17`."""
        parts = (self._call(node) if node in self.nodes else node.op for node in self.model.graph.nodes)
        return f"{', '.join(parts)} in opset {self.model.opsets['']}"

    def _call(self, node: Node) -> str:
        def operand(name: str) -> str:
            if (value := self.model.constants.get(name, self.feeds.get(name))) is None:
                return "…" if name else "none"
            is_argument = name != node.inputs[0] and value.ndim < 2 and value.size <= _LISTED
            if is_argument and (value.dtype.kind == "i" or np.array_equal(value, np.round(value, 2))):
                return str(value.tolist() if value.dtype.kind != "f" else value.astype(float).round(2).tolist())
            return f"{value.dtype} {shape_text(value.shape)}"

        attributes = (
            f"{key}={value:g}" if isinstance(value, float) else f"{key}={value}"
            for key, value in node.attributes.items()
        )
        return f"{node.op}({', '.join([*map(operand, node.inputs), *attributes])})"


def subjects(names: Sequence[str], scope: Scope | None = None) -> list[tuple[Recipe, str]]:
    """The ops of these names, or all, with their recipes. With a `scope`, those of them that it has."""
    every = [(recipe, op) for recipe in RECIPES.values() for op in recipe.ops]
    for name in names:
        if not any(_is_named(name, *each) for each in every):
            known = sorted({op for _, op in every})
            hint = closest(name, known) or f"; it has {listed(known, len(known))}"
            raise OrtdiffError(f"--op: the hunt has no graphs for {name!r}{hint}")
    chosen = [each for each in every if not names or any(_is_named(name, *each) for name in names)]
    return [(recipe, op) for recipe, op in chosen if not scope or _opsets(op, recipe.domain, scope.highest_opset)]


def build(sketch: Sketch, scope: Scope, chance: random.Random | None = None) -> Drawn:
    """With `chance`, what the sketch leaves open is drawn. Raises `Unsuitable`."""
    recipe, choices = RECIPES[sketch.recipe], Choices(sketch.choices, chance)
    if not (opsets := _opsets(sketch.op, recipe.domain, scope.highest_opset)):
        raise Unsuitable
    graph = GraphBuilder(choices.pick("opset", opsets, 0.6))
    nodes = [_add(graph, recipe, sketch, scope, choices)]
    made, offered, sizes = choices.departures, dict(choices.offered), set(choices.sizes)

    others = {
        name.removeprefix(NEAR_COPY): value for name, value in sketch.choices.items() if name.startswith(NEAR_COPY)
    }
    if chance and chance.random() < _NEAR_COPY_ODDS:
        others = _near(choices, chance)
    if others:
        copy = Choices({**made, **others})
        nodes.append(_add(graph, recipe, replace(sketch, seed=sketch.seed + 1), scope, copy))
        for name in (name for name in others if name in copy.made and copy.made[name] != choices.made.get(name)):
            made[NEAR_COPY + name], offered[NEAR_COPY + name] = copy.made[name], copy.offered[name]
            sizes |= {NEAR_COPY + name} if name in copy.sizes else set()
        if not any(name.startswith(NEAR_COPY) for name in made):
            raise Unsuitable
    return Drawn(replace(sketch, choices=made), graph.model(), graph.feeds, nodes, offered, sizes)


def beside(sketch: Sketch, other: Drawn) -> Sketch:
    """With the `other`'s node as its near-copy."""
    plain = {name: options[0] for name, options in other.offered.items()}
    theirs = {
        name: value for name, value in (plain | dict(other.sketch.choices)).items() if not name.startswith(NEAR_COPY)
    }
    own = {name: value for name, value in sketch.choices.items() if not name.startswith(NEAR_COPY)}
    return replace(sketch, choices=own | {NEAR_COPY + name: value for name, value in theirs.items()})


def _add(graph: GraphBuilder, recipe: Recipe, sketch: Sketch, scope: Scope, choices: Choices) -> Node:
    schema = _schema(sketch.op, recipe.domain, graph.opset)
    d = Draw(sketch.op, graph.opset, schema, choices, scope.has_float16, sketch.seed)
    # Of other ops nobody expects an exact result.
    steps = neighbours.STEPS * 3 if sketch.op in (*ops.ARITHMETIC, "Pow") else ()
    follower = d.pick("after", (*neighbours.AFTER, *steps), 0.3)
    if follower in neighbours.STEPS:
        d.styles = ("counting", "small whole numbers")
    inputs, has_led = [], False
    for operand in recipe.inputs(d):
        leader = "nothing"
        if operand and operand.is_data and not operand.is_constant:
            leader = d.pick(
                f"before[{operand.name}]" if has_led else "before", neighbours.BEFORE, 0.05 if has_led else 0.15
            )
            has_led = True
        inputs.append(neighbours.before(graph, leader, operand) if operand else "")
    node = graph.add(sketch.op, inputs, d.attributes, d.outputs, recipe.domain)
    d.styles = values.STYLES
    result = neighbours.after(graph, follower, node.writes[0], d)
    if follower not in ("nothing", *neighbours.STEPS):
        result = neighbours.after(graph, d.pick("after[2]", neighbours.AFTER, 0.3), result, d)
    neighbours.with_other_branch(graph, result)
    return node


def _near(choices: Choices, chance: random.Random) -> dict[str, Chosen]:
    """One choice or two, changed. A cache whose key lacks them gives both nodes the same shader."""
    names = [name for name in choices.made if choices.offered[name][1:] and not name.startswith(("opset", "before"))]
    changed = {}
    for name in chance.sample(names, min(len(names), chance.randint(1, 2))):
        options = [option for option in choices.offered[name] if option != choices.made[name]]
        changed[name] = chance.choice(options[:12] if name in choices.sizes else options)
    return changed


def _is_named(name: str, recipe: Recipe, op: str) -> bool:
    return name.strip().lower() in (op.lower(), f"{recipe.domain or 'ai.onnx'}.{op}".lower())


def _schema(op: str, domain: str, opset: int) -> onnx.defs.OpSchema | None:
    return onnx.defs.get_schema(op, opset) if not domain and onnx.defs.has(op) else None


@cache
def _opsets(op: str, domain: str, highest: int) -> list[int]:
    """One for each definition of the op, and the usual ones."""
    if domain or not onnx.defs.has(op):
        return [USUAL_OPSET]
    defined = [opset for opset in range(OLDEST_OPSET, highest + 1) if onnx.defs.has(op, opset)]
    starts: Iterable[int] = {max(OLDEST_OPSET, onnx.defs.get_schema(op, opset).since_version) for opset in defined}
    return (
        [max(USUAL_OPSET, defined[0]), *sorted(starts), *(n for n in _USUAL_OPSETS if n in defined)] if defined else []
    )
