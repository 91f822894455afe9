"""Which weights stay on the device from one run to the next."""

from collections.abc import Mapping

from ortdiff.model.graph import Array
from ortdiff.webgpu.tensor import Tensor

KEPT_BYTES = 512 * 2**20


class Constants:
    """A weight is kept once a second run needs it. Most are needed once, and their buffers then serve the next node.

    The first ones to come back are kept, not the latest: a model is walked from end to end again and again, so
    dropping the oldest would always drop the one that is needed next.
    """

    def __init__(self) -> None:
        self._seen: set[str] = set()
        self._kept: dict[str, tuple[Array, Tensor]] = {}
        self._kept_bytes = 0
        self._last_names: set[str] = set()
        self._repeated: dict[str, tuple[Array, Tensor]] = {}  # of a piece that runs in a loop, whatever their size

    def tensors(self, arrays: Mapping[str, Array]) -> dict[str, Tensor]:
        is_repeat = arrays.keys() == self._last_names
        entries = {name: self._entry(name, array) for name, array in arrays.items()}
        self._last_names, self._repeated = set(arrays), entries if is_repeat else {}
        self._seen.update(arrays)
        return {name: tensor for name, (_, tensor) in entries.items()}

    def _entry(self, name: str, array: Array) -> tuple[Array, Tensor]:
        known = self._kept.get(name) or self._repeated.get(name)
        if known and known[0] is array and not array.flags.writeable:
            return known
        entry = array, Tensor.of(array, static=True)
        if name in self._kept:
            self._kept_bytes -= _device_bytes(self._kept.pop(name)[0])
        if name in self._seen and self._kept_bytes + _device_bytes(array) <= KEPT_BYTES:
            self._kept[name] = entry
            self._kept_bytes += _device_bytes(array)
        return entry


def _device_bytes(array: Array) -> int:
    """At most: narrow types are widened to a word."""
    return array.size * max(4, array.itemsize)
