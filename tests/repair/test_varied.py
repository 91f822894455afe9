import numpy as np
from onnx import TensorProto

from ortdiff.hunt.varied import Variations
from ortdiff.model.load import load_model
from tests.models import graph, model, node, normal


def variations(nodes, feeds, dims, constants=None, outputs=None):
    proto = model(nodes, feeds, outputs, constants)
    for value in proto.graph.input:
        for dim, name in zip(value.type.tensor_type.shape.dim, dims.get(value.name, "").split(), strict=False):
            if name != "_":
                dim.dim_param = name
    return Variations(load_model(proto), feeds)


def first_of_each(found, growth=np.inf):
    firsts = (next(iter(attempts), None) for attempts in found.all(growth))
    return {varied.label: varied.feeds for varied in firsts if varied}


def test_an_image_gets_other_sizes_and_magnitudes_but_keeps_its_channels_and_settings():
    feeds = {"x": normal(1, 3, 16, 16), "gain": np.float32([2])}
    nodes = [node("Conv", "x w", "c"), node("Mul", "c gain", "y")]
    found = variations(nodes, feeds, {"x": "n c h w"}, {"w": normal(4, 3, 1, 1)})
    sets = first_of_each(found)
    assert list(sets) == [
        *("h=1, w=1", "x all zero", "x × 4", "x ÷ 64", "x half silent"),
        *("n=2, h=19, w=19", "h=1024, w=1024"),
    ]
    assert {each["gain"].item() for each in sets.values()} == {2}
    assert sets["h=1024, w=1024"]["x"].shape == (1, 3, 1024, 1024)
    np.testing.assert_array_equal(sets["n=2, h=19, w=19"]["x"][1, :, 16:, :16], feeds["x"][0, :, :3])
    assert "h=48, w=48" in first_of_each(found, growth=10)


def test_a_mask_and_positions_follow_the_cache():
    feeds = {
        "input_ids": np.array([[5, 6, 7, 8]]),
        "attention_mask": np.ones((1, 4), np.int64),
        "position_ids": np.array([[0, 1, 2, 3]]),
        "past.key": np.zeros((1, 2, 0, 4), np.float32),
    }
    dims = {"input_ids": "b s", "attention_mask": "b total", "position_ids": "b s", "past.key": "b _ past_length"}
    nodes = [
        node("Gather", "words input_ids", "a"),
        node("Gather", "places position_ids", "b"),
        node("Identity", "past.key", "present.key"),
    ]
    found = variations(nodes, feeds, dims, {"words": normal(50, 2), "places": normal(900, 2)}, "a b present.key")
    assert found.sizes.given == {"b": 1, "s": 4, "past_length": 0}
    later = found.sized({"s": 2, "past_length": 9}).feeds
    assert (later["attention_mask"].shape, later["past.key"].shape) == ((1, 11), (1, 2, 9, 4))
    assert (later["position_ids"].tolist(), later["input_ids"].tolist()) == ([[9, 10]], [[5, 6]])
    made = {"present.key": normal(1, 2, 4, 4)}
    filled = Variations(found._model, feeds, outputs=made).sized({"past_length": 3}).feeds["past.key"]
    np.testing.assert_array_equal(filled, made["present.key"][:, :, :3])
    sets = first_of_each(found)
    assert sets["position_ids far on"]["position_ids"].max() == 899
    assert 0 <= sets["input_ids drawn anew"]["input_ids"].max() < 50
    assert 0 < sets["attention_mask with holes"]["attention_mask"].sum() < 4


def test_a_length_follows_the_dimension_that_it_measures():
    feeds = {"audio": normal(2, 100), "n": np.array([100, 50])}
    found = variations([node("Cast", "n", "y", to=TensorProto.FLOAT)], feeds, {"audio": "b t", "n": "b"})
    assert found.sized({"t": 300}).feeds["n"].tolist() == [300, 150]


def test_the_other_branch_of_a_flag_and_of_a_number():
    branches = {key: graph([node("Neg", "x", key)], {}) for key in ("then_branch", "else_branch")}
    feeds = {"x": normal(2), "flag": np.array(True), "rate": np.array(16000)}
    nodes = [
        node("Equal", "rate low", "is_low"),
        node("And", "is_low flag", "both"),
        node("If", "both", "y", **branches),
    ]
    labels = [varied.label for varied in variations(nodes, feeds, {}, {"low": np.array(8000)}).branches()]
    assert {"flag=False", "rate=8000"} <= set(labels)
