"""Which parts of a model are tried for a reproducer, and in which order. Their outcomes are scripted."""

from types import SimpleNamespace

import numpy as np
import pytest

from ortdiff.errors import OrtdiffError
from ortdiff.findings import Finding
from ortdiff.lab.subject import Subject
from ortdiff.model.load import load_model
from ortdiff.observe.cases import Case, Witness
from ortdiff.observe.ledger import Requests
from ortdiff.observe.run import Counterpart
from ortdiff.search import reproduce as module
from ortdiff.search.trial import Reproduction, Trials
from ortdiff.targets import open_target
from ortdiff.targets.base import Capabilities, TargetSettings
from tests.models import graph, model, node, normal

X = normal(4)


def chain(length, ops=("Sin", "Neg", "Abs", "Cos")):
    return [node(ops[at % len(ops)], f"n{at - 1}" if at else "x", f"n{at}") for at in range(length)]


def observed(nodes, second=None, sets=({"x": X},), outputs=None, **constants):
    first, other = (each and load_model(model(each, sets[0], outputs, constants)) for each in (nodes, second))
    with open_target("ort:cpu", TargetSettings()) as cpu:
        return Subject(first, other or first, sets, Requests()).observe(cpu)


def named(run, names, of="reference"):
    nodes = {each.name: each for each in getattr(run, of).model.graph.all_nodes()}
    return tuple(nodes[name] for name in names.split())


@pytest.fixture
def tried(monkeypatch):
    """Gives the specimens that are tried for a finding about these nodes, and the one that is kept."""

    def run(runs, names, shows=lambda _: False, rule="fault/any", witness=None, avoid=(), is_runtime=False, **more):
        specimens = []

        def attempt(trials, specimen):
            specimens.append(specimen)
            specimens[-1].__dict__["tensor"] = trials._finding.tensor
            return Reproduction(specimen, [], {}, None) if shows({each.name for each in specimen.nodes}) else None

        monkeypatch.setattr(Trials, "attempt", attempt)
        monkeypatch.setattr(module, "reduced", lambda found, _: found)
        nodes = named(runs[0], names, more.pop("of", "reference"))
        case = Case(
            Finding(rule, (), None, **more), nodes, nodes, witness=witness is not None and Witness(nodes, witness)
        )
        target = SimpleNamespace(capabilities=Capabilities(is_runtime), settings=TargetSettings())
        found = module.reproduce(case, runs, target, avoid)
        return specimens, found and [each.name for each in found.specimen.nodes]

    return run


def parts(specimens):
    return list(dict.fromkeys(" ".join(each.name for each in specimen.nodes) for specimen in specimens))


def test_the_same_op_comes_first_and_then_ever_more_neighbours(tried):
    every = parts(tried(observed(chain(400, ["Sin", *["Neg"] * 99])), "n200")[0])
    assert every[:2] == ["n200", "n0 n100 n200 n300"]
    assert [len(part.split()) for part in every[2:]] == [17, 65, 257, 400]


def test_constants_and_other_defects_are_left_out(tried):
    nodes = [node("Constant", "", "k", value_float=1.0), *chain(4), node("Add", "n3 k", "y")]
    runs = observed(nodes)
    assert parts(tried(runs, "k y", witness={}, avoid={"n1", "y"})[0]) == ["y", "n0 n2 n3 y"]


def test_shrinking_keeps_the_blamed_node_and_ends_after_eighty_runs(tried):
    runs = observed(chain(129))
    specimens, kept = tried(runs, "n64", lambda names: {"n0", "n64"} <= names)
    assert (kept, parts(specimens)[-1] in ("n64", "n0 n64")) == (["n0", "n64"], True)
    assert len(specimens) == 13
    specimens = tried(runs, "n64", lambda names: len(names) == 129)[0]
    whole = next(at for at, each in enumerate(specimens) if len(each.nodes) == 129)
    assert len(specimens) - whole - 1 == 80


@pytest.mark.parametrize(("length", "most"), [(3, 3), (20, 9)])
def test_a_loss_gets_up_to_eight_readers_and_no_other_company(tried, length, most):
    every = parts(tried(observed(chain(length + 1)), "n1", rule="precision/any", witness={})[0])
    assert every == [" ".join(f"n{at}" for at in range(1, end + 1)) for end in range(1, most + 1)]


def test_each_way_of_running_that_differs_is_tried_once(tried):
    runs = observed(chain(3))
    ways = [
        [(each.optimization, " ".join(each.wanted)) for each in tried(runs, "n0 n1 n2", **given)[0]][:count]
        for given, count in (
            ({"is_runtime": True, "witness": {}, "tensor": "n1", "rule": "precision/any"}, 9),
            ({"witness": {}, "rule": "precision/any"}, 9),
        )
    ]
    assert ways[0] == [("all", "n2"), ("all", "n1 n2"), ("disabled", "n2"), ("disabled", "n0 n1 n2")]
    assert ways[1] == [("disabled", "n2"), ("disabled", "n0 n1 n2")]


def test_the_targets_tensors_are_used_for_the_findings_own_set_only(tried):
    runs = observed(chain(2), sets=[{"x": X}, {"x": 2 * X}, {"x": 3 * X}])
    first = tried(runs, "n1", witness={"n0": X}, input_set=2, after_sets=(1,))[0][0]
    np.testing.assert_allclose([feeds["n0"] for feeds in first.runs], [np.sin(2 * X), X], 1e-6)
    np.testing.assert_allclose(tried(runs, "n1", input_set=2)[0][0].runs[0]["n0"], np.sin(3 * X), 1e-6)


def looping():
    carried = {"i": np.array(0), "go": np.array(True), "value": X}
    body = graph([node("Identity", "go", "still"), node("Sin", "value", "next")], carried, "still next")
    return observed([node("Neg", "x", "first"), node("Loop", "count _ first", "y", body=body)], count=np.array(2))


def test_nothing_is_tried_without_tensors_that_a_file_can_hold(tried):
    assert parts(tried(looping(), "next")[0]) == ["y", "first y"]
    runs = observed([node("SequenceConstruct", "x", "list"), node("ConcatFromSequence", "list", "y", axis=0)])
    assert parts(tried(runs, "y")[0]) == ["list y"]


def test_without_a_witness_it_is_the_node_that_errs_most_and_for_a_loss_those_that_lead_to_it(tried):
    runs = observed(chain(5))
    runs[0].ledger.nodes[3].outputs[0].local_error = 0.1
    assert parts(tried(runs, "n0 n2 n3 n4")[0])[0] == "n3"
    assert parts(tried(runs, "n0 n2 n3 n4", rule="precision/any")[0])[0] == "n2 n3"


@pytest.mark.parametrize(("names", "rule"), [("", "fault/any"), ("n0", "fault/changed-random")])
def test_some_findings_concern_no_node_that_a_target_computes(tried, names, rule):
    with pytest.raises(OrtdiffError, match="concerns no node"):
        tried(observed(chain(1)), names, rule=rule)


def test_a_second_model_is_tried_by_itself_and_then_against_the_first(tried):
    first = [node("Sin", "x", "a"), node("Mul", "a w", "y"), node("Neg", "y", "z")]
    second = [node("Cos", "x", "a"), node("Add", "a w", "y"), node("Neg", "y", "z")]
    specimens = tried(observed(first, second, w=2 * X), "y", rule="precision/any", tensor="y")[0]
    assert [(each.tensor, len(each.nodes)) for each in specimens if each.original] == [("y", 1)]
    assert parts(specimens) == ["y", "y z"]
    original = specimens[-1].original
    assert list(original.feeds) == ["a"]
    np.testing.assert_allclose(original.outputs["y"], np.cos(X) * 2 * X, 1e-6)


def test_a_node_that_only_one_of_two_models_has(tried):
    first = [node("Neg", "x", "own"), node("Neg", "own", "same"), node("Sin", "same", "y")]
    runs = observed(first, [node("Identity", "x", "new"), node("Sin", "new", "y")])
    assert parts(tried(runs, "new", of="shipment")[0])[0] == "new"
    with pytest.raises(OrtdiffError, match="no tensor of the same name"):
        tried(runs, "own", witness={})


def test_a_constant_has_no_company_and_a_node_in_a_loop_does_not_err_most(tried):
    runs = observed([node("Constant", "", "k", value_float=1.0), node("Add", "x k", "y")])
    assert tried(runs, "k", witness={})[1] is None
    runs = looping()
    runs[0].ledger.nodes[named(runs[0], "next")[0].index].outputs[0].local_error = 0.1
    assert parts(tried(runs, "first next")[0])[0] == "first"


def test_only_the_outputs_that_both_models_have_are_held_to_the_first(tried):
    first = [node("Abs", "x", "a"), node("Dropout", "a", "y")]
    second = [node("Abs", "x", "a"), node("Dropout", "a", "y mask")]
    assert tried(observed(first, second, outputs="y"), "y")[0][-1].wanted == ["y"]


def test_a_stretch_that_starts_at_a_sequence_cannot_be_written(tried):
    nodes = [node("SequenceConstruct", "x", "list"), node("ConcatFromSequence", "list", "y", axis=0)]
    runs = observed(nodes, nodes)
    last = named(runs[0], "y")
    runs[0].counterparts[last[0]] = Counterpart(last, {"list": "list", "x": "x"}, {"y": "y"})
    with pytest.raises(OrtdiffError, match="cannot be written to a file"):
        tried(runs, "y")


def test_a_node_beyond_the_second_models_last_has_no_reproducer(tried):
    runs = observed([*chain(4), node("Sin", "n3", "y")], [node("Sin", "x", "y")])
    with pytest.raises(OrtdiffError, match="no tensor of the same name"):
        tried(runs, "n3")
