"""`ortdiff record`."""

import shlex
from pathlib import Path

import click

from ortdiff.cli.interruption import expect_ctrl_c
from ortdiff.cli.options import SETTINGS

EPILOG = """\b
ortdiff record http://localhost:5173 --output rec/     use the page, then close it
ortdiff record --output rec/ -- python app.py
ortdiff rec/

Exit status: 0 the recording was written, 2 it was not."""


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Click would not tell the words after -- from a URL."""
        end = args.index("--") if "--" in args else len(args)
        ctx.obj = args[end + 1 :]
        return super().parse_args(ctx, args[:end])


@click.command(cls=_Command, context_settings=SETTINGS, epilog=EPILOG, no_args_is_help=True)
@click.argument("source", metavar="URL|FOLDER | -- COMMAND...", nargs=-1)
@click.option("-o", "--output", metavar="RECORDING", help="The new folder to write.")
@click.option("--headless", is_flag=True, help="Open no window, and end when the page has finished.")
@click.option("--runs", metavar="N", type=int, help="Keep at most this many runs of each model.  [default: 8]")
@click.option("--browser", metavar="PATH", help="The Chromium, Chrome or Edge that opens the page.")
@click.option("--script", metavar="FILE", help="Only write the recorder, for a page in any browser to import.")
@click.pass_obj
def command(
    program: list[str],
    source: tuple[str, ...],
    output: str | None,
    headless: bool,
    runs: int | None,
    browser: str | None,
    script: str | None,
) -> int:
    """Record the models that a web application or a Python program runs, with their inputs and outputs.

    The recording holds the application's data. It stays on this machine.
    """
    from ortdiff.workflows.record import SAVED_SUFFIX, record, write_script

    limit = {} if runs is None else {"runs": runs}
    if script and not (source or program or output):
        write_script(Path(script), **limit)
        click.echo(
            f"Import {script} first, in the page and in each worker. Use the page, save its recording, and run\n"
            f"  ortdiff record recording{SAVED_SUFFIX} --output rec/"
        )
        return 0
    if len(source) + bool(program) + bool(script) != 1:
        raise click.UsageError("Give one URL or folder, or a command after --, or --script alone.")
    if not output:
        raise click.UsageError("Name the folder to write, as in --output rec/.")

    def tell(name: str) -> None:
        click.echo(f"ortdiff: recording {name}", err=True)

    if source and not headless and not source[0].endswith(SAVED_SUFFIX):
        click.echo("Use the page, and then close it.", err=True)
    expect_ctrl_c()
    recording = record(program or source[0], output, headless=headless, browser=browser, progress=tell, **limit)
    # Standard output is the program's.
    click.echo(f"{recording}\nCheck it with: {shlex.join(['ortdiff', output])}", err=bool(program))
    return 0
