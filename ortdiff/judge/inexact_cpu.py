"""Two permitted results that are far apart: is it the CPU's that is far from the exact one?"""

from collections.abc import Sequence

import numpy as np

from ortdiff.evidence import WrongValues
from ortdiff.judge.metrics import differences
from ortdiff.judge.observation import Charge, Cpu, charge, where
from ortdiff.judge.scale import scale_of
from ortdiff.judge.wgsl import FLOAT32
from ortdiff.model.graph import Array, Node

# Times the base allowance. That is 5e-4 in float32, half the default tolerance: a fault that matters could be as small.
FAR_APART = 64


def far_apart(actual: Array, cpu: Array, each_counts: bool = False) -> Array:
    """A mask of float32 elements. Small ones are held to the tensor's typical size, unless `each_counts`."""
    size = np.abs(cpu) + (FLOAT32.tiny if each_counts else scale_of(cpu).typical)
    return np.asarray(differences(actual, cpu) > FAR_APART * FLOAT32.base_ulps * FLOAT32.eps * size)


def inexact_cpu(
    node: Node, inputs: Sequence[Array], actual: Array, replayed: Array, cpu: Cpu, each_counts: bool
) -> Charge | None:
    """For a node's first output. The reference then goes on with the exact result, which excuses the target nothing."""
    if not (apart := far_apart(actual, replayed, each_counts)).any():
        return None
    if not (book := cpu.by_the_book(node, inputs)) or book[0].shape != actual.shape:
        return None
    # ONNX's implementation can be wrong too, so it must be at least as near to the target as the CPU is, throughout.
    of_target, of_cpu, between = (
        np.nan_to_num(differences(*pair), nan=np.inf)
        for pair in ((actual, book[0]), (replayed, book[0]), (actual, replayed))
    )
    rounding = FLOAT32.base_ulps * FLOAT32.eps * np.abs(replayed)
    if (of_target > between.max() + rounding).any() or not of_target[apart].sum() < of_cpu[apart].sum():
        return None
    worst = int(np.where(apart, of_cpu, -1).argmax())
    evidence = WrongValues(where(apart), replayed.flat[worst], np.float32(book[0].flat[worst]), 0.0)
    return charge("reference/inexact", [node], evidence)
