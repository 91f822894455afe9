"""Look for runtime settings under which the model, as shipped, gives the right outputs again.

Each candidate is really run, on every input set, and judged by the comparison's own standard.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import cast

from ortdiff.findings import Setting, Workaround
from ortdiff.judge import ops
from ortdiff.lab.experiment import Result
from ortdiff.lab.lab import Lab
from ortdiff.model.graph import Node
from ortdiff.observe.cases import Case
from ortdiff.results import severity
from ortdiff.targets.base import Target, TargetSettings
from ortdiff.targets.jobs import Level
from ortdiff.targets.runtime import FORCE_CPU

_WORTH_TELLING = 10  # times smaller an error, where no candidate repairs the outputs
_AS_WELL = 1.5  # times an error: rounding elsewhere moves it by less
_LEVELS: tuple[Level, ...] = ("all", "layout", "extended", "basic", "disabled")
_LAYOUT, _WIDE_SUMS = "preferredLayout", "enableMatmulFp32Accumulation"


def find_workaround(causes: Sequence[Case], lab: Lab, left: float) -> Workaround | None:
    """One for all the `causes`: the outputs are right only once every one is avoided.

    With their nodes exact, this error is `left`. The search ends at a setting that does as well.
    """
    tried: dict[int, Sequence[Result]] = {}
    settings = list(_candidates(causes, lab.target))
    for number, setting in enumerate(settings):
        lab.runs[0].ledger.requests.progress("looking for a workaround", number, len(settings))
        tried[number] = [replace(result, outputs={}) for result in lab.in_order(_applied(setting, lab.target.settings))]
        if all(result.passes for result in tried[number]):
            return Workaround("repairs", (setting,), _atol(lab.shipped), _atol(tried[number]))
        if _error(tried[number]) <= min(_AS_WELL * left, _error(lab.shipped) / _WORTH_TELLING) < math.inf:
            break
    if not tried:
        return None
    best = min(tried, key=lambda number: _error(tried[number]))
    helps = _error(tried[best]) * _WORTH_TELLING < _error(lab.shipped)
    before, after = _atol(lab.shipped), _atol(tried[best])
    return Workaround("helps" if helps else "none", (settings[best],) if helps else tuple(settings), before, after)


def _candidates(causes: Sequence[Case], target: Target) -> Iterator[Setting]:
    """Those that cost the least speed come first."""
    own, blamed = target.settings, [node for case in causes for node in case.nodes if node.index >= 0]

    def is_free(option: str) -> bool:
        return target.has_option(option) and option not in own.provider_options

    sums = [
        case
        for case in causes
        if case.finding.kind == "precision" and any(node.op == "MatMulNBits" for node in case.nodes)
    ]
    if sums and is_free(_WIDE_SUMS):
        yield Setting(provider_options={_WIDE_SUMS: "1"})
    lower = [level for level in _LEVELS[_LEVELS.index(own.optimization) + 1 :] if level != "layout"]
    forced = None
    if target.has_option(FORCE_CPU):
        yield (
            forced := Setting(tuple(node.name for node in blamed), needs_names=any(map(_is_named_by_ortdiff, blamed)))
        )
    if any(case.finding.only_as_shipped or case.finding.rule == "precision/rounding" for case in causes):
        yield from (Setting(optimization=level) for level in lower)
    if forced and any(case.finding.kind != "precision" for case in causes):  # the optimiser may rename a node
        yield from (replace(forced, optimization=level) for level in lower[-2:])
    if is_free(_LAYOUT) and any(node.op in ops.LAID_OUT for node in blamed):
        yield Setting(provider_options={_LAYOUT: "NCHW"})


def _applied(setting: Setting, own: TargetSettings) -> TargetSettings:
    options = {**own.provider_options, **setting.provider_options}
    if setting.on_cpu:
        options[FORCE_CPU] = "\n".join([*filter(None, [options.get(FORCE_CPU)]), *setting.on_cpu])
    return replace(own, provider_options=options, optimization=cast(Level, setting.optimization or own.optimization))


def _is_named_by_ortdiff(node: Node) -> bool:
    """A node without a name of its own, or with one that another node has too."""
    return bool(re.fullmatch(rf"{re.escape(node.op)}:.*|.*#\d+", node.name))


def _error(results: Sequence[Result]) -> float:
    return max(result.error() for result in results)


def _atol(results: Sequence[Result]) -> float | None:
    assessments = [result.assessment for result in results if result.assessment]
    if len(assessments) < len(results):
        return None
    worst = max((each.outputs[name].report for each in assessments for name in each.telling), key=severity)
    return math.inf if severity(worst) == math.inf else worst.atol or 0.0
