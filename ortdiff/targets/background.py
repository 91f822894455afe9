"""Start something slow while other work goes on."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from typing import TypeVar

T = TypeVar("T")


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
