"""The floor on whole models: what it excuses, and what it must not."""

from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

import ortdiff
from ortdiff.judge.noise import LeaningNoise
from ortdiff.lab.subject import Subject
from ortdiff.model.graph import Node
from ortdiff.model.load import load_model
from ortdiff.observe.ledger import Requests
from ortdiff.search import floor
from ortdiff.targets import open_target
from ortdiff.targets.base import TargetSettings
from tests.models import model, node, normal
from tests.tampering import blamed, case, compare_tampered, failing, rules
from tests.verdict.test_weigh import NODES, charge

LAST_BIT = {"t": lambda tensor: np.nextafter(tensor, np.inf)}
CHAOS = node("Tanh", "x", "t"), node("Mul", "t k", "phase"), node("Sin", "phase", "wave")
X, K = normal(2000), np.float32(3e7)


def chaotic(*tail, **constants):
    return case(*CHAOS, *tail, x=X, k=K, **constants)


def through_half(name):
    down, up = (node("Cast", *ends, to=to) for *ends, to in ((name, "h", 10), ("m", f"{name}32", TensorProto.FLOAT)))
    return down, node("Mul", "h third", "m"), up


@pytest.fixture
def draws(monkeypatch):
    made, noises = [], floor.noises
    monkeypatch.setattr(floor, "noises", lambda *given: (made.append(n) or n for n in noises(*given)))
    return made


def test_a_scrambled_output_passes_after_one_draw(draws):
    report = compare_tampered(*chaotic(), LAST_BIT)
    assert (report.passed, len(draws)) == (True, 1)
    assert report.outputs[0].floor > 1


@pytest.mark.parametrize(("times", "count"), [(30, 4), (300, 1)])
def test_draws_go_on_while_another_could_admit_the_output(draws, times, count):
    """A draw moves the output by about 1e-4."""
    wave, error = case(*CHAOS, x=X, k=np.float32(5e2)), times * 1e-4 * normal(2000, seed=5) * 0.7
    with mock.patch("ortdiff.search.localise.Localiser.defects", return_value=[]):
        report = compare_tampered(
            *wave, {"wave": lambda y: y + error}, lambda piece: piece.as_shipped, target="ort:cpu"
        )
    assert report.outputs[0].distance / report.outputs[0].floor == pytest.approx(times, rel=0.6)
    assert (report.passed, len(draws)) == (False, count)


@pytest.mark.parametrize("wrong", [np.zeros_like, np.ones_like, lambda y: y / 3])
def test_no_floor_admits_an_output_that_is_silent_or_flat(wrong, monkeypatch):
    monkeypatch.setattr("ortdiff.search.localise.Localiser.defects", lambda *_, **__: [])
    report = compare_tampered(*chaotic(), {"wave": wrong}, lambda piece: piece.as_shipped, target="ort:cpu")
    assert list(failing(report)) == ["output/beyond-tolerance"]


def test_a_fault_on_the_way_bars_it_though_the_fault_is_allowed():
    report = compare_tampered(*chaotic(), {"t": lambda tensor: tensor * np.float32(1.01)}, allow="fault")
    assert list(failing(report)) == ["output/beyond-tolerance"]


def test_an_overflow_that_zeroes_an_unstable_output_fails():
    norm = node("Mul", "z z", "square"), node("Div", "z square", "gain"), node("Cast", "gain", "g", to=1)
    inputs = {"x": X, "z": np.float16([300])}
    proto = model([*CHAOS, *norm, node("Mul", "wave g", "y")], inputs, constants={"k": K})
    assert failing(ortdiff.compare(proto, inputs, "wgpu"))["precision/overflow"] == ["square"]


def test_float16_behind_the_chaos_passes_and_before_it_does_not():
    third = np.float16(1 / 3)
    assert compare_tampered(*chaotic(*through_half("wave"), third=third), LAST_BIT).passed
    before = case(CHAOS[0], *through_half("t"), node("Mul", "t32 k", "phase"), CHAOS[2], x=X, k=K, third=third)
    report = ortdiff.compare(*before, "wgpu")
    assert "amplifier/unstable-model" not in rules(report)
    assert "m" in failing(report)["precision/rounding"]


@pytest.mark.parametrize(("change", "passes"), [(0, True), (1e-5, False)])
def test_a_changed_weight_is_no_floor(change, passes):
    def scaled(weight):
        nodes = node("Mul", "x w", "s"), node("Tanh", "s", "t"), *CHAOS[1:]
        return case(*nodes, x=X, k=K, w=np.float32(weight * normal(2000, seed=1)))

    report = compare_tampered(*scaled(1), LAST_BIT, against=scaled(1 + 4 * change)[0])
    assert report.passed == passes


def test_a_count_has_no_floor():
    count = chaotic(node("Mul", "wave hundred", "scaled"), node("Floor", "scaled", "f"), node("CumSum", "f zero", "y"))
    proto = model(count[0].graph.node, count[1], constants={"k": K, "hundred": np.float32(100), "zero": np.int64(0)})
    assert not compare_tampered(proto, count[1], LAST_BIT).passed


def test_a_nan_has_none_and_costs_no_draw(draws):
    report = compare_tampered(*chaotic(), {"wave": lambda y: y * np.nan}, allow="fault")
    assert (report.passed, draws) == (False, [])


def test_several_causes_of_one_nan_are_each_told():
    nodes = [node("Mul", "x x", "square"), node("Sub", "square square", "a")]
    nodes += [node("Mul", "x tiny", "small"), node("Mul", "small tiny", "zero"), node("Div", "zero zero", "b")]
    inputs = {"x": np.float16([300, 400, 500])}
    proto = model([*nodes, node("Add", "a b", "y")], inputs, constants={"tiny": np.float16(2**-19)})
    report = ortdiff.compare(proto, inputs, "wgpu")
    causes = [finding for finding in report.findings if finding.kind == "precision" and finding.fails]
    assert [finding.effect for finding in causes] == [1.0, 1.0]
    assert "square" in blamed(report, "output")
    assert "no finding explains" not in str(report)


def lossy(proto, inputs, second=None):
    first = load_model(proto)
    with open_target("wgpu", TargetSettings()) as target:
        (run,) = Subject(first, load_model(second) if second else first, [inputs], Requests()).observe(target)
    return [each.name for each in floor.lossy_nodes(run)]


def test_the_nodes_whose_cost_is_no_floor():
    half = node("Constant", "", "third", value=numpy_helper.from_array(np.float16(1 / 3)))
    assert lossy(*case(half, *through_half("x"), x=X)) == ["h", "m"]

    def scaled(factor, *before):
        nodes = *before, node("Mul", f"{'x32' if before else 'x'} w", "s"), node("Tanh", "s", "y")
        return case(*nodes, x=X, w=np.float32(factor * normal(2000, seed=1)), third=np.float16(1))

    assert [lossy(*scaled(1), scaled(1 + error)[0]) for error in (0, 2e-6, 3e-5)] == [[], [], ["s"]]
    assert lossy(*scaled(1, *through_half("x")), scaled(1, *through_half("x"))[0]) == ["h", "m"]


def test_a_missed_measure_of_the_users_has_no_floor(tmp_path):
    (tmp_path / "m.py").write_text(
        "def same(target, reference): return float((target['wave'] == reference['wave']).mean())"
    )
    assert not compare_tampered(*chaotic(), LAST_BIT, measure=tmp_path / "m.py", require="same>=0.9").passed


def test_the_floor_is_measured_from_what_the_cpu_gives_and_not_from_a_corrected_reference():
    loaded = load_model(chaotic()[0])
    with open_target("ort:cpu", TargetSettings()) as target:
        (run,) = Subject(loaded, loaded, [{"x": np.zeros(2000, np.float32) + 1e-12}], Requests()).observe(target)
    plain, wrong = run.standard, {"wave": normal(2000)}
    corrected = replace(run, standard=plain.around({"wave": normal(2000, seed=1)}))
    assert floor.measure_floors(corrected, wrong, plain)["wave"].distance < 1e-3
    assert floor.measure_floors(corrected, wrong)["wave"].distance > 0.5


@pytest.mark.parametrize(
    ("rule", "elements", "is_steady"),
    [
        ("hazard/div-floor", (1,), True),
        ("boundary/div-floor", (1,), True),
        ("hazard/large-angle", (1,), False),
        ("hazard/overflow", (), False),
        ("amplifier/step", (1,), False),
    ],
)
def test_only_values_that_belong_on_a_boundary_get_no_noise(rule, elements, is_steady):
    found = charge("hazard").changed(rule=rule, elements=elements)
    run = SimpleNamespace(ledger=SimpleNamespace(cases=[found]), trails={NODES["a"]: [NODES["b"]]})
    assert floor._steady_nodes(run) == ({NODES["a"], NODES["b"]} if is_steady else set())


@np.errstate(all="ignore")
def test_an_infinite_output_costs_no_draw(draws):
    loaded = load_model(chaotic()[0])
    with open_target("ort:cpu", TargetSettings()) as target:
        (run,) = Subject(loaded, loaded, [{"x": X}], Requests()).observe(target)
    assert (floor.measure_floors(run, {"wave": np.full(2000, np.inf, np.float32)}), draws) == ({}, [])
    quantiser = Node(9, "q", "QuantizeLinear", "", 17, (), ())
    for kind, leans in (("amplifier", True), ("hazard", False)):
        ledger = SimpleNamespace(cases=[replace(charge(kind), nodes=(quantiser,))], requests=Requests())
        floor.measure_floors(replace(run, ledger=ledger), {"wave": normal(2000)})
        assert isinstance(draws.pop(), LeaningNoise) == leans
