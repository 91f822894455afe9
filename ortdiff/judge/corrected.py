"""A quotient or root that the graph corrects by its exact remainder, as `ortdiff fix` writes it: no error stays."""

from dataclasses import replace

import numpy as np

from ortdiff.judge.observation import operands
from ortdiff.judge.trail import Trail, find_trail
from ortdiff.model.graph import Node


def without_corrected(trail: Trail) -> Trail:
    """The trail ends at such a result, unless its operands may be off themselves."""
    producers = {name: node for node in trail.nodes for name in node.writes}
    kept = dict(producers)
    for node in trail.nodes:
        if _is_corrected(node, producers, trail):
            guess = producers[node.inputs[0]]
            earlier = [each for each in kept.values() if each.index < guess.index]
            if not any(np.any(radius) for radius in replace(trail, step=guess, nodes=earlier).radii()):
                del kept[node.outputs[0]]
    return trail if len(kept) == len(producers) else replace(trail, nodes=find_trail(trail.step, kept))


def _is_corrected(node: Node, producers: dict[str, Node], trail: Trail) -> bool:
    """It is `guess + remainder / slope`, and the remainder is what float64 makes it."""
    guess, correction = (producers.get(name) for name in node.inputs) if node.op == "Add" else (None, None)
    if not guess or not correction or guess.op not in ("Div", "Sqrt") or correction.op != "Div":
        return False
    if (remainder := producers.get(correction.inputs[0])) is None or remainder.op != "Sub":
        return False
    whole, *divisor = (value.astype(np.float64) for value in trail.inputs(guess))
    result, (rest, slope) = trail.result(guess), operands(correction.inputs, trail.values)
    if not np.array_equal(slope, divisor[0] if divisor else 2 * result, equal_nan=True):
        return False
    exact = whole - result * (divisor[0] if divisor else result.astype(np.float64))
    is_moderate = np.isfinite(rest) & (np.abs(whole) > 2.0**-64)  # below that, a partial product is subnormal
    return exact.shape == rest.shape and bool((exact == rest).all(where=is_moderate))
