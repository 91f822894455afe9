import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from ortdiff.repair.edit import FLOAT16, FLOAT32
from ortdiff.repair.float16 import narrow
from ortdiff.repair.float32 import widen
from ortdiff.repair.positions import position_nodes
from tests.models import graph, model, node, normal
from tests.repair.support import draft_of, on_cpu, ops

HALF, FULL = {"to": TensorProto.FLOAT16}, {"to": TensorProto.FLOAT}
X = normal(2, 80)
WEIGHT = normal(80, 80, seed=1)


def computes_in(draft):
    nodes = draft.model.graph.all_nodes()
    return {n.name: n.outputs[0].dtype.bitwidth for n in nodes if n.op_type not in ("Cast", "Constant")}


def typed(proto, dtype):
    for output in proto.graph.output:
        output.type.CopyFrom(helper.make_tensor_type_proto(dtype, None))
    return proto


def assert_valid(draft):
    onnx.shape_inference.infer_shapes(draft.proto({}), check_type=True, strict_mode=True)


def test_an_island_has_no_round_trip_and_its_weights_stay_float16():
    nodes = [
        node("Cast", "x", "h", **HALF),
        node("MatMul", "h w", "first"),
        node("MatMul", "first w", "second"),
        node("Cast", "second", "same", **HALF),
        node("Transpose", "same", "turned"),
        node("Mul", "turned turned", "square"),
        node("Sqrt", "square", "root"),
        node("Neg", "root", "last"),
        node("Cast", "last", "y", **FULL),
    ]
    draft = draft_of(typed(model(nodes, {"x": X}, None, {"w": WEIGHT.astype(np.float16)}), TensorProto.FLOAT))
    assert widen(draft, ["second", "square", "root"]) == ["second", "turned", "square", "root"]
    assert " ".join(ops(draft)) == "Cast MatMul Cast Cast MatMul Transpose Mul Sqrt Cast Neg Cast"
    assert [tensor.data_type for tensor in draft.proto({}).graph.initializer] == [TensorProto.FLOAT16]
    assert_valid(draft)
    np.testing.assert_allclose(on_cpu(draft, {"x": X})[0], -np.abs(X @ WEIGHT @ WEIGHT).T, atol=0.3)


def test_an_island_at_the_edge_reads_and_returns_float32_directly():
    nodes = [node("Cast", "x", "h", **HALF), node("Mul", "h h", "square"), node("Cast", "square", "y", **FULL)]
    draft = draft_of(model(nodes, {"x": X}))
    widen(draft, ["square"])
    assert ops(draft) == ["Mul", "Cast"]
    np.testing.assert_array_equal(on_cpu(draft, {"x": 1000 * X})[0], (1000 * X) ** 2)


def test_float16_inputs_and_outputs_keep_their_names_and_types():
    feeds = {"x": X.astype(np.float16)}
    draft = draft_of(typed(model([node("Exp", "x", "y"), node("Log", "y", "z")], feeds, "y z"), TensorProto.FLOAT16))
    widen(draft, ["y", "z"])
    assert [(value.name, value.dtype) for value in draft.model.graph.outputs] == [("y", FLOAT16), ("z", FLOAT16)]
    assert draft.nodes["z"].inputs[0].producer().op_type == "Exp"
    assert_valid(draft)


def test_quantised_weights_are_untouched():
    feeds = {"x": normal(2, 32).astype(np.float16)}
    product = node("MatMulNBits", "x w s", "p", domain="com.microsoft", K=32, N=4, bits=4, block_size=32)
    constants = {"w": np.full((4, 1, 16), 0x9A, np.uint8), "s": np.ones(4, np.float16)}
    proto = model([product, node("Neg", "p", "y")], feeds, None, constants)
    draft = draft_of(proto)
    widen(draft, ["p"])
    assert [value.dtype.name for value in draft.nodes["p"].inputs] == ["FLOAT", "UINT8", "FLOAT"]
    np.testing.assert_allclose(on_cpu(draft, feeds)[0], on_cpu(proto, feeds)[0], rtol=1e-3)


def merged(x, weight):
    """Both branches use the same names, as in a merged decoder."""

    def branch(op):
        return graph([node("MatMul", "x w", "product"), node(op, "product", "result")], {})

    choice = node("If", "flag", "y", then_branch=branch("Abs"), else_branch=branch("Neg"))
    return model([choice], {"x": x, "flag": np.array(True)}, None, {"w": weight})


@pytest.mark.parametrize("flag", [True, False])
def test_branches(flag):
    feeds = {"x": X, "flag": np.array(flag)}
    proto = merged(X, WEIGHT)
    draft = draft_of(proto)
    assert narrow(draft, ["result"]) == ["result"]
    widths = computes_in(draft)
    assert sorted(widths.values()) == [16, 16, 16, 32, 32]
    assert widths["result"] == widths["y"] == 32
    assert draft.model.graph.initializers["w"].dtype == FLOAT16
    np.testing.assert_allclose(on_cpu(draft, feeds)[0], on_cpu(proto, feeds)[0], atol=0.05)
    widen(draft, list(draft.nodes))
    assert set(computes_in(draft).values()) == {32}
    np.testing.assert_allclose(on_cpu(draft, feeds)[0], on_cpu(proto, feeds)[0], atol=0.05)


def test_a_loop_carries_its_sum_in_float32():
    feeds = {"x": np.float16([1])}
    carried = {"i": np.array(0), "go": np.array(True), "total": feeds["x"]}
    body = graph([node("Identity", "go", "again"), node("Add", "total x", "sum")], carried, "again sum")
    draft = draft_of(model([node("Loop", "count _ x", "y", body=body)], feeds, None, {"count": np.array(3999)}))
    widen(draft, ["sum"])
    (result,) = on_cpu(draft, feeds)
    assert (result.dtype, result.item()) == (np.float16, 4000)


def test_conversion_keeps_what_float16_cannot_hold():
    nodes = [
        node("Mul", "hidden lowest", "mask"),
        node("MatMul", "x w", "scores"),
        node("Add", "scores mask", "masked"),
        node("Softmax", "masked", "shares"),
        node("Add", "shares tiny", "positive"),
        node("Resize", "positive _ scales", "y"),
    ]
    constants = {
        "w": WEIGHT,
        "lowest": np.finfo(np.float32).min,
        "tiny": np.float32(1e-12),
        "scales": np.float32([1, 2]),
    }
    feeds = {"x": X / 10, "hidden": (X > 0).astype(np.float32)}
    proto = model(nodes, feeds, None, constants)
    draft = draft_of(proto)
    assert narrow(draft, []) == ["positive"]
    assert_valid(draft)
    (result,) = on_cpu(draft, feeds)
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, on_cpu(proto, feeds)[0], atol=1e-3)


def test_conversion_leaves_a_node_that_cannot_be_told_its_type():
    proto = model([node("HannWindow", "size", "window"), node("Mul", "x window", "y")], {"x": X}, None, {"size": 80})
    draft = draft_of(proto)
    assert narrow(draft, []) == ["window"]
    np.testing.assert_allclose(on_cpu(draft, {"x": X})[0], on_cpu(proto, {"x": X})[0], atol=5e-3)


def rotary(dtype):
    to = {"to": helper.np_dtype_to_tensor_dtype(np.dtype(dtype))}
    nodes = [
        node("Cast", "attention_mask", "seen", **to),
        node("Gather", "table positions", "embedded"),
        node("Cast", "positions", "place", **to),
        node("Neg", "rates", "backwards"),
        node("Mul", "place backwards", "angle"),
        node("Cos", "angle", "cosine"),
        node("Size", "positions", "size"),
        node("Cast", "size", "count", **to),
        node("Sqrt", "count", "scale"),
        node("Sum", "cosine embedded seen scale", "y"),
    ]
    feeds = {"positions": np.arange(4), "attention_mask": np.ones(4, np.int64)}
    return draft_of(model(nodes, feeds, None, {"rates": np.ones(4, dtype), "table": np.ones(6000, dtype)}))


def test_positions_are_found_without_running_the_model():
    angles = ["place", "backwards", "angle", "cosine"]
    assert position_nodes(rotary(np.float16), FLOAT16, only_deciding=True) == angles
    assert position_nodes(rotary(np.float32), FLOAT32) == [*angles, "count", "scale"]
