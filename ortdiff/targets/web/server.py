"""The loopback server from which the page pulls its work.

Everything lies under a random token. The page holds one response open, `commands`, on which each line announces a
request; it fetches `N/request` and posts `N/result`. The end of that response is how a crashed page is noticed.
"""

import hmac
import itertools
import json
import queue
import secrets
import select
import socket
import socketserver
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import numpy as np

from ortdiff.errors import OrtdiffError
from ortdiff.model.mapping import unload
from ortdiff.targets.web.wire import Chunks

PAGE = Path(__file__).with_name("page")
TIMEOUT_HINT = " (--timeout)"
TYPES = {".html": "text/html", ".js": "text/javascript", ".mjs": "text/javascript", ".wasm": "application/wasm"}
_POLL_SECONDS = 0.1
_HEARTBEAT_SECONDS = 10


class PageLost(Exception):
    """The page crashed, was closed or hung."""


@dataclass
class Request:
    number: int
    page: "_Page"
    parts: Mapping[str, Chunks]  # by path
    result: "queue.SimpleQueue[memoryview]" = field(default_factory=queue.SimpleQueue)


class _Page:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.gone = threading.Event()

    def tell(self, line: str) -> None:
        with suppress(OSError):  # the thread that holds the connection notices
            self.connection.sendall(f"{line}\n".encode())


class PageServer(socketserver.ThreadingTCPServer):
    daemon_threads = True
    block_on_close = False
    allow_reuse_address = hasattr(socket, "SO_REUSEPORT")  # on Windows it would let two servers share a port
    request_queue_size = 64

    def __init__(self, port: int = 0) -> None:
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except (OSError, OverflowError) as error:
            raise OrtdiffError(f"cannot serve on port {port}: {error}; --serve 0 takes any free port") from error
        self.token = secrets.token_urlsafe(16)
        self.url = f"http://127.0.0.1:{self.server_address[1]}/{self.token}/"
        self.files = {path.name: path for path in PAGE.iterdir()} | {"": PAGE / "index.html"}
        self.page: _Page | None = None
        self.request: Request | None = None
        self.arrival = threading.Condition()
        self._numbers = itertools.count()
        threading.Thread(target=self.serve_forever, args=(_POLL_SECONDS,), daemon=True).start()

    def wait_for_page(self, timeout: float, obituary: Callable[[], str | None]) -> None:
        deadline = time.monotonic() + timeout
        with self.arrival:
            while not self.arrival.wait_for(lambda: self.page and not self.page.gone.is_set(), _POLL_SECONDS):
                if cause := obituary():
                    raise PageLost(cause)
                if time.monotonic() > deadline:
                    raise PageLost(f"the page was not opened within {timeout:g} s")

    def ask(self, command: str, parts: Mapping[str, Chunks], timeout: float) -> memoryview:
        assert self.page
        self.request = request = Request(next(self._numbers), self.page, parts)
        request.page.tell(json.dumps({"command": command, "number": request.number}))
        deadline = time.monotonic() + timeout
        try:
            while time.monotonic() < deadline:
                with suppress(queue.Empty):
                    return request.result.get(timeout=_POLL_SECONDS)
                if request.page.gone.is_set():
                    raise PageLost("the page crashed or was closed")
        finally:
            self.request = None
        raise PageLost(f"the runtime hung: no answer within {timeout:g} s{TIMEOUT_HINT}")

    def dismiss_page(self) -> None:
        if self.page:
            self.page.tell(json.dumps({"command": "finish"}))
            self.page.gone.set()
            with suppress(OSError):
                self.page.connection.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.token = secrets.token_urlsafe(16)  # connections that are kept alive get nothing more
        self.dismiss_page()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: PageServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(OSError):  # a browser that is killed drops its connections
            super().handle()

    def log_message(self, format: str, *args: object) -> None:
        pass

    def do_GET(self) -> None:
        path, request = self._own_path(), self.server.request
        if path == "commands":
            self._hold_commands()
        elif path in self.server.files:
            file = self.server.files[path]
            self._respond([file.read_bytes()], TYPES.get(file.suffix, "application/octet-stream"))
        elif request and path and (chunks := request.parts.get(path.removeprefix(f"{request.number}/"))):
            self._respond(chunks, "application/octet-stream")
        else:
            self.send_error(404)

    def do_POST(self) -> None:
        request, length = self.server.request, self.headers.get("Content-Length", "")
        if request is None or self._own_path() != f"{request.number}/result" or not length.isdecimal():
            self.send_error(404)
            return
        body = np.empty(int(length), np.uint8).data
        if self.rfile.readinto(body) == len(body):
            self._respond([], "text/plain")
            request.result.put(body)

    def _own_path(self) -> str | None:
        token, slash, rest = self.path[1:].partition("/")
        return rest if slash and hmac.compare_digest(token.encode(), self.server.token.encode()) else None

    def _respond(self, chunks: Chunks, content_type: str) -> None:
        self._begin(content_type, "Content-Length", str(sum(map(len, chunks))))
        for chunk in filter(len, chunks):
            self.wfile.write(chunk)
            unload(memoryview(chunk).obj)

    def _begin(self, content_type: str, *framing: str) -> None:
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.send_header("Cache-Control", "no-store")  # the user's weights stay off the browser's disk
        self.send_header("Referrer-Policy", "no-referrer")
        self.send_header("Cross-Origin-Opener-Policy", "same-origin")  # these two allow shared memory
        self.send_header("Cross-Origin-Embedder-Policy", "require-corp")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header(*framing)
        self.end_headers()

    def _hold_commands(self) -> None:
        """The first page gets the work; another can take over only once that one is gone."""
        page = _Page(self.connection)
        with self.server.arrival:
            if self.server.page and not self.server.page.gone.is_set():
                self.send_error(409)
                return
            self._begin("application/octet-stream", "Connection", "close")
            self.server.page = page
            self.server.arrival.notify_all()
        try:
            while not select.select([self.connection], [], [], _HEARTBEAT_SECONDS)[0]:
                page.tell("")  # phones and port forwarders drop a silent connection
        finally:
            page.gone.set()
