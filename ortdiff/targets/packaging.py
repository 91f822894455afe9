"""Hand a model to a native runtime without its weights, where it can map them from the user's own file."""

from collections.abc import Mapping

import onnx

from ortdiff.model.graph import Array
from ortdiff.model.mapping import region_of
from ortdiff.targets.sessions import Package


def package(model: onnx.ModelProto, weights: Mapping[str, Array]) -> Package:
    """`weights` are the model's external initializers, which this points at their files."""
    loose, folder = dict(weights), None
    for tensor in model.graph.initializer:
        region = region_of(weights[tensor.name]) if tensor.name in weights else None
        # A session reads from one folder, and takes only paths that are valid text.
        if region and folder in (None, region.path.parent) and str(region.path).isprintable():
            folder = region.path.parent
            place = {"location": region.path.name, "offset": region.offset, "length": loose.pop(tensor.name).nbytes}
            del tensor.external_data[:]
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
    return Package(model.SerializeToString(), loose, str(folder) if folder else None)
