"""Random values and small sizes for a reproducer. Whether the defect stays is scripted, so nothing runs."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from ortdiff.model.load import load_model
from ortdiff.search.reduce import own_values, reduced
from ortdiff.search.trial import Reproduction, Specimen, with_interface
from tests.models import model, node, normal


def specimen(nodes, feeds, **constants):
    loaded = load_model(model(nodes, feeds, None, constants))
    return Specimen(loaded, loaded.graph.nodes, [feeds], loaded.graph.outputs, "all")


def summed(**feeds):
    return specimen([node("Sum", " ".join(feeds), "y")], feeds)


def tensors(each):
    return {**each.runs[0], **each.piece.constants}


def shapes(each):
    return {name: value.shape for name, value in tensors(each).items()}


def reduce(start, by_values=lambda _: True, by_sizes=lambda _: True):
    """The result, and the specimens that were tried with other values and with other sizes."""
    tried, trials = {False: [], True: []}, SimpleNamespace(count=0)

    def again(each, before, is_resized):
        trials.count += 1
        tried[is_resized].append(each)
        return replace(before, specimen=each) if (by_sizes if is_resized else by_values)(each) else None

    trials.again = again
    return reduced(Reproduction(start, [], {}, None), trials).specimen, tried[False], tried[True]


def never(_):
    return False


def test_parameters_and_empty_tensors_are_not_the_users_values():
    constants = {"four": normal(4), "five": normal(5), "pads": np.arange(8), "nine": np.arange(9)}
    feeds = {"one": normal(1), "none": normal(0)}
    assert own_values(specimen([node("Sum", " ".join([*feeds, *constants]), "y")], feeds, **constants)) == [
        "nine",
        "five",
        "one",
    ]


def test_only_data_and_the_indices_of_a_lookup_become_random():
    feeds = {"floats": normal(9), "bytes": np.int8([1, 9]), "ids": np.array([0, 7]), "lengths": np.array([3, 4])}
    feeds |= {"masked": np.float32([1, -np.inf]), "speed": normal(1), "table": np.arange(9)}
    nodes = [node("Gather", "table ids", "g"), node("Sum", "g floats bytes lengths masked speed", "y")]
    result, by_values, _ = reduce(specimen(nodes, feeds), by_sizes=never)
    assert (result.random, len(by_values)) == ({"floats", "bytes", "ids"}, 1)
    assert [name for name in feeds if tensors(result)[name] is not feeds[name]] == ["floats", "bytes", "ids"]


@pytest.mark.parametrize(("count", "tries"), [(0, 0), (1, 1), (2, 3), (9, 7)])
def test_if_all_cannot_be_random_the_six_largest_are_tried_alone(count, tries):
    start = summed(speed=normal(1), **{f"x{number}": normal(2) for number in range(count)})
    assert len(reduce(start, never)[1]) == tries


def test_a_run_in_which_a_tensor_is_empty_keeps_it():
    start = summed(x=normal(9))
    result = reduce(replace(start, runs=[{"x": normal(0)}, *start.runs]), by_sizes=never)[0]
    assert ([run["x"].size for run in result.runs], result.random) == ([0, 9], {"x"})


@pytest.mark.parametrize(("size", "has_extremes"), [(8, False), (9, True)])
def test_random_values_keep_the_range_and_stay_whole(size, has_extremes):
    values = np.linspace(-40, 40, size).round().astype(np.float32)
    random = tensors(reduce(summed(x=values), by_sizes=never)[0])["x"]
    assert (random == random.round()).all()
    assert abs(random).max() <= 40
    assert (random[:2].tolist() == [40, -40]) == has_extremes
    assert random[2:4].tolist() != [40, -40]
    assert not np.array_equal(tensors(reduce(summed(x=values / 7), by_sizes=never)[0])["x"] % 1, np.zeros(size))


def test_the_figures_of_the_users_values_are_told_to_four_digits():
    values = np.float32([0, 1, 2, 3, 4, 5, 6, 7, 1234.5678])
    assert tensors(reduce(summed(x=values), by_sizes=never)[0])["x"][0] == 1235


def test_sizes_keep_their_remainder_by_eight():
    tried = reduce(summed(x=normal(61)), never, lambda each: shapes(each)["x"][0] > 10)
    assert ([shapes(each)["x"][0] for each in tried[2]], shapes(tried[0])) == ([5, 21, 13], {"x": (13,)})


def test_the_search_ends_after_forty_runs():
    start = summed(**{f"x{size}": normal(size) for size in range(100, 130)})
    _, by_values, by_sizes = reduce(start, never, never)
    assert len(by_values) + len(by_sizes) == 40


def test_axes_of_one_size_shrink_together_or_else_the_first_six_alone():
    start = summed(**{f"x{number}": normal(2, 1) for number in range(8)})
    result, _, tried = reduce(start, never)
    assert (set(shapes(result).values()), len(tried)) == ({(1, 1)}, 1)
    result = reduce(start, never, lambda each: shapes(each)["x7"] == (2, 1))[0]
    assert [shape[0] for shape in shapes(result).values()] == [1] * 6 + [2] * 2
    assert len(reduce(summed(x=normal(2), z=normal(1)), never, never)[2]) == 1


def test_indices_and_shapes_follow_a_size():
    feeds = {"table": normal(50, 1), "ids": np.array([49]), "far": np.array([70]), "none": np.zeros(0, np.int64)}
    nodes = [node("Gather", f"table {name}", f"g{name}") for name in ("ids", "far", "none")]
    nodes += [node("Sum", "gids gfar gnone shape rows floats counts lengths", "y")]
    constants = {"shape": np.array([50]), "rows": np.array([[50]]), "floats": np.float32([50])}
    start = specimen(nodes, feeds, **constants, counts=np.arange(41, 50)[::-1], lengths=np.full(9, 50))
    result = tensors(reduce(start, never, lambda each: shapes(each)["counts"] == (9,) and each.runs[0]["ids"])[0])
    assert result["table"].shape == (2, 1)
    values = [result[name].ravel()[0] for name in ("ids", "far", "shape", "rows", "floats", "counts", "lengths")]
    assert values == [1, 70, 2, 50, 50, 49, 50]


def test_a_shape_does_not_follow_one_tensor_alone():
    start = specimen([node("Sum", "a b shape", "y")], {"a": normal(2), "b": normal(2)}, shape=np.array([2]))
    result = reduce(start, never, lambda each: shapes(each)["b"] == (2,))[0]
    assert (shapes(result)["a"], tensors(result)["shape"].tolist()) == ((1,), [2])


def test_packed_weights_lose_columns_and_nothing_else():
    packed = node("MatMulNBits", "x w scales _ groups bias", "p", domain="com.microsoft", K=64, N=12, bits=4)
    other = node("MatMulNBits", "x w2 scales2", "q", domain="com.microsoft", K=64, N=7, bits=4)
    constants = {"w": np.ones((12, 2, 16), np.uint8), "scales": normal(24), "groups": np.zeros(12, np.int32)}
    constants |= {"bias": normal(12), "w2": np.ones((7, 2, 16), np.uint8), "scales2": normal(14)}
    start = specimen([packed, other, node("Sum", "p q z", "y")], {"x": normal(3, 64), "z": normal(16)}, **constants)
    result = reduce(start, never, lambda each: shapes(each)["w2"][0] == 7)[0]
    assert shapes(result) == shapes(start) | {"x": (1, 64), "w": (1, 2, 16), "scales": (2,), "bias": (1,)}
    assert [[a.i for a in each.attribute_protos] for each in result.nodes[:2]] == [[64, 1, 4], [64, 7, 4]]


def test_columns_stay_while_one_tensor_shrinks_alone():
    packed = node("MatMulNBits", "x w scales", "p", domain="com.microsoft", K=32, N=2, bits=4)
    constants = {"w": np.ones((2, 1, 16), np.uint8), "scales": normal(2)}
    start = specimen([packed, node("Sum", "p a", "y")], {"x": normal(2, 32), "a": normal(2)}, **constants)
    result, _, tried = reduce(start, never, lambda each: shapes(each)["a"] == (2,))
    assert (shapes(result), len(tried)) == (shapes(start) | {"x": (1, 32)}, 3)


def test_only_what_was_resized_loses_its_declared_shape():
    start = summed(x=normal(2))
    declared = with_interface(start.model, [{"elsewhere": normal(2)}], {})
    assert set(reduce(replace(start, model=declared), never)[0].model.declared) == {"elsewhere"}


def test_two_models_whose_weights_correspond_stay_as_they_are():
    start = replace(summed(x=normal(9)), original="the first model's nodes")
    assert reduce(start) == (start, [], [])
