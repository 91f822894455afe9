"""A Chromium that is spoken to in the DevTools protocol, through pipes: a port would let any local program drive it."""

import itertools
import json
import os
import queue
import threading
from contextlib import suppress
from typing import Any, TypeAlias

from ortdiff.errors import OrtdiffError
from ortdiff.targets.web.browser import Browser
from ortdiff.targets.web.hosts import Host

Json: TypeAlias = dict[str, Any]


class Ended(OrtdiffError):
    """The browser is gone."""


class DevTools:
    def __init__(self, host: Host) -> None:
        (its_input, self._commands), (self._answers, its_output) = os.pipe(), os.pipe()
        self._browser = Browser(host, "about:blank", (its_input, its_output))
        os.close(its_input)
        os.close(its_output)
        self._numbers = itertools.count(1)
        self._received: queue.SimpleQueue[Json | None] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    def send(self, method: str, session: str | None = None, **params: Any) -> int:
        """The `id` that its answer will have."""
        message = {"id": (number := next(self._numbers)), "method": method, "params": params}
        text = json.dumps(message | ({"sessionId": session} if session else {})).encode() + b"\0"
        with suppress(OSError), open(self._commands, "wb", closefd=False) as pipe:  # `receive` tells of its end
            pipe.write(text)
        return number

    def receive(self, seconds: float) -> Json:
        """The next answer or event; empty if none comes in time."""
        try:
            message = self._received.get(timeout=seconds)
        except queue.Empty:
            return {}
        if message is None:
            self._browser.keeper.wait()
            raise Ended(self._browser.obituary())
        return message

    def close(self) -> None:
        self._browser.close()
        os.close(self._commands)

    def _listen(self) -> None:
        pending: list[bytes] = []
        with suppress(OSError), open(self._answers, "rb", buffering=0) as pipe:
            while chunk := pipe.read(1 << 20):
                *ends, rest = chunk.split(b"\0")
                for end in ends:
                    self._received.put(json.loads(b"".join([*pending, end]).decode(errors="replace")))
                    pending = []
                pending.append(rest)
        self._received.put(None)
