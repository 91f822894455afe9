"""Record a web application: put `recorder.js` into each of its pages and workers before their own code runs."""

import base64
import os
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np

from ortdiff.errors import OrtdiffError
from ortdiff.recorder.choice import MOST_RUNS
from ortdiff.recorder.devtools import DevTools, Ended, Json
from ortdiff.recorder.messages import MALFORMED
from ortdiff.recorder.writer import Writer
from ortdiff.targets.web.hosts import Host, find_browser, may_have_gpu

Context: TypeAlias = tuple[str, int]  # a DevTools session, and a page or a worker in it

# Without a window nobody closes the page, so the recording ends after so many seconds
QUIET_SECONDS = 4.0  # in which nothing is fetched and the runtime does not work,
UNSTARTED_SECONDS = 12.0  # or so many, if nothing has been recorded yet,
REPEATING_SECONDS = 30.0  # or after so many that bring nothing new, as from a page that runs for ever.

_BINDING = "ortdiffBinding"
_ATTACH: Json = {"autoAttach": True, "waitForDebuggerOnStart": True, "flatten": True}
_WORKERS = ("worker", "shared_worker", "service_worker")
_MOST_COMPLAINTS = 3
# On NVIDIA under Linux, a Chromium that has just started answers its first request for an adapter with null.
_FIRST_REQUEST = """
if (globalThis.GPU) {
  const { requestAdapter } = GPU.prototype;
  const first = navigator.gpu.requestAdapter();
  GPU.prototype.requestAdapter = function (...options) {
    return first.then(() => requestAdapter.apply(this, options));
  };
}
"""


def script(most_runs: int) -> str:
    text = Path(__file__).with_name("recorder.js").read_text("utf-8")
    return text.replace(f"/* most runs */ {MOST_RUNS}", str(most_runs))


def choose_host(browser: str | None, *, headless: bool) -> Host:
    host = Host(find_browser(browser), not may_have_gpu(), is_for_application=True, has_window=not headless)
    if host.engine != "Chromium":
        raise OrtdiffError(
            "record opens pages in Chromium, Chrome or Edge. For another browser, import the file that "
            "`ortdiff record --script recorder.js` writes"
        )
    if not headless and sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():
        raise OrtdiffError("there is no display to open the page on; a page that runs by itself works with --headless")
    return host


class Visit:
    """From opening the URL until the last page is closed."""

    def __init__(self, url: str, host: Host, writer: Writer, most_runs: int) -> None:
        self._url, self._host, self._writer, self._script = url, host, writer, script(most_runs)
        self.complaints: list[str] = []  # what the page threw, or could not load
        self._pages: set[str] = set()  # their sessions
        self._setup = self._navigation = (
            0  # the numbers of the commands that make the first page ready, and open the URL
        )
        self._incoming: dict[Context, IO[bytes]] = {}
        self._working: dict[Context, str] = {}
        self._fetching: dict[str, str] = {}  # the URLs, by request
        self._has_recorded = self._is_open = False
        self._active = self._news = time.monotonic()
        self._ending: str | None = None

    def run(self) -> str:
        """How it ended, if that needs saying."""
        with closing(DevTools(self._host)) as self._browser:
            self._browser.send("Target.setAutoAttach", **_ATTACH)
            try:
                while self._ending is None:
                    self._handle(self._browser.receive(0.1))
                    if not self._host.has_window and self._is_open:
                        self._end_if_idle()
            except Ended as error:
                if not self._is_open:
                    raise OrtdiffError(f"cannot open {self._url}: {error}") from error
            finally:
                for file in self._incoming.values():
                    file.close()
        return self._ending or ""

    def _handle(self, message: Json) -> None:
        session, params = message.get("sessionId", ""), message.get("params", {})
        match message.get("method"):
            case "Target.attachedToTarget":
                self._attach(params["sessionId"], params["targetInfo"])
            case "Target.detachedFromTarget":
                self._forget(params["sessionId"])
                self._ending = "" if self._pages == {params["sessionId"]} else None
                self._pages.discard(params["sessionId"])
            case "Inspector.targetCrashed" if session in self._pages:
                self._ending = "The page crashed."
            case "Runtime.executionContextsCleared" | "Runtime.executionContextDestroyed":
                self._forget(session, params.get("executionContextId"))
            case "Runtime.bindingCalled" if params["name"] == _BINDING:
                self._hear((session, params["executionContextId"]), params["payload"])
            case "Runtime.exceptionThrown":
                details = params["exceptionDetails"]
                self._complain(f"it threw {details.get('exception', {}).get('description') or details['text']}")
            case "Page.javascriptDialogOpening" if not self._host.has_window:
                self._browser.send("Page.handleJavaScriptDialog", session, accept=True)
            case None if message.get("id") == self._setup:  # a navigation would overtake the commands before it
                self._navigation = self._browser.send("Page.navigate", session, url=self._url)
            case None if message.get("id") == self._navigation:
                error = message.get("result", {}).get("errorText") or message.get("error", {}).get("message")
                self._arrive(session, error)
            case str(method) if method.startswith("Network."):
                self._watch_network(method.removeprefix("Network."), params)

    def _attach(self, session: str, target: Json) -> None:
        def send(method: str, **params: Any) -> int:
            return self._browser.send(method, session, **params)

        if target["type"] in ("page", "iframe", *_WORKERS):
            send("Runtime.enable")
            send("Runtime.addBinding", name=_BINDING)
            send("Network.enable", maxTotalBufferSize=1, maxResourceBufferSize=1)
            send("Target.setAutoAttach", **_ATTACH)
            if target["type"] in _WORKERS:
                send("Runtime.evaluate", expression=self._script)
            else:
                send("Page.enable")
                send("Page.addScriptToEvaluateOnNewDocument", source=self._script)
                if not self._host.on_swiftshader:
                    send("Page.addScriptToEvaluateOnNewDocument", source=_FIRST_REQUEST)
        last = send("Runtime.runIfWaitingForDebugger")
        self._active = time.monotonic()
        if target["type"] == "page":
            self._pages.add(session)
            self._setup = self._setup or last

    def _arrive(self, session: str, error: str | None) -> None:
        if error:
            raise OrtdiffError(f"cannot open {self._url}: {error}; is its server running?")
        self._browser.send("Page.resetNavigationHistory", session)  # only then may the page close itself
        self._is_open, self._active, self._news = True, time.monotonic(), time.monotonic()

    def _watch_network(self, event: str, params: Json) -> None:
        request = params.get("requestId", "")
        if event == "requestWillBeSent" and params.get("type") not in ("EventSource", "Media", "Ping"):
            self._fetching[request] = params["request"]["url"]
        elif request not in self._fetching:
            return
        elif event == "dataReceived" and params["dataLength"] >= 1 << 10:  # a download, and not a server's heartbeat
            self._news = time.monotonic()
        elif event == "responseReceived" and (status := params["response"]["status"]) >= 400:
            if not (url := self._fetching.pop(request)).endswith((".json", "favicon.ico")):
                self._complain(f"{url} gave status {status}")
        elif event == "loadingFailed" and not params.get("canceled"):
            self._complain(f"{self._fetching.pop(request)} gave {params['errorText']}")
        elif event in ("loadingFinished", "loadingFailed"):
            del self._fetching[request]
        self._active = time.monotonic()

    def _complain(self, text: str) -> None:
        if (line := text.partition("\n")[0][:300]) not in self.complaints and len(self.complaints) < _MOST_COMPLAINTS:
            self.complaints.append(line)

    def _hear(self, context: Context, payload: str) -> None:
        """The runtime has `started`, or is `busy`, `repeating` or `idle`; or `first|more [last] BASE64` is a piece."""
        self._active = time.monotonic()
        if payload == "started":
            self._news = self._active
            return
        if " " not in payload:
            self._working[context] = payload
            return
        with suppress(*MALFORMED):  # a page may call the binding too
            start, end, data = payload.split(" ")
            if start == "first":
                self._incoming[context] = tempfile.TemporaryFile(dir=self._writer.folder)  # noqa: SIM115
            self._incoming[context].write(base64.b64decode(data))
            if end:
                with self._incoming.pop(context) as file:
                    file.flush()
                    self._writer.receive(np.asarray(np.memmap(file, np.uint8, "r")))
                self._has_recorded = True
        self._active = self._news = time.monotonic()
        proceed = 'globalThis[Symbol.for("ortdiff.recorder")].proceed()'
        self._browser.send("Runtime.evaluate", context[0], expression=proceed, contextId=context[1])

    def _forget(self, session: str, number: int | None = None) -> None:
        for context in [each for each in self._working if each[0] == session and number in (None, each[1])]:
            del self._working[context]

    def _end_if_idle(self) -> None:
        now, states = time.monotonic(), set(self._working.values())
        if states - {"idle"} or self._fetching:
            self._active = now
        if now - self._active > (QUIET_SECONDS if self._has_recorded else UNSTARTED_SECONDS):
            self._ending = ""
        elif now - self._news > REPEATING_SECONDS and "busy" not in states:  # with one long call
            self._ending = f"The page was closed after {REPEATING_SECONDS:g} seconds that brought nothing new."
