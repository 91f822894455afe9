"""`ortdiff bisect`."""

from typing import TYPE_CHECKING, Any

from ortdiff.cli.options import model_command, sections

if TYPE_CHECKING:
    from ortdiff.gate.config import ConfigSource

EPILOG = "Exit status: 0 the change was found, 1 both ends agree, 2 bad input or nothing could run."
OFFERED = sections(
    without=("--target", "--dim", "--fp16"),
    Range=[
        ("-t --target", "T", "Releases to search, as in web@1.22.0..1.27.0. With a range of sizes, any one target."),
        ("--dim dims", "NAME=SIZE...", "Sizes to search, as in length=1..4096. Other dimensions take one size."),
        ("--nightlies", None, "Try the nightly builds between the releases too."),
    ],
)


@model_command(OFFERED, EPILOG)
def command(model: str, given: dict[str, Any], config: "ConfigSource") -> int:
    """Find the two releases, or the two sizes, between which the verdict on an ONNX MODEL changes.

    Options marked ... may be repeated.
    """
    from ortdiff.cli.console import progress_bar, show_report
    from ortdiff.report import bisection
    from ortdiff.workflows.bisect import bisect_and_report, parse

    request = parse(model, given, config)
    with progress_bar() as progress:
        result = bisect_and_report(request, progress)
    show_report(bisection.render, result, request.options)
    return 0 if result.found else 1
