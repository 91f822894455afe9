"""Arrays that are views of a file, and that another library or process can therefore map for itself."""

import mmap
import os
import sys
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from ortdiff.model.graph import Array


class Region(NamedTuple):
    path: Path
    offset: int


class _MappedFile(np.memmap):
    path: Path
    stamp: tuple[int, ...]


def map_file(path: Path) -> Array:
    """Its bytes, read-only."""
    with path.open("rb") as file:
        if not (status := os.fstat(file.fileno())).st_size:
            return np.frombuffer(b"", np.uint8)  # an empty file cannot be mapped
        mapped = _MappedFile(file, np.uint8, "r")
    mapped.path, mapped.stamp = path.resolve(), _stamp(status)
    return np.asarray(mapped)


def region_of(array: Array) -> Region | None:
    """Where the array lies, if it is a run of bytes in a file that has not changed since it was mapped."""
    if (owner := _file_of(array)) is None:
        return None
    try:
        unchanged = _stamp(owner.path.stat()) == owner.stamp
    except OSError:
        return None
    return Region(owner.path, array.ctypes.data - owner.ctypes.data) if unchanged else None


def unload(array: object) -> None:
    """Once a device has its own copy, the file's pages need not stay in this process. They come back when read."""
    if isinstance(array, np.ndarray) and (owner := _file_of(array)) is not None and sys.platform != "win32":
        offset, mapping = array.ctypes.data - owner.ctypes.data, cast(mmap.mmap, owner.base)
        mapping.madvise(mmap.MADV_DONTNEED, offset - offset % mmap.PAGESIZE, array.nbytes)


def _file_of(array: Array) -> _MappedFile | None:
    owner: object = array
    while isinstance(owner, np.ndarray) and not isinstance(owner, _MappedFile):
        owner = owner.base
    return owner if isinstance(owner, _MappedFile) and array.flags.c_contiguous and array.size else None


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns
