"""npm's own client, which follows the user's configuration of registries and proxies.

It runs in an empty folder. The working folder may be a stranger's, whose .npmrc could have us run a runtime of theirs.
"""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from ortdiff.errors import OrtdiffError

_SECONDS = 600


def view(package: str, field: str) -> Any:
    """Gives up quickly, since offline the cache may know the answer."""
    return _run("view", package, field, "--fetch-retries=0", "--fetch-timeout=15000")


def pack(package: str, folder: Path) -> Path:
    """Fetches the archive into an empty folder. This checks its integrity and installs nothing."""
    _run("pack", package, "--ignore-scripts", f"--pack-destination={folder.absolute()}")
    return next(folder.glob("*.tgz"))


def _run(command: str, package: str, *arguments: str) -> Any:
    npm = shutil.which("npm")
    if npm is None:
        raise OrtdiffError(f"npm is needed to fetch {package}; install Node.js, or name a build as web@FOLDER")
    try:
        with tempfile.TemporaryDirectory(prefix="ortdiff-") as empty:
            line = [os.path.abspath(npm), command, package, *arguments, "--json", "--no-update-notifier"]
            line.append(f"--prefix={empty}")
            done = subprocess.run(
                line, cwd=empty, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=_SECONDS
            )
        answer = json.loads(done.stdout or "null")
    except (subprocess.TimeoutExpired, json.JSONDecodeError) as error:
        raise OrtdiffError(f"npm could not fetch {package}: {error}") from error
    if done.returncode:
        failure = answer.get("error", {}) if isinstance(answer, dict) else {}
        raise OrtdiffError(f"npm could not fetch {package}: {failure.get('summary') or done.stderr.strip()}")
    return answer
