import math
from dataclasses import replace

import numpy as np
import pytest

from ortdiff.judge.floor import Departure, Floor, has_floor, is_slight
from ortdiff.judge.outputs import Output, Standard
from ortdiff.judge.tolerance import Tolerance
from ortdiff.requirement import Requirement
from ortdiff.results import OutputReport
from tests.models import normal

DRAW = Departure(0.1, atol=1.0, spectral_db=2.0)
SHORTER = Departure(None, growth=-10)


@pytest.mark.parametrize(
    ("seen", "draws", "admits"),
    [
        (Departure(0.29, 2.9, 2.9), [DRAW, Departure(0.01)], True),
        (Departure(0.31), [DRAW], False),
        (Departure(0.1, atol=3.1), [DRAW], False),
        (Departure(0.1, spectral_db=3.1), [DRAW], False),
        (Departure(0.0), [], False),
        (Departure(0.1, is_finite=False), [DRAW], False),
        (Departure(0.1), [Departure(0.1, is_finite=False)], False),
        (Departure(0.1), [Departure(9.0, is_finite=False), Departure(0.01)], False),
        (Departure(0.1, level=0.51), [DRAW], True),
        (Departure(0.1, level=0.49), [DRAW], False),
        (Departure(0.1, level=1.9), [DRAW], True),
        (Departure(0.1, level=2.1), [DRAW], False),
        (Departure(1.0, level=0.51), [Departure(15.0, level=16.0)], True),
        (Departure(1.0, level=0.0), [Departure(15.0, level=16.0)], False),
        (Departure(1.0, level=0.2), [Departure(1.0, level=0.3)], True),
        (Departure(None, growth=30), [DRAW, SHORTER], True),
        (Departure(None, growth=-31), [SHORTER], False),
        (Departure(None, growth=5, level=0.0), [SHORTER], False),
        (Departure(None, growth=5), [DRAW], False),
        (Departure(None), [SHORTER], False),  # transposed
        (Departure(0.1), [SHORTER], False),
    ],
)
def test_what_a_floor_admits(seen, draws, admits):
    assert Floor(seen, draws).admits == admits


def departure(actual, expected):
    standard = Standard({"y": Output("y", expected)})
    return Departure.of(standard.assess({"y": actual}).outputs["y"].report, standard, "y", actual)


@pytest.mark.parametrize("wrong", [np.zeros_like, np.ones_like, lambda y: y / 9, lambda y: y * np.nan, lambda y: y[:0]])
def test_noise_that_scrambles_an_output_admits_another_scramble_and_nothing_else(wrong):
    expected, draws = normal(500), [normal(500, seed=1), normal(490, seed=2)]
    draws = [departure(draw, expected) for draw in draws]
    assert Floor(departure(normal(500, seed=3), expected), draws).admits
    assert Floor(departure(normal(510, seed=3), expected), draws).admits
    assert not Floor(departure(wrong(normal(500, seed=3)), expected), draws).admits
    assert not Floor(departure(wrong(normal(510, seed=3)), expected), draws).admits


@pytest.mark.parametrize(
    ("actual", "expected", "level"), [([3], [-1.5], 2), ([0], [0], 1), ([1], [0], math.inf), ([0, 6], [1, 3], 3)]
)
def test_the_level_is_the_deviation_or_of_one_value_its_size(actual, expected, level):
    assert departure(np.float32(actual), np.float32(expected)).level == level


@pytest.mark.parametrize(
    ("output", "has"),
    [
        (Output("y", normal(4)), True),
        (Output("y", np.float32([1, 2])), False),
        (Output("y", np.int64([1, 2])), False),
        (Output("y", normal(4), Tolerance(atol=1.0)), False),
        (Output("y", normal(4), requirements=[Requirement("cosine", True, 0.5)]), False),
    ],
)
def test_only_plain_values_under_the_default_tolerance_have_a_floor(output, has):
    assert has_floor(output) == has


def test_a_departure_has_the_figures_of_its_report():
    expected = normal(1, 8000) / 9
    seen = departure(expected / 2, expected)
    assert (seen.distance, seen.atol) == pytest.approx((0.5, np.abs(expected).max() / 2))
    report = Standard({"y": Output("y", expected)}).assess({"y": expected}).outputs["y"].report
    report.measures.spectral_db = 6.0
    assert Departure.of(report, Standard({"y": Output("y", expected)}), "y", expected).spectral_db == 6.0


def test_an_infinity_is_stray_only_where_the_reference_has_none():
    masked = np.float32([1.5, -np.inf, 2.5])
    assert [departure(got, masked).is_finite for got in (masked, masked[:2], masked[::2])] == [True, False, True]


def test_a_draw_with_a_nan_vouches_for_nothing():
    spoiled = Departure(0.1, atol=9.0, is_finite=False)
    assert not Floor(Departure(0.1, atol=9.0), [DRAW, spoiled]).admits


def test_a_class_among_values_has_no_floor():
    output = Output("y", normal(4))
    assert not has_floor(replace(output, parts=[replace(output.parts[0], holds="classes")]))


@pytest.mark.parametrize(
    ("distance", "error", "slight"), [(0.05, 0.05, True), (0.051, 0.0, False), (0.0, 0.051, False), (None, 0.0, False)]
)
def test_a_slight_loss(distance, error, slight):
    assert is_slight(OutputReport("y", [1], "float16", error=error, distance=distance)) == slight
