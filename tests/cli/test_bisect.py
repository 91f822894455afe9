import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ortdiff
from ortdiff.lab import targets as engine
from ortdiff.search.bisection import Skipped, narrow, outermost
from ortdiff.targets import open_target
from ortdiff.targets.base import Refusal, TargetSettings
from ortdiff.workflows import bisect_ranges
from tests.models import model, node, normal
from tests.runtimes import half_conv_transpose, require
from tests.tampering import Tampered, throws

X = normal(40, 6)
NODES = [node("Abs", "x", "a"), node("Sqrt", "a", "root"), node("Neg", "root", "y")]
RANGE = "-t web@1.1.0..1.9.0"


def with_free_length(made):
    made.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "length"
    return made


def off(tensor):
    return tensor * tensor.dtype.type(1.2)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(with_free_length(model(NODES, {"x": X})), "model.onnx")


@pytest.fixture
def runtime(monkeypatch):
    """Releases 1.1.0 to 1.9.0 of a runtime that is the CPU, but for the `faults` and `refusals` of a minor version."""
    state = SimpleNamespace(faults={}, refusals={}, started=[], compared=[])

    def start(name, settings):
        if "@" not in name:
            return open_target(name, settings)
        minor = int(name.split(".")[1])
        state.started.append(minor)
        target = Tampered(open_target("ort:cpu", TargetSettings()), state.faults.get(minor, {}), lambda piece: True)
        target.name, target.refusals = name, lambda model: state.refusals.get(minor, [])
        return target

    def start_in_full(name, settings):
        state.compared.append(name)
        return start(name, settings)

    names = [f"web@1.{minor}.0" for minor in range(1, 10)]
    monkeypatch.setattr(bisect_ranges, "releases_between", lambda *ends, nightlies: names)
    monkeypatch.setattr(bisect_ranges, "open_target", start)
    monkeypatch.setattr(engine, "open_target", start_in_full)
    return state


def stored():
    return json.loads(Path("r.json").read_text())


@given(st.lists(st.sampled_from([True, False, Skipped("no")]), min_size=2, max_size=60))
def test_the_pair_differs_and_has_only_skipped_candidates_between(answers):
    usable = [position for position, answer in enumerate(answers) if not isinstance(answer, Skipped)]
    ends = outermost(len(answers), answers.__getitem__)
    assert ends == ((usable[0], usable[-1]) if len(usable) > 1 else None)
    if ends and answers[ends[0]] != answers[ends[1]]:
        low, high = narrow(*ends, answers.__getitem__)
        assert usable.index(high) == usable.index(low) + 1 and answers[low] == answers[ends[0]] != answers[high]


@given(st.integers(1, 2**20))
def test_each_step_halves_the_range(first_bad):
    asked = set()
    assert narrow(0, 2**20, lambda at: asked.add(at) or at < first_bad) == (first_bad - 1, first_bad)
    assert len(asked) <= 21


@pytest.mark.parametrize("fault", [off, throws])
@pytest.mark.parametrize(("broken", "change"), [(range(4, 10), "appears"), (range(1, 4), "goes")])
def test_it_finds_a_change_in_either_direction_and_compares_only_the_two_in_full(run, runtime, broken, change, fault):
    runtime.faults = {minor: {"root": fault} for minor in broken}
    result = run(f"bisect model.onnx {RANGE} --json r.json --markdown r.md --junit r.xml --html r.html")
    assert (result.status, stored()["format"], stored()["between"]) == (0, 1, ["1.3.0", "1.4.0"])
    assert [finding["nodes"] for finding in stored()[change]] == [["root"]]
    assert f"{change:<10}fault: root" in result.out
    assert runtime.compared == ["web@1.3.0", "web@1.4.0"] and len(runtime.started) <= 7
    assert all("web@1.4.0" in Path(name).read_text() for name in ("r.md", "r.xml", "r.html"))


@pytest.mark.parametrize(("broken", "word"), [((), "passes"), (range(10), "fails")])
def test_ends_that_agree_exit_with_1(run, runtime, broken, word):
    runtime.faults = {minor: {"root": off} for minor in broken}
    result = run(f"bisect model.onnx {RANGE} --json r.json")
    assert (result.status, stored()["between"]) == (1, None) and f"the model {word} with" in result.out


def test_releases_that_cannot_run_the_model_are_skipped_and_listed(run, runtime):
    def lacks_op(tensor):
        raise RuntimeError("Could not find an implementation for Sqrt(13)")

    runtime.refusals = {1: [Refusal("ir-version", "no", 10, 9)], 5: [Refusal("opset", "no", 23, 22)]}
    runtime.faults = {4: {"root": lacks_op}} | {minor: {"root": off} for minor in range(6, 10)}
    out = run(f"bisect model.onnx {RANGE} --json r.json").out
    assert (stored()["between"], stored()["skipped"]) == (["1.3.0", "1.6.0"], ["1.1.0", "1.4.0", "1.5.0"])
    assert "Skipped 1.1.0: it refuses the file's IR version, 10" in out
    runtime.refusals = dict.fromkeys(range(9), runtime.refusals[1])
    result = run(f"bisect model.onnx {RANGE}")
    assert result.status == 2 and "fewer than two of these releases" in result.err


def test_a_fault_that_the_outputs_hide_is_found_by_full_comparisons(runtime):
    nodes = [*NODES[:2], node("ReduceMax", "root", "y")]
    runtime.faults = {minor: {"root": lambda t: np.where(t == t.min(), t * 0.5, t)} for minor in range(7, 10)}
    result = ortdiff.bisect(model(nodes, {"x": X}), X, "web@1.1.0..1.9.0")
    assert result.between == ["1.6.0", "1.7.0"] and "each step was a full comparison" in result.notes[0]


def test_the_gate_decides_so_a_waived_defect_is_no_change(runtime):
    runtime.faults = {minor: {"root": off} | ({"a": off} if minor > 7 else {}) for minor in range(3, 10)}
    arguments = "model.onnx", X, "web@1.1.0..1.9.0"
    assert ortdiff.bisect(*arguments).between == ["1.2.0", "1.3.0"]
    assert ortdiff.bisect(*arguments, waivers=[{"node": "root"}]).between == ["1.7.0", "1.8.0"]
    assert ortdiff.bisect(*arguments, allow="fault,output").between is None


def test_the_cheap_step_allows_float16_its_rounding(runtime):
    nodes = [node("Cast", "x", "half", to=10), node("Abs", "half", "a"), NODES[1], node("Cast", "root", "y", to=1)]
    runtime.faults = {minor: {"root": off if minor > 4 else np.copy} for minor in range(10)}  # the CPU now rounds too
    result = ortdiff.bisect(model(nodes, {"x": X}), X, "web@1.1.0..1.9.0")
    assert result.between == ["1.4.0", "1.5.0"] and len(runtime.compared) == 2
    assert result.runs[0].outputs[0].distance > 1e-5


def test_the_cheap_step_has_the_floor_of_an_unstable_model(runtime):
    steps = [node("Exp", "x", "s0")]
    for number in range(6):
        steps += [node("Mul", f"s{number} gain", f"m{number}"), node("Sin", f"m{number}", f"s{number + 1}")]
    one_step_up = {"s0": lambda tensor: np.nextafter(tensor, np.inf)}
    runtime.faults = {minor: one_step_up if minor < 5 else {"s0": off} for minor in range(10)}
    result = ortdiff.bisect(model(steps, {"x": X}, constants={"gain": np.float32(9)}), X, "web@1.1.0..1.9.0")
    assert not result.runs[0].outputs[0].within_tolerance
    assert result.between == ["1.4.0", "1.5.0"] and len(runtime.compared) == 2


@pytest.mark.parametrize("inputs", [None, X], ids=["generated", "given"])
def test_it_finds_the_size_at_which_a_model_breaks(runtime, inputs):
    runtime.faults = {1: {"root": lambda tensor: off(tensor) if len(tensor) > 100 else tensor}}
    told = []
    result = ortdiff.bisect(
        "model.onnx", inputs, "web@1.1.0", dims={"length": (1, 3000)}, save_inputs="bad.npz",
        progress=lambda done, total: told.append((done, total)),
    )  # fmt: skip
    assert result.to_dict()["between"] == [100, 101] and runtime.started == [1]
    assert np.load("bad.npz")["x"].shape == (101, 6)
    assert inputs is None or np.array_equal(np.load("bad.npz")["x"][40:80], X)
    assert [done for done, _ in told] == list(range(len(told))) and all(done < total for done, total in told)


def test_sizes_that_the_model_rejects_are_skipped(run, runtime):
    nodes = [node("Reshape", "x shape", "a"), node("Exp", "a", "root")]
    onnx.save(with_free_length(model(nodes, {"x": X}, constants={"shape": np.array([-1, 48])})), "model.onnx")
    runtime.faults = {1: {"root": lambda tensor: off(tensor) if len(tensor) > 4 else tensor}}
    result = run("bisect model.onnx -t web@1.1.0 --dim length=3..100 --json r.json")
    assert stored()["between"] == [32, 40] and set(range(33, 40)) <= set(stored()["skipped"])
    assert "Skipped length=3, 4" in result.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("bisect model.onnx", "needs one range"),
        ("bisect model.onnx -t web@../build", "needs one range"),
        (f"bisect model.onnx {RANGE} --dim length=1..9", "needs only one range"),
        ("bisect model.onnx --dim length=9..1", "reversed; write length=1..9"),
        ("bisect model.onnx --dim length=9..9", "is empty"),
        ("bisect model.onnx --dim length=1..", "expected a whole number"),
        ("bisect model.onnx --dim lenght=1..9", "the closest is 'length'"),
        ("bisect model.onnx --dim length=1..2000000000", "generated input 'x'"),
        ("bisect model.onnx --dim length=1..9 --nightlies", "applies to a range of releases"),
        ("bisect model.onnx --dim length=1..9 -t wgpu -t ort:cpu", "takes one --target"),
        ("bisect model.onnx --dim length=1..9 --baseline b.json --json b.json", "it is the baseline"),
        ("bisect model.onnx -t ort:cpu@1..2", "takes no @version"),
        ("model.onnx --dim length=1..9", "only `ortdiff bisect --dim` takes"),
    ],
)
def test_a_bad_range_says_what_is_wrong(run, arguments, message):
    result = run(arguments)
    assert (result.status, result.out) == (2, "") and message in result.err


def test_a_missing_browser_is_one_error_and_not_a_list_of_skipped_releases(run, runtime, monkeypatch):
    tried = []
    monkeypatch.setattr(bisect_ranges, "open_target", lambda *given: tried.append(given[0]) or open_target(*given))
    result = run(f"bisect model.onnx {RANGE} --browser /no/such/browser")
    assert result.status == 2 and "/no/such/browser" in result.err and "fewer" not in result.err
    assert [name for name in tried if "@" in name] == ["web@1.9.0", "web@1.1.0"]


def test_on_real_releases_it_finds_where_a_defect_was_fixed():
    feeds = {"x": normal(1, 4, 8, 8)}
    conv = node("Conv", "x w", "y", "conv", auto_pad="SAME_UPPER", strides=[2, 2], kernel_shape=[3, 3])
    made = model([conv], feeds, constants={"w": normal(4, 4, 3, 3, seed=1)})
    result = ortdiff.bisect(made, feeds, require("web-jsep@1.26.0..1.29.0"), workaround=False)
    assert result.between == ["1.27.0", "1.29.0"] and [finding.nodes for finding in result.changes] == [["conv"]]


def test_on_a_real_runtime_it_finds_the_size_at_which_float16_indices_end():
    with open_target(require("ort-webgpu"), TargetSettings()) as target:
        if "no f16" in target.description:
            pytest.skip("the adapter has no shader-f16")
    result = ortdiff.bisect(half_conv_transpose()[0], target="ort-webgpu", dim="frames=8..2000", workaround=False)
    low, high = result.between
    assert high == low + 1 and 2040 <= 6 * low <= 2070  # with a stride of 6, the first positions beyond 2,048
