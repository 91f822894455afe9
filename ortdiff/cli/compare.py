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
`ortdiff record` records an application; its folder may stand for MODEL.
`ortdiff fix` writes a model that works.
`ortdiff hunt` looks for a failure on other inputs, or on random graphs.
`ortdiff bisect` finds the release or the size at which a model breaks.
`ortdiff doctor` shows this machine's adapters and targets."""


@click.version_option(__version__, message="ortdiff %(version)s")
@model_command(sections(repeated=("--target", "--against")), EPILOG)
def command(model: str, given: dict[str, Any], config: "ConfigSource") -> int:
    """Run an ONNX MODEL on the CPU and on WebGPU, and name the nodes that make the results differ.

    Options marked ... may be repeated. Several of --target or --against give one table.
    """
    from ortdiff.cli.console import progress_bar, show_report
    from ortdiff.report import matrix_screen, terminal
    from ortdiff.report.data import Report
    from ortdiff.report.matrix import Matrix
    from ortdiff.workflows.check import check

    with progress_bar() as progress:
        result, options = check(model, given, config, progress, suggested(model, given, config))
    if isinstance(result, Matrix):
        show_report(matrix_screen.render, result, options)
        return min((run.status if isinstance(run, Report) else 2 for run in result.runs if not run.passed), default=0)
    show_report(terminal.render, result, options)
    return result.status
