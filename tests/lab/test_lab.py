"""A failure counts when it repeats, and no experiment is made twice."""

from dataclasses import replace

import numpy as np
import pytest

import ortdiff
from ortdiff.lab.experiment import Alone, Exact, Given, Whole
from ortdiff.lab.lab import Lab
from ortdiff.lab.subject import Subject
from ortdiff.model.load import load_model
from ortdiff.observe.ledger import Requests
from ortdiff.targets import open_target
from ortdiff.targets.base import TargetSettings
from tests.models import node, normal
from tests.tampering import Tampered, blamed, case, compare_tampered, failing

CHAIN = case(node("Tanh", "x", "a"), node("Exp", "a", "b"), node("Neg", "b", "y"), x=normal(64))
NO_MEMORY = "vkAllocateMemory failed with VK_ERROR_OUT_OF_DEVICE_MEMORY"


def failing_on(runs, error="the runtime's process crashed (Killed)"):
    """On these of the times that it is called."""
    calls = iter(range(999))

    def fault(tensor):
        if next(calls) in runs:
            raise RuntimeError(error)
        return tensor

    return fault


def as_shipped(fault):
    return compare_tampered(*CHAIN, {"b": fault}, lambda piece: piece.as_shipped, target="ort:cpu")


def test_one_failure_of_the_whole_model_is_a_note():
    report = as_shipped(failing_on([0]))
    assert (report.passed, report.findings) == (True, [])
    assert ["failed once" in note and "Killed" in note for note in report.notes] == [True]


def test_a_failure_that_repeats_is_blamed_on_its_node():
    report = as_shipped(failing_on(range(999), "the kernel gave up"))
    assert (blamed(report), report.notes) == (["b"], [])


def test_a_model_that_never_fits_the_memory_fails_with_no_node_to_blame():
    assert failing(as_shipped(failing_on(range(999), NO_MEMORY))) == {"output/no-outputs": []}


def test_a_target_on_which_nothing_runs_any_more_gives_no_verdict(monkeypatch):
    def broken(target):
        raise ortdiff.OrtdiffError("it does not work on this machine")

    monkeypatch.setattr(Tampered, "require_working", broken)
    with pytest.raises(ortdiff.OrtdiffError, match="this machine"):
        as_shipped(failing_on(range(999)))


@pytest.fixture
def lab():
    """Of the chain, in which `a` is 10% and `b` 1% too large."""
    loaded, pieces = load_model(CHAIN[0]), []
    faults = {"a": lambda tensor: tensor * np.float32(1.1), "b": lambda tensor: tensor * np.float32(1.01)}
    with open_target("ort:cpu", TargetSettings()) as cpu:
        target = Tampered(cpu, faults, lambda piece: not pieces.append(piece))
        made = Lab(Subject(loaded, loaded, [CHAIN[1]], Requests()).observe(target), target)
        made.pieces, made.nodes = pieces, {each.name: frozenset([each]) for each in loaded.graph.nodes}
        yield made


def test_each_experiment_gives_the_error_that_numpy_does(lab):
    exact = np.exp(np.tanh(CHAIN[1]["x"]))

    def error(a, b):
        return pytest.approx(np.linalg.norm(exact**a * b - exact) / np.linalg.norm(exact), abs=1e-6)

    assert lab.shipped[0].error() == error(1.1, 1.01)
    assert lab.run(Exact(0, lab.nodes["a"])).error() == error(1, 1.01)
    assert lab.run(Alone(0, lab.nodes["a"])).error() == error(1.1, 1)
    assert lab.run(Given(0, lab.nodes["b"])).passes
    assert lab.run(Whole(0, exposed=("a",))).outputs["a"] == pytest.approx(1.1 * np.log(exact), abs=1e-6)
    assert list(lab.run(Whole(0, exposed=(), length=1)).outputs) == ["a"]


def test_an_experiment_is_made_once(lab):
    experiment = Exact(0, lab.nodes["a"])
    first, runs = lab.run(experiment), len(lab.pieces)
    assert lab.run(replace(experiment)) is first
    assert len(lab.pieces) == runs


@pytest.mark.parametrize(("failures", "has_failed"), [([0], False), ([0, 1], True)])
def test_an_experiment_that_fails_is_repeated(lab, failures, has_failed):
    lab.target.faults["b"] = failing_on(failures)
    assert (lab.run(Exact(0, lab.nodes["a"])).failure is not None) == has_failed
