"""The reference's tensors, computed once for several comparisons of one model and read back for the later ones."""

import io
import pickle
import threading
import weakref
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from tempfile import SpooledTemporaryFile

import numpy as np

from ortdiff.judge.compare import tensors_in
from ortdiff.judge.observation import Values
from ortdiff.model.graph import Array, Model, Node, Value
from ortdiff.model.piece import is_constant
from ortdiff.observe.cpu import ModelCpu

IN_MEMORY = 64 << 20  # bytes; a longer recording moves to a temporary file
LONGEST = 4 << 30  # what does not fit is computed each time


class Recording:
    """A node is recorded when all that it reads is a weight, a feed or a recorded tensor.

    Such a tensor has a number that stays the same from one comparison to the next. It is known by its identity, so a
    tensor that comes from a target, or from a corrected reference, is never taken for one.
    """

    def __init__(self, model: Model, input_sets: Sequence[Mapping[str, Value]]) -> None:
        self._model, self._cpu = model, _RecordedCpu(model, self)
        self._file = SpooledTemporaryFile(IN_MEMORY)  # noqa: SIM115
        self._numbers: dict[int, tuple[weakref.ref[Array], object]] = {}
        self._places: dict[object, int] = {}
        self._is_closed = False
        self.lock = threading.Lock()  # for `read` and `write`
        self._number(-1, (value for values in (model.constants, *input_sets) for value in values.values()))

    def cpu(self, model: Model) -> ModelCpu:
        """`model` differs from the recording's where an input set overrides its defaults."""
        return self._cpu if model is self._model else _RecordedCpu(model, self)

    def key(self, node: Node, values: Values) -> object:
        """None if the node cannot be recorded with these inputs."""
        numbers = []
        for name in node.reads:
            known = self._numbers.get(id(values[name]))
            if known is None or known[0]() is not values[name]:
                return None
            numbers.append(known[1])
        return node.index, *numbers

    def read(self, key: object) -> list[Value] | None:
        if (place := self._places.get(key)) is None:
            return None
        self._file.seek(place)
        outputs: list[Value] = pickle.load(self._file)
        self._number(place, outputs)
        return outputs

    def write(self, key: object, outputs: list[Value]) -> None:
        size = sum(tensor.nbytes for value in outputs for tensor in tensors_in(value))
        if self._is_closed or (place := self._file.seek(0, io.SEEK_END)) + size > LONGEST:
            return
        try:
            pickle.dump(outputs, self._file, pickle.HIGHEST_PROTOCOL)
            self._file.flush()
        except OSError:  # the disk is full, and the targets need it more
            self.close()
        else:
            self._places[key] = place
            self._number(place, outputs)

    def close(self) -> None:
        self._places, self._is_closed = {}, True
        with suppress(OSError):
            self._file.close()

    def _number(self, place: int, values: Iterable[Value]) -> None:
        for position, value in enumerate(values):
            if isinstance(value, np.ndarray):
                self._numbers[id(value)] = weakref.ref(value), (place, position)


class _RecordedCpu(ModelCpu):
    def __init__(self, model: Model, recording: Recording) -> None:
        super().__init__(model)
        self._recording = recording

    def outputs_of(self, node: Node, values: Values) -> list[Value]:
        if is_constant(node) or node.subgraphs or (key := self._recording.key(node, values)) is None:
            return super().outputs_of(node, values)
        with self._recording.lock:
            if (outputs := self._recording.read(key)) is None:
                outputs = super().outputs_of(node, values)
                self._recording.write(key, outputs)
        return outputs
