"""Ctrl-C ends a command promptly, whatever it is doing.

Python raises `KeyboardInterrupt` only in the main thread and only between its instructions, and then waits for other
threads. One large node can keep either in a native library for minutes. So a thread of its own hears of the signal, and
ends the process if it has not ended by itself a moment later. Child processes and browsers end when it does.
"""

import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from functools import cache
from typing import NoReturn

GRACE_SECONDS = 1.0
_SHOW_CURSOR = "\r\x1b[2K\x1b[?25h"  # in place of a progress bar

_is_ctrl_c_expected = threading.Event()


class _Terminated(KeyboardInterrupt):
    """Unwinds like Ctrl-C, so that browsers, servers and temporary files are released."""


def watch_for_signals() -> None:
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _terminate)
    heard, told = socket.socketpair()
    told.setblocking(False)
    signal.set_wakeup_fd(told.detach(), warn_on_full_buffer=False)
    threading.Thread(target=_end_after_signal, args=[heard], daemon=True).start()


def expect_ctrl_c() -> None:
    """For a command that catches the first Ctrl-C and then has its result to write. A second one ends it."""
    _is_ctrl_c_expected.set()


def interrupted(interrupt: KeyboardInterrupt) -> int:
    """Says so, and returns the exit status."""
    _say_interrupted()
    return 128 + int(interrupt.args[0] if isinstance(interrupt, _Terminated) else signal.SIGINT)


def _terminate(number: int, frame: object) -> NoReturn:
    signal.signal(number, lambda *_: None)  # `timeout` signals twice, and the second must not cut the clean-up short
    raise _Terminated(number)


def _end_after_signal(heard: socket.socket) -> None:
    while True:
        (number,) = heard.recv(1)
        if number == signal.SIGINT and _is_ctrl_c_expected.is_set():
            _is_ctrl_c_expected.clear()
        elif number == signal.SIGINT or signal.Signals(number).name in ("SIGTERM", "SIGHUP"):
            break
    time.sleep(GRACE_SECONDS)
    with suppress(OSError, ValueError):  # the terminal may be gone
        sys.stderr.write(_SHOW_CURSOR * sys.stderr.isatty())
        _say_interrupted()
    os._exit(128 + number)


@cache
def _say_interrupted() -> None:
    print("ortdiff: interrupted", file=sys.stderr, flush=True)
