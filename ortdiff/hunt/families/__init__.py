"""The recipes for random nodes, one family of ops a file."""

from ortdiff.hunt.draw import Recipe
from ortdiff.hunt.families import (
    attention,
    convolutions,
    elementwise,
    experts,
    indexing,
    movement,
    norms,
    products,
    quantised,
    reductions,
    resampling,
    sequences,
)

_FAMILIES = (
    attention,
    convolutions,
    elementwise,
    experts,
    indexing,
    movement,
    norms,
    products,
    quantised,
    reductions,
    resampling,
    sequences,
)
RECIPES = {each.name: each for family in _FAMILIES for each in vars(family).values() if isinstance(each, Recipe)}
