"""From charges and facts to findings, as a table. Nothing runs."""

import math
from dataclasses import replace

import numpy as np
import pytest

from ortdiff.evidence import Elements, Quantised, Where
from ortdiff.findings import Finding
from ortdiff.judge.floor import Departure, Floor
from ortdiff.judge.outputs import Output, Standard
from ortdiff.lab.experiment import Result
from ortdiff.model.graph import Node
from ortdiff.observe.cases import Case
from ortdiff.requirement import Requirement
from ortdiff.search.facts import Costed, Facts, Measured, Origin
from ortdiff.verdict.weigh import weigh

EXPECTED = np.float32([0.5, -1.5, 2.5, 3.5])
NODES = {name: Node(index, name, "Op", "", 17, (), (name,)) for index, name in enumerate("abcg")}
ADMITS, TOO_LOW = (Floor(Departure(0.1), [Departure(distance)]) for distance in (0.2, 0.01))


def shipped(error, **output):
    """The one output `y`, off by this share."""
    return Result(Standard({"y": Output("y", EXPECTED, **output)}).assess({"y": EXPECTED * np.float32(1 + error)}))


RIGHT, NEARLY, WRONG, NAN = shipped(0), shipped(1e-4), shipped(0.1), shipped(math.nan)
STOPPED = Result(None, failure="it threw")


def charge(kind, name="a"):
    return Case(Finding(f"{kind}/any", (name,), Elements(Where(1, 1, ()))), (NODES[name],), (NODES[name],))


def facts(result, measured=None, upstream="abc", **more):
    origins = {
        name: Origin(upstream, [NODES["g"]]) for name in (result.assessment.failing if result.assessment else ())
    }
    return Facts(result, **{"measured": measured or {}, "origins": origins} | more)


def weighed(result, *measured, kind="precision", **more):
    cases = {charge(kind, name): each for name, each in zip("abc", measured, strict=False)}
    return weigh(list(cases), facts(result, cases, **more))


def findings(*arguments, **more):
    return [case.finding for case in weighed(*arguments, **more).cases]


RUNTIME = {"is_runtime": True}
CLOSE = {"is_runtime": True, "is_close": True}


@pytest.mark.parametrize(
    ("kind", "result", "measured", "more", "harmless"),
    [
        ("fault", RIGHT, Measured(), {}, None),
        ("fault", RIGHT, Measured(alone=0), CLOSE, None),  # this input hides it, and no more
        ("fault", RIGHT, Measured(is_discarded=True), {}, "discarded"),
        ("boundary", WRONG, Measured(is_discarded=True), {}, "discarded"),
        ("fault", NEARLY, Measured(alone=1.1e-3), CLOSE, "not-shipped"),
        ("fault", NEARLY, Measured(alone=0.9e-3), CLOSE, None),
        ("fault", RIGHT, Measured(alone=math.inf), CLOSE, "not-shipped"),
        ("fault", RIGHT, Measured(), CLOSE, None),
        ("fault", NEARLY, Measured(alone=1.0), RUNTIME, None),
        ("boundary", WRONG, Measured(alone=9.0), RUNTIME, None),
        ("fault", NEARLY, Measured(alone=1.0), {"is_close": True}, None),  # our kernels fuse nothing
        ("precision", RIGHT, Measured(), {}, "tolerated"),
        ("precision", WRONG, Measured(alone=0), {}, "tolerated"),
        ("precision", WRONG, Measured(), {}, None),
        ("precision", WRONG, Measured(alone=0.9), RUNTIME, None),
        ("precision", WRONG, Measured(alone=1.1), RUNTIME, "not-shipped"),
        ("precision", WRONG, Measured(alone=1.1), {}, None),
        ("precision", NAN, Measured(alone=math.inf), RUNTIME, None),
        ("hazard", RIGHT, Measured(), {}, None),
    ],
)
def test_what_excuses_a_charge(kind, result, measured, more, harmless):
    assert findings(result, measured, kind=kind, **more)[0].harmless == harmless


@pytest.mark.parametrize("kind", ["hazard", "reference"])
def test_a_warning_about_discarded_elements_is_not_told(kind):
    assert findings(RIGHT, Measured(is_discarded=True), kind=kind) == []


def test_what_was_found_as_shipped_is_told_and_rounding_only_if_it_matters():
    hidden, costly, slight = charge("fault", "a"), charge("precision", "b"), charge("precision", "c")
    measured = {costly: Measured(alone=0.05, share=0.3), slight: Measured(alone=0, share=0.1)}
    cases = weigh([], facts(WRONG, measured, localised=[hidden], rounding=[costly, slight])).cases
    assert [case.finding.nodes for case in cases[:-1]] == [("a",), ("b",)]


@pytest.mark.parametrize(
    ("result", "measured", "more", "effects"),
    [
        (WRONG, [(0.08, 0.4), (0.05, 0.11)], {"joint_share": 0.9}, [0.4, 0.11]),
        (WRONG, [(0.08, 0.4), (0.05, 0.09)], {"joint_share": 0.9}, [0.8, 0.5]),
        (WRONG, [(0.5, 0.0), (0.01, 0.3)], {"joint_share": 0.5}, [1.0, 0.3]),
        (WRONG, [(0.08, 0.0), (0.05, None)], {"joint_share": 0.49}, [0.0, None]),
        (WRONG, [(0.08, 0.0), (0.05, 0.0)], {}, [0.0, 0.0]),
        (WRONG, [(0.08, None)], {"spoiled_by_loss": ["y"]}, [0.8]),
        (NAN, [(math.inf, 0.0), (math.inf, 0.0), (0.3, 0.0)], {"joint_share": 0.0}, [1.0, 1.0, 0.3]),
        (NAN, [(None, 1.0), (None, None)], {}, [1.0, None]),
        (STOPPED, [(math.inf, 0.0)], {}, [1.0]),
    ],
)
def test_causes_that_hide_each_other_count_for_what_each_does_alone(result, measured, more, effects):
    found = findings(result, *(Measured(False, *each) for each in measured), **more)
    assert [finding.effect for finding in found[:-1]] == pytest.approx(effects)


def test_what_is_harmless_or_no_cause_has_no_effect():
    assert findings(WRONG, Measured(alone=0, share=0.3))[0].effect is None
    assert findings(WRONG, Measured(share=0.9), kind="amplifier", joint_share=0.1)[0].effect is None


BUDGET = [Costed((NODES["c"],), 0.3), Costed((NODES["b"],), 0.1)]


@pytest.mark.parametrize(
    ("result", "shares", "more", "nodes", "follows_from", "share"),
    [
        (WRONG, [0.3, 0.02, 0.019], {"joint_share": 0.5}, "ab", ("fault",), 0.5),
        (WRONG, [0.01, None], {"joint_share": 0.7}, "ab", ("fault",), 0.7),
        (WRONG, [0.6, 0.3], {"joint_share": 0.9, "upstream": "b"}, "b", ("fault",), 0.9),
        (WRONG, [0.6], {"joint_share": 0.6, "upstream": ""}, "a", ("fault",), 0.6),
        (NAN, [1.0], {"joint_share": 0.0}, "a", ("fault",), 1.0),
        (WRONG, [0.3], {"joint_share": 0.49, "budget": BUDGET}, "c", (), 0.3),
        (WRONG, [0.1, 0.3], {"joint_share": 0.4}, "b", (), 0.3),
        (WRONG, [], {"joint_share": 0.9}, "g", (), None),
        (WRONG, [0.0], {"joint_share": 0.0}, "g", (), None),
        (WRONG, [], {"budget": BUDGET, "origins": {"y": Origin("", [NODES["g"]], True)}}, "g", (), None),
        (WRONG, [None, None], {"upstream": "b"}, "b", (), None),  # no experiment could be made
        (WRONG, [None], {"upstream": ""}, "g", (), None),
    ],
)
def test_what_a_wrong_output_is_put_down_to(result, shares, more, nodes, follows_from, share):
    output = findings(result, *(Measured(share=share) for share in shares), kind="fault", **more)[-1]
    assert (output.rule, output.nodes, output.tensor) == ("output/beyond-tolerance", tuple(nodes), "y")
    assert (output.evidence.follows_from, output.evidence.share) == (follows_from, share)


def test_the_size_and_rule_of_a_wrong_output():
    assert [findings(result)[0].size for result in (WRONG, NAN)] == [pytest.approx(0.1), 1e9]
    missed = shipped(-2, requirements=[Requirement("cosine", True, 0.9)])
    assert findings(missed)[0].rule == "output/requirement"
    assert [findings(WRONG, bypasses_waivers=b)[0].evidence.bypasses_waivers for b in (True, False)] == [True, False]


def test_a_model_that_stops():
    output = findings(STOPPED, Measured(share=1.0), Measured(share=0.0), kind="fault", has_second_model=True)[-1]
    assert (output.rule, output.nodes, output.size) == ("output/no-outputs", ("a",), 1.0)
    assert (output.evidence.error, output.evidence.second_model) == ("it threw", True)


@pytest.mark.parametrize(
    ("kind", "measured", "more", "passes"),
    [
        ("hazard", Measured(), {}, True),
        ("hazard", Measured(), {"floors": {"y": TOO_LOW}}, False),
        ("hazard", Measured(), {"spoiled_by_loss": ["y"]}, False),
        ("fault", Measured(share=0.0), {}, False),
        ("boundary", Measured(share=0.0), {}, False),
        ("precision", Measured(alone=0.1, share=0.0), {}, False),
        ("fault", Measured(), {"upstream": "b"}, True),
        ("fault", Measured(is_discarded=True), {}, True),
        ("precision", Measured(alone=0), {}, True),
    ],
)
def test_the_floor_applies_only_where_every_node_on_the_way_is_right(kind, measured, more, passes):
    result = weighed(WRONG, measured, kind=kind, **{"floors": {"y": ADMITS}} | more)
    assert (not result.assessment.failing) == passes
    assert [case.finding.rule for case in result.cases[1:]] == [
        "amplifier/unstable-model" if passes else "output/beyond-tolerance"
    ]


def test_an_unstable_model_is_told_with_its_figures():
    result = weighed(WRONG, floors={"y": ADMITS})
    (finding,) = [case.finding for case in result.cases]
    assert (finding.nodes, finding.tensor, finding.evidence.outputs) == (("g",), "y", ("y",))
    assert (finding.evidence.error, finding.evidence.floor, finding.size) == pytest.approx((0.1, 0.2, 0.1))
    assert result.assessment.outputs["y"].report.floor == 0.2
    assert WRONG.assessment.outputs["y"].report.floor is None


def test_an_output_of_another_length_counts_as_wholly_off():
    longer = Result(Standard({"y": Output("y", EXPECTED)}).assess({"y": np.tile(EXPECTED, 2)}))
    floor = Floor(Departure(None, growth=4), [Departure(None, growth=2)])
    assert replace(findings(longer, floors={"y": floor})[0].evidence, outputs=()).__dict__ == {
        "outputs": (),
        "error": 1.0,
        "floor": 1.0,
    }


def test_a_passing_run_has_a_budget_only_on_request():
    assert weighed(RIGHT, budget=BUDGET).budget is None
    assert weighed(RIGHT, budget=BUDGET, wants_budget=True).budget == BUDGET
    found = weighed(WRONG, *(Measured(share=share) for share in (0.02, 0.9, 0.019)), kind="fault").budget
    assert [(costed.entry().nodes, costed.share) for costed in found] == [(("b",), 0.9), (("a",), 0.02)]


@pytest.mark.parametrize(
    ("converted", "is_of_the_file"), [(None, False), (shipped(0.051), True), (shipped(0.049), False)]
)
def test_an_error_is_the_files_if_any_cpu_has_most_of_it(converted, is_of_the_file):
    result = weighed(WRONG, converted=converted and converted.assessment)
    assert result.cases[0].finding.evidence.is_of_the_file == is_of_the_file
    assert result.cases[0].finding.nodes == (() if is_of_the_file else ("g",))
    assert result.assessment.outputs["y"].report.conversion == (converted and converted.error())


def test_a_file_that_passes_on_a_cpu_is_not_to_blame():
    assert not findings(shipped(1.6e-3), converted=shipped(0.9e-3).assessment)[0].evidence.is_of_the_file


def test_an_erased_part_of_an_output_is_never_tolerated():
    erased = charge("precision").changed(evidence=Quantised(Where(1, 1, ()), 1.0, 2.5, 0, 640, is_output=True))
    assert weigh([erased], facts(RIGHT)).cases[0].finding.harmless is None


@pytest.mark.parametrize(
    ("more", "barred_by"),
    [
        ({}, None),
        ({"floors": {"y": TOO_LOW}}, None),
        ({"floors": {"y": ADMITS}}, "finding"),
        ({"floors": {"y": ADMITS}, "spoiled_by_loss": ["y"]}, "loss"),
    ],
)
def test_why_a_floor_does_not_count(more, barred_by):
    assert findings(WRONG, Measured(share=0.0), kind="fault", **more)[-1].evidence.floor_barred_by == barred_by


def test_the_stand_ins_of_an_if_are_no_part_of_the_budget():
    entry = Costed((NODES["a"], replace(NODES["b"], index=-1, op="Identity")), 1.0).entry()
    assert (entry.nodes, entry.ops) == (("a",), ("Op",))
