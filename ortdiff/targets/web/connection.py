"""One release of onnxruntime-web, loaded in the page of one browser, which is started again when it is lost."""

import math
import sys
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import wait

from ortdiff.errors import OrtdiffError
from ortdiff.targets.background import in_background
from ortdiff.targets.messages import tells_of_exhaustion
from ortdiff.targets.retry import CannotStart, twice
from ortdiff.targets.runtime import START_SECONDS
from ortdiff.targets.web import wire
from ortdiff.targets.web.browser import Browser
from ortdiff.targets.web.hosts import Host
from ortdiff.targets.web.release import Release
from ortdiff.targets.web.server import TIMEOUT_HINT, PageLost, PageServer

# On a driver that it cannot use, Chromium retries for ever. A busy machine is as silent, so this holds only where
# there is another host to go on to.
_GIVE_WAY_SECONDS = 15


class Connection:
    """Starts in the background on the first of `hosts` that works. With none, the user opens the page."""

    def __init__(
        self, target: str, release: Release, hosts: Sequence[Host], port: int, settings: wire.Header, idle_model: bytes
    ) -> None:
        self._target, self._settings, self._idle_model = target, settings, idle_model
        self.host = hosts[0] if hosts else None
        self._server = PageServer(port)
        self._server.files |= {f"runtime/{name}": path for name, path in release.files().items()}
        self._browser: Browser | None = None
        self._launching = threading.Lock()
        self._closed = False
        self._running = False  # the page has a live runtime
        if not hosts:
            print(f"Open {self._server.url} in the browser to test, and keep it in front.", file=sys.stderr, flush=True)
        self._ready = in_background(lambda: self._connect(hosts[1:]))

    @property
    def hello(self) -> wire.Header:
        """What the page says of the browser, the adapter and the runtime. Waits for it."""
        return self._ready.result()

    def ask(self, parts: Mapping[str, wire.Chunks], timeout: float) -> memoryview:
        self._ready.result()
        if not self._running:
            self._start_patiently()
        return self._server.ask("run", parts, timeout)

    def forget(self) -> None:
        """The page will load the runtime afresh, which alone clears its shader caches."""
        self._running = False

    def abandon(self) -> None:
        """After a hang, a crash or a lost device, the browser's GPU process cannot be trusted either."""
        self.forget()
        if self._browser:
            self._server.dismiss_page()
            self._browser.close()
            self._browser = None

    def close(self) -> None:
        with self._launching:
            was_closed, self._closed = self._closed, True
        if not was_closed:
            self._server.close()
            wait([self._ready])
            self.abandon()

    def _connect(self, alternatives: Sequence[Host]) -> wire.Header:
        for alternative in alternatives:
            try:
                return self._start(_GIVE_WAY_SECONDS)
            except CannotStart:
                self.host = alternative
        return self._start_patiently()

    def _start_patiently(self) -> wire.Header:
        return twice(self._start, CannotStart) if self.host else self._start()

    def _start(self, patience: float = START_SECONDS / 2) -> wire.Header:
        """`patience` is the seconds that the browser has to name an adapter."""
        if self._server.page and self._server.page.gone.is_set():  # it crashed while idle, and none will follow it
            self.abandon()
        with self._launching:
            if self.host and not self._browser and not self._closed:
                self._browser = Browser(self.host, self._server.url)
        awaits_user = self.host is None and self._server.page is None
        cannot_start = f"target {self._target!r} cannot start"
        try:
            self._server.wait_for_page(math.inf if awaits_user else START_SECONDS, self._obituary)
            request = wire.pack({**self._settings, "patience": patience}, {}, [self._idle_model])
            hello, _ = wire.unpack(self._server.ask("start", {"request": request}, START_SECONDS))
        except PageLost as error:
            hello = {"error": str(error).removesuffix(TIMEOUT_HINT)}
        if "error" in hello and "adapter" in hello and not (hello["lost"] or tells_of_exhaustion(hello["error"])):
            raise OrtdiffError(f"{cannot_start}: {hello['error']}")  # the runtime's own refusal
        if "error" in hello:
            self.abandon()
            raise CannotStart(f"{cannot_start}: {hello['error']}")
        require_options_read(hello, self._target)
        self._running = True
        return hello

    def _obituary(self) -> str | None:
        if self._closed:
            return "it was closed"
        return self._browser.obituary() if self._browser else None


def require_options_read(header: wire.Header, target: str) -> None:
    """The runtime ignores an option that it does not know, so the page watches which ones it looks at."""
    if header.get("unread"):
        known = ", ".join(header["read"]) or "none"
        raise OrtdiffError(f"{target} has no provider option {header['unread'][0]!r}; it has: {known}")
