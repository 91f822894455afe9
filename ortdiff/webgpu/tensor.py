"""A tensor for the device: always dense and in row-major order."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ortdiff.model.graph import Array
from ortdiff.model.halves import cast
from ortdiff.model.mapping import unload
from ortdiff.webgpu.context import current
from ortdiff.webgpu.dtypes import DType, format_of, require
from ortdiff.webgpu.shapes import Shape, ceil_div

MAX_ELEMENTS = 2**31 - 2**24  # indices are i32, and the last workgroup runs past the end


class Storage:
    """The elements that a tensor and its views share: on the host, on the device, or both.

    On the device they lie in pages, each the size of the largest binding. Most tensors have one.
    """

    __slots__ = ("_pages", "_pool", "array", "dtype", "packed", "rounded", "size", "words")

    def __init__(self, size: int, dtype: DType, array: Array | None = None) -> None:
        self._pages: list[Any] = []
        self.size, self.dtype, self.array = size, dtype, array
        self.rounded = array is not None  # float16 is held as f32, and rounded when a node is done
        self.packed: tuple[tuple[int, int], Tensor] | None = None  # the copy that the tiled product reads
        self.words: Tensor | None = None  # the copy that `Tensor.words` gives

    @property
    def pages(self) -> list[Any]:
        if not self._pages:
            require(self.size <= MAX_ELEMENTS, f"tensors of over {MAX_ELEMENTS:,} elements")
            device, stored = current().device, format_of(self.dtype).stored
            self._pool = device.pool
            length = device.binding_bytes // stored.itemsize
            for start in range(0, max(self.size, 1), length):
                if self.array is None or not self.size:
                    self._pages.append(device.pool.take(min(length, self.size - start) * stored.itemsize))
                else:
                    words = np.ascontiguousarray(self.array.reshape(-1)[start : start + length], stored)
                    self._pages.append(device.upload(words))
                    unload(words)
        return self._pages

    @property
    def is_on_device(self) -> bool:
        return bool(self._pages)

    def release_pages(self) -> None:
        """For elements that the host has too, or that are no longer needed."""
        for page in self._pages:
            self._pool.give_back(page)
        self._pages = []

    def forget_copies(self) -> None:
        """A shader is about to change the pages."""
        self.array = self.packed = self.words = None
        self.rounded = False

    def __del__(self) -> None:
        self.release_pages()


class Tensor:
    __slots__ = ("dtype", "shape", "size", "static", "storage")

    def __init__(self, shape: Shape, dtype: DType, storage: Storage, static: bool = False) -> None:
        self.shape, self.dtype, self.storage = shape, dtype, storage
        self.size = storage.size
        self.static = static  # made of shapes and constants alone

    @classmethod
    def empty(cls, shape: Sequence[int], dtype: DTypeLike) -> "Tensor":
        """For a kernel to fill: until then its elements are arbitrary."""
        shape, dtype = tuple(map(int, shape)), np.dtype(dtype)
        if shape and min(shape) < 0:
            raise ValueError(f"the shape {list(shape)} has a negative size")
        format_of(dtype)
        return cls(shape, dtype, Storage(math.prod(shape), dtype))

    @classmethod
    def of(cls, values: ArrayLike, dtype: DTypeLike | None = None, *, static: bool = False) -> "Tensor":
        """Values from the host, which are uploaded when a shader first reads them."""
        array = np.asarray(values, dtype)
        return cls(array.shape, array.dtype, Storage(array.size, array.dtype, array), static)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def page_count(self) -> int:
        """How many bindings it takes."""
        return max(1, ceil_div(self.size * format_of(self.dtype).stored.itemsize, current().device.binding_bytes))

    def reshape(self, shape: Iterable[int]) -> "Tensor":
        """A view. One size may be -1."""
        sizes = tuple(map(int, shape))
        if -1 in sizes:
            known = -math.prod(sizes)
            sizes = tuple(self.size // known if size == -1 and known > 0 else size for size in sizes)
        if math.prod(sizes) != self.size or (sizes and min(sizes) < 0):
            raise ValueError(f"cannot reshape {list(self.shape)} to {list(sizes)}")
        return Tensor(sizes, self.dtype, self.storage, self.static)

    def bits(self) -> "Tensor":
        """A view of the words as unsigned integers, for shaders that only move them: one then serves all types."""
        return Tensor(self.shape, _WORDS[format_of(self.dtype).stored.itemsize], self.storage)

    def words(self) -> "Tensor":
        """The bytes of the host's array, four to a uint32, which is a quarter of what a uint8 tensor takes."""
        if self.storage.words is None:
            self.storage.words = Tensor.of(np.ascontiguousarray(self.numpy()).reshape(-1).view(np.uint32))
        return self.storage.words

    def numpy(self) -> Array:
        """The values, which must not be changed. This waits for the device unless the host has them."""
        if self.storage.array is None:
            fetch([self])
        assert self.storage.array is not None
        return self.storage.array.reshape(self.shape)

    def __repr__(self) -> str:
        return f"Tensor({list(self.shape)}, {self.dtype})"


DeviceValue: TypeAlias = Tensor | list[Tensor] | None  # a tensor, a sequence, or an empty optional or omitted input


def device_tensor(value: DeviceValue) -> Tensor:
    """For a value that the op's definition makes a tensor."""
    if not isinstance(value, Tensor):
        raise TypeError(f"expected a tensor, not {type(value).__name__}")
    return value


_WORDS: dict[int, DType] = {4: np.dtype(np.uint32), 8: np.dtype(np.uint64)}


def fetch(tensors: Iterable[Tensor]) -> None:
    """Bring the tensors to the host in one go."""
    device = current().device
    missing = dict.fromkeys(tensor.storage for tensor in tensors if tensor.storage.array is None)
    arrays = [np.empty(storage.size, format_of(storage.dtype).stored) for storage in missing]
    transfers = []
    for storage, array in zip(missing, arrays, strict=True):
        data, step = array.view(np.uint8), device.binding_bytes
        transfers += [(page, data[number * step :][:step]) for number, page in enumerate(storage.pages)]
    device.download(transfers)
    with np.errstate(all="ignore"):
        for storage, array in zip(missing, arrays, strict=True):
            storage.array = cast(array, storage.dtype)
