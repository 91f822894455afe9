"""Every rewrite of `rewrites/`, by the name that reports give it."""

import importlib
import pkgutil
from collections.abc import Iterable

from ortdiff.findings import Action
from ortdiff.repair import rewrites
from ortdiff.repair.draft import Draft
from ortdiff.repair.edit import Edit

for _module in pkgutil.iter_modules(rewrites.__path__):
    importlib.import_module(f"{rewrites.__name__}.{_module.name}")

REWRITES = dict(sorted(rewrites.DEFINED.items(), key=lambda item: (item[1].cost or 0, item[0])))
FOR_FAULTS = [name for name, rewrite in REWRITES.items() if rewrite.cost is not None]


def made_for(action: Action) -> list[str]:
    return [name for name, rewrite in REWRITES.items() if action in rewrite.made_for]


def rewritten(draft: Draft, rewrite: str, nodes: Iterable[str]) -> Draft:
    """A copy with the rewrite applied to each node. Raises `Unfit` if it does not apply to one of them."""
    draft = draft.copy()
    for name in nodes:
        REWRITES[rewrite].apply(Edit(draft, draft.node(name)))
    return draft
