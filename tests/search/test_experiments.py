"""Which experiment measures an effect, and what is made of its answer. The lab is scripted, so nothing runs."""

import math
from types import SimpleNamespace

import pytest

from ortdiff.lab.experiment import Alone, Exact, Given, Result
from ortdiff.search.effects import Effects
from tests.verdict.test_weigh import EXPECTED, NAN, NODES, RIGHT, STOPPED, WRONG, Output, Standard, charge, shipped

A, B, C, OUTSIDE = NODES.values()


def effects(result, *answers, waived="", counterparts=None):
    """And the experiments that it then asks for."""
    asked, answers = [], iter(answers)
    line = SimpleNamespace(holding=lambda nodes: set(nodes) - {OUTSIDE}, following=lambda nodes: [*nodes, C])
    model = SimpleNamespace(graph=SimpleNamespace(all_nodes=lambda: [A, B]))
    run = SimpleNamespace(
        reference=SimpleNamespace(line=line, model=model),
        ledger=SimpleNamespace(requests=SimpleNamespace(is_waived=lambda name, op: name in waived)),
        trails={A: [B]},
        counterparts=counterparts,
    )
    lab = SimpleNamespace(runs=[run], shipped=[result], run=lambda each: asked.append(each) or next(answers))
    return Effects(lab, 0, []), asked


@pytest.mark.parametrize(
    ("result", "left", "share"),
    [(WRONG, shipped(0.025), 0.75), (WRONG, NAN, 0), (WRONG, STOPPED, None), (NAN, NAN, 0), (STOPPED, STOPPED, 0)],
)
def test_a_share_is_what_goes_of_the_error(result, left, share):
    assert effects(result, left)[0].share([A]) == pytest.approx(share, abs=1e-4)


def test_a_share_is_of_the_outputs_that_failed():
    standard = Standard({name: Output(name, EXPECTED) for name in "yz"})
    before, after = (Result(standard.assess({one: 2 * EXPECTED, other: EXPECTED})) for one, other in ("yz", "zy"))
    assert effects(before, after)[0].share([A]) == 1


def test_what_is_in_no_line_or_needs_an_earlier_set_takes_no_experiment():
    measuring = effects(WRONG)[0]
    assert (measuring.share([OUTSIDE]), measuring.alone(charge("fault", "g"))) == (None, None)
    assert measuring.share_of([charge("fault").changed(after_sets=(0,))]) == 1


@pytest.mark.parametrize(
    ("rule", "nodes", "fits"),
    [("fault/any", {A}, 65504), ("boundary/any", {A, B}, 65504), ("precision/whole-numbers", {A}, 2048)],
)
def test_a_step_takes_its_trail_along_and_positions_stay_exact(rule, nodes, fits):
    measuring, asked = effects(WRONG, RIGHT)
    measuring.share_of([charge("fault").changed(rule=rule)])
    assert asked == [Exact(0, frozenset(nodes), fits)]


@pytest.mark.parametrize(
    ("change", "answers", "error", "optimised"),
    [
        ({}, [RIGHT], 0, False),
        ({}, [NAN, RIGHT], 0, False),
        ({"only_as_shipped": True}, [WRONG, NAN], 0.1, True),
        ({"rule": "precision/overflow"}, [NAN], math.inf, False),
        ({"rule": "precision/rounding"}, [WRONG], 0.1, True),
    ],
)
def test_a_defect_that_spoils_alone_is_tried_with_what_follows_it_too(change, answers, error, optimised):
    measuring, asked = effects(WRONG, *answers)
    assert measuring.alone(charge("fault").changed(**change)) == pytest.approx(error, abs=1e-4)
    assert asked == [Alone(0, frozenset(nodes), optimised) for nodes in ([A], [A, C])][: len(answers)]


def test_outputs_that_fail_with_no_distance_do_not_count_as_passing():
    failing = SimpleNamespace(passes=False, error=lambda: 0.0)
    assert effects(WRONG, failing)[0].alone(charge("precision")) > 0


@pytest.mark.parametrize(
    ("given", "nodes"), [({"waived": "a"}, [{A}]), ({}, []), ({"waived": "a", "counterparts": {}}, [])]
)
def test_only_the_waived_nodes_of_one_model_are_given_the_references_values(given, nodes):
    measuring, asked = effects(WRONG, WRONG, **given)
    assert (measuring.bypass_waivers(), asked) == (bool(nodes), [Given(0, frozenset(each)) for each in nodes])
