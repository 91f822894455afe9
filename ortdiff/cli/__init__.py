"""The command line: options in, report out."""

import gc
import importlib
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from ortdiff.cli.interruption import interrupted, watch_for_signals
from ortdiff.errors import OrtdiffError
from ortdiff.targets.heap import keep_freed_memory
from ortdiff.text import plain

COULD_NOT_COMPARE = 2
COMMANDS = ("bisect", "doctor", "fix", "hunt", "probe", "record")  # each is the `command` of its module


def main() -> NoReturn:
    watch_for_signals()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # on Windows a pipe would get a code page that lacks our signs
            is_chosen = stream.isatty() or "PYTHONIOENCODING" in os.environ
            stream.reconfigure(encoding=None if is_chosen else "utf-8", errors="replace")
    keep_freed_memory()
    if sys.argv[1:2] != ["record"]:  # whose program would inherit it
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy's threads would spin on the cores that ours need
    gc.set_threshold(100_000)  # a large graph is many small objects, and none of them garbage
    status = run(sys.argv[1:])
    gc.freeze()  # nor is there anything to collect on the way out
    sys.exit(status)


def run(arguments: Sequence[str]) -> int:
    """The exit status. It is 1 only for a comparison that was made and failed."""
    module, name = "compare", "ortdiff"
    if arguments and arguments[0] in COMMANDS:
        module, name, arguments = arguments[0], f"ortdiff {arguments[0]}", arguments[1:]
    try:
        command: click.Command = importlib.import_module(f"ortdiff.cli.{module}").command
        with command.make_context(name, list(arguments)) as context:
            return int(command.invoke(context))
    except click.exceptions.Exit as finished:  # --help, --version
        return finished.exit_code
    except click.ClickException as error:
        error.show()
    except KeyboardInterrupt as interrupt:
        return interrupted(interrupt)
    except OrtdiffError as error:
        _complain(str(error))
    except MemoryError:
        _complain("out of memory; try smaller inputs")
    except (Exception, SystemExit) as error:
        if os.environ.get("ORTDIFF_TRACEBACK"):
            sys.excepthook(type(error), error, error.__traceback__)
        _complain(f"unexpected {type(error).__name__}: {error} (set ORTDIFF_TRACEBACK=1 to see where)")
    return COULD_NOT_COMPARE


def _complain(message: str) -> None:
    click.echo("ortdiff: " + "\n  ".join(map(plain, message.strip().split("\n"))), err=True)
