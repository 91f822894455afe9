"""Look for runtime settings under which the model, as shipped, gives the right outputs again.

Each candidate is really run, on every input set, and judged by the comparison's own tolerances.
"""

import json
import math
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from ortdiff.engine.execute import TargetFailed, run_on_target
from ortdiff.engine.ledger import Ledger
from ortdiff.engine.walk import Walk
from ortdiff.model.graph import Model, Node, Value
from ortdiff.report.data import TensorReport, severity
from ortdiff.targets.base import TargetSettings
from ortdiff.targets.jobs import Level
from ortdiff.targets.runtime import FORCE_CPU, RuntimeTarget
from ortdiff.text import figure

SECONDS = 60  # after which no further candidate is started
_WORTH_TELLING = 10  # times smaller an error, where no candidate repairs the outputs
_LEVELS: tuple[Level, ...] = ("all", "extended", "basic", "disabled")
_LAYOUT = "preferredLayout"
_HAS_LAYOUT = re.compile("Conv|Pool|InstanceNorm|BatchNorm|DepthToSpace|GridSample")


@dataclass(frozen=True)
class Shipment:
    """One input set's run of the whole model."""

    model: Model
    nodes: Sequence[Node]
    feeds: Mapping[str, Value]
    expected: Mapping[str, Value]

    @classmethod
    def of(cls, walk: Walk) -> Self:
        nodes, feeds = walk.untouched
        return cls(walk.model, nodes, feeds, {name: walk.expected[name] for name in walk.model.graph.outputs})


def add_workaround(ledger: Ledger, shipments: Sequence[Shipment], target: RuntimeTarget) -> None:
    """One remark, on the first defect, for all of them: the outputs are right only once every one is avoided."""
    defects = [finding for finding in ledger.findings if finding.kind in ("fault", "boundary")]
    if not defects or not shipments or not any(finding.kind == "output" for finding in ledger.findings):
        return
    names = {name for finding in defects for name in finding.nodes}
    blamed = [node for node in ledger.model.graph.all_nodes() if node.name in names]
    outputs = list(ledger.outputs.values())
    before = None if _are_right(outputs) else outputs  # with no wrong output, the finding is that it does not run
    deadline = time.monotonic() + SECONDS
    tried: dict[str, list[TensorReport] | None] = {}
    for label, settings in _candidates(target, blamed, any(case.as_shipped for case in ledger.evidence)):
        tried[label] = after = _measure(ledger, shipments, target, settings)
        if _are_right(after) or time.monotonic() > deadline:
            break
    if tried:
        defects[0].remarks.append(_conclusion(before, tried))


def _candidates(
    target: RuntimeTarget, blamed: Sequence[Node], needs_optimiser: bool
) -> Iterator[tuple[str, TargetSettings]]:
    """Those that cost the least speed come first."""
    own = target.settings
    lower = _LEVELS[_LEVELS.index(own.optimization) + 1 :]
    forced = None
    if target.has_option(FORCE_CPU):
        names = [*filter(None, [own.provider_options.get(FORCE_CPU)]), *(node.name for node in blamed)]
        forced = replace(own, provider_options={**own.provider_options, FORCE_CPU: "\n".join(names)})
        forcing = f"{FORCE_CPU} {json.dumps(names, ensure_ascii=False)}"
        if any(map(_is_named_by_ortdiff, blamed)):
            forcing += " (once the nodes bear these names in the file)"
        yield forcing, forced
    if needs_optimiser:
        for level in lower:
            yield f"optimization level {level}", replace(own, optimization=level)
    if forced:  # the optimiser may replace a node by one of another name
        for level in lower[-2:]:
            yield f"{forcing} with optimization level {level}", replace(forced, optimization=level)
    layout_is_free = target.has_option(_LAYOUT) and _LAYOUT not in own.provider_options
    if layout_is_free and any(_HAS_LAYOUT.search(node.op) for node in blamed):
        yield f"{_LAYOUT} NCHW", replace(own, provider_options={**own.provider_options, _LAYOUT: "NCHW"})


def _is_named_by_ortdiff(node: Node) -> bool:
    """A node without a name of its own, or with one that another node has too."""
    return bool(re.fullmatch(rf"{re.escape(node.op)}:.*|.*#\d+", node.name))


def _measure(
    ledger: Ledger, shipments: Sequence[Shipment], target: RuntimeTarget, settings: TargetSettings
) -> list[TensorReport] | None:
    """None if the model does not run."""
    scratch = Ledger(ledger.model, ledger.requests, narrowest=ledger.narrowest)
    reports = []
    with target.configured(settings):
        for shipment in shipments:
            try:
                actual = run_on_target(shipment.model, target, shipment.nodes, shipment.feeds, list(shipment.expected))
            except TargetFailed:
                return None
            for name, expected in shipment.expected.items():
                reports.append(scratch.compare(shipment.model.producers.get(name), name, actual[name], expected))
    return reports


def _are_right(outputs: Sequence[TensorReport] | None) -> bool:
    return outputs is not None and all(report.within_tolerance for report in outputs)


def _error(outputs: Sequence[TensorReport] | None) -> float:
    return math.inf if outputs is None else max(map(severity, outputs))


def _conclusion(before: Sequence[TensorReport] | None, tried: Mapping[str, Sequence[TensorReport] | None]) -> str:
    label = min(tried, key=lambda label: (not _are_right(tried[label]), _error(tried[label])))
    figures = f"{_in_words(before)} before, {_in_words(tried[label])} after"
    if _are_right(tried[label]):
        return f"workaround: {label} repairs the outputs: {figures}"
    if _error(tried[label]) * _WORTH_TELLING < _error(before):
        return f"partial workaround: {label} helps, though the outputs stay beyond tolerance: {figures}"
    return f"no workaround found; tried {'; '.join(tried)}"


def _in_words(outputs: Sequence[TensorReport] | None) -> str:
    if outputs is None:
        return "an error"
    worst = max(outputs, key=severity)
    if worst.nonfinite:
        return f"{worst.nonfinite:,} NaN or infinite values"
    return "a wrong shape" if severity(worst) == math.inf else f"atol {figure(worst.atol or 0)}"
