import numpy as np
import pytest
from onnx import TensorProto as T
from onnx import helper

import ortdiff
from ortdiff.model.inputs import cache_pairs, load_inputs
from ortdiff.model.load import load_model
from tests.kernels import on_cpu
from tests.models import graph, model, node, normal


def with_inputs(nodes, declared, constants=None):
    proto = model(nodes, {}, constants=constants)
    proto.graph.input.extend(helper.make_tensor_value_info(name, *rest) for name, rest in declared.items())
    return proto


def generated(proto, given=None, **options):
    return load_inputs(load_model(proto), given, **options).sets


ENCODER = with_inputs(
    [node("Reshape", "tokens flat", "ids"), node("Gather", "table ids", "rows"), node("Div", "rows scale_by", "y")],
    {
        "tokens": (T.INT64, ["batch", "length"]),
        "attention_mask": (T.INT64, ["batch", "length"]),
        "input_lengths": (T.INT64, ["batch"]),
        "scale_by": (T.FLOAT, [16]),
    },
    {"table": normal(11, 16), "flat": np.array([-1])},
)


def test_values_suit_their_use():
    (feeds,) = generated(ENCODER)
    batch, length = feeds["tokens"].shape
    assert batch > 1 and length >= 16
    assert set(feeds["tokens"].ravel()) <= set(range(11)) and len(np.unique(feeds["tokens"])) > 5
    assert feeds["attention_mask"].tolist() == [[1] * 24, [1] * 18 + [0] * 6]
    assert feeds["input_lengths"].tolist() == [length] * batch
    assert feeds["scale_by"].min() >= 0.5


def test_the_seed_decides_and_given_inputs_set_the_sizes():
    first, again, other = (generated(ENCODER, seed=seed)[0]["tokens"] for seed in (1, 1, 2))
    assert (first == again).all() and (first != other).any()
    (feeds,) = generated(ENCODER, {"tokens": [[1, 2, 3]]})
    assert feeds["attention_mask"].shape == (1, 3) and feeds["input_lengths"].tolist() == [3]


def test_dimensions_by_name_or_position():
    assert generated(ENCODER, dims={"length": 5, "batch": 3})[0]["tokens"].shape == (3, 5)
    unnamed = with_inputs([node("Relu", "x", "y")], {"x": (T.FLOAT, [None, -1])})
    assert generated(unnamed, dims={"x:0": 3, "x:1": 7})[0]["x"].shape == (3, 7)
    with pytest.raises(ortdiff.OrtdiffError, match="closest is 'length'"):
        generated(ENCODER, dims={"lenght": 5})


@pytest.mark.parametrize(("shape", "message"), [([2**20, 2**20], "beyond the limit"), (None, "no declared shape")])
def test_what_cannot_be_generated(shape, message):
    with pytest.raises(ortdiff.OrtdiffError, match=message):
        generated(with_inputs([node("Relu", "x", "y")], {"x": (T.FLOAT, shape)}))


def test_weights_decide_channels_and_features():
    image = with_inputs([node("Conv", "x w", "y")], {"x": (T.FLOAT, list("nchw"))}, {"w": normal(4, 5, 3, 3)})
    assert generated(image)[0]["x"].shape == (2, 5, 224, 224)
    dense = with_inputs([node("Gemm", "x w", "y", transB=1)], {"x": (T.FLOAT, list("nk"))}, {"w": normal(4, 9)})
    assert generated(dense)[0]["x"].shape == (2, 9)


def merged_decoder(mask_length):
    def branch(tag, keys):
        nodes = [
            node("Gather", "table input_ids", f"{tag}_new"),
            node("Concat", keys.format(f"{tag}_new"), f"{tag}_keys", axis=1),
            node("Einsum", f"{tag}_new {tag}_keys", f"{tag}_scores", equation="bqd,bkd->bqk"),
            node("Cast", "attention_mask", f"{tag}_mask", to=T.FLOAT),
            node("Einsum", f"{tag}_scores {tag}_mask", f"{tag}_y", equation="bqk,bk->bq"),
        ]
        return graph(nodes, {})

    branches = {"then_branch": branch("cached", "past_key_values.0.key {}"), "else_branch": branch("first", "{}")}
    declared = {
        "input_ids": (T.INT64, ["batch_size", "sequence_length"]),
        "attention_mask": (T.INT64, ["batch_size", mask_length]),
        "position_ids": (T.INT64, ["batch_size", "sequence_length"]),
        "past_key_values.0.key": (T.FLOAT, ["batch_size", "past_sequence_length", 8]),
        "use_cache_branch": (T.BOOL, [1]),
    }
    return with_inputs([node("If", "use_cache_branch", "y", **branches)], declared, {"table": normal(50, 8)})


@pytest.mark.parametrize("mask_length", ["past_sequence_length + 1", "total_sequence_length", "sequence_length"])
def test_a_merged_decoder_gets_a_prompt_and_a_cached_step(mask_length):
    prompt, step = generated(merged_decoder(mask_length))
    assert not prompt["use_cache_branch"] and step["use_cache_branch"]
    assert prompt["past_key_values.0.key"].shape[1] == 0 and prompt["input_ids"].shape[1] > 1
    assert prompt["attention_mask"].shape == prompt["input_ids"].shape
    past = step["past_key_values.0.key"].shape[1]
    assert past > 1 and step["attention_mask"].shape[1] == past + 1 and (step["position_ids"] == past).all()


def test_a_tokenizer_output_alone_gives_an_empty_cache():
    (feeds,) = generated(merged_decoder("total"), {"input_ids": [[1, 2, 3]], "attention_mask": [[1, 1, 1]]})
    assert feeds["past_key_values.0.key"].shape == (1, 0, 8) and not feeds["use_cache_branch"]


def test_the_masks_length_is_shared_between_cache_and_tokens():
    (feeds,) = generated(merged_decoder("total"), dims={"total": 40, "past_sequence_length": 37})
    assert (feeds["attention_mask"].shape[1], feeds["input_ids"].shape[1]) == (40, 3) and feeds["use_cache_branch"]


def test_both_branches_of_a_merged_decoder_are_compared_and_the_report_says_what_was_generated():
    report = ortdiff.compare(merged_decoder("past_sequence_length + 1"), target="ort:cpu", config=False)
    assert report.passed and {"cached_y", "first_y"} <= {node.name for node in report.nodes}
    assert any("generated" in note and "input_ids" in note and "below 50" in note for note in report.notes)


def test_generated_inputs_that_the_model_rejects_are_named_as_the_cause():
    proto = with_inputs([node("Add", "x w", "y")], {"x": (T.FLOAT, ["n"])}, {"w": normal(5)})
    with pytest.raises(ortdiff.OrtdiffError, match=r"(?s)generated.*--dim"):
        ortdiff.compare(proto, target="ort:cpu", config=False)


def test_padding_lies_in_the_cache_and_spares_given_tokens():
    prompt, step = generated(merged_decoder("total"))
    assert prompt["attention_mask"][-1].tolist() == [1] * 18 + [0] * 6
    assert step["attention_mask"].tolist() == [[1] * 13, [0] * 3 + [1] * 10]
    assert generated(ENCODER, {"tokens": [[1] * 8]})[0]["attention_mask"].all()


def attention(cache, packed=False):
    """As onnxruntime-genai's model builder writes it: 4 query heads and 2 shared ones, each of size 16."""
    widths = {"q": 128} if packed else {"q": 64, "k": 32, "v": 32}
    operands = f"{'q _ _' if packed else 'q k v'} past_key past_value last count"
    heads = {"num_heads": 4, "kv_num_heads": 2, "domain": "com.microsoft"}
    nodes = [node("MatMul", f"x w{name}", name) for name in widths]
    nodes.append(node("GroupQueryAttention", operands, "y keys values", **heads))
    declared = {"x": (T.FLOAT, ["batch", "seq", 8]), "last": (T.INT32, ["batch"]), "count": (T.INT32, [])}
    declared |= dict.fromkeys(["past_key", "past_value"], (T.FLOAT, ["batch", *cache]))
    return with_inputs(nodes, declared, {f"w{name}": normal(8, width) for name, width in widths.items()})


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    ("cache", "given", "length", "total"),
    [
        (["heads", "past_sequence_length", "kv_cache_dim"], None, 12, 36),
        ([2, "past_sequence_length", 16], {"count": 30, "x": normal(1, 1, 8)}, 29, 30),
        ([2, 9, "kv_cache_dim"], None, 9, 6),
        ([2, 64, 16], {"last": [40]}, 64, 41),
    ],
)
def test_attention_decides_head_sizes_and_lengths(cache, given, length, total, packed):
    proto = attention(cache, packed)
    (feeds,) = generated(proto, given)
    assert feeds["past_key"].shape == (1, 2, length, 16)
    assert (feeds["last"].tolist(), feeds["count"]) == ([total - 1], total)
    assert np.isfinite(on_cpu(proto, feeds)[0]).all()


def test_caches_pair_by_name_or_through_attention():
    assert cache_pairs(load_model(attention([2, 9, 16]))) == {"past_key": "keys", "past_value": "values"}
    names = ["past_key_values.1.key", "past_key_values.10.key", "past_key_values.1.encoder.key"]
    branch = graph([node("Neg", names[0], "present.1.key"), node("Neg", names[1], "present.10.key")], {})
    merged = node("If", "flag", "present.1.key present.10.key", then_branch=branch, else_branch=branch)
    loaded = load_model(with_inputs([merged], {"flag": (T.BOOL, [])} | dict.fromkeys(names, (T.FLOAT, [1]))))
    assert cache_pairs(loaded) == dict(zip(names, loaded.graph.outputs, strict=False))


def test_sets_are_labelled_by_their_files(tmp_path):
    (tmp_path / "other").mkdir()
    for name in ("short.npz", "long.npz", "other/long.npz"):
        np.savez(tmp_path / name, tokens=[[1, 2]], attention_mask=[[1, 1]])
    np.save(tmp_path / "scale_by.npy", np.ones(16))
    sources = [str(tmp_path / name) for name in ("scale_by.npy", "short.npz", "long.npz", "other/long.npz")]
    labels = load_inputs(load_model(ENCODER), [*sources, {"tokens": [[3]]}]).labels
    assert labels == ["short.npz", "long.npz (set 2)", "long.npz (set 3)", "set 4"]
    assert load_inputs(load_model(merged_decoder("total")), None).labels == ["set 1", "set 2"]
