"""`ortdiff probe`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ortdiff.cli.options import SECTIONS, Sections, model_command

if TYPE_CHECKING:
    from ortdiff.gate.config import ConfigSource

EPILOG = """\b
`ortdiff SITE --target device:FILE` judges the file that a device sends back.
Exit status: 0 the site was written, 2 it was not."""
_SHARED = {
    "Inputs": ("-i", "--text", "--text-pair", "--image", "--audio", "--dim", "--seed"),
    "Target": ("--provider-option", "--session-option", "--optimization", "--timeout"),
    "Gate": ("--config", "--no-config"),
}
OFFERED: Sections = {
    "Site": [
        ("-o --output", "FOLDER", "Where to write it: a new or an empty folder."),
        ("-t --target", "T", "web, web-jsep or transformers.js, with an optional @VERSION.  [default: web]"),
    ],
    **{
        "Configuration" if title == "Gate" else title: [each for each in SECTIONS[title] if each[0].split()[0] in flags]
        for title, flags in _SHARED.items()
    },
}


@model_command(OFFERED, EPILOG)
def command(model: str, given: dict[str, Any], config: "ConfigSource") -> int:
    """Write a static site that checks an ONNX MODEL, or a recording, on whichever device opens it.

    Options marked ... may be repeated.
    """
    from ortdiff.cli.console import progress_bar, show
    from ortdiff.report import site
    from ortdiff.workflows.probe import write_and_report

    if not (output := given.pop("output", None)):
        raise click.UsageError("Name the folder to write, as in --output site.")
    with progress_bar() as progress:
        report = write_and_report(model, Path(output), given, config, progress)
    show(lambda width: site.render(report, width))
    return 0
