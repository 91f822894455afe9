import gc

import numpy as np
import onnx
import pytest
from onnx import helper

from ortdiff.errors import OrtdiffError
from ortdiff.model import skim
from ortdiff.model.load import load_model
from ortdiff.repair.catalogue import rewritten
from ortdiff.repair.changes import Change
from ortdiff.repair.draft import Draft
from ortdiff.repair.plan import applied
from ortdiff.repair.store import Original
from tests.models import graph, model, node, normal
from tests.repair.support import draft_of, on_cpu

FEEDS = {"x": normal(2, 80)}


def small():
    nodes = [node("MatMul", "x w", "product"), node("Tanh", "product", "y")]
    proto = model(nodes, FEEDS, None, {"w": normal(80, 80, seed=1) / 9})
    proto.doc_string, proto.producer_name, proto.graph.node[0].doc_string = "about", "maker", "a product"
    helper.set_model_props(proto, {"labels": "cat,dog"})
    proto.graph.value_info.append(helper.make_tensor_value_info("product", onnx.TensorProto.FLOAT, [2, 80]))
    proto.graph.output[0].type.CopyFrom(proto.graph.value_info[0].type)
    return proto


def opened(proto, path, **saving):
    onnx.save(proto, path, **saving)
    return Original(path, load_model(path))


def external(folder, location="model.onnx_data"):
    return opened(small(), folder / "model.onnx", save_as_external_data=True, location=location)


def test_an_unchanged_draft_is_the_same_model(tmp_path):
    original = opened(small(), tmp_path / "model.onnx")
    original.save(original.draft, tmp_path / "out.onnx")
    assert onnx.load(tmp_path / "out.onnx") == small()


def test_weights_that_were_left_in_the_file_are_written_as_if_they_had_been_read(tmp_path, monkeypatch):
    proto = small()
    proto.graph.node.insert(0, node("Constant", "", "k", value=onnx.numpy_helper.from_array(normal(80, seed=2))))
    proto.graph.node.append(node("Add", "y k", "z"))
    proto.graph.output[0].name = "z"
    read = opened(proto, tmp_path / "model.onnx")
    monkeypatch.setattr(skim, "SKIMMED_FROM_BYTES", 0)
    monkeypatch.setattr(skim, "MAPPED_FROM_BYTES", 16)
    left = Original(read.path, load_model(read.path))
    read.save(read.draft, tmp_path / "read.onnx")
    left.save(left.draft, tmp_path / "left.onnx")
    left.copy_to(tmp_path / "copy.onnx")
    assert (tmp_path / "left.onnx").read_bytes() == (tmp_path / "read.onnx").read_bytes()
    assert (tmp_path / "copy.onnx").read_bytes() == read.path.read_bytes()
    assert len(list(tmp_path.iterdir())) == 4


def test_nodes_go_by_the_names_that_ortdiff_reports():
    body = [node("Neg", "a", "t", ""), node("Abs", "t", "b", "inner")]
    function = helper.make_function("local", "Twice", ["a"], ["b"], body, [helper.make_opsetid("", 17)])
    branches = {key: graph([node("Relu", "q", "r", "same")], {}) for key in ("then_branch", "else_branch")}
    nodes = [
        node("If", "flag", "y", "same", **branches),
        node("Twice", "x", "p", "same", domain="local"),
        node("Twice", "p", "q", "", domain="local"),
    ]
    proto = model(nodes, FEEDS, "y", {"flag": np.array(True)}, functions=[function])
    draft = draft_of(proto)
    reported = {node.name: node.op for node in load_model(proto).graph.all_nodes()}
    assert {name: node.op_type for name, node in draft.nodes.items()} == reported
    assert {node.name: node.op for node in draft.loaded().graph.all_nodes()} == reported
    np.testing.assert_array_equal(on_cpu(draft, FEEDS)[0], np.abs(FEEDS["x"]))


@pytest.mark.parametrize(("location", "written"), [("model.onnx_data", "out.onnx_data"), ("w.bin", "out.onnx.data")])
@pytest.mark.parametrize("changed", [True, False])
def test_external_data_gets_a_file_of_its_own(tmp_path, location, written, changed):
    original, output = external(tmp_path, location), tmp_path / "out.onnx"
    before = [path.read_bytes() for path in original.files]
    original.save(rewritten(original.draft, "clamp", ["y"]), output) if changed else original.copy_to(output)
    assert [path.read_bytes() for path in original.files] == before
    assert {path.name for path in tmp_path.iterdir()} == {"model.onnx", location, "out.onnx", written}
    assert output.stat().st_size < 2000
    del original
    gc.collect()  # Windows cannot rename a mapped file
    (tmp_path / location).rename(tmp_path / "gone")
    np.testing.assert_allclose(on_cpu(output, FEEDS)[0], on_cpu(small(), FEEDS)[0], atol=1e-6)


@pytest.mark.parametrize("name", ["model.onnx", "out.onnx.data", "out.onnx", "link.onnx"])
def test_the_original_is_never_overwritten(tmp_path, name):
    original = external(tmp_path, "out.onnx.data")
    (tmp_path / "link.onnx").hardlink_to(original.path)
    with pytest.raises(OrtdiffError, match="also reads"):
        original.save(original.draft, tmp_path / name)


def test_an_interrupt_leaves_nothing(tmp_path, monkeypatch):
    original = external(tmp_path)

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Draft, "proto", interrupt)
    with pytest.raises(KeyboardInterrupt):
        original.save(original.draft, tmp_path / "out.onnx")
    assert sorted(tmp_path.iterdir()) == original.files


def test_the_data_of_another_model_is_never_overwritten_but_that_of_an_earlier_run_is(tmp_path):
    original, output = external(tmp_path), tmp_path / "out.onnx"
    for _ in range(2):
        original.save(original.draft, output)
    (tmp_path / "other.onnx").write_bytes(output.read_bytes())
    (tmp_path / "broken.onnx").write_bytes(b"\xff" * 9)
    with pytest.raises(OrtdiffError, match=r"other\.onnx reads it"):
        original.copy_to(output)
    for name in ("other.onnx", "out.onnx"):
        (tmp_path / name).unlink()
    with pytest.raises(OrtdiffError, match=r"does not belong to out\.onnx"):
        original.save(original.draft, output)


@pytest.mark.parametrize("is_external", [False, True])
def test_a_weight_keeps_its_doc_string(tmp_path, is_external):
    proto = small()
    proto.graph.initializer[0].doc_string = "trained on Monday"
    original = opened(proto, tmp_path / "model.onnx", save_as_external_data=is_external)
    original.save(applied(original.draft, [Change("float16")]), tmp_path / "out.onnx")
    assert onnx.load(tmp_path / "out.onnx").graph.initializer[0].doc_string == "trained on Monday"
