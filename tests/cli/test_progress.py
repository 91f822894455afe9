import io
import time
from types import SimpleNamespace

import pytest

from ortdiff.cli import console, fix


class Terminal(io.StringIO):
    def isatty(self):
        return True

    def shows(self, text):
        deadline = time.monotonic() + 20
        while text not in self.getvalue() and time.monotonic() < deadline:
            time.sleep(0.01)
        return text in self.getvalue()


@pytest.fixture
def terminal(monkeypatch):
    """It becomes standard error when called, since pytest sets that anew for the test itself."""
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")

    def attach(quiet_seconds):
        monkeypatch.setattr("sys.stderr", screen := Terminal())
        monkeypatch.setattr(console, "QUIET_SECONDS", quiet_seconds)
        return screen

    return attach


def test_the_bar_appears_in_the_middle_of_one_long_step_and_follows_the_news(terminal):
    screen = terminal(0.05)
    with console.progress_bar() as progress:
        progress("running the whole model", 0, 0)
        assert screen.shows("running the whole model")
        assert "%" not in screen.getvalue()
        progress("comparing", 1, 4)
        assert screen.shows("25%")
    assert "\x1b[?25h" in screen.getvalue()  # the cursor is back


def test_a_name_in_the_bar_stays_text(terminal):
    screen = terminal(0)
    with console.progress_bar() as progress:
        progress("comparing [/bold]\x1b]0;title\x07.onnx", 0, 1)
        assert screen.shows("[/bold]")
    assert "\x1b]" not in screen.getvalue()


def test_a_quick_run_shows_no_bar(terminal):
    screen = terminal(60)
    with console.progress_bar() as progress:
        progress("comparing", 1, 4)
    assert screen.getvalue() == ""


def test_a_log_has_a_line_for_each_step_and_one_a_minute_for_a_long_one(monkeypatch, capsys):
    clock = iter([1000, 1001, 1002, 1061, 1062, 1063, 1122])
    monkeypatch.setattr(fix, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    log = fix._Log()
    log("starting", 0, 0)
    for done in range(1, 6):
        log("searching", done, 40)
    assert capsys.readouterr().err.splitlines() == [
        "    1 s  starting",
        "    2 s  searching",
        "   62 s  searching, 3 of 40",
        "  122 s  searching, 5 of 40",
    ]
