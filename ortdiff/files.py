"""Write files so that a failure or an interrupt never leaves half of one."""

import errno
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, BinaryIO

from ortdiff.errors import OrtdiffError

STANDARD_OUTPUT = Path("-")


def same_file(first: Path, second: Path) -> bool:
    return first.samefile(second) if first.exists() and second.exists() else first.resolve() == second.resolve()


def check_writable(path: Path, protected: Iterable[Path] = ()) -> None:
    """Fail now rather than after the long run."""
    with _explained(path):
        if _is_stream(path):
            return
        if path.is_dir():
            raise OrtdiffError(f"cannot write {path}: it is a folder; name a file")
        if any(same_file(path, other) for other in protected):
            raise OrtdiffError(f"cannot write {path}: this run also reads or writes that file; choose another name")
        if not path.resolve().parent.is_dir():
            raise OrtdiffError(f"cannot write {path}: there is no folder {path.parent}")
        if path.exists() and not os.access(path, os.W_OK):
            raise OrtdiffError(f"cannot write {path}: it is read-only")
        tempfile.TemporaryFile(dir=path.resolve().parent).close()


def check_folder_writable(path: Path) -> None:
    """The folder need not exist yet."""
    with _explained(path):
        nearest = next(folder for folder in (path, *path.absolute().parents) if folder.exists())
        if not nearest.is_dir():
            raise OrtdiffError(f"cannot write into {path}: {nearest} is a file")
        tempfile.TemporaryFile(dir=nearest).close()


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete."""
    with _explained(path):
        if path == STANDARD_OUTPUT:
            with unless_closed(sys.stdout):
                yield sys.stdout.buffer
                sys.stdout.buffer.flush()
        elif _is_stream(path):
            with path.open("wb") as file:
                yield file
        else:
            final = path.resolve()
            draft = final.with_name(f".ortdiff-{os.urandom(6).hex()}.tmp")
            try:
                with draft.open("xb") as file:
                    if final.exists():
                        shutil.copymode(final, draft)
                    yield file
                draft.replace(final)
            finally:
                draft.unlink(missing_ok=True)


@contextmanager
def unless_closed(stream: IO[str]) -> Iterator[None]:
    """Around writes to a standard stream: `| head` must not change the exit status."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.EINVAL):  # Windows reports a closed pipe as the second
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _is_stream(path: Path) -> bool:
    return path == STANDARD_OUTPUT or path.is_char_device() or path.is_fifo()


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OrtdiffError(f"cannot write {path}: {error.strerror}") from error
