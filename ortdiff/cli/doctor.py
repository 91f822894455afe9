"""`ortdiff doctor`."""

import click

from ortdiff.cli.options import SETTINGS


@click.command(context_settings=SETTINGS)
@click.option("--adapter", metavar="NAME", help="Measure the adapter with this in its name.")
def command(adapter: str | None) -> int:
    """List the adapters and usable targets, and measure how the adapter divides and how exact its builtins are."""
    from ortdiff.cli.console import show
    from ortdiff.report import checkup
    from ortdiff.workflows.doctor import examine

    result = examine(adapter)
    show(lambda width: checkup.render(result, width))
    return 0 if result.measured else 2
