"""Python files that the user names, and errors in them."""

import runpy
import traceback
from pathlib import Path
from typing import Any

from ortdiff.errors import OrtdiffError


def run_file(path: Path, what: str) -> dict[str, Any]:
    """Its globals. `what` is the kind of file, for messages."""
    if not path.is_file():
        raise OrtdiffError(f"the {what} file {path} does not exist")
    try:
        return runpy.run_path(str(path))
    except (Exception, SystemExit) as error:
        raise OrtdiffError(f"cannot load the {what} file {error_in(path, error)}") from error


def error_in(path: Path, error: BaseException) -> str:
    """The file, the last of its lines that the error passed through, and the error."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    return f"{path}{f', line {lines[-1]}' if lines else ''}: {type(error).__name__}: {error}"
