"""Work that is done ahead, or on another thread, changes no result."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ortdiff
from ortdiff.lab import early
from ortdiff.lab.elsewhere import Elsewhere
from ortdiff.lab.lab import Lab
from ortdiff.model.load import load_model
from ortdiff.observe import previews, schedule
from ortdiff.observe.ledger import Requests
from ortdiff.observe.lockstep import walk
from ortdiff.targets.base import Target, TargetSettings
from ortdiff.targets.cpu import CpuTarget
from tests.adapters import require_f16_runtime
from tests.models import model, node, normal
from tests.observe.test_random_graphs import INPUTS, graphs
from tests.observe.test_reference_errors import CASES
from tests.runtimes import large_mean, require
from tests.tampering import FAULTS, Tampered, blamed, case, compare_tampered, kinds


def results(report):
    return {key: report.to_dict()[key] for key in ("passed", "findings", "nodes", "outputs", "notes")}


def in_turn(run):
    """One slice, and each node judged when its turn comes."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(previews, "PREVIEWED_FROM_ELEMENTS", np.inf)
        return results(run())


def overlapped(run, slice_bytes):
    """Every node has a preview, which has been made before it is asked for."""
    start = previews.Previewer.start

    def start_and_finish(*arguments):
        started = start(*arguments)
        for future in started.values():
            future.result()
        return started

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(previews, "PREVIEWED_FROM_ELEMENTS", 0)
        patch.setattr(previews.Previewer, "start", start_and_finish)
        patch.setattr(schedule, "SLICE_BYTES", slice_bytes)
        return results(run())


@given(graphs(), st.sampled_from([1, 250, 10**6]), st.data())
def test_previews_and_slices_run_ahead_give_the_same_report_around_any_fault(graph, slice_bytes, data):
    names = st.sampled_from([proto.name for proto in graph.graph.node])
    faults = data.draw(st.dictionaries(names, st.sampled_from(FAULTS), max_size=2))

    def run():
        return compare_tampered(graph, INPUTS, faults)

    assert overlapped(run, slice_bytes) == in_turn(run)


@pytest.mark.parametrize("slice_bytes", [1, 10**6])
@pytest.mark.parametrize("name", CASES)
def test_a_preview_is_not_used_once_the_reference_has_been_corrected(name, slice_bytes):
    def run():
        return ortdiff.compare(*CASES[name], "wgpu")

    assert overlapped(run, slice_bytes) == in_turn(run)
    assert kinds(run()) == ["reference"]


@pytest.fixture
def with_twin(monkeypatch):
    """Gives the results with a twin for any model, and how often the target itself then ran the model as shipped."""

    def run(comparison):
        shipped, ship = [], Lab.in_order
        with monkeypatch.context() as patch:
            if CpuTarget.twin is Target.twin:  # it has none, since that gains nothing
                patch.setattr(CpuTarget, "twin", lambda self: CpuTarget(self.settings))
            patch.setattr(early, "_NODES_FOR_A_TWIN", 0)
            patch.setattr(Lab, "in_order", lambda *arguments: shipped.append(1) or ship(*arguments))
            return results(comparison()), len(shipped)

    return run


def test_a_twin_finds_the_same_defect_of_the_runtime(with_twin):
    def run():
        return ortdiff.compare(*large_mean(), require("ort-webgpu"), workaround=False)

    alone = run()
    assert blamed(alone) == ["norm"]
    assert with_twin(run) == (results(alone), 0)


def test_a_twin_is_given_the_walks_random_draws_for_each_input_set(with_twin):
    sets = [{"x": normal(4, 6, seed=seed)} for seed in range(2)]
    nodes = [node("Exp", "x", "e"), node("RandomNormalLike", "e", "noise"), node("Add", "e noise", "y")]

    def run():
        return ortdiff.compare(model(nodes, sets[0]), sets, "ort:cpu", seed=7)

    assert run().passed
    assert with_twin(run) == (results(run()), 0)


def test_the_target_runs_the_model_itself_if_its_twin_ran_other_draws(with_twin, monkeypatch):
    inputs, randoms = {"x": normal(4, 6)}, early.Randoms
    graph = model([node("RandomNormalLike", "x", "noise"), node("Add", "x noise", "y")], inputs)
    monkeypatch.setattr(early, "Randoms", lambda loaded, seed, feeds: randoms(loaded, seed + 1, feeds))

    def run():
        return ortdiff.compare(graph, inputs, "ort:cpu")

    assert with_twin(run) == (results(run()), 1)


def test_a_failure_of_the_twin_alone_is_no_finding(with_twin, monkeypatch):
    class Cramped(CpuTarget):
        def _execute(self, job):
            return replace(super()._execute(job), error="out of memory")

    monkeypatch.setattr(CpuTarget, "twin", lambda self: Cramped(self.settings))

    def run():
        return ortdiff.compare(*large_mean(), "ort:cpu")

    assert with_twin(run) == (results(run()), 1)


def test_a_defect_that_shows_only_as_shipped_is_found_on_the_twin(with_twin, monkeypatch):
    inputs = {"x": normal(6, 7)}
    graph = model([node("Sin", "x", "a"), node("Exp", "a", "b"), node("Neg", "b", "y")], inputs)

    def twin(self):
        return Tampered(self.real.twin(), self.faults, self.applies)

    def run():
        def is_fused(piece):
            return piece.as_shipped and "a" not in piece.wanted

        return compare_tampered(graph, inputs, {"b": lambda tensor: tensor + 1}, is_fused, target="ort:cpu")

    monkeypatch.setattr(Tampered, "twin", twin)
    assert blamed(run()) == ["a", "b"]
    assert with_twin(run) == (results(run()), 0)


def test_a_slice_ends_where_healing_is_likely_so_that_no_node_runs_again_and_again():
    nodes = [
        node(op, f"t{3 * n + i}", f"t{3 * n + i + 1}") for n in range(12) for i, op in enumerate(("Sin", "Neg", "Tanh"))
    ]
    inputs, faults = {"t0": normal(5)}, {f"t{3 * n + 2}": lambda tensor: tensor * 2 for n in range(12)}
    target, lengths = Tampered(CpuTarget(TargetSettings()), faults, lambda piece: True), []
    target.run = lambda piece, feeds, run=target.run: lengths.append(len(piece.nodes)) or run(piece, feeds)
    run = walk(load_model(model(nodes, inputs)), target, inputs, Requests())
    assert {name for each in run.ledger.cases for name in each.finding.nodes} == set(faults)
    assert lengths[0] == 36 and sum(lengths[1:]) == 34  # all but the two nodes up to the first fault, once more


@pytest.mark.parametrize("is_lost", [False, True])
def test_our_kernels_in_another_process_give_the_same_report(is_lost, tmp_path, monkeypatch):
    """With weights in a file, a finding on both targets, experiments and a ranking."""
    require_f16_runtime()
    nodes = [node("Mul", "x w", "large"), node("Div", "large w", "back"), node("TopK", "back k", "best places")]
    x, w = normal(4, 4096).astype(np.float16), np.full(4096, 30_000, np.float16)
    graph, inputs = case(*nodes, x=x, w=w, k=np.int64([3]))
    onnx.save(graph, tmp_path / "model.onnx")
    here, made, result = ortdiff.compare(tmp_path / "model.onnx", inputs), [], Elsewhere.result

    def taken(self):
        made.append(result(self))
        return None if is_lost else made[0]

    monkeypatch.setattr(Elsewhere, "result", taken)
    monkeypatch.setattr(early, "_NODES_FOR_A_TWIN", 0)
    monkeypatch.setattr(early, "_CORES_FOR_TWO_TARGETS", 0)
    assert ortdiff.compare(tmp_path / "model.onnx", inputs).to_dict() == here.to_dict()
    assert not here.passed and made[0].cases
