"""`ortdiff record`: keep the models that an application runs, with their settings, inputs and outputs."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import quote

from ortdiff import files
from ortdiff.errors import OrtdiffError
from ortdiff.model.mapping import map_file
from ortdiff.recorder.choice import MOST_RUNS
from ortdiff.recorder.messages import MALFORMED
from ortdiff.recorder.page import Visit, choose_host, script
from ortdiff.recorder.program import record_program
from ortdiff.recorder.static import serving
from ortdiff.recorder.writer import Writer
from ortdiff.targets.web.hosts import Host
from ortdiff.text import counted, prose

SAVED_SUFFIX = ".ortdiff"  # of the file that a page with the imported recorder offers


@dataclass(frozen=True)
class Recording:
    """What was written. It may stand for MODEL."""

    path: Path
    runs: dict[str, int]  # how many were kept, by the model's folder
    notes: list[str]

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        lines = [
            f"Recorded {counted(len(self.runs), 'model')} in {self.path}",
            *(f"  {name}: {counted(count, 'run')}" for name, count in self.runs.items()),
            *(line for note in self.notes for line in prose(note)),
            "The folder holds the models and the data that they were given. Nothing was sent anywhere.",
        ]
        return "\n".join(lines)


def record(
    source: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    output: str | os.PathLike[str],
    *,
    headless: bool = False,
    runs: int = MOST_RUNS,
    browser: str | None = None,
    progress: Callable[[str], object] | None = None,
) -> Recording:
    """Record into the new folder `output`, which `compare` then takes for a model.

    `source` is a URL, a folder to serve, or a file that the imported recorder has saved; or, as a list, the command
    that starts a Python program. At most `runs` runs of each model are kept. `progress` is called with the name of each
    model. An interrupt ends the recording, and keeps it. Raises `OrtdiffError` if nothing was recorded.
    """
    _check_runs(runs)
    if not os.fspath(output):
        raise OrtdiffError("the name of the output folder is empty")
    capture: Callable[[Writer, list[str]], str]
    if not isinstance(source, str | os.PathLike):
        if headless or browser or not source:
            raise OrtdiffError("--headless and --browser apply to a page" if source else "the command is empty")
        capture = partial(_from_program, [os.fspath(word) for word in source], runs)
    elif Path(source).suffix == SAVED_SUFFIX and not _is_url(source):
        capture = partial(_from_file, Path(source))
    else:
        capture = partial(_from_page, _page(os.fspath(source)), choose_host(browser, headless=headless), runs)

    writer = Writer(Path(output).expanduser(), runs, progress or str)
    hints: list[str] = []
    try:
        ending = capture(writer, hints)
    except KeyboardInterrupt:
        ending = "The recording was interrupted."
    finally:
        models = writer.close()
    notes = [*filter(None, [ending]), *writer.problems]
    if not models:
        raise OrtdiffError("\n".join(["nothing was recorded: no model ran in ONNX Runtime.", *notes, *hints]))
    return Recording(writer.folder, {model["folder"]: len(model["runs"]) for model in models}, notes)


def write_script(path: Path, runs: int = MOST_RUNS) -> None:
    """The recorder as one import."""
    _check_runs(runs)
    if path.exists() and not path.read_bytes().startswith(script(runs).partition("\n")[0].encode()):
        raise OrtdiffError(f"cannot write {path}: it exists, and is not ortdiff's recorder")
    with files.replacing(path) as file:
        file.write(script(runs).encode())


def _check_runs(runs: int) -> None:
    if type(runs) is not int or runs < 1:
        raise OrtdiffError(f"runs: expected a whole number of 1 or more, not {runs!r}")


def _is_url(source: object) -> bool:
    return isinstance(source, str) and bool(re.match("https?://", source, re.IGNORECASE))


def _page(source: str) -> str | Path:
    """A URL, or the HTML file to serve."""
    if _is_url(source):
        return source
    path = Path(source).expanduser()
    if (page := path / "index.html" if path.is_dir() else path).is_file() and page.suffix.lower() in (".html", ".htm"):
        return page
    if path.is_dir():
        raise OrtdiffError(f"{path} has no index.html; name the folder that is built for the web, or a page in it")
    if re.match(r"[\w.-]+:\d+(/|$)", source):
        return f"http://{source}"
    raise OrtdiffError(
        f"{source} is no http:// address, folder or page; a program goes after --, as in -- python app.py"
    )


def _from_page(page: str | Path, host: Host, runs: int, writer: Writer, hints: list[str]) -> str:
    with ExitStack() as stack:
        if isinstance(page, Path):
            page = stack.enter_context(serving(page.parent)) + quote(page.name) * (page.name != "index.html")
        visit = Visit(page, host, writer, runs)
        try:
            return visit.run()
        finally:
            hints += [f"In the page, {complaint}" for complaint in visit.complaints]
            hints.append(
                "The page must create a session of onnxruntime-web and run it"
                + ("." if host.has_window else " by itself; to use it by hand, leave out --headless.")
            )


def _from_program(command: list[str], runs: int, writer: Writer, hints: list[str]) -> str:
    hints.append("The program must run an onnxruntime.InferenceSession, in a Python that reads PYTHONPATH.")
    return record_program(command, writer, runs)


def _from_file(path: Path, writer: Writer, hints: list[str]) -> str:
    try:
        writer.receive(map_file(path))
    except OSError as error:
        raise OrtdiffError(f"cannot read {path}: {error.strerror}") from error
    except MALFORMED as error:
        raise OrtdiffError(f"{path} is damaged, or was not saved by ortdiff's recorder: {error}") from error
    return ""
