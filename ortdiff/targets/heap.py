"""For the processes that are ortdiff's own; a caller's heap is its own affair."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def keep_freed_memory() -> None:
    """glibc would hand each freed tensor back to the system, and fault its pages in again for the next.

    With one arena, what one thread frees serves the others too.
    """
    if platform.libc_ver()[0] == "glibc":
        for parameter, value in {_M_TRIM_THRESHOLD: 256 << 20, _M_MMAP_THRESHOLD: 32 << 20, _M_ARENA_MAX: 1}.items():
            ctypes.CDLL(None).mallopt(parameter, value)
