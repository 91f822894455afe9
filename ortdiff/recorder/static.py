"""Serve an application's folder to the browser that records it."""

import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from ortdiff.targets.web.server import TYPES


@contextmanager
def serving(folder: Path) -> Iterator[str]:
    """Its URL. A secret path would break absolute links, so the secret is a subdomain of localhost."""
    host = f"{secrets.token_hex(16)}.localhost"

    class Handler(SimpleHTTPRequestHandler):
        extensions_map = TYPES

        def send_head(self) -> Any:
            if secrets.compare_digest(self.headers.get("Host", "").partition(":")[0].encode(), host.encode()):
                return super().send_head()
            return self.send_error(404)

        def handle(self) -> None:
            with suppress(OSError):  # a page that closes drops its connections
                super().handle()

        def log_message(self, format: str, *args: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), partial(Handler, directory=str(folder))) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://{host}:{server.server_address[1]}/"
        finally:
            server.shutdown()
