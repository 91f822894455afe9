"""`--against`: the first model on the CPU, a second one on the target, matched by tensor name.

Between matched tensors the first model's nodes are replayed on the second's tensors, so what differs at the end of such
a stretch was made inside it. Nothing is healed.
"""

import math
from collections.abc import Mapping
from functools import partial

import numpy as np

from ortdiff.analysis import fp16
from ortdiff.analysis.allowance import is_float
from ortdiff.analysis.trail import Trail
from ortdiff.analysis.verdict import LocalVerdict
from ortdiff.analysis.wgsl import FLOAT16
from ortdiff.engine.execute import TargetFailed, run_on_cpu, store
from ortdiff.engine.failures import brief
from ortdiff.engine.judge import Judge
from ortdiff.engine.ledger import Ledger, as_one_tensor
from ortdiff.engine.outputs import record_outputs
from ortdiff.engine.randoms import Randoms
from ortdiff.engine.second_model import SecondModel
from ortdiff.engine.stretch import Rounding, Stretches, error_between
from ortdiff.engine.walk import SLICE_BYTES, SLICE_NODES, footprint
from ortdiff.model.graph import Model, Node, Value, free_names
from ortdiff.model.piece import is_constant
from ortdiff.model.slicing import last_uses
from ortdiff.report.data import Finding, TensorReport
from ortdiff.targets.base import Target
from ortdiff.targets.reference import CannotRun, Reference
from ortdiff.text import figure

_CLAMPED_MASK = -9.9e3  # converters clamp mask constants to -1e4 or to float16's lowest value
_COSTLIEST = 5


def compare_models(first: Model, second: Model, target: Target, ledger: Ledger, feeds: Mapping[str, Value]) -> None:
    _Against(first, second, target, ledger, feeds).run()


class _Against:
    def __init__(self, first: Model, second: Model, target: Target, ledger: Ledger, feeds: Mapping[str, Value]) -> None:
        self._model, self._ledger = first, ledger
        self._reference = Reference(first.opsets, first.constants)
        self._randoms = Randoms(first, ledger.requests.seed, feeds)
        feeds = {**feeds, **self._randoms.draw_all(self._reference)}
        self._line = Stretches(first, self._randoms.replaced_in(first.graph.nodes), feeds, self._reference)
        self._second = SecondModel(second, target, self._line, feeds, self._randoms)
        self._expected = {**first.constants, **feeds}
        self._actual = dict(self._expected)  # the second model's tensor where there is one, and else the replay
        self._judge = Judge(first, self._reference, ledger, self._expected, self._actual)
        matches = self._second.matches
        ends = {node: next(filter(matches.__contains__, node.writes), None) for node in self._line.nodes}
        self._stretches = {node: self._line.leading_to(end, matches) for node, end in ends.items() if end}

    def run(self) -> None:
        keep = {*self._model.graph.outputs, *self._model.constants}
        dying = last_uses(self._line.nodes, keep, lambda node: [*self._judge.reads(node), *self._start_of(node)])
        for node in self._randoms.nodes:
            self._judge.record_given(node, None)
        ahead: list[Node] = []
        size = 0
        for node in self._line.nodes:
            store(node, run_on_cpu(self._model, self._reference, node, self._expected), self._expected)
            ahead.append(node)
            size += footprint(self._model, node, self._expected)
            if size > SLICE_BYTES or len(ahead) == SLICE_NODES or node is self._line.nodes[-1]:
                self._second.compute([name for done in ahead for name in done.writes if name in self._second.matches])
                for done in ahead:
                    self._compare(done)
                    for name in dying.get(done, ()):
                        del self._expected[name], self._actual[name]
                ahead, size = [], 0
        self._finish()

    def _start_of(self, node: Node) -> list[str]:
        return free_names(self._stretches.get(node, ()))

    def _compare(self, node: Node) -> None:
        if is_constant(node):
            self._judge.record_given(node, None)
            return
        replayed = self._replay(node)
        store(node, replayed or [self._expected.get(name) for name in node.outputs], self._actual)
        matched = [name for name in node.writes if name in self._second.matches]
        self._actual.update((name, self._second.take(name)) for name in matched)
        placement, rounding = self._second.way_to(matched[0]) if matched else ("host", Rounding())
        if rounding.precision is FLOAT16:
            self._ledger.narrowest = "float16"
        ruling = self._judge.judge(node, placement, None, partial(self._examine, replayed, rounding))
        self._record_stretch(node, is_fault=ruling.defect is not None and ruling.defect.kind == "fault")

    def _replay(self, node: Node) -> list[Value] | None:
        if all(self._actual[name] is self._expected[name] for name in node.reads):
            return [self._expected.get(name) for name in node.outputs]
        try:
            return run_on_cpu(
                self._model, self._reference, node, dict(self._actual) if node.subgraphs else self._actual
            )
        except CannotRun:
            return None

    def _examine(
        self, replayed: list[Value] | None, rounding: Rounding, trail: Trail
    ) -> tuple[list[Value], LocalVerdict]:
        node, verdict = trail.step, LocalVerdict()
        if replayed is None:
            raise CannotRun(node.name)
        nodes, start = self._stretches.get(node, []), self._start_of(node)
        if not nodes or any(map(self._has_stray_nan, start)):
            return replayed, verdict  # nothing can be said of what a stretch makes of a NaN
        if len(nodes) == 1 and not node.subgraphs and not rounding.levels:
            verdict = self._judge.examine(trail, replayed)
            if rounding == Rounding() or not verdict.finding or verdict.finding.kind != "fault":
                return replayed, verdict
            verdict.finding = None  # rounded weights may yet explain it
        values = {name: self._actual[name] for name in start}
        for position, name in enumerate(node.outputs):
            if name in self._second.matches:
                exact = _with_clamped_masks(replayed[position], self._actual[name], rounding)
                verdict.errors[position] = error_between(self._actual[name], exact)
                fault = self._line.judge(nodes, values, name, self._actual[name], exact, rounding)
                verdict.finding = verdict.finding or fault
        if verdict.finding and len(nodes) > 1:
            verdict.finding.nodes = [inner.name for inner in _computing(nodes, self._ledger)]
        return replayed, verdict

    def _has_stray_nan(self, name: str) -> bool:
        if self._judge.errors.get(name) != math.inf:
            return False
        actual = as_one_tensor(self._actual[name])  # or else it only has another shape
        return is_float(actual) and not np.isfinite(actual).all()

    def _record_stretch(self, node: Node, *, is_fault: bool) -> None:
        """Tensors that the second model does not have get no figures."""
        report = self._ledger.nodes[node.index]
        report.healed = False
        for position, (name, tensor) in enumerate(zip(node.writes, report.outputs, strict=True)):
            if name not in self._second.matches:
                report.outputs[position] = TensorReport(tensor.name, tensor.shape, tensor.dtype)
        for inner in _computing(self._stretches.get(node, []), self._ledger):
            self._ledger.nodes[inner.index].ran_on = self._ledger.nodes[node.index].ran_on
            self._ledger.accuse([inner], "fault" if is_fault else "ok")
        if node.index < 0:  # an If's output, spliced in
            del self._ledger.nodes[node.index]

    def _finish(self) -> None:
        ledger = self._ledger
        for failure in self._second.failures:
            ledger.add(failure)
        try:
            record_outputs(ledger, self._second.outputs(self._model), self._expected)
        except TargetFailed as failure:
            ledger.add(Finding("output", [], f"the second model gives no outputs on the target: {brief(str(failure))}"))
        computed = sum(len(node.writes) for node in self._line.nodes if not is_constant(node))
        ledger.note(f"{len(self._second.matches):,} of {computed:,} tensors have a namesake in the second model.")
        costs = {report.name: max(t.local_error or 0 for t in report.outputs) for report in ledger.nodes.values()}
        if costliest := [name for name in sorted(costs, key=costs.__getitem__, reverse=True) if costs[name] > 1e-5]:
            ranking = ", ".join(f"{name} {figure(costs[name])}" for name in costliest[:_COSTLIEST])
            ledger.note(f"Largest local errors, as a share of the tensor's range: {ranking}.")


def _computing(nodes: list[Node], ledger: Ledger) -> list[Node]:
    """Less the arithmetic on shapes. The last node is always among them."""
    reports = [(node, ledger.nodes.get(node.index)) for node in nodes[:-1]]
    return [node for node, report in reports if report and report.outputs[0].dtype != "int64"] + nodes[-1:]


def _with_clamped_masks(replayed: Value, actual: Value, rounding: Rounding) -> Value:
    if (
        rounding.precision is not FLOAT16
        or np.shape(actual) != np.shape(replayed)
        or not isinstance(actual, np.ndarray)
    ):
        return replayed
    clamped = (replayed < -fp16.LARGEST) & (actual < _CLAMPED_MASK) & np.isfinite(actual)
    return np.where(clamped, actual, replayed) if clamped.any() else replayed
