"""`ortdiff hunt` without a model: random graphs on one target, and their defects as the findings of a comparison."""

import threading
from collections.abc import Sequence
from concurrent.futures import wait
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import numpy as np
import onnx

from ortdiff.errors import OrtdiffError
from ortdiff.findings import DEFECTS, Finding, Remark
from ortdiff.gate.options import Options
from ortdiff.hunt.campaign import Campaign
from ortdiff.hunt.clock import Clock
from ortdiff.hunt.defect import Defect
from ortdiff.hunt.examine import Failure
from ortdiff.hunt.graph import GraphBuilder
from ortdiff.hunt.sketch import Scope, subjects
from ortdiff.hunts import Hunt, KeptDefect, Needs
from ortdiff.lab.targets import OWN, RUNTIME
from ortdiff.model.graph import Stated
from ortdiff.observe.cases import Witness
from ortdiff.observe.cpu import ModelCpu
from ortdiff.observe.line import Line
from ortdiff.results import Comparison, NodeReport, Progress, TargetReport
from ortdiff.search.second_opinion import second_opinion
from ortdiff.search.shrink import Search
from ortdiff.search.trial import Reproduction
from ortdiff.targets import open_target
from ortdiff.targets.background import in_background
from ortdiff.targets.base import Target, TargetSettings
from ortdiff.targets.web.target import WebTarget
from ortdiff.text import counted, listed
from ortdiff.workflows.reproducer import write_reproduction

HUNG_AFTER_SECONDS = 30.0  # unless --timeout is given; no graph of the hunt's takes a tenth of that


def hunt_graphs(
    ops: Sequence[str], options: Options, clock: Clock, kept: Sequence[KeptDefect], progress: Progress | None
) -> tuple[Comparison, Hunt]:
    subjects(ops)  # refuses an unknown op before the target starts
    settings = options.target_settings()
    if settings.timeout == TargetSettings.timeout:
        settings = replace(settings, timeout=HUNG_AFTER_SECONDS)

    def tell(campaign: Campaign) -> None:
        if progress:
            task = f"{counted(campaign.tried, 'graph')}, {counted(len(campaign.defects), 'finding')}"
            progress(task, int(clock.elapsed), int(clock.seconds))

    with ExitStack() as stack:
        target = stack.enter_context(open_target(options.target or (RUNTIME if options.checks_both else OWN), settings))
        scope = _scope(target)
        if not (chosen := subjects(ops, scope)):
            raise OrtdiffError(f"{target.name} ends at opset {scope.highest_opset}, which has no {listed(ops)}")
        remarks_on = partial(_remarks, options=options, own_kernels=threading.Lock())
        campaign = Campaign(chosen, scope, options.seed, clock, remarks_on, tell)
        kept = [each for each in kept if any(recipe.name == each.recipe and op in each.ops for recipe, op in chosen)]
        gone = _run(campaign, target, helpers := _helpers(target, stack), kept, clock)
        defects = sorted(campaign.defects, key=_urgency)
        fates = {fate: dict(sorted(counts.items())) for fate, counts in campaign.fates.items()}
        if campaign.breakdowns[len(helpers) :] and not defects:
            raise campaign.breakdowns[0]
        if not (fates.get("target") or defects):
            raise OrtdiffError(_why_nothing_ran(campaign, target))
        target.require_exercised()
        notes = [*target.notes(), *_notes(campaign, scope, gone)]
        about = TargetReport(target.name, target.description, "nodes")
    nodes = [node for defect in defects for node in _nodes(defect)]
    hunt = Hunt(
        "graphs", campaign.tried, fates.get("target", {}), clock.elapsed, options.seed, fates.get("cpu", {}),
        fates.get("refused", {}), interrupted=clock.is_interrupted, defects=[defect.kept() for defect in defects],
    )  # fmt: skip
    return Comparison([about], nodes, [_finding(defect, about.name) for defect in defects], notes=notes), hunt


def _run(
    campaign: Campaign, target: Target, helpers: Sequence[Target], kept: Sequence[KeptDefect], clock: Clock
) -> list[KeptDefect]:
    """Returns the baseline's defects that are gone."""
    gone, others = list[KeptDefect](), []
    try:
        with clock.ending(), np.errstate(all="ignore"):
            gone += (each for each in kept if not campaign.recall(each, target))
            others = [in_background(partial(campaign.work, each), is_native=True) for each in helpers]
            campaign.work(target)
            for other in others:
                other.result()
    except BaseException:
        clock.is_interrupted = True
        raise
    finally:
        wait(others, 1.0)  # closing its target ends one that hangs
    return gone


def _helpers(target: Target, stack: ExitStack) -> list[Target]:
    """A runtime compiles its shaders on one core, so a second one doubles the rate. A second browser is one too."""
    if twin := target.twin():
        return [stack.enter_context(twin)]
    is_launched = isinstance(target, WebTarget) and target.settings.serve is None
    return [stack.enter_context(open_target(target.name, target.settings))] if is_launched else []


def _scope(target: Target) -> Scope:
    newest = onnx.defs.onnx_opset_version()
    empty = replace(GraphBuilder(newest).model(), stated=Stated(opsets={"": newest}))
    limits = [refusal.highest for refusal in target.refusals(empty) if refusal.highest]
    adapter = target.adapter if target.capabilities.is_runtime else None  # our own kernels emulate float16
    return Scope(min(limits, default=newest), adapter is None or adapter.has_f16)


def _remarks(failure: Failure, target: Target, options: Options, own_kernels: threading.Lock) -> tuple[Remark, ...]:
    finding, drawn, remarks = failure.finding, failure.drawn, list[Remark]()
    if finding.kind == "fault" and target.capabilities.is_runtime and not failure.is_error:
        with own_kernels:
            remarks.append(second_opinion(drawn.model, Witness(drawn.model.graph.nodes, drawn.feeds), target))
    if options.repro and finding.kind in DEFECTS:
        told = replace(finding, remarks=tuple(remarks))
        remarks.append(write_reproduction(partial(_reproduce, failure, target), told, target, options.repro))
    return tuple(remarks)


def _reproduce(failure: Failure, target: Target) -> Reproduction | None:
    """The graph is as small as it gets, and holds no values of the user's."""
    model, feeds = failure.drawn.model, failure.drawn.feeds
    line = Line(model, model.graph.nodes, feeds, ModelCpu(model))
    found = Search(failure.finding, Witness(line.nodes, feeds), [line], target, ()).nearby()
    return found and replace(found, specimen=replace(found.specimen, random=frozenset([*feeds, *model.constants])))


def _urgency(defect: Defect) -> tuple[bool, str, str]:
    """A wrong result goes unnoticed, and so comes before a crash, an error, and what the target says it lacks."""
    return defect.failure.is_error, defect.failure.finding.rule * defect.failure.is_error, defect.ops[0]


def _nodes(defect: Defect) -> list[NodeReport]:
    report, kind = defect.failure.report, defect.failure.finding.kind
    return [
        replace(report, name=f"{op}#{defect.name}", op=op, verdict=kind, parents=[], healed=False) for op in defect.ops
    ]


def _finding(defect: Defect, target: str) -> Finding:
    needs = Needs(defect.forms[0], str(defect.failure.drawn), defect.is_shrunk)
    names = tuple(node.name for node in _nodes(defect))
    finding = replace(defect.failure.finding, nodes=names, count=len(names), fix=None, target=target)
    return replace(finding, remarks=(needs, *defect.remarks))


def _notes(campaign: Campaign, scope: Scope, gone: Sequence[KeptDefect]) -> list[str]:
    notes = []
    if gone:
        notes.append(f"Gone since the baseline: {listed([f'{each.ops[0]}#{each.name}' for each in gone], 40)}.")
    if unrepeated := campaign.unrepeated:
        notes.append(
            f"{counted(unrepeated.total(), 'graph')} failed once and not again alone: {listed(sorted(unrepeated))}."
        )
    if ops := campaign.unexplained:
        notes.append(f"The hunt ended before it could repeat a failure of {listed(ops)}; go on with --op {ops[0]}.")
    notes += [f"The target stopped working: {error}" for error in campaign.breakdowns[:1]]
    if not scope.has_float16:
        notes.append(
            "Float16 was not tried, since this adapter has no shader-f16. In a browser, try --browser firefox."
        )
    return notes


def _why_nothing_ran(campaign: Campaign, target: Target) -> str:
    if ops := sorted({op for counts in campaign.fates.values() for op in counts}):
        return (
            f"{target.name} ran none of {counted(campaign.tried, 'graph')} itself: it has no kernel for {listed(ops)}"
        )
    return "the hunt was interrupted before a graph had run"
