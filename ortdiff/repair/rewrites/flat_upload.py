"""Have the CPU hand over a flat tensor, so that it is not uploaded into the buffer of another one of the same shape.

Domain: any node that reads a Cast of int64, which the CPU computes, on any values.
"""

from ortdiff.repair.edit import INT64, Edit, dtype_of, require
from ortdiff.repair.rewrites import rewrite
from ortdiff.repair.schemas import is_op


@rewrite("flat-upload", "gets what the CPU casts for it as a flat tensor", cost=14)
def flat_upload(edit: Edit) -> None:
    casts = {place: value.producer() for place, value in enumerate(edit.node.inputs) if value}
    sources = {place: cast.inputs[0] for place, cast in casts.items() if cast and is_op(cast, "Cast")}
    wholes = {place: source for place, source in sources.items() if source and source.dtype == INT64}
    require(wholes)
    for place, source in wholes.items():
        flat = edit.cast(edit("Reshape", source, [-1]), dtype_of(edit.input(place)))
        edit.feed(place, edit.reshape(flat, edit("Shape", source)))
