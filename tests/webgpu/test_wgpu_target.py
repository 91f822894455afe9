import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from ortdiff.errors import OrtdiffError
from ortdiff.model.load import load_model
from ortdiff.model.piece import cut
from ortdiff.webgpu import adapters, constants
from ortdiff.webgpu.device import open_device
from tests.arrays import ints, values
from tests.kernels import ADAPTER, assert_close, check, on_cpu, on_gpu, one_node, outcome, run, small_bindings, target
from tests.models import model, node

EXAMPLES = Path(__file__).parents[2] / "examples" / "kernels"


def kernel_file(folder, text):
    path = folder / "mine.py"
    path.write_text(f"from ortdiff.webgpu import *\n{text}")
    return (path,)


def test_only_shape_arithmetic_stays_on_the_host_even_across_pieces():
    feeds = {"x": values((2, 3)), "ids": ints(1, 2)}
    nodes = [
        node("Shape", "x", "shape"),
        node("Mul", "shape shape", "squares"),
        node("Cast", "squares", "floats", to=1),
        node("Add", "squares ids", "data"),
        node("Reshape", "x shape", "view"),
        node("Transpose", "floats", "unchanged"),
    ]
    loaded, values_so_far, placement = load_model(model(nodes, feeds)), dict(feeds), []
    with target() as wgpu:
        for each in loaded.graph.nodes:
            result = wgpu.run(cut(loaded, [each]), values_so_far)
            values_so_far |= result.tensors
            placement.append(result.placement[each.index])
    assert placement == ["host", "host", "target", "target", "host", "target"]
    assert values_so_far["data"].tolist() == [5, 11]


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("Div", [ints(-7, 7, 2**62 + 1), ints(2, -2, 3)], {}),
        ("Mod", [ints(-7, 7), ints(2, -2)], {}),
        ("Slice", [ints(1, 2, 3), ints(-9), ints(-(2**63)), ints(0), ints(-1)], {}),
        ("Concat", [ints(), ints(1)], {"axis": 0}),
        ("ReduceProd", [np.int32([[2, 3], [4, 5]]), ints(1)], {"keepdims": 0}),
        ("Range", [np.int64(9), np.int64(0), np.int64(-4)], {}),
        ("Expand", [ints([1], [2]), ints(2, 1, 3)], {}),
        ("Gather", [ints(4, 5), np.int64(-1)], {}),
    ],
)
def test_arithmetic_on_the_host_agrees_with_the_cpu(op, inputs, attributes):
    constants = {f"c{position}": x for position, x in enumerate(inputs)}
    proto = model([node(op, " ".join(constants), "y", **attributes)], {}, constants=constants, opset=18)
    result = outcome(proto, {})
    assert result.placement == {0: "host"}
    assert_close(result.tensors["y"], on_cpu(proto, {})[0])


def test_float64_falls_back_or_is_refused():
    proto, feeds = one_node("Sqrt", np.float64([2]))
    result = outcome(proto, feeds, fallback=True)
    assert (result.placement, result.tensors["y0"].tolist()) == ({0: "cpu"}, [2**0.5])
    assert outcome(proto, feeds).error == "WebGPU has no float64 type"


def test_an_unknown_attribute_is_refused():
    assert "'novel'" in outcome(*one_node("Relu", values(3), novel=1)).error


def test_an_op_that_is_defined_as_a_function():
    theta = values((2, 2, 3))
    check("AffineGrid", theta, ints(2, 1, 4, 5))


def test_a_new_size_compiles_no_new_shader():
    def run_all(size):
        for op in ("Softmax", "Transpose", "Exp"):
            run(op, values((size + 2, size)))
        return len(open_device(adapters.choose_adapter(ADAPTER)).pipelines)

    assert run_all(5) == run_all(131)


def test_a_long_chain_reuses_buffers_without_mixing_them():
    feeds, steps = {"t0": np.arange(1000, dtype=np.float32)}, 300
    nodes = [node("Add", f"t{step} c{step}", f"t{step + 1}") for step in range(steps)]
    constants = {f"c{step}": np.full(1000, step, np.float32) for step in range(steps)}
    assert_close(on_gpu(model(nodes, feeds, constants=constants), feeds)[0], feeds["t0"] + sum(range(steps)), ulps=0)


def test_the_report_says_how_float16_ran():
    proto, feeds = one_node("Add", *[values(3, np.float16)] * 2)
    loaded, wgpu = load_model(proto), target()
    assert wgpu.notes() == []
    wgpu.run(cut(loaded, loaded.graph.nodes), feeds)
    assert ("native" if wgpu.adapter.has_f16 else "emulated") in wgpu.notes()[0]


@pytest.mark.parametrize(("arithmetic", "direction"), [("low", -1), ("high", 1)])
def test_simulated_arithmetic_errs_in_its_direction(arithmetic, direction):
    x = np.float32([21600, 3, 49])
    for op, *inputs in [
        ("Div", x, np.float32(72)),
        ("Div", -x, np.float32(3)),
        ("Sqrt", x),
        ("Log", x),
        ("ReduceMean", x),
    ]:
        plain, simulated = run(op, *inputs), run(op, *inputs, settings={"arithmetic": arithmetic})
        assert_close(simulated, np.nextafter(plain, np.float32(direction * np.inf)), ulps=0)
    half = run("Div", np.float16([21600]), np.float16(72), settings={"arithmetic": arithmetic})
    assert half == 300 + direction / 4
    angles = np.linspace(6000, 6010, 50, dtype=np.float32)
    error = np.abs(run("Sin", angles, settings={"arithmetic": arithmetic}) - run("Sin", angles)).max()
    assert error > 2e-4


@pytest.mark.parametrize(
    ("op", "inputs", "expected"),
    [
        ("Div", [[0, 12], [3, 4]], [0, 3]),
        ("Exp", [[0]], [1]),
        ("Log", [[1]], [0]),
        ("Sqrt", [[0, np.inf]], [0, np.inf]),
        ("Pow", [[0, 1, 7], [3, 3, 0]], [0, 1, 1]),
    ],
)
def test_simulated_arithmetic_spares_what_is_safe(op, inputs, expected):
    assert run(op, *map(np.float32, inputs), settings={"arithmetic": "low"}).tolist() == expected


def test_the_example_kernels_are_right_until_they_are_not():
    settings = {"kernels": tuple(EXAMPLES.glob("*.py"))}
    small, large = run("Tanh", np.float32([0.5, 60]), settings=settings)
    assert small == pytest.approx(np.tanh(0.5)) and large != pytest.approx(1)
    x, scale = values((2, 64)), values(64, seed=1)
    expected = run("LayerNormalization", x, scale)
    assert_close(run("LayerNormalization", x, scale, settings=settings), expected)
    assert not np.allclose(run("LayerNormalization", x + 3000, scale, settings=settings), expected, atol=0.01)


def test_a_custom_kernel_changes_only_its_own_op_and_target(tmp_path):
    settings = {"kernels": kernel_file(tmp_path, '@op("Add")\ndef add(a, b): return elementwise("a - b", a=a, b=b)')}
    a, b = np.float32([5]), np.float32([2])
    assert [run("Add", a, b, settings=settings), run("Sum", a, b, settings=settings), run("Add", a, b)] == [3, 7, 7]
    shapes = model([node("Add", "size size", "y")], {}, constants={"size": ints(4)})
    assert on_gpu(shapes, {}, **settings)[0] == 8


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ('elementwise("no_such_function(x)", x=x)', "no_such_function"),
        ("x.numpy()", "must return a Tensor"),
    ],
)
def test_a_failing_kernel_is_named_and_the_device_survives(tmp_path, body, message):
    feeds = {"x": values(3)}
    proto = model([node("Neg", "x", "a"), node("Relu", "a", "b")], feeds, "a b")
    result = outcome(proto, feeds, kernels=kernel_file(tmp_path, f'@op("Relu")\ndef relu(x): return {body}'))
    assert message in result.error and result.failed_node == 1
    assert_close(result.tensors["a"], -feeds["x"], ulps=0)
    check("Relu", feeds["x"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def broken(:", "SyntaxError"),
        ("\nimport no_such_module", "line 3"),
        ("", "registers no kernel"),
        ('op("Tahn")(abs)', "the closest is 'Tan"),
    ],
)
def test_a_broken_kernel_file(tmp_path, text, message):
    with pytest.raises(OrtdiffError, match=message):
        target(kernels=kernel_file(tmp_path, text))


def test_choosing_an_adapter():
    chosen = adapters.choose_adapter(ADAPTER)
    assert adapters.choose_adapter(str(chosen.index)) == adapters.choose_adapter(str(chosen).upper()) == chosen
    with pytest.raises(OrtdiffError, match=r"no adapter matches 'abacus'.* 0: "):
        adapters.choose_adapter("abacus")


@pytest.mark.parametrize("system", ["linux", "win32", "darwin"])
def test_without_an_adapter_the_advice_fits_the_system(system, monkeypatch):
    monkeypatch.setattr(adapters, "list_adapters", tuple)
    monkeypatch.setattr("sys.platform", system)
    with pytest.raises(OrtdiffError, match="your GPU's driver") as refusal:
        adapters.choose_adapter()
    assert ("apt install mesa-vulkan-drivers" in str(refusal.value)) == (system == "linux")


def test_listing_adapters_does_not_complain_of_the_desktop(monkeypatch):
    monkeypatch.delenv("XDG_RUNTIME_DIR", raising=False)
    code = "from ortdiff.webgpu.adapters import list_adapters; list_adapters()"
    assert "XDG" not in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stderr


@pytest.mark.parametrize("dtype", [np.float16, np.int8, np.uint8])
def test_every_narrow_value_survives_being_widened_on_the_device(dtype):
    x = np.arange(2**16, dtype=np.uint16).view(dtype)
    assert_close(run("Cast", x, to=1), x.astype(np.float32), ulps=0)
    with small_bindings(2**14):
        assert_close(run("Cast", x[::-1], to=1), x[::-1].astype(np.float32), ulps=0)


def test_weights_that_come_back_stay_on_the_device_within_a_budget(monkeypatch):
    feeds, weights = {"x": values((5, 6))}, {"u": values((6, 6), seed=1), "v": values((6, 6), seed=2)}
    proto = model([node("MatMul", "x u", "h"), node("MatMul", "h v", "y")], feeds, constants=weights)
    loaded, wgpu, uploads = load_model(proto), target(), []
    device = open_device(adapters.choose_adapter(ADAPTER))
    upload = device.upload
    monkeypatch.setattr(device, "upload", lambda words: uploads.append(words.tobytes()) or upload(words))
    monkeypatch.setattr(constants, "KEPT_BYTES", weights["u"].nbytes)
    for _ in range(4):
        for each in loaded.graph.nodes:
            feeds |= wgpu.run(cut(loaded, [each]), feeds).tensors
    assert [uploads.count(array.tobytes()) for array in weights.values()] == [2, 4]
    assert_close(feeds["y"], feeds["x"] @ weights["u"] @ weights["v"])

    loaded.constants["u"] = -weights["u"]
    assert_close(wgpu.run(cut(loaded, loaded.graph.nodes), feeds).tensors["y"], -feeds["y"])
