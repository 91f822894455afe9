"""The terminal itself: its width and colours, and the progress bar."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from functools import cache
from typing import TypeVar

from rich.console import Console
from rich.segment import Segment, Segments

from ortdiff.files import STANDARD_OUTPUT, unless_closed
from ortdiff.gate.options import REPORTS, Options
from ortdiff.report.lines import PIPED_WIDTH, Line
from ortdiff.report.terminal import View
from ortdiff.text import plain

T = TypeVar("T")

WIDTHS = range(60, 141)
QUIET_SECONDS = 1.0  # a run that ends sooner shows no bar
_REDRAWN_AFTER_SECONDS = 0.1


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
def progress_bar() -> Iterator["_Bar | None"]:
    with closing(_Bar()) if sys.stderr.isatty() else nullcontext() as bar:
        yield bar


class _Bar:
    """It appears a while after the first news, even in the middle of one long step. A total of 0 is an unknown one."""

    def __init__(self) -> None:
        self._news = "", 0, 0
        self._ended = threading.Event()
        self._drawing = threading.Thread(target=self._draw, daemon=True)
        self._start = cache(self._drawing.start)

    def __call__(self, task: str, done: int, total: int) -> None:
        self._news = task, done, total
        self._start()

    def close(self) -> None:
        self._ended.set()
        if self._drawing.is_alive():
            self._drawing.join()

    def _draw(self) -> None:
        if self._ended.wait(QUIET_SECONDS):
            return
        from rich import progress

        columns = (
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
        )
        console = Console(stderr=True)
        with progress.Progress(
            *columns, console=console, auto_refresh=False, transient=True, redirect_stdout=False
        ) as bar:
            bar.add_task("", total=None)
            while not self._ended.wait(_REDRAWN_AFTER_SECONDS):
                shown, (task, done, total) = bar.tasks[0], self._news
                shown.description, shown.completed, shown.total = plain(task), done, total or None
                bar.refresh()
