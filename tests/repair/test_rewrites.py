"""Each rewrite against a runtime's defect computes what the node did, at any size and on any values."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from ortdiff.repair.catalogue import rewritten
from ortdiff.repair.draft import Unfit
from ortdiff.repair.versions import lower_opset
from tests.models import model, node, normal
from tests.repair.support import EXTREMES, NONFINITE, assert_same, draft_of, dynamic, on_cpu, ops

MS = {"domain": "com.microsoft"}
X = normal(2, 4, 3, 5)


def gain(*shape, seed=1):
    return normal(*shape, seed=seed)


@st.composite
def windows(draw, op):
    rank = draw(st.integers(1, 2))

    def each(low, high):
        return draw(st.lists(st.integers(low, high), min_size=rank, max_size=rank))

    settings = {"kernel_shape": each(1, 4), "strides": each(1, 3)}
    padding = draw(st.sampled_from(["pads", "pads", "SAME_UPPER", "SAME_LOWER", "VALID"]))
    if padding == "pads":
        settings["pads"] = [draw(st.integers(0, size - 1)) for size in settings["kernel_shape"] * 2]
        settings["dilations"] = each(1, 2)
        if "Pool" in op:
            settings["ceil_mode"] = draw(st.integers(0, 1))
    else:
        settings["auto_pad"] = padding
        assume(all(size >= stride for size, stride in zip(settings["kernel_shape"], settings["strides"], strict=True)))
    if op == "AveragePool":
        settings["count_include_pad"] = draw(st.integers(0, 1))
    if op == "ConvTranspose" and padding == "pads":
        settings["output_padding"] = [draw(st.integers(0, stride - 1)) for stride in settings["strides"]]
    constants = {}
    if "Conv" in op:
        groups = settings["group"] = draw(st.sampled_from([1, 1, 2, 6]))
        channels = (6, 2) if op == "ConvTranspose" else (6, 6 // groups)
        constants = {"w": gain(*channels, *settings["kernel_shape"]), "b": gain(2 * groups if "Tr" in op else 6)}
    feeds = [{"x": normal(batch, 6, *each(8, 12))} for batch in (1, 2, 0)]
    nodes = [node(op, " ".join(["x", *constants]), "y", **settings)]
    opset = 19 if op == "AveragePool" else draw(st.sampled_from([11, 19]))
    return dynamic(model(nodes, feeds[0], None, constants, opset=opset)), feeds


@pytest.mark.parametrize(
    ("op", "rewrite"),
    [
        *(("Conv", rewrite) for rewrite in ("explicit-pads", "other-rank", "padded-channels", "conv-by-products")),
        *((op, rewrite) for op in ("MaxPool", "AveragePool") for rewrite in ("explicit-pads", "pool-by-slices")),
        ("MaxPool", "other-rank"),
        ("AveragePool", "exact-mean"),
        ("ConvTranspose", "conv-for-transpose"),
        ("ConvTranspose", "other-rank"),
    ],
)
@given(st.data())
def test_windows(op, rewrite, data):
    proto, feeds = data.draw(windows(op))
    try:
        assert_same(proto, rewrite, *feeds)
    except Unfit:
        assume(False)


def test_conv_transpose_to_a_stated_shape():
    transpose = node("ConvTranspose", "x w", "y", strides=[2, 3], output_shape=[6, 16], kernel_shape=[3, 3])
    assert_same(model([transpose], {"x": X}, None, {"w": gain(4, 2, 3, 3)}), "conv-for-transpose", {"x": X})


ROWS, TOKENS = normal(3, 8), normal(2, 3, 8)
LEVELS = np.random.default_rng(0).integers(0, 256, (4, 6), np.uint8)
PACKED = {"w": np.random.default_rng(0).integers(0, 256, (4, 2, 8), np.uint8), "s": gain(8)}
NBITS = {"K": 24, "N": 4, "bits": 4, "block_size": 16, **MS}
TABLES = {"p": np.array([[0, 2, 1], [3, 1, 1]]), "c": gain(4, 2), "s": gain(4, 2, seed=2)}
ATTENTION = {"k": gain(2, 3, 8), "v": gain(2, 3, 8, seed=2)}
CHANNELS = {"g": gain(4), "b": gain(4, seed=2)}

CASES = [
    ("clamp", "Tanh", 100 * X, {}, {}, 17),
    ("clamp", "Sigmoid", 100 * X, {}, {}, 10),
    ("clamp", "Erf", 4 * X, {}, {}, 17),
    *(("formula", op, 4 * X, {}, {}, 17) for op in ("Tanh", "Sigmoid", "LeakyRelu", "HardSigmoid", "Softplus")),
    *(("formula", op, X, {}, {}, 17) for op in ("GlobalAveragePool", "GlobalMaxPool")),
    *(("formula", op, 2 * X, {}, MS, 17) for op in ("Gelu", "FastGelu", "QuickGelu")),
    ("formula", "BiasGelu", X, {"b": gain(5)}, MS, 17),
    ("formula", "Gelu", X, {}, {"approximate": "tanh"}, 20),
    ("formula", "PRelu", X, {"a": gain(4, 1, 1)}, {}, 17),
    *(("formula", "Pow", abs(X) + 1, {"e": np.float32(power)}, {}, 17) for power in (0.5, -0.5, 1, 3, -2)),
    *(
        (rewrite, op, X, {}, {"axis": 1}, opset)
        for rewrite in ("formula", "other-rank")
        for op in ("Softmax", "LogSoftmax")
        for opset in (12, 18)
    ),
    ("formula", "Gemm", ROWS, {"w": gain(2, 3), "c": gain(2)}, {"transA": 1, "transB": 1, "beta": 2.0}, 17),
    ("lookup", "Slice", X, {"s": [-1, 1], "e": [-9, 3], "a": [3, 1], "t": [-2, 1]}, {}, 17),
    *(("formula", "DepthToSpace", X, {}, {"blocksize": 2, "mode": mode}, 17) for mode in ("DCR", "CRD")),
    *(("formula", "RotaryEmbedding", TOKENS, TABLES, {"interleaved": woven, **MS}, 17) for woven in (0, 1)),
    ("formula", "RotaryEmbedding", normal(2, 5, 3, 4), TABLES | {"p": np.array([1])}, MS, 17),
    *(("function-body", op, X, {}, {}, 18) for op in ("HardSwish", "Elu", "Selu", "ReduceL2", "Softsign")),
    ("function-body", "RMSNormalization", X, {"g": gain(5)}, {}, 23),
    ("two-pass", "LayerNormalization", X, {"g": gain(3, 5), "b": gain(3, 5)}, {"axis": 2}, 17),
    ("two-pass", "RMSNormalization", X, {"g": gain(5)}, {}, 23),
    ("two-pass", "InstanceNormalization", X, CHANNELS, {}, 17),
    ("two-pass", "GroupNormalization", X, CHANNELS, {"num_groups": 2}, 21),
    ("two-pass", "BatchNormalization", X, CHANNELS | {"m": gain(4), "v": abs(gain(4))}, {}, 17),
    ("two-pass", "SkipLayerNormalization", TOKENS, {"s": -TOKENS[::-1], "g": gain(8), "b": gain(8)}, MS, 17),
    ("two-pass", "SkipSimplifiedLayerNormalization", TOKENS, {"s": TOKENS, "g": gain(8), "b": gain(8)}, MS, 17),
    ("other-rank", "MatMul", X, {"w": gain(5, 2)}, {}, 17),
    ("other-rank", "MatMul", X, {"w": gain(5)}, {}, 17),
    ("other-rank", "MatMul", normal(3), {"w": gain(2, 3, 4)}, {}, 17),
    ("other-rank", "ReduceMax", X, {}, {"axes": [0, -2], "keepdims": 0}, 17),
    ("other-rank", "ReduceSum", X, {"a": [1]}, {}, 17),
    ("other-rank", "ReduceMean", X, {}, {"keepdims": 0}, 18),
    ("other-rank", "Transpose", X, {}, {"perm": [3, 1, 0, 2]}, 17),
    ("other-rank", "Resize", ROWS, {"_": None, "s": np.float32([2, 1.5])}, {"mode": "linear"}, 17),
    ("explicit-broadcasts", "Sub", X, {"b": gain(2, 1, 4, 1, 1)}, {}, 17),
    ("explicit-broadcasts", "MatMul", X, {"w": gain(3, 1, 1, 5, 2)}, {}, 17),
    ("explicit-broadcasts", "Gemm", ROWS, {"w": gain(8, 2), "c": gain(2)}, {}, 17),
    ("dequantize-by-arithmetic", "DequantizeLinear", LEVELS, {"s": np.float32(0.1), "z": np.uint8(128)}, {}, 17),
    ("dequantize-by-arithmetic", "DequantizeLinear", LEVELS, {"s": gain(4), "z": LEVELS[:, 0]}, {"axis": 0}, 17),
    ("dequantize-by-arithmetic", "DequantizeLinear", LEVELS, {"s": gain(4, 2)}, {"block_size": 4}, 21),
    ("unpacked-weights", "MatMulNBits", normal(2, 24), PACKED, NBITS, 17),
    ("unpacked-weights", "MatMulNBits", normal(2, 24), PACKED | {"z": LEVELS[:, 0]}, NBITS, 17),
    ("attention-by-products", "MultiHeadAttention", TOKENS, ATTENTION, {"num_heads": 2, "unidirectional": 1, **MS}, 17),
    (
        "attention-by-products",
        "MultiHeadAttention",
        TOKENS,
        ATTENTION | {"b": gain(24), "m": np.int32([[1, 1, 0], [1, 0, 0]]), "a": gain(1, 1, 3, 3)},
        {"num_heads": 2, **MS},
        17,
    ),
    *((rewrite, "Tanh", X, {}, {}, 17) for rewrite in ("unfuse", "copy-inputs")),
    ("float32", "Tanh", X.astype(np.float16), {}, {}, 17),
    ("formula", "Mish", 30 * X, {}, {}, 18),
    ("lookup", "Transpose", X, {}, {}, 12),
    ("other-rank", "Transpose", X, {}, {"perm": [2, 0, 3, 1]}, 11),
    ("explicit-broadcasts", "Where", X > 0, {"a": gain(5), "b": gain(3, 1)}, {}, 17),
    ("lookup", "Pad", X, {"p": [0, 0, 1, 2, 0, 1, 0, 2], "v": np.float32(7)}, {}, 17),
    ("lookup", "Pad", X, {"p": [0, 0, 1, 2, 0, 0, 0, 2]}, {"mode": "reflect"}, 17),
    ("lookup", "Trilu", X, {}, {}, 17),
    ("lookup", "Concat", X, {"b": -X}, {"axis": 2}, 17),
    ("lookup", "Where", X > 0, {"a": gain(5), "b": gain(3, 1)}, {}, 17),
    ("lookup", "ScatterND", ROWS, {"i": [[2], [0]], "u": gain(2, 8)}, {}, 17),
    ("cpu", "Div", np.int32([7, -7]), {"b": np.int32(2)}, {}, 17),
    ("cpu", "Mul", np.int32([2**30 + 1, -3]), {"b": np.int32(5)}, {}, 17),
]


@pytest.mark.parametrize(("rewrite", "op", "x", "constants", "settings", "opset"), CASES, ids=lambda v: str(v)[:12])
def test_one_node(rewrite, op, x, constants, settings, opset):
    stored = {name: value for name, value in constants.items() if name != "_"}
    proto = model([node(op, " ".join(["x", *constants]), "y", **settings)], {"x": x}, None, stored, opset)
    feeds = [{"x": each} for each in variants(x, rewrite, op) if runs(dynamic(proto), {"x": each})]
    assert feeds[0]["x"] is x
    assert_same(proto, rewrite, *feeds, atol=1e-3 if x.dtype == np.float16 else 2e-5)


def variants(x, rewrite, op):
    """Other sizes, and other values. Where a sum mixes them, its order would decide what extreme ones give."""
    yield x
    # The CPU does not check the sizes that these ops' other inputs demand.
    is_bound = op in ("RotaryEmbedding", "Concat", "MultiHeadAttention") or op.startswith("Skip")
    for axis in range(0 if is_bound else x.ndim):
        yield from (x.take(np.arange(size), axis, mode="wrap") for size in (0, 1, 2 * x.shape[axis]))
    if x.dtype.kind == "f":
        yield from (np.zeros_like(x), x * x.dtype.type(1e-40))
        is_mixing = any(word in op for word in ("Norm", "MatMul", "Gemm", "Reduce", "Pool", "Attention", "oftmax"))
        if not is_mixing and op not in ("Resize", "RotaryEmbedding"):
            with np.errstate(over="ignore"):
                yield np.resize(np.concatenate([NONFINITE, EXTREMES]), x.shape).astype(x.dtype)
        elif "oftmax" in op:
            yield from (x * 1e30, np.where(x > 1, -np.inf, x))


def runs(proto, feeds):
    try:
        return on_cpu(proto, feeds)
    except Exception:  # ONNX Runtime's errors share no base class
        return None


@pytest.mark.parametrize("sizes", [(0, 3), (2, 0), (0, 0)])
@pytest.mark.parametrize("opset", [12, 17])
def test_the_first_step_has_an_empty_cache(sizes, opset):
    feeds = {"past": normal(2, sizes[0], 4), "new": normal(2, sizes[1], 4)}
    assert_same(dynamic(model([node("Concat", "past new", "y", axis=1)], feeds, opset=opset)), "lookup", feeds)


def test_two_passes_keep_the_variance_and_are_not_fused_again():
    x = normal(4, 16) + 1000
    proto = model([node("LayerNormalization", "x g", "y")], {"x": x}, None, {"g": np.ones(16, np.float32)})
    exact = (x - x.mean(1, np.float64, keepdims=True)) / x.std(1, np.float64, keepdims=True)
    draft = rewritten(draft_of(proto), "two-pass", ["y"])
    assert "Pow" not in ops(draft)
    np.testing.assert_allclose(on_cpu(draft, {"x": x}, optimised=True)[0], exact, atol=3e-4)


@pytest.mark.parametrize("count", [8, 12, 50])
@pytest.mark.parametrize("opset", [11, 13, 18])
def test_stages_bind_at_most_eight_buffers(count, opset):
    parts = [f"p{number}" for number in range(count)]
    split = node("Split", "x", " ".join(parts), "split", axis=1, **({"num_outputs": count} if opset == 18 else {}))
    feeds = {"x": normal(2, 3 * count)}
    proto = model([split, node("Concat", " ".join(parts[::-1]), "y", axis=1)], feeds, opset=opset)
    others = [] if opset == 11 else [{"x": normal(1, 5 * count - (opset == 18))}]
    proto = assert_same(dynamic(proto) if others else proto, "stages", feeds, *others, name="split").proto({})
    draft = assert_same(proto, "stages", feeds, *others)
    assert max(max(len(node.inputs), len(node.outputs)) for node in draft.model.graph) <= 7
    assert_same(proto, "formula", feeds, *others, name="split/Split")


@pytest.mark.parametrize(
    ("rewrite", "op"), [("cpu", "Tanh"), ("function-body", "Softplus"), ("function-body", "ReduceLogSumExp")]
)
def test_what_needs_float64_or_would_overflow_is_refused(rewrite, op):
    with pytest.raises(Unfit):
        rewritten(draft_of(model([node(op, "x", "y")], {"x": X}, opset=18)), rewrite, ["y"])


def test_a_lower_opset_spells_out_the_ops_that_it_lacks():
    nodes = [node("RMSNormalization", "x g", "a"), node("Gelu", "a", "b"), node("Cast", "b", "y", to=1, saturate=1)]
    proto = model(nodes, {"x": X}, None, {"g": gain(5)}, opset=23)
    draft = draft_of(proto)
    assert lower_opset(draft, 18) == ["a", "b"]
    assert (draft.opset, draft.model.ir_version) == (18, 8)
    np.testing.assert_allclose(on_cpu(draft, {"x": X})[0], on_cpu(proto, {"x": X})[0], atol=1e-5)


@pytest.mark.parametrize("opset", [11, 17])
def test_a_flat_upload(opset):
    feeds = [{"n": np.arange(rows * 3).reshape(rows, 3, 1)} for rows in (2, 0)]
    nodes = [node("Cast", "n", "f", to=1), node("Div", "f d", "y")]
    assert_same(dynamic(model(nodes, feeds[0], None, {"d": gain(4)}, opset)), "flat-upload", *feeds)
