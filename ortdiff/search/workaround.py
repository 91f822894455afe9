"""Look for runtime settings under which the model, as shipped, gives the right outputs again.

Each candidate is really run, on every input set, and judged by the comparison's own standard.
"""

import math
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import cast

from ortdiff.errors import TargetFailed
from ortdiff.findings import Setting, Workaround
from ortdiff.judge import ops
from ortdiff.judge.outputs import Assessment
from ortdiff.model.graph import Node
from ortdiff.observe.cases import Case
from ortdiff.observe.run import ship
from ortdiff.results import severity
from ortdiff.search.effects import Explained
from ortdiff.targets.base import Target, TargetSettings
from ortdiff.targets.jobs import Level
from ortdiff.targets.runtime import FORCE_CPU

SECONDS = 60  # after which no further candidate is started
_WORTH_TELLING = 10  # times smaller an error, where no candidate repairs the outputs
_LEVELS: tuple[Level, ...] = ("all", "layout", "extended", "basic", "disabled")
_LAYOUT, _WIDE_SUMS = "preferredLayout", "enableMatmulFp32Accumulation"
_HAS_LAYOUT = re.compile("Conv|Pool|InstanceNorm|BatchNorm|DepthToSpace|GridSample")

Assessments = Sequence[Assessment | None]  # None where the model does not run


def find_workaround(causes: Sequence[Case], sets: Sequence[Explained], target: Target) -> Workaround | None:
    """One for all the `causes`: the outputs are right only once every one is avoided."""
    deadline = time.monotonic() + SECONDS
    tried: list[tuple[Setting, Assessments]] = []
    for setting in _candidates(causes, target):
        sets[0].run.ledger.requests.progress("looking for a workaround", 0, 0)
        with target.configured(_applied(setting, target.settings)):
            results = ship([each.run.shipment for each in sets], target)
        pairs = zip(sets, results, strict=True)
        tried.append(
            (setting, [None if isinstance(got, TargetFailed) else each.standard.assess(got) for each, got in pairs])
        )
        if _are_right(tried[-1][1]) or time.monotonic() > deadline:
            break
    if not tried:
        return None
    before = [each.assessment for each in sets]
    best, after = min(tried, key=lambda trial: (not _are_right(trial[1]), _error(trial[1])))
    if _are_right(after) or _error(after) * _WORTH_TELLING < _error(before):
        return Workaround("repairs" if _are_right(after) else "helps", (best,), _atol(before), _atol(after))
    return Workaround("none", tuple(setting for setting, _ in tried), _atol(before), _atol(after))


def _candidates(causes: Sequence[Case], target: Target) -> Iterator[Setting]:
    """Those that cost the least speed come first."""
    own, blamed = target.settings, [node for case in causes for node in case.nodes if node.index >= 0]

    def is_free(option: str) -> bool:
        return target.has_option(option) and option not in own.provider_options

    sums = [case for case in causes if case.finding.kind == "precision" and case.nodes[0].op in ops.PRODUCTS]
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
    if is_free(_LAYOUT) and any(_HAS_LAYOUT.search(node.op) for node in blamed):
        yield Setting(provider_options={_LAYOUT: "NCHW"})


def _applied(setting: Setting, own: TargetSettings) -> TargetSettings:
    options = {**own.provider_options, **setting.provider_options}
    if setting.on_cpu:
        options[FORCE_CPU] = "\n".join([*filter(None, [options.get(FORCE_CPU)]), *setting.on_cpu])
    return replace(own, provider_options=options, optimization=cast(Level, setting.optimization or own.optimization))


def _is_named_by_ortdiff(node: Node) -> bool:
    """A node without a name of its own, or with one that another node has too."""
    return bool(re.fullmatch(rf"{re.escape(node.op)}:.*|.*#\d+", node.name))


def _are_right(assessments: Assessments) -> bool:
    return all(assessment and not assessment.failing for assessment in assessments)


def _error(assessments: Assessments) -> float:
    return max(assessment.error(list(assessment.outputs)) if assessment else math.inf for assessment in assessments)


def _atol(assessments: Assessments) -> float | None:
    if None in assessments:
        return None
    worst = max((each.outputs[name].report for each in assessments if each for name in each.telling), key=severity)
    return math.inf if severity(worst) == math.inf else worst.atol or 0.0
