"""Weights stay in the user's file, and every runtime reads them there."""

import contextlib
import os

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ortdiff.errors import OrtdiffError
from ortdiff.model import skim
from ortdiff.model.export import to_onnx_and_weights
from ortdiff.model.halves import cast
from ortdiff.model.load import load_model
from ortdiff.model.mapping import region_of, unload
from ortdiff.model.piece import cut
from ortdiff.targets import open_target, reference
from ortdiff.targets.base import TargetSettings
from ortdiff.targets.packaging import package
from ortdiff.targets.reference import Reference, widened
from tests.models import graph, model, node, normal
from tests.runtimes import require

FEEDS = {"x": normal(2, 80)}


@contextlib.contextmanager
def skimming(from_bytes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(skim, "SKIMMED_FROM_BYTES", 0)
        patch.setattr(skim, "MAPPED_FROM_BYTES", from_bytes)
        yield


def saved(proto, path, **options):
    onnx.save(proto, path, **options)
    with skimming(16):
        return load_model(path)


def products(seed=0):
    nodes = [node("MatMul", "x w", "a"), node("Mul", "a a", "b"), node("MatMul", "b v", "y")]
    return model(nodes, FEEDS, constants={"w": normal(80, 90, seed=seed), "v": normal(90, 70, seed=seed + 1)})


def whole(loaded):
    return cut(loaded, loaded.graph.nodes, loaded.graph.outputs, as_shipped=True)


def nested(array):
    stored = onnx.numpy_helper.from_array(array)
    branch = graph([node("Constant", "", "k", value=stored), node("Add", "k inner", "z")], {}, None, {"inner": array})
    nodes = [node("Custom", "w", "a", domain="mine", table=stored), node("If", "c", "y", then_branch=branch)]
    return model(nodes, {"c": np.array(True)}, constants={"w": array})


@given(st.sampled_from([1, 2, 3, 6, 7, 9, 10, 11, 16, 17, 22]), st.integers(40, 5000), st.integers(0, 200))
def test_a_skimmed_file_reads_like_a_parsed_one(tmp_path_factory, data_type, size, padding):
    proto = nested((np.arange(size) % 7).astype(onnx.helper.tensor_dtype_to_np_dtype(data_type)))
    proto.doc_string = "." * padding
    loaded, parsed = saved(proto, tmp_path_factory.mktemp("skim") / "m.onnx"), load_model(proto)
    assert loaded.graph.nodes[0].attribute_protos == parsed.graph.nodes[0].attribute_protos
    assert list(loaded.constants) == ["w", "inner", "k"]
    for name, array in loaded.constants.items():
        assert (array.dtype, array.tobytes()) == (parsed.constants[name].dtype, parsed.constants[name].tobytes())
        assert (region_of(array) is None) == (data_type == onnx.TensorProto.INT4)  # which is unpacked
        assert not array.flags.writeable


@given(st.data())
def test_a_damaged_file_is_refused_or_read_as_it_would_be_unskimmed(tmp_path_factory, data):
    content = bytearray(nested(np.arange(8, dtype=np.float32)).SerializeToString())
    position = data.draw(st.integers(1, len(content) - 1))
    content[position:] = data.draw(st.sampled_from([b"", b"\x7f" + content[position + 1 :]]))
    path = tmp_path_factory.mktemp("skim") / "m.onnx"
    path.write_bytes(content)

    def read():
        with contextlib.suppress(OrtdiffError):
            return {name: array.tobytes() for name, array in load_model(path).constants.items()}

    with skimming(16):
        skimmed = read()
    assert skimmed == read()


@pytest.mark.parametrize(
    "constant",
    [
        node("Constant", "", "k", valve=onnx.numpy_helper.from_array(normal(2))),
        node("Constant", "", "k", value_ints="text"),
        node("Constant", "", "", name="k", value_int=1),
    ],
)
def test_a_damaged_constant_is_refused_by_name(constant):
    with pytest.raises(OrtdiffError, match="Constant node 'k'"):
        load_model(model([constant, node("Neg", "x", "y")], FEEDS))


def test_a_tensor_with_too_few_bytes_does_not_borrow_its_neighbours(tmp_path):
    proto = products()
    proto.graph.initializer[0].raw_data = proto.graph.initializer[0].raw_data[:-8]
    with pytest.raises(OrtdiffError, match="tensor 'w' is damaged"):
        saved(proto, tmp_path / "m.onnx")


@pytest.mark.parametrize("name", ["ort:cpu", "ort-webgpu", "wgpu"])
def test_targets_compute_the_same_from_the_file_wherever_its_weights_begin(name, tmp_path):
    with open_target(require(name) if name == "ort-webgpu" else name, TargetSettings()) as target:
        expected = target.run(whole(load_model(products())), FEEDS).tensors["y"]
        for shift in range(5):
            proto = products()
            proto.producer_name = "." * shift
            piece = whole(saved(proto, tmp_path / f"é {shift}.onnx", save_as_external_data=shift == 4))
            assert package(*to_onnx_and_weights(piece, FEEDS)).weights == {}
            np.testing.assert_array_equal(target.run(piece, FEEDS).tensors["y"], expected)


def test_weights_from_several_folders_and_from_memory_mix(tmp_path):
    (tmp_path / "other").mkdir()
    first, second = saved(products(), tmp_path / "m.onnx"), saved(products(5), tmp_path / "other/m.onnx")
    target, in_memory = open_target("ort:cpu", TargetSettings()), load_model(products())
    for array in (second.constants["v"], normal(90, 70), first.constants["w"].reshape(-1)[900:].reshape(90, 70)):
        first.constants["v"], in_memory.constants["v"] = array, array.copy()
        got, expected = (target.run(whole(loaded), FEEDS).tensors["y"] for loaded in (first, in_memory))
        np.testing.assert_array_equal(got, expected)


@pytest.mark.skipif(os.name == "nt", reason="Windows does not let a mapped file be replaced")
def test_a_file_that_was_replaced_is_not_read_again(tmp_path):
    target, piece = open_target("ort:cpu", TargetSettings()), whole(saved(products(), tmp_path / "m.onnx"))
    expected = target.run(piece, FEEDS).tensors["y"]
    onnx.save(products(5), tmp_path / "new.onnx")
    os.replace(tmp_path / "new.onnx", tmp_path / "m.onnx")
    np.testing.assert_array_equal(target.run(piece, FEEDS).tensors["y"], expected)


def test_a_folder_as_the_model_names_the_models_in_it(tmp_path):
    (tmp_path / "onnx").mkdir()
    (tmp_path / "onnx/model_fp16.onnx").touch()
    with pytest.raises(OrtdiffError, match=r"is a folder.*such as .*model_fp16\.onnx"):
        load_model(tmp_path)


def test_every_float16_is_widened_exactly():
    every = np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(256, 256).T
    got, expected = widened(every), every.astype(np.float32)
    np.testing.assert_array_equal(got, expected, strict=True)
    np.testing.assert_array_equal(np.signbit(got), np.signbit(expected))


def test_float32_is_narrowed_as_numpy_does_at_every_tie_and_beside_it():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        values = halves.astype(np.float32)
        ties = np.append((values[1:] + values[:-1]) / 2, np.float32([65520, -65520, 1e30, 1e-30]))
        given = np.stack([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)]).T
        got, expected = cast(given, np.float16), given.astype(np.float16)
    np.testing.assert_array_equal(got, expected, strict=True)
    np.testing.assert_array_equal(np.signbit(got[~np.isnan(got)]), np.signbit(expected[~np.isnan(got)]))


def test_weights_read_the_same_after_they_were_unloaded(tmp_path):
    mapped, in_memory = saved(products(), tmp_path / "m.onnx"), load_model(products())
    for array in (*mapped.constants.values(), mapped.constants["v"][-1], *in_memory.constants.values()):
        unload(array)
    for loaded in (mapped, in_memory):
        np.testing.assert_array_equal(loaded.constants["w"], normal(80, 90))
        np.testing.assert_array_equal(loaded.constants["v"], normal(90, 70, seed=1))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sessions_opened_ahead_compute_the_same_and_stay_within_their_bytes(dtype, monkeypatch):
    x, constants = normal(2, 80).astype(dtype), {f"w{n}": normal(80, 80, seed=n).astype(dtype) for n in range(6)}
    loaded = load_model(
        model([node("MatMul", f"x {name}", f"y{name}") for name in constants], {"x": x}, None, constants)
    )
    steps = list(zip(loaded.graph.nodes, loaded.constants.values(), strict=True))
    expected = [Reference(loaded.opsets, loaded.constants).run(step, [x, weight]) for step, weight in steps]
    opened, real = [], Reference._open_own
    monkeypatch.setattr(Reference, "_open_own", lambda *given: opened.append(given[1]) or real(*given))
    for name, value in {"CORES": 8, "_LARGE_WEIGHT_BYTES": 0, "_AHEAD_BYTES": 2 * constants["w0"].nbytes}.items():
        monkeypatch.setattr(reference, name, value)
    cpu = Reference(loaded.opsets, loaded.constants)
    cpu.expect(loaded.graph.nodes)
    for position, (step, weight) in enumerate(steps):
        assert set(opened) <= set(loaded.graph.nodes[: position + 2])
        np.testing.assert_array_equal(cpu.run(step, [x, weight]), expected[position], strict=True)
    assert len(opened) == (6 if dtype is np.float32 else 12)  # it foresees float32, and opens another if that was wrong
    assert not list(cpu._orders(loaded.graph.nodes))  # a second pass opens none of them again


def test_the_reference_shares_one_session_among_float16_products_and_widens_only_gathered_rows(monkeypatch):
    constants = {f"w{seed}": normal(8, 8, seed=seed).astype(np.float16) for seed in range(3)}
    nodes = [*(node("MatMul", f"x {name}", f"y{name}") for name in constants), node("Gather", "w0 i", "rows")]
    x, rows = normal(1, 8).astype(np.float16), np.array([5])
    loaded = load_model(model(nodes, {"x": x, "i": rows}, constants=constants))
    opened, real = [], reference.open_session
    monkeypatch.setattr(reference, "open_session", lambda *arguments: opened.append(real(*arguments)) or opened[-1])
    cpu = Reference(loaded.opsets, loaded.constants)
    for step, weight in zip(loaded.graph.nodes, loaded.constants.values(), strict=False):
        np.testing.assert_allclose(cpu.run(step, [x, weight])[0], x.astype(float) @ weight.astype(float), atol=1e-6)
    (picked,) = cpu.run(loaded.graph.nodes[-1], [loaded.constants["w0"], rows])
    np.testing.assert_array_equal(picked, constants["w0"][rows].astype(np.float32), strict=True)
    assert [session.get_inputs()[0].type for session in opened] == ["tensor(float)", "tensor(float16)"]
