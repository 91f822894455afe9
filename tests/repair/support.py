"""Drafts of tiny models, and plain ONNX Runtime to check them with."""

import numpy as np
import onnx
import onnxruntime as ort

from ortdiff.model.load import load_model
from ortdiff.repair.catalogue import rewritten
from ortdiff.repair.draft import Draft


def draft_of(proto):
    return Draft.of(onnx.ModelProto.FromString(proto.SerializeToString()), load_model(proto))


def on_cpu(source, feeds, optimised=False):
    if isinstance(source, Draft):
        source = source.proto({})
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if not optimised:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    data = source.SerializeToString() if isinstance(source, onnx.ModelProto) else str(source)
    return ort.InferenceSession(data, options, ["CPUExecutionProvider"]).run(None, feeds)


def dynamic(proto):
    for value in proto.graph.input:
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            dim.dim_param = f"{value.name}{axis}"
    return proto


def ops(draft):
    return [node.op_type for node in draft.model.graph.all_nodes() if node.op_type != "Constant"]


EXTREMES = np.float32([0, -0.0, 1e-45, -1e-40, 1.2e-38, 1e-20, 1, -1, 88, -104, 2**24, -1e19, 3.4e38, -3.4e38])
NONFINITE = np.float32([np.inf, -np.inf, np.nan])


def any_floats(count, seed=0):
    """Every exponent is as likely as any other, and the special values come first."""
    bits = np.random.default_rng(seed).integers(0, 2**32, count, np.uint32).view(np.float32)
    return np.concatenate([EXTREMES, NONFINITE, np.where(np.isnan(bits), 0, bits)])


def types_in(draft):
    return {value.dtype.name for value in draft.values() if value.dtype}


def assert_same(proto, rewrite, *feed_sets, name="y", atol=2e-5):
    """Returns the draft in which the node has been rewritten."""
    original = draft_of(proto)
    draft = rewritten(original, rewrite, [name])
    assert draft.proto({}).graph.node != original.proto({}).graph.node
    assert "DOUBLE" not in types_in(draft)
    for feeds in feed_sets:
        for actual, expected in zip(on_cpu(draft, feeds), on_cpu(proto, feeds), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=atol, atol=atol, strict=True)
    return draft
