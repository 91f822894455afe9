"""A browser, which ends when ortdiff does."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ortdiff.targets.web.hosts import Host

_LINUX_FOLDERS = ("/usr/lib*/chromium*", "/opt/google/chrome*", "/opt/microsoft/msedge*")


def swiftshader_manifest() -> Path | None:
    """The software Vulkan driver that comes with Chromium's family."""
    if sys.platform != "linux":
        return None
    manifests = (Path("/").glob(f"{folder[1:]}/vk_swiftshader_icd.json") for folder in _LINUX_FOLDERS)
    return next((manifest for found in manifests for manifest in found), None)


def _inheritable(descriptor: int) -> int:
    """What a child knows it as."""
    os.set_inheritable(descriptor, True)
    if sys.platform == "win32":
        import msvcrt

        return msvcrt.get_osfhandle(descriptor)
    return descriptor


class Browser:
    def __init__(self, host: Host, url: str, pipes: Sequence[int] = ()) -> None:
        """`pipes` are the descriptors from which it reads the DevTools protocol, and to which it writes it."""
        keeper = str(Path(__file__).with_name("keeper.py"))
        pipes = list(map(_inheritable, pipes))
        orders = {"command": host.command(url), "files": host.profile(), "homes": host.homes(), "pipes": pipes}
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self.keeper = subprocess.Popen(
            [sys.executable, "-I", "-S", keeper, json.dumps(orders)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=self._log,
            start_new_session=True,  # it must outlive a Ctrl-C to clean up
            close_fds=not pipes,
        )

    def obituary(self) -> str | None:
        """Why the browser ended, if it has."""
        if self.keeper.poll() is None:
            return None
        self._log.seek(0)
        lines = [line for line in self._log.read().decode(errors="replace").splitlines() if "dbus" not in line.lower()]
        return " ".join(["the browser ended:" if lines else "the browser ended", *lines[-2:]])

    def close(self) -> None:
        self.keeper.communicate(b"\n")  # closing alone would not do where a forked process holds the pipe too
        self._log.close()
