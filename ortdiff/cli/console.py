"""The terminal itself: its width and colours, and the progress bar."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import TypeVar

from rich.console import Console
from rich.segment import Segment, Segments

from ortdiff.files import STANDARD_OUTPUT, unless_closed
from ortdiff.gate.options import REPORTS, Options
from ortdiff.report.lines import PIPED_WIDTH, Line
from ortdiff.report.terminal import View

T = TypeVar("T")

WIDTHS = range(60, 141)
QUIET_SECONDS = 1.0  # a run that ends sooner shows no bar


def show_report(render: Callable[[T, int, View], list[Line]], report: T, options: Options) -> None:
    """On standard error, if another report has taken standard output."""
    view = View(options.all, options.sort, options.filter, options.node)
    is_taken = any(getattr(options, key) == STANDARD_OUTPUT for key in REPORTS)
    show(lambda width: render(report, width, view), stderr=is_taken)


def show(render: Callable[[int], list[Line]], *, stderr: bool = False) -> None:
    console = Console(stderr=stderr)
    stream = console.file
    width = console.width if stream.isatty() or "COLUMNS" in os.environ else PIPED_WIDTH
    lines = render(min(max(width, WIDTHS[0]), WIDTHS[-1]))
    segments = [segment for line in lines for segment in (*line, Segment.line())]
    with unless_closed(stream):
        with console.capture() as capture:
            console.print(Segments(segments), crop=False, end="")
        stream.write(capture.get())
        stream.flush()


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    started = time.monotonic()
    with ExitStack() as stack:

        @cache
        def open_bar() -> Callable[[str, int, int], None]:
            from rich import progress

            columns = (
                "{task.description}",
                progress.BarColumn(),
                progress.TaskProgressColumn(),
                progress.TimeElapsedColumn(),
            )
            bar = progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
            task = stack.enter_context(bar).add_task("")
            return lambda what, done, total: bar.update(task, description=what, completed=done, total=total)

        def advance(what: str, done: int, total: int) -> None:
            if time.monotonic() - started > QUIET_SECONDS:
                open_bar()(what, done, total)

        yield advance
