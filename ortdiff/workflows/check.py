"""`ortdiff MODEL` and `ortdiff.compare`: one report, or a table, for whatever MODEL stands for."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, overload

from ortdiff.gate.config import ConfigSource
from ortdiff.gate.options import Options
from ortdiff.model.inputs import InputSource
from ortdiff.model.load import ModelSource
from ortdiff.recorder.folder import Recorded
from ortdiff.report.data import Report
from ortdiff.report.matrix import Matrix
from ortdiff.results import Progress
from ortdiff.workflows import api
from ortdiff.workflows.resolve import resolve_models, too_many


@overload
def compare(
    model: ModelSource,
    inputs: InputSource = None,
    target: str | None = None,
    *,
    against: ModelSource | None = None,
    **options: Any,
) -> Report: ...
@overload
def compare(
    model: ModelSource,
    inputs: InputSource = None,
    target: str | Sequence[str] | None = None,
    *,
    against: ModelSource | Sequence[ModelSource] | None = None,
    **options: Any,
) -> Matrix: ...
def compare(
    model: ModelSource,
    inputs: InputSource = None,
    target: str | Sequence[str] | None = None,
    *,
    against: ModelSource | Sequence[ModelSource] | None = None,
    config: ConfigSource = None,
    progress: Callable[[int, int], None] | None = None,
    **options: Any,
) -> Report | Matrix:
    """Run `model` on the CPU and on `target`, and judge every node. With no target, that is our own WGSL kernels, with
    ONNX Runtime's WebGPU provider beside them.

    `model` is a path, bytes or a ModelProto. `inputs` is a dict of arrays, one array, a path or a list of those; what
    is missing is generated. `options` are the command line's, with underscores. The project's configuration applies
    unless `config` names another file or is False. Raises `OrtdiffError` if the comparison cannot be made.

    With a list for `target` or `against`, the result is a `Matrix` of each model of `against` on each target. So it is
    for a recording of several models; beside a recording, `inputs` are what the application should have fed.
    """
    given = {**options, "inputs": inputs, "target": target, "against": against}
    is_table = any(isinstance(value, list | tuple) for value in (target, against))
    return check(model, given, config, api.nodes_only(progress), is_table=is_table)[0]


@overload
def assert_passes(
    model: ModelSource,
    inputs: InputSource = None,
    target: str | None = None,
    *,
    against: ModelSource | None = None,
    **options: Any,
) -> Report: ...
@overload
def assert_passes(
    model: ModelSource, inputs: InputSource = None, target: str | Sequence[str] | None = None, **options: Any
) -> Matrix: ...
def assert_passes(
    model: ModelSource, inputs: InputSource = None, target: str | Sequence[str] | None = None, **options: Any
) -> Report | Matrix:
    """`compare` for tests: a failed gate raises an AssertionError that holds the report."""
    __tracebackhide__ = True
    report: Report | Matrix = compare(model, inputs, target, **options)
    if not report.passed:
        raise AssertionError(str(report))
    return report


def check(
    source: ModelSource,
    given: Mapping[str, Any],
    config: ConfigSource,
    progress: Progress | None = None,
    fix_command: str | None = None,
    *,
    is_table: bool = False,
) -> tuple[Report | Matrix, Options]:
    """A report ends with `fix_command` if a finding has a rewrite. Imports wait, so that errors come at once."""
    resolved = resolve_models(source, given, config)
    first, options = resolved[0], resolved[0].runs[0]
    asks_more = options.against is not None or options.generate  # than how the application's own runs went
    if len(resolved) > 1 and asks_more:
        taker = "--generate" if options.generate else "--against"
        raise too_many(source, [each.stored for each in resolved if each.stored], taker)
    is_file = (
        first.has_own_inputs and first.stored and Path(str(source)).is_file()
    )  # beside a model's file, inputs are to be run
    if len(resolved) > 1 or (isinstance(first.stored, Recorded) and not asks_more and not is_file):
        from ortdiff.workflows.replay import replay

        result = replay(resolved, progress, fix_command)
        return Matrix([result]) if is_table and isinstance(result, Report) else result, options
    if len(first.runs) > 1 or is_table:
        from ortdiff.workflows.matrix import run_matrix

        return run_matrix(first.model, first.runs, progress), options
    return api.run_and_report(first.model, options, progress, fix_command), options
