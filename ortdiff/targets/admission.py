"""Settings that name something in the model, and that a runtime ignores if the model lacks it."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import onnx

from ortdiff.errors import OrtdiffError
from ortdiff.model.graph import Model, Value
from ortdiff.model.piece import Piece
from ortdiff.targets.base import TargetSettings
from ortdiff.targets.session_options import CAPTURE, DIMENSIONS
from ortdiff.text import closest, listed

FORCE_CPU = "forceCpuNodeNames"


def forced_names(text: str) -> list[str]:
    """The runtime wants a name a line, which is awkward on a command line; a name may also hold a comma."""
    parts = re.split("[,\n]", text)
    return list(dict.fromkeys([*text.split("\n"), *parts, *map(str.strip, parts)]))


def check_forced_nodes(provider_options: Mapping[str, str], model: Model) -> None:
    names = {node.name for node in model.graph.all_nodes()}
    for line in provider_options.get(FORCE_CPU, "").split("\n"):
        for entry in [] if line in names else line.split(","):
            if entry.strip() and names.isdisjoint((entry, entry.strip())):
                raise OrtdiffError(f"{FORCE_CPU}: the model has no node {entry!r}{closest(entry, names)}")


def check_free_dimensions(sizes: Mapping[str, int], model: Model) -> None:
    inputs = (*model.graph.inputs, *model.overridable)
    names = {name for input in inputs for _, name in _named_axes(model.declared.get(input))}
    if unknown := [name for name in sizes if name not in names]:
        hint = closest(unknown[0], names) or (f"; it has {listed(sorted(names))}" if names else "; it has none")
        raise OrtdiffError(f"{DIMENSIONS}: no input of the model has a free dimension {unknown[0]!r}{hint}")


def check_sizes(sizes: Mapping[str, int], piece: Piece, feeds: Mapping[str, Value]) -> None:
    """The runtime would throw, which is not its fault."""
    for input, value in feeds.items() if sizes else ():
        shape = value.shape if isinstance(value, np.ndarray) else ()
        for axis, name in _named_axes(piece.declared.get(input)):
            if name in sizes and axis < len(shape) and shape[axis] != sizes[name]:
                raise OrtdiffError(
                    f"{DIMENSIONS} fixes {name!r} at {sizes[name]}, but in input {input!r} it is {shape[axis]}; "
                    f"give inputs of that size, or have them generated with --dim {name}={sizes[name]}"
                )


def _named_axes(declared: onnx.ValueInfoProto | None) -> Iterator[tuple[int, str]]:
    dims = declared.type.tensor_type.shape.dim if declared else ()
    return ((axis, dim.dim_param) for axis, dim in enumerate(dims) if dim.dim_param)


def without_names_of_model(settings: TargetSettings) -> TargetSettings:
    """For another model than the one that they were given for, which has other nodes, dimensions and control flow."""

    def general(options: Mapping[str, str]) -> dict[str, str]:
        return {key: text for key, text in options.items() if not key.startswith((FORCE_CPU, DIMENSIONS, CAPTURE))}

    return replace(
        settings, provider_options=general(settings.provider_options), session_options=general(settings.session_options)
    )
