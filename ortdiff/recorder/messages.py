"""What the recorders send. A page that saves its recording as a file writes these messages one after another.

A message is the length of its header in 8 bytes, the header as JSON, and the bytes of each of the header's `parts`. Its
`kind` is `session`, with a model and its files; `run`, with tensors; or `problem`, with a `text`.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ortdiff.errors import OrtdiffError
from ortdiff.model.graph import Array, Value

FORMAT = 1
_LENGTH_BYTES = 8

# What a message that is not as described here raises, sooner or later.
MALFORMED = (ValueError, TypeError, KeyError, IndexError, AttributeError, RecursionError)


@dataclass(frozen=True)
class Message:
    header: dict[str, Any]
    parts: list[tuple[dict[str, Any], Array]]  # each with its bytes

    def files(self, role: str) -> dict[str, Array]:
        return {str(part["name"]): data for part, data in self.parts if part["role"] == role}

    def tensors(self, role: str) -> dict[str, Value]:
        values: dict[str, Any] = {}
        for part, data in self.parts:
            if part["role"] != role:
                continue
            if part.get("sequence"):  # its items follow
                values[part["name"]] = []
            elif part["name"] in values:
                values[part["name"]].append(_tensor(part, data))
            else:
                values[part["name"]] = _tensor(part, data)
        return values


def _tensor(part: dict[str, Any], data: Array) -> Array:
    if part["type"] == "string":
        return np.array([str(item) for item in part["strings"]], object).reshape(part["dims"])
    return data.view(str(part["type"])).reshape(part["dims"])


def read_messages(data: Array) -> Iterator[Message]:
    """Their parts are views of `data`."""

    def take(size: int) -> Array:
        nonlocal data
        if not 0 <= size <= len(data):
            raise ValueError("it is cut off")
        taken, data = data[:size], data[size:]
        return taken

    while len(data):
        header = json.loads(take(int.from_bytes(take(_LENGTH_BYTES).tobytes(), "little")).tobytes())
        if header["format"] > FORMAT:
            raise OrtdiffError(f"the recorder's messages have format {header['format']}; upgrade ortdiff to read them")
        yield Message(header, [(part, take(part["bytes"])) for part in header["parts"]])
