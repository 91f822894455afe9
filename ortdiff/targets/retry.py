"""A process that died once is evidence about the machine, so a failure to start counts only when it repeats."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from ortdiff.errors import OrtdiffError

T = TypeVar("T")


class CannotStart(OrtdiffError):
    """A process or its driver failed, so that another try may do better."""


def twice(start: Callable[[], T], failure: type[Exception]) -> T:
    with suppress(failure):
        return start()
    return start()
