"""What ONNX leaves open, so that a runtime may put anything there."""

from collections.abc import Sequence

import numpy as np

from ortdiff.judge import ops
from ortdiff.judge.wgsl import integer_range, is_float
from ortdiff.model.graph import Array, Node


def free_elements(node: Node, inputs: Sequence[Array], outputs: Sequence[Array]) -> dict[str, Array]:
    """A mask for each output that has any. `outputs` are the CPU's."""
    masks: Sequence[Array | None] = []
    if node.op in ops.CASTING:
        masks = [out_of_range(inputs[0], outputs[0].dtype)]
    elif node.op == "GroupQueryAttention" and len(inputs) > 5:
        masks = _padding(inputs[5].reshape(-1, 1) + 1, outputs)
    return {name: mask for name, mask in zip(node.outputs, masks, strict=False) if mask is not None and mask.any()}


def out_of_range(value: Array, dtype: np.dtype[np.generic]) -> Array | None:
    """Floats that no integer of this type is the truncation of: x86 gives the lowest, ARM and WGSL the nearest."""
    if not is_float(value) or "int" not in dtype.name:
        return None
    (low, high), wide = integer_range(dtype), value.astype(np.promote_types(value.dtype, np.float32), copy=False)
    return np.asarray(~((np.trunc(wide) >= float(low)) & (wide < float(high + 1))))


def _padding(lengths: Array, outputs: Sequence[Array]) -> list[Array | None]:
    """The rows of a padded prompt, and the cache's slots, beyond each sequence's length."""
    masks: list[Array | None] = []
    for output in outputs[:3]:
        beyond = np.arange(output.shape[-2]) >= lengths if output.ndim > 2 else None
        shape = (len(lengths), *[1] * (output.ndim - 3), -1, 1)
        masks.append(
            None if beyond is None or not output.size else np.broadcast_to(beyond.reshape(shape), output.shape)
        )
    return masks
