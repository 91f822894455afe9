"""`ortdiff fix`."""

import os
import shlex
import subprocess
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ortdiff.cli.options import model_command, sections
from ortdiff.text import plain

if TYPE_CHECKING:
    from ortdiff.gate.config import ConfigSource

_SILENT_SECONDS = 60

EPILOG = "Exit status: 0 the model that was written passes, 1 something remains, 2 bad input."
OFFERED = sections(
    without=("--against", "--baseline", "--repro", "--budget", "--fp16", "--workaround", "--generate"),
    Repair=[
        ("-o --output", "FILE", "Where to write the repaired model. Its external data goes beside it."),
        (
            "--to",
            "TYPE",
            "Convert the model: float16 keeps in float32 only what needs it, float16-weights halves the file and "
            "computes in float32, and float32 serves devices without shader-f16.",
        ),
        ("--against", "VARIANT", "Write this converted or quantised variant, with the least restored from MODEL."),
        ("--seconds", "N", "Stop the search after so long, and write the best model that has been verified."),
    ],
)


@model_command(OFFERED, EPILOG)
def command(model: str, given: dict[str, Any], config: "ConfigSource") -> int:
    """Write a model that computes what the ONNX MODEL does, and gets it right on WebGPU.

    Options marked ... may be repeated.
    """
    from ortdiff.cli.console import progress_bar, show_report
    from ortdiff.cli.interruption import expect_ctrl_c, interrupted
    from ortdiff.report import fix
    from ortdiff.workflows.fix import fix_and_report, resolve_for_fix

    output, to, seconds = (given.pop(name, None) for name in ("output", "to", "seconds"))
    if not output:
        raise click.UsageError("Name the file to write, as in --output fixed.onnx.")
    seconds = None if seconds is None else click.FLOAT.convert(seconds, None, None)
    source, options = resolve_for_fix(model, given, config)
    expect_ctrl_c()
    with progress_bar() as bar:
        report = fix_and_report(source, Path(output), to, options, bar or _Log(), seconds=seconds)
    show_report(fix.render, report, options)
    return interrupted(KeyboardInterrupt()) if report.repair.stopped == "interrupt" else report.status


class _Log:
    """A line for each step, where there is no terminal to draw a bar on. A long step gets more, or it looks hung."""

    def __init__(self) -> None:
        self._started, self._task, self._told = time.monotonic(), "", 0.0

    def __call__(self, task: str, done: int, total: int) -> None:
        seconds, goes_on = time.monotonic() - self._started, task == self._task
        if not goes_on or seconds - self._told >= _SILENT_SECONDS:
            self._task, self._told = task, seconds
            so_far = f", {done:,} of {total:,}" if goes_on and total else ""
            click.echo(f"{seconds:5.0f} s  {plain(task)}{so_far}", err=True)


def suggested(model: str, given: dict[str, Any], config: "ConfigSource") -> str:
    """The command that repairs what a comparison with these options found."""
    words = ["ortdiff", "fix", model]
    shared = {
        option[0].split()[0] for title, options in OFFERED.items() if title != "Reports" for option in options
    } - {"--save-inputs"}
    for parameter in command.params:
        value = given.get(parameter.name or "")
        if value is not None and parameter.opts[0] in shared:
            words += [
                word for each in (value if isinstance(value, tuple) else [value]) for word in (parameter.opts[-1], each)
            ]
    words += ["--no-config"] if config is False else ["--config", str(config)] if config else []
    converts, source = given.get("fp16") and not given.get("against"), (given.get("against") or [model])[0]
    words += ["--to", "float16"] * bool(converts)
    words += ["--output", f"{Path(source).stem}_{'fp16' if converts else 'fixed'}.onnx"]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
