"""What the search of the optimised model costs, and when it is made."""

from itertools import pairwise
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from ortdiff.findings import SecondOpinion
from ortdiff.judge.outputs import Output, Standard
from ortdiff.lab.experiment import Result, Whole
from ortdiff.lab.lab import Lab
from ortdiff.model.graph import Node
from ortdiff.search import localise
from ortdiff.targets.base import Outcome
from tests.models import graph, model, node, normal
from tests.observe.test_as_shipped import chain, fused_with
from tests.tampering import Tampered, blamed, case, compare_tampered, throws
from tests.verdict.test_weigh import EXPECTED

AGREED, FAR = SecondOpinion("no-kernel"), np.float32(1e5)


@pytest.fixture
def probes(monkeypatch):
    made, run = [], Lab.run

    def noted(lab, experiment):
        made.extend([experiment] * isinstance(experiment, Whole))
        return run(lab, experiment)

    monkeypatch.setattr(Lab, "run", noted)
    return made


def plus_one(tensor):
    return tensor + 1


def as_shipped(piece):
    return piece.as_shipped


def wrong_as_shipped(proto, inputs, name="y", applies=as_shipped, fault=plus_one, **options):
    return compare_tampered(proto, inputs, {name: fault}, applies, target="ort:cpu", **options)


def test_the_search_ends_after_forty_probes_with_the_nodes_that_it_could_not_clear(probes):
    """The defect vanishes when any of fifty tensors is exposed, so none of them is ever cleared."""
    nodes = [node("Sin", "x", f"s{number}") for number in range(39)] + [node("Cos", "x", f"c{n}") for n in range(11)]
    wide = case(*nodes, node("Sum", " ".join(each.name for each in nodes), "y"), x=normal(8))
    report = wrong_as_shipped(*wide, applies=lambda piece: piece.as_shipped and len(piece.wanted) == 1)
    assert (len(probes), len(blamed(report))) == (40, 51)


@pytest.mark.parametrize(("culprit", "after"), [(0, [0]), (1, [0, 1, 2, 3, 4]), (2, [2]), (4, [4])])
def test_the_first_and_the_last_three_sets_are_tried_alone(culprit, after, monkeypatch):
    sets, state = [{"x": np.full(4, number + 0.5, np.float32)} for number in range(6)], set()
    monkeypatch.setattr("tests.tampering.Tampered.reset", lambda target: state.clear())

    def stale(tensor):
        state.add(int(-tensor[0]))
        return tensor + ({culprit, 5} <= state)

    report = wrong_as_shipped(model([node("Neg", "x", "y")], sets[0]), sets, fault=stale)
    assert (report.findings[0].input_set, report.findings[0].after_sets) == (5, after)


@pytest.mark.parametrize(("shipped", "is_searched"), [(1.4, False), (1.6, True), (0.1, False)])
def test_outputs_that_pass_are_searched_if_they_are_further_off_than_the_walks(probes, shipped, is_searched):
    """WGSL permits atan 5e-4, and the two runs err in opposite ways."""
    pieces = []

    def off(tensor):
        return tensor * np.float32(1 + 4e-4 * (-shipped if pieces[-1].as_shipped else 1))

    angles = case(node("Atan", "x", "a"), node("Neg", "a", "y"), x=normal(500))
    searches, explain = [], localise.Localiser._explain_outputs
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(localise.Localiser, "_explain_outputs", lambda *given: searches.append(1) or explain(*given))
        wrong_as_shipped(*angles, "a", lambda piece: not pieces.append(piece), off)
    assert bool(searches) == is_searched


def test_a_failure_that_names_its_node_is_found_in_three_tries(probes):
    def named(tensor):
        raise RuntimeError("the kernel 't150' gave up")

    assert blamed(wrong_as_shipped(*chain(200), "t150", fault=named)) == ["t150"]
    assert len(probes) == 3


def test_a_weight_is_no_part_of_a_fused_group():
    nodes = node("Constant", "", "k", value_float=2.0), node("Sin", "x", "s"), node("Mul", "s k", "y")
    assert blamed(wrong_as_shipped(*case(*nodes, x=normal(8)), "y", fused_with("s"), throws)) == ["s", "y"]


def test_a_second_model_is_not_searched(probes):
    proto, inputs = chain(8)
    assert not wrong_as_shipped(proto, inputs, against=proto).passed
    assert probes == []


def scripted(shipped, walked, is_healed=False):
    """A localiser for one output that is off by these shares, and says only whether it would search."""
    standard = Standard({"y": Output("y", EXPECTED)})
    got, seen = ({"y": EXPECTED * np.float32(1 + error)} for error in (shipped, walked))
    run = SimpleNamespace(standard=standard, walked=seen, is_healed=is_healed)
    run.shipment = run.ledger = SimpleNamespace(model=None, nodes=None)
    localiser = localise.Localiser(SimpleNamespace(runs=[run], shipped=[Result(standard.assess(got), got)]), 0)
    localiser._explain_outputs = lambda _: True
    return localiser


@pytest.mark.parametrize(
    ("errors", "is_strict", "is_searched"),
    [
        ((0.1, 0.1), True, False),
        ((0.1, 0.10001), True, True),  # a rounding apart, but they fail
        ((0.1, 0.10001), False, False),
        ((0.1, 0.10001, True), False, True),  # the walk was healed, so its error says nothing
        ((0.1, 0.01), False, True),
        ((0.1, np.nan), False, True),
        ((5e-4, 5.1e-4, True), True, False),
        ((1e-5, 0.1, True), True, False),
        ((5e-4, -5e-4), True, False),
    ],
)
def test_when_the_walk_accounts_for_the_outputs(errors, is_strict, is_searched):
    assert bool(scripted(*errors).defects(is_strict=is_strict)) == is_searched


def test_no_node_is_blamed_for_a_lack_of_memory(probes):
    def exhausted(tensor):
        raise RuntimeError("out of memory")

    assert (blamed(wrong_as_shipped(*chain(8), fault=exhausted)), probes) == ([], [])


def branching(fault, *tail):
    """The runtime is wrong only where it runs the If itself."""
    branches = {
        key: graph(
            [*chain_from(key), *(node(op, f"{key}{8 + at} far", f"{key}{9 + at}") for at, op in enumerate(tail))], {}
        )
        for key in ("then_branch", "else_branch")
    }
    proto, inputs = case(node("If", "flag", "y", **branches), x=normal(8), flag=np.array(True), far=FAR)
    real = Tampered.run

    def run(self, piece, feeds):
        outcome = real(self, piece, feeds)
        if piece.as_shipped and "y" in outcome.tensors:
            outcome.tensors["y"] = fault(outcome.tensors["y"], any(each.op == "If" for each in piece.nodes))
        return Outcome(error="it gave up") if outcome.tensors.get("y", 0) is None else outcome

    with mock.patch.object(Tampered, "run", run):
        return compare_tampered(proto, inputs, {}, target="ort:cpu")


def chain_from(key):
    return [node("Sin", f"{key}{at - 1}" if at else "x", f"{key}{at}") for at in range(9)]


@pytest.mark.parametrize(("left", "is_the_if"), [(0.09, True), (0.11, False)])
def test_an_if_is_blamed_if_nine_tenths_of_the_error_go_when_its_branch_stands_in_its_place(left, is_the_if):
    report = branching(lambda y, has_if: y + np.float32(1 if has_if else left))
    assert ("y" in blamed(report)) == is_the_if


def test_the_next_choice_of_cuts_is_tried_if_one_hides_the_defect_or_fails(probes):
    assert blamed(wrong_as_shipped(*chain(80), "y", fused_with("t79"))) == ["t79", "y"]
    assert [probe.exposed[0] for probe in probes[:2]] == ["t39", "t20"]

    def throws_once_cut(tensor):
        return throws(tensor) if "t39" in pieces[-1].wanted else tensor + 1

    pieces = []
    report = wrong_as_shipped(*chain(80), "y", lambda each: pieces.append(each) or each.as_shipped, throws_once_cut)
    assert blamed(report) == ["y"]


def test_a_defect_that_needs_all_the_cuts_keeps_them():
    def applies(piece):
        return piece.as_shipped and ("t39" in piece.wanted or len(piece.wanted) == 1)

    assert blamed(wrong_as_shipped(*chain(200), "t198", applies)) == ["t198"]


def test_a_stretch_is_halved_and_what_feeds_a_right_tensor_is_not_probed(probes):
    assert blamed(wrong_as_shipped(*chain(32), "t31")) == ["t31"]
    assert [probe.exposed for probe in probes] == [(name,) for name in ("t16", "t24", "t28", "t30", "t31")]


def test_when_the_probes_run_out_the_nodes_that_feed_a_right_tensor_are_cleared(monkeypatch):
    monkeypatch.setattr(localise, "MAX_PROBES", 1)
    nodes = node("Sin", "x", "a"), node("Cos", "a", "b"), node("Tanh", "b", "c"), node("Add", "a c", "y")
    assert blamed(wrong_as_shipped(*case(*nodes, x=normal(8)))) == ["c", "y"]


def test_a_group_has_views_and_loops_but_no_arithmetic_on_shapes():
    ops = {"Sin": "target", "Reshape": "host", "Loop": "host", "Max": "host", "Identity": None}
    nodes = [Node(at, op, op, "", 17, (), (), (), {"body": None} if op == "Loop" else {}) for at, op in enumerate(ops)]
    localiser = scripted(0, 0)
    localiser._reports = {at: SimpleNamespace(ran_on=ran_on) for at, ran_on in enumerate(ops.values()) if ran_on}
    assert localiser._kernels_among(nodes) == nodes[:3]


def test_only_the_first_of_two_defects_is_followed(probes):
    report = compare_tampered(*chain(200), dict.fromkeys(("t38", "t198"), plus_one), as_shipped, target="ort:cpu")
    assert blamed(report) == ["t38"]


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_reproducer_gets_the_tensors_in_the_models_own_types_and_no_weights(dtype, monkeypatch):
    witnesses = []
    monkeypatch.setattr(
        "ortdiff.workflows.compare.second_opinion", lambda _, seen, __: witnesses.append(seen) or AGREED
    )
    nodes = node("Sin", "x", "s"), node("Mul", "s w", "y")
    wrong_as_shipped(*case(*nodes, x=normal(8).astype(dtype), w=np.ones(8, dtype)))
    assert {name: value.dtype for name, value in witnesses[0].feeds.items()} == {"s": dtype}


def amplifiers(report):
    return [name for finding in report.findings if finding.rule == "amplifier/gain" for name in finding.nodes]


def last_bit(tensor):
    return np.nextafter(tensor, np.inf)


def test_the_node_inside_a_stretch_that_blows_up_rounding_is_named():
    nodes = node("Mul", "x big", "phase"), node("Sin", "phase", "wave"), node("Neg", "wave", "y")
    unstable = case(*nodes, x=normal(500) / 1e3, big=np.float32(3e3))
    rounded = case(
        node("Add", "x far", "sum"), node("Sub", "sum far", "d"), node("Neg", "d", "y"), x=normal(500), far=FAR
    )
    assert amplifiers(wrong_as_shipped(*rounded, "sum", fault=last_bit)) == ["d"]
    assert not amplifiers(wrong_as_shipped(*unstable, "phase", fault=last_bit))


@pytest.fixture
def judged(monkeypatch):
    """The stretches that the search has judged."""
    seen, judge = [], localise.judge
    monkeypatch.setattr(localise, "judge", lambda stretch, cpu: seen.append(stretch) or judge(stretch, cpu))
    return seen


def names(stretch):
    return [each.name for each in stretch.nodes]


def test_a_stretch_is_judged_in_its_own_type_and_with_the_errors_that_the_walk_accepted(judged):
    nodes = node("Mul", "x x", "square"), node("Min", "square one", "m"), node("Cos", "m", "c"), node("Neg", "c", "y")
    report = wrong_as_shipped(*case(*nodes, x=np.float16([0.3, 300]), one=np.float16(1)), "c", fault=np.negative)
    errors = [each.outputs[0].local_error for each in report.nodes]
    assert (judged[0].coarseness.precision.name, errors[0], bool(errors[2])) == ("float16", np.inf, True)
    assert judged[0].coarseness.measured == dict(list(enumerate(errors))[1:])


def test_only_a_tensor_that_is_off_is_judged_and_its_stretch_ends_at_a_shape(judged):
    nodes = node("Sin", "x", "s"), node("Shape", "s", "shape"), node("Expand", "x shape", "y"), node("Cos", "x", "z")
    wrong_as_shipped(*case(*nodes, x=normal(8), outputs="z y s"))
    assert set(map(tuple, map(names, judged))) == {("y",)}


def test_noise_before_a_defect_does_not_hide_it_and_is_judged_once(judged):
    nodes = [node("Add", "x far", "sum"), node("Sub", "sum far", "noisy"), node("Sin", "x", "s"), node("Neg", "s", "y")]
    proto, inputs = case(*nodes, x=normal(500), far=FAR, outputs="noisy y")
    report = compare_tampered(proto, inputs, {"sum": last_bit, "y": plus_one}, as_shipped, target="ort:cpu")
    assert (blamed(report), [stretch.seen for stretch in judged]) == (["y"], [["noisy"], ["y"], ["y"]])


def test_noise_in_a_tensor_that_is_probed_is_no_defect():
    nodes = [node("Add", "x far", "sum"), node("Sub", "sum far", "noisy"), node("Neg", "noisy", "y")]
    faults = {"sum": last_bit, "y": lambda y: y + 99}
    assert blamed(compare_tampered(*case(*nodes, x=normal(500), far=FAR), faults, as_shipped, target="ort:cpu")) == [
        "y"
    ]


def test_padding_in_an_output_is_not_judged(monkeypatch):
    counted = Standard.counted
    monkeypatch.setattr(
        Standard, "counted", lambda self, name, got, other=None: counted(self, name, got) if other is None else other
    )
    assert not blamed(wrong_as_shipped(*chain(8)))


def test_rounding_that_stays_under_the_first_cuts_takes_one_probe(probes):
    nodes = [*chain(80)[0].graph.node, node("Add", "y far", "sum"), node("Sub", "sum far", "z")]
    wrong_as_shipped(*case(*nodes, x=normal(6, 7), far=FAR), "sum", fault=last_bit)
    assert len(probes) == 1


def test_only_the_cuts_around_a_stretch_stay_exposed_while_it_is_narrowed(probes):
    wrong_as_shipped(*chain(200), "t198")
    assert max(len(probe.exposed) for probe in probes[1:]) == 3


@pytest.mark.parametrize(
    ("needs", "exposed", "length"),
    [("", ["t79", "t119"], 120), ("t39", ["t39", "t79", "t119"], 120), ("y", ["t79", "t119"], None)],
)
def test_a_stretch_is_narrowed_without_the_nodes_after_it_unless_the_defect_needs_them(probes, needs, exposed, length):
    def applies(piece):
        return piece.as_shipped and (not needs or needs in piece.wanted or list(piece.wanted) == ["y"])

    tensors = ["x", *(f"t{at}" for at in range(199)), "y"]
    negations = case(*(node("Neg", *pair) for pair in pairwise(tensors)), x=normal(8))
    assert blamed(wrong_as_shipped(*negations, "t118", applies)) == ["t118"]
    assert (list(probes[-1].exposed[:-1]), probes[-1].length) == (exposed, length)


def test_nodes_that_feed_a_right_tensor_are_probed_last(probes):
    nodes = [node("Sin", "x", "a"), node("Cos", "a", "b"), node("Tanh", "b", "c"), node("Add", "a c", "d")]
    wrong_as_shipped(*case(*nodes, node("Neg", "d", "y"), x=normal(8)))
    assert [probe.exposed[0] for probe in probes] == ["c", "d"]
    nodes = [node("Sin", "x", "a"), node("Cos", "a", "b"), node("Tanh", "b", "c"), node("Exp", "x", "d")]
    wrong_as_shipped(*case(*nodes, node("Sum", "a b c d", "y"), x=normal(8)))
    assert [probe.exposed[0] for probe in probes[2:]] == ["c", "d", "b", "a"]


def test_an_input_is_not_probed_for_a_failure(probes):
    assert blamed(wrong_as_shipped(*case(node("Neg", "x", "y"), x=normal(8)), fault=throws)) == ["y"]
    assert probes == []


def cancelling(count, scale, far=2**14):
    """So many outputs, in each of which a last bit is blown up, and the later ones by more."""
    nodes, constants = [node("Tanh", "x", "t")], {}
    for at in range(count):
        nodes += [node("Add", f"x far{at}", f"sum{at}"), node("Sub", f"sum{at} far{at}", f"y{at}")]
        constants[f"far{at}"] = np.float32(far * scale**at)
    proto, inputs = case(*nodes, x=normal(500), outputs=" ".join(f"y{at}" for at in range(count)), **constants)
    return compare_tampered(proto, inputs, {f"sum{at}": last_bit for at in range(count)}, as_shipped, target="ort:cpu")


@pytest.mark.parametrize(
    ("count", "scale", "named"), [(2, 8, ["y0"]), (2, 16, ["y0", "y1"]), (5, 4, ["y0", "y1", "y2"])]
)
def test_up_to_three_amplifiers_are_named_until_one_makes_a_tenth_of_the_error(count, scale, named):
    assert sorted(amplifiers(cancelling(count, scale))) == named


def test_an_error_that_is_too_small_to_name_does_not_end_the_search_for_amplifiers():
    assert amplifiers(cancelling(2, 8, far=2**12)) == ["y1"]


def test_without_a_probe_no_amplifier_is_looked_for():
    assert scripted(0.1, 0.1).drift_starts() == []


def test_the_gain_of_a_node_that_was_seen_by_itself_is_not_simulated():
    large_angles = case(node("Sin", "x", "wave"), x=1e5 + normal(500))
    report = wrong_as_shipped(*large_angles, "wave", fault=lambda wave: wave + np.float32(0.005))
    assert [each.evidence.simulated for each in report.findings if each.rule == "amplifier/gain"] == [False]


def test_an_if_is_not_blamed_for_rounding_or_where_its_branch_fails_alone():
    assert blamed(branching(lambda y, has_if: y + np.float32(2**-7 * has_if), "Add", "Sub")) == []
    assert "y" not in blamed(branching(lambda y, has_if: y + 1 if has_if else None))
