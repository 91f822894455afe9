"""Where an output's error starts, by scripted figures."""

from types import SimpleNamespace

import pytest

from ortdiff.judge.outputs import Output
from ortdiff.judge.tolerance import Tolerance
from ortdiff.judge.wgsl import FLOAT16, FLOAT32
from ortdiff.model.graph import Graph, Node
from ortdiff.results import NodeReport, TensorReport
from ortdiff.search.drift import local_error, origins
from tests.verdict.test_weigh import WRONG, charge


def walked(errors, reads=None, precision=FLOAT32, counterparts=None, bodies=None):
    """`errors` are by node, and None if it was not seen. Each reads the one before unless `reads` says otherwise."""
    nodes, reports = {}, {}
    for index, (name, before) in enumerate(zip(errors, ["x", *errors], strict=False)):
        graphs = {"body": Graph([nodes[inner]], (), (inner,))} if (inner := (bodies or {}).get(name)) else {}
        nodes[name] = Node(index, name, "Op", "", 17, tuple((reads or {}).get(name, before)), (name,), (), graphs)
        if errors[name] is not None:
            reports[index] = NodeReport(
                name, "Op", "target", "ok", [TensorReport(name, [1], "", 1, error=errors[name])]
            )
    ledger = SimpleNamespace(nodes=reports, model=SimpleNamespace(producers=nodes))
    standard = SimpleNamespace(outputs={"y": Output("y", None, Tolerance(precision=precision))})
    return SimpleNamespace(ledger=ledger, standard=standard, counterparts=counterparts)


def origin(run, **accused):
    nodes = run.ledger.model.producers
    cases = [SimpleNamespace(finding=charge(kind).finding, accused=map(nodes.get, of)) for kind, of in accused.items()]
    return origins(run, WRONG, cases)["y"]


def growth(*arguments, **accused):
    return "".join(node.name for node in origin(walked(*arguments), **accused).growth)


@pytest.mark.parametrize(
    ("errors", "told"),
    [
        ({"a": 0, "b": 1e-7, "c": 2e-7, "d": 1e-3, "y": 0.1}, "bd"),
        ({"a": None, "b": 1e-3, "y": 0.1}, "by"),
        ({"a": 1e-3, "b": 1e-5, "c": 0.01, "y": 0.1}, "bc"),  # a large error that died out again
        ({"a": 1e-4, "b": 1e-5, "c": 0.01, "y": 0.1}, "ac"),
        ({"a": 0.5, "b": 1e-3, "y": 0.1}, "ay"),
        ({"a": 0, "y": 0}, "y"),
    ],
)
def test_without_an_amplifier_it_is_the_start_and_the_steepest_rise(errors, told):
    assert growth(errors) == told


def test_the_first_three_amplifiers_on_the_way_come_before_others():
    errors = {"a": 1e-7, "b": 1e-6, "c": 1e-5, "d": 1e-4, "s": 1e-7, "z": 1e-3, "y": 0.1}
    reads = {"s": "x", "y": "ds"}
    assert growth(errors, reads, amplifier="sdcba") == "abc"
    assert growth(errors, reads, amplifier="zs", hazard="b") == "s"


@pytest.mark.parametrize(
    ("given", "amplifier", "is_amplified"),
    [({}, "y", True), ({}, "", False), ({"precision": FLOAT16}, "y", False), ({"counterparts": {}}, "y", False)],
)
def test_an_error_is_blown_up_from_a_last_bit_only_where_nothing_rounds_coarsely(given, amplifier, is_amplified):
    assert origin(walked({"y": 0.1}, **given), amplifier=amplifier).is_amplified == is_amplified


def test_the_nodes_in_a_body_are_upstream_and_one_that_was_not_seen_has_no_error():
    run = walked({"i": None, "y": 0.1}, {"y": "x"}, bodies={"y": "i"})
    assert set(origin(run).upstream) == {"i", "y"}
    assert local_error(run, run.ledger.model.producers["i"]) == 0
