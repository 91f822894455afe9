"""The budget's search, on errors that are known and add in squares."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

from ortdiff.lab.subject import Subject
from ortdiff.model.graph import Node
from ortdiff.model.load import load_model
from ortdiff.observe.ledger import Requests
from ortdiff.results import NodeReport, TensorReport
from ortdiff.search.budget import costly_rounding, rounding_case, search_budget
from ortdiff.search.facts import Costed
from ortdiff.targets import open_target
from ortdiff.targets.base import TargetSettings
from tests.models import model, node, normal
from tests.tampering import case


def observed(*specs, counterparts=None):
    """Each is `name:op`, or a dict with that as `of` and more. All read `x` unless they say otherwise."""
    nodes, reports = [], {}
    for index, spec in enumerate({"of": each} if isinstance(each, str) else each for each in specs):
        name, op = spec["of"].split(":")
        nodes.append(Node(index, name, op, "", 17, spec.get("reads", ("x",)), (name,), (), spec.get("subgraphs", {})))
        tensor = TensorReport(name, [1], spec.get("dtype", "float16"), local_error=spec.get("local", 1e-3))
        if spec.get("ran_on", "target"):
            reports[index] = NodeReport(name, op, spec.get("ran_on", "target"), "ok", [tensor])
    readers = {node.name: [other for other in nodes if node.name in other.inputs] for node in nodes}
    ledger = SimpleNamespace(nodes=reports, requests=SimpleNamespace(progress=lambda *_: None))
    stretches = counterparts and {n: SimpleNamespace(nodes=[n] * counterparts[n.name]) for n in nodes}
    line = SimpleNamespace(nodes=nodes, readers=readers)
    return SimpleNamespace(reference=SimpleNamespace(line=line), ledger=ledger, counterparts=stretches)


def searched(run, variances, known=()):
    """The budget as names, and the groups that were tried."""
    tried = []

    def share_of(nodes):
        tried.append(" ".join(node.name for node in nodes))
        return 1 - math.sqrt(max(0, 1 - sum(variances.get(node.name, 0) for node in nodes))) or None

    by_name = {node.name: node for node in run.reference.line.nodes}
    budget = search_budget(run, share_of, [Costed((by_name[name],), share) for name, share in known])
    return [" ".join(costed.entry().nodes) for costed in budget], tried


def test_only_nodes_that_can_have_an_error_of_their_own_are_tried():
    run = observed(
        "exp:Exp",
        "moved:Transpose",
        "sum:Add",
        {"of": "shape:Div", "ran_on": "host"},
        {"of": "unseen:Log", "ran_on": None},
        {"of": "count:Mod", "dtype": "int64", "local": 0.0},
        {"of": "levels:QuantizeLinear", "dtype": "uint8"},
        {"of": "plain:Sin", "local": None},
        {"of": "loop:Loop", "ran_on": "host", "subgraphs": {"body": None}},
    )
    assert searched(run, {}) == ([], ["exp", "levels", "loop", "plain"])


@pytest.mark.parametrize(
    ("first", "readers", "unit"),
    [
        ("s:Sigmoid", [("m:Mul", ("x", "s"))], "s m"),
        ("s:Sigmoid", [("m:Mul", ("z", "s"))], "s"),
        ("s:Sigmoid", [("m:Add", ("x", "s"))], "s"),
        ("s:Tanh", [("m:Mul", ("x", "s"))], "s"),
    ],
)
def test_a_sigmoid_and_its_mul_are_one_kernel(first, readers, unit):
    assert searched(observed(first, *({"of": of, "reads": reads} for of, reads in readers)), {})[1] == [unit]


def test_of_a_second_model_the_stretches_that_lose_something_are_tried():
    specs = "a:MatMul", "b:Add", "c:Mul", {"of": "d:Conv", "local": 0.0}
    assert searched(observed(*specs, counterparts={"a": 1, "b": 2, "c": 1, "d": 1}), {})[1] == ["a", "b"]
    assert searched(observed("c:Mul", counterparts={"c": 1}), {})[1] == ["c"]


@pytest.mark.parametrize(("first", "tried"), [(0.91, ["a"]), (0.89, ["a", "b"])])
def test_the_search_ends_when_what_is_left_is_too_little_to_tell(first, tried):
    assert searched(observed("a:Exp", "b:Log"), {"a": first, "b": 1 - first})[1] == tried


def test_one_group_is_tried_however_much_is_known_and_a_known_one_is_not_tried_again():
    run = observed("a:Exp", "b:Log", "c:Sin")
    assert searched(run, {"b": 0.05}, [("a", 0.99)]) == (["a", "b"], ["b"])


@pytest.mark.parametrize(("variance", "budget"), [(0.042, ["a"]), (0.038, [])])
def test_a_share_under_two_percent_is_not_told(variance, budget):
    assert searched(observed("a:Exp"), {"a": variance})[0] == budget


def roles(count, op="MatMul"):
    return [f"/l.{layer}/{op}{chr(97 + role)}:{op}" for role in range(count) for layer in range(2)]


def test_the_costliest_op_is_split_by_role_and_a_slighter_one_is_not():
    run = observed(*roles(2), *roles(2, "Conv"))
    budget, tried = searched(run, {"/l.0/MatMulb": 0.6, "/l.0/Conva": 0.3})
    assert budget == ["/l.0/MatMulb /l.1/MatMulb", "/l.0/Conva /l.1/Conva /l.0/Convb /l.1/Convb"]
    assert len(tried) == 4


@pytest.mark.parametrize(("count", "entries"), [(3, 3), (5, 1)])
def test_an_error_that_is_spread_over_many_roles_is_the_ops(count, entries):
    names = [spec.partition(":")[0] for spec in roles(count)]
    assert len(searched(observed(*roles(count)), dict.fromkeys(names, 0.5 / count))[0]) == entries


def test_it_takes_at_most_24_runs_and_the_slightest_roles_go_together():
    others = [f"o{number}:Op{number}" for number in range(20)]
    budget, tried = searched(observed(*roles(26), *others), {"/l.0/MatMulz": 0.5})
    assert (len(tried), "o11" in tried, "o10" in tried) == (24, False, True)
    assert budget[0].startswith("/l.0/MatMull ") and budget[0].endswith("/l.1/MatMulz")


def test_with_no_runs_left_an_op_is_not_split():
    others = [f"o{number}:Op{number}" for number in range(10)]
    budget, tried = searched(
        observed(*roles(11), *roles(2, "Conv"), *others), {"/l.0/MatMulk": 0.2, "/l.0/MatMula": 0.2, "/l.0/Conva": 0.3}
    )
    assert (len(tried), len(budget[0].split())) == (23, 4)


def test_the_first_two_entries_that_no_finding_names_may_be_float16_rounding(monkeypatch):
    monkeypatch.setattr("ortdiff.search.budget.rounding_case", lambda run, nodes: nodes[0].name.strip("w"))
    nodes = observed("a:Exp", "b:Exp", "c:Exp", "w:Exp").reference.line.nodes
    a, b, c, wide = (Costed((node,), 0.3) for node in nodes)
    assert list(costly_rounding(None, [a, b, c], [])) == ["a", "b"]
    assert list(costly_rounding(None, [a, b, c], [a])) == ["b"]
    assert list(costly_rounding(None, [wide, c], [])) == ["c"]


@pytest.mark.parametrize("is_second", [False, True])
def test_rounding_is_a_charge_only_of_nodes_that_compute_in_float16(is_second):
    nodes = node("Exp", "x", "e"), node("Cast", "e", "h", to=10), node("MatMul", "h w", "m"), node("Cos", "m", "y")
    proto, feeds = case(*nodes, x=normal(2, 8), w=np.float16(normal(8, 3)))
    first, second = load_model(proto), load_model(proto)
    with open_target("ort:cpu", TargetSettings()) as cpu:
        (run,) = Subject(first, second if is_second else first, [feeds], Requests()).observe(cpu)
    wide, _, product, cosine = (rounding_case(run, [each]) for each in first.graph.nodes)
    assert (wide, product.finding.evidence.terms, cosine.finding.evidence.terms) == (None, 8, None)


def test_of_a_second_model_it_is_that_models_type_that_counts():
    feeds = {"x": normal(2, 8)}
    first = load_model(model([node("Exp", "x", "y")], feeds))
    second = load_model(model([node("Exp", "x", "half")], {"x": np.float16(feeds["x"])}))
    with open_target("ort:cpu", TargetSettings()) as cpu:
        (run,) = Subject(first, second, [feeds], Requests()).observe(cpu)
    assert rounding_case(run, first.graph.nodes)


def test_with_two_runs_left_an_op_is_split():
    others = [f"o{number}:Op{number}" for number in range(10)]
    run = observed(*roles(10), *roles(2, "Conv"), *others)
    assert len(searched(run, {"/l.0/MatMulj": 0.2, "/l.0/MatMula": 0.2, "/l.0/Convb": 0.3})[1]) == 24


def test_of_two_ops_the_one_with_the_larger_sum_of_squared_errors_goes_first():
    def first_tried(small):
        many = ({"of": f"b{number}:Log", "local": small} for number in range(4))
        return searched(observed({"of": "a:Exp", "local": 0.1}, *many), {})[1][0][0]

    assert [first_tried(0.045), first_tried(0.055)] == ["a", "b"]
