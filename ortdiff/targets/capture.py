"""Graph capture: the first run records the GPU's commands, and every later one replays them."""

from collections.abc import Mapping, Sequence

import numpy as np

from ortdiff.errors import OrtdiffError
from ortdiff.model.graph import Node, Value
from ortdiff.model.piece import Piece
from ortdiff.targets.base import Outcome, Session
from ortdiff.targets.runtime_session import RuntimeSession
from ortdiff.targets.session_options import CAPTURE, DIMENSIONS
from ortdiff.text import shape_text


class CapturedSession(RuntimeSession):
    """Every result is that of a replay."""

    _shapes: Mapping[str, tuple[int, ...]]

    def _run(self, feeds: Mapping[str, Value], wanted: Sequence[str], moves: Mapping[str, str]) -> Outcome:
        return Session._run(self, feeds, wanted, moves)  # a replay cannot take another buffer as its input

    def _compute(self, feeds: Mapping[str, Value]) -> Outcome:
        shapes = {name: value.shape if isinstance(value, np.ndarray) else () for name, value in feeds.items()}
        if not self._is_open():
            self._shapes = shapes
            if (recording := self._ask(feeds, self._piece.wanted, {})).error:
                return self._target.without_capture(self._piece, feeds, recording)
        for name, shape in shapes.items():
            if shape != self._shapes[name]:
                raise OrtdiffError(
                    f"graph capture replays one set of shapes, but input {name!r} is {shape_text(self._shapes[name])} "
                    f"in one run and {shape_text(shape)} in another; pad the inputs, or leave out {CAPTURE}"
                )
        return self._outcome(feeds, self._ask(feeds, self._piece.wanted, {}))


def obstacle(piece: Piece, on_cpu: Sequence[Node]) -> str | None:
    """Names the node that prevents capture, with the cure. ONNX Runtime says only that there is one."""
    shapes: set[str] = set()
    for node in piece.nodes:
        if node.op in ("Shape", "Size") or all(name in shapes or name in piece.constants for name in node.reads):
            shapes.update(node.writes)
    if branching := [node for node in piece.nodes if node.subgraphs]:
        node, trouble = branching[0], "is control flow; replace it"
    elif computing := [node for node in on_cpu if not shapes.issuperset(node.writes)]:
        node, trouble = computing[0], "runs on the CPU; replace it"
    elif on_cpu:  # arithmetic on shapes may stay on the CPU, but not where the GPU reads its result
        staying = set(on_cpu)
        read = {name for node in piece.nodes if node not in staying and node.op != "Reshape" for name in node.reads}
        node = next((node for node in reversed(on_cpu) if read.intersection(node.writes)), on_cpu[-1])
        trouble = f"computes with shapes on the CPU; fix them with --session-option {DIMENSIONS}.NAME=SIZE"
    else:
        return None
    return (
        f"graph capture needs the whole model on the GPU, but node {node.name!r} ({node.op}) {trouble}, "
        f"or leave out {CAPTURE}"
    )
