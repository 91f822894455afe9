"""The commands and their options. Whatever is slow to import waits until the options have been parsed."""

from collections.abc import Callable
from typing import Any

import click
from click.core import ParameterSource

from ortdiff import __version__
from ortdiff.report import FORMATS

SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 110}
EPILOG = """\b
KINDS, comma-separated: fault, boundary, precision, output, unchecked,
drift, amplifier, reference, hazard.
Exit status: 0 passed, 1 failed, 2 could not compare.
`ortdiff doctor` shows this machine's adapters and targets."""

TARGET_HELP = (
    "wgpu, ort-webgpu, ort:PROVIDER, or web, web-jsep, web-wasm or transformers.js with an optional @VERSION.  "
    "[default: wgpu and ort-webgpu]"
)

# Flags, placeholder (None for a switch) and help, by section. Values are checked in gate/values.py.
SECTIONS: dict[str, list[tuple[str, str | None, str]]] = {
    "Inputs": [
        ("-i --inputs", "X...", "x.npy, NAME=x.npy, .npz, .json, .pb or a test-data folder. The rest is generated."),
        ("--text", "S...", "Text for the tokenizer beside the model. Several make a padded batch."),
        ("--image", "FILE...", "An image for the preprocessor beside the model."),
        ("--audio", "FILE...", "A recording for the preprocessor beside the model."),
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
            "Hold the outputs to this instead: 'cosine>=0.999', top1, 'kl<=0.01' or spectral_db.",
        ),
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


class _SectionedCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        flags = (param for param in self.get_params(ctx) if isinstance(param, click.Option))
        records = (record for flag in flags if (record := flag.get_help_record(ctx)))
        for title, options in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([next(records) for _ in options], col_max=20)
        with formatter.section("Other"):
            formatter.write_dl(list(records), col_max=20)


def _with_options(command: Callable[..., int]) -> Callable[..., int]:
    for flags, placeholder, text in reversed([option for options in SECTIONS.values() for option in options]):
        if placeholder is None:
            command = click.option(*flags.split(), is_flag=True, help=text)(command)
        else:
            repeats = placeholder.endswith("...")
            command = click.option(*flags.split(), metavar=placeholder, multiple=repeats, help=text)(command)
    return command


@click.command(cls=_SectionedCommand, context_settings=SETTINGS, epilog=EPILOG, no_args_is_help=True)
@click.argument("model")
@_with_options
@click.version_option(__version__, message="ortdiff %(version)s")
@click.pass_context
def compare_command(context: click.Context, /, model: str, config: str | None, no_config: bool, **values: Any) -> int:
    """Run an ONNX MODEL on the CPU and on WebGPU, and name the nodes that make the results differ.

    Options marked ... may be repeated.
    """
    from ortdiff.cli.console import progress_bar, show
    from ortdiff.files import STANDARD_OUTPUT
    from ortdiff.gate.config import resolve_options
    from ortdiff.report import terminal
    from ortdiff.workflows.api import destinations, run_and_report

    given = {
        key: value for key, value in values.items() if context.get_parameter_source(key) != ParameterSource.DEFAULT
    }
    options = resolve_options(given, False if no_config else config)
    with progress_bar() as progress:
        report = run_and_report(model, options, progress)
    view = terminal.View(options.all, options.sort, options.filter, options.node)
    show(lambda width: terminal.render(report, width, view), stderr=STANDARD_OUTPUT in destinations(options).values())
    return 0 if report.passed else 1


@click.command(context_settings=SETTINGS)
@click.option("--adapter", metavar="NAME", help="Measure the adapter with this in its name.")
def doctor_command(adapter: str | None) -> int:
    """List the adapters and usable targets, and measure how the adapter divides and how exact its builtins are."""
    from ortdiff.cli.console import show
    from ortdiff.report import checkup
    from ortdiff.workflows.doctor import examine

    result = examine(adapter)
    show(lambda width: checkup.render(result, width))
    return 0 if result.measured else 2
