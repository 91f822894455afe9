"""`ortdiff hunt`."""

from typing import TYPE_CHECKING, Any

from ortdiff.cli.options import model_command, sections

if TYPE_CHECKING:
    from ortdiff.gate.config import ConfigSource

EPILOG = "Exit status: 0 nothing fails, 1 a finding fails, 2 could not hunt. Ctrl-C ends the hunt with its report."
OFFERED = sections(
    without=("--against", "--generate", "--dim", "--seed", "--save-inputs", "--fp16", "--budget", "--timeout"),
    Hunt=[
        ("--seconds", "N", "How long to hunt.  [default: 60]"),
        ("--seed", "N", "For the random graphs or the varied inputs.  [default: 0]"),
        ("--op", "NAME...", "Without a MODEL: draw graphs only for these ops."),
        ("--dim dims", "NAME=LOW..HIGH...", "With a MODEL: the sizes to try, or one size to keep."),
        ("--save-inputs", "DIR", "With a MODEL: where the inputs of findings go.  [default: hunt-inputs]"),
        ("--timeout", "SECONDS", "After this long a target counts as hung.  [default: 300, or 30 without a MODEL]"),
    ],
)


@model_command(OFFERED, EPILOG, needs_model=False)
def command(model: str | None, given: dict[str, Any], config: "ConfigSource") -> int:
    """Look for a failure before a user does: on an ONNX MODEL with varied inputs, or else on random graphs.

    Without a MODEL the default target is ort-webgpu. Options marked ... may be repeated.
    """
    from ortdiff.cli.console import progress_bar, show_report
    from ortdiff.cli.interruption import expect_ctrl_c
    from ortdiff.report import terminal
    from ortdiff.workflows.hunt import hunt_and_report, parse

    request = parse(model, given, config)
    expect_ctrl_c()
    with progress_bar() as progress:
        report = hunt_and_report(request, progress)
    show_report(terminal.render, report, request.options)
    return report.status
