"""Work on a model in another process. Python runs one thread at a time, so only a process takes another core for it."""

import gc
import io
import pickle
import threading
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from ortdiff.model.graph import Array, Model
from ortdiff.model.mapping import Region, map_file, region_of
from ortdiff.observe.ledger import Requests
from ortdiff.targets.background import in_background
from ortdiff.targets.child import Child

Given = TypeVar("Given")
Made = TypeVar("Made")

_MAPPED_FROM_BYTES = 1 << 12


class Elsewhere(Generic[Given, Made]):
    """Starts `work(given)`, whose result may refer to the `models`. It comes back with these very nodes and weights."""

    def __init__(
        self, work: Callable[[Given], Made], given: Given, models: Sequence[Model], requests: Requests
    ) -> None:
        self._child = child = Child(threading.TIMEOUT_MAX, work.__module__)

        def exchange() -> Made:
            child.create(_Worker)
            answer = child.call("run", _pickled((work, given, models)))
            child.process.kill()
            made: Made = _Unpickler(answer, [requests, *_parts(models)]).load()
            return made

        self._made = in_background(exchange)

    def result(self) -> Made | None:
        """None after any failure: the caller then does the work, and meets the error itself."""
        return None if self._made.exception() else self._made.result()

    def close(self) -> None:
        self._child.abandon()


class _Worker:
    def run(self, order: bytes) -> bytes:
        gc.set_threshold(100_000)  # a large graph is many small objects, and none of them garbage
        work, given, models = _Unpickler(order).load()
        return _pickled(work(given), [None, *_parts(models)])


def _parts(models: Sequence[Model]) -> list[object]:
    """In an order that is the same in both processes."""
    return [
        part
        for model in models
        for part in (model, model.graph, model.constants, *model.constants.values(), *model.graph.all_nodes())
    ]


def _pickled(value: object, known: Sequence[object] = ()) -> bytes:
    """What is `known` on both sides goes by its place, the requests first, and weights by their place in a file."""
    places = {id(part): place for place, part in enumerate(known) if place}

    class Pickler(pickle.Pickler):
        def persistent_id(self, part: object) -> object:
            if (place := 0 if isinstance(part, Requests) else places.get(id(part))) is not None:
                return place
            if isinstance(part, np.ndarray) and part.nbytes >= _MAPPED_FROM_BYTES and (region := region_of(part)):
                return region, part.dtype, part.shape
            return None

    Pickler(stream := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(value)
    return stream.getvalue()


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, known: Sequence[object] = ()) -> None:
        super().__init__(io.BytesIO(data))
        self._known, self._files = known, dict[object, Array]()

    def persistent_load(self, place: Any) -> object:
        return self._known[place] if isinstance(place, int) else self._mapped(*place)

    def _mapped(self, region: Region, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
        if region.path not in self._files:
            self._files[region.path] = map_file(region.path)
        return np.ndarray(shape, dtype, self._files[region.path], region.offset)
