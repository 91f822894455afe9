"""Wrong elements are excused only if no input of these shapes brings them to an output."""

from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper

import ortdiff
from ortdiff.model.load import load_model
from ortdiff.observe.ledger import Requests
from ortdiff.observe.line import Line
from ortdiff.observe.lockstep import walk
from ortdiff.search.discarding import is_discarded
from ortdiff.targets import open_target
from ortdiff.targets.base import TargetSettings
from tests.models import graph, model, node, normal
from tests.tampering import Tampered, case, compare_tampered, throws
from tests.verdict.test_weigh import charge

ROWS, COLUMNS = 6, 4
FIRST_ROWS = np.arange(ROWS)[:, None] < 3
CONSTANTS = {
    "zero": np.int64([0]),
    "one": np.int64([1]),
    "three": np.int64([3]),
    "nought": np.float32(0),
    "early": FIRST_ROWS,
    "picks": np.int64([2, 0]),
    "pads": np.int64([1, 0, 0, 0]),
    "w": normal(COLUMNS, COLUMNS, seed=3),
    "mixing": normal(ROWS, ROWS, seed=4),
    "scores_of_a_row": normal(COLUMNS, seed=5),
    "huge": np.float32(3e5),
}
INPUTS = {"x": normal(ROWS, COLUMNS), "mask": FIRST_ROWS, "scores": -np.arange(ROWS, dtype=np.float32) + 2.5}
CROP = "Slice {} zero three"


def spoil_row(row):
    def spoil(tensor):
        tensor[row] += 0.5
        return tensor

    return spoil


def tail(*steps):
    """Each step is an op with its inputs, of which {} is the step before and #N the Nth; the first reads `t`."""
    nodes = [node("Tanh", "x", "t")]
    for number, step in enumerate(steps):
        text, attributes = step if isinstance(step, tuple) else (step, {})
        op, reads = text.format(nodes[-1].output[0]).replace("#", "s").split(" ", 1)
        nodes.append(node(op, reads, f"s{number}" + f" s{number}i" * (op == "TopK"), **attributes))
    return model(nodes, INPUTS, nodes[-1].output[0], CONSTANTS)


def harmless(proto, spoil=None):
    report = compare_tampered(proto, INPUTS, {"t": spoil or spoil_row(4)})
    assert report.findings[0].nodes == ["t"]
    return report.findings[0].harmless


@pytest.mark.parametrize(
    "steps",
    [
        [CROP],
        ["Gather {} picks"],
        ["Where early {} x"],
        ["Exp {}", "Add {} x", CROP],
        ["Pad {} pads nought", CROP],
        ["MatMul {} w", "Softmax {}", CROP],
        [("Concat {} x", {"axis": 1}), CROP],
        ["Shape x", "Slice {} one three", "Slice t zero {}"],
        ["Shape {}", "Reshape x {}"],
        ["CumSum {} zero", "Shape {}", "Reshape t {}", CROP],
        ["Shape {}", "Reshape t {}", CROP],
        ["Clip {} _ huge", CROP],
        ["Slice {} zero three", "CumSum {} zero"],
        ["Add {} scores_of_a_row", "LayerNormalization {} scores_of_a_row", CROP],
        ["Cos {}", ("ReduceMax {}", {"axes": [1]}), "Shape {}", "ConstantOfShape {}", "Add x {}"],
    ],
)
def test_shapes_and_constants_discard(steps):
    assert harmless(tail(*steps)) == "discarded"


@pytest.mark.parametrize(
    "steps",
    [
        ["Where mask {} x"],
        [("Cast mask", {"to": TensorProto.FLOAT}), "Mul t {}"],
        ["Greater scores nought", ("Compress t {}", {"axis": 0})],
        ["Greater scores nought", "NonZero {}", "Squeeze {} zero", "Gather t {}"],
        [("ArgMax scores", {"axis": 0}), "Gather t {}"],
        ["Greater scores nought", "NonZero {}", "Shape {}", "Slice {} one three", "Slice t zero {}"],
        ["Where early x {}"],
        ["MatMul mixing {}", CROP],
        [("Softmax {}", {"axis": 0}), CROP],
        [("CumSum {} zero", {"reverse": 1}), CROP],
        ["Mul {} nought"],
        ["LayerNormalization x {}"],
        ["Greater {} huge", "NonZero {}", "Shape {}", "Slice {} one three", "Add {} three", "Slice t zero {}"],
        ["Greater {} huge", "NonZero {}", "Shape {}"],
        ["Greater {} huge", "Where {} x nought"],
        ["Greater {} huge", ("Cast {}", {"to": TensorProto.INT64}), "Gather scores {}"],
    ],
)
def test_values_do_not(steps):
    assert harmless(tail(*steps)) is None


def walked(proto, spoil=None, inputs=INPUTS):
    """The fault of the node `t`, its run and its target."""
    target = Tampered(open_target("ort:cpu", TargetSettings()), {"t": spoil or spoil_row(4)}, bool)
    run = walk(load_model(proto), target, inputs, Requests())
    return next(each for each in run.ledger.cases if each.finding.kind == "fault"), run, target


def test_a_loss_is_not_discarded_and_no_fault_is_without_a_target_to_try_it_on():
    fault, run, target = walked(tail(CROP))
    assert (is_discarded(fault, run, target), is_discarded(fault, run, None)) == (True, False)
    fault, run, target = walked(tail("Shape {}"))
    assert not is_discarded(fault.changed(rule="precision/overflow"), run, target)


def test_a_tensor_of_which_only_a_shape_is_read_needs_no_try():
    assert is_discarded(*walked(tail("CumSum {} zero", "Shape {}"))[:2], None)


def test_no_tensor_is_computed_again_for_its_shape(monkeypatch):
    fault, run, target = walked(tail("Exp {}", CROP))
    computed, compute = [], Line.compute
    monkeypatch.setattr(Line, "compute", lambda line, names: computed.extend(names) or compute(line, names))
    assert (is_discarded(fault, run, target), {"t", "s0"} & set(computed)) == (True, set())


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_the_try_is_in_the_nodes_own_type_and_only_its_faults_count(dtype, monkeypatch):
    nodes = node("Neg", "x", "n"), node("Tanh", "n", "t"), node("Slice", "t zero three", "y")
    proto, inputs = case(*nodes, x=INPUTS["x"].astype(dtype), **CONSTANTS)
    fault, run, target = walked(proto, inputs=inputs)

    def again(model, target, feeds, requests):
        assert feeds["n"].dtype == dtype
        return SimpleNamespace(ledger=SimpleNamespace(cases=[fault, charge("hazard")]))

    monkeypatch.setattr("ortdiff.search.discarding.walk", again)
    assert is_discarded(fault, run, target)


def test_nothing_in_a_loops_body_is_discarded():
    carried = {"i": np.array(0), "go": np.array(True), "v": INPUTS["x"]}
    body = graph(
        [node("Identity", "go", "still"), node("Tanh", "v", "t"), node("Neg", "t", "next")], carried, "still next"
    )
    loop = model([node("Loop", "once _ x", "y", body=body)], INPUTS, None, {"once": np.array(1)})
    assert not is_discarded(*walked(loop))


@pytest.mark.parametrize(("last", "is_lost"), [("Slice t zero chosen", False), ("Add chosen_rows t", True)])
def test_what_an_if_gives_is_no_constant(last, is_lost):
    def branch(key, end):
        nodes = [node("Abs", f"{key}{at - 1}" if at else end, f"{key}{at}") for at in range(9)]
        return graph([*nodes, node("Neg", "x", f"{key}_rows")], {}, f"{key}8 {key}_rows")

    choice = node("If", "flag", "chosen chosen_rows", then_branch=branch("a", "three"), else_branch=branch("b", "one"))
    op, reads = last.split(" ", 1)
    nodes = [
        choice,
        node("Tanh", "x", "t"),
        node(op, reads, "s"),
        node("Slice", "s zero three" if is_lost else "s zero far", "y"),
    ]
    inputs = INPUTS | {"flag": np.array(True)}
    proto = model(nodes, inputs, None, CONSTANTS | {"far": np.int64([9])})
    assert is_discarded(*walked(proto, inputs=inputs)) == is_lost


def test_a_default_that_can_be_overridden_is_no_constant():
    proto = tail(CROP)
    proto.graph.input.append(helper.make_tensor_value_info("three", TensorProto.INT64, [1]))
    assert harmless(proto) is None


def test_a_branch_that_is_not_taken_may_read_it():
    proto = tail("Greater nought huge")
    branches = {key: graph([node("Neg", name, key)], {}) for key, name in (("then_branch", "t"), ("else_branch", "x"))}
    proto.graph.node.append(node("If", "flag", "y", **branches))
    proto.graph.output[0].name = "y"
    for extra in range(9):  # a large branch is spliced in
        proto.graph.node[-1].attribute[0].g.node.insert(0, node("Abs", "x", f"idle{extra}"))
    proto.graph.input.append(helper.make_tensor_value_info("flag", TensorProto.BOOL, []))
    report = compare_tampered(proto, INPUTS | {"flag": np.array(False)}, {"t": spoil_row(4)})
    assert not report.passed


def test_a_kernel_that_is_wrong_for_a_value_is_not_excused_by_where_the_value_stands():
    x = INPUTS["x"].copy()
    x[4, 1] = 9
    report = compare_tampered(tail(CROP), INPUTS | {"x": x}, {"t": lambda t: np.where(t > 0.9999, 2, t)})
    assert report.findings[0].harmless is None


def buckets(tested, x):
    nodes = [node("Div", "x d", "q"), node("Floor", "q", "f"), node("Less", f"{tested} near", "is_near")]
    inputs = {"x": np.float32(x), "other": np.float32(x)}
    constants = {"d": np.float32(33), "near": np.float32(100)}
    return model([*nodes, node("Where", "is_near x f", "y")], inputs, constants=constants), inputs


@pytest.mark.parametrize(
    ("tested", "x", "passes"),
    [("x", [33, 66, 99, 120], True), ("x", [33, 66, 99, 132], False), ("other", [33, 66, 99, 120], False)],
)
def test_a_flip_is_discarded_if_a_test_of_the_same_value_discards_it(tested, x, passes):
    assert ortdiff.compare(*buckets(tested, x), arithmetic="low").passed == passes


def test_a_flip_that_another_input_moves_is_not_discarded_by_its_place():
    nodes = node("Div", "x d", "q"), node("Floor", "q", "f"), node("Slice", "f zero one", "y")
    moved = case(*nodes, x=np.float32([40, 33, 66, 99]), d=np.float32(33), zero=np.int64([0]), one=np.int64([1]))
    assert not ortdiff.compare(*moved, arithmetic="low").passed


@pytest.mark.parametrize(("end", "passes"), [(1, True), (3, False)])
def test_a_flip_of_positions_is(end, passes):
    nodes = [
        node("Size", "x", "n"),
        node("Cast", "n", "last", to=TensorProto.FLOAT),
        node("Range", "first last step", "r"),
    ]
    nodes += [
        node("Div", "r d", "q"),
        node("Floor", "q", "f"),
        node("Slice", "f zero end", "s"),
        node("Add", "s x", "y"),
    ]
    floats = {"first": np.float32(0), "step": np.float32(33), "d": np.float32(33)}
    positions = case(*nodes, x=normal(200, 1), zero=np.int64([0]), end=np.int64([end]), **floats)
    assert ortdiff.compare(*positions, arithmetic="low").passed == passes


@pytest.mark.parametrize(("opset", "excuse"), [(13, "discarded"), (12, None)])
def test_an_old_softmax_spans_every_axis_but_the_first(opset, excuse):
    nodes = node("Tanh", "x", "t"), node("Softmax", "t", "s"), node("Slice", "s zero three one", "y")
    sliced = case(*nodes, x=normal(1, ROWS, COLUMNS), opset=opset, **CONSTANTS)
    spoil = {"t": lambda tensor: tensor + np.float32(0.5) * (np.arange(ROWS)[:, None] == 4)}
    assert compare_tampered(*sliced, spoil).findings[0].harmless == excuse


def test_a_norms_mean_is_not_followed():
    nodes = node("Tanh", "x", "t"), node("LayerNormalization", "t scores_of_a_row", "n y")
    assert harmless(model(nodes, INPUTS, "y", CONSTANTS)) is None


def test_a_fault_in_float16_is_discarded_too_and_a_loss_is_weighed_instead():
    nodes = node("Neg", "x", "n"), node("Tanh", "n", "t"), node("Slice", "t zero three", "y")
    halves = case(*nodes, x=np.float16(INPUTS["x"]), **CONSTANTS)
    assert compare_tampered(*halves, {"t": spoil_row(4)}).findings[0].harmless == "discarded"
    nodes = node("Mul", "big big", "t"), node("Slice", "t zero one", "s"), node("Add", "s x", "y")
    overflow = case(*nodes, x=np.float16([1.5]), big=np.float16([2, 300]), **CONSTANTS)
    assert ortdiff.compare(*overflow, "wgpu").findings[0].harmless == "tolerated"


def test_nothing_is_discarded_of_a_second_model_or_of_a_node_that_throws():
    report = compare_tampered(tail(CROP), INPUTS, {"t": spoil_row(4)}, against=tail(CROP))
    assert (report.findings[0].harmless, harmless(tail(CROP), throws)) == (None, None)


def test_a_fault_that_shuffled_values_do_not_show_is_not_excused():
    x = INPUTS["x"]
    assert harmless(tail(CROP), lambda t: spoil_row(4)(t) if np.allclose(t, np.tanh(x)) else t) is None


def test_a_wrong_index_that_constants_give_steers_what_it_selects():
    nodes = node("Abs", "picks", "t"), node("Gather", "x t", "y")
    assert not is_discarded(*walked(model(nodes, INPUTS, None, CONSTANTS), lambda t: t + 1))


def test_the_weights_and_indices_of_the_wrong_node_are_not_shuffled():
    nodes = node("Neg", "sizes", "shape"), node("Expand", "x shape", "t"), node("Slice", "t zero three", "y")
    expanded = case(*nodes, x=normal(1, 4), sizes=np.int64([-6, -4]), **CONSTANTS)
    assert compare_tampered(*expanded, {"t": spoil_row(4)}).findings[0].harmless == "discarded"


@pytest.mark.parametrize(
    ("test", "passes"),
    [
        ([node("Neg", "x", "n"), node("Greater", "n minus_near", "is_near")], True),
        ([node("Less", "x near_each", "is_near")], False),
        ([node("Add", "x fed", "n"), node("Less", "n near", "is_near")], False),
        ([node("CumSum", "x zero", "n"), node("Less", "n far", "is_near")], False),
    ],
)
def test_the_test_must_be_of_that_value_alone_and_the_same_everywhere(test, passes):
    inputs = {"x": np.float32([33, 66, 99]), "fed": np.zeros((), np.float32)}
    nodes = [node("Div", "x d", "q"), node("Floor", "q", "f"), *test, node("Where", "is_near x f", "y")]
    constants = {"d": 33, "near": 100, "minus_near": -100, "near_each": [100, 101, 102], "far": 999}
    constants = {name: np.float32(value) for name, value in constants.items()} | {"zero": np.int64(0)}
    assert ortdiff.compare(model(nodes, inputs, constants=constants), inputs, arithmetic="low").passed == passes


STEPS = [
    ["Sin {}"],
    ["Add {} x"],
    ["MatMul {} w"],
    ["Softmax {}"],
    ["Where mask {} x"],
    ["Where early {} x"],
    ["Where early x {}"],
    ["Mul {} huge", "Sin {}"],
    ["Mul {} huge", "Softmax {}"],
    ["Pad {} pads nought", "Slice {} zero rows"],
    ["Gather {} repeats"],
]
ENDS = [[], [CROP], ["Gather {} picks"], [("ArgMax {}", {"axis": 1})], ["Sign {}"], "best", "positive"]


@st.composite
def planted(draw):
    """A model, and the Tanh inside it that is wrong in one row."""
    groups = draw(st.lists(st.sampled_from(STEPS), max_size=4))
    groups.insert(draw(st.integers(0, len(groups))), ["Tanh {}"])
    steps = [step for group in groups for step in group]
    place = steps.index("Tanh {}")
    end, last = draw(st.sampled_from(ENDS)), f"#{len(steps) - 1}"
    if end == "best":
        end = [("ArgMax scores", {"axis": 0}), f"Gather {last} {{}}"]
    elif end == "positive":
        end = ["Greater scores nought", (f"Compress {last} {{}}", {"axis": 0})]
    proto = tail(*steps, *end)
    for name, value in (("rows", [ROWS]), ("repeats", [0, 0, 1, 1, 2, 2])):
        proto.graph.initializer.append(helper.make_tensor(name, TensorProto.INT64, [len(value)], value))
    return proto, f"s{place}", draw(st.integers(0, ROWS - 1))


def reaches_an_output(proto, name, row):
    """In plain ONNX Runtime, with the error written into the graph, on any of many other inputs."""
    wrong = type(proto).FromString(proto.SerializeToString())
    place = next(place for place, each in enumerate(wrong.graph.node) if each.name == name)
    wrong.graph.node[place].output[0] = "right"
    wrong.graph.node.insert(place + 1, node("Add", "right error", name, "planted"))
    error = spoil_row(row)(np.zeros((ROWS, COLUMNS), np.float32)) * np.float32([1, -2, 3, -4])
    wrong.graph.initializer.append(helper.make_tensor("error", TensorProto.FLOAT, error.shape, error))
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.graph_optimization_level = 4, onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    sessions = [onnxruntime.InferenceSession(each.SerializeToString(), options) for each in (proto, wrong)]
    for seed in range(40):
        feeds = {"x": normal(ROWS, COLUMNS, seed=seed), "mask": normal(ROWS, 1, seed=seed + 50) > 0}
        feeds["scores"] = normal(ROWS, seed=seed + 100)
        if not np.array_equal(*(session.run(None, feeds)[0] for session in sessions)):
            return True
    return False


@settings(max_examples=120)
@given(planted(), st.sampled_from(["wgpu", "ort:cpu"]))
def test_no_wrong_kernel_passes_if_another_input_brings_its_error_to_an_output(plant, target):
    proto, name, row = plant
    report = compare_tampered(proto, INPUTS, {name: spoil_row(row)}, target=target)
    assert not (report.passed and reaches_an_output(proto, name, row))
