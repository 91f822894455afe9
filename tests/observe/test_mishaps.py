"""A failure is a finding only when it repeats, and only if the target works at all."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ortdiff.errors import OrtdiffError
from ortdiff.model.load import load_model
from ortdiff.observe.ledger import Requests
from ortdiff.observe.lockstep import walk
from ortdiff.observe.slices import Slicer
from ortdiff.targets.base import Outcome, TargetSettings
from ortdiff.targets.cpu import CpuTarget
from tests.models import model, node, normal

KILLED = "the runtime's process crashed (Killed)"
NO_MEMORY = "vkAllocateMemory failed with VK_ERROR_OUT_OF_DEVICE_MEMORY"
FEEDS = {"t0": normal(4)}
CHAIN = load_model(model([node("Tanh", f"t{n}", f"t{n + 1}") for n in range(7)], FEEDS))


class Failing(CpuTarget):
    def __init__(self, error_of):
        """`error_of` takes the number of a run and the names of its nodes."""
        super().__init__(TargetSettings())
        self._error_of, self._numbers = error_of, itertools.count()

    def run(self, piece, feeds):
        error = self._error_of(next(self._numbers), [each.name for each in piece.nodes])
        return Outcome(error=error) if error else super().run(piece, feeds)


def walked(error_of):
    run = walk(CHAIN, Failing(error_of), FEEDS, Requests())
    return run, [name for case in run.ledger.cases for name in case.finding.nodes]


@pytest.mark.parametrize("error", [KILLED, NO_MEMORY, "the WebGPU device was lost"])
def test_one_failure_blames_no_node_and_leaves_a_note(error):
    run, blamed = walked(lambda number, names: number == 0 and error)
    assert blamed == []
    assert [error in note for note in run.notes] == [True]
    assert not run.is_healed and len(run.ledger.nodes) == 7
    np.testing.assert_array_equal(run.walked["t7"], walked(lambda *_: None)[0].walked["t7"])


@settings(max_examples=60)
@given(st.integers(1, 7), st.integers(0, 8))
def test_a_mishap_at_any_moment_moves_no_blame(broken, moment):
    _, blamed = walked(lambda number, names: KILLED if number == moment else f"t{broken}" in names and "it gave up")
    assert blamed == [f"t{broken}"]


def test_nodes_that_are_too_much_only_together_are_all_judged():
    run, blamed = walked(lambda number, names: len(names) > 2 and NO_MEMORY)
    assert blamed == [] and len(run.ledger.nodes) == 7


def test_a_node_that_always_fails_after_another_is_blamed():
    assert walked(lambda number, names: {"t2", "t5"} <= {*names} and "a shader was reused")[1] == ["t5"]


def test_a_node_that_always_runs_out_of_memory_alone_is_blamed():
    assert walked(lambda number, names: "t3" in names and NO_MEMORY)[1] == ["t3"]


@pytest.mark.parametrize("error", [KILLED, NO_MEMORY])
def test_a_target_that_fails_whatever_the_node_compares_nothing(error):
    with pytest.raises(OrtdiffError, match="does not work on this machine"):
        walked(lambda *_: error)


def test_a_slice_ends_at_its_culprit_and_the_target_is_restarted_after_each_failure():
    class StaysBroken(Failing):
        error = None

        def run(self, piece, feeds):
            outcome = Outcome(error=self.error) if self.error else super().run(piece, feeds)
            self.error = outcome.error
            return outcome

        def reset(self):
            self.error = None

    done = Slicer(CHAIN, StaysBroken(lambda number, names: "t6" in names and "it gave up")).run(
        CHAIN.graph.nodes, FEEDS
    )
    assert (done.culprit.name, len(done.nodes), done.outcome.error) == ("t6", 6, "it gave up")
    assert list(done.outcome.tensors) == ["t1", "t2", "t3", "t4", "t5"]
