"""What the outputs are held to: each measure against its definition, and each rule of the standard."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ortdiff.errors import OrtdiffError
from ortdiff.gate.config import resolve_options
from ortdiff.judge.measures import measures_of
from ortdiff.judge.outputs import Output, Standard, worst_outputs
from ortdiff.judge.parts import Part
from ortdiff.judge.requirements import standard_of
from ortdiff.judge.tolerance import Tolerance
from ortdiff.judge.wgsl import FLOAT16
from ortdiff.results import Measures, UserMeasureReport
from tests.models import normal
from tests.standards import assessed, changed, passes, report

X = normal(6, 10)
LOGITS = [Part("logits")]
HALF = Tolerance(precision=FLOAT16)


def held(*outputs, **options):
    chosen = resolve_options(options, False)
    return standard_of({output.name: output for output in outputs}, chosen.require, chosen.measure)


def softmax(rows):
    return np.exp(rows) / np.exp(rows).sum(-1, keepdims=True)


def measured(actual, expected, holds):
    with np.errstate(all="ignore"):
        return measures_of(np.float32(actual), np.float32(expected), holds)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    st.integers(0, 999),
    st.integers(1, 5),
    st.integers(2, 6),
    st.sampled_from(["logits", "probabilities", "log-probabilities", "scores"]),
)
def test_each_measure_is_what_its_definition_gives_in_plain_python(seed, rows, width, holds):
    sides = [normal(rows, width, seed=seed + side).astype(float) for side in (0, 1)]
    shares = [(1 / (1 + np.exp(-side)) if holds == "scores" else softmax(side)) for side in sides]
    given = {"logits": sides, "log-probabilities": np.log(shares)}.get(holds, shares)
    measures, distance = measured(*given, holds)

    pairs = list(zip(*(side.tolist() for side in shares), strict=True))
    terms = [(p, q) for got, wanted in pairs for q, p in zip(got, wanted, strict=True)]
    terms += [(1 - p, 1 - q) for p, q in terms if holds == "scores"]
    assert measures.kl == pytest.approx(sum(p * math.log(p / q) for p, q in terms) / rows, rel=1e-3)
    assert measures.top1 == sum(got.index(max(got)) == wanted.index(max(wanted)) for got, wanted in pairs) / rows
    a, b = ([x - (holds == "logits") * sum(row) / width for row in side.tolist() for x in row] for side in given)
    assert measures.cosine == pytest.approx(
        math.fsum(map(float.__mul__, a, b)) / math.hypot(*a) / math.hypot(*b), abs=1e-4
    )
    assert distance == pytest.approx(math.dist(a, b) / math.hypot(*b), rel=1e-3)
    assert measures.spectral_db is None


def test_the_spectral_distance_is_that_of_a_direct_transform():
    time = np.arange(1024)
    wanted = np.sin(np.arange(2048) / 7) + normal(2048) / 3000
    got = wanted + normal(2048, seed=1) / 3000
    basis = np.exp(-2j * np.pi * np.outer(time, range(513)) / 1024) * (np.sin(np.pi * time / 1023) ** 2)[:, None]
    own, other = (np.abs([side[start : start + 1024] @ basis for start in (0, 512, 1024)]) for side in (got, wanted))
    decibels = [20 * np.log10(side.clip(other.max() / 10_000)) for side in (own, other)]
    assert measured(got, wanted, "audio")[0].spectral_db == pytest.approx(
        np.sqrt(np.mean(np.subtract(*decibels) ** 2)), rel=0.01
    )
    assert 100 < measured(got, wanted * 0, "audio")[0].spectral_db < math.inf


def test_many_rows_are_measured_as_one():
    wanted = normal(300, 1000)
    got = changed(wanted, slice(150, None), -wanted[150:])
    assert measured(got, wanted, "logits")[0].top1 == 0.5


@pytest.mark.parametrize(
    ("actual", "expected", "holds", "measures", "distance"),
    [
        ([2.0], [1.0], "values", Measures(), 1.0),
        ([1.0, 2.0], [1.0, 2.0], "values", Measures(1.0), 0.0),
        ([0.0, 0.0], [1.0, 2.0], "values", Measures(0.0), 1.0),
        ([1.0, 2.0], [0.0, 0.0], "values", Measures(0.0), 1.0),
        ([-0.0, 0.0], [0.0, 0.0], "values", Measures(1.0), 0.0),
        ([], [], "values", Measures(), 0.0),
        ([3.0, 4.0, -2e9], [3.0, 4.0, -3e9], "values", Measures(1.0), 0.0),
        ([0.0, -2e8], [0.0, -4e8], "values", Measures(1.0), 0.5),
        ([3.0, 4.0, np.inf], [6.0, 8.0, np.inf], "values", Measures(1.0), 0.5),
        ([[0.0, 3.0], [4.0, 0.0]], [[0.0, 3.0], [4.0, 5.0]], "classes", Measures(top1=0.75), 0.5**0.5),
        ([0.5, 0.5], [0.5, 0.5], "probabilities", Measures(1.0, 1.0, 0.0), 0.0),
    ],
)
def test_only_the_measures_that_mean_something_are_given(actual, expected, holds, measures, distance):
    assert measured(actual, expected, holds) == (measures, pytest.approx(distance))


@pytest.mark.parametrize(
    ("actual", "expected", "kl"),
    [
        ([1.0, 1.0], [0.5, 0.5], 1 - math.log(2)),  # no distribution at all
        ([1.0, 0.0], [0.5, 0.5], 11 * math.log(2)),
        ([1.0, 0.0], [1.0, 1e-9], 0.0),  # float16 has nothing so small
        ([0.5, 0.5], [1.0, 0.0], math.log(2)),
    ],
)
def test_the_divergence_of_probabilities_that_underflow_or_do_not_sum_to_one(actual, expected, kl):
    assert measured(actual, expected, "probabilities")[0].kl == pytest.approx(kl, abs=1e-7)


def test_a_single_score_decides_at_one_half():
    assert measured([[0.6], [0.4], [0.9], [0.1]], [[0.4], [0.3], [0.6], [0.2]], "scores")[0].top1 == 0.75


@pytest.mark.parametrize(
    ("require", "is_met"),
    [("cosine>=0.99", True), ("cosine>=0.9999", False), ("distance<=0.1", True), ("distance<=0.01", False),
     (["top1>=0.5", "kl<=0.1"], True), (["top1>=0.5", "kl<=1e-4"], False), ({"y": "kl<=1e-9"}, False)],
)  # fmt: skip
def test_a_requirement_replaces_the_tolerance_and_admits_no_nan(require, is_met):
    standard, noisy = held(Output("y", X, parts=LOGITS), require=require), X + normal(6, 10, seed=1) / 20
    judged = assessed(standard, {"y": noisy}).outputs["y"]
    assert (judged.report.within_tolerance, judged.spoiled is None) == (is_met, is_met)
    assert is_met or judged.spoiled.miss.value in (judged.report.distance, *vars(judged.report.measures).values())
    assert not any(
        passes(standard, {"y": wrong}) for wrong in (changed(X, (0, 0), np.nan), changed(X, 0, -np.inf), X[1:])
    )


OUTPUTS = {
    "probabilities": Output("probabilities", softmax(X), parts=[Part("probabilities")]),
    "product": Output("product", X, parts=[Part(source="product")]),
    "other": Output("other", X, parts=[Part(source="product")]),
    "column": Output("column", X[:, :1], parts=[Part(source="product")]),
    "sigmoid": Output("sigmoid", softmax(X), parts=[Part(source="sigmoid")]),
    "embedding": Output("embedding", X, parts=[Part(source="norm")]),
    "unknown": Output("unknown", X),
    "cache": Output("cache", X, parts=[Part(source="product")], cache_of=[]),
    "scalar": Output("scalar", np.array(0.5, np.float32)),
    "ids": Output("ids", np.arange(5), parts=[Part("whole-numbers")]),
    "labels": Output("labels", np.arange(5), parts=[Part("classes")]),
    "pixels": Output("pixels", np.uint8([[1, 2]]), parts=[Part(source="product")]),
    "words": Output("words", np.array(["a", "b"], object)),
    "sequence": Output("sequence", [X]),
    "wave": Output("wave", normal(1024)),
    "short": Output("short", normal(1023)),
}


@pytest.mark.parametrize(
    ("require", "among", "meant"),
    [
        ("kl<=1", "probabilities product sigmoid", "probabilities"),
        ("*t*:kl<=1", "probabilities product sigmoid", "probabilities product"),
        ("kl<=1", "product embedding unknown cache column scalar ids pixels", "product"),
        ("top1>=1", "sigmoid embedding", "sigmoid"),
        ("top1>=1", "labels ids probabilities", "labels probabilities"),
        ("unknown:kl<=1", "unknown", "unknown"),
        ("cosine>=1", "unknown scalar ids labels pixels words sequence cache", "unknown pixels cache"),
        ("distance<=1", "scalar ids labels", "scalar"),
        ("ids:cosine>=1", "ids", "ids"),
        ("spectral_db<=1", "wave short scalar", "wave"),
        ("kl<=1", "product other", "say which, as in 'product:kl<=1'"),
        ("top1>=1", "product sigmoid", "say which, as in 'product:top1>=1'"),
        ("kl<=1", "embedding unknown", "no output of this model; it is for logits"),
        ("embedding:kl<=1", "embedding", "no output named 'embedding'"),
        ("cosine>=1", "scalar", "a single number has a distance"),
        ("labels:cosine>=1", "labels unknown", "not classes"),
        ("prodct:kl<=1", "product", "closest is 'product'"),
        ("cosine", "product", "quotes"),
        ("cosin>=1", "product", "closest is 'cosine'"),
        ("kl>=1", "product", "wrong way round"),
        ("cosine>=99", "product", "from 0 to 1"),
    ],
)
def test_a_requirement_holds_where_it_means_something_or_is_refused(require, among, meant):
    outputs = [OUTPUTS[name] for name in among.split()]
    if OUTPUTS.keys() >= set(meant.split()):
        assert [name for name, o in held(*outputs, require=require).outputs.items() if o.requirements] == meant.split()
    else:
        with pytest.raises(OrtdiffError, match=meant):
            held(*outputs, require=require)


def test_a_measure_that_is_asked_for_changes_what_no_other_output_or_part_is_taken_for():
    parts = [Part(spans={-1: (0, 4)}, source="product"), Part(spans={-1: (4, 10)}, source="sigmoid")]
    for require, holds in (("y:kl<=1", ["values", "scores"]), ("y:cosine>=1", ["values", "values"])):
        assert [part.holds for part in held(Output("y", X, parts=parts), require=require).outputs["y"].parts] == holds
    with pytest.raises(OrtdiffError, match="no output named"):
        held(Output("y", X, parts=[Part(spans=part.spans) for part in parts]), require="y:kl<=1")


DETECTIONS = np.concatenate([np.abs(X[:, :4]) * 300, np.abs(X[:, 4:6]) / 9, np.full((6, 1), 70)], 1, dtype=np.float32)
PARTS = [Part(spans={-1: (0, 4)}), Part(spans={-1: (4, 6)}), Part("whole-numbers", spans={-1: (6, 7)})]


@pytest.mark.parametrize("options", [{}, {"require": "cosine>=0.999"}])
def test_each_part_is_held_on_its_own_scale(options):
    standard = held(Output("y", DETECTIONS, HALF, parts=PARTS), **options)
    assert passes(standard, {"y": DETECTIONS * np.float32([1.01] * 6 + [1])})
    judged = assessed(standard, {"y": DETECTIONS * np.float32([1, 1, 1, 1, 0, 0, 1])}).outputs["y"]
    assert (judged.spoiled.part, judged.spoiled.error, judged.report.distance) == ("[:, 4:6]", 1, 1)
    assert (judged.report.measures.cosine, [part.measures.cosine for part in judged.report.parts]) == (0, [1, 0, 1])
    assert (
        assessed(standard, {"y": DETECTIONS + np.float32([0.001] * 6 + [1.01])}).outputs["y"].spoiled.part == "[:, 6:7]"
    )


def test_the_report_says_what_an_output_holds():
    mixed = [Part("logits", spans={-1: (0, 4)}), Part("probabilities", spans={-1: (4, 10)})]
    told = [report(held(Output("y", X, parts=parts)), {"y": X * 2}) for parts in (LOGITS, mixed)]
    assert [(each.holds, len(each.parts), each.shape) for each in told] == [
        ("logits", 0, [6, 10]),
        ("values", 2, [6, 10]),
    ]
    assert told[1].measures.kl == max(part.measures.kl for part in told[1].parts) > 0


@pytest.mark.parametrize(
    ("actual", "expected", "tolerance", "is_right"),
    [([900, 2], [901, 2], HALF, False), ([900.5, 2], [902, 2], HALF, True), ([900, 2], [901.5, 2], HALF, True),
     ([900, 2], [901, 2], Tolerance(atol=1.0), True)],
)  # fmt: skip
def test_floats_that_are_whole_on_both_sides_must_be_equal(actual, expected, tolerance, is_right):
    assert passes(held(Output("y", np.float32(expected), tolerance)), {"y": np.float32(actual)}) == is_right


def test_a_top_entry_that_changes_within_tolerance_is_told_as_a_tie():
    close = changed(X, (2, slice(2)), [9.0, 8.999])
    swapped = {"y": changed(close, (2, 1), 9.001)}
    assert report(held(Output("y", close, parts=LOGITS, followed=2)), swapped).ties == 3
    assert report(held(Output("y", close, parts=[Part("scores")])), swapped).ties == 0
    assert report(held(Output("y", close, parts=LOGITS), require="kl<=1"), swapped).ties == 0
    judged = assessed(held(Output("y", close, parts=LOGITS)), {"y": changed(close, (2, 1), 20)}).outputs["y"]
    assert (judged.report.ties, judged.spoiled.top_matches) == (0, (5, 6))


def test_classes_are_found_along_their_axis():
    swapped = {"y": changed(X, (slice(None), 0), -X[:, 0])}
    assert report(held(Output("y", X, parts=[Part("logits", classes=-2)])), swapped).measures.top1 == 0.9


def test_an_output_of_nan_has_no_cosine_and_no_distance():
    judged = assessed(held(Output("y", X, parts=LOGITS, followed=2)), {"y": changed(X, 0, np.nan)})
    told = judged.outputs["y"].report
    assert (told.measures.cosine, told.distance, told.nonfinite, told.ties) == (None, None, 10, 0)
    assert judged.error(["y"]) == math.inf


@pytest.mark.parametrize("where", [np.arange(6)[:, None] > 3, np.arange(10) > 6])
def test_what_is_ignored_counts_for_nothing_unless_it_is_not_finite(where):
    ignored = np.broadcast_to(where, X.shape)
    standard, loud = held(Output("y", X, ignored=ignored, parts=LOGITS)), np.where(ignored, 99, X)
    assert passes(standard, {"y": loud})
    assert standard.is_close({"y": loud})
    assert standard.is_close({"y": X}, {"y": loud})
    kept = X[~ignored].reshape((4, 10) if where.ndim > 1 else (6, 7))
    assert vars(report(standard, {"y": loud**2}).measures) == pytest.approx(vars(measured(kept**2, kept, "logits")[0]))
    for stray in (np.nan, np.inf):
        assert report(standard, {"y": changed(X, (5, 9), stray)}).nonfinite == 1
        assert not standard.is_close({"y": changed(X, (5, 9), stray)})
    assert passes(standard.around({"y": changed(X, (5, 9), np.nan)}), {"y": X})
    assert not passes(standard, {"y": X[:5]})
    assert not standard.is_close({"y": X[:5]})
    assert not standard.is_close({"y": X}, {"y": X[:5]})
    assert np.array_equal(standard.counted("y", loud, X * 2), np.where(ignored, X * 2, X))
    assert standard.counted("y", loud, X[:5]) is loud
    assert standard.counted("y", loud[:5], X[:5]).max() == 99


def test_integers_that_onnx_leaves_open_are_ignored():
    standard = held(Output("y", np.int32([5, 7]), ignored=np.array([False, True])))
    assert [passes(standard, {"y": np.int32(got)}) for got in ([5, -1], [4, 7])] == [True, False]


def test_an_empty_output_is_said_to_be_empty_only_if_it_is_on_both_sides_in_every_set():
    empty, full = held(Output("y", X[:0]), require="cosine>=0.9"), held(Output("y", X))
    sets = [assessed(empty, {"y": X[:0]}), assessed(empty, {"y": X}), assessed(full, {"y": X})]
    assert [(not each.failing, each.outputs["y"].report.is_empty) for each in sets] == [(1, 1), (0, 0), (1, 0)]
    assert [worst_outputs([each])[0].is_empty for each in (sets[:1], sets[::2])] == [True, False]


def caching(cache_of, **options):
    return held(Output("cache", X, cache_of=cache_of), Output("y", X, parts=LOGITS), Output("z", X), **options)


def test_a_cache_needs_no_tolerance_only_where_its_reader_has_a_bound_and_never_holds_a_nan():
    off = {"cache": X * 2, "y": X, "z": X}
    assert passes(caching(["y"], require="kl<=1"), off)
    assert not passes(caching(["z"], require="kl<=1"), off)
    assert not passes(caching(None, require="kl<=1"), off)
    assert not passes(caching(["y"]), off)
    assert not passes(caching(["y"], require="distance<=0.1"), off)
    assert not passes(caching(["y"], require="kl<=1"), off | {"cache": X * np.nan})
    assert passes(caching(["y"], measure=gain, require="gain>=0.9"), off)


def test_a_cause_is_measured_by_the_real_outputs_that_fail():
    judged = assessed(caching(["y"]), {"cache": X * 2, "y": X * 1.5, "z": X})
    assert (judged.failing, judged.telling) == (["y", "cache"], ["y"])
    assert judged.error(["y", "z"]) == pytest.approx(0.5 / 2**0.5)
    assert assessed(caching(["y"]), {"cache": X * 2, "y": X, "z": X}).telling == ["cache"]
    assert assessed(caching(["y"]), {"cache": X, "y": X, "z": X}).telling == ["y", "z"]


def test_the_worst_set_is_one_that_fails_then_one_with_a_nan_then_the_furthest():
    loose, strict = held(Output("y", X, Tolerance(atol=9.0), followed=4)), held(Output("y", X))
    sets = [assessed(loose, {"y": X + 2}), assessed(loose, {"y": X + 5}), assessed(strict, {"y": X + 1})]
    sets.append(assessed(strict, {"y": changed(X, (0, 0), np.nan)}))
    told = [worst_outputs([[], sets[:count]])[0] for count in (2, 3, 4)]
    assert [(round(each.atol), each.ties) for each in told] == [(5, 4), (1, 4), (0, 4)]
    assert worst_outputs([[]]) == []


def gain(target, reference):
    return target["y"].std() / reference["y"].std()


def snr(target, reference):
    return float(np.square(reference["y"]).sum()) / float(np.square(target["y"] - reference["y"]).sum())


def test_a_bound_on_the_users_measure_replaces_the_tolerance_of_just_what_it_reads():
    standard = held(Output("y", X), Output("z", X), measure=gain, require="gain>=0.9")
    assert assessed(standard, {"y": -X, "z": -X}).failing == ["z"]
    assert report(standard, {"y": -X, "z": X}).within_tolerance
    assert passes(standard, {"y": X[:5], "z": X})
    missed = assessed(standard, {"y": X / 2, "z": X}).outputs
    assert (missed["y"].spoiled.miss.value, missed["z"].report.user_measures) == (0.5, [])
    assert not passes(held(Output("y", X), measure=gain), {"y": -X})
    assert not passes(held(Output("y", X), measure=gain, require=["gain>=0.9", "cosine>=0.9"]), {"y": -X})


@pytest.mark.parametrize("wrong", [changed(X, (0, 0), np.inf), changed(X, (0, 0), np.nan)[:5]])
def test_no_measure_passes_over_a_nan(wrong):
    def lenient(target, reference):
        return len(target["y"]) > 0

    assert not passes(held(Output("y", X), measure=lenient, require="lenient>=1"), {"y": wrong})
    masked = changed(X, (0, 0), np.inf)
    assert passes(held(Output("y", masked), measure=lenient, require="lenient>=1"), {"y": masked[:5]})


@pytest.mark.parametrize(
    ("read", "require", "failing"),
    [
        (lambda outputs: next(iter(outputs.values())), "own>=1", ["z"]),
        (lambda outputs: outputs.get("z"), "own>=1", ["y"]),
        (dict, "own>=1", []),
        (dict, "z:own>=1", ["y"]),
        (len, "own>=1", ["y", "z"]),
    ],
)
def test_what_a_measure_reads(read, require, failing):
    def own(target, reference):
        read(target)
        return 1

    outputs = Output("y", X), Output("z", X)
    assert assessed(held(*outputs, measure=own, require=require), {"y": -X, "z": -X}).failing == failing
    assert not passes(held(*outputs, measure=own, require=require.replace("1", "2")), {"y": X, "z": X})


def test_a_measure_cannot_change_what_is_compared_and_gets_float32():
    def careless(target, reference):
        reference["y"][:] = target["y"]
        return target["y"].itemsize

    standard = held(Output("y", X.copy()), measure=careless)
    assert [report(standard, {"y": np.float16(-X)}).user_measures[0].worst for _ in range(2)] == [4, 4]
    assert np.array_equal(standard.outputs["y"].expected, X)


def test_a_measure_that_fails_on_a_broken_output_fails_the_model_and_otherwise_the_run():
    standard = held(Output("y", X), measure=snr, require="snr>=10")
    assert math.isnan(assessed(standard, {"y": X[:5]}).outputs["y"].spoiled.miss.value)
    assert passes(standard, {"y": X * 1.1})
    with pytest.raises(OrtdiffError, match=r"snr failed in .*test_outputs.py, line \d+: ZeroDivisionError"):
        assessed(standard, {"y": X})


@pytest.mark.parametrize(
    ("options", "worst"), [({}, 1.5), ({"require": "gain>=0"}, 0.75), ({"require": "gain<=9"}, 1.5)]
)
def test_the_worst_and_the_mean_are_those_of_the_worst_target(options, worst):
    standard = held(Output("y", X), measure=gain, **options)
    targets = [[assessed(standard, {"y": X * factor}) for factor in each] for each in ((1, 1, 1), (0.75, 1.5, 1.125))]
    assert worst_outputs(targets)[0].user_measures == [
        UserMeasureReport("gain", pytest.approx(worst), pytest.approx(1.125), 3)
    ]


def test_without_a_bound_the_worst_is_furthest_from_what_the_reference_scores_or_has_no_value():
    def worst(measure, *outputs):
        standard = held(Output("y", X), measure=measure)
        return worst_outputs([[assessed(standard, {"y": y}) for y in outputs]])[0].user_measures[0].worst

    assert worst(gain, X * 1.25, X / 2) == 0.5
    assert worst(snr, X * 1.25, X * 2) == 1
    assert math.isnan(worst(snr, X * 2, X[:5]))


def test_experiments_go_by_the_required_measure_and_where_that_is_flat_by_the_distance():
    standard = held(Output("y", X), measure=gain, require="gain>=0.9")
    assert assessed(standard, {"y": X / 2}).error(["y"]) == pytest.approx(0.5, rel=2e-3)
    assert assessed(standard, {"y": X + 0.1}).error(["y"]) == pytest.approx(1e-4, rel=0.3)
    assert assessed(held(Output("y", X), measure=snr, require="snr>=9"), {"y": X / 2}).error(["y"]) == pytest.approx(
        5e-4
    )
    assert Standard({}).assess({}).error([]) == 0


def test_each_bound_goes_with_its_own_measure():
    standard = held(Output("y", X), measure=[gain, snr], require=["gain<=2", "snr>=50"])
    assert passes(standard, {"y": X * 1.1})
    assert assessed(standard, {"y": X * 1.5}).outputs["y"].spoiled.miss.measure == "snr"


def test_what_is_no_tensor_of_numbers_must_be_the_same():
    words = np.array(["a", "b"], object)
    standard = held(Output("words", words), Output("sequence", [X, X]), Output("nothing", None))
    right = {"words": words, "sequence": [X, X], "nothing": None}
    assert passes(standard, right)
    for wrong in ({"words": words[::-1]}, {"words": words[:1]}, {"words": X}, {"sequence": [X, -X]}, {"nothing": X}):
        assert assessed(standard, right | wrong).failing == list(wrong)


def test_log_probabilities_that_are_all_too_high_are_no_distribution():
    assert measured(np.log([1, 1]), np.log([0.5, 0.5]), "log-probabilities")[0].kl == pytest.approx(1 - math.log(2))


def test_a_known_part_is_not_taken_for_another_kind():
    parts = [Part("probabilities", spans={-1: (0, 4)}), Part(spans={-1: (4, 10)}, source="sigmoid")]
    taken = held(Output("y", X, parts=parts), require="y:kl<=1").outputs["y"].parts
    assert [part.holds for part in taken] == ["probabilities", "scores"]


def test_whole_numbers_may_be_a_rounding_off_and_ignored_ones_add_no_row():
    assert passes(held(Output("y", np.float32([70, 3]), parts=[Part("whole-numbers")])), {"y": np.float32([70.01, 3])})
    labels = Output("y", np.int64([1, 2, 3]), ignored=np.arange(3) > 1, parts=[Part("classes")])
    assert report(held(labels), {"y": np.int64([1, 0, 3])}).measures.top1 == 0.5
    table = Output("y", np.int64([[1, 2]]), ignored=np.array([[False, True]]))
    assert passes(held(table), {"y": np.int64([[1, 5]])})


def test_only_classes_are_moved_to_the_last_axis():
    """The offset of a row, which widens no tolerance, lies along it."""
    rows = normal(16, 128) / 10 - np.float32([[100], [-100]] * 8)
    off = {"y": changed(rows, 1, rows[1] + np.sign(normal(128)) * 1.5)}
    assert not passes(held(Output("y", rows, HALF, parts=[Part(classes=-2)])), off)


def test_no_rows_of_logits_have_no_top_entry():
    assert report(held(Output("y", X[:0], parts=LOGITS)), {"y": X[:0]}).measures == Measures()
