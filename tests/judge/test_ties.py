"""A choice that rounding decides is no error, and any other is."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto

from ortdiff.judge.choices import Choice, Rounding, changed_rows, rounding_of
from ortdiff.judge.tolerance import Tolerance
from ortdiff.judge.wgsl import FLOAT16, FLOAT32
from ortdiff.model.load import load_model
from ortdiff.observe.cpu import ModelCpu
from tests.models import graph, model, node, normal
from tests.standards import assessed, changed, passes, plain, report, standard
from tests.tampering import case

HAIR = 2e-7  # a last bit or two of a score
SCORES = np.float32([0.3, 0.9, 0.8, 0.8 - HAIR, 0.7, 0.6, 0.6 - HAIR, 0.5, 0.1])
BOXES = np.float32([[10.5 * row, 0.5, 10.5 * row + 8.25, 8.25] for row in range(9)])


def nudged(values, *indices, by=4 * HAIR):
    return changed(values, list(indices), values[list(indices)] + np.float32(by))


def detector(*selection, scores=SCORES, boxes=BOXES, outputs="rows confidence", **constants):
    """`selection` makes the indices `kept` from the scores `s`."""
    nodes = [node("Relu", "x", "s"), node("Relu", "b", "corners"), *selection]
    nodes += [node("Gather", "corners kept", "rows"), node("Gather", "s kept", "confidence")]
    feeds = {"x": scores, "b": boxes}
    constants = {"zero": np.int64([0]), "two": np.int64(2), "lead": np.int64([0, 1]), **constants}
    return model(nodes, feeds, outputs, constants), feeds


def top(k=5, **options):
    return detector(node("TopK", "s k", "v kept"), k=np.int64([k]), **options)


def above(limit=0.6 - HAIR / 2, **options):
    steps = node("Greater", "s limit", "g"), node("NonZero", "g", "nz"), node("Squeeze", "nz zero", "kept")
    return detector(*steps, limit=np.float32(limit), **options)


def suppression(result="kept"):
    return [
        node("Unsqueeze", "s lead", "s3"),
        node("Unsqueeze", "corners zero", "b3"),
        node("NonMaxSuppression", "b3 s3 most overlap limit", "chosen"),
        node("Gather", "chosen two", result, axis=1),
    ]


def suppressed(*nodes, most=100, limit=0.0, **options):
    constants = {"most": np.int64([most]), "overlap": np.float32([0.5]), "limit": np.float32([limit])}
    return detector(*(nodes or suppression()), **constants, **options)


def rows(order, scores=SCORES, boxes=BOXES):
    return {"rows": boxes[list(order)], "confidence": scores[list(order)]}


SELECTIONS = {
    "TopK": top(),
    "a sort and a Slice": detector(
        node("TopK", "s k", "v all"), node("Slice", "all zero end", "kept"), k=np.int64([9]), end=np.int64([5])
    ),
    "NonMaxSuppression": suppressed(most=5),
    "NonMaxSuppression in a branch, and a Slice": suppressed(
        node(
            "If",
            "yes",
            "all",
            then_branch=graph(suppression("t"), {}),
            else_branch=graph([node("Abs", "zero", "e")], {}),
        ),
        node("Slice", "all zero end", "kept"),
        yes=np.array(True),
        end=np.int64([5]),
    ),
}


@pytest.fixture(scope="module", params=SELECTIONS)
def ranked(request):
    return standard(*SELECTIONS[request.param])


@pytest.mark.parametrize(
    ("order", "ties"),
    [
        ([1, 2, 3, 4, 5], 0),
        ([1, 3, 2, 4, 5], 2),
        ([1, 2, 3, 4, 6], 1),
        ([1, 3, 2, 4, 6], 3),
        ([2, 1, 3, 4, 5], None),  # their scores do not tie
        ([5, 4, 3, 2, 1], None),
        ([1, 2, 3, 4, 7], None),  # that one lost clearly
        ([1, 2, 3, 5, 6], None),  # a clear winner is missing
        ([1, 2, 2, 4, 5], None),
        ([1, 2, 3, 4], None),
        ([1, 2, 3, 4, 5, 6], None),
    ],
)
def test_ranked_rows_may_swap_only_with_their_ties_and_differ_only_at_the_cut(ranked, order, ties):
    assert passes(ranked, rows(order)) == ranked.is_close(rows(order)) == (ties is not None)
    assert ties is None or report(ranked, rows(order)).ties == ties


def test_a_tie_hides_no_wrong_value_in_any_row(ranked):
    swapped = rows([1, 3, 2, 4, 6])
    for row in range(5):
        wrong = swapped | {"rows": changed(swapped["rows"], (row, 2), swapped["rows"][row, 2] + 0.5)}
        assert assessed(ranked, wrong).failing == ["rows"]
        assert report(ranked, wrong).atol == 0.5
        assert not ranked.is_close(wrong)
    assert not passes(ranked, swapped | {"rows": changed(swapped["rows"], (4, 0), np.nan)})


def test_the_outputs_of_one_selection_must_swap_together():
    proto, feeds = top(outputs="rows kept")
    held, swapped = standard(proto, feeds), plain(proto, feeds, x=nudged(SCORES, 3))
    assert passes(held, swapped)
    assert not passes(held, swapped | {"kept": plain(proto, feeds)["kept"]})


def test_an_output_whose_rows_cannot_be_traced_goes_with_the_others():
    ends = (
        node("TopK", "s k", "v kept"),
        node("Gather", "corners kept", "r"),
        node("Einsum", "r", "masks", equation="ij->ij"),
    )
    proto, feeds = detector(*ends, k=np.int64([5]), outputs="kept masks")
    held, swapped = standard(proto, feeds), plain(proto, feeds, x=nudged(SCORES, 3))
    assert passes(held, swapped)
    assert not passes(held, swapped | {"masks": plain(proto, feeds)["masks"]})


def test_any_row_that_ties_with_the_last_may_be_the_one_that_is_cut():
    scores = np.float32([0.9, 0.5, 0.5 - HAIR, 0.5 - 2 * HAIR, 0.5 - 3 * HAIR, 0.5 - 4 * HAIR, 0.1])
    held = standard(*top(4, scores=scores))
    assert passes(held, rows([0, 5, 3, 2], scores))
    assert not passes(held, rows([1, 5, 3, 2], scores))


@pytest.mark.parametrize(("attributes", "x"), [({"largest": 0}, 1 - SCORES), ({"sorted": 0}, SCORES)])
def test_the_smallest_and_an_unsorted_ranking(attributes, x):
    held = standard(*detector(node("TopK", "s k", "v kept", **attributes), k=np.int64([5]), scores=x))
    assert passes(held, rows([1, 3, 2, 4, 6], x))
    assert passes(held, rows([4, 3, 2, 1, 6], x)) == ("sorted" in attributes)
    assert not passes(held, rows([1, 3, 2, 4, 7], x))


def test_each_batch_has_its_own_rows():
    x = np.stack([SCORES, SCORES[::-1] / 2])
    proto, feeds = case(node("Relu", "x", "s"), node("TopK", "s k", "v i"), x=x, k=np.int64([5]))
    held, right = standard(proto, feeds), plain(proto, feeds)
    assert passes(held, plain(proto, feeds, x=changed(x, (1, 2), x[1, 2] + 2 * HAIR)))
    assert not passes(held, {name: value[::-1] for name, value in right.items()})
    assert not passes(held, {name: value[:1] for name, value in right.items()})


@pytest.mark.parametrize(
    ("order", "is_right"),
    [([1, 2, 3, 4], True), ([1, 2, 3, 4, 6], True), ([1, 2, 3, 4, 5, 6], True)]
    + [(order, False) for order in ([1, 2, 3, 5, 6], [1, 2, 3, 4, 5, 7], [1, 3, 2, 4, 5], [0, 1, 2, 3, 4], [])],
)
def test_rows_come_and_go_only_on_their_threshold(order, is_right):
    assert passes(standard(*above()), rows(order)) == is_right


@pytest.mark.parametrize("selection", [above, suppressed])
def test_a_single_detection_on_the_threshold_may_come_or_go(selection):
    for limit in (0.9 - HAIR, 0.9 + HAIR):
        held = standard(*selection(limit=limit))
        assert [passes(held, rows(order)) for order in ([], [1], [2], [1, 2])] == [True, True, False, False]
        assert [report(held, rows(order)).is_empty for order in ([], [1])] == [True, False]


def test_a_threshold_keeps_the_ties_of_the_ranking_before_it():
    steps = node("TopK", "s k", "v all"), node("Greater", "v limit", "g"), node("Compress", "all g", "kept", axis=0)
    held = standard(*detector(*steps, k=np.int64([8]), limit=np.float32(0.65)))
    assert passes(held, rows([1, 3, 2, 4]))
    assert not passes(held, rows([2, 1, 3, 4]))


def test_of_two_boxes_that_tie_either_may_suppress_the_other():
    boxes = changed(BOXES, 3, BOXES[2] + 0.75)
    held = standard(*suppressed(boxes=boxes, limit=0.65))
    assert [passes(held, rows(order, boxes=boxes)) for order in ([1, 3, 4], [1, 4], [1, 2, 3, 4])] == [
        True,
        False,
        False,
    ]


def test_an_overlap_on_the_threshold_may_suppress_or_not():
    boxes = changed(BOXES, 4, BOXES[1] - np.float32([0, 0, 0, 7.75 / 2 + 1e-5])) + 50
    held = standard(*suppressed(boxes=boxes, limit=0.65))
    assert [passes(held, rows(order, boxes=boxes)) for order in ([1, 2, 3], [1, 2, 3, 4], [1, 2])] == [
        True,
        True,
        False,
    ]


def test_detections_stay_in_the_order_of_their_classes():
    feeds = {"x": np.float32([[[0.9, 0.5], [0.5 + HAIR, 0.1]]]), "b": BOXES[None, :2]}
    proto = model(
        [node("Relu", "x", "s"), node("NonMaxSuppression", "b s most", "y")], feeds, None, {"most": np.int64([9])}
    )
    assert not passes(standard(proto, feeds), {"y": plain(proto, feeds)["y"][[0, 2, 1, 3]]})


def test_rows_that_fill_a_table_up():
    steps = [node("Greater", "s limit", "g"), node("Compress", "corners g", "r", axis=0), node("Shape", "r", "n")]
    steps += [node("Sub", "size n", "more"), node("Concat", "none more", "pads", axis=0), node("Pad", "r pads", "y")]
    constants = {"size": np.int64([8, 4]), "none": np.int64([0, 0]), "limit": np.float32(0.6 - HAIR / 2)}
    proto, feeds = detector(*steps, outputs="y", kept=np.int64([0]), **constants)
    held = standard(proto, feeds)
    for order, is_right in (([1, 2, 3, 4, 6], True), ([1, 2, 3, 4], True), ([1, 2, 3, 5, 6], False)):
        assert passes(held, {"y": np.pad(BOXES[order], [(0, 8 - len(order)), (0, 0)])}) == is_right


def test_the_reference_goes_on_from_the_choice_that_the_target_made_node_by_node():
    """Behind the sum no row can be matched, and no runner-up of the CPU's ranking gives this order."""
    ends = (
        node("Mul", "x one", "s"),
        node("TopK", "s k", "v i"),
        node("Gather", "w i", "r"),
        node("CumSum", "r axis", "c"),
    )
    proto, feeds = case(
        *ends, node("ReduceSum", "c", "y"), x=SCORES, one=np.float32(1), k=np.int64([5]), w=normal(9), axis=np.int64(0)
    )
    held = standard(proto, feeds, {"s": lambda s: nudged(s, 3, 6, by=1.5 * HAIR)})
    followed = plain(proto, feeds, x=nudged(SCORES, 3, 6))
    assert held.outputs["y"].expected == pytest.approx(followed["y"])
    assert (report(held, followed).ties, report(held, plain(proto, feeds)).ties) == (1, 0)
    assert passes(held, plain(proto, feeds))
    assert not passes(held, {"y": followed["y"] + 0.01})


def classifier(x, *tail, op="ArgMax", **constants):
    return case(node("Neg", "x", "s"), node(op, "s", "c", axis=1, keepdims=0), *tail, x=-x, **constants)


@pytest.mark.parametrize(("op", "sign"), [("ArgMax", 1), ("ArgMin", -1)])
def test_any_of_the_five_best_classes_may_win_if_they_tie(op, sign):
    x = np.float32([[0.5 - HAIR * rank for rank in range(5)] + [0.4], [0.1, 0.2, 0.9, 0.3, 0.2, 0.1]]) * sign
    held = standard(*classifier(x, node("Gather", "labels c", "y"), op=op, labels=np.int64([0, 90, 20, 30, 40, 50])))
    assert [label for label in range(100) if passes(held, {"y": np.int64([label, 20])})] == [0, 20, 30, 40, 90]
    assert not passes(held, {"y": np.int64([0, 30])})
    assert report(held, {"y": np.int64([30, 20])}).ties == 1


def masked(x, *tail, outputs=None, **constants):
    return case(
        node("Neg", "x", "s"),
        node("Greater", "s half", "m"),
        *tail,
        x=-x,
        outputs=outputs,
        half=np.float32(0.5),
        **constants,
    )


def test_only_pixels_on_the_threshold_may_flip_in_a_mask_and_in_what_it_selects():
    x = np.float32([0.5 + HAIR, 0.5 - HAIR, 0.501, 0.499, 0.9])
    proto, feeds = masked(x, node("Where", "m s zero", "y"), outputs="m y", zero=np.float32(0))
    held = standard(proto, feeds)
    flipped = [plain(proto, feeds, x=-changed(x, at, 1 - x[at])) for at in range(5)]
    assert [assessed(held, outputs).failing for outputs in flipped] == [[], [], *[["m", "y"]] * 3]
    assert report(held, flipped[0], "y").ties == 1
    assert report(held, flipped[0] | {"y": flipped[0]["y"] * 2}, "y").ties == 0


def test_a_count_may_move_as_far_as_its_ties():
    x = np.float32([0.5 + HAIR, 0.5 - HAIR, 0.5 - 2 * HAIR, 0.9, 0.8, 0.1])
    held = standard(*masked(x, node("Cast", "m", "n", to=TensorProto.INT64), node("ReduceSum", "n", "y")))
    assert [count for count in range(7) if passes(held, {"y": np.int64([count])})] == [2, 3, 4, 5]


def test_a_length_that_a_tie_decides():
    nodes = node("Neg", "x", "s"), node("Round", "s", "r"), node("Cast", "r", "n", to=7), node("Tile", "w n", "y")
    held = standard(*case(*nodes, x=-np.float32([2.5 - HAIR]), w=np.float32([0.25, 0.75])))
    assert [n for n in range(6) if passes(held, {"y": np.tile(np.float32([0.25, 0.75]), n)})] == [2, 3]
    assert report(held, {"y": np.tile(np.float32([0.25, 0.75]), 3)}).ties == 1


@pytest.mark.parametrize(
    "nodes",
    [
        [node("Relu", "x", "s"), node("Greater", "s zero", "y")],
        [node("Relu", "x", "s"), node("Cast", "s", "y", to=TensorProto.BOOL)],
        [node("Neg", "x", "s"), node("ReduceMax", "s", "best"), node("Less", "s best", "y")],
    ],
)
def test_an_exact_zero_and_a_value_against_itself_are_no_ties(nodes):
    proto, feeds = case(*nodes, x=np.float32([0.7, -0.3]), zero=np.float32(0))
    assert not passes(standard(proto, feeds), {"y": np.array([True, True])})


def test_whole_numbers_and_values_that_belong_on_a_boundary_do_not_tie():
    for first, x in (("Mul", [3, 6]), ("Div", [9, 21])):
        proto, feeds = case(
            node(first, "x three", "s"), node("Floor", "s", "y"), x=np.float32([*x, 1]), three=np.float32(3)
        )
        right = plain(proto, feeds)["y"]
        assert not passes(standard(proto, feeds), {"y": changed(right, 0, right[0] - 1)})


def test_levels_that_were_scaled_down_and_up_again_do_not_tie():
    proto, feeds = case(
        node("Mul", "x k", "s"), node("Floor", "s", "y"), x=np.float32(np.arange(99) / 98), k=np.float32(98)
    )
    right = plain(proto, feeds)["y"]
    assert (right != np.arange(99)).any()
    assert not passes(standard(proto, feeds), {"y": np.float32(np.arange(99) - 1).clip(0)})


def image(dtype, to=TensorProto.UINT8, gain=255, size=2000):
    x = np.random.default_rng(0).uniform(-0.1, 1.1, size).astype(dtype)
    nodes = (
        node("Mul", "x gain", "m"),
        node("Clip", "m low gain", "c"),
        node("Round", "c", "r"),
        node("Cast", "r", "y", to=to),
    )
    return case(*nodes, x=x, gain=dtype(gain), low=dtype(0)), np.clip(x.astype(float) * gain, 0, gain)


@pytest.mark.parametrize("size", [2000, 20_000])
def test_a_level_may_round_either_way_but_not_lean(size):
    picture, exact = image(np.float16, size=size)
    held = standard(*picture)
    noisy = np.round(np.clip(exact * (1 + normal(size).clip(-2, 2) / 4000), 0, 255)).astype(np.uint8)
    assert passes(held, {"y": noisy})
    assert report(held, {"y": noisy}).ties == np.count_nonzero(noisy != np.round(exact))
    assert not passes(held, {"y": np.floor(exact).astype(np.uint8)})
    assert not passes(held, {"y": changed(noisy, exact.argmax(), 100)})
    assert not passes(standard(*picture, atol=0.5), {"y": noisy})


@pytest.mark.parametrize(("to", "is_tie"), [(TensorProto.INT16, True), (TensorProto.INT64, False)])
def test_beyond_the_fractions_of_float16_only_samples_tie(to, is_tie):
    picture, exact = image(np.float16, to, gain=30000)
    rounded = exact.astype(np.float16).astype(np.int16 if is_tie else np.int64)
    assert passes(standard(*picture), {"y": rounded}) == is_tie


@pytest.mark.parametrize(("tail", "is_tie"), [([], True), ([node("Neg", "d", "y")], False)])
def test_a_quantiser_ties_only_at_the_end_of_a_model(tail, is_tie):
    nodes = node("Neg", "x", "t"), node("QuantizeLinear", "t s z", "q"), node("DequantizeLinear", "q s z", "d")
    x = -changed(normal(300) / 3, 0, 20.5 / 64 - HAIR)
    proto, feeds = case(*nodes, *tail, x=x, s=np.float32(1 / 64), z=np.int8(0))
    assert passes(standard(proto, feeds), plain(proto, feeds, x=nudged(x, 0, by=-4 * HAIR))) == is_tie


VALUES = normal(64, 64) / 4 + 1
NOISE = normal(64, 64, seed=1) / 500


def radius(error, precision=FLOAT16, values=VALUES, **tolerance):
    actual = None if error is None else values + error
    return float(
        rounding_of(actual, values, Tolerance(precision=precision, **tolerance), 1 << 14).radius(np.float32(1))
    )


def test_the_radius_is_a_few_deviations_of_the_measured_error_and_never_beyond_tolerance():
    assert 4 < (radius(NOISE) - radius(HAIR)) * 500 < 7
    assert radius(NOISE * 100) == pytest.approx(np.median(Tolerance(precision=FLOAT16).radius(VALUES)), rel=0.3)
    limits = [radius(NOISE, atol=1e-3, rtol=2e-3), radius(NOISE, atol=1e-3), radius(NOISE, rtol=2e-3)]
    assert limits == pytest.approx([3e-3, 1e-3, 2e-3])


def test_without_any_error_the_radius_is_what_a_constant_or_a_formula_may_lean():
    assert radius(0) == pytest.approx(FLOAT16.eps)
    assert radius(HAIR) == pytest.approx(2 * FLOAT16.eps, rel=0.05)
    assert radius(0, FLOAT32) == pytest.approx(64 * FLOAT32.eps)
    assert radius(None) - radius(0) == pytest.approx(radius(NOISE * 100) / 8, rel=0.01)


@pytest.mark.parametrize(
    "bias",
    [0.03, 0.03 * VALUES, 0.03 * np.sin(9 * VALUES), 0.03 * (np.arange(64) == 7), 0.03 * (np.arange(64) == 7)[:, None]],
)
def test_a_bias_is_no_rounding(bias):
    assert radius(NOISE + bias) == pytest.approx(radius(NOISE), rel=0.25)


def test_in_a_few_values_a_bias_cannot_be_told_from_rounding():
    assert radius(0.005, values=VALUES[0, :8]) > 0.01 > 0.003 > radius(0.005, values=VALUES[0, :32])


def test_large_values_that_are_far_off_widen_no_radius_of_small_ones():
    assert radius(NOISE * np.where(VALUES > 1.3, 10, 1)) == pytest.approx(radius(NOISE), rel=0.25)


@pytest.mark.parametrize(("other", "count"), [("abc", 0), ("bac", 2), ("abd", 1), ("xabc", 1), ("", 3), ("cax", 3)])
def test_changed_rows_are_counted_without_those_that_merely_move_up(other, count):
    assert changed_rows("abc", other) == count


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10_000), st.sampled_from(["top", "above", "suppressed"]))
def test_whatever_rounding_selects_passes_and_no_other_selection_does(seed, kind):
    random = np.random.default_rng(seed)
    levels = random.integers(2, 9, 9)
    scores = np.float32(levels / 10 + HAIR * random.permutation(9))
    limit = np.median(levels) / 10 + 4.5 * HAIR
    proto, feeds = {"top": top(scores=scores), "above": above(limit, scores=scores)}.get(kind) or suppressed(
        limit=limit, scores=scores
    )
    held = standard(proto, feeds)
    assert passes(held, plain(proto, feeds, x=scores + HAIR * random.uniform(-9, 9, 9)))
    other = plain(proto, feeds, x=scores + random.uniform(-0.2, 0.2, 9))["rows"]
    order = (other[:, 0] / 10.5).round().astype(int)
    kept, left = levels[order], np.delete(levels, order)
    is_sorted = kind == "above" or (np.diff(kept) <= 0).all()
    cut = kept.min() if kind == "top" else np.median(levels)
    assert passes(held, rows(order, scores)) == (is_sorted and (kept >= cut).all() and (left <= cut).all())


def test_a_tie_that_does_not_show_in_an_output_is_not_counted():
    nodes = node("Mul", "x one", "s"), node("TopK", "s k", "v i"), node("ReduceMax", "i", "last")
    proto, feeds = case(*nodes, x=SCORES, one=np.float32(1), k=np.int64([4]), outputs="i last")
    held = standard(proto, feeds, {"s": lambda s: nudged(s, 3, by=1.5 * HAIR)})
    assert [output.followed for output in held.outputs.values()] == [2, 0]


def reruns(held, outputs):
    """Whether they pass, and how often the reference ran again to tell."""
    ties, runs = next(iter(held.outputs.values())).ties, []
    object.__setattr__(ties, "rerun", lambda choose, run=ties.rerun: runs.append(1) or run(choose))
    return passes(held, outputs), len(runs)


def test_the_reference_runs_again_only_while_that_may_explain_something():
    def tied(count):
        return standard(*classifier(np.float32([[0.5 - HAIR * rank for rank in range(count)] + [0.1] * 9])))

    right = rows([1, 2, 3, 4, 5])
    assert reruns(standard(*top()), right) == (True, 0)
    assert reruns(standard(*top()), right | {"rows": changed(right["rows"], 0, np.nan)}) == (False, 0)
    assert [reruns(tied(count), {"c": np.int64([5])}) for count in (1, 2, 9)] == [(False, 1), (False, 2), (False, 4)]
    assert reruns(standard(*masked(np.float32([0.5 + HAIR, 0.1]))), {"m": np.array([True, True])}) == (False, 2)
    assert standard(*masked(np.float32([0.6, 0.1]))).outputs["m"].ties is None


@pytest.mark.parametrize(
    "wrong",
    [
        {"rows": BOXES[1:6, :3]},
        {"rows": BOXES[1:5]},
        {"rows": np.array(BOXES[1, 0]), "confidence": np.array(SCORES[1])},
        {"rows": [BOXES[1:6]]},
        {"rows": BOXES[1:6].astype(str).astype(object)},
    ],
)
def test_rows_of_another_form_fail(wrong):
    assert not passes(standard(*top()), rows([1, 2, 3, 4, 5]) | wrong)


def test_no_row_is_pieced_together_from_several_choices():
    scores = np.float32([0.5, 0.5 - HAIR, 0.5 - 2 * HAIR, 0.1])
    held = standard(*top(2, scores=scores, outputs="kept"))
    assert [passes(held, {"kept": np.int64(kept)}) for kept in ([2, 1], [0, 0])] == [True, False]


def test_two_selections_and_a_mask_each_have_their_own_ties():
    nodes = [node("Relu", "x", "s"), node("TopK", "s k", "v i"), node("Greater", "s limit", "m")]
    nodes += [node("Neg", "s", "n"), node("TopK", "n k", "w j")]
    nodes += [node("Cast", "m", "f", to=1), node("Slice", "f zero k", "front")]
    proto, feeds = case(
        *nodes, x=SCORES, outputs="i j m front", k=np.int64([5]), zero=np.int64([0]), limit=SCORES[3] + HAIR / 2
    )
    held, right = standard(proto, feeds), plain(proto, feeds)
    mixed = plain(proto, feeds, x=nudged(SCORES, 3)) | {"j": plain(proto, feeds, x=nudged(SCORES, 6))["j"]}
    assert passes(held, mixed)
    assert passes(held, mixed | {"m": right["m"], "front": right["front"]})


def test_a_choice_that_the_model_cannot_go_on_from_is_none():
    steps = node("Greater", "s limit", "g"), node("Compress", "s g", "c"), node("TopK", "c k", "v kept")
    proto, feeds = detector(*steps, k=np.int64([5]), limit=np.float32(0.6 - HAIR / 2), outputs="kept")
    held = standard(proto, feeds)
    assert [passes(held, {"kept": np.int64(kept)}) for kept in ([0, 2, 1, 3, 4], [1, 0, 2, 3, 4])] == [True, False]


@pytest.mark.parametrize(("count", "is_matched"), [(1000, True), (4097, False)])
def test_rows_are_matched_up_to_a_limit(count, is_matched):
    x = changed(np.linspace(1, 2, count, dtype=np.float32), [0, 1], [0.5 + HAIR, 0.5 - HAIR])
    proto, feeds = masked(x, node("NonZero", "m", "y"))
    assert passes(standard(proto, feeds), {"y": np.arange(1, count)[None]}) == is_matched


def test_cells_of_a_table_and_rows_without_a_rounded_score_keep_their_order():
    x = np.float32([[0.9, 0.5 + HAIR], [0.8, 0.5 - HAIR]])
    held = standard(*masked(x, node("NonZero", "m", "y")))
    assert [passes(held, {"y": np.int64(y)}) for y in ([[0, 1, 1], [0, 0, 1]], [[1, 0], [0, 0]])] == [True, False]
    held = standard(*suppressed(scores=np.float32([3, 2, 1] + [0] * 6), boxes=BOXES + HAIR))
    assert not passes(held, rows([1, 0, 2], np.float32([3, 2, 1])))


def test_a_ranking_along_an_inner_axis_ties_element_by_element():
    proto, feeds = case(
        node("Relu", "x", "s"), node("TopK", "s k", "v i", axis=0), x=np.stack([SCORES] * 2, 1), k=np.int64([5])
    )
    held = standard(proto, feeds)
    assert passes(held, plain(proto, feeds, x=np.stack([SCORES, nudged(SCORES, 6)], 1)))
    assert not passes(held, plain(proto, feeds, x=np.stack([SCORES, nudged(SCORES, 7, by=0.15)], 1)))


def test_boxes_by_their_centres_may_overlap_on_the_threshold_too():
    boxes = changed(BOXES + 0.125, [1, 4], [[50.5, 50.5, 8.5, 8.5], [50.5, 50.5 + 8.5 / 3 - 1e-5, 8.5, 8.5]])
    nodes = suppression()
    nodes[2] = node("NonMaxSuppression", "b3 s3 most overlap limit", "chosen", center_point_box=1)
    boxes[[2, 3], 0] += 200 * np.arange(1, 3)
    held = standard(*suppressed(*nodes, boxes=boxes, limit=0.65))
    assert [passes(held, rows(order, boxes=boxes)) for order in ([1, 2, 3], [1, 2, 3, 4])] == [True, True]


def like(op, exact, error, **attributes):
    """What the reference goes on with, where its operand may be 0.01 off and the target's is off by `error`."""
    operands = {"TopK": "x k", "Greater": "x half"}.get(op, "x")
    loaded = load_model(
        case(
            node(op, operands, "v i" if op == "TopK" else "y", **attributes),
            x=exact,
            k=np.int64([2]),
            half=np.float32(0.5),
        )[0]
    )
    (step,), cpu = loaded.graph.nodes, ModelCpu(loaded)
    inputs, given = (
        [x, *(loaded.constants[name] for name in step.inputs[1:])] for x in (exact, exact + np.float32(error))
    )
    choice = Choice(step, {0: Rounding(np.zeros(1), np.full(1, 0.01))}, cpu.evaluate)
    outputs = choice.like(inputs, given, cpu.evaluate(step, given))
    return outputs and [each.tolist() for each in outputs]


def test_the_reference_takes_only_a_choice_that_the_radius_permits_and_keeps_its_own_values():
    x = np.float32([0.5 + 1 / 256, 0.5, 0.25])
    assert like("TopK", x, [0, 0.008, 0]) == like("TopK", x, [0.1, 0.108, 0.1]) == [[0.5, 0.5 + 1 / 256], [1, 0]]
    assert like("TopK", x, [0, 0, 0.3]) is None
    assert like("Greater", x, [0, 0.008, 0]) == [[True, True, False]]
    assert like("Greater", x, [0, 0, 0.3]) is None
    assert like("Greater", np.float32([0.495]), [0.008]) == [[True]]
    assert like("Cast", np.float32([255, 3.5]), [-0.005, 0], to=TensorProto.UINT8) == [[254, 3]]


def test_no_level_wraps_around():
    picture, exact = image(np.float16)
    held = standard(*picture, {"m": lambda m: m + np.float16(normal(2000).clip(-1, 1) * m / 400)})
    assert not passes(held, {"y": changed(np.round(exact), exact.argmax(), 0).astype(np.uint8)})
    assert not passes(held, {"y": changed(np.round(exact), exact.argmin(), 255).astype(np.uint8)})


def test_a_measure_sees_the_cpus_own_choice():
    def same(target, reference):
        return (target["kept"] == reference["kept"]).mean()

    proto, feeds = detector(
        node("Abs", "s", "a"), node("Tanh", "a", "t"), node("TopK", "t k", "v kept"), k=np.int64([5]), outputs="kept"
    )
    held = standard(proto, feeds, {"t": lambda t: nudged(t, 3, by=1.5 * HAIR)}, measure=same)
    told = report(held, {"kept": np.int64([1, 3, 2, 4, 5])})
    assert (told.ties, told.atol, told.user_measures[0].worst) == (2, 0, 0.6)


def test_what_is_ignored_is_not_once_a_tie_has_changed_the_rows():
    held = standard(*above(outputs="confidence"))
    output = replace(held.outputs["confidence"], ignored=np.arange(5) == 4)
    assert passes(replace(held, outputs={"confidence": output}), {"confidence": SCORES[1:5]})


def test_a_blend_of_ties_helps_no_output_to_meet_a_requirement():
    x = np.float32([0.5 + HAIR] * 8 + [0.9])
    proto, feeds = masked(x, node("Where", "m s zero", "y"), zero=np.float32(0))
    held = standard(proto, feeds, require="distance<=0.1")
    assert passes(held, {"y": np.float32([0] * 8 + [0.9])})
    assert not passes(held, {"y": np.float32([0] * 8 + [0.89])})


def test_a_peak_that_rounding_moves_is_followed():
    nodes = node("Tanh", "x", "s"), node("ReduceMax", "s", "best"), node("Equal", "s best", "y")
    x = changed(normal(9000) / 9, [0, 1], [0.7, 0.7 - HAIR])
    output = standard(*case(*nodes, x=x), {"s": lambda s: nudged(s, 1)}).outputs["y"]
    assert (np.flatnonzero(output.expected).tolist(), output.followed) == ([1], 2)


@pytest.mark.parametrize(("like", "is_choice"), [(np.int64(0), True), (np.float16(0), False)])
def test_a_cast_chooses_only_if_it_gives_whole_numbers(like, is_choice):
    cast = case(node("Neg", "x", "s"), node("CastLike", "s like", "y"), x=np.float32([HAIR - 2, 0.3]), like=like)
    assert (standard(*cast).outputs["y"].ties is not None) == is_choice


def test_a_constant_is_not_rounded_and_a_large_mask_is_not_searched_ahead():
    (choice,) = standard(*masked(np.float32([0.5 + HAIR, 0.1]))).outputs["m"].ties.choices.values()
    assert list(choice.roundings) == [0]
    assert standard(*masked(np.full(2**20 + 1, 0.7, np.float32))).outputs["m"].ties


@pytest.mark.parametrize(("options", "has_ties"), [({}, False), ({"atol": 0.1}, True)])
def test_an_operand_beyond_tolerance_has_no_ties(options, has_ties):
    nodes = node("Tanh", "x", "t"), node("Mul", "t k", "p"), node("Sin", "p", "s"), node("ArgMax", "s", "y")
    held = standard(*case(*nodes, x=normal(50), k=np.float32(3e4)), {"t": lambda t: np.nextafter(t, 2)}, **options)
    assert (held.outputs["y"].ties is not None) == has_ties


def test_the_reference_runs_again_with_the_same_random_draws():
    nodes = node("RandomUniformLike", "x", "r"), node("Where", "m r zero", "y")
    held = standard(*masked(np.float32([0.5 - HAIR, 0.9]), *nodes, outputs="y r", zero=np.float32(0)))
    drawn = held.outputs["r"].expected
    assert report(held, {"y": drawn, "r": drawn}).atol == 0


def test_a_tolerance_that_is_set_leaves_ranks_and_thresholds_their_ties():
    assert passes(standard(*top(), atol=1e-3), rows([1, 3, 2, 4, 6]))
    assert not passes(standard(*top(), atol=0), rows([1, 3, 2, 4, 6]))


def test_the_reference_follows_a_suppression_that_keeps_another_number_of_boxes():
    nodes = node("Tanh", "s", "t"), node("Unsqueeze", "t lead", "s3"), *suppression()[1:]
    scores = np.append(SCORES, normal(3000) / 99 + 0.3)
    boxes = np.concatenate([BOXES, np.tile(BOXES[0], (3000, 1))])
    selection = suppressed(*nodes, limit=np.tanh(SCORES[4]) + HAIR / 2, scores=scores, boxes=boxes)
    output = standard(*selection, {"t": lambda t: nudged(t, 4)}).outputs["confidence"]
    assert (len(output.expected), output.followed) == (4, 1)


@pytest.mark.parametrize(
    ("dtype", "size", "has_ties"), [(np.float32, 3000, True), (np.float16, 30, True), (np.float16, 3000, False)]
)
def test_counts_tie_only_where_their_type_has_fractions(dtype, size, has_ties):
    picture, _ = image(dtype, TensorProto.INT64, gain=size)
    assert (standard(*picture).outputs["y"].ties is not None) == has_ties
