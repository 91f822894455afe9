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
    from ortdiff.workflows.api import run_and_report
    from ortdiff.workflows.resolve import resolve_models

    [resolved] = resolve_models(model, given, config)
    options, *others = resolved.runs
    if others:
        from ortdiff.workflows.matrix import run_matrix

        with progress_bar() as progress:
            matrix = run_matrix(resolved.model, [options, *others], progress)
        show_report(matrix_screen.render, matrix, options)
        return 0 if matrix.passed else 1 if matrix.failed else 2
    with progress_bar() as progress:
        report = run_and_report(resolved.model, options, progress, suggested(model, given, config))
    show_report(terminal.render, report, options)
    return 0 if report.passed else 1
