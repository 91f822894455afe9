"""`python -m tests.reference` writes docs/options.md from the commands' own options."""

import importlib
import re
from pathlib import Path

import click

from ortdiff.cli import COMMANDS
from ortdiff.cli.options import SECTIONS

PAGE = Path(__file__).parent.parent / "docs" / "options.md"
HEAD = """# Options

<!-- Written by `python -m tests.reference`. -->

Options marked ... repeat. Globs are case-sensitive and match a whole name. KINDS are those of the [rules](rules.md),
separated by commas."""


def entries(name):
    """By an option's last flag, its line."""
    command = importlib.import_module(f"ortdiff.cli.{name}").command
    options = [param for param in command.params if isinstance(param, click.Option) and not param.is_eager]
    return {option.opts[-1]: _entry(option) for option in options}


def _entry(option):
    flags = ", ".join(option.opts + option.secondary_opts) + f" {option.metavar}" * bool(option.metavar)
    text = re.sub(r"\s+\[default: (.*)]", r" Default: \1.", option.help)
    text = re.sub(r"'[^' ]+'|(?<![\w-])--[a-z-]+", r"`\g<0>`", text)
    return f"- `{flags}`: {text}"


def _named(flags):
    return ", ".join(f"`{flag}`" for flag in flags)


def page():
    shared, parts = entries("compare"), [HEAD]
    for title, options in SECTIONS.items():
        flags = [re.findall(r"--[\w-]+", names)[0] for names, _, _ in options]
        parts += [f"## {title}", "\n".join(shared[flag] for flag in flags)]
    for name in sorted(COMMANDS):
        own = entries(name)
        added = [
            line for flag, line in own.items() if line.replace("...`", "`") != shared.get(flag, "").replace("...`", "`")
        ]
        kept, lacking = (
            [flag for flag in shared if flag in own and own[flag] not in added],
            [f for f in shared if f not in own],
        )
        parts += [f"## [ortdiff {name}]({name}.md)", "\n".join(added)]
        if len(lacking) < len(kept):
            parts.append(f"It also takes a comparison's options, except {_named(lacking)}.")
        elif kept:
            parts.append(f"It also takes {_named(kept)}.")
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
