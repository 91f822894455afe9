"""Storage buffers, recycled: a new one costs a call into the driver, page faults and a fill with zeros."""

from collections import defaultdict, deque
from typing import Any

import wgpu

IDLE_BYTES = 192 * 2**20  # the most that is kept for reuse
USAGE = wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.COPY_SRC | wgpu.BufferUsage.COPY_DST


class BufferPool:
    def __init__(self, device: Any) -> None:
        self._device = device
        self._idle: defaultdict[int, deque[tuple[Any, int]]] = defaultdict(deque)  # by size, with their last batch
        self._idle_bytes = 0
        # The collector finalises all that only a dead cycle holds, and would release a buffer that comes back here.
        self._alive: set[Any] = set()
        self._batch = 0

    def take(self, size: int, *, for_upload: bool = False) -> Any:
        """An upload overtakes the commands that are not yet submitted, so it gets no buffer that they use."""
        size = _size_class(size)
        idle = self._idle[size]
        if idle and (not for_upload or idle[0][1] < self._batch):
            self._idle_bytes -= size
            return (idle.popleft() if for_upload else idle.pop())[0]
        buffer = self._device.create_buffer(size=size, usage=USAGE)
        self._alive.add(buffer)
        return buffer

    def give_back(self, buffer: Any) -> None:
        self._idle[buffer.size].append((buffer, self._batch))
        self._idle_bytes += buffer.size

    def next_batch(self) -> None:
        self._batch += 1

    def trim(self) -> bool:
        """Let go of the buffers that have been idle for longest. Returns whether there were too many."""
        if self._idle_bytes <= IDLE_BYTES:
            return False
        ages = sorted((batch, size) for size, idle in list(self._idle.items()) for _, batch in list(idle))
        for _, size in ages:
            if self._idle_bytes <= IDLE_BYTES * 3 // 4:
                break
            self._alive.remove(self._idle[size].popleft()[0])
            self._idle_bytes -= size
        return True


def _size_class(size: int) -> int:
    """Powers of two for small buffers; for large ones, four steps between two powers."""
    if size <= 2**20:
        return max(256, 1 << (size - 1).bit_length())
    step = 1 << ((size - 1).bit_length() - 3)
    return -(-size // step) * step
