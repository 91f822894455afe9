"""Record a Python program, and the processes that it starts."""

import hmac
import json
import os
import secrets
import socketserver
import subprocess
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from ortdiff.errors import OrtdiffError
from ortdiff.recorder.hook.sitecustomize import ORDERS
from ortdiff.recorder.writer import Writer

_HOOK = Path(__file__).with_name("hook")
_GRACE_SECONDS = 3  # for a program to end by itself: a terminal's Ctrl-C has reached it too


def record_program(command: Sequence[str], writer: Writer, most_runs: int) -> str:
    """How it ended, if that was not well."""
    token = secrets.token_hex(16)

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            with suppress(OSError, ValueError, OrtdiffError):  # the program was killed in the middle of a message
                if hmac.compare_digest(self.rfile.read(len(token)), token.encode()):
                    writer.receive(np.frombuffer(self.rfile.read(), np.uint8), may_name_files=True)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        orders = json.dumps({"port": server.server_address[1], "token": token, "runs": most_runs})
        path = os.pathsep.join(filter(None, [str(_HOOK), os.environ.get("PYTHONPATH")]))
        try:
            return _run(command, os.environ | {ORDERS: orders, "PYTHONPATH": path})
        finally:
            server.shutdown()


def _run(command: Sequence[str], environment: dict[str, str]) -> str:
    try:
        program = subprocess.Popen(command, env=environment)
    except OSError as error:
        advice = f"; start it as in `python {command[0]}`" if command[0].endswith(".py") else ""
        raise OrtdiffError(f"cannot run {command[0]}: {error.strerror}{advice}") from error
    try:
        status = program.wait()
    except KeyboardInterrupt as interrupt:
        if interrupt.args:  # the number of another signal than Ctrl-C's
            program.terminate()
        for end in (program.terminate, program.kill):
            with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
                program.wait(_GRACE_SECONDS)
            end()
        program.wait()
        raise
    return f"The program ended with {f'signal {-status}' if status < 0 else f'status {status}'}." if status else ""
