"""Start something slow while other work goes on."""

import os
import sys
import threading
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import Generic, TypeVar

T = TypeVar("T")

CORES = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1  # that this process may use


def in_background(work: Callable[[], T], *, is_native: bool = False) -> Future[T]:
    """The program's end waits only for work that `is_native`: a library of this process would crash under it."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=copy_context().run, args=[run], daemon=not is_native).start()
    return future


class MadeAhead(Generic[T]):
    """Things that will be taken in a known order, made on two other threads up to so many bytes before their turn."""

    def __init__(self, orders: Iterable[tuple[Hashable, int, Callable[[], T]]], most_bytes: int) -> None:
        """Each order is a key, the thing's size and what makes it."""
        self._orders, self._room = iter(orders), most_bytes
        self._started: dict[Hashable, tuple[int, Future[T]]] = {}
        self._pool, self._lock = ThreadPoolExecutor(2), threading.Lock()
        self._start_more()

    def take(self, key: Hashable) -> T | None:
        """None if it was not started or could not be made: the caller then makes it, and meets the error itself."""
        with self._lock:
            if key not in self._started:
                return None
            size, future = self._started.pop(key)
            self._room += size
            self._start_more()
        return None if future.exception() else future.result()

    def _start_more(self) -> None:
        while self._room > 0 and (order := next(self._orders, None)):
            key, size, make = order
            self._started[key] = size, self._pool.submit(make)
            self._room -= size
