"""Bisection, remembered budgets, second opinions, a conversion's own loss, and what an application received."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from ortdiff.errors import OrtdiffError
from ortdiff.judge.outputs import Output, Standard
from ortdiff.lab.experiment import Result
from ortdiff.observe.cases import Witness
from ortdiff.requirement import Requirement
from ortdiff.search import bisection, second_opinion
from ortdiff.search.bisection import Skipped, narrow, outermost
from ortdiff.search.conversion import on_any_cpu
from ortdiff.search.facts import Explained, Facts
from ortdiff.search.known_budgets import KnownBudgets
from ortdiff.search.received import judge_received
from ortdiff.targets import open_target
from ortdiff.targets.base import Adapter, Capabilities, TargetSettings
from tests.models import node, normal
from tests.search.test_floor_search import CHAOS, K, through_half
from tests.search.test_shrink import X, chain, observed
from tests.tampering import Tampered

NOISE = normal(2000)


def answers(text):
    """A plus passes, a minus fails, and a dot gives no verdict."""
    asked = []

    def ask(position):
        asked.append(position)
        return Skipped("it cannot") if text[position] == "." else text[position] == "+"

    return ask, asked


@pytest.mark.parametrize(("text", "ends"), [(".+.-.", (1, 3)), ("..+", None), ("...", None)])
def test_the_outermost_candidates_that_give_a_verdict(text, ends):
    assert outermost(len(text), answers(text)[0]) == ends


@pytest.mark.parametrize(
    ("text", "ends", "first"), [("++++++---", (5, 6), 4), ("++....-", (1, 6), 3), ("+-", (0, 1), None)]
)
def test_a_range_is_halved_down_to_neighbours(text, ends, first):
    ask, asked = answers(text)
    assert (narrow(0, len(text) - 1, ask), next(iter(asked), None)) == (ends, first)


def test_it_gives_up_after_130_candidates_in_a_row_without_a_verdict():
    assert outermost(131, answers("." * 129 + "+-")[0]) == (129, 130)
    with pytest.raises(OrtdiffError, match="130 candidates"):
        outermost(132, answers("." * 130 + "+-")[0])


def failing_with(message):
    def fail(tensor):
        raise RuntimeError(message)

    return fail


@pytest.mark.parametrize(
    ("tail", "faults", "answer"),
    [
        ((), {}, True),
        ((), {"t": lambda t: np.nextafter(t, 9)}, True),
        ((), {"wave": np.zeros_like}, False),
        ((), {"wave": lambda y: y * np.nan}, False),
        (through_half("wave"), {"t": lambda t: np.nextafter(t, 9)}, False),
        ((), {"t": failing_with("it gave up")}, False),
        ((), {"t": failing_with("No Op registered for Tanh")}, Skipped("No Op registered for Tanh")),
    ],
)
def test_the_quick_look_at_a_candidates_outputs(tail, faults, answer):
    runs = observed([*CHAOS, *tail], sets=[{"x": NOISE}], k=K, third=np.float16(1))
    assert bisection.outputs_hold(runs, Tampered(open_target("ort:cpu", TargetSettings()), faults, bool)) == answer


@pytest.mark.parametrize(("apart", "budget"), [(0.0018, "first"), (0.0026, "second")])
def test_a_budget_is_reused_for_outputs_that_are_within_two_percent_of_the_error(apart, budget):
    standard, known = Standard({"y": Output("y", NOISE)}), KnownBudgets()
    known.find(0, standard, {"y": NOISE * np.float32(1.1)}, lambda: "first")
    assert known.find(0, standard, {"y": NOISE * np.float32(1.1 + apart)}, lambda: "second") == budget


ITS_OWN, ANOTHER = Adapter("its own", True, True), Adapter("another", True, True)


@pytest.mark.parametrize(
    ("op", "faults", "own", "runtime", "says"),
    [
        ("Sin", {}, ITS_OWN, ITS_OWN, ("right", True)),
        ("Sin", {}, ITS_OWN, ANOTHER, ("right", False)),
        ("Sin", {}, ITS_OWN, None, ("right", False)),
        ("Sin", {}, None, ITS_OWN, ("right", False)),
        ("Sin", {}, ITS_OWN, "cpu", ("right", True)),
        ("Sin", {"y": np.negative}, ITS_OWN, ITS_OWN, ("off",)),
        ("Binarizer", {}, ITS_OWN, ITS_OWN, ("no-kernel",)),
    ],
)
def test_a_second_opinion(op, faults, own, runtime, says, monkeypatch):
    monkeypatch.setattr(Tampered, "adapter", own)
    monkeypatch.setattr(second_opinion, "open_target", lambda *given: Tampered(open_target(*given), faults, bool))
    feeds = {"x": normal(3, 3)}
    blamed = node(op, "x", "y", domain="" if op == "Sin" else "ai.onnx.ml")
    model = observed([blamed], sets=[feeds])[0].reference.model
    other = SimpleNamespace(
        adapter=None if runtime == "cpu" else runtime, capabilities=Capabilities(is_cpu=runtime == "cpu")
    )
    verdict, _, *rest = vars(second_opinion.second_opinion(model, Witness(model.graph.nodes, feeds), other)).values()
    assert (verdict, *rest)[: len(says)] == says


def test_what_a_second_model_loses_by_itself_is_measured_only_if_its_outputs_are_off():
    one, two = observed(chain(1))[0], observed(chain(1), chain(1, ["Cos"]))[0]
    wrong, right = (Result(two.standard.assess({"n0": value})) for value in (X, two.standard.outputs["n0"].expected))
    assert on_any_cpu(two, wrong).failing == ["n0"]
    assert [on_any_cpu(*given) for given in ((one, wrong), (two, right), (two, Result(None)))] == [None] * 3


def received(run, shipped=None, **got):
    """`shipped` are the target's outputs, if not the reference's."""
    outputs = {name: output.expected for name, output in run.standard.outputs.items()} | (shipped or {})
    assessment = None if shipped == {} else run.standard.assess(outputs)
    return judge_received(got, [Explained(run, Facts(Result(assessment, outputs)), [], assessment, None)])


@pytest.mark.parametrize(
    ("shipped", "is_repeated", "is_right_here"),
    [(None, False, True), ({"n0": X}, True, False), ({"n0": -X}, False, False), ({}, False, False)],
)
def test_wrong_outputs_of_an_application_beside_the_targets(shipped, is_repeated, is_right_here):
    reception = received(observed(chain(1))[0], shipped, n0=X)
    assert (reception.is_repeated, reception.wrong.is_right_here) == (is_repeated, is_right_here)


def test_only_the_outputs_that_it_got_are_judged_and_no_random_one():
    (run,) = observed([*chain(2), node("RandomNormalLike", "x", "r"), node("Neg", "r", "y")], outputs="n0 n1 y")
    assert vars(received(run, n0=np.sin(X), y=X)) == {"judged": 1, "wrong": None, "is_repeated": False}


@pytest.mark.parametrize(("got", "is_wrong"), [(np.sin(NOISE * 1e3), False), (0 * NOISE, True), (NOISE * np.nan, True)])
def test_an_application_has_the_floor_too(got, is_wrong):
    (run,) = observed(list(CHAOS), sets=[{"x": NOISE}], k=K)
    assert bool(received(run, wave=got).wrong) == is_wrong


@pytest.mark.parametrize(("is_corrected", "is_wrong"), [(True, False), (False, True)])
def test_where_the_reference_followed_a_tie_the_application_may_have_gone_the_cpus_way(is_corrected, is_wrong):
    (run,) = observed(chain(1))
    moved = replace(run, standard=run.standard.around({"n0": np.round(X) + 1}), is_corrected=is_corrected)
    assert bool(received(moved, n0=np.sin(X)).wrong) == is_wrong
    assert not received(moved, n0=np.round(X) + 1).wrong


@pytest.mark.parametrize(("x", "is_void"), [([-1, -2], True), ([-1, 2], False), ([], False)])
def test_an_output_with_no_finite_value_is_wrong_though_the_cpu_agrees(x, is_void):
    (run,) = observed([node("Sqrt", "x", "y"), node("IsNaN", "y", "z")], sets=[{"x": np.float32(x)}], outputs="y z")
    got = {name: output.expected for name, output in run.standard.outputs.items()}
    assert bool(received(run, **got).wrong) == is_void


def test_outputs_that_are_right_cost_no_run_of_the_reference(monkeypatch):
    (run,) = observed(chain(1))
    monkeypatch.setattr("ortdiff.search.received.measure_floors", None)
    assert not received(
        replace(run, is_corrected=True, reference=SimpleNamespace(model=run.reference.model, feeds={})), n0=np.sin(X)
    ).wrong


def test_an_output_that_the_application_did_not_get_misses_no_requirement_and_text_is_never_void():
    (run,) = observed([node("Cast", "x", "text", to=8), *chain(1)], outputs="text n0")
    outputs = dict(run.standard.outputs)
    outputs["n0"] = replace(outputs["n0"], requirements=[Requirement("cosine", True, 2.0)])
    assert not received(replace(run, standard=Standard(outputs)), text=outputs["text"].expected).wrong


def test_outputs_near_the_targets_are_not_repeated_by_a_target_that_passes():
    (run,) = observed(chain(1))
    near, beyond = (np.sin(X) * np.float32(1 + error) for error in (1.2e-3, 2e-3))
    reception = received(run, {"n0": near}, n0=beyond)
    assert (reception.wrong.is_right_here, reception.is_repeated) == (True, False)
