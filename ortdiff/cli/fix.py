"""`ortdiff fix`."""

import os
import shlex
import subprocess
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ortdiff.cli.options import model_command, sections

if TYPE_CHECKING:
    from ortdiff.gate.config import ConfigSource

EPILOG = "Exit status: 0 the model that was written passes, 1 something remains, 2 bad input."
OFFERED = sections(
    without=("--against", "--baseline", "--repro", "--budget", "--fp16", "--workaround", "--generate"),
    Repair=[
        ("-o --output", "FILE", "Where to write the repaired model. Its external data goes beside it."),
        ("--to", "float16", "Convert a float32 model, keeping in float32 what needs it."),
    ],
)


@model_command(OFFERED, EPILOG)
def command(model: str, given: dict[str, Any], config: "ConfigSource") -> int:
    """Write a model that computes what the ONNX MODEL does, and gets it right on WebGPU.

    Options marked ... may be repeated.
    """
    from ortdiff.cli.console import progress_bar, show_report
    from ortdiff.gate.config import resolve_options
    from ortdiff.report import fix
    from ortdiff.workflows.fix import fix_and_report

    output, to = given.pop("output", None), given.pop("to", None)
    if not output:
        raise click.UsageError("Name the file to write, as in --output fixed.onnx.")
    options = resolve_options(given, config)
    with progress_bar() as progress:
        report = fix_and_report(model, Path(output), to, options, progress)
    show_report(fix.render, report, options)
    return 0 if report.passed else 1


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
    words += ["--to", "float16"] * bool(given.get("fp16"))
    words += ["--output", f"{Path(model).stem}_{'fp16' if given.get('fp16') else 'fixed'}.onnx"]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
