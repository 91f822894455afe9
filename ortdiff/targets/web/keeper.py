"""Run a browser until standard input closes or says anything, then remove every trace of it.

A program of its own, so that this happens however ortdiff ends, SIGKILL included. Its argument holds those of
`main`, as JSON. The browser's messages pass through on standard error, and the keeper ends when the browser does.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path


def main(command: list[str], files: dict[str, str], homes: list[str], pipes: list[int]) -> int:
    """In `command`, {profile} is a temporary folder with `files` in it. The variables in `homes` point beside it."""
    finished = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: finished.set())
    folder = tempfile.mkdtemp(prefix="ortdiff-")
    try:
        profile = Path(folder, "profile")
        profile.mkdir()
        for name, text in files.items():
            (profile / name).write_text(text)
        # A relative TMPDIR keeps the browser's socket within the 108 bytes that such a path may have.
        private = {"TMPDIR": ".", **dict.fromkeys(homes, folder)}
        if pipes:
            command = _with_pipes(command, pipes)
        browser = subprocess.Popen(
            [part.replace("{profile}", str(profile)) for part in command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            cwd=folder,
            env=os.environ | private if sys.platform == "linux" else None,
            start_new_session=True,
            close_fds=not pipes,
        )
        for wait in (browser.wait, lambda: os.read(0, 1)):
            threading.Thread(target=_set_after, args=(wait, finished), daemon=True).start()
        finished.wait()
        if sys.platform == "win32":
            browser.kill()  # its helpers end with it
        else:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(browser.pid, signal.SIGKILL)
        return browser.wait()
    finally:
        _remove(folder)


def _with_pipes(command: list[str], pipes: list[int]) -> list[str]:
    """Chromium looks for the DevTools protocol's pipes as descriptors 3 and 4, and on Windows in an argument."""
    if sys.platform == "win32":
        return [*command, "--remote-debugging-io-pipes={},{}".format(*pipes)]
    import fcntl

    for place, copy in enumerate([fcntl.fcntl(pipe, fcntl.F_DUPFD_CLOEXEC, 5) for pipe in pipes], 3):
        os.dup2(copy, place)
    return command


def _set_after(wait: Callable[[], object], event: threading.Event) -> None:
    wait()
    event.set()


def _remove(folder: str) -> None:
    for _ in range(100):  # dying helpers may still write
        shutil.rmtree(folder, ignore_errors=True)
        if not os.path.exists(folder):
            return
        time.sleep(0.05)


if __name__ == "__main__":
    sys.exit(main(**json.loads(sys.argv[1])))
