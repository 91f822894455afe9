"""Which node made a piece fail?"""

import re
from collections.abc import Container, Sequence

from ortdiff.model.graph import Node


def suspects(nodes: Sequence[Node], error: str, failed_before: Container[object]) -> list[int]:
    """Positions worth trying first, since each try on a runtime may cost a restart."""
    words = set(re.split(r"""[\s"'\[\]]+""", error))
    named = [position for position, node in enumerate(nodes) if node.name in words]
    alike = [position for position, node in enumerate(nodes) if node.signature in failed_before]
    return named[:1] + alike[:1]


def brief(error: str) -> str:
    """A runtime's message can hold a whole shader."""
    text = " ".join(error.split())
    return text if len(text) <= 600 else f"{text[:400]} … {text[-200:]}"
