"""When a hunt ends."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class TimeIsUp(Exception):
    """Unwinds whatever the hunt was doing."""


class Clock:
    def __init__(self, seconds: float) -> None:
        self.seconds, self._start = seconds, time.monotonic()
        self.reserved = 0.0  # for what must be done at the end
        self.is_interrupted = False

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    @property
    def is_up(self) -> bool:
        return self.is_interrupted or self.elapsed >= self.seconds - self.reserved

    def check(self) -> None:
        if self.is_up:
            raise TimeIsUp

    @contextmanager
    def ending(self) -> Iterator[None]:
        """What runs inside is over when time is up, or at Ctrl-C. The hunt then goes on to its report."""
        try:
            yield
        except TimeIsUp:
            pass
        except KeyboardInterrupt as interrupt:
            self.is_interrupted = True
            if type(interrupt) is not KeyboardInterrupt:  # the process has been told to end
                raise
