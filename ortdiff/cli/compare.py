"""`ortdiff MODEL`."""

from typing import TYPE_CHECKING, Any

import click

from ortdiff import __version__
from ortdiff.cli.fix import suggested
from ortdiff.cli.options import model_command, sections

if TYPE_CHECKING:
    from ortdiff.gate.config import ConfigSource

EPILOG = """\b
KINDS, comma-separated: fault, boundary, precision, output, unchecked,
drift, amplifier, reference, hazard.
Exit status: 0 passed, 1 failed, 2 could not compare.
`ortdiff fix` writes a model that works.
`ortdiff doctor` shows this machine's adapters and targets."""


@click.version_option(__version__, message="ortdiff %(version)s")
@model_command(sections(), EPILOG)
def command(model: str, given: dict[str, Any], config: "ConfigSource") -> int:
    """Run an ONNX MODEL on the CPU and on WebGPU, and name the nodes that make the results differ.

    Options marked ... may be repeated.
    """
    from ortdiff.cli.console import progress_bar, show
    from ortdiff.files import STANDARD_OUTPUT
    from ortdiff.gate.config import resolve_options
    from ortdiff.report import terminal
    from ortdiff.workflows.api import destinations, run_and_report

    options = resolve_options(given, config)
    with progress_bar() as progress:
        report = run_and_report(model, options, progress, suggested(model, given, config))
    view = terminal.View(options.all, options.sort, options.filter, options.node)
    show(lambda width: terminal.render(report, width, view), stderr=STANDARD_OUTPUT in destinations(options).values())
    return 0 if report.passed else 1
