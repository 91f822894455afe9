"""What a tensor is comes from the graph, and not from its name or its size."""

import numpy as np
import pytest
from onnx import TensorProto

from ortdiff.judge.axes import Axes
from ortdiff.model.load import load_model
from ortdiff.observe.cpu import ModelCpu
from tests.models import graph, model, node, normal
from tests.standards import standard
from tests.tampering import case

INTS = {
    "zero": [0],
    "one": [1],
    "two": [2],
    "three": [3],
    "last": [-1],
    "far": [-9],
    "flat": [3, 9],
    "split": [3, 3, 1, 3],
}
CONSTANTS = {name: np.int64(value) for name, value in INTS.items()} | {
    "w": normal(3, 3, seed=1),
    "filter": normal(3, 3, 1, seed=2),
    "k": np.float32(300),
    "at": np.int64([[2, 0, 1], [1, 1, 0], [0, 2, 2]]),
    "cells": np.int64([[2], [0], [1]]),
    "pads": np.int64([0, 1, 0, 0, -1, 0]),
}


def parsed(text):
    """Nodes as `output=Op:input,input:attribute=value`, space-separated."""
    for word in text.split():
        outputs, _, rest = word.partition("=")
        op, inputs, *attributes = rest.split(":")
        values = {key: eval(value) for key, value in (each.split("=") for each in attributes)}
        yield node(op, inputs.replace(",", " "), outputs.replace(",", " "), **values)


def built(text, x, outputs=None, opset=17):
    return case(*parsed(text), x=x, outputs=outputs, opset=opset, **CONSTANTS)


@pytest.mark.parametrize(
    ("text", "sources"),
    [
        ("y=Add:w,x", [0, 1, 2]),
        ("y=Softmax:x", [0, 1, 2]),
        ("y=Transpose:x", [2, 1, 0]),
        ("y=Transpose:x:perm=[1,2,0]", [1, 2, 0]),
        ("y=Reshape:x,flat", [0, None]),
        ("y=Reshape:x,split", [0, 1, None, 2]),
        ("f=Flatten:x:axis=2 g=Gemm:f,w y=Reshape:g,split", [0, 1, None, None]),
        ("f=Flatten:x:axis=2 t=Transpose:f g=Relu:t y=Reshape:g,split", [2, None, None, None]),
        ("y=MatMul:x,w", [0, 1, None]),
        ("y=MatMul:w,x", [0, None, 2]),
        ("y=Conv:x,filter", [0, None, 2]),
        ("y=Gather:x,at:axis=1", [0, None, None, 2]),
        ("y=GatherND:x,cells", [None, 1, 2]),
        ("i=Expand:at,three j=Unsqueeze:i,zero y=GatherElements:x,j:axis=2", [None, 1, None]),
        ("y=ReduceSum:x,one:keepdims=0", [0, 2]),
        ("y=ReduceMax:x:axes=[-3]:keepdims=0", [1, 2]),
        ("y=ReduceMax:x:axes=[1]", [0, None, 2]),
        ("y=ArgMax:x:axis=1:keepdims=0", [0, 2]),
        ("y,i=TopK:x,three:axis=1", [0, None, 2]),
        ("y=Slice:x,last,far,one,last", [0, None, 2]),
        ("y=Slice:x,one,three,two", [0, 1, None]),
        ("y=Slice:x,zero,three,one", [0, 1, 2]),
        ("y=Pad:x,pads", [0, None, 2]),
        ("a=Slice:x,one,three,one b=Slice:x,zero,one,one y=Concat:a,b:axis=1", [0, None, 2]),
        ("y=Einsum:x:equation='abc->cba'", [None, None, None]),
    ],
)
def test_axes_are_followed_through_an_op_only_where_it_keeps_their_order(text, sources):
    """Every axis is as long as every other, so no size gives it away."""
    proto, feeds = built(text, normal(3, 3, 3), "y")
    loaded = load_model(proto)
    axes, values = Axes(loaded, feeds), {**loaded.constants, **feeds}
    for each in ModelCpu(loaded).each(loaded.graph.nodes, values):
        axes.note(each, values)
    assert [dict(axes.behind(("y", axis))).get("x") for axis in range(len(sources))] == sources


def told(text, shape=(3, 3, 3), name="y", x=None):
    proto, feeds = built(text.replace("y=", f"{name}="), normal(*shape) if x is None else x, name)
    output = standard(proto, feeds).outputs[name]
    rank = output.expected.ndim
    return " ".join(f"{p.source or ''}/{p.holds}{p.classes}{p.index(rank).replace(' ', '')}" for p in output.parts)


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("y=Softmax:x:axis=1", "/probabilities-2"),
        ("s=Softmax:x:axis=0 t=Transpose:s y=Cast:t:to=10", "/probabilities-1"),
        ("y=LogSoftmax:x:axis=1", "/log-probabilities-2"),
        ("s=Softmax:x y=Log:s", "/log-probabilities-1"),
        ("e=Exp:x n=ReduceSum:e,one y=Div:e,n", "norm/probabilities-2"),
        ("s=Softmax:x y=Slice:s,one,three,two", "sigmoid/values-1"),
        ("s=Softmax:x y=Mul:s,k", "norm/values-1"),
        ("c=Conv:x,filter y=Sigmoid:c", "sigmoid/values-2"),
        ("c=Conv:x,filter r=Relu:c y=Div:r,k", "product/values-2"),
        ("m=MatMul:x,w y=Add:k,m", "product/values-1"),
        ("m=MatMul:x,w y=Div:m,x", "norm/values-1"),
        ("m=MatMul:x,w y=Tanh:m", "norm/values-1"),
        ("y=Abs:x", "/values-1"),
        ("c=Conv:x,filter y=Transpose:c:perm=[1,0,2]", "product/values-3"),
        ("c=Conv:x,filter y=Flatten:c", "product/values-1"),
        ("y=Greater:x,w", "/values-1"),
        ("y=Gather:w,at", "/values-1"),
        ("y=ArgMax:x", "/classes-1"),
        ("s=Softmax:x v,y=TopK:s,two", "/classes-1"),
        ("s=Softmax:x y,i=TopK:s,two", "sigmoid/values-1"),
        ("m=Mul:x,k y=Cast:m:to=7", "/whole-numbers-1"),
        ("m=Mul:x,k y=Cast:m:to=5", "/values-1"),
        ("i=Cast:x:to=7 j=Abs:i y=Cast:j:to=1", "/whole-numbers-1"),
        ("i=Cast:x:to=7 j=Abs:i y=Cast:j:to=2", "/values-1"),
        ("n=Neg:x y=Concat:x,n:axis=1", "/values-1"),
        ("b=Mul:x,k y=Concat:b,b,x:axis=1", "/values-1[:,0:6,:] /values-1[:,6:9,:]"),
        (
            "b=Mul:x,k c=Concat:b,x:axis=1 t=Transpose:c:perm=[0,2,1] y=Gather:t,at",
            "/values-1[:,:,:,0:3] /values-1[:,:,:,3:6]",
        ),
        ("s=Sigmoid:x y=Concat:x,s:axis=2", "/values-1[:,:,0:3] sigmoid/values-1[:,:,3:6]"),
        ("s=Sigmoid:x c=Concat:x,s:axis=2 y=Mul:c,k", "/values-1[:,:,0:3] /values-1[:,:,3:6]"),
        ("s=Sigmoid:x c=Concat:x,s:axis=2 y=Concat:c,c:axis=1", "/values-1[:,:,0:3] sigmoid/values-1[:,:,3:6]"),
        ("s=Softmax:x y=Concat:s,s:axis=1", "/probabilities-1"),
        ("s=Softmax:x y=Concat:s,s:axis=2", "/probabilities-1[:,:,0:3] /probabilities-1[:,:,3:6]"),
        ("s=Sigmoid:x c=Concat:s,s:axis=2 y=Flatten:c", "sigmoid/values-1"),
        ("s=Sigmoid:x c=Concat:s,x:axis=2 y=Flatten:c", "/values-1"),
        ("e=Slice:x,zero,zero,one s=Softmax:x y=Concat:e,s:axis=1", "/probabilities-1"),
        ("e=Slice:x,zero,zero,one y=Concat:e,e:axis=1", "/values-1"),
    ],
)
def test_what_an_output_holds(text, parts):
    assert told(text) == parts


@pytest.mark.parametrize(("factor", "count"), [(3, 1), (5, 2)])
def test_a_part_has_a_scale_of_its_own_if_it_is_several_times_smaller(factor, count):
    proto, feeds = case(node("Mul", "x k", "b"), node("Concat", "b x", "y", axis=0), x=normal(9), k=np.float32(factor))
    assert len(standard(proto, feeds).outputs["y"].parts) == count


@pytest.mark.parametrize(
    ("text", "name", "x", "parts"),
    [
        ("y=Neg:x", "pred_Logits", normal(3, 3), "/logits-1"),
        ("y=Neg:x", "logits", normal(3, 1), "/values-1"),
        ("y=Neg:x", "logit", normal(), "/values-1"),
        ("y=Softmax:x", "logits", normal(3, 3), "/probabilities-1"),
        ("y=Sigmoid:x", "logits", normal(3, 3), "sigmoid/scores-1"),
        ("f=Slice:filter,zero,one y=Conv:x,f", "logits", normal(2, 3, 5), "product/values-2"),
        ("y=Abs:x", "y", np.float32([[0.4, 0.605]]), "/values-1"),
        ("y=Abs:x", "y", np.float32([[0.4, 0.6005]]), "/probabilities-1"),
        ("y=Abs:x", "y", np.float32([[1], [1]]), "/values-1"),
        ("y=Neg:x", "y", np.float32([[-1.5, 0.5]]), "/values-1"),
        ("y=Neg:x", "waveform", normal(1, 1024), "/audio-1"),
        ("y=Neg:x", "waveform", normal(1, 1023), "/values-1"),
        ("y=Neg:x", "y", normal(8, 4096) / 9, "/audio-1"),
        *(
            ("y=Neg:x", "y", x, "/values-1")
            for x in (normal(9, 4096) / 9, normal(4095) / 9, normal(4096), abs(normal(4096)) / 9)
        ),
    ],
)
def test_a_name_and_the_values_tell_only_what_the_graph_leaves_open(text, name, x, parts):
    assert told(text, name=name, x=x) == parts


def test_the_branch_that_ran_tells():
    branches = {
        "then_branch": graph([node("Softmax", "x", "t")], {}),
        "else_branch": graph([node("Sigmoid", "x", "e")], {}),
    }
    for taken, holds in ((True, "probabilities"), (False, "values")):
        proto, feeds = case(node("If", "c", "y", **branches), x=normal(2, 3), c=np.array(taken))
        assert standard(proto, feeds).outputs["y"].parts[0].holds == holds


MASK = np.int64([[1, 1, 1, 1], [1, 1, 0, 0]])
ATTENTION = (
    "h=Gather:table,ids new=Unsqueeze:h,one key={keys} t=Transpose:key:perm=[0,1,3,2] q=MatMul:new,t "
    "m=Cast:{mask}:to=1 n=Sub:m,unit u=Unsqueeze:n,middle bias=Mul:u,huge a=Add:q,bias p=Softmax:a o=MatMul:p,key "
    "hidden=Squeeze:o,one across=Transpose:hidden:perm=[2,0,1] pooled=ReduceMean:hidden:axes=[1]:keepdims=0 "
    "labels=ArgMax:hidden:axis=2 representation=Tanh:hidden"
)


def attention(
    mask=MASK, name="attention_mask", past=0, huge=1e4, outputs="hidden across pooled labels p key representation"
):
    """The hidden size is the number of tokens."""
    feeds = {"ids": np.arange(2 * (4 - past)).reshape(2, -1)[: len(mask)], name: mask}
    feeds |= {"past": normal(len(mask), 1, past, 4)} if past else {}
    constants = {
        "table": normal(8, 4),
        "unit": np.float32(1),
        "huge": np.float32(huge),
        "middle": np.int64([1, 2]),
        **CONSTANTS,
    }
    nodes = parsed(ATTENTION.format(mask=name, keys="Concat:past,new:axis=2" if past else "Identity:new"))
    return standard(model(list(nodes), feeds, outputs, constants), feeds).outputs


def test_padding_is_followed_from_the_attention_to_whichever_axes_hold_the_tokens():
    outputs, padded = attention(), MASK == 0
    expected = {"hidden": padded[:, :, None], "across": padded[None], "key": padded[:, None, :, None]}
    expected["p"] = padded[:, None, :, None] | padded[:, None, None]
    for name, where in expected.items():
        assert np.array_equal(outputs[name].ignored, np.broadcast_to(where, outputs[name].expected.shape))
    assert outputs["pooled"].ignored is outputs["labels"].ignored is None
    assert attention(MASK[1:])["hidden"].ignored.any(-1).tolist() == [[False, False, True, True]]


def test_with_a_cache_the_new_tokens_are_the_last():
    mask = np.int64([[0, 1, 1, 1], [0, 0, 0, 1]])
    outputs = attention(mask, past=2)
    assert np.array_equal(outputs["hidden"].ignored.any(-1), mask[:, 2:] == 0)
    assert np.array_equal(outputs["key"].ignored.any((1, 3)), mask == 0)
    assert attention(mask[[0, 0]], past=2)["hidden"].ignored is None


@pytest.mark.parametrize("options", [{"huge": 0}, {"huge": -1e4}, {"name": "types"}, {"mask": MASK * [1, 2, 1, 1]}])
def test_nothing_is_padding_unless_the_mask_keeps_it_from_the_attention(options):
    assert attention(**options)["hidden"].ignored is None


@pytest.mark.parametrize(("told_of", "is_padded"), [("lengths", True), ("full", False)])
def test_a_fused_attention_pads_by_the_mask_that_it_is_told_of(told_of, is_padded):
    feeds = {"x": normal(2, 4, 8), "attention_mask": MASK}
    nodes = [node("Cast", "attention_mask", "lengths", to=TensorProto.INT32)]
    nodes += [node("MultiHeadAttention", f"x x x _ {told_of}", "y key value", domain="com.microsoft", num_heads=2)]
    outputs = standard(model(nodes, feeds, "y key", {"full": np.ones((2, 4), np.int32)}), feeds).outputs
    assert (outputs["key"].cache_of, outputs["y"].cache_of) == (["y"], None)
    for name, others in (("y", 2), ("key", (1, 3))):
        ignored = outputs[name].ignored
        assert np.array_equal(ignored.any(others), MASK == 0) if is_padded else ignored is None


@pytest.mark.parametrize("past", [0, 2])
def test_a_cache_extends_an_input_or_is_what_an_attention_reads(past):
    outputs = attention(past=past, outputs="hidden key representation p")
    assert [output.cache_of for output in outputs.values()] == [None, ["hidden", "representation", "p"], None, None]


@pytest.mark.parametrize(
    ("text", "shape", "is_cache"),
    [
        ("c=Cast:x:to=1 n=Neg:x j=Concat:c,n:axis=1 y=Identity:j", (3, 3, 3), True),
        ("n=Neg:x y=ScatterND:x,cells,n", (3, 3, 3), True),
        ("n=Neg:x y=Concat:x,n:axis=1", (3, 3), False),
        ("n=Neg:x y=Concat:n,n:axis=1", (3, 3, 3), False),
        ("y=Neg:x", (3, 3, 3), False),
        ("y=Neg:x r=Relu:x o=MatMul:r,y", (1, 3, 3, 3), False),
        ("y=Neg:x r=Softmax:x o=MatMul:r,y", (3, 3, 3), False),
    ],
)
def test_no_name_makes_a_cache(text, shape, is_cache):
    proto, feeds = built(text.replace("y=", "present=").replace(",y", ",present"), normal(*shape), "present")
    assert (standard(proto, feeds).outputs["present"].cache_of is not None) == is_cache


def test_the_encoders_padding_is_not_the_decoders_though_both_are_as_long():
    text = (
        "t=Transpose:x:perm=[0,2,1] q=MatMul:x,t a=Add:q,causal p=Softmax:a h=MatMul:p,x "
        "keys=Transpose:encoded:perm=[0,2,1] r=MatMul:h,keys m=Cast:encoder_attention_mask:to=1 l=Log:m "
        "u=Unsqueeze:l,one b=Add:r,u s=Softmax:b y=MatMul:s,encoded"
    )
    feeds = {"x": normal(2, 4, 4), "encoded": normal(2, 4, 4, seed=1), "encoder_attention_mask": MASK}
    constants = {"causal": np.triu(np.full((4, 4), -np.inf, np.float32), 1), **CONSTANTS}
    outputs = standard(model(list(parsed(text)), feeds, "y keys", constants), feeds).outputs
    assert outputs["y"].ignored is None
    assert np.array_equal(outputs["keys"].ignored.any(1), MASK == 0)


@pytest.mark.parametrize("shape", [(2, 4), (2, 1, 3), (3, 1, 4)])
def test_a_softmax_over_something_else_proves_no_mask(shape):
    feeds = {"x": normal(*shape), "attention_mask": MASK, "input_mask": MASK[0]}
    nodes = parsed("m=Cast:attention_mask:to=1 t=ReduceSum:m:keepdims=0 a=Mul:x,t y=Softmax:a")
    assert standard(model(list(nodes), feeds), feeds).outputs["y"].ignored is None


def test_a_product_with_the_mask_proves_no_padding():
    """In inpainting, what the mask leaves out is what the model is for."""
    feeds = {"x": normal(2, 1, 4), "input_mask": MASK}
    nodes = parsed("m=Cast:input_mask:to=1 u=Unsqueeze:m,one y=Mul:x,u")
    assert standard(model(list(nodes), feeds, None, CONSTANTS), feeds).outputs["y"].ignored is None


def test_an_old_softmax_normalises_from_its_second_axis():
    proto, feeds = case(node("Softmax", "x", "y"), x=normal(2, 5, 1), opset=11)
    assert standard(proto, feeds).outputs["y"].parts[0].classes == -2


def test_a_sequence_has_no_parts_and_a_part_is_no_audio():
    proto, feeds = case(node("SequenceConstruct", "x", "y"), x=normal(3))
    assert len(standard(proto, feeds).outputs["y"].parts) == 1
    assert "audio" not in told("s=Sigmoid:x y=Concat:x,s:axis=0", name="wave", x=normal(1, 1024))
