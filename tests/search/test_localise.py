"""What the search of the optimised model costs, and when it is made."""

import numpy as np
import pytest

from ortdiff.lab.experiment import Whole
from ortdiff.lab.lab import Lab
from ortdiff.search import localise
from tests.models import model, node, normal
from tests.observe.test_as_shipped import chain, fused_with
from tests.tampering import blamed, case, compare_tampered, throws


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


@pytest.mark.parametrize(("length", "cuts"), [(30, 1), (200, 5), (2400, 48)])
def test_a_tensor_is_exposed_every_forty_nodes_and_at_most_48(probes, length, cuts):
    assert blamed(wrong_as_shipped(*chain(length))) == ["y"]
    assert len(probes[0].exposed) in (cuts, cuts + (length > 1000))


def test_the_exposed_tensors_take_at_most_256_mb(probes, monkeypatch):
    """Each is said to take 100 MB."""
    as_walked = localise.Localiser._as_walked

    def enlarged(self, name):
        report = as_walked(self, name)
        return report and type(report)(**vars(report) | {"shape": [25 << 20]})

    monkeypatch.setattr(localise.Localiser, "_as_walked", enlarged)
    wrong_as_shipped(*chain(200))
    assert len(probes[0].exposed) == 2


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
