"""One comparison, from loaded model and inputs to the report that the gate then rules on."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import onnxruntime

from ortdiff.engine.against import compare_models
from ortdiff.engine.ledger import Ledger, Requests
from ortdiff.engine.outputs import judge_outputs
from ortdiff.engine.summary import conclude
from ortdiff.engine.walk import Walk
from ortdiff.model.graph import Model, Value
from ortdiff.model.load import load_model
from ortdiff.model.slicing import with_overrides
from ortdiff.report.data import Report
from ortdiff.targets import open_target
from ortdiff.targets.runtime import RuntimeTarget
from ortdiff.workflows.options import Options
from ortdiff.workflows.second_opinion import add_second_opinions
from ortdiff.workflows.workaround import Shipment, add_workaround


def run_comparison(
    model: Model,
    input_sets: Sequence[Mapping[str, Value]],
    options: Options,
    progress: Callable[[int, int], None] | None = None,
) -> Report:
    """`progress` is told how many nodes are done, and of how many."""
    total = sum(1 for _ in model.graph.all_nodes())
    requests = Requests(
        options.tolerance_for,
        options.wants_detail,
        options.seed,
        options.fp16,
        lambda done: progress and progress(done, total),
    )
    ledger = Ledger(model, requests)
    second = None if options.against is None else load_model(options.against)
    shipments = []
    with open_target(options.target, options.target_settings()) as target, np.errstate(all="ignore"):
        for feeds in input_sets:
            if second:
                compare_models(with_overrides(model, feeds), second, target, ledger, feeds)
            else:
                walk = Walk(with_overrides(model, feeds), target, ledger, feeds)
                walk.run()
                judge_outputs(walk)
                shipments.append(Shipment.of(walk))
        nodes, findings = conclude(ledger, report_drift=options.has_tolerances or "drift" in options.fail_on)
        notes = [*ledger.notes, *target.notes()]
        if target.capabilities.is_runtime:
            add_second_opinions(ledger.evidence, target)
        if options.workaround and isinstance(target, RuntimeTarget):
            add_workaround(ledger, shipments, target)
        if options.repro:
            from ortdiff.workflows.reproducer import write_reproducers

            write_reproducers(findings, ledger.evidence, target, options.repro)
    return Report(
        model=_label(model),
        against=_label(second) if second else None,
        reference=f"onnxruntime {onnxruntime.__version__}",
        target=target.name,
        target_description=target.description,
        nodes=nodes,
        findings=findings,
        outputs=list(ledger.outputs.values()),
        notes=notes,
        simulation=options.arithmetic,
    )


def _label(model: Model) -> str:
    return model.path.name if model.path else "model"
