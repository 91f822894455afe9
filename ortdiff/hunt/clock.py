"""When a hunt ends."""

import time


class TimeIsUp(Exception):
    """Unwinds whatever the hunt was doing."""


class Clock:
    def __init__(self, seconds: float) -> None:
        self.seconds, self._start = seconds, time.monotonic()
        self.is_interrupted = False

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    @property
    def is_up(self) -> bool:
        return self.is_interrupted or self.elapsed >= self.seconds

    def check(self) -> None:
        if self.is_up:
            raise TimeIsUp
