"""The arithmetic of judging a slice's large nodes, done on other cores before their turn.

A preview rests on tensors alone, and on no earlier verdict. Nodes are still judged one by one and in order.
"""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np

from ortdiff.errors import CannotRun
from ortdiff.judge.compare import wrong_form
from ortdiff.judge.kernel import first_look
from ortdiff.judge.metrics import Figures, identical, measure
from ortdiff.judge.observation import Cpu, Observation, Ruling, Values
from ortdiff.model.graph import Node, Value, tensor
from ortdiff.targets.background import CORES

PREVIEWED_FROM_ELEMENTS = 1 << 15  # with fewer, the time goes to Python, which runs on one core anyway
_MOST_THREADS = 4  # more only queue for the interpreter between numpy's calls


@dataclass(frozen=True)
class Preview:
    expected: Mapping[str, Value]  # the reference's outputs at the time
    figures: Mapping[str, Figures]  # of those that differ
    replayed: dict[str, Value] | None
    first_look: Ruling | None

    def holds_for(self, expected: Mapping[str, Value]) -> bool:
        """Not once the reference has been corrected."""
        return all(expected[name] is value for name, value in self.expected.items())


class Previewer:
    def __init__(self, cpu: Cpu) -> None:
        self._cpu = cpu
        threads = min(_MOST_THREADS, max(1, CORES - 1))
        self._pool = ThreadPoolExecutor(threads, initializer=partial(np.seterr, all="ignore"))

    def start(
        self, nodes: Sequence[Node], feeds: Mapping[str, Value], outputs: Values, expected: Mapping[str, Value]
    ) -> dict[Node, Future[Preview]]:
        """`outputs` are the target's; those that equal the reference's are exchanged for them."""
        for name in list(outputs):
            share_if_identical(name, outputs, expected)
        actual, started = {**feeds, **outputs}, {}
        for node in nodes:
            own = {name: actual.get(name) for name in (*node.reads, *node.writes)}
            is_large = any(getattr(value, "size", 0) >= PREVIEWED_FROM_ELEMENTS for value in own.values())
            if is_large and any(value is not expected[name] for name, value in own.items()):
                started[node] = self._pool.submit(self._preview, node, own, {name: expected[name] for name in own})
        return started

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _preview(self, node: Node, actual: Values, expected: Mapping[str, Value]) -> Preview:
        written = {name: expected[name] for name in node.writes}
        figures = {
            name: measure(tensor(actual[name]), value)
            for name, value in written.items()
            if isinstance(value, np.ndarray) and actual[name] is not value and not wrong_form(actual[name], value)
        }
        replayed = replay(node, actual, expected, self._cpu)
        look = first_look(Observation([node], node.writes, actual, replayed), self._cpu) if replayed else None
        return Preview(written, figures, replayed, look)


def share_if_identical(name: str, actual: Values, expected: Mapping[str, Value]) -> None:
    """It saves memory, and tells readers that nothing differs."""
    got, wanted = actual.get(name), expected[name]
    if isinstance(got, np.ndarray) and isinstance(wanted, np.ndarray) and identical(got, wanted):
        actual[name] = wanted


def replay(node: Node, actual: Values, expected: Mapping[str, Value], cpu: Cpu) -> dict[str, Value] | None:
    """The node on the CPU, from the target's inputs."""
    if all(actual[name] is expected[name] for name in node.reads):
        return {name: expected[name] for name in node.writes}
    try:
        return dict(zip(node.outputs, cpu.outputs_of(node, actual), strict=True))
    except CannotRun:
        return None
