"""Which tensors the search of the optimised model exposes. The walk is scripted, so nothing runs."""

from types import SimpleNamespace

import pytest

from ortdiff.model.graph import Node
from ortdiff.results import NodeReport, TensorReport
from ortdiff.search.cuts import choices_of_cuts
from tests.verdict.test_weigh import charge

MB = 1 << 18  # elements


def choices(count, changes=None, elements=1, charges=()):
    """Of a chain whose tensors are named by their numbers. `changes` say how some of its nodes differ."""
    nodes, reports = [], {}
    for number in range(count):
        own = {"op": "Sin", "index": number, "dtype": "float32", "ran_on": "target", "verdict": "ok"}
        own |= (changes or {}).get(number, {})
        nodes.append(Node(own["index"], "", own["op"], "", 17, (number - 1,), (number + 0.0 or "first",)))
        tensor = TensorReport("", [own.get("elements", elements)], own["dtype"])
        reports[number] = NodeReport("", own["op"], own["ran_on"], own["verdict"], [tensor])
    cases = [SimpleNamespace(finding=charge(kind).finding, accused=[nodes[at]]) for kind, at in charges]
    ledger = SimpleNamespace(nodes=reports, cases=cases)
    return choices_of_cuts(SimpleNamespace(ledger=ledger, shipment=SimpleNamespace(line=SimpleNamespace(nodes=nodes))))


def test_a_tensor_is_exposed_every_forty_nodes_then_between_those_and_then_none():
    assert (choices(39), choices(80)) == ([[]], [[39, 79], [20, 60], []])
    assert len(choices(48 * 80)[0]) == 48


@pytest.mark.parametrize("change", [{"ran_on": "host"}, {"dtype": "int64"}, {"op": "Constant"}, {"index": -1}])
def test_only_the_floats_that_a_kernel_computes_count(change):
    assert choices(40, {5: change}) == [[]]


@pytest.mark.parametrize(
    ("change", "charges", "cuts"),
    [
        ({"op": "Floor"}, (), [[4, 5], []]),
        ({"op": "Less", "dtype": "bool"}, (), [[4], []]),
        ({"verdict": "inconclusive"}, (), [[4, 5], []]),
        ({}, [("hazard", 5), ("amplifier", 7), ("precision", 2)], [[4, 5, 6, 7], []]),
    ],
)
def test_a_sensitive_node_gets_a_stretch_of_its_own(change, charges, cuts):
    assert choices(9, {5: change}, charges=charges) == cuts


def test_the_exposed_tensors_take_at_most_256_mb_and_the_smallest_go_first():
    assert [len(choices(400, elements=size * MB)[0]) for size in (64, 65)] == [4, 3]
    assert choices(80, {39: {"elements": 256 * MB}})[0] == [79]
