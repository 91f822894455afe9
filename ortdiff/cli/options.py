"""The options that the commands share. Whatever is slow to import waits until they have been parsed."""

import re
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any, TypeAlias

import click
from click.core import ParameterSource

from ortdiff.report import FORMATS

if TYPE_CHECKING:
    from ortdiff.gate.config import ConfigSource

SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 110}
Option: TypeAlias = tuple[str, str | None, str]
Sections: TypeAlias = dict[str, list[Option]]

TARGET_HELP = (
    "wgpu, ort-webgpu, ort:PROVIDER, or web, web-jsep, web-wasm or transformers.js with an optional @VERSION; "
    "device:FILE for a site.  "
    "[default: wgpu and ort-webgpu]"
)

# Flags, placeholder (None for a switch) and help, by section. Values are checked in gate/values.py.
SECTIONS: Sections = {
    "Inputs": [
        ("-i --inputs", "X...", "x.npy, NAME=x.npy, .npz, .json, .pb or a test-data folder. The rest is generated."),
        ("--text", "S...", "Text for the tokenizer beside the model. Several make a padded batch."),
        ("--text-pair", "S...", "The second text of a pair, for a cross-encoder. One --text may have several."),
        ("--image", "FILE...", "An image for the preprocessor beside the model."),
        ("--audio", "FILE...", "A recording for the preprocessor beside the model."),
        ("--generate", "N", "Decode this many tokens greedily on both sides, and compare every step."),
        ("--dim dims", "NAME=SIZE...", "The size of a free dimension in generated inputs."),
        ("--seed", "N", "For generated inputs and random nodes.  [default: 0]"),
        ("--save-inputs", "PATH", "Save the inputs as an .npz file or a test-data folder."),
    ],
    "Target": [
        ("-t --target", "T", TARGET_HELP),
        ("--against", "MODEL2", "Run this model on the target: an fp16, quantised or optimised export."),
        ("--adapter", "NAME", "Use the adapter with this in its name."),
        ("--arithmetic", "low|high", "Simulate a GPU whose inexact operations err this way."),
        ("--kernels", "FILE.py...", "Replace or add WGSL kernels."),
        ("--provider-option provider_options", "KEY=VALUE...", "An option of the execution provider."),
        ("--session-option session_options", "KEY=VALUE...", "An option of the inference session, as shipped."),
        ("--optimization", "LEVEL", "disabled, basic, extended, layout or all (default), for the model as shipped."),
        ("--browser", "PATH", "The Chromium, Chrome, Edge or Firefox of the web targets."),
        ("--serve", "PORT", "Print a URL and wait for any browser to open it. 0 picks a port."),
        ("--timeout", "SECONDS", "After this long on one piece a target counts as hung.  [default: 300]"),
    ],
    "Gate": [
        ("--atol", "A", "Absolute tolerance for every tensor, as in numpy.isclose."),
        ("--rtol", "R", "Relative tolerance for every tensor, as in numpy.isclose."),
        (
            "--require",
            "BOUND...",
            "Hold the outputs to this instead: 'cosine>=0.999', distance, top1, kl, spectral_db or a --measure.",
        ),
        ("--measure", "FILE.py...", "Your own measures: functions name(target, reference) of the outputs."),
        ("--fail-on", "KINDS...", "Also fail on these kinds of finding."),
        ("--allow", "KINDS...", "Do not fail on these."),
        ("--baseline", "FILE", "Fail only on what is new or clearly worse than in this JSON report."),
        ("--config", "FILE", "Instead of the project's ortdiff.toml or pyproject.toml."),
        ("--no-config", None, "Read no configuration file."),
    ],
    "Reports": [
        ("--all", None, "Print every finding and every node."),
        ("--sort", "KEY", "Print every node by order, name, op, verdict, atol, rtol, avg, median, error or local."),
        ("--filter", "GLOB...", "Print the nodes with this name, op, verdict or placement."),
        ("--node", "GLOB...", "Look closely at these nodes."),
        *((f"--{name}", "FILE", text) for name, (_, text) in FORMATS.items()),
        ("--repro", "DIR", "Write a reproducer for each fault, boundary error and loss of precision."),
        ("--budget", None, "Rank what the outputs' error is made of. It is on when an output fails."),
        ("--fp16", None, "List the nodes of a float32 model that would not survive float16."),
        ("--workaround/--no-workaround", None, "Look for runtime settings that avoid a fault.  [default: on]"),
    ],
}


def sections(*, without: Collection[str] = (), repeated: Collection[str] = (), **added: list[Option]) -> Sections:
    """The shared options, less those with one of these flags. What is `added` leads the section of that title."""
    chosen = {title: list(options) for title, options in added.items() if title not in SECTIONS}
    for title, options in SECTIONS.items():
        kept = [option for option in options if set(re.split("[ /]", option[0])).isdisjoint(without)]
        kept = [(flags, f"{name}..." if flags.split()[-1] in repeated else name, text) for flags, name, text in kept]
        chosen[title] = [*added.get(title, ()), *kept]
    return chosen


def model_command(
    offered: Sections, epilog: str, *, needs_model: bool = True
) -> Callable[[Callable[..., int]], click.Command]:
    """Makes a command of `function(model, given, config)`, where `given` holds only the options that were typed."""

    class Sectioned(click.Command):
        def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
            flags = (param for param in self.get_params(ctx) if isinstance(param, click.Option))
            records = (record for flag in flags if (record := flag.get_help_record(ctx)))
            for title, options in offered.items():
                with formatter.section(title):
                    formatter.write_dl([next(records) for _ in options], col_max=20)
            with formatter.section("Other"):
                formatter.write_dl(list(records), col_max=20)

    def decorate(function: Callable[[str, dict[str, Any], "ConfigSource"], int]) -> click.Command:
        def invoke(model: str, config: str | None, no_config: bool, **values: Any) -> int:
            source = click.get_current_context().get_parameter_source
            given = {key: value for key, value in values.items() if source(key) != ParameterSource.DEFAULT}
            return function(model, given, False if no_config else config)

        model = click.Argument(["model"], required=needs_model)
        params = [model, *(_parameter(*each) for options in offered.values() for each in options)]
        return Sectioned(None, SETTINGS, invoke, params, function.__doc__, epilog, no_args_is_help=needs_model)

    return decorate


def _parameter(flags: str, placeholder: str | None, text: str) -> click.Option:
    if placeholder is None:
        return click.Option(flags.split(), is_flag=True, help=text)
    # Where a command takes only one target, a second is refused; it does not silently replace the first.
    repeats = placeholder.endswith("...") or flags.endswith(("--target", "--against"))
    return click.Option(flags.split(), metavar=placeholder, multiple=repeats, help=text)
