"""An object that lives in a child process, so that its crash or hang is only an exception here.

Calls and results travel as pickles over two pipes; a large array goes straight from its memory into that of its copy.
The child ends when its input closes, so it cannot outlive this process, however that ends.
"""

import importlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from io import BufferedReader
from pathlib import Path
from typing import IO, Any

import numpy as np

from ortdiff.errors import OrtdiffError
from ortdiff.targets.background import in_background
from ortdiff.targets.heap import keep_freed_memory

_PIPE_BYTES = 1 << 20
_OUT_OF_BAND_BYTES = 16 << 10
_NO_BLAS_THREADS = {"OPENBLAS_NUM_THREADS": "1"}  # numpy would start one for each core, and they spin


class ChildLost(Exception):
    """The child crashed, or hung and was killed."""


class Child:
    def __init__(self, timeout: float, module: str) -> None:
        """It imports `module` at once, while the caller works out what to ask of it."""
        self.timeout = timeout
        self.is_idle = True  # False during a call, and after one that was interrupted
        self._hung = False
        self._calling = threading.Lock()
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        search_path = [*filter(None, sys.path), str(Path(__file__).parents[2])]
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, module],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**os.environ, **_NO_BLAS_THREADS, "PYTHONPATH": os.pathsep.join(search_path)},
            start_new_session=True,  # Ctrl-C is for the parent to handle
            pipesize=_PIPE_BYTES,
        )

    def create(self, factory: Callable[..., object], *arguments: object) -> None:
        with self._calling:
            self._exchange(factory, arguments)

    def call(self, method: str, *arguments: object) -> Any:
        with self._calling:
            return self._exchange(method, arguments)

    def take_log(self) -> str:
        """What the child has printed since the last time."""
        self._log.seek(0)
        text = self._log.read().decode(errors="replace")
        self._log.seek(0)  # the child shares this position
        self._log.truncate()
        return text

    def abandon(self) -> None:
        """As `close`, without waiting: a GPU's driver can take seconds to clear up after a process."""
        self.process.kill()
        in_background(self.close)

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        for stream in (self.process.stdin, self.process.stdout, self._log):
            assert stream
            with self._calling, suppress(OSError):
                stream.close()

    def _exchange(self, action: object, arguments: tuple[object, ...]) -> Any:
        assert self.process.stdin and isinstance(self.process.stdout, BufferedReader)
        watchdog = threading.Timer(self.timeout, self._give_up)
        watchdog.daemon = True
        watchdog.start()
        self.is_idle = False
        try:
            _send(self.process.stdin, (action, arguments))
            result = _receive(self.process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            raise ChildLost(self._obituary()) from None
        finally:
            watchdog.cancel()
        self.is_idle = True
        if isinstance(result, OrtdiffError):
            raise result
        return result

    def _give_up(self) -> None:
        self._hung = True
        self.process.kill()

    def _obituary(self) -> str:
        status = self.process.wait()
        if self._hung:
            return f"the runtime hung: no answer within {self.timeout:g} s (--timeout)"
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        last_words = " ".join(line.strip() for line in self.take_log().splitlines()[-4:])
        return f"the runtime's process crashed ({cause}){': ' if last_words else ''}{last_words}"


def _send(stream: IO[bytes], message: object) -> None:
    large: list[memoryview] = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        if is_large := buffer.raw().nbytes >= _OUT_OF_BAND_BYTES:
            large.append(buffer.raw())
        return not is_large

    body = pickle.dumps(message, protocol=5, buffer_callback=stays_inside)
    pickle.dump((body, [data.nbytes for data in large]), stream, protocol=5)
    stream.writelines(large)
    stream.flush()


def _receive(stream: BufferedReader) -> Any:
    body, sizes = pickle.load(stream)
    buffers = [np.empty(size, np.uint8).data for size in sizes]  # numpy asks for huge pages, and a bytearray does not
    if any(stream.readinto(buffer) < len(buffer) for buffer in buffers):
        raise EOFError
    return pickle.loads(body, buffers=buffers)


def _listen(stream: BufferedReader, requests: "queue.SimpleQueue[Any]") -> None:
    """Runs beside the work, so that the parent's end is noticed during a long or hung call."""
    try:
        while True:
            requests.put(_receive(stream))
    except Exception:
        traceback.print_exc()
        os._exit(1)


def _serve(module: str) -> None:
    calls, results = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # On Windows a library that loads inspects standard input, and would wait for as long as a thread reads from it.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # native libraries print
    keep_freed_memory()
    importlib.import_module(module)
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(calls, requests), daemon=True).start()
    hosted = None

    def perform(action: Any, arguments: tuple[object, ...]) -> object:
        nonlocal hosted
        try:
            if isinstance(action, str):
                return getattr(hosted, action)(*arguments)
            hosted = action(*arguments)
        except OrtdiffError as error:
            return error
        return None

    try:
        while True:
            _send(results, perform(*requests.get()))
    except Exception:
        traceback.print_exc()
        os._exit(1)  # a plain exit would wait for the listener's lock on its stream


if __name__ == "__main__":
    _serve(sys.argv[1])
