"""One idle child process, kept for the next target that would start the same one."""

import atexit
import os
import threading
from concurrent.futures import Future
from typing import NamedTuple

from ortdiff.targets.background import in_background
from ortdiff.targets.child import Child

IDLE_SECONDS = 60.0  # it holds a GPU device, so not for ever
_IRRELEVANT = ("PYTEST_CURRENT_TEST", "WAYLAND_DISPLAY")  # these change while a program runs


class _Spare(NamedTuple):
    key: object
    child: Child
    cleaned: Future[None]
    expiry: threading.Timer


_lock = threading.RLock()
_spare: _Spare | None = None


def surroundings() -> frozenset[tuple[str, str]]:
    """The environment, which decides what drivers a child finds."""
    return frozenset(item for item in os.environ.copy().items() if item[0] not in _IRRELEVANT)


def keep(key: object, child: Child) -> None:
    """Its provider forgets every session and shader, while the caller goes on."""
    global _spare
    expiry = threading.Timer(IDLE_SECONDS, dismiss)
    expiry.daemon = True
    with _lock:
        if earlier := _pop():
            earlier.child.abandon()
        _spare = _Spare(key, child, in_background(lambda: child.call("forget")), expiry)
        expiry.start()


def take(key: object) -> Child | None:
    with _lock:
        spare = _pop() if _spare and _spare.key == key else None
    if spare and (spare.cleaned.exception() or spare.child.process.poll() is not None):
        spare.child.close()
        return None
    return spare.child if spare else None


def dismiss() -> None:
    if spare := _pop():
        spare.child.close()


def _kill() -> None:
    """At the program's end no thread may start, and nothing need be closed."""
    if spare := _pop():
        spare.child.process.kill()


def _pop() -> _Spare | None:
    global _spare
    with _lock:
        spare, _spare = _spare, None
    if spare:
        spare.expiry.cancel()
    return spare


atexit.register(_kill)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_kill)  # a forked copy would share the child's pipes
