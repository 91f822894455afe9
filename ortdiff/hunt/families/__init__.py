"""The recipes for random nodes, one family of ops a file. A new file is found by itself."""

import importlib
import pkgutil

from ortdiff.hunt.draw import Recipe

_FAMILIES = [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
RECIPES = {each.name: each for family in _FAMILIES for each in vars(family).values() if isinstance(each, Recipe)}
