"""Which experiments are made, and which facts they become. The searches are scripted, so nothing runs."""

import math
from types import SimpleNamespace

import pytest

from ortdiff.judge.outputs import Output
from ortdiff.judge.tolerance import Tolerance
from ortdiff.judge.wgsl import FLOAT16, FLOAT32
from ortdiff.search import gather as module
from ortdiff.search.facts import Costed, Measured
from tests.verdict.test_weigh import ADMITS, NAN, NEARLY, NODES, RIGHT, STOPPED, TOO_LOW, WRONG, charge, shipped

INF = math.inf


def names(cases):
    return "".join(case.finding.nodes[0] for case in cases)


@pytest.fixture
def gathered(monkeypatch):
    """Takes the charges as `kind:node`, and the experiments' answers. Gives the facts, and what was asked."""

    def run(shipped, charges="", *, alone=None, shares=None, hidden=("", ""), rounding=None, on_cpu=None, **given):
        asked, lossy = [], [NODES["g"]] * given.get("lossy", False)

        def ask(question, answer):
            asked.append(question)
            return answer

        effects = SimpleNamespace(
            alone=lambda case: ask(f"alone {names([case])}", (alone or {}).get(names([case]), 0.03)),
            share_of=lambda cases: ask(f"exact {names(cases)}", (shares or {}).get(names(cases), 0.0)),
            with_only=lambda nodes, optimised: ask("loss", given.get("loss", RIGHT)),
            bypass_waivers=lambda: given.get("bypasses", True),
            share=None,
            least_left=INF,
        )
        localiser = SimpleNamespace(
            defects=lambda is_strict: ask(
                "strict" if is_strict else "look", [charge("fault", n) for n in hidden[is_strict]]
            ),
            drift_starts=lambda: [charge("amplifier", "g")],
        )
        scripted = {
            "Effects": lambda _, __, cases: vars(effects).update(least_left=names(cases)) or effects,
            "Localiser": lambda *_: localiser,
            "is_discarded": lambda case, *_: names([case]) in given.get("discarded", ""),
            "on_any_cpu": lambda *_: None,
            "is_coarse": lambda run: given.get("coarse", False),
            "lossy_nodes": lambda run: lossy,
            "measure_floors": lambda *_: ask("floor", given.get("floors", {})),
            "origins": lambda *_: {"y": "its origin"},
            "search_budget": lambda run, share, known: ask("budget", [*known, Costed((NODES["g"],), 0.3)]),
            "costly_rounding": lambda *_: {
                charge("precision", name): share for name, share in (rounding or {}).items()
            },
            "rounding_case": lambda *_: charge("precision", "g") if given.get("is_half", True) else None,
        }
        for name, stand_in in scripted.items():
            monkeypatch.setattr(module, name, stand_in)
        requests = SimpleNamespace(progress=lambda *_: None, budget=given.get("budget", False))
        standard = SimpleNamespace(
            is_close=lambda outputs: shipped in (RIGHT, NEARLY) or shipped is STOPPED,
            outputs={"y": Output("y", None, Tolerance(precision=given.get("precision", FLOAT16)))},
        )
        observed = SimpleNamespace(ledger=SimpleNamespace(requests=requests), standard=standard, counterparts=None)
        target = SimpleNamespace(capabilities=SimpleNamespace(is_runtime=given.get("runtime", False)))
        lab = SimpleNamespace(runs=[observed], shipped=[shipped], target=target, plain_standard=lambda _: None)
        cases = [charge(*word.split(":")) for word in charges.split()]
        if on_cpu is not None:
            return module.gather_on_cpu(observed, shipped, cases, is_complete=on_cpu), ", ".join(asked)
        return module.gather(lab, 0, cases, given.get("recall")), ", ".join(asked)

    return run


TWO = "precision:a precision:b"
ON_RUNTIME, COARSE = {"runtime": True}, {"runtime": True, "coarse": True}
ADMITTED = {"floors": {"y": ADMITS}}


@pytest.mark.parametrize(
    ("shipped", "charges", "given", "asked"),
    [
        (RIGHT, "precision:a hazard:b", {}, ""),
        (WRONG, "hazard:a", ADMITTED, "floor"),
        (NAN, "hazard:a", {}, "floor"),
        (RIGHT, "", {"budget": True}, ""),  # no error to share out
        (NEARLY, "", {"budget": True, "rounding": {"g": 0.1}}, "budget"),
        (NEARLY, "", ON_RUNTIME, "strict"),
        (RIGHT, "fault:a", {"discarded": "a"} | ON_RUNTIME, "strict"),
        (NEARLY, "fault:a boundary:b", {}, "exact a, exact b"),
        (NEARLY, "fault:a", ON_RUNTIME, "alone a, exact a"),
        (NEARLY, "fault:a", {"alone": {"a": 0}} | ON_RUNTIME, "alone a, exact a"),
        (STOPPED, "fault:a", {"shares": {"a": 1.0}} | ON_RUNTIME, "exact a"),
        (STOPPED, "", ON_RUNTIME, "strict"),
        (WRONG, "fault:a", {"shares": {"a": 0.9}} | ON_RUNTIME, "exact a"),
        (WRONG, "fault:a", {"shares": {"a": 0.5}}, "exact a, budget"),
        (WRONG, "fault:a", {"shares": {"a": 0.49}} | ON_RUNTIME, "exact a, floor, budget"),
        (WRONG, "fault:a", {"shares": {"a": None}}, "exact a, floor, budget"),
        (WRONG, "fault:a fault:b", {"shares": {"a": 0.9}}, "exact a, exact b"),
        (WRONG, "fault:a fault:b", {"shares": {"a": 0.6, "ab": 0.9}}, "exact a, exact b, exact ab"),
        (WRONG, "fault:a fault:b", {"shares": {"a": 0.6, "ab": None}}, "exact a, exact b, exact ab, budget"),
        (WRONG, "fault:a fault:b", {"shares": {"ab": 1.0}}, "exact a, exact b, exact ab, alone a, alone b"),
        (WRONG, TWO, {"alone": {"a": 0}, "shares": {"b": 0.9}}, "alone a, alone b, exact b"),
        (WRONG, TWO, {"alone": {"a": 0.091}, "shares": {"a": 0.9}}, "alone a, alone b, exact a"),
        (WRONG, TWO, {"alone": {"a": 0.089}, "shares": {"a": 0.9}}, "alone a, alone b, exact a, exact b"),
        (WRONG, TWO, {"alone": {"a": 0.112}, "shares": {"a": 0.9}}, "alone a, alone b, exact a, exact b"),
        (WRONG, "precision:a", {"alone": {"a": INF}}, "alone a, exact a, floor, budget"),
        (NAN, TWO, {"alone": {"a": INF, "b": INF}} | ON_RUNTIME, "alone a, alone b, exact ab"),
        (NAN, "fault:a fault:b", {"shares": {"a": 1.0}}, "exact a, exact b, alone a, alone b"),
        (NAN, "precision:a", ON_RUNTIME, "alone a, exact a, strict, floor"),
        (NAN, "precision:a", {"alone": {"a": 0}}, "alone a, exact a, floor"),
        (NAN, TWO, {"alone": {"a": INF, "b": 0}}, "alone a, alone b, exact a"),
        (WRONG, "", {"hidden": ("", "a"), "shares": {"a": 1.0}} | ON_RUNTIME, "strict, exact a"),
        (WRONG, "", {"hidden": ("a", ""), "shares": {"a": 1.0}} | COARSE, "look, exact a"),
        (WRONG, "", {"floors": {"y": TOO_LOW}, "lossy": True} | COARSE, "look, floor, budget"),
        (WRONG, "", ADMITTED | ON_RUNTIME, "strict, floor"),
        (WRONG, "", ADMITTED | {"coarse": True}, "floor"),
        (WRONG, "", ADMITTED | COARSE | {"lossy": True}, "look, floor, loss, strict"),
        (WRONG, "", ADMITTED | COARSE | {"hidden": ("", "a")}, "look, floor, strict, exact a"),
        (WRONG, "", ADMITTED | COARSE | {"lossy": True, "loss": WRONG}, "look, floor, loss, alone g"),
        (WRONG, "", ADMITTED | {"lossy": True, "loss": STOPPED}, "floor, loss, alone g"),
        (WRONG, "", ADMITTED | {"lossy": True, "loss": WRONG, "is_half": False}, "floor, loss"),
        (WRONG, "fault:a", ADMITTED | {"lossy": True, "loss": WRONG}, "exact a, floor, loss"),
        (WRONG, "", {"rounding": {"b": 0.5}}, "floor, budget"),
        (WRONG, "", {"rounding": {"b": 0.49, "c": 0.2}}, "floor, budget, alone b, alone c, exact bc"),
        (WRONG, "", {"rounding": {"b": 0.49, "c": 0.2}, "alone": {"c": 0}}, "floor, budget, alone b, alone c"),
        (WRONG, "", {"recall": lambda *_: []}, "floor"),
        (WRONG, "precision:a", {"shares": {"a": 0.2}} | COARSE, "alone a, exact a, look, floor, budget"),
        (WRONG, "fault:a", {"recall": lambda *_: []}, "exact a, floor, budget"),
        (WRONG, "", {"on_cpu": True}, "floor"),
        (WRONG, "", {"on_cpu": False}, ""),
        (WRONG, "", {"on_cpu": True, "lossy": True}, ""),
        (RIGHT, "", {"on_cpu": True}, ""),
        (STOPPED, "", {"on_cpu": True}, ""),
    ],
)
def test_the_experiments_that_are_made(gathered, shipped, charges, given, asked):
    assert gathered(shipped, charges, **given)[1] == asked


def test_only_eight_charges_are_measured_one_by_one(gathered):
    asked = gathered(WRONG, "fault:a " * 9, shares={"a": 0.01})[1].split(", ")
    assert (asked.count("exact a"), asked.count("alone a")) == (8, 8)


def test_the_answers_become_facts(gathered):
    facts, _ = gathered(WRONG, f"{TWO} fault:c", alone={"b": 0}, shares={"a": 0.6}, discarded="c")
    assert list(facts.measured.values()) == [Measured(False, 0.03, 0.6), Measured(False, 0), Measured(True)]
    assert (facts.joint_share, facts.bypasses_waivers, facts.origins) == (0.6, True, {"y": "its origin"})
    assert [costed.share for costed in facts.budget] == [0.6, 0.3]
    assert [gathered(result)[0].bypasses_waivers for result in (RIGHT, STOPPED)] == [False, False]
    assert [gathered(RIGHT, charges)[0].is_close for charges in ("fault:a", "")] == [True, False]
    assert [names(gathered(WRONG, coarse=coarse)[0].localised) for coarse in (False, True)] == ["g", ""]
    assert gathered(WRONG, "fault:a", shares={"a": None})[0].budget[0].share == 0.0


@pytest.mark.parametrize(
    ("shares", "alone"),
    [
        ({"ab": 1.0}, [INF, INF]),  # either gives the NaN
        ({"ab": 1.0, "a": 1.0}, [INF, 0]),
        ({"ab": 1.0, "a": 1.0, "b": 1.0}, [INF, INF]),  # it takes both
        ({}, [0, 0]),
    ],
)
def test_a_nan_that_no_charge_gives_alone_is_tried_with_each_left_in(gathered, shares, alone):
    facts, _ = gathered(NAN, TWO, alone={"a": 0, "b": 0}, shares=shares)
    assert [measured.alone for measured in facts.measured.values()] == alone


@pytest.mark.parametrize(
    ("error", "precision", "spoiled"), [(0.049, FLOAT16, []), (0.051, FLOAT16, ["y"]), (0.002, FLOAT32, ["y"])]
)
def test_an_unstable_output_allows_float16_its_default_and_a_changed_weight_nothing(
    gathered, error, precision, spoiled
):
    facts, _ = gathered(WRONG, lossy=True, loss=shipped(error), precision=precision, bypasses=False, **ADMITTED)
    assert (facts.spoiled_by_loss, facts.bypasses_waivers) == (spoiled, False)


def test_the_experiments_start_anew_only_for_a_defect_that_the_walk_hid(gathered):
    """Here the scripted `least_left` names the cases that they were last started with."""
    started = [gathered(WRONG, "precision:b", hidden=(hidden, ""), **COARSE)[0].least_left for hidden in ("", "a")]
    assert started == ["b", "a"]
